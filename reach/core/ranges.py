"""The range of every node of a tape over a box, and smooth stand-ins for the nodes that are not smooth.

A kink, a switch, a disturbance or a power near zero is written as `slope*a + offset + d`, where d is some
measurable signal with |d| <= deviation. Taylor series are taken with d = 0, and d is bounded separately.
"""

import operator
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from reach.core.graph import PRODUCTS
from reach.core.interval import UNDEFINED, Array, Interval
from reach.core.tape import KINDS, ROUGH, Forms, Nodes, Tape

TINY = 2.0**-960  # covers every flush to zero in a sum of fewer than 2^60 terms
_PIECES = 32  # for the deviation of a power from a line
_NEAR_ZERO = 0.125  # below this ratio of its ends, the series of a power converges too slowly

jax.tree_util.register_pytree_node(Interval, lambda x: ((x.lo, x.hi), None), lambda _, ends: Interval(*ends))


class Lines(NamedTuple):
    """Stand-ins, shaped like the nodes. Any choice is sound."""

    active: Array
    slope: Array
    offset: Array


class Ranges(NamedTuple):
    slots: Interval
    arguments: Interval
    lines: Lines | None
    deviation: Array

    def culprit(self, tape: Tape) -> Array:
        """The first node that may be undefined or overflow, or -1."""
        count = tape.nodes.kind.size
        if not count:
            return jnp.int32(-1)
        bad = tape.nodes.needed.ravel() & ~self.slots.finite[-count:]
        first = jnp.min(jnp.where(bad, np.arange(count, dtype=np.int32), count))
        return jnp.where(first < count, first, -1)


def is_kind(nodes: Nodes, *kinds: str) -> Array:
    return reduce(operator.or_, [nodes.kind == KINDS.index(kind) for kind in kinds])


def gather(values: Array, slot: Array) -> Array:
    return values.at[..., slot].get(mode="promise_in_bounds", wrap_negative_indices=False)


def combine(slots: Interval, forms: Forms) -> Interval:
    """Enclose linear forms of the slots."""
    lo, hi = gather(slots.lo, forms.slot), gather(slots.hi, forms.slot)
    c, e = forms.coefficient, forms.error
    least = jnp.minimum(c * lo - e * abs(lo), c * hi - e * abs(hi))
    most = jnp.maximum(c * lo + e * abs(lo), c * hi + e * abs(hi))
    return Interval(least.sum(-2) - TINY, most.sum(-2) + TINY)


def function(kinds: tuple[str, ...], nodes: Nodes, a: Interval, otherwise: Interval = UNDEFINED) -> Interval:
    """Enclose each node's function of `a`."""
    special = {
        "square": lambda: a**2,
        "power": lambda: a ** Interval(*nodes.exponent),
        "relu": lambda: a.max(Interval(0.0)),
        "step": lambda: a.choose(Interval(1.0), Interval(0.0)),
        "noise": lambda: a,
    }
    for kind in kinds:
        if kind != "mul":
            otherwise = (special.get(kind) or getattr(a, kind))().where(is_kind(nodes, kind), otherwise)
    return otherwise


def ranges(
    tape: Tape, box: Interval, lines: Lines | None = None, smooth: bool = True, deviating: bool = True
) -> Ranges:
    """Ranges over `box`. If `smooth`, they are those of the stand-ins (chosen here unless given),
    with d if `deviating`.
    """
    width, first = tape.shape[1], 1 + box.lo.shape[-1]
    stand_in = smooth and tape.rough.size > 0

    def level(slots: Interval, row: tuple) -> tuple[Interval, tuple]:
        index, nodes, line = row
        both = combine(slots, nodes.operands)
        a, b = both[..., :width], both[..., width:]
        clip = nodes.nonnegative
        if stand_in:
            active = _needs_line(nodes, a) if line is None else line.active
            clip &= active
        real = a.max(Interval(0.0)).where(clip, a) if "power" in tape.kinds else a
        value = function(tape.kinds, nodes, real, a * b if "mul" in tape.kinds else UNDEFINED)
        deviation = jnp.zeros_like(a.lo)
        if stand_in:
            slope = _slope(nodes, real, value) if line is None else line.slope
            gap = _gap(tape.kinds, nodes, real, value, slope)
            line = Lines(active, slope, gap.ball()[0]) if line is None else line
            deviation = jnp.where(active & deviating, (gap - line.offset).magnitude, 0.0)
            value = (a * slope + Interval.around(line.offset, deviation)).where(active, value)
        start = first + index * width
        slots = jax.tree.map(lambda x, new: lax.dynamic_update_slice_in_dim(x, new, start, -1), slots, value)
        return slots, (a, line, deviation)

    slots = jax.tree.map(lambda x: with_slots(tape, jnp.ones_like(x[..., :1]), x), box)
    if not tape.shape[0]:
        return Ranges(slots, Interval(jnp.zeros(tape.shape)), None, jnp.zeros(tape.shape))
    slots, rest = lax.scan(level, slots, (np.arange(tape.shape[0]), tape.nodes, lines))
    return Ranges(slots, *rest)


