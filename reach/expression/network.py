"""Feed-forward networks: dense layers with exact weights, which mean real arithmetic on those weights."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from reach.errors import InputError, suggestion

Weights = Sequence[tuple[Any, Any]]  # the matrix and bias of each layer, as NumPy or JAX arrays


class Activation(NamedTuple):
    """`value` takes NumPy or `jax.numpy`, the weighted sum, and that many `constants`."""

    value: Callable[..., Any]
    constants: int = 0


ACTIVATIONS = {
    "linear": Activation(lambda xp, z: z),
    "relu": Activation(lambda xp, z: xp.maximum(z, 0)),
    "leaky_relu": Activation(lambda xp, z, slope: xp.where(z >= 0, z, slope * z), 1),
    "clip": Activation(lambda xp, z, low, high: xp.minimum(xp.maximum(z, low), high), 2),
    "tanh": Activation(lambda xp, z: xp.tanh(z)),
    "sigmoid": Activation(lambda xp, z: 0.5 + 0.5 * xp.tanh(0.5 * z)),
    "softplus": Activation(lambda xp, z: xp.logaddexp(z, 0)),
    # A reciprocal is rarely a float, so it cannot join the weights.
    "divide": Activation(lambda xp, z, divisor: z / divisor, 1),
    "standardise": Activation(lambda xp, z, variance, epsilon: z / xp.sqrt(variance + epsilon), 2),
}
TRAINABLE = ("tanh", "relu", "sigmoid", "softplus", "leaky_relu")
_USUAL_LEAK = float(np.float32(0.01))


class Layer(NamedTuple):
    """One layer of a network: activation(matrix @ x + bias, *constants).

    Attributes:
        matrix: One row for each neuron.
        bias: One number for each neuron.
        activation: "linear", "relu", "leaky_relu", "clip", "tanh", "sigmoid" or "softplus".
        constants: The slope of "leaky_relu", or the bounds of "clip", which may be infinite. Each is one
            number, or one for each neuron.
        sources: What x joins: 0 is the network's input, and i the i-th layer. By default the one before.

    Examples:
        >>> saturation = reach.Layer([[2.0]], [0], "clip", (-1, 1))
        >>> reach.Network([saturation])([0.75]).tolist()
        [1.0]
    """

    matrix: Any
    bias: Any
    activation: str = "linear"
    constants: tuple[Any, ...] = ()
    sources: tuple[int, ...] = ()


class Network:
    """An immutable neural network. Calling it gives its outputs in floats, for inputs along the last axis.

    Args:
        layers: In order. The last one's values are the outputs.

    Attributes:
        widths: The number of inputs, and then that of each layer's neurons.
        weights: Each layer's (matrix, bias).

    Methods:
        random: A start for training, with a linear output. `widths` includes the inputs and outputs.
        with_weights: A copy with another (matrix, bias) for each layer.

    Examples:
        >>> hidden = reach.Layer([[1.0], [-1.0]], [0, 0], "relu")
        >>> magnitude = reach.Network([hidden, reach.Layer([[1.0, 1.0]], [0])])
        >>> magnitude.widths, magnitude([-3.0]).tolist()
        ((1, 2, 1), [3.0])
    """

    def __init__(self, layers: Iterable[Layer]) -> None:
        self.layers = tuple(_frozen(Layer(*layer), i) for i, layer in enumerate(layers))
        if not self.layers:
            raise InputError("A network needs at least one layer.")
        self.widths = (self.layers[0].matrix.shape[1], *(len(layer.bias) for layer in self.layers))
        self.inputs, self.outputs = self.widths[0], self.widths[-1]
        digest = hashlib.sha256()
        for i, layer in enumerate(self.layers):
            given = sum(self.widths[j] for j in layer.sources)
            if given != layer.matrix.shape[1]:
                raise InputError(f"Layer {i + 1} takes {layer.matrix.shape[1]} values, but is given {given}.")
            digest.update(repr((layer.matrix.shape, layer.activation, layer.sources)).encode())
            for array in layer.matrix, layer.bias, *layer.constants:
                digest.update(array.data)
        self.digest = digest.hexdigest()

    @classmethod
    def random(cls, widths: Sequence[int], activation: str, seed: int = 0) -> Network:
        """A start for training, with a linear output. `widths` includes the inputs and outputs."""
        generator, layers = np.random.default_rng(seed), []
        constants = (_USUAL_LEAK,) * ACTIVATIONS[activation].constants
        for before, after in itertools.pairwise(widths):
            matrix = generator.normal(0, (2 / (before + after)) ** 0.5, (after, before))
            layers.append(Layer(matrix.astype(np.float32), np.zeros(after), activation, constants))
        return cls([*layers[:-1], Layer(*layers[-1][:2])])

    @property
    def weights(self) -> Weights:
        return [(layer.matrix, layer.bias) for layer in self.layers]

    def with_weights(self, weights: Weights) -> Network:
        pairs = zip(self.layers, weights, strict=True)
        return Network(layer._replace(matrix=matrix, bias=bias) for layer, (matrix, bias) in pairs)

    def __call__(self, x: Any, xp: Any = np, weights: Weights | None = None) -> Any:
        """The outputs in floats, for inputs along the last axis. `weights` stand in for its own."""
        values = [xp.asarray(x)]
        for layer, (matrix, bias) in zip(self.layers, weights or self.weights, strict=True):
            read = [values[i] for i in layer.sources]
            total = (read[0] if len(read) == 1 else xp.concatenate(read, axis=-1)) @ matrix.T + bias
            values.append(ACTIVATIONS[layer.activation].value(xp, total, *layer.constants))
        return values[-1]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Network) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __reduce__(self) -> tuple:
        return Network, (self.layers,)

    def __repr__(self) -> str:
        return f"<Network {'-'.join(map(str, self.widths))}>"


def _frozen(layer: Layer, place: int) -> Layer:
    """The layer with its own read-only arrays of doubles, once they are checked."""
    title, kind = f"Layer {place + 1}", layer.activation
    if kind not in ACTIVATIONS:
        raise InputError(f"There is no activation '{kind}'.{suggestion(kind, ACTIVATIONS)}")
    # Adding 0 copies, and gives -0 the digest of 0.
    matrix, bias = (np.ascontiguousarray(x, float) + 0.0 for x in (layer.matrix, layer.bias))
    if matrix.ndim != 2 or not matrix.size or bias.shape != matrix.shape[:1]:
        raise InputError(f"{title} needs a matrix, and one bias for each of its rows.")
    sources = tuple(map(int, layer.sources)) or (place,)
    if len(layer.constants) != ACTIVATIONS[kind].constants or not 0 <= min(sources) <= max(sources) <= place:
        raise InputError(f"{title} has the wrong number of constants, or reads a later layer.")
    constants = tuple(np.asarray(x, float) + np.zeros_like(bias) for x in layer.constants)
    finite = constants
    if kind == "clip":
        low, high = constants
        constants = np.minimum(low, high), high
        finite = np.maximum(constants[0], 0), np.minimum(high, 0)
    if not all(np.isfinite(x).all() for x in (matrix, bias, *finite)):
        raise InputError(f"{title} has a weight that is not finite.")
    if kind == "divide" and not constants[0].all():
        raise InputError(f"{title} divides by 0.")
    if kind == "standardise":
        variance, epsilon = constants
        if not ((variance + epsilon > 0) & (epsilon == np.float32(epsilon[0]))).all():
            raise InputError(f"{title} needs variances above -epsilon, and one single float as epsilon.")
    for array in matrix, bias, *constants:
        array.flags.writeable = False
    return Layer(matrix, bias, kind, constants, sources)


class Output(str):
    """The operation of a node that is one output of a network, whose inputs are the operands.

    As the node's `op` it survives every rewriting of operands, and its text tells networks apart.
    """

    network: Network
    place: int

    def __new__(cls, network: Network, place: int) -> Output:
        self = super().__new__(cls, f"output {place} of {network.digest}")
        self.network, self.place = network, place
        return self

    def __reduce__(self) -> tuple:
        return Output, (self.network, self.place)
