"""Systems from JAX functions, so that what was trained elsewhere can be proved here.

def pendulum(t, x, params): ...

system = from_jax(pendulum, ["angle", "speed"], params)
values = flatten(trained_params)  # by the names that `system` uses
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from reach.errors import InputError
from reach.expression import TIME, Expr, name
from reach.expression.traced import check_size, is_vector, trace
from reach.model.system import System

__all__ = ["flatten", "from_jax", "named", "trace"]


def from_jax(function: Callable[..., Any], states: Any, params: Any = None, **sections: Any) -> System:
    """The system x' = function(t, x, params), whose parameters are still free.

    `states` is a list of names, for a vector x, or a pytree of names and such lists. `params` is an example:
    each number in it becomes a parameter, named as by `flatten`, and each text stays the expression that it
    spells, such as a disturbance. `sections` are the other arguments of `System`.
    """
    states = list(states) if isinstance(states, tuple) and is_vector(list(states)) else states
    keys = jax.tree.leaves(states)
    if not keys or not all(isinstance(key, str) for key in keys) or len(set(keys)) < len(keys):
        raise InputError("Give each state a name of its own, such as ['x', 'v'].")
    if taken := flatten(params).keys() & {"t", "pi", *keys}:
        raise InputError(f"'{min(taken)}' is both a parameter and a state, t or pi. Rename one.")
    result = trace(function, TIME, jax.tree.map(name, states), named(params))
    if isinstance(states, dict) and not (isinstance(result, dict) and result.keys() == states.keys()):
        raise InputError(f"The function must return a dict with the keys of the states: {', '.join(states)}.")
    rates = [rate for leaf in jax.tree.leaves(result) for rate in np.ravel(leaf)]
    if len(rates) != len(keys):
        raise InputError(f"The function returns {len(rates)} derivatives for {len(keys)} states.")
    return System(dict(zip(keys, rates, strict=True)), **sections)


def flatten(params: Any, prefix: str = "") -> dict[str, float]:
    """Each number of a pytree by name: params["hidden"][0][2, 1] is hidden_0_2_1.

    Names begin with `prefix` or, if they would begin with an index, with p.
    """
    check_size(sum(map(np.size, jax.tree.leaves(params, is_leaf=is_vector))))
    values: dict[str, float] = {}
    for path, leaf in jax.tree.leaves_with_path(params, is_leaf=is_vector):
        for key, value in _entries(prefix, path, leaf) if _is_numeric(leaf) else ():
            if key in values:
                raise InputError(f"Two parameters would both be called '{key}'. Rename one.")
            values[key] = value
    return values


def named(params: Any, prefix: str = "") -> Any:
    """The pytree with each number replaced by its name from `flatten`, as an argument for `trace`."""
    flatten(params, prefix)

    def symbols(path: Any, leaf: Any) -> Any:
        if not _is_numeric(leaf):
            return leaf
        return np.array([name(key) for key, _ in _entries(prefix, path, leaf)], object).reshape(
            np.shape(leaf)
        )

    return jax.tree.map_with_path(symbols, params, is_leaf=is_vector)


def _is_numeric(leaf: Any) -> bool:
    return not isinstance(leaf, str | list | Expr) and np.asarray(leaf).dtype.kind not in "OUb"


def _entries(prefix: str, path: Any, leaf: Any) -> Iterator[tuple[str, float]]:
    steps = [prefix, jax.tree_util.keystr(path, simple=True, separator="_")]
    for index, value in np.ndenumerate(np.asarray(leaf, float)):
        key = re.sub(r"\W", "_", "_".join(filter(None, [*steps, *map(str, index)])))
        yield key if key.isidentifier() else f"p_{key}".rstrip("_"), float(value)
