import math
import warnings
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest

from reach import Ensemble, Event, Mode, Steps, System
from reach.model.modes import MODE
from reach.simulation.accurate import SimulationError, simulate, trajectory
from reach.simulation.batched import simulate_many


def model(dynamics, initial, *events, constants=None, **parts):
    return Ensemble(System(dynamics, events=events, **parts), initial, constants)


def fired(ensemble, end):
    return [(pytest.approx(jump.time, abs=1e-9), jump.event) for jump in trajectory(ensemble, [end]).jumps]


def ball(floor=0, loss="0.75", order="<="):
    bounce = Event({"v": f"-{loss}*v"}, when=f"h {order} {floor}")
    return model({"h": "v", "v": -10}, {"h": 5 + floor, "v": 0}, bounce)


@pytest.mark.parametrize("order", ["<", "<="])
def test_bounces_are_located_to_rounding(order):
    jumps = trajectory(ball(order=order), [6]).jumps
    assert [jump.time for jump in jumps] == pytest.approx([7 - 6 * 0.75**i for i in range(7)], abs=1e-12)
    assert jumps[0].values == pytest.approx({"v": 7.5})


@pytest.mark.parametrize(("floor", "loss"), [(0, 0.75), (1, 0.75), (1000, 0.5), (0, 0.01), (0, 0.99)])
def test_accumulating_jumps_end_the_run(floor, loss):
    end = 1 + 2 * loss / (1 - loss)
    with pytest.raises(SimulationError, match="jumps accumulate") as caught:
        simulate(ball(floor, loss), np.linspace(0, 2 * end, 100))
    assert caught.value.time == pytest.approx(end, rel=1e-3)
    assert np.nanmin(caught.value.values["h"]) >= floor - 1e-9


def test_a_thermostat_switches_modes():
    modes = {"on": Mode({"x": "5 - x/10"}), "off": Mode({"x": "-x/10"})}
    events = Event(when="x >= 22", from_="on", to="off"), Event(when="x <= 18", from_="off", to="on")
    jumps = trajectory(model({}, {"x": 23}, *events, modes=modes, start_mode="on"), [1000]).jumps
    assert jumps[0] == (0, 0, {MODE: 1})
    period = 10 * math.log(32 / 28 * 22 / 18)
    wanted = 10 * math.log(23 / 18) + period * np.arange(len(jumps[1::2]))
    assert [jump.time for jump in jumps[1::2]] == pytest.approx(wanted, abs=1e-7)
    assert wanted[-1] > 1000 - period


@pytest.mark.parametrize(("wall", "count"), [("0.99999999", 2), ("1.00000001", 0)])
def test_a_graze_is_seen(wall, count):
    swing = model({"x": "v", "v": "-x"}, {"x": 0, "v": 1, "n": 0}, Event({"n": "n + 1"}, when=f"x >= {wall}"))
    assert simulate(swing, [10])["n"] == [count]


@pytest.mark.parametrize(
    ("when", "times"),
    [
        ("(x - 3.3)^2 <= 1e-14", [3.3 - 1e-7]),
        ("exp(-((x - 3.3)/1e-4)^2) >= exp(-1)", [3.3 - 1e-4]),
        ("x >= 1 and x <= 1", [1]),
        ("x > 1 and x < 1", []),
        ("x > 1 or x < 1", [0]),
        ("x > 0", [0]),
        ("x < 0", []),
        ("x <= 0", [0]),
        ("1 <= x <= 2 or x >= 4", [1, 4]),
        ("x > 2 and log(x - 2) > 0", [3]),
        ("x - floor(x) >= 0.999999", [i + 0.999999 for i in range(5)]),
        ("sin(1000*x) > 1.0001", []),
    ],
)
def test_a_condition_fires_at_the_infimum_of_where_it_holds(when, times):
    assert fired(model({"x": 1}, {"x": 0, "n": 0}, Event({"n": "n + 1"}, when=when)), 5) == [
        (t, 0) for t in times
    ]


@pytest.mark.parametrize("when", ["x < 1", "floor(x) <= 0"])
def test_a_condition_that_is_false_for_one_instant_does_not_fire_again(when):
    events = Event({"n": "n + 1"}, when=when), Event({"v": "-v"}, when="x >= 1")
    assert fired(model({"x": "v"}, {"x": 0.1, "v": 1, "n": 0}, *events), 1.5) == [(0, 0), (0.9, 1)]


@pytest.mark.parametrize("wall", [0, 0.25])
def test_a_run_that_is_stopped_on_a_strict_guard_and_pushed_on_fires_once(wall):
    pushed = model({"x": "v", "v": 2}, {"x": wall - 1, "v": 0}, Event({"v": 0}, when=f"x > {wall}"))
    assert fired(pushed, 2) == [(1, 0)]


