"""Floats from a search, turned into numbers that people can read and type back."""

from decimal import Decimal
from fractions import Fraction

from reach.model.system import Range


def short_decimal(value: float, span: Range, digits: int = 4) -> Fraction:
    """A short decimal inside `span`, close to `value`. A value at or beyond an end gives that end.

    It has `digits` significant digits, and more where the range is narrow beside its values. A range that
    holds no such decimal, like [1/3, 1/3], gives its nearest end.
    """
    if not value > float(span.lo):
        return span.lo
    if value >= float(span.hi):
        return span.hi
    allowed = (span.hi - span.lo) / 10 ** (digits - 1)
    for places in range(digits - 1, 17):
        rounded = Fraction(Decimal(f"{value:.{places}e}"))
        if span.lo <= rounded <= span.hi and abs(rounded - Fraction(value)) <= allowed:
            return rounded
    return min(max(Fraction(value), span.lo), span.hi)
