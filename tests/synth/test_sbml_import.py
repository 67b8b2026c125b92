"""Models written here in Antimony, read as Antimony and as SBML, against closed forms and libroadrunner."""

import math
import pickle
import re
import sys
from fractions import Fraction

import numpy as np
import pytest

import reach
import synth
from reach.errors import InputError
from reach.expression import expression, number
from reach.model.system import Range
from reach.simulation.accurate import simulate
from synth.sbml import read_model, template

antimony = pytest.importorskip("antimony")
libsbml = pytest.importorskip("libsbml")

DECAY = "compartment V = 2; species A in V = 3, B in V = 0; R: A -> B; V*k*A; k = 0.5\n"


def as_sbml(text):
    antimony.clearPreviousLoads()
    assert antimony.loadAntimonyString(text) >= 0, antimony.getLastError()
    return antimony.getSBMLString(antimony.getMainModuleName())


@pytest.fixture
def saved(tmp_path):
    def save(text, suffix=".ant"):
        path = tmp_path / f"model{suffix}"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


@pytest.fixture
def run(saved):
    def central(text, column, times, suffix=".ant", **sections):
        problem = synth.Problem(model=saved(text, suffix), horizon=max(*times, 1), **sections)
        return simulate(problem.claims[0].ensemble, times, columns=[column])[column]

    return central


MODELS = {
    "two compartments": "compartment a = 2, b = 0.3; species X in a = 1, Y in b = 0; 2 X -> 3 Y; 0.4*X^2",
    "amounts": "compartment a = 4; substanceOnly species X in a = 8; species Y in a = 1; X -> Y; 0.1*X*Y",
    "boundary": "species $F = 2, X = 0; F -> X; 0.3*F; X -> ; X; F' = -0.1",
    "growth": "compartment a = 1; a' = 0.2*a; species X in a = 2, $F in a = 5; F -> X; a*0.1*F",
    "breathing": "compartment a; a := 2 + sin(time); species X in a = 2; X -> ; 0.1*X",
    "division": "compartment a = 2; species X in a = 2; -> X; 1; at time >= 2.25: a = a/2",
    "functions": "function f(u, n) u^n/(1 + u^n) end\nfunction g(u) 2*f(u, 3) end\nspecies X = 1; -> X; g(X)",
    "stoichiometry": "species X = 1, Y = 0; n = 2.5; R: X -> n Y; X",
    "rate by id": "species X = 1; R: X -> ; X; y' = 2*R; y = 0",
    "rateOf": "species X = 1; X -> ; X; y' = rateOf(X)*X; y = 0",
    "pulse": "species X = 0; -> X; piecewise(2, time > 1 && time <= 3, 0.5)",
    "square wave": "species X = 0; -> X; ceil(sin(2*time + 0.001)/2)",
    "doses": "species X = 0; X -> ; X; at time >= 1.25 || time < 0: X = X + 2; at time > 3.25: X = X*time",
    "delayed": "species X = 0; X -> ; X; at 1 after time > 1.25: X = time",
    "withdrawn": "x = 0; x' = 1; at 2 after (time > 1 && time < 2), persistent=false: x = 9",
    "priorities": "x = 1; x' = 0; at time > 1.2, priority=1, fromTrigger=false: x = x + 1\n"
    "at time > 1.2, priority=2, fromTrigger=false: x = 5*x",
    "swap": "x = 1; y = 2; x' = 1; y' = 0; at time > 1.2: x = y; at time > 1.2: y = x",
    "cell cycle": "compartment a = 1; a' = 0.6*a; species X in a = 2; -> X; 1; at a > 2: a = a/2, X = X",
    "dose counter": "x = 0; x' = -x; next = 0.3; at time >= next: x = x + 1, next = next + 0.77",
    "compound trigger": "x = 0; x' = cos(2*time); n = 0; at xor(x > 0.2, time > 2.9) && !(n > 2): n = n + 1",
    "cascade": "x = 0; x' = 1; y = 0; at x > 1.1: y = 2; at y > 1: x = 0, y = 0",
    "switch on a state": "x = 1; x' = piecewise(0.3*x, x > 2, 1) + floor(x)/9",
    "submodels": "model part(s)\nspecies s; s -> ; k*s; k = 0.3\nend\nmodel *whole()\n"
    "species X = 2; one: part(X); two: part(X); two.k = 1\nend",
}


@pytest.mark.parametrize("suffix", [".ant", ".xml"])
@pytest.mark.parametrize("title", MODELS)
def test_runs_agree_with_libroadrunner(title, suffix, saved):
    roadrunner = pytest.importorskip("roadrunner")
    sbml = as_sbml(MODELS[title])
    path = saved(MODELS[title] if suffix == ".ant" else sbml, suffix)
    ensemble = synth.Problem(model=path, horizon=5).claims[0].ensemble
    keys = [key for key in ensemble.system.declared if not key.endswith("_amount")]
    document = libsbml.readSBMLFromString(sbml)
    dense = {s.getId() for s in document.getModel().getListOfSpecies() if not s.getHasOnlySubstanceUnits()}
    peer = roadrunner.RoadRunner(sbml)
    peer.integrator.relative_tolerance, peer.integrator.absolute_tolerance = 1e-10, 1e-12
    peer.integrator.maximum_time_step = 0.1
    expected = peer.simulate(0, 5, 11, [f"[{key}]" if key in dense else key for key in keys])
    ours = simulate(ensemble, np.linspace(0, 5, 11), columns=keys)
    np.testing.assert_allclose(np.transpose(list(ours.values())), expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    "formula, value",
    [
        ("log10(x)", math.log10(0.4)), ("log(2, x)", math.log2(0.4)), ("ln(x)", math.log(0.4)),
        ("root(3, x)", 0.4 ** (1 / 3)), ("sqrt(x)", 0.4**0.5), ("exponentiale^x", math.exp(0.4)),
        ("arcsin(x)", math.asin(0.4)), ("arccos(-x)", math.acos(-0.4)), ("arccot(x)", math.atan(2.5)),
        ("arcsec(1/x)", math.acos(0.4)), ("arccsc(1/x)", math.asin(0.4)), ("sec(x)", 1 / math.cos(0.4)),
        ("csc(x)", 1 / math.sin(0.4)), ("cot(x)", 1 / math.tan(0.4)), ("sinh(x)", math.sinh(0.4)),
        ("cosh(x)", math.cosh(0.4)), ("sech(x)", 1 / math.cosh(0.4)), ("csch(x)", 1 / math.sinh(0.4)),
        ("coth(x)", 1 / math.tanh(0.4)), ("arcsinh(-x)", math.asinh(-0.4)), ("arctanh(x)", math.atanh(0.4)),
        ("arccosh(1/x)", math.acosh(2.5)), ("arcsech(x)", math.acosh(2.5)), ("arccsch(x)", math.asinh(2.5)),
        ("arccoth(1/x)", math.atanh(0.4)), ("rem(-7, 2)", -1), ("quotient(-7, 2)", -3), ("factorial(4)", 24),
        ("ceil(-x)", 0), ("max(1, x, 3)", 3), ("xor(x > 0, x < 1, true)", 1), ("implies(x > 0, x > 1)", 0),
        ("piecewise(1, x == 0.4, 2)", 1), ("piecewise(1, x != 0.4, 2, x, 3)", 2),
        ("(x >= 0.4) + (x > 0.4)", 1),
    ],
)  # fmt: skip
def test_functions(formula, value, run):
    assert run(f"x = 0.4; y = 0; y' = {formula}", "y", [1]) == pytest.approx([value], abs=1e-8)


