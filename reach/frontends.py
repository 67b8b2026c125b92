"""Systems from JAX functions, so that what was trained elsewhere can be proved here.

def pendulum(t, x, params): ...

system = from_jax(pendulum, ["angle", "speed"], params)
values = flatten(trained_params)  # by the names that `system` uses
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.tree_util import DictKey, SequenceKey

from reach.errors import InputError
from reach.expression import TIME, Expr, name
from reach.expression.traced import check_size, is_static, is_vector, trace, translate
from reach.model.system import System

__all__ = ["flatten", "from_jax", "named", "trace"]


def from_jax(function: Callable[..., Any], states: Any, params: Any = None, **sections: Any) -> System:
    """Translate a JAX function into a system, and compare the two at sampled points.

    Args:
        function: Gives x' as function(t, x, params).
        states: A list of names, for a vector x, or a pytree of names and such lists.
        params: An example pytree. Each number in it becomes a parameter, named as by `flatten`, and each text
            stays the expression that it spells, such as a disturbance.
        **sections: The other arguments of `System`.

    Returns:
        The system, whose parameters are still free.

    Examples:
        >>> params = {"decay": 2.0}
        >>> system = reach.from_jax(lambda t, x, p: -p["decay"] * x, ["x"], params)
        >>> pipe = reach.flowpipe(system, {"x": (1, 2)}, 1, constants=reach.flatten(params))
        >>> pipe.bounds("x", 1)[1] < 0.28
        True
    """
    return System(traced_rates(function, states, params, {}), **sections)


def traced_rates(
    function: Callable[..., Any], states: Any, params: Any, typical: Mapping[str, float]
) -> dict[str, Expr]:
    """The derivative of each state. It is compared with the function near the `typical` values too."""
    states = list(states) if isinstance(states, tuple) and is_vector(list(states)) else states
    keys = jax.tree.leaves(states)
    if not keys or not all(isinstance(key, str) for key in keys) or len(set(keys)) < len(keys):
        raise InputError("Give each state a name of its own, such as ['x', 'v'].")
    values = flatten(params)
    if taken := values.keys() & {"t", "pi", *keys}:
        raise InputError(f"'{min(taken)}' is both a parameter and a state, t or pi. Rename one.")
    arguments = TIME, jax.tree.map(name, states), named(params)
    rates = paired(states, translate(function, arguments, {**values, **typical}))
    return {key: rates[key] for key in keys}


def paired(states: Any, result: Any) -> dict[str, Any]:
    """The derivative of each state: by label in dicts and records, and otherwise by position."""
    wanted, given = _labelled(states), _labelled(result)
    keys, rates = ([item for group in groups.values() for item in group] for groups in (wanted, given))
    if len(rates) != len(keys):
        raise InputError(f"The function returns {len(rates)} derivatives for {len(keys)} states.")
    if wanted.keys() != given.keys():
        wanted = {(key,): [key] for key in keys}
    if wanted.keys() == given.keys() and all(len(wanted[path]) == len(given[path]) for path in wanted):
        return {key: rate for path in wanted for key, rate in zip(wanted[path], given[path], strict=True)}
    # A record on one side only has the order of its fields. JAX sorts a dict, so its order means nothing.
    paths = [path for tree in (states, result) for path, _ in jax.tree.leaves_with_path(tree)]
    one_sided = [()] in (list(_labelled(states)), list(given))
    ordered = not any(isinstance(step, DictKey) for path in paths for step in path)
    if one_sided and ordered and not any(label in keys for path in given for label in path):
        return dict(zip(keys, rates, strict=True))
    raise InputError(
        "The derivatives that the function returns cannot be matched with the states. Return them in the "
        f"shape of the states, or as a dict with the keys of the states: {', '.join(keys)}."
    )


def _labelled(tree: Any) -> dict[tuple[Any, ...], list[Any]]:
    """The elements of a pytree, in order, under their paths as far as the last dict key or field."""
    groups: dict[tuple[Any, ...], list[Any]] = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        end = max((i + 1 for i, step in enumerate(path) if not isinstance(step, SequenceKey)), default=0)
        labels = tuple(jax.tree_util.keystr((step,), simple=True) for step in path[:end])
        groups.setdefault(labels, []).extend(np.array(leaf, object).flat)
    return groups


def flatten(params: Any, prefix: str = "") -> dict[str, float]:
    """Name each number of a pytree: params["hidden"][0][2, 1] is hidden_0_2_1.

    Args:
        params: A pytree, or an Equinox or Flax module.
        prefix: The start of every name. Without one, a name that would begin with an index begins with p.

    Returns:
        The numbers by name.

    Examples:
        >>> reach.flatten({"gains": [2.0, 3.0]})
        {'gains_0': 2.0, 'gains_1': 3.0}
    """
    check_size(
        sum(np.size(leaf) for leaf in jax.tree.leaves(params, is_leaf=is_vector) if not is_static(leaf))
    )
    values: dict[str, float] = {}
    for path, leaf in jax.tree.leaves_with_path(params, is_leaf=is_vector):
        for key, value in _entries(prefix, path, leaf) if _is_numeric(leaf) else ():
            if key in values:
                raise InputError(f"Two parameters would both be called '{key}'. Rename one.")
            values[key] = value
    return values


def named(params: Any, prefix: str = "") -> Any:
    """Replace each number of a pytree by its name from `flatten`, so that `trace` leaves it free.

    Args:
        params: A pytree.
        prefix: As for `flatten`.

    Returns:
        A pytree of the same shape.

    Examples:
        >>> print(reach.trace(lambda p, x: p["gain"] * x, reach.named({"gain": 2.0}), "speed"))
        gain*speed
    """
    flatten(params, prefix)

    def symbols(path: Any, leaf: Any) -> Any:
        if not _is_numeric(leaf):
            return leaf
        return np.array([name(key) for key, _ in _entries(prefix, path, leaf)], object).reshape(
            np.shape(leaf)
        )

    return jax.tree.map_with_path(symbols, params, is_leaf=is_vector)


def _is_numeric(leaf: Any) -> bool:
    if is_static(leaf) or isinstance(leaf, str | list | Expr):
        return False
    if np.iscomplexobj(leaf):
        raise InputError("A parameter is complex. Write the real and imaginary parts apart.")
    return np.asarray(leaf).dtype.kind not in "OUb"


def _entries(prefix: str, path: Any, leaf: Any) -> Iterator[tuple[str, float]]:
    steps = [prefix, jax.tree_util.keystr(path, simple=True, separator="_")]
    for index, value in np.ndenumerate(np.asarray(leaf, float)):
        key = re.sub(r"\W", "_", "_".join(filter(None, [*steps, *map(str, index)])))
        yield key if key.isidentifier() else f"p_{key}".rstrip("_"), float(value)