@pytest.mark.parametrize("wall", [0, 0.3, 1000.1])
@pytest.mark.parametrize("order", [">", ">="])
def test_a_run_that_peels_off_slowly_among_other_instants_fires_once(wall, order):
    events = Event({"v": 0, "a": 0}, when=f"x {order} {wall}"), Event({"y": "y"}, every=0.001)
    dynamics = {"x": "v", "v": "a^3", "a": 1, "y": "sign(v - 1e-12)"}
    assert fired(model(dynamics, {"x": wall - 1, "v": 0, "a": 0, "y": 0}, *events), 2) == [(20**0.2, 0)]


@pytest.mark.parametrize(("thrust", "time"), [("3*t", 3.27), ("exp(t) - 1", math.log(10.81))])
def test_a_rocket_lifts_off_without_landing_again(thrust, time):
    events = (
        Event(when=f"{thrust} > 9.81", from_="rest", to="fly"),
        Event(when="h < 0", from_="fly", to="rest"),
    )
    modes = {"rest": Mode(), "fly": Mode({"h": "v", "v": f"{thrust} - 9.81"})}
    assert fired(model({}, {"h": 0, "v": 0}, *events, modes=modes, start_mode="rest"), 5) == [(time, 0)]


@pytest.mark.parametrize("speed", [5.3, 5.7, 6.1, 6.3])
def test_a_string_that_goes_slack_stays_so_for_a_while(speed):
    slacken = {"x": "sin(a)", "y": "-cos(a)", "u": "w*cos(a)", "v": "w*sin(a)"}
    events = (
        Event(slacken, when="w^2 + 9.81*cos(a) < 0", from_="taut", to="slack"),
        Event(when="x^2 + y^2 > 1", from_="slack", to="caught"),
    )
    modes = {"taut": Mode({"a": "w", "w": "-9.81*sin(a)"}), "slack": Mode({"x": "u", "y": "v", "v": -9.81})}
    start = dict.fromkeys("axyuv", 0) | {"w": speed}
    swing = model({}, start, *events, modes=modes | {"caught": Mode()}, start_mode="taut")
    slack, caught = trajectory(swing, [3]).jumps
    assert caught.time - slack.time == pytest.approx(4 * slack.values["v"] / 9.81, abs=1e-8)


@pytest.mark.parametrize("wall", [0, 0.3, 1000.1])
@pytest.mark.parametrize("rate", ["max(t - 0.5, 0)", "v"])
def test_a_run_that_lies_on_a_guard_leaves_it_at_the_kink(wall, rate):
    events = Event({"n": 1}, when=f"x > {wall}"), Event({"n": 2}, when=f"x < {wall}")
    lying = model({"x": rate, "v": "max(t - 0.5, 0)"}, {"x": wall, "v": 0, "n": 0}, *events)
    (jump,) = trajectory(lying, [4]).jumps
    assert jump.event == 0 and 0.5 <= jump.time < 0.5 + 1e-3 * (wall + 1e-3) ** (1 / 3) / 10


@pytest.mark.parametrize("floor", [0, 0.37, 1e5])
@pytest.mark.parametrize("loss", [0.01, 0.7])
def test_a_ball_does_not_fall_through_a_moving_table(floor, loss):
    bounce = Event({"v": f"0.1*cos(t) - {loss}*(v - 0.1*cos(t))"}, when=f"h <= {floor} + 0.1*sin(t)")
    with pytest.raises(SimulationError, match="jumps accumulate"):
        simulate(model({"h": "v", "v": -10}, {"h": floor + 1, "v": 0}, bounce), [5])


@pytest.mark.parametrize("start", [0.3, 0.37, 0.7123])
def test_a_jump_that_moves_a_strict_guard_onto_the_run_makes_it_false(start):
    events = Event({"n": "n + 1"}, when="x > z"), Event({"z": 0}, when="x >= 0")
    rising, time = model({"x": "1 + x^2"}, {"x": -start, "z": -1, "n": 0}, *events), math.atan(start)
    assert fired(rising, 1) == [(0, 0), (time, 1), (time, 0)]


def test_an_input_can_make_a_condition_false_for_one_instant():
    events = Event({"n": "n + 1"}, when="a >= u"), Event({"a": 3}, when="u > a")
    chase = model({}, {"a": 1, "n": 0}, *events, inputs={"u": Steps([0, 1], [0, 2])})
    assert fired(chase, 2) == [(0, 0), (1, 1), (1, 0)]


@pytest.mark.parametrize("start", [0.3, 0.37, 0.7123])
@pytest.mark.parametrize("when", ["v <= 0", "v < 0"])
def test_a_reset_that_only_flips_a_rounding_error_fires_once(when, start):
    slowing = model({"v": "-1 - v^2"}, {"v": start}, Event({"v": "-0.9*v"}, when=when))
    assert fired(slowing, 1) == [(math.atan(start), 0)]


def test_a_cascade_reads_conditions_again_after_each_jump():
    events = [
        Event({"b": "10*b + 1"}, when="a >= 1"),
        Event({"a": 1, "b": 2}, when="u >= 1"),
        Event({"b": 7}, when="u >= 1 and a <= 0"),
        Event({"b": "10*b + 3"}, at=[2]),
    ]
    chain = model({}, {"a": 0, "b": 0}, *events, inputs={"u": Steps([0, 2], [0, 1])})
    assert fired(chain, 3) == [(2, 1), (2, 0), (2, 3)]
    assert simulate(chain, [2])["b"] == [213]


