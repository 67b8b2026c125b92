"""Events of one instant fire in a fixed order, and once each. What SBML runs otherwise is refused."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction

from reach.errors import InputError
from reach.expression import ZERO, Expr, name, names, number, substitute
from reach.expression.conditions import AllOf, AnyOf, Comparison, Condition
from reach.model.events import FIRST
from synth.sbml import events
from synth.sbml.algebra import linear, replaced
from synth.sbml.elements import Trigger
from synth.sbml.events import Assignments, NotTimed, WriteOut


def check_priorities(
    triggers: Sequence[Trigger], constants: Mapping[str, Expr], read: Callable[[list[Expr]], set[str]]
) -> None:
    """Refuse those events with priorities whose runs a fixed order cannot give."""
    ranks = substitute([trigger.priority or ZERO for trigger in triggers], constants)
    margins = [trigger.when.margins() for trigger in triggers]
    for i, (b, rank) in enumerate(zip(triggers, ranks, strict=True)):
        matters = set() if b.persistent else read(margins[i])
        matters |= set() if b.sees_old_values else read(list(b.assignments.values()))
        for j, (a, other) in enumerate(zip(triggers, ranks, strict=True)):
            if a is b or other is not rank or set(margins[i]).isdisjoint(margins[j]):
                continue
            if any(k in matters or b.assignments.get(k, v) is not v for k, v in a.assignments.items()):
                raise InputError(
                    f"The order of {a.title} and {b.title} matters, and SBML draws it at random. "
                    "Give them different priorities."
                )


def check_known_instants(triggers: Sequence[Trigger], written_out: WriteOut, states: set[str]) -> None:
    """Refuse events that surely coincide, if their order matters and no priorities settle it."""
    due: dict[Expr, list[Trigger]] = {}
    for trigger in triggers:
        condition, delay, priority = written_out(events.timing(trigger))
        if states.isdisjoint(names(condition, delay)):
            values = written_out(trigger.assignments.values())
            known = replace(trigger, condition=condition, delay=delay, priority=None)
            for fired, time in _instants(known):
                seen = substitute(values, {"t": fired if trigger.sees_old_values else time})
                assignments = dict(zip(trigger.assignments, seen, strict=True))
                rank = trigger.priority and substitute([priority], {"t": time})[0]
                due.setdefault(time, []).append(replace(known, priority=rank, assignments=assignments))
    for time, together in due.items():
        for a, b in itertools.combinations(together, 2):
            if a.priority is None or b.priority is None or a.priority is b.priority:
                one, other = _in_turn(a, b), _in_turn(b, a)
                for key in (key for key in one if linear(one[key] - other[key])):
                    raise InputError(
                        f"The order of {a.title} and {b.title} at t = {time} decides '{key}', and SBML "
                        "leaves it open. Give them different priorities."
                    )


def _instants(trigger: Trigger) -> Iterator[tuple[Expr, Expr]]:
    """When it is triggered and when it fires, as far as that is known."""
    if set(names(trigger.condition)) <= {"t"} and trigger.delay.is_number:
        with suppress(NotTimed):
            for time in events.firings(trigger, trigger.condition, trigger.delay.value):
                yield number(time), number(time + trigger.delay.value)
    elif found := events.threshold(trigger):
        yield found[0], found[0]


def _in_turn(first: Trigger, second: Trigger) -> Assignments:
    return first.assignments | replaced(
        second.assignments, {} if second.sees_old_values else first.assignments
    )


@dataclass(frozen=True, eq=False)
class Jump:
    """An event in terms of states. `times` are all its instants, if those are known."""

    title: str
    when: Condition | None
    times: frozenset[Fraction] | None
    priority: Expr | None
    persistent: bool
    changes: Assignments

    def may_meet(self, other: Jump) -> bool:
        return self.times is None or other.times is None or not self.times.isdisjoint(other.times)

    def may_make(self, condition: Condition, truth: bool) -> bool:
        """Whether it may turn the condition to this truth."""
        if self.changes.keys().isdisjoint(names(*condition.margins())):
            return False
        # Values that read states may have been taken before other jumps, so only numbers are put in.
        numbers = {key: value for key, value in self.changes.items() if value.is_number}
        return _truth(condition, numbers) in (None, truth)


def check_repeats(jumps: Sequence[Jump]) -> None:
    """Refuse a persistent event that SBML may fire twice at one instant, where ours fires once.

    While it waits, only those that go before it fire, and they must make its trigger false and true again.
    Any events may be due together, unless their known times differ.
    """
    ranks = [jump.priority or -FIRST for jump in jumps]
    for i, (waiting, rank) in enumerate(zip(jumps, ranks, strict=True)):
        if not (waiting.persistent and waiting.when):
            continue
        earlier = [
            jump
            for j, (jump, other) in enumerate(zip(jumps, ranks, strict=True))
            if j != i and not (rank.is_number and other.is_number and (other.value, -j) < (rank.value, -i))
        ]
        is_fixed = all(each.is_number for each in ranks)
        if _may_renew(earlier, waiting.when) and not (is_fixed and _is_idempotent(waiting, earlier)):
            raise InputError(
                f"In {waiting.title}: Events that fire before it may trigger it again before it has fired. "
                "Give it a higher priority, or make it not persistent."
            )


def _is_idempotent(jump: Jump, earlier: Sequence[Jump]) -> bool:
    """Whether firing again changes nothing. In between come only the earlier ones that it sets off."""
    read = names(*(value for key, value in jump.changes.items() if value is not name(key)))
    between = [jump]
    for cause in between:
        between += [b for b in earlier if b not in between and b.when and cause.may_make(b.when, True)]
    return all(each.changes.keys().isdisjoint(read) for each in (jump, *earlier)) and all(
        jump.changes.get(key, value) is value for each in between for key, value in each.changes.items()
    )


def _may_renew(jumps: Sequence[Jump], condition: Condition) -> bool:
    """Whether these may make a condition false and then true. A conjunction needs that of one part."""

    def may_repeat(jump: Jump) -> bool:
        when = jump.when
        return when is not None and any(each is not jump and each.may_make(when, True) for each in jumps)

    raising = [jump for jump in jumps if jump.may_make(condition, True)]
    for part in condition.parts if isinstance(condition, AllOf) and raising else [condition]:
        ups = [jump for jump in jumps if jump.may_make(part, True)] if raising else []
        downs = [jump for jump in jumps if jump.may_make(part, False)] if ups else []
        if any(may_repeat(up) if up is down else up.may_meet(down) for down in downs for up in ups):
            return True
    return False


def _truth(condition: Condition, values: Mapping[str, Expr]) -> bool | None:
    """None unless these values decide it."""
    if isinstance(condition, Comparison):
        (margin,) = substitute([condition.margin], values)
        return (margin.value > 0 if condition.strict else margin.value >= 0) if margin.is_number else None
    assert isinstance(condition, AllOf | AnyOf)
    deciding, truths = isinstance(condition, AnyOf), {_truth(part, values) for part in condition.parts}
    return deciding if deciding in truths else None if None in truths else not deciding
