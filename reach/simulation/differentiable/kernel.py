"""Loops that XLA compiles whole, and their use on several cores."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.scheduling_groups import xla_metadata_call

from reach import pool

T = TypeVar("T")


def one_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Ask XLA's CPU backend for one native function, and for another for its reverse derivative.

    Otherwise each small operation in a loop is dispatched alone, which takes several times as long as its
    arithmetic. `function` must hold no sort and no library call, and close over no traced value. Other
    backends ignore the request.
    """
    kernel = jax.custom_vjp(partial(_call, function))
    kernel.defvjp(
        partial(_call, partial(jax.vjp, function)),
        partial(_call, lambda pull_back, seeds: pull_back(seeds)),
    )
    return kernel


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    # XLA aborts on a kernel with an argument that it does not read, or whose only result is elementwise. So
    # empty arrays stay outside, one element of each other argument is a further result, and barriers keep
    # constants from being folded in and results from being dropped.
    leaves, structure = jax.tree.flatten(arguments)
    passed = {i: leaf for i, leaf in enumerate(leaves) if jnp.size(leaf)}

    def body(passed: dict[int, Any]) -> Any:
        inner = [passed[i] if i in passed else jnp.zeros_like(leaf) for i, leaf in enumerate(leaves)]
        return function(*jax.tree.unflatten(structure, inner)), [
            jnp.ravel(leaf)[0] for leaf in passed.values()
        ]

    kernel = xla_metadata_call(body, xla_cpu_small_call="true", inlineable="false")
    return lax.optimization_barrier(kernel(lax.optimization_barrier(passed)))[0]


def in_parallel(function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Map a compiled program over blocks of work, on this machine even if proofs go to a cluster.

    A kernel uses one core, and runs without Python's lock.
    """
    with pool.using(None):
        return pool.spread(function, zip(items))
