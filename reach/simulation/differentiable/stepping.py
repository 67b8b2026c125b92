"""Adaptive steps for a batch, where each run has a step length of its own."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from reach.simulation.differentiable.model import Field, Surroundings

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


class Trial(NamedTuple):
    """A step's result, and its error, which grows with this `power` of the length.

    Where `apart` is the difference of two states, `slopes_apart` is that of their slopes, times the length.
    """

    state: Array
    error: Array
    power: int
    apart: Array | None = None
    slopes_apart: Array | None = None


def dormand_prince(rate: Callable[[Array, Array], Array], state: Array, time: Array, length: Array) -> Trial:
    def stage(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        weights = jnp.asarray(_WEIGHTS)[i]
        probe = lax.fori_loop(0, i, lambda j, x: x + weights[j] * carry[0][j], state)
        rise = length * rate(probe, time + jnp.asarray(_NODES)[i] * length)
        return lax.dynamic_update_index_in_dim(carry[0], rise, i, 0), probe

    def mixed(weights: np.ndarray) -> Any:
        return sum(weight * rises[j] for j, weight in enumerate(weights.tolist()) if weight)

    rises, after = lax.fori_loop(0, 7, stage, (jnp.zeros((7, *state.shape)), state))
    return Trial(after, mixed(_ERROR), 5, mixed(_WEIGHTS[6] - _WEIGHTS[5]), rises[6] - rises[5])


def advance(
    method: Callable[..., Trial],
    rate: Field,
    progress: Progress,
    time: Array,
    wait: Array,
    around: Surroundings,
    accuracy: Accuracy,
    span: Array,
) -> Progress:
    """Take every run from `time` to `time + wait`. `span` is the length of the whole simulation."""

    def unfinished(carry: tuple[Progress, Array, Array]) -> Array:
        return jnp.any((carry[0].status == Status.FINE) & (carry[1] < wait))

    def attempt(carry: tuple[Progress, Array, Array]) -> tuple[Progress, Array, Array]:
        now, done, count = carry
        active = (now.status == Status.FINE) & (done < wait)
        last = now.step >= wait - done
        length = jnp.where(last, wait - done, now.step)
        trial = method(lambda state, time: rate(state, time, around), now.state, time + done, length)
        peak = jnp.maximum(now.peak, jnp.abs(now.state))
        size = jnp.maximum(jnp.abs(trial.state), jnp.abs(now.state))
        # Where a rate jumps, a state at 0 gets the same relative error from any step. So the very
        # shortest steps are measured against the largest state, and pass if every state is still 0.
        share = jnp.where(largest(peak) > 0, 1, 1e3 / accuracy.relative)
        share = jnp.where(length < 1e-13 * (jnp.abs(time) + done), share, accuracy.floor**2)
        size += accuracy.floor * peak + share * largest(jnp.maximum(peak, size)) + 1e-300
        error = largest(jnp.abs(trial.error) / size) / accuracy.relative
        good = active & (error <= 1)
        ratio = jnp.where(error < jnp.inf, jnp.exp(jnp.log(error) / trial.power) / 0.9, 5)
        step = length / jnp.clip(ratio, 0.2, 5)
        step = jnp.where(good & last, jnp.maximum(step, now.step), step)
        fastest = jnp.zeros_like(length)  # the step times the fastest rate
        if trial.apart is not None and trial.slopes_apart is not None:
            gap = largest(jnp.abs(trial.apart) / size)
            fastest = jnp.where(gap > 1e-13, largest(jnp.abs(trial.slopes_apart) / size) / gap, 0)
        held = (fastest > 2) & (length < accuracy.shortest * span)
        strain = jnp.where(good, jnp.maximum(now.strain + jnp.where(held, 1, -0.2), 0), now.strain)
        stuck = (step < 1e-15 * (jnp.abs(time) + done) + 1e-40 * span) | (count > MAX_STEPS)
        status = jnp.where(stuck, float(Status.FAILED), jnp.where(strain > 40, float(Status.STIFF), 0.0))
        after = Progress(
            jnp.where(good, trial.state, now.state),
            jnp.where(active, step, now.step),
            peak,
            strain,
            jnp.where(active, status, now.status),
            now.need + jnp.where(good, jnp.maximum(ratio, fastest / 1.5), 0),
        )
        return after, jnp.where(good, jnp.where(last, wait, done + length), done), count + 1

    return lax.while_loop(unfinished, attempt, (progress, jnp.zeros_like(progress.step), jnp.int32(0)))[0]


def largest(rows: Array) -> Array:
    """The greatest of the rows. XLA's own reduction would walk down one column at a time."""
    return lax.fori_loop(1, len(rows), lambda i, most: jnp.maximum(most, rows[i]), rows[0])
