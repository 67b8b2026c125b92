"""Runs that cross a level at times which no cut of the ranges brings together."""

import math

import pytest

import synth
from stlset.core.task import Attempt, Task

DRIFT = {"horizon": 2, "initial": {"x": [0, 0.1]}, "disturbances": {"w": [-0.4, 0.5]}}
DRIFT["dynamics"] = {"x": "1 + w"}
LEAK = DRIFT | {"initial": {"x": 0}, "disturbances": {"w": [-1, 1]}, "dynamics": {"x": "w - x"}}


def lower(sections, spec):
    task = Task(synth.Problem(**sections, spec=spec).claim())
    return task.signals(task.ranges, Attempt(precision=1e-4)).bounds("spec")[0]


@pytest.mark.parametrize(
    ("spec", "margin"),
    [
        ("eventually (abs(x - 0.7) <= 0.01)", 0.01),
        ("eventually[0.2,1.5] (x >= 0.69 and x <= 0.71 and x <= 5)", 0.01),
        ("not always (x < 0.69 or x > 0.71)", 0.01),
        ("always[2,2] once[0,2] (abs(x - 0.7) <= 0.01)", 0.01),
        ("(x <= 0.71) until[0.1,2] (x >= 0.69)", 0.01),
        ("(x <= 4) until (x >= 0.69 and x <= 0.71)", 0.01),
        ("always[2,2] ((x >= 0.69) since[0.1,2] (x <= 0.71))", 0.01),
        ("not ((x <= 0.69) until (x >= 0.71))", 0.01),
        ("(x^2 <= 0.5) until (x >= 0.7)", (math.sqrt(5.8) - 1) / 2 - 0.7),
        # The slowest run arrives too late, the fastest too early, and no run is in an empty band.
        ("eventually[0,1] (abs(x - 0.7) <= 0.01)", -0.09),
        ("eventually[0.5,2] (abs(x - 0.7) <= 0.01)", -0.14),
        ("(x <= 0.71) until[0.5,2] (x >= 0.69)", -0.14),
        ("eventually (x >= 0.71 and x <= 0.69)", -0.01),
        ("(x >= 0.2) until[0.4,2] (x >= 0.69 and x <= 0.71)", -0.2),
    ],
)
def test_every_run_passes_through_a_band(spec, margin):
    assert margin - 2e-3 <= lower(DRIFT, spec) <= margin + 1e-15


@pytest.mark.parametrize(
    ("changes", "spec"),
    [
        ({"events": [{"at": [0.3], "set": {"x": "x + 0.6"}}]}, "eventually (abs(x - 0.7) <= 0.01)"),
        ({"events": [{"when": "x >= 0.6", "set": {"x": 0.8}}]}, "(x <= 0.71) until (x >= 0.69)"),
        ({"inputs": {"u": {"times": [0, 1], "values": [0, 9]}}}, "eventually (abs(x + u - 5) <= 0.01)"),
        ({}, "eventually (abs(floor(x) - 0.5) <= 0.01)"),
        ({}, "eventually (abs(1/(x - 0.7)) <= 0.01)"),
        ({}, "eventually (x > 0.7 and x <= 0.7)"),
    ],
)
def test_a_band_may_be_jumped_over(changes, spec):
    assert lower(DRIFT | changes, spec) < 0


@pytest.mark.parametrize(
    ("spec", "rise"),
    [
        ("always[1,1.2] (x - at(x, 1) <= 0)", (2 - math.exp(-1)) * (1 - math.exp(-0.2))),
        (
            "(always[0.5,0.5] (at(x, 1) <= x)) and (always[1,1] (at(x, 1) <= x))",
            (2 - math.exp(-0.5)) * (1 - math.exp(-0.5)),
        ),
        ("eventually[0.8,0.8] (at(x, 1) - x <= 0)", (2 - math.exp(-0.8)) * (1 - math.exp(-0.2))),
    ],
)
def test_earlier_disturbances_cancel_in_a_change(spec, rise):
    assert -rise - 5e-3 <= lower(LEAK, spec) <= -rise


def test_a_tank_that_may_be_dry_still_drains():
    """The fullest run has x' = 0.2 - 2 sqrt(x), which falls to 0.01."""
    sections = LEAK | {"initial": {"x": 0.5}, "dynamics": {"x": "w/5 - 2*sqrt(max(x, 0))"}}
    result = synth.verify(synth.Problem(**sections, spec="always[2,2] (x <= 0.0102)"), gap=math.inf)
    assert result.verdict == "proved" and result.robustness[0] <= 2e-4


def test_a_past_window_moves_on_over_held_signals():
    sections = {"horizon": 1, "after_horizon": "hold", "initial": {"x": [0, 0.1]}, "dynamics": {"x": "1"}}
    result = synth.verify(synth.Problem(**sections, spec="always[0,2] once[0,0.5] (x <= 0.8)"))
    assert result.verdict == "refuted" and result.robustness[0] <= -0.3 <= result.robustness[1]


@pytest.mark.parametrize("change", ["at(at(x, 2) - x, 1)", "at(x, 2) + at(at(x, 2) - x, 1) - at(x, 2)"])
def test_an_inner_at_reads_no_copy_before_it_is_taken(change):
    assert -2.41 <= lower(DRIFT, f"always[2,2] ({change} <= 0)") <= -1.5
    assert lower(DRIFT, f"always[2,2] ({change} >= 0)") <= 0.6
