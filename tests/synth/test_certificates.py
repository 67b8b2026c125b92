"""A certificate holds as saved, and a changed one fails unless what it then states is true."""

import copy
import json
import math
import random
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import pytest

import synth
from stlset.search.infeasible import prove_infeasible
from synth import certificates, cli

STORED = Path(__file__).parent / "certificates"
# Each run crosses the strip at a time of its own, so the proof needs several cells.
STRIP = {
    "horizon": 2,
    "initial": {"x": ["0.5", 2]},
    "parameters": {"k": ["0.1", 2]},
    "dynamics": {"x": "-k*x"},
    "spec": {"passes": "eventually (0.4 <= x <= 0.45)", "positive": "always (x > 0)"},
}


def stored(name):
    return json.loads((STORED / f"{name}.json").read_text())


@pytest.fixture
def check(tmp_path):
    def checked(record, **options):
        (tmp_path / "proof.json").write_text(json.dumps(record))
        return synth.check(tmp_path / "proof.json", **options)

    return checked


def changed(record, path, value):
    record = part = copy.deepcopy(record)
    *route, last = (int(key) if key.isdigit() else key for key in path.split("."))
    for key in route:
        part = part[key]
    part[last] = value
    return record


def infeasible():
    problem = synth.Problem(
        **STRIP | {"spec": {"slow": "always (x >= 0.3)", "fast": "eventually (x <= 0.5)"}}
    )
    return synth.Result(prove_infeasible(problem.claims, problem.parameters), {"k": Fraction(1)}, problem)


def discovered():
    network = {"rates": [0.1, 2], "self_edges": False}
    return synth.discover(
        synth.Problem(horizon=2, initial={"x": 1}, network=network, spec="always[2,2] (x <= 0.4)")
    )


def verified(k, tolerance=None, **sections):
    return synth.verify(synth.Problem(**STRIP | sections), {"k": k}, gap=math.inf, tolerance=tolerance)


@pytest.mark.parametrize(
    "verdict, make",
    [
        ("proved", lambda: verified(1)),
        ("refuted", lambda: verified("1/3")),
        ("refuted", lambda: verified(1, scenarios={"slow": {"constants": {"k": "k/2"}}})),
        ("proved", lambda: verified(1, "10%", spec="eventually (x <= 0.34)")),
        ("refuted", lambda: verified(1, "20%", spec="eventually (x <= 0.34)")),
        ("proved", lambda: verified(1, "10%", spec="always[0,k] (x >= 0.18)", dynamics={"x": "-x"})),
        ("proved", lambda: verified(1, initial={"x": [0, 1]}, spec="always (x >= 0)")),
        ("proved", lambda: verified(1, observations={"time": [1], "x": [0.5]})),
        ("infeasible", infeasible),
        ("proved", discovered),
    ],
)
def test_a_saved_proof_is_repeated(verdict, make, tmp_path):
    result = make()
    certificates.save(result, tmp_path / "proof.json")
    again = synth.check(tmp_path / "proof.json")
    assert result.verdict == again.verdict == verdict
    assert again.robustness == pytest.approx(result.robustness, rel=1e-3)
    assert again.requirements == {key: pytest.approx(x, rel=1e-3) for key, x in result.requirements.items()}
    assert again.counterexample == result.counterexample
    assert again.extras.get("tolerance") == result.extras.get("tolerance")
    assert again.parameters == ({} if verdict == "infeasible" else result.parameters)


@pytest.mark.parametrize(
    "name, verdict, truth",
    [
        ("proved", "proved", 0.025),
        ("refuted", "refuted", 0.45 - 2 / math.e),
        ("tolerance", "proved", 0.34 - 2 * math.exp(-1.8)),
        ("infeasible", "infeasible", -0.14),
    ],
)
def test_certificates_of_the_first_format_still_hold(name, verdict, truth):
    """These files are never saved again: every release must check them as they are."""
    result = synth.check(STORED / f"{name}.json")
    assert result.verdict == verdict
    assert result.robustness[0] <= truth <= result.robustness[1]


