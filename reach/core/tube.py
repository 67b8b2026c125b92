"""What is kept of a flowpipe: bounds on a few linear combinations of the states (channels) over time.

Its curves are Bernstein control points, shaped [segment, point, channel, column]. A channel lies between the
curves LO and HI, and within RADIUS of CENTRE + SLOPES @ e, where e is the run's position in the cell.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from reach.arithmetic.ends import around, meet
from reach.arithmetic.interval import Array, Interval
from reach.arithmetic.rounding import (
    INFINITY,
    ROUNDING,
    below,
    down,
    least,
    most,
    padded,
    quietly,
    roundoff,
    up,
)
from reach.core.status import Failure
from reach.kernels import Counts, Matrix, Stack, Stacks, Vector, helper, kernel

LO, HI, CENTRE, RADIUS, SLOPES = range(5)
_FEW = 4  # variables, up to which a second bound on each slice is cheap
_MOST_IN_A_HULL = 4096  # segments


def flat_curves(bounds: Interval) -> Stacks:
    """From bounds shaped [segment, channel]."""
    return np.stack([bounds.lo, bounds.hi, *bounds.ball()], axis=-1)[:, None]


@quietly
def merged(curves: Stacks, starts: Array) -> Stacks:
    """One constant segment around each group of segments, given where the groups start."""
    lengths = np.diff([*starts, len(curves)])
    result = curves[starts, :1]
    away = abs(curves - np.repeat(result, lengths, axis=0))
    radius = away[..., CENTRE] + away[..., SLOPES:].sum(-1) + curves[..., RADIUS]
    result[:, 0, :, RADIUS] = np.maximum.reduceat(radius.max(1), starts) * (1 + roundoff(curves.shape[-1]))
    result[:, 0, :, LO] = np.minimum.reduceat(curves[..., LO].min(1), starts)
    result[:, 0, :, HI] = np.maximum.reduceat(curves[..., HI].max(1), starts)
    return np.where((lengths == 1)[:, None, None, None], curves[starts], result)


@dataclass(frozen=True)
class Tube:
    """Segment i holds from ticks[i] up to ticks[i + 1], in Python integers of 1/`unit`, and at that instant
    the limit from the left. If `failure` is None, the last segment is the final instant alone.
    """

    ticks: Array
    unit: int
    curves: Stacks
    failure: Failure | None
    steps: int
    work: float
    variables: Array  # the positions, among the cell's ranges, of those that have SLOPES
    error: Array  # [channel]: a hint of how much of the last radius is not the set's own
    influence: Array  # [(linear, nonlinear), range]: a hint of where a split would help
    strides: Array | None = None  # of the steps, from which they can be taken again

    @property
    def reached(self) -> Fraction:
        return Fraction(self.ticks[-1], self.unit)

    @property
    def branches(self) -> list[Tube]:
        """Tubes such that every run stays within one of them."""
        return [self]

    def cut(self, starts: Array, ends: Array, unit: int) -> Slices:
        """Slices in ticks of 1/`unit`, a multiple of ours. Each must lie within one segment."""
        ticks = self.ticks * (unit // self.unit)
        segment: Array = np.searchsorted(ticks[:-1], starts, side="right") - 1
        first, length = ticks[segment], ticks[segment + 1] - ticks[segment]
        length[length == 0] = 1
        begin, end = (((x - first) / length).astype(float) for x in (starts, ends))
        end = np.where(ends == first, 0.0, np.minimum(up(end), 1))
        return Slices(self.curves, segment, np.maximum(down(begin), 0), end)


@dataclass(frozen=True)
class Slices:
    """Parts [begin, end] of segments, where a segment runs from 0 to 1."""

    curves: Stacks
    segment: Counts
    begin: Vector
    end: Vector

    def bounds(self) -> Interval:
        """Shaped [slice, channel]."""
        return Interval(*self._restricted(0)[0])

    def united(self, bounds: Interval) -> Interval:
        """From bounds whose last axis goes by `segment`, to bounds on each slice that was asked for."""
        return bounds

    def affine(self) -> tuple[Array, Array, Array]:
        """The centre, radius and slopes of each slice, shaped [slice, point, channel]."""
        parts = self._restricted(len(self.segment))[1]
        return parts[..., CENTRE], parts[..., RADIUS], parts[..., SLOPES:]

    def _restricted(self, kept: int) -> tuple[Stack, Stacks]:
        _, points, channels, columns = self.curves.shape
        bounds, parts = (
            np.empty((2, len(self.segment), channels)),
            np.empty((kept, points, channels, columns)),
        )
        _restrict(self.curves, self.segment, self.begin, self.end, np.empty((points, columns)), bounds, parts)
        return bounds, parts


@helper
def _de_casteljau(points: Matrix, column: int, begin: float, end: float) -> float:
    """Restrict one curve to [begin, end], in place. Returns a bound on the rounding: each step is a mix."""
    count, largest = len(points), 0.0
    for i in range(count):
        largest = most(largest, abs(points[i, column]))
    if end == 0:
        for i in range(count):
            points[i, column] = points[0, column]
    elif begin > 0 or end < 1:
        share = max(below(begin / end, ROUNDING), 0.0)
        for done in range(1, count):
            for i in range(count - 1, done - 1, -1):
                points[i, column] = (1 - end) * points[i - 1, column] + end * points[i, column]
        for left in range(count - 1, 0, -1):
            for i in range(left):
                points[i, column] = (1 - share) * points[i, column] + share * points[i + 1, column]
    return padded(largest * roundoff(20 * count), 0)


@kernel
def _restrict(
    curves: Stacks, segment: Counts, begin: Vector, end: Vector, points: Matrix, bounds: Stack, parts: Stacks
) -> None:
    """The bounds of each slice, and if `parts` has room, its affine form."""
    count, columns = points.shape
    for i in range(len(segment)):
        for channel in range(curves.shape[2]):
            # Where a slope changes sign within a segment, LO and HI stay loose however finely it is cut.
            whole, affine = curves[segment[i]], len(parts) > 0
            for column in range(SLOPES, columns if columns <= SLOPES + _FEW else 0):
                affine |= whole[0, channel, column] * whole[count - 1, channel, column] < 0
            lo, hi, error = INFINITY, -INFINITY, 0.0
            for column in range(columns if affine else HI + 1):
                for point in range(count):
                    points[point, column] = whole[point, channel, column]
                rounding = _de_casteljau(points, column, begin[i], end[i])
                for point in range(count if column <= HI else 0):
                    ends = around(points[point, column], rounding)
                    lo, hi = (least(lo, ends[0]), hi) if column == LO else (lo, most(hi, ends[1]))
                error += rounding if column > HI else 0.0
            if affine:
                lowest, highest = INFINITY, -INFINITY
                for point in range(count):
                    radius = points[point, RADIUS] = padded(points[point, RADIUS] + error, columns)
                    for column in range(SLOPES, columns):
                        radius += abs(points[point, column])
                    ends = around(points[point, CENTRE], padded(radius, columns))
                    lowest, highest = least(lowest, ends[0]), most(highest, ends[1])
                    for column in range(columns if len(parts) else 0):
                        parts[i, point, channel, column] = points[point, column]
                lo, hi = meet((lo, hi), (lowest, highest))
            bounds[0, i, channel], bounds[1, i, channel] = lo, hi


@quietly
def hull_of(tubes: Sequence[Tube]) -> Tube:
    """Of tubes with flat curves and one unit, as far as all of them reach."""
    shortest = min(tubes, key=lambda tube: (tube.ticks[-1], tube.failure is None))
    reached, channels = shortest.ticks[-1], shortest.curves.shape[2]
    ticks = sorted({0, *(tick for tube in tubes for tick in tube.ticks if tick < reached)})
    edges = np.array(
        [*ticks[:: 1 + len(ticks) // _MOST_IN_A_HULL], reached] if reached else [0], dtype=object
    )
    lo, hi = np.full((len(edges) - 1, channels), np.inf), np.full((len(edges) - 1, channels), -np.inf)
    for tube in tubes:
        first = np.searchsorted(edges, tube.ticks[:-1], side="right") - 1
        counts = np.maximum(np.minimum(np.searchsorted(edges, tube.ticks[1:]), len(lo)) - first, 0)
        source = np.repeat(np.arange(len(counts)), counts)
        target = np.arange(len(source)) - np.repeat(np.cumsum(counts) - counts - first, counts)
        np.minimum.at(lo, target, tube.curves[source, 0, :, LO])
        np.maximum.at(hi, target, tube.curves[source, 0, :, HI])
    if not shortest.failure:
        finals, edges = np.array([tube.curves[-1, 0] for tube in tubes]), np.append(edges, edges[-1:])
        lo, hi = np.vstack([lo, finals[..., LO].min(0)]), np.vstack([hi, finals[..., HI].max(0)])
    return replace(shortest, ticks=edges, curves=flat_curves(Interval(lo, hi)))
