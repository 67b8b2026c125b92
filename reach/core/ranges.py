"""The range of every slot of a tape over a box, and smooth stand-ins for the nodes that are not smooth.

A kink, a switch, a disturbance or a power near zero is written as `slope*a + offset + d`, where d is some
measurable signal with |d| <= deviation. Taylor series are taken with d = 0, and d is bounded separately.
"""

from typing import NamedTuple

import numpy as np

from reach.arithmetic.ends import (
    FLOOR,
    UNDEFINED,
    Ends,
    add,
    around,
    ball,
    is_finite,
    is_undefined,
    magnitude,
    multiply,
    operate,
    power,
    subtract,
)
from reach.arithmetic.rounding import INFINITY, TINY, least, most
from reach.core.status import NO_SLOT
from reach.kernels import Flags, Matrix, Vector, helper, signed
from reach.model.tape import LINEAR, NOISE, POWER, RELU, STEP, Tape

_PIECES = 32  # for the deviation of a power from a line
_NEAR_ZERO = 0.125  # below this ratio of its ends, the series of a power converges too slowly
# Stand-ins are chosen anew, or kept, or kept and taken with d = 0.
CHOOSE, KEEP, WITHOUT_SIGNALS = range(3)


class Lines(NamedTuple):
    """The stand-in of each slot. Any slope and offset are sound."""

    active: Flags
    slope: Vector
    offset: Vector


class Ranges(NamedTuple):
    ends: Matrix  # [slot, (lo, hi)]. The caller writes the variables' rows
    deviation: Vector


def new_lines(tape: Tape) -> Lines:
    return Lines(np.zeros(len(tape.kind), bool), np.zeros(len(tape.kind)), np.zeros(len(tape.kind)))


def new_ranges(tape: Tape) -> Ranges:
    return Ranges(np.zeros((len(tape.kind), 2)), np.zeros(len(tape.kind)))


@helper(inline=True)
def ends_of(ends: Matrix, slot: int) -> Ends:
    return ends[slot, 0], ends[slot, 1]


@helper(inline=True)
def _argument(tape: Tape, slot: int, ends: Matrix, clip: bool) -> Ends:
    lo, hi = ends_of(ends, tape.first[slot])
    return (most(lo, 0.0), most(hi, 0.0)) if clip and tape.nonnegative[slot] else (lo, hi)


@helper(inline=True)
def slot_range(tape: Tape, slot: int, ends: Matrix, clip: bool) -> Ends:
    """The range of a node itself. With `clip`, on real runs only."""
    kind = signed(tape.kind[slot])
    if kind == LINEAR:
        # Each term is within e |x| of c x, and c x - e |x| is concave, so it is least at an end.
        lo, hi = ends_of(tape.constant, slot)
        for term in range(tape.first[slot], tape.second[slot]):
            (x, y), c, e = ends_of(ends, tape.term_slot[term]), tape.coefficient[term], tape.error[term]
            lo += least(c * x - e * abs(x), c * y - e * abs(y))
            hi += most(c * x + e * abs(x), c * y + e * abs(y))
        # A partial sum that overflowed stays infinite, even if later terms would have brought it back.
        return -INFINITY if lo == INFINITY else lo - TINY, INFINITY if hi == -INFINITY else hi + TINY
    if kind == NOISE:
        return ends_of(tape.constant, slot)
    a = _argument(tape, slot, ends, clip)
    if kind == RELU:
        return most(a[0], 0.0), most(a[1], 0.0)
    if kind == STEP:
        return UNDEFINED if is_undefined(a) else (1.0 if a[0] >= 0 else 0.0, 1.0 if a[1] >= 0 else 0.0)
    if kind == POWER:
        return power(a, ends_of(tape.constant, slot))
    return operate(kind, a, ends_of(ends, tape.second[slot]))


@helper
def enclose_slots(tape: Tape, lines: Lines, ranges: Ranges, stand_ins: int) -> int:
    """Fill in the ranges of the stand-in tape. Returns the first slot that may be undefined or overflow."""
    ends, culprit = ranges.ends, NO_SLOT
    for slot in range(tape.variables, len(tape.kind)):
        kind = tape.kind[slot]
        if stand_ins == CHOOSE:
            lines.active[slot] = kind in (RELU, STEP, NOISE, FLOOR)
            if kind == POWER and tape.constant[slot, 0] > 0:
                lines.active[slot] = ends[tape.first[slot], 0] <= _NEAR_ZERO * ends[tape.first[slot], 1]
        value, deviation = slot_range(tape, slot, ends, lines.active[slot]), 0.0
        if lines.active[slot]:
            a, exponent = _argument(tape, slot, ends, True), ends_of(tape.constant, slot)
            if stand_ins == CHOOSE:
                convex = kind == RELU or (kind == POWER and exponent[0] > 1)
                secant = (value[1] - value[0]) / (a[1] - a[0] + TINY) if convex else 0.0
                lines.slope[slot] = 1.0 if kind == RELU and a[0] >= 0 else secant
            slope = lines.slope[slot]
            gap = value if slope == 0 else _gap(kind == RELU, a, exponent, slope)
            if stand_ins == CHOOSE:
                lines.offset[slot] = ball(gap)[0]
            offset = lines.offset[slot]
            if stand_ins != WITHOUT_SIGNALS:
                deviation = magnitude(subtract(gap, (offset, offset)))
            value = add(multiply(ends_of(ends, tape.first[slot]), (slope, slope)), around(offset, deviation))
        ends[slot, 0], ends[slot, 1] = value
        ranges.deviation[slot] = deviation
        if culprit == NO_SLOT and tape.needed[slot] and not is_finite(value):
            culprit = slot
    return culprit


@helper
def _gap(is_relu: bool, a: Ends, exponent: Ends, slope: float) -> Ends:
    """Enclose relu(a) - slope a, or else a^exponent - slope a."""
    line = slope, slope
    if is_relu:
        if a[0] >= 0 and slope == 1:
            return 0.0, 0.0
        # relu(a) - s a = max((1 - s) a, -s a), which is at least 0 if 0 <= s <= 1.
        rising, falling = multiply(a, subtract((1.0, 1.0), line)), multiply(a, (-slope, -slope))
        lo = most(rising[0], falling[0])
        return most(lo, 0.0) if 0 <= slope <= 1 else lo, most(rising[1], falling[1])
    lo, hi, start = np.inf, -np.inf, a[0]
    for i in range(1, _PIECES + 1):
        stop = a[1] if i == _PIECES else least(most(a[0] + (a[1] - a[0]) * (i / _PIECES), start), a[1])
        gap = subtract(power((start, stop), exponent), multiply((start, stop), line))
        lo, hi, start = least(lo, gap[0]), most(hi, gap[1]), stop
    return lo, hi