def test_the_first_formats_names_for_compared_and_prepared_ranges_still_hold():
    result = synth.check(STORED / "comparison.json")
    assert (result.verdict, list(result.requirements)) == ("proved", ["lower", "fast.low"])


def test_the_first_format_keeps_its_reading_of_an_unbracketed_operator(check, tmp_path):
    result = verified(1, spec={"r": "(always (x <= 3)) and x >= 0.4"})
    certificates.save(result, tmp_path / "proof.json")
    record = json.loads((tmp_path / "proof.json").read_text())
    assert (record["format"], check(record).verdict) == (2, "proved")
    terse = changed(record, "problem.spec.r", "always (x <= 3) and x >= 0.4")
    assert check(terse | {"format": 1}).robustness == result.robustness
    assert result.problem.identity["spec"] == terse["problem"]["spec"]
    with pytest.raises(synth.InputError, match="parentheses"):
        check(terse)


@pytest.mark.parametrize(
    "name, path, value",
    [
        ("proved", "parameters.k", 0.7),
        ("proved", "problem.initial.x", ["0.3", 2]),
        ("proved", "problem.initial.x", ["0.5", 4]),
        ("proved", "problem.dynamics.x", "-k*x/2"),
        ("proved", "problem.spec.positive", "always (x > 0.07)"),
        ("proved", "problem.spec.added", "always (x <= 1.99)"),
        ("proved", "robustness.0", 0.0251),
        ("proved", "robustness.1", 0.0249),
        ("proved", "requirements.positive.0", 0.07),
        ("proved", "requirements.invented", [1, 2]),
        ("proved", "verdict", "refuted"),
        ("proved", "plan.claims.0.cells", [{"attempts": []}]),
        ("refuted", "verdict", "proved"),
        ("refuted", "parameters.k", 1),
        ("refuted", "plan.claims.0.runs", []),
        ("tolerance", "tolerance", 0.2),
        ("infeasible", "problem.spec.slow", "always (x >= 0.1)"),
        ("infeasible", "robustness.1", -0.15),
    ],
)
def test_a_false_statement_is_not_confirmed(name, path, value, check):
    result = check(changed(stored(name), path, value))
    assert result.verdict == "unknown"
    assert result.reason.startswith("The certificate does not hold")


def test_a_change_that_stays_true_is_proved_afresh(check):
    result = check(changed(stored("tolerance"), "robustness", [0, 1]))
    assert result.verdict == "proved"
    assert result.robustness == check(stored("tolerance")).robustness


@pytest.mark.parametrize("name", ["proved", "infeasible"])
def test_no_cell_can_be_dropped(name, check):
    record = stored(name)
    path = "plan.boxes" if name == "infeasible" else "plan.claims.0.cells"
    cells = record["plan"].get("boxes") or record["plan"]["claims"][0]["cells"]
    assert len(cells) > 2
    for i in range(len(cells)):
        with pytest.raises(synth.InputError, match=r"do not cover|more cells than|cannot be cut"):
            check(changed(record, path, cells[:i] + cells[i + 1 :]))


