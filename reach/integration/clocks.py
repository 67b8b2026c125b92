"""Let each run keep its own clock, so that runs pass a spike or a switch side by side.

Runs of an oscillator differ mostly in phase, and a sharp turn then bends their set beyond any polynomial.
Here the integrator's time is s, and a run is at the real time s + lag, where

    dx/ds = (1 + skew) f(x),    d lag/ds = skew.

Between batches of steps, skew is set to an affine function of the run's state. Any function is sound while
skew > -1: the run follows its own path at another speed. Before a jump, skew = -lag/(time left) brings
every run there at once.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from reach.arithmetic.interval import Array, Interval
from reach.arithmetic.rounding import TINY, down, quietly, roundoff, up
from reach.control.strides import Progress, Stretch
from reach.core.sets import Channels
from reach.core.status import Cause, Failure
from reach.core.tube import HI, LO, Tube, flat_curves
from reach.deadline import Deadline
from reach.integration.methods import TaylorMethod
from reach.model.prepared import LAG, SKEW, Model

if TYPE_CHECKING:
    from reach.control.steering import Plan

_MOST_SKEW = 0.15
_SLOWLY = 1 / 64  # of the whole time, in which the common lag is corrected
_AHEAD, _LEAST_AHEAD = 0.4, 0.12  # the same, for which a plan is made, and for which it must still last
_PLAN_WORK, _TIME_WORK, _SETTING_WORK = 0.02, 8e-5, 2e-4
_NOTICE = 2.0  # runs start to gather this many lags before a jump


def with_lag(channels: Channels) -> Channels:
    """The channels for a model with clocks, and then the lag."""
    mid, error = (np.pad(x, ((0, 1), (0, 2))) for x in channels)
    mid[-1, -2], error[-1, -2] = 1.0, roundoff(2 * mid.shape[1])
    return Channels(mid, error + abs(mid) * roundoff(4))


class Clocks:
    """Sets skew in a method whose model has clocks."""

    def __init__(self, method: TaylorMethod, plain: Model, span: float, deadline: Deadline) -> None:
        from reach.control.steering import Steering  # SciPy takes long to import

        self.method, self.steering = method, plain.remembered("steering", lambda: Steering(plain))
        self.lag, self.skew = map(method.model.states.index, (LAG, SKEW))
        self.span, self.deadline, self.gathering, self._work = span, deadline, False, 0.0
        self._plan: Plan | None = None

    def begin(self, progress: Progress) -> None:
        """For each stretch, and for each part of a set."""
        self.gathering, self._plan = self.gathering and progress.position > 0, None

    def take_work(self) -> float:
        work, self._work = self._work, 0.0
        return work

    @quietly
    def set(self, stretch: Stretch, progress: Progress, must_meet: bool) -> Stretch | None:
        """The limits of the next batch, or None if a clock might stop. Unless runs must meet at the end of
        this stretch, they stay a little ahead, so that all have passed that time by then.
        """
        if self.gathering:
            return stretch
        own, centre = np.eye(len(self.method.polynomial))[self.lag], self.method.polynomial[:, 0]
        lag, left = self._range(own), (1 - progress.position) * stretch.length
        gains, batch = self._feedback(progress.position * stretch.length + centre[self.lag], left)
        if must_meet and not left > 2 * batch + _NOTICE * lag.magnitude:
            batch = (left - _NOTICE * lag.magnitude) / 2
            if not batch > 0.1 * left or lag.magnitude < 1e-3 * left:
                self.gathering = True
                return stretch if self._set_skew(-own / left, 0.0) else None
        wanted = self._range(gains)
        radius = (wanted.hi - wanted.lo) / 2
        gain = min(1.0, _MOST_SKEW / (radius + TINY))
        slowly = max(min(left / 4, _SLOWLY * self.span), batch)
        if must_meet:
            shift = -(lag.lo + lag.hi) / 2 / slowly
        else:
            shift = (0.1 * (lag.hi - lag.lo) + 1e-6 * self.span - lag.lo) / slowly
            shift += 1.1 * gain * radius * (left < 4 * max(_SLOWLY * self.span, batch))
        shift = np.clip(shift, -_MOST_SKEW, 2 * _MOST_SKEW)
        if not self._set_skew(-gain * gains, shift + gain * (wanted.lo + wanted.hi) / 2):
            return None
        share = batch / stretch.length
        return stretch._replace(
            pause=float(min(stretch.pause, progress.position + 0.5 * share)),
            longest=float(min(stretch.longest, share)),
            longest_rough=float(min(stretch.longest_rough, share)),
        )

    def _feedback(self, time: float, left: float) -> tuple[Array, float]:
        """The gains at this time of the central run, and for how long they serve."""
        if self._plan is None or self._plan.times[-1] - time < min(_LEAST_AHEAD * self.span, 0.5 * left):
            length = min(_AHEAD * self.span, left + _SLOWLY * self.span)
            polynomial, generators = self.method.polynomial[: self.lag], self.method.generators[: self.lag]
            extent = abs(polynomial[:, 1:]).sum(1) + abs(generators).sum(1)
            plan = self.steering.plan(polynomial[:, 0], extent, length, self.deadline)
            self._plan = plan._replace(times=time + plan.times)
            self._work += _PLAN_WORK + _TIME_WORK * len(plan.times)
        self._work += _SETTING_WORK
        times, gains, rates = self._plan
        at = int(np.clip(np.searchsorted(times, time, side="right") - 1, 0, len(times) - 2))
        batch = min(2 * (times[at + 1] - times[at]) + TINY, 1 / (abs(rates[at]) + TINY))
        return np.append(gains[at], [0.0, 0.0]), float(batch)

    def _range(self, weights: Array) -> Interval:
        """A guess at the range of a linear function over the set."""
        values = weights @ self.method.polynomial
        radius = abs(values[1:]).sum() + abs(weights @ self.method.generators).sum()
        return Interval(values[0] - radius, values[0] + radius)

    def _set_skew(self, weights: Array, constant: float) -> bool:
        """skew = weights x + constant, for weights that are known to four roundings. True if it is > -1."""
        method = self.method
        terms = method.polynomial.shape[1]
        columns = np.concatenate([method.polynomial, method.generators, np.zeros((len(weights), 1))], axis=1)
        skew = weights @ columns
        skew[0] += constant
        skew[-1] = (abs(weights) @ abs(columns).sum(1) + abs(constant)) * 2 * roundoff(
            len(weights) + 4
        ) + TINY
        columns[self.skew] = skew
        method.polynomial[:], method.generators = columns[:, :terms], columns[:, terms:]
        return bool(abs(skew).sum() < 0.99)


@quietly
def in_real_time(tube: Tube, meetings: list[int]) -> Tube:
    """From a tube over s whose last channel is the lag. At the ticks `meetings`, every lag was 0.

    A segment of real time gets the hull of all segments in which some run may be at such a time.
    """
    ticks, (lo, hi) = tube.ticks, (tube.curves[..., LO].min(1), tube.curves[..., HI].max(1))
    times = np.array([tick / tube.unit for tick in ticks])
    starts, ends = down(times[:-1]), up(times[1:])
    # An undefined lag could be anything.
    least, most = np.nan_to_num(lo[:, -1], nan=-np.inf), np.nan_to_num(hi[:, -1], nan=np.inf)
    first = np.searchsorted(np.maximum.accumulate(up(ends + most)), starts)
    last = np.searchsorted(np.minimum.accumulate(down(starts + least)[::-1])[::-1], ends, side="right")
    # Clocks only go forward, so no run is on the other side of a meeting. A merged segment may span one.
    met = {0, *meetings}
    walls = np.flatnonzero([tick in met for tick in ticks[:-1]])
    stretch = np.searchsorted(walls, np.arange(len(lo)), side="right")
    first = np.maximum(first, np.append(0, walls)[stretch])
    last = np.minimum(last, np.append(walls, len(lo))[stretch])

    passed = (ticks[1:] <= max(met)) | (ends <= down(starts + least).max(initial=-np.inf))
    count = int(np.argmin(np.append(passed, False)))
    windows = np.stack([first, last], axis=1)[:count].ravel()
    lo, hi = (
        extreme.reduceat(np.concatenate([x, x[:1]])[:, :-1], windows)[::2]
        for extreme, x in ((np.minimum, lo), (np.maximum, hi))
    )
    curves = flat_curves(Interval(lo, hi))
    failure = tube.failure or (None if passed.all() else Failure(Cause.DRIFTED, float(times[count])))
    return replace(
        tube,
        ticks=ticks[: count + 1],
        curves=curves,
        failure=failure,
        variables=tube.variables[:0],
        error=tube.error[:-1],
    )
