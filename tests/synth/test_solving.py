import hashlib
import json
import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import synth
from reach.deadline import Deadline
from reach.errors import InputError
from reach.model.ensemble import Run
from stlset.outcome import Counterexample, Outcome, Verdict
from synth.calls.tolerance import verify_within
from synth.solving import METHODS, checkpoint, loop, paper_method, solve

DECAY = {"horizon": 2, "initial": {"x": [1, 2]}, "dynamics": {"x": "-k*x"}, "parameters": {"k": [0.1, 10]}}
# The ends 2*exp(-k) and exp(-k) are equally far from their limits where exp(-k) = 1/4.
BAND = synth.Problem(**DECAY, spec={"band": "always[1,1] (0.125 <= x <= 0.625)"})


def test_a_killed_search_resumes_to_the_same_proved_answer(tmp_path):
    problem, deadline = BAND.changed(parameters={"unused": [3, 4]}), Deadline()

    def interrupt(text):
        if "32 candidates" in text:
            deadline.interrupt()

    stopped = solve(problem, out=tmp_path, deadline=deadline, progress=interrupt)
    assert stopped.verdict == "unknown" and "interrupted" in stopped.reason
    assert stopped.values["k"] == pytest.approx(math.log(4), rel=0.05)
    lines = []
    resumed, whole = solve(problem, out=tmp_path, progress=lines.append), solve(problem)
    assert not any("64 candidates" in line for line in lines)
    assert resumed.to_json() == whole.to_json() == (tmp_path / "result.json").read_text()
    assert whole.verdict == "proved" and 0.118 < whole.robustness[0] <= 0.125
    assert 3 <= whole.parameters["unused"] <= 4
    assert solve(problem, out=tmp_path, time_limit=0).verdict == "unknown"
    assert (tmp_path / "result.json").read_text() == whole.to_json()
    history = json.loads((tmp_path / "history.json").read_text())
    assert history["format"] == 1 and any(row[history["chosen"]] for row in history["margin"])

    with pytest.raises(InputError, match="another problem, method, start or seed"):
        solve(problem, out=tmp_path, seed=1)
    (tmp_path / "checkpoint.npz").write_text("damaged")
    with pytest.raises(InputError, match="not a readable checkpoint"):
        solve(problem, out=tmp_path)


def test_a_counterexample_that_sampling_misses_returns_to_training(monkeypatch):
    needle = Fraction(3137, 10000)
    problem = synth.Problem(
        horizon=1,
        initial={"x": [0, 1]},
        dynamics={"x": "0"},
        parameters={"k": [0.1, 10]},
        spec={"covered": "k >= 4*exp(-((x - 0.3137)/1e-7)^2)", "cheap": "k <= 5"},
    )

    def exact_prover(claims, **_):
        k = float(claims[0].ensemble.fixed["k"].value)
        margin = min(k - 4, 5 - k)
        example = Counterexample(None, "covered", Run({"x": needle})) if margin < 0 else None
        return Outcome(Verdict.REFUTED if example else Verdict.PROVED, (margin, margin), {}, None, example)

    monkeypatch.setattr(loop, "prove", exact_prover)
    result = solve(problem)
    rounds = result.extras["rounds"]
    assert (rounds[0]["verdict"], rounds[0]["next"]) == ("refuted", "counterexample")
    assert result.verdict == "proved" and result.values["k"] == pytest.approx(4.5, abs=0.1)


def test_when_proofs_are_too_hard_other_candidates_are_tried(monkeypatch):
    stuck = Outcome(Verdict.UNKNOWN, (-1, 1), {}, "The bounds stayed too wide.")
    monkeypatch.setattr(loop, "prove", lambda claims, **_: stuck)
    result = solve(BAND, start={"k": 1})
    tried = [entry["parameters"]["k"] for entry in result.extras["rounds"] if entry["verdict"]]
    assert len(set(tried)) == 3
    assert (
        result.verdict == "unknown" and "every sampled run" in result.reason and stuck.reason in result.reason
    )


def test_a_loose_proof_is_not_repeated_for_a_candidate_that_is_no_easier(monkeypatch):
    monkeypatch.setattr(loop, "prove", lambda claims, **_: Outcome(Verdict.PROVED, (0.01, 0.125), {}))
    result = solve(BAND, start={"k": 1})
    assert result.verdict == "proved" and [entry["next"] for entry in result.extras["rounds"]] == [None]


def test_a_goal_gives_way_until_its_margin_can_be_proved(monkeypatch):
    efforts = []

    def blunt_prover(claims, effort, **_):
        efforts.append(effort)
        margin = 0.625 - 2 * math.exp(-claims[0].ensemble.fixed["k"].value)
        return Outcome(Verdict.PROVED if margin > 0.012 else Verdict.UNKNOWN, (margin - 0.012, margin), {})

    monkeypatch.setattr(loop, "prove", blunt_prover)
    result = solve(synth.Problem(**DECAY, spec="always[1,1] (x <= 0.625)", minimize="k"))
    assert result.verdict == "proved" and result.values["k"] < 1.1 * math.log(2 / 0.625)
    assert len(efforts) == 2 and efforts[0] < efforts[1]


def test_an_impossible_problem_is_infeasible_or_names_what_blocks_it(monkeypatch):
    problem = synth.Problem(**DECAY, spec={"easy": "x >= 0", "grows": "eventually (x >= 3)"})
    assert solve(problem).verdict == "infeasible"
    monkeypatch.setattr(loop, "prove_infeasible", lambda *_, **__: Outcome(Verdict.UNKNOWN, (-9, 9), {}))
    result = solve(problem, method=replace(paper_method(epochs=2, candidates=4, residual=()), rounds=3))
    assert result.verdict == "unknown" and "blocked by 'grows'" in result.reason


