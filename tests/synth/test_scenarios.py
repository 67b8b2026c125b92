import math
from fractions import Fraction

import pytest

import synth
from reach.errors import InputError
from reach.expression import floats
from reach.model.ensemble import Run
from reach.model.system import Steps


def problem(**sections):
    """x' = k, so that x(1) - x(0) shows which k was used."""
    return synth.Problem(**{"horizon": 1, "initial": {"x": 0}, "dynamics": {"x": "k"}} | sections)


def end(problem, parameters=None, column="x", **options):
    return synth.simulate(problem, parameters, columns=[column], points=2, **options)[column][-1]


@pytest.mark.parametrize("section", ["parameters", "constants"])
@pytest.mark.parametrize(("override", "expected"), [("0.1*k", 0.2), (0, 0), ([5, 7], 6)])
def test_a_scenario_overrides_a_parameter_or_an_uncertain_constant(section, override, expected):
    both = problem(**{section: {"k": [1, 3]}}, scenarios={"s": {"constants": {"k": override}}})
    given = {"k": 2} if section == "parameters" else {}
    assert (end(both, given), end(both, given, scenario="s")) == pytest.approx((2, expected))
    assert end(both, given, "k", scenario="s") == pytest.approx(expected)


def test_requirements_starts_and_derived_constants_follow_an_override():
    both = problem(
        initial={"x": "c"},
        constants={"c": "10*k"},
        parameters={"k": [1, 3]},
        spec={"r": "always (k <= 0)"},
        scenarios={"s": {"constants": {"k": "k/2"}, "initial": {"x": "2*x"}}},
    )
    assert end(both, {"k": 2}, scenario="s") == pytest.approx(21)
    assert floats.values(both.claims[1].bind({"k": 2}).formulas["r"].expressions(), {}) == [-1]


def test_a_scenario_may_change_what_kind_of_thing_a_name_is():
    pulse = {"times": [0, 0.25], "values": [4, 0]}
    scenarios = {"calm": {"constants": {"k": 3}}, "pulse": {"inputs": {"k": pulse}}}
    all_three = problem(disturbances={"k": [0, 4]}, scenarios=scenarios)
    assert [end(all_three, scenario=s) for s in (None, "calm", "pulse")] == pytest.approx([2, 3, 1])


def test_prepare_brings_the_model_to_rest_for_the_parameters():
    rested = problem(
        dynamics={"x": "basal + gain*stimulus - x"},
        constants={"stimulus": 1, "gain": "2*basal"},
        parameters={"basal": [1, 5]},
        prepare={"duration": 40, "constants": {"stimulus": 0}},
    )
    run = synth.simulate(rested, {"basal": 3}, points=2)
    assert run["x"] == pytest.approx([3, 9 - 6 / math.e])


def test_prepare_switches_parameters_and_what_is_computed_from_them():
    sections = {"dynamics": {"x": "c"}, "initial": {"x": "c"}, "constants": {"c": "10*k"}}
    switched = problem(
        **sections, parameters={"k": [1, 3]}, prepare={"duration": 2, "constants": {"k": "k/2"}}
    )
    assert synth.simulate(switched, {"k": 2}, points=2)["x"] == pytest.approx([30, 50])


def test_while_preparing_inputs_hold_their_first_value_and_events_wait():
    sections = {
        "inputs": {"k": {"times": [0, 0.5], "values": [1, 3]}},
        "events": [{"every": 2, "set": {"x": "x + 100"}}],
    }
    assert end(problem(**sections, prepare={"duration": 5})) == pytest.approx(5 + 100 + 2)
    washout = {"duration": 5, "inputs": {"k": {"times": [0, 1], "values": [7, 0]}}}
    assert end(problem(**sections, prepare=washout)) == pytest.approx(7 + 100 + 2)


