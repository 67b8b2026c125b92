"""Carry a cell in parts, which are reshaped and cut on the way and not at the start.

After a transient, a set of many uncertain starts is close to a curve or a surface. Its errors then join a
polynomial in few variables (`reshaping.py`), where they grow no faster than the set. Halving such a set takes
two parts, where halving each start would take thousands. When a part is lost, it is taken up again from an
earlier time, and halved across the direction in which it grew (`halving.py`). The tube is the hull of all.
"""

from __future__ import annotations

import heapq
import itertools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from reach.arithmetic.interval import Interval
from reach.arithmetic.rounding import quietly
from reach.control.charts import reshaped
from reach.control.late_cuts import Snapshot, is_better, is_muddled, propose_cut, state_scales
from reach.control.strides import Progress, Stretch
from reach.core.generators import fold
from reach.core.halving import halves
from reach.core.monomials import Basis
from reach.core.status import Cause, Failure
from reach.core.tube import HI, LO, Tube, flat_curves, hull_of
from reach.integration.clocks import in_real_time
from reach.integration.integrate import CALL_WORK, Integration
from reach.integration.methods import TaylorMethod
from reach.kernels import Matrix, Stacks

_MOST_SNAPSHOTS, _MOST_SHAPES, _MOST_IDLE_CUTS = 24, 16, 5
_LEAST_LAG, _LAG_WIDTH = 1e-4, 0.05  # of the whole time; and the share of a scale for which a lag counts
_MOST_STEERED = 8  # waiting parts with clocks. A set that needs more is too wide for them to help
_LASTING = 0.3  # of the most steps that any shape lasted
_LOOKS, _FEWEST_STEPS, _LOOK_WORK = 64, 6, 4e-3  # over the whole time at least; and between two of them
_CUT_WORK, _RESHAPING_WORK = 3e-4, 0.015  # the first for each snapshot


class _Past(NamedTuple):
    """The ends of a batch's steps, their bounds, and what came before."""

    ticks: list[int]
    curves: Stacks
    earlier: _Past | None


class _Place(NamedTuple):
    """A position within a stretch, and what the integration knew there apart from the set."""

    stretch: int
    progress: Progress
    past: _Past | None
    meetings: list[int]
    gathering: bool


class _Part(NamedTuple):
    place: _Place
    basis: Basis
    snapshot: Snapshot
    lost_at: float  # the latest time that a set around it reached
    idle_cuts: int  # in a row, which did not get further


class _Shape(NamedTuple):
    """A part from one reshaping to the next."""

    basis: Basis
    first_step: int
    history: list[tuple[_Place, Snapshot]]


