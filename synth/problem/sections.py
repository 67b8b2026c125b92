"""A problem as data: the sections of a problem file, with each value of its checked type."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from reach.expression import Expr, names, substitute
from reach.expression.conditions import Condition
from reach.model.system import Event, Steps
from stlset.logic.formula import Formula

Sections = dict[str, Any]
Where = tuple[str | int, ...]

# The sections that give a name its meaning.
DECLARING = ("dynamics", "definitions", "constants", "parameters", "disturbances", "inputs")


def layers(problem: Sections) -> dict[str | None, Sections]:
    """The problem itself, under None, and then what each scenario lays over it."""
    return {None: problem} | problem.get("scenarios", {})


def declared(problem: Sections, layer: Sections) -> set[str]:
    """The names that have a meaning throughout the runs of that layer."""
    keys = {key for part in (problem, layer) for section in DECLARING for key in part.get(section, {})}
    tests = {f"mode({key})" for key in problem.get("modes", {})}
    defined = in_modes(problem, "definitions").keys() - defined_by_some(problem)
    return {"t", *keys, *states(problem, layer), *defined, *tests}


def states(problem: Sections, layer: Sections) -> list[str]:
    """Those with an equation, in some mode at least, and those with a start that any event sets."""
    assigned = {key for part in layers(problem).values() for e in part.get("events", ()) for key in e.set}
    jumping = [key for part in (problem, layer) for key in part.get("initial", {}) if key in assigned]
    return list(dict.fromkeys([*problem.get("dynamics", {}), *in_modes(problem, "dynamics"), *jumping]))


def in_modes(problem: Mapping[str, Any], section: str) -> dict[str, list[str]]:
    """For each name under that section of any mode, the modes that have it."""
    found: dict[str, list[str]] = {}
    for title, mode in problem.get("modes", {}).items():
        for key in mode.get(section, {}):
            found.setdefault(key, []).append(title)
    return found


def defined_by_some(problem: Mapping[str, Any]) -> set[str]:
    """The definitions that have no value in some mode."""
    partly = {
        k for k, modes in in_modes(problem, "definitions").items() if len(modes) < len(problem["modes"])
    }
    return partly - problem.get("definitions", {}).keys()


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
    return set(names(*expressions(data)))


def expressions(data: Any) -> list[Expr]:
    roots: list[Expr] = []
    stack = [data]
    while stack:
        match item := stack.pop():
            case Expr():
                roots.append(item)
            case Formula():
                roots += item.expressions()
            case Condition():
                roots += item.margins()
            case Steps():
                roots += item.values
            case Event():
                roots += [value for _, value in item.entries()]
            case dict():
                stack += item.values()
            case list():
                stack += item
    return roots


def rewritten(data: Any, rewrite: Callable[[list[Expr]], list[Expr]]) -> Any:
    """Some sections with all their expressions rewritten, in one call."""
    roots: list[Expr] = []  # unlike `expressions`, these have each side of a comparison

    def noted(parts: Iterable[Expr]) -> list[Expr]:
        roots.extend(parts := list(parts))
        return parts

    _mapped(data, noted)
    table = dict(zip(roots, rewrite(roots), strict=True))
    return _mapped(data, lambda parts: [table[part] for part in parts])


def _mapped(item: Any, each: Callable[[Iterable[Expr]], list[Expr]]) -> Any:
    match item:
        case Expr():
            return each([item])[0]
        case Formula() | Condition() | Event():
            return item.rewritten(each)
        case Steps():
            return Steps(item.times, each(item.values))
        case dict():
            return {key: _mapped(value, each) for key, value in item.items()}
        case list():
            return [_mapped(value, each) for value in item]
    return item
