import math
from fractions import Fraction

import numpy as np
import pytest

from reach.deadline import Deadline
from reach.errors import InputError
from reach.model.ensemble import Ensemble, Run
from reach.model.events import Event
from reach.model.system import Steps, System
from reach.simulation.accurate import SimulationError, simulate


def ensemble(dynamics, initial, constants=None, start=0, **parts):
    return Ensemble(System(dynamics, **parts), initial, constants, start)


def final(dynamics, initial, end):
    return {key: value[-1] for key, value in simulate(ensemble(dynamics, initial), [0, end]).items()}


def test_oscillator_to_eight_digits():
    times = np.linspace(0, 20, 41)
    run = simulate(ensemble({"x": "v", "v": "-x"}, {"x": [0.5, 1.5], "v": 0}), times)
    np.testing.assert_allclose(run["x"], np.cos(times), atol=1e-8)


@pytest.mark.parametrize("size", [1e-24, 1e-12, 1, 1e6, 1e18])
def test_a_state_that_starts_at_zero_is_accurate_at_any_scale(size):
    times = np.linspace(0, 10, 11)
    model = ensemble(
        {"x": "v", "v": "size - 25*x", "big": "-big/1000"}, {"x": 0, "v": 0, "big": 1e6}, {"size": size}
    )
    np.testing.assert_allclose(25 * simulate(model, times)["x"] / size, 1 - np.cos(5 * times), atol=1e-7)


def test_stiff_robertson():
    dynamics = {"a": "-0.04*a + 1e4*b*c", "b": "0.04*a - 1e4*b*c - 3e7*b^2", "c": "3e7*b^2"}
    end = final(dynamics, {"a": 1, "b": 0, "c": 0}, 40)
    assert (end["a"], end["b"]) == pytest.approx((0.7158270687, 9.185534765e-6), rel=1e-7)


def test_an_instant_of_a_jump_has_the_new_value():
    model = ensemble({"x": "0"}, {"x": 0}, events=[Event({"x": "x + 1"}, every=Fraction(3, 10))])
    assert simulate(model, 0.3 * np.arange(4))["x"].tolist() == [1, 2, 3, 4]


def test_an_event_sees_old_states_and_new_inputs():
    events = [Event({"x": "y + u", "y": "x"}, at=[1])]
    model = ensemble(
        {"x": "0", "y": "0"}, {"x": 1, "y": 2}, inputs={"u": Steps([0, 1], [0, 10])}, events=events
    )
    run = simulate(model, [0.5, 1])
    assert (run["x"].tolist(), run["y"].tolist(), run["u"].tolist()) == ([1, 12], [2, 1], [0, 10])


def test_a_given_run_from_a_negative_start():
    model = ensemble({"x": "k*w"}, {"x": [0, 1]}, {"k": [1, 3]}, start=-1, disturbances={"w": [-1, 1]})
    run = Run({"x": Fraction(1), "k": Fraction(3)}, {"w": Steps([-1, 1], [1, -1])})
    assert simulate(model, [2, 0, 1], run)["x"] == pytest.approx([4, 4, 7])


@pytest.mark.parametrize(
    ("rate", "area"),
    [
        ("where(min(t - 3.3, 3.300001 - t), 1e6, 0)", 1),
        ("where(t - 3.3, where(3.300001 - t, 1e6, 0), 0)", 1),
        ("where(1e-6 - (t - floor(t)), 1e6, 0)", 10),
        ("where(1e-12 - (t - 3.3)^2, 5e5, 0)", 1),
        ("floor(t)", 45),
        ("where(t - 9, sqrt(t - 9), 0)", 2 / 3),
        ("1000*exp(-((t - 3.3337)/0.001)^2)", math.sqrt(math.pi)),
    ],
)
def test_short_pulses_and_switches_are_not_stepped_over(rate, area):
    assert final({"y": rate}, {"y": 0}, 10)["y"] == pytest.approx(area, rel=1e-6)


def test_a_tank_drains_to_the_edge_of_its_domain():
    run = simulate(ensemble({"h": "-sqrt(h)"}, {"h": 1}), [1, 5])
    assert run["h"] == pytest.approx([0.25, 0], abs=1e-8)


def test_columns_take_definitions_rates_and_pinned_times():
    model = ensemble({"x": "-k*x"}, {"x": 1}, {"k": 2}, definitions={"y": "k*x"})
    run = simulate(model, [0, 1], columns=["y", "rate(y)", "x/at(x, 2)", "k"])
    decay = np.exp([0, -2])
    np.testing.assert_allclose(
        list(run.values()), [2 * decay, -4 * decay, decay * math.e**4, [2, 2]], rtol=1e-7
    )


@pytest.mark.parametrize(
    ("dynamics", "words"),
    [
        ({"x": "x^2", "y": "0"}, "'x' grows without bound"),
        ({"x": "-1", "y": "sqrt(x)"}, r"sqrt\(x\) is undefined"),
        ({"x": "-1", "y": "log(x)"}, r"log\(x\) is undefined"),
        ({"x": "-1", "y": "1/x"}, "1/x"),
    ],
)
def test_a_run_that_ends_says_when_and_why(dynamics, words):
    with pytest.raises(SimulationError, match=words) as caught:
        simulate(ensemble(dynamics, {"x": 1, "y": 0}), [0, 0.5, 2])
    assert caught.value.time == pytest.approx(1, abs=1e-4)
    assert np.isfinite(caught.value.values["x"]).tolist() == [True, True, False]


def test_a_passed_deadline_stops_the_run():
    with pytest.raises(SimulationError, match="time limit"):
        simulate(ensemble({"x": "-x"}, {"x": 1}), [0, 1], deadline=Deadline(0))


def test_a_free_parameter_is_refused():
    with pytest.raises(InputError, match="'k' has no value"):
        final({"x": "-k*x"}, {"x": 1}, 1)
