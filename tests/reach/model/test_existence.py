"""Existence from growth alone: never claimed for runs that escape or become undefined."""

from fractions import Fraction

import pytest

from reach import Ensemble, Event, System
from reach.model.existence import falling_limits, runs_exist
from reach.model.prepared import Model


def exist(dynamics, end=10, start=(1, 2), **sections):
    starts = start if isinstance(start, dict) else dict.fromkeys(dynamics, start)
    model = Model(Ensemble(System(dynamics, **sections), starts))
    return runs_exist(model, Fraction(end), model.limits)


@pytest.mark.parametrize(
    "dynamics",
    [
        {"x": "y", "y": "-x"},
        {"x": "x*(1 - x)"},
        {"x": "3*y^4/(1 + y^4) - x", "y": "x - x*y"},
        {"x": "-x*y + z", "y": "-x*y + z", "z": "x*y - z", "p": "z^3 - p"},
        {"x": "x*exp(t) + sin(x^2)"},
        {"x": "sqrt(1 + x) + log(1 + x)"},
    ],
    ids=str,
)
def test_linear_growth_is_enough(dynamics):
    assert exist(dynamics)


@pytest.mark.parametrize(
    "dynamics",
    [
        {"x": "x^2"},
        {"x": "-1 - x^2"},
        {"x": "x^1.01"},
        {"x": "x^0.50000000000000001 * x^0.5"},
        {"x": "x*y", "y": "x"},
        {"x": "-x*y", "y": "-x"},
        {"x": "x*log(1 + x)^2"},
        {"x": "exp(x)"},
        {"x": "x*max(x, 0)"},
        {"x": "-1/x"},
        {"x": "-1", "y": "sqrt(x)"},
        {"x": "1/(5 - t)"},
        {"x": "-x + 0*log(5 - t)"},
        {"x": "-x + 0*log(-1)"},
    ],
    ids=str,
)
def test_runs_that_may_end(dynamics):
    assert not exist(dynamics)


def test_jumps_and_starts_must_be_defined():
    assert exist({"x": "-x"}, events=[Event({"x": "x^2"}, at=[1])])
    assert not exist({"x": "-x"}, events=[Event({"x": "log(x - 1)"}, at=[1])])
    assert not exist({"x": "-x", "y": "0"}, 1, {"x": "abs(1/y)", "y": (-1, 1)})


def test_a_ligand_that_is_only_bound_and_used_up_keeps_below_its_start():
    binding = "(3*a*r - c)"
    dynamics = {"a": f"-{binding}", "r": f"1 - {binding}", "c": f"{binding} - c*p", "p": "c*p + 2*c"}
    start = {"a": (1, 2), "r": 5, "c": 0.5, "p": 1}
    model = Model(Ensemble(System(dynamics), start))
    limits = falling_limits(model, dynamics)
    assert limits.keys() == {"a", "c"} and 2.5 <= limits["a"].hi < 2.5 + 1e-12
    assert runs_exist(model, Fraction(10), model.limits)
    for changed in {"p": "c*p + p^2"}, {"p": "2*c*p", "c": f"{binding} + c*p"}:
        assert not exist(dynamics | changed, 10, start)
    dosed = System(dynamics, events=[Event({"c": "c + 1"}, at=[1])])
    assert not falling_limits(Model(Ensemble(dosed, start)), dynamics)


def test_a_state_that_is_made_at_a_bounded_rate_counts_as_a_constant():
    assert exist({"x": "1 - x*y", "y": "x*y + x*z", "z": "x*z"})
    assert not exist({"x": "1 + y", "y": "x*y"})
