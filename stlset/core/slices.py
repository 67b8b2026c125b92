"""Robustness bounds on slices of time: instants and the open intervals between them, in turn.

Slice 2i is the instant ticks[i], and slice 2i + 1 the interval after it. The last interval never ends.
"""

from collections.abc import Callable, Mapping
from fractions import Fraction

import numpy as np

from reach.arithmetic.interval import Array, Interval
from reach.model.events import FOREVER
from stlset.logic.formula import Formula
from stlset.logic.semantics import Span, future

EMPTY = 1e300  # the robustness of historically over an empty window


class Grid:
    """Increasing Python integers, in units of 1/`unit`. Windows and the horizon must be whole units."""

    def __init__(self, ticks: Array, unit: int, horizon: Fraction) -> None:
        self.ticks, self.unit, self.horizon = ticks, unit, horizon
        self.size = 2 * len(ticks)
        self._shifted: dict[Fraction, tuple[Array, Array]] = {}

    def index(self, time: Fraction) -> int:
        """The slice that holds this time."""
        return int(self._locate(np.array([int(time * self.unit)], dtype=object))[0])

    def shifted(self, shift: Fraction) -> tuple[Array, Array]:
        """For each slice, the first and last slice that it meets when moved by `shift`."""
        if shift not in self._shifted:
            at = self._locate(self.ticks + int(shift * self.unit)) if shift else np.arange(0, self.size, 2)
            first, last = np.repeat(at, 2), np.repeat(at, 2)
            first[1::2] |= 1
            last[1::2] = np.append((at[1:] - 1) | 1, self.size - 1)
            self._shifted[shift] = first, last
        return self._shifted[shift]

    def _locate(self, times: Array) -> Array:
        before = np.searchsorted(self.ticks, times, side="right") - 1
        return 2 * before + (self.ticks[before] != times)


def least(values: Array, first: Array, last: Array) -> Array:
    """min(values[first : last + 1]) for each pair, from two overlapping blocks of 2^k."""
    result = np.empty(len(first))
    level = np.frexp(last - first + 1)[1] - 1
    for k in range(level.max() + 1):
        chosen = level == k
        result[chosen] = np.minimum(values[first[chosen]], values[last[chosen] - 2**k + 1])
        values = np.minimum(values[: -(2**k)], values[2**k :])
    return result


def _untimed_until(hold: Array, goal: Array) -> Array:
    """u[i] = min(hold[i], max(goal[i], u[i + 1])), by composing these clamps in doubling blocks."""
    ceiling, floor, k = hold.copy(), np.minimum(hold, goal), 1
    while k < len(hold):
        ceiling[:-k], floor[:-k] = (
            np.minimum(ceiling[:-k], np.maximum(floor[:-k], x[k:])) for x in (ceiling, floor)
        )
        k *= 2
    return floor


class Enclosed:
    """Signals whose bounds hold for every run, at every time of each slice. Bounds are never NaN."""

    def __init__(self, grid: Grid, leaves: Mapping[Formula, Interval]) -> None:
        self.grid, self.leaves = grid, leaves

    def leaf(self, formula: Formula) -> Interval | None:
        return self.leaves.get(formula)

    def negate(self, signal: Interval) -> Interval:
        return -signal

    def minimum(self, first: Interval, second: Interval) -> Interval:
        return first.min(second)

    def always(self, signal: Interval, span: Span) -> Interval:
        if span is None:
            return self._to_horizon(lambda x: np.minimum.accumulate(x[::-1])[::-1], signal)
        (first, latest_first), (earliest_last, last) = map(self.grid.shifted, span)
        # From above, each window starts somewhere, and some slices may meet every window.
        starts = -least(-signal.hi, first, latest_first)
        shared = least(signal.hi, latest_first, np.maximum(earliest_last, latest_first))
        upper = np.where(latest_first <= earliest_last, np.minimum(shared, starts), starts)
        return Interval(least(signal.lo, first, last), upper)

    def until(self, hold: Interval, goal: Interval, span: Span) -> Interval:
        if span is None:
            return self._to_horizon(_untimed_until, hold, goal)
        # p until[a,b] q = eventually[a,b] q and always[0,a] (p until q), the last without a limit.
        untimed = Interval(_untimed_until(hold.lo, goal.lo), _untimed_until(hold.hi, goal.hi))
        return (-self.always(-goal, span)).min(self.always(untimed, (Fraction(0), span[0])))

    def past(self, operands: list[Interval], span: Span) -> Interval:
        """With time mirrored, the endless last slice is the time before 0. Our own has no image."""
        mirror = Enclosed(Grid(-self.grid.ticks[::-1], self.grid.unit, Fraction(0)), {})
        if span and span[1] >= FOREVER:  # nested windows take the grid beyond that number
            span = span[0], span[0] + Fraction(self.grid.ticks[-1] + 1, self.grid.unit)
        before = EMPTY if len(operands) == 1 else -EMPTY
        mirrored = [
            Interval(np.append(x.lo[-2::-1], before), np.append(x.hi[-2::-1], before)) for x in operands
        ]
        found = future(mirror, mirrored, span)
        return Interval(np.append(found.lo[-2::-1], -np.inf), np.append(found.hi[-2::-1], np.inf))

    def _to_horizon(self, operator: Callable[..., Array], *signals: Interval) -> Interval:
        """The horizon must be on the grid. Beyond it an operator sees its own instant alone."""
        count = self.grid.index(self.grid.horizon) + 1
        sides = [x.lo for x in signals], [x.hi for x in signals]
        return Interval(
            *(
                np.concatenate([operator(*(x[:count] for x in side)), np.minimum.reduce(side)[count:]])
                for side in sides
            )
        )
