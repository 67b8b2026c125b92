"""Simulation must object to false bounds, and never to true ones, even where it is fooled."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given

import reach
import stlset
import synth
from reach.deadline import Deadline
from reach.expression import TIME, name
from reach.model.ensemble import Ensemble, Run
from reach.model.system import System
from stlset.claim import Claim
from stlset.core import plan
from stlset.crosscheck import Contradiction, cross_checked, cross_checked_infeasible
from stlset.outcome import Counterexample, Outcome, Verdict
from stlset.search import prover
from stlset.traces.sliced import SlicedRun
from synth import certificates, cli
from tests.stlset.strategies import formulas, predicates, seeded

PULSE = "1e5*exp(-((t - 0.33371)/1e-5)^2)"  # which adds sqrt(pi)


def claims(spec, dynamics, initial, horizon=1, **sections):
    return synth.Problem(horizon=horizon, initial=initial, dynamics=dynamics, spec=spec, **sections).claims


def proved(lower, upper=math.inf, **fields):
    return Outcome(Verdict.PROVED, (lower, upper), {"spec": (lower, upper)}, **fields)


RAMP = {"x": 1}, {"x": 0}
TRUE_MARGINS = [
    (claims("always (x <= 3)", {"x": "x"}, {"x": [0.5, 1]}), 3 - math.e),
    (claims("always[0,2] (x <= 3)", *RAMP), 1),
    (claims("always[0,2] (x <= 3)", *RAMP, after_horizon="hold"), 2),
    (claims("x <= 1", *RAMP), 1),
    (claims("(x <= 1) until[0.2,1] (x >= 0.5)", *RAMP), 0.25),
    (claims("eventually[0.3,0.3] (rate(x) + x >= at(x, 1))", *RAMP), 0.3),
    (claims("always (x <= 2)", {"x": "w"}, {"x": 0}, disturbances={"w": [0, 1]}), 1),
    (claims("always (x <= 1)", *RAMP, events=[{"every": 0.25, "set": {"x": 0}}]), 0.75),
    (claims("always (x <= 4)", *RAMP, prepare={"duration": 2}), 1),
]


@pytest.mark.parametrize(("claimed", "margin"), TRUE_MARGINS)
def test_a_true_bound_passes_and_one_that_is_two_percent_better_does_not(claimed, margin, monkeypatch):
    monkeypatch.setattr("stlset.crosscheck.MORE_SECONDS", 60)
    assert cross_checked(claimed, proved(margin)) == proved(margin)
    with pytest.raises(Contradiction, match="margin of 'spec'"):
        cross_checked(claimed, proved(1.02 * margin))


@pytest.mark.parametrize(
    ("claimed", "margin"),
    [
        (claims("eventually (x >= 1)", {"x": PULSE}, {"x": 0}), 0.77),
        (claims("eventually (y >= 1)", {"x": f"1e-9*{PULSE}", "y": "2e9*x"}, {"x": 0, "y": 0}), 1.3),
        (claims("x >= 1", {"x": PULSE.replace("t -", "t +")}, {"x": 0}, prepare={"duration": 1}), 0.77),
        (claims("eventually (exp(-((x - 0.73051)/1e-7)^2) >= 0.5)", *RAMP), 0.5),
        (claims("eventually (y >= 0.2)", {"x": "-1e7*x", "y": "1e7*(x - y)"}, {"x": 1, "y": 0}), 0.16),
        (claims("eventually (1e17*(x - 1) >= 0.5)", {"x": "1e-17"}, {"x": 1}), 0.5),
        (claims("always[20,20] (x >= 1.5)", {"x": "(t - 10)*(x - 1)"}, {"x": 2}, horizon=20), 0.5),
        (
            claims(
                "always (x <= 0.1 or x >= 0.9)", {"x": 0}, {"x": 0}, events=[{"at": 0.3, "set": {"x": 1}}]
            ),
            0.1,
        ),
        (
            claims(
                "eventually (u >= 1)",
                *RAMP,
                inputs={"u": {"times": [0, 0.3001, 0.300101], "values": [0, 2, 0]}},
            ),
            1,
        ),
    ],
    ids=["pulse", "magnified", "prepared", "spike", "transient", "rounding", "underflow", "jump", "input"],
)
def test_what_fools_a_simulation_contradicts_nothing(claimed, margin):
    assert cross_checked(claimed, proved(margin)).verdict == "proved"


def test_a_counterexample_that_passes_is_a_contradiction():
    claimed = claims("always (x <= 1.5)", {"x": 1}, {"x": [0, 1]})

    def refuted(start):
        example = Counterexample(None, "spec", Run({"x": Fraction(start)}))
        return Outcome(Verdict.REFUTED, (-0.5, -0.1), {"spec": (-0.5, -0.1)}, counterexample=example)

    assert cross_checked(claimed, refuted(1)).verdict == "refuted"
    with pytest.raises(Contradiction, match=r"x = 0\.25"):
        cross_checked(claimed, refuted("1/4"))


def test_parameters_that_work_contradict_infeasible():
    def checked(spec):
        problem = synth.Problem(
            horizon=1, initial={"x": 0}, dynamics={"x": "k"}, parameters={"k": [0, 2]}, spec=spec
        )
        outcome = Outcome(Verdict.INFEASIBLE, (-math.inf, -0.1), {})
        return cross_checked_infeasible(problem.claims, problem.parameters, outcome)

    assert checked({"a": "always (x <= 0.5)", "b": "eventually (x >= 1.5)"}).verdict == "infeasible"
    with pytest.raises(Contradiction, match="k = 1"):
        checked({"a": "always (x <= 1.5)", "b": "eventually (x >= 0.5)"})


@seeded(60)
@given(formulas(predicates(("x", "y", "x - y")), depth=3))
def test_sliced_bounds_hold_the_monitors_value_closely(formula):
    ensemble = Ensemble(System({"x": 0, "y": 0}), {"x": 0, "y": 0})
    claim, knots = Claim(ensemble, {"r": formula}, Fraction(4), hold=True), np.linspace(0, 4, 5)
    trace = {"x": [0, 2, -1, 1, 0.5], "y": [1, -1, 0, 2, -2]}
    edges = np.linspace(0, float(claim.last_read), 1001)
    times = np.union1d(edges, knots[knots < edges[-1]]) if edges[-1] else edges
    boxes = {TIME: (times[:-1], times[1:])}
    for key, column in trace.items():
        values = np.interp(times, knots, column)
        boxes[name(key)] = np.minimum(values[:-1], values[1:]), np.maximum(values[:-1], values[1:])
    lo, hi = SlicedRun(claim, ensemble, edges, times, boxes).robustness("r")
    truth = stlset.monitor(formula, knots, trace, hold=True).robustness
    assert lo - 1e-9 <= truth[1] and truth[0] <= hi + 1e-9 and hi - lo <= 0.3


@pytest.mark.parametrize(
    ("rate", "start", "window", "verdict"),
    [
        ("y^2", 1, "[3,5]", "unknown"),
        ("y^2", [0, 0.3], "[3,5]", "unknown"),
        ("log(1 - t)", 0, "[3,5]", "unknown"),
        ("y^2", 1, "[0,0.5]", "proved"),
        ("-y", [0, 1], "[3,5]", "proved"),
    ],
)
def test_states_that_are_left_out_must_last_as_long_as_the_requirements(rate, start, window, verdict):
    claimed = claims(f"eventually{window} (x <= 0.7)", {"x": "-x", "y": rate}, {"x": 1, "y": start}, 5)
    outcome = cross_checked(claimed, proved(0.05, left_out=["y"]))
    assert outcome.verdict == verdict
    assert verdict == "proved" or "whole model fails" in outcome.reason


def test_a_proof_that_ends_at_the_deadline_keeps_its_verdict(monkeypatch):
    claimed = claims("always (x <= 2)", {"x": "-x", "y": "-y"}, {"x": 1, "y": 1})
    monkeypatch.setattr("stlset.crosscheck.GRACE", 60)
    assert cross_checked(claimed, proved(1, left_out=["y"]), Deadline(0)).verdict == "proved"
    monkeypatch.setattr("stlset.crosscheck.GRACE", 0)
    assert "time limit" in cross_checked(claimed, proved(1, left_out=["y"]), Deadline(0)).reason


DECAY = {"horizon": 1, "initial": {"x": 1}, "spec": "always (x <= 2)"}
WITH_RATE = DECAY | {"dynamics": {"x": "-k*x"}, "parameters": {"k": [1, 2]}}


def test_the_headline_names_what_is_not_covered():
    problem = synth.Problem(**DECAY | {"initial": {"x": 1, "y": 1}, "dynamics": {"x": "-x", "y": "-y"}})
    headline = str(synth.verify(problem)).splitlines()[0]
    assert headline.startswith("proved") and headline.endswith("depends on them: y.")


@pytest.fixture
def too_hopeful(monkeypatch):
    """A fault that raises every bound by 1."""
    conclude = plan.conclude

    def raised(cases):
        outcome = conclude(cases)
        bounds = {label: (lo + 1, hi + 1) for label, (lo, hi) in outcome.requirements.items()}
        return replace(outcome, requirements=bounds, robustness=min(bounds.values()))

    monkeypatch.setattr(plan, "conclude", raised)


@pytest.mark.parametrize(
    "route",
    [
        lambda: synth.verify(synth.Problem(**WITH_RATE), {"k": 1}),
        lambda: synth.verify(synth.Problem(**WITH_RATE), {"k": 1}, tolerance="5%"),
        lambda: synth.solve(synth.Problem(**WITH_RATE), start_from={"k": 1}),
        lambda: stlset.check("always (x <= 2)", reach.flowpipe(System({"x": "-x"}), {"x": 1}, horizon=1)),
    ],
    ids=["verify", "tolerance", "solve", "flowpipe"],
)
def test_a_faulty_prover_gives_no_verdict(route, too_hopeful):
    with pytest.raises(Contradiction):
        route()


def test_a_faulty_check_exits_with_4(too_hopeful, tmp_path, capsys):
    problem = synth.Problem(**DECAY, dynamics={"x": "-x"})
    certificates.save(synth.Result(prover.prove(problem.claims), {}, problem), tmp_path / "proof.json")
    assert cli.run(["check", str(tmp_path / "proof.json")]) == 4
    printed = capsys.readouterr()
    assert "proved" not in printed.out and "a simulation of a run puts it in" in printed.err


@pytest.mark.parametrize("spec, verdict", [("always (t <= 2)", "proved"), ("always (k >= 2)", "refuted")])
def test_a_claim_that_reads_no_state_gets_its_verdict(spec, verdict):
    assert stlset.prove(claims(spec, *RAMP, constants={"k": 1})).verdict == verdict
