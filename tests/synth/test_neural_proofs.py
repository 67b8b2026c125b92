"""Proofs of closed loops with networks bound the sampled margin, and come close to it."""

import json
from fractions import Fraction

import numpy as np
import pytest

import synth
from reach.errors import InputError
from reach.expression.network import Layer, Network
from reach.model.ensemble import Run
from synth import certificates


def controller(activation, inputs=2, width=12):
    """A random network that is mostly negative feedback."""
    first = np.random.default_rng(0).normal(size=(width, inputs))
    last = -first.sum(1)[None] * 3 / width
    return Network([Layer(first, np.linspace(-0.5, 0.5, width), activation), Layer(last, [0.1])])


def entry(activation="tanh", inputs=("x", "v"), output="u", width=12, **more):
    return {
        "network": controller(activation, len(inputs), width),
        "inputs": list(inputs),
        "outputs": [output],
        **more,
    }


def problem(quantity="x", limit=5, **sections):
    plant = {
        "initial": {"x": [0.375, 0.625], "v": [-0.125, 0.125]},
        "dynamics": {"x": "v", "v": "sin(x) + u"},
    }
    return synth.Problem(horizon=1, spec=f"always[1,1] ({quantity} <= {limit})", **plant | sections)


STANDARDISED = Network(
    [
        Layer(np.eye(2), [0, 0], "standardise", ([2, 3], 0.125)),
        *(x._replace(sources=()) for x in controller("tanh").layers),
    ]
)
CASES = {
    "sampled": {"neural": {"c": entry("relu", every=0.1)}},
    "nonlinear inputs": {"neural": {"c": entry("sigmoid", ["sin(x)", "x*v", "t", "u"], every=0.25)}},
    "continuous": {"neural": {"c": entry("softplus")}},
    "continuous kinks": {"neural": {"c": entry("relu")}},
    "continuous and large": {"neural": {"c": entry("tanh", ["x", "v", "sin(3*t)*x"], width=80)}},
    "standardised": {"neural": {"c": entry() | {"network": STANDARDISED}}},
    "in the formula": {"neural": {"c": entry()}, "quantity": "u"},
    "chained": {"neural": {"s": entry(output="seen"), "c": entry("relu", ["x - seen/4", "v"], every=0.2)}},
    "inside an event": {
        "neural": {"c": entry(output="wanted")},
        "initial": {"x": [0.375, 0.625], "v": [-0.125, 0.125], "u": 0},
        "events": [{"every": 0.2, "set": {"u": "2*tanh(wanted)", "v": "0.9*v"}}],
    },
    "beside a guard": {
        "neural": {"c": entry(every=0.5)},
        "events": [{"when": "t + x/10 >= 0.8", "set": {"v": "v + 0.1"}}],
    },
    "prepared": {"neural": {"c": entry(every=0.25)}, "prepare": {"duration": 0.4}},
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_bound_just_above_the_sampled_runs_is_proved(case):
    quantity = case.get("quantity", "x")
    runs = [Run({"x": Fraction(x, 8), "v": Fraction(v, 8)}) for x in (3, 4, 5) for v in (-1, 0, 1)]
    most = max(
        synth.simulate(problem(**case), run=run, columns=quantity, points=2)[quantity][-1] for run in runs
    )
    result = synth.verify(problem(limit=most + 0.003, **case), gap=np.inf)
    assert result.verdict == "proved" and result.robustness[0] <= 0.003 + 1e-7


def test_a_failing_controller_is_refuted_in_one_cell():
    result = synth.verify(problem(limit=-1, **CASES["sampled"]), gap=np.inf)
    assert result.verdict == "refuted" and result.outcome.work < 0.2


@pytest.mark.parametrize("case", ["sampled", "continuous and large"])
def test_a_certificate_holds_its_network(tmp_path, case):
    path = tmp_path / "proof.json"
    certificates.save(synth.verify(problem(**CASES[case])), path)
    assert certificates.check(path).verdict == "proved"
    record = json.loads(path.read_text())
    record["problem"]["neural"]["c"] |= {"network": None, "file": "other.onnx"}
    path.write_text(json.dumps(record))
    with pytest.raises(InputError, match="names an ONNX file"):
        certificates.check(path)
