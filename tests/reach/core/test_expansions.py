"""The Taylor polynomial of each elementary function, and its remainder, against mpmath."""

import numpy as np
import pytest

from reach.core.expansions import TANH_TERMS, expand_function
from reach.core.monomials import MAX_DEGREE
from reach.model.tape import KINDS
from tests.reach.exact import holds, mp

FUNCTIONS = [(key, 1.0, getattr(mp, key)) for key in ("exp", "log", "sin", "cos", "tanh", "atan")]
FUNCTIONS += [
    ("reciprocal", -1.0, lambda x: 1 / x),
    *(("power", p, lambda x, p=p: x**p) for p in (0.5, -2.5)),
]


@pytest.mark.parametrize(("kind", "exponent", "function"), FUNCTIONS, ids=[row[0] for row in FUNCTIONS])
@pytest.mark.parametrize("centre", [0.4, 2.5])
def test_terms_and_remainders(kind, exponent, function, centre):
    exact = mp.taylor(function, centre, MAX_DEGREE + 1)
    for degree in 0, 1, 2, 5, MAX_DEGREE:
        for lo, hi in (centre - 0.3, centre + 0.01), (centre - 0.01, centre + 0.3):
            terms = np.zeros((degree + 2, 2))
            remainder = expand_function(KINDS.index(kind), (exponent,) * 2, centre, (lo, hi), degree, terms)
            for ends, term in zip(terms, exact, strict=False):
                assert holds(*ends, term) and np.ptp(ends) < 1e-11 * (1 + abs(term))
            points = map(mp.mpf, np.linspace(lo, hi, 9))
            worst = max(abs(function(x) - mp.polyval(exact[degree::-1], x - centre)) for x in points)
            assert worst <= remainder < 200 * worst


def test_the_table_of_tanh():
    tanh = np.polynomial.Polynomial([0, 1])
    factor = tanh**0
    for i in range(1, MAX_DEGREE + 3):
        assert abs(factor.convert(kind=np.polynomial.Chebyshev).coef).sum() < TANH_TERMS[i] - 1e-9
        factor = ((1 - tanh**2) * factor).deriv() / (i + 1)
