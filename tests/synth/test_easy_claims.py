"""Claims that rounding or a formal pole once left open, each beside a false one that must not be proved."""

import math
from fractions import Fraction

import mpmath
import pytest

import synth
from reach.arithmetic.interval import Interval, enclose
from reach.expression import expression, name
from reach.expression.poles import TAIL, coth_with_tail, without_poles
from synth import certificates


def verify(dynamics, initial, formula, horizon=3, **sections):
    problem = synth.Problem(
        horizon=horizon, dynamics=dynamics, initial=initial, spec={"a": formula}, **sections
    )
    return synth.verify(problem, gap=math.inf)


DECAY, SWING = {"x": "-x"}, {"x": "v", "v": "-sin(x) - v"}
SIR = {"s": "-3*s*i", "i": "3*s*i - i", "r": "i"}, {"s": "0.9", "i": "0.1", "r": 0}
STEP = {"inputs": {"u": {"times": [0, Fraction(3, 10)], "values": [0, "d"]}}, "constants": {"d": (1, 2)}}


@pytest.mark.parametrize(
    ("dynamics", "initial", "formula", "sections"),
    [
        (DECAY, {"x": (-1, 1)}, "always (abs(x) <= 1)", {}),
        (DECAY, {"x": "0.3"}, "not eventually (x > 0.3)", {}),
        ({"x": "x*(1 - x)"}, {"x": (0, 1)}, "always (x <= 1)", {}),
        ({"x": "20*(1 - x)"}, {"x": 0}, "always (x <= 1)", {}),
        ({"x": "w*(1 - x) - x"}, {"x": (0, 1)}, "always (x <= 1)", {"disturbances": {"w": (0, 9)}}),
        (SWING, {"x": 1, "v": 0}, "always (x <= 1)", {}),
        ({"x": "v", "v": "-x"}, {"x": "0.6", "v": "0.8"}, "always (x^2 + v^2 <= 1)", {}),
        ({"x": "x*(1 - y)", "y": "y*(x - 1)"}, {"x": 1, "y": 1}, "always (x <= 1)", {}),
        ({"x": "v", "v": "x - 0.3"}, {"x": "0.3", "v": 0}, "always (x <= 2)", {"horizon": 1000}),
        (DECAY, {"x": 1}, "always (u <= 2)", STEP | {"horizon": math.inf}),
        ({"x": "t*x", "y": "-y"}, {"x": 0, "y": 1}, "always (x + y <= 1)", {}),
        (*SIR, "always (s + i + r <= 1 and s + i + r >= 1)", {}),
        (DECAY, {"x": 1}, "always (t <= 0.3)", {"horizon": Fraction(3, 10)}),
        (DECAY, {"x": 1}, "always (u > 0 -> t >= 0.3) and always (t < 0.3 -> u <= 0)", STEP),
        (DECAY, {"x": 1}, "always[0.3,3] (u >= d)", STEP),
        (DECAY, {"x": 1}, "always[0.3,3] (x <= where(t - 0.3, 1, 0))", {}),
        (DECAY, {"x": 1}, "always[0,0.3] (x <= where(0.3 - t, 2, 0))", {}),
    ],
)
def test_exact_margins_are_proved(dynamics, initial, formula, sections):
    assert verify(dynamics, initial, formula, **sections).verdict == "proved"


@pytest.mark.parametrize(
    ("dynamics", "initial", "formula", "sections"),
    [
        (DECAY, {"x": 1}, "always (x < 1)", {}),
        (DECAY, {"x": "1 + 1e-30"}, "always (x <= 1)", {}),
        ({"x": "1e-30"}, {"x": 1}, "always (x <= 1)", {}),
        ({"x": "v", "v": "1e-30"}, {"x": 1, "v": 0}, "always (x <= 1)", {}),
        ({"x": "v", "v": "1"}, {"x": 1, "v": -1}, "always (x <= 1)", {}),
        ({"x": "sqrt(abs(x - 1))"}, {"x": 1}, "always (x <= 1)", {}),
        ({"x": "0"}, {"x": 1}, "always (x <= 1)", {"events": [{"at": [1], "set": {"x": "x + 1e-30"}}]}),
        ({"x": "-x^2"}, {"x": -1}, "always (x <= -1)", {}),
        ({"x": "-x/tanh(x + z)", "z": "-z"}, {"x": 1, "z": 0}, "always (x >= 0)", {}),
        ({"x": "-x^2"}, {"x": -1}, "always (t <= 3 + 0*x)", {}),
        (DECAY, {"x": 1}, "always (t < 3)", {}),
        (DECAY, {"x": 1}, "always (x <= where(t - 1e290, -1, 2))", {"horizon": math.inf}),
        ({"x": "-x/(1e290 - t)^2"}, {"x": 1}, "always (x >= 0)", {"horizon": math.inf}),
        (DECAY, {"x": 1}, "always (u <= 1.5)", STEP | {"horizon": math.inf}),
        (DECAY, {"x": 1}, "always (u > 0 -> t > 0.3)", STEP),
        (DECAY, {"x": 1}, "always[0,0.3] (x <= where(t - 0.3, 0, 2))", {}),
    ],
)
def test_their_false_neighbours_are_not(dynamics, initial, formula, sections, monkeypatch):
    monkeypatch.setattr("stlset.search.prover.BUDGET", 0.1)
    assert verify(dynamics, initial, formula, **sections).verdict != "proved"