@pytest.mark.parametrize("suffix", [".ant", ".xml"])
@pytest.mark.parametrize("written", ["0.1", "0.10000000000000001", "1.2345678901234567891e-7", "6.02e23"])
def test_numbers_are_the_decimals_written(written, suffix, saved):
    text = f"x = 0.1; k = {written}; x' = {written}*k"
    if suffix == ".xml":
        text = as_sbml(text.replace(written + ";", "7.5;").replace(written + "*", "7.5*")).replace(
            "7.5", written
        )
    model = read_model(saved(text, suffix))
    assert model["constants"]["k"].value == Fraction(written)
    assert model["dynamics"]["x"] is expression(f"{written}*k")


def test_a_constant_compartment_cancels_but_can_still_be_overridden(saved, run):
    assert read_model(saved(DECAY))["dynamics"]["B"] is expression("k*A")
    leak = "compartment V = 2; species A in V = 1; A -> ; 3*A"
    assert run(leak, "A", [1], constants={"V": 6}) == pytest.approx([math.exp(-0.5)])


def test_initial_assignments_follow_overrides(run):
    model = DECAY + "A = 4*k; rate = 2*k; total = A + B; y = 0; y' = rate*total"
    assert run(model, "A", [0], constants={"k": 2}) == pytest.approx([8])
    assert run(model, "y", [1], constants={"k": 2}, initial={"B": [0, 2]}) == pytest.approx([4 * 9])


def test_local_parameters_and_conversion_factors(run):
    document = libsbml.readSBMLFromString(as_sbml(DECAY + "factor = 3"))
    model = document.getModel()
    local = model.getReaction("R").getKineticLaw().createLocalParameter()
    local.setId("k"), local.setValue(1)
    model.getSpecies("B").setConversionFactor("factor")
    sbml = libsbml.writeSBMLToString(document)
    assert run(sbml, "B", [1], ".xml") == pytest.approx([9 * (1 - math.exp(-1))])
    assert run(sbml, "A", [1], ".xml", constants={"R.k": 2}) == pytest.approx([3 * math.exp(-2)])


@pytest.mark.parametrize("level, version", [(1, 2), (2, 1), (2, 4), (3, 1)])
def test_older_levels(level, version, run):
    document = libsbml.readSBMLFromString(as_sbml(DECAY))
    assert document.setLevelAndVersion(level, version, False)
    assert run(libsbml.writeSBMLToString(document), "A", [2], ".xml") == pytest.approx([3 / math.e])


@pytest.mark.parametrize(
    "times, area", [({}, 2), ({"off": 4}, 3), ({"on": 4}, 1), ({"on": 0}, 0), ({"off": 0.5}, 4)]
)
def test_a_switch_follows_the_constants_that_time_it(times, area, run):
    model = "x = 0; x' = u; u = 0; on = 1; off = 3; at time >= on: u = 1; at time >= off: u = 0"
    assert run(model, "x", [5], constants=times) == pytest.approx([area], abs=1e-7)


def test_switches_at_numbers_become_inputs(saved):
    model = read_model(saved("x = 0; x' = u; u = 0; top = 2; at time >= 0.1: u = top"))
    assert model["inputs"] == {"u": {"times": [0, Fraction("0.1")], "values": [number(0), expression("top")]}}
    assert not model["events"]


def test_the_instant_of_a_jump_follows_overrides(saved):
    path = saved("x = 0; x' = -x; first = 1; second := 2*first; at time >= second: x = x + first")
    assert read_model(path)["events"] == [{"at": [2], "set": {"x": expression("x + 1")}}]
    assert not read_model(path)["constants"]
    assert read_model(path, {"first": number(3)})["events"][0]["at"] == [6]
    assert str(read_model(path, {"first": Range.of([1, 2])})["events"][0]["when"]) == "second <= t"


@pytest.mark.parametrize(
    "formula, same",
    [
        ("piecewise(x, x < k, k)", "min(k, x)"),
        ("piecewise(x, x >= 0, -x)", "abs(x)"),
        ("piecewise(1, x > 0, -1, x < 0, 0)", "sign(x)"),
        ("piecewise(x - 1, x > 1, 0, x <= 1)", "max(0, x - 1)"),
        ("piecewise(k*(x - 1), x > 1, 0)", "k*max(x - 1, 0)"),
        ("piecewise(0, x > 1, k*(x - 1))", "k*min(x - 1, 0)"),
    ],
)
def test_piecewise_that_is_a_function_of_ours(formula, same, saved):
    assert read_model(saved(f"x = 1; k = 2; x' = {formula}"))["dynamics"]["x"] is expression(same)


@pytest.mark.parametrize("rule", ["", "; X' = 0"])
def test_an_event_sets_a_concentration_in_the_old_compartment(rule, run):
    model = "compartment V = 4; species $X in V = 1; at time >= 1: X = 3, V = 2" + rule
    assert run(model, "X", [0, 2]) == pytest.approx([1, 6])


