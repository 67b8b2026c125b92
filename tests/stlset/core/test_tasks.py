"""Bounds on requirements over one cell, from the model to the formula."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from reach import Event, InputError, Steps
from reach.integration.settings import Settings
from stlset.core.task import Attempt, Task
from stlset.logic.semantics import duration
from tests.stlset.core.claims import claim, line
from tests.stlset.strategies import CURVED, LINEAR, by_definition, formulas, predicates, seeded

BOX = Settings("box", tolerance=2e-3, segments=256)
UNBOUNDED = (-np.inf, np.inf)


def bounds(problem, settings=BOX, **options):
    task = Task(problem)
    return task.signals(task.ranges, Attempt(settings, 1e-4, side="both", **options)).bounds("spec")


@seeded(60)
@given(formulas(predicates(LINEAR + CURVED), depth=2), st.booleans(), st.sampled_from([1, 16]))
def test_random_formulas_on_a_rotating_set(formula, hold, pieces):
    """The second requirement fixes the channels, and so the compiled program."""
    spec = {"all": "x + y*y + abs(x - y) + abs(2*x + y) + abs(3*x - y) > 0"}
    problem = claim(spec, {"x": "-y", "y": "x"}, {"x": (0.99, 1.01), "y": (0.2, 0.22)}, 2, hold=hold)
    task = Task(replace(problem, requirements={"spec": formula} | problem.requirements))
    settings = (
        Settings() if task.outputs.channels.mid.shape == (2, 5) else replace(BOX, segments=32, tolerance=0.1)
    )
    lo, hi = task.signals(task.ranges, Attempt(settings, side="both", pieces=pieces)).bounds("spec")
    step = Fraction(1, 100)
    times = np.arange(int(max(2, duration(formula, Fraction(2))) / step) + 1) * float(step)
    for start in 0.99 + 0.2j, 1.01 + 0.22j:
        z = start * np.exp(1j * (np.minimum(times, 2) if hold else times))
        sampled = by_definition(formula, {"x": z.real, "y": z.imag}, step, 200)[0]
        slack = 0.1 if "sqrt" in str(formula) else 0.03  # what lies between samples
        assert lo - slack <= sampled <= hi + slack
    assert settings.method == "box" or hi - lo < 0.3


@pytest.mark.parametrize(
    ("spec", "hold", "truth"),
    [
        ("x <= 1", False, 1),
        ("always (x <= 6)", False, 1),
        ("always[0,8] (x <= 6)", False, -2),
        ("always[0,8] (x <= 6)", True, 1),
        ("eventually[6,8] (x >= 6)", True, -1),
        ("always[1/3,1/3] (x >= 0)", False, 1 / 3),
        ("always[1,2] eventually[0.5,1.5] (x >= 2)", False, 0.5),
        ("always[6,7] always (x <= 8)", False, 1),
        ("always[1,1] always (x <= 8)", False, 3),
        ("eventually (abs(x - pi) <= 0.001)", False, 0.001),
        ("(x <= 1.5) until[1,3] (x >= 2)", False, -0.25),
        ("(x >= 0.5) until[1,3] (x >= 2)", False, -0.5),
        ("(x <= 9) until[1,3] (x <= 0.5)", False, -0.5),
        ("(x <= 9) until (x >= 6)", False, -1),
        ("at(x, 7) <= 6", False, -1),
        ("at(x, 7) <= 6", True, 1),
        ("always (x - at(x, 2) <= 4)", False, 1),
        ("always (rate(x^2 + t) <= 12)", False, 1),
        ("always[0,2] (rate(abs(x - 1)) <= 3)", False, 2),
        ("always[0,0.5] (rate(min(x, 1)) >= 3)", False, -2),
    ],
)
def test_known_margins_on_a_ramp(spec, hold, truth):
    lo, hi = bounds(claim(spec, line(1), {"x": 0}, 5, hold=hold))
    assert lo <= truth <= hi
    assert (lo, hi) == approx((truth, truth), abs=0.03)


@pytest.mark.parametrize(
    ("spec", "truth"),
    [
        ("always[0,1] (x <= 5)", -6),
        ("always[0,0.999] (x <= 5)", 4.001),
        ("always[1,2] (x >= 5)", 6),
        ("always[0.999,2] (x >= 5)", -4.001),
        ("at(x, 1) >= 5", 6),
        ("always (x <= 15)", -7),
        ("always[3,4] (x >= 15)", 7),
        ("(x <= 5) until[0,2] (x >= 5)", -4),
    ],
)
def test_at_a_jump_the_signal_has_its_new_value(spec, truth):
    events = [Event({"x": "x + 10"}, at=[1, 2])]
    lo, hi = bounds(claim(spec, line(1), {"x": 0}, 2, hold=True, events=events))
    assert lo <= truth <= hi and hi - lo < 0.03


def test_nothing_is_known_from_where_a_tube_stops():
    def stopped(spec, hold=False):
        events = [Event({"x": "log(x - 5)"}, at=[1])]
        return bounds(claim(spec, line(1), {"x": 0}, 2, hold=hold, events=events))

    assert stopped("always[0,0.99] (x <= 2)")[0] > 1
    assert stopped("always[0,1] (x <= 2)")[0] == stopped("always (x <= 2)", True)[0] == -np.inf
    assert stopped("at(x, 1) <= 2") == stopped("always[1,2] (x^2 >= -1)") == UNBOUNDED
    assert stopped("eventually (x >= 0.5)") == (approx(0.5, abs=0.02), np.inf)


@pytest.mark.parametrize(
    "quantity", ["log(x)", "0*sqrt(x)", "x/x - 1/(x + 1)", "rate(log(x))", "at(log(x), 1)"]
)
def test_a_predicate_that_may_be_undefined_is_unbounded(quantity):
    assert bounds(claim(f"always ({quantity} <= 9)", line(), {"x": (-2, -0.5)})) == UNBOUNDED


def test_a_disturbance_may_take_any_value_at_any_instant():
    for spec, truth in ("eventually (w >= 0)", (-1, 2)), ("always (w - at(w, 0) <= 0)", (-3, 3)):
        assert bounds(claim(spec, line(1), {"x": 0}, disturbances={"w": (-1, 2)})) == approx(truth)


def test_a_disjunction_that_no_side_covers():
    assert bounds(claim("x <= 0.6 or x >= 0.4", line(), {"x": (0, 1)}))[0] == approx(0.1)
    problem = claim("abs(x) <= 0.6 or x^2 >= 0.16", line(), {"x": (0, 1)})
    assert 0.095 < bounds(problem)[0] <= bounds(problem, pieces=64)[0] <= 0.1
    assert bounds(claim("x^2 <= 0.99 or x <= -1", line(), {"x": (0, 1)}), pieces=64)[0] <= -0.01


def test_only_what_cannot_matter_is_left_out():
    dynamics = {"x": "flow", "flow": "u", "jump": "0", "start": "0", "unused": "x^2"}
    initial = {"x": "start", "flow": 0, "jump": 1, "start": (0, 1), "unused": (0, 1)}
    sections = {"events": [Event({"x": "x + jump"}, at=[1])], "inputs": {"u": Steps([0], ["c"])}}
    problem = claim("always (x <= 9)", dynamics, initial, 2, {"c": (1, 2), "idle": (0, 1)}, **sections)
    assert (Task(problem).left_out, list(Task(problem).ranges)) == (["unused"], ["start", "c"])
    assert 2.9 < bounds(problem)[0] <= 3


@pytest.mark.parametrize("spec", ["at(x, c) <= 1", "at(x, pi) <= 1", "always[0,c] (x <= 1)", "rate(w) <= 1"])
def test_refusals(spec):
    with pytest.raises(InputError):
        Task(claim(spec, line(1), {"x": 0}, constants={"c": (0, 1)}, disturbances={"w": (0, 1)}))
