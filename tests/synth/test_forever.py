"""Claims for all time."""

import json
import math
from fractions import Fraction

import pytest

import synth
from reach.deadline import Deadline
from reach.search.invariants import candidates

SPRING = {"horizon": math.inf, "initial": {"x": [0.9, 1], "v": 0}, "dynamics": {"x": "v", "v": "-x - v"}}
DOSED = {"horizon": "inf", "initial": {"x": 0}, "constants": {"k": [0.9, 1.1]}, "dynamics": {"x": "-k*x"}}
DOSED["events"] = [{"every": 1, "set": {"x": "x + 1"}}]
PEAK = 1 / (1 - math.exp(-0.9))
CYCLE = {"horizon": 1, "initial": {"x": [1.9, 2], "v": 0}, "dynamics": {"x": "v", "v": "(1 - x^2)*v - x"}}


@pytest.mark.parametrize(
    ("sections", "spec", "verdict", "margin"),
    [
        (SPRING, "always (x <= 1.5)", "proved", 0.5),
        (SPRING, "eventually always (abs(x) <= 0.1)", "proved", 0.1),
        (SPRING, "always eventually (x >= 0.5)", "refuted", -0.5),
        (SPRING | {"horizon": 2}, "always[1,inf] (x >= -0.1)", "refuted", 0.1 - math.exp(-math.pi / 3**0.5)),
        (DOSED, "always (x <= 1.8)", "proved", 1.8 - PEAK),
        (DOSED, "always (x <= 1.68)", "refuted", 1.68 - PEAK),
        (CYCLE, "always[0,inf] (x <= 2.5)", "proved", 2.5 - 2.00862),
    ],
)
def test_known_margins(sections, spec, verdict, margin, tmp_path):
    result = synth.verify(synth.Problem(**sections, spec=spec), gap=math.inf)
    assert result.verdict == verdict and result.robustness[0] - 1e-5 <= margin <= result.robustness[1] + 1e-5
    synth.certificates.save(result, tmp_path / "proof.json")
    assert synth.check(tmp_path / "proof.json").verdict == verdict


@pytest.mark.parametrize(
    "changes",
    [
        {"dynamics": {"x": "v + 1e-9*t", "v": "-x - v"}},
        {
            "dynamics": {"x": "v", "v": "-x - v + y", "y": "1e-9*y + 1e-12"},
            "initial": {"x": 1, "v": 0, "y": 0},
        },
        {"dynamics": {"x": "v", "v": "-x + 1e-9*v"}},
        {"events": [{"at": [1e9], "set": {"x": 9}}]},
    ],
)
def test_a_late_violation_is_never_proved_away(changes):
    result = synth.verify(synth.Problem(**SPRING | changes, spec="always (x <= 1.5)"), time_limit=2)
    assert result.verdict != "proved"


def test_a_scenario_inherits_an_endless_window():
    sections = DOSED | {"horizon": 1, "spec": "always[0,inf] (x <= 1.8)"}
    result = synth.verify(synth.Problem(**sections, scenarios={"slow": {"constants": {"k": 0.5}}}))
    assert result.verdict == "refuted" and result.counterexample.scenario == "slow"


def test_a_set_that_is_not_invariant_proves_nothing(tmp_path):
    synth.certificates.save(
        synth.verify(synth.Problem(**DOSED, spec="always (x <= 1.8)")), path := tmp_path / "p.json"
    )
    record = json.loads(path.read_text())
    record["plan"]["claims"][0]["invariant"]["period"] = [1, 2]
    path.write_text(json.dumps(record))
    assert synth.check(path).verdict == "unknown"


def test_the_other_commands(tmp_path):
    problem = synth.Problem(**DOSED, spec="always (x <= 1.8)")
    enclosure = synth.reach(problem)
    lo, hi = enclosure.bounds["x"]["overall"]
    assert enclosure.complete and enclosure.reached == math.inf and lo <= math.exp(-1.1) and PEAK <= hi < 1.85
    assert "all time" in str(enclosure) and synth.Problem(**problem.document).horizon == problem.horizon
    with pytest.raises(synth.InputError, match="--horizon"):
        synth.simulate(problem)
    assert len(synth.simulate(problem, horizon=3)["x"])
    free = problem.changed(constants=None, parameters={"k": [0.1, 1]})
    assert synth.solve(free, gap=math.inf).verdict == "proved"


