"""Interval arithmetic on pairs of floats, rounded outward. It runs inside kernels, and as plain Python.

Each result contains the true value for all operands in the given intervals. NaN ends mean "may be undefined"
and propagate. Infinite ends mean "finite, but unbounded". Exact zeros and known signs are kept.
"""

import math

import numpy as np

from reach.arithmetic.rounding import INFINITY, LIBRARY, NAN, ROUNDING, UNDERFLOW, above, below, least, most
from reach.kernels import helper

Ends = tuple[float, float]
UNDEFINED = (NAN, NAN)
strict, strict_inline = helper(rounding="strict"), helper(rounding="strict", inline=True)

# The binary operations come first.
OPERATIONS = (
    "add", "sub", "mul", "div", "pow", "min", "max",
    "abs", "square", "reciprocal", "sqrt", "exp", "log", "sin", "cos", "tan", "tanh", "atan", "floor", "sign",
)  # fmt: skip
ADD, SUB, MUL, DIV, POW, MIN, MAX = range(7)
ABS, SQUARE, RECIPROCAL, SQRT, EXP, LOG, SIN, COS, TAN, TANH, ATAN, FLOOR, SIGN = range(7, len(OPERATIONS))


@strict_inline
def is_undefined(a: Ends) -> bool:
    return a[0] != a[0] or a[1] != a[1]


@strict_inline
def is_finite(a: Ends) -> bool:
    return abs(a[0]) < INFINITY and abs(a[1]) < INFINITY


@strict_inline
def magnitude(a: Ends) -> float:
    return most(abs(a[0]), abs(a[1]))


@strict_inline
def around(mid: float, radius: float) -> Ends:
    """A middle that overflowed may have been a partial sum, and then says nothing."""
    radius = radius if abs(mid) < INFINITY else INFINITY
    return below(mid - radius, ROUNDING), above(mid + radius, ROUNDING)


@strict_inline
def ball(a: Ends) -> tuple[float, float]:
    """A middle and a radius that cover it."""
    mid = 0.5 * a[0] + 0.5 * a[1]
    return mid, above(0.5 * a[1] - 0.5 * a[0] + abs(mid) * ROUNDING, ROUNDING) + UNDERFLOW


@strict_inline
def meet(a: Ends, b: Ends) -> Ends:
    """`a` tightened by a second enclosure of the same value, where that one is defined."""
    return a if is_undefined(b) else (most(a[0], b[0]), least(a[1], b[1]))


@strict_inline
def _outward(lo: float, hi: float, error: float, nonnegative: bool, nonpositive: bool) -> Ends:
    lo, hi = below(lo, error), above(hi, error)
    return 0.0 if nonnegative and lo < 0 else lo, 0.0 if nonpositive and hi > 0 else hi


@strict
def add(a: Ends, b: Ends) -> Ends:
    return _outward(a[0] + b[0], a[1] + b[1], ROUNDING, a[0] >= -b[0], a[1] <= -b[1])


@strict_inline
def subtract(a: Ends, b: Ends) -> Ends:
    return add(a, (-b[1], -b[0]))


@strict_inline
def _times(x: float, y: float) -> float:
    return 0.0 if x == 0 or y == 0 else x * y


@strict
def multiply(a: Ends, b: Ends) -> Ends:
    if is_undefined(a) or is_undefined(b):
        return UNDEFINED
    p, q, r, s = _times(a[0], b[0]), _times(a[0], b[1]), _times(a[1], b[0]), _times(a[1], b[1])
    may_be_negative = (a[0] < 0 and b[1] > 0) or (a[1] > 0 and b[0] < 0)
    may_be_positive = (a[1] > 0 and b[1] > 0) or (a[0] < 0 and b[0] < 0)
    lo, hi = min(min(p, q), min(r, s)), max(max(p, q), max(r, s))
    return _outward(lo, hi, ROUNDING, not may_be_negative, not may_be_positive)


@strict_inline
def absolute(a: Ends) -> Ends:
    return most(most(a[0], -a[1]), 0.0), magnitude(a)


@strict
def square(a: Ends) -> Ends:
    lo, hi = absolute(a)
    return _outward(lo * lo, hi * hi, ROUNDING, True, hi == 0)


@strict
def reciprocal(a: Ends) -> Ends:
    if not (a[0] > 0 or a[1] < 0):
        return UNDEFINED
    return _outward(1 / a[1], 1 / a[0], ROUNDING, a[0] > 0, a[1] < 0)


