"""Enclose all runs of one cell, from jump to jump."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from fractions import Fraction
from typing import cast

import numpy as np

from reach.control.strides import SHORTEST, Progress, Stretch
from reach.core.cells import Cell
from reach.core.outputs import Outputs
from reach.core.status import NO_SLOT, SHORTEST_TIME, TICKS, Cause, Failure
from reach.core.tube import Tube
from reach.deadline import Deadline
from reach.integration.clocks import Clocks, in_real_time, with_lag
from reach.integration.methods import METHODS, BoxMethod, TaylorMethod
from reach.integration.recorder import Recorder
from reach.integration.relaxed import RelaxedMethod
from reach.integration.settings import Settings
from reach.kernels import Stacks, Vector
from reach.kernels.blas import one_blas_thread
from reach.model.relaxation import network_weights, relaxation

CALL_WORK = 5e-5  # of one call of a kernel
MAX_LISTED_STEPS = 200_000
_FIRST_LOOK = 0.01  # the work after which `enough` is first asked, and then at each fourfold
_NO_STOPS = np.zeros(0)


def integrate(
    outputs: Outputs,
    cell: Cell,
    settings: Settings,
    end: Fraction,
    deadline: Deadline | None = None,
    enough: Callable[[Tube], bool] | None = None,
    strides: Vector | None = None,
) -> Tube:
    """The tube of the outputs' channels over [0, end], or as far as it could be proved.

    Now and then `enough` sees the tube so far, and may end the work. With the `strides` of an earlier tube,
    the same steps are taken again, whatever their accuracy and cost.
    """
    if settings.method == "adjoint":
        from reach.integration.adjoint import integrate_adjoint

        return integrate_adjoint(outputs, cell, settings, end, deadline or Deadline())
    if settings.lasting:
        from reach.trapping.trap import trapped

        return trapped(outputs, cell, settings.max_work, end, deadline or Deadline())
    model = outputs.model
    if model.has_switches and settings.method != "box" and (model.is_hybrid or not settings.clocks):
        from reach.hybrid.branching import Branching

        run = Branching(outputs, cell, settings, end, deadline or Deadline(), enough).run
    elif settings.parts and not relaxation(model):
        from reach.integration.parts import PartedIntegration

        run = PartedIntegration(outputs, cell, settings, end, deadline or Deadline(), None, None).run
    else:
        run = Integration(outputs, cell, settings, end, deadline or Deadline(), enough, strides).run
    with one_blas_thread() if network_weights(model) or settings.method == "implicit" else nullcontext():
        return run()


class Integration:
    def __init__(
        self,
        outputs: Outputs,
        cell: Cell,
        settings: Settings,
        end: Fraction,
        deadline: Deadline,
        enough: Callable[[Tube], bool] | None,
        strides: Vector | None,
    ) -> None:
        self.outputs, self.model, self.settings, self.end = outputs, outputs.model, settings, end
        self.deadline, self.enough = deadline, enough
        self.listed = None if settings.clocks else strides
        ensemble = self.model.ensemble
        cell = {key: cell[key] for key in ensemble.ranges}
        self.span, channels = float(end - ensemble.start), outputs.channels
        if settings.clocks:
            self.model, channels = self.model.with_clocks, with_lag(channels)
        self.method: TaylorMethod | BoxMethod
        if settings.method == "taylor" and not settings.clocks and (relaxed := relaxation(self.model)):
            self.model, self.method = relaxed.model, RelaxedMethod(relaxed, channels, cell, settings)
        else:
            self.method = METHODS[settings.method](self.model, channels, cell, settings)
        self.clocks = (
            Clocks(cast(TaylorMethod, self.method), outputs.model, self.span, deadline)
            if settings.clocks
            else None
        )
        self.meetings: list[int] = []
        self.program = self.method.program
        key = "schedule", end, settings.method == "box"
        self.jumps, self.times, self.unit = self.model.remembered(key, self._schedule)
        self.time, self.step, self.longest = float(ensemble.start), self.span / 256, 0.0
        self.steps, self.work, self.next_look = 0, 4 * CALL_WORK, _FIRST_LOOK
        # A box takes far more steps than its bounds deserve segments.
        most = min(max(2 * settings.segments, 512), 8192) if settings.method == "box" else 8192
        self.first = self.method.now()
        self.recorder = Recorder(self.unit, self.first, most)
        self.taken: list[Vector] = [_NO_STOPS]

    def _schedule(self) -> tuple[dict[Fraction, list[int]], list[Fraction], int]:
        """The jumps at each time, the ends of all stretches, and a unit in which steps end on integers."""
        ensemble, jumps = self.model.ensemble, defaultdict(list)
        for time, event in ensemble.equations.schedule(ensemble.start, self.end):
            jumps[time].append(event)
        switches = {time for time, _ in self.program.switches.values() if ensemble.start < time < self.end}
        times = sorted({ensemble.start, Fraction(0), self.end, *jumps, *switches})
        return dict(jumps), times, math.lcm(*{time.denominator for time in times}) * TICKS

    def run(self) -> Tube:
        if self.model.is_hybrid:  # boxes cannot follow guards
            return self._tube(self._failure(Cause.NOT_NEEDED))
        failure = self._jump(self.method.assignments)
        if self.method.assignments and self.outputs.conserved.any():
            self.first = self.method.now()
        return self._tube(failure or self._onwards(0))

    def _onwards(self, first: int, progress: Progress | None = None) -> Failure | None:
        """To the end, from the start of a stretch, or from some way into it after its jumps."""
        for index in range(first, len(self.times)):
            for event in () if progress else self.jumps.get(self.times[index], ()):
                if failure := self._jump(self.model.events[event]):
                    return failure
            if index + 1 < len(self.times) and (failure := self._flow(index, progress)):
                return failure
            progress = None
        self._record([self._tick(self.end)], self.method.now())
        return None

    def _tick(self, time: Fraction) -> int:
        return time.numerator * (self.unit // time.denominator)

    def _record(self, ticks: list[int], curves: Stacks) -> None:
        self.recorder.add(ticks, curves)

    def _look(self, index: int, stretch: Stretch, progress: Progress) -> Stretch:
        """A chance to change the set before each batch, and to shorten the batch."""
        return stretch

    def _failure(self, cause: Cause, subject: object = "") -> Failure:
        return Failure(cause, self.time, str(subject))

    def _jump(self, assignments: dict) -> Failure | None:
        if not assignments:
            return None if self.method.finite else self._failure(Cause.UNDEFINED, "a state")
        culprit = self.method.jump(assignments)
        self.work += CALL_WORK + self.method.jump_cost
        return None if culprit is None else self._failure(Cause.UNDEFINED, culprit)

    def _stretch(self, start: Fraction, stop: Fraction) -> Stretch | None:
        """Prepare the steps between two jumps, unless they are too close."""
        settings, length = self.settings, (self._tick(stop) - self._tick(start)) / self.unit
        if length < SHORTEST_TIME / SHORTEST:
            return None
        self.method.program = self.program.after(start)
        smooth, rough = (self.span / length / n for n in (settings.segments, settings.rough_segments))
        stops = self._listed_stops()
        return Stretch(length, settings.tolerance, smooth, rough, stops[-1] if len(stops) else 1.0, stops)

    def _flow(self, index: int, progress: Progress | None) -> Failure | None:
        start, stop = self.times[index : index + 2]
        if not (stretch := self._stretch(start, stop)):
            return self._failure(Cause.TOO_SHORT)
        first, last = self._tick(start), self._tick(stop)
        length, stops, per_tick = stretch.length, stretch.stops, (last - first) // TICKS
        stride = 1.0 if len(stops) else max(self.step / length, 4 * SHORTEST)
        progress = progress or Progress(0.0, stride, 0, 0, 0, 0, NO_SLOT)
        if self.clocks:
            self.clocks.begin(progress)
        must_meet = bool(self.clocks) and (stop < self.end or stop in self.jumps or stop == 0)
        while (position := progress.position) < 1:
            if self.listed is not None and not (len(stops) and position < stretch.pause):
                return self._failure(Cause.NOT_NEEDED)
            if failure := self._reason_to_stop():
                return failure
            progress = progress._replace(steps=0, attempts=0)
            batch: Stretch | None = self._look(index, stretch, progress)
            if self.clocks and batch:
                batch, work = self.clocks.set(batch, progress, must_meet), self.clocks.take_work()
                self.work += work
            if batch is None:
                return self._failure(Cause.DRIFTED)
            progress, ends, curves = self.method.advance(batch, progress)
            if first >= 0 and len(ends):
                ticks = (ends * TICKS).astype(np.int64).tolist()
                self._record([first + per_tick * tick for tick in ticks], curves)
            if self.steps < MAX_LISTED_STEPS:
                self.taken.append(ends)
            self.steps += max(len(ends), progress.attempts // 2)
            self.work += CALL_WORK + progress.attempts * self.method.cost
            typical = (progress.position - position) * length / max(1, len(ends))
            self.time, self.longest = (
                first / self.unit + progress.position * length,
                max(self.longest, typical),
            )
            if progress.position < 1 and (not progress.stride >= SHORTEST or self._is_lost(typical)):
                return self._why_stuck(progress.culprit)
        if self.clocks and must_meet:
            if not self.clocks.gathering:
                return self._failure(Cause.DRIFTED)
            self.meetings.append(max(last, 0))
        self.step = (
            max(self.step, progress.stride * length) if length < self.step else progress.stride * length
        )
        return None

    def _listed_stops(self) -> Vector:
        """Take this stretch's steps off the list. The last one's stride may have been rounded up."""
        if self.listed is None:
            return _NO_STOPS
        count = 16
        while (stops := np.cumsum(self.listed[:count]))[-1:].sum() < 1 and count < len(self.listed):
            count *= 4
        count = int(np.searchsorted(stops, 1)) + 1
        self.listed = self.listed[count:]
        return np.minimum(stops[:count], 1)

    def _is_lost(self, typical_step: float) -> bool:
        """Steps have collapsed, and the errors are as large as the set."""
        return self.listed is None and typical_step < self.longest / 8 and self.method.looseness().max() > 0.5

    def _reason_to_stop(self) -> Failure | None:
        if self.deadline.passed:
            return self._failure(Cause.STOPPED, self.deadline.cause.lower())
        done = 1 - (float(self.end) - self.time) / self.span
        share = self.settings.share_spent(self.work, self.steps, done, 4 * len(self.times))
        # Boxes and steps for stiff systems speed up once they settle, so their early speed predicts nothing.
        predictable = self.settings.method == "taylor" or (self.settings.method == "linear" and self.work > 1)
        if share >= 1 or (share > max(0.05, 20 * done) and predictable):
            return self._failure(Cause.OUT_OF_STEPS, f"{self.steps:,}")
        if self.enough and self.work >= self.next_look and self.listed is None:
            self.next_look = 4 * self.work
            failure = self._failure(Cause.NOT_NEEDED)
            return failure if self.enough(self._tube(failure)) else None
        return None

    def _why_stuck(self, culprit: int) -> Failure:
        if culprit != NO_SLOT:
            return self._failure(Cause.UNDEFINED, self.method.program.sources[culprit])
        looseness = np.nan_to_num(self.method.looseness(), nan=np.inf)
        worst = self.model.states[looseness.argmax()] if looseness.max() > 0 else "the states"
        return self._failure(Cause.BLEW_UP, worst)

    def _tube(self, failure: Failure | None) -> Tube:
        curves, conserved = self.recorder.curves, np.flatnonzero(self.outputs.conserved)
        if len(curves) and len(conserved):
            curves[:, :, conserved] = self.first[:, :1, conserved]
        ends = np.concatenate(self.taken)
        strides = ends - np.append(0.0, ends[:-1] % 1)
        tube = Tube(
            np.array(self.recorder.ticks, dtype=object),
            self.unit,
            curves,
            failure,
            self.steps,
            self.work,
            self.method.variables,
            self.method.error(),
            self.method.influence(),
            strides if self.steps < MAX_LISTED_STEPS and not self.clocks else None,
        )
        return in_real_time(tube, self.meetings) if self.clocks else tube
