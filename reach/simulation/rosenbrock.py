"""Linearly implicit steps for stiff runs. Matrices are (row, column, run), and all is float64."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from reach.simulation.model import Field, Surroundings
from reach.simulation.stepping import Accuracy, Progress, Status, Trial, advance, largest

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


def rosenbrock(rate: Rate, state: Array, time: Array, length: Array) -> Trial:
    slopes = _slopes(rate, state, time, length)
    inverse = _inverse(slopes[:, :-1] * length / 2)

    def stage(i: Array, rises: Array) -> Array:
        row = jnp.asarray(_STAGES)[i]
        probe = state + sum(row[2 + j] * rises[j] for j in range(3))
        push = length * (rate(probe, time + row[0] * length) + row[1] * length * slopes[:, -1])
        push += sum(row[5 + j] * rises[j] for j in range(3))
        return lax.dynamic_update_index_in_dim(rises, _times(inverse, push) / 2, i, 0)

    rises = lax.fori_loop(0, 4, stage, jnp.zeros((4, *state.shape)))
    return Trial(state + 2 * rises[0] + rises[2] + rises[3], rises[3], 3)


def differentiable_step(rate: Field, state: Array, time: Array, wait: Array, around: Surroundings) -> Array:
    """Adaptive steps across `wait`, with the derivative of one implicit Euler step to the same state.

    That derivative is stable at any stiffness and close enough to guide a search.
    """
    frozen, still = lax.stop_gradient((state, around))
    zero = jnp.zeros_like(frozen[0])
    progress = Progress(frozen, zero + wait, jnp.abs(frozen), zero, zero, zero)
    progress = advance(rosenbrock, rate, progress, time, wait, still, _TRAINING, 1e28 * wait)
    after = jnp.where(progress.status == Status.FINE, progress.state, jnp.nan)
    slopes = _slopes(lambda state, time: rate(state, time, still), after, zero + time + wait, zero + wait)
    push = state + wait * rate(after, time + wait, around)
    return after + _times(_inverse(slopes[:, :-1] * wait), push - lax.stop_gradient(push))


def _slopes(rate: Rate, state: Array, time: Array, length: Array) -> Array:
    """The derivatives by each state and then by time, from differences, which a tape can give too."""
    count = len(state)
    nudges = 1e-8 * (jnp.abs(state) + 1e-4 * largest(jnp.abs(state))) + 1e-100
    nudges = jnp.concatenate([nudges, 1e-8 * (jnp.abs(time) + length)[None] + 1e-100])

    def nudged(_: None, i: Array) -> tuple[None, Array]:
        moves = jnp.where(jnp.arange(count + 1)[:, None] == i, nudges, 0)
        return None, rate(state + moves[:-1], time + moves[-1])

    rates = lax.scan(nudged, None, jnp.arange(count + 2))[1]
    return ((rates[:-1] - rates[-1]) / nudges[:, None]).swapaxes(0, 1)


def _inverse(matrix: Array) -> Array:
    """Of the identity less `matrix`, by elimination in place. A poor pivot only gets a step rejected."""
    indices = jnp.arange(len(matrix))

    def eliminate(k: Array, table: Array) -> Array:
        in_row, in_column = (indices == k)[:, None, None], (indices == k)[:, None]
        pivot_row = jnp.where(in_column, 1, table[k]) / table[k, k]
        return jnp.where(in_row, pivot_row, jnp.where(in_column, 0, table) - table[:, k, None] * pivot_row)

    return lax.fori_loop(0, len(matrix), eliminate, jnp.eye(len(matrix))[..., None] - matrix)


def _times(matrix: Array, vector: Array) -> Array:
    def add(total: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
        return total + pair[0] * pair[1], None

    return lax.scan(add, jnp.zeros_like(vector), (matrix.swapaxes(0, 1), vector))[0]