def test_an_event_follows_a_definition_that_is_overridden(run):
    model = "x = 0; x' = 1; age := time + 1; at age > 2: x = 0"
    assert run(model, "x", [3], definitions={"age": "t"}) == pytest.approx([1])
    delayed = model.replace("at ", "at 1 after ")
    assert run(delayed, "x", [3.5], definitions={"age": "t"}) == pytest.approx([0.5])
    with pytest.raises(InputError, match="'age' decides when"):
        run(delayed, "x", [3], inputs={"age": 5})


def test_a_trigger_that_holds_for_one_instant_fires(saved):
    path = saved("x = 0; x' = -x; on := piecewise(1, time > 7, 0); at time == 2 || on > 0.5: x = x + 1")
    assert read_model(path)["events"][0]["at"] == [2, 7]


def test_the_problem_moves_a_dose(run, saved):
    model = "x = 0; x' = -x; due = 1; at time >= due: x = x + 1"
    assert run(model, "x", [1.5, 3], constants={"due": 2}) == pytest.approx([0, 1 / math.e])
    assert run(model, "x", [1.5, 3], constants={"due": "2*due"}) == pytest.approx([0, 1 / math.e])
    both = synth.Problem(model=saved(model), horizon=3, scenarios={"late": {"constants": {"due": 2}}})
    ends = [synth.simulate(both, scenario=title)["x"][-1] for title in (None, "late")]
    assert ends == pytest.approx([math.exp(-2), math.exp(-1)])
    with pytest.raises(InputError, match="'due' times a delayed event"):
        run(model.replace("at ", "at 1 after ").replace("x + 1", "1"), "x", [3], constants={"due": [1, 2]})


@pytest.mark.parametrize(
    "events, value",
    [
        ("at x > 0: y = y + 1", 1),
        ("at x >= 0: y = y + 1", 0),
        ("at x >= 0, t0=false: y = y + 1", 1),
        ("at x == 2: y = time", 2),
        ("at x > 1: y = y + 1; at time >= 2: x = 1", 2),
        ("at time % 2 < 1, t0=false: y = y + 1", 3),
        ("at x > 1, priority=2: x = -9; at x > 1, priority=1: y = 1", 1),
        ("at x > 1, priority=2: x = -9; at x > 1, priority=1, persistent=false: y = 1", 0),
        ("at x > 1, priority=2: x = -9; at x > 1, priority=1: y = x", 1),
        ("at x > 1, priority=2: x = -9; at x > 1, priority=1, fromTrigger=false: y = x", -9),
        ("at x > 1, priority=2*x: y = 3; at x > 1, priority=1.5: y = 4", 4),
        ("at x > 1: x = -9; at 1 after time > 1: y = 7", 7),
        ("at rateOf(x) > 0.5 && x > 3: y = time", 3),
        ("high := x > 3; at high: y = time", 3),
    ],
)
def test_the_rules_of_events(events, value, saved):
    problem = synth.Problem(model=saved(f"x = 0; x' = 1; y = 0; {events}"), horizon=4.5)
    for version in problem, synth.Problem(**problem.document):
        assert synth.simulate(version, points=2)["y"][-1] == pytest.approx(value)


def test_a_jump_sets_a_tiny_state_of_a_stiff_model_moving(run):
    model = "x = 1e-22; x' = u - x; y = 1; y' = 1e5*(cos(time) - y); u = 0; at time >= 3: u = u + 1"
    assert run(model, "x", [4]) == pytest.approx([1 - 1 / math.e])


def test_an_unstable_rest_at_zero_survives_stiff_steps(run):
    model = "x = 0; x' = 53*x; y = 1; y' = 1.1e6*(cos(time) - y) + 3.7e11*x"
    assert run(model, "x", [9]).tolist() == [0]


def test_a_pending_concentration_is_set_in_the_compartment_as_it_is_by_then(run):
    model = "compartment V = 1; species $X in V = 4; c = 0; c' = 1\n"
    model += "at c > 1, priority=2: V = 2; at c > 1, priority=1: X = X + 1"
    assert run(model, "X", [2]) == pytest.approx([5])


def test_a_problem_switches_a_constant_of_the_model(run):
    model = "x = 0; x' = k; k = 1"
    assert run(model, "x", [3], events=[{"when": "x >= 1", "set": {"k": "2*k"}}]) == pytest.approx([5])
    modes = {"slow": {}, "fast": {"definitions": {"k": 3}}}
    switch = {"start_mode": "slow", "modes": modes, "events": [{"when": "x >= 1", "to": "fast"}]}
    assert run(model, "x", [3], **switch) == pytest.approx([7])


def test_rate_of_as_older_files_spell_it(run):
    sbml = as_sbml("function slope(a) 0 end\nx = 1; x' = -2*x; y := slope(x)")
    mark = '<symbols xmlns="http://sbml.org/annotations/symbols" definition="http://en.wikipedia.org/wiki/Derivative"/>'
    sbml = sbml.replace("<math", f"<annotation>{mark}</annotation><math", 1)
    assert run(sbml, "y", [0], ".xml") == pytest.approx([-2])


def test_models_without_dynamics(run):
    assert run("k = 2; j := 3*k", "j", [1], constants={"k": 1}) == pytest.approx([3])
    assert run("k = 2; at time > 1: k = 5", "k", [0, 2]) == pytest.approx([2, 5])


def test_reserved_ids_get_an_underscore(saved):
    sbml = as_sbml("a1 = 1; a1' = -a1*a2*a3*a4*t_; a2 = 2; a3 = 3; a4 = 1; t_ = 1")
    for old, new in ("a1", "t"), ("a2", "always"), ("a3", "sin"), ("a4", "pi"):
        sbml = sbml.replace(old, new)
    problem = synth.Problem(model=saved(sbml, ".xml"), horizon=1, spec={"s": "always (t__ <= always_*sin)"})
    again = synth.Problem(**problem.document)
    assert simulate(again.claims[0].ensemble, [1])["t__"] == pytest.approx([math.exp(-6)])


