"""Exact and smooth minima that can be taken piece by piece, in any grouping.

A tally is a tuple of arrays that stands for the minimum, or maximum, of some samples. Time is the last axis.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

Tally = tuple[Array, ...]


def select(condition: Any, yes: Any, no: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)


class Exact:
    """A tally is a value and the sample it came from, so that the gradient is one look-up, not a loop."""

    def bounded(self, samples: Array) -> Array:
        return samples

    def tally(self, samples: Array) -> Tally:
        return lax.stop_gradient(samples), lax.broadcasted_iota(jnp.int32, samples.shape, samples.ndim - 1)

    def value(self, tally: Tally, samples: Array) -> Array:
        return jnp.take_along_axis(samples, tally[1], axis=-1, mode="promise_in_bounds")

    def least(self, a: Tally, b: Tally) -> Tally:
        return select(a[0] <= b[0], a, b)

    def greatest(self, a: Tally, b: Tally) -> Tally:
        return select(a[0] >= b[0], a, b)

    def minimum(self, a: Array, b: Array) -> Array:
        return jnp.minimum(a, b)

    def overall(self, samples: Array) -> Array:
        return jnp.min(samples, axis=-1, keepdims=True)


class LogSumExp:
    """-log(sum(exp(-v*s)))/v, which is at most log(n)/v below the least of n samples s."""

    def __init__(self, sharpness: Any) -> None:
        self.sharpness = sharpness

    def bounded(self, samples: Array) -> Array:
        # An infinite sample has no weight, but 0 * inf is NaN.
        limit = 2.0 ** (jnp.finfo(samples.dtype).maxexp * 3 // 4)
        return jnp.clip(samples, -limit, limit)

    def tally(self, samples: Array) -> Tally:
        return (samples,)

    def value(self, tally: Tally, samples: Array) -> Array:
        return tally[-1]

    def least(self, a: Tally, b: Tally) -> Tally:
        return self._merged(a, b, -self.sharpness)

    def greatest(self, a: Tally, b: Tally) -> Tally:
        return self._merged(a, b, self.sharpness)

    def minimum(self, a: Array, b: Array) -> Array:
        return self.least(self.tally(a), self.tally(b))[-1]

    def overall(self, samples: Array) -> Array:
        return jax.nn.logsumexp(-self.sharpness * samples, axis=-1, keepdims=True) / -self.sharpness

    def _merged(self, a: Tally, b: Tally, rate: Any) -> Tally:
        return (jnp.logaddexp(rate * a[0], rate * b[0]) / rate,)


class Weighted(LogSumExp):
    """sum(s*exp(-v*s))/sum(exp(-v*s)). A tally is the log-sum-exp, which is its weight, and this mean."""

    def tally(self, samples: Array) -> Tally:
        return samples, samples

    def overall(self, samples: Array) -> Array:
        return jnp.sum(samples * jax.nn.softmax(-self.sharpness * samples, axis=-1), axis=-1, keepdims=True)

    def _merged(self, a: Tally, b: Tally, rate: Any) -> Tally:
        lead = rate * (a[0] - b[0])
        return *super()._merged(a, b, rate), jax.nn.sigmoid(lead) * a[1] + jax.nn.sigmoid(-lead) * b[1]


Extremes = Exact | LogSumExp
SMOOTH = {"weighted": Weighted, "logsumexp": LogSumExp}
