"""Formulas as text that parses back, and that a reader cannot group in another way."""

from reach.expression.conditions import show_comparison
from reach.model.events import FOREVER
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
    Predicate,
    Since,
    Temporal,
    Until,
)

KEYWORDS = {Always: "always", Eventually: "eventually", Not: "not", Until: "until", And: "and", Or: "or"}
KEYWORDS |= {Historically: "historically", Once: "once", Since: "since"}
_TIGHTNESS = {Implies: 0, Or: 1, And: 2, Until: 3, Since: 3}
_PREFIX = 4


def show(formula: Formula, terse: bool = False) -> str:
    """Text that parses back to the same formula.

    `terse` text leaves out the parentheses in `(always p) and q`, as stored files of format 1 do.
    """
    if isinstance(formula, Predicate):
        return show_comparison(formula.small, formula.large, formula.strict)
    window = getattr(formula, "window", None)
    end = window and ("inf" if window.end.value == FOREVER else window.end)
    word = KEYWORDS.get(type(formula), "->") + (f"[{window.start},{end}]" if window else "")
    level = _TIGHTNESS.get(type(formula), _PREFIX)

    def operand(part: Formula, following: Formula | None) -> str:
        if isinstance(part, Predicate):
            bare = level < _TIGHTNESS[Until]
        else:
            bare = _TIGHTNESS.get(type(part), _PREFIX) >= min(level + 1, _PREFIX)
        bare = bare and not isinstance(
            formula, Historically | Once
        )  # these need a parenthesis to be operators
        if following is not None and not terse and not isinstance(formula, Temporal):
            bare = bare and not (_temporal_at(part, -1) and not _temporal_at(following, 0))
        if isinstance(formula, And | Or) and isinstance(part, Until | Since) and not terse:
            bare = False  # a condition before it would seem to be part of its left side
        return show(part, terse) if bare else f"({show(part, terse)})"

    parts = list(map(operand, formula.operands, [*formula.operands[1:], None]))
    return f"{word} {parts[0]}" if level == _PREFIX else f" {word} ".join(parts)


def _temporal_at(formula: Formula, end: int) -> bool:
    """Whether the first (0) or last (-1) predicate lies under a temporal operator."""
    while formula.operands and not isinstance(formula, Temporal):
        formula = formula.operands[end]
    return isinstance(formula, Temporal)
