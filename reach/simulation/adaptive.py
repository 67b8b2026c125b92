"""Accurate simulation of a batch of runs. One compiled program serves any number of runs and samples."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from reach.runtime import compiled
from reach.simulation.kernel import in_parallel, one_kernel
from reach.simulation.model import Model, Timetable
from reach.simulation.rosenbrock import rosenbrock
from reach.simulation.stepping import Accuracy, Progress, Status, Trial, advance, dormand_prince

RUNS, SAMPLES = 64, 64  # what one call of the compiled program covers


class Batch(NamedTuple):
    """`outputs` is (time, output, run), and NaN from where a run stopped. `need` is (time, run)."""

    outputs: np.ndarray
    need: np.ndarray
    status: np.ndarray


class Integrator:
    """Runs `model` in float64, explicitly as far as that is cheap."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._explicit = compiled(partial(_chunk, model, dormand_prince))

    @cached_property
    def _implicit(self) -> Callable[..., Any]:
        return compiled(partial(_chunk, self.model, partial(rosenbrock, self.model.sparsity)))

    def __call__(
        self, times: np.ndarray, given: np.ndarray, disturbances: np.ndarray, accuracy: Accuracy, stiff: bool
    ) -> Batch:
        """The arguments are those of `simulate_on_grid`. Without `stiff`, stiff runs are given up."""
        table = self.model.timetable(times)
        batch = _in_blocks(self._explicit, self.model, table, given, disturbances, accuracy)
        if stiff and (again := batch.status == Status.STIFF).any():
            rest = _in_blocks(
                self._implicit, self.model, table, given[:, again], disturbances[..., again], accuracy
            )
            batch.outputs[..., again], batch.need[..., again] = rest.outputs, rest.need
            batch.status[again] = np.maximum(rest.status, Status.STIFF)
        return batch


def _in_blocks(
    program: Callable[..., Any],
    model: Model,
    table: Timetable,
    given: np.ndarray,
    disturbances: np.ndarray,
    accuracy: Accuracy,
) -> Batch:
    samples, runs = len(table.time), given.shape[1]
    batch = Batch(
        np.empty((samples, len(model.outputs), runs)), np.zeros((samples, runs)), np.zeros(runs, int)
    )
    span = float(table.time[-1] - table.time[0])
    chunks = [np.minimum(first + np.arange(SAMPLES), samples - 1) for first in range(0, samples, SAMPLES)]
    parts = [Timetable(*(column[rows] for column in table)) for rows in chunks]

    def block(first_run: int) -> None:
        columns = np.minimum(first_run + np.arange(RUNS), runs - 1)
        kept, width = slice(first_run, first_run + RUNS), min(RUNS, runs - first_run)
        state, zero = np.zeros((len(model.states), RUNS)), np.zeros(RUNS)
        progress = Progress(state, zero + span * 1e-4, state, zero, zero, zero)
        own, signals = given[:, columns], disturbances[..., columns]
        for i, (rows, part) in enumerate(zip(chunks, parts, strict=True)):
            progress, (seen, need) = program(progress, i == 0, own, part, signals[rows], accuracy, span)
            count = rows[-1] + 1 - rows[0]
            batch.outputs[rows[0] : rows[-1] + 1, :, kept] = seen[:count, :, :width]
            batch.need[rows[0] : rows[-1] + 1, kept] = need[:count, :width]
        batch.status[kept] = progress.status[:width]

    in_parallel(block, range(0, runs, RUNS))
    return batch


def _chunk(
    model: Model,
    method: Callable[..., Trial],
    progress: Progress,
    first: Array,
    given: Array,
    table: Timetable,
    disturbances: Array,
    accuracy: Accuracy,
    span: Array,
) -> Any:
    def run(progress: Progress, table: Timetable, constants: Array, accuracy: Accuracy, span: Array) -> Any:
        def sample(progress: Progress, row: Timetable) -> tuple[Progress, tuple[Array, Array]]:
            around = (row.levels, constants)
            state = model.jump(progress.state, row.time, around, row.fires)
            seen = jnp.where(progress.status == Status.FINE, model.observe(state, row.time, around), jnp.nan)
            progress = progress._replace(state=state, need=jnp.zeros_like(progress.need))
            if model.states:
                progress = advance(method, model.rate, progress, row.time, row.wait, around, accuracy, span)
            return progress, (seen, progress.need)

        return lax.scan(sample, progress, table)

    start, constants, drivers = model.prepare(given, table, disturbances)
    progress = progress._replace(state=jnp.where(first, start, progress.state))
    return one_kernel(run)(progress, table._replace(levels=drivers), constants, accuracy, span)
