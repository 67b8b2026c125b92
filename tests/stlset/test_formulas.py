import math

import pytest
from hypothesis import given

from reach.errors import InputError
from stlset.logic import above, all_of, always, any_of, at_least, at_most, below, eventually, until, within
from stlset.logic.lint import review
from stlset.logic.printer import show
from stlset.logic.text import parse, parse_terse
from tests.stlset.strategies import CURVED, LINEAR, formulas, predicates, seeded


@seeded(200)
@given(formulas(predicates((*LINEAR, *CURVED, "F", "G*U", "rate(S) - at(E, 2)", "-lambda", "3")), depth=4))
def test_printing_and_parsing_round_trip(formula):
    assert parse(show(formula)) == parse_terse(show(formula, terse=True)) == formula


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        (
            "not a>0 until b>0 and c>0 or d>0 -> e>0",
            "((((not (a>0)) until (b>0)) and (c>0)) or (d>0)) -> (e>0)",
        ),
        ("a>0 -> b>0 -> c>0", "a>0 -> (b>0 -> c>0)"),
        ("always x <= 1 and y <= 2", "(always (x <= 1)) and (y <= 2)"),
        ("always (x + 1)*2 <= 3", "always ((x + 1)*2 <= 3)"),
        ("1 <= x < 2", "x >= 1 and x < 2"),
        ("G[0:5] (G<F implies F[1,T] (U>0))", "always[0,5] (G < F -> eventually[1,T] (U > 0))"),
        ("(U>0) U[0,1] G(U<1)", "(U > 0) until[0,1] always (U < 1)"),
        ("alw_[0,5] (G[t]>0 => ev_[0,1] (ev[t]<2))", "always[0,5] (G > 0 -> eventually[0,1] (ev < 2))"),
        ("alw ((x[t]>0) until_[0,1] (y[t]>0))", "always ((x > 0) until[0,1] (y > 0))"),
        (
            "□[0,1] ¬(x ≤ 1 ∧ y ≥ 2 ∨ x<0) → ◇ x<-1",
            "always[0,1] not (x<=1 and y>=2 or x<0) -> eventually x < -1",
        ),
        ("x ≥ –1e–3 –> x−y ≤ −2", "x >= -0.001 -> x - y <= -2"),
        ("notch>0 and order>0 or always_on>0", "((notch>0) and (order>0)) or (always_on>0)"),
    ],
)
def test_precedence_and_other_spellings(text, plain):
    assert parse_terse(text) == parse(plain)


@pytest.mark.parametrize(
    ("text", "inside", "outside"),
    [
        ("always (x>=0) and (x<=2)", "always (x>=0 and x<=2)", "(always x>=0) and x<=2"),
        ("G[0,1](x>0) -> y>0", "G[0,1](x>0 -> y>0)", "(G[0,1](x>0)) -> y>0"),
        ("F[0,1] G(x>0) or 0<y<1", "F[0,1] G(x>0 or 0<y<1)", "(F[0,1] G(x>0)) or 0<y<1"),
        ("x>0 until y>0 and z>0", "x>0 until (y>0 and z>0)", "(x>0 until y>0) and z>0"),
        ("not always x>0 and not t>0", "always (x>0 and not t>0)", "(always x>0) and not t>0"),
        ("a>0 and G(x>0) or y>0", "G(x>0 or y>0)", "(G(x>0)) or y>0"),
        ("G(x>0) -> y>0 and F(z>0)", "G(x>0 -> y>0)", "(G(x>0)) -> y>0"),
        ("G(x>0) and (y>0 -> F(z>0))", "G(x>0 and (y>0 -> F(z>0)))", "(G(x>0)) and (y>0 -> F(z>0))"),
        ("F(z>0) or not (G(x>0) and y>0)", "G(x>0 and y>0)", "(G(x>0)) and y>0"),
    ],
)
def test_a_timeless_operand_after_an_open_temporal_one_is_refused(text, inside, outside):
    with pytest.raises(InputError, match=r"t = 0 alone\. Add parentheses") as caught:
        parse(text)
    offered = str(caught.value).split("'")[-4::2]
    assert list(map(parse, offered)) == [parse(inside), parse(outside)]