@pytest.mark.parametrize(
    "name, path, value, words",
    [
        ("proved", "kind", "result", "not a certificate"),
        ("proved", "format", 3, "newer stlsynth"),
        ("proved", "verdict", "unknown", "'verdict' is missing or damaged"),
        ("proved", "edges", ["a -> b"], "cannot be checked"),
        ("proved", "robustness", [math.nan, 1], "pairs of numbers"),
        ("proved", "tolerance", -1, "tolerance"),
        ("proved", "parameters", {}, "No value is given for k"),
        ("proved", "problem.Model", "cell.xml", "names a model file"),
        ("proved", "problem.spec", {}, "no requirement"),
        ("proved", "problem.scenarios", {"slow": {"constants": {"k": 0}}}, "one part for each scenario"),
        ("proved", "attempts", [], "list of attempts"),
        ("proved", "attempts.0.settings.degree", 10**6, "not valid settings"),
        ("proved", "attempts.0.settings.order", 10**6, "not valid settings"),
        ("proved", "attempts.0.settings.max_work", 1e30, "at most 10,000"),
        ("proved", "attempts.0.settings.max_work", math.nan, "not valid settings"),
        ("proved", "attempts.0.pieces", 10**9, "not valid settings"),
        ("proved", "plan.claims.0.cells.0.cut", ["x", [3, 1]], "cannot be cut"),
        ("proved", "plan.claims.0.cells.0.cut", ["x", ["1e999999999"]], "wrong form"),
        ("proved", "plan.claims.0.cells", [{"cut": ["x", [1, 2]]}] * 3000, "more than 2,000 cuts"),
        ("refuted", "plan.claims.0.runs.0.values.x", [3, 1], "leaves the ranges"),
        ("infeasible", "parameters", {"k": 1}, "has none"),
    ],
)
def test_a_damaged_file_is_refused(name, path, value, words, check):
    with pytest.raises(synth.InputError, match=f"proof.json.*{words}"):
        check(changed(stored(name), path, value))


def test_huge_polynomials_are_refused(check):
    constants = {f"c{i}": [0, 1] for i in range(40)}
    record = changed(stored("refuted"), "problem.constants", constants)
    record["problem"]["dynamics"]["x"] = "+".join(constants)
    record["attempts"][0]["settings"]["degree"] = 8
    with pytest.raises(synth.InputError, match="degree 8 in 41 ranges"):
        check(record)


def paths(part, route=""):
    for key, value in part.items() if isinstance(part, dict) else enumerate(part):
        yield f"{route}{key}"
        if isinstance(value, dict | list):
            yield from paths(value, f"{route}{key}.")


@pytest.mark.parametrize("name", ["refuted", "infeasible"])
def test_any_entry_of_the_wrong_kind_ends_in_a_refusal_or_a_verdict(name, check):
    record, rng, refused = stored(name), random.Random(0), 0
    for path in rng.sample(list(paths(record)), 60):
        try:
            result = check(changed(record, path, rng.choice([None, True, "x", [], {}, [[]], -1, 10**400])))
        except synth.InputError:
            refused += 1
        else:
            assert result.verdict in (name, "unknown")
    assert refused > 30


def test_a_time_limit_is_not_mistaken_for_a_fault_of_the_file(check):
    result = check(stored("proved"), time_limit=0)
    assert (result.verdict, result.reason[:14]) == ("unknown", "The time limit")


def test_nothing_is_saved_without_a_proof(tmp_path):
    result = synth.verify(synth.Problem(**STRIP), {"k": 1}, time_limit=0)
    with pytest.raises(synth.InputError, match="no proof"):
        certificates.save(result, tmp_path / "proof.json")
    assert not list(tmp_path.iterdir())


def test_exit_codes(tmp_path):
    problem, proof = tmp_path / "p.toml", tmp_path / "proof.json"
    problem.write_text(synth.Problem(**STRIP).to_toml())
    assert cli.run(["verify", str(problem), "--set", "k=1", "--gap", "inf", "--certificate", str(proof)]) == 0
    problem.unlink()
    assert cli.run(["check", str(proof)]) == 0
    proof.write_text(proof.read_text().replace('"k": 1}', '"k": 0.5}'))
    assert cli.run(["check", str(proof)]) == 3
    proof.write_text(proof.read_text()[:-20])
    assert cli.run(["check", str(proof)]) == 2


def test_checking_loads_no_search_or_training():
    script = f"import sys, synth; synth.check({str(STORED / 'tolerance.json')!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    barred = "optax", "reach.search.", "stlset.search", "synth.solving", "synth.training"
    assert [module for module in loaded.split() if module.startswith(barred)] == []
