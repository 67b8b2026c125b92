"""Modes and state-triggered events, from the problem file to what is printed."""

import csv
import math
import pickle
import tomllib
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

import reach
import synth
from reach import InputError, Run
from reach.expression import apply, name
from reach.expression.conditions import Comparison
from reach.simulation.accurate import SimulationError, simulate
from stlset.outcome import Counterexample, Outcome, Verdict
from synth import report
from synth.cli.commands import app

# x runs up to `top` and back to 0, so a lap takes 2*top.
SHUTTLE = {
    "horizon": 5,
    "start_mode": "up",
    "initial": {"x": 0, "laps": 0},
    "constants": {"top": 1},
    "modes": {"up": {"definitions": {"speed": 1}}, "down": {"definitions": {"speed": -1}}},
    "dynamics": {"x": "speed"},
    "events": [
        {"from": "up", "when": "x >= top", "to": "down"},
        {"from": "down", "when": "x <= 0", "to": "up", "set": {"laps": "laps + 1"}},
    ],
}
BALL = """horizon = 12
initial = { height = 10, speed = 0 }
dynamics = { height = "speed", speed = "-9.81" }
events = [{ when = "height <= 0", set = { speed = "-0.75*speed" } }]
"""


def shuttle(**sections):
    return synth.Problem(**SHUTTLE | sections)


def at(problem, time, *columns, **options):
    run = synth.simulate(problem, times=[time], columns=columns, **options)
    return [run[column][0] for column in columns]


def truths(problem, scenario, requirement, times):
    """Whether the one predicate of a requirement holds, on the run that a proof is about."""
    claim = problem.claim(scenario)
    (margin,) = claim.formulas[requirement].expressions()
    return (simulate(claim.ensemble, times, columns={"m": margin})["m"] > 0).tolist()


def test_a_run_has_its_modes_and_jumps():
    run = synth.simulate(shuttle(), times=[0.5, 1.5, 4.25])
    assert list(run) == ["time", "x", "laps", "mode", "speed"]
    assert run["mode"].tolist() == ["up", "down", "up"]
    assert np.array([run["x"], run["laps"]]) == pytest.approx(np.array([[0.5, 0.5, 0.25], [0, 0, 2]]))
    jumps = synth.simulate(shuttle(), horizon=2.5, jumps=True)
    assert jumps.pop("mode").tolist() == ["down", "up"]
    np.testing.assert_allclose(list(jumps.values()), [[1, 2], [1, 2], [np.nan, 1]])


def test_a_declared_mode_keeps_its_name():
    run = synth.simulate(shuttle(constants={"top": 1}, definitions={"mode": "2*x"}), times=[1.5])
    assert (run["mode"][0], run["(mode)"][0]) == (pytest.approx(1), "down")


def test_the_command_prints_names_and_stops_where_jumps_accumulate(tmp_path):
    (path := tmp_path / "p.toml").write_text(shuttle().to_toml())
    done = CliRunner().invoke(app, ["simulate", str(path), "--points", "3", "--column", "mode", "--quiet"])
    assert done.stdout.startswith("time,mode\n0.0,up\n2.5,up\n")
    path.write_text(BALL)
    done = CliRunner().invoke(app, ["simulate", str(path), "--jumps", "--quiet"])
    heading, first, *_, last = csv.reader(done.stdout.splitlines())
    fall = math.sqrt(20 / 9.81)
    assert (done.exit_code, heading) == (3, ["time", "event", "speed"]) and "accumulate" in done.stderr
    assert list(map(float, first)) == pytest.approx([fall, 1, 0.75 * 9.81 * fall])
    assert float(last[0]) == pytest.approx(7 * fall, rel=1e-4)
    with pytest.raises(SimulationError, match="accumulate") as stop:
        synth.simulate(path)
    assert np.nanmin(stop.value.values["height"]) >= 0


def test_a_discrete_time_model_is_one_event():
    steps = [{"every": "tau", "set": {"x": "x/2"}}]
    halving = synth.Problem(horizon=9, initial={"x": 16}, parameters={"tau": [1, 3]}, events=steps)
    assert at(halving, 5, "x", parameters={"tau": 2}) == [2]
    uncertain = halving.changed(parameters=None, constants={"tau": [1, 3]})
    assert at(uncertain, 5, "x", run=Run({"tau": Fraction(3)})) == [4]


