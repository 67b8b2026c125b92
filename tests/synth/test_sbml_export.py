"""Exported models are valid SBML, and libroadrunner simulates them to our runs."""

from fractions import Fraction

import numpy as np
import pytest

import synth
from reach.errors import InputError
from reach.expression import number
from reach.model.modes import MODE
from reach.simulation.accurate import simulate
from synth.sbml import export, read_model

libsbml = pytest.importorskip("libsbml")

PLAIN = {
    "horizon": 6,
    "initial": {"x": [1, 2], "gut": "2*dose", "α": "x/3"},
    "constants": {"dose": "0.1", "volume": [2, 4], "R1.k": "1.5e-7", "half": "k/2"},
    "parameters": {"k": [0, 4]},
    "disturbances": {"w": [0, 1]},
    "inputs": {"u": {"times": [0, "1.25", 4], "values": ["dose", 1, "k"]}},
    "definitions": {"uptake": "k*gut/volume", "twice": "2*uptake"},
    "dynamics": {
        "x": "uptake - half*sqrt(x) + u + w + R1.k",
        "gut": "-twice + where(t - 2.2, 1, 0)*abs(sin(pi*t))",
        "α": "min(x, 2) - max(tanh(α), atan(x)) + log(1 + x^2)*exp(-t)",
    },
    "events": [{"at": [0, "1.25"], "set": {"gut": "gut + u", "x": "x + gut"}}],
}
SAMPLED = {
    "horizon": 6,
    "initial": {"x": 1, "v": 0, "force": 0},
    "parameters": {"k": [0, 4]},
    "dynamics": {"x": "v", "v": "force", "force": 0},
    "events": [{"at": ["0.3"], "set": {"v": "v + 1"}}, {"every": "0.1", "set": {"force": "-k*x - v"}}],
}
PREPARED = PLAIN | {"prepare": {"duration": 3, "constants": {"dose": 2}}}
MUTANT = PLAIN | {"scenarios": {"mutant": {"constants": {"k": "0.1*k", "dose": 3}}}}
SWITCHED = {
    "horizon": 6,
    "start_mode": "off",
    "initial": {"x": [1, 1.2], "mode": 0, "y": 0},
    "constants": {"tau": "1.7"},
    "parameters": {"k": [0, 4]},
    "definitions": {"push": 0},
    "dynamics": {
        "x": "push - k*x",
        "y": "sign(cos(t)) + asin(x/9) + sinh(x) + interp(x, [0, 1, 2], [0, 3, 1])",
    },
    "modes": {"off": {}, "on": {"definitions": {"push": 4}}},
    "events": [
        {"from": "off", "when": "x < 0.5 or y > 99", "to": "on", "set": {"mode": "mode + 1"}},
        {"from": "on", "when": "x >= 2", "to": "off"},
        {"every": "tau", "from": "off", "set": {"y": "y/2"}},
        {"at": ["2*k"], "to": "on"},
    ],
    "prepare": {"duration": 2},
}
RANKED = {
    "horizon": 6,
    "initial": {"x": 0, "y": 0},
    "parameters": {"k": [0, 4]},
    "dynamics": {"x": "k"},
    "events": [
        {
            "when": "x >= 1",
            "set": {"y": "y + x"},
            "priority": 1,
            "persistent": True,
            "values_from_trigger": True,
        },
        {"when": "x >= 1", "set": {"x": 0, "y": "y/2"}, "priority": "2*x"},
        {"when": "y >= 0", "set": {"y": 50}, "priority": 0, "already_true": True},
    ],
}
COINCIDING = {
    "horizon": 6,
    "initial": {"x": 0, "y": 0, "z": 0},
    "parameters": {"k": [0, 4]},
    "inputs": {key: {"times": [0, 1, 2], "values": [0, "k", 5]} for key in "uv"},
    "dynamics": {"x": "u"},
    "events": [
        {"at": [1], "set": {"x": "x + u"}, "values_from_trigger": True},
        {"when": "t >= 2 and u < 3", "set": {"y": 1}, "persistent": True},
        {"when": "abs(u - v) < 1", "set": {"z": "z + 1"}},
        {"when": "v > 3", "set": {"y": "y + 2*u"}},
    ],
}
K = {"k": Fraction("1.3")}