@pytest.mark.parametrize("outflow", ["sqrt(max(x, 0))", "max(0, x)^0.5"])
def test_a_tank_may_run_dry(outflow):
    sections = {"horizon": 20, "disturbances": {"feed": (0, 1)}}
    result = verify(
        {"x": f"feed - {outflow}"}, {"x": (0, "0.25")}, "always (x >= 0) and always (x <= 1.1)", **sections
    )
    assert result.verdict == "proved"
    assert verify({"x": f"feed - {outflow}"}, {"x": 0}, "always (x <= 0.9)", **sections).verdict == "refuted"


def test_tanks_may_level_out():
    dynamics = {"a": "q - sqrt(max(a - b, 0))/5", "b": "sqrt(max(a - b, 0))/5 - sqrt(max(b, 0))/5"}
    sections = {"horizon": 30, "disturbances": {"q": (0, 0.1)}}
    assert (
        verify(dynamics, {"a": (1, 1.1), "b": 0}, "always (a <= 1.5 and b <= 1)", **sections).verdict
        == "proved"
    )


POLES = {
    "0.1*(x + 40)/(1 - exp(-(x + 40)/10))": (-40, 1),
    "3/(2*exp(x/k) - 2)*(-x)": (0, -6),
    "(0.5*x - 1)/(exp(2 - x) - 1)": (2, -0.5),
    "(1 - exp(-x*k))/x": (0, 4),
    "log(x/k)/(x - k)": (4, 0.25),
    "(k - x)/(log(k) - log(x))": (4, 4),
    "log(1 + x)/x": (0, 1),
    "x/tanh(k*x)": (0, 0.25),
}


@pytest.mark.parametrize("text", POLES)
def test_a_removable_pole_has_its_limit_and_keeps_its_other_values(text):
    pole, limit = POLES[text]
    tail = name("tail")
    (smooth,) = without_poles([expression(text)], lambda v: coth_with_tail(v, tail))

    def at(root, x):
        return enclose(
            [root], {name("x"): Interval.of(x), name("k"): Interval.of(4), tail: Interval.of(0, TAIL)}
        )[0]

    assert limit in at(smooth, pole) and at(smooth, pole).hi - at(smooth, pole).lo < 1e-11
    for x in pole - 0.5, pole + 1, pole + 4:
        plain, found = at(expression(text), x), at(smooth, x)
        assert found.lo <= plain.hi and plain.lo <= found.hi < found.lo + 1e-8 * abs(found.lo)


@pytest.mark.parametrize("v", [0, 1e-9, -3, 40, 500])
def test_the_continued_fraction_holds_far_from_the_pole(v):
    (found,) = enclose([coth_with_tail(expression(v), name("tail"))], {name("tail"): Interval.of(0, TAIL)})
    with mpmath.workdps(40):
        assert found.lo <= (v * mpmath.coth(v) if v else 1) <= found.hi


@pytest.mark.parametrize(
    "text",
    [
        "(x + 40.000001)/(exp(x + 40) - 1)",
        "x/(exp(x) - 2)",
        "x/(exp(x) + 1)",
        "x*(exp(x) - 1)",
        "log(x)/(x - 2)",
    ],
)
def test_other_quotients_stay(text):
    assert without_poles([expression(text)]) == [expression(text)]


def test_a_run_may_start_on_a_removable_pole_and_cross_another():
    dynamics = {"x": "1", "y": "x/(1 - exp(-x)) - (x - 1)/(exp(x - 1) - 1)"}
    exact = float(mpmath.quad(lambda x: x / (1 - mpmath.exp(-x)) - (x - 1) / mpmath.expm1(x - 1), [0, 1, 3]))
    problem = synth.Problem(
        horizon=3, dynamics=dynamics, initial={"x": 0, "y": 0}, spec={"a": "always[3,3] (y >= 1)"}
    )
    lo, hi = synth.verify(problem, gap=1e-4).robustness
    assert lo <= exact - 1 <= hi < lo + 4e-4
    assert synth.simulate(problem)["y"][-1] == pytest.approx(exact, rel=1e-7)


@pytest.mark.parametrize("section", ["disturbances", "constants"])
@pytest.mark.parametrize(("limit", "verdict"), [(0.4, "infeasible"), (0.6, "unknown")])
def test_each_parameter_may_fail_under_its_own_run(section, limit, verdict, tmp_path):
    from stlset.proving import prove_infeasible

    sections = {
        "parameters": {"k": (-2, 3)},
        section: {"w": (-0.5, 0.5)},
        "spec": {"a": f"always (abs(x) <= {limit})"},
    }
    problem = synth.Problem(horizon=1, dynamics={"x": "k + w"}, initial={"x": 0}, **sections)
    outcome = prove_infeasible(problem.claims, problem.parameters)
    assert outcome.verdict == verdict and outcome.robustness[1] >= limit - 0.5
    if verdict == "infeasible":
        certificates.save(synth.Result(outcome, {}, problem), tmp_path / "proof.json")
        assert synth.check(tmp_path / "proof.json").verdict == verdict


def test_a_set_whose_switching_times_are_lost_leaves_work_for_a_counterexample():
    rates = {"x": "y", "y": "max(-1, min(1, -3*x - 2*y))"}
    problem = synth.Problem(
        horizon=2,
        initial={"x": [0.65, 0.9], "y": 0.6},
        dynamics=rates,
        modes={"low": {}, "high": {}},
        start_mode="low",
        events=[
            {"from": "low", "to": "high", "when": "x >= 0.83"},
            {"from": "high", "to": "low", "when": "x <= 0.73"},
        ],
        spec="always (x <= 1.07)",
    )
    result = synth.verify(problem, gap=math.inf)
    assert result.verdict == "refuted" and result.robustness[0] <= -0.01 <= result.robustness[1] + 1e-12
    assert result.outcome.work < 1