def test_scenarios_change_thresholds_the_first_mode_and_the_events():
    scenarios = {
        "far": {"constants": {"top": "2*top"}},
        "back": {"start_mode": "down", "initial": {"x": 0.5}},
        "free": {"events": []},
    }
    problem = shuttle(constants={}, parameters={"top": [1, 2]}, scenarios=scenarios)
    found = [at(problem, 2.75, "x", "laps", parameters={"top": 1}, scenario=s) for s in (None, *scenarios)]
    assert np.array(found) == pytest.approx(np.array([[0.75, 1], [1.25, 0], [0.25, 2], [2.75, 0]]))


@pytest.mark.parametrize("title", ["far", "mode", "up", "x"])
def test_a_comparison_reads_the_modes_of_the_scenario_that_it_names(title):
    spec = {"own": "mode(up)", "other": f"{title}.mode(up)", "speed": f"{title}.speed >= 0"}
    far = {"constants": {"top": 2}, "spec": {"back": "base.mode(down)", "self": f"{title}.mode(down)"}}
    problem = shuttle(spec=spec, scenarios={title: far})
    times, near, far = [0.5, 1.5, 2.5, 3.5], [True, False, True, False], [True, True, False, False]
    for version in problem, synth.Problem(**problem.document):
        assert [truths(version, None, key, times) for key in spec] == [near, far, far]
        assert truths(version, title, "own", times) == far
        assert truths(version, title, "back", times) == [not up for up in near]
        assert truths(version, title, "self", times) == [not up for up in far]


def test_compared_scenarios_share_an_uncertain_threshold_but_not_their_modes():
    scenarios = {"back": {"start_mode": "down", "initial": {"x": 0.5}}}
    problem = shuttle(constants={"top": [1, 2]}, spec="always (back.x <= 9)", scenarios=scenarios)
    assert list(problem.claims[0].ensemble.ranges) == ["top"]
    run = synth.simulate(problem, times=[1.25], run=Run({"top": Fraction(1)}))
    assert (run["mode"][0], run["back.mode"][0]) == ("down", "up")
    assert (run["x"][0], run["back.x"][0]) == pytest.approx((0.75, 0.75))


def test_modes_switch_during_the_preparation_and_timed_events_wait():
    kick = {"at": ["top/4"], "set": {"laps": "laps + 10"}}
    prepare = {"duration": 3.5, "constants": {"top": 0.5}}
    problem = shuttle(events=[*SHUTTLE["events"], kick], prepare=prepare | {"duration": 3.25})
    assert at(problem, 0, "x", "laps", "mode") == [pytest.approx(0.25), 3, "up"]
    assert at(problem, 0.2, "laps") + at(problem, 0.5, "x", "laps") == pytest.approx([3, 0.75, 13])


def test_stored_problems_lose_nothing():
    flags = {"priority": "x", "persistent": True, "already_true": True, "values_from_trigger": True}
    events = [
        {"from": ["up", "down"], "when": "not (x < 1/3 or mode(up)) -> laps > 2", "set": {"laps": 0}} | flags,
        {"at": [1, "top"], "to": "idle"},
        {"every": "2*top", "from": "idle", "to": "up", "priority": 0},
    ]
    modes = SHUTTLE["modes"] | {"idle": {}}
    scenarios = {"s": {"start_mode": "idle", "events": events[:1]}}
    problem = shuttle(events=events, modes=modes, definitions={"speed": 0}, scenarios=scenarios)
    assert problem.document["events"][0].items() >= flags.items()
    text = tomllib.loads(problem.to_toml(), parse_float=Decimal)
    for again in (
        synth.Problem(**problem.document),
        synth.Problem(**text),
        pickle.loads(pickle.dumps(problem)),
    ):
        assert again.sections == problem.sections


def test_long_shared_terms_in_modes_and_guards_are_stored_briefly():
    def deep(term):
        for _ in range(40):
            term = apply("sin", term) * apply("cos", term) + 1
        return term

    modes = {"up": {"dynamics": {"x": deep(name("x") * name("speed"))}}, "down": {}}
    guard = Comparison(deep(name("x")), name("t"))
    events = [{"when": guard, "to": "down", "set": {"laps": 1}}]
    problem = shuttle(modes=modes, definitions={"speed": 1}, events=events)
    assert len(problem.to_toml()) < 20_000
    first, again = (p.claims[0].ensemble.equations for p in (problem, synth.Problem(**problem.document)))
    assert first == again


def test_a_system_with_modes_serves_as_dynamics():
    events = [
        reach.Event(when="x >= top", from_="up", to="down"),
        reach.Event({"laps": "laps + 1"}, when="x <= 0", from_="down", to="up"),
    ]
    modes = {"up": reach.Mode(definitions={"speed": 1}), "down": {"definitions": {"speed": -1}}}
    system = reach.System({"x": "speed"}, events=events, modes=modes, start_mode="up")
    problem = synth.Problem(horizon=5, dynamics=system, initial=SHUTTLE["initial"], constants={"top": 1})
    assert problem.document == shuttle().document


