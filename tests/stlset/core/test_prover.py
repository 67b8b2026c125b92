"""Verdicts on small problems with known answers."""

import math
from fractions import Fraction

import pytest
from pytest import approx

from reach import Event, InputError, Steps
from stlset import prove
from tests.stlset.core.claims import claim, line

WIND = {"w": (0, 1)}
PULSE = {"u": Steps([0, 1], [0, 1])}
SAMPLED = [Event({"u": "-22*x"}, every=Fraction(1, 10))]
FATE = "always[0,1] (x >= 0.1) or always[0,1] (x <= 0.5)"

KNOWN = {
    "each run in its own time": (claim("eventually[0,3] (1.9 <= x <= 2.1)", line(1), {"x": (0, 1)}, 3), 0.1),
    "split by fate": (claim(FATE, line(slope=-1), {"x": (-1, 1)}), (0.5 - 0.1 * math.e) / (1 + math.e)),
    "mixed premise": (
        claim("always[0,2] (x >= 1 -> eventually[0,1.2] x >= 2)", line(1), {"x": (0, 2)}, 2),
        0.1,
    ),
    "until needs its left": (claim("(x <= 1.5) until[1,3] (x >= 2)", line(1), {"x": (0, 0.1)}, 3), -0.25),
    "window past the horizon": (claim("always[0,8] (x <= 6)", line(1), {"x": (0, 1)}, 5), -3),
    "needle": (claim("always (exp(-((x - 0.3137)/0.001)^2) <= 0.5)", line(), {"x": (0, 1)}), -0.5),
    "spike between steps": (
        claim("always (exp(-((x - 0.73051)/0.0002)^2) <= 0.5)", line(1), {"x": (0, 0.01)}),
        -0.5,
    ),
    "worst start inside": (claim("always (x*(1 - x) <= 0.26)", line(), {"x": (0, 0.9)}), 0.01),
    "cosine across a period": (
        claim("always (z > -0.9)", {"z": "cos(a)"}, {"z": 0}, 1, {"a": (6, 9)}),
        0.9 + math.cos(9),
    ),
    "tangent past its pole": (claim("always (tan(x) >= 0)", line(), {"x": (2, 2.1)}), math.tan(2)),
    "straddle by disturbance": (
        claim("always (x <= 0.6 or x >= 0.4)", {"x": "w"}, {"x": 0}, disturbances=WIND),
        0.1,
    ),
    "worst disturbance": (claim("always (x <= 0.9)", {"x": "w"}, {"x": 0}, disturbances=WIND), -0.1),
    "saturation": (
        claim("always[3.5,4] (x <= 0.1)", {"x": "-max(-1, min(1, 2*x))"}, {"x": (1, 3)}, 4),
        0.1 - 0.5 * math.exp(-2),
    ),
    "slow sampling": (
        claim("always (abs(x) <= 2)", {"x": "u", "u": "0"}, {"x": (0.9, 1), "u": 0}, 1.05, events=SAMPLED),
        2 - 1.2**10,
    ),
    "prepared": (claim("always (x <= 3.5)", line(1), {"x": (0, 1)}, start=-2), -0.5),
}


@pytest.mark.parametrize("key", KNOWN)
def test_known_margins(key):
    problem, truth = KNOWN[key]
    outcome = prove([problem])
    lo, hi = outcome.robustness
    assert outcome.verdict == ("proved" if truth > 0 else "refuted")
    assert lo - 1e-15 <= truth <= hi + 1e-15 and hi - lo <= 0.11 * abs(hi)
    assert (outcome.counterexample is None) == (truth > 0)


TRAPS = {
    "below rounding": (claim("always (x <= 1)", line(1e-17), {"x": (0, 1)}), "proved"),
    "decimals": (claim("always (x + 0.2 > 0.3)", line(), {"x": (0.1, 1)}), "proved"),
    "blow-up": (claim("always (x >= 0.5)", line(square=1), {"x": (0.9, 1.1)}), "proved"),
    "hidden domain": (claim("always (sqrt(x)^2 <= 2)", line(), {"x": (-1, 1)}), "proved"),
    "hidden domain of a rate": (
        claim("always (rate(log(x)) <= 0)", line(slope=-1), {"x": (-2, -1)}),
        "proved",
    ),
    "strict at zero": (claim("always (x > 0)", line(slope=-1), {"x": (0, 1)}), "proved"),
    "on the edge": (claim("always (0.1 <= x <= 0.3)", line(), {"x": (0.1, 0.3)}), "refuted"),
}


@pytest.mark.parametrize("key", TRAPS)
def test_what_must_not_be_said(key):
    problem, wrong = TRAPS[key]
    outcome = prove([problem], effort=0.005)
    assert outcome.verdict != wrong
    assert (outcome.verdict == "unknown") == bool(outcome.reason)


