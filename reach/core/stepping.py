"""The loop that all methods share: attempt a step, keep it if it is proved, and choose the next.

Time runs from 0 to 1 between two jumps, in multiples of 2^-52, so that positions add up exactly.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from reach.core.interval import Array

TICKS = 2**52
SHORTEST = 2.0**-50
FORCED = 2.0**-32  # a valid step this short is kept however inaccurate: a singular start has no better one


class Pace(NamedTuple):
    length: Array  # of the time between the jumps, rounded to nearest
    tolerance: Array
    longest: Array
    longest_rough: Array  # while a disturbance or a kink acts
    pause: Array = np.float64(1)  # the position from which no further step is begun


class Progress(NamedTuple):
    position: Array
    stride: Array
    count: Array
    attempts: Array
    culprit: Array

    def blaming(self, on_set: Array, on_box: Array) -> "Progress":
        """Note a node that may be undefined. If that is so on the set itself, no shorter step can help."""
        stride = jnp.where(on_set < 0, self.stride, 0)
        return self._replace(culprit=jnp.where(on_set < 0, on_box, on_set), stride=stride)


def stride_of(progress: Progress, longest: Array) -> Array:
    wanted, left = jnp.minimum(progress.stride, longest), 1 - progress.position
    stride = jnp.where(left <= wanted, left, jnp.minimum(wanted, 0.5 * left))
    return lax.optimization_barrier(jnp.ceil(stride * TICKS)) / TICKS


def next_stride(
    progress: Progress, stride: Array, valid: Array, inside: Array, excess: Array
) -> tuple[Progress, Array]:
    """`excess` is the factor by which the step was too long to be accurate."""
    accepted = valid & inside & ((excess <= 1) | (stride <= FORCED))
    accurate = jnp.maximum(stride * jnp.clip(0.9 / excess, 0.2, 2.0), jnp.minimum(2 * stride, FORCED))
    shorter = jnp.where(valid & (excess < jnp.inf), jnp.minimum(accurate, 0.8 * stride), 0.4 * stride)
    return progress._replace(
        position=progress.position + jnp.where(accepted, stride, 0.0),
        stride=jnp.where(accepted, jnp.where(excess < jnp.inf, accurate, stride), shorter),
        attempts=progress.attempts + 1,
    ), accepted


def repeat(
    attempt: Callable[..., tuple], count: int, pace: Pace, progress: Progress, start: Any, blank: Any
) -> tuple:
    """Returns the progress, the last set, and the end position and record of each kept step."""

    def unfinished(carry: tuple) -> Array:
        now = carry[0]
        room = (now.count < count) & (now.attempts < 8 * count)
        return room & (now.position < pace.pause) & (now.stride >= SHORTEST)

    def once(carry: tuple) -> tuple:
        progress, old, *records = carry
        progress, accepted, new, record = attempt(pace, progress, old)
        records = jax.tree.map(
            lambda whole, x: lax.dynamic_update_index_in_dim(whole, x, progress.count, 0),
            records,
            [progress.position, record],
        )
        return progress._replace(count=progress.count + accepted), new, *records

    records = jax.tree.map(lambda x: jnp.zeros((count, *jnp.shape(x))), (0.0, blank))
    return lax.while_loop(unfinished, once, (progress, start, *records))
