"""A range that is cut where a choice turns keeps its extremes, and loses none of its width."""

import numpy as np

from reach.arithmetic.interval import Interval
from reach.core.valleys import Valleys
from reach.expression import expression, name


def test_bounds_are_those_of_the_two_valleys_and_the_ends():
    valleys = Valleys(expression("min(max(x - 1, 1 - x), 0.25 + max(x - 3, 3 - x))"))
    found = valleys.bounds({name("x"): Interval(np.array([0.5, 2.5, 4.0]), np.array([1.25, 6.0, 5.0]))})
    lo, hi = np.array([[0, 0.25, 1.25], [0.5, 3.25, 2.25]])
    assert (lo - 1e-6 <= found.lo).all() and (found.lo <= lo).all()
    assert (hi <= found.hi).all() and (found.hi <= hi + 1e-6).all()
