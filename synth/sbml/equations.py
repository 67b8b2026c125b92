"""From the elements of a model to the sections of a problem."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any

from reach.errors import InputError
from reach.expression import ONE, ZERO, Expr, apply, evaluate, name, names, substitute
from reach.expression.conditions import Comparison
from reach.model.events import FIRST, Event
from reach.model.system import resolved
from synth.problem.sections import in_terms_of
from synth.sbml import events, order
from synth.sbml.algebra import (
    as_sign,
    dependents,
    kink,
    replaced,
)
from synth.sbml.changes import UNCHANGED, Changes, Experiment
from synth.sbml.elements import Elements, Trigger, inside
from synth.sbml.events import NotTimed
from synth.sbml.flows import Flows, Table

MAX_NAMED_SETTINGS = 8  # of one quantity; comparing their instants takes a term for each pair


class Equations(Flows):
    """The flows with their events, which become timed jumps, inputs, functions of time, or guards.

    `pinned` are the constants that set the instants of timed jumps, which must be numbers. `overrides` may
    give them other values; anything there that is not an expression counts as a value that is not fixed.
    """

    def __init__(self, model: Elements, overrides: Mapping[str, Any], changes: Changes = UNCHANGED) -> None:
        super().__init__(model, overrides, changes)
        self._varying = {*changes.moved, *changes.signals, *self._opaque}
        self.before_zero: Table = {}  # the earlier level of each input that switches at t = 0
        self.inputs: dict[str, dict[str, list[Any]]] = {}
        self.pinned: Table = {}
        self.timing_rules: set[str] = set()  # are written out in the instants of timed jumps
        self.events = self._events()
        self._rewrite_kinks()

    def sections(self) -> dict[str, Any]:
        # A pinned constant leaves the model, so that nothing can change it without moving the jumps.
        def table(entries: Mapping[str, Expr]) -> Table:
            return replaced(entries, self.pinned)

        events = [event.rewritten(lambda roots: substitute(roots, self.pinned)) for event in self.events]
        gone = self.pinned.keys() - self.overrides.keys() - self.changes.read
        constants = {key: value for key, value in self.constants.items() if key not in gone}
        added = self._defined - self._moving_alone()
        inputs = {k: s | {"values": substitute(s["values"], self.pinned)} for k, s in self.inputs.items()}
        return {
            "initial": table({key: self.starts[key] for key in self.dynamics if key in self.starts}),
            "constants": table(constants),
            "definitions": table({key: rule for key, rule in self.rules.items() if key not in added}),
            "dynamics": table(self.dynamics),
            "inputs": inputs,
            "events": [event.written() for event in events],
        }

    def _events(self) -> list[Event]:
        """Timed jumps if all instants are known, since those are the cheapest to prove. Otherwise guards."""
        self._check_known_instants()
        before = [dict(table) for table in (self.dynamics, self.starts, self.rules)], self.triggers
        try:
            jumps = self._jumps()
            return _timed({time: replaced(jump, self.pinned) for time, jump in jumps.items()})
        except NotTimed:
            (self.dynamics, self.starts, self.rules), self.triggers = before
            self.timing_rules.clear()
        self._pin([self._checked(trigger) for trigger in self.triggers if trigger.delay is not ZERO])
        ranked = [trigger for trigger in self.triggers if trigger.priority]
        fixed = {k: v for k, v in self.constants.items() if v.is_number and k not in self.overrides}
        order.check_priorities(ranked, fixed, self._read_by)
        order.check_repeats(list(self._all_jumps()))
        guarded = [event for trigger in self.triggers for event in self._guarded(trigger)]
        return self._from_zero(guarded)

    def _check_known_instants(self) -> None:
        """Each scenario has its own instants, and its own values."""
        if len(self.triggers) < 2:
            return
        roots = [root for t in self.triggers for root in (*events.timing(t), *t.assignments.values())]
        read = names(*self._written_out(roots))
        experiments = self.changes.experiments or [Experiment([], set(), set(), None)]
        # Distributions and PEtab's tables give values that no experiment lists.
        listed = {key for each in experiments for table in each.values for key in table}
        constants = {k: v for k, v in self.constants.items() if k in listed or k not in self.overrides}
        cases = {}
        for each in experiments:
            formulas = each.formulas(constants)
            states = {*self.dynamics, *each.moved, *each.signals, *self._opaque, *self._replaced - listed}
            values = resolved({k: v for k, v in formulas.items() if k not in states}, "constants")
            cases[tuple(map(values.get, read))] = values, states
        for values, states in cases.values():
            order.check_known_instants(self.triggers, partial(self._written_out_with, values), states)

    def _written_out_with(self, values: Table, roots: Iterable[Expr]) -> list[Expr]:
        return substitute(self._written_out(roots), values)

    def _all_jumps(self) -> Iterator[order.Jump]:
        """The model's events, and then those of the problem that may go before them."""
        given = self.constants | in_terms_of(self.constants, dict(self.overrides))
        fixed = {key: given[key] for key in self.constants if isinstance(given[key], Expr)}
        known = partial(self._written_out_with, resolved(fixed, "constants"))

        def of_states(changes: Table) -> Table:
            changes = self._as_amounts(changes)
            changes |= self._diluted(changes)
            # What modes and networks compute may read any state.
            changes |= {key: name(key) for key in self._opaque - self.changes.sampled}
            return dict(zip(changes, known(changes.values()), strict=True))

        for each in self.triggers:
            condition, delay, priority = known(events.timing(each))
            timing = events.guard(replace(each, condition=condition), False) or {"at": []}
            when = each.when.rewritten(known) if "when" in timing else None
            times = None if when or delay is not ZERO else frozenset(timing["at"])
            rank = each.priority and priority
            yield order.Jump(each.title, when, times, rank, each.persistent, of_states(each.assignments))
        for event in self.changes.ranked:
            when = event.when and event.when.rewritten(known)
            rank = FIRST if event.samples else event.priority and known([event.priority])[0]
            yield order.Jump("", when, None, rank, False, of_states(event.set))

    def _read_by(self, roots: list[Expr]) -> set[str]:
        return {*names(*roots), *self._states_in(roots)}

    def _from_zero(self, guarded: list[Event]) -> list[Event]:
        """Guards that depend on time alone wait for the end of a preparation, as timed jumps do."""
        prepared = [each for each in self.changes.experiments if each.prepared is not None]
        verdicts = zip(*(self._waiting(guarded, each) for each in prepared), strict=True)
        waits = [set(each) - {None} for each in verdicts]
        for event, each in zip(guarded, waits, strict=False):
            if len(each) > 1:
                raise InputError(
                    f"The event at `{event.when}` would fire during the preparation of some scenarios, and "
                    "wait for t = 0 in others. Override what it reads in all of them, or in none."
                )
        if {True} not in waits:
            return guarded
        # Not `t < 0`: only a jump can make a condition false for a single instant, as `sin(t) > 0` is at 0.
        started = self._fresh("has_started")
        self.dynamics[started] = self.starts[started] = ZERO
        has_started = Comparison(ONE, 2 * name(started))
        return [Event({started: ONE}, [0], priority=FIRST)] + [
            event.replaced(when=event.when | ~has_started if event.already_true else event.when & has_started)
            if event.when and each == {True}
            else event
            for event, each in zip(guarded, waits, strict=True)
        ]

    def _waiting(self, guarded: list[Event], experiment: Experiment) -> Iterator[bool | None]:
        """Whether each event must wait for t = 0 there. None if that makes no difference."""
        formulas, states = self.formulas_in(experiment)
        of_states, of_time = dependents(formulas, states), dependents(formulas, ["t"])
        of_signals = dependents(formulas, [*experiment.signals, *(experiment.prepared or ())])
        for event in guarded:
            read = set(names(*event.when.margins())) if event.when else None
            if read is None or read & of_states:
                yield False
            elif read & (of_time | of_signals):
                yield bool(read & of_time)
            else:
                yield None if event.already_true else True

    def _fresh(self, key: str) -> str:
        """A name for a state of our own, which the problem must not override by accident."""
        while (key := self.model.fresh(key)) in self.overrides:
            key += "_"
        return key

    def _guarded(self, trigger: Trigger) -> Iterator[Event]:
        """The event by itself. Of SBML's flags, it keeps those that another event can make matter."""
        others = {self.amounts.get(k, k) for t in self.triggers if t is not trigger for k in t.assignments}
        others |= {k for k, size in self.ruled_sizes().items() if others & set(self._states_in([size]))}

        def is_disturbed(roots: Iterable[Expr]) -> bool:
            roots = list(roots)
            return self._is_exposed(roots) or not others.isdisjoint(self._states_in(roots))

        if trigger.delay is not ZERO:
            jumps = events.jumps([self._checked(trigger)], self.pinned, self._written_out)
            yield from _timed({t: v | self._diluted(v) for t, v in jumps.items()}, trigger.priority)
            return
        timing = events.guard(trigger, persistent=trigger.persistent and is_disturbed(trigger.when.margins()))
        if timing is None:
            return
        values, early = trigger.assignments, trigger.sees_old_values
        changes = self._as_amounts(values)
        diluted = self._diluted(changes)
        sizes = [
            *self._sizes(values.keys() & self.amounts.keys()),
            *self._sizes(diluted),
            *map(name, diluted),
        ]
        is_sampled = not self.changes.sampled.isdisjoint(names(*self._written_out(values.values())))
        if early and (is_sampled or is_disturbed(sizes)):
            # Its values are read once it is due and networks are sampled, but its compartments when it fires.
            held = {key: self._fresh(f"{key}_pending") for key in values}
            for table in self.dynamics, self.starts:
                table |= dict.fromkeys(held.values(), ZERO)
            yield Event({held[key]: value for key, value in values.items()}, **timing, priority=FIRST)
            changes, early = self._as_amounts({key: name(held[key]) for key in values}), False
        yield Event(
            changes | self._diluted(changes),
            **timing,
            priority=trigger.priority,
            values_from_trigger=early and is_disturbed(values.values()),
        )

    def _is_exposed(self, roots: Iterable[Expr]) -> bool:
        """Whether the problem lets other jumps of an instant change these, in ways that the model hides."""
        read = set(names(*self._written_out(roots))) - {"t"}
        is_preceded = self.changes.ranks_events and not read.isdisjoint([*self.changes.moved, *self.dynamics])
        return is_preceded or not read.isdisjoint(self._opaque)

    def _jumps(self) -> dict[Fraction, Table]:
        values = [value for trigger in self.triggers for value in trigger.assignments.values()]
        if self.changes.ranks_events or (len(values) > 1 and self._is_exposed(values)):
            raise NotTimed("The order within an instant depends on the problem.")
        self.triggers = [self._checked(trigger) for trigger in self.triggers]
        switches = self._switches()
        for key in switches:
            if key not in self.overrides:
                self.starts = replaced(self.starts, {key: self.starts[key]})
            del self.dynamics[key]
        stepped = [key for key in switches if not self._define_by_instants(key)]
        triggers = [trigger for trigger in self.triggers if trigger.assignments]
        jumps = events.jumps(triggers, self._pin(triggers), self._written_out, self.changes.has_guards)
        for key in stepped:
            steps = {Fraction(0): self.starts[key]}
            if key in jumps.get(Fraction(0), ()):
                (self.before_zero[key],) = substitute(steps.values(), self.pinned)
            steps |= {time: changes.pop(key) for time, changes in jumps.items() if key in changes}
            self.inputs[key] = {"times": list(steps), "values": list(steps.values())}
        return {time: changes | self._diluted(changes) for time, changes in jumps.items()}

    def _checked(self, trigger: Trigger) -> Trigger:
        """The event with its timing written out, and with amounts set in place of concentrations."""
        condition, delay, priority = timing = self._written_out(events.timing(trigger))
        with inside(trigger.title):
            if states := self._states_in(timing):
                raise NotTimed(
                    f"A delay is not supported in an event that depends on a state ('{states[0]}'). "
                    "Let the event start a timer, and trigger another by that."
                )
            for key in self.rules.keys() & self._replaced:
                if dependents(self.rules, [key]).intersection(names(*events.timing(trigger))):
                    raise NotTimed(f"'{key}' decides when this event fires, so it cannot be overridden.")
            self.timing_rules |= self._rules_behind(events.timing(trigger))
            values = trigger.assignments
            if delay is not ZERO and trigger.sees_old_values:
                values = replaced(values, self._meanings)
                if self._states_in(values.values()) or self._varying.intersection(names(*values.values())):
                    raise InputError("A delay between reading a state and assigning it is not supported.")
        return replace(
            trigger,
            condition=condition,
            delay=delay,
            priority=trigger.priority and priority,
            assignments=self._as_amounts(values),
            sizes=frozenset(self._states_in(self._sizes(values))),
        )

    def _rules_behind(self, roots: list[Expr]) -> set[str]:
        """The rules that these read, also through the initial assignments of constants."""
        formulas = self.constants | self.rules | {k: v for k, v in self.values.items() if k in self.constants}
        found: set[str] = set()
        unread = names(*roots)
        while unread:
            if (key := unread.pop()) in formulas and key not in found:
                found.add(key)
                given = self.overrides.get(key) if key not in self._defined else None
                read = names(given) if isinstance(given, Expr) else [key]
                unread += read + (names(formulas[key]) if key in read else [])
        return (found & self.rules.keys()) - self._replaced

    def _sizes(self, keys: Iterable[str]) -> list[Expr]:
        """The compartments of those that are concentrations."""
        species = self.model.species
        return [size for key in keys if key in species and (size := species[key].size)]

    def _as_amounts(self, values: Table) -> Table:
        """A concentration is set in the compartment as it is before the event."""
        return {
            self.amounts.get(key, key): value * self._sizes([key])[0] if key in self.amounts else value
            for key, value in values.items()
        }

    def _switches(self) -> list[str]:
        """What only events change, to values that are known beforehand, and what no jump reads."""
        settings = [pair for trigger in self.triggers for pair in trigger.assignments.items()]
        excluded = set(self._states_in([*(value for _, value in settings), *self.ruled_sizes().values()]))
        still = [key for key in dict(settings) if self.dynamics[key] is ZERO and key in self.starts]
        excluded |= self.model.rates.keys() | self.changes.moved | self.changes.started | self.changes.tabled
        excluded |= {
            key
            for trigger in self.triggers
            for key, value in trigger.assignments.items()
            if key not in self.changes.replaced
            and (
                self._varying.intersection(names(value, trigger.condition, self.starts.get(key, ZERO)))
                # Inputs switch before states jump, and the problem's guards would see the values in between.
                or (self.changes.has_guards and len(trigger.assignments) > 1)
            )
        }
        moving = self.dynamics.keys() | self.rules.keys()
        levels = [*settings, *((key, self.starts[key]) for key in still)]
        excluded |= {key for key, value in levels if not moving.isdisjoint(names(value))}
        switches = [key for key in still if key not in excluded]
        return switches if len(switches) < len(self.dynamics) else []  # a system needs a state

    def _define_by_instants(self, key: str) -> bool:
        """Write a switch as a function of time if constants name its instants, so that it follows them."""
        setters = [trigger for trigger in self.triggers if key in trigger.assignments]
        thresholds = [found for trigger in setters if (found := events.threshold(trigger))]
        if len(thresholds) < len(setters) or len(setters) > MAX_NAMED_SETTINGS:
            return False
        if all(instant.is_number for instant, _ in thresholds):
            return False
        if self.changes.has_guards and len(setters) < len(self.triggers):
            return False  # as a function of time, it would switch before the other events of its instant
        settings = [
            (instant, comes, substitute([trigger.assignments.pop(key)], {"t": instant})[0])
            for trigger, (instant, comes) in zip(setters, thresholds, strict=True)
        ]
        self.rules[key] = events.latest(self.starts[key], settings)
        return True

    def _pin(self, triggers: Collection[Trigger]) -> Table:
        given = self.constants | dict(self.overrides)
        needed: Table = {}
        stack = names(*(root for trigger in triggers for root in events.timing(trigger)))
        while stack:
            if (key := stack.pop()) != "t" and key not in needed:
                if not isinstance(given.get(key), Expr):
                    raise NotTimed(
                        f"'{key}' times a delayed event, so it needs one fixed value in all scenarios."
                    )
                own = {key: self.constants[key]} if key in self.constants else {}
                (needed[key],) = substitute([given[key]], own)  # "2*k" doubles the model's k
                stack += names(needed[key])
        self.pinned = resolved(needed, "constants")
        return self.pinned

    def ruled_sizes(self) -> Table:
        """The compartment of each concentration that a rate rule drives."""
        return {key: s.size for key, s in self.model.species.items() if s.size and key in self.model.rates}

    def _diluted(self, changes: Table) -> Table:
        """Such a concentration keeps its amount when a jump resizes its compartment."""
        sizes = self.ruled_sizes()
        before = self._written_out(sizes.values())
        return {
            key: changes.get(key, name(key)) * old / new
            for key, old, new in zip(sizes, before, substitute(before, changes), strict=True)
            if new is not old
        }

    def _rewrite_kinks(self) -> None:
        moving = dependents(self.rules, self.dynamics)

        def visit(node: Expr, *args: Expr) -> Expr:
            node = apply(node.op, *args) if args else node
            if node.op == "where" and not moving.isdisjoint(names(node.args[0])):
                return as_sign(node) or kink(*node.args) or node
            return node

        for table in self.rules, self.dynamics, *(event.set for event in self.events):
            table.update(zip(list(table), evaluate(table.values(), visit), strict=True))


def _timed(jumps: Mapping[Fraction, Table], priority: Expr | None = None) -> list[Event]:
    instants: dict[tuple[tuple[str, Expr], ...], list[Fraction]] = {}
    for time, assignments in jumps.items():
        instants.setdefault(tuple(assignments.items()), []).append(time)
    return [Event(dict(items), times, priority=priority) for items, times in instants.items() if items]