@pytest.mark.parametrize(
    "text, words",
    [
        ("x = 1; x' = -delay(x, 1)", r"rule for 'x': delay\(\)"),
        ("x = 1; y = 1; x' = 1; 0 = x - y", "Algebraic rules"),
        ("x = 1; x' = 1; E: at 1 after x > 2: x = 0", "event 'E': A delay .* state"),
        ("x = 1; x' = 1; at 1 after sin(time) > 0: x = 0", "not exact numbers"),
        ("x = 1; x' = 1; at 1 after time > 1: x = 2*x", "delay between reading"),
        ("x = 1; x' = 1; at time > 1: x = 2; at time >= 1: x = 3", "different priorities"),
        ("x = 1; x' = 1; at x > 2, priority=1: x = 0; at x > 2, priority=1: x = 1", "at random"),
        (
            "x = 1; x' = 1; u = 0; at u > 1, priority=0: x = x + 1\n"
            + "; ".join(f"at x > 2, priority={i}: u = {i % 2 * 2}" for i in (1, 2, 3)),
            "trigger it again",
        ),
        (
            "x = 0; n = 0; at time >= 1, priority=3: x = 2; at time >= 1, priority=2: x = 0\n"
            "at time >= 1 && x < 1, priority=1: n = n + 1",
            "trigger it again",
        ),
        (
            "x = 0; n = 0; z = 0; z' = 1; at z >= 1: x = 2; at x >= 1: x = 0; at z >= 1 && x < 1: n = n + 1",
            "trigger it again",
        ),
        ("x = 1; x' = normal(0, 1)", "normal"),
        ("x = 1; x' = inf", "not a finite number"),
        ("R: A -> B; ; A = 1", "no kinetic law"),
        ("x = 1; x' = (", "not valid Antimony.*line"),
        ("x = 1\nx' = 0,5", "line 2, `x' = 0,5`"),
        ('x = 1 // in µM\nx is "α"\nx\' = 1 – x', "'–' in line 3"),
        ("S → ; 1", "'→' in line 1"),
        ("\n", "is empty"),
        ("# nothing", "empty"),
        ("x' = " + "(" * 5000 + "1" + ")" * 5000, "nested"),
    ],
)
def test_refusals_name_the_cause(text, words, saved):
    with pytest.raises(InputError, match=words):
        read_model(saved(text))


def test_fast_reactions_are_refused(saved):
    document = libsbml.readSBMLFromString(as_sbml(DECAY))
    document.setLevelAndVersion(3, 1, False)
    document.getModel().getReaction("R").setFast(True)
    with pytest.raises(InputError, match="reaction 'R': Fast"):
        read_model(saved(libsbml.writeSBMLToString(document), ".xml"))


@pytest.mark.parametrize(
    "damage, words",
    [
        (lambda text: text[:-40], "not well-formed XML.*line"),
        (lambda text: "", "is empty"),
        (lambda text: "<html/>", "SBML"),
        (lambda text: b"\x1f\x8b\x08\0", "Unpack it"),
        (lambda text: text.replace('value="0.5"', 'value="0,5"'), "line"),
        (lambda text: text.replace("<ci> k </ci>", "<ci> kk </ci>"), "'kk' is not declared"),
        (lambda text: text.replace("listOfReactants", "listOfReactant"), "line"),
        (lambda text: "<a>" * 9999 + "</a>" * 9999, "nested"),
    ],
)
def test_damaged_sbml_is_refused(damage, words, saved):
    with pytest.raises(InputError, match=words):
        read_model(saved(damage(as_sbml(DECAY)), ".xml"))


@pytest.fixture(scope="module")
def level_2():
    document = libsbml.readSBMLFromString(as_sbml("k = 1; R: A -> 2 B; k*A; A = 1; y := 3*B"))
    assert document.setLevelAndVersion(2, 4, False)
    return libsbml.writeSBMLToString(document)


@pytest.mark.parametrize(
    "old, new, words",
    [
        ('id="A"', 'id="A" boundarycondition="true"', "line .* 'boundarycondition'"),
        ('stoichiometry="2"', 'Stoichiometry="2"', "'Stoichiometry'"),
        ('stoichiometry="2"', 'stoichiometry=""', "'stoichiometry' is empty"),
        ('value="1"', 'value="1e-400"', "out of range"),
        ('id="A"', 'id="A" initialAmount="4"', "both an initialAmount"),
        (
            "</listOfReactants>",
            '</listOfReactants><listOfReactants><speciesReference species="B"/></listOfReactants>',
            "twice",
        ),
        (
            "</listOfRules>",
            '<rateRule variable="k"/></listOfRules>',
            "rule for 'k': <rateRule> has no mathematics",
        ),
        (
            "</kineticLaw>",
            '<listOfParameters><parameter id="k"/><parameter id="k"/></listOfParameters></kineticLaw>',
            "'k' is declared twice",
        ),
        *(
            ("<ci> k </ci>", math, words)
            for math, words in {
                "<cn>1,5</cn>": "line .* '1,5' is no number",
                "<cn>1 000</cn>": "'1 000'",
                "<cn>1/2</cn>": "'1/2'",
                '<cn type="integer">1.5</cn>': "'1.5' is no number of type 'integer'",
                '<cn type="e-notation">1<sep/>1.5</cn>': "no number",
                '<cn tpye="rational">1<sep/>3</cn>': "'tpye'",
                "<cn>1<sep/>3</cn>": "no number",
                '<cn type="integer" base="16">10</cn>': "base 10",
                "<cn>1e-400</cn>": "out of range",
                "2 <ci> k </ci>": "bare text '2'",
                "<apply><log/><ci>k</ci><logbase><cn>2</cn></logbase></apply>": "after any <logbase>",
                "<apply><root/><ci>k</ci><cn>3</cn></apply>": "after any <degree>",
            }.items()
        ),
    ],
)
def test_what_libsbml_would_misread_is_refused(level_2, old, new, words, saved):
    assert old in level_2
    with pytest.raises(InputError, match=words):
        read_model(saved(level_2.replace(old, new), ".xml"))


@pytest.mark.parametrize(
    "old, new",
    [
        ('id="A"', 'id="A" xmlns:tool="urn:tool" tool:colour="red"'),
        (
            "<listOfCompartments>",
            '<annotation><cn xmlns="urn:tool">1,5</cn></annotation><listOfCompartments>',
        ),
        ('<cn type="integer"> 3 </cn>', '<cn type="rational"> 6 <sep/> 2 </cn>'),
    ],
)
def test_departures_that_keep_the_meaning_are_read(level_2, old, new, saved):
    assert old in level_2
    assert read_model(saved(level_2.replace(old, new), ".xml")) == read_model(saved(level_2, ".xml"))


