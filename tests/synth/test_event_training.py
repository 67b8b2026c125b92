import math
from functools import partial

import jax
import numpy as np
import pytest

import synth
from reach.deadline import Deadline
from reach.runtime import compiled
from reach.simulation.grid import Grid, even_times
from synth.solving.events import EventTrainer
from synth.solving.methods import METHODS
from synth.solving.objective import Objective
from synth.solving.stages import StagedTraining
from synth.solving.state import SearchState
from synth.training import DEFAULT, ParameterSpace


def by_differences(objective, values, runs):
    space = ParameterSpace(objective.problem.parameters)
    trainer = EventTrainer(objective, space, DEFAULT)
    found = trainer.tangent(space.positions(values[0, 0])[None], runs, np.random.default_rng(0))
    return found.margins[0, 0], found.by_parameter[0, 0], found.by_run[0, 0]


def along_the_trail(objective, values, runs, method="rk4"):
    grids = [Grid(even_times(scorer.landmarks, 40), method=method) for scorer in objective.scorers]

    def margins(values, runs, followed):
        return (objective.score(grids, values[None, None], followed, runs[None, None])[0, 0],) * 2

    slopes = compiled(jax.jacrev(margins, (0, 1), has_aux=True))
    (by_parameter, by_run), found = slopes(values[0, 0], runs[0, 0], objective.follow(grids, values, runs))
    return found, by_parameter, by_run


def measured(way, values, run=(), **sections):
    """The margins at these parameters, and their slopes as (requirement, parameter) and by the run."""
    problem = synth.Problem(parameters={key: [x / 2, 2 * x] for key, x in values.items()}, **sections)
    objective = Objective(problem)
    assert objective.has_own_instants
    return way(objective, np.array([[list(values.values())]], float), np.array([[run]], float))


@pytest.fixture(params=[by_differences, along_the_trail])
def tangent(request):
    return partial(measured, request.param)


def test_a_threshold_and_a_reset_move_the_crossing(tangent):
    # x = x0*exp(-t) meets `low` at log(x0/low), where the clock stops, and then decays from `refill`.
    margins, slopes, by_run = tangent(
        {"low": 0.5, "refill": 3},
        [0.5],
        horizon=2,
        initial={"x": [1, 3], "clock": 0},
        dynamics={"x": "-x"},
        start_mode="before",
        modes={"before": {"dynamics": {"clock": "1"}}, "after": {}},
        events=[{"from": "before", "when": "x <= low", "to": "after", "set": {"x": "refill"}}],
        spec={"time": "always[2,2] (clock >= 0)", "end": "always[2,2] (x >= 0)", "least": "always (x >= 0)"},
    )
    end = 3 * 2 / 0.5 * math.exp(-2)
    np.testing.assert_allclose(margins, [math.log(4), end, 0.5], rtol=1e-4)
    np.testing.assert_allclose(slopes, [[-2, 0], [-end / 0.5, end / 3], [1, 0]], rtol=2e-3, atol=1e-6)
    np.testing.assert_allclose(by_run[:, 0], [1, end, 0], rtol=2e-3, atol=1e-6)


def test_a_period_moves_the_peaks_and_troughs(tangent):
    margins, slopes, _ = tangent(
        {"dose": 2, "period": 0.7},
        horizon=2,
        initial={"x": 0},
        dynamics={"x": "-x"},
        events=[{"every": "period", "set": {"x": "x + dose"}}],
        spec={"peak": "always (x <= 0)", "trough": "always (x >= 0)"},
    )
    q = math.exp(-0.7)
    np.testing.assert_allclose(margins, [-2 * (1 + q + q * q), 2 * q], rtol=1e-4)
    np.testing.assert_allclose(slopes, [[-(1 + q + q * q), 2 * (q + 2 * q * q)], [q, -2 * q]], rtol=2e-3)


