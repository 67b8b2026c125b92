"""Only the starts and constants that satisfy `assume` count, and all of those do."""

import math
from fractions import Fraction

import pytest

import reach
import synth

DISC = {"horizon": 1, "initial": {"x": [-1, 1], "y": [-1, 1]}, "dynamics": {"x": "0", "y": "-y"}}
DISC["assume"] = ["x^2 + y^2 <= 1"]


@pytest.mark.parametrize(("limit", "verdict"), [(1.45, "proved"), (1.4, "refuted")])
def test_a_disc(limit, verdict, tmp_path):
    result = synth.verify(synth.Problem(**DISC, spec=f"always (x + y <= {limit})"))
    lo, hi = result.robustness
    assert result.verdict == verdict and lo <= limit - math.sqrt(2) <= hi < lo + 0.02
    if verdict == "refuted":
        values = result.outcome.counterexample.run.values
        assert values["x"] ** 2 + values["y"] ** 2 <= 1 and values["x"] + values["y"] > Fraction("1.4")
    synth.certificates.save(result, tmp_path / "proof.json")
    assert synth.check(tmp_path / "proof.json").verdict == verdict


def test_a_certificate_cannot_use_a_run_that_does_not_count(tmp_path):
    result = synth.verify(
        synth.Problem(**DISC | {"assume": ["x^2 + y^2 <= 2"]}, spec="always (x + y <= 1.5)")
    )
    synth.certificates.save(result, path := tmp_path / "proof.json")
    path.write_text(path.read_text().replace("<= 2", "<= 1"))
    with pytest.raises(synth.InputError, match="assume"):
        synth.check(path)


def test_a_ring_leaves_out_the_central_run():
    problem = synth.Problem(**DISC | {"assume": ["0.25 <= x^2 + y^2 <= 1"]}, spec="at(x^2 + y^2, 0) >= 0.2")
    assert synth.verify(problem).verdict == "proved"
    run = synth.simulate(problem)
    assert 0.25 <= run["x"][0] ** 2 + run["y"][0] ** 2 <= 1


def test_a_state_that_only_the_assumption_reads_is_kept():
    problem = synth.Problem(**DISC | {"assume": ["x <= y - 1"]}, spec="always (x <= 0.1)")
    assert synth.verify(problem).verdict == "proved"


def test_compared_and_prepared_scenarios_assume_it_of_their_own_values():
    sections = {"horizon": 1, "initial": {"x": 0}, "dynamics": {"x": "k"}, "constants": {"k": [0, 4]}}
    sections |= {"assume": "k <= 1", "prepare": {"duration": 1, "constants": {"k": 3}}}
    sections["scenarios"] = {"wide": {"constants": {"k": [-1, 9]}}}
    result = synth.verify(
        synth.Problem(**sections, spec={"low": "always (x <= 4.2)", "near": "always (wide.x - x <= 1.2)"})
    )
    assert result.verdict == "proved" and all(
        lo <= 0.2 <= hi < 0.21 for lo, hi in result.requirements.values()
    )


def test_training_counts_only_those_runs():
    problem = synth.Problem(
        **DISC | {"dynamics": {"x": "-k", "y": "0"}},
        parameters={"k": [0, 0.6]},
        spec="always[1,1] (x + y <= 1)",
    )
    assert synth.solve(problem, gap=math.inf).verdict == "proved"


def test_a_flowpipe():
    system, box = reach.System({"x": "y", "y": "-x^3"}), {"x": (0, 1), "y": (0, 1)}
    lo, hi = reach.flowpipe(system, box, 2, assume="x + y <= 0.5", gap=0.01).bounds("x", 0)
    assert lo <= 0 and 0.5 <= hi <= 1 + 1e-9


@pytest.mark.parametrize(
    ("assume", "words"),
    [
        ("x^2 + y^2 >= 3", "No start"),
        ("x <= k", "'k'"),
        ("t <= 1", "'t'"),
        ("z <= 1", "'z'"),
        ("x + y", "ompar"),
    ],
)
def test_refusals(assume, words):
    with pytest.raises(synth.InputError, match=words):
        synth.Problem(**DISC | {"assume": [assume]}, parameters={"k": [0, 1]}, spec="always (x <= k)")


def test_a_set_that_may_be_empty_is_unknown():
    result = synth.verify(synth.Problem(**DISC | {"assume": ["(x^2 - 0.5)^2 <= 0"]}, spec="always (x <= 2)"))
    assert result.verdict == "unknown" and "assume" in result.reason


CAPPED = {"horizon": 1, "initial": {"x": [0, 1]}, "constants": {"cap": 1}, "dynamics": {"x": "-x"}}
CAPPED |= {"assume": ["x <= cap"], "scenarios": {"low": {"constants": {"cap": 0.5}}}}


def test_a_comparison_does_not_narrow_the_other_requirements():
    with pytest.raises(synth.InputError, match="would leave runs out of 'safe'"):
        synth.Problem(**CAPPED, spec={"safe": "always (x <= 0.7)", "close": "always (low.x <= x + 1)"})
    # The cure that the message names.
    apart = {"pair": {"spec": {"safe": False, "close": "always (low.x + x <= 1.1)"}}}
    for limit, verdict in (0.7, "refuted"), (1.1, "proved"):
        problem = synth.Problem(**CAPPED, spec={"safe": f"always (x <= {limit})"}).changed(scenarios=apart)
        assert synth.verify(problem).verdict == verdict


@pytest.mark.parametrize("order", [1, -1])
def test_a_comparison_does_not_narrow_another_scenario(order):
    spec = [("other", "always (low.x <= 9)"), ("safe", "always (wide.x <= 0.7)")][::order]
    sections = {"horizon": 1, "initial": {"x": 0}, "dynamics": {"x": "k"}, "assume": ["c <= 0.5"]}
    low = {"constants": {"k": [0, 1], "c": "k"}}
    sections["scenarios"] = {"wide": {"constants": {"k": [0, 1], "c": 0}}, "low": low}
    with pytest.raises(synth.InputError, match="would leave runs out of 'safe'"):
        synth.Problem(**sections, constants={"k": 0, "c": 0}, spec=dict(spec))
    with pytest.raises(synth.InputError, match=r"out of 'safe'\. State it in the scenario"):
        synth.Problem(**sections, **low, spec={"safe": "always (wide.x <= 0.7)"})


@pytest.mark.parametrize("assume", ["x <= 0.5", ["x <= 0.5"]])
def test_an_assumption_below_the_heading_spec_is_no_requirement(assume):
    with pytest.raises(synth.InputError, match="Move assume to the top"):
        synth.Problem(**CAPPED, spec={"safe": "always (x <= 0.7)", "assume": assume})


def test_compared_scenarios_may_share_an_assumption():
    spec = {"safe": "always (x + y <= 1.4)", "same": "always (other.x <= x + 1)"}
    result = synth.verify(synth.Problem(**DISC, scenarios={"other": {}}, spec=spec))
    assert result.verdict == "refuted" and result.requirements["safe"][1] < 0
