import math
from fractions import Fraction

import numpy as np
import pytest

import stlset
from reach import Ensemble, Event, InputError, Mode, System
from reach.expression import ONE, derivative, expression, floats, name, number, substitute
from reach.expression.conditions import condition
from reach.model.modes import MODE


@pytest.mark.parametrize(
    ("text", "reference"),
    [
        ("asin(x)", np.arcsin),
        ("acos(x)", np.arccos),
        ("sinh(x)", np.sinh),
        ("cosh(x)", np.cosh),
        ("sign(x)", np.sign),
        ("log10(x + 2)", lambda x: np.log10(x + 2)),
        ("clip(x, -0.5, 0.25)", lambda x: np.clip(x, -0.5, 0.25)),
        ("atan2(x, -0.3)", lambda x: np.arctan2(x, -0.3)),
        ("atan2(-0.3, x)", lambda x: np.arctan2(-0.3, x)),
        ("interp(x, [-0.5, 0, 0.75], [1, 3, 2])", lambda x: np.interp(x, [-0.5, 0, 0.75], [1, 3, 2])),
    ],
)
def test_functions_have_their_values_and_slopes(text, reference):
    x, root = np.arange(-8, 9) / 8, expression(text)
    assert floats.values([root], {"x": x})[0] == pytest.approx(reference(x), abs=1e-14)
    x = x[:-1] + 0.06
    slope = floats.values(derivative([root], {"x": ONE}), {"x": x})[0]
    assert slope + 0 * x == pytest.approx((reference(x + 1e-6) - reference(x - 1e-6)) / 2e-6, abs=1e-7)
    assert expression(str(root)) is root


@pytest.mark.parametrize(
    "text",
    ["asin(x + 1)", "2*acos(x)", "atan2(y, x)^2", "sinh(cosh(x))", "interp(x, [0, k, 2], [1, v, 4]) + 1"],
)
def test_expansions_are_shown_as_written(text):
    assert str(expression(text)) == text


def test_expansions_keep_their_domains():
    for text in "asin(1.001*k)", "acos(-1.001*k)", "log10(-k)", "interp(k, [2, k], [0, 1])":
        assert not math.isfinite(floats.values([expression(text)], {"k": 1.0})[0])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("interp(x, [0, 0], [1, 2])", "must increase"),
        ("interp(x, [0, 1], [1])", "2 knots but 1 values"),
        ("interp(x, 0, 1)", "two lists"),
        ("max(x, [0, 1])", "belongs in interp"),
        ("1 + mode(on)", "true or false"),
    ],
)
def test_bad_calls_are_explained(text, words):
    with pytest.raises(InputError, match=words):
        expression(text)


def test_negation_is_pushed_into_comparisons():
    found = condition("not (0 < x <= 1) or (mode(on) -> mode >= 2)")
    assert str(found) == "x <= 0 or x > 1 or not mode(on) or mode >= 2"
    assert condition(str(found)) == found
    for text in "always (x > 0)", "eventually[0,1] x > 0":
        with pytest.raises(InputError, match="temporal"):
            condition(text)


def three_modes(*events):
    modes = {"a": Mode({"y": 2}), "b": {"definitions": {"push": 5}}, "c": {}}
    system = System({"x": "push"}, {"push": 1}, events=events, modes=modes, start_mode="b")
    return Ensemble(system, {"x": 0, "y": 0})


def test_modes_become_a_discrete_state():
    ensemble = three_modes(Event(when="x >= 1", from_=["a", "c"], to="b"), Event(at=[1], from_="a", to="c"))
    equations = ensemble.equations
    assert equations.start[MODE] is ONE
    assert equations.discrete == [MODE]
    assert equations.is_hybrid
    guarded, timed = equations.transitions
    formula = stlset.parse("mode(b)")
    assert str(formula) == "mode(b)"
    roots = [equations.dynamics["x"], equations.dynamics["y"], timed.set[MODE]]
    roots += [guarded.condition.margins()[0], *ensemble.written_out([formula.margin])]
    found = [[v.value for v in substitute(roots, {MODE: number(i)})] for i in range(3)]
    assert found == [[1, 2, 2, 0.5, -(10**300)], [5, 0, 1, -0.5, 10**300], [1, 0, 2, 0.5, -(10**300)]]
    assert not three_modes(Event(at=[1], to="c")).equations.is_hybrid
    assert ensemble.single(ensemble.central_run()).system.mode_states[MODE].names == ("a", "b", "c")


def test_mistakes_with_modes_are_explained():
    with pytest.raises(InputError, match="no mode 'd'"):
        three_modes(Event(at=[1], to="d"))
    with pytest.raises(InputError, match="names no mode"):
        three_modes(Event(when="mode(d)", to="a"))
    with pytest.raises(InputError, match="start_mode"):
        System({"x": 1}, modes={"a": {}})
    with pytest.raises(InputError, match="Only some modes define 'u'"):
        System({"x": "u"}, modes={"a": Mode(definitions={"u": 1}), "b": {}}, start_mode="a")


def test_uncertain_times_are_guards_until_they_have_values():
    ensemble = Ensemble(System({}, events=[Event({"x": "x + 1"}, every="tau")]), {"x": 0})
    assert ensemble.parameters == ["tau"]
    assert ensemble.bind({"tau": (1, 2)}).equations.is_hybrid
    fixed = ensemble.bind({"tau": 2}).equations
    assert not fixed.is_hybrid
    assert fixed.schedule(Fraction(0), Fraction(5)) == [(0, 0), (2, 0), (4, 0)]
    with pytest.raises(InputError, match="above 0"):
        _ = ensemble.bind({"tau": (0, 2)}).equations


def test_fixed_priorities_become_the_order():
    events = [Event({"x": i}, when="t >= 1", priority=rank) for i, rank in enumerate([None, 1, 3])]
    transitions = Ensemble(System({}, events=events), {"x": 0}).equations.transitions
    assert [(jump.event, jump.priority) for jump in transitions] == [(2, None), (1, None), (0, None)]


def test_what_a_guard_reads_influences():
    system = System({"tank": "-tank", "timer": 1, "idle": 1}, events=[Event({"tank": 3}, when="timer >= 4")])
    part = Ensemble(system, {"tank": 1, "timer": 0, "idle": 0}).influencing([name("tank")])
    assert part.system.states == ["tank", "timer"]
