"""Bounds on a choice between functions of one channel, which plain intervals lose where the choice turns.

The channel's range is cut at the expression's local minima. Those are guesses, and any cuts are sound.
"""

import numpy as np

from reach.arithmetic.interval import UNDEFINED, Array, Interval, enclose
from reach.arithmetic.rounding import quietly
from reach.expression import Expr, floats, name, names, walk

_SIZES = np.geomspace(1e-8, 1e8, 700)
_SAMPLES = np.concatenate([-_SIZES[::-1], [0.0], _SIZES])
_MOST_KNOWN, _MOST_CUTS, _ZOOMS, _PARTS = 32, 6, 6, 32


class Valleys:
    def __init__(self, root: Expr) -> None:
        self.root, (self.key,) = root, names(root)
        self._places: Array | None = None

    @staticmethod
    def suit(root: Expr) -> bool:
        return len(names(root)) == 1 and any(node.op == "max" for node in walk([root]))

    def _heights(self, places: Array) -> Array:
        return np.broadcast_to(floats.values([self.root], {self.key: places})[0], places.shape)

    @quietly
    def _search(self) -> Array:
        heights = self._heights(_SAMPLES)
        lows = np.flatnonzero((heights[1:-1] < heights[:-2]) & (heights[1:-1] < heights[2:]))
        lows = lows[np.argsort(abs(_SAMPLES[lows + 1]))[:_MOST_KNOWN]]
        places, reach = _SAMPLES[lows + 1], _SAMPLES[lows + 2] - _SAMPLES[lows]
        for _ in range(_ZOOMS if len(lows) else 0):
            near = places[:, None] + reach[:, None] * np.linspace(-1, 1, 2 * _PARTS + 1)
            places = near[np.arange(len(near)), np.nan_to_num(self._heights(near), nan=np.inf).argmin(1)]
            reach = reach / _PARTS
        return np.sort(places)

    @quietly
    def bounds(self, values: dict[Expr, Interval]) -> Interval:
        """The hull of the bounds on parts that cover the channel's range. Undefined if there is no cut."""
        if self._places is None:
            self._places = self._search()
        whole = values[name(self.key)]
        lo, hi = np.atleast_1d(whole.lo), np.atleast_1d(whole.hi)
        cuts = self._places[((lo < self._places[:, None]) & (self._places[:, None] < hi)).any(1)]
        if not len(cuts):
            return UNDEFINED
        ends = np.vstack([lo, np.clip(cuts[:_MOST_CUTS, None], lo, hi), hi])
        (found,) = enclose([self.root], {name(self.key): Interval(ends[:-1], ends[1:])})
        return Interval(found.lo.min(0), found.hi.max(0))
