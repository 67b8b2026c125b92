"""Follow a branch through its location in real time, up to the fates that its runs may have there.

A run that may reach a surface in some step has one of two fates. It reaches the surface, and goes on from a
set on it (`crossing.py`), or it does not, and goes on with the steps.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from reach.arithmetic.interval import Array, Interval
from reach.arithmetic.rounding import quietly
from reach.control.strides import SHORTEST, Progress, Stretch
from reach.core.status import NO_SLOT, SHORTEST_TIME, Cause
from reach.core.tube import HI, LO
from reach.hybrid.branch import Branch
from reach.hybrid.course import EXPIRY, NO_STOPS, Course, Steps, is_clear, touching
from reach.hybrid.crossing import crossings, gathered, within
from reach.hybrid.guard_channels import Passage, Signs
from reach.hybrid.instant import Stuck
from reach.hybrid.surfaces import ABOVE, ON, STRICT, signs_within
from reach.hybrid.window import Window
from reach.integration.methods import TaylorMethod

_PARTS = 8  # into which a step that meets a surface is cut
_FINEST = 2.0**-44  # stride
_STEADY_RATE = 4  # the most by which a rate varies over a step from which a crossing is begun
_ABREAST = 1.4  # the longest time to a surface over the shortest, up to which a crossing needs no head start
_WINDOW_STEPS, _LONGEST_WINDOW = 4, 8  # usual and longest steps, in which runs arrive as one fate
_TRAIL = 32  # batches, from which a crossing may be begun


class _Place(NamedTuple):
    """The branch at a position in the stretch, and the stride to try next."""

    branch: Branch
    position: float
    stride: float

    @property
    def signs(self) -> Signs:
        assert self.branch.signs is not None
        return self.branch.signs


class Flight:
    """`branch` says how far the runs got, if `Stuck` is raised."""

    def __init__(self, course: Course, branch: Branch) -> None:
        self.course, self.mover, self.watch, self.end = (
            course,
            course.mover,
            course.watch,
            course.chronicle.end,
        )
        self.method = self.mover.method(course.location.field, self.watch)
        self.start, self.stop = (
            branch.time,
            min(self.end, self.end if course.expiry is None else course.expiry),
        )
        span, settings = float(self.end - course.automaton.model.ensemble.start), self.mover.settings
        length = span if self.start is None else float(self.stop - self.start)
        if length < SHORTEST_TIME / SHORTEST:
            raise Stuck(Cause.TOO_SHORT)
        smooth, rough = (span / length / count for count in (settings.segments, settings.rough_segments))
        self.stretch = Stretch(length, settings.tolerance, smooth, rough, 1.0, NO_STOPS)
        self.habit = self.mover.habits[course.location.field, self.watch]
        self.here = _Place(branch, 0.0, max((self.habit.step or span / 256) / length, 4 * SHORTEST))
        self._trail: deque[tuple[_Place, Steps, int]] = deque(maxlen=_TRAIL)

    @property
    def branch(self) -> Branch:
        return self.here.branch

    def first_step(self) -> float | None:
        """The earliest time after one step, unless runs may meet a surface in it."""
        steps = self._steps(self.here, self._expected() / 4, SHORTEST)
        return float(steps.curves[0, -1, self.mover.clock, LO]) if steps.count_while(is_clear) else None

    def fates(self) -> list[Branch]:
        try:
            return self._fly()
        except Stuck as stuck:
            # A set may bend beyond repair on its way to a surface, as before a spike.
            for i in self.watch.guarded if stuck.cause is Cause.BLEW_UP else ():
                if self.here.signs[i] in STRICT and (fates := self._with_head_start([i])) is not None:
                    return fates
            # Filippov's mix is 0/0 where both fields stop pushing at once.
            if stuck.cause is Cause.UNDEFINED and self.course.location.sliding:
                return self._without_sliding()
            raise

    def _expected(self) -> float:
        """A guess at the position of the next crossing."""
        return max(self.habit.duration / self.stretch.length, _PARTS * _FINEST)

    def _fly(self) -> list[Branch]:
        sharp_until = 1.25 * self._expected() if self.habit.duration < math.inf else 0.0
        longest, count = sharp_until / _PARTS, 8
        may_gather, may_rush, may_cross = self.start is None and self.stop != self.course.expiry, True, True
        while True:
            here = self.here
            if here.position >= sharp_until:
                longest, count = math.inf, 2 * count
            distance = sharp_until - here.position if longest < math.inf else count * here.stride
            steps = self._steps(here, longest, distance)
            clear = steps.count_while(is_clear)
            self._trail.append((here, steps, min(clear + 1, len(steps.ends))))
            if may_gather and (late := np.flatnonzero(steps.times.hi[: clear + 1] >= self.end)).size:
                may_gather, self._trail[-1] = False, (here, steps, late[0] + 1)
                early = self._head_start([EXPIRY], float(self.end)) or self._after(here, steps, late[0])
                if fates := gathered(self.course, early.branch, self.end):
                    return fates
                self._trail[-1] = here, steps, min(clear + 1, len(steps.ends))
            if (past := np.flatnonzero(steps.times.lo[:clear] > self.course.chronicle.past_end)).size:
                history = self.course.recorded(here.branch.history, steps, past[0])
                return [replace(here.branch, history=history, is_finished=True)]
            if clear == len(steps.ends):
                self.here = self._after(here, steps, clear)
                if (fates := self._fates_after(steps, longest)) is not None:
                    return fates
                continue
            passage = steps.passages[clear]
            met, stride = (
                passage.met or (),
                steps.ends[clear] - (steps.ends[clear - 1] if clear else here.position),
            )
            if not passage.possible:
                return []
            self.habit.duration = steps.ends[clear] * self.stretch.length
            at_start = self._at_starts(steps, slice(clear, clear + 1))
            if met and may_rush and self._is_drawn_out(at_start[:, 0], met, passage.signs, stride):
                may_rush = False
                if (fates := self._with_head_start(met)) is not None:
                    return fates
            self.here = self._after(here, steps, clear)
            is_coarse = stride > _FINEST and self._is_coarse(steps, clear, at_start)
            variation = self._variation(steps.bounds[:, clear], met, passage.signs)
            is_direct = len(met) == 1 and may_cross and variation < _STEADY_RATE
            if met and (is_direct if is_coarse else variation < math.inf):
                if (fates := crossings(self.course, self.branch, met)) is not None:
                    return fates
                may_cross = False
            if not is_coarse:
                return self._window(stride) if met else self._unresolved(steps, clear)
            longest, sharp_until = stride / _PARTS, steps.ends[clear]

    def _fates_after(self, steps: Steps, longest: float) -> list[Branch] | None:
        """The fates, if the flight ends after these clear steps."""
        here, course = self.here, self.course
        if here.position == 1 and self.start is not None:
            self.habit.step = max(self.habit.step, here.stride * self.stretch.length)
            return [course.arrival_at(here.branch, here.signs, self.stop)]
        usual = min(self.habit.step / self.stretch.length, longest)
        course.require_progress(self.method, steps.progress, SHORTEST, usual)
        if longest == math.inf:
            self.habit.step = min(here.stride, self.stretch.longest) * self.stretch.length
        watched = course.location.unresolved & self.watch.places.keys()  # no run leaves the others
        if any(here.signs[self.watch.places[surface]] in STRICT for surface in watched):
            return [course.arrival(here.branch, here.signs)]
        return [here.branch] if here.position == 1 else None

    def _steps(
        self, place: _Place, longest: float, distance: float, method: TaylorMethod | None = None
    ) -> Steps:
        """Steps from a place, until they have covered that share of the stretch."""
        stretch = self.stretch._replace(
            longest=float(min(self.stretch.longest, longest)),
            longest_rough=float(min(self.stretch.longest_rough, longest)),
            pause=float(min(1.0, place.position + max(distance, SHORTEST))),
        )
        progress = Progress(place.position, place.stride, 0, 0, 0, 0, NO_SLOT)
        points, may_expire = place.branch.points, self.start is None
        return self.course.steps(method or self.method, points, place.signs, stretch, progress, may_expire)

    def _after(self, place: _Place, steps: Steps, count: int) -> _Place:
        """The place after the first steps of a batch. Only its last set is kept, so they are repeated."""
        if count == len(steps.ends):
            points, stride = steps.points, steps.progress.stride
            if not count:
                return place._replace(stride=stride)
        elif count:
            stops = steps.ends[:count].copy()
            stretch = self.stretch._replace(pause=float(stops[-1]), stops=stops)
            points, progress = place.branch.points, Progress(place.position, 1.0, 0, 0, 0, 0, NO_SLOT)
            while progress.position < stretch.pause:
                self.course.require_progress(self.method, progress, SHORTEST, 0.0)
                points, progress, _, _ = self.mover.advance(self.method, points, stretch, progress)
            stride = float(steps.ends[count] - stops[-1])
        else:
            return place
        position, signs = float(steps.ends[count - 1]), steps.passages[count - 1].signs
        time = None if self.start is None else self.start + Fraction(position) * (self.stop - self.start)
        history = self.course.recorded(place.branch.history, steps, count)
        branch = replace(place.branch, points=points, signs=signs, time=time, history=history)
        return _Place(branch, position, stride)

    def _at_starts(self, steps: Steps, chosen: slice, sharply: bool = False) -> Interval:
        """The watched values and then the time where these steps start, shaped [value, step]."""
        values, times = (
            self.watch.bounds(steps.curves[chosen], 0.0, sharply),
            steps.curves[chosen, 0, self.mover.clock],
        )
        return Interval(np.vstack([values.lo, times[:, LO]]), np.vstack([values.hi, times[:, HI]]))

    @quietly
    def _is_coarse(self, steps: Steps, step: int, at_start: Interval) -> bool:
        """Whether a shorter step would tell more: what it meets moves by more than the set is wide."""
        passage, start = steps.passages[step], at_start[:, 0]
        during = np.append(
            (steps.bounds.hi - steps.bounds.lo)[:, step], (steps.times.hi - steps.times.lo)[step]
        )
        moves, signs = ~(during <= 1.5 * (start.hi - start.lo)) & ~start.undefined, signs_within(start)

        def is_coarse(i: int) -> bool:
            if i == EXPIRY or not (signs[i] & ON and self.watch.has_rate[i]):
                return moves[i]
            if signs[i + 1] & ON:
                return moves[i] and is_coarse(i + 1)
            return moves[i] or signs[i + 1] == self.here.signs[i]

        return any(map(is_coarse, self.watch.guarded if passage.met is None else passage.met))

    @staticmethod
    @quietly
    def _variation(bounds: Interval, met: Collection[int], signs: Signs) -> Array:
        """The most by which the rates towards the surfaces `met` vary. It is infinite if one may be 0."""
        worst = np.ones(bounds.lo.shape[1:])
        for i in set(met) - {EXPIRY}:
            rate = -bounds[i + 1] if signs[i] == ABOVE else bounds[i + 1]
            worst = np.maximum(worst, np.where(rate.lo > 0, rate.hi / rate.lo, math.inf))
        return worst

    @quietly
    def _spreads(self, at_starts: Interval, met: Sequence[int], signs: Signs, expiry: float) -> Array:
        """The longest time to the surfaces `met` over the shortest, or NaN if all runs recede from one."""
        worst = self._variation(at_starts, met, signs)
        for i in met:
            if i == EXPIRY:
                gap = Interval(expiry - at_starts.hi[i], expiry - at_starts.lo[i])
            else:
                gap, away = (at_starts[j] if signs[i] == ABOVE else -at_starts[j] for j in (i, i + 1))
                worst = np.where(away.lo > 0, math.nan, worst)
            worst = worst * np.where(gap.lo > 0, gap.hi / gap.lo, math.inf)
        return worst

    @quietly
    def _is_drawn_out(self, at_start: Interval, met: Sequence[int], signs: Signs, stride: float) -> bool:
        """Whether runs are not abreast, and their rates differ or the last of them needs many more steps."""
        if not self._spreads(at_start, met, signs, self.course.expires.lo) > _ABREAST:
            return False
        times = [
            self.course.expires.lo - at_start.lo[i]
            if i == EXPIRY
            else at_start[i].magnitude / at_start[i + 1].magnitude
            for i in met
        ]
        return (
            self._variation(at_start, met, signs) > _ABREAST
            or max(times) > _PARTS * stride * self.stretch.length
        )

    def _head_start(self, met: Sequence[int], expiry: float) -> _Place | None:
        """An earlier place from which all runs approach these surfaces, as nearly abreast as can be.

        Scaling a field by very different times would cost as much accuracy as a wide set does.
        """
        least, best = math.inf, None
        for place, steps, count in reversed(self._trail):
            spreads = self._spreads(self._at_starts(steps, slice(count), True), met, self.here.signs, expiry)
            for step, spread in reversed(list(enumerate(spreads.tolist()))):
                if math.isnan(spread) or least <= _ABREAST:
                    return best and self._after(*best)
                if spread < 0.98 * least:
                    least, best = spread, (place, steps, step)
        return best and self._after(*best)

    def _with_head_start(self, met: Sequence[int]) -> list[Branch] | None:
        early = self._head_start(met, self.course.expires.lo)
        if not early or any(i != EXPIRY and early.signs[i] not in STRICT for i in met):
            return None
        return crossings(self.course, early.branch, met)

    def _window(self, stride: float) -> list[Branch]:
        """The fates of runs in the next steps that meet surfaces, whichever way they move."""
        first = last = self.here
        method, clock = self.mover.method(self.course.location.field, self.watch, True), self.mover.clock
        usual = max(stride, min(self.habit.step / self.stretch.length or math.inf, self.stretch.longest))
        positions, curves, passages = [first.position], [], list[Passage]()
        longest, is_steady = stride, True
        while True:
            place = last._replace(stride=min(last.stride, longest) if passages else stride)
            steps = self._steps(place, longest, _WINDOW_STEPS * longest, method)
            count = steps.count_while(lambda passage: passage.possible and passage.met)
            count = count or int(not passages and steps.count_while(is_clear) > 0)
            positions, passages = positions + steps.ends[:count].tolist(), passages + steps.passages[:count]
            curves.append(steps.curves[:count, :, clock + 1 : clock + 1 + len(method.polynomial)])
            some_miss = count == len(steps.ends) or steps.passages[count].possible
            last = self._after(last, steps, count)
            # A long window pays while runs keep approaching, since each can then be read at its own time.
            met = {i for passage in steps.passages[:count] for i in passage.met or ()}
            is_steady &= bool((self._variation(steps.bounds[:, :count], met, last.signs) < math.inf).all())
            room = _LONGEST_WINDOW * self.stretch.longest if is_steady else _WINDOW_STEPS * usual
            if not 0 < count == len(steps.ends) or last.position >= min(1.0, first.position + room):
                break
            self.course.require_progress(method, steps.progress, SHORTEST, usual)
            longest = min(3 * longest, room / _PARTS)
        if some_miss and not passages:
            self.course.require_progress(method, steps.progress, SHORTEST, 0.0)
            return self._unresolved(steps, 0)
        fates, states = [], np.concatenate(curves)
        for target in sorted({target for passage in passages for target in passage.met or ()}):
            own = [i for i, passage in enumerate(passages) if target in (passage.met or ())]
            window = Window(
                self.mover.basis, states[own[0] : own[-1] + 1], np.array(positions[own[0] : own[-1] + 2])
            )
            fates.append(within(self.course, last.branch, target, window, [passages[i] for i in own]))
        if some_miss and last.position == 1 and self.start is not None:
            signs = touching(last.signs, passages[-1].met or ())
            fates.append(self.course.arrival_at(last.branch, signs, self.stop))
        elif some_miss:
            fates.append(last.branch)
        return [fate for fate in fates if fate]

    def _unresolved(self, steps: Steps, step: int) -> list[Branch]:
        """The fates where a step leaves it open whether runs stay in the location."""
        if self.course.location.sliding:
            return self._without_sliding()
        for i in self.watch.guarded:
            if steps.bounds.undefined[i, step]:
                raise Stuck(Cause.UNDEFINED, self.watch.values[i])
        signs = steps.passages[step].signs
        unclear = [self.watch.values[i] for i in self.watch.guarded if signs[i] not in STRICT]
        raise Stuck(Cause.UNDECIDED, unclear[0] if unclear else "a guard")

    def _without_sliding(self) -> list[Branch]:
        """If we cannot tell how runs slide, their switches are enclosed as signals from here on."""
        location = self.course.location
        location = location._replace(unresolved=location.unresolved | location.sliding)
        return [replace(self.course.arrival(self.branch, self.here.signs), location=location)]
