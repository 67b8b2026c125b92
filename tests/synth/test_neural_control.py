"""Networks that were trained elsewhere are proved, as sampled controllers and as terms of the dynamics."""

import math
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import reach
import synth
from reach.expression import name

WEIGHTS = {
    "hidden": np.array([1.0, -0.8, 0.5]),
    "bias": np.array([0.1, 0.2, -0.3]),
    "out": np.array([-2, 1.5, -1]),
}


def test_the_example_proves_its_pendulum():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "pendulum_network.py"))
    example["STARTS"].update(angle=[0.25, 0.3], speed=[0.3, 0.3])
    weights = example["train"](steps=100)
    problem = example["closed_loop"](weights)
    result = synth.verify(problem, gap=math.inf)
    assert result.verdict == "proved"

    state, highest = np.array([0.3, 0.3]), 0.3
    for _ in range(5):
        torque = float(example["controller"](weights, state))
        run = solve_ivp(
            lambda _, x, u: [x[1], 9.81 * math.sin(x[0]) - 0.1 * x[1] + u],
            (0, 0.1),
            state,
            args=[torque],
            rtol=1e-9,
        )
        state, highest = run.y[:, -1], max(highest, run.y[0].max())
    assert 0 < result.requirements["upright"][0] <= 0.45 - highest + 1e-6


@pytest.mark.parametrize(
    "activation, plain, sampled",
    [
        (jax.nn.relu, lambda v: np.maximum(v, 0), True),
        (jax.nn.sigmoid, lambda v: 1 / (1 + np.exp(-v)), False),
        (jax.nn.softplus, lambda v: np.logaddexp(v, 0), True),
    ],
)
def test_a_small_network_is_proved_to_within_a_thousandth(activation, plain, sampled):
    def network(weights, x, activation=activation):
        return weights["out"] @ activation(weights["hidden"] * x + weights["bias"])

    def final(x):
        if not sampled:
            return solve_ivp(lambda _, x: network(WEIGHTS, x, plain) - x, (0, 1), [x], rtol=1e-9).y[0, -1]
        for _ in range(4):
            x += (1 - math.exp(-0.25)) * (network(WEIGHTS, x, plain) - x)
        return x

    output = reach.trace(network, reach.named(WEIGHTS), "x")
    limit = max(map(final, np.linspace(0.2, 1, 41))) + 1e-3
    problem = synth.Problem(
        horizon=1,
        initial={"x": [0.2, 1], "u": 0},
        parameters=dict.fromkeys(reach.flatten(WEIGHTS), (-5, 5)),
        dynamics={"x": "u - x" if sampled else output - name("x"), "u": 0},
        events=[reach.Event({"u": output}, every=0.25)] if sampled else None,
        spec=f"always[1,1] (x <= {limit})",
    )
    result = synth.verify(problem, WEIGHTS, gap=math.inf)
    assert result.verdict == "proved"
    assert result.robustness[0] <= 1.001e-3
    assert result.robustness[1] >= 0.9e-3
