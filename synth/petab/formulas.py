"""PEtab's formulas and numbers, read by our own grammar. Nothing in them is executed."""

import math
import re
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

from lark import Lark, Token, v_args

from reach.errors import InputError
from reach.expression import TIME, Expr, apply, name
from reach.expression.text import HINTS, Arithmetic, numeric, parser, read

PLACEHOLDER = re.compile(r"(observable|noise)Parameter([1-9]\d*)_(\w+)")


@v_args(inline=True)
class _Formulas(Arithmetic):
    """Names stay as they are written, since a model may have an id `t` or `pi`."""

    def variable(self, text: Token) -> Expr:
        return name(str(text))

    def call(self, token: Token, *operands: Any) -> Any:
        parts: list[Any] = [str(token), *map(numeric, operands)]
        match parts:
            case "ln", x:
                return apply("log", x)
            case "log2", x:
                return apply("log", x) / apply("log", 2)
            case "log", x, base:
                return apply("log", x) / apply("log", base)
            case "pow", x, power:
                return self.pow(x, power)  # type: ignore[attr-defined]
            case (("at" | "rate" | "piecewise" | "Piecewise") as function, *_):
                raise InputError(f"{function}() is not supported here. Move it to a rule of the model.")
        return super().call(token, *operands)


@cache
def _language() -> Lark:
    return parser("?whole: sum // of PEtab", _Formulas())


@lru_cache(maxsize=4096)
def formula(text: str) -> Expr:
    return read(text, _language(), HINTS)


def entry(text: str) -> Expr:
    """A number or an id."""
    if not ((found := formula(text)).is_number or found.op == "name"):
        raise InputError(f"'{text[:50]}' is neither a number nor an id.")
    return found


def exact_number(text: str) -> Fraction:
    if not (found := formula(text)).is_number:
        raise InputError(f"'{text[:50]}' is not a finite number.")
    return found.value


def measured(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    return value if math.isfinite(value) else float(exact_number(text))


def time(text: str) -> float:
    if (value := math.inf if text.lower() in ("inf", "infinity") else measured(text)) < 0:
        raise InputError("Runs start at 0. Give no earlier time.")
    return value


BUILT_IN = {"time": TIME, "t": TIME, "pi": Expr("pi")}
