"""Tubes of each method contain the true runs, and are tight."""

import itertools
import math
from collections import defaultdict
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from pytest import approx

from reach import Ensemble, Event, Steps, System
from reach.control.strides import Progress, Stretch
from reach.integration.methods import TaylorMethod
from reach.model.system import Range
from reach.pipe import all_outputs
from tests.reach.exact import corners, integrated
from tests.reach.runs import BOX, COARSE, COARSE_BOX, COARSE_LINEAR, FINE, LINEAR, Enclosure

POLYNOMIAL = {"x": "{a}*x + {b}*y + {c}*x^2 + {d}*x*y + {e}", "y": "{f}*x + {g}*y + {h}*x^2 + {i}*x*y + {j}"}
RATIONAL = {"x": "{a}/(1 + y^2) + {b}*x/(3 + x) + {c}*x", "y": "{d}*sqrt(4 + x) + {e}*(3 + y)^-1.5 + {f}*y"}
TRANSCENDENTAL = {
    "x": "{a}*sin(2*y + 1) + {b}*tanh(2*x) + {c}*log(4 + y)",
    "y": "{d}*exp(-x) + {e}*atan(3*x*y) + {f}*tan(x/4)",
}
ROUGH = {"x": "{a}*x + {b}*y + {c}*w + {d}*y*w + {e}", "y": "{f}*x + {g}*y + {h}*max(x, 0) + {i}*w + {j}"}
POWER = {"x": "{a} + {b}*x + {c}*x^{p}", "y": "{d}*x^{p} + {e}*y"}
SWITCH = {"x": "{a}*floor(t) + {b}*where(t - 0.7, x, y)", "y": "{c}*y"}
JUMP = {"x": "{a}*x + {b}*y + {c}*x*y + {d}*w + {e}", "y": "{f}*x + {g}*y + {h}*abs(x)"}
UNIT = {"w": (-1, 1)}


def filled(template, **coefficients):
    values = defaultdict(int, {key: f"({value})" for key, value in coefficients.items()})
    return {key: text.format_map(values) for key, text in template.items()}


def drawn(template, rng):
    return filled(template, **{key: round(rng.uniform(-1, 1), 2) or 0.5 for key in "abcdefghij"})


def enclosure(dynamics, x, y, horizon, settings, start=0, **sections):
    """Starts are ranges even where they are points, so that no state is written out."""
    x, y = (Range.of(span if isinstance(span, tuple) else (span, span)) for span in (x, y))
    around = {
        key: span if span.lo < span.hi else (span.lo, span.lo + 1) for key, span in (("x", x), ("y", y))
    }
    ensemble = Ensemble(System(dynamics, **sections), around, start=start)
    return Enclosure(ensemble, horizon, settings, {"x": x, "y": y})


def starts(found, count=3):
    axes = [set(np.linspace(float(lo), float(hi), count)) for lo, hi in found.cell.values()]
    return [{"x": x, "y": y} for x, y in itertools.product(*axes)]


def assert_solved_by(found, solution, slack=1e-14):
    for start in starts(found):
        run = dict(zip("xy", np.broadcast_arrays(*solution(found.times, **start), found.times), strict=False))
        found.assert_holds(run, start, slack)


every_method = pytest.mark.parametrize(
    "settings",
    [COARSE, FINE, COARSE_LINEAR, LINEAR, COARSE_BOX, BOX],
    ids=lambda x: f"{x.method} {x.tolerance}",
)
taylor_and_box = pytest.mark.parametrize("settings", [COARSE, BOX], ids=["taylor", "box"])


def sharper(settings):
    return replace(settings, tolerance=1e-8, rough_segments=1024) if settings is COARSE else settings


@every_method
@pytest.mark.parametrize("span", [0.25, (0.1, 0.4)])
def test_logistic_growth(settings, span):
    def solution(t, x, y):
        return 1 / (1 + (1 / x - 1) * np.exp(-t)), y * np.exp(-2 * t)

    found = enclosure(filled(POLYNOMIAL, a=1, c=-1, g=-2), span, (1, 2), 2, settings)
    assert_solved_by(found, solution)
    if settings in (FINE, BOX):
        assert found.final() == approx(solution(2, np.resize(span, 2), 0)[0], abs=5e-3)
    if settings is FINE and span == 0.25:
        assert np.ptp(found.final()) < 1e-7


@every_method
def test_a_rotation(settings):
    found = enclosure(filled(POLYNOMIAL, b=-1, f=1), (0.9, 1.1), (-0.1, 0.1), 4 * math.pi, settings)
    assert_solved_by(found, lambda t, x, y: (x * np.cos(t) - y * np.sin(t), x * np.sin(t) + y * np.cos(t)))
    if settings in (FINE, LINEAR):
        assert found.final() == approx((0.9, 1.1), abs=1e-6)


