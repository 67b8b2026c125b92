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

import numpy as np

from reach.arithmetic.interval import Array, Interval
from reach.arithmetic.rounding import TINY, down, quietly, roundoff, up
from reach.control.steering import Steering
from reach.control.strides import Progress, Stretch
from reach.core.sets import Channels
from reach.core.status import Cause, Failure
from reach.core.tube import HI, LO, Tube, flat_curves
from reach.integration.methods import TaylorMethod
from reach.model.prepared import LAG, SKEW

_FEWEST_STEPS = 4  # between two settings of skew
_MOST_SKEW = 0.15
_NOTICE = 2.0  # runs start to gather this many lags before a jump


def with_lag(channels: Channels) -> Channels:
    """The channels for a model with clocks, and then the lag."""
    mid, error = (np.pad(x, ((0, 1), (0, 2))) for x in channels)
    mid[-1, -2], error[-1, -2] = 1.0, roundoff(2 * mid.shape[1])
    return Channels(mid, error + abs(mid) * roundoff(4))


class Clocks:
    """Sets skew in a method whose model has clocks."""

    def __init__(self, method: TaylorMethod, span: float) -> None:
        self.method, self.steering = method, Steering(method.model, span)
        self.lag, self.skew = map(method.model.states.index, (LAG, SKEW))
        self.gathering = False

    @quietly
    def set(self, stretch: Stretch, progress: Progress, must_meet: bool) -> Stretch | None:
        """The limits of the next batch, or None if a clock might stop. Unless runs must meet at the end of
        this stretch, they stay a little ahead, so that all have passed that time by then.
        """
        self.gathering &= bool(progress.position > 0)
        if self.gathering:
            return stretch
        own = np.eye(len(self.method.polynomial))[self.lag]
        lag, left = self._range(own), (1 - progress.position) * stretch.length
        phase, patience = self.steering.phase(self.method.polynomial[:, 0], self.method.extent())
        batch = max(patience, _FEWEST_STEPS * min(progress.stride, stretch.longest) * stretch.length)
        if must_meet and not left > 2 * batch + _NOTICE * lag.magnitude:
            batch = (left - _NOTICE * lag.magnitude) / 2
            if not batch > 0.1 * left or lag.magnitude < 1e-3 * left:
                self.gathering = True
                return stretch if self._set_skew(-own / left, 0.0) else None
        offset = self._range(phase)
        radius = (offset.hi - offset.lo) / 2
        gain = min(1 / batch, _MOST_SKEW / (radius + TINY))
        if must_meet:
            shift = -(lag.lo + lag.hi) / 2 / batch
        else:
            shift = 1.1 * gain * radius + (0.1 * (lag.hi - lag.lo) + 1e-6 * batch - lag.lo) / (2 * batch)
        shift = np.clip(shift, -_MOST_SKEW, 2 * _MOST_SKEW)
        if not self._set_skew(-gain * phase, shift + gain * (offset.lo + offset.hi) / 2):
            return None
        share = batch / stretch.length
        return stretch._replace(
            pause=float(min(1.0, progress.position + 0.75 * share)),
            longest=float(min(stretch.longest, share / 2)),
            longest_rough=float(min(stretch.longest_rough, share / 2)),
        )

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
