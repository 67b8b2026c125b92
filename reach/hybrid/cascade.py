"""The jumps of one instant, by the rules of `Transition`, and the location in which they leave the runs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from reach.core.status import Cause
from reach.expression import ZERO, Expr, name
from reach.hybrid import regions
from reach.hybrid.automaton import Automaton
from reach.hybrid.filippov import Field, field_after
from reach.hybrid.instant import DEEPEST, Facts, Instant, Runs, Stuck, Undecided
from reach.hybrid.regions import EVERYWHERE, NOWHERE, Region, Side
from reach.hybrid.surfaces import (
    ANY,
    BELOW,
    ON,
    STRICT,
    Roots,
    decides,
    is_invariant,
    level_of,
    oriented,
    reads,
    replaced,
    time_of,
)

_LONGEST_CASCADE = 200
_MOST_FACTS = 32  # that are kept on surfaces which nothing reads at present


class Location(NamedTuple):
    """Runs follow the `field` without a jump for as long as they stay in the `invariant`, up to `expiry`.

    `chains` has each surface to be watched and then some of its derivatives, and `steady` the signs that
    cannot change before the expiry. `counts` has the discrete states, and `armed` the guards last false.
    """

    field: Roots
    invariant: Region
    chains: tuple[Roots, ...]
    steady: Facts
    expiry: Fraction | None
    counts: dict[str, Expr]
    armed: frozenset[int]
    sliding: frozenset[Expr]
    unresolved: frozenset[Expr]


class Entry(NamedTuple):
    """The assignments that lead to a location, and the signs on its chains just after them."""

    assignments: dict[str, Expr]
    location: Location
    signs: tuple[int, ...]


class _Stage(Instant):
    """An instant, between two of its jumps."""

    def __init__(
        self, automaton: Automaton, runs: Runs, values: dict[str, Expr], unresolved: Collection[Expr]
    ) -> None:
        super().__init__(automaton, runs, values)
        self._unresolved = unresolved

    @cached_property
    def field(self) -> Field:
        return field_after(self, self._unresolved)

    def jumped(self, reset: dict[str, Expr], seen_from: _Stage, may_divide: bool) -> _Stage:
        def side_of(node: Expr) -> int | None:
            with suppress(*[] if may_divide else [Undecided]):
                return seen_from.plain_side(node)
            return None

        values = replaced(seen_from.resolved(tuple(reset.values()), side_of, {}), seen_from.values)
        for key in reset.keys() & self.values.keys():
            if self.runs.bounds(self.values[key]).undefined:
                raise Stuck(Cause.UNDEFINED, self.values[key])
        new = self.values | dict(zip(reset, values, strict=True))
        return _Stage(self.automaton, self.runs, new, self._unresolved)

    def holds(self, guard: Region) -> bool:
        rest = regions.undecided(self._smooth(guard, self.plain_side, {}), self.now)
        for part in regions.sides(rest):
            raise self.divide(part.surface, part.signs)
        return rest == EVERYWHERE

    def holds_next(self, guard: Region) -> bool:
        rest = regions.undecided(self.next_region(guard, {}), self.next_signs)
        for part in regions.sides(rest):
            raise self.divide_after(part.surface, self.field.rates)
        return rest == EVERYWHERE

    def next_region(self, guard: Region, assumed: Facts) -> Region:
        return self._smooth(guard, self._next_side, assumed)

    def next_signs(self, value: Expr) -> int:
        if (signs := self.now(value)) in STRICT:
            return signs
        return ON if oriented(value)[0] in self.field.sliding else self.after(value, self.field.rates)

    def _next_side(self, node: Expr) -> int | None:
        if self.automaton.is_rough(argument := node.args[0]):
            return None
        if (signs := self.next_signs(argument)) not in STRICT:
            if oriented(argument)[0] in self.field.sliding | self.field.unresolved:
                return None
            if not decides(node, signs) or self.automaton.rate(argument, self.field.rates) is not ZERO:
                if signs == ON:
                    return ON
                raise self.divide_after(argument, self.field.rates)
        return signs

    def _smooth(self, guard: Region, side_of: Callable[[Expr], int | None], assumed: Facts) -> Region:
        def smooth(part: Side) -> Region:
            (value,) = self.resolved(replaced((part.surface,), self.counts), side_of, assumed)
            return regions.side(value, part.signs)

        return regions.mapped(guard, smooth)


class Cascade:
    """The runs come from the location `old`. Unless `may_divide`, a reset is enclosed over both branches of
    a switch on which runs differ.
    """

    def __init__(self, automaton: Automaton, runs: Runs, old: Location, may_divide: bool) -> None:
        self.automaton, self.runs, self.old, self.may_divide = automaton, runs, old, may_divide
        self.stage, self.armed = _Stage(automaton, runs, {}, old.unresolved), set(old.armed)

    def entry(self, timed: Sequence[int], starting: bool) -> Entry:
        """Fire these timed transitions, and all that become due."""
        automaton, before = self.automaton, self.stage
        transitions = automaton.transitions
        for i in timed:
            if transitions[i].event is None:
                self.stage = self.stage.jumped(automaton.resets[i], self.stage, self.may_divide)
        due = {i: self.stage for i in timed if transitions[i].event is not None}
        if starting:
            self.armed |= {
                i for i, g in automaton.guards.items() if i in self.armed or not self.stage.holds(g)
            }
        for _ in range(_LONGEST_CASCADE + len(transitions)):
            self._read_guards(due, before)
            if not due:
                return self._entry()
            first, before = self._first(due), self.stage
            trigger = due.pop(first)
            seen_from = trigger if transitions[first].values_from_trigger else before
            self.stage = before.jumped(automaton.resets[first], seen_from, self.may_divide)
            self.armed.discard(first)
        raise Stuck(Cause.ACCUMULATED)

    def _read_guards(self, due: dict[int, _Stage], before: _Stage) -> None:
        stage, automaton = self.stage, self.automaton
        for i, guard in automaton.guards.items():
            # A strict guard, or one with a switch, may be false where it fires. That is not a jump's doing.
            is_false = i not in self.armed and stage is not before and not stage.holds(guard)
            closure = regions.closure(guard)
            if is_false and (before.holds(guard) or (not stage.holds(closure) and before.holds(closure))):
                self.armed.add(i)
            matters = automaton.queues or min(due, default=i) >= i
            if i in due:
                if not (automaton.transitions[i].persistent or stage.holds(guard) or stage.holds_next(guard)):
                    del due[i]
                    self.armed.add(i)
            elif i in self.armed and matters and (stage.holds(guard) or stage.holds_next(guard)):
                due[i] = stage
                self.armed.discard(i)

    def _first(self, due: Collection[int]) -> int:
        first, *others = sorted(due)
        priorities = self.automaton.priorities
        for other in others:
            old, new = priorities[first], priorities[other]
            if new and (not old or self.stage.holds(regions.side(old - new, BELOW))):
                first = other
        return first

    def _entry(self) -> Entry:
        stage, automaton, field = self.stage, self.automaton, self.stage.field
        assumed, parts = dict(field.sides), []
        for i, guard in automaton.guards.items():
            if i not in self.armed and not stage.holds_next(guard):
                self.armed.add(i)
            region = stage.next_region(guard, assumed)
            parts.append(regions.complement(region) if i in self.armed else region)
        invariant = regions.group(
            True, [*parts, *(Side(*pair) for pair in assumed.items() if reads(pair[0]))]
        )

        steady = self._lasting_facts()
        watched: Facts = {}
        for surface in dict.fromkeys(
            [*(part.surface for part in regions.sides(invariant)), *field.unresolved]
        ):
            signs = assumed.get(surface) or stage.next_signs(surface)
            if (
                self._lasts(surface)
                or surface in field.sliding
                or (time_of(surface) is not None and signs in STRICT)
            ):
                steady[surface] = signs
            else:
                watched[surface] = signs
        invariant = regions.mapped(
            invariant,
            lambda part: (
                regions.given(part, steady[part.surface], NOWHERE) if part.surface in steady else part
            ),
        )
        needed = {part.surface for part in regions.sides(invariant)} | field.unresolved
        watched = {surface: x for surface, x in watched.items() if surface in needed}
        # The side of a plane that runs have just left makes bounds exact there, as a thermostat's are.
        for surface, *_ in self.old.chains:
            is_left = self.runs.facts.get(surface) == ON and surface not in steady and level_of(surface)
            if is_left and reads(surface).isdisjoint(stage.values) and "t" not in reads(surface):
                watched.setdefault(surface, stage.next_signs(surface))
        chains = tuple(map(self._chain, watched))
        first_signs = tuple(
            watched[value] if i == 0 else stage.after(value, field.rates, len(chain) - 1 - i)
            for chain in chains
            for i, value in enumerate(chain)
        )
        times = [time for s, x in steady.items() if x == BELOW and (time := time_of(s)) is not None]
        rest = stage.counts, frozenset(self.armed), field.sliding, field.unresolved
        location = Location(field.rates, invariant, chains, steady, min(times, default=None), *rest)
        return Entry(stage.values, location, first_signs)

    def _chain(self, surface: Expr) -> Roots:
        """The surface and its rate, and more derivatives while they are needed to leave it."""
        stage, chain = self.stage, [surface]
        while len(chain) <= DEEPEST and not self.automaton.is_rough(chain[-1]):
            if len(chain) > 1 and not (stage.may_vanish(surface) and stage.may_vanish(chain[-1])):
                break
            chain.append(self.automaton.rate(chain[-1], stage.field.rates))
        return tuple(chain)

    def _lasts(self, surface: Expr) -> bool:
        automaton = self.automaton
        return not automaton.is_rough(surface) and is_invariant(
            surface, automaton.states, self.stage.field.rates
        )

    def _lasting_facts(self) -> Facts:
        """What is known of values that stand still: old facts that no jump has touched, and new literals."""
        stage = self.stage
        facts = {s: x for s, x in self.runs.facts.items() if x != ANY and reads(s).isdisjoint(stage.values)}
        for key, value in stage.values.items():
            if value.is_number and key not in stage.counts:
                facts[oriented(name(key) - value)[0]] = ON
        lasting = [(s, x) for s, x in facts.items() if self._lasts(s)]
        return dict(lasting[-_MOST_FACTS:]) | dict.fromkeys(stage.field.sliding, ON)
