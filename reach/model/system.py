"""Differential equations with disturbances, step inputs, modes and events."""

from __future__ import annotations

import graphlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from reach.errors import InputError, suggestion
from reach.expression import ZERO, Expr, Real, exact, expression, names, substitute, walk
from reach.expression.text import is_mode_test
from reach.model.events import Event
from reach.model.modes import MODE, Mode, ModeState, by_mode, mode_number, without_modes


class Range(NamedTuple):
    """A closed range with exact ends."""

    lo: Fraction
    hi: Fraction

    @classmethod
    def of(cls, pair: Any) -> Range:
        if isinstance(pair, str | Mapping) or not hasattr(pair, "__len__") or len(pair) != 2:
            raise InputError("A range has two numbers. Write [low, high].")
        lo, hi = map(exact, pair)
        if lo > hi:
            ends = f"{float(hi):g}, {float(lo):g}"
            raise InputError(f"The range is reversed. Put the smaller end first: [{ends}].")
        return cls(lo, hi)

    @property
    def middle(self) -> Fraction:
        return (self.lo + self.hi) / 2


@dataclass(frozen=True, init=False)
class Steps:
    """A step signal: each value holds from its time on.

    Args:
        times: Increasing.
        values: One for each time: a number, or an expression of constants.

    Examples:
        >>> pump = reach.System({"level": "flow"}, inputs={"flow": reach.Steps([0, 2], [1, 0])})
        >>> round(reach.flowpipe(pump, {"level": 0}, 5).bounds("level", 5)[1], 6)
        2.0
    """

    times: tuple[Fraction, ...]
    values: tuple[Expr, ...]

    def __init__(self, times: Iterable[Real], values: Iterable[Any]) -> None:
        object.__setattr__(self, "times", tuple(map(exact, times)))
        object.__setattr__(self, "values", tuple(map(expression, values)))
        if len(self.times) != len(self.values) or not self.times:
            raise InputError("A step signal needs one value for each time, and at least one.")
        if any(a >= b for a, b in itertools.pairwise(self.times)):
            raise InputError("The times of a step signal must increase.")
        if self.times[0] > 0:
            raise InputError("The step signal has no value at t = 0. Start its times with 0.")


@contextmanager
def entry(*where: str | int) -> Iterator[None]:
    """Mark the input errors raised inside as belonging to one entry of the problem."""
    try:
        yield
    except InputError as error:
        error.where = error.where or where
        raise


def resolved(definitions: Mapping[str, Expr], section: str) -> dict[str, Expr]:
    """Named expressions with their uses of each other written out."""
    if definitions.keys().isdisjoint(names(*definitions.values())):
        return dict(definitions)
    uses = {key: [n for n in names(value) if n in definitions] for key, value in definitions.items()}
    try:
        order = list(graphlib.TopologicalSorter(uses).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1]
        message = f"These refer to each other in a circle: {' -> '.join(cycle)}. Rewrite one of them."
        raise InputError(message, (section, cycle[0])) from None
    done: dict[str, Expr] = {}
    for key in order:
        (done[key],) = substitute([definitions[key]], {n: done[n] for n in uses[key]})
    return {key: done[key] for key in definitions}