@pytest.mark.parametrize(
    "override",
    [
        {"definitions": {"speed": 5}},
        {"constants": {"speed": 5}},
        {"inputs": {"speed": 5}},
        {"modes": {"fast": {"definitions": {"speed": 5}}}, "start_mode": "fast"},
    ],
)
def test_an_override_of_a_systems_definition_reaches_its_equations(override):
    events = [reach.Event({"x": "x + speed"}, at=["0.5"])]
    system = reach.System({"x": "twice"}, {"speed": 1, "twice": "2*speed"}, events=events)
    problem = synth.Problem(horizon=1, dynamics=system, initial={"x": 0}, **override)
    assert synth.simulate(problem)["x"][-1] == pytest.approx(15)


def event(**fields):
    return {"events": [{"when": "x >= 1", "to": "down"} | fields]}


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"start_mode": None}, "start_mode = "),
        ({"start_mode": "Up"}, "start_mode: There is no mode 'Up'. Did you mean 'up'"),
        ({"scenarios": {"s": {"start_mode": "side"}}}, "scenarios.s.start_mode: There is no mode"),
        ({"modes": {"up": {"x": 1}}}, "modes.up.x: 'x' is not known here"),
        ({"modes": {"low power": {}}}, "cannot name a mode"),
        ({"modes": {"up": {"definitions": {"speed": 1}}, "down": {}}}, "dynamics.x: Only some modes define"),
        ({"modes": {"up": {"definitions": {"speed": "spead"}}}}, "modes.up.definitions.speed: 'spead'"),
        ({"modes": {"up": {"dynamics": {"y": 1}}}}, "modes.up.dynamics.y: The state 'y' has no start"),
        ({"modes": {"up": {"definitions": {"top": 2}}}}, r"already taken by \[constants\]"),
        ({"parameters": {"laps": [0, 1]}}, "already taken by a state"),
        ({"scenarios": {"s": {"constants": {"laps": 1}}}}, "'laps' is a state"),
        ({"spec": "always mode(dwn)"}, r"names no mode. Did you mean 'mode\(down\)'"),
        ({"spec": "always (mode >= 1)"}, "'mode' is not defined"),
        (event(when="y >= 1"), r"events\[1\].when: 'y' is not defined"),
        (event(when="x = 1"), "from which side"),
        (event(when="x - 1"), "not a condition"),
        (event(when="always (x >= 1)"), "temporal"),
        (event(at=[1]), "either 'at'"),
        (event(to=["up"]), "name of a mode"),
        (event(to=None), "changes nothing"),
        (event(persistent="false"), "true or false"),
        (event(**{"from": []}), "No mode is listed"),
        (event(when=None, at=["-top"], set={"laps": 1}), "before t = 0"),
        (event(when=None, every="x", set={"laps": 1}), "Use 'when'"),
    ],
)
def test_mistakes_are_explained(sections, words):
    with pytest.raises(InputError, match=words):
        shuttle(**sections)


@pytest.fixture(scope="module")
def refuted():
    problem = shuttle(constants={"top": [1, 2]}, spec={"slow": "always[0,3.5] (mode(up) -> laps <= 0.5)"})
    example = Counterexample(None, "slow", Run({"top": Fraction(1)}))
    outcome = Outcome(Verdict.REFUTED, (-0.5, -0.5), {"slow": (-0.5, -0.5)}, counterexample=example)
    return synth.Result(outcome, {}, problem)


def test_a_counterexample_lists_its_jumps(refuted):
    jumps = refuted.to_dict()["counterexample"]["jumps"]
    assert [jump.pop("time") for jump in jumps] == pytest.approx([1, 2, 3])
    assert jumps[1] == {"event": 2, "from": "down", "to": "up", "set": {"laps": 1}}
    assert "t = 2  event 2  down -> up, laps = 1" in str(refuted)
    assert "down -&gt; up, laps = 1" in report.fragment(refuted)


def test_an_enclosure_names_the_modes_in_which_runs_may_be():
    modes = {"up": {}, "unused": {}, "down": {"definitions": {"speed": -1}}}
    problem = shuttle(modes=modes, definitions={"speed": 1}, constants={"top": [1, 1.1]})
    enclosure = synth.reach(problem, horizon=1.5)
    assert enclosure.to_dict()["modes"] == {"overall": ["up", "down"], "final": ["down"]}
    assert list(enclosure.bounds) == ["x", "laps", "speed"]


