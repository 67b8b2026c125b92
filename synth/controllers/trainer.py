"""Gradient descent on one candidate: its networks and ordinary parameters, against adversarial runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from reach.deadline import Deadline
from reach.runtime import compiled
from reach.simulation.grid import Grid
from synth.controllers.arrays import TrainableArrays
from synth.controllers.relaxation import dispersion, relaxation_error
from synth.controllers.scoring import Conditions, NetworkObjective
from synth.controllers.weights import Trainable
from synth.loading import Problem
from synth.solving.objective import Measured, Objective
from synth.training import DEFAULT, Curves, ParameterSpace, Schedule, Settings
from synth.training.losses import Hyperparameters, loss, normalised
from synth.training.memory import Adversaries

ADVERSARIES, FRESH = 16, 16  # runs in a batch
_GROWTH = 0.01  # of the simulated share of the horizon, in an epoch in which no run fails
_SETTLING = 10  # last epochs of a stage, whose mean loss ranks a candidate


class Candidate(NamedTuple):
    """`learned` is the position of the ordinary parameters, and the coordinates of the networks and arrays.

    Runs are simulated for a `share` of the horizon, and `pace` multiplies the learning rate. `margins` and
    `runs` are those of the last batch, and `merit` is minus the recent loss.
    """

    number: Any
    origins: Any
    learned: Any
    optimizer: Any
    memory: Adversaries
    share: Any
    pace: Any
    runs: Any
    margins: Any
    merit: Any


class Accurate(NamedTuple):
    objective: Objective
    measured: Measured


class Model:
    """A problem with its networks opened for training."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.space = problem, ParameterSpace(problem.parameters)
        networks, sections = problem.networks, problem.sections.get("neural", {})
        self.networks = {
            key: Trainable(networks[key], "network" not in sections[key], i)
            for i, key in enumerate(problem.trained_networks)
        }
        marked = {key: each.placeholder for key, each in self.networks.items()}
        opened, functions = problem.with_placeholders()
        self.arrays = TrainableArrays(problem.arrays, functions)
        self.objective = NetworkObjective(opened.with_networks(marked))

    def of(self, candidate: Candidate) -> tuple[Problem, dict[str, Fraction]]:
        """The problem with a candidate's weights, and its ordinary parameters."""
        position, coordinates, moves = candidate.learned
        trained = {
            key: each.trained(candidate.origins[key], coordinates[key]) for key, each in self.networks.items()
        }
        problem, arrays = self.problem.with_networks(trained), self.arrays.trained(moves)
        return problem.changed(parameters=arrays) if arrays else problem, self.space.exact(
            position.astype(float)
        )

    def measure(self, problem: Problem, parameters: dict[str, Fraction], runs: np.ndarray) -> Accurate:
        """Simulate what `of` gives accurately, on (run, coordinate) points."""
        objective, values = Objective(problem), np.array([list(parameters.values())], float)
        return Accurate(
            objective, objective.measure(values, objective.points_from(self.objective, runs)[None])
        )


