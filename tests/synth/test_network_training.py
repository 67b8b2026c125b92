"""`solve` trains networks and arrays, proves them, and hands over exactly what it proved."""

import json
import math
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest

import synth
from reach.deadline import Deadline
from reach.errors import InputError
from reach.expression.network import Layer, Network
from reach.simulation.grid import Grid
from synth import certificates
from synth.controllers import loop
from synth.controllers.candidates import TrainableProblem
from synth.controllers.relaxation import relaxation_error
from synth.controllers.scoring import Conditions
from synth.controllers.stages import EXPLORE, Training
from synth.controllers.state import State
from synth.controllers.weights import Trainable
from synth.formats import onnx

PLANT = """
horizon = 2
initial = { x = [0.8, 1.2] }
parameters = { leak = [0, 0.5] }
disturbances = { w = [-0.02, 0.02] }
dynamics = { x = "(1 - leak)*x + u + w" }
spec = { settles = "always[1.5,2] (abs(x) <= 0.1)" }
scenarios.below.initial.x = [-1.2, -0.8]

[neural.brake]
inputs = ["x"]
outputs = ["u"]
every = 0.25
"""


@pytest.fixture(scope="module", autouse=True)
def short_stages():
    short = [stage._replace(schedule=stage.schedule._replace(epochs=120), keep=2) for stage in EXPLORE]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "EXPLORE", short)
        yield


@pytest.fixture(scope="module")
def solved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("brake")
    (folder / "plant.toml").write_text(PLANT + "layers = [6]")
    return folder, synth.solve(folder / "plant.toml", out=folder / "out", gap=0.1)


def test_the_file_holds_the_proved_network_which_meets_the_requirement(solved):
    folder, result = solved
    assert result.verdict == "proved" and result.robustness[0] > 0.05
    assert onnx.read_network(folder / "out" / "brake.onnx")[0] == result.neural["brake"]

    session = onnxruntime.InferenceSession(folder / "out" / "brake.onnx")
    x, growth = np.array([[-1.2], [-0.8], [0.8], [1.2]], np.float32), 1 - result.values["leak"]
    for _ in range(8):
        push = session.run(None, {"input": x})[0] + 0.02
        x = x + math.expm1(growth / 4) * (x + push / growth)
    assert 0.1 - np.abs(x).max() >= result.robustness[0]


def test_other_calls_take_the_result(solved, tmp_path):
    folder, result = solved
    problem = synth.load(folder / "plant.toml")
    with pytest.raises(InputError, match="still to be trained"):
        synth.verify(problem, {"leak": 0.5})
    again = synth.verify(problem, result, gap=math.inf)
    assert (again.verdict, again.neural) == ("proved", result.neural)
    assert abs(synth.simulate(problem, folder / "out" / "result.json")["x"][-1]) < 0.05
    certificates.save(result, tmp_path / "proof.json")
    checked = synth.check(tmp_path / "proof.json")
    assert (checked.verdict, checked.neural) == ("proved", result.neural)

    words = ["verify", "plant.toml", "--parameters", "out/result.json", "--gap", "inf", "--json"]
    done = subprocess.run([sys.executable, "-m", "synth", *words], cwd=folder, capture_output=True)
    assert json.loads(done.stdout)["neural"] == json.loads(result.to_json())["neural"]


def test_an_interrupted_run_resumes_to_the_same_weights(solved, tmp_path):
    folder, whole = solved
    deadline = Deadline()

    def stop_in_second_stage(text):
        if (tmp_path / "checkpoint.npz").exists() and len(np.load(tmp_path / "checkpoint.npz")) > 1:
            deadline.interrupt()

    options = {"out": tmp_path, "gap": 0.1}
    cut = synth.solve(folder / "plant.toml", time_limit=deadline, progress=stop_in_second_stage, **options)
    assert cut.verdict == "unknown" and "resume" in cut.reason
    resumed = synth.solve(folder / "plant.toml", **options)
    assert (resumed.verdict, resumed.neural, resumed.values) == ("proved", whole.neural, whole.values)
    assert onnx.read_network(tmp_path / "brake.onnx")[0] == whole.neural["brake"]


