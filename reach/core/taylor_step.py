"""Validated Taylor steps of a set P(e) + h G.

Let T(x, s) be the Taylor polynomial of the flow over a step, 0 <= s <= 1. While a run stays in a box B,

    x(s) = T(P(e), s) + h G DT(hull, s) + remainder(B) s^(order + 1) + z(s),

by the mean value theorem, where z is what the stand-ins' signals add. If that lies strictly inside B, no run
can leave B first, so every run exists over the step and is enclosed.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from reach.core.device import proving
from reach.core.gradients import Gradients
from reach.core.interval import Array, Interval
from reach.core.monomials import Basis
from reach.core.polynomials import Polynomials
from reach.core.ranges import TINY, Ranges, ranges, with_lines
from reach.core.series import Ball, outputs, series
from reach.core.sets import Set, Step, along, blank_step, hull_of, magnitude_of, moved, size_of
from reach.core.stepping import FORCED, Pace, Progress, next_stride, repeat, stride_of
from reach.core.tape import Tape, roundoff


def _drift(slopes: Array, signals: Ball, floor: Array) -> tuple[Array, Array]:
    """Bound z, where z' = z A + d b, apart from the integral of d b. Also says whether the bound holds.

    If speed > |b| + speed |A|/2, then |z(s)| <= s speed, and z A adds at most s speed |A|/2.
    """
    push = (abs(signals.mid) + signals.radius).sum(0)
    speed = lax.fori_loop(0, 8, lambda _, speed: 1.01 * (push + 0.5 * speed @ slopes) + floor, push)
    speed *= 1.05
    drift = 0.5 * (speed @ slopes) * (1 + roundoff(len(push))) + TINY
    return drift, jnp.all((push + drift) * (1 + roundoff(len(signals.mid))) < speed)


def _curve(polynomial: Array, terms: Ball) -> tuple[Array, Array]:
    """The Bernstein control points of the series, and a bound on the rounding of each."""
    order = len(terms.mid)
    weights = [[math.comb(j, k) / math.comb(order, k) for k in range(1, order + 1)] for j in range(order + 1)]
    change = lax.optimization_barrier(jnp.tensordot(np.array(weights), terms.mid, 1))
    rounding = 2.0**-52 * abs(polynomial).sum(0) + roundoff(order + 2) * abs(terms.mid).sum((0, 1))
    return polynomial + change, rounding


def _attempt(
    basis: Basis, order: int, tape: Tape, channels: Ball, pace: Pace, progress: Progress, old: Set
) -> tuple[Progress, Array, Set, Step]:
    states, rough = old.polynomial.shape[1], tape.rough.size > 0
    spread = size_of(old.generators)
    hull = hull_of(basis, old.polynomial, spread)
    near = ranges(tape, hull)
    smooth = with_lines(tape, near.lines)
    stride = stride_of(progress, jnp.where(jnp.any(near.deviation > 0), pace.longest_rough, pace.longest))
    step = stride * pace.length

    polynomials = Polynomials(basis, smooth, near)
    terms = series(
        polynomials, smooth, polynomials.slots(Ball(old.polynomial, np.zeros(states))), step, order
    )
    control, rounding = _curve(old.polynomial, terms)
    error = terms.radius.sum(0) + rounding
    points = hull_of(basis, control, 0.0)
    curve = Interval(points.lo.min(0), points.hi.max(0))
    scale = magnitude_of(curve.magnitude + spread)
    allowed = pace.tolerance * scale + 0.05 * terms.radius[0] + 2.0**-900
    pad = jnp.maximum(old.margin, 1.1 * spread) + 2 * error + 2 * allowed
    box = lax.optimization_barrier(Interval(curve.lo - pad, curve.hi + pad))

    far = ranges(tape, box, near.lines)
    gradients = Gradients(smooth, [near, far])
    found = series(gradients, smooth, gradients.slots, step, order + 1)
    size = abs(found.mid) + found.radius
    remainder, by_state = size[order, 1, 0], slice(1, 1 + states)
    mid, radius, slopes = (x[:order, 0, by_state] for x in (*found, size))
    jacobian = Ball(
        np.eye(states) + mid.sum(0), radius.sum(0) + roundoff(order) * (abs(mid).sum(0) + np.eye(states))
    )
    bulge = spread @ (slopes * np.arange(order)[:, None, None]).sum(0) + order * rounding
    bulge = bulge * (1 + roundoff(states + order + basis.size * order)) + TINY
    allowed += 0.02 * spread @ radius[0]
    error = (error + remainder) * (1 + roundoff(basis.size * order))

    signals = Ball(*(x[0, 1, 1 + states :] for x in found))
    switching: Array
    valid, switching = jnp.all(points.finite) & (near.culprit(tape) < 0) & (far.culprit(tape) < 0), 0.0
    if rough:
        drift, bounded = _drift(size[0, 1, by_state], signals, 0.01 * allowed)
        silent = jnp.all(far.deviation == 0)
        error, valid = error + jnp.where(silent, 0.0, drift), valid & (bounded | silent)
        allowed += jnp.where(silent, 0.0, 0.05 * drift)
        pushes = size[0, 1, 1 + states :]
        width = magnitude_of(hull.hi - hull.lo + pushes.sum(0), 1e-3)
        tolerated = 0.03 * jnp.sqrt(pace.tolerance) * (scale + 500 * width)
        switching = jnp.max(_crossing(tape, near, far) @ pushes / (tolerated + TINY))

    generators, used = moved(old, spread, jacobian, error, signals)
    needed = (jnp.maximum(spread, size_of(generators)) + 0.25 * bulge) * (1 + roundoff(1))
    reached = curve + Interval(-needed, needed)
    inside = jnp.all((box.lo < reached.lo) & (reached.hi < box.hi))
    excess = jnp.maximum(jnp.max(remainder / allowed) ** (1 / order), jnp.sqrt(switching))
    # Higher orders overestimate as exp(step |slopes|), so they may add no more than the first does.
    errors = terms.radius + spread @ radius
    weights = 1 / magnitude_of(hull.hi - hull.lo + pace.tolerance * scale, 1e-3)
    unavoidable = (errors[0] + 1e-3 * spread + pace.tolerance * scale) @ weights
    excess = jnp.fmax(excess, jnp.sqrt(errors[1:].sum(0) @ weights / unavoidable))
    progress, accepted = next_stride(progress, stride, valid, inside, excess)
    progress = progress.blaming(near.culprit(tape), far.culprit(tape))

    new = jax.tree.map(lambda x, y: jnp.where(accepted, x, y), Set(control[-1], generators, used, pad), old)
    new = new._replace(
        margin=jnp.where(
            valid & ((excess < 1.5) | (stride <= FORCED)), 1.1 * needed + 1.5 * (needed - spread), 0.0
        )
    )
    before, after = along(channels, old.generators, spread), along(channels, generators, needed)
    return progress, accepted, new, Step(control, before, after, bulge)


def _crossing(tape: Tape, near: Ranges, far: Ranges) -> Array:
    """The share of each stand-in's deviation that a shorter step would avoid."""
    before, during = (x.deviation.ravel()[tape.rough] for x in (near, far))
    return jnp.clip(1 - 2 * before / (during + TINY), 0, 1)


