"""Signs and limits that are claimed for all time."""

import math

import pytest

from reach import Ensemble, Event, Steps, System
from reach.model.prepared import Model
from reach.model.signs import invariant


def signs(dynamics, initial, constants=None, start=0, **sections):
    found = invariant(Ensemble(System(dynamics, **sections), initial, constants, start))
    return "".join("?+-0"[int(found[key].lo >= 0) + 2 * int(found[key].hi <= 0)] for key in dynamics)


@pytest.mark.parametrize(
    ("dynamics", "initial", "expected"),
    [
        ({"x": "-x"}, {"x": (0, 1)}, "+"),
        ({"x": "-x"}, {"x": (-1, 0)}, "-"),
        ({"x": "-x"}, {"x": (-1e-300, 1)}, "?"),
        ({"x": "x - x^2"}, {"x": 0}, "0"),
        ({"x": "-1e-300"}, {"x": 1}, "?"),
        ({"x": "1e-300"}, {"x": -1}, "?"),
        ({"x": "1 - t"}, {"x": 1}, "?"),
        ({"x": "-x*y", "y": "x*y - y", "z": "y"}, {"x": 1, "y": 1, "z": 0}, "+++"),
        ({"x": "y", "y": "-x"}, {"x": 1, "y": 1}, "??"),
        ({"x": "y", "y": "z", "z": "-1"}, {"x": 1, "y": 1, "z": 1}, "???"),
        ({"x": "sqrt(x)"}, {"x": 0}, "+"),
        ({"x": "-sqrt(x)"}, {"x": 1}, "+"),
        ({"x": "-sqrt(abs(x))"}, {"x": 0}, "?"),
        ({"x": "-abs(x)^0.9"}, {"x": 1}, "?"),
        ({"x": "-sqrt(-x)"}, {"x": 0}, "?"),
        ({"x": "-sqrt(x*y)", "y": "-1"}, {"x": 1, "y": 1}, "??"),
        ({"x": "-sqrt(2*x/(1 + y))", "y": "1"}, {"x": 1, "y": 0}, "++"),
        ({"x": "tan(y)", "y": "0"}, {"x": 0, "y": 2}, "?+"),
        ({"x": "x^1.5"}, {"x": 0}, "0"),
        ({"x": "x/y", "y": "-1"}, {"x": 0, "y": 1}, "??"),
    ],
)
def test_signs_under_the_flow(dynamics, initial, expected):
    assert signs(dynamics, initial) == expected


def test_everything_that_can_push_a_state_counts():
    assert signs({"x": "w"}, {"x": 0}, disturbances={"w": (0, 1)}) == "+"
    assert signs({"x": "w"}, {"x": 0}, disturbances={"w": (-1, 1)}) == "?"
    assert signs({"x": "c"}, {"x": 0}, {"c": (-1, 1)}) == "?"
    assert signs({"x": "u"}, {"x": 0}, inputs={"u": Steps([0, 1], [0, 1])}) == "+"
    assert signs({"x": "u"}, {"x": 0}, inputs={"u": Steps([0, 1], [1, -1])}) == "?"
    assert signs({"x": "t"}, {"x": 0}) == "+"
    assert signs({"x": "t"}, {"x": 0}, start=-1) == "?"
    for start, jump, expected in (1, "x/2", "+"), (1, "x - 1", "?"), (-1, "x + 1", "?"), (0, "1", "+"):
        assert signs({"x": "-x"}, {"x": start}, events=[Event({"x": jump}, at=[1])]) == expected


def test_only_states_that_never_move_are_written_out():
    dynamics = {"fixed": "0", "extinct": "extinct", "ranged": "0", "copy": "0", "reset": "0", "bad": "0"}
    initial = {"fixed": "2*c", "extinct": 0, "ranged": (0, 1), "copy": "ranged", "reset": 1, "bad": "log(c)"}
    system = System(dynamics, events=[Event({"reset": 2}, at=[1])])
    assert set(Model(Ensemble(system, initial, {"c": (-1, 1)})).still) == {"fixed", "extinct"}


@pytest.mark.parametrize(
    ("dynamics", "events", "limits"),
    [
        ({"x": "-2*x*y", "y": "x*y"}, [], (8, 4)),
        ({"x": "-2*x*y", "y": "x*y + 1e-9"}, [], (math.inf, math.inf)),
        ({"x": "-2*x*y", "y": "x*y"}, [Event({"y": "y + 1"}, at=[1])], (math.inf, math.inf)),
        ({"x": "-y", "y": "y"}, [], (math.inf, math.inf)),
        ({"x": "x*y", "y": "x*y"}, [], (math.inf, math.inf)),
    ],
)
def test_a_conserved_sum_limits_its_terms_only_if_all_are_nonnegative(dynamics, events, limits):
    found = Model(Ensemble(System(dynamics, events=events), {"x": (1, 2), "y": (1, 3)})).invariant.hi
    assert (found >= limits).all() and found == pytest.approx(limits)


def test_conserved_divisors_keep_their_own_values():
    rate = "x*y/(x + y + 1/3) + x*y/(x + y + 0.3333333333333333)"
    model = Model(Ensemble(System({"x": f"-({rate})", "y": rate}), {"x": 1, "y": 2}))
    assert len({model.start[key] for key in model.states[2:]}) == 2
