"""Recorded traces in which a time stamp repeats."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reach.errors import InputError
from stlset.logic.semantics import signal
from stlset.traces.monitor import monitor
from stlset.traces.recorded.trace import Trace
from stlset.traces.recorded.truth import Truths
from tests.stlset.strategies import by_definition, formulas, resampled, seeded, traces

TIMES, SIGNALS = [0, 1, 1, 2, 2], {"x": [-2, -1, 1, 3, 7]}


@pytest.mark.parametrize(
    ("formula", "verdict", "robustness"),
    [
        ("always[0,1.5] (x <= -0.5 or x >= 0.5)", "satisfied", 0.5),
        ("eventually (abs(x) <= 0.25)", "violated", -0.75),
        ("always (1/x <= 2)", "satisfied", 1),
        ("always[0,1] (x <= 0)", "violated", -1),
        ("always[1,2] (x >= 0)", "satisfied", 1),
        ("always (x <= 5)", "violated", -2),
        ("always (abs(x) > 1 or t >= 1)", "satisfied", 0),
        ("always (rate(x) <= 3)", "satisfied", 1),
        ("at(x, 1) >= 0", "satisfied", 1),
    ],
)
def test_a_jump_has_the_later_value_and_none_between(formula, verdict, robustness):
    report = monitor(formula, TIMES, SIGNALS)
    assert report.verdict == verdict
    assert report.robustness == pytest.approx((robustness, robustness), abs=1e-6)


def test_copies_of_a_sample_do_no_harm_and_a_third_value_is_refused():
    report = monitor("always (x >= 1)", [0, 0, 1, 1, 1, 1], {"x": [0, 2, 3, 3, 4, 4]})
    assert report.robustness == pytest.approx((1, 1))
    with pytest.raises(InputError, match="Three different samples are at time 1"):
        monitor("always (x <= 5)", [0, 1, 1, 1], {"x": [0, 0, 9, 0]})


@seeded(150)
@given(formulas(), traces(), st.data())
def test_bounds_and_truth_follow_the_definition(formula, trace, data):
    times, signals = np.array(trace[0]), trace[1]
    for i in range(1, len(times), 2):
        if data.draw(st.booleans()):
            times[i] = times[i - 1]
    step = 1 / 64
    _, fine = resampled(times, signals, step)
    slack = 5 * step * max(np.ptp(v) for v in signals.values()) / np.diff(trace[0]).min(initial=1) + 1e-9
    expected = by_definition(formula, fine, step)[0]
    lower, upper = monitor(formula, times, signals, hold=True).robustness
    assert lower - slack <= expected <= upper + slack
    recorded = Trace(times, signals, True)
    holds = signal(formula, Truths(recorded, len(recorded.ticks))).at_start
    assert abs(expected) <= slack or holds == (expected > 0)
