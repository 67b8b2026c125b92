"""Validated steps by linearisation, whose length does not depend on the fastest rate.

About the set's centre, each node is its tangent plus an error d, and over a box B

    |d| <= (how far its first form moves) (how far its second form, or slope, moves).

So z = x - centre obeys z' = z A + c + sum d_j b_j with constant A, c and b_j, while the run is in B. The part
without d is solved exactly. The rest is bounded by comparison, |y|' <= |y| M + |sum d_j b_j Q|, in
coordinates y = z Q, where M is Q^-1 A Q with its off-diagonal entries made positive. A Schur basis Q keeps
the large errors of fast reactions out of the slow coordinates. If all that stays strictly inside B, no run
can leave B first.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from reach.core.device import proving
from reach.core.exponential import exponential
from reach.core.gradients import Gradients
from reach.core.interval import Array, Interval
from reach.core.monomials import Basis
from reach.core.ranges import TINY, Ranges, combine, is_kind, ranges, with_lines
from reach.core.series import Ball, outputs
from reach.core.sets import Set, Step, along, blank_step, hull_of, magnitude_of, moved, size_of
from reach.core.stepping import FORCED, Pace, Progress, next_stride, repeat, stride_of
from reach.core.tape import Tape, roundoff


class Linear(NamedTuple):
    """Rows of a linear system over one step, in units of each state's scale."""

    slopes: Array
    rate: Array
    signals: Array  # the b_j, times the bounds on the d_j
    noise: Array  # a further box of inputs, for rounding
    avoidable: Array  # the share of each signal that a shorter step would remove


def _node_errors(tape: Tape, over: Ranges, centre: Ranges | None) -> Array:
    """Bounds on each node's d, about `centre` or else about the middle of `over`."""
    if not tape.shape[0]:
        return over.deviation

    def moves(read: Callable[[Ranges], Interval]) -> Array:
        return read(over).ball()[1] if centre is None else (read(over) - read(centre)).magnitude

    def values(found: Ranges) -> Interval:
        return jax.tree.map(lambda x: x[-tape.nodes.kind.size :].reshape(tape.shape), found.slots)

    first, second = jnp.split(moves(lambda found: combine(found.slots, tape.nodes.operands)), 2, axis=-1)
    if "reciprocal" in tape.kinds:
        # For u = 1/a, d is exactly (a - a0) (u0 - u) u0, about half of the general bound.
        exact = moves(values) * values(centre or over).magnitude + TINY
        second = jnp.where(is_kind(tape.nodes, "reciprocal"), exact, second)
    return jnp.where(tape.nodes.needed, (first * second + over.deviation) * (1 + roundoff(1)) + TINY, 0.0)


def _schur(slopes: Array, covectors: Array) -> Array:
    """A guess at an orthogonal basis with the slowest coordinates first, by inverse iteration."""
    inverse = jnp.linalg.inv(np.eye(len(slopes)) - slopes)
    found = lax.fori_loop(0, 2, lambda _, q: jnp.linalg.qr(inverse @ (inverse @ q))[0], covectors)
    return jnp.where(jnp.all(jnp.isfinite(found)), found, np.eye(len(slopes)))


def _compare(system: Linear, rows: Array, axes: Array) -> tuple[Array, Array, Array, Array]:
    """In the coordinates `axes`: what the inputs add, their avoidable part, and how far the set `rows` strays
    from its chord. Last comes the error in each entry of taking axes.T for the inverse.
    """
    slopes, size = system.slopes, len(axes)
    error, identity = roundoff(2 * size + 2), np.eye(size)
    skew = (abs(identity - axes.T @ axes) + error * abs(axes.T) @ abs(axes)).sum(1).max()
    slack = jnp.where(skew < 0.1, 2 * skew, jnp.nan)
    once, once_size = slopes @ axes, abs(slopes) @ abs(axes)
    turned = axes.T @ once
    metzler = jnp.where(identity > 0, turned, abs(turned)) + (2 * error * abs(axes.T) + 2 * slack) @ once_size

    signals = abs(system.signals @ axes)
    inputs = signals.sum(0) + (system.noise + error * abs(system.signals).sum(0)) @ abs(axes)
    extent, rate = size_of(rows), system.rate
    speed = size_of(rows @ once) + abs(rate @ axes) + error * (extent @ once_size + abs(rate) @ abs(axes))
    turn = size_of(rows @ (slopes @ once)) + abs(rate @ once)
    turn += 2 * error * (extent @ abs(slopes) + abs(rate)) @ once_size
    starts = jnp.stack([inputs, system.avoidable @ signals, speed, turn]) * (
        1 + roundoff(len(signals) + size)
    )
    _, integrals = exponential(metzler, starts + TINY)
    added, avoidable, travelled, bent = (integrals.mid + integrals.radius) * (1 + error)
    # A curve is within its length of its chord, and within a quarter of its total turning.
    return added, avoidable, jnp.fmin(travelled, 0.25 * bent), slack


