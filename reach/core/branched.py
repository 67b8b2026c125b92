"""A tube whose runs are not all at one real time, and need not all share one fate.

Its *segments* follow some runs in a time of their own. A slice of real time is then the union of parts of
several segments. Expressions are bounded on each part, so what holds in one mode is not mixed with another.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from reach.arithmetic.interval import UNDEFINED, Array, Interval
from reach.arithmetic.rounding import TINY, down, quietly, roundoff, up
from reach.core.tube import HI, LO, Slices, Tube
from reach.kernels import Stacks


class Segments(NamedTuple):
    """At s in [0, 1], a run's real time lies between the lines `earliest` and `latest`, each given by its
    ends. It also lies in [since, until), which are exact, in the tube's ticks.
    """

    curves: Stacks
    limits: Interval  # [segment, channel]: bounds that are known besides
    earliest: Array
    latest: Array
    since: Array
    until: Array

    def chosen(self, places: Array) -> Segments:
        columns: list[Array] = list(self)
        return Segments(*(column[places] for column in columns))


@quietly
def time_lines(times: Array) -> tuple[Array, Array]:
    """Lines below and above curves of real time, shaped [segment, point, column].

    Their slack also covers the rounding in `_parts`.
    """
    share = np.linspace(0, 1, times.shape[1])
    slack = roundoff(32) * abs(times[..., [LO, HI]]).max((1, 2), initial=0) + TINY

    def below(points: Array) -> Array:
        ends = points[:, [0, -1]]
        sag = (ends[:, :1] * (1 - share) + ends[:, 1:] * share - points).max(1, initial=0)
        return ends - (sag + slack)[:, None]

    return below(times[..., LO]), -below(-times[..., HI])


@dataclass(frozen=True)
class Parts(Slices):
    """Slice i of real time is the union of the parts `members[firsts[i] : firsts[i + 1]]`."""

    limits: Interval
    members: Array
    firsts: Array

    def bounds(self) -> Interval:
        return super().bounds().meet(self.limits[self.segment])

    def united(self, bounds: Interval) -> Interval:
        lo, hi = (
            extreme.reduceat(
                np.append(x[..., self.members], np.full((*x.shape[:-1], 1), neutral), -1),
                self.firsts[:-1],
                -1,
            )
            for extreme, x, neutral in ((np.minimum, bounds.lo, np.inf), (np.maximum, bounds.hi, -np.inf))
        )
        return Interval(lo, hi).where(np.diff(self.firsts) > 0, UNDEFINED)


@dataclass(frozen=True)
class BranchedTube(Tube):
    """Every run stays within the segments of one of the `paths`. `curves` is only their hull in real time."""

    segments: Segments = field(kw_only=True)
    paths: tuple[Array, ...] = field(kw_only=True)

    @property
    def branches(self) -> list[Tube]:
        if len(self.paths) < 2:
            return [self]
        return [replace(self, segments=self.segments.chosen(path), paths=()) for path in self.paths]

    def cut(self, starts: Array, ends: Array, unit: int) -> Parts:
        """The slices must be in order of time."""
        segments, scale = self.segments, unit // self.unit
        first, last = (np.searchsorted(starts, ticks * scale) for ticks in (segments.since, segments.until))
        return _parts(
            segments, first, last, down((starts / unit).astype(float)), up((ends / unit).astype(float))
        )


@quietly
def _parts(segments: Segments, first: Array, last: Array, starts: Array, ends: Array) -> Parts:
    """Each segment can only meet the slices from its `first` up to its `last`."""
    first = np.maximum(first, np.searchsorted(ends, segments.earliest.min(1)))
    last = np.minimum(last, np.searchsorted(starts, segments.latest.max(1), side="right"))
    counts = np.maximum(last - first, 0)
    segment = np.repeat(np.arange(len(counts)), counts)
    owner = np.arange(len(segment)) - np.repeat(np.cumsum(counts) - counts - first, counts)

    def share(lines: Array, times: Array, otherwise: float) -> Array:
        start, rise = lines[segment, 0], (lines[:, 1] - lines[:, 0])[segment]
        return np.where(rise > 0, np.clip((times[owner] - start) / rise, 0, 1), otherwise)

    begin, end = share(segments.latest, starts, 0.0), share(segments.earliest, ends, 1.0)
    order = np.argsort(owner, kind="stable")
    order = order[(begin <= end)[order]]
    segment, owner, begin, end = (x[order] for x in (segment, owner, begin, end))
    # A whole segment is bounded once, however many slices it meets.
    whole = (begin == 0) & (end == 1)
    keys = np.where(whole, segment, len(counts) + np.arange(len(segment)))
    _, kept, members = np.unique(keys, return_index=True, return_inverse=True)
    firsts = np.searchsorted(owner, np.arange(len(starts) + 1))
    return Parts(segments.curves, segment[kept], begin[kept], end[kept], segments.limits, members, firsts)