class System:
    """The equations x' = f(t, x, inputs, disturbances, constants), with modes and jumps.

    Expressions may be text, numbers or SymPy. Every name that the system does not declare is a constant or
    parameter, to be given later.

    Args:
        dynamics: The derivative of each state. One that has none, but that an event sets or a mode moves, is
            otherwise constant.
        definitions: Named expressions. They are written out in `dynamics`, `events` and each other.
        disturbances: A range (low, high) for each: any measurable signal within it.
        inputs: Known step signals.
        events: Jumps, in the order in which those of one instant fire.
        modes: By name: a `Mode`, or a dict of its fields. They become one more state of `dynamics`, on which
            expressions and events depend.
        start_mode: Needed where there are modes.
        mode_states: For copies of a system: what the values of each such state mean. Leave it out.

    Attributes:
        states: Their names.

    Examples:
        >>> reach.System({"x": "v", "v": "-sin(x) + push"}, disturbances={"push": (-0.1, 0.1)}).states
        ['x', 'v']
    """

    def __init__(
        self,
        dynamics: Mapping[str, Any],
        definitions: Mapping[str, Any] | None = None,
        disturbances: Mapping[str, Any] | None = None,
        inputs: Mapping[str, Steps] | None = None,
        events: Sequence[Event] = (),
        modes: Mapping[str, Mode | Mapping[str, Any]] | None = None,
        start_mode: str | None = None,
        *,
        mode_states: Mapping[str, ModeState] | None = None,
    ) -> None:
        # Before definitions and modes are written out, for whoever overrides them or writes them to a file.
        self.as_given: dict[str, Any] = {"dynamics": dict(dynamics), "definitions": dict(definitions or {})}
        self.as_given["events"] = events = list(events)
        if modes:
            self.as_given |= {"modes": modes, "start_mode": start_mode}
        self.disturbances: dict[str, Range] = converted("disturbances", disturbances, Range.of)
        self.inputs = {str(key): signal for key, signal in (inputs or {}).items()}
        self.mode_states = dict(mode_states or {})
        self.definitions: dict[str, Expr] = converted("definitions", definitions, expression)
        self.dynamics: dict[str, Expr] = converted("dynamics", dynamics, expression)
        local: set[str] = set()
        if modes or start_mode is not None:
            local = self._lay_over(converted("modes", modes, _mode), start_mode)
        else:
            self.definitions = resolved(self.definitions, "definitions")
            self.dynamics = _substituted(self.dynamics, self.definitions)
        events = [without_modes(event, list(modes or ()), i) for i, event in enumerate(events)]
        self.events = _in_events(events, self.definitions | self.mode_tests)
        taken = {"t", "pi", *self.declared, *local}
        self.dynamics |= {key: ZERO for event in self.events for key in event.set if key not in taken}
        self._check(local)

    def _lay_over(self, modes: dict[str, Mode], start: str | None) -> set[str]:
        """Make dynamics and definitions depend on the mode. Returns what only some modes define."""
        if start is None:
            raise InputError(f'Say in which mode runs start: start_mode = "{next(iter(modes))}".', ("modes",))
        self.mode_states[MODE] = ModeState(tuple(modes), mode_number(start, list(modes), ("start_mode",)))
        still = dict.fromkeys(
            [*self.dynamics, *(key for mode in modes.values() for key in mode.dynamics)], ZERO
        )
        meanings, rates = [], []
        for key, mode in modes.items():
            try:
                meanings.append(resolved({**self.definitions, **mode.definitions}, "definitions"))
            except InputError as error:
                if error.where[-1] in mode.definitions:
                    error.where = ("modes", key, *error.where)
                raise
            rates.append(_substituted({**still, **self.dynamics, **mode.dynamics}, meanings[-1]))
        shared = [key for key in meanings[0] if all(key in table for table in meanings)]
        self.definitions = {key: by_mode([table[key] for table in meanings]) for key in shared}
        self.dynamics = {key: by_mode([table[key] for table in rates]) for key in still} | {MODE: ZERO}
        return {key for table in meanings for key in table} - set(shared)

    @property
    def mode_tests(self) -> dict[str, Expr]:
        """What each name `mode(NAME)` stands for."""
        return {k: v for state, modes in self.mode_states.items() for k, v in modes.tests(state).items()}

    @property
    def states(self) -> list[str]:
        return list(self.dynamics)

    @property
    def declared(self) -> dict[str, str]:
        """The section of each name that the system itself gives a meaning."""
        sections = ("dynamics", "definitions", "disturbances", "inputs")
        return {key: section for section in sections for key in getattr(self, section)}

    def entries(self) -> Iterator[tuple[tuple[str | int, ...], Expr]]:
        """Every expression, with the entry that holds it."""
        for section in "definitions", "dynamics":
            yield from (((section, key), value) for key, value in getattr(self, section).items())
        for key, signal in self.inputs.items():
            yield from ((("inputs", key), value) for value in signal.values)
        for i, event in enumerate(self.events):
            for where, value in event.entries():
                yield ("events", i, *where), value

    def substituted(self, values: Mapping[str, Expr]) -> System:
        """The same system with some constants or parameters replaced."""
        return self.replaced(
            dynamics=_substituted(self.dynamics, values),
            definitions=_substituted(self.definitions, values),
            inputs={key: Steps(s.times, substitute(s.values, values)) for key, s in self.inputs.items()},
            events=_in_events(self.events, values),
        )

    def replaced(self, **sections: Any) -> System:
        """The same system with some of its attributes in place of these. It keeps the names of its modes."""
        return System(**{k: v for k, v in vars(self).items() if k != "as_given"} | sections)

    def _check(self, local: set[str]) -> None:
        seen = {"t": "time", "pi": "the number pi"}
        for section in "dynamics", "definitions", "disturbances", "inputs":
            for key in getattr(self, section):
                if key in seen:
                    raise InputError(f"'{key}' is already taken by {seen[key]}. Rename it.", (section, key))
                seen[key] = f"[{section}]"
        if clash := local & seen.keys():
            raise InputError(f"'{min(clash)}' is already taken by {seen[min(clash)]}. Rename it.", ("modes",))
        declared = self.declared.keys() | {"t"}
        checked: set[Expr] = set()
        for where, value in self.entries():
            field = where[2] if where[0] == "events" else None
            if field == "set" and where[-1] not in self.dynamics:
                hint = suggestion(str(where[-1]), self.dynamics)
                raise InputError(f"An event can only set a state, and '{where[-1]}' is none.{hint}", where)
            if where[0] == "inputs" and not declared.isdisjoint(names(value)):
                raise InputError("An input's values may use constants and parameters only.", where)
            if field in ("at", "every") and not declared.isdisjoint(names(value)):
                message = "An event's times may use constants and parameters only. Use 'when' for the rest."
                raise InputError(message, where)
            # Entries share their definitions, and each node is looked at once.
            fresh = [node for node in walk([value], checked.__contains__) if node not in checked]
            checked.update(fresh)
            for node in fresh:
                if node.op in ("rate", "at"):
                    raise InputError(f"{node.op}() belongs in a requirement, not in the model.", where)
                if node.op == "name" and node.value in local:
                    message = f"Only some modes define '{node}'. Give it a value in [definitions] too."
                    raise InputError(message, where)
                if is_mode_test(node):
                    hint = suggestion(node.value, self.mode_tests)
                    raise InputError(f"{node} names no mode of this system.{hint}", where)


def _mode(source: Mode | Mapping[str, Any]) -> Mode:
    fields = source._asdict() if isinstance(source, Mode) else source
    if not isinstance(fields, Mapping) or fields.keys() - set(Mode._fields):
        raise InputError("A mode has 'dynamics' and 'definitions', and nothing else.")
    return Mode(*({str(k): expression(v) for k, v in fields.get(key, {}).items()} for key in Mode._fields))


def _substituted(entries: Mapping[str, Expr], values: Mapping[str, Expr]) -> dict[str, Expr]:
    return dict(zip(entries, substitute(entries.values(), values), strict=True))


def _in_events(events: Iterable[Event], values: Mapping[str, Expr]) -> tuple[Event, ...]:
    result = []
    for i, event in enumerate(events):
        with entry("events", i):
            result.append(event.rewritten(lambda roots: substitute(roots, values)) if values else event)
    return tuple(result)


def converted(section: str, entries: Mapping[str, Any] | None, convert: Any) -> dict[str, Any]:
    """Convert each value of a section, so that an error names its entry."""
    result = {}
    for key, value in (entries or {}).items():
        with entry(section, str(key)):
            result[str(key)] = convert(value)
    return result