class PartedIntegration(Integration):
    method: TaylorMethod

    def run(self) -> Tube:
        whole = self.method
        self._past: _Past | None = None
        self._methods = {whole.basis[:2]: whole}
        self._shapes = [_Shape(whole.basis, 0, [])]  # of the part at hand
        self._longest_lived = 0
        self._errors = 0.0  # their size when the set was last reshaped, or could not be
        tubes: list[Tube] = []
        waiting: list[tuple[Any, ...]] = []
        order, part = itertools.count(), None
        failure = self._jump(whole.assignments) or self._onwards(0)
        uncut = self._real(self._past, self.meetings, failure)
        while True:
            has_room = len(waiting) < (_MOST_STEERED if self.clocks else np.inf)
            if failure and has_room and (parts := self._cut(part, failure)):
                for each in parts:
                    heapq.heappush(waiting, (each.lost_at, next(order), each))
            else:
                tubes.append(self._real(self._past, self.meetings, failure))
                if failure or not waiting:
                    break
            part = heapq.heappop(waiting)[-1]
            failure = self._resume(part)
        tubes += [self._real(each.place.past, each.place.meetings, failure) for *_, each in waiting]
        hull = hull_of(tubes)
        longest = replace(uncut, failure=hull.failure) if uncut.ticks[-1] > hull.ticks[-1] else hull
        return replace(longest, work=self.work, steps=self.steps, influence=whole.influence())

    def _resume(self, part: _Part) -> Failure | None:
        self._load(part.basis, part.snapshot)
        place, self._errors, self.longest = part.place, 0.0, 0.0
        self._shapes = [_Shape(part.basis, self.steps, [])]
        self._past, self.meetings = place.past, list(place.meetings)
        if self.clocks:
            self.clocks.gathering = place.gathering
        return self._onwards(place.stretch, place.progress)

    def _load(self, basis: Basis, snapshot: Snapshot) -> None:
        if basis[:2] not in self._methods:
            self._methods[basis[:2]] = self.method.with_basis(basis)
        old, self.method = self.method, self._methods[basis[:2]]
        self.method.program, self.method.hints.peak[:] = old.program, old.hints.peak
        self.method.polynomial[:], self.method.generators = snapshot
        if self.clocks:
            self.clocks.method = self.method

    def _record(self, ticks: list[int], curves: Stacks) -> None:
        """Without slopes, since the variables no longer say where a run started."""
        bounds = Interval(curves[..., LO].min(1), curves[..., HI].max(1))
        self._past = _Past(ticks, flat_curves(bounds), self._past)

    def _reason_to_stop(self) -> Failure | None:
        if self.deadline.passed:
            return self._failure(Cause.STOPPED, self.deadline.cause.lower())
        is_spent = self.work >= self.settings.max_work
        return self._failure(Cause.OUT_OF_STEPS, f"{self.steps:,}") if is_spent else None

    def _is_lost(self, typical_step: float) -> bool:
        return bool(self.method.looseness().max() > 0.5)

    def _look(self, index: int, stretch: Stretch, progress: Progress) -> Stretch:
        self.work += 2 * CALL_WORK
        if self.settings.method == "implicit":  # other steps are so cheap that cuts are the better buy
            self._reshape()
        if len(history := self._shapes[-1].history) >= _MOST_SNAPSHOTS:
            del history[1 : _MOST_SNAPSHOTS - 4 : 2]
        gathering = bool(self.clocks and self.clocks.gathering)
        place = _Place(index, progress, self._past, list(self.meetings), gathering)
        history.append((place, Snapshot(self.method.polynomial.copy(), self.method.generators.copy())))
        steps = max(_FEWEST_STEPS, _LOOK_WORK / self.method.cost)
        ahead = min(self.span / stretch.length / _LOOKS, steps * progress.stride)
        return stretch._replace(pause=min(1.0, progress.position + ahead))

    def _scales(self, snapshots: list[Snapshot]) -> Matrix:
        scales = state_scales(snapshots, self.method.hints.peak, self.outputs.model.invariant.lo >= 0)
        if self.clocks and len(self.times) - 2 + (self.end in self.jumps) > len(self.meetings):
            # Runs that must meet again turn their lag back into width.
            lags = [abs(each.polynomial[self.clocks.lag, 1:]).sum() for each in snapshots]
            scales[:, self.clocks.lag] = (max(lags) + _LEAST_LAG * self.span) / _LAG_WIDTH
        return scales

    @quietly
    def _reshape(self) -> None:
        old = Snapshot(self.method.polynomial, self.method.generators)
        (scale,) = self._scales([old])
        if not is_muddled(old, scale, self._errors):
            return
        self.work += _RESHAPING_WORK
        found = reshaped(self.method.basis, *old, scale)
        if found and is_better(new := Snapshot(found.polynomial, found.generators), old, scale):
            old = new._replace(generators=fold(new.generators, self.method.kept))
            self._load(found.basis, old)
            self._shapes = [*self._shapes[-_MOST_SHAPES:], _Shape(found.basis, self.steps, [])]
        self._errors = old.errors(scale)

    def _cut(self, part: _Part | None, failure: Failure) -> list[_Part]:
        lost_at = part.lost_at if part else -np.inf
        idle = part.idle_cuts + 1 if part and failure.time <= lost_at + self.span / 200 else 0
        basis, _, history = self._last_lasting_shape()
        snapshots = [snapshot for _, snapshot in history]
        is_lost = failure.cause in (Cause.BLEW_UP, Cause.UNDEFINED, Cause.DRIFTED)
        if not (is_lost and idle <= _MOST_IDLE_CUTS and basis.variables and snapshots):
            return []
        self.work += _CUT_WORK * len(snapshots)
        if not (cut := propose_cut(snapshots, basis, self._scales(snapshots))):
            return []
        place, old = history[cut.snapshot]
        parts = []
        for half, rounding in halves(basis, old.polynomial, cut.weights, cut.pivot):
            generators = np.concatenate([old.generators, np.diag(rounding)], axis=1)
            parts.append(_Part(place, basis, Snapshot(half, generators), max(lost_at, failure.time), idle))
        return parts

    def _last_lasting_shape(self) -> _Shape:
        """A set that is about to be lost is reshaped again and again, and gets thicker each time."""
        lives = np.diff([*(shape.first_step for shape in self._shapes), self.steps])
        self._longest_lived = max(self._longest_lived, lives.max())
        return self._shapes[max(np.flatnonzero(lives >= _LASTING * self._longest_lived), default=0)]

    def _real(self, past: _Past | None, meetings: list[int], failure: Failure | None) -> Tube:
        """The tube of one part, from the start."""
        batches = []
        while past:
            batches.append(past)
            past = past.earlier
        ticks = np.array([0, *(tick for batch in reversed(batches) for tick in batch.ticks)], dtype=object)
        none = np.empty((0, 1, len(self.method.channels.mid), 4))
        curves = np.concatenate([none, *(batch.curves for batch in reversed(batches))])
        tube = Tube(
            ticks, self.unit, curves, failure, 0, 0.0, np.zeros(0, int), self.method.error(), np.zeros(0)
        )
        return in_real_time(tube, meetings) if self.clocks else tube
