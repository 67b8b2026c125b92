"""What a problem means must not depend on what things are called, on their order, or on repetition."""

import itertools
import random
import re

import pytest

import synth
from reach.errors import InputError
from reach.model.ensemble import Run
from reach.model.events import Event
from reach.model.system import Steps
from reach.simulation import accurate

# Capitals stand for names and scenarios. Every kind of name that lowering adds occurs here.
TEMPLATE = {
    "horizon": 1,
    "initial": {"X": [0, 1], "Y": "C"},
    "constants": {"K": [1, 2], "C": 3, "D": "2*C", "E": 7},
    "parameters": {"P": [1, 9]},
    "inputs": {"U": {"times": [0, 0.5], "values": ["C", "P"]}},
    "disturbances": {"W": [0, 1]},
    "definitions": {"F": "K*P + D"},
    "dynamics": {"X": "F + U + W", "Y": "E - K"},
    "events": [{"at": [0.25], "set": {"Y": "Y + P"}}],
    "prepare": {"duration": 1, "constants": {"C": "C/3", "E": [4, 6]}},
    "spec": {"a": "always (X + Y <= 99)", "b": "always (A.X + A.K + A.P <= B.F + B.Y + X)"},
    "scenarios": {
        "A": {"constants": {"K": "3*K", "P": [3, 4]}, "spec": {"c": "always (B.X <= base.Y + K)"}},
        "B": {"constants": {"K": [5, 6], "P": [3, 4], "C": "P"}, "spec": {"d": "always (A.X <= B.X + P)"}},
    },
}
NAMES = "XYKCDEPUWF"
# These are, or begin like, the spellings that lowering would use for its own names.
TRAPS = ["k", "x", "m.k", "m.x", "n.k", "n.x", "base.k", "base.x", "prepare.k", "k.prepared", "m.prepare.k"]
TRAPS += ["m.k.prepared", "k.overridden", "m.k.overridden", "m.n.k", "m", "n", "base", "prepare"]


def renamed(data, words):
    if isinstance(data, dict):
        return {renamed(key, words): renamed(value, words) for key, value in data.items()}
    if isinstance(data, list):
        return [renamed(item, words) for item in data]
    return re.sub("[A-Z]", lambda found: words[found[0]], data) if isinstance(data, str) else data


def shuffled(data, rng):
    if not isinstance(data, dict):
        return data
    return {key: shuffled(data[key], rng) for key in rng.sample(list(data), len(data))}


def meaning(problem, scenario, parameter):
    """Each requirement's margin at the horizon on every corner run, whatever the ranges are called."""
    claim = problem.claim(scenario).bind({parameter: 2})
    margins = {}
    for key, formula in claim.formulas.items():
        (margin,) = formula.expressions()
        ensemble = claim.ensemble.influencing([margin])
        spans = ensemble.ranges | ensemble.system.disturbances
        corners = [dict.fromkeys(spans, 0), *({k: int(k == one) for k in spans} for one in spans)]
        margins[key] = sorted(round(final(ensemble, margin, spans, corner), 6) for corner in corners)
    return margins


def final(ensemble, margin, spans, corner):
    values = {key: spans[key][side] for key, side in corner.items()}
    run = Run(values, {key: Steps([-1], [values[key]]) for key in ensemble.system.disturbances})
    return float(accurate.simulate(ensemble, [1], run, {"margin": margin})["margin"][0])


def meanings(sections, words):
    problem = synth.Problem(**sections)
    return [meaning(problem, scenario, words["P"]) for scenario in (None, words["A"], words["B"])]


@pytest.fixture(scope="module")
def plain():
    return meanings(TEMPLATE, {key: key for key in "PAB"})


