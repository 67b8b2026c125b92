"""Formulas from Python. Wherever a formula or an expression is expected, text will do.

settles = eventually(always(within("x", 0.9, 1.1)), (0, 10))
spec = settles & always(at_least("dose", 1) >> eventually("y >= 2", (0, "delay")))
"""

import math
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
    formula_of,
)

Ends = tuple[Any, Any] | None


def at_most(quantity: Any, limit: Any) -> Formula:
    """Require that a quantity is at most a limit.

    Args:
        quantity: An expression.
        limit: A number or an expression.

    Returns:
        The formula.

    Examples:
        >>> print(stlset.at_most("x + y", 2))
        x + y <= 2
    """
    return Predicate(expression(quantity), expression(limit))


def at_least(quantity: Any, limit: Any) -> Formula:
    """Require that a quantity is at least a limit.

    Args:
        quantity: An expression.
        limit: A number or an expression.

    Returns:
        The formula.

    Examples:
        >>> print(stlset.at_least("x + y", 2))
        x + y >= 2
    """
    return Predicate(expression(limit), expression(quantity))


def below(quantity: Any, limit: Any) -> Formula:
    """Require that a quantity is strictly below a limit.

    Args:
        quantity: An expression.
        limit: A number or an expression.

    Returns:
        The formula.

    Examples:
        >>> print(stlset.below("x + y", 2))
        x + y < 2
    """
    return Predicate(expression(quantity), expression(limit), strict=True)


def above(quantity: Any, limit: Any) -> Formula:
    """Require that a quantity is strictly above a limit.

    Args:
        quantity: An expression.
        limit: A number or an expression.

    Returns:
        The formula.

    Examples:
        >>> print(stlset.above("x + y", 2))
        x + y > 2
    """
    return Predicate(expression(limit), expression(quantity), strict=True)


def within(quantity: Any, low: Any, high: Any) -> Formula:
    """Require that a quantity lies in a closed range.

    Args:
        quantity: An expression.
        low: A number or an expression. A float means its binary value, so quote a decimal that must be exact.
        high: The same.

    Returns:
        The formula.

    Examples:
        >>> print(stlset.within("x", "0.9", "1.1"))
        x >= 0.9 and x <= 1.1
    """
    return at_least(quantity, low) & at_most(quantity, high)


def all_of(formulas: Iterable[Formula | str]) -> Formula:
    """Require every one of some formulas.

    Args:
        formulas: One or more, each a `Formula` or its text.

    Returns:
        The formula.

    Examples:
        >>> print(stlset.all_of(f"{key} <= 1" for key in "xy"))
        x <= 1 and y <= 1
    """
    return _joined(And, formulas)


def any_of(formulas: Iterable[Formula | str]) -> Formula:
    """Require at least one of some formulas.

    Args:
        formulas: One or more, each a `Formula` or its text.

    Returns:
        The formula.

    Examples:
        >>> print(stlset.any_of(f"{key} <= 1" for key in "xy"))
        x <= 1 or y <= 1
    """
    return _joined(Or, formulas)


def always(formula: Formula | str, window: Ends = None) -> Formula:
    """Require that a formula holds throughout a window.

    Args:
        formula: A `Formula`, or its text.
        window: (a, b) means from t + a to t + b. By default it runs from t to the horizon.

    Returns:
        The formula.

    Examples:
        >>> print(stlset.always("x <= 1", (0, 5)))
        always[0,5] (x <= 1)
    """
    return Always((formula_of(formula),), _window(window))


def eventually(formula: Formula | str, window: Ends = None) -> Formula:
    """Require that a formula holds at some time of a window.

    Args:
        formula: A `Formula`, or its text.
        window: (a, b) means from t + a to t + b. By default it runs from t to the horizon.

    Returns:
        The formula.

    Examples:
        >>> print(stlset.eventually("x <= 1", (0, 5)))
        eventually[0,5] (x <= 1)
    """
    return Eventually((formula_of(formula),), _window(window))


def until(hold: Formula | str, goal: Formula | str, window: Ends = None) -> Formula:
    """Require that a goal is met within a window, and that another formula holds until then.

    Args:
        hold: What must hold between t and that instant, both included.
        goal: What must hold at that instant.
        window: (a, b) means from t + a to t + b. By default it runs from t to the horizon.

    Returns:
        The formula.

    Examples:
        >>> print(stlset.until("speed <= 2", "x >= 6", (0, 8)))
        (speed <= 2) until[0,8] (x >= 6)
    """
    return Until((formula_of(hold), formula_of(goal)), _window(window))


def historically(formula: Formula | str, window: Ends = None) -> Formula:
    """Require that a formula holds throughout a past window.

    Args:
        formula: A `Formula`, or its text.
        window: (a, b) means from t - b to t - a, cut at the start. By default it runs from the start to t.

    Returns:
        The formula.

    Examples:
        >>> print(stlset.historically("x <= 1", (0, 5)))
        historically[0,5] (x <= 1)
    """
    return Historically((formula_of(formula),), _window(window))


def once(formula: Formula | str, window: Ends = None) -> Formula:
    """Require that a formula holds at some time of a past window.

    Args:
        formula: A `Formula`, or its text.
        window: (a, b) means from t - b to t - a, cut at the start. By default it runs from the start to t.

    Returns:
        The formula.

    Examples:
        >>> print(stlset.once("x <= 1", (0, 5)))
        once[0,5] (x <= 1)
    """
    return Once((formula_of(formula),), _window(window))


def since(hold: Formula | str, goal: Formula | str, window: Ends = None) -> Formula:
    """Require that a goal was met within a past window, and that another formula has held since.

    Args:
        hold: What must hold between t and that instant, both included.
        goal: What must hold at that instant.
        window: (a, b) means from t - b to t - a, cut at the start. By default it runs from the start to t.

    Returns:
        The formula.

    Examples:
        >>> print(stlset.since("speed <= 2", "x >= 6", (0, 8)))
        (speed <= 2) since[0,8] (x >= 6)
    """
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
    endless = isinstance(ends[1], float) and ends[1] == math.inf
    window = Window(expression(ends[0]), expression("inf" if endless else ends[1]))
    if window.start.is_number and window.end.is_number:
        window.exact()
    return window