def test_a_pulse_far_shorter_than_a_sample_is_seen_and_has_slopes(tangent):
    margins, slopes, _ = tangent(
        {"on": 3.3, "length": 1e-4},
        horizon=10,
        initial={"x": 0},
        definitions={"u": "where(t - on, where(on + length - t, 1000, 0), 0)"},
        dynamics={"x": "u - 0.1*x"},
        spec={"left": "always[10,10] (x >= 0)", "height": "always (u <= 0)"},
    )
    left = 0.1 * math.exp(-0.67)
    np.testing.assert_allclose(margins, [left, -1000], rtol=1e-4)
    np.testing.assert_allclose(slopes[0], [0.1 * left, left / 1e-4], rtol=2e-3)


def test_a_block_that_sticks_has_the_slope_of_its_resting_place(tangent):
    # From 1 it swings to 2*friction - 1, and then to 1 - 4*friction, where it sticks.
    margins, slopes, _ = tangent(
        {"friction": 0.22},
        horizon=10,
        initial={"x": 1, "v": 0},
        dynamics={"x": "v", "v": "-x - friction*sign(v)"},
        spec={"rest": "always[8,10] (x >= 0)"},
    )
    np.testing.assert_allclose([margins[0], slopes[0, 0]], [0.12, -4], rtol=2e-3)


def test_a_discrete_time_model_follows_its_branch(tangent):
    margins, slopes, _ = tangent(
        {"gain": 0.6},
        horizon=2.5,
        initial={"x": 2},
        events=[{"every": 1, "set": {"x": "where(x - 1, gain*x, 3*x)"}}],
        spec={"end": "always[2.5,2.5] (x >= 0)"},
    )
    np.testing.assert_allclose([margins[0], slopes[0, 0]], [6 * 0.36, 12 * 0.6], rtol=1e-3)


@pytest.mark.parametrize(
    ("formula", "margin"),
    [
        ("always (x >= 0.9 -> eventually[0,0.2] (x <= 0.3))", 0.13),
        ("eventually[0,2] (x >= 0)", 0.97),
        ("always[1,2] (once[0,1] (x >= 0))", 0.97),
        ("always[1.5,1.5] (x - at(x, 0.5) >= 0)", 0.03),
    ],
)
def test_formulas_read_each_run_at_its_own_crossings(formula, margin):
    problem = synth.Problem(
        horizon=2,
        initial={"x": 0},
        parameters={"top": [0.6, 1]},
        dynamics={"x": "1"},
        events=[{"when": "x >= top", "set": {"x": "0"}}],
        spec={"formula": formula},
    )
    measured = Objective(problem).measure(np.array([[0.97], [0.61]]), np.zeros((2, 1, 0)))
    assert measured.margins[0, 0, 0] == pytest.approx(margin, abs=0.005 if "->" in formula else 1e-6)


def test_a_count_that_fails_is_led_off_its_plateau():
    sections = {
        "horizon": 1,
        "initial": {"x": 0, "n": 0},
        "dynamics": {"x": "1"},
        "events": [{"when": "x >= top", "set": {"x": "0", "n": "n + 1"}}],
        "spec": {"few": "always (n <= 2.5)"},
    }
    problem = synth.Problem(parameters={"top": [0.05, 1]}, **sections)
    space = ParameterSpace(problem.parameters)
    positions = space.positions(np.full((32, 1), 0.22))
    trainer = EventTrainer(Objective(problem), space, DEFAULT)
    slopes = trainer.tangent(positions, np.zeros((32, 1, 0)), np.random.default_rng(0)).by_parameter
    assert slopes.min() >= 0 and (slopes > 0).mean() > 0.3


def test_a_goal_stops_short_of_one_more_jump():
    problem = synth.Problem(
        horizon=1,
        minimize="top",
        initial={"x": [0, 0.05], "n": 0},
        parameters={"top": [0.05, 1]},
        dynamics={"x": "1"},
        events=[{"when": "x >= top", "set": {"x": "0", "n": "n + 1"}}],
        spec={"few": "always (n <= 2.5)"},
    )
    result = synth.solve(problem)
    assert result.verdict == "proved" and 0.352 < result.values["top"] < 0.365


