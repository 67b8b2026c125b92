import math
import pickle

import numpy as np
import pytest
from scipy import stats

import synth
from synth.fitting.descent import scored
from synth.fitting.misfit import Misfit
from synth.fitting.points import Box
from synth.fitting.runs import full_accuracy
from synth.fitting.separable import Separated

MODEL = "A -> B; k1*A; B -> A; k2*B; A = 1; B = 0; k1 = 1; k2 = 1"
INDEX = """format_version: 1
parameter_file: parameters.tsv
problems:
- {sbml_files: [model.ant], condition_files: [conditions.tsv], observable_files: [observables.tsv],
   measurement_files: [measurements.tsv]}
"""
MEASURED = "observableId|simulationConditionId|time|measurement"
ESTIMATED = "parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate"
OBSERVED = "observableId|observableFormula|noiseFormula"
TABLES = {
    "parameters": f"{ESTIMATED}\nk2|log10|1e-3|1e3|0.5|1\nsd|log10|1e-5|1e2|0.2|1",
    "conditions": "conditionId|k1|A|B\nslow|0.3||\nfast|2|NaN|4",
    "observables": f"{OBSERVED}\nseen|A|sd",
    "measurements": f"{MEASURED}\nseen|slow|1|0.8\nseen|fast|2|0.9",
}


def written(folder, index=INDEX, encoding="utf-8", **tables):
    (folder / "model.ant").write_text(MODEL)
    for key, text in (TABLES | tables).items():
        (folder / f"{key}.tsv").write_text(text.replace("|", "\t") + "\n", encoding)
    (folder / "problem.yaml").write_text(index)
    return folder / "problem.yaml"


def level(time, k1, k2=0.5, a=1, b=0):
    rest = (a + b) * k2 / (k1 + k2)
    return rest + (a - rest) * np.exp(-(k1 + k2) * time)


def nominal_misfit(path):
    problem = synth.load(path)
    return Misfit(problem).goals(problem.study.nominal)["misfit"]


USUAL = -stats.norm.logpdf([0.8, 0.9], [level(1, 0.3), level(2, 2, b=4)], 0.2).sum()


def test_conditions_set_constants_and_starts(tmp_path):
    assert nominal_misfit(written(tmp_path)) == pytest.approx(USUAL, abs=1e-9)
    spaced = {key: text.replace("|", " |").replace("\n", "\r\n") + "\r\n" for key, text in TABLES.items()}
    assert nominal_misfit(written(tmp_path, encoding="utf-16", **spaced)) == pytest.approx(USUAL, abs=1e-9)
    problem = pickle.loads(pickle.dumps(synth.load(tmp_path / "problem.yaml")))
    assert (
        Misfit(problem).goals({"k2": 0.5, "sd": 0.2})["misfit"] == pytest.approx(USUAL)
        and not problem.warnings
    )


def test_pre_equilibration_and_steady_states(tmp_path):
    rows = f"{MEASURED}|preequilibrationConditionId\n"
    rows += "seen|fast|2|0.9|slow\nseen|fast|inf|1|slow\nseen|slow|inf|0.5|"
    rest = level(math.inf, 0.3)
    expected = [level(2, 2, a=rest, b=4), level(math.inf, 2, a=rest, b=4), rest]
    path = written(tmp_path, measurements=rows)
    assert nominal_misfit(path) == pytest.approx(
        -stats.norm.logpdf([0.9, 1, 0.5], expected, 0.2).sum(), abs=1e-6
    )
    with pytest.raises(synth.InputError, match="pre-equilibration"):
        synth.load(path, spec={"low": "always (A <= 2)"})
    with pytest.raises(synth.InputError, match="pre-equilibration"):
        synth.load(path, scenarios={"slow": {"spec": {"above": "always (A >= fast.A)"}}})
    with pytest.raises(synth.InputError, match="pre-equilibration"):
        synth.simulate(path, {"k2": 1, "sd": 1}, scenario="fast")
    with pytest.raises(synth.InputError, match="'fast' follows a pre-equilibration"):
        synth.load(path, scenarios={"own": {"spec": {"close": "always (fast.A <= A + 1)"}}})


