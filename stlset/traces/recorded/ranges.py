"""Ranges of expressions over many segments at once. NaN means "may be undefined".

They serve a tolerance far above rounding, so nothing is rounded outward.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from reach.expression import Expr, evaluate, floats

Ends = tuple[Any, Any]


def ranges(roots: Iterable[Expr], known: Mapping[Expr, Ends]) -> list[Ends]:
    """The range of each root, given those of some nodes, among them every name."""
    with np.errstate(all="ignore"):
        return evaluate(roots, _range, known)


def hull(*values: Any) -> Ends:
    return reduce(np.minimum, values), reduce(np.maximum, values)


def _range(node: Expr, *operands: Ends) -> Ends:
    if not operands:
        return hull(np.float64(floats.nearest(node.value) if node.is_number else math.pi))
    if node.op == "pow" and node.args[1].is_integer:
        return _integer_power(operands[0], int(node.args[1].value))
    if node.op == "mul" and node.args[0] is node.args[1]:
        return _integer_power(operands[0], 2)
    if node.op in _RISING:
        return _RISING[node.op](*(lo for lo, _ in operands)), _RISING[node.op](*(hi for _, hi in operands))
    return _OTHERS[node.op](*operands)


def _corners(operation: Callable[..., Any], a: Ends, b: Ends) -> Ends:
    return hull(*(operation(x, y) for x in a for y in b))


def _unless(undefined: Any, a: Ends) -> Ends:
    return np.where(undefined, np.nan, a[0]), np.where(undefined, np.nan, a[1])


def _reciprocal(a: Ends) -> Ends:
    return _unless((a[0] <= 0) & (a[1] >= 0), (1 / a[1], 1 / a[0]))


def _absolute(a: Ends) -> Ends:
    return np.maximum(np.maximum(a[0], -a[1]), 0), np.maximum(-a[0], a[1])


def _integer_power(a: Ends, power: int) -> Ends:
    if power < 0:
        return _reciprocal(_integer_power(a, -power))
    lo, hi = a if power % 2 else _absolute(a)
    return lo**power, hi**power


def _cosine(a: Ends, phase: float = 0.0) -> Ends:
    lo, hi = a[0] - phase, a[1] - phase
    least, most = hull(np.cos(lo), np.cos(hi))
    peak, trough = (np.floor(hi / math.tau - shift) >= lo / math.tau - shift for shift in (0, 0.5))
    return np.where(trough, -1.0, least), np.where(peak, 1.0, most)


def _where(test: Ends, yes: Ends, no: Ends) -> Ends:
    either = _unless(np.isnan(test[0] + test[1]), hull(*yes, *no))
    lo, hi = (np.where(test[0] >= 0, yes[i], np.where(test[1] < 0, no[i], either[i])) for i in (0, 1))
    return lo, hi


_RISING: dict[str, Callable[..., Any]] = {
    "add": np.add, "min": np.minimum, "max": np.maximum, "exp": np.exp, "log": np.log, "sqrt": np.sqrt,
    "atan": np.arctan, "tanh": np.tanh, "floor": np.floor, "sign": np.sign,
}  # fmt: skip
_OTHERS: dict[str, Callable[..., Ends]] = {
    "neg": lambda a: (-a[1], -a[0]),
    "sub": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "mul": lambda a, b: _corners(np.multiply, a, b),
    "div": lambda a, b: _corners(np.multiply, a, _reciprocal(b)),
    "pow": lambda a, b: _unless(a[0] < 0, _corners(np.power, a, b)),
    "abs": _absolute,
    "cos": _cosine,
    "sin": lambda a: _cosine(a, math.pi / 2),
    "tan": lambda a: _unless(np.floor(a[1] / math.pi - 0.5) >= a[0] / math.pi - 0.5, tuple(map(np.tan, a))),
    "where": _where,
}