def _advance(
    basis: Basis,
    order: int,
    count: int,
    tape: Tape,
    channels: Ball,
    pace: Pace,
    progress: Progress,
    start: Set,
) -> tuple[Progress, Set, Array, Step]:
    """Take up to `count` steps. `channels.radius` must cover the rounding of products with `channels.mid`."""
    blank = blank_step(basis, order, channels)
    return repeat(partial(_attempt, basis, order, tape, channels), count, pace, progress, start, blank)


def _jump(basis: Basis, tape: Tape, old: Set) -> tuple[Set, Array]:
    """The image of a set under the tape's map, and the first node that may be undefined, or -1."""
    states = old.polynomial.shape[1]
    spread = size_of(old.generators)
    near = ranges(tape, hull_of(basis, old.polynomial, spread))
    smooth = with_lines(tape, near.lines)
    polynomials, gradients = Polynomials(basis, smooth, near), Gradients(smooth, [near])
    image = outputs(polynomials, smooth, polynomials.slots(Ball(old.polynomial, np.zeros(states))))
    found = outputs(gradients, smooth, gradients.slots)
    jacobian, signals = (
        Ball(*(x[0, rows] for x in found)) for rows in (slice(1, 1 + states), slice(1 + states, None))
    )
    return Set(image.mid, *moved(old, spread, jacobian, image.radius, signals), old.margin), near.culprit(
        tape
    )


advance = proving(_advance, static_argnums=(0, 1, 2))
jump = proving(_jump, static_argnums=0)
