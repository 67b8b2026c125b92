"""How our programs run under JAX, without changing a setting for anyone else."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import jax

# The older CPU emitters compile and run our many small loops several times sooner. The second option stops
# XLA from dropping NaN in reductions. No proof relies on either.
_OPTIONS = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_experimental_ynn_fusion_type": "",
}


@cache
def compiler_options() -> dict[str, Any]:
    """Those of our options that this version of XLA knows."""
    known = {}
    for key, value in _OPTIONS.items():
        try:
            jax.jit(lambda: 0, compiler_options={key: value}).lower().compile()
        except jax.errors.JaxRuntimeError:
            continue
        known[key] = value
    return known


def compiled(function: Callable[..., Any], **jit_options: Any) -> Callable[..., Any]:
    """`jax.jit` for an outermost program: it runs in float64, in any thread, and returns NumPy arrays."""

    @cache
    def program() -> Callable[..., Any]:
        return jax.jit(function, compiler_options=compiler_options(), **jit_options)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with jax.enable_x64(True):
            return jax.device_get(program()(*args, **kwargs))

    return call
