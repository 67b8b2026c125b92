"""Robustness bounds on slices of time, against the definition.

The true signals are constant on each instant and open interval of a grid of quarters. So is every
subformula, and one sample of each makes the brute-force reading exact.
"""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reach.arithmetic.interval import EVERYTHING, UNDEFINED, Interval
from reach.expression import floats
from stlset.core.leaves import EDGE, reported, settled, whole
from stlset.core.slices import Enclosed, Grid, least
from stlset.logic.formula import Predicate, Temporal
from stlset.logic.semantics import duration, signal
from stlset.logic.text import parse
from tests.stlset.strategies import by_definition, formulas, seeded, windows

UNIT, TICKS, HORIZON = 4, np.arange(33), Fraction(3)
SIZE, STEP, LAST = 2 * len(TICKS), Fraction(1, 2 * UNIT), int(2 * UNIT * HORIZON)
FORMULAS = formulas(spans=st.one_of(windows(), windows(Fraction(1, UNIT), 3), st.none()))
RANDOM = st.integers(0, 2**16).map(np.random.default_rng)


def some_signals(rng):
    return {key: rng.normal(size=SIZE).cumsum() / 4 + rng.normal(size=SIZE) * rng.random() for key in "xy"}


def some_ticks(rng):
    return np.union1d(TICKS[rng.random(len(TICKS)) < rng.random()], [0, LAST // 2])


def slice_of_each_sample(ticks):
    samples = np.arange(SIZE)
    return 2 * (np.searchsorted(2 * ticks, samples, side="right") - 1) + ~np.isin(samples, 2 * ticks)


def bounds(formula, signals, ticks=TICKS, slack=0.0):
    """Bounds at each sample, from the hull of each margin on each slice, widened by `slack`."""
    owner, leaves = slice_of_each_sample(ticks), {}
    firsts = np.flatnonzero(np.diff(owner, prepend=-1))
    for part in formula.subformulas():
        if isinstance(part, Predicate):
            (margin,) = floats.values([part.margin], signals)
            hull = np.minimum.reduceat(margin - slack, firsts), np.maximum.reduceat(margin + slack, firsts)
            leaves[part] = settled(Interval(*hull), part.strict)
    return signal(formula, Enclosed(Grid(ticks.astype(object), UNIT, HORIZON), leaves))[owner]


def within(inner, outer):
    return ((outer.lo <= inner.lo) & (inner.hi <= outer.hi)).all()


@seeded(250)
@given(FORMULAS, RANDOM)
def test_a_signal_inside_the_enclosure_scores_inside_the_bounds(formula, rng):
    signals = some_signals(rng)
    truth = Interval(by_definition(formula, signals, STEP, LAST))
    assert within(truth, bounds(formula, signals, some_ticks(rng), rng.choice([0, 0, 0, 0.3], SIZE)))


@seeded(100)
@given(FORMULAS, RANDOM)
def test_tightening_the_enclosure_never_widens_the_bounds(formula, rng):
    signals, ticks, slack = some_signals(rng), some_ticks(rng), rng.random(SIZE)
    loose = bounds(formula, signals, ticks, slack)
    assert within(bounds(formula, signals, ticks, slack * rng.random(SIZE)), loose)
    assert within(bounds(formula, signals, TICKS, slack), loose)


@seeded(150)
@given(FORMULAS, RANDOM)
def test_the_bounds_converge_to_the_robustness(formula, rng):
    signals = some_signals(rng)
    truth = by_definition(formula, signals, STEP, LAST)
    for slack in 0.1, 0:
        found = bounds(formula, signals, slack=slack)
        assert np.allclose([found.lo + slack, found.hi - slack], truth, rtol=0, atol=1e-12)


@seeded(100)
@given(FORMULAS, RANDOM)
def test_a_verdict_on_a_prefix_never_flips(formula, rng):
    signals, before = some_signals(rng), EVERYTHING
    needed = int(duration(formula, HORIZON) / STEP) + 1
    for known in sorted([*rng.integers(0, SIZE, 4), needed]):
        found = bounds(formula, signals, slack=np.where(np.arange(SIZE) < known, 0, np.inf))[0]
        assert within(found, before)
        assert known < needed or found.lo == found.hi
        before = found


@seeded(150)
@given(FORMULAS, RANDOM)
def test_at_zero_the_sign_is_the_boolean_meaning(formula, rng):
    signals = {key: rng.choice([-1.0, 0, 1], SIZE // 3).repeat(3) for key in "xy"}
    found, truth = bounds(formula, signals), by_definition(formula, signals, STEP, LAST, boolean=True)
    assert (np.sign([found.lo, found.hi]) == truth).all()
    assert list(map(reported, found.lo)) == by_definition(formula, signals, STEP, LAST).tolist()


@pytest.mark.parametrize(
    ("lo", "hi", "strict", "signs"),
    [
        (0, 1, False, (1, 1)),
        (0, 1, True, (-1, 1)),
        (-1, 0, False, (-1, 1)),
        (-1, 0, True, (-1, -1)),
        (0, 0, None, (-1, 1)),
        (-5e-324, 1, False, (-1, 1)),
        (-EDGE, EDGE, True, (-1, 1)),
        (5e-324, 1, True, (1, 1)),
    ],
)
def test_margins_that_touch_zero(lo, hi, strict, signs):
    found = settled(Interval(np.float64(lo), np.float64(hi)), strict)
    assert (np.sign(found.lo), np.sign(found.hi)) == signs
    assert reported(found.lo) <= lo and hi <= reported(found.hi)


def test_a_margin_that_may_be_undefined_is_unbounded():
    for margin in UNDEFINED, Interval(np.float64(1), np.float64("nan")):
        assert within(EVERYTHING, settled(margin, False))


@seeded(60)
@given(formulas(), RANDOM)
def test_a_timeless_formula_as_one_expression(formula, rng):
    signals = some_signals(rng)
    for part in parse("x > 0 or y < 1 or not (x > y and y > 0)"), *formula.subformulas():
        if not any(isinstance(below, Temporal) for below in part.subformulas()):
            for sign in 1, -1:
                (found,) = floats.values([whole(part, sign)], signals)
                assert np.allclose(found, sign * by_definition(part, signals, STEP))


def test_the_least_of_every_range():
    values, (first, last) = np.random.default_rng(0).normal(size=37), np.triu_indices(37)
    assert least(values, first, last).tolist() == [
        min(values[a : b + 1]) for a, b in zip(first, last, strict=True)
    ]