def with_slots(tape: Tape, one: Array, variables: Array) -> Array:
    return jnp.concatenate([one, variables, jnp.zeros((*one.shape[:-1], tape.nodes.kind.size))], axis=-1)


def with_lines(tape: Tape, lines: Lines | None) -> Tape:
    """The tape in which each active stand-in has its constant slope."""
    if lines is None:
        return tape
    old = tape.nodes.operands
    replaced = jnp.concatenate([jnp.zeros_like(lines.active), lines.active], axis=-1)[:, None]
    leading = (np.arange(old.slot.shape[1]) == 0)[:, None]
    slope = jnp.where(leading, jnp.tile(lines.slope, 2)[:, None], 0.0)
    new = Forms(0, slope, abs(slope) * 2.0**-50)
    operands = Forms(*(jnp.where(replaced, x, y) for x, y in zip(new, old, strict=True)))
    return replace(tape, nodes=tape.nodes._replace(operands=operands))


def is_function(nodes: Nodes) -> Array:
    return nodes.kind >= len(PRODUCTS)


def _needs_line(nodes: Nodes, a: Interval) -> Array:
    near_zero = is_kind(nodes, "power") & (nodes.exponent[0] > 0) & (a.lo <= _NEAR_ZERO * a.hi)
    return near_zero | is_kind(nodes, *ROUGH)


def _slope(nodes: Nodes, a: Interval, value: Interval) -> Array:
    secant = (value.hi - value.lo) / (a.hi - a.lo + TINY)
    convex = is_kind(nodes, "power") & (nodes.exponent[0] > 1)
    return jnp.where(
        is_kind(nodes, "relu"), jnp.where(a.lo >= 0, 1.0, secant), jnp.where(convex, secant, 0.0)
    )


def _gap(kinds: tuple[str, ...], nodes: Nodes, a: Interval, value: Interval, slope: Array) -> Interval:
    """Enclose the function minus slope*a."""
    gap = value.where(slope == 0, UNDEFINED)
    if "relu" in kinds:
        # relu(a) - s a = max((1 - s) a, -s a), and that is (1 - s) a alone where a >= 0.
        above, below = a * (Interval(1.0) - slope), a * -slope
        exact = Interval(0.0).where((a.lo >= 0) & (slope == 1), above.max(below))
        gap = exact.meet(Interval(jnp.where(abs(slope - 0.5) < 0.5, 0.0, -jnp.inf), jnp.inf)).where(
            is_kind(nodes, "relu") & (slope != 0), gap
        )
    if "power" in kinds:
        cuts = a.lo + (a.hi - a.lo) * (np.arange(1, _PIECES) / _PIECES)[:, None]
        cuts = lax.optimization_barrier(jnp.concatenate([a.lo[None], cuts, a.hi[None]]))
        pieces = Interval(jnp.minimum(cuts[:-1], cuts[1:]), jnp.maximum(cuts[:-1], cuts[1:]))
        gaps = pieces ** Interval(*nodes.exponent) - pieces * slope
        whole = Interval(gaps.lo.min(0), gaps.hi.max(0)).where(gaps.finite.all(0), UNDEFINED)
        gap = whole.where(is_kind(nodes, "power"), gap)
    return gap
