"""Taylor series of solutions, as Taylor models and as balls with gradients, against Arb's power series.

These call the helpers themselves, which run uncompiled.
"""

import math

import numpy as np
import pytest
from flint import arb, arb_series, ctx

from reach.core.gradients import MID, RADIUS, enclose_series, new_balls
from reach.core.monomials import basis, quick_ball
from reach.core.polynomials import expand_in_time, new_models, set_variables
from reach.core.ranges import CHOOSE, enclose_slots, new_lines, new_ranges
from reach.core.status import NO_SLOT
from reach.expression import expression
from reach.model.system import Range
from reach.model.tape import lower
from tests.reach.exact import corners, monomials

ORDER, STEP = 5, 0.3
FIELDS = [
    ("y", "x"),
    ("x/10 - y/3", "7*x"),
    ("x*y", "y^2"),
    ("x^3 - y", "1/x"),
    ("exp(-x*y)", "log(x + y)"),
    ("sin(2*y)", "cos(x)"),
    ("tanh(y)", "atan(2*x)"),
    ("sqrt(x)", "tan(y/2) + x^-1.5"),
]
FUNCTIONS = {key: getattr(arb_series, key) for key in ("exp", "log", "sin", "cos", "tan", "atan", "sqrt")}
FUNCTIONS["tanh"] = lambda a: 1 - 2 / ((2 * a).exp() + 1)


@pytest.fixture(autouse=True)
def precision(monkeypatch):
    monkeypatch.setattr(ctx, "prec", 1500)


def exact_terms(field, start):
    """Shaped [state][k], by Picard iteration."""
    series = start = [arb_series([value], prec=ORDER + 1) for value in start]
    for _ in range(ORDER):
        rates = [eval(f.replace("^", "**"), FUNCTIONS | dict(zip("xy", series, strict=True))) for f in field]
        series = [first + (STEP * rate).integral() for first, rate in zip(start, rates, strict=True)]
    return [[x[k] for k in range(ORDER + 1)] for x in series]


def prepared(field, box, disturbances=None):
    tape = lower(list(map(expression, field)), "xy", disturbances or {}).tape
    lines, ranges = new_lines(tape), new_ranges(tape)
    ranges.ends[:2] = box
    with np.errstate(all="ignore"):
        assert enclose_slots(tape, lines, ranges, CHOOSE) == NO_SLOT
    return tape, lines, ranges


def expanded(field, polynomial, degrees):
    layout = basis(2, degrees[0])
    balls = np.array([quick_ball(layout.even, row) for row in polynomial])
    tape, lines, ranges = prepared(field, balls @ [[1, 1], [-1, 1]] + [-1e-14, 1e-14])
    models = new_models(tape, layout, ORDER)
    models.mid[:] = 1e9  # as an earlier step may have left them
    set_variables(layout, models, polynomial)
    expand_in_time(tape, layout, lines, ranges, models, STEP, np.array(degrees))
    return models


def starts(width, degree):
    rng = np.random.default_rng(degree)
    powers = monomials([width, width], degree).astype(float)
    return rng.uniform(0.5, 1, (2, len(powers))) * powers


@pytest.mark.parametrize("field", FIELDS, ids=" ; ".join)
@pytest.mark.parametrize(
    ("width", "degrees"),
    [(0, [1] * 5), (1e-9, [2] * 5), (0.1, [1] * 5), (0.1, [4, 3, 9, 1, -2])],
    ids=["point", "narrow", "wide", "falling degrees"],
)
def test_taylor_models_contain_each_term(field, width, degrees):
    polynomial = starts(width, degrees[0])
    models = expanded(field, polynomial, degrees)
    for point in [*corners(2), (0.3, -0.6)]:
        values = monomials(list(map(arb, point)), degrees[0])
        terms = exact_terms(field, [values @ row.tolist() for row in polynomial])
        for state, k in np.ndindex(2, ORDER + 1):
            away = abs(terms[state][k] - values @ models.mid[state, k].tolist())
            assert away <= models.radius[state, k], (point, state, k)
    assert models.radius[:2].max() < 1e-11 + 10 * width**2


@pytest.mark.parametrize("field", FIELDS, ids=" ; ".join)
@pytest.mark.parametrize("width", [0, 1e-6, 0.05])
def test_balls_contain_each_term_and_its_gradient(field, width):
    box = np.add([[0.7], [0.9]], [0, width])
    tape, lines, ranges = prepared(field, box)
    balls, nudge = new_balls(tape, ORDER, 2), arb(2) ** -600
    for _ in range(2):  # nothing of the first call may stay
        enclose_series(tape, lines, ranges, STEP, balls)
    for sides in {(0, 0), (0, 1), (1, 0), (1, 1)} if width else [(0, 0)]:
        start = [arb(box[state, side]) for state, side in enumerate(sides)]
        terms = exact_terms(field, start)
        moved = [exact_terms(field, [x + nudge * (i == by) for i, x in enumerate(start)]) for by in range(2)]
        for state, k in np.ndindex(2, ORDER + 1):
            assert abs(terms[state][k] - balls.value[state, k, MID]) <= balls.value[state, k, RADIUS]
            for by in range(2 if k else 0):
                slope = (moved[by][state][k] - terms[state][k]) / nudge
                mid, radius = balls.gradient[state, k, :, by]
                assert abs(slope - mid) <= radius, (sides, state, k, by)
    assert balls.gradient[:2, :, RADIUS].max() < 1e-10 + 200 * width


def test_a_signal_has_a_derivative_of_its_own():
    tape, lines, ranges = prepared(("3*y*w", "1"), [[0, 1], [2, 4]], {"w": Range.of((1, 2))})
    balls = new_balls(tape, 1, 3)
    enclose_series(tape, lines, ranges, STEP, balls)
    # w = 3/2 + d/2, so the first term of x changes by 3 y STEP/2 with d.
    mid, radius = balls.gradient[0, 1, :, 2]
    assert math.isclose(mid, 4.5 * STEP) and 1.5 * STEP <= radius < 1.501 * STEP


def test_a_product_that_fits_the_degree_keeps_its_rounding():
    polynomial = starts(0.1, 2) * [1, 1, 1, 0, 0, 0]
    models = expanded(("x*y", "x"), polynomial, [2] * ORDER)
    values, slot = monomials([arb(1), arb(-1)], 2), 2
    x, y = (values @ row.tolist() for row in polynomial)
    assert 1e-20 < abs(x * y - values @ models.mid[slot, 0].tolist()) <= models.radius[slot, 0] < 1e-14
