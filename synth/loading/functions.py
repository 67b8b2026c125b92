"""The JAX functions of a problem, and the arrays among its parameters that they read.

Claims hold a function as expressions, with the arrays' values written out. Training calls it as it is,
unless its runs have instants of their own.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from reach.errors import InputError
from reach.expression import TIME, Expr, expression, name
from reach.expression.layers import outputs
from reach.expression.network import Layer, Network
from reach.model.system import Event, System, entry
from synth.formats import schema
from synth.loading import models

Arrays = dict[str, Any]  # pytrees, by name
Function = Callable[[Arrays, Any], Any]  # of the arrays and a vector, to a vector


def has_functions(sections: Mapping[str, Any]) -> bool:
    return callable(sections.get("dynamics")) or bool(_with_function(sections))


def may_be_traced(given: Any) -> bool:
    """Whether sections hold a function, or objects that `reach.trace` may have made, and not just text."""
    stack, seen = [given], set()  # no recursion: the depth of the sections is not checked yet
    while stack:
        if isinstance(item := stack.pop(), Mapping | list | tuple):
            if id(item) not in seen:
                seen.add(id(item))
                stack += item.values() if isinstance(item, Mapping) else item
        elif callable(item) or isinstance(item, Expr | Event | System):
            return True
    return False


class Functions:
    """`sections` are those that were given, and `arrays` the pytrees among their parameters."""

    def __init__(self, sections: dict[str, Any]) -> None:
        self.sections, self.arrays = dict(sections), {}
        self._plain = dict(sections)
        if isinstance(parameters := sections.get("parameters"), Mapping):
            self.arrays = {key: _copied(value) for key, value in parameters.items() if _holds_arrays(value)}
            self.sections["parameters"] = {**parameters, **self.arrays}
            self._plain["parameters"] = {k: v for k, v in parameters.items() if k not in self.arrays}

    def written_out(self) -> dict[str, Any]:
        """The sections with expressions in place of the functions."""
        from reach.frontends import trace

        sections = self._lowered(lambda function, inputs, _: list(trace(function, self.arrays, inputs)))
        if callable(dynamics := sections.get("dynamics")):
            others = {key: value for key, value in sections.items() if key != "dynamics"}
            sections["dynamics"] = models.traced(lambda t, x, p: dynamics(t, x, p | self.arrays), others)
        return sections

    def marked(self) -> tuple[dict[str, Any], dict[Network, Function]]:
        """The sections with a placeholder network for each function, and the function of each of those."""
        functions: dict[Network, Function] = {}

        def placeholder(function: Function, inputs: list[Expr], count: int) -> list[Expr]:
            network = Network.random((len(inputs), count), "linear", len(functions))
            functions[network] = function
            return outputs(network, inputs)

        sections = self._lowered(placeholder)
        if callable(dynamics := sections.get("dynamics")):
            own = schema.sections({key: value for key, value in sections.items() if key != "dynamics"})
            states, given = models.state_names(own), models.given_names(own)
            inputs = [TIME, *map(name, states), *given.values()]
            rates = placeholder(partial(_rates, dynamics, states, list(given)), inputs, len(states))
            sections["dynamics"] = System(dict(zip(states, rates, strict=True)))
        return sections, functions

    def by_entry(self) -> dict[str, Any]:
        """As `written_out`, but with a parameter for each entry of the arrays."""
        import jax.numpy as jnp

        from reach.frontends import trace

        leaves = trained_leaves(self.arrays)
        given = np.concatenate([np.ravel(leaf) for leaf in leaves]).tolist()
        entries = {f"trained.entry{i}": (value, value + 1) for i, value in enumerate(given)}

        def arrays(row: Any) -> Arrays:
            parts = jnp.split(jnp.asarray(row), np.cumsum([leaf.size for leaf in leaves])[:-1])
            return with_leaves(self.arrays, [a.reshape(b.shape) for a, b in zip(parts, leaves, strict=True)])

        def written(function: Function, inputs: list[Expr], _: int) -> list[Expr]:
            return list(trace(lambda row, x: function(arrays(row), x), list(map(name, entries)), inputs))

        def rates(t: Any, x: Any, p: dict[str, Any]) -> Any:
            plain = {key: value for key, value in p.items() if key not in entries}
            return self.sections["dynamics"](t, x, plain | arrays([p[key] for key in entries]))

        sections = self._lowered(written)
        sections["parameters"] = sections["parameters"] | entries
        if callable(sections.get("dynamics")):
            sections["dynamics"] = models.traced(
                rates, {k: v for k, v in sections.items() if k != "dynamics"}
            )
        return sections

    def _lowered(self, call: Callable[[Function, list[Expr], int], list[Expr]]) -> dict[str, Any]:
        """A function in [neural] feeds a network that passes its values on, and is sampled as usual."""
        sections = dict(self._plain)
        for key, section in _with_function(sections).items():
            with entry("neural", key, "function"):
                inputs, named = section.get("inputs", ()), section.get("outputs", ())
                if not (callable(section["function"]) and _is_list(inputs) and _is_list(named)):
                    raise InputError("Give a JAX function g(x, p), and lists of its inputs and outputs.")
                if others := section.keys() - {"function", "inputs", "outputs", "every"}:
                    raise InputError(f"A function takes the place of '{min(others)}'. Keep one.")
                function = partial(_flat, section["function"])
                values = call(function, list(map(expression, inputs)), len(named))
                if len(values) != len(named):
                    raise InputError(f"The function has {len(values)} outputs, but {len(named)} are named.")
            passing = Network([Layer(np.eye(len(named)), np.zeros(len(named)))])
            kept = {field: value for field, value in section.items() if field != "function"}
            sections["neural"] = {**sections["neural"], key: kept | {"network": passing, "inputs": values}}
        return sections


def trained_leaves(tree: Any) -> list[np.ndarray]:
    """The arrays of floats in a pytree. Its other leaves, such as an activation or a size, never change."""
    import jax

    return [np.asarray(leaf) for leaf in jax.tree.leaves(tree) if _is_float_array(leaf)]


def with_leaves(tree: Any, leaves: list[Any]) -> Any:
    """The pytree with these in place of its `trained_leaves`."""
    import jax

    stream = iter(leaves)
    return jax.tree.map(lambda leaf: next(stream) if _is_float_array(leaf) else leaf, tree)


def _copied(tree: Any) -> Any:
    """The claims have these values written out, so later edits of the caller's pytree must not reach them."""
    import jax

    return jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, tree)