def test_a_slow_approach_is_no_steady_state(tmp_path):
    tables = {"conditions": "conditionId|k1\nslow|1e-7", "measurements": f"{MEASURED}\nseen|slow|inf|0.5"}
    misfit = Misfit(synth.load(written(tmp_path, **tables)))
    assert misfit.goals({"k2": 1e-7, "sd": 1})["misfit"] == pytest.approx(-stats.norm.logpdf(0), abs=1e-9)


def test_scales_noises_and_placeholders(tmp_path):
    observables = (
        f"{OBSERVED}|observableTransformation|noiseDistribution\n"
        "a|observableParameter1_a*A + observableParameter2_a|noiseParameter1_a|log10|\n"
        "b|log(8, 2)*A**2 + time|0.1*b|log|laplace"
    )
    rows = f"{MEASURED}|observableParameters|noiseParameters\n"
    rows += "a|slow|1|2|2;k2|sd\na|slow|1|3|3; 0|0.4\nb|slow|1|2.5||"
    a = level(1, 0.3)
    b = 3 * a**2 + 1
    expected = stats.lognorm.logpdf(
        [2, 3], np.array([0.2, 0.4]) * math.log(10), scale=[2 * a + 0.5, 3 * a]
    ).sum()
    expected += stats.loglaplace.logpdf(2.5, 1 / (0.1 * b), scale=b)
    assert nominal_misfit(written(tmp_path, observables=observables, measurements=rows)) == pytest.approx(
        -expected
    )


def noisy(folder, **tables):
    """Pairs of measurements 0.01 above and below the run with k2 = 0.8."""
    rows = [f"seen|slow|{t}|{level(t, 0.3, 0.8) + error}" for t in (0.5, 1, 2, 4) for error in (0.01, -0.01)]
    return written(folder, measurements="\n".join([MEASURED, *rows]), **tables)


def test_a_fit_estimates_the_noise(tmp_path):
    result = synth.solve(noisy(tmp_path))
    assert (result.verdict, result.values) == ("fitted", {"k2": 0.8, "sd": 0.01})
    assert result.extras["misfit"] == pytest.approx(-8 * stats.norm.logpdf(0.01, 0, 0.01))
    assert "The fit of seen" in synth.report.page(result)


def test_a_prior_moves_the_fit_and_is_no_part_of_the_misfit(tmp_path):
    parameters = f"{ESTIMATED}|objectivePriorType|objectivePriorParameters\n"
    parameters += "k2|log10|1e-3|1e3||1|parameterScaleNormal|0;1e-6\nsd|lin|||0.1|0||"
    result, times = synth.solve(noisy(tmp_path, parameters=parameters)), np.array([0.5, 1, 2, 4])
    data = level(times, 0.3, 0.8) + np.array([[0.01], [-0.01]])
    assert result.values == {"k2": 1}
    assert result.extras["misfit"] == pytest.approx(-stats.norm.logpdf(data, level(times, 0.3, 1), 0.1).sum())


