"""Runs on their own clocks are still enclosed at every real time."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from reach import Ensemble, Event, InputError, System
from reach.arithmetic.interval import Interval
from reach.core.tube import HI, LO, Tube, flat_curves
from reach.integration.clocks import in_real_time
from reach.integration.settings import Settings
from tests.reach.exact import integrated
from tests.reach.runs import LINEAR, Enclosure

PLAIN = Settings(degree=2, order=4, tolerance=1e-6)
CLOCKS = replace(PLAIN, clocks=True)


def spinning(force="0", **sections):
    """A limit cycle that turns at the uncertain speed k, so runs drift apart in phase."""
    dynamics = {"x": f"-k*y + x*(1 - x^2 - y^2) + {force}", "y": "k*x + y*(1 - x^2 - y^2)", "k": "0"}
    starts = {"x": 1, "y": 0, "k": (Fraction(39, 10), Fraction(41, 10))}
    return dynamics, Ensemble(System(dynamics, **sections), starts)


def assert_encloses(found, dynamics, **more):
    for k in np.linspace(3.9, 4.1, 5):
        found.assert_holds(integrated(dynamics, {"x": 1, "y": 0, "k": k}, found.times, **more), slack=1e-9)


@pytest.mark.parametrize("settings", [CLOCKS, replace(LINEAR, clocks=True)], ids=["taylor", "linear"])
def test_runs_that_drift_in_phase(settings):
    dynamics, ensemble = spinning()
    found = Enclosure(ensemble, 2, replace(settings, segments=400))
    assert_encloses(found, dynamics)
    assert np.ptp(found.final()) < (1.3 if settings is CLOCKS else 2) * (np.cos(7.8) - np.cos(8.2))


def test_clocks_carry_a_set_that_a_polynomial_cannot():
    dynamics, ensemble = spinning()
    assert Enclosure(ensemble, 12, PLAIN).tube.failure
    found = Enclosure(ensemble, 12, CLOCKS)
    assert found.tube.failure is None and abs(found.bounds.hi[0]).max() < 1.05
    assert_encloses(found, dynamics)


def test_the_error_of_the_lag_does_not_grow_by_folding():
    found = Enclosure(spinning()[1], 60, replace(CLOCKS, tolerance=1e-8), count=1)
    assert found.tube.failure is None and abs(found.bounds.hi[0]).max() < 1.05


@pytest.mark.parametrize("times", [[1], [0.5, 0.53125, 2]], ids=["one", "close and last"])
def test_runs_meet_for_a_jump(times):
    jump = {"x": "-x", "y": "y/2 + x/4"}
    dynamics, ensemble = spinning(events=[Event(jump, at=times)])
    found = Enclosure(ensemble, 2, CLOCKS, count=128)
    assert found.tube.failure is None
    run = {"jumps": dict.fromkeys(times, jump)}
    if 2 in times:  # the reference stops before a jump at its last time
        found.times[-1] += 1e-12
    assert_encloses(found, dynamics, **run)
    assert np.ptp(found.final()) < 0.6


def test_forcing_follows_each_runs_real_time():
    dynamics, ensemble = spinning("sin(3*t) + where(t - 1, -1, 1)")
    found = Enclosure(ensemble, 2, CLOCKS)
    assert found.tube.failure is None
    assert_encloses(found, dynamics, switches=[1])


def tube(lags, failure=None):
    """Segments of length 1, then an instant. A segment's value is its index."""
    lags, count = np.array(lags, dtype=float), len(lags)
    ends = (np.stack([np.arange(count), side], axis=1) for side in lags.T)
    ticks = np.array([*range(count), count - (failure is None)], dtype=object)
    return Tube(
        ticks, 1, flat_curves(Interval(*ends)), failure, 0, 0.0, np.zeros(0), np.zeros(2), np.zeros((2, 0))
    )


def windows(found):
    return list(zip(found.curves[:, 0, 0, LO], found.curves[:, 0, 0, HI], strict=True))


def test_a_real_time_takes_every_segment_that_may_reach_it():
    found = in_real_time(tube([(0.5, 1.5)] * 5), [])
    assert found.failure is None and windows(found) == [(0, 0), (0, 1), (0, 2), (1, 3), (2, 3)]


def test_time_that_some_run_has_not_reached_is_not_covered():
    found = in_real_time(tube([(-1.5, 0)] * 5), [])
    assert found.failure and found.reached == 2


def test_no_run_is_across_a_meeting():
    found = in_real_time(tube([(-1.5, 1.5)] * 5), [2, 4])
    assert windows(found)[:4] == [(0, 1), (0, 1), (2, 3), (2, 3)]


def test_a_meeting_inside_a_merged_segment_parts_nothing():
    lagging = tube([(-1.5, 1.5)] * 5)
    found = in_real_time(replace(lagging, ticks=2 * lagging.ticks, unit=2), [3, 8])
    assert windows(found)[:3] == [(0, 2), (0, 3), (0, 3)]


def test_boxes_have_no_clocks():
    with pytest.raises(InputError):
        Settings("box", clocks=True)
