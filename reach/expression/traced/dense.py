"""Products with constant matrices stay whole, and join the layers before them to make one network."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reach.expression.kinks import with_kinks
from reach.expression.layers import expanded, networks, outputs
from reach.expression.network import Layer, Network, Output
from reach.expression.tree import Expr, apply, evaluate, rebuilt, walk

_NARROWEST = 16  # of the longer side of a matrix that starts a network
_FEWEST_WEIGHTS = 200  # below which scalars serve as well
_LARGEST_FORM = 8  # nodes

Neuron = tuple[Any, str, tuple[float, ...]]  # a weighted sum, its activation, and that one's constants

# Ways to write each activation exactly, with the number of its constants.
_FORMS: list[tuple[str, Callable[..., Any], int]] = [
    ("linear", lambda z: z, 0),
    ("relu", lambda z: apply("max", z, 0), 0),
    ("relu", lambda z: apply("max", 0, z), 0),
    ("tanh", lambda z: apply("tanh", z), 0),
    ("sigmoid", lambda z: (1 + apply("tanh", z * 0.5)) / 2, 0),
    ("sigmoid", lambda z: 1 / (1 + apply("exp", -z)), 0),
    ("softplus", lambda z: apply("log", 1 + apply("exp", z)), 0),
    ("leaky_relu", lambda z, a: apply("max", z, 0) + a * apply("min", z, 0), 1),
    ("clip", lambda z, a, b: apply("clip", z, a, b), 2),
    ("clip", lambda z, a, b: apply("min", b, apply("max", a, z)), 2),
    ("clip", lambda z, a, b: b + (apply("clip", z, a, b) - b), 2),
]


def product(a: np.ndarray, b: np.ndarray) -> list[Expr] | None:
    """a @ b.T as nodes of a network, if one is a constant matrix that is worth it, and the other one row."""
    matrix, row = (a, b) if len(b) == 1 and _floats(b) is None else (b, a)
    if len(row) != 1 or not row.size or not all(isinstance(item, Expr) for item in row.flat):
        return None
    inputs = list(row.flat)
    follows = any(_is_sum(node) for node in walk(inputs[:1], _is_sum))
    if not (follows or max(matrix.shape) >= _NARROWEST) or all(item.is_number for item in inputs):
        return None
    weights = _floats(matrix)
    if weights is None or not weights.size or (not follows and 2 * np.count_nonzero(weights) < weights.size):
        return None
    layer = Layer(weights, np.zeros(len(weights)))
    if follows and (before := _activated(list(map(_neuron, with_kinks(inputs))))):
        return outputs(Network([*before[0].op.network.layers, layer]), before[0].args)
    return outputs(Network([layer]), inputs)


def shifted(a: np.ndarray, b: np.ndarray) -> np.ndarray | None:
    """a + b, if one is the whole result of a `product` and the other is its bias."""
    for sums, bias in itertools.permutations(np.broadcast_arrays(a, b)):
        nodes = list(sums.flat)
        if _is_whole(nodes) and (values := _floats(bias)) is not None:
            *others, last = nodes[0].op.network.layers
            if not last.bias.any():
                network = Network([*others, last._replace(bias=values.ravel())])
                return np.array(outputs(network, nodes[0].args), object).reshape(sums.shape)
    return None


def finished(roots: list[Expr]) -> list[Expr]:
    """Networks take in their last activation. A lone matrix, as of a linear model, becomes scalars."""
    found = networks(roots)
    layers = [layer for network in found for layer in network.layers]
    if not found:
        return roots
    is_deep = len(layers) > len(found) or any(networks(node.args) for node in _first_outputs(roots))
    if not is_deep or sum(layer.matrix.size for layer in layers) < _FEWEST_WEIGHTS:
        return expanded(roots)
    calls: dict[tuple, dict[Expr, Neuron]] = {}
    for node in walk(roots, stop=lambda node: _neuron(node) is not None):
        if neuron := _neuron(node):
            calls.setdefault((neuron[0].op.network, neuron[0].args), {})[node] = neuron
    joined: dict[Expr, Expr] = {}
    for neurons in calls.values():
        nodes = sorted(neurons, key=lambda node: neurons[node][0].op.place)
        joined |= zip(nodes, _activated([neurons[node] for node in nodes]) or nodes, strict=True)
    return evaluate(roots, rebuilt, joined)


def _first_outputs(roots: list[Expr]) -> list[Expr]:
    """One output of each network."""
    return list({node.op.network: node for node in walk(roots) if isinstance(node.op, Output)}.values())


def _is_sum(node: Any) -> bool:
    is_output = isinstance(node, Expr) and isinstance(node.op, Output)
    return is_output and node.op.network.layers[-1].activation == "linear"


def _is_whole(nodes: Sequence[Any]) -> bool:
    """Whether these are all the outputs of a network that ends in a weighted sum, in order."""
    return bool(nodes) and _is_sum(nodes[0]) and nodes == outputs(nodes[0].op.network, nodes[0].args)


def _floats(array: np.ndarray) -> np.ndarray | None:
    """The numbers, if all are literals that floats hold exactly."""
    if array.dtype == float:
        return array
    values = []
    for item in array.flat:
        if not (isinstance(item, Expr) and item.is_number):
            return None
        top, bottom = item.value.as_integer_ratio()
        values.append(top / bottom if top.bit_length() < 1000 else 0.0)
        if values[-1].as_integer_ratio() != (top, bottom):
            return None
    return np.reshape(values, array.shape)


def _neuron(root: Expr) -> Neuron | None:
    """The root as an activation of one weighted sum."""
    seen = itertools.count()
    nodes = walk([root], lambda node: isinstance(node.op, Output) or next(seen) > _LARGEST_FORM)
    sums = [node for node in nodes if _is_sum(node)]
    literals = [node for node in nodes if _floats(np.array([node], object)) is not None]
    for kind, form, count in _FORMS if len(sums) == 1 else ():
        for constants in itertools.permutations(literals, count):
            if form(sums[0], *constants) is root:
                return sums[0], kind, tuple(float(node.value) for node in constants)
    return None


def _activated(neurons: Sequence[Any]) -> list[Any] | None:
    """The outputs of the network that ends in these neurons, if they are a whole layer of one kind."""
    if None in neurons:
        return None
    sums, kinds, constants = map(list, zip(*neurons, strict=True))
    if len(set(kinds)) > 1 or not _is_whole(sums):
        return None
    *others, last = sums[0].op.network.layers
    last = last._replace(activation=kinds[0], constants=tuple(zip(*constants, strict=True)))
    return outputs(Network([*others, last]), sums[0].args)
