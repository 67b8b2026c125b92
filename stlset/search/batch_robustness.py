"""The robustness of a batch of sampled runs, as `stlset.traces.sampled` defines it, without JAX.

The ends of a window may be parameters, so that each run has its own. So may the times of its samples.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from reach.arithmetic.rounding import INFINITY, least, most
from reach.expression import Expr, floats, walk
from reach.kernels import Matrix, Vector, helper, kernel
from stlset.logic.formula import Always, Formula, Once, Past, Predicate, Temporal
from stlset.logic.semantics import Span, future, signal

Lazy = Callable[[int], np.ndarray]  # (run, time) values at the first so many samples
_EMPTY = 1e300  # the robustness over an empty window


def batch_robustness(
    formula: Formula,
    times: np.ndarray,
    signals: Mapping[str, np.ndarray],
    horizon: float,
    runs: int,
    slack: float | None = None,
) -> np.ndarray:
    """Each run's robustness at the first time, or NaN. Signals are (run, time), and parameters (run, 1).

    `times` is flat, or (run, time). Those that differ by at most `slack` count as one.
    """
    slack = 1e-6 * np.diff(times).min(initial=1.0) if slack is None else slack
    return signal(formula, _Batch(np.atleast_2d(times), signals, horizon, runs, slack))(1)[:, 0]


class _Batch:
    def __init__(
        self, times: np.ndarray, signals: Mapping[str, Any], horizon: float, runs: int, slack: float
    ) -> None:
        self.times, self.signals, self.horizon, self.runs, self.slack = times, signals, horizon, runs, slack

    def leaf(self, formula: Formula) -> Lazy | None:
        if isinstance(formula, Predicate):
            return cache(lambda stop: self._series(formula.margin)[:, :stop])
        if not isinstance(formula, Temporal) or formula.window is None:
            return None
        ends = floats.values(formula.window, self.signals)
        *hold, goal = (signal(operand, self) for operand in formula.operands)
        if isinstance(formula, Once):
            return self.negate(self.past([self.negate(goal)], ends))
        if isinstance(formula, Past):
            return self.past([*hold, goal], ends)
        if isinstance(formula, Always):
            return self.always(goal, ends)
        return self.until(hold[0] if hold else None, goal, ends)

    def negate(self, signal: Lazy) -> Lazy:
        return lambda stop: -signal(stop)

    def minimum(self, first: Lazy, second: Lazy) -> Lazy:
        return cache(lambda stop: np.minimum(first(stop), second(stop)))

    def always(self, signal: Lazy, span: Any) -> Lazy:
        return self.negate(self.until(None, self.negate(signal), span))

    def until(self, hold: Lazy | None, goal: Lazy, span: Any) -> Lazy:
        inside = cache(partial(self._slide, hold, goal, span))
        return self.minimum(self.always(hold, (0, span[0])), inside) if hold and span else inside

    def past(self, operands: list[Lazy], span: Any) -> Lazy:
        @cache
        def values(stop: int) -> np.ndarray:
            times, start = self.times[:, :stop], self.times[0, 0]
            mirror = _Batch(-times[:, ::-1], {}, -start, self.runs, self.slack)
            mirrored: list[Lazy] = [partial(_first, operand(stop)[:, ::-1]) for operand in operands]
            empty = times + self.slack < start + (span[0] if span else 0)
            found = future(mirror, mirrored, span)(stop)[:, ::-1]
            return np.where(empty, _EMPTY if len(operands) == 1 else -_EMPTY, found)

        return values

    def _slide(self, hold: Lazy | None, goal: Lazy, span: Span, stop: int) -> np.ndarray:
        window = np.zeros((self.runs, 2))
        for i, end in enumerate(span or ()):
            window[:, i : i + 1] = end
        horizon = -np.inf if span else self.horizon
        latest = max(self.times[:, stop - 1].max() + np.nanmax(window[:, 1], initial=0), horizon)
        earliest = self.times.min(axis=0)
        count = int(np.searchsorted(earliest, latest + self.slack, "right"))
        count = min(count + (earliest[count - 1] < latest - self.slack or len(self.times) > 1), len(earliest))
        goals = np.require(goal(count), float, ["C", "W"])
        holds = np.require(hold(count), float, ["C", "W"]) if hold else np.full((1, count), np.inf)
        result = np.empty((self.runs, stop))
        times = self.times[:, :count].copy()
        _until(times, holds, goals, window, horizon, self.slack, result, np.empty((count, 2)))
        result[~((window[:, 0] >= 0) & (window[:, 0] <= window[:, 1]))] = np.nan
        return result

    def _series(self, root: Expr) -> np.ndarray:
        known: dict[Expr, Any] = {}
        shape = self.runs, self.times.shape[1]
        for node in walk([root]):
            if node.op == "at":
                series = np.broadcast_to(floats.values(node.args[:1], self.signals, known=known)[0], shape)
                instant, places = float(node.args[1].value), np.arange(shape[1])
                place = np.array([[np.interp(instant, times, places)] for times in self.times])
                ends = np.floor(place), np.ceil(place)
                below, above = (np.take_along_axis(series, end.astype(int), axis=1) for end in ends)
                known[node] = below + place % 1 * (above - below)
        return np.broadcast_to(floats.values([root], self.signals, known=known)[0], shape)


def _first(values: np.ndarray, stop: int) -> np.ndarray:
    return values[:, :stop]


Stretch = tuple[float, float]  # how well `hold` lasts through a stretch of time, and the until within it


@helper(inline=True)
def _joined(early: Stretch, late: Stretch) -> Stretch:
    return least(early[0], late[0]), most(early[1], least(early[0], late[1]))


@helper(inline=True)
def _instant(hold: Vector, goal: Vector, i: int, share: float) -> Stretch:
    a, b = hold[i], goal[i]
    if share > 0:
        a, b = (1 - share) * a + share * hold[i + 1], (1 - share) * b + share * goal[i + 1]
    return a, least(a, b)


@helper(inline=True)
def _place(times: Vector, i: int, time: float, slack: float) -> tuple[int, float]:
    """The last sample from i on that is no later than the time, and the share of the way to the next."""
    while i + 1 < len(times) and times[i + 1] <= time + slack:
        i += 1
    between = i + 1 < len(times) and time - times[i] > slack
    return i, (time - times[i]) / (times[i + 1] - times[i]) if between else 0.0


@kernel
def _until(
    clocks: Matrix,
    holds: Matrix,
    goals: Matrix,
    window: Matrix,
    horizon: float,
    slack: float,
    result: Matrix,
    early: Matrix,
) -> None:
    """Until, with `hold` required only within the window, in linear time: a queue made of two stacks.

    `early[i]` sums up the samples from i up to `cut`, and `late` those from there up to `reached`.
    """
    nothing = (INFINITY, -INFINITY)
    for run in range(len(result)):
        times, hold, goal = clocks[min(run, len(clocks) - 1)], holds[min(run, len(holds) - 1)], goals[run]
        opens = closes = cut = reached = 0
        late = nothing
        for now in range(result.shape[1]):
            opens, before = _place(times, opens, times[now] + window[run, 0], slack)
            closes, after = _place(times, closes, max(times[now] + window[run, 1], horizon), slack)
            first = opens + (before > 0)
            if first >= cut:
                total = late = nothing
                cut = reached = closes + 1
                for i in range(closes, first - 1, -1):
                    total = _joined(_instant(hold, goal, i, 0.0), total)
                    early[i, 0], early[i, 1] = total
            while reached <= closes:
                late, reached = _joined(late, _instant(hold, goal, reached, 0.0)), reached + 1
            total = _instant(hold, goal, opens, before)
            if first < cut:
                total = _joined(total, (early[first, 0], early[first, 1]))
            result[run, now] = _joined(_joined(total, late), _instant(hold, goal, closes, after))[1]
