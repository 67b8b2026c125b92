import math
import subprocess
import sys
from dataclasses import replace
from fractions import Fraction
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import minimum_filter1d

from reach.errors import InputError
from stlset.logic import always, eventually, until
from stlset.logic.formula import Implies, Not, Predicate
from stlset.logic.semantics import signal
from stlset.traces.monitor import monitor
from stlset.traces.recorded import sweeps
from stlset.traces.recorded.trace import Trace
from stlset.traces.recorded.truth import Truths
from tests.stlset.strategies import (
    CURVED,
    by_definition,
    formulas,
    predicates,
    resampled,
    seeded,
    traces,
    windows,
)

RATES = ("rate(x)", "rate(x) + y", "abs(rate(y))", "x - at(y, 0)")


def curve(formula, times, signals, grid):
    whole = monitor(formula, times, signals, hold=True, over_time=True).signal
    return np.interp(grid, whole.times, whole.lower), np.interp(grid, whole.times, whole.upper)


def stricter(formula, amount):
    """The formula whose robustness is lower by `amount`."""
    if isinstance(formula, Predicate):
        return replace(formula, small=formula.small + amount)
    flips = isinstance(formula, Not | Implies)
    parts = [
        stricter(part, -amount if flips and not i else amount) for i, part in enumerate(formula.operands)
    ]
    return replace(formula, operands=tuple(parts))


@seeded(150)
@given(formulas(), traces())
def test_the_signal_is_the_definition_on_a_fine_grid(formula, trace):
    step = 1 / 64
    grid, fine = resampled(*trace, step)
    steepest = 3 * max(abs(np.diff(values)).max(initial=0) for values in fine.values())
    for side in curve(formula, *trace, grid):
        np.testing.assert_allclose(side, by_definition(formula, fine, step), atol=1.5 * steepest + 1e-9)


@seeded(40)
@given(formulas(predicates(CURVED), depth=2), traces(gaps=(1.0, 1.5), longest=4))
def test_curved_predicates_are_followed_between_samples(formula, trace):
    step = 1 / 512
    _, fine = resampled(*trace, step)
    margins = [by_definition(p, fine, step) for p in formula.subformulas() if isinstance(p, Predicate)]
    steepest = max(abs(np.diff(margin)).max(initial=0) for margin in margins)
    lower, upper = monitor(formula, *trace, hold=True).robustness
    assert 0 <= upper - lower <= 1e-6
    assert lower == pytest.approx(by_definition(formula, fine, step)[0], abs=2 * steepest + 1e-6)


@seeded(200)
@given(formulas() | formulas(predicates(RATES)), traces(), st.booleans())
def test_robustness_is_where_the_exact_truth_turns(formula, trace, hold):
    lower, upper = monitor(formula, *trace, hold=hold).robustness

    def truth(amount):
        return signal(stricter(formula, amount), Truths(Trace(*trace, hold), len(trace[0]))).at_start

    for bound, outward in (lower, -1e-9), (upper, 1e-9):
        if math.isfinite(bound):
            assert truth(bound + outward) is (outward < 0)
            # Where a window's two ends meet jumps of a rate at once, the bounds hold but may be loose.
            assert truth(bound - outward) is not (outward < 0) or "rate" in str(formula)


@seeded(200)
@given(formulas(predicates(("x", "y"))), traces(gaps=(1.0,), levels=(-1.0, 0.0, 1.0)))
def test_the_verdict_is_the_boolean_meaning_even_at_zero(formula, trace):
    # Truth changes at half units only, so quarter units stand for those instants and the gaps between them.
    _, fine = resampled(*trace, 1 / 4)
    holds = by_definition(formula, fine, 1 / 4, boolean=True)[0] > 0
    assert monitor(formula, *trace, hold=True).verdict == ("satisfied" if holds else "violated")


@seeded(150)
@given(formulas(spans=windows()), traces(), st.integers(1, 12))
def test_a_verdict_on_a_prefix_never_flips(formula, trace, count):
    times, signals = trace
    early = monitor(formula, times[:count], {key: values[:count] for key, values in signals.items()})
    for hold in False, True:
        late = monitor(formula, times, signals, hold=hold)
        assert early.verdict in ("unknown", late.verdict)
        assert (
            early.robustness[0] - 1e-9
            <= late.robustness[0]
            <= late.robustness[1]
            <= early.robustness[1] + 1e-9
        )


