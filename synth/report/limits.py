"""What a formula watches, and the levels that it compares those quantities with."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from reach.expression import ZERO, Expr, floats, names
from reach.expression.text import is_mode_test
from stlset.logic.formula import (
    Always,
    And,
    Eventually,
    Formula,
    Implies,
    Not,
    Or,
    Past,
    Predicate,
    Temporal,
    Until,
)

WrittenOut = Callable[[list[Expr]], list[Expr]]


class Limit(NamedTuple):
    """The requirement `label` reads `quantity <= level`, or >= if not `upper`, from `start` to `end`.

    It is `firm` if crossing it at any of those times breaks the requirement.
    """

    label: str
    quantity: Expr
    level: float
    upper: bool
    start: float
    end: float
    firm: bool


def limits(
    requirements: Mapping[str, Formula], horizon: float, written_out: WrittenOut = list
) -> dict[Expr, list[Limit]]:
    """The limits on each quantity. `written_out` replaces constants by their values."""

    def constant(value: Expr) -> float | None:
        (value,) = written_out([value])
        return None if names(value) else float(floats.values([value], {})[0])

    def visit(
        part: Formula, label: str, start: float, end: float, positive: bool, firm: bool
    ) -> Iterator[Limit]:
        if isinstance(part, Predicate) and not (is_mode_test(part.large) or is_mode_test(part.small)):
            for quantity, level, upper, alone in _levels(part, positive, constant):
                yield Limit(label, quantity, level, upper, start, end, firm and alone)
        if isinstance(part, Past):
            start = max(start - (constant(part.window.end) or 0.0), 0.0) if part.window else 0.0
        elif isinstance(part, Temporal):
            first, last = (constant(time) or 0.0 for time in part.window) if part.window else (0.0, math.nan)
            start += 0 if isinstance(part, Until) else first
            end = end + last if part.window else max(end, horizon)
        binding = (Always, And, Not) if positive else (Eventually, Or, Implies, Not)
        for i, operand in enumerate(part.operands):
            flips = isinstance(part, Not) or (isinstance(part, Implies) and i == 0)
            yield from visit(
                operand, label, start, end, positive != flips, firm and isinstance(part, binding)
            )

    found: dict[Expr, list[Limit]] = {}
    for label, formula in requirements.items():
        for limit in dict.fromkeys(visit(formula, label, 0.0, 0.0, True, True)):
            found.setdefault(limit.quantity, []).append(limit)
    return found


def _levels(
    predicate: Predicate, positive: bool, constant: Callable[[Expr], float | None]
) -> Iterator[tuple[Expr, float, bool, bool]]:
    """(quantity, level, is it an upper one, must it hold by itself). abs(x - c) <= r is a band around c."""
    quantity, level, upper = predicate.small, constant(predicate.large), positive
    if level is None:
        quantity, level, upper = predicate.large, constant(predicate.small), not positive
    if level is None:
        quantity, level, upper = predicate.small - predicate.large, 0.0, positive
    elif constant(quantity) is not None:
        return
    if quantity.op != "abs":
        yield quantity, level, upper, True
        return
    inner = quantity.args[0]
    moving, offset = (
        inner.args if inner.op == "sub" and constant(inner.args[1]) is not None else (inner, ZERO)
    )
    centre = constant(offset) or 0.0
    yield moving, centre + level, upper, upper
    yield moving, centre - level, not upper, upper