def test_the_file_of_a_submodel_is_checked_too(saved, tmp_path):
    part = as_sbml("model part()\nx = 1; x' = -1.5*x\nend")
    whole = libsbml.SBMLDocument(libsbml.SBMLNamespaces(3, 2, "comp", 1))
    whole.setPackageRequired("comp", True)
    external = whole.getPlugin("comp").createExternalModelDefinition()
    external.setId("outside"), external.setSource("part.xml"), external.setModelRef("part")
    submodel = whole.createModel("whole").getPlugin("comp").createSubmodel()
    submodel.setId("a"), submodel.setModelRef("outside")
    path = saved(libsbml.writeSBMLToString(whole), ".xml")
    (tmp_path / "part.xml").write_text(part.replace("1.5", "1.5000000000000000001"))
    assert read_model(path)["dynamics"] == {"a__x": expression("-1.5000000000000000001*a__x")}
    (tmp_path / "part.xml").write_text(part.replace("1.5", "1,5"))
    with pytest.raises(InputError, match=r"In part.xml: .* '-1,5'"):
        read_model(path)


def test_an_antimony_product_starts_at_zero_but_a_reactant_needs_a_start(run):
    model = "S1 -> S2; k1*S1; k1 = 0.1"
    assert run(model + "; S1 = 10", "S2", [0, 10]) == pytest.approx([0, 10 - 10 / math.e])
    assert run(model + "; S1 = 10; S2 = 2*k1", "S2", [0]) == pytest.approx([0.2])
    with pytest.raises(InputError, match="'S1' has no start"):
        run(model, "S2", [0])


@pytest.mark.parametrize("suffix", [".ant", ".xml"])
def test_files_as_windows_saves_them(suffix, saved):
    text = DECAY if suffix == ".ant" else as_sbml(DECAY)
    clean = read_model(saved(text, suffix))
    assert read_model(saved("\ufeff\r\n" + text.replace("\n", "\r\n"), suffix)) == clean
    assert read_model(saved(text.encode("utf-16"), suffix)) == clean


def test_a_missing_value_can_come_from_the_problem(run):
    model = "x = 1; x' = -k*x"
    with pytest.raises(InputError, match="'k' is not defined"):
        run(model, "x", [1])
    assert run(model, "x", [1], constants={"k": 1}) == pytest.approx([1 / math.e])


def test_without_the_extra_it_says_how_to_install_it(saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "libsbml", None)
    with pytest.raises(InputError, match=r"pip install 'stlsynth\[sbml\]'"):
        read_model(saved(DECAY))


def test_the_template_loads_and_its_comments_are_the_models_values(saved, tmp_path):
    model = saved(DECAY + 'total := A + B; u = 0; -> A; u; at time > 2: u = 1/3; k is "rate of \\"loss\\""')
    text = template(model).replace("# bounded", "bounded")
    (tmp_path / "short.toml").write_text(text)
    head, _, tail = text.partition("\n[initial]")
    (tmp_path / "full.toml").write_text(head + "\n[initial]" + re.sub(r"(?m)^# ", "", tail))
    assert all(f"\n# {key} = " in tail for key in ("A", "B", "V", "k", "u", "total"))
    assert synth.load(tmp_path / "short.toml").document == synth.load(tmp_path / "full.toml").document


def test_a_long_decimal_does_not_change_a_short_one_beside_it(saved):
    text = as_sbml("k = 0.5; x = 0; x' = k + 1e-8").replace('"0.5"', '"1.00000000000000000001e-8"')
    model = read_model(saved(text, ".xml"))
    assert "<sep/>" in text and model["dynamics"]["x"] is expression("k + 1e-8")
    assert model["constants"]["k"].value == Fraction("1.00000000000000000001e-8")


STIMULATED = "x = 0; x' = L - x; L = 0; k = 1; T = 1\n"
RISING = {"k": {"times": [0, 2], "values": [1, 9]}}


@pytest.mark.parametrize(
    ("event", "sections", "column", "value"),
    [
        ("at time > 0: L = 1", {"prepare": {"duration": 9}}, "x", 1 - math.exp(-3)),
        ("at time > 0: L = 1", {"prepare": {"duration": 99, "inputs": {"L": 1}}}, "x", 1),
        ("at time > 0: L = 1", {"prepare": {"duration": 99}, "inputs": {"L": 2}}, "x", 2),
        ("at time > 1: L = 1", {"dynamics": {"L": "-L"}}, "L", math.exp(-2)),
        ("at time > T: L = 1", {"dynamics": {"L": "-L"}, "initial": {"L": 0}}, "L", math.exp(-2)),
        ("at time > 1: L = 1", {"events": [{"at": 2, "set": {"L": "3*L"}}]}, "L", 3),
        ("at time > T: L = k", {"inputs": RISING}, "L", 1),
        ("at time > 1: L = k", {"inputs": RISING}, "L", 1),
    ],
)
def test_a_switch_keeps_its_meaning_under_the_problems_changes(run, event, sections, column, value):
    assert run(STIMULATED + event, column, [3], **sections)[0] == pytest.approx(value, rel=1e-6)


def test_a_scenario_alone_is_prepared_with_the_level_before_a_switch_at_0(saved):
    scenarios = {"rested": {"prepare": {"duration": 9}}}
    problem = synth.Problem(model=saved(STIMULATED + "at time > 0: L = 1"), horizon=1, scenarios=scenarios)
    assert simulate(problem.claim("rested").ensemble, [0, 1], columns=["x"])["x"][0] == 0


def test_a_delayed_event_may_not_read_what_the_problem_varies(saved):
    with pytest.raises(InputError, match="delay between reading"):
        synth.Problem(model=saved(STIMULATED + "at 2 after time > 1: x = k"), horizon=5, inputs=RISING)


def test_a_system_does_not_silently_replace_the_model(saved):
    with pytest.raises(InputError, match="takes the place of 'model'"):
        synth.Problem(model=saved(DECAY), dynamics=lambda t, x, p: -x, initial={"A": 1}, horizon=1)


RULED = "x = 0; x' = 0; y = 0; y' = 0; u = 0; k = 1; r := 2*x + time; s := 2*time\n"
IN_TURN = "at time >= 1, priority = 2: x = 1; at time >= 1, priority = 1, fromTrigger = false: y = "
FIRST_OF_ALL = {"events": [{"when": "t >= 1", "set": {"x": 7}, "priority": 1}]}


