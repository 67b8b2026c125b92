"""Continuous piecewise-linear functions of time that hold their last value."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from stlset.traces.recorded import sweeps


class Polyline(NamedTuple):
    """The values `v` at the strictly increasing times `t`."""

    t: np.ndarray
    v: np.ndarray

    def __neg__(self) -> Polyline:
        return Polyline(self.t, -self.v)

    def at(self, time: float) -> float:
        i = max(int(self.t.searchsorted(time)) - 1, 0)
        return float(np.interp(time, self.t[i : i + 2], self.v[i : i + 2]))

    def between(self, start: float, end: float = np.inf) -> Polyline:
        """The part from `start` to `end`, with a node at each of them that is finite."""
        i, j = self.t.searchsorted(start), self.t.searchsorted(end, side="right")
        t, v = self.t[i:j], self.v[i:j]
        before = [] if len(t) and t[0] == start else [start]
        after = [] if end in (start, np.inf) or (len(t) and t[-1] == end) else [end]
        if not (before or after):
            return self if len(t) == len(self.t) else Polyline(t, v)
        values: list = [list(map(self.at, before)), v, list(map(self.at, after))]
        return Polyline(np.concatenate([before, t, after]), np.concatenate(values))

    def then(self, rest: Polyline) -> Polyline:
        """This one until `rest` begins."""
        if not (count := self.t.searchsorted(rest.t[0])):
            return rest
        return Polyline(np.concatenate([self.t[:count], rest.t]), np.concatenate([self.v[:count], rest.v]))

    def without_flats(self) -> Polyline:
        """The same function without the nodes inside its level stretches."""
        changes = self.v[1:] != self.v[:-1]
        keep = np.ones(len(self.t), bool)
        np.logical_or(changes[1:], changes[:-1], out=keep[1:-1])
        return self if keep.all() else self.only(np.flatnonzero(keep))

    def only(self, nodes: np.ndarray) -> Polyline:
        return Polyline(self.t.take(nodes), self.v.take(nodes))


def inserted(before: np.ndarray, *pairs: tuple[np.ndarray, np.ndarray]) -> list[np.ndarray]:
    """`np.insert(old, before, new)` for each pair (old, new), where `before` is sorted."""
    if not len(before):
        return [old for old, _ in pairs]
    places = before + np.arange(len(before))
    is_old = np.ones(len(pairs[0][0]) + len(before), bool)
    is_old[places] = False
    results = [np.empty(len(is_old), old.dtype) for old, _ in pairs]
    for result, (old, new) in zip(results, pairs, strict=True):
        result[is_old], result[places] = old, new
    return results


def aligned(f: Polyline, g: Polyline) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes of both, and the values of each there."""
    if len(f.t) < len(g.t):
        t, second, first = aligned(g, f)
        return t, first, second
    if f.t is g.t or (len(f.t) == len(g.t) and np.array_equal(f.t, g.t)):
        return f.t, f.v, g.v
    before = f.t.searchsorted(g.t)
    new = np.flatnonzero(f.t.take(before, mode="clip") != g.t)
    times = g.t.take(new)
    t, first = inserted(before.take(new), (f.t, times), (f.v, np.interp(times, *f)))
    return t, first, np.interp(t, *g)


def zeros(t: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each segment in which v passes through zero, how far along it does, and when."""
    negative = v < 0
    segments = np.flatnonzero(negative[1:] != negative[:-1])
    left = v.take(segments)
    return inside(t, segments, left / (left - v.take(segments + 1)))


def inside(
    t: np.ndarray, segments: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Those of the points `shares` along `segments` that differ from both ends, with their times."""
    start, end = t.take(segments), t.take(segments + 1)
    times = start + shares * (end - start)
    keep = (start < times) & (times < end)
    return segments[keep], shares[keep], times[keep]


def minimum(f: Polyline, g: Polyline) -> Polyline:
    t, v = np.empty((2, 2 * (len(f.t) + len(g.t))))
    count = sweeps.lesser([*f, *g], t, v, np.empty(0))
    return Polyline(t[:count].copy(), v[:count].copy())
