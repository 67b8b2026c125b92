"""Carry a cell in parts, which are cut on the way and not at the start.

After a transient, a set of many uncertain starts is close to a curve or a surface. Halving that takes two
parts, where halving each start would take thousands. When a part is lost, it is taken up again from an
earlier time, and halved across the direction in which it grew (`halving.py`). The tube is the hull of
all parts.
"""

from __future__ import annotations

import heapq
import itertools
from typing import Any, NamedTuple

import numpy as np

from reach.arithmetic.interval import Array, Interval
from reach.arithmetic.rounding import quietly
from reach.control.late_cuts import Snapshot, propose_cut
from reach.control.strides import SHORTEST, Progress
from reach.core.halving import halves
from reach.core.status import NO_SLOT, TICKS, Cause, Failure
from reach.core.tube import HI, LO, Tube, flat_curves
from reach.integration.integrate import CALL_WORK, Integration
from reach.integration.methods import TaylorMethod
from reach.kernels import Stacks

_MOST_SNAPSHOTS, _MOST_SEGMENTS, _MOST_IDLE_CUTS = 24, 4096, 5
_LOOKS = 64  # snapshots over the whole time, at least
_CUT_WORK = 3e-4  # for each snapshot


class _Place(NamedTuple):
    """A position within a stretch, after the jumps at its start."""

    stretch: int
    position: float
    stride: float
    records: int  # how many the part had made by then


class _Part(NamedTuple):
    place: _Place
    snapshot: Snapshot
    lost_at: float  # the latest time that a set around it reached
    idle_cuts: int  # in a row, which did not get further


class _Record(NamedTuple):
    ticks: list[int]
    bounds: Interval  # [segment, channel]


