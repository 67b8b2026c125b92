"""`Problem.changed` keeps all that it is not told to change."""

import pickle
from copy import deepcopy

import jax.numpy as jnp
import numpy as np
import pytest
import sympy

import reach
import synth

RAMP = {"horizon": 1, "initial": {"x": 0}, "constants": {"k": 1}, "dynamics": {"x": "k"}}


def end(problem, **options):
    return synth.simulate(problem, points=2, **options)["x"][-1]


def test_a_scenario_keeps_its_requirement_unless_that_is_dropped():
    problem = synth.Problem(
        **RAMP, spec="always (x <= 9)", scenarios={"s": {"spec": {"low": "always (x <= 2)"}}}
    )
    faster = problem.changed(scenarios={"s": {"constants": {"k": 3}}})
    assert synth.verify(faster).verdict == "refuted"
    assert synth.verify(faster.changed(scenarios={"s": {"spec": {"low": None}}})).verdict == "proved"
    assert len(faster.changed(scenarios={"s": None}).claims) == 1


def test_a_network_with_new_weights_is_still_sampled():
    def section(gain):
        return {"network": reach.Network([reach.Layer([[gain]], [1.0])]), "inputs": ["x"], "outputs": ["u"]}

    problem = synth.Problem(**RAMP | {"dynamics": {"x": "u"}}, neural={"c": section(0.0) | {"every": 0.5}})
    assert end(problem.changed(neural={"c": section(2.0)})) == pytest.approx(1.5)


def test_observations_are_replaced_whole():
    problem = synth.Problem(**RAMP, definitions={"y": "x"}, observations={"time": [0, 1], "x": [0, 1]})
    assert list(problem.changed(observations={"time": [0, 0.5], "y": [1, 2]}).observations[None]) == [
        "time",
        "y",
    ]


def test_a_distribution_is_replaced_whole():
    problem = synth.Problem(**RAMP | {"initial": {"x": {"mean": 5, "sigma": 1}}})
    assert end(problem.changed(initial={"x": {"median": 2, "log_sigma": 1}})) == pytest.approx(3)
    assert not problem.changed(initial={"x": 2}).distributions


def test_a_change_that_would_have_no_effect_is_refused():
    with pytest.raises(synth.InputError, match="Did you mean 'k'"):
        synth.Problem(**RAMP).changed(constants={"K": 3})
    problem = synth.Problem(**RAMP | {"dynamics": lambda t, x, p: [p["k"] + p.get("wind", 0.0)]})
    with pytest.raises(synth.InputError, match="Nothing uses 'wind'"):
        problem.changed(horizon=2).changed(constants={"wind": 3})


def test_an_idle_override_gets_a_warning():
    problem = synth.Problem(
        **RAMP | {"constants": {"k": 1, "j": 1}}, scenarios={"s": {"constants": {"j": 2}}}
    )
    assert problem.warnings == ["The scenario 's' overrides 'j', which is not used anywhere."]


def test_a_function_or_system_replaces_another():
    problem = synth.Problem(
        **RAMP | {"dynamics": reach.System({"x": "k"}, events=[reach.Event({"x": 7}, [0])])}
    )
    assert end(problem.changed(dynamics={"x": "2*k"})) == pytest.approx(9)
    assert end(problem.changed(dynamics=lambda t, x, p: [3 * p["k"]])) == pytest.approx(3)


def test_a_function_with_arrays_is_traced_again():
    sections = RAMP | {"dynamics": lambda t, x, p: [p["k"] * jnp.sum(p["w"])], "spec": "always (x <= 7)"}
    problem = synth.Problem(**sections, parameters={"w": np.ones(3)})
    copy = deepcopy(problem).changed(
        parameters={"w": np.full(3, 2.0)}, constants={"k": 2}, spec={"b": "always (x >= 0)"}
    )
    assert end(copy) == pytest.approx(12) and list(copy.claim().requirements) == ["spec", "b"]


def test_a_function_sees_a_drawn_start_as_one_state_and_reads_a_network():
    network = {"network": reach.Network([reach.Layer([[2.0]], [0.0])]), "inputs": ["y"], "outputs": ["u"]}
    problem = synth.Problem(
        horizon=1,
        initial={"y": {"mean": 3, "sigma": 1}, "x": 0},
        dynamics=lambda t, x, p: jnp.array([0.0, x[0] + p["u"]]),
        neural={"c": network},
    )
    assert end(problem) == pytest.approx(9)


def test_a_systems_definition_can_be_overridden_in_every_copy():
    problem = synth.Problem(**RAMP | {"dynamics": reach.System({"x": "k*g"}, {"g": 1})})
    for copy in problem, pickle.loads(pickle.dumps(problem)), synth.Problem(**problem.document):
        assert end(copy.changed(definitions={"g": 5})) == pytest.approx(5)
    assert problem.identity["dynamics"] == {"x": "k*1"}  # as in stored checkpoints


def test_an_override_that_every_mode_hides_is_refused():
    system = reach.System({"x": "g"}, modes={"a": reach.Mode(definitions={"g": 1})}, start_mode="a")
    with pytest.raises(synth.InputError, match="Every mode has its own 'g'"):
        synth.Problem(**RAMP | {"dynamics": system}, definitions={"g": 5})
    with pytest.raises(synth.InputError, match="Every mode has its own 'g'"):
        synth.Problem(**RAMP | {"dynamics": system}).changed(definitions={"g": 5})


