"""`jax.numpy` for float64 values without gradients, with `log`, `sin` and `cos` as plain arithmetic.

XLA's CPU backend calls the C library for each element of those and of a real power, which takes longer than
all the rest of a typical model. Polynomials run on several elements at once, with errors of a few roundings.
Each function ends in a division, which XLA computes once, where it would repeat a product for every use.
"""

import math
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from reach.expression import Expr, apply, evaluate
from reach.expression.tree import rebuilt

_ATANH = [1 / (2 * k + 1) for k in range(10)]
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)]
_PI_HEAD, _PI_TAIL = (
    3.1415926218032837,
    3.178650954705639e-08,
)  # the head is short, so its multiples are exact
_ROOT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))


def __getattr__(key: str) -> Any:
    return getattr(jnp, key)


def without_real_powers(roots: Iterable[Expr]) -> list[Expr]:
    """Each power whose exponent is not a literal integer, in terms of exp and log."""

    def visit(node: Expr, *args: Expr) -> Expr:
        if node.op == "pow" and not args[1].is_integer:
            return _power(*args)
        return rebuilt(node, *args)

    return evaluate(roots, visit)


def _power(base: Expr, exponent: Expr) -> Expr:
    if exponent.is_number:
        return apply("exp", exponent * apply("log", base))
    # A parameter may turn out to be 0 or another integer, which takes any base. Otherwise the root is NaN.
    size = apply("exp", exponent * apply("max", apply("log", abs(base)), -1e300))
    odd, root = (
        exponent - 2 * apply("floor", exponent / 2),
        apply("sqrt", apply("floor", exponent) - exponent),
    )
    return size * apply("where", base, 1, 1 - 2 * odd + root)


def log(x: Array) -> Array:
    """With x = m * 2^e and m within a factor sqrt(2) of 1, log(m) = 2 atanh((m - 1)/(m + 1))."""
    bits = lax.bitcast_convert_type(jnp.abs(x), jnp.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = lax.bitcast_convert_type(bits - (exponent << 52), jnp.float64)
    value = 2 * _odd_series(_ATANH, (mantissa - 1) / (mantissa + 1)) + exponent.astype(jnp.int32) * math.log(
        2
    )
    return value / jnp.where((x > 0) & (x < jnp.inf), 1, jnp.where(x >= 0, 0, jnp.nan))


def sin(x: Array) -> Array:
    return _wave(x, 0)


def cos(x: Array) -> Array:
    return _wave(x, 0.5)


def _wave(x: Array, ahead: float) -> Array:
    """sin(x + ahead*pi), from the nearest of its zeros."""
    zeros = jnp.floor(x / math.pi + (ahead + 0.5))
    rest = x - (zeros - ahead) * _PI_HEAD - (zeros - ahead) * _PI_TAIL
    return _odd_series(_SINE, rest) / jnp.where(zeros == 2 * jnp.floor(zeros / 2), 1.0, -1.0)


def _odd_series(coefficients: list[float], x: Array) -> Array:
    """By Estrin's scheme, whose operations wait less for each other than Horner's."""
    terms: list[Any] = coefficients
    power = x * x
    while len(terms) > 1:
        pairs = [low + high * power for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, power = pairs + terms[2 * len(pairs) :], power * power
    return terms[0] * x
