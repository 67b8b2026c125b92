"""What the proofs assume of NumPy and XLA, checked on this machine."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pytest

from reach.arithmetic.interval import LIBRARY, ROUNDING, UNDERFLOW
from reach.arithmetic.rounding import roundoff
from reach.runtime import compiled
from tests.reach.core.exact import fractions, mp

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


@pytest.mark.parametrize("key", DOMAINS)
def test_library_functions_use_at_most_half_their_allowance(key):
    exact = [getattr(mp, key)(x) for x in DOMAINS[key].tolist()]
    for function in getattr(np, key), compiled(getattr(jnp, key)):
        assert_within(LIBRARY / 2, function(DOMAINS[key]), exact)


def test_powers_use_at_most_half_their_allowance():
    whole, half = np.arange(len(MODERATE)) % 11.0, -0.5 * (np.arange(len(MODERATE)) % 11)
    base, power = np.concatenate([MODERATE, 1 + MODERATE**2]), np.concatenate([whole, half])
    exact = [mp.mpf(x) ** y for x, y in zip(base.tolist(), power.tolist(), strict=True)]
    assert_within(LIBRARY / 2, compiled(jnp.power)(base, power), exact)


def test_a_reciprocal_is_rounded_once():
    assert_within(ROUNDING / 4, compiled(lambda x: jnp.divide(1.0, x))(ANY), [1 / mp.mpf(x) for x in ANY])


@pytest.mark.parametrize("terms", [2, 1000])
def test_sums_of_products_stay_within_the_roundoff(terms):
    a, b = np.random.default_rng(terms).uniform(0, 1, (2, 4, terms))
    exact = fractions(a) @ fractions(b).T
    for found in compiled(lambda a, b: (a @ b.T, (a[:, None] * b).sum(-1)))(a, b):
        assert (abs(fractions(found) - exact) <= exact * Fraction(roundoff(terms)) / 2).all()


def test_nan_survives_our_programs():
    values = np.ones(10_000)
    values[1234] = np.nan
    found = compiled(
        lambda x: [x.max(), x.min(), jnp.maximum(x, 2).sum(), jnp.clip(x, 0, 1).sum(), x @ (0 * x)]
    )
    assert np.isnan(found(values)).all()


def test_programs_run_in_float64_in_any_thread():
    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(compiled(lambda x: x + 1), np.float64(2.0**-52)).result()
    assert isinstance(found, np.ndarray) and found == 1 + 2.0**-52
    assert np.float64(2.0**-1022) / 4 > 0, "the host now flushes to zero"


def test_no_global_setting_changes():
    script = """
import jax
before = dict(jax.config.values)
import reach, reach.search.enclose, stlset.search.prover
(x,) = reach.TaylorModel.variables([(0, 1)], 1)
assert (x + 1).bounds().lo > 0.99
assert dict(jax.config.values) == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)
