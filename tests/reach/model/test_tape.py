"""A rewritten tape has the values and the domain of its formula."""

import itertools
from fractions import Fraction

import numpy as np
import pytest

from reach.core.ranges import CHOOSE, KEEP, enclose_slots, new_lines, new_ranges, slot_range
from reach.expression import expression
from reach.model.tape import lower
from tests.reach.exact import holds, real

pytestmark = pytest.mark.filterwarnings("ignore:(overflow|invalid value|divide by zero) encountered")
FORMULAS = [
    "x/10 - y/3 + 1/8", "(3*x)*(5*y)", "(2*x)*(3*x)", "(x + 1)*(x + 2)", "x^5", "x^6", "x^-3", "x^0", "x^1.5",
    "sqrt(x)", "x^y", "2^x", "tan(x)", "abs(x - y)", "max(x, y)", "max(1, x + y)", "min(x, 2*y + 1)",
    "sign(x)", "where(x, y, 2)", "floor(x)", "x/(x + 3)", "(2*x + 1)/(5*x + 4)", "3*y*(2*x + 1)/(5*x + 4)",
    "(3/(x + 2))*(5*x*y)", "(x + 2*y)/(1 + x + y)", "(x + y)/(1 + x)", "1/(3*x*y)", "y/(2 + 3*exp(x))",
    "y/(2 + 2*exp(x))", "1/(2 - 3*exp(x))", "1/(1 - exp(x))", "x/x", "log(x)^0", "0*log(x) + y",
    "log(x) - log(x)", "1/(1/x)", "y/(0*x*y + 1)",
]  # fmt: skip
VALUES = -3, -1.3, 0, 0.7, 2


def enclosure(text, *box):
    """None where a node may be undefined."""
    tape = lower([expression(text)], "xyzw"[: len(box)], {}, slopes=False).tape
    ends = np.zeros((len(tape.kind), 2))
    ends[: len(box)] = np.reshape(box, (len(box), -1))
    for slot in range(len(box), len(ends)):
        ends[slot] = slot_range(tape, slot, ends, False)
    return ends[tape.outputs[0]] if np.isfinite(ends[tape.needed]).all() else None


@pytest.mark.parametrize("text", FORMULAS)
def test_rewriting_keeps_the_value_and_the_domain(text):
    for x, y in itertools.product(VALUES, repeat=2):
        found, truth = enclosure(text, x, y), real(text, x=x, y=y)
        if truth is None or ("log(x)" in text and x <= 0):
            assert found is None, (x, y)
        elif x > 0 and y > 0:
            assert holds(*found, truth) and np.ptp(found) < 1e-11 * (1 + abs(truth)), (x, y)
        else:
            assert found is None or holds(*found, truth), (x, y)


@pytest.mark.parametrize(
    ("text", "lo", "hi"), [("x/(x + 3)", 0, 0.997), ("x^2/(1 + x^2)", 0, 1), ("1/(1 + exp(x))", 0, 0.5)]
)
def test_a_saturating_term_has_its_exact_range(text, lo, hi):
    assert enclosure(text, (0, 997)) == pytest.approx((lo, hi), abs=1e-5)


@pytest.mark.parametrize("x", [0.1, 0.7, 1.3, 2.9, 1e5 / 3])
def test_a_linear_form_that_cancels_keeps_its_rounding(x):
    assert holds(*enclosure("3*x - y", x, 3 * x), 3 * Fraction(x) - Fraction(3 * x))
    assert holds(*enclosure("x/3 - y", x, x / 3), Fraction(x) / 3 - Fraction(x / 3))


def test_a_coefficient_keeps_its_width():
    assert holds(
        *enclosure("(exp(1) - 2.718281828459045)*x", 1), real("exp(1) - 2718281828459045/(x*10^15)", x=1)
    )


def test_a_partial_sum_that_overflows_decides_nothing():
    found = enclosure("where(x + y - z - w, 1, -1)", 1e308, 1e308, 1.5e308, 1.5e308)
    assert found is None or holds(*found, -1)


@pytest.mark.parametrize(("text", "before", "after"), [("3*t - 1", 0, 1), ("1 - 3*t", 1, 0)])
def test_a_switch_at_an_exact_time_becomes_a_constant(text, before, after):
    program = lower([expression(f"where({text}, 1, 0)")], "t", {})
    (slot,) = program.switches
    assert [program.after(time).tape.offset[slot] for time in (0, Fraction(1, 3))] == [before, after]


@pytest.mark.parametrize("text", ["max(x, 0)", "sqrt(x)", "x^1.5", "floor(x)"])
@pytest.mark.parametrize("first", [(-1, 2), (1, 2), (-2, -1), (0, 2)])
def test_a_stand_in_holds_on_a_wider_box_than_it_was_chosen_for(text, first):
    tape = lower([expression(text)], "x", {}, lambda base: True, slopes=False).tape
    lines, ranges, (slot,) = new_lines(tape), new_ranges(tape), tape.rough
    for box, choice in (first, CHOOSE), ((-3, 3), KEEP):
        ranges.ends[0] = box
        enclose_slots(tape, lines, ranges, choice)
        for x in np.linspace(*box, 13) if lines.active[slot] else ():
            if (truth := real(text, x=x)) is not None:
                assert abs(truth - lines.slope[slot] * x - lines.offset[slot]) <= ranges.deviation[slot]
    assert lines.active[slot] or first == (1, 2)