def test_a_bounce_is_learned_and_proved():
    problem = synth.Problem(
        horizon=2.2,
        initial={"height": [4.9, 5], "speed": 0},
        parameters={"bounce": [0.1, 1]},
        dynamics={"height": "speed", "speed": "-10"},
        events=[{"when": "height <= 0 and speed < 0", "set": {"speed": "-bounce*speed"}}],
        spec={"high": "eventually[1.2,2.2] (height >= 3)", "low": "always[1.2,2.2] (height <= 3.435)"},
    )
    result = synth.solve(problem)
    assert result.verdict == "proved" and result.robustness[0] > 0.17
    assert result.values["bounce"] == pytest.approx(math.sqrt(6.435 / 9.9), abs=0.005)


def test_a_trail_has_the_slopes_of_two_slides_at_once():
    # Both are held at 0 while their shares, a = drive/2 + 1/4 and b = 1/2 - a/2, feed z.
    margins, slopes, _ = measured(
        along_the_trail,
        {"drive": 0.5},
        horizon=2,
        initial={"x": 0, "y": 0, "z": 0},
        definitions={"a": "where(x, 1, 0)", "b": "where(y, 1, 0)"},
        dynamics={"x": "drive + 0.5 - 2*a", "y": "1 - a - 2*b", "z": "b"},
        spec={"end": "always[2,2] (z >= 0)"},
    )
    np.testing.assert_allclose([margins[0], slopes[0, 0]], [0.5, -0.5], rtol=1e-4)


def test_a_stiff_trail_has_the_slope_of_its_crossings():
    # y follows x closely, which restarts at 0.7, 1.4, 2.1 and 2.8.
    margins, slopes, _ = measured(
        partial(along_the_trail, method="implicit"),
        {"top": 0.7},
        horizon=3,
        initial={"x": 0, "y": 0},
        dynamics={"x": "1", "y": "1e6*(x - y)"},
        events=[{"when": "y >= top", "set": {"x": "0", "y": "0"}}],
        spec={"end": "always[3,3] (y >= 0)"},
    )
    np.testing.assert_allclose([margins[0], slopes[0, 0]], [0.2, -4], rtol=1e-3)


def test_a_mode_that_fails_has_the_slope_of_its_guard():
    margins, slopes, _ = measured(
        along_the_trail,
        {"speed": 0.3},
        horizon=2,
        initial={"x": 0},
        dynamics={"x": "speed"},
        start_mode="far",
        modes={"far": {}, "docked": {}},
        events=[{"from": "far", "when": "x >= 1", "to": "docked"}],
        spec={"docks": "eventually mode(docked)", "also": "always[2,2] (x >= 3 and mode(docked))"},
    )
    np.testing.assert_allclose([margins, slopes[:, 0]], [[-0.4, -2.4], [2, 2]], rtol=1e-6)


def test_a_candidate_that_training_leads_off_a_cliff_is_kept():
    problem = synth.Problem(
        horizon=60,
        start_mode="treated",
        initial={"sensitive": [0.58, 0.62], "resistant": [0.009, 0.011]},
        parameters={"stop": [0.05, 0.7], "restart": [0.72, 0.95]},
        definitions={"burden": "sensitive + resistant", "kill": "0"},
        dynamics={
            "sensitive": "sensitive*(0.3*(1 - burden) - kill)",
            "resistant": "0.2*resistant*(1 - burden)",
        },
        modes={"treated": {"definitions": {"kill": "0.35"}}, "resting": {}},
        events=[
            {"from": "treated", "when": "burden <= stop", "to": "resting"},
            {"from": "resting", "when": "burden >= restart", "to": "treated"},
        ],
        spec={"bearable": "always (burden <= 0.85)", "contained": "always (resistant <= 0.75)"},
    )
    state = SearchState(list(METHODS["default"].explore[:2]))
    training = StagedTraining(Objective(problem), METHODS["default"], state, 0)
    training.begin(None)
    while state.plan:
        training.advance(Deadline(), lambda _: None)
    assert state.pool.margin.max() > 0.05
