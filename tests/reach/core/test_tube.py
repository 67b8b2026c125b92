"""Slices and merged segments of curves, against exact rationals."""

from fractions import Fraction

import numpy as np
import pytest

from reach.arithmetic.interval import Interval
from reach.core.status import Cause, Failure
from reach.core.tube import CENTRE, HI, LO, RADIUS, SLOPES, Tube, flat_curves, hull_of, merged
from tests.reach.exact import bernstein, corners, fractions, holds


def random_curves(rng):
    curves = rng.normal(size=(6, 5, 1, SLOPES + 2))
    curves[..., LO], curves[..., HI] = curves[..., CENTRE] - 1, curves[..., CENTRE] + 1
    curves[..., RADIUS] = rng.uniform(1, 1.1, (6, 5, 1))
    return curves


def test_slices_contain_their_part_of_a_curve():
    rng, length = np.random.default_rng(0), 21
    curves = random_curves(rng)
    tube = Tube(np.arange(7).astype(object), 1, curves, None, 0, 0.0, None, None, None)
    segments, (first, last) = rng.integers(0, 6, 200), np.sort(rng.integers(0, length, (2, 200)), axis=0)
    last[::3], last[1::7] = first[::3], length
    slices = tube.cut(*((segments * length + x).astype(object) for x in (first, last)), length)
    found = slices.bounds()[:, 0]
    for i, segment in enumerate(segments):
        a, b = Fraction(int(first[i]), length), Fraction(int(last[i]), length)
        for s in a, (a + b) / 2, b:
            for side in curves[..., LO], curves[..., HI]:
                assert holds(found.lo[i], found.hi[i], bernstein(side[segment, :, 0], s))
    assert (found.hi - found.lo)[first == last] == pytest.approx(2, abs=1e-12)


def test_a_slice_allows_for_rounding_where_a_curve_crosses_zero():
    curves = np.zeros((1, 4, 1, SLOPES))
    curves[0, :, 0, :RADIUS] = np.array([-1, -1 / 3, 1 / 3, 1])[:, None] * 0.7
    ticks = np.arange(2**29 - 20, 2**29 + 20).astype(object)
    tube = Tube(np.array([0, 1], object), 1, curves, None, 0, 0.0, None, None, None)
    slices = tube.cut(ticks, ticks, 2**30)
    slices.begin[:] = slices.end[:] = ticks / 2**30
    found = slices.bounds()[:, 0]
    for lo, hi, s in zip(found.lo, found.hi, slices.end, strict=True):
        assert holds(lo, hi, bernstein(curves[0, :, 0, LO], Fraction(s))) and hi - lo < 1e-13


def test_a_merged_segment_contains_its_parts():
    curves = random_curves(np.random.default_rng(1))
    old, new = fractions(curves), fractions(merged(curves, np.array([0, 3, 4]))[[0, 0, 0, 1, 2, 2]])
    assert (new[..., LO] <= old[..., LO]).all() and (old[..., HI] <= new[..., HI]).all()
    for point in corners(2):
        away = abs((old - new)[..., CENTRE] + (old - new)[..., SLOPES:] @ point)
        assert (away + old[..., RADIUS] <= new[..., RADIUS]).all()


def test_a_hull_ends_with_its_shortest_tube():
    def tube(ticks, values, failure=None):
        curves = flat_curves(Interval(np.array(values, float)[:, None]))
        return Tube(np.array(ticks, dtype=object), 1, curves, failure, 0, 0.0, *np.zeros((3, 0)))

    first, second = tube([0, 2, 4, 4], [1, 2, 3]), tube([0, 1, 4, 4], [5, 0, 7])
    whole = hull_of([first, second])
    assert whole.ticks.tolist() == [0, 1, 2, 4, 4] and whole.failure is None
    assert whole.curves[:, 0, 0, :2].tolist() == [[1, 5], [0, 1], [0, 2], [3, 7]]
    for end in 3, 4:
        short = hull_of([first, tube([0, end], [9], Failure(Cause.BLEW_UP, end))])
        assert short.failure and short.ticks.tolist() == [0, 2, end]


def test_a_hull_of_many_segments_merges_them_and_loses_none():
    count, values = 10_000, np.random.default_rng(0).normal(size=(10_000, 1))
    ticks, lost = np.arange(count + 1).astype(object), Failure(Cause.BLEW_UP, count)
    hull = hull_of([Tube(ticks, 1, flat_curves(Interval(values)), lost, 0, 0.0, *np.zeros((3, 0)))])
    around = hull.curves[np.searchsorted(hull.ticks, ticks[:-1], side="right") - 1, 0]
    assert len(hull.curves) < count / 2 and hull.reached == count
    assert (around[..., LO] <= values).all() and (values <= around[..., HI]).all()
