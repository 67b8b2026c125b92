"""A problem as plain data, and as the text of a problem file."""

import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import partial
from typing import Any

from reach.expression import Expr, evaluate, name, walk
from reach.expression.conditions import Condition
from reach.expression.network import Network
from reach.model.distributions import Normal
from reach.model.events import FOREVER, Event
from reach.model.system import Steps
from stlset.logic.printer import show
from synth.formats import neural
from synth.formats.numbers import exact_text
from synth.problem.neural import with_networks_named
from synth.problem.sections import defined_by_some, mentioned

_ORDER = (
    "horizon", "after_horizon", "start_mode", "minimize", "observations", "assume", "initial",
    "constants", "parameters", "disturbances", "inputs", "definitions", "dynamics", "modes", "network",
    "events", "pinned", "neural", "prepare", "spec", "scenarios",
)  # fmt: skip
_LONG, _SHORT = 2000, 8  # nodes: of an expression worth shortening, and of a term not worth a name
_DECIMAL = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?")


def document(sections: Mapping[str, Any], terse: bool = False) -> dict[str, Any]:
    """Checked sections as JSON data. Numbers are small integers or exact text, such as "0.1" and "1/3".

    With `terse`, formulas are spelt as in stored files of format 1.
    """
    sections = _with_shared_terms_named(with_networks_named(dict(sections)))
    sections = with_formulas(sections, partial(show, terse=terse))
    endless = {"horizon": "inf"} if sections.get("horizon") == FOREVER else {}
    return {key: _plain(sections[key]) for key in _ORDER if key in sections} | endless


def with_formulas(layer: Any, convert: Callable[[Any], Any]) -> Any:
    """The sections of a problem or scenario, with each requirement converted."""
    if not isinstance(layer, Mapping):
        return layer
    changed = dict(layer)
    for section, change in ("spec", convert), ("scenarios", partial(with_formulas, convert=convert)):
        if isinstance(layer.get(section), Mapping):
            changed[section] = {
                key: value is not False and change(value) for key, value in layer[section].items()
            }
    return changed


def _with_shared_terms_named(sections: Mapping[str, Any]) -> Mapping[str, Any]:
    """Text repeats a term wherever it is used, which for a neural network is exponential in its depth."""
    events, modes = sections.get("events", []), sections.get("modes", {})
    tables = [sections.get("dynamics", {}), sections.get("definitions", {}), *(event.set for event in events)]
    tables += [table for mode in modes.values() for table in mode.values()]
    roots = [root for table in tables for root in table.values()]
    comparisons = [part for event in events if event.when for part in event.when.comparisons()]
    roots += [side for part in comparisons for side in (part.small, part.large)]
    if max(evaluate(roots, lambda node, *sizes: 1 + sum(sizes)), default=0) <= _LONG:
        return sections
    uses = Counter([*roots, *(operand for node in walk(roots) for operand in node.args)])
    taken = mentioned(dict(sections)) | {
        key for table in (*sections.values(), *tables) if isinstance(table, dict) for key in table
    }
    unused = (key for i in itertools.count(1) if (key := f"term_{i}") not in taken)
    terms: dict[str, Expr] = {}

    local = defined_by_some(sections)

    def visit(node: Expr, *operands: tuple[Expr, float]) -> tuple[Expr, float]:
        short = Expr(node.op, tuple(operand for operand, _ in operands), node.value)
        # A term that has a meaning in some modes only cannot go under [definitions].
        size = -math.inf if node.value in local else 1 + sum(size for _, size in operands)
        if uses[node] == 1 or size <= _SHORT:
            return short, size
        terms[key := next(unused)] = short
        return name(key), 1

    shorter = {root: short for root, (short, _) in zip(roots, evaluate(roots, visit), strict=True)}

    def shortened(table: Mapping[str, Expr]) -> dict[str, Expr]:
        return {key: shorter[root] for key, root in table.items()}

    def jump(event: Event) -> Event:
        when = event.when and event.when.rewritten(lambda sides: [shorter[side] for side in sides])
        return event.replaced(set=shortened(event.set), when=when)

    changes = {
        "dynamics": shortened(tables[0]),
        "definitions": terms | shortened(tables[1]),
        "modes": {
            key: {part: shortened(table) for part, table in mode.items()} for key, mode in modes.items()
        },
        "events": list(map(jump, events)),
    }
    return {**sections, **{key: value for key, value in changes.items() if value}}


def _plain(value: Any) -> Any:
    match value:
        case Expr() if value.is_number:
            return _plain(value.value)
        case Expr():
            return repr(value)
        case Steps():
            return _plain({"times": value.times, "values": value.values})
        case Normal():
            return _plain(value.fields)
        case Event():
            return _plain(value.written())
        case Network():
            return neural.to_text(value)
        case Condition():
            return repr(value)
        case Fraction():
            return int(value) if abs(value) < 2**53 and value.denominator == 1 else exact_text(value)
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
        elif key in ("modes", "neural", "scenarios"):
            tables += [(f"[{key}.{_key(name)}]", table) for name, table in value.items()]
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