def test_the_least_settling_time():
    parameters = {"k": [0.1, 10], "settled": [0.1, 2]}
    spec = {"settles": "always[settled,2] (x <= 0.25)", "gentle": "rate(x) >= -4"}
    result = solve(
        synth.Problem(**DECAY | {"parameters": parameters}, spec=spec, minimize="settled"), gap=math.inf
    )
    assert result.verdict == "proved"
    assert 1 < result.extras["minimized"] / (math.log(8) / 2) < 1.03


def test_a_fit_to_observations_respects_the_requirements():
    times = np.array([0.2, 0.5, 1, 1.5])
    table = {"time": times, "x": np.where(times == 1, np.nan, 3 * np.exp(-1.5 * times)), "sigma_x": [0.1] * 4}
    sections = {"initial": {"x": "dose"}, "parameters": {"k": [0.1, 10], "dose": [0, 10]}}
    problem = synth.Problem(**DECAY | sections, spec={"safe": "x <= 2.9"}, observations=table)
    result = solve(problem, gap=math.inf)
    assert result.verdict == "proved" and 2.88 < result.values["dose"] < 2.9
    assert result.values["k"] == pytest.approx(1.44, abs=0.03) and result.extras["misfit"] < 0.1


def test_the_papers_method_trains_a_residual_network_and_proves_without_it():
    method = paper_method(epochs=60, rate=0.02, candidates=4, residual=(8,))
    result = solve(BAND, method=replace(method, test_runs=64), gap=math.inf)
    assert np.ptp(result.history["residual"], axis=0).min() > 0
    assert result.verdict == "proved" and result.robustness[0] <= 0.125


def test_tolerances():
    values = {"k": Fraction(7, 5)}
    assert verify_within(BAND, values, Fraction(1, 10)).verdict == "proved"
    refuted = verify_within(BAND, values, Fraction(1, 5))
    assert refuted.verdict == "refuted" and refuted.to_dict()["counterexample"]["constants"]["k"] < 1.17
    limit, largest = 1 - math.log(2 / 0.625) / 1.4, verify_within(BAND, values, "max")
    assert largest.verdict == "proved" and 0.85 * limit < largest.extras["tolerance"] < limit


def test_the_default_method_is_the_one_that_checkpoints_of_format_1_name():
    spelling = checkpoint.described(METHODS["default"])
    assert hashlib.sha256(spelling.encode()).hexdigest().startswith("652f29126849964e")


def test_a_released_checkpoint_of_a_traced_function_resumes_and_is_proved_again(tmp_path, caplog):
    """0.1.0 wrote its record as a string, and knew a function by a spelling that is gone."""
    solve(BAND, out=tmp_path)
    arrays = dict(np.load(path := tmp_path / "checkpoint.npz"))
    record = json.loads(arrays["record"].tobytes()) | {"identity": "gone"}
    np.savez(path, **arrays | {"record": np.array(json.dumps(record))})
    released = path.read_bytes()
    traced = DECAY | {"spec": BAND.document["spec"], "dynamics": lambda t, x, p: -p["k"] * x}
    more = {"parameters": {"k": [0.1, 10], "c": [0, 1]}}, {"spec": {"a": "x > 0", "b": "x < 3"}}
    more += ({"parameters": {"k": [5, 10]}},)
    for other in DECAY | {"spec": traced["spec"]}, *(traced | changes for changes in more):
        with pytest.raises(InputError, match="another problem"):
            solve(synth.Problem(**other), out=tmp_path)

    lines = []
    assert solve(synth.Problem(**traced), out=tmp_path, progress=lines.append).verdict == "proved"
    assert not any("candidates" in line for line in lines) and "from stlsynth 0.1" in caplog.text
    assert (tmp_path / "checkpoint.old1.npz").read_bytes() == released
    path.write_bytes(released)
    assert solve(synth.Problem(**traced | {"spec": "x > 5"}), out=tmp_path).verdict == "unknown"


def test_an_unknown_method_is_refused():
    with pytest.raises(InputError, match="Did you mean 'paper'"):
        solve(BAND, method="papers")


def test_a_released_checkpoint_resumes_where_a_definition_replaces_a_quantity_of_the_model(tmp_path):
    """0.1.0 wrote the start of x out as 2, and it now follows the definition."""
    pytest.importorskip("antimony")
    (model := tmp_path / "decay.ant").write_text("x' = -k*x; x = r; r := 2 + time; k = 1")
    sections = {key: BAND.document[key] for key in ("horizon", "parameters", "spec")}
    problem = synth.Problem(model=model, definitions={"r": "1 + t"}, **sections)
    solve(problem, out=(out := tmp_path / "run"))
    arrays = dict(np.load(path := out / "checkpoint.npz"))
    record = json.loads(arrays["record"].tobytes()) | {"identity": "gone"}
    np.savez(path, **arrays | {"record": np.array(json.dumps(record))})
    (out / ".stlsynth.json").unlink()
    stale = json.loads((out / "result.json").read_text()) | {"robustness": [9, 9]}
    (out / "result.json").write_text(json.dumps(stale))
    lines = []
    assert solve(problem, out=out, progress=lines.append).verdict == "proved"
    assert json.loads((out / "result.old1.json").read_text()) == stale
    assert json.loads((out / "result.json").read_text())["robustness"][1] < 1
    assert not any("candidates" in line for line in lines) and (out / "checkpoint.old1.npz").exists()
