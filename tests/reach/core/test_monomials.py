"""Bounds on polynomials, against exact rationals."""

import itertools
from fractions import Fraction

import numpy as np
import pytest

from reach.arithmetic.ends import around
from reach.core.monomials import basis, bounds, exponents, quick_ball
from tests.reach.exact import corners, fractions, holds, monomials


@pytest.mark.parametrize(("variables", "degree"), [(0, 0), (3, 1), (1, 6), (2, 2), (2, 5), (3, 3)])
def test_polynomial_bounds_contain_every_value(variables, degree):
    rng, layout = np.random.default_rng(degree), basis(variables, degree)
    decay = rng.choice([1e-9, 0.05, 0.3, 1, 3], (40, 1)) ** exponents(variables, degree).sum(1)
    scale = rng.choice([1e-300, 1, 1e200], (40, 1)) * (rng.random(decay.shape) < 0.7)
    polynomials = rng.normal(size=decay.shape) * decay * scale
    # The first ones nearly vanish at a corner, where only the sums' own rounding is allowed for.
    polynomials[:15, 0] = abs(polynomials[:15, 1:]).sum(1)
    grid = itertools.product([-1, Fraction(-1, 2), 0, Fraction(2, 3), 1], repeat=variables)
    values = fractions(polynomials) @ np.array([monomials(point, degree) for point in grid]).T
    for polynomial, row in zip(polynomials, values, strict=True):
        mid, radius = quick_ball(layout.even, polynomial)
        for ends in bounds(layout, polynomial), around(mid, radius):
            assert holds(*ends, row.min()) and holds(*ends, row.max())
        assert abs(row - Fraction(mid)).max() <= Fraction(radius) + Fraction(2) ** -1060


def test_polynomial_bounds_are_exact_where_linear_terms_dominate():
    rng, layout = np.random.default_rng(0), basis(3, 3)
    polynomials = rng.uniform(-0.02, 0.02, (50, len(layout.even)))
    polynomials[:, 1:4] = rng.choice([-1, 1], (50, 3))
    values = polynomials @ np.array([monomials(point, 3) for point in corners(3)], dtype=float).T
    for polynomial, row in zip(polynomials, values, strict=True):
        assert bounds(layout, polynomial) == pytest.approx((row.min(), row.max()), abs=1e-11)


@pytest.mark.parametrize(("variables", "degree"), [(1, 8), (3, 5), (4, 4)])
def test_the_table_of_products(variables, degree):
    table, powers = basis(variables, degree).product, exponents(variables, degree)
    for i, j in np.ndindex(table.shape):
        if (powers[i] + powers[j]).sum() <= degree:
            assert (powers[table[i, j]] == powers[i] + powers[j]).all()
