"""When SBML events fire. Those whose triggers depend on time alone become jumps at known instants."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any

from reach.errors import InputError
from reach.expression import ONE, TIME, ZERO, Expr, apply, names, number, substitute, walk
from synth.sbml.algebra import at_least, choose, linear, negation
from synth.sbml.elements import Trigger, inside

Assignments = dict[str, Expr]
WriteOut = Callable[[Iterable[Expr]], list[Expr]]


class NotTimed(InputError):
    """The instants of an event are not known beforehand. Unless it has a delay, it can be a guard instead."""


def timing(trigger: Trigger) -> list[Expr]:
    """The expressions that decide when it fires."""
    return [trigger.condition, trigger.delay, trigger.priority or ZERO]


def deciding(trigger: Trigger) -> list[Expr]:
    """Its `timing`, and the sides of its comparisons."""
    return [*timing(trigger), *(side for c in trigger.when.comparisons() for side in (c.small, c.large))]


def rewritten(trigger: Trigger, new: Mapping[Expr, Expr]) -> Trigger:
    """The event with something new for each expression that is `deciding`."""
    return replace(
        trigger,
        condition=new[trigger.condition],
        when=trigger.when.rewritten(lambda sides: [new[side] for side in sides]),
        delay=new[trigger.delay],
        priority=trigger.priority and new[trigger.priority],
    )


def guard(trigger: Trigger, persistent: bool) -> dict[str, Any] | None:
    """The fields of an `Event` that fires when this one, which has no delay, does. None if that is never."""
    if set(names(trigger.condition)) <= {"t"}:
        with suppress(NotTimed):
            times = firings(trigger, trigger.condition, Fraction(0))
            return {"at": times} if times else None
    return {"when": trigger.when, "already_true": trigger.already_true, "persistent": persistent}


def jumps(
    triggers: Sequence[Trigger], known: Mapping[str, Expr], written_out: WriteOut, is_watched: bool = False
) -> dict[Fraction, Assignments]:
    """All that happens at each instant, in terms of the values before it. `known` fixes the timings.

    If it `is_watched`, other events read the values between two jumps of an instant.
    """
    due: dict[Fraction, list[Trigger]] = {}
    for trigger in triggers:
        with inside(trigger.title):
            condition, delay, priority = substitute(timing(trigger), known)
            if not delay.is_number or delay.value < 0:
                raise InputError("The delay of an event must be a fixed number, 0 or more.")
            for fired in firings(trigger, condition, delay.value):
                time = fired + delay.value
                seen = number(fired if trigger.sees_old_values else time)
                values = substitute(trigger.assignments.values(), {"t": seen})
                rank = trigger.priority and substitute([priority], {"t": number(time)})[0]
                assignments = dict(zip(trigger.assignments, values, strict=True))
                due.setdefault(time, []).append(replace(trigger, priority=rank, assignments=assignments))
    if is_watched and any(len(together) > 1 for together in due.values()):
        raise NotTimed("Simultaneous events cannot be joined.")
    return {time: _composed(due[time], time, written_out) for time in sorted(due)}


def firings(trigger: Trigger, condition: Expr, delay: Fraction) -> list[Fraction]:
    """The instants at which the condition turns true: `time > 5` counts from 5 itself."""
    edges = sorted({Fraction(0), *(time for time in _thresholds(condition) if time > 0)})
    fired: list[Fraction] = []
    was = trigger.already_true
    for time, following in itertools.pairwise([*edges, edges[-1] + 1]):
        for probe in time, (time + following) / 2:
            (value,) = substitute([condition], {"t": number(probe)})
            if not value.is_number:
                raise _inexact()
            if value is not ZERO and not was:
                fired.append(time)
            if value is ZERO and was and not trigger.persistent:
                fired = [start for start in fired if start + delay <= time]
            was = value is not ZERO
    return fired


def _thresholds(condition: Expr) -> list[Fraction]:
    """Every instant at which the condition can change."""
    times = []
    for node in walk([choose(condition, ONE, ZERO)]):
        if node.op == "where":
            test = node.args[0]
            # `choose` asks whether a number is 0 as -abs(number) >= 0.
            is_zero_test = test.op == "neg" and test.args[0].op == "abs"
            terms = linear(test.args[0].args[0] if is_zero_test else test)
            if terms.keys() - {ONE} == {TIME}:
                times.append(-terms.get(ONE, Fraction(0)) / terms[TIME])
            elif not all(map(_is_stepwise, terms)):
                raise _inexact()
    return times


def _is_stepwise(node: Expr) -> bool:
    """Whether it only picks among numbers, and so changes only where one of its own tests does."""
    stepwise: dict[Expr, bool] = {}
    for part in walk([node]):
        stepwise[part] = part.is_number or (part.op == "where" and all(map(stepwise.get, part.args[1:])))
    return stepwise[node]


def _inexact() -> InputError:
    return NotTimed(
        "It has a delay, and the instants of its trigger are not exact numbers. Compare time with fixed "
        "values, as in time >= 10."
    )


def _composed(together: list[Trigger], time: Fraction, written_out: WriteOut) -> Assignments:
    if len(together) == 1:
        return together[0].assignments
    ranks = [t.priority.value if t.priority and t.priority.is_number else None for t in together]
    for (a, first), (b, second) in itertools.permutations(zip(together, ranks, strict=True), 2):
        if resized := b.sizes & a.assignments.keys():
            raise NotTimed(
                f"At t = {float(time):g}, {a.title} changes '{min(resized)}' while {b.title} sets a "
                "concentration that depends on it. Join them into one event."
            )
        reads = () if b.sees_old_values else names(*written_out(b.assignments.values()))
        clashes = [k for k, v in a.assignments.items() if k in reads or b.assignments.get(k, v) is not v]
        if clashes and (first is None or second is None or first == second):
            raise InputError(
                f"The order of {a.title} and {b.title} at t = {float(time):g} decides '{clashes[0]}', and "
                "SBML leaves it open. Give them different priorities."
            )
    done: Assignments = {}
    for _, trigger in sorted(zip(ranks, together, strict=True), key=lambda pair: -(pair[0] or 0)):
        values = list(trigger.assignments.values())
        if not trigger.sees_old_values:
            values = substitute(written_out(values), done)
        done |= zip(trigger.assignments, values, strict=True)
    return done


def threshold(trigger: Trigger) -> tuple[Expr, Expr] | None:
    """For a plain `time >= T` or `time > T`: the instant at which it fires, and whether it fires at all."""
    condition = trigger.condition
    if trigger.delay is not ZERO or trigger.priority or condition.op != "where":
        return None
    instant = next((a for a in condition.args[0].args if a is not TIME), TIME)
    if "t" in names(instant):
        return None
    if condition is at_least(TIME, instant):
        comes = negation(at_least(ZERO, instant))
    elif condition is negation(at_least(instant, TIME)):
        comes = at_least(instant, ZERO)
    else:
        return None
    return (instant, comes) if trigger.already_true else (apply("max", instant, ZERO), ONE)


def latest(first: Expr, settings: Sequence[tuple[Expr, Expr, Expr]]) -> Expr:
    """The value of the latest setting (instant, whether it fires, value), in any order of the instants."""
    result = first
    for i, (instant, comes, value) in enumerate(settings):
        chosen = value
        for other, other_comes, _ in settings[:i]:
            overtaken = choose(other_comes, choose(at_least(TIME, other), result, chosen), chosen)
            chosen = choose(at_least(instant, other), chosen, overtaken)
        result = choose(comes, choose(at_least(TIME, instant), chosen, result), result)
    return result
