"""Sets that are cut on their way still hold every run."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from reach import Ensemble, Event, System
from reach.core import monomials
from reach.core.halving import halves
from reach.integration.settings import Settings
from reach.model.prepared import Model
from reach.search.strategy import careful
from tests.reach.exact import integrated
from tests.reach.runs import Enclosure


def exactly(polynomial, point, degree):
    terms = [np.prod([Fraction(1), *(point[v] for v in m)]) for m in monomials.monomials(len(point), degree)]
    return [sum(Fraction(c) * term for c, term in zip(row, terms, strict=True)) for row in polynomial]


@pytest.mark.parametrize("degree", [1, 2, 4])
def test_each_point_lies_in_one_of_the_halves(degree):
    rng, basis = np.random.default_rng(degree), monomials.basis(3, degree)
    polynomial, weights = rng.normal(size=(2, len(basis.even))), np.array([0.5, 1.0, -0.25])
    parts = halves(basis, polynomial, weights, 1)
    # The radius, as it was rounded, is the slope of a polynomial that is the pivot itself.
    radius = Fraction(halves(basis, np.eye(1, len(basis.even), 2), weights, 1)[0][0][0, 2])
    for point in [(1, 1, -1), (-1, -1, 1), *rng.uniform(-1, 1, (6, 3))]:
        point = [Fraction(x) for x in point]
        along = sum(Fraction(w) * x for w, x in zip(weights, point, strict=True))
        (half, rounding), new = parts[along > 0], along / radius - (1 if along > 0 else -1)
        found = exactly(half, [point[0], new, point[2]], degree)
        assert abs(new) <= 1 and rounding.max() < 1e-11
        for a, b, allowed in zip(exactly(polynomial, point, degree), found, rounding, strict=True):
            assert abs(a - b) <= Fraction(allowed)


@pytest.mark.parametrize("jumps", [{}, {2.5: {"x": "x", "y": "0.9*y", "z": "z"}}])
def test_an_oscillator_gets_through_in_parts(jumps):
    dynamics = {"x": "y", "y": "2*(1 - x^2)*y - x + z", "z": "-2*z"}
    ranges = {"x": (1.3, 1.5), "y": (2.3, 2.5), "z": (-0.1, 0.1)}
    ensemble = Ensemble(System(dynamics, events=[Event(new, at=[t]) for t, new in jumps.items()]), ranges)
    whole = Settings(degree=3, segments=128, max_work=2.0)
    assert Enclosure(ensemble, 8, whole).tube.failure
    found, cut_short = (
        Enclosure(ensemble, 8, replace(whole, parts=True, max_work=work)) for work in (2.0, 0.05)
    )
    assert np.ptp(found.final()) < 0.5 and cut_short.tube.failure
    for corner in np.random.default_rng(0).integers(2, size=(5, 3)):
        start = {key: span[side] for (key, span), side in zip(ranges.items(), corner, strict=True)}
        for each in found, cut_short:
            each.assert_holds(integrated(dynamics, start, each.times, jumps=jumps))


@pytest.mark.parametrize("jumps", [{}, {5: {"x": "x", "y": "y + 0.05", "k": "k"}}])
def test_a_relaxation_oscillator_gets_through_on_its_own_clocks(jumps):
    dynamics = {"x": "20*(x - x^3/3 - y)", "y": "k*x", "k": "0"}
    ranges = {"x": (1.9, 2.1), "y": (-0.05, 0.05), "k": (0.39, 0.41)}
    ensemble = Ensemble(System(dynamics, events=[Event(new, at=[t]) for t, new in jumps.items()]), ranges)
    settings = careful(Model(ensemble))
    assert Enclosure(ensemble, 8, replace(settings, clocks=False, parts=False)).tube.failure
    found, cut_short = (Enclosure(ensemble, 8, replace(settings, max_work=w), count=400) for w in (14.0, 0.3))
    assert found.tube.failure is None and 2.1 <= found.bounds.hi[0].max() < 2.2 and cut_short.tube.failure
    for corner in np.random.default_rng(0).integers(2, size=(4, 3)):
        start = {key: span[side] for (key, span), side in zip(ranges.items(), corner, strict=True)}
        for each in found, cut_short:
            each.assert_holds(integrated(dynamics, start, each.times, jumps=jumps), slack=1e-8)
