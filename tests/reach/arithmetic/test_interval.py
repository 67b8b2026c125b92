"""Every interval operation contains the exact value, as plain Python and compiled, and is tight."""

import math
import operator
from fractions import Fraction
from functools import cache

import numpy as np
import pytest

from reach.arithmetic.ends import around, ball
from reach.arithmetic.interval import EVERYTHING, UNDEFINED, Interval, enclose
from reach.arithmetic.rounding import LARGEST
from reach.expression import expression
from tests.reach.exact import holds, mp, real

SIZES = [
    2.0**-1022,
    1e-300,
    1e-160,
    1e-17,
    0.1,
    1 / 3,
    1,
    math.pi / 2,
    3,
    math.pi,
    7,
    710,
    1e15,
    1e160,
    LARGEST,
]
ENDS = np.array([0, *SIZES, *(-x for x in SIZES)], dtype=float)
AWKWARD, ORDINARY = slice(0, 500), slice(500, 700)
MODES = ("scalars", "arrays")

RATIONAL = {
    "a + b": operator.add,
    "a - b": operator.sub,
    "a * b": operator.mul,
    "a / b": operator.truediv,
    "-a": lambda a, b: -a,
    "abs(a)": lambda a, b: abs(a),
    "a^0": lambda a, b: a**0,
    "a^2": lambda a, b: a**2,
    "a^3": lambda a, b: a**3,
    "a^6": lambda a, b: a**6,
    "a^-1": lambda a, b: a**-1,
    "a^-2": lambda a, b: a**-2,
    "a / 3": lambda a, b: a / 3,
    "1 - a": lambda a, b: 1 - a,
}
OPERATIONS = RATIONAL | {
    "min(a, b)": Interval.min,
    "max(a, b)": Interval.max,
    "a^b": operator.pow,
    "sign(a)": lambda a, b: enclose([expression("sign(a)")], {expression("a"): a})[0],
    "where(a, b, 1)": lambda a, b: a.choose(b, Interval(1.0)),
    **{
        f"{key}(a)": lambda a, b, key=key: getattr(a, key)()
        for key in ("sqrt", "exp", "log", "sin", "cos", "tan", "tanh", "atan", "floor")
    },
}
# Compilers may regroup constants and rewrite pairs of functions.
CHAINS = {
    "a + 10^16 + 1": lambda a, b: a + 10**16 + 1,
    "exp(a)*exp(b)": lambda a, b: a.exp() * b.exp(),
    "b/sqrt(a)": lambda a, b: b / a.sqrt(),
    "a/b/b": lambda a, b: a / b / b,
}


@cache
def operands():
    """The ends of a and b, shaped [operand, (lo, hi), case]."""
    rng = np.random.default_rng(0)
    awkward = rng.choice(ENDS, (2, 2, AWKWARD.stop))
    awkward[:, 1, ::3] = awkward[:, 0, ::3]
    awkward[0, 0, 1::20], awkward[1, 1, 2::20] = -np.inf, np.inf
    ordinary = rng.uniform(-8, 8, (2, 1, 200)) + rng.uniform(-1, 1, (2, 2, 200)) * rng.choice(
        [0, 0.1, 3], 200
    )
    return np.sort(np.concatenate([awkward, ordinary], axis=-1), axis=1)


def everything(ends):
    a, b = Interval(*ends[0]), Interval(*ends[1])
    found = {key: operation(a, b) for key, operation in (OPERATIONS | CHAINS).items()}
    return {key: (x.lo, x.hi) for key, x in found.items()}


@cache
def results(mode):
    if mode == "arrays":
        return everything(operands())
    cases = [everything(ends) for ends in np.moveaxis(operands(), -1, 0)]
    return {key: np.array([case[key] for case in cases]).T for key in cases[0]}


def inside(lo, hi, turning_points):
    lo, hi = max(lo, -LARGEST), min(hi, LARGEST)
    return {lo, hi, *(x for x in turning_points if lo < x < hi)}


def exact_values(key, case):
    """At the ends and at every turning point, with None for an undefined one."""
    (a, b), waves = operands()[..., case].tolist(), key in ("sin(a)", "cos(a)")
    turns = [0.0, *(k * mp.pi / 2 for k in range(-7, 8) if waves)]
    pairs = [
        (x, y)
        for x in inside(*a, turns)
        for y in (inside(*b, [0.0]) if "b" in key.removeprefix("abs") else [0.0])
    ]
    if key not in RATIONAL:
        return [real(key, a=x, b=y) for x, y in pairs if not (key == "a^b" and abs(y) > 1e20)]
    dividing = [(key == "a / b" and y == 0) or ("^-" in key and x == 0) for x, y in pairs]
    return [None if bad else RATIONAL[key](*map(Fraction, p)) for p, bad in zip(pairs, dividing, strict=True)]