def test_an_endless_cascade_ends_the_run():
    events = Event({"a": 1}, when="t >= 1 and a <= 0"), Event({"a": 0}, when="a >= 1")
    with pytest.raises(SimulationError, match=r"t = 1\. Its jumps accumulate"):
        simulate(model({}, {"a": 0}, *events), [2])


def test_sbml_priorities_persistence_and_initial_values():
    events = [
        Event({"b": "10*b + a"}, when="t >= 1 and a <= 1", priority="a", persistent=True),
        Event({"a": 2}, when="t >= 1", priority="t + 5"),
        Event({"b": "10*b + 9"}, when="t >= 1 and a <= 1", priority=3),
        Event({"c": "a"}, when="t >= 1", values_from_trigger=True),
        Event({"c": 100}, when="t >= 0", already_true=True),
    ]
    run = trajectory(model({}, {"a": 1, "b": 0, "c": 0}, *events), [2])
    assert [jump.event for jump in run.jumps] == [1, 0, 3]
    assert (run.values["b"], run.values["c"]) == (2, 1)


def test_an_undefined_condition_ends_the_run():
    with pytest.raises(SimulationError, match=r"t = 1. sqrt\(x\) is undefined"):
        simulate(model({"x": -1}, {"x": 1}, Event({"x": 0}, when="sqrt(x) > 5")), [2])


def test_dry_friction_sticks():
    run = simulate(
        model({"x": "v", "v": "-x - 0.3*sign(v)"}, {"x": 2, "v": 0}), [math.pi, 2 * math.pi, 10, 15]
    )
    assert run["x"] == pytest.approx([-1.4, 0.8, -0.2, -0.2], abs=1e-9)


def test_two_blocks_stick_and_slip():
    dynamics = {"u": "t - sign(u)", "v": "t - 2*where(v, 1, -1)"}
    run = simulate(model(dynamics, {"u": 0, "v": 0}), [0.9, 1.5, 3])
    np.testing.assert_allclose([run["u"], run["v"]], [[0, 0.125, 2], [0, 0, 0.5]], atol=1e-9)


@pytest.mark.parametrize(
    ("dynamics", "end"),
    [
        ({"x": "-sign(x)", "y": "sign(x)^2"}, (0, 3)),  # the mixture is of whole fields
        ({"x": "where(x, -1, 3)", "y": "where(x, 1, 0)"}, (0, 2.5)),
        ({"x": "-1", "y": "where(x, sqrt(x), 0)"}, (-2, 2 / 3)),
        ({"x": "1.5 - floor(x)", "y": "floor(2*t)"}, (2, 7.5)),
        ({"x": "where(2 - x, 4 - 2*t, 0)", "y": "0"}, (1, 0)),
        ({"x": "sign(x - 1)", "y": "where(x - 1, 1, 5)"}, (1, 3)),
    ],
)
def test_switches_on_states_follow_filippov(dynamics, end):
    run = simulate(model(dynamics, {"x": 1, "y": 0}), [3])
    assert (run["x"][0], run["y"][0]) == pytest.approx(end, abs=1e-8)


def test_a_stiff_run_crosses_its_guard_once_each_time():
    dynamics = {"x": "v", "v": "-x", "y": "1e8*(x^3 - y)"}
    stiff = model(dynamics, {"x": 0, "v": 1, "y": 0, "n": 0}, Event({"n": "n + 1"}, when="y >= 0.125"))
    times = [jump.time for jump in trajectory(stiff, [60]).jumps]
    assert times == pytest.approx(math.pi / 6 + 1e-8 + 2 * math.pi * np.arange(10), abs=1e-8)


def test_discrete_time_arithmetic_is_exact():
    counter = model({}, {"n": 0, "laps": 0}, Event({"n": "n + 1", "laps": "floor(n/49)"}, every=1))
    assert simulate(counter, [48, 49])["laps"].tolist() == [0, 1]


def test_a_batch_has_its_own_times_in_each_run():
    events = Event({"x": "x + 1"}, every="tau"), Event({"x": "10*x"}, at=["tau", "late", 2])
    doses, times = model({}, {"x": 0}, *events), np.arange(13) / 2
    values = {"tau": [1.0, 2.0, 2.5, 7.0], "late": [3.0, 2.0, -1.0, 0.0]}
    found = simulate_many(doses, times, values)["x"]
    for row, tau, late in zip(found, *values.values(), strict=True):
        assert (
            row.tolist()
            == simulate(doses.bind({"tau": Fraction(tau), "late": Fraction(late)}), times)["x"].tolist()
        )


def test_threads_get_the_same_runs_and_no_warnings():
    times, filters = np.linspace(0, 6, 50), list(warnings.filters)
    with ThreadPoolExecutor(4) as threads:
        runs = list(threads.map(lambda _: simulate(ball(), times)["h"].tolist(), range(8)))
    assert runs == [simulate(ball(), times)["h"].tolist()] * 8
    assert warnings.filters == filters
