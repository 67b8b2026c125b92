"""Polynomial bounds, zonotopes and slices of curves, against exact rationals."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from reach import InputError, Interval, Zonotope
from reach.core.generators import fold
from reach.core.monomials import basis
from reach.core.tube import Curves, Tube
from tests.reach.core.exact import corners, fractions, holds, monomials


@pytest.mark.parametrize(("variables", "degree"), [(0, 1), (3, 1), (1, 6), (2, 2), (2, 5), (3, 3)])
def test_polynomial_bounds_contain_every_value(variables, degree):
    rng, layout = np.random.default_rng(degree), basis(variables, degree)
    decay = rng.choice([1e-9, 0.05, 0.3, 1, 3], (40, 1)) ** layout.degrees
    scale = rng.choice([1e-300, 1, 1e200], (40, 1)) * (rng.random((40, layout.size)) < 0.7)
    polynomials = rng.normal(size=(40, layout.size)) * decay * scale
    grid = itertools.product([-1, Fraction(-1, 2), 0, Fraction(2, 3), 1], repeat=variables)
    values = fractions(polynomials) @ np.array([monomials(layout, point) for point in grid]).T
    sharp, (mid, radius) = layout.bounds(polynomials), layout.ball(polynomials.T)
    for i, row in enumerate(values):
        assert holds(sharp.lo[i], sharp.hi[i], row.min()) and holds(sharp.lo[i], sharp.hi[i], row.max())
        assert abs(row - Fraction(mid[i])).max() <= float(radius[i])


def test_polynomial_bounds_are_exact_where_linear_terms_dominate():
    rng, layout = np.random.default_rng(0), basis(3, 3)
    polynomials = rng.uniform(-0.02, 0.02, (50, layout.size))
    polynomials[:, 1:4] = rng.choice([-1, 1], (50, 3))
    values = polynomials @ np.array([monomials(layout, point) for point in corners(3)], dtype=float).T
    found = layout.bounds(polynomials)
    assert found.lo == pytest.approx(values.min(1), abs=1e-11)
    assert found.hi == pytest.approx(values.max(1), abs=1e-11)


def support(generators, directions):
    """How far the columns reach along each direction, exactly."""
    return abs(fractions(directions) @ fractions(generators)).sum(1)


def normals(generators):
    """In the plane, a zonotope holds another if it reaches as far along these."""
    return generators[::-1].T * [1, -1]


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


@pytest.mark.parametrize("seed", range(12))
def test_folding_contains_the_zonotope(seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(30, 2)) * [1, rng.choice([0, 1e-6, 1])] @ rng.normal(size=(2, 2)) * [1, 1e-8]
    most = int(rng.integers(5, 12))
    folded = fold(rows, most)
    directions = normals(folded.T)
    assert len(folded) <= most
    assert (support(rows.T, directions) <= support(folded.T, directions)).all()
    assert (abs(folded).sum(0) < 1.6 * abs(rows).sum(0)).all()


def test_repeated_folds_do_not_wrap():
    turn = np.array([[math.cos(0.3), -math.sin(0.3)], [math.sin(0.3), math.cos(0.3)]])
    zonotope = Zonotope([0, 0], np.eye(2))
    for _ in range(200):
        zonotope = (turn @ zonotope).reduced(8)
    assert zonotope.generators.shape[1] <= 8 and zonotope.bounds().hi.max() < 1.5


def test_folding_keeps_what_is_undefined():
    rows = np.ones((20, 2))
    rows[3, 0] = np.nan
    assert np.isnan(fold(rows, 6)).any()


def test_zonotope_refusals():
    square = Zonotope.of(Interval(np.zeros(2), np.ones(2)))
    for bad in lambda: square.reduced(4), lambda: square.starts(["x"]), lambda: Zonotope([0], np.eye(2)):
        with pytest.raises(InputError):
            bad()


def bernstein(points, s):
    n = len(points) - 1
    return sum(math.comb(n, j) * s**j * (1 - s) ** (n - j) * Fraction(p) for j, p in enumerate(points))


def random_curves(rng):
    centre, radius = rng.normal(size=(6, 5, 1)), rng.uniform(1, 1.1, (6, 5, 1))
    return Curves(centre - 1, centre + 1, centre, radius, rng.normal(size=(6, 5, 1, 2)))


def test_slices_contain_their_part_of_a_curve():
    rng, length = np.random.default_rng(0), 21
    curves = random_curves(rng)
    tube = Tube(np.arange(7).astype(object), 1, curves, None, 0, 0.0, None, None)
    segments, (first, last) = rng.integers(0, 6, 200), np.sort(rng.integers(0, length, (2, 200)), axis=0)
    last[::3], last[1::7] = first[::3], length
    slices = tube.cut(*((segments * length + x).astype(object) for x in (first, last)), length)
    found = slices.bounds()[:, 0]
    for i, segment in enumerate(segments):
        a, b = Fraction(int(first[i]), length), Fraction(int(last[i]), length)
        for s in a, (a + b) / 2, b:
            for side in curves.lo, curves.hi:
                assert holds(found.lo[i], found.hi[i], bernstein(side[segment, :, 0], s))
    assert (found.hi - found.lo)[first == last] == pytest.approx(2, abs=1e-12)


def test_a_merged_segment_contains_its_parts():
    curves = random_curves(np.random.default_rng(1))
    merged = Curves(*(x[[0, 0, 0, 1, 2, 2]] for x in curves.merged(np.array([0, 3, 4]))))
    assert (merged.lo <= curves.lo).all() and (curves.hi <= merged.hi).all()
    old, new = (Curves(*map(fractions, x)) for x in (curves, merged))
    for point in corners(2):
        away = abs(old.centre + old.slopes @ point - new.centre - new.slopes @ point)
        assert (away + old.radius <= new.radius).all()