@pytest.mark.parametrize(
    "sections, scenario",
    [
        (MUTANT, "mutant"),
        *((sections, None) for sections in (PLAIN, SAMPLED, PREPARED, SWITCHED, RANKED, COINCIDING)),
    ],
)
def test_libroadrunner_and_the_reader_repeat_the_central_run(sections, scenario, tmp_path):
    roadrunner = pytest.importorskip("roadrunner")
    problem = synth.Problem(**sections)
    text = export(problem, K, scenario)
    document = libsbml.readSBMLFromString(text)
    document.checkConsistency()
    assert not document.getNumErrors(libsbml.LIBSBML_SEV_ERROR), document.getErrorLog().toString()

    ensemble = problem.claim(scenario).bind(K).ensemble
    times = np.array([ensemble.start, *np.arange(0.013, 6, 0.5)], float)
    keys = [key for key in (*ensemble.system.states, *ensemble.system.definitions) if key != MODE]
    peer = roadrunner.RoadRunner(text)
    peer.integrator.relative_tolerance, peer.integrator.absolute_tolerance = 1e-10, 1e-12
    theirs = peer.simulate(times=list(times - times[0]), selections=[key.replace("α", "_") for key in keys])
    ours = simulate(ensemble, times, columns=keys)
    np.testing.assert_allclose(np.transpose(list(ours.values())), theirs, rtol=1e-6, atol=1e-7)

    (path := tmp_path / "out.xml").write_text(text, encoding="utf-8")
    columns = [key.replace("α", "_") for key in keys]
    again = simulate(synth.load(path, horizon=6).claims[0].ensemble, times - times[0], columns=columns)
    np.testing.assert_allclose(list(again.values()), list(ours.values()), rtol=1e-7, atol=1e-8)


def test_an_export_reads_back_with_its_names_and_digits(tmp_path):
    long = {"k": Fraction("1.234567890123456789")}
    problem = synth.Problem(**PLAIN)
    (tmp_path / "out.xml").write_text(export(problem, long), encoding="utf-8")
    model = read_model(tmp_path / "out.xml")
    assert model["constants"]["k"].value == long["k"]
    assert model["constants"]["dose"].value == Fraction("0.1")
    assert repr(model["definitions"]["twice"]) == "2*uptake"
    again = synth.Problem(model=tmp_path / "out.xml", horizon=6).claims[0].ensemble
    first = problem.claims[0].bind(long).ensemble
    times = np.linspace(0, 6, 25)
    np.testing.assert_allclose(simulate(again, times)["x"], simulate(first, times)["x"], rtol=1e-7)


@pytest.mark.parametrize(
    "values, words", [({}, "no value: k"), ({"k": 1, "kk": 1}, "'kk' is not a parameter")]
)
def test_parameters_must_match(values, words):
    with pytest.raises(InputError, match=words):
        export(synth.Problem(**PLAIN), values)


CELL = """
unit mM = 1e-3 mole/litre
compartment V = 2, W = 1; W' = 0.1
species A in V = 3, B in V, $F in V = 1, C in W = 2; substanceOnly species N in V = 7
R: A + F -> 2 B; V*k*A*F + 0.12345678901234567891e-9; S: B -> N; loss*B*pi_; T: C -> ; C*gain
k = 0.5; loss = k/4; gain := 2*k; pi_ = 0.31415926535897932384; wait = 2; k has mM
E: at time >= wait: A = A + 1
A identity "http://identifiers.org/chebi/CHEBI:15422"
"""
RETUNINGS = [
    {},
    {"constants": {"V": [3, 5], "wait": "2*wait", "limit": 9}, "definitions": {"total": "A + B - limit"}},
    {"constants": {"loss": "exp(-1)", "gain": "1/3"}, "disturbances": {"F": [1, 2]}},
    {"initial": {"A": [0, 1], "B": "A/2", "N": "2*N", "F": 4, "C_amount": 5}},
    {"constants": {"wait": [1, 2]}},
    {"scenarios": {"weak": {"constants": {"k": "0.1*k"}, "initial": {"A": 1}}}},
]
LONG = {"k": Fraction("1.234567890123456789")}


@pytest.fixture
def on_model(tmp_path):
    pytest.importorskip("antimony")
    (tmp_path / "cell.ant").write_text(CELL)

    def problem(**sections):
        sections = {"model": tmp_path / "cell.ant", "parameters": {"k": [0, 4]}} | sections
        return synth.Problem(horizon=6, spec={"s": "always (A <= 99)"}, **sections)

    return problem


@pytest.mark.parametrize("sections", RETUNINGS)
def test_a_model_keeps_all_but_its_values(on_model, sections, tmp_path):
    roadrunner = pytest.importorskip("roadrunner")
    problem, scenario = on_model(**sections), next(iter(sections.get("scenarios", [None])))
    text = export(problem, LONG, scenario)
    document = libsbml.readSBMLFromString(text)
    model = document.getModel()
    assert [r.getId() for r in model.getListOfReactions()] == ["R", "S", "T"] and model.getEvent("E")
    assert model.getParameter("k").getUnits() == "mM" and "CHEBI:15422" in text
    assert not document.getNumErrors()

    times, keys = np.linspace(0, 5.9, 8), ["A", "B", "C", "N"]
    peer = roadrunner.RoadRunner(text)
    peer.integrator.relative_tolerance, peer.integrator.absolute_tolerance = 1e-10, 1e-12
    theirs = peer.simulate(times=list(times), selections=["[A]", "[B]", "[C]", "N"])
    ours = synth.simulate(problem, LONG, times=times, columns=keys, scenario=scenario)
    np.testing.assert_allclose(np.transpose([ours[key] for key in keys]), theirs, rtol=1e-6, atol=1e-7)


