"""A slice of the soundness campaign, and that its reference is right and notices a wrong answer."""

import importlib
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import synth
from stlset.outcome import Verdict
from stlset.search.prover import prove


@pytest.fixture
def campaign(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("soundness")


@pytest.mark.parametrize("family, count", [("pushed_doses", 2), ("folded", 4), ("cubic", 6)])
def test_no_verdict_or_bound_is_wrong(family, count, campaign):
    rows = [campaign.examine(f"{family}/{i}", seed=0, effort=0.005) for i in range(count)]
    assert [row for row in rows if row["faults"]] == []
    assert sum(row["verdict"] != "unknown" for row in rows) >= count / 2


def test_wrong_answers_are_noticed(campaign):
    for i in range(4):
        case, least, error, _ = campaign.draw(f"cubic/{i}", 0)
        right = prove(synth.Problem(**case.sections()).claims, gap=math.inf, effort=0.005)
        wrong = [
            replace(right, verdict=Verdict.REFUTED if least > 0 else Verdict.PROVED),
            replace(right, robustness=(least + 2 * error, math.inf)),
            replace(right, robustness=(-math.inf, least - 0.01)),
        ]
        assert all(campaign.faults(case, outcome, least, error) for outcome in wrong)


def test_closed_forms_solve_their_equations(campaign):
    reference, rng = campaign.reference, np.random.default_rng(0)
    for family in filter(lambda family: family.solution, campaign.FAMILIES.values()):
        case = campaign.draw_system(family, rng)
        run = reference.run_at(case, rng.random(2))
        integrated = reference.accurate(replace(case, family=replace(family, solution=None)), run)
        assert abs(reference.accurate(case, run) - integrated).max() < 1e-8


@pytest.mark.parametrize("start, end", [(0, 1), (0, 7), (2, 2), (3, 9), (1, 6)])
def test_the_reference_follows_the_definitions(start, end, campaign):
    node = importlib.import_module("soundness_cases").Node
    p, q = np.random.default_rng(end).normal(size=(2, campaign.END + 1, 1))
    operands = node(">=", quantity="p"), node(">=", quantity="q")
    definitions = {
        "always": lambda t: p[t + start : t + end + 1].min(),
        "eventually": lambda t: p[t + start : t + end + 1].max(),
        "until": lambda t: max(min(q[s, 0], p[t : s + 1].min()) for s in range(t + start, t + end + 1)),
    }
    for op, definition in definitions.items():
        formula = node(op, operands[: 1 + (op == "until")], (start, end))
        found = campaign.reference.robustness(formula, {"p": p, "q": q}.get)
        assert found[:30, 0].tolist() == [definition(t) for t in range(30)]
