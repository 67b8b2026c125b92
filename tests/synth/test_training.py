from dataclasses import replace
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pytest

from reach.model.system import Range
from reach.runtime import compiled
from synth.training import DEFAULT, NETWORK_PAPER, SYNTHESIS_PAPER, ParameterSpace, Schedule, Trainer
from synth.training.losses import Hyperparameters, loss
from synth.training.memory import Adversaries, Buffer

RANGES = {"a": Range(Fraction(1, 100), Fraction(100)), "b": Range(Fraction(-3), Fraction(3))}


def trained(score, settings, schedule, coordinates=1, fixed=None, count=20):
    random, space = np.random.default_rng(0), ParameterSpace(RANGES, settings.scale)
    trainer = Trainer(score, space, lambda random, count, _: random.random((count, coordinates)), 2, settings)
    population, curves = trainer.train(
        trainer.start(space.draw(random, count), random, fixed), random, schedule
    )
    return space.values(population.measured), population, curves


def test_candidates_find_their_own_best_worst_case_whatever_fails_beside_them():
    def score(values, fixed, runs):
        a, b, run = values[..., 0], values[..., 1], runs[..., 0]
        return jnp.stack([2 - abs(a - fixed[:, None] - run), 2 - abs(b + 2 * run) / 2], axis=-1)

    targets = np.linspace(1, 5, 20)
    targets[3] = np.nan
    values, population, _ = trained(score, DEFAULT, Schedule(250, (0.08, 0.0005), (0.2, 0.02)), fixed=targets)
    sound = np.arange(20) != 3
    np.testing.assert_allclose(values[sound, 0], targets[sound] + 0.5, rtol=0.02)
    np.testing.assert_allclose(values[sound, 1], -1, atol=0.08)
    np.testing.assert_allclose(population.margin, np.where(sound, 1.5, -np.inf), atol=0.08)
    assert np.isfinite(population.learned.position).all()


def test_converged_candidates_stop():
    def score(values, fixed, runs):
        return jnp.stack([values[..., 1], 1 + 0 * values[..., 0]], axis=-1)

    _, population, curves = trained(score, NETWORK_PAPER, Schedule(1000, (0.1, 0.1)), coordinates=0)
    assert population.stopped.all() and len(curves.loss) < 100
    np.testing.assert_allclose(population.margin, 1)


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("relu", 1),
        ("leakyrelu", (2 - 0.05 * 1) / 2),
        ("slackrelu", 2.5 / 2 - 0.05 * 0.5),
        ("robustness", 0.5),
        ("adaptive", (2 - 4 - np.log(3)) / 2),
    ],
)
def test_losses_follow_their_definitions(name, wanted):
    settings, hyper = replace(DEFAULT, loss=name), Hyperparameters(0.1, 0.1, 0.1, np.ones(2), 1.0)
    found = compiled(lambda margins: loss(settings, margins, None, jnp.array([0.5]), hyper))(
        np.array([[[-2, 5], [3, 1.0]]])
    )
    assert found == pytest.approx([wanted])


def test_the_buffer_keeps_each_candidates_latest_counterexamples():
    settings, random = replace(SYNTHESIS_PAPER, capacity=3, runs=1, replayed=40), np.random.default_rng(0)

    def draw(candidates, runs):
        return np.zeros((candidates, runs, 1))

    runs, levels = np.arange(1.0, 11).reshape(2, 5, 1), np.array([[-1, -1, 1, -1, np.nan], [1, 1, 1, -1, 1]])
    batch = Buffer.new(draw, 2, settings).after(runs, levels, runs, random).batch(draw, random, settings)
    assert [set(row[1:, 0]) for row in batch] == [{2, 4, 5}, {9}]


def test_a_run_from_a_proof_is_never_moved_or_replaced():
    random = np.random.default_rng(0)

    def draw(candidates, runs):
        return random.random((candidates, runs, 1))

    memory = Adversaries.new(draw, 1, DEFAULT).including(np.array([[[0.3137]]]), lasting=True)
    for _ in range(100):
        runs = memory.batch(draw, random, DEFAULT)
        memory = memory.after(runs, -runs[..., 0], np.ones_like(runs), random)
    assert 0.3137 in memory.points and memory.points.max() == 1


@pytest.mark.parametrize("scale", ["unit", "log", "linear"])
def test_coordinates_cover_every_kind_of_range(scale):
    ends = [("1e-6", "1e3"), ("0", "5"), ("-2", "7"), ("-9", "-1/3"), ("4", "4"), ("0", "0")]
    space = ParameterSpace({str(i): Range(*map(Fraction, pair)) for i, pair in enumerate(ends)}, scale)
    assert list(space.exact(space.low).values()) == [Fraction(lo) for lo, _ in ends]
    assert list(space.exact(space.high).values()) == [Fraction(hi) for _, hi in ends]
    positions = space.draw(np.random.default_rng(0), 60, sobol=True)
    values = space.values(positions)
    np.testing.assert_allclose(space.values(space.positions(values)), values)
    assert (np.mean(values[:, 0] < 1) > 0.6) == (scale != "linear")
