"""Switching surfaces g = 0, in a normal form, and the sets of signs that runs may have on them.

Everything here is a pure function of expressions, and is remembered, since runs meet the same surfaces often.
"""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache, reduce

from reach.arithmetic.interval import Array, Interval
from reach.expression import ONE, TIME, ZERO, Expr, apply, derivative, evaluate, name, names, substitute, walk
from reach.expression.functions import SWITCHES
from reach.model.linear import CONSTANT, Form, linearise

Roots = tuple[Expr, ...]
BELOW, ON, ABOVE, ANY = 1, 2, 4, 7  # a set of signs is a sum of the first three
STRICT = (BELOW, ABOVE)
remembered = lru_cache(maxsize=4096)


def flipped(signs: int) -> int:
    """The signs of -g."""
    return (signs & ON) | (signs >> 2) | ((signs & BELOW) << 2)


def each_of(signs: int) -> list[int]:
    return [sign for sign in (BELOW, ON, ABOVE) if signs & sign]


def signs_within(bounds: Interval) -> Array:
    """What may be undefined has any sign."""
    positive, negative = bounds.lo > 0, bounds.hi < 0
    return ANY - BELOW * (bounds.lo >= 0) - ON * (positive | negative) - ABOVE * (bounds.hi <= 0)


@remembered
def reads(*roots: Expr) -> frozenset[str]:
    return frozenset(names(*roots))


@remembered
def repeats_a_name(value: Expr) -> bool:
    def count(node: Expr, *counts: int) -> int:
        return sum(counts) + (node.op == "name")

    return evaluate([value], count)[0] > len(reads(value))


def replaced(roots: Roots, values: Mapping[str, Expr]) -> Roots:
    used = tuple((key, values[key]) for key in reads(*roots) if key in values)
    return _replaced(roots, used) if used else roots


@remembered
def _replaced(roots: Roots, values: tuple[tuple[str, Expr], ...]) -> Roots:
    return tuple(substitute(roots, dict(values)))


@remembered
def terms_of(value: Expr) -> Form:
    """Its names in order, its nonlinear terms and its constant, each with a coefficient that is not 0."""
    (form,) = linearise([value], name, lambda node, *_: {node: ONE})

    def place(term: Expr | int) -> tuple[int, str]:
        return (2, "") if isinstance(term, int) else (0, term.value) if term.op == "name" else (1, "")

    return {term: form[term] for term in sorted(form, key=place) if form[term] is not ZERO}


def _sum(form: Form) -> Expr:
    terms = [c if term == CONSTANT else term if c is ONE else c * term for term, c in form.items()]
    return reduce(Expr.__add__, terms) if terms else ZERO


@remembered
def simplified(value: Expr) -> Expr:
    return _sum(terms_of(value))


@remembered
def oriented(value: Expr) -> tuple[Expr, bool]:
    """The surface of which it is a multiple, and whether that multiple is negative."""
    form = terms_of(value)
    lead = next((c for c in form.values() if c.is_number), ONE)
    return _sum({term: c if lead is ONE else c / lead for term, c in form.items()}), lead.value < 0


def turned(signs: int, negative: bool) -> int:
    return flipped(signs) if negative else signs


@remembered
def level_of(surface: Expr) -> tuple[tuple[tuple[str, Expr], ...], Expr] | None:
    """If it is linear, the weights of the names and the value of their sum on it."""
    form = terms_of(surface)
    weights = [(term, c) for term, c in form.items() if term != CONSTANT]
    if any(term.op != "name" for term, _ in weights):
        return None
    return tuple((term.value, c) for term, c in weights), -form.get(CONSTANT, ZERO)


@remembered
def offset_of(surface: Expr) -> tuple[Expr, Fraction]:
    """The surface as a part that parallel ones share, plus a rational."""
    form = terms_of(surface)
    if not form.get(CONSTANT, ZERO).is_number:
        return surface, Fraction(0)
    return _sum({term: c for term, c in form.items() if term != CONSTANT}), form.get(CONSTANT, ZERO).value


def time_of(surface: Expr) -> Fraction | None:
    """The T of a surface t = T, if it is rational."""
    level = level_of(surface) if reads(surface) == {"t"} else None
    return level[1].value if level and level[0] == (("t", ONE),) and level[1].is_number else None


def at_time(time: Fraction) -> Expr:
    return oriented(TIME - time)[0]


@remembered
def _solved(surfaces: Roots) -> tuple[tuple[str, Expr], ...]:
    """Gaussian elimination: names, each with its value where all the surfaces meet."""
    solved: list[tuple[str, Expr]] = []
    for surface in surfaces:
        form = terms_of(_eliminated(surface, solved))
        for term, c in form.items():
            if term != CONSTANT and term.op == "name" and c.is_number:
                rest = _sum({other: -weight / c for other, weight in form.items() if other is not term})
                if term.value not in reads(rest):
                    solved.append((term.value, rest))
                    break
    return tuple(solved)


def _eliminated(value: Expr, solved: list[tuple[str, Expr]] | tuple[tuple[str, Expr], ...]) -> Expr:
    for key, rest in solved:
        if key in reads(value):
            (value,) = substitute([value], {key: rest})
    return value


@remembered
def restricted(value: Expr, surfaces: Roots) -> Expr:
    """The same value wherever all the surfaces meet, in fewer names."""
    return simplified(_eliminated(value, _solved(surfaces)))


@remembered
def rate_of(value: Expr, states: tuple[str, ...], field: Roots) -> Expr:
    return simplified(derivative([value], dict(zip(states, field, strict=False)))[0])


@remembered
def is_invariant(surface: Expr, states: tuple[str, ...], field: Roots) -> bool:
    """True if no run reaches or leaves it: its rate is Lipschitz, and 0 all over it."""
    rate = rate_of(surface, states, field)
    steep = any(
        node.op in SWITCHES or node.op == "sqrt" or (node.op == "pow" and not node.args[1].is_integer)
        for node in walk([rate])
    )
    return rate is ZERO or (not steep and restricted(rate, (surface,)) is ZERO)


@remembered
def switches(*roots: Expr) -> Roots:
    """The `where`, `sign` and `floor` nodes, outermost first."""
    return tuple(node for node in reversed(walk(roots)) if node.op in SWITCHES)


def decides(node: Expr, signs: int) -> bool:
    """Whether these signs of its argument give a `where` or a `sign` one value."""
    return signs in (BELOW, ON, ABOVE) or (node.op == "where" and signs == ON | ABOVE)


@remembered
def on_side(roots: Roots, surface: Expr, signs: int) -> Roots:
    """With each switch on this surface replaced by its value for these signs, if it has one."""

    def visit(node: Expr, *args: Expr) -> Expr:
        if node.op in ("where", "sign") and (found := oriented(node.args[0]))[0] is surface:
            own = turned(signs, found[1])
            if decides(node, own):
                return apply(node.op, -1 if own == BELOW else 0 if own == ON else 1, *args[1:])
        return node if args == node.args else apply(node.op, *args)

    return tuple(evaluate(roots, visit))


@remembered
def with_levels(roots: Roots, floor: Expr, lowest: int, highest: int) -> Roots:
    """With a `floor` that lies between these integers written as a chain of `where`."""
    chain = apply("floor", highest)
    for level in range(highest, lowest, -1):
        chain = apply("where", floor.args[0] - level, chain, level - 1)

    def visit(node: Expr, *args: Expr) -> Expr:
        return node if args == node.args else apply(node.op, *args)

    return tuple(evaluate(roots, visit, {floor: chain}))
