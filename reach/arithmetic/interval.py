"""The arithmetic of `ends.py` on arrays, and on expressions."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import partialmethod
from typing import Any

import numpy as np

from reach.arithmetic.ends import OPERATIONS, operate
from reach.arithmetic.layers import network_bounds
from reach.arithmetic.rounding import ROUNDING, UNDERFLOW, down, floor_float, quietly, up
from reach.expression import Expr, Real, evaluate, exact
from reach.expression.network import Network, Output
from reach.kernels import Matrix, kernel

Array = Any
_CODES = {key: code for code, key in enumerate(OPERATIONS)}


@kernel(rounding="strict")
def _elementwise(operation: int, rows: Matrix) -> None:
    """Replace the first operand's two rows with the result."""
    for i in range(rows.shape[1]):
        rows[0, i], rows[1, i] = operate(operation, (rows[0, i], rows[1, i]), (rows[2, i], rows[3, i]))


class Interval:
    """Closed intervals, elementwise and rounded outward. NaN ends mean "may be undefined".

    They have `+ - * / **`, `abs` and `in`, and the methods `sqrt`, `exp`, `log`, `sin`, `cos`, `tan`, `atan`,
    `tanh`, `floor`, `min` and `max`.

    Args:
        lo: The lower ends: a float, or an array of float64.
        hi: The upper ends. By default the same.

    Methods:
        of: The narrowest interval around exact ends, such as Fraction(1, 10).
        hull: The narrowest that holds both.
        ball: A middle and a radius that cover it.

    Examples:
        >>> root = reach.Interval.of(1, 4).sqrt()
        >>> 1 in root, 2 in root, 2.001 in root
        (True, True, False)
    """

    __slots__ = ("hi", "lo")
    __array_ufunc__ = None  # so that `array * interval` comes here

    def __init__(self, lo: Array, hi: Array | None = None) -> None:
        self.lo, self.hi = lo, lo if hi is None else hi

    @classmethod
    def of(cls, lo: Real, hi: Real | None = None) -> Interval:
        first = exact(lo)
        last = first if hi is None else exact(hi)
        return cls(np.float64(floor_float(first)), np.float64(0.0 - floor_float(-last)))

    @classmethod
    def stack(cls, parts: Iterable[Interval]) -> Interval:
        parts = list(parts)
        return cls(np.array([part.lo for part in parts], float), np.array([part.hi for part in parts], float))

    @classmethod
    @quietly
    def around(cls, mid: Array, radius: Array) -> Interval:
        return cls(down(mid - radius), up(mid + radius))

    @property
    def magnitude(self) -> Array:
        return np.maximum(abs(self.lo), abs(self.hi))

    @property
    def finite(self) -> Array:
        return np.isfinite(self.lo) & np.isfinite(self.hi)

    @property
    def undefined(self) -> Array:
        return np.isnan(self.lo) | np.isnan(self.hi)

    @quietly
    def ball(self) -> tuple[Array, Array]:
        """A middle and a radius that cover it."""
        mid = 0.5 * self.lo + 0.5 * self.hi
        return mid, up(0.5 * self.hi - 0.5 * self.lo + abs(mid) * ROUNDING) + UNDERFLOW

    def __repr__(self) -> str:
        return f"Interval({self.lo}, {self.hi})"

    def __getitem__(self, index: Any) -> Interval:
        return Interval(self.lo[index], self.hi[index])

    def __contains__(self, value: Real) -> bool:
        return bool(float(self.lo) <= exact(value) <= float(self.hi))

    def where(self, condition: Array, other: Interval) -> Interval:
        """Itself where the condition holds, else `other`."""
        lo: Array = np.where(condition, self.lo, other.lo)
        hi: Array = np.where(condition, self.hi, other.hi)
        return Interval(lo[()], hi[()])

    def hull(self, other: Interval) -> Interval:
        return Interval(np.minimum(self.lo, other.lo), np.maximum(self.hi, other.hi))

    def meet(self, other: Interval) -> Interval:
        """Tightened by a second enclosure of the same value, where that one is defined."""
        both = Interval(np.maximum(self.lo, other.lo), np.minimum(self.hi, other.hi))
        return self.where(undefined, both) if (undefined := other.undefined).any() else both

    def min(self, other: Interval) -> Interval:
        return Interval(np.minimum(self.lo, other.lo), np.minimum(self.hi, other.hi))

    def max(self, other: Interval) -> Interval:
        return Interval(np.maximum(self.lo, other.lo), np.maximum(self.hi, other.hi))

    def choose(self, first: Interval, second: Interval) -> Interval:
        """`first` where this is at least 0, and `second` where it is below."""
        chosen = first.where(self.lo >= 0, second.where(self.hi < 0, first.hull(second)))
        return UNDEFINED.where(self.undefined | chosen.undefined, chosen)

    def _operate(self, operation: str, other: Any = None) -> Interval:
        other = self if other is None else _lifted(other)
        code, ends = _CODES[operation], (self.lo, self.hi, other.lo, other.hi)
        if all([isinstance(end, float) for end in ends]):
            a, b, c, d = map(float, ends)
            return Interval(*map(np.float64, operate(code, (a, b), (c, d))))
        rows = np.empty((4, *np.broadcast(*ends).shape))
        for i, end in enumerate(ends):
            if (kind := getattr(end, "dtype", rows.dtype)) != rows.dtype:
                raise TypeError(f"Intervals need float64, not {kind}.")
            rows[i] = end
        _elementwise(code, rows.reshape(4, -1))
        return Interval(rows[0], rows[1])

    def __neg__(self) -> Interval:
        return Interval(-self.hi, -self.lo)

    def __add__(self, other: Any) -> Interval:
        return self._operate("add", other)

    def __sub__(self, other: Any) -> Interval:
        return self._operate("sub", other)

    def __mul__(self, other: Any) -> Interval:
        return self._operate("mul", other)

    def __truediv__(self, other: Any) -> Interval:
        return self._operate("div", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Any) -> Interval:
        return _lifted(other) - self

    def __rtruediv__(self, other: Any) -> Interval:
        return _lifted(other) / self

    def __abs__(self) -> Interval:
        return self._operate("abs")

    def __pow__(self, power: Any) -> Interval:
        """An `int` power takes any base. Any other needs base > 0, or base >= 0 and power > 0."""
        if not isinstance(power, int):
            return self._operate("pow", power)
        if power < 0:
            return self.reciprocal() ** -power
        if power < 2:
            return self if power else UNDEFINED.where(self.undefined, Interval(1.0))
        if power % 2 == 0:
            return self._operate("square") ** (power // 2)
        low, high = Interval(self.lo), Interval(self.hi)
        return Interval((low * low ** (power - 1)).lo, (high * high ** (power - 1)).hi)

    reciprocal, sqrt = partialmethod(_operate, "reciprocal"), partialmethod(_operate, "sqrt")
    exp, log = partialmethod(_operate, "exp"), partialmethod(_operate, "log")
    sin, cos = partialmethod(_operate, "sin"), partialmethod(_operate, "cos")
    tan, atan = partialmethod(_operate, "tan"), partialmethod(_operate, "atan")
    tanh, floor = partialmethod(_operate, "tanh"), partialmethod(_operate, "floor")


UNDEFINED = Interval(np.float64("nan"))
EVERYTHING = Interval(np.float64("-inf"), np.float64("inf"))


def _lifted(value: Any) -> Interval:
    if isinstance(value, Interval):
        return value
    return Interval(value) if hasattr(value, "dtype") else Interval.of(value)


def _network_outputs(network: Network, inputs: tuple[Interval, ...]) -> Interval:
    ends = np.broadcast_arrays(*(x.lo for x in inputs), *(x.hi for x in inputs))
    return Interval(*network_bounds(network, *np.split(np.stack(ends, axis=-1), 2, axis=-1)))


def enclose_node(node: Expr, *operands: Interval) -> Interval:
    """Enclose one node, given enclosures of its operands."""
    match node.op:
        case Output(network=network, place=place):
            return _network_outputs(network, operands)[..., place]
        case "number":
            return Interval.of(node.value)
        case "pi":
            return Interval(np.float64(math.pi), np.nextafter(math.pi, 4))
        case "at":  # of a constant
            return operands[0]
        case "neg":
            return -operands[0]
        case "mul" if node.args[0] is node.args[1]:
            return operands[0] ** 2
        case "where":
            return operands[0].choose(*operands[1:])
        case "pow" if node.args[1].is_integer:
            return operands[0] ** int(node.args[1].value)
    return operands[0]._operate(node.op, *operands[1:])


def enclose(roots: Iterable[Expr], known: Mapping[Expr, Interval] | None = None) -> list[Interval]:
    """Enclose expressions whose names are all in `known`."""
    calls: dict[tuple, Interval] = {}

    def visit(node: Expr, *operands: Interval) -> Interval:
        if not isinstance(node.op, Output):
            return enclose_node(node, *operands)
        if (call := (node.op.network, node.args)) not in calls:
            calls[call] = _network_outputs(node.op.network, operands)
        return calls[call][..., node.op.place]

    return evaluate(roots, visit, known)


def enclosed(constants: Iterable[Expr]) -> Interval:
    """Enclosures of expressions without names, as one array."""
    constants = list(constants)
    irrational = list({value for value in constants if not value.is_number})
    ends = {value: (x.lo, x.hi) for value, x in zip(irrational, enclose(irrational), strict=True)}
    for value in set(constants) - ends.keys():
        ends[value] = floor_float(value.value), -floor_float(-value.value)
    return Interval(*np.array([ends[value] for value in constants], dtype=float).reshape(-1, 2).T)
