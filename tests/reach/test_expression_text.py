import math
import weakref
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reach.errors import InputError
from reach.expression import PI, apply, evaluate, name, number
from reach.expression.floats import values
from reach.expression.text import parse, show

LEAVES = st.one_of(
    st.sampled_from([PI, *map(name, ["x", "E", "lambda", "R1.k4", "γ", "min"])]),
    st.sampled_from([0, 2, -3, 0.1, 1e-12, 12500, Fraction(-1, 3), Fraction(7, 10)]).map(number),
)
EXPRESSIONS = st.recursive(
    LEAVES,
    lambda part: (
        st.builds(apply, st.sampled_from(["add", "sub", "mul", "div", "min"]), part, part)
        | st.builds(apply, st.sampled_from(["neg", "sin", "abs"]), part)
        | st.builds(lambda a, b: a**b, part, LEAVES.filter(lambda leaf: leaf is not number(12500)))
        | st.builds(lambda a: name("x") ** (a * name("x")), part)
    ),
    max_leaves=12,
)


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(EXPRESSIONS)
def test_printing_and_parsing_round_trip(root):
    assert parse(show(root)) is root


@pytest.mark.parametrize(
    ("text", "value"),
    [("0.1 + .2", "3/10"), ("-2^2", "-4"), ("2**3^2", "512"), ("2^-1", "1/2"), ("8/4/2 - 1 - 1", "-1"),
     ("max(1, 3, 2)", "3"), ("1.5E+3", "1500"), ("−2×3", "-6")],
)  # fmt: skip
def test_literals_are_exact(text, value):
    assert parse(text) is number(Fraction(value))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("9^9^9^9", "too large"),
        ("(9^999)^999", "out of range"),
        ("1e999999999", "out of range"),
        ("1e300*1e300", "out of range"),
        ("1" * 5000, "digits"),
        ("(" * 9000 + "x" + ")" * 9000, "nested"),
        ("x+" * 10**6, "characters"),
        ("2x", r"'\*'"),
        ("sqtr(x)", "'sqrt'"),
        ("ln(x)", r"log\(x\)"),
        ("sin(x, y)", "1 argument"),
        ("1,5", "point"),
        ("0.5–1.5", "range or a difference"),
        ("–1 – 1", "range or a difference"),
        ("5×10−3*x", r"10\^-3"),
        ("__import__('os')", "Unexpected"),
    ],
    ids=lambda value: value[:20],
)
def test_mistakes_and_excesses_are_refused(text, words):
    with pytest.raises(InputError, match=words):
        parse(text)


@pytest.mark.parametrize("dash", "−–")
@pytest.mark.parametrize(
    "text", ["-k*x", "x-1", "x^2 - 1", "1 - 2*x", "x^-2 - -1", "1.5e-3", "10 - x", "x^10-1"]
)
def test_a_pasted_dash_is_a_minus(text, dash):
    assert parse(text.replace("-", dash)) is parse(text)


def test_a_long_sum_needs_no_recursion():
    root = parse(" + ".join(["x"] * 5000))
    assert parse(show(root)) is root
    assert values([root], {"x": 1.0}) == [5000]


def test_partial_sums_are_not_kept():
    class Value:
        pass

    alive = weakref.WeakSet()

    def visit(node, *operands):
        assert len(alive) <= 4
        alive.add(value := Value())
        return value

    evaluate([parse(" + ".join(["x"] * 100))], visit)


@pytest.mark.parametrize("xp", [np, jnp])
def test_values_and_domains(xp):
    cases = {
        "x^3": -8,
        "x^-2": 0.25,
        "x^0.5": math.nan,
        "1/(x + 2)": math.inf,
        "where(log(x), 1, 2)": math.nan,
    }
    np.testing.assert_array_equal(values(map(parse, cases), {"x": -2}, xp), list(cases.values()))
    with pytest.raises(InputError, match="Did you mean 'level'"):
        values([parse("levle")], {"level": 1}, xp)


@pytest.mark.parametrize(
    ("text", "slope"),
    [
        ("x^1.5 + x", 1),
        ("1/(1 + x^n)", 0),
        ("x^(n - 1.5)", 1),
        ("sqrt(x)^2", 0),
        ("where(x - 1, n*log(x)/x, 2*x)", 2),
    ],
)
@pytest.mark.parametrize("differentiate", [jax.jacrev, jax.jacfwd])
def test_gradients_are_finite_at_zero(text, slope, differentiate):
    gradient = jax.jit(differentiate(lambda env: values([parse(text)], env, jnp)[0]))({"x": 0.0, "n": 2.5})
    assert gradient == {"x": slope, "n": 0}
