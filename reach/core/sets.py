"""Sets P(e) + h G: a polynomial in e in [-1, 1]^v, plus a zonotope that holds every error made so far."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from reach.core.interval import Array, Interval
from reach.core.monomials import Basis
from reach.core.ranges import TINY
from reach.core.series import Ball
from reach.core.tape import roundoff


class Set(NamedTuple):
    polynomial: Array  # [monomial, state]
    generators: Array  # [generator, state]; rows from `used` on are zero
    used: Array
    margin: Array  # a guess of how far runs stray from the polynomial in the next step


class Step(NamedTuple):
    """At s, runs lie within (1 - s) before + s after + s (1 - s) bulge of the Bernstein curve `control`."""

    control: Array  # [control point, monomial, state]
    before: Array  # [channel]
    after: Array  # [channel]
    bulge: Array  # [state]


def size_of(generators: Array) -> Array:
    return abs(generators).sum(0) * (1 + roundoff(len(generators))) + TINY


def hull_of(basis: Basis, polynomial: Array, spread: Array) -> Interval:
    mid, radius = basis.ball(polynomial)
    return Interval.around(mid, (radius + spread) * (1 + roundoff(1)) + TINY)


def moved(old: Set, spread: Array, jacobian: Ball, error: Array, signals: Ball) -> tuple[Array, Array]:
    """The generators after a map with this Jacobian, shaped [by, of], and their new count."""
    states = len(spread)
    error += spread @ (jacobian.radius + roundoff(states) * abs(jacobian.mid)) + signals.radius.sum(0)
    error = error * (1 + roundoff(states + len(signals.mid) + 16)) + TINY
    new = jnp.concatenate([jnp.diag(error), signals.mid])
    return lax.dynamic_update_slice_in_dim(old.generators @ jacobian.mid, new, old.used, 0), old.used + len(
        new
    )


def along(channels: Ball, generators: Array, size: Array) -> Array:
    """A zonotope's radius along each channel, given a bound on it along each state."""
    return (size_of(generators @ channels.mid) + size @ channels.radius) * (1 + roundoff(len(size)))


def magnitude_of(sizes: Array, floor: float = 1e-6) -> Array:
    """A state this far below the largest is no longer resolved relative to itself."""
    return sizes + floor * sizes.max()


def blank_step(basis: Basis, order: int, channels: Ball) -> Step:
    states, watched = channels.mid.shape
    return Step(np.zeros((order + 1, basis.size, states)), *map(np.zeros, (watched, watched, states)))
