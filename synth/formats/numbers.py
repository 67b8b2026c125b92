"""Exact numbers in text and in JSON."""

import json
import math
import numbers
from collections.abc import Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from fractions import Fraction
from typing import Any

from reach.errors import InputError
from reach.expression import expression
from reach.model.events import FOREVER

LARGEST = 10**300


def quantity(value: Any) -> Fraction:
    """The exact value of a number, or of text such as "0.1" or "1/3"."""
    found = expression(value)
    if not found.is_number:
        raise InputError(f"'{found}' is not an exact number. Write a decimal, such as 0.5.")
    if abs(found.value) > LARGEST:
        raise InputError("The number is too large. Keep it below 1e300.")
    return found.value


def exact_text(value: Fraction) -> str:
    """The decimal that equals `value`, or "p/q" where there is none."""
    digits = value.numerator.bit_length() + value.denominator.bit_length()
    decimal = Context(prec=digits).divide(value.numerator, value.denominator)
    return str(decimal).lower() if Fraction(decimal) == value else str(value)


def outward(bounds: tuple[float, float], digits: int = 4) -> str:
    """A short "[lo, hi]" that contains the bounds."""
    lo, hi = (
        Context(prec=digits, rounding=mode).create_decimal(end)
        for end, mode in zip(bounds, (ROUND_FLOOR, ROUND_CEILING), strict=True)
    )
    return f"[{float(lo) + 0.0:.{digits + 2}g}, {float(hi) + 0.0:.{digits + 2}g}]"


def to_json(value: Any) -> str:
    """JSON in which a Fraction keeps every digit, and a float that is not finite is null."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{json.dumps(str(k))}: {to_json(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(to_json, value)) + "]"
    if hasattr(value, "tolist"):
        return to_json(value.tolist())
    if isinstance(value, Fraction | Decimal):
        text = exact_text(Fraction(value))
        return json.dumps(text) if "/" in text else text
    if isinstance(value, numbers.Real) and not math.isfinite(value):
        return "null"
    return json.dumps(value)


def length_of_time(value: Any) -> Fraction:
    """A quantity, or FOREVER for inf."""
    endless = isinstance(value, str | float | Decimal) and str(value).strip().lower() in (
        "inf",
        "+inf",
        "infinity",
    )
    return FOREVER if endless else min(quantity(value), FOREVER)
