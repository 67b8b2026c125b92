import json
import pickle
import re
import tomllib
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import synth
from reach.errors import InputError
from reach.model.system import Range, System
from synth.formats.examples import examples

TANK = """\
horizon = 10

[initial]
level = [1, 2]

[constants]
area = 0.1

[parameters]
drain = [0.5, 2]

[dynamics]
level = "-drain*level/area"

[spec]
low = "always (level <= 3)"
"""

EVERYTHING = """\
horizon = 2.5
after_horizon = "hold"
minimize = "scale*k"
observations = "seen.csv"
initial = { x = [0.1, 0.3], y = "2*k" }
constants = { scale = 1e-3, v = [1, 2], R1.k4 = "1/3" }
parameters = { k = [-1, 4], T = [0.5, 2] }
disturbances = { w = [-0.1, 0.1] }
inputs = { u = { times = [0, 1.5], values = [0, "k"] } }
definitions = { z = "x*y" }
dynamics = { x = "-k*x + u + w", y = "R1.k4*z/v" }
events = [{ at = [1, 2], set = { x = "x + 1" } }, { every = 0.25, set = { y = 0 } }]
prepare = { duration = 3, constants.k = 0 }
spec = { "stays low" = "always[0,T] (x <= 4.5)" }

[scenarios."half dose"]
constants.k = "0.5*k"
events = []
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "p.toml").write_bytes(text.encode(encoding))
        (tmp_path / "seen.csv").write_text("Time;x;sigma_x;z\n0;0,5;0,1;\n2;0,25;0,1;3\n")
        return synth.load(tmp_path / "p.toml")

    return load


def test_a_file_means_the_decimals_written_and_python_its_floats(load):
    assert load(TANK).claims[0].ensemble.fixed["area"].value == Fraction(1, 10)
    problem = synth.Problem(horizon=0.1, initial={"x": [0.1, 1]}, dynamics={"x": "0"})
    assert synth.Problem(**problem.document).horizon == Fraction(0.1) != Fraction(1, 10)


def test_every_section_is_read(load):
    problem = load(EVERYTHING)
    assert problem.parameters["k"] == Range(-1, 4)
    assert str(problem.minimize) == "0.001*k"
    assert [claim.scenario for claim in problem.claims] == [None, "half dose"]
    assert [len(claim.ensemble.system.events) for claim in problem.claims] == [2, 0]
    assert problem.claims[0].hold and problem.claims[0].ensemble.fixed["R1.k4"].value == Fraction(1, 3)
    np.testing.assert_equal(
        problem.observations,
        {None: {"time": [0, 2], "x": [0.5, 0.25], "sigma_x": [0.1, 0.1], "z": [np.nan, 3]}},
    )


def test_json_toml_and_pickle_rebuild_the_problem_without_its_files(load, tmp_path):
    problem = load(EVERYTHING)
    (tmp_path / "seen.csv").unlink()
    for twin in (
        synth.Problem(**json.loads(json.dumps(problem.document, allow_nan=False))),
        synth.Problem(**tomllib.loads(problem.to_toml(), parse_float=Decimal)),
        pickle.loads(pickle.dumps(problem)),
    ):
        assert twin.document == problem.document
        assert [c.ensemble.equations for c in twin.claims] == [c.ensemble.equations for c in problem.claims]


@pytest.mark.parametrize("name", examples())
def test_each_example_loads(name):
    problem = synth.load(synth.example(name))
    assert synth.Problem(**problem.document).document == problem.document


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TANK.replace("\n", "\r\n"),
        TANK.replace("[initial]", "[Initial]").replace("horizon", "HORIZON"),
        TANK.replace("[1, 2]", '["1", "4/2"]').replace("0.1", '"0.1"'),
    ],
)
def test_other_ways_to_save_or_type_it(load, text):
    assert load(text).document == load(TANK).document


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("drain*level", "drain*levle", 13, "Did you mean 'level'"),
        ("-drain*", "-q*", 13, "'q' is not defined. Add it to [constants] or [parameters]"),
        ("level <= 3", "hight <= 3", 16, "'hight' is not defined"),
        ("[constants]", "[constant]", 6, "Did you mean 'constants'"),
        ("[1, 2]", "[2, 1]", 4, "reversed"),
        ("[1, 2]", "[1,5, 2,5]", 4, "a point in decimals"),
        ("[0.5, 2]", "1", 10, "move a fixed value to [constants]"),
        ("0.1", "0,1", 7, "decimals with a point"),
        ("0.1", ".1", 7, "a digit on both sides"),
        ("0.1", "0.1 m2", 7, "without its unit"),
        ("0.1", "0.1;", 7, "semicolon"),
        ("[1, 2]", "(1, 2)", 4, "square brackets"),
        ('level = "-', 'dlevel/dt = "-', 13, "the state alone"),
        ("0.1", "nan", 7, "not a finite number"),
        ("0.1", "true", 7, "not a number"),
        ("0.1", "0.1\narea = 2", 8, "given twice"),
        ("0.1", "0.1\ndrain = 2", 11, "already taken by [constants]"),
        ('"-drain*level/area"', "-drain*level", 13, "in quotes"),
        ('"-drain*level/area"', "“-level”", 13, "curly"),
        ("horizon = 10", "horizon = 0", 1, "above 0"),
        ("horizon = 10", 'horizon = 1\nminimize = "level"', 2, "expression of parameters"),
        ("[1, 2]", "[1, 2]\nhorizon = 3", 5, "top of the file"),
        ("always (", "always[0,level] (", 16, "not level"),
        ("always (", "eventually always (", 16, "horizon"),
        (
            "[spec]",
            '[[events]]\nat = 1\nset.level = 0\n[[events]]\nat = 2\nset.level = "q"\n[spec]',
            20,
            "'q'",
        ),
        ("[spec]", "[[events]]\nat = [-1]\nset.level = 0\n[spec]", 15, "before t = 0"),
        ("[spec]", "[inputs]\nu = { times = [0], value = [1] }\n[spec]", 16, "Did you mean 'values'"),
        ("[spec]", "[scenarios.a]\nconstants.drian = 0\n[spec]", 16, "Did you mean 'drain'"),
        ("[spec]", '[scenarios.a]\nconstants.drian = "drian/2"\n[spec]', 16, "Did you mean 'drain'"),
        ("[spec]", "[scenarios.a]\nconstants.level = 0\n[spec]", 16, "initial.level"),
        ("[spec]", '[scenarios.a]\n\nspec.b = "always (q <= 1)"\n[spec]', 17, "scenarios.a.spec.b: 'q'"),
        ("[spec]", "[prepare]\nduration = 1\nconstants.aera = 1\n[spec]", 17, "Did you mean 'area'"),
        ("[spec]", "[prepare]\nconstants.area = 1\n[spec]", 15, "duration"),
        ("horizon = 10", 'horizon = 1\nobservations = "seen.csv"', 2, "The column 'x' is not a state"),
    ],
)
def test_an_error_names_the_file_the_line_and_the_cure(load, old, new, line, words):
    with pytest.raises(InputError) as caught:
        load(TANK.replace(old, new))
    assert f"p.toml, line {line}" in str(caught.value) and words in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_same_problem_however_it_is_encoded(load, encoding):
    text = 'horizon = 1  # at 20 °C\r\ninitial."Größe" = 1\r\ndynamics."Größe" = "-Größe"\r\n'
    assert load(text, encoding).document["dynamics"] == {"Größe": "-Größe"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (" \n", "is empty"),
        ("```toml\nhorizon = 1\n```", "code fence"),
        ("x = " + "[" * 5000, "nested too deeply"),
        ("horizon = " + "9" * 5000, "too many digits"),
        ("horizon = 1e999999999", "too many digits"),
        ("constants." + "a." * 3000 + "b = 1", "cannot be a name"),
        ("#" * 10_000_001, "10 MB"),
        ("[dynamics]\n" + "".join(f"x{i} = 0\n" for i in range(5001)), "the limit is 5,000"),
    ],
    ids=range(8),
)
def test_limits(load, text, words):
    with pytest.raises(InputError, match=words):
        load(text)


def test_hollow_requirements_and_unused_parameters_earn_warnings(load):
    warnings = load(TANK.replace("always", "").replace("-drain*", "-")).warnings
    assert "'drain' is not used" in warnings[0] and warnings[1].startswith("low: ")


def test_a_network_has_no_claims_yet():
    problem = synth.Problem(horizon=1, initial={"a": 0}, network={"rates": [Decimal("0.001"), 1]})
    assert problem.network == {"rates": ["0.001", 1]}
    with pytest.raises(InputError, match="stlsynth discover"):
        _ = problem.claims


def test_text_sympy_a_system_and_a_jax_function_give_the_same_run():
    import jax.numpy as jnp
    import sympy

    x, v, k = sympy.symbols("x v k")
    text = {"x": "v", "v": "-k*sin(x)"}
    forms = (
        text,
        {x: v, v: -k * sympy.sin(x)},
        System(text),
        lambda t, x, p: jnp.array([x[1], -p["k"] * jnp.sin(x[0])]),
    )
    problems = [
        synth.Problem(horizon=3, initial={"x": 1, "v": 0}, parameters={"k": (1, 3)}, dynamics=f)
        for f in forms
    ]
    ends = [synth.simulate(problem, {"k": 2})["x"][-1] for problem in problems]
    assert ends == pytest.approx([ends[0]] * 4) and ends[0] < 0


def test_a_deep_network_has_a_short_document():
    layers = {"a0": "x", "b0": "1 - x"}
    for i in range(40):
        layers |= {f"a{i + 1}": f"tanh(a{i} + b{i})", f"b{i + 1}": f"tanh(a{i} - b{i})"}
    problem = synth.Problem(
        horizon=1, initial={"x": 1}, dynamics=System(System({"x": "a40"}, layers).dynamics)
    )
    assert len(problem.to_toml()) < 5000
    twin = synth.Problem(**problem.document)
    assert twin.claims[0].ensemble.system.dynamics == problem.claims[0].ensemble.system.dynamics


CELL = "S = 1; $E = 2; k = 3; half := k/2; R: S -> ; k*E*S; at (time >= 1): S = S + 1"


@pytest.fixture
def cell(tmp_path):
    pytest.importorskip("antimony")
    (tmp_path / "cell.ant").write_text(CELL)
    return lambda **sections: synth.Problem(model=tmp_path / "cell.ant", horizon=1, **sections)


def test_sections_override_a_model_by_id(cell):
    problem = cell(
        initial={"S": 4, "E": "E/2"}, parameters={"k": [0, 1]}, scenarios={"quiet": {"events": []}}
    )
    twin = synth.Problem(**problem.document)
    for scenario in None, "quiet":
        run = synth.simulate(twin, {"k": 0.5}, scenario=scenario, columns=["S", "half"])
        assert (run["S"][-1], run["half"][-1]) == pytest.approx((4 * np.exp(-0.5) + 1, 0.25))


@pytest.mark.parametrize(
    ("sections", "words"),
    [({"constants": {"kk": 1}}, "Did you mean 'k'"), ({"parameters": {"S": [0, 1]}}, r"under \[initial\]")],
)
def test_a_wrong_override_of_a_model_is_refused(cell, sections, words):
    with pytest.raises(InputError, match=words):
        cell(**sections)


def test_the_examples_in_the_manual_work(load):
    manual = (Path(__file__).parents[2] / "docs" / "problem-file.md").read_text(encoding="utf-8")
    problems = [load(text) for text in re.findall("```toml\n(.*?)```", manual, re.DOTALL)]
    assert len(problems) == 3 and not any(problem.warnings for problem in problems)
    exec(re.search("```python\n(.*?)```", manual, re.DOTALL)[1], scope := {})
    assert scope["run"]["x"][-1] == pytest.approx(1.5 * np.exp(-10))


def test_a_start_cannot_look_ahead():
    with pytest.raises(synth.InputError, match=r"initial\.y: at\(\) belongs in a requirement"):
        synth.Problem(horizon=2, initial={"x": 0, "y": "at(x, 1)"}, dynamics={"x": "1", "y": "0"})
