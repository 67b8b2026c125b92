"""The matrix products of a JAX function become one network."""

from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

import reach
import synth
from reach.expression import floats
from reach.expression.layers import networks
from reach.expression.traced.elementwise import literal

ACTIVATIONS = [
    (jax.nn.relu, "relu"),
    (jnp.tanh, "tanh"),
    (jax.nn.sigmoid, "sigmoid"),
    (jax.nn.softplus, "softplus"),
    (jax.nn.leaky_relu, "leaky_relu"),
    (jax.nn.hard_tanh, "clip"),
    (lambda z: jnp.clip(z, -1, 0.5), "clip"),
]


def weights(*widths):
    random = np.random.default_rng(0)
    return [(random.normal(size=(b, a)) / a**0.5, random.normal(size=b)) for a, b in pairwise(widths)]


def perceptron(layers, activation, x):
    for i, (matrix, bias) in enumerate(layers):
        x = activation((matrix @ x if i % 2 else x @ matrix.T) + bias)
    return x


def traced(layers, activation):
    roots = list(reach.trace(perceptron, layers, activation, ["x", "y"]))
    with jax.enable_x64(True):
        expected = np.asarray(perceptron(layers, activation, np.array([0.3, -2.0])))
    assert floats.values(roots, {"x": 0.3, "y": -2.0}) == approx(expected, rel=1e-12)
    return networks(roots)


@pytest.mark.parametrize("activation, kind", ACTIVATIONS)
def test_layers_join_with_exactly_their_weights(activation, kind):
    layers = weights(2, 20, 12, 2)
    (network,) = traced(layers, activation)
    assert [layer.activation for layer in network.layers] == [kind] * 3
    assert network == network.with_weights(layers)


def test_another_activation_leaves_the_matrices_whole():
    assert [network.widths for network in traced(weights(2, 20, 12, 1), jax.nn.silu)] == [
        (2, 20),
        (20, 12),
        (12, 1),
    ]


def test_a_linear_model_and_a_tiny_network_stay_scalars():
    ((matrix, _),) = weights(20, 20)
    assert not networks(reach.trace(lambda x: matrix @ x, [f"x{i}" for i in range(20)]))
    assert not traced(weights(2, 16, 1), jnp.tanh)


def test_the_document_of_a_function_holds_its_network():
    layers = weights(2, 20, 20, 2)
    problem = synth.Problem(
        horizon=1,
        initial={"x": 1, "network_1": 0},
        dynamics=lambda t, x, p: perceptron(layers, jnp.tanh, x) - x,
    )
    copy = synth.Problem(**problem.document)
    assert list(copy.networks) == ["network_2"]
    assert copy.claims[0].ensemble.system.dynamics == problem.claims[0].ensemble.system.dynamics


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("route", ["argument", "closure", "jit"])
def test_large_matrices_make_no_literal_for_each_weight(route, dtype, monkeypatch):
    made = []
    monkeypatch.setattr("reach.expression.traced.interpreter.literal", lambda x: made.append(x) or literal(x))
    layers = [(matrix.astype(dtype), bias.astype(dtype)) for matrix, bias in weights(2, 130, 40, 8)]
    function = partial(perceptron, activation=jnp.tanh)
    if route == "closure":
        roots = reach.trace(lambda x: function(layers, x=x), ["x", "y"])
    else:
        inner = jax.jit(function) if route == "jit" else function
        roots = reach.trace(lambda w, x: inner(w, x=x), layers, ["x", "y"])
    (network,) = networks(list(roots))
    assert network == network.with_weights(layers) and len(made) < 400


def test_a_large_matrix_may_be_used_in_other_ways_too():
    ((matrix, _),) = weights(20, 20)
    roots = reach.trace(
        lambda w, x: (w.T[3, 4] * x[0], (w @ w)[1, 2] + x[0], jnp.sum(w * x[0])), matrix, ["x"]
    )
    expected = [2 * matrix[4, 3], (matrix @ matrix)[1, 2] + 2, 2 * matrix.sum()]
    assert floats.values(roots, {"x": 2.0}) == approx(expected, rel=1e-12)
