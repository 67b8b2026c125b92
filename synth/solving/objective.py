"""A problem as something to optimise: the margins of all scenarios, and a cost if it has a goal."""

import copy
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from reach.expression import floats, name
from reach.model.ensemble import Run
from reach.simulation.adaptive import Batch
from reach.simulation.grid import Grid
from stlset.claim import Claim
from stlset.search.scoring import Scores, Watched
from synth.fitting.misfit import Misfit
from synth.formats.observations import weighted
from synth.loading import Problem
from synth.training.scoring import Followed, GridScorer


class Measured(NamedTuple):
    """Accurate results. `margins` is (candidate, run, requirement), and -inf where a run fails."""

    margins: np.ndarray
    cost: np.ndarray
    batches: list[Batch]


class Objective:
    """A run is a point with the coordinates of every scenario side by side, each free to be its own worst.

    With observations, each candidate's first run is the central one, which is compared with them.
    """

    def __init__(
        self, problem: Problem, scorer: type[GridScorer] = GridScorer, claims: Sequence[Claim] = ()
    ) -> None:
        """`claims` take the place of the problem's."""
        self.problem = problem
        self.scorers: list[GridScorer] = []
        self._data: list[tuple[np.ndarray, np.ndarray]] = []
        for claim in claims or problem.claims:
            table = problem.observations.get(claim.scenario, {"time": np.zeros(0)})
            columns = weighted(table)
            if claim.requirements or columns:
                watched = Watched(claim.ensemble.written_out(map(name, columns)), table["time"].tolist())
                self.scorers.append(scorer(claim, problem.parameters, watched=watched))
                targets, weights = np.reshape(
                    list(columns.values()), (len(columns), 2, len(table["time"]))
                ).transpose(1, 2, 0)
                self._data.append((targets, weights))
        self.labels = [s.claim.label(key) for s in self.scorers for key in s.claim.requirements]
        self.has_goal = problem.minimize is not None or bool(problem.observations)
        self.has_own_instants = any(scorer.has_own_instants for scorer in self.scorers)
        edges = np.cumsum([0, *(scorer.space.size for scorer in self.scorers)])
        self._parts = [slice(*ends) for ends in itertools.pairwise(edges)]

    def sampling(self, grids: Sequence[Grid]) -> "Objective":
        """The same objective, which measures at the times of these grids."""
        other = copy.copy(self)
        other.scorers = [
            scorer.sampling(grid.times) for scorer, grid in zip(self.scorers, grids, strict=True)
        ]
        return other

    def draw_runs(self, random: np.random.Generator, count: int, boundary: float = 0.75) -> np.ndarray:
        return np.concatenate([s.space.draw(random, count, boundary) for s in self.scorers], axis=1)

    def point(self, scenario: str | None, run: Run, random: np.random.Generator) -> np.ndarray:
        """A point that is this run in its scenario, and random in the others."""
        point = self.draw_runs(random, 1)[0]
        for scorer, part in zip(self.scorers, self._parts, strict=True):
            if scorer.claim.scenario == scenario:
                point[part] = scorer.space.point(run)
        return point

    def points_from(self, other: "Objective", points: np.ndarray) -> np.ndarray:
        """The runs of another objective with the same ranges, of which others may matter there."""
        parts = zip(self.scorers, other.scorers, other._parts, strict=True)
        return np.hstack([[own.space.point(its.run(p)) for p in points[:, part]] for own, its, part in parts])

    def run(self, requirement: int, point: np.ndarray) -> tuple[str | None, Run]:
        """The scenario of one of `labels`, and the run that a point stands for there."""
        owner = [i for i, scorer in enumerate(self.scorers) for _ in scorer.claim.requirements][requirement]
        scorer = self.scorers[owner]
        return scorer.claim.scenario, scorer.run(point[self._parts[owner]])

    def follow(
        self, grids: Sequence[Grid], values: np.ndarray, runs: np.ndarray, **options: Any
    ) -> list[Followed | None]:
        """What `score` needs where runs have instants of their own. See `GridScorer.follow`."""
        parameters, points = self._flattened(values, runs, np)
        rows = zip(self.scorers, grids, self._parts, strict=True)
        return [scorer.follow(grid, parameters, points[:, part], **options) for scorer, grid, part in rows]

    def score(
        self, grids: Sequence[Grid], values: Array, followed: Any, runs: Array, residuals: Sequence[Any] = ()
    ) -> Any:
        """With `grids` given, the score that a `Trainer` takes. `followed` is from `follow`, or None."""
        parameters, points = self._flattened(values, runs, jnp)
        extras = zip(*(each or [None] * len(grids) for each in (residuals, followed)), strict=True)
        scores = [
            scorer.on_grid(grid, parameters, points[:, part], *extra)
            for scorer, grid, part, extra in zip(self.scorers, grids, self._parts, extras, strict=True)
        ]
        margins = jnp.concatenate([score.margins for score in scores], axis=1).reshape(*runs.shape[:2], -1)
        return (margins, self._cost(values[:, 0], scores, jnp)) if self.has_goal else margins

    def measure(self, values: np.ndarray, runs: np.ndarray) -> Measured:
        """Simulate (candidate, parameter) values accurately, on (candidate, run, coordinate) points."""
        shape = runs.shape[:2]
        parameters, points = self._flattened(values[:, None].repeat(shape[1], axis=1), runs, np)
        pairs = list(zip(self.scorers, self._parts, strict=True))
        batches = [scorer.simulate(parameters, points[:, part]) for scorer, part in pairs]
        scores = [
            scorer.scores(parameters, batch) for scorer, batch in zip(self.scorers, batches, strict=True)
        ]
        margins = np.concatenate([score.margins for score in scores], axis=1).reshape(*shape, -1)
        with np.errstate(all="ignore"):
            cost = self._cost(values, scores, np) + np.zeros(len(values))
        margins[np.isnan(margins) | ~np.isfinite(cost)[:, None, None]] = -np.inf
        return Measured(margins, cost, batches)

    def goals(self, parameters: Mapping[str, Any]) -> dict[str, float]:
        """The value of `minimize`, and the misfit of an accurate run."""
        return Misfit(self.problem).goals(parameters)

    def _flattened(self, values: Any, runs: Any, xp: Any) -> tuple[dict[str, Any], Any]:
        count = runs.shape[0] * runs.shape[1]
        if self.problem.observations:
            runs = xp.where(np.arange(runs.shape[1])[:, None] == 0, 0.5, runs)
        columns = values.reshape(count, -1).T
        return dict(zip(self.problem.parameters, columns, strict=True)), runs.reshape(count, runs.shape[2])

    def _price(self, values: Any, xp: Any) -> Any:
        price = xp.zeros(len(values))
        if self.problem.minimize is not None:
            parameters = dict(zip(self.problem.parameters, values.T, strict=True))
            price += floats.values([self.problem.minimize], parameters, xp)[0]
        return price

    def _cost(self, values: Any, scores: list[Scores], xp: Any) -> Any:
        cost, cells = self._price(values, xp), sum(np.count_nonzero(weights) for _, weights in self._data)
        for score, (targets, weights) in zip(scores, self._data, strict=True):
            if weights.any():
                central = score.watched.reshape(*targets.shape, len(values), -1)[..., 0]
                cost += (((central - targets[..., None]) * weights[..., None]) ** 2).sum(axis=(0, 1)) / cells
        return cost
