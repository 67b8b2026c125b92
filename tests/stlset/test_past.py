"""The past operators, in every reading of the logic, against the definition."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given

import stlset
import synth
from reach.arithmetic.interval import Interval
from stlset.logic.formula import Formula
from stlset.logic.text import parse
from stlset.search.batch_robustness import batch_robustness
from stlset.traces.sampled import robustness
from tests.stlset.core import test_slices as slices
from tests.stlset.strategies import by_definition, past_formulas, resampled, seeded, traces

STEP = Fraction(1, 2)
TIMES = np.arange(41) / 2


def clipped(values):
    return np.clip(values, -1e3, 1e3)


@seeded(60)
@given(past_formulas())
def test_text_parses_back(formula):
    assert parse(str(formula)) == formula


def test_declared_names_win():
    assert len(list(parse("once + since <= historically").subformulas())) == 1
    assert isinstance(parse("once (once > 1) since since >= 2"), Formula)


@seeded(150)
@given(past_formulas(), slices.RANDOM)
def test_enclosures_contain_the_definition(formula, rng):
    signals = slices.some_signals(rng)
    truth = by_definition(formula, signals, slices.STEP, slices.LAST)
    found = slices.bounds(formula, signals, slices.some_ticks(rng))
    assert slices.within(Interval(truth[:8]), found[:8])


@seeded(25)
@given(past_formulas(), slices.RANDOM)
def test_samples_score_as_defined(formula, rng):
    signals = {key: rng.normal(size=len(TIMES)) for key in "xy"}
    truth = clipped(by_definition(formula, signals, STEP, 12)[0])
    assert clipped(robustness(formula, TIMES, signals, horizon=6)) == pytest.approx(truth)
    batch = {key: values[None] for key, values in signals.items()}
    assert clipped(batch_robustness(formula, TIMES, batch, 6.0, 1)[0]) == pytest.approx(truth)


@seeded(300)
@given(past_formulas(), traces(gaps=(1.0, 1.75), longest=6))
def test_the_monitor_bounds_the_definition(formula, trace):
    step = 1 / 64
    grid, signals = resampled(*trace, step)
    last = len(grid) - 1
    held = {key: np.append(values, np.full(700, values[-1])) for key, values in signals.items()}
    truth = clipped(by_definition(formula, held, Fraction(step), last)[0])
    for hold in False, True:
        lower, upper = stlset.monitor(formula, *trace, hold=hold).robustness
        assert clipped(lower) - 0.2 <= truth <= clipped(upper) + 0.2


@pytest.mark.parametrize(
    ("formula", "margin"),
    [
        ("always[2,4] (historically[1,2] (x <= 3.5))", 0.5),
        ("always[2,4] (once[1,2] (x >= 1.5))", -0.5),
        ("eventually[0,4] ((x >= 1) since[1,2] (x <= 1.4))", 0.2),
        ("always[0,4] (historically (x >= -1))", 1),
        ("eventually[0,0.5] (once[1,2] (x >= -5)) or (always (x <= 3))", -1),
        ("always[0,0.5] (historically[1,2] (x >= 50)) and (always (x <= 5))", 1),
    ],
)
def test_known_margins_of_a_ramp(formula, margin):
    expected = pytest.approx((margin, margin), abs=0.02)
    result = synth.verify(
        synth.Problem(horizon=4, initial={"x": 0}, dynamics={"x": 1}, spec=formula), gap=0.01
    )
    assert result.robustness == expected and result.verdict == ("proved" if margin > 0 else "refuted")
    assert stlset.monitor(formula, [0, 4], {"x": [0, 4]}).robustness == expected


@pytest.mark.parametrize(
    ("formula", "verdict"),
    [
        ("eventually ((historically[1,1] (x <= -0.1)) and (once[1,1] (x >= -9)))", "violated"),
        ("always[1,4] (once[1,1] (x >= 0))", "satisfied"),
        ("always[1,4] (once[1,1] (x > 0))", "violated"),
        ("eventually[100,100] (once[0,50] (x <= 1))", "unknown"),
    ],
)
def test_edges_of_the_monitors_windows(formula, verdict):
    assert stlset.monitor(formula, [0, 4], {"x": [0, 4]}, hold=True).verdict == verdict


@pytest.mark.parametrize("window", ["[0,1]", "[0,memory]"])
def test_training_meets_a_past_requirement(window):
    problem = synth.Problem(
        horizon=3,
        initial={"x": [0.9, 1]},
        parameters={"k": [0.1, 3]} | ({"memory": [0.5, 1]} if "memory" in window else {}),
        dynamics={"x": "-k*x"},
        spec=f"always[2,2] ((historically{window} (x <= 0.5)) and (once{window} (x >= 0.25)))",
    )
    assert synth.solve(problem, gap=float("inf")).verdict == "proved"