@every_method
def test_a_tube_ends_before_a_run_does(settings):
    found = enclosure(filled(POLYNOMIAL, c=1, g=-1), (0.9, 1.1), 1, 1, replace(settings, max_work=0.2))
    assert found.tube.failure and 0.5 < found.tube.reached < 1 / 1.1
    assert_solved_by(found, lambda t, x, y: (x / (1 - x * t), np.exp(-t)))


@every_method
def test_a_tube_ends_where_floats_do(settings):
    dynamics = filled(ROUGH, a=1) if settings is not FINE else filled(POLYNOMIAL, a=1)
    found = enclosure(dynamics, 1e306, 1, 10, settings, disturbances=UNIT)
    assert found.tube.failure and found.tube.reached < math.log(180)


@every_method
def test_growth_below_rounding_is_not_lost(settings):
    assert enclosure(filled(POLYNOMIAL, e=1e-17, j=-1e-17), 1, 1, 1, settings).final()[1] > 1


def test_a_term_that_is_tiny_in_the_polynomial():
    found = enclosure(filled(POLYNOMIAL, h=1e18), (-1e-9, 1e-9), 0, 1, FINE)
    assert found.final(1) == approx((0, 1), abs=1e-6)
    assert_solved_by(found, lambda t, x, y: (x, 1e18 * x * x * t))


@pytest.mark.parametrize("settings", [COARSE_BOX, BOX])
def test_boxes_take_stiffness_in_long_steps(settings):
    found = enclosure(filled(POLYNOMIAL, a=-1e9, e=1e9, g=-1), (0, 2), 1, 10, settings)
    assert_solved_by(found, lambda t, x, y: (1 + (x - 1) * np.exp(-1e9 * t), np.exp(-t)))
    assert found.final() == approx((1, 1), abs=1e-6) and found.tube.steps < 20_000


@pytest.mark.parametrize("settings", [COARSE_LINEAR, LINEAR])
def test_linearised_steps_take_a_fast_exchange(settings):
    found = enclosure(
        filled(POLYNOMIAL, a=-1e6, b=1e6, f=1e6, g=-1e6, e=1, j=1), (0, 1), (2, 3), 10, settings
    )

    def solution(t, x, y):
        gap = (x - y) / 2 * np.exp(-2e6 * t)
        return (x + y) / 2 + t + gap, (x + y) / 2 + t - gap

    assert_solved_by(found, solution)
    assert found.final() == approx((11, 12), abs=1e-3) and found.tube.steps < 5000


@pytest.mark.parametrize("settings", [replace(FINE, segments=20_000), replace(BOX, segments=30_000)])
def test_long_runs_merge_their_segments(settings):
    found = enclosure(filled(POLYNOMIAL, a=-1, j=1), (1, 2), (0, 1), 3, settings)
    assert len(found.tube.ticks) < 0.6 * found.tube.steps
    assert_solved_by(found, lambda t, x, y: (x * np.exp(-t), y + t))
    assert found.bounds.hi[1] == approx(1 + found.times, abs=0.01)


@taylor_and_box
def test_a_conserved_state_keeps_its_first_bounds_unless_it_jumps(settings):
    dynamics, events = filled(POLYNOMIAL, a=-1), [Event(filled(JUMP, a=1, g=2), at=[0.5])]
    kept = enclosure(dynamics, 1, (1, 2), 1, settings)
    assert kept.outputs.conserved.tolist() == [False, True] and kept.final(1) == approx((1, 2))
    doubled = enclosure(dynamics, 1, (1, 2), 1, settings, events=events, disturbances=UNIT)
    assert doubled.final(1) == approx((2, 4))


@taylor_and_box
def test_jumps_see_old_values_and_apply_in_order(settings):
    swap, shift = filled(JUMP, b=1, f=1), filled(JUMP, a=1, e=10, g=1)
    events = [Event(swap, at=[0, 1]), Event(shift, every=0.5)]
    dynamics = filled(POLYNOMIAL, e=1)
    found = enclosure(dynamics, (0, 1), (2, 3), 1, settings, events=events, disturbances=UNIT)

    def solution(t, x, y):
        return np.where(t < 1, y + 10 + t + 10 * (t >= 0.5), x + 10), np.where(t < 1, x, y + 21)

    assert_solved_by(found, solution)
    assert (*found.final(0), *found.final(1)) == approx((10, 11, 23, 24))


@taylor_and_box
def test_a_model_is_prepared_without_events_before_time_zero(settings):
    events = [Event(filled(JUMP, a=2, g=1), at=[-3, -1, 0])]
    found = enclosure(filled(POLYNOMIAL, e=1), (0, 1), 1, 1, settings, -2, events=events, disturbances=UNIT)
    assert_solved_by(found, lambda t, x, y: (2 * (x + 2) + t, 1))
    assert found.final() == approx((5, 7))


