"""The one loop that paves boxes of parameters: always halve the open box that its goal finds most urgent.

Nothing here is trusted. It only decides what to ask of `stlset.core.paving`.
"""

from __future__ import annotations

import heapq
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np

from reach.core.cells import Cell, Node
from reach.deadline import Deadline
from reach.integration.settings import Settings
from reach.model.ensemble import Run
from reach.model.system import Range
from reach.pool import spread
from reach.search import strategy
from stlset.core.paving import Fails, Holds, Paving
from stlset.core.task import Attempt, Task
from stlset.outcome import Verdict
from stlset.search.falsify import falsify
from stlset.search.reading import Reading, read
from stlset.search.witnesses import guess

_READING, _FALSIFYING = 0.002, 0.05  # the work around one attempt, and of one search for bad runs
_MOST_WORK = 4.0  # of one attempt
_MOST_PARTS = 32  # open cells of the remaining ranges, on one box
_IDLE = 0.1  # by which a cut that did not help lowers the merit of the next across the same range
_MOST_FALSIFIED = 3  # runs that are tried after one search


class Suspect(NamedTuple):
    """A run of a claim's remaining ranges that may fail throughout a box."""

    claim: int
    run: Run


@dataclass(eq=False)
class Box:
    """A leaf of the paving. Its halves inherit the `suspect` that did worst, and the `falsified` runs.

    `guide` is the reading of all runs that kept it open, and `alone` that of the suspect, best last.
    """

    node: Node[Holds | Fails]
    depth: int = 0
    suspect: Suspect | None = None
    falsified: dict[tuple[int, str], Run] = field(default_factory=dict)  # by claim and requirement
    by_boxes: bool = True  # until that method falls behind
    guide: tuple[int, Node, Reading] | None = None
    alone: list[Reading] = field(default_factory=list)
    last_cut: tuple[str, float] | None = None  # across what, and how far the sets had come before it
    idle_cuts: tuple[str, ...] = ()  # on the way to it, that brought lost sets no further

    @property
    def upper(self) -> float:
        """No parameters in it have a larger margin."""
        return self.alone[-1].least[1] if self.alone else math.inf

    @property
    def looks_bad(self) -> bool:
        return bool(self.alone) and any(not lo + hi > 0 for lo, hi in self.alone[-1].bounds.values())


Queue = list[tuple[float, int, Box]]  # a heap of open boxes, by their negated urgency


class Goal(ABC):
    """What a paving is for. Unless it `needs_proofs`, boxes are only refuted."""

    needs_proofs: bool
    precision: float

    @abstractmethod
    def measure(self, key: str, span: Range) -> float:
        """The share of a parameter's whole range that this is, or 0 if it is not worth halving."""

    @abstractmethod
    def middle(self, key: str, span: Range) -> Fraction: ...

    @abstractmethod
    def urgency(self, box: Box) -> float: ...

    @abstractmethod
    def note(self, box: Box, verdict: Verdict) -> None:
        """A box is decided. With UNKNOWN it is given up, or no run was found that fails at its middle."""

    @abstractmethod
    def wants_falsifier(self, box: Box) -> bool: ...

    @abstractmethod
    def take(self, queue: Queue, work: float) -> list[Box]:
        """Pop the boxes to refine next. None ends the paving."""

    @abstractmethod
    def state(self, queue: Queue) -> str: ...


def pave(paving: Paving, goal: Goal, deadline: Deadline, progress: Callable[[str], None] | None) -> float:
    """Refine until the goal is content. Returns the work that it took."""
    paver, order = _Paver(paving, goal, deadline), itertools.count()
    queue: Queue = []
    batch = [Box(paving.root)]
    while True:
        paver.examine(batch)
        for box in batch:
            if (verdict := paving.verdict(box.node)) == Verdict.UNKNOWN:
                heapq.heappush(queue, (-goal.urgency(box), next(order), box))
            else:
                goal.note(box, verdict)
        if progress:
            progress(goal.state(queue))
        if deadline.passed or not (taken := goal.take(queue, paver.work)):
            return paver.work
        batch = [part for box in taken for part in paver.refined(box)]


