"""The runs of an ensemble as points of a unit cube, where searches can move them."""

import itertools
import math
from fractions import Fraction
from typing import Any

import numpy as np

from reach.decimals import short_decimal
from reach.model.ensemble import Ensemble, Run
from reach.model.system import Range, Steps


class RunSpace:
    """On their last axis, points have a coordinate for each range, then for each piece of a disturbance.

    There are at least `pieces` pieces up to `end`, and they begin at round times.
    """

    def __init__(self, ensemble: Ensemble, end: Fraction, pieces: int) -> None:
        self.ranges, self.disturbances = ensemble.ranges, ensemble.system.disturbances
        self.edges, self._ensemble = [ensemble.start], ensemble
        if self.disturbances and end > ensemble.start:
            step = _round_below((end - ensemble.start) / pieces)
            self.edges += [i * step for i in range(ensemble.start // step + 1, math.ceil(end / step))]
        self.switches = np.array(self.edges, float)
        self.size = len(self.ranges) + len(self.disturbances) * len(self.edges)

    def values(self, points: Any) -> dict[str, Any]:
        """Points that break the ensemble's assumption stand for runs on its edge."""
        values = {key: _along(span, points[..., i]) for i, (key, span) in enumerate(self.ranges.items())}
        assumption = self._ensemble.assumption
        return assumption.retracted(values, points.__array_namespace__()) if assumption else values

    def signals(self, points: Any, times: np.ndarray, xp: Any = np) -> Any:
        """The disturbances of (run, coordinate) points, as (time, which, run)."""
        piece = np.maximum(np.searchsorted(self.switches, times, "right") - 1, 0)
        signals = [_along(span, points[:, where]).T[piece] for _, span, where in self._signals()]
        return xp.stack(signals, axis=1) if signals else xp.zeros((len(times), 0, len(points)), points.dtype)

    def draw(self, random: np.random.Generator, count: int, boundary: float = 0.75) -> np.ndarray:
        """Random points. A share of them is on the boundary: mostly corners, and bang-bang signals."""
        points = random.random((count, self.size))
        extreme = random.random((count, 1)) < boundary
        pushed = random.random((count, self.size)) < random.choice([0.5, 1, 1], (count, 1))
        points = np.where(extreme & pushed, points.round(), points)
        for _, _, where in self._signals():
            # Anything from a constant signal to one that switches at every other piece.
            rate = (0.25 / len(self.edges)) ** random.random((count, 1)) / 2
            stretch = np.cumsum(random.random((count, len(self.edges))) < rate, axis=1)
            levels = np.take_along_axis(points[:, where], stretch % len(self.edges), axis=1)
            points[:, where] = np.where(extreme, (stretch + random.integers(2, size=(count, 1))) % 2, levels)
        return points

    def point(self, run: Run) -> np.ndarray:
        """The point nearest to a run, which may also have ranges that are not ours."""
        point = np.empty(self.size)
        point[: len(self.ranges)] = [_share(span, run.values[key]) for key, span in self.ranges.items()]
        inside = self.switches + np.diff(self.switches, append=self.switches[-1]) / 2
        for key, span, where in self._signals():
            steps = run.disturbances[key]
            current = np.maximum(np.searchsorted(np.array(steps.times, float), inside, "right") - 1, 0)
            point[where] = np.array([_share(span, level.value) for level in steps.values])[current]
        return point

    def run(self, point: np.ndarray) -> Run:
        """The run near a point whose values are short decimals. Equal pieces of a signal are merged."""
        values = {key: _decimal(span, point[i], 5) for i, (key, span) in enumerate(self.ranges.items())}
        signals = {}
        for key, span, where in self._signals():
            turns = np.flatnonzero(np.diff(point[where], prepend=np.nan)).tolist()
            levels = {i: _decimal(span, point[where][i], 2) for i in turns}
            changes = turns[:1] + [i for last, i in itertools.pairwise(turns) if levels[i] != levels[last]]
            signals[key] = Steps([self.edges[i] for i in changes], [levels[i] for i in changes])
        return self._ensemble.admitted(Run(values, signals))

    def held(self, levels: np.ndarray) -> np.ndarray:
        """The points with constant disturbances, from one value for each range and for each disturbance."""
        return np.repeat(levels, [1] * len(self.ranges) + [len(self.edges)] * len(self.disturbances), axis=1)

    def groups(self, count: int) -> np.ndarray:
        """A group's number for each coordinate: each range alone, and about `count` stretches of signals."""
        pieces = len(self.edges)
        each = min(pieces, max(8, count // max(1, len(self.disturbances))))
        stretches = [
            len(self.ranges) + i * each + np.arange(pieces) * each // pieces
            for i in range(len(self.disturbances))
        ]
        return np.concatenate([np.arange(len(self.ranges)), *stretches])

    def filled(self, points: np.ndarray, default: np.ndarray) -> np.ndarray:
        """With each NaN piece of a signal at its neighbours' level, and any other NaN at the default."""
        points = points.copy()
        for _, _, where in self._signals():
            known = ~np.isnan(points[:, where])
            source = np.maximum.accumulate(np.where(known, np.arange(len(self.edges)), 0), axis=1)
            source = np.maximum(source, known.argmax(axis=1)[:, None])
            points[:, where] = np.nan_to_num(np.take_along_axis(points[:, where], source, axis=1), nan=0.5)
        return np.where(np.isnan(points), default, points)

    def plainer(self, point: np.ndarray) -> list[np.ndarray]:
        """Points like it, the plainest first: bang-bang signals that stop switching, and the point itself."""
        rounded = np.where(np.arange(self.size) < len(self.ranges), point, point.round())
        cuts = np.unique(np.linspace(1, len(self.edges), 12).astype(int))
        piece = np.concatenate(
            [np.zeros(len(self.ranges)), *[np.arange(len(self.edges))] * len(self.disturbances)]
        )
        return [*self.filled(np.where(piece < cuts[:, None], rounded, np.nan), point), point]

    def _signals(self) -> list[tuple[str, Range, slice]]:
        first, count = len(self.ranges), len(self.edges)
        return [
            (key, span, slice(first + i * count, first + (i + 1) * count))
            for i, (key, span) in enumerate(self.disturbances.items())
        ]


def _along(span: Range, share: Any) -> Any:
    return float(span.lo) * (1 - share) + float(span.hi) * share


def _share(span: Range, value: Fraction) -> float:
    return float((value - span.lo) / (span.hi - span.lo)) if span.hi > span.lo else 0.0


def _decimal(span: Range, share: float, digits: int) -> Fraction:
    return short_decimal(_along(span, float(share)), span, digits)


def _round_below(length: Fraction) -> Fraction:
    unit = Fraction(10) ** (math.floor(math.log10(length)) - 1)
    return max(step * unit for step in (1, 10, 20, 25, 40, 50) if step * unit <= length)
