"""No output of a network lies outside its enclosure, and enclosures are narrow."""

import pickle
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from pytest import approx

from reach.arithmetic.layers import network_bounds
from reach.core import monomials
from reach.core.networks import NetworkMap, prepared
from reach.expression import ONE, derivative, floats, name, substitute
from reach.expression.layers import networks, outputs, with_networks
from reach.expression.network import ACTIVATIONS, Layer, Network

EXACT = {
    "linear": lambda z: z,
    "relu": lambda z: max(z, 0),
    "leaky_relu": lambda z, slope: z if z >= 0 else slope * z,
    "clip": lambda z, low, high: min(max(z, low), high),
    "tanh": mpmath.tanh,
    "sigmoid": lambda z: 1 / (1 + mpmath.exp(-z)),
    "softplus": lambda z: max(z, 0) + mpmath.log1p(mpmath.exp(-abs(z))),
    "divide": lambda z, divisor: z / divisor,
    "standardise": lambda z, variance, epsilon: z / mpmath.sqrt(mpmath.mpf(variance) + epsilon),
}
precisely = np.frompyfunc(mpmath.mpf, 1, 1)


@pytest.fixture(autouse=True)
def many_digits():
    with mpmath.workdps(60):
        yield


def exact(network, x):
    values = [x]
    for layer in network.layers:
        sums = precisely(layer.matrix) @ np.concatenate([values[i] for i in layer.sources]) + layer.bias
        values.append(np.array(list(map(EXACT[layer.activation], sums, *layer.constants)), object))
    return values[-1]


def random_network(random, inputs, kinds=tuple(ACTIVATIONS), depth=None, widest=6):
    widths, layers = [inputs], []
    for i in range(depth or random.integers(1, 4)):
        kind, width = random.choice(kinds), random.integers(1, widest + 1)
        sources = [j for j in range(i) if random.random() < 0.3] + [i] * (not i or random.random() < 0.9) or [
            0
        ]
        matrix = random.normal(size=(width, sum(widths[j] for j in sources))) * random.choice([0.3, 1, 5])
        constants = tuple(random.normal(size=(ACTIVATIONS[kind].constants, width)))
        constants = (abs(constants[0]), 2.0**-10) if kind == "standardise" else constants
        bias = random.normal(size=width) * random.choice([0, 1, 30], p=[0.3, 0.6, 0.1])
        layers.append(Layer(matrix * (random.random(matrix.shape) < 0.9), bias, kind, constants, sources))
        widths.append(width)
    return Network(layers)


def image_of(network, polynomial, generators, variables, degree):
    return NetworkMap(prepared(network), monomials.basis(variables, degree))(polynomial, generators)


def points(random, count):
    return precisely(random.choice([-1, 1], count) if random.random() < 0.5 else random.uniform(-1, 1, count))


@pytest.mark.parametrize("seed", range(2))
def test_no_output_lies_outside_the_image_of_a_set(seed):
    """Each point must be explained by its own variables and errors, with only the new generators free."""
    random = np.random.default_rng(seed)
    for _ in range(100):
        inputs, variables, degree, errors = random.integers([1, 0, 1, 0], [4, 4, 9, 4]).tolist()
        exponents = monomials.exponents(variables, degree if variables else 0).astype(int)
        network, width = (
            random_network(random, inputs),
            random.choice([0, 1e-14, 1e-5, 0.03, 0.3, 1, 10, 1e6]),
        )
        sizes = width * random.choice([0.01, 0.3]) ** np.maximum(exponents.sum(1) - 1, 0)
        sizes[0] = random.choice([0, 1, 1])
        polynomial = random.normal(size=(inputs, len(sizes))) * sizes
        generators = random.normal(size=(inputs, errors)) * width * random.choice([0.001, 0.1, 1])
        image = image_of(network, polynomial, generators, variables, degree)
        assert np.isfinite(image.generators).all()
        directions = precisely(
            np.concatenate([np.eye(network.outputs), random.normal(size=(3, network.outputs))])
        )
        allowed = abs(directions @ image.generators[:, errors:]).sum(1)
        for _ in range(8):
            terms, h = (points(random, variables) ** exponents).prod(1), points(random, errors)
            value = exact(network, precisely(polynomial) @ terms + precisely(generators) @ h)
            known = precisely(image.polynomial) @ terms + precisely(image.generators[:, :errors]) @ h
            assert (abs(directions @ (value - known)) <= allowed).all()


