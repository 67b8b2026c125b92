"""Plain interval bounds on the layers of a network. Neurons are on the last axis."""

import numpy as np

from reach.arithmetic.rounding import LIBRARY, TINY, down, quietly, roundoff, up
from reach.expression.network import ACTIVATIONS, Layer, Network

Ends = tuple[np.ndarray, np.ndarray]
_RANGES = {"tanh": (-1.0, 1.0), "sigmoid": (0.0, 1.0), "softplus": (0.0, np.inf)}


@quietly
def network_bounds(network: Network, lo: np.ndarray, hi: np.ndarray) -> Ends:
    """Bounds on the outputs over a box of inputs, which may be unbounded. They are NaN if an input is."""
    values = [(lo, hi)]
    for layer in network.layers:
        read = (np.concatenate([values[i][end] for i in layer.sources], axis=-1) for end in (0, 1))
        values.append(activation_bounds(layer, *sum_bounds(layer, *read)))
    undefined = (np.isnan(lo) | np.isnan(hi)).any(-1, keepdims=True)
    return np.where(undefined, np.nan, values[-1][0]), np.where(undefined, np.nan, values[-1][1])


def sum_bounds(layer: Layer, lo: np.ndarray, hi: np.ndarray) -> Ends:
    rising, falling = np.maximum(layer.matrix, 0).T, np.maximum(-layer.matrix, 0).T
    weights = np.concatenate([rising, falling])

    def least(ends: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """A lower bound on ends @ weights + bias, where a weight of 0 hides an infinite end."""
        infinite = ~np.isfinite(ends)
        ends = np.where(infinite, 0.0, ends)
        error = (abs(ends) @ weights + abs(bias)) * 2 * roundoff(len(weights)) + TINY
        bound = ends @ weights + bias - error
        return np.where((infinite @ (weights > 0)) | ~np.isfinite(bound), -np.inf, bound)

    return least(np.concatenate([lo, -hi], -1), layer.bias), -least(
        np.concatenate([-hi, lo], -1), -layer.bias
    )


def activation_bounds(layer: Layer, lo: np.ndarray, hi: np.ndarray) -> Ends:
    """Each activation is monotone on either side of 0."""
    kind = layer.activation
    a, b = (ACTIVATIONS[kind].value(np, z, *layer.constants) for z in (lo, hi))
    if kind in _RANGES:
        least, most = _RANGES[kind]
        return np.maximum(a - library_error(a), least), np.minimum(b + library_error(b), most)
    if kind == "leaky_relu":
        a = np.where(layer.constants[0] == 0, np.maximum(lo, 0), a)
        kink = np.where((lo < 0) & (hi > 0), 0.0, b)
        return down(np.minimum(np.minimum(a, b), kink)), up(np.maximum(a, b))
    if kind == "standardise":  # which has three roundings
        return down(down(down(a))), up(up(up(b)))
    return (down(np.minimum(a, b)), up(np.maximum(a, b))) if kind == "divide" else (a, b)


def library_error(value: np.ndarray) -> np.ndarray:
    """Covers the error of a computed tanh, sigmoid or softplus, and the rounding of adding it."""
    return 4 * LIBRARY * (1 + abs(value))