def test_renaming_and_reordering_change_no_margin(plain):
    rng, accepted = random.Random(0), 0
    while accepted < 12:
        titles = rng.sample(["m", "n", "prepare", "k", "m.n"], 2)
        words = dict(zip(NAMES + "AB", rng.sample(TRAPS, len(NAMES)) + titles, strict=True))
        try:
            found = meanings(shuffled(renamed(TEMPLATE, words), rng), words)
        except InputError as error:
            assert "may mean" in str(error)
        else:
            assert found == plain, words
            accepted += 1


def test_a_duplicated_scenario_or_requirement_changes_no_margin(plain):
    scenarios = TEMPLATE["scenarios"] | {"Z": TEMPLATE["scenarios"]["A"]}
    spec = TEMPLATE["spec"] | {
        "again": TEMPLATE["spec"]["b"].replace("A.X", "Z.X"),
        "same": "always (A.X <= Z.X)",
    }
    problem = synth.Problem(**TEMPLATE | {"scenarios": scenarios, "spec": spec})
    own = meaning(problem, None, "P")
    assert own.pop("again") == own["b"] and set(own.pop("same")) == {0}
    assert [own, meaning(problem, "Z", "P"), meaning(problem, "B", "P")] == plain


def problem(**sections):
    return synth.Problem(**{"horizon": 1, "initial": {"x": 0}} | sections)


@pytest.mark.parametrize("title", ["R1", "other"])
@pytest.mark.parametrize(
    ("sections", "changes", "verdict", "margin"),
    [
        (
            {"dynamics": {"x": "R1.k"}, "constants": {"R1.k": [1, 2]}, "spec": "always (x <= S.x + 0.5)"},
            {"R1.k": [0, "0.1"]},
            "refuted",
            -1.5,
        ),
        (
            {"dynamics": {"x": "k + R1.k"}, "constants": {"k": 1, "R1.k": 10}, "spec": "always (x <= 12)"},
            {"k": "3*k"},
            "refuted",
            -1,
        ),
    ],
)
def test_a_scenario_does_not_capture_an_id(title, sections, changes, verdict, margin, tmp_path):
    sections = sections | {"spec": sections["spec"].replace("S.", f"{title}.")}
    result = synth.verify(problem(**sections, scenarios={title: {"constants": changes}}))
    assert result.verdict == verdict and result.robustness[0] <= margin <= result.robustness[1]
    synth.certificates.save(result, tmp_path / "proof.json")
    assert synth.check(tmp_path / "proof.json").verdict == verdict


def test_a_counterexample_keeps_an_id_that_begins_like_its_scenario():
    scenarios = {"R1": {"constants": {"R1.k": [3, 4], "p": [1, 2]}}}
    sections = {"dynamics": {"x": "R1.k + p"}, "constants": {"R1.k": 0}, "parameters": {"p": [0, 1]}}
    result = synth.verify(problem(**sections, spec="always (x <= 2)", scenarios=scenarios), {"p": 0})
    assert result.to_dict()["counterexample"]["constants"].keys() == {"R1.k", "p"}


@pytest.mark.parametrize(
    ("sections", "change"),
    [
        ({"constants": {"k": [1, 2]}}, {"constants": {"k": [3, 4]}}),
        ({"parameters": {"k": [1, 2]}}, {"constants": {"k": [3, 4]}}),
        ({"constants": {"k": 1}}, {"disturbances": {"k": [3, 4]}}),
        ({"constants": {"k": 1}}, {"initial": {"x": [3, 4]}}),
        ({"constants": {"k": 1}, "prepare": {"duration": 1}}, {"prepare": {"constants": {"k": [3, 4]}}}),
    ],
)
def test_compared_scenarios_share_a_range_that_the_problem_lacks(sections, change):
    spec = {"r": "always (A.x <= B.x)"}
    both = problem(**sections, dynamics={"x": "k"}, spec=spec, scenarios={"A": change, "B": change})
    ensemble = both.claims[0].reduced().ensemble
    assert list((ensemble.ranges | ensemble.system.disturbances).values()) == [(3, 4)]


