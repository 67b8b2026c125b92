"""The coordinates in which a network's weights are trained."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from reach.expression.network import Layer, Network, Weights
from reach.simulation.differentiable.model import StandIns

USUAL_WIDTH = 20  # Adam moves all weights of a neuron at once, so those of a wider layer take shorter steps
_QUIET = 0.1  # a new last layer is this much smaller than the others, so training starts near no control


class Coordinates(NamedTuple):
    """The `moves` of each layer away from its start, and the logarithms of gains on the inputs and outputs.

    The gains find the scale of a problem's units in a few steps, where the weights alone would take many.
    """

    moves: Any
    input_gain: Any
    output_gain: Any


class Origin(NamedTuple):
    """The weights at coordinates of 0, for inputs that are measured from `centre` in `units`."""

    weights: Any
    centre: Any
    units: Any


class Trainable:
    """One network of a problem. In the claims, a `placeholder` that equals no other network marks it.

    The layers of a file that only scale, shift or clip each value stay as they are: they are its
    normalisation and its limits.
    """

    def __init__(self, network: Network, is_new: bool, number: int) -> None:
        self.network, self.is_new = network, is_new
        marks = np.random.default_rng(number)
        self.placeholder = network.with_weights([(w, marks.random(len(b))) for w, b in network.weights])
        self._layers = [
            [Network([Layer(w, share * b)]) for share in (0, 1)] for w, b in self.placeholder.weights
        ]
        fixed = [not is_new and _is_diagonal(layer.matrix) for layer in network.layers]
        self._fixed = [False] * len(fixed) if all(fixed) else fixed
        self._strides = [
            0.0 if still else _stride(layer.matrix, is_new)
            for layer, still in zip(network.layers, self._fixed, strict=True)
        ]

    def start(
        self, random: np.random.Generator, inputs: np.ndarray, gains: Any = 1.0
    ) -> tuple[Origin, Coordinates]:
        """`inputs` are (sample, input) values that the network meets at first. Its outputs get `gains`."""
        network = self.network
        weights, centre, units = list(network.weights), np.zeros(network.inputs), np.ones(network.inputs)
        if self.is_new:
            kind = network.layers[0].activation
            drawn = Network.random(network.widths, kind, int(random.integers(2**32))).weights
            weights = [(matrix, random.normal(0, 0.1, len(bias))) for matrix, bias in drawn[:-1]]
            weights.append((_QUIET * drawn[-1][0], drawn[-1][1]))
            centre, units = _standardised(inputs)
        moves = jax.tree.map(np.zeros_like, weights)
        found = (
            Origin(weights, centre, units),
            Coordinates(moves, 0 * units, np.log(gains) + np.zeros(network.outputs)),
        )
        return jax.tree.map(lambda array: np.asarray(array, np.float32), found)

    def weights(self, origin: Origin, at: Coordinates, xp: Any = jnp) -> Weights:
        """The plain weights, with the gains folded into the first and last layers."""
        layers = [
            (matrix + stride * move, bias + stride * shift)
            for (matrix, bias), (move, shift), stride in zip(
                origin.weights, at.moves, self._strides, strict=True
            )
        ]
        if self.is_new:
            matrix = layers[0][0] * xp.exp(at.input_gain) / origin.units
            layers[0] = matrix, layers[0][1] - matrix @ origin.centre
            gain = xp.exp(at.output_gain)
            layers[-1] = gain[:, None] * layers[-1][0], gain * layers[-1][1]
        return layers

    def trained(self, origin: Origin, at: Coordinates) -> Network:
        """The network whose trained weights are single floats."""
        rows = zip(self.network.weights, self.weights(origin, at, np), self._fixed, strict=True)
        return self.network.with_weights([old if still else new for old, new, still in rows])

    def parts(self, weights: Weights) -> dict[Network, Weights]:
        """The weights of the placeholder, and of the single layers into which a derivative takes it apart."""
        found = {self.placeholder: weights}
        for (plain, biased), (matrix, bias) in zip(self._layers, weights, strict=True):
            found |= {plain: [(matrix, 0 * bias)], biased: [(matrix, bias)]}
        return found

    def stand_ins(self, weights: Weights) -> StandIns:
        return {part.digest: _stand_in(part, own) for part, own in self.parts(weights).items()}


def _stand_in(network: Network, weights: Weights) -> Partial:
    return Partial(partial(guarded, lambda weights, inputs: network(inputs, jnp, weights)), weights)


def guarded(function: Callable[[Any, Array], Array], weights: Any, inputs: Array) -> Array:
    """All runs share the weights, so one that fails must add nothing to their gradient."""
    usable = (jnp.abs(inputs) < 1e12).all(axis=-1, keepdims=True)
    outputs = _finite_gradient(function(weights, jnp.where(usable, inputs, 0)).astype(inputs.dtype))
    return outputs + lax.stop_gradient(jnp.where(usable, 0, jnp.nan).astype(inputs.dtype))


@jax.custom_vjp
def _finite_gradient(values: Array) -> Array:
    return values


_finite_gradient.defvjp(
    lambda values: (values, None), lambda _, seeds: (jnp.where(jnp.abs(seeds) < 1e12, seeds, 0),)
)


def _is_diagonal(matrix: np.ndarray) -> bool:
    return matrix.shape[0] == matrix.shape[1] and not (matrix - np.diag(np.diag(matrix))).any()


def _stride(matrix: np.ndarray, is_new: bool) -> float:
    """How far a layer's weights move for a unit of their coordinates."""
    size = 1.0 if is_new else float(np.sqrt((matrix**2).sum(axis=1).mean())) or 1.0
    return size * min(1.0, USUAL_WIDTH / matrix.shape[1])


def _standardised(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centres and units that bring inputs of an unusual size near 1, and leave the others alone."""
    inputs = inputs[np.isfinite(inputs).all(axis=1)]
    if not len(inputs):
        return np.zeros(inputs.shape[1]), np.ones(inputs.shape[1])
    low, centre, high = np.quantile(inputs, [0.1, 0.5, 0.9], axis=0)
    size = np.maximum((high - low) / 2, np.abs(centre) / 10)
    size = np.where(size > 0, size, 1)
    return centre, size / np.clip(size, 0.3, 1.5)
