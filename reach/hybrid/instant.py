"""What can be known of a set of runs at one instant, and just after it.

Jumps are composed as expressions, so every question is one about the state before the first of them. Where
runs differ, `Undecided` is raised, and the caller asks again for each of the fates that it lists.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from fractions import Fraction

from reach.arithmetic.interval import Interval, enclose
from reach.arithmetic.rounding import TINY
from reach.core.status import Cause
from reach.expression import ZERO, Expr, name
from reach.hybrid.automaton import Automaton
from reach.hybrid.surfaces import (
    ABOVE,
    ANY,
    BELOW,
    ON,
    STRICT,
    Roots,
    decides,
    each_of,
    is_invariant,
    offset_of,
    on_side,
    oriented,
    reads,
    replaced,
    restricted,
    signs_within,
    switches,
    time_of,
    turned,
    with_levels,
)

Facts = dict[Expr, int]  # the signs that runs may have on each surface
DEEPEST = 3  # derivative that is asked for the side to which runs leave a surface
_MOST_LEVELS = 12  # of a floor over one set


class Undecided(Exception):
    def __init__(self, surface: Expr, fates: list[int]) -> None:
        self.surface, self.fates = surface, fates


class NoRun(Exception):
    """No run has this fate."""


class Stuck(Exception):
    def __init__(self, cause: Cause, subject: object = "") -> None:
        self.cause, self.subject = cause, str(subject)


class Runs:
    """The runs before any jump: a box around them, `facts`, and `bounds`, which is tighter and slower."""

    def __init__(
        self,
        box: Callable[[str], Interval],
        bounds: Callable[[Expr], Interval],
        facts: Facts,
        counts: Mapping[str, Expr],
        time: Fraction | None,
    ) -> None:
        self.box, self.bounds, self.facts, self.counts, self.time = box, bounds, facts, counts, time
        self._signs: Facts = {}
        self._boxed: dict[Expr, Interval] = {}

    def roughly(self, value: Expr) -> Interval:
        if value not in self._boxed:
            (self._boxed[value],) = enclose([value], {name(key): self.box(key) for key in reads(value)})
        return self._boxed[value]

    def signs(self, value: Expr) -> int:
        surface, negative = oriented(value)
        if surface not in self._signs:
            self._signs[surface] = self._find(surface)
        if not self._signs[surface]:
            raise NoRun
        return turned(self._signs[surface], negative)

    def _find(self, surface: Expr) -> int:
        if self.time is not None and (time := time_of(surface)) is not None:
            return BELOW if self.time < time else ON if self.time == time else ABOVE
        signs = self.facts.get(surface, ANY)
        if signs & (signs - 1):
            signs &= int(signs_within(self.roughly(surface)))
        if signs & (signs - 1):
            signs &= self._by_parallels(surface)
        if signs & (signs - 1):
            bounds = self.bounds(surface)
            if bounds.undefined:
                raise Stuck(Cause.UNDEFINED, surface)
            signs &= int(signs_within(bounds))
        if signs & (signs - 1):
            rest, negative = oriented(restricted(surface, tuple(s for s, x in self.facts.items() if x == ON)))
            signs &= turned(self.facts.get(rest, ANY) & int(signs_within(self.roughly(rest))), negative)
        return signs

    def _by_parallels(self, surface: Expr) -> int:
        (part, offset), signs = offset_of(surface), ANY
        for other, known in self.facts.items():
            if (found := offset_of(other))[0] is part:
                signs &= ABOVE if offset > found[1] and not known & BELOW else ANY
                signs &= BELOW if offset < found[1] and not known & ABOVE else ANY
        return signs


class Instant:
    """The runs after some jumps. `values` has each state that was set, in terms of those before."""

    def __init__(self, automaton: Automaton, runs: Runs, values: dict[str, Expr]) -> None:
        self.automaton, self.runs, self.values = automaton, runs, values
        self.counts = {key: self.pulled_back(name(key)) for key in runs.counts}

    def pulled_back(self, value: Expr) -> Expr:
        return replaced(replaced((value,), self.values), self.runs.counts)[0]

    def now(self, value: Expr) -> int:
        """Its signs at this instant. If it may jump, they hold near this instant too."""
        if not self.automaton.is_rough(value):
            return self.runs.signs(self.pulled_back(value))
        box = {name(key): self.runs.roughly(self.pulled_back(name(key))) for key in reads(value)}
        signs = int(signs_within(enclose([value], {k: x + Interval(-TINY, TINY) for k, x in box.items()})[0]))
        return signs if signs in STRICT else ANY

    def may_vanish(self, value: Expr) -> bool:
        """A hint: whether enclosures alone would leave its sign open."""
        return bool(signs_within(self.runs.roughly(self.pulled_back(value))) & ON)

    def after(self, value: Expr, field: Roots, depth: int = DEEPEST) -> int:
        """Its signs for a short time after this instant, in that field."""
        automaton, signs = self.automaton, self.now(value)
        if not signs & ON or automaton.is_rough(value):
            return signs
        if is_invariant(oriented(value)[0], automaton.states, field):
            return signs
        return signs - ON | (self.after(automaton.rate(value, field), field, depth - 1) if depth else ANY)

    def divide(self, value: Expr, *fates: int) -> Exception:
        """The exception that divides the runs by these signs of a value, and the remaining ones."""
        if self.automaton.is_rough(value):
            return Stuck(Cause.UNDECIDED, value)
        surface, negative = oriented(self.pulled_back(value))
        signs = self.now(value)
        parts = [signs & fate for fate in (*fates, ANY - sum(fates))]
        return Undecided(surface, [turned(part, negative) for part in parts if part])

    def divide_after(self, value: Expr, field: Roots, depth: int = DEEPEST) -> Exception:
        """The exception that brings `after` nearer to one sign."""
        if self.automaton.is_rough(value):
            return Stuck(Cause.UNDECIDED, value)
        signs, rate = self.now(value), self.automaton.rate(value, field)
        if signs == ON:
            # Only a rate that is 0 for a few runs is worth a fate of its own.
            division = self.divide_after(rate, field, depth - 1) if depth == DEEPEST else None
            return division if isinstance(division, Undecided) else Stuck(Cause.UNDECIDED, value)
        leaving = self.after(rate, field, depth - 1) if depth and rate is not ZERO else ANY
        if leaving in STRICT and signs & ~(leaving | ON) and signs & (leaving | ON):
            return self.divide(value, leaving | ON)
        return self.divide(value, *each_of(signs))

    def plain_side(self, node: Expr) -> int | None:
        """The signs of a switch's argument now, divided until they give it one value."""
        if self.automaton.is_rough(argument := node.args[0]):
            return None
        if not decides(node, signs := self.now(argument)):
            raise self.divide(argument, *([BELOW] if node.op == "where" else [BELOW, ON]))
        return signs

    def resolved(self, roots: Roots, side_of: Callable[[Expr], int | None], assumed: Facts) -> Roots:
        """Without the switches for whose argument `side_of` has signs. `assumed` collects these.

        A switch in a branch that is not taken is never asked about.
        """

        def assume(value: Expr, signs: int) -> tuple[Expr, int]:
            surface, negative = oriented(value)
            assumed[surface] = assumed.get(surface, ANY) & turned(signs, negative)
            return surface, turned(signs, negative)

        left: set[Expr] = set()
        while node := next((n for n in switches(*roots) if n not in left and not switches(n.args[0])), None):
            argument = node.args[0]
            if node.op != "floor" and (signs := side_of(node)):
                roots = on_side(roots, *assume(argument, signs))
            elif node.op == "floor" and (levels := self._levels(argument)):
                assume(argument - levels[0], ABOVE)
                assume(argument - (levels[1] + 1), BELOW)
                roots = with_levels(roots, node, *levels)
            else:
                left.add(node)
        return roots

    def _levels(self, value: Expr) -> tuple[int, int] | None:
        """Integers with lowest < value < highest + 1, unless they are far apart."""
        if self.automaton.is_rough(value):
            return None
        bounds = self.runs.bounds(self.pulled_back(value))
        if not bounds.hi - bounds.lo < _MOST_LEVELS:
            return None
        return math.ceil(bounds.lo) - 1, math.floor(bounds.hi)
