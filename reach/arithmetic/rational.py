"""Intervals with rational ends, for arguments that rest on an exact zero. Only an infinite end is a float."""

import math
from fractions import Fraction

from reach.arithmetic.ends import Ends
from reach.arithmetic.rounding import floor_float

End = Fraction | float
Span = tuple[End, End]


def plus(a: End, b: End) -> End:
    """Of two lower ends, or two upper ones."""
    return a if isinstance(a, float) else b if isinstance(b, float) else a + b


def times(a: End, b: End) -> End:
    if not (a and b):
        return Fraction(0)
    if isinstance(a, float) or isinstance(b, float):
        return math.inf if (a > 0) == (b > 0) else -math.inf
    return a * b


def product(a: Span, b: Span) -> Span:
    if a[0] >= 0 and b[0] >= 0:
        return times(a[0], b[0]), times(a[1], b[1])
    corners = [times(x, y) for x in a for y in b]
    return min(corners), max(corners)


def square(a: Span) -> Span:
    size = max(a[0], -a[1], Fraction(0)), max(-a[0], a[1])
    return product(size, size)


def reciprocal(a: Span) -> Span:
    """Over the values other than 0 of an interval that does not straddle it."""
    if a[0] < 0:
        lo, hi = reciprocal((-a[1], -a[0]))
        return -hi, -lo
    lo, hi = (Fraction(0) if isinstance(end, float) else 1 / end if end else math.inf for end in a[::-1])
    return lo, hi


def from_floats(ends: Ends) -> Span:
    lo, hi = (Fraction(end) if math.isfinite(end) else float(end) for end in ends)
    return lo, hi


def to_floats(a: Span) -> Ends:
    lo, hi = (end if isinstance(end, float) else floor_float(end) for end in (a[0], -a[1]))
    return lo, 0.0 - hi
