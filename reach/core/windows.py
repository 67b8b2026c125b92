"""Bounds on the outputs over a window of time."""

import math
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
    result = Interval(*np.outer([-math.inf, math.inf], np.ones(len(outputs.roots))))
    for tube in tubes:
        if last > tube.reached or (last == 0 if left else last == tube.reached and tube.failure):
            continue
        unit = math.lcm(tube.unit, first.denominator, last.denominator) * _SLICES
        ticks, begin, end = tube.ticks * (unit // tube.unit), int(first * unit), int(last * unit)
        even = range(0, ticks[-1], max(1, ticks[-1] // _SLICES))
        inner = [
            *ticks[np.searchsorted(ticks, begin) : np.searchsorted(ticks, end)],
            *(t for t in even if begin < t < end),
        ]
        cuts = np.array(sorted({begin, end, end - left, *inner}) + [end] * (not left), dtype=object)
        found = outputs.bounds(tube, tube.cut(cuts[:-1], cuts[1:], unit))
        found = EVERYTHING.where(found.undefined, found)
        result = result.meet(Interval(found.lo.min(1), found.hi.max(1)))
    return result
