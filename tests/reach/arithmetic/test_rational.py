"""Intervals with rational ends are exact, and become floats outwards."""

import itertools
import math
from fractions import Fraction

from reach.arithmetic import rational

POINTS = [Fraction(n, 3) for n in (-7, -1, 0, 2, 5)]
SPANS = list(itertools.combinations_with_replacement(POINTS, 2))


def inside(span):
    return [x for x in POINTS if span[0] <= x <= span[1]]


def hull(values):
    return min(values), max(values)


def test_products_and_squares_are_exact():
    for a, b in itertools.product(SPANS, SPANS):
        assert rational.product(a, b) == hull([x * y for x in inside(a) for y in inside(b)])
        assert rational.square(a) == hull([x * x for x in inside(a)])


def test_an_open_end_is_finite_so_zero_erases_it():
    zero, half = Fraction(0), Fraction(1, 2)
    assert rational.product((zero, zero), (-math.inf, math.inf)) == (0, 0)
    assert rational.product((-half, zero), (half, math.inf)) == (-math.inf, 0)
    assert rational.reciprocal((zero, half)) == (2, math.inf)
    assert rational.reciprocal((-math.inf, -half)) == (-2, 0)


def test_floats_lie_just_outside():
    for a in SPANS:
        lo, hi = rational.from_floats(rational.to_floats(a))
        assert a[0] - Fraction(1, 10**15) < lo <= a[0] and a[1] <= hi < a[1] + Fraction(1, 10**15)
    assert rational.to_floats((Fraction(10**400), math.inf))[0] < math.inf