def test_no_file_of_the_user_is_replaced(tmp_path):
    content = onnx.to_bytes(Network.random([1, 3, 1], "tanh"))
    (tmp_path / "brake.onnx").write_bytes(content)
    for ending in "layers = [6]", 'file = "brake.onnx"\ntrain = true':
        (tmp_path / "plant.toml").write_text(PLANT + ending)
        with pytest.raises(InputError, match=r"brake\.onnx"):
            synth.solve(tmp_path / "plant.toml", out=tmp_path)
    assert (tmp_path / "brake.onnx").read_bytes() == content


def test_training_leaves_the_limits_and_normalisation_of_a_file_alone():
    inner = Network.random([2, 5, 2], "tanh").layers
    scale, clip = Layer(np.diag([0.1, 3]), np.ones(2)), Layer(np.eye(2), np.zeros(2), "clip", (-1, 1))
    trainable = Trainable(Network([scale, *(layer[:3] for layer in inner), clip]), False, 0)
    origin, at = trainable.start(np.random.default_rng(0), np.zeros((0, 2)))
    moved = trainable.trained(origin, jax.tree.map(lambda array: array + 1, at))
    pairs = zip(moved.layers, trainable.network.layers, strict=True)
    assert [np.array_equal(new.matrix, old.matrix) for new, old in pairs] == [True, False, False, True]


def test_training_sees_what_is_proved_and_a_failed_run_spoils_no_gradient():
    twin = {"network": Network.random([1, 4, 1], "tanh"), "inputs": ["x"]}
    trainable = TrainableProblem(
        synth.Problem(
            horizon=1,
            initial={"x": [0.1, 5]},
            dynamics={"x": "x^2 + u - v"},
            neural={"own": twin | {"outputs": ["u"], "train": True}, "fixed": twin | {"outputs": ["v"]}},
            spec={"low": "always (x <= 1)", "calm": "always (rate(u) <= 1)"},
        )
    )
    candidate = Training(trainable, State([], 0), 0, None).untrained()
    candidate = candidate._replace(learned=jax.tree.map(lambda array: array + 0.3, candidate.learned))
    runs, own = np.array([[0.0], [0.02], [1.0]]), trainable.networks["own"]

    def margins(at):
        stand_ins = own.stand_ins(own.weights(candidate.origins["own"], at))
        conditions, grids = Conditions(stand_ins, 1.0, 0.1, jnp.ones(2)), [Grid(np.linspace(0, 1, 41))]
        found = trainable.objective.under(
            conditions, grids, jnp.zeros((3, 0)), jnp.asarray(runs), [None]
        ).margins
        return found[:2].sum(), found

    slopes, found = jax.jit(jax.grad(margins, has_aux=True))(candidate.learned[1]["own"])
    accurate = trainable.measure(*trainable.filled(candidate), runs).measured.margins[0]
    assert np.allclose(found[:2], accurate[:2], atol=2e-3) and np.isnan(found[2]).all()
    assert all(np.isfinite(slope).all() and slope.any() for slope in jax.tree.leaves(slopes.moves))


def test_kinks_that_cancel_still_cost_a_proof():
    inputs = jnp.linspace(-1, 1, 33)[None, :, None]

    def error(matrix, bias, out):
        network = Network(
            [Layer(np.array(matrix), np.array(bias), "relu"), Layer(np.array(out), np.zeros(1))]
        )
        assert np.allclose(network(inputs).ravel() - network(np.zeros(1)), inputs.ravel())
        return relaxation_error(network, network.weights, inputs)

    assert error([[1.0]], [2.0], [[1.0]]) < 1e-4
    assert error([[1.0], [-1.0]], [0.0, 0.0], [[1.0, -1.0]]) == pytest.approx(0.5, abs=0.02)


def policy(x, p):
    return p["net"]["out"] @ p["net"]["activation"](p["net"]["hidden"] @ x)


NET = {"hidden": np.array([[0.5], [-0.3], [0.2]]), "out": jnp.full((1, 3), 0.1), "activation": jnp.tanh}
SAMPLED = {"function": policy, "inputs": ["x"], "outputs": ["u"], "every": 0.25}