@pytest.mark.parametrize("key", OPERATIONS | CHAINS)
def test_contains_the_exact_value(key):
    for case in range(ORDINARY.stop):
        values = exact_values(key, case)
        for mode in MODES:
            lo, hi = (side[case] for side in results(mode)[key])
            if not (np.isnan(lo) or np.isnan(hi)):
                assert all(x is not None and holds(lo, hi, x) for x in values), (mode, operands()[..., case])


@pytest.mark.parametrize("key", OPERATIONS)
def test_is_tight_wherever_it_is_defined(key):
    for case in range(ORDINARY.start, ORDINARY.stop):
        values, (a, b) = exact_values(key, case), operands()[..., case]
        pole = key == "tan(a)" and math.floor(a[0] / math.pi - 0.5) != math.floor(a[1] / math.pi - 0.5)
        for mode in MODES:
            found = tuple(side[case] for side in results(mode)[key])
            if None in values or pole or (key == "a^b" and a[0] < 0):
                assert np.isnan(found).any(), (mode, a, b)
            else:
                expected = float(min(values)), float(max(values))
                assert found == pytest.approx(expected, rel=1e-12, abs=1e-300), (mode, a, b)


@pytest.mark.parametrize("key", OPERATIONS)
def test_what_may_be_undefined_stays_so(key):
    assert OPERATIONS[key](UNDEFINED, Interval(0.0)).undefined
    assert OPERATIONS[key](UNDEFINED, Interval(2.0)).undefined


def test_zeros_and_signs_are_exact():
    zero, positive = Interval(0.0), Interval(0.0, math.inf)
    for found in zero + zero, zero * EVERYTHING, zero.sqrt(), zero.sin(), zero.tanh(), zero**1.5:
        assert (found.lo, found.hi) == (0, 0)
    for found in positive + positive, positive * positive, EVERYTHING**2, EVERYTHING.exp(), positive.atan():
        assert found.lo == 0


def test_an_underflow_is_not_zero():
    tiny = Interval(1e-200)
    assert (tiny * tiny).hi > 0 and (tiny * -tiny).lo < 0 and Interval(-1e4).exp().hi > 0


@pytest.mark.parametrize("size", ["1/10", "1/3", "1e-310", "1e-400", "1e400", "9007199254740993"])
def test_exact_numbers_are_rounded_outward(size):
    for value in Fraction(size), -Fraction(size):
        found = Interval.of(value)
        assert float(found.lo) < value < float(found.hi)
        assert not any(0 < abs(end) < 2.0**-1022 for end in (found.lo, found.hi))


def test_constants_in_formulas():
    pi, tenth, half = enclose(map(expression, ["pi", "0.1", "0.5"]))
    assert holds(pi.lo, pi.hi, +mp.pi) and pi.hi - pi.lo < 1e-15
    assert Fraction(1, 10) in tenth and math.nextafter(tenth.lo, 1) == tenth.hi
    assert half.lo == half.hi == 0.5


def test_a_ball_covers_its_interval():
    lo, hi = operands()[0][:, np.isfinite(operands()[0]).all(0)]
    for low, high, *found in zip(lo.tolist(), hi.tolist(), *Interval(lo, hi).ball(), strict=True):
        for mid, radius in found, ball((low, high)):
            assert max(Fraction(high) - Fraction(mid), Fraction(mid) - Fraction(low)) <= float(radius)


def test_a_middle_that_overflowed_bounds_nothing():
    assert not around(math.inf, 1.0)[0] > -math.inf and not around(-math.inf, 1.0)[1] < math.inf


def test_a_product_of_an_expression_with_itself_is_a_square():
    (found,) = enclose([expression("a*a")], {expression("a"): Interval(-1.0, 2.0)})
    assert found.lo == 0 and 4 <= found.hi < 4.001


def test_a_second_enclosure_tightens_but_never_defines():
    found = Interval(0.0, 2.0).meet(Interval(1.0, 3.0)).meet(UNDEFINED)
    assert (found.lo, found.hi) == (1, 2)
    assert UNDEFINED.meet(found).undefined and found.hull(UNDEFINED).undefined
