"""What solvers see of an ensemble: dynamics, starts, and one ordered list of transitions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

from reach.errors import InputError
from reach.expression import TIME, ZERO, Expr, apply, evaluate, expression, name, names, walk
from reach.expression.conditions import AllOf, Comparison
from reach.expression.functions import SWITCHES
from reach.model.events import FIRST, Event, Transition
from reach.model.system import Range, System


@dataclass(frozen=True)
class Equations:
    """The states are the system's (the mode among them), its inputs, and a count for each uncertain period.

    Inputs stand still between their transitions, which come first in the list. `start` may use uncertain
    constants, parameters and, for a state that starts in a range, its name. See `Transition` for the rules.
    """

    dynamics: dict[str, Expr]
    start: dict[str, Expr]
    transitions: tuple[Transition, ...]
    disturbances: dict[str, Range]

    def schedule(self, start: Fraction, end: Fraction) -> list[tuple[Fraction, int]]:
        """The (time, index of the transition) of each timed jump in [start, end], in their order."""
        return sorted((time, i) for i, jump in enumerate(self.transitions) for time in jump.times(start, end))

    @cached_property
    def discrete(self) -> list[str]:
        """The states that hold an integer which follows from the jumps that have fired: modes and counters.

        Each has the derivative 0 and a literal start. Its resets read only such states, and fold to an
        integer when their values are substituted.
        """
        kept = [key for key, rate in self.dynamics.items() if rate is ZERO and self.start[key].is_integer]
        resets = [(k, value) for jump in self.transitions for k, value in jump.set.items() if k in kept]
        while True:
            whole = _whole([value for _, value in resets], set(kept))
            lost = {key for (key, _), is_whole in zip(resets, whole, strict=True) if not is_whole}
            if lost.isdisjoint(kept):
                return kept
            kept = [key for key in kept if key not in lost]

    @cached_property
    def is_hybrid(self) -> bool:
        """Whether it has a guard, or a `where`, `sign` or `floor` whose instants depend on the run's path.

        Switches on time, constants, inputs and discrete states do not count.
        """
        if any(jump.condition or jump.priority or jump.values_from_trigger for jump in self.transitions):
            return True
        inputs = {key for jump in self.transitions if jump.event is None for key in jump.set}
        assigned = {key for jump in self.transitions for key in jump.set}
        moving = {key for key, rate in self.dynamics.items() if rate is not ZERO or key in assigned}
        moving = (moving - inputs - set(self.discrete)) | self.disturbances.keys()
        roots = [*self.dynamics.values(), *(v for jump in self.transitions for v in jump.set.values())]
        return not moving.isdisjoint(names(*(node.args[0] for node in walk(roots) if node.op in SWITCHES)))


def _whole(roots: list[Expr], states: set[str]) -> list[bool]:
    """Whether each root folds to an integer literal when these states are given integers."""

    def visit(node: Expr, *operands: tuple[bool, bool]) -> tuple[bool, bool]:
        """Whether it folds to a rational, and whether that is an integer."""
        if not operands:
            return node.is_number or node.value in states, node.is_integer or node.value in states
        rational = all(folds for folds, _ in operands) and node.op in _FOLDING
        counted = operands[1:] if node.op == "where" else () if node.op in SWITCHES else operands
        return rational, rational and node.op != "div" and all(whole for _, whole in counted)

    return [whole for _, whole in evaluate(roots, visit)]


_FOLDING = {"add", "sub", "mul", "div", "neg", "abs", "min", "max", *SWITCHES}


def lowered(
    system: System, starts: Mapping[str, Expr], uncertain: Mapping[str, Range], begin: Fraction
) -> Equations:
    """The equations of runs that begin at that time."""
    start = dict(starts)
    switches: dict[tuple[str, Expr], list[Fraction]] = {}
    for key, signal in system.inputs.items():
        start[key] = signal.values[0]
        for time, value in zip(signal.times, signal.values, strict=True):
            if time <= begin:
                start[key] = value
            else:
                switches.setdefault((key, value), []).append(time)
    inputs = [Transition({key: value}, None, tuple(times)) for (key, value), times in switches.items()]
    jumps = [j for i, event in enumerate(system.events) for j in _transitions(event, i, uncertain, begin)]
    if all(jump.priority is None or jump.priority.is_number for jump in jumps):
        jumps.sort(key=lambda jump: -jump.priority.value if jump.priority else math.inf)
        jumps = [replace(jump, priority=None) if jump.priority else jump for jump in jumps]
    samplings = [i for i, event in enumerate(system.events) if event.samples]
    if samplings:
        first = FIRST if any(jump.priority for jump in jumps) else None
        others = [jump for jump in jumps if jump.event not in samplings]
        jumps = [replace(jump, priority=first) for jump in jumps if jump.event in samplings] + others
    start |= {_count(i): ZERO for i, event in enumerate(system.events) if isinstance(event.every, Expr)}
    dynamics = {key: system.dynamics.get(key, ZERO) for key in start}
    return Equations(dynamics, start, (*inputs, *jumps), system.disturbances)


def _count(place: int) -> str:
    return f"(firings of event {place + 1})"


def _transitions(
    event: Event, place: int, uncertain: Mapping[str, Range], begin: Fraction
) -> Iterator[Transition]:
    """Times that are not literals become guards on t, which fire exactly as the same times would."""
    plain = Transition(
        event.set, place, priority=event.priority, values_from_trigger=event.values_from_trigger
    )
    if event.samples and begin < 0:
        if not isinstance(event.every, Fraction):
            raise InputError("With [prepare], a network's period 'every' must be a fixed number.")
        earlier = replace(plain, every=event.every).times(Fraction(0), -begin)[1:]
        yield replace(plain, at=tuple(sorted({begin, *(-time for time in earlier)})))
    if event.when:
        yield replace(
            plain, condition=event.when, persistent=event.persistent, already_true=event.already_true
        )
    elif isinstance(event.every, Expr):
        count, period = name(_count(place)), event.every
        parts = [Comparison(count * period, TIME)]
        if period.op != "name" or period.value not in uncertain:
            parts.append(
                Comparison(ZERO, 1 / apply("sqrt", period))
            )  # undefined unless the period is positive
        elif uncertain[period.value].lo <= 0:
            message = f"The period 'every' must be above 0. Raise the lower end of '{period}'."
            raise InputError(message, ("events", place, "every"))
        yield replace(plain, set=event.set | {count.value: count + 1}, condition=AllOf.of(*parts))
    elif event.every is not None:
        yield replace(plain, every=event.every)
    if literal := tuple(time for time in event.at if isinstance(time, Fraction) and time >= 0):
        yield replace(plain, at=literal)
    for i, time in enumerate(event.at):
        if isinstance(time, Expr):
            # A time that is listed twice fires once, and one before 0 does not fire.
            distinct = [Comparison(ZERO, abs(time - expression(other)), True) for other in event.at[:i]]
            past = time.op != "name" or time.value not in uncertain or uncertain[time.value].lo < 0
            comes = [Comparison(ZERO, time)] * past
            yield replace(plain, condition=AllOf.of(Comparison(time, TIME), *comes, *distinct))