@pytest.mark.parametrize(
    ("event", "sections", "value"),
    [
        (IN_TURN + "r", {"definitions": {"r": "10*x"}}, 10),
        (IN_TURN + "r", {"constants": {"r": 10}}, 10),
        (IN_TURN + "k", {"definitions": {"k": "10*x"}}, 10),
        ("at time >= 1: u = 1, y = k + x", {"definitions": {"k": "10*u + 3"}}, 3),
        ("at 1 after time >= 1: y = s", {"constants": {"s": 10}}, 10),
        ("at time >= 1: y = x + 1", FIRST_OF_ALL, 1),
        ("at time >= 1 && x < 1: y = x + 1", FIRST_OF_ALL, 1),
        ("at time >= 1, priority = 2, fromTrigger = false: y = x + 1", FIRST_OF_ALL, 1),
    ],
)
def test_an_event_keeps_its_meaning_under_the_problems_changes(run, event, sections, value):
    assert run(RULED + event, "y", [3], **sections)[0] == pytest.approx(value)


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize(
    "override", [{"constants": {"L": 5}}, {"inputs": {"L": {"times": [0, 1], "values": [5, 6]}}}]
)
def test_a_scenario_that_replaces_a_switch_at_0_is_prepared_with_its_own_level(saved, override, shared):
    prepare = {"prepare": {"duration": 40}}
    sections = (
        prepare | {"scenarios": {"s": override}} if shared else {"scenarios": {"s": override | prepare}}
    )
    problem = synth.Problem(model=saved(STIMULATED + "at time > 0: L = 1"), horizon=1, **sections)
    for each in problem, synth.Problem(**problem.document):
        assert simulate(each.claim("s").ensemble, [0, 1], columns=["x"])["x"][0] == pytest.approx(5)
        assert simulate(each.claim().ensemble, [0, 1], columns=["x"])["x"][0] == 0


STARTED = "x' = 0; y = 0; y' = c; u = 1; at time >= 1: u = 2; r := 3 + time; s := 2*r; q := 4*u\n"


@pytest.mark.parametrize(
    ("start", "sections", "value"),
    [
        ("r", {"constants": {"r": 10}}, 10),
        ("s", {"constants": {"r": [9, 11]}}, 20),
        ("s", {"definitions": {"r": "10 + t"}}, 20),
        ("u", {"initial": {"u": 10}}, 10),
        ("q", {"constants": {"q": 10}}, 10),
        ("q", {"constants": {"u": 10}}, 40),
        ("u", {"constants": {"u": 10}}, 10),
    ],
)
def test_a_start_follows_the_override_of_what_it_reads(run, start, sections, value):
    model = STARTED + f"x = {start}; c = {start}"
    assert run(model, "x", [3], **sections)[0] == pytest.approx(value)
    assert run(model, "y", [3], **sections)[0] == pytest.approx(3 * value)


def test_a_start_may_not_read_a_rule_that_the_problem_replaces_by_a_signal(saved):
    with pytest.raises(InputError, match="A start cannot depend on"):
        synth.Problem(model=saved(STARTED + "x = s; c = 0"), horizon=1, inputs={"r": RISING["k"]})


@pytest.mark.parametrize("sections", [{"dynamics": {"V": 1}}, {"events": [{"at": 1, "set": {"V": 4}}]}])
def test_a_compartment_that_the_problem_resizes_dilutes_its_species(run, sections):
    assert run(DECAY, "A", [2], **sections)[0] == pytest.approx(1.5 / math.e, rel=1e-6)


def test_a_diluted_species_starts_as_an_amount(run):
    assert run(DECAY, "A", [0, 1], dynamics={"V": 1}, initial={"A_amount": 8})[0] == 4
    with pytest.raises(InputError, match="as the amount A_amount"):
        run(DECAY, "A", [1], dynamics={"V": 1}, initial={"A": 4})


@pytest.mark.parametrize("timing", [{}, {"every": "0.5"}])
def test_an_event_reads_a_networks_output_once(run, timing):
    network = reach.Network([reach.Layer([[2.0]], [0])])
    neural = {"n": {"network": network, "inputs": ["x"], "outputs": ["u"]} | timing}
    model = "x = 0; x' = 1; L = 0; T = 1; at "
    assert run(model + "time >= T: L = u", "L", [3], neural=neural)[0] == pytest.approx(2)
    with pytest.raises(InputError, match="delay between reading"):
        run(model + "1 after time >= T: x = u", "x", [3], neural=neural)


def test_the_problems_events_may_not_resize_the_compartment_of_a_rate_rule(saved):
    model = saved("compartment V = 2; species A in V = 3; A' = 1")
    with pytest.raises(InputError, match="would not dilute 'A'"):
        synth.Problem(model=model, horizon=2, events=[{"at": 1, "set": {"V": 4}}])


def test_a_reactions_id_may_name_only_its_own_rate(run):
    assert run(DECAY, "R", [0, 1], definitions={"R": "V*k*A"})[0] == 3
    with pytest.raises(InputError, match=r"'R' is a reaction with the rate V\*k\*A"):
        run(DECAY, "A", [1], definitions={"R": 0})


@pytest.mark.parametrize(
    ("of", "sections"),
    [("x", {"dynamics": {"x": 5}}), ("k", {"dynamics": {"k": 1}}), ("k", {"inputs": RISING})],
)
def test_an_equation_that_rateof_needs_cannot_be_replaced(saved, of, sections):
    model = saved(f"x = 0; x' = 1; k = 1; y = 0; y' = rateOf({of})")
    with pytest.raises(InputError, match=r"rateOf\(\) needs the model's own equation"):
        synth.Problem(model=model, horizon=1, **sections)


@pytest.mark.parametrize(
    ("trigger", "count"),
    [
        ("sin(time) > 0", 2),
        ("cos(time) > 0", 1),
        ("cos(time) > 0, t0 = false", 2),
        ("wave > 0.5", 2),
        ("time < T, t0 = false", 1),
        ("T > 0, t0 = false", 1),
    ],
)
def test_a_guard_on_time_alone_waits_for_the_end_of_a_preparation(run, trigger, count):
    model = f"n = 0; x = 0; x' = n; T = 1; wave := sin(time); at {trigger}: n = n + 1"
    for sections in {}, {"prepare": {"duration": 20}}:
        assert run(model, "n", [7], constants={"T": [1, 2]}, **sections)[0] == count
        assert run(model, "x", [0], constants={"T": [1, 2]}, **sections)[0] == pytest.approx(0, abs=1e-9)


