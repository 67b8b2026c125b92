"""Adaptive steps between two samples, where each run has a step length of its own."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from reach.simulation.differentiable.model import Field, Surroundings

MAX_STEPS = 200_000  # between two samples


class Status(IntEnum):
    FINE = 0
    FAILED = 1  # it blew up, or left a function's domain


class Accuracy(NamedTuple):
    """A state's error counts against its size, plus `floor` times its peak, plus `floor`² times any peak."""

    relative: float = 1e-7
    floor: float = 1e-4


class Progress(NamedTuple):
    """Where each run stands."""

    state: Any
    step: Any
    peak: Any
    status: Any


class Trial(NamedTuple):
    """A step's result, and its error, which grows with this `power` of the length."""

    state: Array
    error: Array
    power: int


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
        stuck = (step < 1e-15 * (jnp.abs(time) + done) + 1e-40 * span) | (count > MAX_STEPS)
        status = jnp.where(stuck, float(Status.FAILED), 0.0)
        after = Progress(
            jnp.where(good, trial.state, now.state),
            jnp.where(active, step, now.step),
            peak,
            jnp.where(active, status, now.status),
        )
        return after, jnp.where(good, jnp.where(last, wait, done + length), done), count + 1

    return lax.while_loop(unfinished, attempt, (progress, jnp.zeros_like(progress.step), jnp.int32(0)))[0]


def largest(rows: Array) -> Array:
    """The greatest of the rows. XLA's own reduction would walk down one column at a time."""
    return lax.fori_loop(1, len(rows), lambda i, most: jnp.maximum(most, rows[i]), rows[0])
