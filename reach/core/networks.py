"""The image of a set P(e) + G h under a network, with one matrix product for each layer.

The inputs' errors g = G h pass through as one row each, however many generators they have. Every neuron whose
activation is not straight adds a generator. See `neurons.py`.
"""

from typing import NamedTuple

import numpy as np

from reach.arithmetic.rounding import TINY, padded, quietly, roundoff
from reach.core.activations import KINKED, SIGMOID, SOFTPLUS, TANH
from reach.core.generators import fold
from reach.core.monomials import Basis
from reach.core.neurons import activate, new_neuron_work
from reach.expression.network import Layer, Network
from reach.kernels import Matrix, Vector

_SMOOTH = {"tanh": TANH, "sigmoid": SIGMOID, "softplus": SOFTPLUS}
_KEPT = 6  # new generators for each output


class PreparedLayer(NamedTuple):
    blocks: list[tuple[int, Matrix, Matrix]]  # each source, its weights by [source, neuron], and their sizes
    bias: Vector
    slack: Vector  # the bias's share of the rounding
    kind: int
    kinks: Matrix


class _Neurons(NamedTuple):
    """A layer's values. Its own generators are numbered from `first`, each with a neuron and an error."""

    columns: Matrix
    radius: Vector
    first: int
    curved: np.ndarray
    errors: Vector


class Image(NamedTuple):
    """`generators` continues those of the inputs with new ones.

    `blame` is a hint: how much of the new generators each variable causes, over the outputs' width.
    """

    polynomial: Matrix
    generators: Matrix
    blame: Vector
    work: float


def prepared(network: Network) -> list[PreparedLayer]:
    layers = []
    for layer in network.layers:
        parts = np.split(layer.matrix.T, np.cumsum([network.widths[i] for i in layer.sources])[:-1])
        # The sizes allow for their own rounding, and for more sources than a radius does.
        widened = (1 + roundoff(layer.matrix.shape[1] + len(parts))) * max(1, len(parts) / 32)
        blocks = [(i, part.copy(), abs(part) * widened) for i, part in zip(layer.sources, parts, strict=True)]
        slack = abs(layer.bias) * roundoff(len(parts)) + TINY
        layers.append(
            PreparedLayer(blocks, layer.bias, slack, _SMOOTH.get(layer.activation, KINKED), _kinks(layer))
        )
    return layers


def _kinks(layer: Layer) -> Matrix:
    """The rows low, high and leak of an activation that is piecewise straight."""
    rows: tuple = -np.inf, np.inf, 0
    match layer.activation:
        case "relu":
            rows = 0, np.inf, 0
        case "leaky_relu":
            rows = 0, np.inf, *layer.constants
        case "clip":
            rows = *layer.constants, 0
        case "divide":
            rows = 0, 0, 1 / layer.constants[0]
    return np.array([row + np.zeros_like(layer.bias) for row in rows])


class NetworkMap:
    """One network, with its working space."""

    def __init__(self, layers: list[PreparedLayer], basis: Basis) -> None:
        self.layers, self.basis = layers, basis
        self.work = [new_neuron_work(basis, len(layer.bias)) for layer in layers]

    @quietly
    def __call__(self, polynomial: Matrix, generators: Matrix) -> Image:
        """The outputs, where the inputs are these rows. They are not finite if anything overflows."""
        (count, terms), basis = polynomial.shape, self.basis
        spread = padded(abs(generators).sum(1), generators.shape[1])
        inputs = np.ascontiguousarray(np.concatenate([generators.T, spread[None]]))
        radius = (abs(polynomial).sum(1) + spread) * 2 * roundoff(count + 64)
        first, sways, products = terms + count, [], 0.0
        values = [_Neurons(np.concatenate([polynomial.T, np.eye(count)]), radius, first, _NONE, _NO_ERRORS)]
        for layer, work in zip(self.layers, self.work, strict=True):
            columns, radius = _weighted(layer, values)
            sway, errors = abs(columns[1 : 1 + basis.variables]), np.empty(len(radius))
            curved = work.curved[
                : activate(basis, layer.kind, layer.kinks, inputs, columns, radius, errors, work)
            ]
            values.append(_Neurons(columns, radius, first, curved, errors[: len(curved)]))
            sways.append(sway[:, curved] / work.reach[curved])
            first += len(curved)
            products += 3e-5 + 4e-7 * len(curved) + 1e-9 * columns.size * (1 + len(layer.blocks[0][1]) / 30)
        last = values[-1]
        outputs = len(last.radius)
        new = np.zeros((outputs, first - terms - count))
        new[:, : len(last.columns) - terms - count] = last.columns[terms + count :].T
        new[last.curved, last.first - terms - count + np.arange(len(last.curved))] = last.errors
        result, carried = last.columns[:terms].T, last.columns[terms : terms + count].T
        width = abs(result[:, 1:]).sum(1) + abs(carried) @ spread + abs(new).sum(1) + TINY
        blame = np.concatenate(sways, axis=1) @ (abs(new).T @ (1 / width))
        box = padded(last.radius + abs(carried) @ spread * roundoff(count), count)
        if outputs == 1:
            new = padded(abs(new).sum(1) + box, new.size)[:, None]
        else:
            new = fold(np.concatenate([new, np.diag(box)], axis=1), _KEPT * outputs)
        return Image(result, np.concatenate([carried @ generators, new], axis=1), blame, products)


_NONE, _NO_ERRORS = np.zeros(0, np.int64), np.zeros(0)


def _weighted(layer: PreparedLayer, values: list[_Neurons]) -> tuple[Matrix, Vector]:
    """The weighted sums. Each source's radius already covers its share of their rounding."""
    parts, radius = [], layer.slack
    for source, weights, sizes in layer.blocks:
        read = values[source]
        part, known = np.empty((read.first + len(read.curved), len(radius))), len(read.columns)
        np.matmul(read.columns, weights, out=part[:known])
        part[known : read.first] = 0
        np.multiply(weights[read.curved], read.errors[:, None], out=part[read.first :])
        parts.append(part)
        radius = radius + read.radius @ sizes
    total = max(parts, key=len)
    for part in parts:
        if part is not total:
            total[: len(part)] += part
    total[0] += layer.bias
    return total, radius