def test_requirements_are_added_and_their_certificate_stands_alone(tmp_path):
    noisy(tmp_path)
    (tmp_path / "more.toml").write_text('petab = "problem.yaml"\nspec.high = "always (seen >= 0.75)"')
    result = synth.solve(tmp_path / "more.toml")
    assert result.verdict == "proved" and list(result.requirements) == ["slow.high"]
    assert 0.75 < level(4, 0.3, result.values["k2"]) < 0.751
    with pytest.raises(synth.InputError):
        synth.certificates.save(result, tmp_path / "measurements.tsv")
    synth.certificates.save(result, tmp_path / "proof.json")
    (tmp_path / "problem.yaml").unlink()
    assert synth.check(tmp_path / "proof.json").verdict == "proved"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"index": INDEX.replace(": 1", ": 2.0.0")}, "format 2.0.0 is not supported"),
        ({"index": INDEX.replace("[model.ant]", "[model.ant, model.ant]")}, "Several models"),
        ({"index": INDEX.replace("parameters.tsv", "file://parameters.tsv")}, "only files are read"),
        ({"index": "a: [1"}, "not YAML"),
        ({"index": "format_version: 1"}, "not a PEtab problem"),
        ({"observables": f"{OBSERVED}\nseen|__import__('os')|1"}, "line 2, observableFormula: Unexpected"),
        ({"observables": f"{OBSERVED}\nseen|9^9^9^9|1"}, "too large"),
        ({"observables": f"{OBSERVED}\nseen|AA|1"}, "'AA' is not defined"),
        ({"observables": f"{OBSERVED}\nseen|A|noiseParameter1_seen"}, "line 2, noiseParameters"),
        ({"observables": f"{OBSERVED}|noiseDistribution\nseen|A|1|poisson"}, "'poisson' is not supported"),
        ({"conditions": "conditionId|kk1\nslow|1\nfast|2"}, "The model has no 'kk1'"),
        ({"conditions": "conditionId|gain\nslow|1\nfast|"}, "line 3, gain: The cell is empty"),
        ({"conditions": "conditionId|k1\nslow|1"}, "'fast' is not in the condition table"),
        ({"measurements": f"{MEASURED}\nseen|slow|1|0,8"}, "measurements.tsv, line 2, measurement"),
        ({"measurements": MEASURED.replace("|", ",")}, "with tabs"),
        ({"parameters": f"{ESTIMATED}\nsd|lin|0|inf|1|1"}, "'inf' is not a finite number"),
    ],
)
def test_what_is_wrong_or_left_out_is_refused_by_name(tmp_path, changes, words):
    with pytest.raises(synth.InputError, match=words):
        synth.load(written(tmp_path, **changes))


def test_a_condition_starts_a_value_that_timed_events_switch(tmp_path):
    path = written(tmp_path, conditions="conditionId|k1|stop\nslow|0.3|0.4\nfast|2|1.5")
    (tmp_path / "model.ant").write_text(f"{MODEL}; stop = 1; at time >= stop: k1 = 0")
    levels = [
        level(0.6, 0, a=(a := level(0.4, 0.3)), b=1 - a),
        level(0.5, 0, a=(a := level(1.5, 2)), b=1 - a),
    ]
    assert nominal_misfit(path) == pytest.approx(-stats.norm.logpdf([0.8, 0.9], levels, 0.2).sum(), abs=1e-8)


@pytest.mark.parametrize(
    "kind, most, separated",
    [("lin|normal", 1e4, 2), ("log10|normal", 1e4, 2), ("lin|normal", 20, 2), ("lin|laplace", 1e4, 1)],
)
def test_scales_and_noise_levels_are_the_best_without_a_search(kind, most, separated, tmp_path):
    times = np.linspace(0.2, 3, 9)
    seen = 40 * level(times, 2) * np.exp(np.random.default_rng(0).normal(0, 0.05, 9))
    problem = synth.load(
        written(
            tmp_path,
            parameters=f"{TABLES['parameters']}\ngain|log10|1e-4|{most}|1|1",
            observables=f"{OBSERVED}|observableTransformation|noiseDistribution\nseen|gain*A|3*sd|{kind}",
            conditions="conditionId|k1\nfast|2",
            measurements="\n".join(
                [MEASURED, *(f"seen|fast|{t}|{y}" for t, y in zip(times, seen, strict=True))]
            ),
        )
    )
    misfit, box, effort = Misfit(problem), Box(problem.parameters), full_accuracy()
    points = box.draw(np.random.default_rng(1), 3)
    cost = Separated(misfit, box, points.values, effort)
    best = scored(misfit, cost.completed(points, effort), effort)
    changed = (best.values != points.values).all(axis=0)
    assert changed.sum() == separated and not changed[list(box.ranges).index("k2")]
    assert best.costs == pytest.approx(scored(cost, points, effort).costs)
    for nudge in np.vstack([np.eye(3)[changed], -np.eye(3)[changed]]):
        assert (
            scored(misfit, box.points(best.values * (1 + 1e-4 * nudge)), effort).costs >= best.costs
        ).all()


