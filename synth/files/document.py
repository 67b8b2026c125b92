"""A problem as plain data, and as the text of a problem file."""

import json
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

from reach.expression import Expr
from reach.system import Event, Steps
from stlset.logic.formula import Formula
from synth.files.numbers import exact_text

_ORDER = (
    "horizon", "after_horizon", "minimize", "observations", "initial", "constants", "parameters",
    "disturbances", "inputs", "definitions", "dynamics", "network", "events", "prepare", "spec", "scenarios",
)  # fmt: skip
_DECIMAL = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?")


def document(sections: Mapping[str, Any]) -> dict[str, Any]:
    """Checked sections as JSON data. Numbers are small integers or exact text, such as "0.1" and "1/3"."""
    return {key: _plain(sections[key]) for key in _ORDER if key in sections}


def _plain(value: Any) -> Any:
    match value:
        case Expr() if value.is_number:
            return _plain(value.value)
        case Expr() | Formula():
            return repr(value)
        case Steps():
            return _plain({"times": value.times, "values": value.values})
        case Event():
            return _plain(({"at": value.at} if value.at else {"every": value.every}) | {"set": value.set})
        case Fraction() | Decimal():
            return int(value) if abs(value) < 2**53 and value == int(value) else exact_text(Fraction(value))
        case Mapping():
            return {key: _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
        case _ if hasattr(value, "tolist"):
            return _plain(value.tolist())
        case float() if math.isnan(value):
            return None
    return value


def to_toml(data: Mapping[str, Any]) -> str:
    """The problem file of a document."""
    tables: list[tuple[str, Mapping[str, Any]]] = []
    top = {}
    for key, value in data.items():
        if key == "events" and value:
            tables += [("[[events]]", event) for event in value]
        elif key == "scenarios":
            tables += [(f"[scenarios.{_key(name)}]", scenario) for name, scenario in value.items()]
        elif isinstance(value, Mapping):
            tables.append((f"[{key}]", value))
        else:
            top[key] = value
    blocks = [
        "\n".join([heading, *(f"{_key(key)} = {_value(value)}" for key, value in table.items())]).strip()
        for heading, table in [("", top), *tables]
    ]
    return "\n\n".join(blocks) + "\n"


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else json.dumps(key, ensure_ascii=False)


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_key(key)} = {_value(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_value, value)) + "]"
    if isinstance(value, str) and _DECIMAL.fullmatch(value):
        return value
    return "nan" if value is None else json.dumps(value, ensure_ascii=False)