@strict
def exp(a: Ends) -> Ends:
    # exp(709) is finite, and Python raises an error from 709.79 on.
    lo, hi = math.exp(least(a[0], 709.0)), INFINITY if a[1] > 709.78 else math.exp(a[1])
    return _outward(lo, hi, LIBRARY, True, False)


@strict
def _logarithm(a: Ends) -> Ends:
    """For a >= 0."""
    lo, hi = math.log(a[0]) if a[0] > 0 else -INFINITY, math.log(a[1]) if a[1] > 0 else -INFINITY
    return _outward(lo, hi, LIBRARY, a[0] >= 1, a[1] <= 1)


@strict
def power(a: Ends, exponent: Ends) -> Ends:
    """It needs a > 0, or a >= 0 and exponent > 0."""
    if is_undefined(a) or not (a[0] > 0 or (a[0] == 0 and exponent[0] > 0)):
        return UNDEFINED
    lo, hi = exp(multiply(_logarithm(a), exponent))
    return lo, 0.0 if a[1] == 0 and hi > 0 else hi


@strict
def _passes(a: Ends, phase: float) -> bool:
    """True unless it certainly misses every 2 pi (k + phase)."""
    first, last = a[0] * (0.5 / math.pi) - phase, a[1] * (0.5 / math.pi) - phase
    if not is_finite(a):
        return True
    return np.ceil(first - (1 + abs(first)) * LIBRARY) <= last + (1 + abs(last)) * LIBRARY


@strict
def wave(a: Ends, sine: bool) -> Ends:
    """sin, or else cos."""
    if not is_finite(a):
        return UNDEFINED if is_undefined(a) else (-1.0, 1.0)
    p, q = (math.sin(a[0]), math.sin(a[1])) if sine else (math.cos(a[0]), math.cos(a[1]))
    positive, negative = sine and a[0] >= 0 and a[1] <= 3, sine and a[1] <= 0 and a[0] >= -3
    lo, hi = _outward(min(p, q), max(p, q), LIBRARY, positive, negative)
    peak = 0.25 if sine else 0.0
    return -1.0 if _passes(a, peak + 0.5) else max(lo, -1.0), 1.0 if _passes(a, peak) else min(hi, 1.0)


@strict
def operate(operation: int, a: Ends, b: Ends) -> Ends:
    """One of OPERATIONS. Functions of one operand ignore `b`."""
    lo, hi = a
    if is_undefined(a) or (operation < ABS and is_undefined(b)):
        return UNDEFINED
    if operation == MUL:
        return multiply(a, b)
    if operation == SQUARE:
        return square(a)
    if operation <= SUB:
        return add(a, b) if operation == ADD else subtract(a, b)
    if operation == RECIPROCAL:
        return reciprocal(a)
    if operation == DIV:
        return multiply(a, reciprocal(b))
    if operation == POW:
        return power(a, b)
    if operation == MIN:
        return min(lo, b[0]), min(hi, b[1])
    if operation == MAX:
        return max(lo, b[0]), max(hi, b[1])
    if operation == ABS:
        return absolute(a)
    if operation == SQRT:
        return _outward(math.sqrt(lo), math.sqrt(hi), ROUNDING, True, hi == 0) if lo >= 0 else UNDEFINED
    if operation == EXP:
        return exp(a)
    if operation == LOG:
        return _logarithm(a) if lo > 0 else UNDEFINED
    if operation <= COS:
        return wave(a, operation == SIN)
    if operation == TAN:
        if _passes(a, 0.25) or _passes(a, 0.75):
            return UNDEFINED
        return _outward(math.tan(lo), math.tan(hi), LIBRARY, lo >= 0 and hi <= 1.5, hi <= 0 and lo >= -1.5)
    if operation == TANH:
        return meet(_outward(math.tanh(lo), math.tanh(hi), LIBRARY, lo >= 0, hi <= 0), (-1.0, 1.0))
    if operation == ATAN:
        return _outward(math.atan(lo), math.atan(hi), LIBRARY, lo >= 0, hi <= 0)
    if operation == FLOOR:
        return np.floor(lo), np.floor(hi)
    return 1.0 if lo > 0 else -1.0 if lo < 0 else 0.0, 1.0 if hi > 0 else -1.0 if hi < 0 else 0.0