def test_an_export_is_the_model_with_its_reactions_and_the_values_of_a_condition(tmp_path):
    libsbml = pytest.importorskip("libsbml")
    path = written(tmp_path, conditions="conditionId|k1|stop|B\nslow|0.3|0.4|\nfast|2|1.5|4")
    (tmp_path / "model.ant").write_text(f"{MODEL}; stop = 1; at time >= stop: k1 = 0")
    for condition, expected in (None, [1, 0.25, 1, 0]), ("fast", [2, 0.25, 1.5, 4]):
        text = synth.sbml.export(synth.load(path), {"k2": 0.25, "sd": 1}, condition)
        model = (document := libsbml.readSBMLFromString(text)).getModel()
        assert (document.getNumErrors(), model.getNumReactions(), model.getNumEvents()) == (0, 2, 1)
        values = [model.getParameter(key).getValue() for key in ("k1", "k2", "stop")]
        assert [*values, model.getSpecies("B").getInitialConcentration()] == expected


def test_a_scenario_overrides_the_values_of_its_condition(tmp_path):
    def end(changes):
        problem = synth.load(written(tmp_path), scenarios={"fast": changes})
        return synth.simulate(problem, {"k2": 0.5, "sd": 1}, scenario="fast", times=[1])["A"][0]

    assert end({"constants": {"k1": "2*k1"}, "initial": {"B": "B/2"}}) == pytest.approx(level(1, 4, b=2))
    assert end({"inputs": {"k1": 3}}) == pytest.approx(level(1, 3, b=4))


def test_a_cell_that_names_sodium_is_not_empty(tmp_path):
    tables = {
        "parameters": TABLES["parameters"] + "\nNa|lin|||3|0",
        "conditions": "conditionId|k1\nslow|Na\nfast|NA",
    }
    problem = synth.load(written(tmp_path, **tables))
    runs = (
        synth.simulate(problem, {"k2": 1, "sd": 1}, scenario=key, columns="k1") for key in ("slow", "fast")
    )
    assert [run["k1"][0] for run in runs] == [3, 1]


def test_a_value_that_the_model_lacks_is_not_taken_from_another_condition(tmp_path):
    path = written(tmp_path)
    (tmp_path / "model.ant").write_text(MODEL.replace("k1 = 1;", ""))
    with pytest.raises(synth.InputError, match="nor 'own' gives 'k1'"):
        synth.load(path, scenarios={"own": {"initial": {"A": 2}}})
    path = written(tmp_path, conditions="conditionId|C\nslow|\nfast|4")
    (tmp_path / "model.ant").write_text(MODEL + "; C -> ; C")
    with pytest.raises(synth.InputError, match="nor 'slow' gives 'C'"):
        synth.load(path)
    run = synth.simulate(synth.load(path, initial={"C": 1}), {"k2": 1, "sd": 1}, scenario="slow")
    assert run["C"][0] == 1


def test_a_scenario_gets_the_values_of_its_condition_without_measurements(tmp_path):
    path = written(tmp_path, conditions=TABLES["conditions"] + "\nloaded|1||7")
    spec = {"spec": {"low": "always (B <= 2)"}}
    problem = synth.load(path, scenarios={"loaded": spec})
    assert synth.verify(problem, {"k2": 0.5, "sd": 0.2}).verdict == "refuted"
    with pytest.raises(synth.InputError, match="Did you mean 'loaded'"):
        synth.load(path, scenarios={"laoded": spec})


@pytest.mark.parametrize("word", ["pi", "t", "B"])
def test_a_requirement_does_not_take_an_observable_for_something_else(tmp_path, word):
    tables = {key: TABLES[key].replace("seen|", f"{word}|") for key in ("observables", "measurements")}
    path = written(tmp_path, **tables)
    assert nominal_misfit(path) == pytest.approx(USUAL)
    with pytest.raises(synth.InputError, match=f"'{word}' has another meaning"):
        synth.load(path, spec=f"always ({word} <= 9)")


def test_a_condition_does_not_read_a_value_that_it_sets(tmp_path):
    path = written(
        tmp_path,
        parameters=f"{ESTIMATED}\nsd|lin|0|1|0.2|1",
        conditions="conditionId|k1|k2\nslow|k2|0\nfast|1|1",
    )
    with pytest.raises(synth.InputError, match="'k2' is set here too"):
        synth.load(path)