@seeded(30)
@given(formulas(depth=1), formulas(depth=1), windows(Fraction(3, 10)), windows(Fraction(7, 10)), traces())
def test_dualities_and_window_identities(p, q, first, second, trace):
    total = (first.start + second.start, first.end + second.end)
    grid = np.linspace(0, trace[0][-1], 97)
    for left, right in [
        (~always(p, first), eventually(~p, first)),
        (always(always(p, first), second), always(p, total)),
        (always(p & q, first), always(p, first) & always(q, first)),
        (until("1000 >= 0", q, first), eventually(q, first)),
        (until(p, q, (0, 0)), p & q),
        (until(p, q), until(p, q, (0, 100))),
        (until(p, q, (first.start, total[1])), until(p, q, first) | until(p, q, (first.end, total[1]))),
    ]:
        np.testing.assert_allclose(curve(left, *trace, grid), curve(right, *trace, grid), atol=1e-9)


@seeded(100)
@given(formulas(), traces())
def test_the_named_predicate_and_time_set_the_margin(formula, trace):
    report = monitor(formula, *trace, hold=True)
    there = {key: np.interp(report.time, trace[0], values) for key, values in trace[1].items()}
    assert abs(monitor(report.predicate, [0], there).robustness[0]) == pytest.approx(
        abs(report.robustness[0]), abs=1e-9
    )


@pytest.mark.parametrize("width", [3, 40, 700, 9000])
def test_long_uneven_traces(width):
    rng = np.random.default_rng(width)
    times = np.append(0, rng.choice([1, 1, 2, 3, 60], 5000, p=[0.4, 0.3, 0.2, 0.098, 0.002]).cumsum())
    walk = np.round(rng.normal(size=len(times)).cumsum(), 1)
    grid, fine = resampled(times, {"x": walk}, 1)
    expected = minimum_filter1d(
        np.append(fine["x"][5:], [walk[-1]] * 5), width + 1, mode="nearest", origin=-((width + 1) // 2)
    )
    np.testing.assert_allclose(
        curve(f"always[5,{5 + width}] (x >= 0)", times, {"x": walk}, grid)[0], expected, atol=1e-9
    )


@pytest.mark.parametrize(
    ("formula", "times", "x", "verdict", "value"),
    [
        ("always (exp(-((x - 0.73051)/0.0002)^2) <= 0.5)", [0, 1], [0, 1], "violated", -0.5),
        ("eventually (x*(1 - x) >= 0.2)", [0, 1], [0, 1], "satisfied", 0.05),
        ("always (sqrt(x) >= -1)", [0, 1, 2], [1, 0, 1], "satisfied", 1),
        ("always (floor(x) <= 2.5)", [0, 1], [0, 2.9], "satisfied", 0.5),
        ("(x <= 2) until[0,3] (x >= 2)", [0, 3], [0, 7], "satisfied", 0),
        ("(x < 2) until[0,3] (x >= 2)", [0, 3], [0, 7], "violated", 0),
        ("always (abs(x - 1) <= 0.1)", [0, 1], [1, 1.1], "satisfied", 0),
        ("always (x > 0)", [0, 1], [1, 1e-30], "satisfied", 0),
        ("always[0,0.1] always[0,0.2] (x <= 2)", [0, 0.3], [0, 1], "satisfied", 1),
        ("always[0.3,0.3] (x <= 2)", [1700000000.100001, 1700000000.400001], [0, 1], "satisfied", 1),
        ("always[0,1] (x <= 2)", [0, 1e-13, 1e5], [0, 1, 1], "satisfied", 1),
        ("always (rate(x) <= 3)", [0, 1, 3], [0, 2, 0], "satisfied", 1),
        ("eventually (-0.5 <= rate(x) <= 0.5)", [0, 1, 3], [0, 2, 0], "violated", -0.5),
        ("always[0,1] eventually[0,1] (rate(x) < 0)", [0, 1, 2, 3], [1, 0, 1, 0], "satisfied", None),
        ("always[1,3] (rate(x^2) <= 1)", [0, 1, 3], [0, 2, 0], "satisfied", 1),
        ("always (x <= at(x, 2.5) + t)", [2, 3], [0, 2], "satisfied", 2),
        ("eventually[0,9] (X >= 1)", [0, 1], [0, 2], "satisfied", None),
        ("always (x <= at(x, 5))", [0, 1], [0, 2], "unknown", None),
        ("always (1/x <= 1e9)", [0, 1], [-1, 2], "violated", None),
        ("always (log(x) <= 5)", [0, 1], [1, -1], "unknown", None),
        ("always[0,0.4] (log(x) <= 5)", [0, 1], [1, -1], "satisfied", 5),
    ],
)
def test_known_answers(formula, times, x, verdict, value):
    report = monitor(formula, times, {"x": x})
    assert report.verdict == verdict
    assert (report.reason is None) == (verdict != "unknown")
    if value is not None:
        lower, upper = report.robustness
        assert lower <= value <= upper <= lower + 1e-6


def test_a_short_trace_says_how_much_is_missing():
    report = monitor("always[0,T] (x <= 3)", [10, 11, 12], {"x": [1, 2, 1.5], "T": 5}, over_time=True)
    assert report.robustness == (-math.inf, pytest.approx(1))
    assert "ends at 12" in report.reason and "until 15" in report.reason
    assert (report.predicate, report.time) == ("x <= 3", 11)
    assert np.isneginf(report.signal.lower).all() and report.signal.upper[-1] == 1.5


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("x >= 0", "first instant"),
        ("eventually always (x >= 0)", "horizon"),
        ("always (x > 5 -> x < 0)", "never"),
    ],
)
def test_hollow_results_are_flagged(formula, words):
    (warning,) = monitor(formula, [0, 1], {"x": [0, 1]}).warnings
    assert words in warning


