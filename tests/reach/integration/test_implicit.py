"""Implicit steps contain the true runs, whatever is proposed to them, and are tight on stiff systems."""

import math
from dataclasses import replace
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from pytest import approx

from reach import Ensemble, Event, System
from reach.control.modal_axes import propose_modes
from reach.control.strides import Progress, Stretch
from reach.core.implicit_step import Modes
from reach.core.propagators import propagators
from reach.integration import implicit
from reach.model.system import Range
from reach.pipe import all_outputs
from tests.reach.exact import corners, integrated
from tests.reach.integration.test_flows import (
    JUMP,
    POLYNOMIAL,
    POWER,
    RATIONAL,
    ROUGH,
    TRANSCENDENTAL,
    UNIT,
    assert_solved_by,
    drawn,
    enclosure,
    filled,
    starts,
)
from tests.reach.runs import COARSE_IMPLICIT, IMPLICIT, Enclosure


@pytest.mark.parametrize("seed", range(4))
def test_propagators_bound_the_exact_ones(seed):
    rng = np.random.default_rng(seed)
    matrix = np.diag([0.3, -2, -(10.0 ** (2 * seed))]) + rng.normal(size=(3, 3))
    exponential, integral = np.empty((2, 3, 3))
    error = propagators(matrix, exponential, integral)
    metzler = np.where(np.eye(3), matrix, abs(matrix))
    with mpmath.workdps(40):
        exact = mpmath.expm(mpmath.matrix(matrix))
        assert mpmath.mnorm(exact - mpmath.matrix(exponential), "inf") <= error < 1e-5
        exact = (mpmath.expm(mpmath.matrix(metzler)) - mpmath.eye(3)) * mpmath.matrix(metzler) ** -1
        assert all(0 <= integral[i, j] - exact[i, j] < 1e-5 for i in range(3) for j in range(3))
    assert math.isnan(propagators(np.full((3, 3), 1e20), exponential, integral))


@pytest.mark.parametrize("seed", range(4))
def test_modes_of_different_speeds_are_separated(seed):
    rng = np.random.default_rng(seed)
    turn = np.eye(7) + 0.3 * rng.normal(size=(7, 7))
    core = np.diag([-30.0, -30, -1e3, -1e3, 0, -1e5, -5])
    core[0, 1], core[1, 0], core[2, 3], core[3, 2] = 20, -20, 400, -400
    matrix = turn @ core @ np.linalg.inv(turn)
    right, left = propose_modes(matrix, np.ones(7), np.arange(7))
    modal = left @ matrix @ right
    assert left @ right == approx(np.eye(7), abs=1e-9)
    assert abs(modal[~np.isclose(modal.diagonal()[:, None], modal.diagonal(), atol=1e-3)]).max() < 1e-6


@pytest.mark.parametrize("template", [POLYNOMIAL, RATIONAL, TRANSCENDENTAL, ROUGH], ids="PRTD")
@pytest.mark.parametrize("seed", range(3))
def test_random_systems(template, seed):
    rng = np.random.default_rng(seed)
    dynamics, jumps = drawn(template, rng), {0.375: drawn(JUMP, rng)} if seed % 2 else {}
    dynamics["y"] += " + 300*(x - y)" * (seed == 2)
    events = [Event(new, at=[time]) for time, new in jumps.items()]
    x, y = (
        (c, c + width) for c, width in zip(rng.uniform(-1, 1, 2), rng.choice([0.03, 0.3], 2), strict=True)
    )
    for settings in COARSE_IMPLICIT, IMPLICIT:
        found = enclosure(dynamics, x, y, 1, settings, events=events, disturbances=UNIT)
        assert found.tube.reached > 0.3
        for start in starts(found, 2):
            run = integrated(
                dynamics, start, found.times, lambda t: {"w": 1 if t < 0.6 else -1}, [0.6], jumps
            )
            found.assert_holds(run, start, 1e-9)


