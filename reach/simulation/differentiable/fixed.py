"""Differentiable simulation of a batch of runs on a given grid."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from reach.simulation.differentiable.kernel import one_kernel
from reach.simulation.differentiable.model import Field, Model, StandIns, Timetable
from reach.simulation.differentiable.rosenbrock import differentiable_step
from reach.simulation.grid import Grid

# For each stage: its time within the step, how far along its slope the next one looks, and its weight.
_STAGES: dict[str, list[tuple[float, float, float]]] = {
    "euler": [(0, 0, 1)],
    "rk4": [(0, 1 / 2, 1 / 6), (1 / 2, 1 / 2, 1 / 3), (1 / 2, 1, 1 / 3), (1, 0, 1 / 6)],
}


def simulate_on_grid(
    model: Model,
    grid: Grid,
    given: Array,
    disturbances: Array,
    extra_rate: Callable[[Array], Array] | None = None,
    stand_ins: StandIns | None = None,
    stop: Array | None = None,
) -> Array:
    """The outputs, as (time, output, run), in the precision of `given`. It can be differentiated in reverse.

    `given` comes from `Model.rows`. `disturbances` is (time, which, run), and each value holds until the
    next sample. `extra_rate` of the states is added to their derivatives, by one Euler step a sample.
    `stand_ins` take the place of networks. From the time `stop` on, the states stand still.
    """
    table = model.timetable(grid.times)
    table = table._replace(time=table.time.astype(given.dtype), wait=table.wait.astype(given.dtype))
    advance: Callable[..., Array] = partial(explicit_steps, model.rate, grid)
    if grid.method == "implicit":
        advance = partial(differentiable_step, model.sparsity, model.rate)
    elif grid.substeps * len(model.states) > 64:
        advance = jax.checkpoint(advance, prevent_cse=False)  # to keep one state a sample, not one a stage
    # The matrix products of a network are library calls, which cannot be part of one kernel.
    whole = not (extra_rate or model.is_wide)
    advance = advance if whole or model.rate_is_wide else one_kernel(advance)

    def run(start: Array, constants: Array, drivers: Array, stand_ins: StandIns, stop: Array | None) -> Array:
        def sample(state: Array, row: Timetable) -> tuple[Array, Array]:
            around = (row.levels, constants, stand_ins)
            if stop is not None:
                row = row._replace(wait=row.wait * (row.time < stop), fires=row.fires & (row.time < stop))
            state = jax.checkpoint(model.jump, prevent_cse=False)(state, row.time, around, row.fires)
            seen = jax.checkpoint(model.observe, prevent_cse=False)(state, row.time, around)
            if extra_rate:
                state += row.wait * jax.checkpoint(extra_rate, prevent_cse=False)(state)
            return advance(state, row.time, row.wait, around), seen

        return lax.scan(sample, start, table._replace(levels=drivers))[1]

    stand_ins = stand_ins or {}
    prepared = model.prepare(given, table, disturbances, stand_ins)
    return (one_kernel(run) if whole else run)(*prepared, stand_ins, stop)


def explicit_steps(rate: Field, grid: Grid, state: Array, time: Array, wait: Array, around: tuple) -> Array:
    """Runge-Kutta steps as one loop over their stages, so that the equations are compiled once."""
    stages = _STAGES[grid.method]
    rows = [
        (step + offset, ahead, weight, i == len(stages) - 1)
        for step in range(grid.substeps)
        for i, (offset, ahead, weight) in enumerate(stages)
    ]
    length = wait / grid.substeps

    @partial(jax.checkpoint, prevent_cse=False)
    def stage(carry: tuple[Array, Array, Array], row: Array) -> tuple[tuple[Array, Array, Array], None]:
        base, probe, total = carry
        slope = rate(probe, time + length * row[0], around)
        total = total + length * row[2] * slope
        base = jnp.where(row[3] > 0, total, base)
        return (base, base + length * row[1] * slope, total), None

    return lax.scan(stage, (state, state, state), np.array(rows, state.dtype))[0][0]
