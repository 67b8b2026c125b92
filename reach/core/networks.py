"""The image of a set P(e) + G h under a network, with one matrix product for each layer.

The inputs' errors g = G h pass through as one row each, however many generators they have. Every neuron whose
activation is not straight adds a generator. See `neurons.py`.
"""

from typing import NamedTuple

import numpy as np

from reach.arithmetic.rounding import padded, quietly, roundoff
from reach.core.activations import KINKED, SIGMOID, SOFTPLUS, TANH
from reach.core.generators import fold
from reach.core.monomials import Basis
from reach.core.neurons import NeuronWork, activate, new_neuron_work
from reach.expression.network import Layer, Network
from reach.kernels import Counts, Matrix, Vector, kernel

_SMOOTH = {"tanh": TANH, "sigmoid": SIGMOID, "softplus": SOFTPLUS}
_KEPT = 6  # new generators for each output


class PreparedLayer(NamedTuple):
    weights: Matrix  # [source, neuron]
    bias: Vector
    kind: int
    kinks: Matrix


class _Neurons(NamedTuple):
    """A layer's values. Its own generators come after its `columns`, each with a neuron and an error."""

    columns: Matrix
    radius: Vector
    curved: Counts
    errors: Vector


class Image(NamedTuple):
    """`generators` continues those of the inputs with new ones.

    `causes` is a hint, by output and variable: how much of the new generators that variable's width makes.
    """

    polynomial: Matrix
    generators: Matrix
    causes: Matrix
    work: float


def prepared(network: Network) -> list[tuple[tuple[int, ...], PreparedLayer]]:
    """Each layer with its sources."""
    return [
        (
            x.sources,
            PreparedLayer(x.matrix.T.copy(), x.bias.copy(), _SMOOTH.get(x.activation, KINKED), _kinks(x)),
        )
        for x in network.layers
    ]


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
        case "standardise":
            rows = 0, 0, 1 / np.sqrt(layer.constants[0] + layer.constants[1])
    return np.array([row + np.zeros_like(layer.bias) for row in rows])


class NetworkMap:
    """One network, with its working space."""

    def __init__(self, layers: list[tuple[tuple[int, ...], PreparedLayer]], basis: Basis) -> None:
        self.layers, self.basis, self.steps = layers, basis, []
        self.inputs, self.outputs = len(layers[0][1].weights), len(layers[-1][1].bias)
        self.start = np.eye(len(basis.even) + self.inputs, self.inputs, -len(basis.even))
        rows = len(self.start)
        for _, layer in layers:
            width = len(layer.bias)
            self.steps.append((np.empty((rows, width)), np.empty(width), new_neuron_work(basis, width)))
            rows += width
        self.sway = np.empty((rows, basis.variables))  # by generator: each variable's share of its neuron

    @quietly
    def __call__(self, polynomial: Matrix, generators: Matrix) -> Image:
        """The outputs, where the inputs are these rows. They are not finite if anything overflows."""
        terms, known, old = polynomial.shape[1], len(self.start), generators.shape[1]
        inputs = np.empty((old + 1, self.inputs))
        inputs[:old], inputs[old] = generators.T, padded(abs(generators).sum(1), old)
        self.start[:terms] = polynomial.T
        radius = (abs(polynomial).sum(1) + inputs[old]) * (2 * roundoff(self.inputs))
        values, rows, cost = [_Neurons(self.start, radius, *_STRAIGHT)], known, 2e-5
        for (sources, layer), (columns, radius, work) in zip(self.layers, self.steps, strict=True):
            read = values[-1]
            if sources != (len(values) - 1,):
                read = _joined([values[i] for i in sources], rows)
            np.matmul(read.columns, layer.weights, out=columns[: len(read.columns)])
            count = _finish_layer(self.basis, layer, read, inputs, columns[:rows], radius, work, self.sway)
            values.append(_Neurons(columns[:rows], radius, work.curved[:count], work.errors[:count]))
            cost += 1.5e-5 + count * (3e-7 + 3e-10 * terms * self.basis.degree**2)
            cost += 6e-10 * len(radius) * (rows + old + 5 * terms + read.columns.size / 15)
            rows += count
        last = _joined(values[-1:], rows)
        result, carried, new = last.columns[:terms].T, last.columns[terms:known].T, last.columns[known:].T
        sizes, spread = abs(new), abs(carried) @ inputs[old]
        causes = sizes @ self.sway[known:rows]
        box = padded(last.radius + spread * roundoff(self.inputs), self.inputs)
        if self.outputs == 1:
            new = np.reshape(padded(sizes.sum(1) + box, rows), (1, 1))
        else:
            new = fold(np.concatenate([new, np.diag(box)], axis=1), _KEPT * self.outputs)
            cost += 1e-4 + 2e-7 * rows * self.outputs
        return Image(result, np.concatenate([carried @ generators, new], axis=1), causes, cost)


_STRAIGHT = np.zeros(0, np.int64), np.zeros(0)


def _joined(layers: list[_Neurons], rows: int) -> _Neurons:
    """Layers side by side, with all their generators written out in this many rows."""
    width = sum(len(layer.radius) for layer in layers)
    columns, radius, first = np.zeros((rows, width)), np.empty(width), 0
    for part, own, curved, errors in layers:
        columns[: len(part), first : first + len(own)] = part
        columns[np.arange(len(part), len(part) + len(curved)), first + curved] = errors
        # A radius covers the rounding of a sum over its own layer, and this one is longer.
        radius[first : first + len(own)] = own * (width / len(own))
        first += len(own)
    return _Neurons(columns, radius, *_STRAIGHT)


@kernel
def _finish_layer(
    basis: Basis,
    layer: PreparedLayer,
    read: _Neurons,
    inputs: Matrix,
    columns: Matrix,
    radius: Vector,
    work: NeuronWork,
    sway: Matrix,
) -> int:
    """`activate`, once the first `columns` hold the product of those that were read with the weights."""
    width, first = len(radius), len(read.columns)
    for j in range(width):
        columns[0, j] += layer.bias[j]
        radius[j] = roundoff(0) * abs(layer.bias[j])
    for i in range(len(read.radius)):
        for j in range(width):
            radius[j] += read.radius[i] * abs(layer.weights[i, j])
    for j in range(width):
        radius[j] = padded(radius[j], len(read.radius))
    for c in range(len(read.curved)):
        error, source = read.errors[c], read.curved[c]
        for j in range(width):
            columns[first + c, j] = error * layer.weights[source, j]
    count = activate(basis, layer.kind, layer.kinks, inputs, columns, radius, work)
    for c in range(count):
        share = work.reach[work.curved[c]] / (work.reach[work.curved[c]] + work.rest[work.curved[c]])
        for variable in range(basis.variables):
            sway[len(columns) + c, variable] = share * abs(work.powers[0, 1 + variable, c])
    return count