@taylor_and_box
def test_inputs_switch_exactly(settings):
    system = System({"x": "u"}, inputs={"u": Steps([-5, -1, 0.25, 1], [7, 1, "c", -1])})
    found = Enclosure(Ensemble(system, {"x": "c"}, {"c": (2, 3)}, start=-0.5), 2, settings)
    for c in 2, 3:
        x = c + 0.5 + np.interp(found.times, [0, 0.25, 1, 2], [0, 0.25, 0.25 + 0.75 * c, 0.75 * c - 0.75])
        found.assert_holds({"x": x}, {"c": c}, 1e-14)
    assert found.final() == approx((3.25, 5))


@pytest.mark.parametrize("settings", [COARSE, sharper(COARSE), COARSE_LINEAR, COARSE_BOX, BOX])
@pytest.mark.parametrize(
    ("coefficients", "y", "horizon", "reach"),
    [
        ({"a": 1, "c": 1}, 0, 1, math.e - 1),
        ({"a": -1, "c": 1}, 0, 2, 1 - math.exp(-2)),
        ({"d": 1, "j": 1}, -0.5, 1, 0.25),  # x' = (t - 0.5) w, which no constant w moves
        ({"b": 1, "i": 1}, 0, 1, 0.5),
    ],
)
def test_the_worst_disturbance(settings, coefficients, y, horizon, reach):
    lo, hi = enclosure(filled(ROUGH, **coefficients), 0, y, horizon, settings, disturbances=UNIT).final()
    assert lo <= -reach and reach <= hi
    if settings not in (COARSE, COARSE_LINEAR, COARSE_BOX):
        assert hi - lo < 2.1 * reach


def test_resonance():
    found = enclosure(filled(ROUGH, b=1, f=-1, i=1), 0, 0, 4 * math.pi, sharper(COARSE), disturbances=UNIT)
    lo, hi = found.final()
    assert -8.5 < lo <= -8 and 8 <= hi < 8.5


@taylor_and_box
def test_a_set_that_crosses_a_kink(settings):
    dynamics = filled(ROUGH, e=1, h=1)
    found = enclosure(dynamics, (-0.6, -0.5), 0, 1, sharper(settings), disturbances=UNIT)
    assert_solved_by(found, lambda t, x, y: (x + t, np.maximum(x + t, 0) ** 2 / 2))
    assert found.final(1) == approx((0.08, 0.125), abs=5e-3)


@taylor_and_box
def test_a_power_that_starts_at_zero(settings):
    found = enclosure(filled(POWER, a=1, d=1, p=1.5), 0, 0, 1, sharper(settings))
    assert_solved_by(found, lambda t, x, y: (t, t**2.5 / 2.5))
    assert found.final(1) == approx((0.4, 0.4), abs=5e-3)


@pytest.mark.parametrize("settings", [COARSE, sharper(COARSE)])
def test_every_solution_is_enclosed_where_there_are_many(settings):
    found = enclosure(filled(POWER, c=1, e=-1, p=0.5), 0, 1, 2, settings)
    assert found.tube.failure is None
    for wait in 0, 1, 2:
        found.assert_holds({"x": np.maximum(found.times - wait, 0) ** 2 / 4, "y": np.exp(-found.times)})


@pytest.mark.parametrize("rate", ["x^n", "sqrt(1 + x^n)"])
def test_an_uncertain_power_that_starts_at_zero(rate):
    dynamics = {"x": "1", "y": rate}
    found = Enclosure(Ensemble(System(dynamics), {"x": 0, "y": 0}, {"n": (1.5, 2)}), 1, BOX)
    for n in 1.5, 2:
        found.assert_holds(integrated(dynamics | {"n": "0"}, {"x": 0, "y": 0, "n": n}, found.times))
    assert np.ptp(found.final(1)) < 0.08


def test_a_tank_that_empties():
    found = enclosure(filled(POWER, c=-1, e=-1, p=0.5), 0.25, 1, 2, sharper(COARSE))
    assert_solved_by(found, lambda t, x, y: (np.maximum(0.5 - t / 2, 0) ** 2, np.exp(-t)))
    assert found.final()[0] == 0


@taylor_and_box
@pytest.mark.parametrize("power", [0.5, 1.5, -0.5])
def test_a_tube_ends_where_the_model_is_undefined_even_if_unused(settings, power):
    found = enclosure(filled(POWER, a=-1, e=-1, p=power), (0.5, 0.6), 1, 1, settings)
    assert "undefined" in str(found.tube.failure) and 0.45 < found.tube.reached <= 0.5


