"""Each term for rounding on its own, with exact operands. In a whole step they would hide one another."""

from fractions import Fraction

import numpy as np
import pytest

from reach.arithmetic.rounding import roundoff
from reach.core.box_step import _lowest, record_box
from reach.core.gradients import MID, Balls
from reach.core.monomials import basis
from reach.core.ranges import CHOOSE, enclose_slots
from reach.core.recording import new_curve, record
from reach.core.sets import Channels, carry_errors, measure, measure_channels, new_set
from reach.core.taylor_step import _sum_jacobian, expand, new_taylor_work
from reach.core.tube import HI, LO, SLOPES
from reach.expression import expression
from reach.model.tape import lower
from tests.reach.exact import fractions, holds, mp, support

pytestmark = pytest.mark.filterwarnings("ignore:(overflow|invalid value) encountered")
POINTS = basis(0, 0)
seeded = pytest.mark.parametrize("rng", range(6), indirect=True)


@pytest.fixture
def rng(request):
    return np.random.default_rng(request.param)


def channel(*weights):
    mid = np.array([weights], dtype=float)
    return Channels(mid, abs(mid) * roundoff(2 * len(weights)))


def zonotope(generators, channels):
    states, count = generators.shape
    found = new_set(states, POINTS, count + states, channels)
    found.generators[:, :count], found.used[0] = generators, count
    measure(found)
    return found


@seeded
def test_a_zonotope_is_measured_from_above(rng):
    generators, channels = rng.normal(size=(2, 40)), channel(0.3, -0.1)
    generators[1] = 3 * generators[0]  # so that the channel nearly cancels
    found = zonotope(generators, channels)
    measure_channels(channels, found)
    assert (support(generators, np.eye(2)) <= fractions(found.spread)).all()
    assert support(generators, channels.mid)[0] <= Fraction(found.along[0]) < 1e-12


@seeded
def test_errors_are_carried_with_the_rounding_of_their_product(rng):
    generators, jacobian = rng.normal(size=(2, 5)), rng.normal(size=(2, 2))
    old, new = (zonotope(generators, channel(1, 0)) for _ in range(2))
    carry_errors(old, jacobian, np.zeros((2, 2)), np.zeros(2), new)
    lost = abs(fractions(jacobian) @ fractions(generators) - fractions(new.generators[:, :5])).sum(1)
    assert (lost <= fractions(new.generators[:, 5:].diagonal())).all() and new.used[0] == 7
    assert new.generators[:, 5:].max() < 1e-13


@seeded
def test_the_terms_of_a_jacobian_are_summed_with_their_rounding(rng):
    gradient, (jacobian, radius) = np.zeros((2, 6, 2, 2)), np.zeros((2, 2, 2))
    gradient[:, 1:, MID] = rng.normal(size=(2, 5, 2))
    _sum_jacobian(Balls(None, gradient), np.ones(2), jacobian, radius, np.zeros(2))
    exact = fractions(np.eye(2)) + fractions(gradient[:, :, MID]).sum(1)
    assert (abs(exact - fractions(jacobian)) <= fractions(radius)).all() and radius.max() < 1e-13


def test_control_points_keep_a_change_that_is_below_rounding():
    tape, channels = lower([expression("2^-60")], "x", {}).tape, channel(1)
    work, curve, old = (
        new_taylor_work(tape, POINTS, 3),
        new_curve(4, 1, POINTS, channels),
        zonotope(np.zeros((1, 0)), channels),
    )
    old.polynomial[:] = work.near.ends[0] = 1
    enclose_slots(tape, work.lines, work.near, CHOOSE)
    expand(tape, POINTS, old, 1.0, np.zeros(3, int), work, curve)
    assert (curve.control == 1).all() and 2.0**-60 <= work.error[0] < 1e-15
    assert 2 * 2.0**-60 <= curve.bulge[0] < 1e-15


@seeded
def test_a_channel_that_cancels_is_recorded_with_its_rounding(rng):
    channels, x = channel(0.3, -0.1), rng.normal() * np.array([1, 3])
    curve, segments = new_curve(3, 2, POINTS, channels), np.zeros((2, 3, 1, SLOPES))
    curve.control[:] = x[:, None]
    record(POINTS, channels, curve, segments[0])
    record_box(channels, box := np.stack([x, x], axis=1), box, segments[1])
    for entry in segments[:, 0, 0]:
        assert holds(entry[LO], entry[HI], fractions(channels.mid[0]) @ fractions(x))
        assert entry[HI] - entry[LO] < 1e-13


def test_a_channel_whose_partial_sum_overflows():
    box, segment = np.full((3, 2), 1e308), np.zeros((1, 1, SLOPES))
    record_box(channel(1, 1, -1), box, box, segment)
    assert not segment[0, 0, LO] > 1e308


@pytest.mark.parametrize("z", [-1e6, -30, -1, -1.1e-3, -0.9e-3, 1e-12, 0.9e-3, 1.1e-3, 1, 600])
@pytest.mark.parametrize("rate", [0.7, -0.7])
def test_the_side_of_a_box(z, rate):
    exact = mp.mpf(rate) * mp.expm1(z) / z
    assert exact - 1e-8 * abs(exact) < _lowest(0.0, rate, (z, z), 1.0) <= exact


def test_the_side_of_a_box_whose_rate_overflows_over_the_step():
    # y' = -1e200 y, from -1e100, stays below 0.
    assert not _lowest(-1e100, 1e300, (-1e200, -1e200), 1e9) > 1e95