COMPUTED = "x = 0; x' = c; k = 1\n"
IN_A_MODE = {"start_mode": "a", "modes": {"a": {}, "b": {"definitions": {"k": 9}}}}


@pytest.mark.parametrize(
    ("sections", "always", "once"),
    [
        ({"inputs": RISING}, 22, None),
        ({"disturbances": {"k": [1, 3]}}, 12, None),
        ({"definitions": {"k": "1 + t"}}, 15, 6),
        ({"dynamics": {"k": 1}}, 15, 6),
        ({"events": [{"at": 2, "set": {"k": 9}}]}, 22, 6),
        (IN_A_MODE | {"events": [{"at": 2, "to": "b"}]}, 22, 6),
    ],
)
def test_a_rule_follows_what_the_problem_varies_and_an_initial_assignment_does_not(
    run, sections, always, once
):
    assert run(COMPUTED + "c := 2*k", "x", [3], **sections)[0] == pytest.approx(always)
    if once:
        assert run(COMPUTED + "c = 2*k", "x", [3], **sections)[0] == pytest.approx(once)
    else:
        with pytest.raises(InputError, match=r"that of 'c' from 'k'. Give 'c' a value under \[constants\]"):
            run(COMPUTED + "c = 2*k", "x", [3], **sections)


def test_a_trigger_on_the_problems_definition_of_time_waits_for_the_end_of_a_preparation(run):
    model = "n = 0; x = 0; x' = n; wave = 0; at wave > 0.5: n = n + 1"
    assert run(model, "n", [0, 7], definitions={"wave": "sin(t)"}, prepare={"duration": 20}).tolist() == [
        0,
        2,
    ]


def test_the_problems_guard_sees_all_the_values_of_an_event_at_once(run):
    model = "x = 1; x' = 0; u = 0; n = 0; n' = 0; at time >= 1: u = 2, x = 3"
    assert run(model, "n", [2], events=[{"when": "u > x", "set": {"n": 1}}])[0] == 0


def test_a_definition_in_place_of_a_compartment_dilutes(run):
    assert run(DECAY, "A", [2], definitions={"V": "2 + t"})[0] == pytest.approx(1.5 / math.e, rel=1e-6)


def test_rateof_follows_the_problems_definition(run):
    assert run("k = 1; y = 0; y' = rateOf(k)", "y", [2], definitions={"k": "t^2"})[0] == pytest.approx(4)


def test_the_problem_may_read_a_constant_that_times_a_jump(run):
    assert run("x = 0; x' = 1; T = 2; at time >= T: x = 0", "z", [3], definitions={"z": "x + T"})[
        0
    ] == pytest.approx(3)


def test_every_event_reads_a_network_after_its_sample(run):
    network = reach.Network([reach.Layer([[2.0]], [0])])
    neural = {"n": {"network": network, "inputs": ["x"], "outputs": ["u"], "every": "0.5"}}
    model = "x = 0; x' = 1; L = 0; M = 0; at time >= 1: L = u, M = 1"
    assert run(model, "L", [3], neural=neural)[0] == pytest.approx(2)


GROWING = "compartment V = 1; V' = 1; species $F in V = 2; x = 0; x' = F\n"
PREPARED = {"prepare": {"duration": 1, "constants": {"k": 0}}}


@pytest.mark.parametrize(
    ("model", "sections", "words"),
    [
        (GROWING, {"parameters": {"F": [1, 2]}}, "as the amount F_amount"),
        (GROWING, {"constants": {"F": {"mean": 2, "sigma": 1}}}, "as the amount F_amount"),
        ("k = 1; c = 2*k", {"inputs": RISING}, "that of 'c' from 'k'"),
        (GROWING + "at time > 1: F = 5", {"dynamics": {"F": 1}}, "through its amount"),
        (DECAY.replace("V = 2", "V := 4*k"), {"inputs": RISING}, "not dilute 'A'"),
        (COMPUTED + "c = k; at x > 1: c = 0", PREPARED, "computes 'c' once, from 'k'"),
        (
            COMPUTED + "c := time",
            {"scenarios": {"s": {"constants": {"c": 1}}}},
            "'c' changes with time by a rule",
        ),
        (
            COMPUTED + "c = 1; at k > 0, t0 = false: x = 1",
            {"prepare": {"duration": 1}, "scenarios": {"s": {"inputs": RISING}}},
            "preparation of some scenarios",
        ),
    ],
)
def test_a_change_that_could_mean_two_things_is_refused(saved, model, sections, words):
    with pytest.raises(InputError, match=words):
        synth.Problem(model=saved(model), horizon=1, **sections)


def test_a_switch_follows_the_steps_of_its_first_level_in_a_preparation(run):
    prepare = {"duration": 3, "inputs": RISING}
    assert run(COMPUTED + "c = k; at time > 1: c = 0", "x", [0], prepare=prepare)[0] == pytest.approx(11)


def test_a_switching_run_is_sampled_after_the_jumps_that_end_its_preparation(run):
    model = COMPUTED + "c := k + x/4; at x > 0.71: x = x + 1"
    assert run(model, "c - x/4", [0, 1], **PREPARED).tolist() == pytest.approx([1, 1])


@pytest.mark.parametrize("suffix", [".ant", ".xml"])
def test_an_imported_file_keeps_its_digits_and_is_found_beside_the_model(
    suffix, saved, tmp_path, monkeypatch
):
    part, long = "model part()\nx = 0.3; k = 7.5; x' = -k*x\nend", "0.30000000000000004"
    for folder, value in ("elsewhere/parts", "9"), ("parts", long):
        (tmp_path / folder).mkdir(parents=True)
        text = part if suffix == ".ant" else as_sbml(part)
        (tmp_path / folder / f"pärt{suffix}").write_text(text.replace("7.5", value), "utf-16")
    monkeypatch.chdir(tmp_path / "elsewhere")
    model = read_model(
        saved(f'// import "gone.ant"\nimport "parts/pärt{suffix}"\nmodel *all()\na: part()\nend')
    )
    assert list(model["constants"].values()) == [expression(long)]
    assert list(model["initial"].values()) == [expression("0.3")]
    with pytest.raises(InputError, match=r"In gone.ant: .* cannot be read"):
        read_model(saved('import "gone.ant"'))


