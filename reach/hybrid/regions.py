"""Conditions as regions: unions and intersections of sides of surfaces."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from reach.arithmetic.interval import enclosed
from reach.expression import Expr
from reach.expression.conditions import AllOf, Comparison, Condition, Junction
from reach.hybrid.surfaces import (
    ABOVE,
    ANY,
    ON,
    oriented,
    reads,
    remembered,
    signs_within,
    simplified,
    terms_of,
    turned,
)
from reach.model.linear import CONSTANT

_MOST_KINKS = 4  # of one comparison, that are written out


class Side(NamedTuple):
    surface: Expr
    signs: int


class Group(NamedTuple):
    is_intersection: bool
    parts: tuple[Region, ...]


Region = Side | Group
EVERYWHERE, NOWHERE = Group(True, ()), Group(False, ())


@remembered
def side(value: Expr, signs: int) -> Region:
    """Where the value has one of these signs."""
    surface, negative = oriented(value)
    found = Side(surface, turned(signs, negative))
    return found if reads(surface) else given(found, int(signs_within(enclosed([surface]))[0]), found)


def given(region: Side, signs: int, otherwise: Region) -> Region:
    """What a side comes to if its surface has one of these signs."""
    return EVERYWHERE if not signs & ~region.signs else NOWHERE if not signs & region.signs else otherwise


def group(is_intersection: bool, parts: Iterable[Region]) -> Region:
    """Parts after one that settles it are not looked at."""
    neutral, settled = (EVERYWHERE, NOWHERE) if is_intersection else (NOWHERE, EVERYWHERE)
    kept = []
    for part in parts:
        if part == settled:
            return settled
        kept += [part] * (part != neutral)
    return kept[0] if len(kept) == 1 else Group(is_intersection, tuple(kept))


def region_of(condition: Condition) -> Region:
    if isinstance(condition, Junction):
        return group(isinstance(condition, AllOf), map(region_of, condition.parts))
    assert isinstance(condition, Comparison)
    return _above(condition.margin, ABOVE if condition.strict else ON | ABOVE, _MOST_KINKS)


def _above(margin: Expr, signs: int, kinks: int) -> Region:
    """A maximum is positive where some operand is, and those have smooth surfaces."""
    for term, weight in terms_of(margin).items() if kinks else ():
        if term != CONSTANT and term.op in ("abs", "min", "max") and weight.is_number:
            operands = (term.args[0], -term.args[0]) if term.op == "abs" else term.args
            parts = (simplified(margin - weight * term + weight * operand) for operand in operands)
            return group(
                (term.op == "min") == (weight.value > 0), (_above(p, signs, kinks - 1) for p in parts)
            )
    return side(margin, signs)


def mapped(region: Region, change: Callable[[Side], Region]) -> Region:
    if isinstance(region, Side):
        return change(region)
    return group(region.is_intersection, (mapped(part, change) for part in region.parts))


@remembered
def complement(region: Region) -> Region:
    if isinstance(region, Side):
        return Side(region.surface, ANY - region.signs)
    return Group(not region.is_intersection, tuple(map(complement, region.parts)))


@remembered
def closure(region: Region) -> Region:
    return mapped(region, lambda part: Side(part.surface, part.signs | ON))


def sides(region: Region) -> Iterator[Side]:
    if isinstance(region, Side):
        yield region
    else:
        for part in region.parts:
            yield from sides(part)


def undecided(region: Region, signs_of: Callable[[Expr], int]) -> Region:
    """EVERYWHERE if these signs put runs inside, NOWHERE if outside, and else what is left to decide."""
    return mapped(region, lambda part: given(part, signs_of(part.surface), part))
