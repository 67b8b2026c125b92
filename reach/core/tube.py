"""What is kept of a flowpipe: bounds on a few linear combinations of the states (channels) over time."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from reach.core.interval import Array, Interval, down, quietly, up
from reach.core.ranges import TINY
from reach.core.tape import roundoff

_FEW = 4  # variables, up to which a second bound on each slice is cheap


class Curves(NamedTuple):
    """Bernstein control points, shaped [segment, point, channel].

    A channel lies between the curves `lo` and `hi`, and within `radius` of `centre + slopes @ e`, where e is
    the run's position in the cell.
    """

    lo: Array
    hi: Array
    centre: Array
    radius: Array
    slopes: Array

    @classmethod
    def flat(cls, bounds: Interval) -> Curves:
        return cls(bounds.lo, bounds.hi, *bounds.ball(), np.zeros((*bounds.lo.shape, 0)))

    @classmethod
    def joined(cls, parts: list[Curves]) -> Curves:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @quietly
    def merged(self, starts: Array) -> Curves:
        """One constant segment around each group of segments, given where the groups start."""
        group = np.repeat(np.arange(len(starts)), np.diff([*starts, len(self.lo)]))
        centre, slopes = self.centre[starts, :1], self.slopes[starts, :1]
        away = abs(self.centre - centre[group]) + abs(self.slopes - slopes[group]).sum(-1) + self.radius
        radius = np.maximum.reduceat(away.max(1), starts)[:, None] * (1 + roundoff(slopes.shape[-1] + 2))
        lo, hi = np.minimum.reduceat(self.lo.min(1), starts), np.maximum.reduceat(self.hi.max(1), starts)
        parts = lo[:, None], hi[:, None], centre, radius, slopes
        return Curves(*(np.repeat(x, self.lo.shape[1], axis=1) for x in parts))


@dataclass(frozen=True)
class Tube:
    """Segment i holds from ticks[i] up to ticks[i + 1], in Python integers of 1/`unit`, and at that instant
    the limit from the left. If `failure` is None, the last segment is the final instant alone.
    """

    ticks: Array
    unit: int
    curves: Curves
    failure: str | None
    steps: int
    work: float
    error: Array  # [channel]: a hint of how much of the last radius is not the set's own
    influence: Array  # [(linear, nonlinear), variable]: a hint of where a split would help

    @property
    def reached(self) -> Fraction:
        return Fraction(self.ticks[-1], self.unit)

    def cut(self, starts: Array, ends: Array, unit: int) -> Slices:
        """Slices in ticks of 1/`unit`, a multiple of ours. Each must lie within one segment."""
        ticks = self.ticks * (unit // self.unit)
        segment = np.searchsorted(ticks[:-1], starts, side="right") - 1
        first, length = ticks[segment], ticks[segment + 1] - ticks[segment]
        length[length == 0] = 1
        begin, end = (((x - first) / length).astype(float) for x in (starts, ends))
        end = np.where(ends == first, 0.0, np.minimum(up(end), 1))
        return Slices(self.curves, segment, np.maximum(down(begin), 0), end)


@dataclass(frozen=True)
class Slices:
    """Parts [begin, end] of segments, where a segment runs from 0 to 1."""

    curves: Curves
    segment: Array
    begin: Array
    end: Array

    @quietly
    def bounds(self) -> Interval:
        """Shaped [slice, channel]."""
        both, error = self._restricted(np.stack([self.curves.lo, -self.curves.hi], axis=-1)[self.segment])
        least = down(both.min(1) - error[:, 0])
        bounds = Interval(least[..., 0], -least[..., 1])
        # Where a slope changes sign within a segment, `lo` and `hi` stay loose however finely it is cut.
        slopes = (
            self.curves.slopes[self.segment]
            if self.curves.slopes.shape[-1] <= _FEW
            else np.zeros((0, 1, 1, 1))
        )
        turning = np.flatnonzero((slopes[:, 0] * slopes[:, -1] < 0).any((1, 2)))
        if len(turning):
            part = Slices(self.curves, self.segment[turning], self.begin[turning], self.end[turning])
            centre, radius, slopes = part.affine()
            affine = Interval.around(centre, (radius + abs(slopes).sum(-1)) * (1 + roundoff(_FEW)))
            better = bounds[turning].meet(Interval(affine.lo.min(1), affine.hi.max(1)))
            bounds.lo[turning], bounds.hi[turning] = better.lo, better.hi
        return bounds

    def affine(self) -> tuple[Array, Array, Array]:
        """The centre, radius and slopes of each slice, as in `Curves`."""
        whole = [x[self.segment] for x in self.curves[2:]]
        part, error = self._restricted(
            np.concatenate([whole[0][..., None], whole[1][..., None], whole[2]], -1)
        )
        radius = (part[..., 1] + error.sum(-1)) * (1 + roundoff(error.shape[-1]))
        return part[..., 0], radius, part[..., 2:]

    @quietly
    def _restricted(self, points: Array) -> tuple[Array, Array]:
        """De Casteljau's algorithm, in place, and a bound on its rounding: every step is a convex mix."""
        count = points.shape[1]
        error = abs(points).max(1, keepdims=True) * roundoff(20 * count) + TINY
        at_start = self.end == 0
        points[at_start] = points[at_start, :1]
        inside = np.flatnonzero(~at_start & ((self.begin > 0) | (self.end < 1)))
        if count > 1 and len(inside):
            part, end = np.moveaxis(points[inside], 0, -1).copy(), self.end[inside]
            begin = np.maximum(down(self.begin[inside] / end), 0)
            for i in range(1, count):
                part[i:] = (1 - end) * part[i - 1 : -1] + end * part[i:]
            for i in range(count - 1, 0, -1):
                part[:i] = (1 - begin) * part[:i] + begin * part[1 : i + 1]
            points[inside] = np.moveaxis(part, -1, 0)
        return points, error
