"""Enclosed matrix exponentials, by scaling and squaring."""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from reach.core.interval import Array
from reach.core.ranges import TINY
from reach.core.series import Ball
from reach.core.tape import roundoff

_TERMS = 9
_NORM = 2.0**-4
_MOST_SQUARINGS = 120


def exponential(matrix: Array, rows: Array) -> tuple[Ball, Ball]:
    """exp(matrix) - I, and `rows` times the integral of exp(matrix s) on [0, 1]. NaN if it is too large."""
    size = len(matrix)
    error, identity = roundoff(size), np.eye(size)
    norm = abs(matrix).sum(1).max()
    squarings = jnp.clip(jnp.frexp(norm / _NORM)[1], 0, _MOST_SQUARINGS)
    small = lax.optimization_barrier(jnp.ldexp(1.0, -squarings) * jnp.concatenate([matrix, rows]))
    # I + X/2 + X^2/6 + ...: with row sums of |X| at most _NORM, its terms shrink at least 16-fold each.
    series = lax.fori_loop(
        0, _TERMS, lambda k, total: identity + small[:size] @ total / (_TERMS + 1 - k), identity
    )
    rest = 2 * _NORM ** (_TERMS + 1) / math.factorial(_TERMS + 2) + 4 * error
    radius = abs(small).sum(1, keepdims=True) * (rest + 2 * error) + TINY
    valid = jnp.all(abs(small[:size]).sum(1) <= _NORM)
    start = Ball(small @ series, jnp.where(valid, jnp.broadcast_to(radius, small.shape), jnp.nan))

    def doubled(_: Array, old: Ball) -> Ball:
        """With E the top block of S, doubling the time maps S to 2 S + S E."""
        mid, radius = old
        top, top_radius = mid[:size], radius[:size]
        # The error of S is multiplied by 2 I + E, and that of E by S. Splitting off the top block's own
        # identity leaves exp(matrix) twice there, which is small along fast decays.
        whole = abs(identity + top) + top_radius
        own = jnp.concatenate([abs(identity + top), abs(mid[size:])])
        carried = jnp.concatenate([jnp.zeros_like(top), radius[size:]])
        spread = carried + radius @ whole + own @ top_radius + error * (abs(mid) @ abs(top) + 2 * abs(mid))
        return Ball(2 * mid + mid @ top, spread * (1 + 2 * error) + TINY)

    mid, radius = lax.fori_loop(0, squarings, doubled, start)
    return Ball(mid[:size], radius[:size]), Ball(mid[size:], radius[size:])
