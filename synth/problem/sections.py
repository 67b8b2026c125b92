"""A problem as data: the sections of a problem file, with each value of its checked type."""

from typing import Any

from reach.expression import Expr, names, substitute
from reach.model.system import Event, Steps
from stlset.logic.formula import Formula

Sections = dict[str, Any]
Where = tuple[str | int, ...]

# The sections that give a name its meaning.
DECLARING = ("dynamics", "definitions", "constants", "parameters", "disturbances", "inputs")


def layers(problem: Sections) -> dict[str | None, Sections]:
    """The problem itself, under None, and then what each scenario lays over it."""
    return {None: problem} | problem.get("scenarios", {})


def declared(*layers: Sections) -> set[str]:
    return {"t", *(key for layer in layers for section in DECLARING for key in layer.get(section, {}))}


def in_terms_of(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """The new entries, where `x = "2*x"` doubles the old one."""
    return {
        key: substitute([value], {key: old[key]})[0]
        if isinstance(value, Expr) and isinstance(old.get(key), Expr)
        else value
        for key, value in new.items()
    }


def mentioned(data: Any) -> set[str]:
    """The names that the expressions anywhere in some sections use."""
    roots: list[Expr] = []
    stack = [data]
    while stack:
        match item := stack.pop():
            case Expr():
                roots.append(item)
            case Formula():
                roots += item.expressions()
            case Steps():
                roots += item.values
            case Event():
                roots += [value for _, value in item.entries()]
            case dict():
                stack += item.values()
            case list():
                stack += item
    return set(names(*roots))
