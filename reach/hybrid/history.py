"""The segments that each branch has passed through, and the tube that they make."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from reach.arithmetic.interval import EVERYTHING, Array, Interval, enclosed
from reach.arithmetic.rounding import quietly
from reach.core.branched import BranchedTube, Segments, time_lines
from reach.core.outputs import Outputs
from reach.core.status import TICKS, Failure
from reach.core.tube import CENTRE, HI, LO, flat_curves, merged
from reach.expression import ONE, Expr
from reach.hybrid.cascade import Location
from reach.hybrid.instant import Facts
from reach.hybrid.surfaces import ABOVE, BELOW, level_of, remembered
from reach.kernels import Stacks

_WHOLE, _MEMORY = 500_000, 8_000_000  # numbers, past which short segments, and then all, are merged
_DETAIL = 12  # segments that are kept of a channel's range, for each that the settings ask for
_MOST_TICKS = 4096  # besides those at exact instants


@dataclass(frozen=True, eq=False)
class Leg:
    """Segments in one location, between two exact instants. Runs came through one of the legs `before`."""

    before: tuple[Leg, ...]
    curves: Stacks  # of the outputs' channels, then t
    limits: Array  # [(lo, hi), channel]
    since: Fraction
    until: Fraction | None


History = tuple[Leg, ...]


@remembered
def _ends(level: Expr) -> tuple[float, float]:
    found = enclosed([level])
    return found.lo[0], found.hi[0]


class Chronicle:
    """Makes the legs of one cell, and then its tube. With more `segments` it keeps more detail."""

    def __init__(self, outputs: Outputs, end: Fraction, segments: int) -> None:
        self.end, self.past_end, self.size = end, float(Interval.of(end).hi), 0
        self._detail = _DETAIL * segments
        self._least, self._most = np.full((2, len(outputs.combinations) + 1), np.nan)
        self._channels = {combination: i for i, combination in enumerate(outputs.combinations)}

    def extended(
        self,
        history: History,
        curves: Stacks,
        location: Location,
        sides: Facts,
        between: tuple[Fraction, Fraction | None],
    ) -> History:
        """With these segments, in which runs have the `sides` of some surfaces, or are on them."""
        if not len(curves):
            return history
        curves = curves[:, :, : len(self._channels) + 1].copy()
        self._least = np.fmin(self._least, curves[:, 0, :, LO].min(0))
        self._most = np.fmax(self._most, curves[:, 0, :, HI].max(0))
        if self.size > _WHOLE and len(curves) > 1:
            curves = merged(curves, np.zeros(1, int) if self.size > _MEMORY else self._groups(curves))
        self.size += curves.size
        return (Leg(history, curves, self._limits(location, sides), *between),)

    @quietly
    def _groups(self, curves: Stacks) -> Array:
        """Where to start groups of segments within which no channel moves by much of its range so far."""
        moved = abs(curves[:, -1, :, :CENTRE] - curves[:, 0, :, :CENTRE]).max(-1)
        size = self._most - self._least + 1e-6 * abs(self._most) + 1e-100
        travel = np.cumsum(np.minimum(np.nan_to_num(moved / size, nan=1).max(1) * self._detail, 1))
        return np.unique(np.floor(travel), return_index=True)[1]

    def _limits(self, location: Location, sides: Facts) -> Array:
        limits = np.outer([-math.inf, math.inf], np.ones(len(self._channels)))
        for key, count in location.counts.items():
            if (channel := self._channels.get(((key, ONE),))) is not None:
                limits[:, channel] = _ends(count)
        for surface, signs in (sides | location.steady).items():
            # While runs may slide, a formula must see both branches of a switch.
            level = None if surface in location.sliding | location.unresolved else level_of(surface)
            if level and (channel := self._channels.get(level[0])) is not None:
                lo, hi = _ends(level[1])
                limits[0, channel] = max(limits[0, channel], -math.inf if signs & BELOW else lo)
                limits[1, channel] = min(limits[1, channel], math.inf if signs & ABOVE else hi)
        return limits

    def tube(
        self,
        histories: Sequence[History],
        blank: Stacks,
        reached: Fraction,
        failure: Failure | None,
        **hints: Any,
    ) -> BranchedTube:
        """Every run has one of the histories, which hold all its times before `reached`."""
        paths = [_legs(history) for history in histories]
        legs = list(dict.fromkeys(leg for path in paths for leg in path))
        instants = {
            Fraction(0),
            self.end,
            *(leg.since for leg in legs),
            *(leg.until or self.end for leg in legs),
        }
        unit = math.lcm(*{time.denominator for time in instants}) * TICKS
        counts = [len(leg.curves) for leg in legs]
        curves = np.concatenate([blank[:0], *(leg.curves for leg in legs)])

        def in_ticks(times: Iterable[Fraction]) -> Array:
            return np.array([time.numerator * (unit // time.denominator) for time in times], dtype=object)

        limits = np.reshape([leg.limits for leg in legs], (len(legs), 2, len(self._channels))).repeat(
            counts, 0
        )
        segments = Segments(
            np.ascontiguousarray(curves[:, :, :-1]),
            Interval(limits[:, 0], limits[:, 1]),
            *time_lines(curves[:, :, -1]),
            in_ticks(leg.since for leg in legs).repeat(counts),
            in_ticks(self.end + 1 if leg.until is None else leg.until for leg in legs).repeat(counts),
        )
        last = max(0, math.floor(min(reached, self.end) * unit))
        inner = [
            *in_ticks(instants),
            *(int(self.end * unit) // TICKS * share for share in self._shares(segments)),
        ]
        ticks = np.array(
            sorted({0, last, *(t for t in inner if 0 < t < last)}) + [last] * (not failure), dtype=object
        )
        places = dict(zip(legs, np.split(np.arange(len(curves)), np.cumsum(counts)), strict=False))
        along = tuple(np.concatenate([np.zeros(0, int), *(places[leg] for leg in path)]) for path in paths)
        tube = BranchedTube(ticks, unit, segments.curves, failure, **hints, segments=segments, paths=along)
        parts = tube.cut(ticks[:-1], ticks[1:], unit)
        bounds = parts.bounds()
        hull = parts.united(Interval(bounds.lo.T, bounds.hi.T))
        hull = EVERYTHING.where(hull.undefined, hull)
        return replace(tube, curves=flat_curves(Interval(hull.lo.T, hull.hi.T)))

    @quietly
    def _shares(self, segments: Segments) -> list[int]:
        """Where to cut real time, in 1/TICKS of it: where segments start, to within their spread."""
        starts = np.stack([segments.earliest[:, 0], segments.latest[:, 0]]) / float(self.end)
        grain = 2 ** np.floor(np.log2(np.fmax((starts[1] - starts[0]) / 4, 2.0**-36)))
        shares = np.round(starts / grain) * grain
        shares = np.unique(shares[(shares > 0) & (shares < 1)])
        return (shares[:: 1 + len(shares) // _MOST_TICKS] * TICKS).astype(np.int64).tolist()


def _legs(history: History) -> list[Leg]:
    found: dict[Leg, None] = {}
    stack = list(history)
    while stack:
        if (leg := stack.pop()) not in found:
            found[leg] = None
            stack += leg.before
    return list(found)[::-1]
