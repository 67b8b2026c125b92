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


def test_an_undefined_predicate_is_not_a_close_call():
    text = reason(horizon=2, initial={"x": 1}, dynamics={"x": "-1"}, spec="always (sqrt(x) <= 2)")
    assert "may be undefined" in text and "too close" not in text and "slack" not in text


def test_a_run_may_blow_up_after_the_requirement_ends():
    sections = {"initial": {"x": 0, "y": 0.2}, "dynamics": {"x": "cos(t) + 0*y", "y": "y^2"}}
    assert "too close" in reason(horizon=9, **sections, spec="always[0,2] (x <= 1 + 1e-30*y)")


def test_a_time_limit_is_not_blamed_for_a_tie():
    problem = synth.Problem(horizon=1, initial={"x": [0, 1]}, dynamics={"x": "t"}, spec="always (x <= 1.5)")
    text = synth.verify(problem, time_limit=0).reason
    assert "too close" in text and "More time" not in text and "probably false" not in text


def test_a_time_limit_is_not_blamed_for_a_model_that_reads_the_time_for_ever():
    problem = synth.Problem(
        horizon="inf", initial={"x": 0}, dynamics={"x": "sin(t) - x"}, spec="always (x <= 2)"
    )
    for text in synth.verify(problem, time_limit=0).reason, synth.verify(problem).reason:
        assert "reads the time" in text and "More time" not in text


def test_ranges_are_not_blamed_for_what_a_disturbance_loses():
    text = reason(
        horizon=2,
        initial={"x": [0, 1e-3]},
        disturbances={"w": [-0.5, 0.5]},
        dynamics={"x": "1 + w"},
        spec="eventually ((x - 0.7)^2 <= 1e-4)",
    )
    assert "disturbances" in text and "ranges" not in text and "least sampled margin" in text
