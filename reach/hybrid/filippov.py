"""The field that runs follow from an instant on, where the dynamics switch on the state.

On a surface g = 0, let r+ and r- be the rates of g in the fields f+ above and f- below. Runs cross if the
two agree in sign. If r+ < 0 < r-, they slide with f- + (f+ - f-) r-/(r- - r+) (Filippov, Differential
Equations with Discontinuous Righthand Sides, 1988, section 4). In any other case the switch stays in the
field, *unresolved*, and steps enclose every signal between its branches.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from reach.expression import ZERO, Expr
from reach.hybrid.instant import Facts, Instant, Stuck, Undecided
from reach.hybrid.surfaces import (
    ABOVE,
    BELOW,
    ON,
    STRICT,
    Roots,
    each_of,
    on_side,
    oriented,
    replaced,
    simplified,
    switches,
    terms_of,
    turned,
)


class Field(NamedTuple):
    """The rate of each state, which holds while runs keep the `sides` of these surfaces."""

    rates: Roots
    sides: Facts
    sliding: frozenset[Expr]
    unresolved: frozenset[Expr]


class _Branch(NamedTuple):
    """The field on one side of a surface, and how it moves runs that are on the surface."""

    roots: Roots
    sides: Facts
    rate: Expr
    leaves: int
    at_once: bool  # by the sign of the rate itself


def field_after(instant: Instant, unresolved: Collection[Expr]) -> Field:
    """Surfaces that were `unresolved` stay so until all runs are on one side."""
    return _Choice(instant, unresolved).field()


def _quotient(top: Expr, bottom: Expr) -> Expr:
    """A literal if one is a multiple of the other, so that it stays defined where both reach 0."""
    if oriented(top)[0] is oriented(bottom)[0]:
        for term, weight in terms_of(top).items():
            if weight.is_number:
                return weight / terms_of(bottom)[term]
    return top / bottom


class _Choice:
    """Its roots are the rates, and then values that are positive for as long as runs slide."""

    def __init__(self, instant: Instant, unresolved: Collection[Expr]) -> None:
        self.instant, self.automaton, self.unresolved = instant, instant.automaton, set(unresolved)
        self.written = replaced(self.automaton.field, instant.counts)
        self.sides: Facts = {}
        self.sliding: set[Expr] = set()

    def field(self) -> Field:
        roots = self.instant.resolved(self.written, self._clear_side, self.sides)
        while surfaces := [s for s in self._open(roots) if s not in self.unresolved]:
            branches = {s: (self._branch(roots, s, ABOVE), self._branch(roots, s, BELOW)) for s in surfaces}
            crossed = next((s for s in surfaces if self._is_crossed(*branches[s])), None)
            if crossed:
                roots = self._cross(crossed, *branches[crossed])
            elif slid := self._slide(surfaces[0], *branches[surfaces[0]]):
                roots = slid
            else:
                self.unresolved.add(surfaces[0])
        count = len(self.written)
        for value in roots[count:]:
            surface, negative = oriented(value)
            self.sides[surface] = turned(ABOVE, negative)
        return Field(roots[:count], self.sides, frozenset(self.sliding), frozenset(self._open(roots)))

    def _open(self, roots: Roots) -> list[Expr]:
        arguments = [node.args[0] for node in switches(*roots) if node.op != "floor"]
        return list(dict.fromkeys(oriented(a)[0] for a in arguments if not self.automaton.is_rough(a)))

    def _clear_side(self, node: Expr) -> int | None:
        argument = node.args[0]
        if self.automaton.is_rough(argument):
            return None
        if self.automaton.rate(argument, self.written) is ZERO:
            return self.instant.plain_side(node)
        try:
            signs = self.instant.now(argument)
        except Stuck:  # It may lie in a branch that is not taken. Otherwise the steps will find it undefined.
            return None
        return signs if signs in STRICT else None

    def _branch(self, roots: Roots, surface: Expr, sign: int) -> _Branch:
        sides: Facts = {}
        roots = self.instant.resolved(on_side(roots, surface, sign), self._clear_side, sides)
        rate = self.automaton.rate(surface, roots)
        return _Branch(roots, sides, rate, self.instant.after(rate, roots), self.instant.now(rate) in STRICT)

    @staticmethod
    def _is_crossed(above: _Branch, below: _Branch) -> bool:
        agree = above.leaves == below.leaves and above.leaves in STRICT
        return agree and (above.at_once or below.at_once or above.rate is below.rate)

    def _cross(self, surface: Expr, above: _Branch, below: _Branch) -> Roots:
        if self.instant.now(surface) & ~(above.leaves | ON):
            raise self.instant.divide(surface, above.leaves | ON)
        taken = above if above.leaves == ABOVE else below
        self.sides |= taken.sides | {surface: above.leaves}
        return taken.roots

    def _slide(self, surface: Expr, above: _Branch, below: _Branch) -> Roots | None:
        """The roots while runs stay on the surface, or None unless they must."""
        if (signs := self.instant.now(surface)) != ON:
            raise self.instant.divide(surface, *each_of(signs))
        for branch in above, below:
            if len(each_of(branch.leaves)) > 1:
                if isinstance(division := self.instant.divide_after(branch.rate, branch.roots), Undecided):
                    raise division
                return None
        if above.leaves == ABOVE or below.leaves == BELOW or not (above.at_once or below.at_once):
            return None
        # Where surfaces meet, the mix is only unique if each switch adds its own term.
        changes = [
            ZERO if a is b else simplified(a - b) for a, b in zip(above.roots, below.roots, strict=True)
        ]
        if switches(*changes) or any(change is not ZERO for change in changes[len(self.written) :]):
            return None
        self.sliding.add(surface)
        self.sides |= above.sides | below.sides
        for along, push in (above, below.rate), (below, -above.rate):
            if along.leaves == ON:
                tangent, _ = oriented(along.rate)
                self.sides |= {} if tangent is surface else {tangent: ON}
                return (*along.roots, push)
        share = _quotient(below.rate, simplified(below.rate - above.rate))
        mixed = [
            b if c is ZERO else simplified(b + share * c) for b, c in zip(below.roots, changes, strict=True)
        ]
        return (*mixed, -above.rate, below.rate)
