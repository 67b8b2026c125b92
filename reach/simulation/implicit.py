"""Steps for stiff systems, by diffrax's implicit solver."""

from typing import Any

import diffrax
import jax
import jax.numpy as jnp
from jax import Array

from reach.simulation.model import Field, Surroundings
from reach.simulation.stepping import Accuracy, Progress, Status


def implicit_steps(
    rate: Field,
    progress: Progress,
    time: Array,
    wait: Array,
    around: Surroundings,
    accuracy: Accuracy,
    span: Any,
) -> Progress:
    """Advance every run by `wait`."""
    peak = jnp.maximum(progress.peak, jnp.abs(progress.state))
    largest = peak.max(axis=0)
    absolute = (
        accuracy.relative * accuracy.floor * (peak + accuracy.floor * jnp.where(largest > 0, largest, 1))
    )

    def one_run(state: Array, step: Array, absolute: Array, wait: Array, around: Surroundings) -> Any:
        # In units of each state's absolute tolerance, because diffrax takes one number for them all.
        term: Any = diffrax.ODETerm(lambda t, x, _: _alone(rate, x * absolute, t, around) / absolute)
        solution: Any = diffrax.diffeqsolve(
            term,
            diffrax.Kvaerno5(),
            time,
            time + wait,
            step,
            state / absolute,
            stepsize_controller=diffrax.PIDController(accuracy.relative, 1.0),
            max_steps=4096,
            adjoint=diffrax.ForwardMode(),
            throw=False,
        )
        steps = solution.stats["num_accepted_steps"]
        return solution.ys[0] * absolute, steps, solution.result == diffrax.RESULTS.successful

    alive = (progress.status == Status.FINE) & jnp.isfinite(largest)
    state, steps, fine = jax.vmap(one_run, -1, -1)(
        progress.state, progress.step, absolute, alive * wait, around
    )
    fine &= alive
    # Twice the mean step, so that a run which needs one step between samples finds that out.
    step = jnp.where(steps > 0, 2 * wait / steps, progress.step).astype(state.dtype)
    status = jnp.where(fine, progress.status, float(Status.FAILED))
    return Progress(jnp.where(fine, state, jnp.nan), step, peak, progress.strain, status, progress.need)


def _alone(rate: Field, state: Array, time: Array, around: Surroundings) -> Array:
    return rate(state[:, None], time, (around[0][:, None], around[1][:, None]))[:, 0]
