"""The one recursion over formulas. Sampled, piecewise-linear and enclosed signals each supply the steps."""

from fractions import Fraction
from functools import reduce
from typing import Protocol, TypeVar

from reach.errors import InputError
from reach.expression import walk
from stlset.logic.formula import (
    Always,
    And,
    Eventually,
    Formula,
    Historically,
    Implies,
    Not,
    Once,
    Or,
    Past,
    Since,
    Temporal,
    Until,
)

S = TypeVar("S")
Span = tuple[Fraction, Fraction] | None


class Signals(Protocol[S]):
    """Robustness signals of one kind. A span of None runs to the horizon."""

    def leaf(self, formula: Formula) -> S | None:
        """The signal of a formula that this kind scores whole (every predicate, at least), or None."""

    def negate(self, signal: S) -> S: ...

    def minimum(self, first: S, second: S) -> S: ...

    def always(self, signal: S, span: Span) -> S: ...

    def until(self, hold: S, goal: S, span: Span) -> S: ...

    def past(self, operands: list[S], span: Span) -> S:
        """Historically of one operand, or since of two."""


def future(kind: Signals[S], operands: list[S], span: Span) -> S:
    """What a past operator is when time runs backwards, unless its window is empty."""
    return (
        kind.always(operands[0], span) if len(operands) == 1 else kind.until(operands[0], operands[1], span)
    )


def signal(formula: Formula, kind: Signals[S], seen: dict[Formula, S] | None = None) -> S:
    """The robustness signal of `formula`. `seen` collects, and supplies, those of its subformulas."""
    seen = {} if seen is None else seen
    if formula not in seen:
        whole = kind.leaf(formula)
        if whole is None:
            whole = _combine(formula, [signal(operand, kind, seen) for operand in formula.operands], kind)
        seen[formula] = whole
    return seen[formula]


def _combine(formula: Formula, parts: list[S], kind: Signals[S]) -> S:
    match formula:
        case Not():
            return kind.negate(parts[0])
        case And():
            return reduce(kind.minimum, parts)
        case Or():
            return kind.negate(reduce(kind.minimum, map(kind.negate, parts)))
        case Implies():
            return kind.negate(kind.minimum(parts[0], kind.negate(parts[1])))
        case Always():
            return kind.always(parts[0], span(formula))
        case Eventually():
            return kind.negate(kind.always(kind.negate(parts[0]), span(formula)))
        case Until():
            return kind.until(parts[0], parts[1], span(formula))
        case Historically() | Since():
            return kind.past(parts, span(formula))
        case Once():
            return kind.negate(kind.past([kind.negate(parts[0])], span(formula)))
    raise TypeError(f"{type(formula).__name__} has no semantics")


def span(formula: Temporal) -> Span:
    return formula.window.exact() if formula.window else None


def duration(formula: Formula, horizon: Fraction, time: Fraction = Fraction(0)) -> Fraction:
    """The latest instant that the formula reads when it is evaluated at `time`."""
    if not formula.operands:
        pinned = [node.args[1] for node in walk(formula.expressions()) if node.op == "at"]
        if not all(instant.is_number and instant.value >= 0 for instant in pinned):
            raise InputError(f"The time of at() in '{formula}' must be an exact number, at least 0.")
        return max([time, *(instant.value for instant in pinned)])
    if isinstance(formula, Temporal) and not isinstance(formula, Past):
        window = span(formula)
        time = time + window[1] if window else max(time, horizon)
    return max(duration(operand, horizon, time) for operand in formula.operands)