def test_a_retuned_model_keeps_every_digit(on_model, tmp_path):
    (out := tmp_path / "out.xml").write_text(export(on_model(), LONG), encoding="utf-8")
    expected = read_model(tmp_path / "cell.ant")
    expected["constants"]["k"] = number(LONG["k"])
    assert read_model(out) == expected
    assert "<!-- Exported by stlsynth. -->" in out.read_text(encoding="utf-8")[:200]  # so it may be replaced
    assert export(on_model(model=out), LONG) == out.read_text(encoding="utf-8")


def test_a_local_parameter_is_set_where_it_stands(on_model, tmp_path):
    document = libsbml.readSBMLFromString(export(on_model(), K))
    local = document.getModel().getReaction("S").getKineticLaw().createLocalParameter()
    local.setId("loss"), local.setValue(1)
    libsbml.writeSBMLToFile(document, str(path := tmp_path / "local.xml"))
    document = libsbml.readSBMLFromString(export(on_model(model=path, constants={"S.loss": 7}), K))
    assert document.getModel().getReaction("S").getKineticLaw().getParameter("loss").getValue() == 7
    assert document.getModel().getInitialAssignment("loss")


@pytest.mark.parametrize(
    "sections",
    [
        {"inputs": {"F": {"times": [0, 1], "values": [1, 0]}}},
        {"definitions": {"loss": "A"}},
        {"events": [{"at": [1], "set": {"B": 0}}]},
        {"prepare": {"duration": 1}},
    ],
)
def test_more_than_values_gives_the_equations(on_model, sections):
    assert '<rateRule variable="A"' in export(on_model(**sections), K)


def test_an_edit_of_the_model_after_loading_is_not_exported(on_model, tmp_path):
    problem = on_model()
    before = libsbml.readSBMLFromString(export(problem, K))
    (tmp_path / "cell.ant").write_text(CELL.replace("V = 2", "V = 5"))
    after = libsbml.readSBMLFromString(export(problem, K))
    assert after.getModel().getCompartment("V").getSize() == before.getModel().getCompartment("V").getSize()
    for text in CELL.replace("loss*B", "loss*B^2"), "x = (":
        (tmp_path / "cell.ant").write_text(text)
        assert export(problem, K) == export(synth.Problem(**problem.document), K)


@pytest.mark.parametrize("on_a_model", [False, True])
def test_the_exported_run_meets_the_assumption(tmp_path, on_a_model):
    path, plain = tmp_path / "model.xml", {"horizon": 1, "initial": {"x": 1}, "dynamics": {"x": "-x"}}
    path.write_text(export(synth.Problem(**plain)))
    sections = {"horizon": 1, "model": path} if on_a_model else plain
    ring = {"initial": {"x": [-2, 2]}, "constants": {"r": 1}, "assume": ["x^2 >= r"]}
    path.write_text(export(synth.Problem(**sections | ring)))
    assert 1 <= abs(read_model(path)["initial"]["x"].value) <= 2


def test_an_exported_scenario_has_its_values_under_the_users_names(tmp_path):
    problem = synth.Problem(
        horizon=2,
        initial={"x": 0},
        constants={"u": 3, "limit": 9},
        parameters={"k": [0, 4]},
        dynamics={"x": "u + k"},
        prepare={"duration": 1, "constants": {"limit": 0}},
        scenarios={"other": {"constants": {"u": "2*u", "k": 1}}},
    )
    (path := tmp_path / "out.xml").write_text(export(problem, K, "other"), encoding="utf-8")
    run = synth.simulate(synth.load(path, horizon=3), times=[3], columns=["u", "k", "u_overridden", "x"])
    assert [column[0] for column in run.values()] == pytest.approx([3, 6, 1, 3, 21])


def test_a_persistent_event_beside_many_doses_reads_back(tmp_path):
    events = [
        {"at": [1, 2, 3], "set": {"x": "x + 1"}},
        {"when": "x >= 1.5", "set": {"n": "n + 1"}, "persistent": True},
    ]
    problem = synth.Problem(horizon=4, initial={"x": 0, "n": 0}, dynamics={"x": 0}, events=events)
    (tmp_path / "out.xml").write_text(export(problem), encoding="utf-8")
    run = synth.simulate(synth.load(tmp_path / "out.xml", horizon=4))
    assert (run["x"][-1], run["n"][-1]) == (3, 1)
