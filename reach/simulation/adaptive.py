"""Accurate simulation of a batch of runs, each with steps of its own. One program serves any batch and times."""

from collections.abc import Callable
from enum import IntEnum
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from reach.runtime import compiled
from reach.simulation.kernel import in_parallel, one_kernel
from reach.simulation.model import Field, Model, Surroundings, Timetable

RUNS, SAMPLES = 64, 64  # what one call of the compiled program covers
MAX_STEPS = 200_000  # between two samples

# Dormand and Prince's pair of orders 5 and 4. The last stage is taken at the result.
_NODES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
_WEIGHTS = np.array([
    [0, 0, 0, 0, 0, 0],
    [1 / 5, 0, 0, 0, 0, 0],
    [3 / 40, 9 / 40, 0, 0, 0, 0],
    [44 / 45, -56 / 15, 32 / 9, 0, 0, 0],
    [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0],
    [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0],
    [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
])  # fmt: skip
_ERROR = np.array([71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40])


class Status(IntEnum):
    FINE = 0
    STIFF = 1  # explicit steps would be too many
    FAILED = 2  # it blew up, or left a function's domain


class Accuracy(NamedTuple):
    """A state's error counts against its size, plus `floor` times its peak, plus `floor`² times any peak.

    A run is stiff once stability alone has held its steps below `shortest` of the whole time for a while.
    """

    relative: float = 1e-7
    floor: float = 1e-4
    shortest: float = 2e-5


class Progress(NamedTuple):
    """Where each run stands. `need` counts the RK4 steps that would have served since the last sample."""

    state: Any
    step: Any
    peak: Any
    strain: Any
    status: Any
    need: Any


class Batch(NamedTuple):
    """`outputs` is (time, output, run), and NaN from where a run stopped. `need` is (time, run)."""

    outputs: np.ndarray
    need: np.ndarray
    status: np.ndarray


class Integrator:
    """Runs `model` in float64, explicitly as far as that is cheap."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._explicit = compiled(partial(_chunk, model, _explicit_steps, one_kernel))

    @cached_property
    def _implicit(self) -> Callable[..., Any]:
        from reach.simulation.implicit import implicit_steps

        return compiled(partial(_chunk, self.model.inlined(), implicit_steps, lambda loop: loop))

    def __call__(
        self, times: np.ndarray, given: np.ndarray, disturbances: np.ndarray, accuracy: Accuracy, stiff: bool
    ) -> Batch:
        """The arguments are those of `simulate_on_grid`. With `stiff`, stiff runs go to the implicit solver."""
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
    advance: Callable[..., Progress],
    wrapped: Callable[..., Any],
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
                progress = advance(model.rate, progress, row.time, row.wait, around, accuracy, span)
            return progress, (seen, progress.need)

        return lax.scan(sample, progress, table)

    start, constants, drivers = model.prepare(given, table, disturbances)
    progress = progress._replace(state=jnp.where(first, start, progress.state))
    return wrapped(run)(progress, table._replace(levels=drivers), constants, accuracy, span)


def _explicit_steps(
    rate: Field,
    progress: Progress,
    time: Array,
    wait: Array,
    around: Surroundings,
    accuracy: Accuracy,
    span: Array,
) -> Progress:
    def unfinished(carry: tuple[Progress, Array, Array, Array]) -> Array:
        return jnp.any((carry[0].status == Status.FINE) & (carry[1] < wait))

    def attempt(carry: tuple[Progress, Array, Array, Array]) -> tuple[Progress, Array, Array, Array]:
        now, done, slopes, count = carry
        active = (now.status == Status.FINE) & (done < wait)
        last = now.step >= wait - done
        length = jnp.where(last, wait - done, now.step)

        def stage(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            weights = jnp.asarray(_WEIGHTS)[i]
            probe = lax.fori_loop(0, i, lambda j, x: x + weights[j] * length * carry[0][j], now.state)
            slope = rate(probe, time + done + jnp.asarray(_NODES)[i] * length, around)
            return lax.dynamic_update_index_in_dim(carry[0], slope, i, 0), probe

        slopes, state = lax.fori_loop(jnp.minimum(count, 1), 7, stage, (slopes, now.state))
        peak = jnp.maximum(now.peak, jnp.abs(now.state))
        size = jnp.maximum(jnp.abs(state), jnp.abs(now.state))
        size += accuracy.floor * peak + accuracy.floor**2 * _largest(jnp.maximum(peak, size)) + 1e-300

        def norm(weights: np.ndarray) -> Array:
            return _largest(jnp.abs(sum(w * slopes[j] for j, w in enumerate(weights.tolist()) if w)) / size)

        error = length * norm(_ERROR) / accuracy.relative
        good = active & (error <= 1)
        # The last two stages share a time, so their differences give the step times the fastest rate.
        gap = norm(_WEIGHTS[6] - _WEIGHTS[5])
        fastest = jnp.where(length * gap > 1e-13, norm(np.array([0, 0, 0, 0, 0, -1, 1])) / gap, 0)
        ratio = jnp.where(error < jnp.inf, jnp.exp(jnp.log(error) / 5) / 0.9, 5)
        step = length / jnp.clip(ratio, 0.2, 5)
        step = jnp.where(good & last, jnp.maximum(step, now.step), step)
        held = (fastest > 2) & (length < accuracy.shortest * span)
        strain = jnp.where(good, jnp.maximum(now.strain + jnp.where(held, 1, -0.2), 0), now.strain)
        stuck = (step < 1e-15 * (jnp.abs(time) + done) + 1e-40 * span) | (count > MAX_STEPS)
        status = jnp.where(stuck, float(Status.FAILED), jnp.where(strain > 40, float(Status.STIFF), 0.0))
        after = Progress(
            jnp.where(good, state, now.state),
            jnp.where(active, step, now.step),
            peak,
            strain,
            jnp.where(active, status, now.status),
            now.need + jnp.where(good, jnp.maximum(ratio, fastest / 1.5), 0),
        )
        slopes = lax.dynamic_update_index_in_dim(slopes, jnp.where(good, slopes[6], slopes[0]), 0, 0)
        return after, jnp.where(good, jnp.where(last, wait, done + length), done), slopes, count + 1

    slopes = jnp.zeros((7, *progress.state.shape))
    return lax.while_loop(
        unfinished, attempt, (progress, jnp.zeros_like(progress.step), slopes, jnp.int32(0))
    )[0]


def _largest(rows: Array) -> Array:
    """The greatest of the rows. XLA's own reduction would walk down one column at a time."""
    return lax.fori_loop(1, len(rows), lambda i, most: jnp.maximum(most, rows[i]), rows[0])
