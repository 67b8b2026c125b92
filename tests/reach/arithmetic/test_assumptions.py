"""What the proofs assume of floats, Python's library and Numba, checked on this machine."""

import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest

from reach.arithmetic.rounding import LIBRARY, ROUNDING, UNDERFLOW, least, most, roundoff
from reach.core.matrices import multiply_into, size, weighted_size
from reach.kernels import Matrix, Vector, helper, kernel
from tests.reach.exact import fractions, mp

RNG, COUNT = np.random.default_rng(0), 400
POSITIVE = np.concatenate([10 ** RNG.uniform(-300, 300, COUNT), 1 + RNG.uniform(-1, 1, COUNT) ** 9])
MODERATE = np.concatenate([RNG.uniform(-20, 20, COUNT), RNG.uniform(-1, 1, COUNT) ** 15])
ANY = np.concatenate([POSITIVE, -POSITIVE[::4], MODERATE, np.arange(1, COUNT) * (np.pi / 2)])
DOMAINS = {"exp": 35 * MODERATE, "log": POSITIVE, "sqrt": POSITIVE} | dict.fromkeys(
    ("sin", "cos", "tan", "atan", "tanh"), ANY
)


def assert_within(error, found, exact):
    for value, truth in zip(found.tolist(), exact, strict=True):
        assert abs(value - truth) <= error * abs(truth) + UNDERFLOW / 2, (value, truth)


@kernel(rounding="strict")
def library(x: Vector, found: Matrix) -> None:
    for i in range(len(x)):
        found[0, i], found[1, i], found[2, i] = math.exp(x[i]), math.log(x[i]), math.sqrt(x[i])
        found[3, i], found[4, i], found[5, i] = math.sin(x[i]), math.cos(x[i]), math.tan(x[i])
        found[6, i], found[7, i], found[8, i] = math.atan(x[i]), math.tanh(x[i]), 1 / x[i]


def compiled(row, x):
    library(x, found := np.zeros((9, len(x))))
    return found[row]


@pytest.mark.parametrize(("row", "key"), list(enumerate(DOMAINS)))
def test_library_functions_use_at_most_half_their_allowance(row, key):
    x = DOMAINS[key]
    exact = [getattr(mp, key)(value) for value in x.tolist()]
    for found in np.vectorize(getattr(math, key))(x), compiled(row, x):
        assert_within(ROUNDING / 4 if key == "sqrt" else LIBRARY / 2, found, exact)


def test_a_reciprocal_is_rounded_once():
    assert_within(ROUNDING / 4, compiled(8, ANY), [1 / mp.mpf(x) for x in ANY])


@kernel
def sums(left: Matrix, right: Matrix, column: Vector, product: Matrix) -> tuple[float, float, float, float]:
    multiply_into(left, right, right.shape[1], product)
    lowest = highest = 0.0
    for value in left[0]:
        lowest, highest = least(lowest, value), most(highest, value)
    return weighted_size(left[0], column), size(left[0], len(column)), lowest, highest


@pytest.mark.parametrize("terms", [1, 2, 7, 1000])
def test_sums_of_products_stay_within_the_roundoff(terms):
    rng = np.random.default_rng(terms)
    a, b, product = rng.random((4, terms)), rng.random((terms, 9)), np.zeros((4, 9))
    found = sums(a, b, b[:, 0].copy(), product)
    exact = fractions(a) @ fractions(b)
    for value, truth in (product, exact), (found[0], exact[0, 0]), (found[1], fractions(a[0]).sum()):
        assert np.all(abs(fractions(value) - truth) <= truth * Fraction(roundoff(terms)) / 2)


def test_nan_survives_compilation():
    values, product = np.ones((1, 10_000)), np.zeros((1, 1))
    values[0, 1234] = np.nan
    assert np.isnan([*sums(values, np.zeros((10_000, 1)), np.zeros(10_000), product), product[0, 0]]).all()


@helper(rounding="strict", inline=True)
def rounding_of(a: float, b: float) -> tuple[float, float]:
    return (a + b) - a - b, b * b - 0.010000000000000002


@kernel(rounding="any order")
def careless(a: float, b: float) -> tuple[float, float]:
    return rounding_of(a, b)


def test_a_strict_helper_is_neither_regrouped_nor_fused_by_its_caller_in_any_thread():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(careless, 1e20, 0.1).result() == (-0.1, 0)
    assert np.float64(2.0**-1022) / 4 > 0, "the host now flushes to zero"


def test_proofs_change_no_global_setting():
    script = """
import gc, sys, numpy
before = numpy.geterr(), gc.isenabled()
import reach, reach.search.enclose, stlset.search.prover
(x,) = reach.TaylorModel.variables([(0, 1)], 1)
assert (x + 1).bounds().lo > 0.99
assert (numpy.geterr(), gc.isenabled()) == before and "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
