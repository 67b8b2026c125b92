"""Where proofs run: only on a device whose arithmetic has just passed a test of what we assume of it."""

import math
import os
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from reach.core.interval import LIBRARY, Array
from reach.core.tape import roundoff
from reach.errors import InputError
from reach.runtime import compiled

VARIABLE = "STLSYNTH_PROOF_DEVICE"
_FUNCTIONS = ("exp", "log", "sqrt", "sin", "cos", "tan", "atan", "tanh")


def _probe(x: Array, signs: Array) -> tuple[Array, ...]:
    functions = jnp.stack([getattr(jnp, key)(x) for key in _FUNCTIONS] + [x**-signs, 1 / x])
    nan = jnp.where(signs > 0, jnp.nan, x)
    survivors = jnp.stack([jnp.minimum(nan, x), jnp.maximum(x, nan), nan * 0])
    return functions, survivors, (x * signs).reshape(8, 8) @ x.reshape(8, 8), (x + 2.0**-40 * x) - x


def faults() -> list[str]:
    """The assumptions about floating point that the default device breaks."""
    x, signs = np.geomspace(1e-9, 600, 64), np.resize([3.0, -1.0], 64)
    functions, survivors, product, small = compiled(_probe)(x, signs)
    expected = [[getattr(math, key)(v) for v in x] for key in _FUNCTIONS] + [list(x**-signs), list(1 / x)]
    errors = abs(functions / expected - 1).max(1)
    found = [key for key, error in zip((*_FUNCTIONS, "pow"), errors, strict=False) if not error < LIBRARY / 2]
    left, right = (x * signs).reshape(8, 8), x.reshape(8, 8)
    exact = [sum(Fraction(a) * Fraction(b) for a, b in zip(row, right[:, 0], strict=True)) for row in left]
    checks = {
        "division": errors[-1] <= 2.0**-52,
        "NaN": np.isnan(survivors[:, signs > 0]).all(),
        "matrix products": (
            abs(product[:, 0] - np.array(exact, float)) <= roundoff(8) * abs(left) @ right[:, 0]
        ).all(),
        "double precision": (abs(small / x - 2.0**-40) <= 2.0**-52).all(),
    }
    return found + [key for key, holds in checks.items() if not holds]


@cache
def proof_device() -> Any:
    """The CPU, which is fastest for our short sequential steps, unless the environment names another."""
    wanted = os.environ.get(VARIABLE, "cpu")
    try:
        device = jax.devices(wanted)[0]
    except RuntimeError:
        raise InputError(f"JAX has no '{wanted}' device. Unset {VARIABLE}, or check JAX_PLATFORMS.") from None
    with jax.default_device(device):
        if broken := faults():
            raise InputError(
                f"JAX {jax.__version__} on {device.device_kind} breaks what proofs assume of "
                f"{', '.join(broken)}. Use another device or version, and no fast-math option in XLA_FLAGS."
            )
    return device


def proving(function: Callable[..., Any], **jit_options: Any) -> Callable[..., Any]:
    """`compiled`, on the device for proofs."""
    program = compiled(function, **jit_options)

    def call(*args: Any) -> Any:
        with jax.default_device(proof_device()):
            return program(*args)

    return call
