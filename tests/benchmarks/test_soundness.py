"""A slice of the soundness campaign, and that its reference is right and notices a wrong answer."""

import importlib
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import synth
from stlset.outcome import Verdict


@pytest.fixture
def campaign(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("soundness")


@pytest.mark.parametrize(
    "family, count", [("pushed_doses", 2), ("folded", 4), ("cubic", 6), ("ball", 2), ("dosed_for_ever", 1)]
)
def test_no_verdict_or_bound_is_wrong(family, count, campaign):
    rows = [campaign.examine(f"{family}/{i}", seed=0, seconds=2) for i in range(count)]
    assert [row for row in rows if row["faults"]] == []
    assert f"| all | {count} |" in campaign.summary(rows)


def test_wrong_answers_are_noticed(campaign):
    for i in range(4):
        case, least, error, _ = campaign.draw(f"cubic/{i}", 0)
        right = synth.verify(synth.Problem(**case.sections()), gap=math.inf).outcome
        wrong = [
            replace(right, verdict=Verdict.REFUTED if least > 0 else Verdict.PROVED),
            replace(right, robustness=(least + 2 * error, math.inf)),
            replace(right, robustness=(-math.inf, least - 0.01)),
        ]
        assert not campaign.faults(case, right, least, error)
        assert all(campaign.faults(case, outcome, least, error) for outcome in wrong)


def drawn(campaign, family, seed=0):
    """A case, a run of it, and that run's times and states."""
    reference, rng = campaign.reference, np.random.default_rng(seed)
    case = campaign.draw_system(family, rng)
    run = reference.run_at(case, rng.random(8))
    states = reference.simulate(case, [run], reference.FINE, reference.FINE_STEPS)[0][:-1, 0]
    return case, run, np.linspace(0, case.end / 10, states.shape[1]), states


def test_closed_forms_solve_their_equations(campaign):
    for family in filter(lambda family: family.solution, campaign.FAMILIES.values()):
        exact, integrated = (drawn(campaign, each)[3] for each in (family, replace(family, solution=None)))
        assert abs(exact - integrated).max() < 1e-8


def test_a_disturbed_run_is_scipys(campaign):
    case, run, times, states = drawn(campaign, campaign.FAMILIES["pushed_pendulum"])
    known = case.values | run.values

    def rates(t, state):
        push = run.levels[np.searchsorted(run.times, t, side="right") - 1]
        return state[1], -3 * known["a"] * np.sin(state[0]) - known["b"] * state[1] + push

    solved = solve_ivp(rates, (0, 4), [known["x"], known["y"]], t_eval=times[::100], rtol=1e-11, atol=1e-12)
    assert abs(solved.y - states[:, ::100]).max() < 1e-7


def test_a_ball_bounces_where_it_should(campaign):
    case, run, times, (height, _) = drawn(campaign, campaign.FAMILIES["ball"])
    a, b, y = (case.values[key] for key in "aby")
    speed = math.sqrt(y**2 + 4 * a * run.values["x"])
    since, rebound = times - (y + speed) / (2 * a), (0.8 + b / 10) * speed
    flying = (since > 0) & (since < rebound / a)
    assert flying.any() and abs(height - since * (rebound - a * since))[flying].max() < 1e-9


@pytest.mark.parametrize("start, end", [(0, 1), (0, 7), (2, 2), (3, 9), (1, 6)])
def test_the_reference_follows_the_definitions(start, end, campaign):
    node = importlib.import_module("soundness_cases").Node
    p, q = np.random.default_rng(end).normal(size=(2, campaign.END + 1))
    operands = node(">=", quantity="p"), node(">=", quantity="q")

    def before(t):
        return range(max(t - end, 0), t - start + 1)

    definitions = {
        "always": lambda t: p[t + start : t + end + 1].min(),
        "eventually": lambda t: p[t + start : t + end + 1].max(),
        "until": lambda t: max(min(q[s], p[t : s + 1].min()) for s in range(t + start, t + end + 1)),
        "historically": lambda t: min(p[before(t)], default=1e300),
        "once": lambda t: max(p[before(t)], default=-1e300),
        "since": lambda t: max((min(q[s], p[s : t + 1].min()) for s in before(t)), default=-1e300),
    }
    for op, definition in definitions.items():
        formula = node(op, operands[: 1 + (op in ("until", "since"))], (start, end))
        found = campaign.reference.robustness(formula, {"p": p[None], "q": q[None]}.get, 1)
        assert found[0, :30].tolist() == [definition(t) for t in range(30)]
