"""Repeating a plan gives the same proof, and no plan proves what is false."""

import copy
import json
import math
from fractions import Fraction
from functools import cache

import pytest

from reach import InputError
from reach.model.system import Range
from reach.search.pool import spread
from stlset import prove
from stlset.core.plan import repeat, repeat_infeasible
from reach.core.cells import Node
from stlset.search.infeasible import prove_infeasible
from tests.stlset.core.claims import claim, line

STRIP = "eventually[0,3] (1.9 <= x <= 2.1)"
CLAIMS = {
    "proved": claim(STRIP, line(1), {"x": (0, 1)}, 3),
    "refuted": claim(STRIP, line(1), {"x": (0, 2.5)}, 3),
}
GAIN = {"k": Range.of((0, 4))}


@cache
def proof(verdict):
    return prove([CLAIMS[verdict]])


def repeated(verdict, plan):
    return repeat([CLAIMS[verdict]], json.loads(json.dumps(plan)), spread, None)


@pytest.mark.parametrize("verdict", CLAIMS)
def test_a_plan_repeats_its_proof(verdict):
    first, again = proof(verdict), repeated(verdict, proof(verdict).plan)
    assert first.verdict == again.verdict == verdict
    assert (first.robustness, first.counterexample) == (again.robustness, again.counterexample)


def test_the_plan_of_another_claim_proves_nothing_false():
    assert repeated("refuted", proof("proved").plan).verdict == "unknown"


def test_every_cell_needs_its_own_proof():
    plan = proof("proved").plan
    leaves = [i for i, cell in enumerate(plan["claims"][0]["cells"]) if "cut" not in cell]
    for i in leaves[0], leaves[-1]:
        changed = copy.deepcopy(plan)
        for cell in changed["claims"][0]["cells"]:
            if "cut" in cell or cell is changed["claims"][0]["cells"][i]:
                cell["attempts"] = []
        assert repeated("proved", changed).verdict == "unknown"


def test_a_refutation_needs_a_run():
    plan = copy.deepcopy(proof("refuted").plan)
    plan["claims"][0]["runs"] = []
    assert repeated("refuted", plan).verdict == "unknown"


@pytest.mark.parametrize(
    "change",
    [
        lambda part: part["cells"].pop(),
        lambda part: part["cells"].append({"attempts": []}),
        lambda part: part["cells"][0].update(cut=["x", [2, 1]]),
        lambda part: part["runs"][0]["values"].update(x=[5, 2]),
        lambda part: part["runs"][0]["attempt"]["settings"].update(order=0),
    ],
)
def test_a_plan_that_leaves_the_problem_is_refused(change):
    plan = copy.deepcopy(proof("proved").plan)
    change(plan["claims"][0])
    with pytest.raises(InputError):
        repeated("proved", plan)


def test_the_parts_of_a_cell_cover_it():
    lower, upper = Node(GAIN).split("k", Fraction(1))
    assert (lower.cell, upper.cell) == ({"k": (0, 1)}, {"k": (1, 4)})


def band(width):
    """Starts in [0, 1] keep their distance, so they fit a band only if it is 1 wide."""
    spec = {"low": f"at(x, 1) <= 2 + {width}", "high": "at(x, 1) >= 2"}
    return [claim(spec, {"x": "k"}, {"x": (0, 1)})]


def test_infeasibility_is_proved_and_repeated():
    outcome = prove_infeasible(band(0.5), GAIN)
    assert outcome.verdict == "infeasible" and -0.25 <= outcome.robustness[1] < 0
    assert "'high' and 'low' together" in outcome.reason
    again = repeat_infeasible(band(0.5), GAIN, outcome.plan, spread, None)
    assert (again.verdict, again.robustness) == (outcome.verdict, outcome.robustness)
    assert repeat_infeasible(band(1.01), GAIN, outcome.plan, spread, None).verdict == "unknown"

    changed = copy.deepcopy(outcome.plan)
    changed["boxes"][-1]["values"]["x"] = [9, 1]
    with pytest.raises(InputError):
        repeat_infeasible(band(0.5), GAIN, changed, spread, None)


def test_a_narrow_range_of_working_parameters_is_not_ruled_out():
    outcome = prove_infeasible(band(1.001), GAIN, effort=0.02)
    assert outcome.verdict == "unknown" and outcome.robustness[1] >= 0.0005


def test_an_oscillator_is_proved_with_own_clocks_and_its_plan_repeats():
    dynamics = {"x": "-k*y + x*(1 - x^2 - y^2)", "y": "k*x + y*(1 - x^2 - y^2)"}
    spinning = claim("always (x <= 1.1)", dynamics, {"x": 1, "y": 0}, 60, {"k": (3.9, 4.1)})
    outcome = prove([spinning], gap=math.inf)
    plan = json.dumps(outcome.plan)
    assert outcome.verdict == "proved" and 0.09 < outcome.robustness[0] <= 0.1 and '"clocks": true' in plan
    assert repeat([spinning], json.loads(plan), spread, None).verdict == "proved"