def test_a_change_reaches_a_fixed_species_under_either_section(saved):
    model = {"model": saved("$F -> A; k*F; F = 1; k = 1"), "horizon": 1}
    for old, new in ("constants", "initial"), ("initial", "constants"):
        problem = synth.Problem(**model, **{old: {"F": 2}}, scenarios={"s": {old: {"F": 3}}})
        changed = problem.changed(**{new: {"F": 8}}, scenarios={"s": {new: {"F": 9}}})
        ends = [synth.simulate(changed, scenario=key)["A"][-1] for key in (None, "s")]
        assert ends == pytest.approx([8, 9])
    with pytest.raises(InputError, match="both initial and constants"):
        synth.Problem(**model, initial={"F": 8}, constants={"F": 2})


def test_a_change_does_not_scale_the_models_value_in_place_of_the_problems(saved):
    problem = synth.Problem(model=saved("-> A; k; k = 1"), horizon=1)
    with pytest.raises(InputError, match="may mean the model's value"):
        problem.changed(constants={"k": 5}).changed(constants={"k": "2*k"})
    tripled = problem.changed(constants={"k": "2*k"}).changed(constants={"k": "3*k"})
    assert synth.simulate(tripled)["A"][-1] == pytest.approx(3)


def test_an_override_that_a_local_parameter_hides_gets_a_warning(saved):
    document = libsbml.readSBMLFromString(as_sbml(DECAY))
    local = document.getModel().getReaction("R").getKineticLaw().createLocalParameter()
    local.setId("k"), local.setValue(1)
    model = {"model": saved(libsbml.writeSBMLToString(document), ".xml"), "horizon": 1}
    (warning,) = synth.Problem(**model, constants={"k": [1, 2]}).warnings
    assert "Override 'R.k'" in warning
    assert not synth.Problem(**model, constants={"k": [1, 2], "R.k": "k"}).warnings


@pytest.mark.parametrize("size", ["V := 1 + time", "V = 1; V' = 1"])
def test_a_rate_rule_is_that_of_the_concentration_however_its_compartment_grows(run, size):
    assert run(f"compartment V; {size}; species $F in V = 1; F' = 0.5", "F", [0, 2]) == pytest.approx([1, 2])


@pytest.mark.parametrize(
    "sections",
    [
        {"inputs": {"V": {"times": [0, 0.5], "values": [2, 4]}}},
        {"disturbances": {"V": [3, 5]}},
        {"prepare": {"duration": 1, "constants": {"V": 4}}},
    ],
)
def test_a_signal_or_preparation_for_a_compartment_dilutes_nothing(run, sections):
    model = "compartment V = 2; species A in V = 3; substanceOnly species N in V = 5; A -> N; 0"
    assert [run(model, key, [1], **sections)[0] for key in "AN"] == [3, 5]


def test_a_change_reads_the_same_model_after_pickling_and_in_another_folder(saved, tmp_path, monkeypatch):
    saved("A' = 0; A = 0; T = 5; at time >= T: A = A + 10")
    monkeypatch.chdir(tmp_path)
    problem = synth.Problem(model="model.ant", horizon=2, initial={"A": {"mean": 0, "sigma": 1}})
    copies = problem, pickle.loads(pickle.dumps(problem)), problem.at_medians()
    monkeypatch.chdir(tmp_path.parent)
    assert [synth.simulate(copy.changed(constants={"T": 1}))["A"][-1] for copy in copies] == [10] * 3


@pytest.mark.parametrize(
    "cascade",
    [
        "at z >= 1: u = 2; at u >= 1: a = 1; at a >= 1: b = 1; at b >= 1: u = 0; at b >= 0.5: u = 3",
        "at z >= 1: a = 1, u = 2; at 2*z >= 2: u = 0; at a >= 1: u = 3",  # due together by chance
        "at z >= 1 && u <= 0 && a < 2: u = 2, a = a + 1; at u >= 2 && a < 2: u = 0",
    ],
)
def test_a_cascade_that_triggers_a_waiting_event_again_is_refused(run, cascade):
    text = f"z = 0; z' = 1; u = 0; a = 0; b = 0; n = 0; seen := u; {cascade}; at seen >= 1"
    with pytest.raises(InputError, match="trigger it again"):
        run(text + ": n = n + 1", "n", [2])
    assert run(text + ": n = 5", "n", [2]) == [5]
    assert run(text + ", persistent=false: n = n + 1", "n", [2]) == [1]


TWO_SWITCHES = "x = 0; x' = u; u = 0; on = 1; off = {}; at time >= on: u = 1; at time >= off: u = 0"


@pytest.mark.parametrize(
    ("text", "own"),
    [
        (TWO_SWITCHES.format(1), {}),
        (TWO_SWITCHES.format(1) + "; at x >= 5: x = 0", {}),
        (TWO_SWITCHES.format(2), {"constants": {"on": 2}}),
        (TWO_SWITCHES.format(2), {"scenarios": {"brief": {"constants": {"off": "off/2"}}}}),
        (TWO_SWITCHES.format("on"), {"parameters": {"on": [0, 1]}}),
    ],
)
def test_named_instants_that_coincide_need_priorities(saved, text, own):
    with pytest.raises(InputError, match="decides 'u'"):
        synth.Problem(model=saved(text), horizon=3, **own)


def test_named_instants_may_coincide_where_the_order_is_settled_or_harmless(run):
    assert run(TWO_SWITCHES.format(1), "x", [3], constants={"off": 2}) == pytest.approx([1])
    ranked = TWO_SWITCHES.format(1).replace("on:", "on, priority=1:").replace("off:", "off, priority=2:")
    assert run(ranked, "x", [3]) == pytest.approx([2])
    doses = "x = 0; at time >= 1, fromTrigger=false: x = x + 1; at time >= 1, fromTrigger=false: x = x + 2"
    assert run(doses + "; at x > 9, persistent=false: x = 0", "x", [2]) == [3]
