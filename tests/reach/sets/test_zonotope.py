"""Zonotopes, against exact rationals."""

import math

import numpy as np
import pytest

from reach import InputError, Interval, Zonotope
from tests.reach.exact import fractions, normals, support


def assert_contains(outer, centre, generators):
    directions = normals(outer.generators)
    shift = abs(fractions(directions) @ (centre - fractions(outer.centre)))
    assert (shift + support(generators, directions) <= support(outer.generators, directions)).all()
    assert (support(outer.generators, np.eye(2)) <= support(generators, np.eye(2)) * 1.001).all()


@pytest.mark.parametrize("seed", range(8))
def test_zonotope_operations_contain_the_exact_result(seed):
    rng = np.random.default_rng(seed)
    size = 10.0 ** rng.choice([-100, 0, 100])
    a, b = (Zonotope(rng.normal(size=2) * size, rng.normal(size=(2, 3)) * size) for _ in "ab")
    matrix, centre = rng.normal(size=(2, 2)), fractions(a.centre)
    assert_contains(a + b, centre + fractions(b.centre), np.hstack([a.generators, b.generators]))
    assert_contains(b.centre + a, centre + fractions(b.centre), a.generators)
    assert_contains(matrix @ a, fractions(matrix) @ centre, fractions(matrix) @ fractions(a.generators))
    box, reach = a.bounds(), support(a.generators, np.eye(2))
    assert (fractions(box.lo) <= centre - reach).all() and (centre + reach <= fractions(box.hi)).all()
    assert_contains(Zonotope.of(box), centre, np.diag(reach))


def test_repeated_folds_do_not_wrap():
    turn = np.array([[math.cos(0.3), -math.sin(0.3)], [math.sin(0.3), math.cos(0.3)]])
    zonotope = Zonotope([0, 0], np.eye(2))
    for _ in range(200):
        zonotope = (turn @ zonotope).reduced(8)
    assert zonotope.generators.shape[1] <= 8 and zonotope.bounds().hi.max() < 1.5


def test_zonotope_refusals():
    square = Zonotope.of(Interval(np.zeros(2), np.ones(2)))
    for bad in lambda: square.reduced(4), lambda: square.starts(["x"]), lambda: Zonotope([0], np.eye(2)):
        with pytest.raises(InputError):
            bad()
