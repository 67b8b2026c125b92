"""Bounds on the outputs over a window of time."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from reach.arithmetic.interval import EVERYTHING, Interval
from reach.core.outputs import Outputs
from reach.core.tube import Tube

_SLICES = 400  # into which a long window is cut, at least


def over_window(
    outputs: Outputs, tubes: Sequence[Tube], first: Fraction, last: Fraction, left: bool
) -> Interval:
    """Bounds on each watched expression over a window, from the tubes of one cell.

    With `left`, the window ends in the limit from the left.
    """
    return over_windows(outputs, tubes, [first, last], left)[:, 0]


def over_windows(outputs: Outputs, tubes: Sequence[Tube], edges: Sequence[Fraction], left: bool) -> Interval:
    """The same as (expression, window), for the windows between edges. Only the last includes its end."""
    last, count = edges[-1], len(edges) - 1
    result = Interval(*np.multiply.outer([-math.inf, math.inf], np.ones((len(outputs.roots), count))))
    for tube in tubes:
        if last > tube.reached or (last == 0 if left else last == tube.reached and tube.failure):
            continue
        unit = math.lcm(tube.unit, *(edge.denominator for edge in edges)) * _SLICES
        ticks, (begin, *between, end) = tube.ticks * (unit // tube.unit), (int(edge * unit) for edge in edges)
        even = range(0, ticks[-1], max(1, ticks[-1] // _SLICES))
        inner = [
            *ticks[np.searchsorted(ticks, begin) : np.searchsorted(ticks, end)],
            *(t for t in even if begin < t < end),
        ]
        cuts = np.array(sorted({begin, end, end - left, *between, *inner}) + [end] * (not left), dtype=object)
        found = outputs.bounds(tube, tube.cut(cuts[:-1], cuts[1:], unit))
        found = EVERYTHING.where(found.undefined, found)
        firsts = [0, *(bisect_left(cuts, edge) for edge in between)]
        lo, hi = np.minimum.reduceat(found.lo, firsts, 1), np.maximum.reduceat(found.hi, firsts, 1)
        result = result.meet(Interval(lo, hi))
    return result
