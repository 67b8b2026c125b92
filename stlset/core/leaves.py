"""The parts of a formula that read the state: predicates, and the largest subformulas without time."""

import itertools
from collections.abc import Iterator
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

import numpy as np

from reach.arithmetic.interval import EVERYTHING, Interval
from reach.expression import Expr, apply, walk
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
    Since,
    Temporal,
    Until,
)
from stlset.logic.semantics import span

# A margin of exactly 0 is carried as +EDGE where the predicate holds and -EDGE where it fails. That is a
# rising function of the margin, so min and max keep it, and every sign is then the Boolean meaning.
EDGE = 2.0**-1022
_MOST_MIXED = 4  # predicates of one disjunction


class Use(NamedTuple):
    """A subformula is read at times in [first, last], under an even (`sign` 1) or odd number of negations."""

    formula: Formula
    sign: int
    first: Fraction
    last: Fraction
    shifts: frozenset[Fraction] = frozenset()  # the ends of the sliding windows above it


def operand_signs(formula: Formula) -> list[int]:
    return [-1 if isinstance(formula, Not | Implies) and i == 0 else 1 for i in range(len(formula.operands))]


def uses(use: Use, horizon: Fraction) -> Iterator[Use]:
    """This use, then those of all its subformulas."""
    yield use
    formula = use.formula
    for i, (operand, flip) in enumerate(zip(formula.operands, operand_signs(formula), strict=True)):
        below = use._replace(formula=operand, sign=use.sign * flip)
        if isinstance(formula, Past):
            window = span(formula)
            delay = window[0] if window and not (isinstance(formula, Since) and i == 0) else 0
            first, last = (
                max(time, Fraction(0))
                for time in (use.first - window[1] if window else Fraction(0), use.last - delay)
            )
            below = below._replace(
                first=first, last=last, shifts=use.shifts | {-end for end in window or () if end}
            )
        elif isinstance(formula, Temporal) and (window := span(formula)):
            delay = 0 if isinstance(formula, Until) and i == 0 else window[0]
            shifts = use.shifts | {end for end in window if end and use.first < use.last}
            below = below._replace(first=use.first + delay, last=use.last + window[1], shifts=shifts)
        elif isinstance(formula, Temporal):
            below = below._replace(last=max(use.last, horizon))
        yield from uses(below, horizon)


def timeless(formula: Formula) -> bool:
    return not any(isinstance(part, Temporal) for part in formula.subformulas())


def whole(formula: Formula, sign: int) -> Expr:
    """`sign` times the robustness of a timeless formula, as one expression.

    A maximum is at least each mix of its operands. Adding the mixes changes no value, but bounds a set that
    straddles the operands.
    """
    if isinstance(formula, Predicate):
        if any(node.op in ("min", "max") for node in walk([formula.small, formula.large])):
            return clamps_outside(formula, sign)
        return formula.margin if sign > 0 else -formula.margin
    parts = [whole(f, sign * flip) for f, flip in zip(formula.operands, operand_signs(formula), strict=True)]
    if isinstance(formula, And) == (sign > 0):
        return reduce(lambda a, b: apply("min", a, b), parts)
    plain = [part for part in parts if part.op not in ("min", "max")][:_MOST_MIXED]
    for (a, b), quarters in itertools.product(itertools.combinations(plain, 2), (1, 2, 3)):
        parts.append(Fraction(quarters, 4) * a + Fraction(4 - quarters, 4) * b)
    return reduce(lambda a, b: apply("max", a, b), parts)


def clamps_outside(predicate: Predicate, sign: int) -> Expr:
    """`sign` times the margin. If one side is a number, it is moved inside the other's min, max and abs."""
    small, large = predicate.small, predicate.large
    if large.is_number:
        return _through_clamps(small, -sign, sign * large.value)
    if small.is_number:
        return _through_clamps(large, sign, -sign * small.value)
    return predicate.margin if sign > 0 else -predicate.margin


def _through_clamps(value: Expr, sign: int, offset: Fraction, depth: int = 6) -> Expr:
    """sign*value + offset with the offset moved inside, so that a limit at a clamp cancels exactly."""
    if not depth or value.op not in ("neg", "abs", "min", "max"):
        return offset + sign * value
    if value.op == "neg":
        return _through_clamps(value.args[0], -sign, offset, depth - 1)
    options = [(a, sign) for a in value.args] + [(value.args[0], -sign)] * (value.op == "abs")
    larger = (value.op != "min") == (sign > 0)
    return apply("max" if larger else "min", *(_through_clamps(a, s, offset, depth - 1) for a, s in options))


def has_choice(formula: Formula, sign: int) -> bool:
    """True if the timeless formula holds a disjunction, once negations are moved inwards."""
    signed = zip(formula.operands, operand_signs(formula), strict=True)
    own = len(formula.operands) > 1 and isinstance(formula, And) != (sign > 0)
    return own or any(has_choice(operand, sign * flip) for operand, flip in signed)


def chooses_in_time(use: Use) -> bool:
    """False for a part that is timeless, or that can only take the least of its operands' values."""
    formula = use.formula
    if timeless(formula) or isinstance(formula, Not):
        return False
    return not isinstance(formula, And | Always if use.sign > 0 else Or | Implies | Eventually)


def settled(margin: Interval, strict: bool | None) -> Interval:
    """Bounds on a margin as signals carry them. What may be undefined is unbounded."""
    margin = EVERYTHING.where(margin.undefined, margin)
    ends = []
    for end, zero_holds in (margin.lo, strict is False), (-margin.hi, strict is True):
        near_zero = np.where(end < 0, -2 * EDGE, np.where(zero_holds | (end > 0), EDGE, -EDGE))
        ends.append(np.where(abs(end) <= 2 * EDGE, near_zero, end))
    return Interval(ends[0], -ends[1])


def one_sided(bounds: Interval, sign: int) -> Interval:
    """The lower (1) or upper (-1) bound, for a formula that is known to exceed them only in real numbers."""
    end = bounds.lo if sign > 0 else -bounds.hi
    found = Interval(np.where(abs(end) <= 2 * EDGE, -2 * EDGE, end), np.full_like(end, np.inf))
    return found if sign > 0 else -found


def reported(bound: float) -> float:
    """The robustness that a carried bound stands for."""
    return 0.0 if abs(bound) == EDGE else float(bound)