@pytest.mark.parametrize("kind", ["relu", "leaky_relu", "clip", "tanh", "sigmoid", "softplus"])
def test_one_neuron_is_enclosed_over_every_range(kind):
    network = Network([Layer([[1.0]], [0], kind, (-0.3, 0.8)[: ACTIVATIONS[kind].constants])])
    e, h = np.linspace(-1, 1, 201)[:, None], np.linspace(-1, 1, 5)
    for degree in 1, 2, 4, 6:
        for middle in -12, -2, -0.6, 0, 0.1, 1, 4:
            for radius in 0.01, 0.4, 1, 1.7, 2.5, 4, 9, 40:
                for share in 0, 0.05, 1:
                    line = np.append([middle, radius * (1 - share)], np.zeros(degree - 1))
                    image = image_of(network, line[None], np.array([[radius * share]]), 1, degree)
                    known = np.polyval(image.polynomial[0, ::-1], e) + image.generators[0, 0] * h
                    value = network((middle + line[1] * e + radius * share * h)[..., None])[..., 0]
                    assert abs(value - known).max() <= image.generators[0, 1] + 1e-14


@pytest.mark.parametrize(
    "kind, degree, error",
    [("relu", 1, 0.1251), ("relu", 2, 0.04), ("tanh", 1, 0.01), ("tanh", 4, 3e-4), ("softplus", 4, 2e-7)],
)
def test_an_activation_adds_little_more_than_the_best_polynomial_would(kind, degree, error):
    line = np.append([0, 0.5], np.zeros(degree - 1))[None]
    image = image_of(Network([Layer([[1.0]], [0], kind)]), line, np.zeros((1, 0)), 1, degree)
    assert error / 3 < image.generators[0, 0] < error


def test_a_deep_network_keeps_what_plain_intervals_lose():
    network = Network.random([3, 100, 100, 100, 100, 1], "tanh")
    polynomial = np.zeros((3, 20))
    polynomial[:, 0], polynomial[:, 1:4] = 0.3, 0.1 * np.eye(3)
    image = image_of(network, polynomial, np.zeros((3, 0)), 3, 3)
    sampled = np.ptp(network(np.random.default_rng(0).choice([0.2, 0.4], (64, 3))))
    assert 2 * (abs(image.polynomial[0, 1:]).sum() + abs(image.generators).sum()) < 1.05 * sampled
    assert np.ptp(network_bounds(network, np.full(3, 0.2), np.full(3, 0.4))) > 50 * sampled


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e308])
@pytest.mark.parametrize("kind", ["relu", "tanh"])
def test_what_is_not_finite_gives_no_finite_image(kind, value):
    network = Network([Layer([[-4.0]], [0], kind), Layer([[1.0]], [0])])
    image = image_of(network, np.array([[value, 0.1]]), np.zeros((1, 1)), 1, 1)
    assert not np.isfinite(image.generators).all()


def test_plain_bounds_hold_every_output_of_boxes_that_may_be_unbounded():
    random = np.random.default_rng(0)
    for _ in range(200):
        network = random_network(random, 2)
        lo, hi = np.sort(random.normal(size=(2, 2)) * random.choice([1e-9, 1, 100]), axis=0)
        least, most = network_bounds(
            network, *np.where(random.random((2, 2)) < 0.2, [[-np.inf], [np.inf]], [lo, hi])
        )
        for x in lo, hi, np.clip(0, lo, hi), random.uniform(lo, hi):
            value = exact(network, precisely(x))
            assert (least <= value).all() and (value <= most).all()
    assert np.isnan(network_bounds(network, np.array([0, np.nan]), np.array([1, np.nan]))).all()


def test_nodes_are_shared_and_survive_rewriting():
    network, other = (Network.random([2, 5, 2], "relu", seed) for seed in (0, 1))
    nodes = outputs(network, ["x", "y"])
    assert pickle.loads(pickle.dumps(nodes)) == nodes == outputs(Network(network.layers), ["x", "y"])
    assert len({*nodes, *outputs(other, ["x", "y"])}) == 4
    assert substitute(nodes, {"y": ONE}) == outputs(network, ["x", Fraction(1)])
    assert networks(with_networks(nodes, {network: other})) == [other]
    values = floats.values(nodes, {"x": 0.5, "y": np.array([2.0]), network.digest: other})
    assert np.ravel(values) == approx(other(np.array([0.5, 2])))


def test_the_derivative_is_the_slope():
    random = np.random.default_rng(0)
    for _ in range(30):
        network, (x, y) = random_network(random, 2), random.normal(size=2)
        rates = derivative(outputs(network, ["x*y", "y"]), {"x": ONE, "y": name("x")})
        step = mpmath.mpf(10) ** -25
        before, after = (
            exact(network, np.array([(x + h) * (y + h * x), y + h * x])) for h in (0 * step, step)
        )
        expected = ((after - before) / step).astype(float)
        assert floats.values(rates, {"x": x, "y": y}) == approx(expected, rel=1e-7, abs=1e-9)
