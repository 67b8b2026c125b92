"""Search for runs that break a claim, by sampling and gradient descent. Only a proof can confirm one."""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from reach.deadline import Deadline
from reach.model.ensemble import Run
from reach.runtime import compiled
from reach.simulation.adaptive import RUNS
from stlset.claim import Claim
from stlset.search.scoring import Scorer

# Of points and of which requirement each one attacks: all their margins, and the slope of that one.
Probe = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

PIECES = 160  # of each disturbance
STEPS = 60_000  # of the grid, summed over all probes of a search


def falsify(claim: Claim, seed: int = 0, deadline: Deadline | None = None) -> list[tuple[float, str, Run]]:
    """The worst run found for each requirement, as (sampled robustness, requirement, run), worst first.

    The claim's parameters must be bound. Each run gives every range and disturbance short decimals inside
    their ranges. Runs that blow up or leave a function's domain are not reported.
    """
    if not claim.requirements:
        return []
    scorer, random = Scorer(claim, pieces=PIECES), np.random.default_rng(seed)
    space, keys = scorer.space, list(claim.requirements)
    pilot = scorer.simulate({}, space.draw(random, RUNS))
    if not space.size:
        points, margins = np.zeros((RUNS, 0)), scorer.scores({}, pilot).margins
    else:
        grid = scorer.grid(pilot, least=2 * PIECES, density=1.5)
        probes = 8 if grid.method == "implicit" else int(np.clip(STEPS // grid.steps, 8, 40))

        def probe(points: Array, aims: Array) -> tuple[Array, Array]:
            margins, pull_back = jax.vjp(lambda points: scorer.on_grid(grid, {}, points).margins, points)
            return margins, pull_back(jax.nn.one_hot(aims, len(keys), dtype=margins.dtype))[0]

        points, margins = _search(compiled(probe), scorer, random, probes, deadline or Deadline())
    found = [
        (float(np.nanmin(column)), key, scorer.run(points[np.nanargmin(column)]))
        for key, column in zip(keys, margins.T, strict=True)
        if not np.isnan(column).all()
    ]
    return sorted(found, key=lambda entry: entry[0])


def _search(
    probe: Probe, scorer: Scorer, random: np.random.Generator, probes: int, deadline: Deadline
) -> tuple[np.ndarray, np.ndarray]:
    """Points that are exactly runs with short decimals, and their margins. Plainer ones come first."""
    space, count = scorer.space, len(scorer.claim.requirements)
    aims = np.arange(RUNS) % count
    drawn = [space.draw(random, RUNS) for _ in range(probes // 4)]
    sampled = np.concatenate([probe(points, aims)[0] for points in drawn])
    if count > RUNS:
        aims = np.argsort(np.fmin.reduce(sampled))[:RUNS]
    ranks = np.argsort(sampled, axis=0)
    points = np.concatenate(drawn)[ranks[np.arange(RUNS) // count, aims]]
    points, slopes = _descend(probe, points, aims, probes, deadline)
    finals = [space.simplified(points, slopes), points] if space.disturbances else [points]
    finals = [np.array([space.point(space.run(point)) for point in batch]) for batch in finals]
    margins = np.concatenate([probe(batch, aims)[0] for batch in finals])
    if space.disturbances:
        # Every switch lengthens the proof, so a signal that is not bang-bang must be clearly worse.
        plain, free = margins[:RUNS], margins[RUNS:]
        least = np.fmin.reduce(free)
        free[:, np.fmin.reduce(plain) <= least + 0.002 * np.abs(least)] = np.nan
    return np.concatenate(finals), margins


def _descend(
    probe: Probe, points: np.ndarray, aims: np.ndarray, probes: int, deadline: Deadline
) -> tuple[np.ndarray, np.ndarray]:
    """Each point keeps the moves that lower its margin, and lengthens or shortens its stride to suit."""
    lanes = np.arange(len(points))
    best, slopes, trial = np.full(len(points), np.inf), np.zeros_like(points), points
    strides = np.full((2, len(points)), 1.0)
    for turn in range(probes):
        margins, found = probe(trial, aims)
        better = margins[lanes, aims] < best
        best = np.where(better, margins[lanes, aims], best)
        points = np.where(better[:, None], trial, points)
        slopes = np.where(better[:, None], np.nan_to_num(found, posinf=0, neginf=0), slopes)
        if turn:
            strides[(turn - 1) % 2] = np.minimum(strides[(turn - 1) % 2] * np.where(better, 1.5, 0.3), 1)
        free = np.where((slopes > 0) & (points <= 0) | (slopes < 0) & (points >= 1), 0, slopes)
        if deadline.passed or not free.any():
            break
        # Signs reach corners and bang-bang signals at once. The slope itself finds a minimum inside.
        direction = free / (np.abs(free).max(axis=1, keepdims=True) + 1e-300) if turn % 2 else np.sign(free)
        trial = np.clip(points - strides[turn % 2, :, None] * direction, 0, 1)
    return points, slopes