@pytest.mark.parametrize("template", [POLYNOMIAL, RATIONAL, TRANSCENDENTAL], ids="PRT")
@pytest.mark.parametrize("seed", range(8))
def test_one_step_carries_a_wide_zonotope_whatever_is_proposed(template, seed, monkeypatch):
    """In a whole tube the errors are mostly slack, which would hide a fault in how they move."""
    rng = np.random.default_rng(seed)
    dynamics = drawn(template, rng)
    dynamics["y"] += " + 40*(x - y)" * (seed % 2)
    path, modes = implicit.propose_path, implicit.propose_modes
    if seed & 2:
        monkeypatch.setattr(
            implicit, "propose_path", lambda *a: (p := path(*a)) + 1e-3 * rng.normal(size=p.shape)
        )
    if seed & 4:
        monkeypatch.setattr(
            implicit, "propose_modes", lambda *a: Modes((m := modes(*a)).right, 1.02 * m.left)
        )
    outputs = all_outputs(Ensemble(System(dynamics), {"x": (-1, 1), "y": (-1, 1)}))
    cell = {"x": Range(Fraction(-1, 5), Fraction(1, 5)), "y": Range(Fraction(0), Fraction(0))}
    method = implicit.ImplicitMethod(outputs.model, outputs.channels, cell, replace(IMPLICIT, degree=4))
    method.generators, method.cost = (generator := rng.uniform(-0.1, 0.1, 2))[:, None], 1.0  # one step
    ends, stride = [], 1.0
    while not len(ends):
        progress = Progress(0.0, stride, 0, 0, 0, 0, -1)
        _, ends, _ = method.advance(Stretch(0.2, 0.5, 1.0, 1.0, 1.0, np.zeros(0)), progress)
        stride /= 4
    curve, s = method._curve, np.linspace(0, 1, 9)
    weights = np.stack([math.comb(3, k) * s**k * (1 - s) ** (3 - k) for k in range(4)], axis=1)
    directions = rng.normal(size=(20, 2))
    for e, h in corners(2):
        start = dict(zip("xy", np.array([0.2 * e, 0]) + h * generator, strict=True))
        run = integrated(dynamics, start, 0.2 * ends[0] * s)
        away = np.stack([run["x"], run["y"]], axis=1) - weights @ (curve.control @ float(e) ** np.arange(5))
        assert (abs(away) <= curve.before).all()
        assert (abs(directions @ away[-1]) <= abs(directions @ method.generators).sum(1)).all()


def test_a_fast_binding_keeps_its_total_and_takes_long_steps():
    flux = "1e6*(a*b - c)"
    dynamics = {"a": f"-{flux}", "b": f"-{flux} + 0.1*c", "c": f"{flux} - 0.1*c"}
    found = Enclosure(
        Ensemble(System(dynamics), {"a": (0.98, 1.02), "b": (1.96, 2.04), "c": 0}), 20, IMPLICIT
    )
    ends = []
    for a, b in (0.98, 2.04), (1.02, 1.96):
        # Within 1e-6, the binding is at equilibrium.
        bound = f"((s + {b} + 1) - sqrt((s + {b} + 1)^2 - 4*s*{b}))/2"
        ends.append(integrated({"s": f"-0.1*{bound}"}, {"s": a}, np.array([0, 20.0]))["s"][-1])
    lo, hi = np.add(found.final(0), found.final(2))
    assert lo < ends[0] < ends[1] < hi and hi - lo < 1.1 * (ends[1] - ends[0]) and found.tube.steps < 200


def test_a_fast_saturated_rate_law_does_not_blow_up():
    dynamics = {"x": "1e4*(0.97 - x*y/(0.01 + 0.02*x + 0.01*y + x*y))", "y": "0.1*(2 - y)"}
    assert np.ptp(enclosure(dynamics, (1.9, 2), (1.98, 2), 10, IMPLICIT).final()) < 0.01


def test_a_power_that_starts_at_zero():
    found = enclosure(filled(POWER, a=1, d=1, p=1.5), 0, 0, 1, IMPLICIT)
    assert_solved_by(found, lambda t, x, y: (t, t**2.5 / 2.5))
    assert found.final(1) == approx((0.4, 0.4), abs=1e-4)


@pytest.mark.parametrize("power", [0.5, -0.5])
def test_a_tube_ends_where_the_model_is_undefined_even_if_unused(power):
    found = enclosure(filled(POWER, a=-1, e=-1, p=power), (0.5, 0.6), 1, 1, IMPLICIT)
    assert "undefined" in str(found.tube.failure) and 0.45 < found.tube.reached <= 0.5


def test_a_tube_ends_before_a_run_does():
    found = enclosure(filled(POLYNOMIAL, c=1, g=-1), (0.9, 1.1), 1, 1, replace(IMPLICIT, max_work=0.2))
    assert found.tube.failure and 0.5 < found.tube.reached < 1 / 1.1
    assert_solved_by(found, lambda t, x, y: (x / (1 - x * t), np.exp(-t)))


def test_a_stiff_system_that_switches_on_its_state():
    system = System({"x": "1e5*(y - x)", "y": "-y"}, events=[Event({"y": "1"}, when="y <= 0.5")])
    lo, hi = Enclosure(Ensemble(system, {"x": 1, "y": (0.99, 1)}), 1, IMPLICIT).final()
    assert lo < 1.00001 * 1.98 / math.e < 1.00001 * 2 / math.e < hi and hi - lo < 0.02


def test_a_pole_that_only_plain_intervals_meet_does_not_stop_the_first_step():
    ensemble = Ensemble(System({"x": "0", "y": "1/((1 + x)^2 - x^2 - 2*x) - y"}), {"x": (1, 2), "y": 1})
    assert Enclosure(ensemble, 1, IMPLICIT).final(1) == approx((1, 1), abs=1e-6)


def test_a_state_in_far_smaller_units_is_resolved():
    ensemble = Ensemble(System({"x": "0", "y": "1e-9*sin(9*t) - 50*y"}), {"x": 1e9, "y": 1e-9})
    assert np.ptp(Enclosure(ensemble, 10, IMPLICIT).final(1)) < 1e-14