def test_a_compared_scenario_keeps_all_of_its_events():
    events = [Event({"x": "k"}, when="x >= k"), Event({"x": 0}, at=["k"])]
    sections = {
        "dynamics": {"x": 1},
        "constants": {"k": [1, 2]},
        "events": events,
        "spec": "always (m.x <= x)",
    }
    ensemble = problem(**sections, scenarios={"m": {"constants": {"k": [3, 4]}}}).claims[0].ensemble
    copies = Event({"m.x": "m.k"}, when="m.x >= m.k"), Event({"m.x": 0}, at=["m.k"])
    assert ensemble.system.events == (*events, *copies)


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"spec": {"m.a": "x <= 1"}, "scenarios": {"m": {"spec": {"a": "x <= 2"}}}}, "called 'm.a'"),
        (
            {"scenarios": {"m.n": {"spec": {"a": "x <= 1"}}, "m": {"spec": {"n.a": "x <= 2"}}}},
            "called 'm.n.a'",
        ),
        ({"constants": {"k": 1, "m.k": 2}, "spec": "x <= m.k", "scenarios": {"m": {}}}, "'m.k' may mean"),
        ({"scenarios": {"base": {}, "m": {"spec": "x <= base.x"}}}, "'base.x' may mean"),
        ({"constants": {"k": 1, "R.k": 1, "R": {"k": 2}}}, "'R.k' is given twice"),
        (
            {"prepare": {"duration": 1, "constants": {"k": 0}, "inputs": {"k": 2}}},
            "both constants and inputs",
        ),
    ],
)
def test_what_has_two_meanings_is_refused(sections, words):
    with pytest.raises(InputError, match=re.escape(words)):
        problem(**{"dynamics": {"x": "k"}, "constants": {"k": 1}} | sections)


def overridden(where, overrides):
    """The value of `a` under these overrides, where a = 1, b = 2, d = 10*b and the parameter p = 3."""
    sections = {
        "dynamics": {"x": "a + 0*(b + d + p)"},
        "constants": {"a": 1, "b": 2, "d": "10*b"},
        "parameters": {"p": [0, 9]},
    }
    if where == "scenario":
        both = problem(**sections, scenarios={"s": {"constants": overrides}})
        return synth.simulate(both, {"p": 3}, scenario="s", points=2)["x"][-1]
    prepared = problem(**sections, prepare={"duration": 1, "constants": overrides})
    return synth.simulate(prepared, {"p": 3}, points=2)["x"][0]


@pytest.mark.parametrize("where", ["scenario", "prepare"])
@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"a": "b"}, 2),
        ({"a": "b", "b": 5}, 5),
        ({"a": "b", "b": [5, 7]}, 6),
        ({"a": "a + b", "b": "4*b"}, 9),
        ({"a": "d", "b": 5}, 50),
        ({"a": "d", "d": "d + 1", "b": 5}, 51),
        ({"a": "p", "p": 5}, 3),
        ({"a": "b", "b": "p", "p": "2*p"}, 3),
    ],
)
def test_an_override_sees_other_constants_overridden_and_parameters_not(where, overrides, expected):
    for order in itertools.permutations(overrides.items()):
        assert overridden(where, dict(order)) == pytest.approx(expected)


@pytest.mark.parametrize("where", ["scenario", "prepare"])
def test_overrides_that_read_each_other_are_refused(where):
    with pytest.raises(InputError, match=rf"{where}.*circle"):
        overridden(where, {"a": "b", "b": "a"})


def test_a_scenarios_preparation_wins_in_either_section():
    sections = {"dynamics": {"x": "k"}, "constants": {"k": 1}, "prepare": {"duration": 1, "inputs": {"k": 2}}}
    both = problem(**sections, scenarios={"s": {"prepare": {"constants": {"k": 5}}}})
    assert synth.simulate(both, scenario="s", points=2)["x"][0] == pytest.approx(5)