class PartedIntegration(Integration):
    method: TaylorMethod

    def run(self) -> Tube:
        self._records, self._finals = list[_Record](), list[Interval]()
        failure = self._jump(self.method.assignments) or self._jumps_at(0)
        waiting: list[tuple[Any, ...]] = []
        order, last = itertools.count(), self._tick(len(self.times) - 1, 0.0)
        part: _Part | None = _Part(_Place(0, 0.0, 2.0**-8, 0), self._snapshot(), -np.inf, 0)
        reached = self._tick(0, 0.0) if failure else last
        while part and not failure:
            kept = len(self._records)
            history, failure = self._follow(part)
            if failure and (parts := self._cut(part, history, failure)):
                del self._records[parts[0].place.records :]
                for each in parts:
                    heapq.heappush(waiting, (each.lost_at, next(order), each))
                failure = None
            elif failure:
                reached = (
                    self._records[-1].ticks[-1] if len(self._records) > kept else self._tick(*part.place[:2])
                )
            if part := heapq.heappop(waiting)[-1] if waiting and not failure else None:
                self.method.polynomial[:], self.method.generators = part.snapshot
        return self._hull(min([reached, *(self._tick(*entry[-1].place[:2]) for entry in waiting)]), failure)

    def _tick(self, stretch: int, position: float) -> int:
        first, *rest = (t.numerator * (self.unit // t.denominator) for t in self.times[stretch : stretch + 2])
        return first + (rest[0] - first) // TICKS * int(position * TICKS) if position else first

    def _jumps_at(self, stretch: int) -> Failure | None:
        events = self.jumps.get(self.times[stretch], ())
        return next(filter(None, (self._jump(self.model.events[event]) for event in events)), None)

    def _snapshot(self) -> Snapshot:
        return Snapshot(self.method.polynomial.copy(), self.method.generators.copy())

    def _follow(self, part: _Part) -> tuple[list[tuple[_Place, Snapshot]], Failure | None]:
        """Take the part as far as it goes. Returns some places on its way, with its set at each."""
        (first, position, stride, _), self.longest = part.place, 0.0
        history: list[tuple[_Place, Snapshot]] = []
        for index in range(first, len(self.times) - 1):
            start, stop = self.times[index : index + 2]
            if not (stretch := self._stretch(start, stop)):
                return history, self._failure(Cause.TOO_SHORT)
            progress = Progress(position, stride, 0, 0, 0, 0, NO_SLOT)
            while (position := progress.position) < 1:
                if len(history) >= _MOST_SNAPSHOTS:
                    del history[1 : _MOST_SNAPSHOTS // 2 + 1 : 2]
                history.append(
                    (_Place(index, position, progress.stride, len(self._records)), self._snapshot())
                )
                if self.deadline.passed:
                    return history, self._failure(Cause.STOPPED, self.deadline.cause.lower())
                if self.work >= self.settings.max_work:
                    return history, self._failure(Cause.OUT_OF_STEPS, f"{self.steps:,}")
                batch = stretch._replace(pause=min(1.0, position + self.span / stretch.length / _LOOKS))
                progress, ends, curves = self.method.advance(batch, progress._replace(steps=0, attempts=0))
                if len(ends):
                    self._records.append(
                        _Record([self._tick(index, end) for end in (position, *ends)], _bounds(curves))
                    )
                self.steps, self.work = (
                    self.steps + len(ends),
                    self.work + 3 * CALL_WORK + progress.attempts * self.method.cost,
                )
                typical = (progress.position - position) * stretch.length / max(1, len(ends))
                self.time, self.longest = (
                    float(start) + progress.position * stretch.length,
                    max(self.longest, typical),
                )
                if progress.position < 1 and (not progress.stride >= SHORTEST or self._is_lost(typical)):
                    return history, self._why_stuck(progress.culprit)
            if failure := self._jumps_at(index + 1):
                return history, failure
            position, stride = 0.0, 1.0
        self._finals.append(_bounds(self.method.now()))
        return history, None

    def _cut(self, part: _Part, history: list[tuple[_Place, Snapshot]], failure: Failure) -> list[_Part]:
        idle = 0 if failure.time > part.lost_at + self.span / 200 else part.idle_cuts + 1
        if (
            failure.cause not in (Cause.BLEW_UP, Cause.UNDEFINED)
            or idle > _MOST_IDLE_CUTS
            or not self.method.basis.variables
        ):
            return []
        self.work += _CUT_WORK * len(history)
        keeps_sign, snapshots = self.model.invariant.lo >= 0, [snapshot for _, snapshot in history]
        if not (history and (cut := propose_cut(snapshots, self.method.basis, keeps_sign))):
            return []
        (place, old), lost_at = history[cut.snapshot], max(part.lost_at, failure.time)
        parts = []
        for half, rounding in halves(self.method.basis, old.polynomial, cut.weights, cut.pivot):
            generators = np.concatenate([old.generators, np.diag(rounding)], axis=1)
            parts.append(_Part(place, Snapshot(half, generators), lost_at, idle))
        return parts

    @quietly
    def _hull(self, reached: int, failure: Failure | None) -> Tube:
        """Up to `reached`, the records cover every run."""
        channels = len(self.outputs.conserved)
        ticks = sorted({0, *(t for record in self._records for t in record.ticks if 0 < t < reached)})
        ticks = [*ticks[:: 1 + len(ticks) // _MOST_SEGMENTS], reached] if reached > 0 else [0]
        edges = np.array(ticks, dtype=object)
        lo, hi = np.full((len(ticks) - 1, channels), np.inf), np.full((len(ticks) - 1, channels), -np.inf)
        for record in self._records:
            own: Array = np.array(record.ticks, dtype=object)
            first = np.maximum(np.searchsorted(edges, own[:-1], side="right") - 1, 0)
            counts = np.maximum(np.minimum(np.searchsorted(edges, own[1:]), len(lo)) - first, 0)
            source = np.repeat(np.arange(len(counts)), counts)
            target = np.arange(len(source)) - np.repeat(np.cumsum(counts) - counts - first, counts)
            np.minimum.at(lo, target, record.bounds.lo[source])
            np.maximum.at(hi, target, record.bounds.hi[source])
        if not failure:
            ticks.append(reached)
            lo = np.concatenate([lo, np.min([final.lo for final in self._finals], axis=0)])
            hi = np.concatenate([hi, np.max([final.hi for final in self._finals], axis=0)])
        curves, hints = flat_curves(Interval(lo, hi)), (self.method.error(), self.method.influence())
        return Tube(
            np.array(ticks, dtype=object),
            self.unit,
            curves,
            failure,
            self.steps,
            self.work,
            np.zeros(0, int),
            *hints,
        )


def _bounds(curves: Stacks) -> Interval:
    return Interval(curves[..., LO].min(1), curves[..., HI].max(1))
