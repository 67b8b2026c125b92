"""Small systems whose runs are known in closed form."""

import math
from fractions import Fraction

import pytest

import reach
from reach import Ensemble, Event, InputError, Mode, Steps, System
from reach.core.status import Cause
from reach.model.system import Range
from stlset.claim import Claim
from stlset.core.task import Attempt, Task
from stlset.logic.build import formula_of
from stlset.outcome import Verdict
from stlset.proving import prove
from tests.reach.runs import FINE, LINEAR, Enclosure

THERMOSTAT = System(
    {},
    modes={"heating": Mode({"room": "5 - room/10"}), "idle": Mode({"room": "-room/10"})},
    start_mode="heating",
    events=[
        Event(when="room >= 22", from_="heating", to="idle"),
        Event(when="room <= 18", from_="idle", to="heating"),
    ],
)


def pipe(dynamics, initial, horizon, *events, constants=None, **parts):
    found = reach.flowpipe(System(dynamics, events=events, **parts), initial, horizon, constants=constants)
    assert found.complete, found.reason
    return found


def assert_tight(bounds, lo, hi=None, slack=1e-6):
    hi = lo if hi is None else hi
    assert lo - slack <= bounds[0] <= lo + 1e-13
    assert hi - 1e-13 <= bounds[1] <= hi + slack


def ball(order="<="):
    bounce = Event({"v": "-0.75*v"}, when=f"h {order} 0")
    return Ensemble(System({"h": "v", "v": -10}, events=[bounce]), {"h": (5, 5.125), "v": 0})


def verdict(ensemble, formula, horizon):
    return prove([Claim(ensemble, {"goal": formula_of(formula)}, Fraction(horizon))], effort=0.05)


@pytest.mark.parametrize("order", ["<", "<="])
def test_a_ball_stays_exactly_above_the_floor(order):
    found = reach.flowpipe(ball(order).system, {"h": (5, 5.125), "v": 0}, 5)
    assert found.bounds("h")[0] == 0
    assert 0.5625 * 5.125 <= found.bounds("h", 1.2, 5)[1] < 0.5625 * 5.125 + 0.01


def test_accumulating_jumps_are_the_reason():
    outcome = verdict(ball(), "always (h >= -1)", 8)
    assert outcome.verdict is Verdict.UNKNOWN
    assert "the jumps accumulate" in outcome.reason
    assert verdict(ball(), "always[0,6] (h >= -1)", 8).verdict is Verdict.PROVED


def test_a_thermostat_keeps_its_band_and_says_its_modes():
    found = reach.flowpipe(THERMOSTAT, {"room": (18.5, 19)}, 20)
    assert found.bounds("room") == (18, 22)
    assert verdict(found.ensemble, "always (18 <= room <= 22)", 20).verdict is Verdict.PROVED
    first = 10 * math.log(31.25 / 28)
    assert [found.modes(time) for time in (0.5, first, 2)] == [["heating"], ["heating", "idle"], ["idle"]]
    with pytest.raises(InputError, match="no modes"):
        pipe({"x": 1}, {"x": 0}, 1).modes()


def test_a_start_may_straddle_two_thresholds():
    found = Enclosure(Ensemble(THERMOSTAT, {"room": (17, 23)}), 0.25, FINE)
    assert found.tube.failure is None


def test_a_graze_has_both_fates():
    alarm = Event({"alarm": 1}, when="x >= 0.999")
    system = System({"x": "v", "v": "-x"}, events=[alarm])
    found = reach.flowpipe(system, {"x": 0, "v": (0.99, 1), "alarm": 0}, 3, gap=100)
    assert found.bounds("alarm", 1) == (0, 0)
    assert {branch.bounds("alarm", 3) for branch in found.branches} == {(0, 0), (1, 1)}


def test_each_fate_is_judged_alone():
    system = System({"x": "v", "v": "-x"}, events=[Event({"alarm": 1}, when="x >= 0.999")])
    ensemble = Ensemble(system, {"x": 0, "v": (0.99, 1), "alarm": 0})
    either = formula_of("always (alarm <= 0.5) or eventually[2,3] (alarm >= 0.75)")
    task = Task(Claim(ensemble, {"goal": either}, Fraction(3)))
    assert task.signals(task.ranges, Attempt(FINE)).bounds("goal") == pytest.approx((0.25, 0.5))