def _is_float_array(leaf: Any) -> bool:
    return hasattr(leaf, "shape") and getattr(getattr(leaf, "dtype", None), "kind", "") == "f"


def _holds_arrays(value: Any) -> bool:
    """An array of two numbers alone is a range."""
    return any(leaf.shape not in ((), (2,)) for leaf in trained_leaves(value))


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value)


def _with_function(sections: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    networks = sections.get("neural")
    pairs = networks.items() if isinstance(networks, Mapping) else ()
    return {key: section for key, section in pairs if isinstance(section, Mapping) and "function" in section}


def _flat(function: Callable[..., Any], arrays: Arrays, x: Any) -> Any:
    import jax.numpy as jnp

    if isinstance(values := function(x, arrays), Mapping):
        raise InputError("The function returns a dict. Return an array, in the order of 'outputs'.")
    return jnp.ravel(jnp.asarray(values))


def _rates(
    dynamics: Callable[..., Any], states: list[str], given: list[str], arrays: Arrays, row: Any
) -> Any:
    import jax
    import jax.numpy as jnp

    from reach.frontends import paired

    values = dict(zip(given, row[1 + len(states) :], strict=True))
    form: Any
    leaves, form = jax.tree.flatten(dynamics(row[0], row[1 : 1 + len(states)], values | arrays))
    # The derivatives are matched with the states as in the translation, with their numbers in their places.
    edges = np.cumsum([0, *map(jnp.size, leaves)])
    numbers = [first + np.arange(jnp.size(leaf)) for first, leaf in zip(edges, leaves, strict=False)]
    places = paired(states, jax.tree.unflatten(form, numbers))
    rates = jnp.concatenate([jnp.ravel(jnp.asarray(leaf)) for leaf in leaves])
    return rates[np.array([places[key] for key in states])]
