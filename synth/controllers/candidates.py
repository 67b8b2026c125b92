"""A problem with its networks and arrays opened for training, and the candidates that fill them."""

from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from reach.expression.network import Network, Weights
from reach.simulation.grid import Grid
from reach.simulation.timetable import decided_by_time, has_own_instants
from stlset.claim import Claim
from stlset.stretches import finite
from synth.controllers.arrays import TrainableArrays
from synth.controllers.curriculum import Curriculum
from synth.controllers.scoring import NetworkObjective
from synth.controllers.weights import Trainable
from synth.loading import Problem
from synth.solving.objective import Measured, Objective
from synth.training import ParameterSpace, Settings
from synth.training.memory import Adversaries
from synth.training.scoring import Followed

ADVERSARIES = 16  # runs that each candidate keeps
# Every gradient is cut to one length, so that a run that nearly diverges cannot silence the later ones.
OPTIMIZER = optax.chain(optax.clip_by_global_norm(1e-2), optax.scale_by_adam(0.9, 0.99, eps=1e-12))


class Candidate(NamedTuple):
    """`learned` is the position of the ordinary parameters, and the coordinates of the networks and arrays.

    `pace` multiplies the learning rate. `runs` and their least `margin` are those of the last batch, and
    `merit` is minus the recent loss.
    """

    number: Any
    origins: Any
    learned: Any
    optimizer: Any
    memory: Adversaries
    curriculum: Curriculum = Curriculum()
    pace: Any = 1.0
    runs: Any = 0.0
    margin: Any = -np.inf
    merit: Any = -np.inf


class Accurate(NamedTuple):
    objective: Objective
    measured: Measured


class TrainableProblem:
    """Its `objective` has placeholders for the `networks`, and for the functions that read the `arrays`.

    A placeholder would hide a function's switches. So where runs have instants of their own, the functions
    are written out instead, and the entries of the arrays follow the objective's ordinary parameters.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.space = problem, ParameterSpace(problem.parameters)
        networks, sections = problem.networks, problem.sections.get("neural", {})
        self.networks = {
            key: Trainable(networks[key], "network" not in sections[key], i)
            for i, key in enumerate(problem.trained_networks)
        }
        marked = {key: each.placeholder for key, each in self.networks.items()}
        self._by_entry = bool(problem.arrays) and _has_moving_instants(problem)
        opened, functions = (
            (problem.with_named_entries(), {}) if self._by_entry else problem.with_placeholders()
        )
        self.arrays = TrainableArrays(problem.arrays, functions)
        opened = opened.with_networks(marked)
        self._stretches = [_stretch(claim, problem) for claim in problem.claims]
        self.objective = NetworkObjective(opened, self._finite_claims(opened))

    def candidate(
        self,
        number: int,
        position: np.ndarray,
        random: np.random.Generator,
        inputs: Any = (),
        gains: Any = None,
    ) -> Candidate:
        """A new one. `inputs` are the (time, run, input) values that each use of a network has met.

        `gains` are the sizes of the outputs, by network.
        """
        origins, coordinates = {}, {}
        for key, each in self.networks.items():
            pairs = zip(self.objective.uses, inputs, strict=False)
            met = [rows for network, values in pairs if network == each.placeholder for rows in values]
            origins[key], coordinates[key] = each.start(
                random, np.vstack([np.zeros((0, each.network.inputs)), *met]), (gains or {}).get(key, 1.0)
            )
        learned = position.astype(np.float32), coordinates, self.arrays.start()
        shapes = jax.eval_shape(OPTIMIZER.init, learned)
        optimizer = jax.tree.map(lambda array: np.zeros(array.shape, array.dtype), shapes)
        memory = Adversaries.new(partial(self.draw, random), 1, Settings(runs=ADVERSARIES))
        return Candidate(number, origins, learned, optimizer, memory)

    def draw(self, random: np.random.Generator, candidates: int, runs: int) -> np.ndarray:
        return np.stack([self.objective.draw_runs(random, runs) for _ in range(candidates)])

    def values(self, positions: Any, moves: list[Any], xp: Any) -> Any:
        """The objective's (run, parameter) values."""
        values = self.space.values(positions, xp)
        if not self._by_entry:
            return values
        return xp.hstack([values, xp.tile(self.arrays.entries(moves, xp), (len(values), 1))])

    def follow(self, candidate: Candidate, grids: Sequence[Grid], runs: np.ndarray) -> list[Followed | None]:
        """The accurate runs of a candidate, in each scenario where they have instants of their own."""
        if not self.objective.has_own_instants:
            return [None] * len(grids)
        position, coordinates, moves = candidate.learned
        weights: dict[Network, Weights] = {}
        for key, each in self.networks.items():
            weights |= each.parts(each.weights(candidate.origins[key], coordinates[key], np))
        values = self.values(np.tile(position.astype(float), (len(runs), 1)), moves, np)
        return self.objective.follow(
            grids, values[None], runs[None], weights=weights, share=candidate.curriculum.share
        )

    def filled(self, candidate: Candidate) -> tuple[Problem, dict[str, Fraction]]:
        """The problem with a candidate's weights, and its ordinary parameters."""
        position, coordinates, moves = candidate.learned
        trained = {
            key: each.trained(candidate.origins[key], coordinates[key]) for key, each in self.networks.items()
        }
        problem = self.problem.with_networks(trained)
        if arrays := self.arrays.trained(moves):
            problem = problem.changed(parameters=arrays)
        return problem, self.space.exact(position.astype(float))

    def measure(self, problem: Problem, parameters: dict[str, Fraction], runs: np.ndarray) -> Accurate:
        """Simulate what `filled` gives accurately, on (run, coordinate) points."""
        objective, values = (
            Objective(problem, claims=self._finite_claims(problem)),
            np.array([list(parameters.values())], float),
        )
        points = objective.points_from(self.objective, runs)
        return Accurate(objective, objective.measure(values, points[None]))

    def _finite_claims(self, problem: Problem) -> list[Claim]:
        pairs = zip(problem.claims, self._stretches, strict=True)
        return [claim.ending_at(stretch) if stretch else claim for claim, stretch in pairs]


def _has_moving_instants(problem: Problem) -> bool:
    """Whether runs have instants of their own, or an array moves some. Entries of 0 may hide a switch."""
    arrays = TrainableArrays(problem.arrays, {})
    nudged = problem.changed(parameters=arrays.trained([move + 1e-3 for move in arrays.start()]))
    return any(
        has_own_instants(new.ensemble) or decided_by_time(new.ensemble) != decided_by_time(old.ensemble)
        for old, new in zip(problem.claims, nudged.claims, strict=True)
    )


def _stretch(claim: Claim, problem: Problem) -> Fraction | None:
    """How much of an endless claim is trained on. Untrained runs may never settle, so its windows decide."""
    if not (claim.is_endless and claim.requirements):
        return Fraction(1) if claim.is_endless else None
    middle = claim.bind({key: span.middle for key, span in problem.parameters.items()})
    return 3 * middle.ending_at(Fraction(0)).last_read or finite(middle).last_read / 4
