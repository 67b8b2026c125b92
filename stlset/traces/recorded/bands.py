"""Robustness along a trace, between two polylines, since what follows the trace is unknown."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from stlset.logic.formula import Formula
from stlset.logic.semantics import Span
from stlset.traces.recorded import windows
from stlset.traces.recorded.margin import Margin
from stlset.traces.recorded.polyline import Polyline, minimum
from stlset.traces.recorded.trace import Trace


class Band(NamedTuple):
    """The bounds mostly agree, so the work is done once: both are `shared` until they begin."""

    shared: Polyline
    lower: Polyline
    upper: Polyline

    @property
    def split(self) -> float:
        return float(self.lower.t[0])

    def side(self, upper: bool, start: float = 0.0, end: float = np.inf) -> Polyline:
        own = self.upper if upper else self.lower
        if start >= self.split:
            return own.between(start, end)
        if end <= self.split:
            return self.shared.between(start, end)
        return self.shared.between(start).then(own.between(self.split, end))


class Bands:
    """The steps of the semantics. ±`unbounded` is no bound, and is reached one tick after the trace."""

    def __init__(self, trace: Trace, margins: Mapping[Formula, Margin], unbounded: float) -> None:
        self.trace, self.margins, self.unbounded = trace, margins, unbounded

    def leaf(self, formula: Formula) -> Band | None:
        if formula not in self.margins:
            return None
        lower, upper = self.margins[formula].bounds(self.unbounded)
        split = lower.t[-1] if lower is upper else 0.0

        def tail(line: Polyline, beyond: float) -> Polyline:
            unknown = Polyline(line.t[-1:] + 1, np.array([beyond]))
            return line.between(split) if self.trace.hold else line.between(split).then(unknown)

        return Band(lower, tail(lower, -self.unbounded), tail(upper, self.unbounded))

    def negate(self, signal: Band) -> Band:
        return Band(-signal.shared if signal.split else signal.shared, -signal.upper, -signal.lower)

    def minimum(self, first: Band, second: Band) -> Band:
        return _monotone(minimum, 0.0, first, second)

    def always(self, signal: Band, span: Span) -> Band:
        if window := self.trace.window(span):
            return _monotone(partial(windows.always, opens=window[0], closes=window[1]), window[1], signal)
        return self._to_horizon(windows.always_from_now, lambda line: line, signal)

    def until(self, hold: Band, goal: Band, span: Span) -> Band:
        if window := self.trace.window(span):
            return _monotone(partial(windows.until, opens=window[0], closes=window[1]), window[1], hold, goal)
        return self._to_horizon(windows.until_from_now, minimum, hold, goal)

    def past(self, operands: list[Band], span: Span) -> Band:
        window, end = self.trace.window(span), self.trace.end
        empty = self.unbounded if len(operands) == 1 else -self.unbounded

        def bound(upper: bool) -> Polyline:
            lines = [band.side(upper) for band in operands]
            step: Callable[..., Polyline] = windows.historically if len(lines) == 1 else windows.since
            line = step(*lines, *window) if window else windows.from_the_start(*lines)
            if window and window[0]:
                # The value jumps where the window first meets the trace, and each bound keeps to its side.
                last = window[0] - (upper != (empty > 0))
                line = Polyline(np.unique([0, last]), np.full(1 + (last > 0), empty)).then(
                    line.between(last + 1)
                )
            unknown = Polyline(
                np.array([end + 1.0]), np.array([self.unbounded if upper else -self.unbounded])
            )
            return line.between(0, end).then(unknown) if self.trace.cuts_windows else line

        lower = bound(False)
        return Band(lower, lower, bound(True))

    def _to_horizon(
        self, before: Callable[..., Polyline], after: Callable[..., Polyline], *bands: Band
    ) -> Band:
        end = self.trace.end

        def step(*lines: Polyline) -> Polyline:
            early = before(*(line.between(line.t[0], end) for line in lines))
            return early.then(after(*(line.between(end) for line in lines)))

        if min(band.split for band in bands) < end:
            return _monotone(step, np.inf, *bands)
        tails = (after(*(band.side(upper, end) for band in bands)) for upper in (False, True))
        return Band(before(*(band.shared.between(0, end) for band in bands)), *tails)


def _monotone(step: Callable[..., Polyline], lookahead: float, *bands: Band) -> Band:
    """Apply a step that rises with its operands and reads at most `lookahead` ticks ahead."""
    split = max(min(band.split for band in bands) - lookahead, 0.0)
    lower, upper = (step(*(band.side(upper, split) for band in bands)) for upper in (False, True))
    return Band(step(*(band.shared for band in bands)) if split else lower, lower, upper)
