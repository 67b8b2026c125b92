"""Flowpipes as users make and ask them."""

import math
from fractions import Fraction
from functools import cache

import numpy as np
import pytest
from pytest import approx

from reach import Ensemble, Event, Flowpipe, InputError, Interval, System, Zonotope, flowpipe
from reach.core.cells import Node
from reach.integration.integrate import integrate
from reach.integration.settings import Settings
from reach.pipe import Enclosed, all_outputs
from stlset import prove
from tests.stlset.core.claims import claim

QUANTITIES = {
    "energy": "x^2 + y^2",
    "ratio": "x*y/(1 + x^2)",
    "peak": "max(x*x - x, y)",
    "undefined": "log(x)",
}


@cache
def rotation():
    system = System({"x": "-y", "y": "x"}, QUANTITIES)
    return flowpipe(system, Zonotope([1, 0], [[0.1, 0.01], [0.1, -0.01]]), 3)


def assert_tight(found, lo, hi, slack=1e-6):
    assert lo - slack < found[0] <= lo and hi <= found[1] < hi + slack


def test_a_zonotope_start_keeps_its_shape():
    assert rotation().complete
    assert_tight(rotation().bounds("x", 0), 0.89, 1.11)
    for side, width in ("x", 0.01), ("y", 0.1):
        middle = math.sqrt(0.5)
        assert_tight(
            rotation().bounds(side, math.pi / 4), middle * (1 - 2 * width), middle * (1 + 2 * width), 0.003
        )


def test_a_window_holds_what_lies_between_its_ends():
    assert_tight(
        rotation().bounds("y", 1, 2), rotation().bounds("y", 1)[0] + 1e-9, math.hypot(1.11, 0.09), 0.01
    )
    assert rotation().bounds("x", 2, 4) == rotation().bounds("undefined") == (-math.inf, math.inf)


@pytest.mark.parametrize("time", [0, 0.4, 1.7, 3])
def test_nonlinear_quantities_keep_correlations(time):
    a, b = np.meshgrid(*[np.linspace(-1, 1, 21)] * 2)
    z = (1 + 0.1 * a + 0.01 * b + 1j * (0.1 * a - 0.01 * b)) * np.exp(1j * time)
    x, y = z.real, z.imag
    truth = {"energy": x**2 + y**2, "ratio": x * y / (1 + x**2), "peak": np.maximum(x * x - x, y)}
    for key, values in truth.items():
        assert_tight(rotation().bounds(key, time), values.min(), values.max(), 0.06)
    change = x**2 - (1 + 0.1 * a + 0.01 * b) ** 2
    assert_tight(rotation().bounds("x^2 - at(x, 0)^2", time), change.min(), change.max(), 0.15)


def test_the_bounds_of_a_new_expression_are_its_own():
    pipe = flowpipe(System({"x": "-x", "y": "1"}), {"x": (1, 2), "y": (10, 11)}, 1)
    assert_tight(pipe.bounds("y^2", 1), 121, 144, 0.5)
    assert_tight(pipe.bounds("x^2", 0), 1, 4, 0.5)


@pytest.mark.parametrize("horizon", ["1e-307", "1e-280", "1e-250"])
def test_a_tiny_horizon_never_loses_the_motion(horizon):
    end = Fraction(horizon)
    pipe = flowpipe(System({"x": "1e300"}), {"x": 0}, end)
    lo, hi = pipe.bounds("x", end)
    assert lo <= 10**300 * end <= hi and pipe.complete == (horizon == "1e-250")
    task = claim({"low": f"always (x <= {float(10**299 * end)})"}, {"x": "1e300"}, {"x": 0}, end)
    assert prove([task], effort=0.05).verdict == ("refuted" if pipe.complete else "unknown")


def pipe_of(ensemble, *parts):
    """Each part has the settings of its tubes. Two parts are the halves of x."""
    outputs, root = all_outputs(ensemble), Node(ensemble.ranges)
    leaves = root.split("x", root.cell["x"].middle) if len(parts) > 1 else [root]
    for leaf, settings in zip(leaves, parts, strict=True):
        for each in settings:
            strides = np.ones(7) if each is CUT_SHORT else None  # one step to each of the first jumps
            tube = integrate(outputs, leaf.cell, each, Fraction(1), strides=strides)
            leaf.evidence.append(Enclosed(each, tube))
    return Flowpipe(outputs, Fraction(1), root)


CUT_SHORT, WHOLE = Settings(), Settings("box")
STAIRS = System({"x": "1"}, events=[Event({"x": "x + 10"}, every=Fraction(1, 50))])


def test_a_tube_that_stops_at_a_jump_does_not_hide_the_value_after_it():
    pipe = pipe_of(Ensemble(STAIRS, {"x": 0}), [CUT_SHORT, WHOLE])
    time = pipe.parts[0].tubes[0].reached
    assert pipe.complete and 0 < time < 1 and (time * 50).denominator == 1
    assert_tight(pipe.bounds("x", time), 501 * time + 10, 501 * time + 10, 0.01)
    assert_tight(pipe.bounds("x", 0, time), 10, 501 * time + 10, 0.01)


def test_an_incomplete_flowpipe_ends_with_the_limit_from_the_left():
    pipe = pipe_of(Ensemble(STAIRS, {"x": (0, 2)}), [CUT_SHORT], [WHOLE])
    lo, hi = pipe.bounds("x", pipe.reached)
    assert not pipe.complete and "0.14" in pipe.reason
    assert lo <= 501 * pipe.reached and 501 * pipe.reached + 2 <= hi


def test_a_jump_that_may_be_undefined_ends_the_flowpipe():
    system = System({"x": "1"}, events=[Event({"x": "1/(x - 1)"}, at=[0.5])])
    pipe = pipe_of(Ensemble(system, {"x": (0, 1)}), [WHOLE])
    assert pipe.reached == 0.5 and "undefined" in pipe.reason
    assert pipe.bounds("x") == approx((0, 1.5), abs=1e-6)


def test_a_start_after_time_zero_is_refused():
    with pytest.raises(InputError):
        Ensemble(STAIRS, {"x": 0}, start=1)


def test_single_precision_is_refused():
    with pytest.raises((InputError, TypeError)):
        Interval(np.float32([0.1])) * Interval(np.float32([3]))


@pytest.mark.parametrize("quantity", ["x", "x^2 + v", "sqrt(1 + x^2)"])
def test_slices_hold_their_instants_and_are_no_wider_than_their_windows(quantity):
    system = System({"x": "v", "v": "-sin(x)"}, events=[Event({"x": "x + 1"}, at=[1, 2])])
    pipe = flowpipe(system, {"x": (0.9, 1.1), "v": 0}, 2)
    rows = pipe.sliced(quantity, 8)
    for i, (lo, hi) in enumerate(rows):
        window = pipe.bounds(quantity, i / 4, (i + 1) / 4)
        assert window[0] - 1e-9 <= lo and hi <= window[1] + 1e-9
        for instant in [i / 4, i / 4 + 0.24] + [2] * (i == 7):
            inner = pipe.bounds(quantity, instant)
            assert lo <= inner[0] + 1e-9 and inner[1] - 1e-9 <= hi
