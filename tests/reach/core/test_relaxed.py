"""Flows with continuous networks contain their runs, even over long steps, and are narrow."""

from fractions import Fraction

import numpy as np
import pytest

from reach import Ensemble, Event, Network, System
from reach.expression import name
from reach.expression.layers import outputs
from reach.integration.integrate import integrate
from reach.integration.settings import Settings
from reach.model.relaxation import relaxation
from reach.pipe import all_outputs
from reach.simulation.batched import simulate_many

X, V, K = map(name, "xvk")


def ensemble(activation, inputs=("x", "v"), gain=3):
    first, second = (Network.random([len(inputs), 16, 16, 3], activation, seed) for seed in (0, 1))
    first = first.with_weights([(gain * matrix, bias + 0.1) for matrix, bias in first.weights])
    (a, _, b), c = outputs(first, inputs), outputs(second, inputs[::-1])[1]
    dynamics = {"x": V + b / gain**3, "v": -K * X + c * a / gain**3 - V}
    system = System(dynamics, disturbances={"w": (0, 0)}, events=[Event({"v": "v - 0.3"}, at=[0.7])])
    return Ensemble(system, {"x": (0.875, 1), "v": 0.5}, {"k": (3, 3.25)})


@pytest.mark.parametrize("steps, excess", [(6, 30), (256, 0.25)])
@pytest.mark.parametrize(
    "activation, inputs",
    [("relu", ("x", "v")), ("tanh", ("x*v", "cos(3*t)", "k", "2")), ("softplus", ("x", "v"))],
)
def test_runs_stay_inside(activation, inputs, steps, excess):
    runs = ensemble(activation, inputs)
    channels = all_outputs(runs)
    assert relaxation(channels.model)
    settings = Settings(degree=2, tolerance=1e-4, segments=2, rough_segments=steps)
    tube = integrate(channels, runs.ranges, settings, Fraction(3, 2))
    assert tube.failure is None
    ticks = np.arange(60, dtype=object) * tube.unit
    bounds = channels.bounds(tube, tube.cut(ticks, ticks, 40 * tube.unit))
    x, k = (grid.ravel() for grid in np.meshgrid(np.linspace(0.875, 1, 5), np.linspace(3, 3.25, 5)))
    values = simulate_many(
        runs, np.arange(60) / 40, {"x": x, "k": k, "w": 0 * x}, ["x", "v"], tolerance=1e-11
    )
    for row, key in enumerate("xv"):
        lo, hi = bounds.lo[row], bounds.hi[row]
        assert (lo - 1e-9 <= values[key]).all() and (values[key] <= hi + 1e-9).all()
        assert (hi - lo).sum() < (1 + excess) * np.ptp(values[key], axis=0).sum()


@pytest.mark.parametrize("inputs", [("abs(x)", "v"), ("x", "v + w")])
def test_inputs_without_a_smooth_rate_leave_the_network_on_the_tape(inputs):
    assert relaxation(all_outputs(ensemble("tanh", inputs)).model) is None