def _attempt(
    basis: Basis, tape: Tape, channels: Ball, pace: Pace, progress: Progress, carried: tuple[Set, Array]
) -> tuple[Progress, Array, tuple[Set, Array], Step]:
    old, covectors = carried
    states, nodes = old.polynomial.shape[1], tape.nodes.kind.size
    spread, centre = size_of(old.generators), old.polynomial[0]
    hull = hull_of(basis, old.polynomial, spread)
    near = ranges(tape, hull)
    smooth = replace(with_lines(tape, near.lines), rough=np.arange(nodes))
    stride = stride_of(progress, jnp.where(jnp.any(near.deviation > 0), pace.longest_rough, pace.longest))
    step = stride * pace.length

    point = ranges(tape, Interval(centre), near.lines, deviating=False)
    gradients = Gradients(smooth, [point._replace(deviation=jnp.ones(tape.shape))])
    found = gradients.scale(outputs(gradients, smooth, gradients.slots), step)
    scale = lax.optimization_barrier(jnp.maximum(magnitude_of(hull.magnitude + old.margin, 1e-12), 1e-100))
    units = jnp.concatenate([np.ones(1), scale, np.ones(nodes)])[:, None]
    mid, radius = (x[0] * units / scale for x in found)
    radius = radius * (1 + roundoff(2)) + abs(mid) * roundoff(2) + TINY * (1 + 1 / scale)
    rate, slopes, directions = lax.optimization_barrier((mid[0], mid[1 : 1 + states], mid[1 + states :]))

    change, shift = exponential(slopes, rate[None])
    change = Ball(*(x * scale / scale[:, None] for x in change))
    rounding = roundoff(states + 4)
    jacobian = Ball(
        np.eye(states) + change.mid, change.radius + rounding * (abs(change.mid) + np.eye(states)) + TINY
    )
    polynomial = jnp.concatenate([centre + shift.mid * scale, old.polynomial[1:] @ jacobian.mid])
    error = abs(old.polynomial[1:]).sum(0) @ (jacobian.radius + rounding * abs(jacobian.mid))
    error += (shift.radius[0] + rounding * abs(shift.mid[0])) * scale + 2.0**-51 * abs(centre)
    error = error * (1 + roundoff(basis.size + states))
    chord = hull_of(basis, old.polynomial, 0.0).hull(hull_of(basis, polynomial, 0.0))
    size = magnitude_of(chord.magnitude + spread)
    pad = jnp.maximum(old.margin, 1.1 * spread) + 2 * error + 2 * pace.tolerance * size + 2.0**-900
    box = lax.optimization_barrier(Interval(chord.lo - pad, chord.hi + pad))

    far = ranges(tape, box, near.lines)
    errors = _node_errors(smooth, far, point).ravel()
    signals = errors[:, None] * directions
    noise = (
        radius[0]
        + ((box - centre).magnitude / scale) @ radius[1 : 1 + states]
        + errors @ radius[1 + states :]
    )
    noise = noise * (1 + roundoff(states + nodes)) + roundoff(1) * abs(signals).sum(0) + TINY
    avoidable = jnp.clip(1 - 1.6 * _node_errors(smooth, near, None).ravel() / (errors + TINY), 0, 1)
    system = Linear(slopes, rate, signals, noise, avoidable)
    rows = jnp.concatenate([old.polynomial[1:], old.generators]) / scale
    axes = jnp.stack([np.eye(states), _schur(slopes, covectors * scale[:, None])])
    added, avoided, strayed, slack = lax.map(lambda q: _compare(system, rows, q), axes)

    # A state whose derivative is a constant gets nothing from the signals.
    driven = jnp.any((tape.outputs.slot > 0) & (tape.outputs.error > 0), axis=0)
    back = axes.swapaxes(1, 2) * scale
    loose = (slack[:, None] + rounding) * scale * (1 + rounding)
    new_rows = jnp.where(driven, added[..., None] * back, 0.0)
    lasting = jnp.nan_to_num((abs(new_rows @ jacobian.mid) / scale).sum((1, 2)), nan=jnp.inf)
    best = jnp.int32(lasting[1] < lasting[0])
    error += added[best].sum() * loose[best] + jnp.where(driven, 0.0, 2 * noise * scale)
    generators, used = moved(old, spread, jacobian, error, Ball(new_rows[best], jnp.zeros((states, states))))

    # Within the step, a run is on the chord of the linear part, give or take `away`, in either basis.
    away = (added + strayed)[..., None] * back
    away_box = (added + strayed).sum(1, keepdims=True) * loose + roundoff(1) * chord.magnitude
    beside = jnp.fmin(*(size_of(away[i]) + away_box[i] for i in (0, 1)))
    aside = jnp.fmin(
        *(
            along(channels, away[i], size_of(away[i])) + away_box[i] @ (abs(channels.mid) + channels.radius)
            for i in (0, 1)
        )
    )
    needed = (jnp.maximum(spread, size_of(generators)) + beside) * (1 + roundoff(2))
    reached = chord + Interval(-needed, needed)
    inside = jnp.all((box.lo < reached.lo) & (reached.hi < box.hi))
    valid = jnp.all(chord.finite & (scale < 1e100)) & (near.culprit(tape) < 0) & (far.culprit(tape) < 0)
    # An error that dies away within the next step matters less.
    weight = abs(back[best] @ jacobian.mid) + 0.01 * abs(back[best])
    inexact = (avoided[best] @ weight) / (pace.tolerance * size + 0.2 * added[best] @ weight)
    crooked = (strayed[best] @ abs(back[best])) / (
        3 * jnp.sqrt(pace.tolerance) * size + 0.2 * (hull.hi - hull.lo)
    )
    excess = jnp.maximum(
        jnp.max(jnp.where(driven, inexact, 0)) ** 0.4, jnp.max(jnp.where(driven, crooked, 0)) ** 0.7
    )
    progress, accepted = next_stride(progress, stride, valid, inside, excess)

    new = jax.tree.map(lambda x, y: jnp.where(accepted, x, y), Set(polynomial, generators, used, pad), old)
    new = new._replace(
        margin=jnp.where(
            valid & ((excess < 1.5) | (stride <= FORCED)), 1.1 * needed + 0.5 * (needed - spread), 0.0
        )
    )
    control = jnp.stack([old.polynomial, 0.5 * (old.polynomial + polynomial), polynomial])
    ends = along(channels, old.generators, spread), along(channels, generators, needed)
    before, after = ((x + aside) * (1 + roundoff(states)) for x in ends)
    record = Step(control, before, after, jnp.zeros(states))
    return (
        progress.blaming(near.culprit(tape), far.culprit(tape)),
        accepted,
        (new, axes[1] / scale[:, None]),
        record,
    )


def _advance(
    basis: Basis,
    count: int,
    tape: Tape,
    channels: Ball,
    pace: Pace,
    progress: Progress,
    start: tuple[Set, Array],
) -> tuple[Progress, tuple[Set, Array], Array, Step]:
    """Take up to `count` steps. The set travels with the last Schur basis, from which the next is found."""
    blank = blank_step(basis, 2, channels)
    return repeat(partial(_attempt, basis, tape, channels), count, pace, progress, start, blank)


advance = proving(_advance, static_argnums=(0, 1))
