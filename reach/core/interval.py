"""Interval arithmetic on NumPy or JAX arrays, rounded outward.

Each result contains the true value for all operands in the given intervals. NaN ends mean "may be undefined"
and propagate. Infinite ends mean "finite, but unbounded". Exact zeros and known signs are kept.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from reach.expression import Expr, Real, evaluate, exact

Array = Any

ROUNDING = 2.0**-51  # covers one correctly rounded operation, fused or not, and the rounding of the pad
LIBRARY = 2.0**-46  # assumed of exp, log, sin, cos, tan, atan, tanh and pow: 64 units in the last place
UNDERFLOW = 2.0**-1020  # covers a result that is flushed to zero
LARGEST = sys.float_info.max

quietly = np.errstate(all="ignore")


def namespace(*arrays: Array) -> Any:
    """jax.numpy if any of the arrays is JAX's, else NumPy."""
    for array in arrays:
        if not isinstance(array, np.ndarray | np.generic | float | int):
            return array.__array_namespace__()
    return np


def down(x: Array, error: float = ROUNDING) -> Array:
    if getattr(x, "dtype", np.float64) != np.float64:
        raise TypeError(f"Intervals need float64, not {x.dtype}. Under JAX, use `with jax.enable_x64(True)`.")
    x = namespace(x).minimum(x, LARGEST)
    return x - (abs(x) * error + UNDERFLOW)


def up(x: Array, error: float = ROUNDING) -> Array:
    return -down(-x, error)


def floor_float(value: Fraction) -> float:
    """The greatest float that is at most `value` and not subnormal."""
    if abs(value) > LARGEST:
        return LARGEST if value > 0 else -math.inf
    nearest = float(value)
    if abs(nearest) < UNDERFLOW:
        return 0.0 if value >= 0 else -2 * UNDERFLOW
    return nearest if nearest <= value else math.nextafter(nearest, -math.inf)


