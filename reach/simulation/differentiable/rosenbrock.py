"""Linearly implicit steps for stiff runs. All is float64."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from reach.simulation.differentiable.model import Field, Surroundings
from reach.simulation.differentiable.sparse import Sparsity
from reach.simulation.differentiable.stepping import Accuracy, Progress, Status, Trial, advance, largest

Rate = Callable[[Array, Array], Array]

# The method RODAS3, of orders 3 and 2. For each stage: its time, its weight on df/dt, and the weights of the
# earlier stages in its state and in its right-hand side.
_STAGES = np.array([
    [0, 1 / 2, 0, 0, 0, 0, 0, 0],
    [0, 3 / 2, 0, 0, 0, 4, 0, 0],
    [1, 0, 2, 0, 0, 1, -1, 0],
    [1, 0, 2, 0, 1, 1, -1, -8 / 3],
])  # fmt: skip
_TRAINING = Accuracy(relative=1e-3, floor=1e-2)


def rosenbrock(sparsity: Sparsity, rate: Rate, state: Array, time: Array, length: Array) -> Trial:
    factors, drift = _linearised(sparsity, rate, state, time, length / 2)

    def stage(i: Array, rises: Array) -> Array:
        row = jnp.asarray(_STAGES)[i]
        probe = state + sum(row[2 + j] * rises[j] for j in range(3))
        push = length * (rate(probe, time + row[0] * length) + row[1] * length * drift)
        push += sum(row[5 + j] * rises[j] for j in range(3))
        return lax.dynamic_update_index_in_dim(rises, sparsity.solved(factors, push / 2), i, 0)

    rises = lax.fori_loop(0, 4, stage, jnp.zeros((4, *state.shape)))
    return Trial(state + 2 * rises[0] + rises[2] + rises[3], rises[3], 3)


def differentiable_step(
    sparsity: Sparsity, rate: Field, state: Array, time: Array, wait: Array, around: Surroundings
) -> Array:
    """Adaptive steps across `wait`, `with_implicit_derivative`."""
    frozen, still = lax.stop_gradient((state, around))
    zero = jnp.zeros_like(frozen[0])
    progress = Progress(frozen, zero + wait, jnp.abs(frozen), zero)
    progress = advance(
        partial(rosenbrock, sparsity), rate, progress, time, wait, still, _TRAINING, 1e28 * wait
    )
    after = jnp.where(progress.status == Status.FINE, progress.state, jnp.nan)
    return with_implicit_derivative(sparsity, rate, state, after, time, wait, around)


def with_implicit_derivative(
    sparsity: Sparsity,
    rate: Field,
    state: Array,
    after: Array,
    time: Array,
    wait: Array,
    around: Surroundings,
) -> Array:
    """The state `after` the wait, with the derivative of one implicit Euler step that leads there.

    That derivative is stable at any stiffness and close enough to guide a search.
    """
    zero = jnp.zeros_like(after[0])
    still, end, length = lax.stop_gradient((around, zero + time + wait, zero + wait))
    factors, _ = _linearised(sparsity, lambda x, t: rate(x, t, still), after, end, length)
    push = state + wait * rate(after, time + wait, around)
    return after + sparsity.solved(factors, push - lax.stop_gradient(push))


def _linearised(
    sparsity: Sparsity, rate: Rate, state: Array, time: Array, length: Array
) -> tuple[Array, Array]:
    """The factors of I - length * df/dx, and df/dt. Slopes are differences, which a tape can give too."""
    nudges = 1e-8 * (jnp.abs(state) + 1e-4 * largest(jnp.abs(state))) + 1e-100
    moment = 1e-8 * (jnp.abs(time) + length) + 1e-100
    colours = int(sparsity.colours.max()) + 1

    def nudged(_: None, turn: Array) -> tuple[None, Array]:
        moved = state + jnp.where(sparsity.colours[:, None] == turn, nudges, 0)
        return None, rate(moved, time + jnp.where(turn == colours, moment, 0))

    rates = lax.scan(nudged, None, jnp.arange(colours + 2))[1]  # by each colour, by time, and not at all

    def entry(_: None, code: Array) -> tuple[None, Array]:
        i, j, turn = code
        return None, (i == j) - length * (rates[turn, i] - rates[-1, i]) / nudges[j]

    codes = [
        (i, j, sparsity.colours[j] if j in sparsity.uses[i] else colours + 1) for i, j in sparsity.entries
    ]
    matrix = lax.scan(entry, None, jnp.array(codes, np.uint32))[1]
    return sparsity.factored(matrix), (rates[-2] - rates[-1]) / moment
