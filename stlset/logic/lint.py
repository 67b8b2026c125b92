"""Formulas that say less than they seem to."""

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from reach.errors import InputError
from reach.expression import floats, number, walk
from reach.model.events import FOREVER
from stlset.logic.formula import Always, Formula, Implies, Not, Past, Temporal, Until


def review(formula: Formula, horizon: Fraction | float, hold: bool = False) -> list[str]:
    """Warnings about a requirement. One that the horizon empties is refused, unless signals `hold`.

    Write out named constants first: a window whose end is still a name is taken to be short enough.
    """
    warnings = list(dict.fromkeys(_emptied(formula, Fraction(horizon), Fraction(0), True, ())))
    if warnings and not hold:
        raise InputError(warnings[0])
    operators = [part for part in formula.subformulas() if isinstance(part, Temporal)]
    if operators and all(isinstance(part, Past) for part in operators):
        warnings.append(
            f"'{formula}' only looks back from the first instant. To require it throughout, use 'always'."
        )
    if not operators:
        kinds = {node.op for node in walk(formula.expressions())}
        if "name" in kinds and "at" not in kinds:
            warnings.append(
                f"'{formula}' has no temporal operator, so it constrains the first instant alone. "
                f"To require it throughout, write 'always ({formula})'."
            )
    return warnings


class _Outer(NamedTuple):
    """An enclosing operator. It is `universal` if, with negations counted, it asks for every instant."""

    operator: Temporal
    universal: bool


def _emptied(
    formula: Formula, horizon: Fraction, latest: Fraction, positive: bool, outer: tuple[_Outer, ...]
) -> Iterator[str]:
    """Advice for each operator without a window that one of the other kind may start at the horizon."""
    if isinstance(formula, Past) or not isinstance(formula, Temporal):
        for i, operand in enumerate(formula.operands):
            flips = isinstance(formula, Not) or (isinstance(formula, Implies) and i == 0)
            yield from _emptied(operand, horizon, latest, positive != flips, outer)
        return
    universal = isinstance(formula, Always) == positive
    if formula.window is None:
        others = [o.operator for o in outer if o.universal != universal]
        if others and FOREVER > horizon <= latest:
            yield _advice(others[-1], formula, horizon)
        end = max(latest, horizon)
    elif formula.window.start.is_number and formula.window.end.is_number:
        end = latest + formula.window.exact()[1]
    else:
        end = latest
    for i, operand in enumerate(formula.operands):
        # The left side of until must last, as under always.
        asks_all = universal != (isinstance(formula, Until) and i == 0)
        yield from _emptied(operand, horizon, end, positive, (*outer, _Outer(formula, asks_all)))


def _advice(outer: Temporal, inner: Temporal, horizon: Fraction) -> str:
    outside, inside = (type(operator).__name__.lower() for operator in (outer, inner))
    half = number(Fraction(f"{floats.nearest(horizon) / 2:.2g}"))
    fix = f"Give it a window of its own, such as '{inside}[0,{half}]'"
    if outer.window is None or (outer.window.end.is_number and outer.window.end.value >= horizon):
        fix += f", or end the outer one before the horizon, such as '{outside}[0,{half}]'"
    return (
        f"'{inner}' has no window, and '{outside}' may start it at the horizon ({float(horizon):g}), "
        f"where it sees that one instant alone. {fix}."
    )