class Interval:
    """[lo, hi], elementwise. Use `Interval.of` for exact ends such as Fraction(1, 10)."""

    __slots__ = ("hi", "lo")
    __array_ufunc__ = None  # so that `array * interval` comes here

    def __init__(self, lo: Array, hi: Array | None = None) -> None:
        self.lo, self.hi = lo, lo if hi is None else hi

    @classmethod
    def of(cls, lo: Real, hi: Real | None = None) -> Interval:
        ends = floor_float(exact(lo)), 0.0 - floor_float(-exact(lo if hi is None else hi))
        return cls(*map(np.float64, ends))

    @classmethod
    def stack(cls, parts: Iterable[Interval]) -> Interval:
        parts = list(parts)
        if not parts:
            return cls(np.zeros(0))
        xp = namespace(*(part.lo for part in parts))
        return cls(xp.stack([part.lo for part in parts]), xp.stack([part.hi for part in parts]))

    @classmethod
    @quietly
    def around(cls, mid: Array, radius: Array) -> Interval:
        return cls(down(mid - radius), up(mid + radius))

    @property
    def xp(self) -> Any:
        return namespace(self.lo, self.hi)

    @property
    def magnitude(self) -> Array:
        return self.xp.maximum(abs(self.lo), abs(self.hi))

    @property
    def finite(self) -> Array:
        return (abs(self.lo) < math.inf) & (abs(self.hi) < math.inf)

    @property
    def undefined(self) -> Array:
        return self.xp.isnan(self.lo) | self.xp.isnan(self.hi)

    @quietly
    def ball(self) -> tuple[Array, Array]:
        """A middle and a radius that cover it."""
        mid = 0.5 * self.lo + 0.5 * self.hi
        # Fusion may recompute `mid` with another rounding, so the radius allows for either.
        return mid, up(0.5 * self.hi - 0.5 * self.lo + abs(mid) * ROUNDING) + UNDERFLOW

    def __repr__(self) -> str:
        return f"Interval({self.lo}, {self.hi})"

    def __getitem__(self, index: Any) -> Interval:
        return Interval(self.lo[index], self.hi[index])

    def __contains__(self, value: Real) -> bool:
        return bool(float(self.lo) <= exact(value) <= float(self.hi))

    def where(self, condition: Array, other: Interval) -> Interval:
        """Itself where the condition holds, else `other`."""
        xp = namespace(condition, self.lo, other.lo)
        return Interval(xp.where(condition, self.lo, other.lo), xp.where(condition, self.hi, other.hi))

    def hull(self, other: Interval) -> Interval:
        xp = namespace(self.lo, other.lo)
        return Interval(xp.minimum(self.lo, other.lo), xp.maximum(self.hi, other.hi))

    def meet(self, other: Interval) -> Interval:
        """Tightened by a second enclosure of the same value, where that one is defined."""
        xp = namespace(self.lo, other.lo)
        both = Interval(xp.maximum(self.lo, other.lo), xp.minimum(self.hi, other.hi))
        return self.where(other.undefined, both)

    def __neg__(self) -> Interval:
        return Interval(-self.hi, -self.lo)

    @quietly
    def __add__(self, other: Any) -> Interval:
        a, b = self, _lifted(other)
        total = Interval(down(a.lo + b.lo), up(a.hi + b.hi))
        return total._signed(a.lo >= -b.lo, a.hi <= -b.hi)

    def __sub__(self, other: Any) -> Interval:
        return self + -_lifted(other)

    def __rsub__(self, other: Any) -> Interval:
        return -self + other

    @quietly
    def __mul__(self, other: Any) -> Interval:
        a, b = self, _lifted(other)
        xp = namespace(a.lo, b.lo)
        p, q, r, s = (xp.where((x == 0) | (y == 0), 0.0, x * y) for x in (a.lo, a.hi) for y in (b.lo, b.hi))
        lo, hi = (
            xp.minimum(xp.minimum(p, q), xp.minimum(r, s)),
            xp.maximum(xp.maximum(p, q), xp.maximum(r, s)),
        )
        may_be_negative = ((a.lo < 0) & (b.hi > 0)) | ((a.hi > 0) & (b.lo < 0))
        may_be_positive = ((a.hi > 0) & (b.hi > 0)) | ((a.lo < 0) & (b.lo < 0))
        product = Interval(down(lo), up(hi))._signed(
            ~xp.asarray(may_be_negative), ~xp.asarray(may_be_positive)
        )
        return UNDEFINED.where(a.undefined | b.undefined, product)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Any) -> Interval:
        return self * _lifted(other).reciprocal()

    def __rtruediv__(self, other: Any) -> Interval:
        return self.reciprocal() * other

    def __pow__(self, power: Any) -> Interval:
        """An `int` power takes any base. Any other needs base > 0, or base >= 0 and power > 0."""
        if not isinstance(power, int):
            power = _lifted(power)
            result = (self._logarithm() * power).exp()
            result = result._signed(False, (self.hi == 0) & (power.lo > 0))
            return result.where((self.lo > 0) | ((self.lo == 0) & (power.lo > 0)), UNDEFINED)
        if power < 0:
            return self.reciprocal() ** -power
        if power < 2:
            return self if power else UNDEFINED.where(self.undefined, Interval(1.0))
        if power % 2 == 0:
            return (abs(self) * abs(self)) ** (power // 2)
        low, high = Interval(self.lo), Interval(self.hi)
        return Interval((low * low ** (power - 1)).lo, (high * high ** (power - 1)).hi)

    def __abs__(self) -> Interval:
        return Interval(self.xp.maximum(self.xp.maximum(self.lo, -self.hi), 0.0), self.magnitude)

    def min(self, other: Interval) -> Interval:
        xp = namespace(self.lo, other.lo)
        return Interval(xp.minimum(self.lo, other.lo), xp.minimum(self.hi, other.hi))

    def max(self, other: Interval) -> Interval:
        return -(-self).min(-other)

    @quietly
    def reciprocal(self) -> Interval:
        xp = self.xp
        result = Interval(down(xp.divide(1.0, self.hi)), up(xp.divide(1.0, self.lo)))
        return result._signed(self.lo > 0, self.hi < 0).where((self.lo > 0) | (self.hi < 0), UNDEFINED)

    def sqrt(self) -> Interval:
        return self._rising(self.xp.sqrt)._signed(True, self.hi == 0).where(self.lo >= 0, UNDEFINED)

    def exp(self) -> Interval:
        return self._rising(self.xp.exp)._signed(True, False)

    def log(self) -> Interval:
        return self._logarithm().where(self.lo > 0, UNDEFINED)

    def tanh(self) -> Interval:
        return self._odd(self.xp.tanh).meet(Interval(-1.0, 1.0))

    def atan(self) -> Interval:
        return self._odd(self.xp.atan)

    def tan(self) -> Interval:
        branch = self._rising(self.xp.tan)
        branch = branch._signed((self.lo >= 0) & (self.hi <= 1.5), (self.hi <= 0) & (self.lo >= -1.5))
        return UNDEFINED.where(self._passes(0.25) | self._passes(0.75), branch)

    def sin(self) -> Interval:
        wave = self._wave(self.xp.sin, peak=0.25)
        return wave._signed((self.lo >= 0) & (self.hi <= 3), (self.hi <= 0) & (self.lo >= -3))

    def cos(self) -> Interval:
        return self._wave(self.xp.cos, peak=0.0)

    def floor(self) -> Interval:
        return Interval(self.xp.floor(self.lo), self.xp.floor(self.hi))

    def choose(self, first: Interval, second: Interval) -> Interval:
        """`first` where this is at least 0, and `second` where it is below."""
        chosen = first.where(self.lo >= 0, second.where(self.hi < 0, first.hull(second)))
        return UNDEFINED.where(self.undefined, chosen)

    def _signed(self, nonnegative: Array, nonpositive: Array) -> Interval:
        xp = self.xp
        lo = xp.where(nonnegative, xp.maximum(self.lo, 0.0), self.lo)
        return Interval(lo, xp.where(nonpositive, xp.minimum(self.hi, 0.0), self.hi))

    @quietly
    def _rising(self, function: Callable[[Array], Array]) -> Interval:
        return Interval(down(function(self.lo), LIBRARY), up(function(self.hi), LIBRARY))

    def _odd(self, function: Callable[[Array], Array]) -> Interval:
        return self._rising(function)._signed(self.lo >= 0, self.hi <= 0)

    def _logarithm(self) -> Interval:
        return self._rising(self.xp.log)._signed(self.lo >= 1, self.hi <= 1)

    @quietly
    def _passes(self, phase: float) -> Array:
        """True unless it certainly misses every 2 pi (k + phase)."""
        first, last = (end * (0.5 / math.pi) - phase for end in (self.lo, self.hi))
        return self.xp.ceil(first - (1 + abs(first)) * LIBRARY) <= last + (1 + abs(last)) * LIBRARY

    @quietly
    def _wave(self, function: Callable[[Array], Array], peak: float) -> Interval:
        xp, a, b = self.xp, function(self.lo), function(self.hi)
        lo = xp.where(self._passes(peak + 0.5), -1.0, down(xp.minimum(a, b), LIBRARY))
        hi = xp.where(self._passes(peak), 1.0, up(xp.maximum(a, b), LIBRARY))
        return Interval(lo, hi).meet(Interval(-1.0, 1.0))


UNDEFINED = Interval(np.float64("nan"))
EVERYTHING = Interval(np.float64("-inf"), np.float64("inf"))
_METHODS = {
    "add": "__add__", "sub": "__sub__", "mul": "__mul__", "div": "__truediv__", "neg": "__neg__",
    "pow": "__pow__", "abs": "__abs__", "where": "choose",
}  # fmt: skip


def _lifted(value: Any) -> Interval:
    if isinstance(value, Interval):
        return value
    return Interval(value) if hasattr(value, "dtype") else Interval.of(value)


def operate(node: Expr, *operands: Interval) -> Interval:
    """Enclose one node, given enclosures of its operands."""
    if node.op == "number":
        return Interval.of(node.value)
    if node.op == "pi":
        return Interval(np.float64(math.pi), np.nextafter(math.pi, 4))
    if node.op == "at":  # of a constant
        return operands[0]
    if node.op == "pow" and node.args[1].is_integer:
        return operands[0] ** int(node.args[1].value)
    result = getattr(operands[0], _METHODS.get(node.op, node.op))(*operands[1:])
    return UNDEFINED.where(result.undefined, result)


def enclose(roots: Iterable[Expr], known: Mapping[Expr, Interval] | None = None) -> list[Interval]:
    """Enclose expressions whose names are all in `known`."""
    return evaluate(roots, operate, known)
