"""Formulas from Python. Wherever a formula or an expression is expected, text will do.

settles = eventually(always(within("x", 0.9, 1.1)), (0, 10))
spec = settles & always(at_least("dose", 1) >> eventually("y >= 2", (0, "delay")))
"""

from collections.abc import Iterable
from typing import Any

from reach.errors import InputError
from reach.expression import expression
from stlset.logic.formula import (
    Always,
    And,
    Eventually,
    Formula,
    Historically,
    Once,
    Or,
    Predicate,
    Since,
    Until,
    Window,
)

Ends = tuple[Any, Any] | None


def formula_of(source: Formula | str) -> Formula:
    if isinstance(source, Formula):
        return source
    if not isinstance(source, str):
        raise InputError(f"{source!r} is not a formula. Write text such as 'always (x <= 1)'.")
    from stlset.logic.text import parse

    return parse(source)


def at_most(quantity: Any, limit: Any) -> Formula:
    return Predicate(expression(quantity), expression(limit))


def at_least(quantity: Any, limit: Any) -> Formula:
    return Predicate(expression(limit), expression(quantity))


def below(quantity: Any, limit: Any) -> Formula:
    return Predicate(expression(quantity), expression(limit), strict=True)


def above(quantity: Any, limit: Any) -> Formula:
    return Predicate(expression(limit), expression(quantity), strict=True)


def within(quantity: Any, low: Any, high: Any) -> Formula:
    return at_least(quantity, low) & at_most(quantity, high)


def all_of(formulas: Iterable[Formula | str]) -> Formula:
    return _joined(And, formulas)


def any_of(formulas: Iterable[Formula | str]) -> Formula:
    return _joined(Or, formulas)


def always(formula: Formula | str, window: Ends = None) -> Formula:
    return Always((formula_of(formula),), _window(window))


def eventually(formula: Formula | str, window: Ends = None) -> Formula:
    return Eventually((formula_of(formula),), _window(window))


def until(hold: Formula | str, goal: Formula | str, window: Ends = None) -> Formula:
    return Until((formula_of(hold), formula_of(goal)), _window(window))


def historically(formula: Formula | str, window: Ends = None) -> Formula:
    return Historically((formula_of(formula),), _window(window))


def once(formula: Formula | str, window: Ends = None) -> Formula:
    return Once((formula_of(formula),), _window(window))


def since(hold: Formula | str, goal: Formula | str, window: Ends = None) -> Formula:
    return Since((formula_of(hold), formula_of(goal)), _window(window))


def _joined(connective: type[And | Or], formulas: Iterable[Formula | str]) -> Formula:
    operands = tuple(map(formula_of, formulas))
    if not operands:
        raise InputError("There are no formulas to join. Give at least one.")
    return connective(operands) if len(operands) > 1 else operands[0]


def _window(ends: Ends) -> Window | None:
    if ends is None:
        return None
    if not isinstance(ends, tuple | list) or len(ends) != 2:
        raise InputError(f"A window has two ends, such as (0, 5), not {ends!r}.")
    window = Window(*map(expression, ends))
    if window.start.is_number and window.end.is_number:
        window.exact()
    return window