def test_events_of_one_instant_fire_in_order_and_read_their_conditions_again():
    events = (
        Event({"n": "2*n"}, when="x >= 1 and n >= 2"),
        Event({"n": "n + 1"}, when="2*x >= 2"),
        Event({"n": "n + 100"}, when="x > 1 and n <= 1"),
    )
    found = pipe({"x": 1}, {"x": (0, 0.5), "n": 1}, 2, *events)
    assert found.bounds("n", 2) == (4, 4)


@pytest.mark.parametrize(
    ("fields", "wanted"),
    [
        ({}, 5),
        ({"persistent": True}, 10),
        ({"persistent": True, "values_from_trigger": True}, 2),
        ({"priority": "x"}, 5),
        ({"priority": "3*x"}, 6),
    ],
)
def test_the_rules_of_imported_events(fields, wanted):
    first = Event({"y": "y + 4"}, when="x >= 1", priority="2*x")
    second = Event({"y": "2*y"}, when="x >= 1 and y <= 3", **fields)
    assert_tight(pipe({"x": 1}, {"x": (0, 0.5), "y": 1}, 2, first, second).bounds("y", 2), wanted)


@pytest.mark.parametrize(("already_true", "wanted"), [(False, 1), (True, 0)])
def test_a_condition_that_holds_at_the_start(already_true, wanted):
    count = Event({"n": "n + 1"}, when="x >= 0", already_true=already_true)
    assert pipe({"x": 1}, {"x": (0, 1), "n": 0}, 1, count).bounds("n") == (wanted, wanted)


def test_timed_jumps_stay_exact_after_a_guard():
    events = (
        Event({"n": "n + 1"}, when="x >= 1"),
        Event({"y": "y + 1"}, every=1),
        Event({"z": 1}, when="t > 2.5"),
    )
    found = pipe({"x": 1}, {"x": (0.25, 0.5), "n": 0, "y": 0, "z": 0}, 3, *events)
    assert [found.bounds("y", *window) for window in [(1, 1.999), (2,), (3,)]] == [(2, 2), (3, 3), (4, 4)]
    assert [found.bounds("z", time) for time in (2.4999, 2.5)] == [(0, 0), (1, 1)]
    assert_tight(found.bounds("x", 2), 2.25, 2.5)


def test_a_guard_that_ties_with_every_timed_jump_does_not_multiply_the_branches():
    events = Event({"x": "x - 1", "n": "n + 1"}, when="x >= 1"), Event({"y": "y/2 + 1"}, every=1)
    found = pipe({"x": 1}, {"x": 0, "n": 0, "y": 0}, 20.5, *events)
    assert found.bounds("n", 20.5) == (20, 20)
    assert_tight(found.bounds("x", 20.5), 0.5)


def test_an_uncertain_period():
    found = pipe({"x": 0}, {"x": 0}, 10, Event({"x": "x + 1"}, every="tau"), constants={"tau": (3, 3.25)})
    assert [found.bounds("x", time) for time in (2.9, 3.1, 9.8)] == [(1, 1), (1, 2), (4, 4)]


def test_a_block_sticks_and_is_pulled_free():
    found = pipe({"v": "t/2 - sign(v)"}, {"v": (0.25, 0.5)}, 4)
    assert_tight(found.bounds("v", 1, 1.9), 0)
    assert_tight(found.bounds("v", 4), 1)
    assert found.bounds("sign(v)", 1.5) == (-1, 1)


def test_two_blocks_stick_independently():
    found = pipe({"v": "0.5 - sign(v)", "w": "-sign(w) - v"}, {"v": (1, 1.125), "w": -0.5}, 6)
    assert_tight(found.bounds("abs(v) + abs(w)", 5, 6), 0)


def test_a_tank_stays_empty():
    assert_tight(pipe({"level": "where(-level, 0, -1)"}, {"level": (1, 1.5)}, 3).bounds("level", 2, 3), 0)


def test_runs_may_leave_a_repelling_switch_at_any_time():
    lo, hi = pipe({"x": "sign(x)"}, {"x": 0}, 1).bounds("x", 1)
    assert -1.01 < lo <= -1
    assert 1 <= hi < 1.01


def test_a_run_may_fall_off_a_switch_at_zero():
    found = pipe({"x": "where(x, 0, -1)"}, {"x": 0}, 1)
    assert found.bounds("x", 1)[0] <= -1


def test_floor_of_a_state():
    found = pipe({"x": "floor(x)"}, {"x": (1.25, 1.5)}, 1.4)
    assert_tight(found.bounds("x", 1.4), 3 + 3 * 0.15, 4 + 4 * (0.4 - 1 / 3), 0.01)


