"""Taylor models contain their function at every point, and their remainders shrink at the right rate."""

import itertools
import math
from fractions import Fraction
from functools import cache

import numpy as np
import pytest

from reach import InputError, TaylorModel
from reach.core.monomials import basis
from reach.expression import expression
from tests.reach.exact import corners, holds, monomials, mp, real

SMOOTH = [
    "x + y", "x/10 - y/3", "x*y", "x^2", "x^5", "1/x", "x/y", "x/(x + 3)", "x^-2", "sqrt(x)", "x^1.5",
    "x^-0.75", "x^y", "exp(x)", "log(x)", "sin(x)", "cos(x)", "tan(x/4)", "tanh(x)", "atan(x)",
    "exp(sin(x*y))", "3*y*(2*x + 1)/(5*x + 4)", "(3/(x + 2))*(5*x*y)", "1/(3*x*y)", "y/(2 + 3*exp(x))",
]  # fmt: skip
ROUGH = ["abs(x)", "min(x, y)", "max(x, 1)", "floor(x)", "where(x, y, 2)", "sign(x)"]
FORMULAS = SMOOTH + ROUGH
CENTRES = [0, 1e-200, 1e-9, 0.1, 1, -1, 2.5, -7, 30, 700, 1e9, -1e150]
WIDTHS = [0, 1e-300, 1e-12, 1e-3, 0.3, 0.9, 4, 1e6]
POINTS = [*corners(2), (0, 0), (mp.mpf(0.3), mp.mpf(-0.6))]
SHRINKING = 1e-2, 5e-3


@cache
def cases(degree):
    """Coefficients [case, monomial, (x, y)] and remainders. The last cases are plain and ever narrower."""
    rng, size = np.random.default_rng(degree), len(basis(2, degree).even)
    spans = [*itertools.product(CENTRES, WIDTHS), *((1.3, width) for width in SHRINKING)]
    mid, radius = np.zeros((len(spans), size, 2)), np.zeros((len(spans), 2))
    for i, (centre, width) in enumerate(spans):
        mid[i, 0], mid[i, 1, 0], mid[i, 2, 1] = (centre, 1.7), width, min(width, 1)
        if i % 3 == 0 and width not in SHRINKING:
            mid[i, 1:] += rng.uniform(-1, 1, (size - 1, 2)) * min(width, 1) / size
            radius[i] = min(width, 1) / 10
    return mid, radius


@cache
def images(text, degree):
    """The model of the formula in each case."""
    layout, root = basis(2, degree), expression(text)
    return [
        TaylorModel.of(root, {key: TaylorModel(layout, mid[:, i], radius[i]) for i, key in enumerate("xy")})
        for mid, radius in zip(*cases(degree), strict=True)
    ]


@pytest.mark.parametrize("degree", [1, 4])
@pytest.mark.parametrize("text", FORMULAS)
def test_images_contain_the_function(text, degree):
    checked = 0
    for point, side in zip(POINTS, itertools.cycle([1, -1])):
        terms = monomials([mp.mpf(e) for e in point], degree)
        for model, mid, radius in zip(images(text, degree), *cases(degree), strict=True):
            if np.isfinite([*model.coefficients, model.remainder]).all():
                x, y = (mp.fdot(terms, mid[:, i]) + side * radius[i] for i in (0, 1))
                truth, checked = real(text, x=x, y=y), checked + 1
                assert truth is not None, (x, y)
                assert abs(truth - mp.fdot(terms, model.coefficients)) <= model.remainder, (x, y)
    assert checked >= 30 * len(POINTS)


@pytest.mark.parametrize("degree", [1, 4])
@pytest.mark.parametrize("text", FORMULAS)
def test_remainders_shrink_with_the_power_above_the_degree(text, degree):
    wide, narrow = images(text, degree)[-2:]
    assert narrow.remainder <= 1.2 * wide.remainder / 2 ** (degree + 1) + 1e-11 * (
        1 + abs(narrow.coefficients[0])
    )
    assert wide.remainder < 100 * SHRINKING[0] ** (degree + 1)


@pytest.mark.parametrize(
    ("text", "operation"),
    [
        ("x + y", lambda x, y: x + y),
        ("3 - x", lambda x, y: 3 - x),
        ("-x", lambda x, y: -x),
        ("x/3", lambda x, y: x / 3),
        ("x*y", lambda x, y: x * y),
        ("2/x", lambda x, y: 2 / x),
        ("x^1.5", lambda x, y: x**1.5),
        ("2^x", lambda x, y: 2**x),
        ("abs(y)", lambda x, y: abs(y)),
        ("min(x, y)", TaylorModel.min),
        ("max(x, y)", TaylorModel.max),
        *(
            (f"{key}(x)", lambda x, y, key=key: getattr(x, key)())
            for key in ("sqrt", "exp", "log", "sin", "cos", "tan", "tanh", "atan")
        ),
    ],
)
def test_each_operator(text, operation):
    box = (Fraction(3, 10), Fraction(2, 5)), (Fraction(-1, 50), Fraction(1, 30))
    model = operation(*TaylorModel.variables(box, 2))
    for point in itertools.product([-1, Fraction(-3, 8), 0, 1], repeat=2):
        values = ((lo + hi + e * (hi - lo)) / 2 for (lo, hi), e in zip(box, point, strict=True))
        x, y = (mp.mpf(value.numerator) / value.denominator for value in values)
        for found in model(*point), model.bounds():
            assert holds(found.lo, found.hi, real(text, x=x, y=y))
    assert model.remainder < 0.03


def test_correlations_are_kept():
    (x,) = TaylorModel.variables([(-1, 1)], 2)
    assert TaylorModel.of("(x + 1)*(x - 1) - x^2 + 1", {"x": x}).bounds().magnitude < 1e-13


def test_what_may_be_undefined_stays_so():
    x, y = TaylorModel.variables([(-1, 1), (0, 1)], 2)
    for model in x.log(), 1 / x, x.sqrt() * 0, x.log() + y:
        assert math.isnan(model.remainder) and model.bounds().undefined


def test_refusals():
    (x,), (other,) = TaylorModel.variables([(0, 1)], 2), TaylorModel.variables([(0, 1)], 3)
    for bad in lambda: x + other, lambda: x(2), lambda: TaylorModel.of("y", {"x": x}):
        with pytest.raises(InputError):
            bad()
