"""Bounds for all time, from a set that the flow maps into itself.

Let the model be the same from `start` on as from `start + period` on, and let S be a union of boxes of a
grid. If every run from S is in S again after one period, then a run that is in S at `start` is in S after
each whole period. So it exists for ever, and stays within the tubes of that one period.
"""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from reach.arithmetic.interval import UNDEFINED, Interval
from reach.core.cells import Cell
from reach.core.outputs import Outputs
from reach.core.windows import over_window
from reach.deadline import Deadline
from reach.expression import ZERO, Expr, name, names, substitute, walk
from reach.expression.conditions import AllOf, Comparison
from reach.integration.integrate import integrate
from reach.integration.settings import Settings
from reach.model.ensemble import Ensemble
from reach.model.events import MAX_JUMPS, Event, Transition
from reach.model.prepared import Model
from reach.model.system import Range, Steps

MAX_BOXES = 20_000
Index = tuple[int, ...]


class Axis(NamedTuple):
    """`count` equal ranges from `lo` to `hi`. With `whole`, they are the integers between those instead."""

    lo: Fraction
    hi: Fraction
    parts: int
    whole: bool = False

    def piece(self, i: int) -> Range:
        width = (self.hi - self.lo) / self.parts
        return (
            Range(self.lo + i, self.lo + i)
            if self.whole
            else Range(self.lo + i * width, self.lo + (i + 1) * width)
        )

    def covering(self, lo: float, hi: float) -> range | None:
        """The pieces that together hold [lo, hi], if they do."""
        if not -math.inf < lo <= hi < math.inf:
            return None
        first, last = Fraction(lo) - self.lo, Fraction(hi) - self.lo
        if self.whole:
            found = range(math.ceil(first), math.floor(last) + 1)
        else:
            per_unit = self.parts / (self.hi - self.lo)
            start = min(math.floor(first * per_unit), self.parts - 1)
            found = range(start, max(math.ceil(last * per_unit), start + 1))
        return found if 0 <= found.start < found.stop <= self.parts else None


@dataclass(frozen=True)
class Candidate:
    """Any candidate is sound. Without `boxes`, it only says how far runs are enclosed."""

    start: Fraction
    period: Fraction = Fraction(0)
    axes: dict[str, Axis] = field(default_factory=dict)
    boxes: frozenset[Index] = frozenset()
    settings: Settings = field(default_factory=Settings)

    def covering(self, states: Interval) -> set[Index] | None:
        """The boxes of the grid that hold these bounds on the axes' states, if it reaches that far."""
        spans = [
            axis.covering(lo, hi)
            for axis, lo, hi in zip(self.axes.values(), states.lo, states.hi, strict=True)
        ]
        found = [span for span in spans if span is not None]
        if len(found) < len(spans) or math.prod(map(len, found)) > MAX_BOXES:
            return None
        return set(itertools.product(*found))

    def holds(self, states: Interval) -> bool:
        return (found := self.covering(states)) is not None and found <= self.boxes


def moving_states(ensemble: Ensemble) -> list[str]:
    """Those that need an axis. The others keep their start."""
    assigned = {key for event in ensemble.system.events for key in event.set}
    return [key for key, rate in ensemble.system.dynamics.items() if rate is not ZERO or key in assigned]


def periods(ensemble: Ensemble) -> list[Fraction]:
    return [event.every for event in ensemble.system.events if isinstance(event.every, Fraction)]


def last_change(ensemble: Ensemble) -> Fraction:
    """The last time of an input's step or of a listed jump."""
    return max([Fraction(0), *(time for jump in ensemble.equations.transitions for time in jump.at)])


def obstacle(ensemble: Ensemble, roots: Sequence[Expr]) -> str | None:
    """Why the future of a run, and of these expressions, may depend on more than its state."""
    equations, moving = ensemble.equations, set(moving_states(ensemble))
    read = [*roots, *(value for _, value in ensemble.system.entries())]
    read += [
        margin for jump in equations.transitions if jump.condition for margin in jump.condition.margins()
    ]
    if "t" in names(*read) or any(node.op == "at" for node in walk(roots)):
        return "the model or a requirement reads the time"
    if not all(_disarms_itself(jump) for jump in equations.transitions if jump.condition):
        return "an event with a condition stays in its mode"
    starts = [
        value for key, value in ensemble.initial.items() if key not in moving and isinstance(value, Expr)
    ]
    return "a state that stands still starts from one that moves" if moving & set(names(*starts)) else None


def _disarms_itself(jump: Transition) -> bool:
    """Then its condition is false after the jumps of every instant, as it counts at a start."""
    parts = jump.condition.parts if isinstance(jump.condition, AllOf) else [jump.condition]
    after = substitute([part.margin for part in parts if isinstance(part, Comparison)], jump.set)
    return not (jump.already_true or jump.persistent) and any(x.is_number and x.value < 0 for x in after)


