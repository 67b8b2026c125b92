"""Validated steps of a box, by differential inequalities.

While a run stays in a box B, x_i' >= F + D (x_i - l_i), where F bounds f_i on the face x_i = l_i of B and D
is the worse end of df_i/dx_i over B. That comparison equation is Lipschitz, so x_i stays above its solution
l_i + F h (exp(D h) - 1)/(D h), however stiff it is. The upper side is alike. If both stay strictly inside B,
no run can leave B first.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from reach.core.device import proving
from reach.core.interval import Array, Interval, down
from reach.core.ranges import TINY, combine, ranges
from reach.core.stepping import Pace, Progress, next_stride, repeat, stride_of
from reach.core.tape import Tape


class Box(NamedTuple):
    bounds: Interval
    speed: Array  # [side, state]: a guess of how fast each side moves outwards
    peak: Array


def _lowest(start: Array, rate: Array, slope: Interval, step: Array) -> Array:
    """Bound from below the end of y' = rate + slope (y - start)."""
    z = jnp.where(rate > 0, slope.lo, slope.hi) * step
    growth = jnp.where(abs(z) < 1e-3, 1 + z * (0.5 + z / 6), (jnp.exp(z) - 1) / z)
    # Either form is good to 2^-34. An overflow of z would lose the whole change.
    change = jnp.where(abs(z) < 1e300, rate * step * growth, jnp.nan)
    return down(start + (down(change, 2.0**-30) - TINY * growth))


def _attempt(
    tape: Tape, invariant: Interval, pace: Pace, progress: Progress, old: Box
) -> tuple[Progress, Array, Box, Interval]:
    now, states = old.bounds, len(old.peak)
    stride = stride_of(progress, pace.longest)
    step = stride * pace.length
    pad = old.speed * step + 2.0**-36 * now.magnitude + 2.0**-900
    wide = lax.optimization_barrier(Interval(now.lo - pad[0], now.hi + pad[1]))
    box = wide.meet(invariant)
    # Rows: each lower face, each upper face, the whole box. Outputs: each f_i, then each df_i/dx_i.
    on_face = np.concatenate([np.eye(states), np.eye(states), np.zeros((1, states))]) > 0
    level = jnp.concatenate([now.lo, now.hi, np.zeros(1)])[:, None]
    found = ranges(tape, Interval(level).where(on_face, box), smooth=False)
    values = combine(found.slots, tape.outputs)
    slope, own = values[-1, states:], np.arange(states)
    lo = _lowest(now.lo, values.lo[own, own], slope, step)
    hi = -_lowest(-now.hi, -values.hi[states + own, own], slope, step)
    new = Interval(lo, hi).meet(invariant)

    culprit = found._replace(slots=found.slots[-1]).culprit(tape)
    valid = (culprit < 0) & jnp.all(values[-1].finite) & jnp.all(new.finite)
    inside = jnp.all((wide.lo < new.lo) & (new.hi < wide.hi))
    outwards = jnp.stack([now.lo - new.lo, new.hi - now.hi])
    peak = jnp.maximum(old.peak, now.magnitude)
    # A state that starts at 0 has no scale yet, so short steps count as accurate.
    excess = jnp.minimum(jnp.max(abs(outwards) / (pace.tolerance * peak + TINY)), 32 * stride / pace.longest)
    progress, accepted = next_stride(progress, stride, valid, inside, excess)
    speed = jnp.maximum((1.5 * jnp.maximum(outwards, 0) + 0.2 * abs(outwards)) / step, 0.6 * old.speed)
    speed = jnp.where(valid, speed, 0.5 * old.speed)
    kept = jax.tree.map(lambda x, y: jnp.where(accepted, x, y), new, now)
    return progress._replace(culprit=culprit), accepted, Box(kept, speed, peak), now.hull(new)


def _advance(
    count: int, tape: Tape, invariant: Interval, pace: Pace, progress: Progress, start: Box
) -> tuple[Progress, Box, Array, Interval]:
    """Take up to `count` steps, and record a box around each."""
    return repeat(partial(_attempt, tape, invariant), count, pace, progress, start, start.bounds)


advance = proving(_advance, static_argnums=0)
