"""Networks in expressions: a node for each output, never one for each weight."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from reach.errors import InputError
from reach.expression.domains import summed, tidy
from reach.expression.network import Layer, Network, Output
from reach.expression.tree import ZERO, Expr, apply, evaluate, expression, name, number, substitute, walk

_SUM = name("z")


def outputs(network: Network, inputs: Iterable[Any]) -> list[Expr]:
    """The network applied to expressions."""
    args = tuple(map(expression, inputs))
    if len(args) != network.inputs:
        raise InputError(f"The network takes {network.inputs} inputs, but is given {len(args)}.")
    return [Expr(Output(network, i), args) for i in range(network.outputs)]


def networks(roots: Iterable[Expr]) -> list[Network]:
    """The networks that occur, in order of first use."""
    return list(dict.fromkeys(node.op.network for node in walk(roots) if isinstance(node.op, Output)))


def calls(roots: Iterable[Expr]) -> dict[tuple[Network, tuple[Expr, ...]], list[Any]]:
    """For each network and its inputs, the nodes of the outputs that are used. Inner calls come first."""
    found: dict[tuple[Network, tuple[Expr, ...]], list[Any]] = {}
    for node in walk(roots):
        if isinstance(node.op, Output):
            found.setdefault((node.op.network, node.args), []).append(node)
    return found


def with_networks(roots: Iterable[Expr], replacements: Mapping[Network, Network]) -> list[Expr]:
    """The expressions with other networks in place of some."""

    def visit(node: Expr, *args: Expr) -> Expr:
        if isinstance(node.op, Output) and node.op.network in replacements:
            return Expr(Output(replacements[node.op.network], node.op.place), args)
        return Expr(node.op, args, node.value)

    return evaluate(roots, visit)


def expanded(roots: Iterable[Expr]) -> list[Expr]:
    """The expressions with a term for each weight, for those who cannot take a network."""
    done: dict[tuple[Network, tuple[Expr, ...]], list[Expr]] = {}

    def visit(node: Expr, *args: Expr) -> Expr:
        if not isinstance(node.op, Output):
            return Expr(node.op, args, node.value)
        if (call := (node.op.network, args)) not in done:
            values = [list(args)]
            for layer in node.op.network.layers:
                read = [x for i in layer.sources for x in values[i]]
                terms = (
                    [tidy("mul", number(w), x) for w, x in zip(row, read, strict=True)]
                    for row in layer.matrix
                )
                sums = (tidy("add", summed(row), number(b)) for row, b in zip(terms, layer.bias, strict=True))
                values.append([activated(layer, i, z) for i, z in enumerate(sums)])
            done[call] = values[-1]
        return done[call][node.op.place]

    return evaluate(roots, visit)


def activated(layer: Layer, neuron: int, z: Expr = _SUM) -> Expr:
    """One neuron's activation of its weighted sum z, exactly, in the primitives of the tree."""
    constants = [float(values[neuron]) for values in layer.constants]
    match layer.activation:
        case "relu":
            return apply("max", z, ZERO)
        case "leaky_relu":
            return constants[0] * z + (1 - expression(constants[0])) * apply("max", z, ZERO)
        case "clip":
            for op, bound in zip(("max", "min"), constants, strict=True):
                z = apply(op, z, bound) if math.isfinite(bound) else z
        case "tanh":
            return apply("tanh", z)
        case "sigmoid":
            return (1 + apply("tanh", z / 2)) / 2
        case "softplus":
            return apply("log", 1 + apply("exp", z))
        case "divide":
            return z / constants[0]
        case "standardise":
            return z / apply("sqrt", number(constants[0]) + number(constants[1]))
    return z


def activated_in_floats(layer: Layer, neuron: int) -> Expr:
    """`activated`, written so that it cannot overflow."""
    if layer.activation == "softplus":
        return apply("max", _SUM, ZERO) + apply("log", 1 + apply("exp", -abs(_SUM)))
    return activated(layer, neuron)


def output_rates(
    network: Network, inputs: Sequence[Expr], rates: Sequence[Expr], derivative: Callable[..., list[Expr]]
) -> list[Expr]:
    """The chain rule, layer by layer. Each matrix stays whole, as a network of one linear layer."""
    values, slopes = [list(inputs)], [list(rates)]
    for layer in network.layers:
        read, moving = ([x for i in layer.sources for x in table[i]] for table in (values, slopes))
        sums = outputs(Network([Layer(layer.matrix, layer.bias)]), read)
        changes = outputs(Network([Layer(layer.matrix, np.zeros_like(layer.bias))]), moving)
        values.append([activated(layer, i, z) for i, z in enumerate(sums)])
        slopes.append([])
        for i, (z, dz) in enumerate(zip(sums, changes, strict=True)):
            pattern = derivative([activated(layer, i)], {"z": name("dz")})
            slopes[-1] += substitute(pattern, {"z": z, "dz": dz})
    return slopes[-1]