def test_a_switch_on_a_held_value_is_plain():
    parts = {"inputs": {"u": Steps([0, 1], [0.5, 0])}}
    assert_tight(pipe({"x": "sign(u - 0.5) + where(u - 0.5, 2, 0)"}, {"x": 0}, 2, **parts).bounds("x", 2), 1)


def test_a_branch_that_is_not_taken_need_not_be_defined():
    assert_tight(pipe({"x": "where(t - 1, 1/t, 0)"}, {"x": 0}, 2).bounds("x", 2), math.log(2))


def test_an_undefined_guard_or_reset_stops_the_enclosure():
    for event in Event({"n": 1}, when="log(1 - x) >= 5"), Event({"n": "log(1 - 2*x)"}, when="x >= 1"):
        found = Enclosure(Ensemble(System({"x": 1}, events=[event]), {"x": 0, "n": 0}), 2, FINE)
        assert found.tube.failure.cause is Cause.UNDEFINED
        assert found.tube.reached <= 1


def test_a_discrete_time_model_with_a_switch():
    step = Event({"x": "where(x - 1, x/2, x + 0.75)"}, every=1)
    found = pipe({}, {"x": (0.25 + 2**-8, 0.25 + 2**-7)}, 30, step)
    ends = []
    for x in 0.25 + 2**-8, 0.25 + 2**-7:
        for _ in range(31):
            x = x / 2 if x >= 1 else x + 0.75
        ends.append(x)
    assert_tight(found.bounds("x", 30), *ends)


@pytest.mark.parametrize("settings", [FINE, LINEAR])
def test_a_stiff_system_is_stopped_at_an_uncertain_time(settings):
    modes = {"on": Mode({"x": "-x/10", "y": "100*(x - y)"}), "off": Mode()}
    system = System({}, modes=modes, start_mode="on", events=[Event(when="t >= stop", from_="on", to="off")])
    found = Enclosure(Ensemble(system, {"x": 1, "y": 1}, {"stop": Range.of((1, 3))}), 10, settings)
    x = found.bounds[system.states.index("x"), -1]
    assert_tight((x.lo, x.hi), math.exp(-0.3), math.exp(-0.1), 0.02)


@pytest.mark.parametrize("time", ["1.21", "1.3", "1.5"])
def test_a_pinned_value_has_its_own_place_on_a_segment(time):
    """The margin is 0.005 - 2 k, since one clock starts early by as much as the other starts late."""
    events = Event({"y": 0}, at=["1 - k"]), Event({"w": 0}, at=["2 + k"])
    ensemble = Ensemble(System({"y": 1, "w": 1}, events=events), {"y": 0, "w": 0}, {"k": (0, 0.01)})
    gain = f"w - at(y, {time}) + {time}"
    found = reach.flowpipe(ensemble.system, {"y": 0, "w": 0}, 4, constants={"k": (0, 0.01)})
    assert_tight(found.bounds(gain, 3.1), 2.08, 2.1)
    assert verdict(ensemble, f"always[3.1,3.1] ({gain} >= 2.085)", 4).verdict is Verdict.REFUTED
    assert verdict(ensemble, f"always[3.1,3.1] ({gain} >= 2.075)", 4).verdict is Verdict.PROVED


@pytest.mark.parametrize("when", ["floor(x) <= -1", "sign(x) <= -1"])
def test_a_condition_with_a_switch_fires_once(when):
    count = Event({"n": "n + 1"}, when=f"{when} and n < 3")
    assert pipe({"x": -1}, {"x": (0.25, 0.5), "n": 0}, 1, count).bounds("n", 1) == (1, 1)


def test_a_start_may_straddle_a_switch_that_no_run_crosses():
    assert_tight(pipe({"x": "-x", "y": "sign(x)"}, {"x": (-1, 1), "y": 0}, 1).bounds("y", 1), -1, 1)


@pytest.mark.parametrize(("other", "lowest"), [("1 - t", -0.5), ("(1 - t)*t", -5 / 6)])
def test_a_switch_may_turn_from_attracting_to_repelling(other, lowest):
    found = Enclosure(Ensemble(System({"x": f"where(x, t - 1, {other})"}), {"x": (0.125, 0.25)}), 2, FINE)
    lo, hi = found.final()
    assert -1.5 < lo <= lowest
    assert 0.5 <= hi < 1.5
