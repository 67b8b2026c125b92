"""Train a neural network to hold a pendulum upright, with plain optax, and then prove that it does.

    python pendulum_network.py [CERTIFICATE]

The network has two hidden layers of 16 tanh units. It sets the torque ten times a second.
"""

import itertools
import sys
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import optax

import reach
import synth
from synth import certificates

PERIOD, HORIZON = Fraction(1, 10), 2
STARTS = {"angle": [-0.3, 0.3], "speed": [-0.3, 0.3]}
SPEC = {"upright": "always (abs(angle) <= 0.45)", "settles": "always[1.5,2] (abs(angle) <= 0.05)"}


def pendulum(state, torque):
    angle, speed = state
    return jnp.array([speed, 9.81 * jnp.sin(angle) - 0.1 * speed + torque])


def controller(weights, state):
    for matrix, bias in weights:
        state = jnp.tanh(matrix @ state + bias)
    return 12 * state[0]


def cost(weights, state):
    """Of one run, in Euler steps. Training may be this rough, because the proof does not rely on it."""

    def period(state, _):
        torque = controller(weights, state)
        for _ in range(5):
            state += float(PERIOD) / 5 * pendulum(state, torque)
        return state, state[0] ** 2 + 0.03 * state[1] ** 2 + 0.001 * torque**2

    return jnp.log(1e-3 + jax.lax.scan(period, state, length=int(HORIZON / PERIOD))[1].mean())


def train(steps=400, seed=0):
    random = np.random.default_rng(seed)
    sizes = itertools.pairwise([2, 16, 16, 1])
    weights = [(0.5 * random.normal(size=(n, m)) / m**0.5, np.zeros(n)) for m, n in sizes]
    optimiser = optax.chain(
        optax.clip_by_global_norm(1), optax.adam(optax.cosine_decay_schedule(0.02, steps))
    )

    @jax.jit
    def step(weights, memory, starts):
        slopes = jax.grad(lambda weights: jax.vmap(cost, (None, 0))(weights, starts).mean())(weights)
        updates, memory = optimiser.update(slopes, memory)
        return optax.apply_updates(weights, updates), memory

    memory = optimiser.init(weights)
    low, high = np.transpose(list(STARTS.values()))
    for _ in range(steps):
        weights, memory = step(weights, memory, random.uniform(low, high, (64, 2)))
    return weights


def closed_loop(weights):
    """The same two functions as a problem. `synth.solve` would train on from these weights."""
    sampled = {"inputs": list(STARTS), "outputs": ["torque"], "every": PERIOD}
    return synth.Problem(
        horizon=HORIZON,
        initial=STARTS,
        parameters={"weights": weights},
        dynamics=dict(zip(STARTS, reach.trace(pendulum, list(STARTS), "torque"), strict=True)),
        neural={"controller": sampled | {"function": lambda x, p: controller(p["weights"], x)}},
        spec=SPEC,
    )


if __name__ == "__main__":
    weights = train()
    result = synth.verify(closed_loop(weights))
    print(result)
    if len(sys.argv) > 1:
        certificates.save(result, sys.argv[1])
    sys.exit(result.verdict != "proved")
