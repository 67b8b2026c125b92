"""Enclose all runs of one cell, branch by branch, the earliest first."""

from __future__ import annotations

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

import numpy as np

from reach.arithmetic.interval import Interval
from reach.core.cells import Cell
from reach.core.outputs import Outputs
from reach.core.status import Cause, Failure
from reach.core.tube import Tube
from reach.deadline import Deadline
from reach.expression import name, number
from reach.hybrid.automaton import GAP, RATE, Automaton
from reach.hybrid.branch import Branch
from reach.hybrid.cascade import Cascade, Location
from reach.hybrid.course import Course
from reach.hybrid.flight import Flight
from reach.hybrid.history import Chronicle
from reach.hybrid.instant import NoRun, Runs, Stuck, Undecided
from reach.hybrid.mover import Mover
from reach.hybrid.regions import EVERYWHERE
from reach.hybrid.surfaces import ON, oriented, reads
from reach.integration.settings import Settings

_MOST_BRANCHES = 48
_CROWD = 12  # branches, from which they are merged wherever possible, and resets divide none
_CASCADE_WORK, _TUBE_WORK = 5e-4, 2e-3
_FIRST_LOOK = 0.4  # the work after which `enough` is first asked, and then at each fourfold
# No run goes back in time. Bounds that stay this share of it behind, for so many branches, are lost.
_SETBACK, _MOST_SETBACKS = 0.1, 24
_AT_ONCE, _SOON = 1e-6, 1e-2  # shares of the whole time


