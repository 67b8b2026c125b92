import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest

from reach.expression import floats
from reach.model.ensemble import Ensemble
from reach.model.system import System
from reach.runtime import compiled
from reach.simulation.accurate import simulate
from stlset.claim import Claim
from stlset.logic.text import parse
from stlset.search.batch_robustness import batch_robustness
from stlset.search.falsify import falsify
from stlset.search.scoring import on_outputs
from stlset.traces.sampled import robustness
from synth.training.circuit import circuit
from synth.training.moving_windows import moving_robustness

RANDOM = np.random.default_rng(0)
TIMES = np.concatenate([[0], np.cumsum(RANDOM.uniform(0.02, 0.3, 50))])
SIGNALS = {key: np.cumsum(RANDOM.normal(size=(40, len(TIMES))), axis=1) for key in "xy"}


def claim(system, initial, horizon, **spec):
    return Claim(
        Ensemble(system, initial), {key: parse(text) for key, text in spec.items()}, Fraction(horizon)
    )


def test_it_finds_a_resonance_as_a_short_bang_bang_signal():
    system = System({"x": "v", "v": "w - 4*x", "idle": "d"}, disturbances={"w": (-1, 1), "d": (0, 1)})
    swing = claim(system, {"x": 0, "v": 0, "idle": (0, 1)}, 8, low="always (x <= 2)")
    ((margin, requirement, run),) = falsify(swing)
    # The best signal gains 1/2 in each half period, and five of those fit.
    assert requirement == "low" and margin == pytest.approx(2 - 2.5, abs=0.03)
    assert {level.value for level in run.disturbances["w"].values} == {-1, 1}
    assert len(run.disturbances["w"].times) <= 7
    swing.ensemble.single(run)  # every range and disturbance has an admissible value
    replayed = simulate(swing.ensemble, np.linspace(0, 8, 2001), run)["x"]
    assert 2 - replayed.max() == pytest.approx(margin, abs=0.005)


def test_it_finds_a_worst_start_inside_the_box_for_each_requirement():
    system = System({"x": "0", "y": "0", "z": "exp(-30*((x - 0.3)^2 + (y - 0.8)^2))"})
    hill = claim(system, {"x": (0, 1), "y": (0, 1), "z": 0}, 1, wide="x - y <= 3", low="always (z <= 0.99)")
    (margin, first, run), (other, second, corner) = falsify(hill, seed=3)
    assert (first, second) == ("low", "wide") and margin == pytest.approx(-0.01, abs=1e-3)
    assert float(run.values["x"]) == pytest.approx(0.3, abs=0.01)
    assert other == 2 and corner.values == {"x": 1, "y": 0}


@pytest.mark.parametrize(
    "text",
    [
        "x >= y",
        "always (x >= 0 -> eventually[0.3,1.7] (y >= 1))",
        "eventually[0,2] always (abs(x) <= 3) and not always[1,1] (y <= 0)",
        "always[0,3] eventually[0.01,0.05] (x <= 1)",
        "always[0,2] ((x >= -2) until[0.5,2] (y >= 1)) or (x <= 1) until (y <= -3)",
        "always[4,20] (abs(x - at(y, 2.5)) <= 2*at(x + at(y, 1), 3))",
    ],
)
def test_a_circuit_and_a_batch_have_the_sampled_robustness(text):
    outputs = {}
    formula = on_outputs(parse(text), outputs)
    (root,), inputs = circuit([formula], TIMES, [signal.value for signal in outputs.values()], 6.0)
    rows = np.array(floats.values(outputs, SIGNALS)).transpose(2, 0, 1).reshape(-1, 40)
    (found,) = floats.values([root], {node.value: row for node, row in zip(inputs, rows, strict=True)})
    wanted = robustness(text, TIMES, SIGNALS, horizon=6)
    np.testing.assert_allclose(found, wanted, atol=1e-12)
    np.testing.assert_allclose(batch_robustness(parse(text), TIMES, SIGNALS, 6.0, 40), wanted, atol=1e-12)


@pytest.mark.parametrize(
    "text",
    [
        "always[d,5] (x >= 0)",
        "always[0,2] (x >= 0 -> eventually[0,d] (y >= 1))",
        "(x >= -3) until[d/2,d] (y >= 1)",
    ],
)
def test_each_run_may_have_its_own_window(text):
    formula, ends = parse(text), np.repeat([[0.4], [2.3]], 20, axis=0)
    found = compiled(lambda signals: moving_robustness(formula, TIMES, signals, 6.0))(SIGNALS | {"d": ends})
    wanted = np.where(ends[:, 0] < 1, *(robustness(text, TIMES, SIGNALS | {"d": end}) for end in (0.4, 2.3)))
    np.testing.assert_allclose(found, wanted, atol=0.5 if "until" in text else 1e-9)
    assert np.median(np.abs(found - wanted)) < 1e-9
    np.testing.assert_allclose(
        batch_robustness(formula, TIMES, SIGNALS | {"d": ends}, 6.0, 40), wanted, atol=1e-12
    )


def test_it_finds_the_one_switch_that_matters():
    system = System({"x": "(t - 0.5)*w"}, disturbances={"w": (-1, 1)})
    ((margin, _, run),) = falsify(claim(system, {"x": 0}, 1, low="always[1,1] (x <= 0.2)"))
    assert margin == pytest.approx(-0.05, abs=1e-6)
    assert run.disturbances["w"].times == (0, Fraction(1, 2))


def test_it_loads_neither_jax_nor_scipys_solvers():
    code = (
        "import sys, synth; from stlset.search.falsify import falsify;"
        "p = synth.Problem(horizon=1, initial={'x': [0, 1]}, dynamics={'x': '-x'}, spec={'a': 'x <= 2'});"
        "print(falsify(p.claims[0])[0][0], {'jax', 'scipy.integrate'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["1.0", "set()"]