def test_a_mutant_is_prepared_as_a_mutant():
    both = problem(
        parameters={"k": [1, 3]},
        prepare={"duration": 1, "constants": {"k": "10*k"}},
        scenarios={"s": {"constants": {"k": "k/2"}}},
    )
    assert (end(both, {"k": 2}), end(both, {"k": 2}, scenario="s")) == pytest.approx((22, 11))


def compared(spec, /, **changes):
    return problem(
        initial={"x": [0, 1]},
        dynamics={"x": "k*v + w"},
        definitions={"double": "2*x"},
        constants={"v": [1, 2]},
        parameters={"k": [1, 9]},
        disturbances={"w": [-1, 1]},
        events=[{"at": [0.5], "set": {"x": "x + k"}}],
        spec=spec,
        scenarios={"mutant": {"constants": {"k": "k/2"}} | changes},
    )


def test_compared_scenarios_share_their_uncertain_values():
    both = compared({"halved": "always (mutant.double <= double and mutant.k <= k)"})
    ensemble = both.claims[0].ensemble
    assert (list(ensemble.ranges), list(ensemble.system.disturbances)) == (["x", "v"], ["w"])
    run = Run({"x": Fraction(1), "v": Fraction(2)}, {"w": Steps([0], [-1])})
    values = [end(both, {"k": 4}, column, run=run) for column in ("x", "mutant.double", "mutant.k")]
    assert values == pytest.approx([12, 12, 2])
    assert both.claims[1].requirements == {}


def test_a_range_that_the_other_scenario_changes_is_not_shared():
    both = compared({"r": "always (mutant.x <= x)"}, initial={"x": [0, 2]}, disturbances={"w": [0, 1]})
    ensemble = both.claims[0].ensemble
    assert (set(ensemble.ranges), set(ensemble.system.disturbances)) == (
        {"x", "mutant.x", "v"},
        {"w", "mutant.w"},
    )


def test_a_scenario_calls_the_problem_base():
    both = compared(None, spec={"r": "always (mutant.x <= base.x)"})
    assert end(both, {"k": 4}, "base.x - x", scenario="mutant") == pytest.approx(5)


def test_a_misspelt_comparison_is_refused():
    with pytest.raises(InputError, match=r"Did you mean 'mutant\.x'"):
        compared({"r": "always (mutnat.x <= x)"})


def test_a_comparison_after_preparation_is_proved_for_each_run():
    # The two tubes overlap, so this holds only because both runs share their decay.
    both = problem(
        dynamics={"x": "k*(1 + stimulus) - decay*x"},
        constants={"k": 1, "stimulus": 1, "decay": [0.5, 2]},
        prepare={"duration": 2, "constants": {"stimulus": 0}},
        spec={"lower": "always (mutant.x <= 0.75*x)"},
        scenarios={"mutant": {"constants": {"k": "k/2"}}},
    )
    result = synth.verify(both)
    assert result.verdict == "proved"
    assert result.robustness[0] <= (1 - math.exp(-4)) / 8 <= result.robustness[1]


def test_a_scenario_drops_a_requirement(tmp_path):
    sections = {"horizon": 1, "initial": {"x": 1}, "constants": {"k": 1}, "dynamics": {"x": "-k*x"}}
    sections["spec"] = {"falls": "eventually (x <= 0.5)", "low": "always (x <= 2)"}
    knockout = {"constants": {"k": 0}, "spec": {"falls": False}}
    problem = synth.Problem(**sections, scenarios={"knockout": knockout})
    (tmp_path / "problem.toml").write_text(problem.to_toml())
    result = synth.verify(tmp_path / "problem.toml")
    assert result.verdict == "proved" and set(result.requirements) == {"falls", "low", "knockout.low"}
    synth.certificates.save(result, tmp_path / "proof.json")
    assert synth.check(tmp_path / "proof.json").verdict == "proved"
    with pytest.raises(synth.InputError, match="Did you mean 'falls'"):
        synth.Problem(**sections, scenarios={"knockout": knockout | {"spec": {"fall": False}}})
    with pytest.raises(synth.InputError):
        synth.Problem(**sections | {"spec": {"falls": False}})