class Branching:
    """See `integrate` for the arguments."""

    def __init__(
        self,
        outputs: Outputs,
        cell: Cell,
        settings: Settings,
        end: Fraction,
        deadline: Deadline,
        enough: Callable[[Tube], bool] | None,
    ) -> None:
        model = outputs.model
        self.automaton = model.remembered("automaton", lambda: Automaton(model))
        self.cell = {key: cell[key] for key in model.ensemble.ranges}
        self.settings, self.deadline, self.enough = settings, deadline, enough
        self.start, self.end = model.ensemble.start, end
        self.timetable = model.remembered(("timetable", end), self._timetable)
        self.mover = Mover(self.automaton, outputs.channels, self.cell, settings)
        self.chronicle = Chronicle(outputs, end, settings.segments)
        self.waiting: list[tuple[float, int, Branch]] = []
        self.finished: list[Branch] = []
        self.failed: list[tuple[Branch, Failure]] = []
        self.order, self.next_look, self.arrivals = itertools.count(), _FIRST_LOOK, 0
        self.share_done, self.setbacks = 0.0, 0

    def _timetable(self) -> list[tuple[Fraction, list[int]]]:
        jumps = defaultdict(list)
        for time, transition in self.automaton.model.ensemble.equations.schedule(self.start, self.end):
            jumps[time].append(transition)
        return list(jumps.items())

    def run(self) -> Tube:
        self._push(self._first_branch())
        while self.waiting and self.waiting[0][0] <= min((f.time for _, f in self.failed), default=math.inf):
            if self.enough and self.mover.work >= self.next_look and not self.failed:
                self.next_look = 4 * self.mover.work
                tube = self._tube(Failure(Cause.NOT_NEEDED, self.waiting[0][0]))
                if self.enough(tube):
                    return tube
            time, _, branch = heapq.heappop(self.waiting)
            share = (time - self.start) / (self.end - self.start or 1)
            self.setbacks = self.setbacks + 1 if share < self.share_done - _SETBACK else 0
            if self.setbacks > _MOST_SETBACKS:
                self.failed.append((branch, self._failure(branch, Stuck(Cause.BLEW_UP, "a switch's time"))))
                continue
            self.share_done = max(self.share_done, share)
            self._follow(branch)
        return self._tube(min((failure for _, failure in self.failed), key=lambda f: f.time, default=None))

    def _first_branch(self) -> Branch:
        automaton, model = self.automaton, self.automaton.model
        armed = frozenset(i for i in automaton.guards if not automaton.transitions[i].already_true)
        location = Location((), EVERYWHERE, (), {}, None, automaton.counts, armed, frozenset(), frozenset())
        values = model.start | {key: number(span.lo) for key, span in self.cell.items() if span.lo == span.hi}
        own = [key for key in values if key not in automaton.counts and key not in (GAP, RATE)]
        facts = {oriented(name(key) - values[key])[0]: ON for key in own}
        return Branch(self.mover.start, location, None, facts, self.start, self.start, -1)

    def _reached(self, branch: Branch) -> Fraction:
        """No run of the branch is at an earlier time."""
        if branch.time is not None:
            return branch.time
        earliest = branch.times(self.automaton.time).lo
        return max(Fraction(earliest), branch.since) if math.isfinite(earliest) else branch.since

    def _push(self, branch: Branch, time: float | None = None) -> None:
        time = float(self._reached(branch)) if time is None else time
        heapq.heappush(self.waiting, (time, next(self.order), branch))

    def _follow(self, branch: Branch) -> None:
        if branch.time is None and self._reached(branch) > self.end:
            self.finished.append(branch)
            return
        flight = None
        try:
            self._check()
            if self._is_accumulating(branch, _AT_ONCE):
                raise Stuck(Cause.ACCUMULATED)
            if branch.signs is None:
                fates = self._entries(branch)
            elif branch.time == self.end:
                curves, between = self.mover.instant(branch.points), (branch.since, None)
                history = self.chronicle.extended(branch.history, curves, branch.location, {}, between)
                self.finished.append(replace(branch, history=history))
                return
            else:
                branch = self._merged(branch)
                next_jump = self.timetable[branch.passed][0] if branch.passed < len(self.timetable) else None
                course = Course(branch, self.mover, self.chronicle, next_jump, self._check)
                flight = Flight(course, branch)
                if self.waiting and not branch.waited and (time := flight.first_step()) is not None:
                    self._push(replace(branch, waited=True), time)
                    return
                fates = flight.fates()
        except Stuck as stuck:
            branch = flight.branch if flight else branch
            self.failed.append((branch, self._failure(branch, stuck)))
            return
        for fate in fates:
            if fate.is_finished:
                self.finished.append(fate)
            else:
                self._push(replace(fate, waited=False) if fate.waited else fate)

    def _check(self) -> None:
        """Raise `Stuck` if there is a reason to stop."""
        if self.deadline.passed:
            raise Stuck(Cause.STOPPED, self.deadline.cause.lower())
        # Each switch takes steps of its own, which say nothing of stiffness.
        if (
            self.settings.share_spent(self.mover.work, self.mover.steps, self.share_done, 64 * self.arrivals)
            >= 1
        ):
            raise Stuck(Cause.OUT_OF_STEPS, f"{self.mover.steps:,}")
        if len(self.waiting) + len(self.finished) + len(self.failed) >= _MOST_BRANCHES:
            raise Stuck(Cause.BRANCHED)

    def _is_accumulating(self, branch: Branch, share: float) -> bool:
        """Whether its latest crossings came within this share of the time, and ever faster or all at once."""
        recent, limit = branch.crossings, share * float(self.end - self.start)
        if len(recent) < 16 or not recent[-1] - recent[-5] < limit:
            return False
        return recent[-1] - recent[-5] < (recent[4] - recent[0]) / 8 or recent[-1] - recent[0] < 1e-4 * limit

    def _failure(self, branch: Branch, stuck: Stuck) -> Failure:
        """Where jumps accumulate, their sizes may fall below the errors before their times fall together."""
        if stuck.cause is not Cause.STOPPED and self._is_accumulating(branch, _SOON):
            stuck = Stuck(Cause.ACCUMULATED)
        return Failure(stuck.cause, float(self._reached(branch)), stuck.subject)

    def _merged(self, branch: Branch) -> Branch:
        """The branch with those that wait in the same place."""
        kept = []
        for entry in self.waiting:
            if both := branch.merged(entry[-1], len(self.waiting) >= _CROWD):
                branch = both
            else:
                kept.append(entry)
        heapq.heapify(kept)
        self.waiting = kept
        return branch

    def _entries(self, branch: Branch) -> list[Branch]:
        """The runs after all jumps of their instant, or their fates if they differ."""
        mover, old, is_first = self.mover, branch.location, branch.passed < 0
        mover.work, self.arrivals = mover.work + _CASCADE_WORK, self.arrivals + 1
        points = mover.jumped(branch.points, mover.assignments) if is_first else branch.points
        hull, position = points.hull(), self.automaton.model.position
        limits = self.automaton.model.limits

        def box(key: str) -> Interval:
            if is_first and key in self.cell:
                return Interval.of(*self.cell[key])
            return hull[position[key]].meet(limits[key]) if key in position else limits[key]

        runs = Runs(box, lambda value: mover.bounds(points, value), branch.facts, old.counts, branch.time)
        passed = max(branch.passed, 0)
        is_timed = passed < len(self.timetable) and self.timetable[passed][0] == branch.time
        cascade = Cascade(self.automaton, runs, old, len(self.waiting) < _CROWD)
        try:
            entry = cascade.entry(self.timetable[passed][1] if is_timed else (), is_first)
        except NoRun:
            return []
        except Undecided as division:
            surface = division.surface
            tightens = (
                reads(surface)
                and not self.automaton.is_rough(surface)
                and not (is_first and mover.assignments)
            )
            return [
                replace(
                    branch,
                    points=mover.on_surface(points, surface) if signs == ON and tightens else branch.points,
                    facts=branch.facts | {surface: signs},
                )
                for signs in division.fates
            ]
        points = mover.jumped(points, entry.assignments)
        branch = replace(branch, points=points, facts={}, passed=passed + is_timed)
        return [replace(branch, location=entry.location, signs=entry.signs)]

    def _tube(self, failure: Failure | None) -> Tube:
        mover, unfinished = self.mover, [*(entry[-1] for entry in self.waiting), *(b for b, _ in self.failed)]
        branches = [*self.finished, *unfinished]
        if not branches:
            raise ArithmeticError("No run is left in the enclosure. Please report this.")
        return self.chronicle.tube(
            [branch.history for branch in branches],
            mover.instant(mover.start),
            min(map(self._reached, unfinished), default=self.end),
            failure,
            steps=mover.steps,
            work=mover.work + _TUBE_WORK,
            variables=mover.variables,
            error=np.max([mover.error(branch.points) for branch in branches], axis=0),
            influence=mover.influence(),
        )
