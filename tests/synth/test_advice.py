"""The reason for `unknown` gives only advice that can help."""

import synth
from stlset.proving import prove

LORENZ = {"x": "10*(y - x)", "y": "x*(28 - z) - y", "z": "x*y - 8/3*z"}


def reason(effort=0.01, **sections):
    outcome = prove(synth.Problem(**sections).claims, effort=effort)
    assert outcome.verdict == "unknown"
    return outcome.reason


def test_a_run_that_blows_up_is_the_models_fault():
    assert "check the model" in reason(
        horizon=2, initial={"x": 1}, dynamics={"x": "x^2"}, spec="always (x >= -1 + sin(x))"
    )


def test_a_chaotic_run_is_not_the_models_fault_and_has_no_ranges_to_narrow():
    text = reason(horizon=100, initial={"x": 1, "y": 1, "z": 1}, dynamics=LORENZ, spec="always (z <= 60)")
    assert "simulation gets through" in text
    assert not any(words in text.lower() for words in ("check the model", "too close", "narrow"))


def test_a_margin_of_zero_is_too_close():
    assert "too close" in reason(
        horizon=2, initial={"x": 0}, dynamics={"x": "cos(t)"}, spec="always (x <= 1)"
    )


def test_a_time_limit_comes_with_the_sampled_margin():
    problem = synth.Problem(
        horizon=1, initial={"x": [0, 1]}, dynamics={"x": "sin(x)"}, spec="eventually[1,1] (x <= 3)"
    )
    result = synth.verify(problem, time_limit=0)
    assert result.verdict == "unknown"
    assert "More time may help" in result.reason
