"""Follow a branch through its location, up to the fates that its runs may have there.

A run that may reach a surface in some step has one of two fates. It reaches the surface, and goes on from a
set on it, or it does not, and goes on with the steps. Where all runs approach at a nonzero rate, Hénon's
field takes each exactly onto the surface. Otherwise the time of arrival becomes one more generator.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from reach.arithmetic.interval import Interval
from reach.arithmetic.rounding import quietly
from reach.control.strides import SHORTEST, Progress, Stretch
from reach.core.status import NO_SLOT, SHORTEST_TIME, Cause
from reach.core.tube import HI, LO
from reach.hybrid.automaton import GAP
from reach.hybrid.branch import Branch
from reach.hybrid.history import Chronicle, History
from reach.hybrid.instant import Stuck
from reach.hybrid.mover import Mover
from reach.hybrid.sets import TaylorSet
from reach.hybrid.surfaces import ABOVE, ON, STRICT, at_time, flipped, signs_within, time_of
from reach.hybrid.watch import Passage, Signs, watching
from reach.integration.methods import TaylorMethod
from reach.kernels import Stacks, Vector

_DEADLINE = -1  # stands among the surfaces for the next exact instant, and wins a tie
_NO_STOPS = np.zeros(0)
_PARTS = 8  # into which a step that meets a surface is cut
_FINEST = 2.0**-44  # stride
_STEADY_RATE = 4  # the most by which a rate varies over a step from which a crossing is begun
_WINDOW_BATCHES, _WINDOW_STEPS = 10, 4  # in which runs arrive as one fate. Each batch has longer steps
_SLOWEST_CROSSING = 2.0**-18  # stride, below which some runs probably never arrive
_MOST_RECALLED = 24  # crossings


class _Steps(NamedTuple):
    """A batch. `points` and `progress` are at its end. The passages stop where no more can be told."""

    points: TaylorSet
    progress: Progress
    ends: Vector
    curves: Stacks
    bounds: Interval  # [watched value, step]
    times: Interval
    passages: list[Passage]

    def count_while(self, test: Callable[[Passage], object]) -> int:
        return next((i for i, passage in enumerate(self.passages) if not test(passage)), len(self.passages))


class Flight:
    """`branch` is kept up to date, so that it says how far the runs got if `Stuck` is raised.

    Fates that are past the `end` are added to `finished`. `check` is called before each batch of steps.
    """

    def __init__(
        self,
        branch: Branch,
        mover: Mover,
        chronicle: Chronicle,
        next_jump: Fraction | None,
        check: Callable[[], None],
    ) -> None:
        self.branch, self.mover, self.chronicle, self.check = branch, mover, chronicle, check
        self.automaton, self.location, self.end = mover.automaton, branch.location, chronicle.end
        self.watch = watching(self.automaton, self.location.invariant, self.location.chains)
        self.method = mover.method(self.location.field, self.watch)
        self.deadline = min((t for t in (next_jump, self.location.expiry) if t is not None), default=None)
        self.stop = self.end if self.deadline is None else min(self.deadline, self.end)
        self.finished: list[Branch] = []
        self._start, self._position = branch.time, 0.0
        self._past_end = float(Interval.of(self.end).hi)
        self._deadline = Interval(math.inf) if self.deadline is None else Interval.of(self.deadline)
        span, settings = float(self.end - self.automaton.model.ensemble.start), mover.settings
        length = span if branch.time is None else float(self.stop - branch.time)
        if length < SHORTEST_TIME / SHORTEST:
            raise Stuck(Cause.TOO_SHORT)
        longest = (span / length / count for count in (settings.segments, settings.rough_segments))
        self._stretch = Stretch(length, settings.tolerance, *longest, 1.0, _NO_STOPS)
        self._stride = max(mover.usual_step.get(self.location.field, span / 256) / length, 4 * SHORTEST)

    def first_step(self) -> float | None:
        """The earliest time after one step, unless runs may meet a surface in it."""
        steps = self._flow(math.inf, SHORTEST)
        return float(steps.curves[0, -1, self.mover.clock, LO]) if steps.count_while(_is_clear) else None

    def fates(self) -> list[Branch]:
        longest, sharp_until, count, has_tried = math.inf, 0.0, 8, False
        may_gather = self._start is None and self.stop != self.deadline
        while True:
            if self._position >= sharp_until:
                longest, count = math.inf, 2 * count
            before = self._position
            steps = self._flow(longest, sharp_until - before if longest < math.inf else count * self._stride)
            clear = steps.count_while(_is_clear)
            if may_gather and (late := np.flatnonzero(steps.times.hi[: clear + 1] >= self.end)).size:
                may_gather = False
                self._take(steps, late[0])
                if gathered := self._gathered():
                    return gathered
                continue
            if (past := np.flatnonzero(steps.times.lo[:clear] > self._past_end)).size:
                self.finished.append(
                    replace(self.branch, history=self._recorded(self.branch.history, steps, past[0]))
                )
                return []
            self._take(steps, clear)
            if clear == len(steps.ends):
                if (fates := self._after_batch(steps, before, longest)) is not None:
                    return fates
                continue
            passage, stride = steps.passages[clear], steps.ends[clear] - self._position
            if not passage.possible:
                return []
            met, is_coarse = passage.met or (), stride > _FINEST and self._is_coarse(steps, clear)
            is_direct = len(met) == 1 and not has_tried and self._approach_ratio(steps, clear) < _STEADY_RATE
            if met and (is_direct if is_coarse else self._approach_ratio(steps, clear) < math.inf):
                if (fates := self._crossings(met)) is not None:
                    return fates
                has_tried = True
            if not is_coarse:
                return self._window(stride) if met else self._unresolved(passage)
            longest, sharp_until = stride / _PARTS, steps.ends[clear]

    def _after_batch(self, steps: _Steps, before: float, longest: float) -> list[Branch] | None:
        """The fates, if the flight ends after these clear steps."""
        if self._position == 1 and self._start is not None:
            return [self._at_instant(self.branch, self._signs, self.stop)]
        self._require_progress(self.method, steps.progress, SHORTEST)
        if longest == math.inf:
            self.mover.usual_step[self.location.field] = self._stride * self._stretch.length
        if any(self._signs[self.watch.places[surface]] in STRICT for surface in self.location.unresolved):
            return [self._arrival(self.branch, self._signs)]
        return [self.branch] if self._position == 1 else None

    @property
    def _signs(self) -> Signs:
        assert self.branch.signs is not None
        return self.branch.signs

    def _flow(self, longest: float, distance: float) -> _Steps:
        """Steps in real time from where we are, until they have covered that share of the stretch."""
        stretch = self._stretch._replace(
            longest=float(min(self._stretch.longest, longest)),
            longest_rough=float(min(self._stretch.longest_rough, longest)),
            pause=float(min(1.0, self._position + max(distance, SHORTEST))),
        )
        progress = Progress(self._position, self._stride, 0, 0, 0, 0, NO_SLOT)
        return self._steps(
            self.method, self.branch.points, self._signs, stretch, progress, self._start is None
        )

    @quietly
    def _steps(
        self,
        method: TaylorMethod,
        points: TaylorSet,
        signs: Signs,
        stretch: Stretch,
        progress: Progress,
        has_deadline: bool,
    ) -> _Steps:
        self.check()
        points, progress, ends, curves = self.mover.advance(method, points, stretch, progress)
        bounds, clock = self.watch.bounds(curves), curves[:, :, self.mover.clock]
        times = Interval(clock[..., LO].min(1), clock[..., HI].max(1))
        undefined = bounds.undefined[self.watch.guarded].any(0).tolist()
        reaching = (has_deadline & ~(times.hi < self._deadline.lo)).tolist()
        passages = []
        for i, seen in enumerate(signs_within(bounds).T.tolist()):
            passage = self.watch.passage(signs, tuple(seen))
            if undefined[i] and passage.possible:
                passage = passage._replace(met=None)
            if reaching[i] and passage.met is not None:
                possible = passage.possible and not times.lo[i] > self._deadline.hi
                passage = Passage(passage.signs, (_DEADLINE, *passage.met), possible)
            passages.append(passage)
            if passage.met is None or not passage.possible:
                break
            signs = passage.signs
        return _Steps(points, progress, ends, curves, bounds, times, passages)

    def _recorded(self, history: History, steps: _Steps, count: int) -> History:
        signs = _union([passage.signs for passage in steps.passages[:count]])
        sides = {surface: signs[i] for surface, i in self.watch.places.items()} if count else {}
        between = self.branch.since, self.deadline
        return self.chronicle.extended(history, steps.curves[:count], self.location, sides, between)

    def _take(self, steps: _Steps, count: int) -> None:
        """Move on by the first steps of a batch. Only its last set is kept, so they are repeated."""
        if count == len(steps.ends):
            points, self._stride = steps.points, steps.progress.stride
        elif count:
            stretch = self._stretch._replace(
                pause=float(steps.ends[count - 1]), stops=steps.ends[:count].copy()
            )
            points, progress = self.branch.points, Progress(self._position, 1.0, 0, 0, 0, 0, NO_SLOT)
            while progress.position < stretch.pause:
                self._require_progress(self.method, progress, SHORTEST)
                points, progress, _, _ = self.mover.advance(self.method, points, stretch, progress)
            self._stride = float(steps.ends[count] - steps.ends[count - 1])
        if count:
            self._position = float(steps.ends[count - 1])
            start, signs = self._start, steps.passages[count - 1].signs
            time = None if start is None else start + Fraction(self._position) * (self.stop - start)
            history = self._recorded(self.branch.history, steps, count)
            self.branch = replace(self.branch, points=points, signs=signs, time=time, history=history)

    def _require_progress(self, method: TaylorMethod, progress: Progress, shortest: float) -> None:
        usual = self.mover.usual_step.get(self.location.field, 0.0) / self._stretch.length
        is_slow = (
            progress.attempts > 16 and progress.stride < (usual if method is self.method else 2.0**-5) / 8
        )
        if progress.position == 1 or (progress.stride >= shortest and not is_slow):
            return
        if progress.culprit != NO_SLOT and not progress.stride >= shortest:
            raise Stuck(Cause.UNDEFINED, method.program.sources[progress.culprit])
        looseness = np.nan_to_num(method.looseness(), nan=np.inf)
        looseness[self.automaton.gap] = 0
        if not progress.stride >= shortest or looseness.max() > 0.5:
            raise Stuck(
                Cause.BLEW_UP, self.automaton.states[looseness.argmax()] if looseness.max() else "the states"
            )

    @quietly
    def _is_coarse(self, steps: _Steps, step: int) -> bool:
        """Whether a shorter step would tell more: what it meets moves by more than the set is wide."""
        met = steps.passages[step].met
        places = list(self.watch.places.values()) if met is None else [i for i in met if i != _DEADLINE]
        during, first = (
            steps.bounds[places, step],
            self.watch.bounds(steps.curves[step : step + 1], 0.0)[places, 0],
        )
        moves = ~(during.hi - during.lo <= 1.5 * (first.hi - first.lo)) & ~first.undefined
        lo, hi = steps.curves[step, 0, self.mover.clock, [LO, HI]]
        waits = _DEADLINE in (met or ()) and steps.times.hi[step] - steps.times.lo[step] > 1.5 * (hi - lo)
        return bool(moves.any() or waits)

    def _approach_ratio(self, steps: _Steps, step: int) -> float:
        """The most by which the rates towards the surfaces that a step meets vary."""
        worst = 1.0
        for i in steps.passages[step].met or ():
            if i != _DEADLINE:
                rate = -steps.bounds[i + 1, step] if self._signs[i] == ABOVE else steps.bounds[i + 1, step]
                worst = max(worst, rate.hi / rate.lo if rate.lo > 0 else math.inf)
        return worst

    def _crossings(self, met: Sequence[int]) -> list[Branch] | None:
        """One fate for each surface that may be met first, or None unless all runs approach each of them."""
        targets, fates = list(met), []
        try:
            for target in targets:
                fate, others = self._approach(target, self.deadline)
                targets += sorted(others.difference(targets))
                fates += [fate] if fate else []
        except Stuck as stuck:
            if stuck.cause in (Cause.STOPPED, Cause.OUT_OF_STEPS):
                raise
            return None
        self.finished += [fate for fate in fates if fate.signs is not None]
        return [fate for fate in fates if fate.signs is None]

    def _gathered(self) -> list[Branch] | None:
        """The runs all at the end at once, if none meets a surface before. That sharpens the last bounds."""
        try:
            if self.branch.times(self.automaton.time).hi < self.end:
                fate, _ = self._approach(_DEADLINE, self.end)
                return [fate] if fate else None
        except Stuck as stuck:
            if stuck.cause in (Cause.STOPPED, Cause.OUT_OF_STEPS):
                raise
        return None

    def _approach(self, target: int, time: Fraction | None) -> tuple[Branch | None, set[int]]:
        """The runs that reach the target first, if any, and the surfaces that they may meet on the way."""
        automaton, mover, field = self.automaton, self.mover, self.location.field
        start, history = self._signs, self.branch.history
        if target == _DEADLINE:
            assert time is not None
            points = self.branch.points.assigned(automaton.gap, Interval.of(time), minus=automaton.time)
            field = automaton.sweeping(field)
        else:
            points = mover.jumped(self.branch.points, {GAP: -self.watch.values[target]})
            field = automaton.approaching(field, self.watch.values[target])
        method, signs, so_far, met = mover.method(field, self.watch), start, start, set[int]()
        stretch, progress = self._whole_stretch()
        while progress.position < 1:
            self._require_progress(method, progress, _SLOWEST_CROSSING)
            steps = self._steps(method, points, signs, stretch, progress, target != _DEADLINE)
            for i, passage in enumerate(steps.passages):
                if not passage.possible:
                    return None, met
                so_far, signs = _union([so_far, passage.signs]), passage.signs
                # Hénon's field ends on the first zero, and goes forward in time only towards the surface.
                leaves = target != _DEADLINE and signs[target + 1] & start[target]
                if (
                    passage.met is None
                    or leaves
                    or any(j >= 0 and so_far[j] not in STRICT for j in passage.met)
                ):
                    raise Stuck(Cause.UNDECIDED)
                if passage.met and target == _DEADLINE and time != self.deadline:
                    raise Stuck(Cause.UNDECIDED)
                met.update(passage.met)
                if steps.times.lo[i] > self._past_end:
                    return replace(self.branch, history=self._recorded(history, steps, i)), met
            points, progress = steps.points, steps.progress
            history = self._recorded(history, steps, len(steps.ends))
        branch = replace(self.branch, points=points, history=history)
        return self._on_target(
            branch, target, time, signs, passage.met or (), flipped(start[target]) if target >= 0 else 0, True
        ), met

    def _whole_stretch(self) -> tuple[Stretch, Progress]:
        settings = self.mover.settings
        longest = min(6 / settings.segments, 1.0), min(16 / settings.rough_segments, 1.0)
        return Stretch(1.0, settings.tolerance, *longest, 1.0, _NO_STOPS), Progress(
            0.0, 0.25, 0, 0, 0, 0, NO_SLOT
        )

    def _window(self, stride: float) -> list[Branch]:
        """The fates of runs in the next steps that meet surfaces, whichever way they move."""
        start, first = self.branch, self._position
        limit = (
            first
            + _WINDOW_STEPS * self.mover.usual_step.get(self.location.field, math.inf) / self._stretch.length
        )
        limit = min(limit, first + _WINDOW_STEPS * self._stretch.longest)
        passed: list[tuple[float, float, Passage]] = []
        for _ in range(_WINDOW_BATCHES):
            before, self._stride = self._position, stride
            steps = self._flow(stride, _WINDOW_STEPS * stride)
            count = steps.count_while(lambda passage: passage.possible and passage.met)
            count = count or (not passed and min(1, steps.count_while(_is_clear)))
            passed += zip([before, *steps.ends], steps.ends[:count], steps.passages, strict=False)
            is_left = count == len(steps.ends) or steps.passages[count].possible
            try:
                self._take(steps, count)
                self._require_progress(
                    self.method, steps.progress._replace(attempts=0), SHORTEST * (not passed)
                )
            except Stuck:
                self.branch = start
                raise
            if count < len(steps.ends) or not count or self._position >= min(limit, 1):
                break
            stride *= 2
        missed, self.branch = self.branch, start
        if not passed and is_left:
            raise Stuck(Cause.UNDECIDED, "a surface")
        targets = sorted({target for *_, passage in passed for target in passage.met or ()})
        found = [self._swept(target, passed, first, missed.history) for target in targets]
        fates = [fate for fate in found if fate]
        if is_left and self._position == 1 and self._start is not None:
            last = passed[-1][2]
            return [*fates, self._at_instant(missed, _touching(last.signs, last.met or ()), self.stop)]
        return [*fates, missed] if is_left else fates

    def _swept(
        self, target: int, passed: list[tuple[float, float, Passage]], first: float, history: History
    ) -> Branch | None:
        """The runs that reach the target in one of the steps passed since the position `first`."""
        own = [step for step in passed if target in (step[2].met or ())]
        length = Interval(self._stretch.length) * Interval(1 - 2.0**-52, 1 + 2.0**-52)
        delay = (Interval(float(own[0][0]), float(own[-1][1])) - Interval(first)) * length
        points = self.branch.points.assigned(self.automaton.gap, delay)
        method = self.mover.method(self.automaton.sweeping(self.location.field), self.watch)
        stretch, progress = self._whole_stretch()
        while progress.position < 1:
            self._require_progress(method, progress, _SLOWEST_CROSSING)
            points, progress, _, _ = self.mover.advance(method, points, stretch, progress)
        signs = _union([passage.signs for *_, passage in own])
        met = {i for *_, passage in own for i in passage.met or ()}
        towards = flipped(signs[target]) | ON if target != _DEADLINE else 0
        branch = replace(self.branch, points=points, history=history)
        return self._on_target(branch, target, self.deadline, signs, sorted(met), towards, False)

    def _on_target(
        self,
        branch: Branch,
        target: int,
        time: Fraction | None,
        signs: Signs,
        met: Sequence[int],
        towards: int,
        is_near: bool,
    ) -> Branch | None:
        """Those of the runs that are on the target, whose rate has the signs `towards`.

        They may also be on the surfaces `met`, but a tie counts as the fate of the first of them.
        """
        known = list(_touching(signs, [i for i in met if i > target]))
        surface = at_time(time) if target == _DEADLINE and time is not None else self.watch.values[target]
        branch = replace(branch, points=self.mover.on_surface(branch.points, surface, is_near))
        for i in met:
            others = i not in (target, _DEADLINE)
            if others and not signs_within(self.mover.bounds(branch.points, self.watch.values[i])) & known[i]:
                return None
        if target == _DEADLINE and time is not None:
            return self._at_instant(branch, tuple(known), time)
        times = branch.times(self.automaton.time)
        if times.lo >= self._deadline.hi:
            return None
        known[target], known[target + 1] = ON, known[target + 1] & towards
        crossings = (*branch.crossings[1 - _MOST_RECALLED :], float(times.ball()[0]))
        return self._arrival(replace(branch, time=None, crossings=crossings), tuple(known))

    def _arrival(self, branch: Branch, signs: Signs) -> Branch:
        facts = dict(self.location.steady)
        for surface, found in self.watch.facts(signs).items():
            facts[surface] = facts.get(surface, found) & found
        return replace(branch, signs=None, facts=facts)

    def _at_instant(self, branch: Branch, signs: Signs, time: Fraction) -> Branch:
        branch = self._arrival(branch, signs)
        facts = {surface: x for surface, x in branch.facts.items() if time_of(surface) is None}
        points = branch.points.assigned(self.automaton.time, Interval.of(time))
        since = time if time == self.deadline else branch.since
        return replace(branch, points=points, facts=facts | {at_time(time): ON}, time=time, since=since)

    def _unresolved(self, passage: Passage) -> list[Branch]:
        """If we cannot tell how long runs slide, their switches are enclosed as signals from here on."""
        if self.location.sliding:
            location = self.location._replace(unresolved=self.location.unresolved | self.location.sliding)
            return [replace(self._arrival(self.branch, self._signs), location=location)]
        unclear = [surface for surface, i in self.watch.places.items() if passage.signs[i] not in STRICT]
        for surface in unclear:
            if self.mover.bounds(self.branch.points, surface).undefined:
                raise Stuck(Cause.UNDEFINED, surface)
        raise Stuck(Cause.UNDECIDED, unclear[0] if unclear else "a surface")


def _is_clear(passage: Passage) -> bool:
    return passage.possible and passage.met == ()


def _union(signs: Sequence[Signs]) -> Signs:
    return tuple(reduce(or_, column) for column in zip(*signs, strict=True))


def _touching(signs: Signs, places: Sequence[int]) -> Signs:
    return tuple(x | ON if i in places else x for i, x in enumerate(signs))