DECAY = {"horizon": "inf", "initial": {"x": 1}, "dynamics": {"x": "-x"}}


@pytest.mark.parametrize(
    ("changes", "spec", "margin"),
    [
        ({}, "eventually eventually[0,5] historically[0,inf] (x <= 0.5)", -0.5),
        ({}, "always always[0,5] once[0,inf] (x >= 0.5)", 0.5),
        ({}, "always[2,inf] always[0,inf] ((x <= 2) since[1,inf] (x >= 0.5))", 0.5),
        ({"horizon": 5, "after_horizon": "hold"}, "always[0,9] once[0,inf] (x >= 0.5)", 0.5),
    ],
)
def test_an_endless_past_window_always_holds_the_start(changes, spec, margin):
    result = synth.verify(synth.Problem(**DECAY | changes, spec=spec))
    assert result.verdict == ("proved" if margin > 0 else "refuted")
    assert result.robustness == pytest.approx((margin, margin), abs=1e-6)


def test_a_counterexample_whose_constants_make_two_predicates_one(tmp_path):
    changes = {"constants": {"k": [0, 2]}, "disturbances": {"d": [0.9, 1]}, "dynamics": {"x": "d - x"}}
    spec = {f"at_{i}": f"eventually (x >= 3 + {level})" for i, level in enumerate(["k", 0, 1, 2])}
    result = synth.verify(synth.Problem(**DECAY | changes, spec=spec), gap=math.inf)
    assert result.verdict == "refuted" and result.robustness[0] <= -4 <= result.robustness[1]
    synth.certificates.save(result, tmp_path / "proof.json")
    assert synth.check(tmp_path / "proof.json").verdict == "refuted"


@pytest.mark.parametrize(("rate", "verdict"), [("y^2", "unknown"), ("y", "proved"), ("1", "proved")])
def test_a_state_that_is_left_out_may_not_blow_up_late(rate, verdict):
    changes = {"initial": {"x": 1, "y": 0.001}, "dynamics": {"x": "-x", "y": rate}}
    assert synth.verify(synth.Problem(**DECAY | changes, spec="always (x <= 2)")).verdict == verdict


def test_a_counter_without_end_is_given_up():
    counted = synth.Problem(horizon="inf", initial={"n": 0}, events=[{"every": 1, "set": {"n": "n + 1"}}])
    assert not list(candidates(counted.claim().ensemble, [], Fraction(4096), Deadline()))


@pytest.mark.parametrize("slack", [1e-3, -1e-3])
@pytest.mark.parametrize(
    ("sections", "spec", "level"),
    [
        (DOSED, "always (x <= {})", PEAK),
        (DOSED, "always[12,inf] eventually[0,1] (-x <= {})", -1 / (1 - math.exp(-1.1))),
        (DOSED, "always[1,inf] eventually[0,0.5] (x <= {})", PEAK * math.exp(-0.45)),
        (
            DECAY | {"disturbances": {"w": [1.7, 2]}, "dynamics": {"x": "w - x^3 - x/4"}},
            "always (x <= {})",
            1.1938,
        ),
    ],
)
def test_each_cell_has_a_tail_of_its_own(sections, spec, level, slack, tmp_path):
    result = synth.verify(synth.Problem(**sections, spec=spec.format(level + slack)), gap=math.inf)
    assert result.verdict == ("proved" if slack > 0 else "refuted")
    assert result.robustness[0] - 1e-4 <= slack <= result.robustness[1] + 1e-4
    synth.certificates.save(result, tmp_path / "proof.json")
    assert synth.check(tmp_path / "proof.json").verdict == result.verdict
