"""What a network will cost a proof, as something to differentiate.

A proof replaces each activation, over the set of runs, by a low polynomial and an error. Those errors add up
in size on their way to the outputs, even where the neurons' curvatures cancel.
"""

import jax.numpy as jnp
from jax import Array, lax

from reach.expression.network import ACTIVATIONS, Network, Weights

_TINY = 1e-12


def relaxation_error(network: Network, weights: Weights, inputs: Array) -> Array:
    """The error that a line for each neuron leaves in the outputs, as a share of how much those vary.

    `inputs` is (time, run, input), and the runs at each time stand for the set.
    """
    values, slopes, errors = [inputs], [], []
    for layer, (matrix, bias) in zip(network.layers, weights, strict=True):
        total = jnp.concatenate([values[i] for i in layer.sources], axis=-1) @ matrix.T + bias
        values.append(ACTIVATIONS[layer.activation].value(jnp, total, *layer.constants).astype(total.dtype))
        across, up = (each - each.mean(axis=1, keepdims=True) for each in (total, values[-1]))
        slope = (across * up).mean(axis=1, keepdims=True) / ((across**2).mean(axis=1, keepdims=True) + _TINY)
        slopes.append(lax.stop_gradient(slope))
        errors.append(jnp.sqrt(((up - slopes[-1] * across) ** 2).mean(axis=1, keepdims=True) + _TINY))
    # Of the outputs by each layer's values, as (time, output, neuron).
    gains: list[Array | float] = [0.0] * len(weights) + [jnp.eye(network.outputs, dtype=inputs.dtype)]
    error = jnp.zeros(network.outputs, inputs.dtype)
    for i, layer in reversed(list(enumerate(network.layers))):
        if layer.activation != "linear":
            error += (jnp.abs(gains[i + 1]) * errors[i]).sum(axis=-1).mean(axis=0)
        back, first = (gains[i + 1] * slopes[i]) @ weights[i][0], 0
        for source in layer.sources:
            gains[source] += back[..., first : (first := first + network.widths[source])]
    return (error / lax.stop_gradient(values[-1].std(axis=(0, 1)) + 1e-4)).mean()


def dispersion(inputs: Array) -> Array:
    """How far the runs are apart, as a share of how far they move. It is small in a loop that contracts."""
    apart = jnp.sqrt(inputs.var(axis=1) + _TINY).mean(axis=0)
    return (apart / lax.stop_gradient(inputs.std(axis=(0, 1)) + 1e-4)).mean()
