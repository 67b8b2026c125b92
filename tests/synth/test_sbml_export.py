"""Exported models are valid SBML, and libroadrunner simulates them to our runs."""

from fractions import Fraction

import numpy as np
import pytest

import synth
from reach.errors import InputError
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
K = {"k": Fraction("1.3")}


@pytest.mark.parametrize(
    "sections, scenario", [(PLAIN, None), (SAMPLED, None), (PREPARED, None), (MUTANT, "mutant")]
)
def test_libroadrunner_repeats_the_central_run(sections, scenario):
    roadrunner = pytest.importorskip("roadrunner")
    problem = synth.Problem(**sections)
    text = export(problem, K, scenario)
    document = libsbml.readSBMLFromString(text)
    document.checkConsistency()
    assert not document.getNumErrors(libsbml.LIBSBML_SEV_ERROR), document.getErrorLog().toString()

    ensemble = problem.claim(scenario).bind(K).ensemble
    times = np.array([ensemble.start, *np.arange(0.013, 6, 0.5)], float)
    keys = [*ensemble.system.states, *ensemble.system.definitions]
    peer = roadrunner.RoadRunner(text)
    peer.integrator.relative_tolerance, peer.integrator.absolute_tolerance = 1e-10, 1e-12
    theirs = peer.simulate(times=list(times - times[0]), selections=[key.replace("α", "_") for key in keys])
    ours = simulate(ensemble, times, columns=keys)
    np.testing.assert_allclose(np.transpose(list(ours.values())), theirs, rtol=1e-6, atol=1e-7)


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