class Trainer:
    """One compiled step, for these grids. Candidates train in threads of their own."""

    def __init__(self, model: Model, grids: Sequence[Grid]) -> None:
        self.model, self.grids = model, grids
        self._dtype = np.float64 if any(grid.method == "implicit" for grid in grids) else np.float32
        self._program = compiled(self._step)

    def train(
        self,
        candidate: Candidate,
        schedule: Schedule,
        scales: Sequence[float],
        ease: float,
        random: np.random.Generator,
        deadline: Deadline,
        report: Callable[[int, float], None],
    ) -> tuple[Candidate, Curves]:
        """`scales` are the margins' and then the cost's. `ease` weighs what makes a proof hard."""
        rows = []
        stages = zip(*(np.geomspace(*ends, schedule.epochs) for ends in schedule[1:]), strict=True)
        for epoch, (rate, temperature, barrier_weight) in enumerate(stages):
            if deadline.passed:
                break
            # Adam's first steps are blind, and would undo what an earlier stage or a file has learned.
            rate *= candidate.pace * min(1, (epoch + 1) / 10)
            hyper = Hyperparameters(rate, temperature, barrier_weight, scales[:-1], scales[-1])
            candidate, seen = self.epoch(candidate, hyper, ease, random)
            rows.append((seen.loss, least(candidate.margins), 0.0))
            report(epoch, rows[-1][1])
        curves = Curves(*np.array(rows).reshape(-1, 3).T[..., None])
        whole = len(rows) and candidate.share >= 1
        merit = -curves.loss[-_SETTLING:].mean() if whole else -1e3 / candidate.share
        return candidate._replace(merit=np.nan_to_num(merit, nan=-np.inf)), curves

    def epoch(
        self, old: Candidate, hyper: Hyperparameters, ease: float, random: np.random.Generator
    ) -> tuple[Candidate, _Seen]:
        memory = jax.tree.map(np.copy, old.memory)
        draw = partial(_draw, self.model.objective, random)
        fresh = self.model.objective.draw_runs(random, FRESH, 0.5)
        runs = np.concatenate([fresh, memory.batch(draw, random, DEFAULT)[0]])
        numbers = jax.tree.map(np.asarray, (hyper._replace(scales=np.array(hyper.scales)), ease, old.share))
        learned, optimizer, seen = self._program(
            old.learned, old.optimizer, old.origins, runs.astype(self._dtype), *numbers
        )
        levels = normalised(seen.margins, numbers[0].scales, np).min(axis=1)
        memory = memory.after(runs[None, FRESH:], levels[None, FRESH:], seen.slopes[None, FRESH:], random)
        if (worst := np.nan_to_num(levels, nan=-np.inf).argmin()) < FRESH:
            memory = memory.including(runs[None, [worst]])
        # A run that fails has no gradient, so the horizon retreats to where it still has one.
        share = max(0.9 * old.share, 0.01) if np.isnan(levels).any() else min(old.share + _GROWTH, 1.0)
        new = old._replace(learned=learned, optimizer=optimizer, memory=memory, share=share)
        return new._replace(runs=runs, margins=seen.margins), seen

    def _step(
        self,
        learned: Any,
        optimizer: Any,
        origins: Any,
        runs: Array,
        hyper: Hyperparameters,
        ease: Array,
        share: Array,
    ) -> tuple[Any, Any, _Seen]:
        model = self.model

        def total(positions: Array, coordinates: Any, moves: Any, runs: Array) -> tuple[Array, Any]:
            weights, stand_ins = {}, model.arrays.stand_ins(moves)
            for key, each in model.networks.items():
                weights[each.placeholder] = each.weights(origins[key], coordinates[key])
                stand_ins |= each.stand_ins(weights[each.placeholder])
            conditions = Conditions(stand_ins, share, hyper.temperature, hyper.scales)
            scored = model.objective.under(conditions, self.grids, model.space.values(positions, jnp), runs)
            value = loss(DEFAULT, scored.margins[None].astype(float), scored.cost, share, hyper)[0]
            hardness = [
                0.3 * dispersion(inputs)
                + (relaxation_error(network, weights[network], inputs) if network in weights else 0)
                for network, inputs in zip(model.objective.uses, scored.inputs, strict=True)
                if network.digest in stand_ins
            ]
            hard = sum(hardness) / max(len(hardness), 1)
            # The price is a share of the margin, which may be thin.
            worst = jnp.abs(jnp.nanmin(normalised(scored.margins, hyper.scales)))
            return value + ease * jax.lax.stop_gradient(jnp.fmin(worst, 1) + 0.01) * hard, (scored, hard)

        # Each run gets a copy of the position, so that one whose gradient is NaN can be left out alone.
        copies = jnp.repeat(learned[0][None], len(runs), axis=0)
        (value, (scored, hard)), slopes = jax.value_and_grad(total, (0, 1, 2, 3), has_aux=True)(
            copies, *learned[1:], runs
        )
        slopes = jax.tree.map(lambda array: jnp.where(jnp.abs(array) < 1e15, array, 0), slopes)
        updates, optimizer = _OPTIMIZER.update((slopes[0].sum(axis=0), *slopes[1:3]), optimizer)
        position, *others = optax.apply_updates(learned, jax.tree.map(lambda u: -hyper.rate * u, updates))
        position = jnp.clip(position, model.space.low, model.space.high).astype(position.dtype)
        cost = 0.0 if scored.cost is None else scored.cost[0]
        return (
            (position, *others),
            optimizer,
            _Seen(value, scored.margins, cost, slopes[3], hard, scored.inputs),
        )


class _Seen(NamedTuple):
    """One batch. `slopes` are those of the loss by the coordinates of each run."""

    loss: Any
    margins: Any
    cost: Any
    slopes: Any
    hardness: Any
    inputs: Any


# Every gradient is cut to one length, so that a run that nearly diverges cannot silence the later ones.
_OPTIMIZER = optax.chain(optax.clip_by_global_norm(1e-2), optax.scale_by_adam(0.9, 0.99, eps=1e-12))


def new_candidate(
    model: Model,
    number: int,
    position: np.ndarray,
    inputs: dict[str, np.ndarray],
    random: np.random.Generator,
) -> Candidate:
    """`inputs` has typical (sample, input) values for each network."""
    starts = {key: each.start(random, inputs[key]) for key, each in model.networks.items()}
    learned = (
        position.astype(np.float32),
        {key: start[1] for key, start in starts.items()},
        model.arrays.start(),
    )
    shapes = jax.eval_shape(_OPTIMIZER.init, learned)
    return Candidate(
        number=number,
        origins={key: start[0] for key, start in starts.items()},
        learned=learned,
        optimizer=jax.tree.map(lambda array: np.zeros(array.shape, array.dtype), shapes),
        memory=Adversaries.new(partial(_draw, model.objective, random), 1, Settings(runs=ADVERSARIES)),
        share=1.0,
        pace=1.0,
        runs=np.zeros(0),
        margins=np.full(1, -np.inf),
        merit=-np.inf,
    )


def least(margins: np.ndarray) -> float:
    """The least margin, which is -inf if a run fails."""
    return float(np.where(np.isnan(margins), -np.inf, margins).min())


def _draw(objective: NetworkObjective, random: np.random.Generator, _: int, count: int) -> np.ndarray:
    return objective.draw_runs(random, count)[None]
