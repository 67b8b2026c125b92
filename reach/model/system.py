"""Differential equations with disturbances, step inputs and jumps at known times."""

from __future__ import annotations

import graphlib
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from reach.errors import InputError, suggestion
from reach.expression import Expr, Real, exact, expression, names, substitute, walk

MAX_JUMPS = 1_000_000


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
    """A step signal: each value holds from its time on. Values are numbers or expressions of constants."""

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


@dataclass(frozen=True, init=False)
class Event:
    """A jump `at` given times, or at 0, `every`, 2*`every`... The right-hand sides see the old values."""

    set: dict[str, Expr]
    at: tuple[Fraction, ...]
    every: Fraction | None

    def __init__(self, set: Mapping[str, Any], at: Iterable[Real] = (), every: Real | None = None) -> None:
        object.__setattr__(self, "set", {key: expression(value) for key, value in set.items()})
        object.__setattr__(self, "at", tuple(sorted({exact(time) for time in at})))
        object.__setattr__(self, "every", None if every is None else exact(every))
        if bool(self.at) == (self.every is not None):
            raise InputError("An event needs either 'at', a list of times, or 'every', a period.")
        if self.every is not None and self.every <= 0:
            raise InputError("The period 'every' must be above 0.")

    def times(self, start: Fraction, end: Fraction) -> list[Fraction]:
        """The instants in [start, end] at which it fires."""
        if self.every is None:
            return [time for time in self.at if start <= time <= end]
        count = math.floor(end / self.every) + 1
        if count > MAX_JUMPS:
            raise InputError(f"An event fires over {MAX_JUMPS:,} times. Lengthen its period.", ("events",))
        return [i * self.every for i in range(count)]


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
    """x' = f(t, x, inputs, disturbances, constants), with jumps.

    Expressions may be text, numbers or SymPy. Definitions are written out in `dynamics`, `events` and each
    other. Every name that the system does not declare is a constant or parameter, to be given later.
    """

    def __init__(
        self,
        dynamics: Mapping[str, Any],
        definitions: Mapping[str, Any] | None = None,
        disturbances: Mapping[str, Any] | None = None,
        inputs: Mapping[str, Steps] | None = None,
        events: Sequence[Event] = (),
    ) -> None:
        self.disturbances: dict[str, Range] = converted("disturbances", disturbances, Range.of)
        self.inputs = dict(inputs or {})
        self.definitions = resolved(converted("definitions", definitions, expression), "definitions")
        self.dynamics = self._written_out(converted("dynamics", dynamics, expression))
        self.events = tuple(Event(self._written_out(e.set), e.at, e.every) for e in events)
        self._check()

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
            yield from ((("events", i, "set", key), value) for key, value in event.set.items())

    def substituted(self, values: Mapping[str, Expr]) -> System:
        """The same system with some constants or parameters replaced."""

        def table(entries: Mapping[str, Expr]) -> dict[str, Expr]:
            return dict(zip(entries, substitute(entries.values(), values), strict=True))

        inputs = {key: Steps(s.times, substitute(s.values, values)) for key, s in self.inputs.items()}
        events = [Event(table(event.set), event.at, event.every) for event in self.events]
        return System(table(self.dynamics), table(self.definitions), self.disturbances, inputs, events)

    def _written_out(self, entries: Mapping[str, Expr]) -> dict[str, Expr]:
        return dict(zip(entries, substitute(entries.values(), self.definitions), strict=True))

    def _check(self) -> None:
        seen = {"t": "time", "pi": "the number pi"}
        for section in "dynamics", "definitions", "disturbances", "inputs":
            for key in getattr(self, section):
                if key in seen:
                    raise InputError(f"'{key}' is already taken by {seen[key]}. Rename it.", (section, key))
                seen[key] = f"[{section}]"
        moving, declared = self.dynamics.keys() | self.disturbances.keys(), self.declared.keys() | {"t"}
        checked: set[Expr] = set()
        for where, value in self.entries():
            if where[0] == "events" and where[-1] not in self.dynamics:
                hint = suggestion(str(where[-1]), self.dynamics)
                raise InputError(f"An event can only set a state, and '{where[-1]}' is none.{hint}", where)
            if where[0] == "inputs" and not declared.isdisjoint(names(value)):
                raise InputError("An input's values may use constants and parameters only.", where)
            # Entries share their definitions, and each node is looked at once.
            fresh = [node for node in walk([value], checked.__contains__) if node not in checked]
            checked.update(fresh)
            for node in fresh:
                if node.op in ("rate", "at"):
                    raise InputError(f"{node.op}() belongs in a requirement, not in the model.", where)
                if node.op in ("floor", "where") and not moving.isdisjoint(names(node.args[0])):
                    raise InputError(
                        f"{node.op}() may switch on time and constants, but not on a state or disturbance. "
                        "Use min, max or a steep tanh instead.",
                        where,
                    )


def converted(section: str, entries: Mapping[str, Any] | None, convert: Any) -> dict[str, Any]:
    """Convert each value of a section, so that an error names its entry."""
    result = {}
    for key, value in (entries or {}).items():
        with entry(section, str(key)):
            result[str(key)] = convert(value)
    return result
