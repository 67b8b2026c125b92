"""Enclose all runs of one cell, from jump to jump, in bounded memory."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from fractions import Fraction
from typing import cast

import numpy as np

from reach.core.clocks import DRIFTED, Clocks, in_real_time, with_lag
from reach.core.interval import Array, quietly
from reach.core.methods import METHODS, Cell, Settings, TaylorMethod
from reach.core.stepping import SHORTEST, TICKS, Pace, Progress
from reach.core.tube import Curves, Tube
from reach.core.watch import Watch
from reach.deadline import Deadline

TOO_MANY_STEPS, NOT_NEEDED = "the steps ran out", "was not needed"
_MEMORY = 4_000_000  # numbers in a tube
_CALL_COST = 1.5e-3


def integrate(
    watch: Watch,
    cell: Cell,
    settings: Settings,
    end: Fraction,
    deadline: Deadline | None = None,
    enough: Callable[[Tube], bool] | None = None,
) -> Tube:
    """The tube of the watched channels over [0, end], or as far as it could be proved.

    Now and then `enough` sees the tube so far, and may end the work.
    """
    return _Integration(watch, cell, settings, end, deadline or Deadline(), enough).run()


class _Integration:
    def __init__(
        self,
        watch: Watch,
        cell: Cell,
        settings: Settings,
        end: Fraction,
        deadline: Deadline,
        enough: Callable[[Tube], bool] | None,
    ) -> None:
        self.watch, self.model, self.settings, self.end = watch, watch.model, settings, end
        self.deadline, self.enough = deadline, enough
        ensemble = self.model.ensemble
        cell = {key: cell[key] for key in ensemble.ranges}
        self.span, channels = float(end - ensemble.start), watch.matrix
        if settings.clocks:
            self.model, channels = self.model.with_clocks, with_lag(channels)
        self.method = METHODS[settings.method](self.model, channels, cell, settings)
        self.clocks = Clocks(cast(TaylorMethod, self.method), self.span) if settings.clocks else None
        self.meetings: list[int] = []
        self.jumps: dict[Fraction, list[int]] = defaultdict(list)
        for time, event in ensemble.equations.schedule(ensemble.start, end):
            self.jumps[time].append(event)
        self.program = self.method.program
        switches = {time for time, _ in self.program.switches.values() if ensemble.start < time < end}
        self.times = sorted({ensemble.start, Fraction(0), end, *self.jumps, *switches})
        self.unit = math.lcm(*{time.denominator for time in self.times}) * TICKS
        self.time, self.step, self.longest = float(ensemble.start), self.span / 256, 0.0
        self.ticks, self.steps, self.work, self.next_look = [0], 0, 0.0, 512
        blank = self.method.now()
        self.parts = [Curves(*(x[:0] for x in blank))]
        self.most_segments = int(np.clip(_MEMORY // max(1, sum(x.size for x in blank)), 128, 8192))

    def run(self) -> Tube:
        failure = self._jump(self.method.assignments)
        for start, stop in zip(self.times, [*self.times[1:], None], strict=True):
            for event in self.jumps.get(start, ()):
                failure = failure or self._jump(self.model.events[event])
            failure = failure or (None if stop is None else self._flow(start, stop))
            if failure:
                return self._tube(failure)
        self._record([self.ticks[-1]], self.method.now())
        return self._tube(None)

    def _jump(self, assignments: dict) -> str | None:
        self.work += _CALL_COST * bool(assignments)
        if assignments and (culprit := self.method.jump(assignments)) is not None:
            return f"at t = {self.time:.6g}, {culprit} may be undefined"
        return (
            None if self.method.finite else f"at t = {self.time:.6g}, a state may be undefined or too large"
        )

    def _flow(self, start: Fraction, stop: Fraction) -> str | None:
        settings, length = self.settings, float(stop - start)
        if not length:
            return f"at t = {self.time:.6g}, two jumps or switches are too close together"
        self.method.program = self.program.after(start)
        longest = (self.span / length / n for n in (settings.segments, settings.rough_segments))
        pace = Pace(*map(np.float64, (length, settings.tolerance, *longest)))
        first, per_tick = int(start * self.unit), int((stop - start) * self.unit / TICKS)
        position, stride = 0.0, max(self.step / length, 4 * SHORTEST)
        must_meet = stop < self.end or stop in self.jumps or stop == 0
        while position < 1:
            if failure := self._reason_to_stop():
                return failure
            begun = Progress(np.float64(position), np.float64(stride), np.int32(0), np.int32(0), np.int32(-1))
            batch = self.clocks.set(pace, begun, must_meet) if self.clocks else pace
            if batch is None:
                return f"near t = {self.time:.6g}, {DRIFTED}"
            progress, ends, curves = self.method.advance(batch, begun)
            if start >= 0 and len(ends):
                self._record(
                    [first + per_tick * tick for tick in (ends * TICKS).astype(np.int64).tolist()], curves
                )
            self.steps += max(len(ends), int(progress.attempts) // 2)
            self.work += _CALL_COST + float(progress.attempts) * self.method.cost
            typical = (float(progress.position) - position) * length / max(1, len(ends))
            position, stride = float(progress.position), float(progress.stride)
            self.time, self.longest = float(start) + position * length, max(self.longest, typical)
            lost = typical < self.longest / 8 and self.method.looseness().max() > 0.5
            if position < 1 and (not stride >= SHORTEST or lost):
                return self._why_stuck(int(progress.culprit))
        if self.clocks and must_meet:
            if not self.clocks.gathering:
                return f"near t = {self.time:.6g}, {DRIFTED}"
            self.meetings.append(self.ticks[-1])
        self.step = max(self.step, stride * length) if length < self.step else stride * length
        return None

    def _reason_to_stop(self) -> str | None:
        if self.deadline.passed:
            return f"{self.deadline.cause.lower()} at t = {self.time:.6g}"
        done = 1 - (float(self.end) - self.time) / self.span
        # Starting again would cost more than a few times the steps, if those will do.
        steps = self.settings.max_steps * (4 if done > 1 / 3 else 1) + 4 * len(self.times)
        share = max(self.work / self.settings.max_work, self.steps / steps)
        # Boxes speed up once they settle, so only the other methods' pace predicts the rest.
        if share >= 1 or (share > max(0.05, 20 * done) and self.settings.method != "box"):
            return f"{TOO_MANY_STEPS} at t = {self.time:.6g}, after {self.steps:,}"
        if self.enough and self.steps >= self.next_look:
            self.next_look *= 4
            reason = f"the rest, from t = {self.time:.6g}, {NOT_NEEDED}"
            return reason if self.enough(self._tube(reason)) else None
        return None

    @quietly
    def _why_stuck(self, culprit: int) -> str:
        looseness = np.nan_to_num(self.method.looseness(), nan=np.inf)
        if culprit >= 0:
            source = self.method.program.sources[culprit]
            return f"near t = {self.time:.6g}, {source} may be undefined or unbounded"
        if looseness.max() > 0:
            return (
                f"near t = {self.time:.6g}, the enclosure of {self.model.states[looseness.argmax()]} blew up"
            )
        return f"near t = {self.time:.6g}, the bounds blew up"

    def _record(self, ends: list[int], curves: Curves) -> None:
        self.ticks += ends
        self.parts.append(curves)
        if len(self.ticks) > 2 * self.most_segments and ends[-1] != self.ticks[-2]:
            whole = Curves.joined(self.parts)
            starts = self._groups(whole)
            self.ticks = [self.ticks[i] for i in starts] + self.ticks[-1:]
            merged, alone = whole.merged(starts), np.diff([*starts, len(whole.lo)]) == 1
            for new, old in zip(merged, whole, strict=True):
                new[alone] = old[starts[alone]]
            self.parts = [merged]

    @quietly
    def _groups(self, curves: Curves) -> Array:
        """Where to start groups of segments that each span little time and little movement."""
        moved = np.ptp(curves.lo, axis=1) + np.ptp(curves.hi, axis=1)
        moved[1:] += abs(np.diff(curves.lo[:, 0], axis=0)) + abs(np.diff(curves.hi[:, 0], axis=0))
        spent = np.diff([tick / self.unit for tick in self.ticks])
        weight = np.nan_to_num(moved / moved.sum(0)).max(1, initial=0)
        weight = np.cumsum(np.nan_to_num(weight / weight.sum()) + spent / spent.sum())
        return np.unique((weight * self.most_segments / 2).astype(int), return_index=True)[1]

    def _tube(self, failure: str | None) -> Tube:
        self.parts = [Curves.joined(self.parts)]
        conserved = np.flatnonzero(self.watch.conserved)
        for array in self.parts[0] if len(self.ticks) > 1 else ():
            array[:, :, conserved] = array[:1, :1, conserved]
        ticks = np.array(self.ticks, dtype=object)
        tube = Tube(
            ticks,
            self.unit,
            self.parts[0],
            failure,
            self.steps,
            self.work,
            self.method.error(),
            self.method.influence,
        )
        return in_real_time(tube, self.meetings) if self.clocks else tube