def _events_after_the_start(ensemble: Ensemble, end: Fraction) -> list[Event]:
    """The periodic ones at their times in (0, end], and the guarded ones, in the order in which they fire."""
    events = []
    for jump in ensemble.equations.transitions:
        if jump.event is not None and not jump.at:
            times = [i * jump.every for i in range(1, end // jump.every + 1)] if jump.every else []
            # The order and the priority already put samplings first.
            fields = {"every": None, "at": times, "samples": False, "priority": jump.priority}
            events.append(ensemble.system.events[jump.event].replaced(**fields))
    return events


class Image(NamedTuple):
    """Where the runs from one box are after a period, and the bounds on the expressions meanwhile."""

    states: Interval
    bounds: Interval
    work: float
    is_complete: bool


class PeriodMap:
    """One period of an ensemble's runs, from the boxes of a candidate's grid. `limits` hold on every run."""

    def __init__(
        self, ensemble: Ensemble, roots: Sequence[Expr], limits: dict[str, Interval], candidate: Candidate
    ) -> None:
        self.ensemble, self.roots, self.candidate = ensemble, list(roots), candidate
        self.limits = Interval.stack(limits[key] for key in candidate.axes)
        start, period, discrete = candidate.start, candidate.period, ensemble.equations.discrete
        self.is_valid = (
            obstacle(ensemble, roots) is None
            and start >= last_change(ensemble)
            and period > 0
            and not any(time % every for every in periods(ensemble) for time in (start, period))
            and all(period / every <= MAX_JUMPS for every in periods(ensemble))
            and list(candidate.axes) == moving_states(ensemble)
            and all(
                axis.lo < axis.hi and axis.parts > 0 for axis in candidate.axes.values() if not axis.whole
            )
            and all(key in discrete and x.lo.denominator == 1 for key, x in candidate.axes.items() if x.whole)
        )
        self._outputs: dict[tuple, Outputs] = {}
        self._starts = {key: Range(axis.lo, axis.hi) for key, axis in candidate.axes.items()}
        self._constants: Cell = {}

    def within(self, candidate: Candidate, cell: Cell) -> PeriodMap:
        """For axes that lie within ours, and for the constants and standing states of one cell alone."""
        narrower = copy.copy(self)
        narrower.candidate, narrower._constants = candidate, cell
        return narrower

    def cell(self, box: Index) -> dict[str, Range]:
        axes = self.candidate.axes.items()
        return {**self._constants, **{key: axis.piece(i) for (key, axis), i in zip(axes, box, strict=True)}}

    def integers(self, box: Index) -> dict[str, Fraction]:
        return {key: self.cell(box)[key].lo for key, axis in self.candidate.axes.items() if axis.whole}

    def image(self, box: Index, deadline: Deadline | None = None) -> Image:
        candidate, count = self.candidate, len(self.roots)
        cell, outputs, end = self.cell(box), self._from(self.integers(box)), candidate.period
        tube = integrate(outputs, outputs.model.ensemble.ranges | cell, candidate.settings, end, deadline)
        final, during = (over_window(outputs, [tube], first, end, False) for first in (end, Fraction(0)))
        return Image(final[count:].meet(self.limits), during[:count], tube.work, not tube.failure)

    def bounds(self) -> Interval:
        """On each expression, for ever, once a run is in the candidate's boxes. NaN unless that is proved."""
        found: list[Interval] = []
        for box in sorted(self.candidate.boxes) if self.is_valid else ():
            inside = all(
                0 <= i < axis.parts for axis, i in zip(self.candidate.axes.values(), box, strict=True)
            )
            if not (inside and self.candidate.holds((image := self.image(box)).states)):
                found = []
                break
            found.append(image.bounds)
        every = Interval.stack(found or [Interval.stack([UNDEFINED] * len(self.roots))])
        return Interval(np.min(every.lo, 0), np.max(every.hi, 0))

    def restarted(self, integers: dict[str, Fraction], length: Fraction) -> Ensemble:
        """The runs from `start` on, with that time as 0, and the jumps of that instant already made."""
        old = self.ensemble
        inputs = {key: Steps([0], steps.values[-1:]) for key, steps in old.system.inputs.items()}
        system = old.system.replaced(inputs=inputs, events=_events_after_the_start(old, length))
        return Ensemble(system, old.initial | self._starts | integers, old.fixed | old.uncertain)

    def _from(self, integers: dict[str, Fraction]) -> Outputs:
        if (key := tuple(integers.values())) not in self._outputs:
            roots = [*self.roots, *map(name, self._starts)]
            self._outputs[key] = Outputs(Model(self.restarted(integers, self.candidate.period), roots), roots)
        return self._outputs[key]
