"""Each candidate's loss, from margins of shape (candidate, run, requirement)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from synth.training.settings import Settings


class Hyperparameters(NamedTuple):
    """What changes from epoch to epoch without compiling again. `scales` are typical sizes of the margins."""

    rate: Any
    temperature: Any
    barrier_weight: Any
    scales: Any
    cost_scale: Any


def loss(
    settings: Settings, margins: Array, cost: Array | None, slack: Array, hyper: Hyperparameters
) -> Array:
    """A run whose margin is NaN is left out. A cost is minimised among candidates with a positive margin."""
    known = jnp.isfinite(margins).all(axis=-1)
    margins = jnp.where(known[..., None], margins, 0)
    if cost is not None or settings.loss == "softmin":
        return _soft_loss(jnp.where(known[..., None], normalised(margins, hyper.scales), 1e3), cost, hyper)
    least = margins.min(axis=-1)
    match settings.loss:
        case "slackrelu":
            each = jax.nn.relu(slack[:, None] - least) - settings.alpha * slack[:, None]
        case "leakyrelu":
            each = jax.nn.leaky_relu(-least, settings.alpha)
        case "relu":
            each = jax.nn.relu(-least)
        case "robustness":
            each = -least
        case "adaptive":
            positive = jnp.where(least[..., None] > 0, margins, 1)
            each = jnp.where(least > 0, -(positive + settings.beta * jnp.log(positive)).sum(axis=-1), -least)
    return jnp.where(known, each, 0).mean(axis=-1)


def normalised(margins: Any, scales: Any, xp: Any = jnp) -> Any:
    """Margins in comparable units.

    A violation counts against its requirement's own scale, so that a large one cannot hide the others.
    Positive margins keep their common unit, in which the result is judged, except that a requirement on a far
    larger scale must also hold by a share of it that a proof can resolve.
    """
    return xp.arcsinh(margins / xp.where(margins < 0, scales, xp.maximum(scales.min(), scales / 50)))


def _soft_loss(levels: Array, cost: Array | None, hyper: Hyperparameters) -> Array:
    worst = lax.stop_gradient(levels.min(axis=(1, 2), keepdims=True))
    temperature = hyper.temperature * (jnp.abs(worst) + 0.05)
    weights = jax.nn.softmax(lax.stop_gradient(-levels / temperature), axis=(1, 2))
    # Runs that are far from the worst get a trace of weight, whose sign tells them where to move.
    weights += 1e-5 * jax.nn.softmax(lax.stop_gradient(-4 * levels), axis=2)
    margin = worst[:, 0, 0] + (weights * (levels - lax.stop_gradient(levels))).sum(axis=(1, 2))
    if cost is None:
        return -margin
    # A logarithmic barrier, continued as a straight line so that it also leads back from a violation.
    knee = hyper.barrier_weight / 30
    barrier = -jnp.log(jnp.maximum(margin, knee)) + jax.nn.relu(knee - margin) / knee
    return jnp.arcsinh(cost / hyper.cost_scale) + hyper.barrier_weight * barrier


def typical_size(values: np.ndarray) -> float:
    """A size that neither unstable runs nor chance near-zeros decide."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.quantile(sizes, 0.3)) if sizes.size else 1.0
