"""Runs that jump and switch at instants of their own, differentiated along the trails of accurate ones.

The adaptive simulator decides all that happens, so no switch is stepped over. Each point here has the value
that it found, and the derivative of the step or reset that leads there. Where a run crosses g = 0, the time
moves by -dg / (the slope of g), by the implicit function theorem. The states move with it along their rates,
and the next step is shorter by as much.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from reach.expression import ZERO, Expr, name, substitute
from reach.simulation.adaptive.lowering import Program
from reach.simulation.differentiable.fixed import explicit_steps
from reach.simulation.differentiable.kernel import one_kernel
from reach.simulation.differentiable.model import Field, RowModel, StandIns, Surroundings
from reach.simulation.differentiable.rosenbrock import with_implicit_derivative
from reach.simulation.differentiable.trails import FLOW, Trail
from reach.simulation.grid import Grid

Moment = tuple[Array, Array]  # the states, and how much later than on the trail it is: 0, with a derivative


class TrailModel(RowModel):
    """What a `Program` computes, and `further` outputs.

    The drivers are the sides and integers of its surfaces, and then the disturbances.
    """

    def __init__(self, program: Program, further: Sequence[Expr] = ()) -> None:
        surfaces, own = program.surfaces, dict(zip(program.moving, program.rates, strict=True))
        rates = {key: own.get(key, ZERO) for key in program.states}
        slopes = substitute(program.slopes, {f"#rate {key}": rate for key, rate in own.items()})
        slopes = [
            slope if surface.switches else ZERO for slope, surface in zip(slopes, surfaces, strict=True)
        ]
        drivers = [*(each.side for each in surfaces), *(each.integer for each in surfaces)]
        groups = [
            [*rates.values(), *slopes],
            [each.margin for each in surfaces],
            [*program.outputs, *further],
        ]
        groups += [[reset.get(key, name(key)) for key in rates] for reset in program.resets]
        super().__init__(
            rates, program.equations.start, [*drivers, *map(name, program.equations.disturbances)], groups
        )
        self._with_slopes, self.margins, self.observe, *self.resets = self.functions
        self.surfaces = len(surfaces)

    def sliding_rate(self, count: int, state: Array, time: Array, around: Surroundings) -> Array:
        """Filippov's rates, as in the simulator. `count` rows of `Trail.sliding` precede the drivers."""
        slid, sides, others = jnp.split(around[0], [count, count + self.surfaces])
        along = slid[:, None] == np.arange(self.surfaces, dtype=slid.dtype)[:, None]  # (which, surface, run)

        def branch(up: Array) -> tuple[Array, Array]:
            held = sides
            for j in range(count):
                held = jnp.where(along[j], jnp.where(up == j, 1, -1).astype(held.dtype), held)
            found = self._with_slopes(state, time, (jnp.concatenate([held, others]), *around[1:]))
            return found[: len(state)], jnp.where(along, found[len(state) :], 0).sum(axis=1)

        rates, slopes = lax.map(branch, np.arange(count + 1))  # the last has all switches down
        coupling = [
            [jnp.where(slid[k] < 0, j == k, slopes[j, k] - slopes[-1, k]) for j in range(count)]
            for k in range(count)
        ]
        shares = _solved(coupling, list(-slopes[-1]))
        return rates[-1] + sum(share * (rates[j] - rates[-1]) for j, share in enumerate(shares))


