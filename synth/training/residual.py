"""The residual network: a small perceptron that is added to the dynamics in training, and nowhere else."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

Layers = list[tuple[Any, Any]]  # weights and biases, with the candidate first


def new_layers(random: np.random.Generator, candidates: int, states: int, hidden: Sequence[int]) -> Layers:
    """Small weights, and a last layer of zeros, so that training starts from the true dynamics."""
    layers = []
    for i, (inputs, outputs) in enumerate(itertools.pairwise([states, *hidden, states])):
        size = 0.1 * (i < len(hidden)) / np.sqrt(max(inputs, 1))
        weights = size * random.standard_normal((candidates, outputs, inputs))
        layers.append((weights.astype(np.float32), np.zeros((candidates, outputs, 1), np.float32)))
    return layers


def residual_rate(layers: Layers, states: Array) -> Array:
    """For states of shape (state, run), whose runs belong to one candidate after another."""
    signal = states.reshape(len(states), len(layers[0][0]), -1).swapaxes(0, 1)
    for i, (weights, biases) in enumerate(layers):
        signal = weights @ (jnp.tanh(signal) if i else signal) + biases
    return signal.swapaxes(0, 1).reshape(states.shape).astype(states.dtype)


def squared_norm(networks: list[Layers]) -> Any:
    return sum((part**2).sum(axis=(1, 2)) for layers in networks for layer in layers for part in layer)
