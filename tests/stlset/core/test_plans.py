"""Repeating a plan gives the same proof, and no plan proves what is false."""

import copy
import json
import math
from fractions import Fraction
from functools import cache

import numpy as np
import pytest

from reach import Ensemble, Event, InputError, System, flowpipe
from reach.core.cells import Node
from reach.integration.integrate import integrate
from reach.integration.settings import Settings
from reach.model.ensemble import Run
from reach.model.system import Range
from reach.pipe import all_outputs
from reach.pool import spread
from stlset import check, prove
from stlset.core import task as task_module
from stlset.core.listed_steps import packed, unpacked
from stlset.core.paving import Fails, Paving, repeat_infeasible
from stlset.core.plan import conclude_search, evidence, repeat
from stlset.core.proof import Case, Evidence, Witness
from stlset.core.task import Attempt, Task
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
    changed["boxes"][-1]["evidence"][0]["values"]["x"] = [9, 1]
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


def test_a_plan_lists_its_steps_and_no_budget():
    cells = [cell for cell in proof("proved").plan["claims"][0]["cells"] if cell["attempts"]]
    assert cells and all(None not in cell["steps"] for cell in cells)
    assert not any("max_work" in attempt["settings"] for cell in cells for attempt in cell["attempts"])


@pytest.mark.parametrize("method", ["taylor", "linear", "box"])
def test_listed_steps_are_taken_again_whatever_the_tuning(method):
    system = System({"x": "y", "y": "-sin(x) - y"}, events=[Event({"y": "y + 0.1"}, every=Fraction(1, 3))])
    outputs, end = all_outputs(Ensemble(system, {"x": (1, 1.1), "y": 0})), Fraction(1)
    cell, tolerance = outputs.model.ensemble.ranges, {"taylor": 1e-9, "linear": 1e-5, "box": 1e-2}[method]
    first = integrate(outputs, cell, Settings(method, tolerance=tolerance), end)
    retuned = Settings(method, tolerance=tolerance, segments=5000, rough_segments=5000)
    again = integrate(outputs, cell, retuned, end, strides=unpacked(packed(first.strides)))
    assert again.failure is None and again.strides.tolist() == first.strides.tolist()
    assert again.curves[-1, 0, :, :2] == pytest.approx(first.curves[-1, 0, :, :2], abs=1e-3)


@pytest.mark.parametrize("steps", ["not steps", packed(np.full(3, 2.0**-60)), 5])
def test_damaged_steps_are_refused(steps):
    plan = copy.deepcopy(proof("refuted").plan)
    plan["claims"][0]["runs"][0]["steps"] = steps
    with pytest.raises(InputError):
        repeated("refuted", plan)


def test_a_search_cannot_lend_one_cell_the_bounds_of_another():
    task = Task(CLAIMS["refuted"])
    case = Case(task, Node(task.ranges))
    good, bad = case.root.split("x", Fraction(1, 20))
    good.evidence.append(evidence(task, good.cell, Attempt(), None, None))
    assert conclude_search([case]).verdict == "unknown"
    bad.evidence += good.evidence
    with pytest.raises(ArithmeticError):
        conclude_search([case])


def test_check_reads_the_flowpipe_it_is_given(monkeypatch):
    pipe = flowpipe(System({"x": "-x", "y": "x"}), {"x": (1, 2), "y": (0, 1)}, 2)
    cells = []
    monkeypatch.setattr(task_module, "integrate", lambda *a: cells.append(a[1]) or integrate(*a))
    outcome = check("always[1,2] (x <= 1)", pipe)
    assert outcome.verdict == "proved" and outcome.robustness[0] == pytest.approx(1 - 2 / math.e, rel=0.02)
    assert cells and all(span.lo == span.hi for cell in cells for span in cell.values())
    assert check("always (x + y <= 2.9)", pipe).verdict == "refuted"
    assert check("always[1,2] (x <= 0.7)", pipe).verdict == "refuted"


def test_a_plan_needs_a_part_for_each_scenario():
    with pytest.raises(InputError):
        repeat(list(CLAIMS.values()), proof("proved").plan, spread, None)


@pytest.mark.parametrize("uppers", [(-1.0, 0.5), (0.5, -1.0), (-1.0, 0.0)])
@pytest.mark.parametrize("keys", [("low", "low"), ("low", "high")])
def test_every_box_of_parameters_must_fail(keys, uppers):
    paving, run = Paving.of(band(0.5), GAIN), Run({"x": 1, "k": 0})
    halves = paving.root.split("k", Fraction(1))
    for half, key, hi in zip(halves, keys, uppers, strict=True):
        assert paving.infeasibility().verdict == "unknown"
        found = Evidence(paving.failing(0, half.cell, run)[1], None, {key: (-9.0, hi)}, None)
        half.evidence.append(Fails(0, run, found))
    assert paving.infeasibility().verdict == "unknown"
    paving.root.evidence.append(
        Fails(0, run, Evidence(paving.failing(0, GAIN, run)[1], None, {"low": (-9, -2)}, None))
    )
    assert paving.infeasibility().verdict == "infeasible"


def test_a_failing_run_takes_its_whole_box_of_parameters():
    _, cell = Paving.of(band(0.5), GAIN).failing(0, GAIN, Run({"x": 1, "k": 0}))
    assert cell == {"x": (1, 1), "k": (0, 4)}


def test_a_search_cannot_lend_one_box_or_run_the_bounds_of_another():
    paving, run = Paving.of(band(0.5), GAIN), Run({"x": 1, "k": 0})
    found = evidence(*paving.failing(0, {"k": Range.of((0, 1))}, run), Attempt(), None, None)
    paving.root.evidence.append(Fails(0, run, found))
    with pytest.raises(ArithmeticError):
        paving.infeasibility()
    task = Task(CLAIMS["refuted"])
    found = evidence(task, task.cell_of(Run({"x": Fraction(5, 2)})), Attempt(), None, None)
    with pytest.raises(ArithmeticError):
        conclude_search([Case(task, Node(task.ranges), [Witness(Run({"x": Fraction(0)}), found)])])
