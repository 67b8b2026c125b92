"""Let each run keep its own clock, so that runs pass a spike or a switch side by side.

Runs of an oscillator differ mostly in phase, and a sharp turn then bends their set beyond any polynomial.
Here the integrator's time is s, and a run is at the real time s + lag, where

    dx/ds = (1 + haste) f(x),    d lag/ds = haste.

Between batches of steps, haste is set to an affine function of the run's state. Any function is sound while
haste > -1: the run follows its own path at another speed. Before a jump, haste = -lag/(time left) brings
every run there at once.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from reach.core.interval import Array, Interval, down, quietly, up
from reach.core.methods import TaylorMethod
from reach.core.model import HASTE, LAG
from reach.core.ranges import TINY
from reach.core.series import Ball
from reach.core.steering import Steering
from reach.core.stepping import Pace, Progress
from reach.core.tape import roundoff
from reach.core.tube import Curves, Tube

DRIFTED = "the runs drifted too far apart in time"
_FEWEST_STEPS = 4  # between two settings of haste
_MOST_HASTE = 0.15
_NOTICE = 2.0  # runs start to gather this many lags before a jump


def with_lag(channels: Ball) -> Ball:
    """The channels for a model with clocks, and then the lag."""
    mid, radius = (np.pad(x, ((0, 2), (0, 1))) for x in channels)
    mid[-2, -1], radius[-2, -1] = 1.0, roundoff(2 * len(mid))
    return Ball(mid, radius + abs(mid) * roundoff(4))


class Clocks:
    """Sets haste in a method whose model has clocks."""

    def __init__(self, method: TaylorMethod, span: float) -> None:
        self.method, self.steering = method, Steering(method.model, span)
        self.lag, self.haste = map(method.model.states.index, (LAG, HASTE))
        self.gathering = False

    @quietly
    def set(self, pace: Pace, progress: Progress, must_meet: bool) -> Pace | None:
        """The pace of the next batch, or None if a clock might stop. Unless runs must meet at the end of
        this stretch, they stay a little ahead, so that all have passed that time by then.
        """
        self.gathering &= bool(progress.position > 0)
        if self.gathering:
            return pace
        own = np.eye(len(self.method.margin))[self.lag]
        lag, left = self._range(own), (1 - progress.position) * pace.length
        phase, patience = self.steering.phase(self.method.polynomial[0], self.method.extent())
        batch = max(patience, _FEWEST_STEPS * min(progress.stride, pace.longest) * pace.length)
        if must_meet and not left > 2 * batch + _NOTICE * lag.magnitude:
            batch = (left - _NOTICE * lag.magnitude) / 2
            if not batch > 0.1 * left or lag.magnitude < 1e-3 * left:
                self.gathering = True
                return pace if self._set_haste(-own / left, 0.0) else None
        offset = self._range(phase)
        radius = (offset.hi - offset.lo) / 2
        gain = min(1 / batch, _MOST_HASTE / (radius + TINY))
        if must_meet:
            shift = -(lag.lo + lag.hi) / 2 / batch
        else:
            shift = 1.1 * gain * radius + (0.1 * (lag.hi - lag.lo) + 1e-6 * batch - lag.lo) / (2 * batch)
        shift = np.clip(shift, -_MOST_HASTE, 2 * _MOST_HASTE)
        if not self._set_haste(-gain * phase, shift + gain * (offset.lo + offset.hi) / 2):
            return None
        share = batch / pace.length
        return pace._replace(
            pause=np.float64(min(1.0, progress.position + 0.75 * share)),
            longest=np.float64(min(pace.longest, share / 2)),
            longest_rough=np.float64(min(pace.longest_rough, share / 2)),
        )

    def _range(self, weights: Array) -> Interval:
        """A guess at the range of a linear function over the set."""
        values = self.method.polynomial @ weights
        radius = abs(values[1:]).sum() + abs(self.method.generators @ weights).sum()
        return Interval(values[0] - radius, values[0] + radius)

    def _set_haste(self, weights: Array, constant: float) -> bool:
        """haste = weights x + constant, for weights that are known to four roundings. True if it is > -1."""
        method = self.method
        rows = np.concatenate([method.polynomial, method.generators])
        haste = rows @ weights
        haste[0] += constant
        error = (abs(rows).sum(0) @ abs(weights) + abs(constant)) * 2 * roundoff(len(weights) + 4) + TINY
        rows = np.concatenate([rows, np.zeros_like(rows[:1])])
        rows[:, self.haste] = haste = np.append(haste, error)
        method.polynomial, method.generators = np.split(rows, [len(method.polynomial)])
        return bool(abs(haste).sum() < 0.99)


@quietly
def in_real_time(tube: Tube, meetings: list[int]) -> Tube:
    """From a tube over s whose last channel is the lag. At the ticks `meetings`, every lag was 0.

    A segment of real time gets the hull of all segments in which some run may be at such a time.
    """
    ticks, (lo, hi) = tube.ticks, (tube.curves.lo.min(1), tube.curves.hi.max(1))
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
    curves = Curves.flat(Interval(lo, hi)[:, None])
    failure = tube.failure or (None if passed.all() else DRIFTED)
    return replace(tube, ticks=ticks[: count + 1], curves=curves, failure=failure, error=tube.error[:-1])
