"""The share of draws that hold, and what moves their margin, by sampling. None of it is proved."""

import itertools
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from reach.arithmetic.interval import Array
from reach.core.cells import Cell
from reach.deadline import Deadline
from reach.model.distributions import Distribution
from stlset.claim import Claim
from stlset.search.falsify import falsify
from stlset.search.scoring import Scorer

MOST_DRAWS, FEWEST_DRAWS = 4000, 200
WORK = 2e9  # instructions, for the share and again for the influences
_BLOCK = 200  # draws
_MOST_CORNERS = 8
_Z = 1.96  # for a confidence of 95 %


class Sample(NamedTuple):
    """`influence` is the mean change of the margin when that value alone is drawn again."""

    draws: int
    share: float
    interval: tuple[float, float]
    influence: dict[str, float]
    promising: dict[str, float] | None


def sample(
    claims: Sequence[Claim], drawn: Mapping[str, Distribution], whole: Cell, seed: int, deadline: Deadline
) -> Sample | None:
    """A draw's margin is the least over a few bad runs of the remaining ranges and disturbances."""
    random = np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        groups = [_Runs(claim, drawn, whole, random, deadline) for claim in claims if claim.requirements]
        cost = sum(runs.cost for runs in groups)
        count = int(np.clip(WORK / cost, FEWEST_DRAWS, MOST_DRAWS))
        shares = random.random((count, len(drawn)))

        def margins(rows: Array) -> Array:
            values = {
                key: np.array([each.quantile(x) for x in rows[:, i]])
                for i, (key, each) in enumerate(drawn.items())
            }
            return np.min([runs.margins(values, len(rows)) for runs in groups], axis=0)

        blocks = []
        for start in range(0, count, _BLOCK):
            block = margins(shares[start : start + _BLOCK])
            if deadline.passed:
                break
            blocks.append(block)
        if not blocks:
            return None
        found = np.concatenate(blocks)
        ranges = list(dict.fromkeys(key for runs in groups for key in runs.scorer.space.ranges))
        base = shares[: min(len(found), _BLOCK, max(16, count // (1 + len(drawn) + len(ranges))))]
        influence = {}
        for i, key in enumerate(drawn):
            again = np.where(np.arange(len(drawn)) == i, random.random(base.shape), base)
            influence[key] = _mean_change(found[: len(base)], margins(again))
        values = {
            key: np.array([each.quantile(x) for x in base[:, i]])
            for i, (key, each) in enumerate(drawn.items())
        }
        for key in ranges:
            influence[key] = max(runs.influence(key, values, len(base), random) for runs in groups)
    # The draw to start from has a good margin, and is not rare.
    ranks = np.argsort(np.argsort(np.nan_to_num(found, nan=-np.inf))) / len(found)
    merit = np.where(found > 0, ranks - abs(shares[: len(found)] - 0.5).sum(1) / max(len(drawn), 1), -np.inf)
    best = shares[merit.argmax()]
    promising = {key: each.quantile(x) for (key, each), x in zip(drawn.items(), best, strict=True)}
    share = float((found > 0).mean())
    ranked = {} if deadline.passed else dict(sorted(influence.items(), key=lambda item: -item[1]))
    return Sample(len(found), share, _wilson(share, len(found)), ranked, promising if share else None)


class _Runs:
    """One claim's bad runs: corners, and what the falsifier finds for the median draw."""

    def __init__(
        self,
        claim: Claim,
        drawn: Mapping[str, Distribution],
        whole: Cell,
        random: np.random.Generator,
        deadline: Deadline,
    ) -> None:
        self.scorer, self.deadline = Scorer(claim, whole), deadline
        space, medians = self.scorer.space, {key: each.quantile(0.5) for key, each in drawn.items()}
        self.points = np.full((1, space.size), 0.5)
        if space.size:
            central = claim.bind({key: Fraction(value) for key, value in medians.items()})
            worst = [space.point(run) for _, _, run in falsify(central, deadline=deadline)[:4]]
            sides = len(space.ranges) + len(space.disturbances)
            corners = np.array(
                list(itertools.islice(itertools.product([0.0, 1.0], repeat=sides), _MOST_CORNERS))
            )
            corners = corners if 2**sides <= _MOST_CORNERS else random.integers(0, 2, corners.shape) * 1.0
            self.points = np.unique(np.vstack([self.points, *worst, space.held(corners)]), axis=0)
        steps = float(self.scorer.simulate(medians, self.points[:1], deadline).steps.max())
        self.cost = len(self.points) * self.scorer.cost(steps)

    def margins(self, values: Mapping[str, Array], count: int) -> Array:
        return np.min([self._at(values, np.tile(point, (count, 1))) for point in self.points], axis=0)

    def influence(
        self, key: str, values: Mapping[str, Array], count: int, random: np.random.Generator
    ) -> float:
        space = self.scorer.space
        if key not in space.ranges:
            return 0.0
        points = space.held(random.random((count, len(space.ranges) + len(space.disturbances))))
        again = np.where(
            np.arange(space.size) == list(space.ranges).index(key), random.random(points.shape), points
        )
        return _mean_change(self._at(values, points), self._at(values, again))

    def _at(self, values: Mapping[str, Array], points: Array) -> Array:
        batch = self.scorer.simulate(values, points, self.deadline)
        return self.scorer.scores(values, batch).margins.min(axis=1)


def _mean_change(before: Array, after: Array) -> float:
    changes = abs(after - before)
    return float(changes[np.isfinite(changes)].mean()) if np.isfinite(changes).any() else 0.0


def _wilson(share: float, count: int) -> tuple[float, float]:
    """Wilson's score interval."""
    spread = _Z * math.sqrt(share * (1 - share) / count + (_Z / (2 * count)) ** 2)
    lo, hi = ((share + _Z**2 / (2 * count) + sign * spread) / (1 + _Z**2 / count) for sign in (-1, 1))
    return max(lo, 0.0), min(hi, 1.0)
