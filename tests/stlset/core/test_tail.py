"""A cell's own bounds for all time hold whatever invariant set a plan names."""

import math
from dataclasses import replace
from fractions import Fraction

import pytest

import synth
from reach import Event
from reach.integration.invariant import Axis, Candidate
from stlset.core.task import Attempt, Task

SHAKEN = {"initial": {"x": [0, 1]}, "disturbances": {"w": [0.2, 0.8]}, "dynamics": {"x": "w - x"}}
DOSED = {"initial": {"x": [0, 3]}, "dynamics": {"x": "-x"}, "events": [{"every": 1, "set": {"x": "x + 1"}}]}
TROUGH = 1 / math.expm1(1)


def bounds(sections, spec, start=1):
    claim = synth.Problem(horizon="inf", **sections, spec=spec).claim()
    axes = {"x": Axis(Fraction(-9), Fraction(9), 1)}
    task = Task(replace(claim, invariant=Candidate(Fraction(start), Fraction(1), axes, frozenset({(0,)}))))
    return task.signals(task.ranges, Attempt(precision=1e-4)).bounds("spec")


@pytest.mark.parametrize(
    ("spec", "margin"),
    [
        ("always[20,inf] (x >= 0.5)", TROUGH - 0.5),
        ("always[20,inf] (x >= 0.6)", TROUGH - 0.6),
        ("always[20,inf] eventually[0,0.5] (x <= 1)", 1 - (1 + TROUGH) * math.exp(-0.5)),
        ("not eventually[20,inf] always[0.5,1] (x >= 1)", 1 - (1 + TROUGH) * math.exp(-0.5)),
    ],
)
def test_a_settled_cell_has_nearly_the_margin_of_its_cycle(spec, margin):
    lo, hi = bounds(DOSED, spec, start=12)
    assert margin - 0.02 <= lo <= margin <= hi


def test_a_box_that_the_runs_leave_gives_no_tail():
    rising = {"initial": {"x": [0, 0.1]}, "dynamics": {"x": "(5 - x)/50"}}
    assert bounds(rising, "always (x <= 4)")[0] <= -1


@pytest.mark.parametrize("spec", ["always (x + t <= 100)", "always (x - at(x, 0) <= 0.7)"])
def test_a_requirement_that_reads_the_time_has_no_tail(spec):
    assert bounds(SHAKEN, spec)[0] == -math.inf


def test_a_sampling_stays_ahead_of_the_other_jumps():
    """The sample is of x before the dose, so that x settles to 2 after it, and not to 1."""
    events = [Event({"x": "x + 1"}, every=1, priority=5), Event({"x": "x/2"}, every=1, samples=True)]
    lo, hi = bounds({"initial": {"x": [0, 1]}, "events": events}, "always[30,inf] (x >= 1.5)", start=20)
    assert 0.49 <= lo <= 0.5 <= hi
