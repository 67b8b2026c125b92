"""Gradient descent on one candidate: its networks and ordinary parameters, against adversarial runs."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from reach.runtime import compiled
from reach.simulation.grid import Grid
from synth.controllers.candidates import OPTIMIZER, Candidate, TrainableProblem
from synth.controllers.curriculum import Curriculum
from synth.controllers.relaxation import dispersion, relaxation_error
from synth.controllers.scoring import Conditions
from synth.training import DEFAULT, Schedule
from synth.training.losses import Hyperparameters, loss, normalised

FRESH = 16  # runs in each batch, beside the adversaries
PATIENCE = 120  # epochs without progress, after which a curriculum loses its slack
_WARMING = 10  # epochs in which the rate rises, since Adam's first steps would undo what has been learned
_STEEPNESS = 4.0  # of the price of a small violation, beside that of the worst margin
_LEAPING = 0.5  # the share of the epochs in which a candidate that fails, and whose runs switch, tries a leap
_LEAPS = 0.03, 1.0  # their sizes in each coordinate
_DISPERSION = 0.3  # its weight beside the relaxation error


class Terms(NamedTuple):
    """What an epoch is trained under. `ease` weighs what makes a proof hard, and see `Curriculum`."""

    hyper: Hyperparameters
    ease: Any
    allowances: Any


class Seen(NamedTuple):
    """One batch. `slopes` are those of the loss by the coordinates of each run."""

    loss: Any
    margins: Any
    cost: Any
    slopes: Any
    inputs: Any


class Trainer:
    """One compiled step, for these grids. Candidates train in threads of their own."""

    def __init__(self, trainable: TrainableProblem, grids: Sequence[Grid]) -> None:
        self.trainable, self.grids = trainable, grids
        self._dtype = np.float64 if any(grid.method == "implicit" for grid in grids) else np.float32
        self._program = compiled(self._step)

    def epochs(
        self, candidate: Candidate, schedule: Schedule, terms: Terms, random: np.random.Generator
    ) -> Iterator[tuple[Candidate, float]]:
        """The candidate and its loss after each epoch. The schedule waits for a curriculum with slack."""
        rows = np.transpose([np.geomspace(*ends, schedule.epochs) for ends in schedule[1:]])
        done, total, furthest, since = 0, 0, -np.inf, 0
        while done < schedule.epochs:
            rate, temperature, barrier_weight = rows[done]
            rate *= candidate.pace * min(1, (total := total + 1) / _WARMING)
            hyper = terms.hyper._replace(rate=rate, temperature=temperature, barrier_weight=barrier_weight)
            candidate, seen = self.epoch(candidate, terms._replace(hyper=hyper), random)
            yield candidate, seen.loss
            share, slack = candidate.curriculum
            if share - slack > furthest + 0.01:
                furthest, since = share - slack, total
            if total - since > PATIENCE:
                candidate = candidate._replace(curriculum=Curriculum(share))
            done += not slack

    def epoch(self, old: Candidate, terms: Terms, random: np.random.Generator) -> tuple[Candidate, Seen]:
        memory, slack = jax.tree.map(np.copy, old.memory), old.curriculum.slack * terms.allowances
        fresh = self.trainable.objective.draw_runs(random, FRESH, 0.5)
        runs = np.concatenate([fresh, memory.batch(partial(self.trainable.draw, random), random, DEFAULT)[0]])
        numbers = jax.tree.map(
            partial(np.asarray, dtype=float), (terms.hyper, terms.ease, old.curriculum.share, slack)
        )
        points = runs.astype(self._dtype)
        followed = self.trainable.follow(old, self.grids, points)
        if terms.hyper.rate > 0 and any(followed) and random.random() < _LEAPING:
            old, followed = self._after_leap(old, followed, points, terms.hyper.scales, slack, random)
        learned, optimizer, seen = self._program(
            old.learned, old.optimizer, old.origins, points, *numbers, followed
        )
        levels = normalised(seen.margins + slack, terms.hyper.scales, np).min(axis=1)
        memory = memory.after(runs[None, FRESH:], levels[None, FRESH:], seen.slopes[None, FRESH:], random)
        if (worst := np.nan_to_num(levels, nan=-np.inf).argmin()) < FRESH:
            memory = memory.including(runs[None, [worst]])
        sound = old.curriculum.share >= 1 and not np.isnan(levels).any()
        new = old._replace(learned=learned, optimizer=optimizer, memory=memory, runs=runs)
        margin = float(seen.margins.min()) if sound else -np.inf
        return new._replace(curriculum=old.curriculum.after(levels), margin=margin), seen

    def _after_leap(
        self,
        old: Candidate,
        followed: list,
        runs: np.ndarray,
        scales: Any,
        slack: Any,
        random: np.random.Generator,
    ) -> tuple[Candidate, list]:
        """Whether an event fires has no slope. So a random leap is kept unless the violations grow."""
        counts = [len(scorer.formulas) for scorer in self.trainable.objective.scorers]
        read = np.repeat([each is not None for each in followed], counts)

        def violation(followed: list) -> float:
            margins = np.hstack([each.margins for each in followed if each]) + slack[read]
            return float(
                np.nan_to_num(
                    np.arcsinh(np.maximum(-margins, 0) / scales[read]), nan=np.inf, posinf=np.inf
                ).mean()
            )

        if not read.any() or not 0 < violation(followed) < np.inf:
            return old, followed
        size, space = _LEAPS[0] * (_LEAPS[1] / _LEAPS[0]) ** random.random(), self.trainable.space
        position, *weights = jax.tree.map(
            lambda array: (array + random.normal(0, size, array.shape)).astype(array.dtype), old.learned
        )
        new = old._replace(
            learned=(np.clip(position, space.low, space.high).astype(position.dtype), *weights)
        )
        after = self.trainable.follow(new, self.grids, runs)
        return (new, after) if violation(after) <= violation(followed) + 1e-6 else (old, followed)

    def _step(
        self, learned: Any, optimizer: Any, origins: Any, runs: Array, *numbers: Any
    ) -> tuple[Any, Any, Seen]:
        # Each run gets a copy of the position, so that one whose gradient is NaN can be left out alone.
        copies, space = jnp.repeat(learned[0][None], len(runs), axis=0), self.trainable.space
        slopes, seen = jax.grad(self._loss, (0, 1), has_aux=True)(
            (copies, *learned[1:]), runs, origins, *numbers
        )
        (each, *shared), by_run = jax.tree.map(lambda a: jnp.where(jnp.abs(a) < 1e15, a, 0), slopes)
        updates, optimizer = OPTIMIZER.update((each.sum(axis=0), *shared), optimizer)
        position, *weights = optax.apply_updates(
            learned, jax.tree.map(lambda u: -numbers[0].rate * u, updates)
        )
        position = jnp.clip(position, space.low, space.high).astype(position.dtype)
        return (position, *weights), optimizer, seen._replace(slopes=by_run)

    def _loss(
        self,
        learned: Any,
        runs: Array,
        origins: Any,
        hyper: Hyperparameters,
        ease: Array,
        share: Array,
        slack: Array,
        followed: Any,
    ) -> tuple[Array, Seen]:
        trainable, (positions, coordinates, moves) = self.trainable, learned
        weights, stand_ins = {}, trainable.arrays.stand_ins(moves)
        for key, each in trainable.networks.items():
            weights[each.placeholder] = each.weights(origins[key], coordinates[key])
            stand_ins |= each.stand_ins(weights[each.placeholder])
        conditions = Conditions(stand_ins, share, hyper.temperature, hyper.scales)
        scored = trainable.objective.under(
            conditions, self.grids, trainable.values(positions, moves, jnp), runs, followed
        )
        margins = scored.margins + slack
        hardness = [
            _DISPERSION * dispersion(inputs)
            + (relaxation_error(network, weights[network], inputs) if network in weights else 0)
            for network, inputs in zip(trainable.objective.uses, scored.inputs, strict=True)
            if network.digest in stand_ins
        ]
        # An easier proof is paid for with a share of the margin, which may be thin.
        level = jnp.nanmin(normalised(lax.stop_gradient(scored.margins), hyper.scales))
        price = ease * (jnp.clip(jnp.nan_to_num(level), 0, 1) + 0.01) * sum(hardness) / max(len(hardness), 1)
        value = loss(DEFAULT, margins[None], scored.cost, jnp.zeros(1), hyper)[0] + price
        # The worst run may have no way out, as at the centre of an obstacle. Other violations still pull.
        value += (
            jnp.arcsinh(_STEEPNESS * jax.nn.relu(-jnp.nan_to_num(margins) / hyper.scales)).mean(axis=0).sum()
        )
        return value, Seen(
            value, scored.margins, 0.0 if scored.cost is None else scored.cost[0], None, scored.inputs
        )