@pytest.mark.parametrize(
    "sections",
    [
        {"dynamics": lambda t, x, p: {"y": p["k"] - x[1], "x": x[0] + policy(x[:1], p)[0]}},
        {"dynamics": {"x": "x + u", "y": "k - y"}, "neural": {"brake": SAMPLED}},
    ],
    ids=["dynamics", "sampled"],
)
def test_a_pytree_is_trained_and_returned_in_its_own_form(sections, tmp_path):
    problem = synth.Problem(
        horizon=2,
        initial={"x": [0.8, 1.2], "y": [0, 1]},
        parameters={"net": NET, "k": np.array([0.0, 1.0])},
        spec="always[1.5,2] (abs(x) <= 0.1)",
        **sections,
    )
    assert list(problem.parameters) == ["k"] and synth.simulate(problem, {"k": 0})["x"][-1] > 5
    result = synth.solve(problem, gap=math.inf, out=tmp_path)
    net = result.arrays["net"]
    assert result.verdict == "proved" and net["activation"] is jnp.tanh
    assert (net["hidden"].dtype, net["out"].shape) == (np.float64, (1, 3))
    givens = result, tmp_path / "result.json", {"net": net, "k": 0}
    ends = [synth.simulate(problem, given)["x"][-1] for given in givens]
    assert abs(ends[0]) < 0.1 and ends == pytest.approx([ends[0]] * 3, abs=1e-8)


def test_a_function_with_the_wrong_number_of_outputs_is_refused():
    with pytest.raises(InputError, match="has 1 outputs, but 2 are named"):
        synth.Problem(
            horizon=1,
            initial={"x": 1},
            dynamics={"x": "u + v"},
            parameters={"net": NET},
            neural={"brake": SAMPLED | {"outputs": ["u", "v"]}},
        )


def test_a_network_learns_to_drive_through_a_change_of_gear():
    problem = synth.Problem(
        horizon=3,
        initial={"v": [0, 0.2]},
        start_mode="low",
        modes={
            "low": {"dynamics": {"v": "3*tanh(u) - 0.2*v"}},
            "high": {"dynamics": {"v": "2*tanh(u) - v/2"}},
        },
        events=[{"from": "low", "when": "v >= 1", "to": "high", "set": {"v": "0.8*v"}}],
        neural={"law": {"inputs": ["v"], "outputs": ["u"], "layers": [4], "every": 0.25}},
        spec={"cruise": "always[2.5,3] (abs(v - 2) <= 0.1 and mode(high))"},
    )
    result = synth.solve(problem, gap=0.1)
    assert result.verdict == "proved" and result.robustness[0] > 0.05
    assert synth.simulate(problem, result)["mode"][-1] == "high"


def test_arrays_move_a_pulse_that_is_far_shorter_than_a_step():
    def dosed(t, x, p):
        on, size, _ = p["pulse"]
        return jnp.where((t > on) & (t < on + 1e-3), 1000 * size, 0) - x

    problem = synth.Problem(
        horizon=3,
        initial={"x": 0},
        parameters={"pulse": np.array([1.0, 0.5, 0.0])},
        dynamics=dosed,
        spec={"low": "always (x <= 1)", "lasts": "always[3,3] (x >= 0.3)"},
    )
    result = synth.solve(problem)
    on, size, _ = result.arrays["pulse"]
    assert result.verdict == "proved" and size < 1.001 and size * math.exp(on - 3) > 0.3


def test_a_network_learns_when_to_switch_though_at_first_it_never_does():
    problem = synth.Problem(
        horizon=3,
        initial={"x": 0},
        start_mode="on",
        modes={"on": {"dynamics": {"x": "2 - x"}}, "off": {}},
        events=[{"from": "on", "when": "u >= 0.5", "to": "off"}],
        neural={"law": {"inputs": ["x"], "outputs": ["u"], "layers": [4]}},
        spec={"level": "always[2,3] (abs(x - 1) <= 0.1)"},
    )
    result = synth.solve(problem)
    below, above = result.neural["law"](np.array([[0.9], [1.1]]))
    assert result.verdict == "proved" and below < 0.5 < above