def test_a_systems_events_and_inputs_may_be_keyed_by_symbols():
    x, u = sympy.symbols("x u")
    system = reach.System({x: u}, inputs={u: reach.Steps([0], [3])}, events=[reach.Event({x: 5}, at=[0])])
    assert reach.flowpipe(system, {x: 0}, 1).bounds("x", 1) == pytest.approx((8, 8))


def test_a_tolerance_does_not_pass_over_an_array():
    sections = RAMP | {"dynamics": lambda t, x, p: [jnp.sum(p["w"])], "spec": "always (x <= 4)"}
    with pytest.raises(synth.InputError, match="cannot vary the array 'w'"):
        synth.verify(synth.Problem(**sections, parameters={"w": np.ones(3)}), tolerance="50%")


def test_a_start_in_place_of_a_distribution_keeps_the_order_of_the_states():
    problem = synth.Problem(
        horizon=1,
        initial={"x": {"mean": 0, "sigma": 1}, "y": 0},
        parameters={"w": np.ones(3)},
        dynamics=lambda t, x, p: [jnp.sum(p["w"]), 0.0],
    )
    assert end(problem.changed(initial={"x": 0})) == pytest.approx(3)
    assert problem.changed(initial={"x": {"mean": 1, "sigma": 2}}).document["dynamics"] == {"x": 3, "y": 0}


def test_later_edits_of_the_callers_arrays_do_not_reach_a_problem():
    weights = {"first": np.ones(3)}
    problem = synth.Problem(
        **RAMP | {"dynamics": lambda t, x, p: [jnp.sum(p["w"]["first"])]}, parameters={"w": weights}
    )
    weights["first"] *= 5
    assert list(problem.arrays["w"]["first"]) == [1, 1, 1]
    assert end(problem.changed(horizon=2)) == pytest.approx(6)


def test_an_edit_of_the_document_leaves_the_problem_as_it_is():
    problem = synth.Problem(**RAMP)
    problem.document["constants"]["k"] = 7
    assert "k = 1" in problem.to_toml()


def test_a_pickled_problem_still_refuses_a_constant_that_its_function_never_saw():
    problem = synth.Problem(**RAMP | {"dynamics": lambda t, x, p: [p.get("gain", 1.0)]})
    with pytest.raises(synth.InputError, match="Nothing uses 'gain'"):
        pickle.loads(pickle.dumps(problem)).changed(constants={"gain": 2})


@pytest.fixture
def dosed(tmp_path):
    pytest.importorskip("antimony")
    (tmp_path / "m.ant").write_text("x = 0; x' = flux; flux := x; due = 0.5; at time >= due: x = x + 1")
    return {"model": tmp_path / "m.ant", "horizon": 1, "spec": "always (x <= 9)"}


@pytest.mark.parametrize("own", [{}, {"constants": {"due": "lag + 0.25", "lag": 0.25}}])
@pytest.mark.parametrize(
    "change",
    [
        {"constants": {"due": 2}},
        {"constants": {"due": [0, 1]}},
        {"scenarios": {"late": {"constants": {"due": 2}}}},
    ],
)
def test_a_written_out_model_refuses_another_time_for_its_jumps(dosed, own, change):
    copy = synth.Problem(**synth.Problem(**dosed, **own).document)
    assert end(copy) == pytest.approx(np.exp(0.5))
    with pytest.raises(synth.InputError, match=r"written out for due = 0\.5"):
        copy.changed(**change)


def test_a_misspelt_override_of_a_rule_gets_a_warning(dosed):
    assert "Did you mean 'flux'" in synth.Problem(**dosed, definitions={"flx": 0}).warnings[0]
    assert not synth.Problem(**dosed, definitions={"flux": 0, "energy": "x^2"}).warnings


def test_a_written_out_model_refuses_another_definition_of_such_a_time(dosed):
    copy = synth.Problem(**synth.Problem(**dosed, definitions={"due": "lag/2", "lag": 1}).document)
    assert end(copy) == pytest.approx(np.exp(0.5))
    for key in "due", "lag":
        with pytest.raises(synth.InputError, match=f"written out for {key} ="):
            copy.changed(definitions={key: 3})


@pytest.mark.parametrize(
    ("rule", "own"), [("lag := 0.5 + time", {}), ("lag = 9", {"definitions": {"lag": 0.5}})]
)
def test_a_definition_that_times_a_jump_through_an_initial_assignment_is_pinned(dosed, rule, own):
    dosed["model"].write_text(f"x = 0; x' = x; {rule}; half = lag/2; due = 2*half; at time >= due: x = x + 1")
    copy = synth.Problem(**synth.Problem(**dosed, **own).document)
    assert end(copy) == pytest.approx(np.exp(0.5))
    with pytest.raises(synth.InputError, match="written out for lag"):
        copy.changed(definitions={"lag": 2})
    with pytest.raises(synth.InputError, match="written out for lag"):
        copy.changed(start_mode="late", modes={"late": {"definitions": {"lag": 2}}})
    early = synth.Problem(**dosed, **own, constants={"due": 0.25})
    assert end(synth.Problem(**early.document).changed(definitions={"lag": 2})) == pytest.approx(np.exp(0.75))


def test_a_name_is_not_given_as_a_symbol_and_as_text():
    with pytest.raises(synth.InputError, match="'x' is given twice"):
        synth.Problem(**RAMP | {"dynamics": {sympy.Symbol("x"): 1, "x": 2}})
