"""[neural.NAME]: what its entries mean, and what is refused."""

import pickle

import numpy as np
import pytest
from pytest import approx

import synth
from reach.errors import InputError
from reach.expression.network import Layer, Network
from synth.formats.onnx import to_bytes

HALF = Network([Layer([[1.0], [-1.0]], [0, 0], "relu"), Layer([[0.5, -0.5]], [0])])
FILE = """horizon = 1
initial = { x = 1 }
dynamics = { x = "-u" }
[neural.controller]
file = "half.onnx"
inputs = ["2*x"]
outputs = ["u"]
every = 0.25
[spec]
small = "always[1,1] (x <= 0.32)"
"""


@pytest.fixture
def loaded(tmp_path):
    (tmp_path / "half.onnx").write_bytes(to_bytes(HALF))

    def load(old="", new="", **sections):
        (tmp_path / "problem.toml").write_text(FILE.replace(old, new) if old else FILE)
        return synth.load(tmp_path / "problem.toml", **sections)

    return load


def final(problem, **options):
    return synth.simulate(problem, points=2, **options)["x"][-1]


def test_a_network_is_sampled_and_held_or_else_continuous(loaded):
    assert final(loaded()) == approx(0.75**4)
    assert final(loaded("every = 0.25")) == approx(np.exp(-1))


def test_sampling_comes_before_other_events_in_every_scenario(loaded):
    doubling = [{"at": 0, "set": {"x": "2*x"}}]
    assert final(loaded(events=doubling)) == approx(1.75 * 0.75**3)
    problem = loaded(scenarios={"kick": {"events": doubling}})
    assert (final(problem), final(problem, scenario="kick")) == approx((0.75**4, 1.75 * 0.75**3))


def test_a_preparation_is_sampled_from_its_start_and_then_in_step_with_zero(loaded):
    assert final(loaded(prepare={"duration": 0.6})) == approx(0.9 * 0.75**6)


def test_a_problem_holds_its_networks(loaded, tmp_path):
    problem = loaded()
    assert tmp_path / "half.onnx" in problem.files
    (tmp_path / "half.onnx").unlink()
    (tmp_path / "copy.toml").write_text(problem.to_toml())
    copies = synth.Problem(**problem.document), pickle.loads(pickle.dumps(problem))
    for copy in *copies, synth.load(tmp_path / "copy.toml"):
        assert copy.networks == {"controller": HALF} and final(copy) == approx(0.75**4)


def test_layers_wait_for_their_weights(loaded):
    problem = loaded('file = "half.onnx"', 'layers = [2]\nactivation = "ReLU"')
    assert problem.trained_networks == ["controller"]
    assert problem.networks["controller"].widths == (1, 2, 1)
    for call in synth.simulate, synth.verify:
        with pytest.raises(InputError, match=r"line 5.*still to be trained"):
            call(problem)
    trained = problem.with_networks({"controller": HALF})
    assert final(synth.Problem(**trained.document)) == approx(0.75**4)


@pytest.mark.parametrize(
    "old, new, words",
    [
        ('["2*x"]', '["x", "x"]', "line 6.*takes 1 inputs, but is given 2"),
        ('["u"]', '["u", "v"]', "line 7.*has 1 outputs, but 2 are named"),
        ('["2*x"]', '["2*X"]', "line 6.*'X' is not defined. Did you mean 'x'"),
        ('["u"]', '["x"]', "line 7.*already taken"),
        ("half.onnx", "absent.onnx", "line 5.*No such file"),
        ("half.onnx", "problem.toml", "line 5.*not an ONNX file"),
        ("every = 0.25", "layers = [4]", "takes the place of 'file'"),
        ("every = 0.25", "every = 0", "above 0"),
        ('file = "half.onnx"', "layers = [4.5]", "hidden layers"),
        ('file = "half.onnx"', 'layers = [4]\nactivation = "rellu"', "Did you mean 'relu'"),
        ("[neural.controller]", "[neural]", "name in its heading"),
        ("x = 1 }", 'x = "u" }', "before its first sample"),
    ],
)
def test_a_fault_is_named_with_its_line(loaded, old, new, words):
    with pytest.raises(InputError, match=words):
        loaded(old, new)


COUNTER = {"network": Network([Layer([[1.0]], [1])]), "inputs": ["n"], "outputs": ["n"], "every": "period"}
COUNTING = {"horizon": 1, "constants": {"half": 0.25, "period": "2*half"}, "neural": {"counter": COUNTER}}


@pytest.mark.parametrize("key", ["period", "half"])
def test_a_preparation_cannot_change_the_period(key):
    with pytest.raises(InputError, match=f"'{key}' sets a network's period"):
        synth.Problem(**COUNTING, prepare={"duration": 1, "constants": {key: 0.125}})


def test_the_document_of_a_sampled_system_still_samples_during_a_preparation():
    system = synth.Problem(**COUNTING).claims[0].ensemble.system
    problem = synth.Problem(horizon=1, dynamics=system, initial={"n": 0}, prepare={"duration": 1})
    for each in problem, synth.Problem(**problem.document):
        assert synth.simulate(each, columns="n", points=2)["n"][-1] == 5


def test_the_document_of_a_system_holds_a_network_that_only_a_guard_reads():
    parts = {"horizon": 1, "initial": {"x": 0, "y": 0}}
    system = (
        synth.Problem(
            **parts,
            dynamics={"x": 1},
            events=[{"when": "3*u >= 1", "set": {"y": "t"}}],
            neural={"half": {"network": HALF, "inputs": ["x"], "outputs": ["u"]}},
        )
        .claims[0]
        .ensemble.system
    )
    copy = synth.Problem(**synth.Problem(**parts, dynamics=system).document)
    assert synth.simulate(copy, columns="y", points=2)["y"][-1] == approx(2 / 3)