@pytest.mark.parametrize(
    "text",
    [
        "x <= 2 and always (x >= 0)",
        "always (x >= 0) and not eventually (x > 2)",
        "always (x >= 0) and x < 1 until y > 0",
        "always (eventually[0,1] (x >= 0) or y > 0)",
        "always (x >= 0) and at(x, 5) <= 2",
        "(x > 0 and always (y > 0)) or z > 0",
    ],
)
def test_groupings_that_tie_nothing_to_the_start_by_surprise_are_accepted(text):
    assert parse(text) == parse_terse(text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("always (x <= 3", r"'\)' is missing"),
        ("always[5,2] (x <= 3)", "start <= end"),
        ("always[5] (x <= 3)", "two ends"),
        ("alwys[0,1] (x <= 3)", "Did you mean 'always'"),
        ("always x", "Compare it"),
        ("1e-300 + 1e308", r"^'.{80}' is a quantity"),
        ("k/x >= not", "'not' is an operator"),
        ("0.5 > always - 1", "'always' is an operator"),
        ("1 <= eventually.x", "'eventually' is an operator"),
        ("x == 1", "tolerance"),
        ("(x < 1) + 2 < 3", "true or false"),
        ("x > 1 AND y > 1", "lower case"),
        ("not " * 5000 + "x > 1", "nested"),
        ("", "empty"),
    ],
    ids=lambda value: value[:20],
)
def test_mistakes_are_explained(text, words):
    with pytest.raises(InputError, match=words):
        parse(text)


def test_builders_make_what_text_does():
    built = always(above("x", 1) >> eventually(within("y", "0.1", 2), (0, "T"))) | until(
        "x<1", ~below("y", 0)
    )
    assert built == parse("always (x>1 -> eventually[0,T] (0.1 <= y <= 2)) or x<1 until not y<0")
    assert all_of(at_most(f"x{i}", i) for i in range(3)) == parse("x0<=0 and x1<=1 and x2<=2")
    assert any_of([at_least("x", 0)]) == parse("x >= 0")
    with pytest.raises(InputError, match="two ends"):
        always("x > 0", 5)


@pytest.mark.parametrize(
    ("text", "emptied"),
    [
        ("eventually always (x <= 1)", True),
        ("always eventually (x <= 1)", True),
        ("eventually[0,20] always (x <= 1)", True),
        ("always (y > 0 -> eventually[0,1] always (x <= 1))", True),
        ("eventually not eventually (x > 1)", True),
        ("(y > 0) until always (x <= 1)", True),
        ("always[0,15] eventually[0,5] always (x <= 1)", True),
        ("eventually[0,10] always (x <= 1)", False),
        ("eventually always[0,5] (x <= 1)", False),
        ("always (y > 0 -> always (x <= 1))", False),
        ("always not eventually (x > 1)", False),
        ("eventually[0,T] always (x <= 1)", False),
    ],
)
def test_formulas_that_the_horizon_empties(text, emptied):
    assert len(review(parse(text), 20, hold=True)) == emptied
    if emptied:
        with pytest.raises(InputError, match=r"horizon.*\[0,10\]"):
            review(parse(text), 20)


def test_a_requirement_on_the_first_instant_alone_is_flagged():
    assert "always (x <= 1)" in review(parse("x <= 1"), 20)[0]
    assert review(parse("at(x, 5) <= 1"), 20) == []


def test_pythons_own_and_cannot_drop_a_requirement():
    with pytest.raises(InputError, match="Write p & q"):
        _ = always("x <= 1") and always("x >= 0")


def test_operators_take_text_and_a_window_takes_infinity():
    safe = always("x <= 1", (0, math.inf))
    text = "y > 0 -> (always[0,inf] x <= 1) and x > 0 or x < 1"
    assert "y > 0" >> (safe & "x > 0" | "x < 1") == parse(text)


@pytest.mark.parametrize("word", ["and", "or"])
def test_a_condition_before_a_bare_until_is_refused_with_both_readings(word):
    with pytest.raises(InputError, match="t = 0 alone") as error:
        parse(f"x <= 1 {word} x >= 0 until[0,2] x >= 1.5")
    for text in f"(x <= 1 {word} x >= 0) until[0,2] x >= 1.5", f"x <= 1 {word} (x >= 0 until[0,2] x >= 1.5)":
        assert f"'{parse(text)}'" in str(error.value)
        assert parse(str(parse(text))) == parse(text)