class _Paver:
    def __init__(self, paving: Paving, goal: Goal, deadline: Deadline) -> None:
        self.paving, self.goal, self.deadline, self.work = paving, goal, deadline, 0.0
        self.side = "both" if goal.needs_proofs else "upper"
        self.methods = list(map(self._method, paving.tasks))
        self.corners = cache(self._corners)

    def examine(self, boxes: Sequence[Box]) -> None:
        """Bound all runs on each box if proofs are needed, and then the runs that look worst."""
        if self.goal.needs_proofs:
            self._bound_all_runs(boxes)
            boxes = [box for box in boxes if box.guide]
        self._refute([(box, self._suspects(box)) for box in boxes if self._is_open(box)])

    def refined(self, box: Box) -> list[Box]:
        """Its halves. Or itself, with a cell of the remaining ranges halved, if those blur its bounds."""
        if self.goal.wants_falsifier(box):
            self._falsify(box)
        key = self._cut(box) if self._is_open(box) else None
        if key is None:
            self.goal.note(box, self.paving.verdict(box.node))
            return []
        if key not in box.node.cell and box.guide:
            if not (part := box.guide[1]).parts:
                part.split(key, part.cell[key].middle)
            return [box]
        halves = box.node.split(key, self.goal.middle(key, box.node.cell[key]))
        return [
            replace(box, node=half, depth=box.depth + 1, falsified=dict(box.falsified), guide=None, alone=[])
            for half in halves
        ]

    def _is_open(self, box: Box) -> bool:
        return not any(isinstance(x, Fails) for x in box.node.evidence)

    def _middle(self, cell: Cell) -> dict[str, Fraction]:
        own = self.paving.root.cell
        return {key: self.goal.middle(key, span) if key in own else span.middle for key, span in cell.items()}

    def _method(self, task: Task) -> Settings:
        """The first that encloses the runs near the middle."""
        first, middle = strategy.first_sets(task.outputs, task.end), self._middle(task.ranges)
        small = {
            key: Range(*(middle[key] + (end - middle[key]) / 256 for end in span))
            for key, span in task.ranges.items()
        }
        stiff = [strategy.LINEAR, strategy.first_implicit(task.model)]
        is_small = len(task.model.states) <= strategy.MOST_DENSE_STATES
        for settings in [first, *stiff * (is_small and strategy.suits_clocks(task.model))]:
            (reading,) = self._read([(task, small, replace(settings, max_work=_MOST_WORK / 2))])
            if not strategy.ran_out(reading.failure):
                steps = max(settings.max_steps, 4 * reading.steps)
                return replace(settings, max_steps=steps, max_work=_MOST_WORK)
        return replace(first, max_work=_MOST_WORK)

    def _read(self, jobs: list[tuple[Task, Cell, Settings]], side: str | None = None) -> list[Reading]:
        precision, side = self.goal.precision, side or self.side
        readings = spread(
            read,
            [(task, cell, Attempt(how, precision, side=side), self.deadline) for task, cell, how in jobs],
        )
        self.work += sum(reading.work + _READING for reading in readings)
        return readings

    def _bound_all_runs(self, boxes: Sequence[Box]) -> None:
        paving = self.paving
        wanted = [(box, *place) for box in boxes for place in paving.open_parts(box.node)]
        jobs = [(paving.tasks[i], paving.cell(i, box.node.cell, x), self.methods[i]) for box, i, x in wanted]
        for box in boxes:
            box.guide, box.alone = None, []
        readings = self._read(jobs)
        # Sets are lost on wide ranges long before boxes are.
        lost = [
            i
            for i, ((box, *_), (task, *_)) in enumerate(zip(wanted, jobs, strict=True))
            if readings[i].failure and box.by_boxes and strategy.suits_boxes(task.model)
        ]
        for i, reading in zip(lost, self._read([(*jobs[i][:2], strategy.BOX) for i in lost]), strict=True):
            readings[i] = reading if reading.least[0] > 0 else readings[i]
        for (box, claim, part), reading in zip(wanted, readings, strict=True):
            if reading.least[0] > 0:
                box.node.evidence.append(Holds(claim, part, reading))
            elif box.guide is None or reading.least[::-1] < box.guide[2].least[::-1]:
                box.guide = claim, part, reading

    def _suspects(self, box: Box) -> list[Suspect]:
        """The run that the guide points to. Where there is none, corners and what did worst before."""
        if not box.guide or box.guide[2].failure:
            found = [each for claim in range(len(self.paving.tasks)) for each in self.corners(claim)]
            return found + ([box.suspect] if box.suspect and box.suspect not in found else [])
        claim, _, reading = box.guide
        task, weakest = self.paving.tasks[claim], _weakest(reading)
        if task.full.ensemble.may_be_empty:
            return []
        run = box.falsified.get((claim, weakest))
        return [Suspect(claim, run or guess(task, reading.cell, reading.limits[weakest].gradient))]

    def _corners(self, claim: int) -> list[Suspect]:
        """Those that look worst for each requirement, at the middle of the parameters."""
        task, own = self.paving.tasks[claim], self.paving.remaining[claim].cell
        if task.full.ensemble.may_be_empty:
            return []
        if not own:
            return [Suspect(claim, guess(task, {}))]
        cell = {key: own.get(key, Range(value, value)) for key, value in self._middle(task.ranges).items()}
        (reading,) = self._read([(task, cell, self.methods[claim])], "lower")
        runs = [guess(task, cell, limit.gradient) for limit in reading.limits.values()]
        return list({tuple(run.values[key] for key in own): Suspect(claim, run) for run in runs}.values())

    def _falsify(self, box: Box) -> None:
        """Try the runs that do worst at the middle of the box, since each box may fail in its own way."""
        middle, tasks, found = self._middle(box.node.cell), self.paving.tasks, []
        for claim in [box.guide[0]] if box.guide else range(len(tasks)):
            ensemble = tasks[claim].full.ensemble
            if ensemble.may_be_empty or not (
                ensemble.system.disturbances or self.paving.remaining[claim].cell
            ):
                continue
            self.work += _FALSIFYING
            for margin, key, run in falsify(tasks[claim].full.bind(middle), deadline=self.deadline):
                box.falsified[claim, key] = run = ensemble.admitted(replace(run, values=run.values | middle))
                found.append((margin, Suspect(claim, run)))
        failing = [each for margin, each in sorted(found, key=lambda pair: pair[0]) if margin <= 0]
        self._refute([(box, failing[:_MOST_FALSIFIED])])
        if not (failing or box.looks_bad):
            self.goal.note(box, Verdict.UNKNOWN)

    def _refute(self, wanted: Sequence[tuple[Box, list[Suspect]]]) -> None:
        """Bound each suspect: by boxes while they keep up, and by sets where that is not enough."""
        paving, tasks = self.paving, self.paving.tasks
        pairs = [(box, each) for box, suspects in wanted for each in suspects]
        for by_boxes in True, False:
            places, jobs = [], []
            for box, (claim, run) in pairs:
                suits = box.by_boxes and strategy.suits_boxes(tasks[claim].model)
                if not self._is_open(box) or (by_boxes and not suits):
                    continue
                task, cell = paving.failing(claim, box.node.cell, run)
                if not by_boxes and box.guide and task is tasks[box.guide[0]] and cell == box.guide[2].cell:
                    self._keep(box, Suspect(claim, run), box.guide[2])  # it is the only run
                    continue
                settings = self.methods[claim]
                if settings.method == "adjoint":  # which the run's own switches may not suit
                    settings = strategy.first_sets(task.outputs, task.end)
                places.append((box, Suspect(claim, run)))
                jobs.append((task, cell, strategy.BOX if by_boxes else settings))
            for (box, suspect), reading in zip(places, self._read(jobs), strict=True):
                self._keep(box, suspect, reading)
            for box in {box for box, _ in pairs if box.upper < 0 and self._is_open(box)}:
                assert box.suspect
                box.node.evidence.append(Fails(*box.suspect, box.alone[-1]))
        for box, _ in pairs:
            is_lost = any(reading.failure for reading in [*box.alone, *(box.guide or ())[2:]])
            box.by_boxes &= is_lost or not box.alone or box.alone[-1].settings.method == "box"

    def _keep(self, box: Box, suspect: Suspect, reading: Reading) -> None:
        if reading.least[1] <= box.upper:
            box.suspect = suspect
            box.alone.append(reading)
        else:
            box.alone.insert(0, reading)

    def _cut(self, box: Box) -> str | None:
        """The parameter, or the remaining range, that moves the margin most."""
        by_sets = [reading for reading in box.alone if reading.settings.method != "box"]
        if not (
            reading := box.guide[2] if box.guide else min(by_sets, key=lambda r: r.least[1], default=None)
        ):
            return None
        limit, (linear, curved) = reading.limits[_weakest(reading)], map(strategy.relative, reading.influence)
        slopes = abs(limit.gradient)
        weight = slopes.sum() / (slopes.sum() + limit.curvature + 1e-300) * (reading.failure is None)
        weight = weight if math.isfinite(weight) else 0.0
        read_anywhere = {key for task in self.paving.tasks for key in task.ranges}
        read = reading.cell.keys() if box.guide else read_anywhere
        shares = {key: self.goal.measure(key, span) for key, span in box.node.cell.items() if key in read}
        is_blurred = reading.failure is not None or (bool(box.alone) and box.alone[-1].least[0] > 0)
        if box.guide and is_blurred and len(list(self.paving.open_parts(box.node))) < _MOST_PARTS:
            whole, weight = self.paving.remaining[box.guide[0]].cell, 0.0
            own = zip(whole, strategy.shares(whole, box.guide[1].cell), strict=True)
            shares |= {key: share for key, share in own if share > 1e-3}
        pulls = weight * strategy.relative(slopes) + (1 - weight) * (curved + 0.1 * linear)
        scores, widest = dict(zip(reading.cell, pulls, strict=True)), max(shares.values(), default=0)
        merits = {key: scores.get(key, 0) + 0.05 * share / widest for key, share in shares.items() if share}
        # Lost sets say little of what is to blame, so the others get a turn.
        if reading.failure and box.last_cut and reading.reached <= 1.1 * box.last_cut[1]:
            box.idle_cuts += box.last_cut[:1]
        box.idle_cuts *= bool(reading.failure)
        key = max(merits, key=lambda key: merits[key] * _IDLE ** box.idle_cuts.count(key), default=None)
        box.last_cut = (key, reading.reached) if key and reading.failure else None
        return key


def _weakest(reading: Reading) -> str:
    """Of the requirements that are not proved, the one nearest to failing."""
    return min(
        reading.bounds,
        key=lambda key: (reading.bounds[key][0] > 0, np.nan_to_num(reading.bounds[key]).mean()),
    )
