"""A reshaped set holds each point of the old one, exactly, and is no wider than it must be."""

from fractions import Fraction

import numpy as np
import pytest

from reach.control.charts import reshaped
from reach.core import monomials
from reach.core.reshaping import Chart

exact = np.vectorize(Fraction, otypes=[object])


def values(point, degree):
    listed = monomials.monomials(len(point), degree)
    return np.array([np.prod([Fraction(1), *(point[v] for v in m)]) for m in listed], dtype=object)


@pytest.mark.parametrize("seed", range(6))
def test_each_point_is_in_the_new_set_whatever_the_guesses(seed):
    rng, basis = np.random.default_rng(seed), monomials.basis(3, 1 + seed % 3)
    polynomial, generators = rng.normal(size=(2, len(basis.even))), 0.1 * rng.normal(size=(2, 3))
    chart, rows = Chart(basis, polynomial, generators), []
    for degree in 3, 2:
        assert chart.add_variable(rng.normal(size=2) @ chart.states + 0.3 * chart.terms[-1], degree)
        rows.append(chart.monomials.index((len(rows),)))
    new, rest = chart.conclude(rng.normal(size=(2, len(chart.terms))), monomials.basis(2, 3))
    for point in exact([*rng.choice([-1.0, 1.0], (6, 6)), *rng.uniform(-1, 1, (6, 6))]):
        terms = values(point[:3], basis.degree)
        symbols, place = [*terms, *point[3:]], []
        # Each remainder's value follows from the product that it completes.
        for row, monomial in zip(exact(chart.terms[1:]), chart.monomials[1:], strict=True):
            known = row[: len(symbols)] @ symbols
            if len(monomial) == 1:
                place.append(known)
            symbols.append((np.prod([place[v] for v in monomial]) - known) / row[len(symbols)])
        symbols[1 : len(terms)] = np.where(basis.even, 2 * terms - 1, terms)[1:]
        assert max(map(abs, [*symbols, *place])) <= 1
        state = exact(polynomial) @ terms + exact(generators) @ point[3:]
        found = exact(new) @ values(place, 3) + exact(rest[:, :-2]) @ symbols[1:]
        assert (abs(state - found) <= exact(rest[:, -2:].sum(1))).all() and rest[:, -2:].max() < 1e-10


def test_a_curve_in_many_variables_needs_few_and_takes_in_the_errors_along_it():
    basis, weights = monomials.basis(6, 2), np.linspace(0.01, 0.03, 6)
    along = np.array([weights[m[0]] if len(m) == 1 else 0.0 for m in monomials.monomials(6, 2)])
    pairs = [np.prod(weights[list(m)]) * len(set(m)) * (len(m) == 2) for m in monomials.monomials(6, 2)]
    polynomial = np.stack([along, 2 * along + pairs])
    new, curve, errors = reshaped(basis, polynomial, np.array([[1e-4], [2e-4]]), np.ones(2))
    assert new.variables <= 2 and abs(errors).sum() < 1e-4
    assert abs(curve[:, 1:]).sum() < 1.05 * abs(polynomial).sum()


def test_a_point_has_no_variable():
    assert reshaped(monomials.basis(0, 1), np.ones((2, 1)), np.zeros((2, 2)), np.ones(2)) is None