def replay(
    model: TrailModel,
    grid: Grid,
    trail: Trail,
    given: Array,
    disturbances: Array,
    stand_ins: StandIns | None = None,
) -> Array:
    """As `simulate_on_grid`, for the runs that left this trail. The outputs are those at `shown_times`."""
    trail, stand_ins = Trail(*(jnp.moveaxis(part, 0, -1) for part in trail)), stand_ins or {}
    start, constants, _ = model.once(given, stand_ins)
    levels = jnp.take_along_axis(disturbances, trail.cell[:, None], axis=0)
    count, whole = trail.sliding.shape[1], one_kernel if not model.is_wide else lambda function: function
    rate = partial(model.sliding_rate, count) if count else model.rate
    flow: Callable[..., Any] = partial(_flow, model, grid, rate)
    flow = one_kernel(flow) if model.is_wide and not model.rate_is_wide else flow

    def run(
        start: Array, constants: Array, stand_ins: StandIns, points: Trail, levels: Array, earlier: Array
    ) -> Moment:
        def step(moment: Moment, row: tuple[Trail, Array, Array]) -> tuple[Moment, Moment]:
            point, now, before = row
            here = jnp.concatenate([point.held, now]), constants, stand_ins
            on_the_way = jnp.concatenate([point.sliding, point.held, before]), constants, stand_ins
            moment = _for_some(point.cause == FLOW, flow, moment, point, on_the_way)
            for i, reset in enumerate(model.resets):
                moment = _for_some(point.cause == i, partial(_jump, reset), moment, point, here)
            moment = _pinned(point.state, moment[0]), moment[1]
            if model.surfaces:
                moment = _for_some(point.surface >= 0, partial(_cross, model.margins), moment, point, here)
            return moment, moment

        return lax.scan(step, (start, jnp.zeros_like(start[0])), (points, levels, earlier))[1]

    def observe(constants: Array, stand_ins: StandIns, *rows: Array) -> Array:
        @partial(jax.checkpoint, prevent_cse=False)
        def outputs(row: tuple[Array, ...]) -> Array:
            return model.observe(row[0], row[1][0], (row[2], constants, stand_ins))

        return lax.map(outputs, rows)

    earlier = jnp.concatenate([levels[:1], levels[:-1]])
    states, late = whole(run)(
        start, constants, stand_ins, trail._replace(cell=None, shown=None), levels, earlier
    )
    rows = states, (trail.time + late)[:, None], jnp.concatenate([trail.held, levels], axis=1)
    shown = (jnp.take_along_axis(part, trail.shown[:, None], axis=0) for part in rows)
    return whole(observe)(constants, stand_ins, *shown)


def _flow(
    model: TrailModel, grid: Grid, rate: Field, moment: Moment, point: Trail, around: Surroundings
) -> Moment:
    state, late = moment
    time, wait = point.time - point.wait + late, point.wait - late
    if grid.method == "implicit":
        state = with_implicit_derivative(model.sparsity, rate, state, point.state, time, wait, around)
    else:
        state = explicit_steps(rate, grid, state, time, wait, around)
    return state, jnp.zeros_like(late)


def _cross(margins: Field, moment: Moment, point: Trail, around: Surroundings) -> Moment:
    state, found = moment[0], margins(moment[0], point.time, around)
    margin = jnp.where(point.surface == np.arange(len(found))[:, None], found, 0).sum(axis=0)
    late = _pinned(jnp.zeros_like(margin), point.delay * margin)
    return state + jnp.pad(point.rates * late, [(0, len(state) - len(point.rates)), (0, 0)]), late


def _jump(reset: Field, moment: Moment, point: Trail, around: Surroundings) -> Moment:
    state, late = moment
    return reset(state, point.time + late, around), late


@partial(jax.checkpoint, prevent_cse=False, static_argnums=1)
def _for_some(
    chosen: Array, move: Callable[..., Moment], moment: Moment, point: Trail, around: Surroundings
) -> Moment:
    """Move the chosen runs. For the others the move may be undefined, so no derivative passes through it."""

    def own(rows: Any) -> Any:
        return jax.tree.map(lambda part: jnp.where(chosen, part, lax.stop_gradient(part)), rows)

    def moved() -> Moment:
        after = move(own(moment), point, (*own(around[:2]), around[2]))
        return jax.tree.map(partial(jnp.where, chosen), after, moment)

    return lax.cond(chosen.any(), moved, lambda: moment)


@jax.custom_jvp
def _pinned(value: Array, computed: Array) -> Array:
    """The value, with the derivative of what was computed."""
    return value


_pinned.defjvp(lambda values, tangents: (values[0], tangents[1]))


def _solved(matrix: list[list[Array]], vector: list[Array]) -> list[Array]:
    """Gauss-Jordan elimination, for each run. A surface that attracts gives a pivot other than 0."""
    rows = [[*row, value] for row, value in zip(matrix, vector, strict=True)]
    for k in range(len(rows)):
        pivot = [entry / rows[k][k] for entry in rows[k]]
        rows = [
            pivot if i == k else [a - row[k] * b for a, b in zip(row, pivot, strict=True)]
            for i, row in enumerate(rows)
        ]
    return [row[-1] for row in rows]