@pytest.mark.parametrize(
    ("times", "signals", "words"),
    [
        ([0, 2, 1], {"level": [0, 0, 0]}, "sample 3"),
        ([0, 1], {"level": [0, math.nan]}, "sample 2"),
        ([0, 1], {"levle": [0, 1]}, "'levle'"),
        ([0, 1], {"level": [0, 1, 2]}, "shape"),
        ([0, 1], {"level": ["a", "b"]}, "numbers"),
        ([], {"level": []}, "at least one"),
    ],
)
def test_bad_traces_are_refused(times, signals, words):
    with pytest.raises(InputError, match=words):
        monitor("always (level >= 0)", times, signals)


def test_monitoring_does_not_load_jax():
    code = "import sys, stlset.traces.monitor as m; m.monitor('t>0', [0], {}); print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@seeded(20)
@given(formulas(spans=windows(Fraction(7), 6), depth=2), st.integers(0, 99))
def test_plain_and_compiled_sweeps_agree_to_the_last_digit(formula, seed):
    rng = np.random.default_rng(seed)
    times = np.append(0, rng.choice([0.1, 0.2, 0.25], 300).cumsum())
    signals = {key: np.round(np.sin(rng.normal(size=len(times)).cumsum() / 9), 1) for key in "xy"}
    found = []
    for is_loaded in False, True:
        with pytest.MonkeyPatch.context() as patch:
            for sweep in sweeps.lesser, sweeps.sliding_least, sweeps.clipped_backward:
                loops = sweep._compiled
                choice = Mock(side_effect=loops, function=loops.function, is_loaded=is_loaded)
                patch.setattr(sweep, "_compiled", choice)
            patch.setattr(sweeps, "_PLAIN_NODES", math.inf)
            found.append(monitor(formula, times, signals, over_time=True).signal)
    np.testing.assert_array_equal(*found)


def test_a_long_trace_that_keeps_touching_its_limit_is_decided():
    x = np.maximum(np.random.default_rng(0).normal(size=30_000), 0)
    assert monitor("always (x >= 0)", np.arange(len(x)), {"x": x}).verdict == "satisfied"
    assert monitor("always (x > 0)", np.arange(len(x)), {"x": x}).verdict == "violated"


@pytest.mark.parametrize("step", ["sign(x)", "where(x, 1, -1)", "2*floor(x/4) + 1"])
def test_a_step_between_two_samples_is_no_ramp(step):
    found = monitor(f"always[0.5,1] ({step} >= 0.5)", [0, 1], {"x": [-1, 3]})
    assert found.robustness == pytest.approx((0.5, 0.5))


def test_a_curve_may_touch_the_edge_of_its_domain():
    found = monitor("always (sqrt(1 - x^2) <= 2)", [0, 1, 2, 3], {"x": [0.6, 1, 1, 0.8]})
    assert found.robustness == pytest.approx((1.2, 1.2))


def test_linear_predicates_on_a_short_trace_load_no_kernel_even_at_a_tie():
    script = """
import sys
from stlset.traces.monitor import monitor
signals = {"x": [-1, 1, -1], "y": [1, -1, 1]}
for formula, holds in [("max(x, y) >= 0", True), ("max(x, y) > 0", False), ("abs(abs(x) - 0.5) > 0", False)]:
    found = monitor(f"always ({formula})", [0, 1, 2], signals)
    assert 0 in found.robustness and found.verdict == ("satisfied" if holds else "violated"), formula
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("times", "x", "words"),
    [
        ([0, 1], np.array([1, 9j]), "complex"),
        ([0, 1], np.ma.array([1, 99], mask=[0, 1]), "masked"),
        (np.arange(2) + 17 * 10**17, [1, 9], "15th digit"),
    ],
)
def test_values_that_floats_would_lose_are_refused(times, x, words):
    with pytest.raises(InputError, match=words):
        monitor("always (abs(x) <= 2)", times, {"x": x})