DECIDED = {
    "never negative": (claim("always (x >= 0)", line(slope=-1), {"x": (0, 1)}), "proved"),
    "negated": (claim("not eventually (x < 0)", line(slope=-1), {"x": (0, 1)}), "proved"),
    "never positive": (claim("eventually (x > 0)", line(slope=-1), {"x": (-1, 0)}), "refuted"),
    "saturated": (claim("always (min(1, x) <= 1)", line(1), {"x": (0, 3)}), "proved"),
    "saturated at a decimal": (
        claim("always (abs(max(-0.3, min(0.3, x))) <= 0.3)", line(1), {"x": (-1, 1)}),
        "proved",
    ),
    "input off": (
        claim("always (u > 0 -> eventually[0,0.5] x >= 0.2)", {"x": "u"}, {"x": 0}, 2, inputs=PULSE),
        "proved",
    ),
    "input at its limit": (
        claim("always (u < 1 -> x <= 0.2)", {"x": "u"}, {"x": 0}, 2, inputs=PULSE),
        "proved",
    ),
    "input on": (claim("always[0,1] (u < 1)", {"x": "u"}, {"x": 0}, 2, inputs=PULSE), "refuted"),
    "broken before a blow-up": (claim("always (x <= 20)", line(square=1), {"x": (0.9, 1.1)}), "refuted"),
    "met before a blow-up": (claim("eventually (x >= 5)", line(square=1), {"x": (1, 1.1)}, 2), "proved"),
    "stiff": (claim("always[0.1,10] (abs(x - 1) <= 0.01)", line(1e6, -1e6), {"x": (0, 2)}, 10), "proved"),
}


@pytest.mark.parametrize("key", DECIDED)
def test_verdicts_at_zero_and_on_prefixes(key):
    problem, verdict = DECIDED[key]
    assert prove([problem], gap=math.inf).verdict == verdict


def test_a_counterexample_names_its_scenario_and_gives_every_range_a_value():
    spec, dynamics = {"low": "always (x <= 2.5)", "high": "always (x >= -1)"}, line(1) | {"idle": "idle^2"}
    fine = claim(spec, dynamics, {"x": (0, 1), "idle": (5, 6)})
    outcome = prove([fine, claim(spec, dynamics, {"x": (0, 2), "idle": (5, 6)}, scenario="wide")])
    found = outcome.counterexample
    assert (outcome.verdict, found.scenario, found.requirement) == ("refuted", "wide", "low")
    assert 1.5 < found.run.values["x"] <= 2 and 5 <= found.run.values["idle"] <= 6
    assert outcome.left_out == ["idle"]
    for label, truth in {"low": 0.5, "high": 1, "wide.low": -0.5, "wide.high": 1}.items():
        assert outcome.requirements[label][0] <= truth <= outcome.requirements[label][1]


def test_an_explanation_names_the_predicate_time_and_run():
    problem = claim(
        "always (x >= -5 and twice <= 7)", line(1), {"x": (0, 1)}, 3, definitions={"twice": "2*x"}
    )
    found = prove([problem]).explanations["spec"]
    assert (found.predicate, found.time, found.run.values) == ("twice <= 7", approx(3, abs=0.02), {"x": 1})
    assert [value for *_, value in found.truth["x >= -5"]] == [True]
    (_, end, first), (*_, second) = found.truth["twice <= 7"]
    assert (first, second) == (True, None) and 2.4 < end <= 2.5


@pytest.mark.parametrize(
    ("spec", "vacuous"),
    [
        ("x >= 1.5 -> always (x >= 9)", True),
        ("always (x >= 5 -> x >= 9)", True),
        ("always (x >= 1.5 -> x >= 1)", False),
    ],
)
def test_a_premise_that_is_never_true_is_pointed_out(spec, vacuous):
    outcome = prove([claim(spec, line(1), {"x": (0, 1)})])
    assert (
        outcome.verdict == "proved" and ["premise" in text for text in outcome.warnings] == [True] * vacuous
    )


def test_the_same_seed_gives_the_same_outcome():
    first, second = (prove([KNOWN["split by fate"][0]], seed=3) for _ in "12")
    assert first == second and len(first.plan["claims"][0]["cells"]) > 1


def test_a_claim_without_requirements_is_refused():
    with pytest.raises(InputError):
        prove([claim({}, line(), {"x": 0})])


def test_a_conservation_law_proves_a_bound_where_no_step_gets_through():
    dynamics = {"x": "1e9*(y - x)", "y": "1e9*(x - y)"}
    outcome = prove(
        [claim("always (x <= 4.5)", dynamics, {"x": (1, 2), "y": 2}, 1000)], effort=0.01, gap=math.inf
    )
    assert outcome.verdict == "proved" and outcome.robustness[0] >= 0.49


def test_a_sign_proves_nothing_of_runs_that_escape():
    assert (
        prove([claim("always (x >= -1)", line(square=1), {"x": (1, 2)}, 2)], effort=0.01).verdict == "unknown"
    )