@pytest.mark.parametrize(("tolerance", "verdict"), [("5%", "proved"), ("30%", "refuted")])
def test_a_threshold_has_a_tolerance_and_its_certificate_holds(tolerance, verdict, tmp_path):
    problem = shuttle(constants={}, parameters={"top": [1, 2]}, spec="always[1.2,1.6] mode(down)", horizon=2)
    result = synth.verify(problem, {"top": 1}, tolerance=tolerance)
    synth.certificates.save(result, tmp_path / "proof.json")
    assert result.verdict == synth.check(tmp_path / "proof.json").verdict == verdict
    if result.counterexample:
        assert result.jumps[0]["time"] == pytest.approx(float(result.counterexample.run.values["top"]))


@pytest.mark.parametrize(("window", "verdict"), [("1.2,1.9", "proved"), ("1.2,2.1", "refuted")])
def test_a_proof_compares_the_modes_of_two_scenarios(window, verdict):
    spec = f"always[{window}] (far.mode(up) and mode(down))"
    scenarios = {"far": {"constants": {"top": "2*top"}}}
    problem = shuttle(constants={"top": [1, 1.1]}, spec=spec, scenarios=scenarios, horizon=3)
    assert synth.verify(problem).verdict == verdict


@pytest.mark.parametrize(("when", "verdict"), [("x > 0", "refuted"), ("x >= 0", "proved")])
def test_a_condition_that_was_already_true_fires_only_after_being_false(when, verdict):
    events = [{"when": when, "already_true": True, "set": {"y": 1}}]
    sections = {"initial": {"x": [0, 1], "y": 0}, "dynamics": {"x": 1}, "spec": "always (y <= 0.5)"}
    assert synth.verify(synth.Problem(horizon=1, events=events, **sections)).verdict == verdict


def test_a_report_shows_the_modes_and_the_switches(refuted):
    ax = report.plot_modes(refuted, Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["up", "down"]
    lines = next(c for c in ax.collections if hasattr(c, "get_segments")).get_segments()
    spans = [(round(line[0, 1]), line[0, 0]) for line in lines if line[0, 0] < 4.5]
    assert np.array(spans) == pytest.approx(np.array([(i % 2, i) for i in range(5)]), abs=1e-5)
    page = report.page(refuted)
    assert all(
        text in page for text in ("The mode against time", "Jump when x &lt;= 0, in down", "In the mode")
    )


def test_the_monitor_knows_the_new_functions_and_refuses_modes(tmp_path):
    (trace := tmp_path / "run.csv").write_text("time,x,mode\n0,0,up\n1,0.5,down\n")
    cases = {
        "asin(x) + acos(-x)": math.pi * 5 / 6,
        "sinh(x) + cosh(x)": math.exp(0.5),
        "atan2(x, 1) + log10(1 + x)": math.atan(0.5) + math.log10(1.5),
        "clip(x, 0, 0.25) + interp(x, [0, 0.25, 1], [0, 2, 0.5])": 2.25,
        "sign(x - 0.25)": 1,
    }
    for text, top in cases.items():
        lower, upper = synth.monitor(f"always ({text} <= 9)", trace).robustness
        assert lower - 1e-12 <= 9 - top <= upper + 1e-12 and upper - lower < 1e-2, text
    with pytest.raises(InputError, match="trace has no modes"):
        synth.monitor("always mode(up)", trace)


def test_the_report_of_a_trace_with_a_repeated_time_stamp_draws(tmp_path):
    (trace := tmp_path / "run.csv").write_text("time,x\n0,0\n1,1\n1,2\n2,0\n")
    scored = synth.monitor("always (x <= 3)", trace)
    assert report.page(scored).count("<img") == 2
    assert report.plot_trace(scored, "x", Figure().subplots()).lines[0].get_xydata()[1:3].tolist() == [
        [1, 1],
        [1, 2],
    ]


@pytest.mark.parametrize("section", ["constants", "parameters"])
def test_an_event_timed_before_0_does_not_fire_in_the_preparation(section):
    problem = synth.Problem(
        horizon=1,
        initial={"x": 0},
        **{section: {"tau": [-2, -1]}},
        events=[{"at": ["tau"], "set": {"x": 1}}],
        prepare={"duration": 3},
        spec="always (x <= 0.5)",
    )
    assert synth.verify(problem, dict.fromkeys(problem.parameters, -1)).verdict == "proved"


def test_a_timed_event_of_another_mode_cannot_undo_a_jump():
    event = {"at": [1], "from": "down", "values_from_trigger": True, "set": {"x": "x + 1"}}
    with pytest.raises(InputError, match="cannot have both"):
        synth.Problem(**SHUTTLE | {"events": [event, *SHUTTLE["events"]]})
