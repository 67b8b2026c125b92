"""One compiled program that trains the rates of any graph."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from reach.model.system import Range
from reach.simulation.grid import Grid, even_times
from synth.networks.edges import Graph
from synth.networks.equations import rates, switched_problem, switches
from synth.networks.section import Network
from synth.solving.objective import Objective
from synth.training import ParameterSpace, Population, Settings, Trainer

LEAST_STEPS, MOST_STEPS = 80, 400
STABLE = 2.0  # the largest decay rate times step that training allows; RK4 is unstable from 2.79
DEARNESS = 5  # the work of a run with instants of its own over that of one on the grid, roughly


class _Following(Trainer):
    """Beside each candidate's mask, its score gets what `follow` makes of its values, mask and runs."""

    follow: Callable[..., Any]

    def _fixed(
        self, old: Population, runs: np.ndarray, random: np.random.Generator, is_learning: bool
    ) -> Any:
        return old.fixed, self.follow(
            self.space.values(old.learned.position), old.fixed, runs.astype(self._dtype)
        )


class GraphTrainer:
    """Positions have a coordinate for every rate of every allowed edge. A graph ignores those that it lacks.

    A call of the program takes `runs_at_once` runs, which are shared among as many candidates as fit.
    """

    def __init__(self, network: Network, settings: Settings, runs_at_once: int, method: str = "rk4") -> None:
        self.network, recipe = network, partial(_trainer_of, network, settings, runs_at_once, method)
        self.objective = objective = Objective(switched_problem(network))
        fastest = float(max(network.ranges["gamma"].hi, network.ranges["nu"].hi / 2))
        self.grids, step = [], 0.0
        for scorer in objective.scorers:
            span = np.ptp(scorer.landmarks)
            steps = np.clip(math.ceil(span * fastest / STABLE), LEAST_STEPS, MOST_STEPS)
            self.grids.append(Grid(even_times(scorer.landmarks, steps), method=method))
            step = max(step, span / steps)
        ranges = rates(network, network.allowed)
        for key in ranges.keys() & {f"gamma_{species}" for species in network.species}:
            lo, hi = ranges[key]
            ranges[key] = Range(lo, max(lo, min(hi, round(hi.from_float(1.001 * STABLE / step), 9))))
        self.space = ParameterSpace(ranges, settings.scale)
        self.has_ranges = any(scorer.space.size for scorer in objective.scorers)
        if not self.has_ranges:
            settings = replace(settings, runs=1, adversaries=False)
        sizes = [
            grid.steps * (scorer.model.size + 10) * (DEARNESS if scorer.has_own_instants else 1)
            for grid, scorer in zip(self.grids, objective.scorers, strict=True)
        ]
        self.work = settings.runs * sum(sizes)  # of one candidate in one epoch
        self.block = max(runs_at_once // settings.runs, 16)
        settings = replace(settings, block=self.block)
        self.trainer = _Following(
            self._score, self.space, objective.draw_runs, len(objective.labels), settings
        )
        self.trainer.follow = self._follow
        self.trainer.recipe = None if objective.has_own_instants else recipe
        self.mask = cache(self._mask)
        self._owned = {
            key: np.isin(self.space.names, list(rates(network, network.allowed, [key])))
            for key in network.species
        }

    def start(
        self, graphs: Sequence[Graph], positions: np.ndarray, random: np.random.Generator
    ) -> Population:
        """Candidates whose `ids` index the graphs."""
        return self.trainer.start(positions, random, np.array([self.mask(graph) for graph in graphs]))

    def uses(self, graph: Graph) -> np.ndarray:
        """Which coordinates are rates of the graph."""
        return self.mask(graph)[: len(self.space.names)]

    def rates_of(self, species: Collection[str]) -> np.ndarray:
        """Which coordinates belong to these species, or to edges into them."""
        return sum((self._owned[key] for key in species), np.zeros(len(self.space.names), bool))

    def values(self, graph: Graph, position: np.ndarray) -> dict[str, float]:
        pairs = zip(self.space.names, self.space.values(position).tolist(), self.uses(graph), strict=True)
        return {key: value for key, value, used in pairs if used}

    def position(self, values: Mapping[str, float]) -> np.ndarray:
        """NaN where there is no value."""
        position = self.space.positions([values.get(key, np.nan) for key in self.space.names])
        return np.clip(position, self.space.low, self.space.high)

    def _mask(self, graph: Graph) -> np.ndarray:
        own = rates(self.network, graph)
        return np.array([*(key in own for key in self.space.names), *switches(self.network, graph).values()])

    def _follow(self, values: np.ndarray, masks: np.ndarray, runs: np.ndarray) -> Any:
        """Accurate runs as (candidate, run, ...), if they have instants of their own."""
        if not self.objective.has_own_instants:
            return None
        values = _switched(values[:, None].repeat(runs.shape[1], axis=1), masks, np)
        followed = self.objective.follow(self.grids, values, runs)
        return jax.tree.map(lambda rows: rows.reshape(*runs.shape[:2], *rows.shape[1:]), followed)

    def _score(self, values: Array, fixed: Any, runs: Array) -> Any:
        followed = jax.tree.map(lambda rows: lax.collapse(rows, 0, 2), fixed[1])
        return self.objective.score(self.grids, _switched(values, fixed[0], jnp), followed, runs)


def _switched(values: Any, masks: Any, xp: Any) -> Any:
    """The (candidate, run, parameter) values of the problem that holds every graph."""
    count = values.shape[-1]
    settings = xp.broadcast_to(masks[:, None], (*values.shape[:2], masks.shape[1])).astype(values.dtype)
    # A rate that is not used is as good as 0, but may still be a divisor.
    return xp.concatenate([xp.where(settings[..., :count] > 0, values, 1e-9), settings[..., count:]], -1)


def _trainer_of(*arguments: Any) -> Trainer:
    return GraphTrainer(*arguments).trainer
