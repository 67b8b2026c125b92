"""The one table of functions: the grammar, derivatives, floats and the front ends all read it.

A primitive is a node of the tree, which every arithmetic knows. Any other function is an exact expansion
into primitives, with the same domain, and never appears in a tree. The rules here build nodes with `f`, which
is `tree.apply`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from reach.errors import InputError

Rule = Callable[..., Any]
MAX_KNOTS = 10_000


@dataclass(frozen=True)
class Function:
    """`numpy` is the name in `jax.numpy` too, and `jax` that of JAX's primitive."""

    arity: int
    numpy: str | None = None
    sympy: str | None = None
    jax: str | None = None
    mathml: str | None = None
    slope: Rule | None = None  # (f, argument, own value) -> derivative, if it is smooth
    exact: Rule | None = None  # its value on rationals, if that is always rational
    at_zero: int | None = None  # otherwise its value at 0, if that is whole
    partial: bool = False  # undefined somewhere
    jumps: bool = False  # discontinuous in its first argument
    expansion: Rule | None = None  # (f, *arguments) -> the same in primitives


def _asin(f: Rule, x: Any) -> Any:
    # The half angle keeps the ends, -1 and 1, in the domain.
    return f("atan", x / (1 + f("sqrt", 1 - x**2))) * 2


def _atan2(f: Rule, y: Any, x: Any) -> Any:
    # Half angles from either end of the x axis. The first serves up to 135 degrees, so few runs switch.
    radius = f("sqrt", x**2 + y**2)
    ahead, behind = (2 * f("atan", y / side) for side in (radius + x, radius - x))
    return f("where", x + abs(y), ahead, f("where", y, f("pi"), -f("pi")) - behind)


def _interp(f: Rule, x: Any, *table: Any) -> Any:
    """The table is the knots, then as many values. It is undefined unless the knots increase."""
    knots, values = table[: len(table) // 2], table[len(table) // 2 :]
    total = values[0]
    for (left, low), (right, high) in itertools.pairwise(zip(knots, values, strict=True)):
        gap = f("max", right - left, 0)
        if gap.is_number and not gap.value:
            raise InputError(f"The knots of interp() must increase, but {right} follows {left}.")
        total += (high - low) * ((f("clip", x, left, right) - left) / gap)
    return total


def _smooth(name: str, slope: Rule, mathml: str | None = None, **facts: Any) -> Function:
    return Function(1, name, name, name, mathml or name, slope, **facts)


FUNCTIONS = {
    "sin": _smooth("sin", lambda f, a, u: f("cos", a), at_zero=0),
    "cos": _smooth("cos", lambda f, a, u: -f("sin", a), at_zero=1),
    "tan": _smooth("tan", lambda f, a, u: 1 + u**2, at_zero=0, partial=True),
    "atan": _smooth("atan", lambda f, a, u: 1 / (1 + a**2), "arctan", at_zero=0),
    "tanh": _smooth("tanh", lambda f, a, u: 1 - u**2, at_zero=0),
    "exp": _smooth("exp", lambda f, a, u: u, at_zero=1),
    "log": _smooth("log", lambda f, a, u: 1 / a, "ln", partial=True),
    "sqrt": _smooth("sqrt", lambda f, a, u: 1 / (2 * u), "root", at_zero=0, partial=True),
    "abs": Function(1, "abs", "Abs", "abs", "abs", exact=abs),
    "min": Function(2, "minimum", "Min", "min", "min", exact=min),
    "max": Function(2, "maximum", "Max", "max", "max", exact=max),
    "floor": Function(1, "floor", "floor", "floor", "floor", exact=math.floor, jumps=True),
    "sign": Function(1, "sign", "sign", "sign", exact=lambda a: (a > 0) - (a < 0), jumps=True),
    "where": Function(3, jumps=True),  # where(c, a, b) is a if c >= 0, and b otherwise
    "clip": Function(3, expansion=lambda f, x, low, high: f("min", f("max", x, low), high)),
    "interp": Function(3, expansion=_interp),
    "asin": Function(1, sympy="asin", jax="asin", mathml="arcsin", expansion=_asin),
    "acos": Function(
        1, sympy="acos", jax="acos", mathml="arccos", expansion=lambda f, x: f("pi") / 2 - _asin(f, x)
    ),
    "atan2": Function(2, sympy="atan2", jax="atan2", expansion=_atan2),
    "sinh": Function(
        1, sympy="sinh", jax="sinh", mathml="sinh", expansion=lambda f, x: f("exp", x) / 2 - f("exp", -x) / 2
    ),
    "cosh": Function(
        1, sympy="cosh", jax="cosh", mathml="cosh", expansion=lambda f, x: f("exp", x) / 2 + f("exp", -x) / 2
    ),
    "log10": Function(1, expansion=lambda f, x: f("log", x) / f("log", 10)),
}
PRIMITIVES = {key: function for key, function in FUNCTIONS.items() if not function.expansion}
SWITCHES = frozenset(key for key, function in PRIMITIVES.items() if function.jumps)
PARTIAL = frozenset({"div", "pow", *(key for key, function in PRIMITIVES.items() if function.partial)})
