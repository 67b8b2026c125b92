"""Every public name is documented and typed, and its examples run."""

import doctest
import os
import pkgutil
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

import reach
import stlset
import synth
from synth.formats import schema
from synth.loading.problem import Keywords

ROOT = Path(__file__).parents[1]
REFERENCE = runpy.run_path(str(ROOT / "docs" / "api.py"))
PUBLIC = {
    f"{module}.{name}": member
    for module, members in REFERENCE["public"]().items()
    for name, member in members.items()
}


def imported(name):
    return pkgutil.resolve_name(name.replace(".", ":", 1))


def test_the_reference_is_current():
    assert REFERENCE["PAGE"].read_text(encoding="utf-8") == REFERENCE["page"](), "Run python docs/api.py."


def test_the_reference_has_every_export():
    for package in synth, stlset, reach:
        for name in package.__all__:
            assert f"{package.__name__}.{name}" in PUBLIC or hasattr(getattr(package, name), "__spec__")


@pytest.mark.parametrize("name", PUBLIC)
def test_the_arguments_and_the_result_are_described(name):
    member = PUBLIC[name]
    sections = {section.kind: section.value for section in member.docstring.parsed}
    if member.is_function or "parameters" in sections:
        function = member if member.is_function else member["__init__"]
        taken = [each.name for each in function.parameters if each.name != "self"]
        assert [each.name.lstrip("*") for each in sections["parameters"]] == taken
    if member.is_function and str(member.returns) not in ("None", "Iterator[None]"):
        assert "returns" in sections


@pytest.mark.parametrize("name", PUBLIC)
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    names = {"synth": synth, "stlset": stlset, "reach": reach}
    examples = doctest.DocTestParser().get_doctest(imported(name).__doc__, names, name, None, None)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(examples)
    pyplot.close("all")
    assert attempted and not failed


def test_the_typed_keywords_of_a_problem_are_its_sections():
    assert Keywords.__annotations__.keys() == schema._PROBLEM.keys()


USERS_PROGRAM = """
import reach, stlset, synth

result = synth.verify("problem.toml", {"k": 1}, tolerance="5%", progress=print)
lower: float = result.robustness[0]
edges: list[str] = synth.discover(result.problem).edges
upper: float = synth.reach("problem.toml").pipe.bounds("x", 1)[1]
synth.report.plot_runs(result, "x").set_title(synth.__version__)
network = reach.Network([reach.Layer([[1.0]], [0], "tanh")])
pipe = reach.flowpipe(reach.System({"x": "-x"}), {"x": (1, 2)}, 5)
stlset.check({"low": stlset.always("x <= 3")}, pipe)
synth.Problem(horizon=5, initial={"x": (1, 2)}, dynamics={"x": "-x"}, spec="always (x <= 3)")
synth.sovle("x")  # wrong
synth.solve("x", sed=1)  # wrong
synth.solve("x", seed="1")  # wrong
synth.solve("x", method=1)  # wrong
synth.verify(3)  # wrong
synth.Problem(horizon=1, dynamcs={})  # wrong
synth.report.plot_run(result, "x")  # wrong
result.verdikt  # wrong
stlset.check("always (x <= 1)", result)  # wrong
stlset.alway("x <= 1")  # wrong
reach.flowpipe({"x": "-x"}, {"x": 1}, 5)  # wrong
"""


def test_mypy_finds_a_users_mistakes_and_nothing_else(tmp_path):
    (tmp_path / "program.py").write_text(USERS_PROGRAM)
    # On this path the packages count as installed ones, so mypy reads them only because of py.typed.
    environment = os.environ | {"PYTHONPATH": str(Path(synth.__file__).parents[1])}
    command = [sys.executable, "-m", "mypy", "--strict", "program.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    wrong = {i for i, line in enumerate(USERS_PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"^program.py:(\d+): error", done.stdout, re.M))) == wrong, done.stdout


@pytest.mark.parametrize(
    "call, cure",
    [
        (lambda: reach.flowpipe({"x": "-x"}, {"x": 1}, 1), "reach.System"),
        (
            lambda: stlset.check("always (x <= 1)", synth.reach(synth.example("infusion"), {"infusion": 5})),
            "pipe",
        ),
        (lambda: synth.sbml.export(synth.example("infusion")), "synth.load"),
    ],
)
def test_an_argument_of_a_neighbouring_kind_is_told_its_cure(call, cure):
    with pytest.raises(synth.InputError, match=cure):
        call()