@taylor_and_box
def test_switches_in_time(settings):
    found = enclosure(filled(SWITCH, a=1, b=1), 0, 1, 1.5, sharper(settings))

    def solution(t, x, y):
        return np.minimum(t, 0.7) * np.exp(np.maximum(t - 0.7, 0)) + np.expm1(np.maximum(t - 1, 0)), 1

    assert_solved_by(found, solution)
    assert np.ptp(found.final()) < 0.05


@taylor_and_box
@pytest.mark.parametrize("condition, first, then", [("3*t - 1", 1e-4, 1), ("1 - 3*t", 1, 1e-4)])
def test_a_switch_at_an_exact_time_costs_nothing_even_in_a_divisor(settings, condition, first, then):
    level = f"where({condition}, 1, 0.0001)"
    found = enclosure({"x": f"1/({level} + {level}^2 + 1)", "y": "0"}, 0, 0, 1, settings)
    early, late = (1 / (u + u**2 + 1) for u in (first, then))
    assert_solved_by(
        found, lambda t, x, y: (early * np.minimum(t, 1 / 3) + late * np.maximum(t - 1 / 3, 0), 0)
    )
    assert np.ptp(found.final()) < 1e-8


def test_times_closer_than_any_float_end_the_tube():
    found = enclosure({"x": "where(1e200*t - 1e-200, -x, 1)", "y": "0"}, 1, 0, 1, BOX)
    assert "too short" in str(found.tube.failure)


@pytest.mark.parametrize("template", [POLYNOMIAL, RATIONAL, TRANSCENDENTAL, ROUGH], ids="PRTD")
@pytest.mark.parametrize("seed", range(8))
def test_random_systems(template, seed):
    rng = np.random.default_rng(seed)
    dynamics, jumps = drawn(template, rng), {0.375: drawn(JUMP, rng)} if seed % 2 else {}
    events = [Event(new, at=[time]) for time, new in jumps.items()]
    x, y = (
        (c, c + width)
        for c, width in zip(rng.uniform(-1, 1, 2), rng.choice([1e-9, 0.03, 0.4], 2), strict=True)
    )
    methods = [COARSE, replace(COARSE, tolerance=1e-5, rough_segments=64), COARSE_BOX, BOX]
    methods += [COARSE_LINEAR, LINEAR] * (template is not RATIONAL and not jumps)
    methods += [FINE] * (template is POLYNOMIAL and not jumps)
    found = [enclosure(dynamics, x, y, 1, each, events=events, disturbances=UNIT) for each in methods]
    assert min(each.tube.reached for each in found) > 0.3
    times = np.unique(np.concatenate([each.times for each in found]))
    for start in [*starts(found[0], 2), {"x": rng.uniform(*x), "y": rng.uniform(*y)}]:
        switch, level = rng.uniform(0, 2), rng.choice([-1, 1])
        signals = lambda t, switch=switch, level=level: {"w": level if t < switch else -level}  # noqa: E731
        run = integrated(dynamics, start, times, signals, [switch], jumps)
        for each in found:
            each.assert_holds({k: v[np.searchsorted(times, each.times)] for k, v in run.items()}, start, 1e-9)


@pytest.mark.parametrize("template", [POLYNOMIAL, RATIONAL, TRANSCENDENTAL], ids="PRT")
@pytest.mark.parametrize("seed", range(6))
def test_one_step_carries_a_wide_zonotope_of_errors(template, seed):
    """In a whole tube the errors are mostly slack, which would hide a fault in how they move."""
    rng = np.random.default_rng(seed)
    dynamics = filled(POLYNOMIAL, b=-2, f=2) if template is POLYNOMIAL and seed < 2 else drawn(template, rng)
    outputs = all_outputs(Ensemble(System(dynamics), {"x": (-1, 1), "y": (-1, 1)}))
    cell, generator = dict.fromkeys("xy", Range(Fraction(0), Fraction(0))), rng.uniform(-0.5, 0.5, 2)
    method = TaylorMethod(outputs.model, outputs.channels, cell, COARSE)
    method.generators = np.pad(generator, (0, len(outputs.model.states) - 2))[:, None]
    stretch = Stretch(0.1, 0.5, 1.0, 1.0, 1.0, np.zeros(0))
    _, ends, curves = method.advance(stretch, Progress(0.0, 1.0, 0, 0, 0, 0, -1))
    s = np.linspace(0, 1, 9)
    weights = np.stack([(1 - s) ** 2, 2 * s * (1 - s), s**2], axis=1)
    for (side,) in corners(1):
        run = integrated(dynamics, dict(zip("xy", side * generator, strict=True)), 0.1 * ends[0] * s)
        values = np.stack([run["x"], run["y"]], axis=1)
        assert (weights @ curves[0, ..., 0] <= values).all() and (values <= weights @ curves[0, ..., 1]).all()
