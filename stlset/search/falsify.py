"""Search for runs that break a claim, by sampling and local search. Only a proof can confirm one.

Corners and random points come first. Around the worst of them, the response of every output to each range
and to each piece of a disturbance is measured. Those responses give the bang-bang signal that drives an
output furthest at a given time, which is the worst one if the model is linear, and the slope of the margin.
"""

import itertools

import numpy as np

from reach.deadline import Deadline
from reach.model.ensemble import Run
from stlset.claim import Claim
from stlset.search.scoring import Scorer

PIECES = 160  # of each disturbance
WORK = 6e7  # instructions, which take under a nanosecond each
FEWEST_RUNS, MOST_RUNS = 500, 4000
_TOLERANCE = 1e-7
_PILOTS = 16
_MOST_CORNERS = 128
_ATTACKED = 6  # requirements
_STARTS = 4  # of the local search, for each of those
_TURNS = 12  # of one local search
_NUDGES = 1e-3, 0.1  # of a range, and of a piece of a disturbance
_STRIDES = 0.4 ** np.arange(7)
_TARGETS, _TRIED = 8, 12  # times at which each output is driven to its extremes, and such runs simulated
_VALUES = 4_000_000  # in one batch of outputs


def falsify(
    claim: Claim, seed: int = 0, deadline: Deadline | None = None, brief: bool = False
) -> list[tuple[float, str, Run]]:
    """The worst run found for each requirement, as (sampled robustness, requirement, run), worst first.

    The claim's parameters must be bound. Each run gives every range and disturbance short decimals inside
    their ranges. Runs that blow up or leave a function's domain are not reported. A `brief` search tries
    only the corners and a few other points.
    """
    if not claim.requirements:
        return []
    search = _Search(Scorer(claim, pieces=PIECES, tolerance=_TOLERANCE), deadline or Deadline())
    with np.errstate(all="ignore"):
        search.explore(np.random.default_rng(seed), brief)
        return sorted(search.worst_runs(), key=lambda entry: entry[0])


class _Search:
    """`points` and `margins` hold the runs that are worth keeping. `left` more may be simulated."""

    def __init__(self, scorer: Scorer, deadline: Deadline) -> None:
        self.scorer, self.space, self.deadline = scorer, scorer.space, deadline
        self.points = np.zeros((0, self.space.size))
        self.margins = np.zeros((0, len(scorer.formulas)))
        self.left, self.steps = 0, 0.0
        self.block = max(_PILOTS, _VALUES // (len(scorer.times) * len(scorer.signals)))

    def explore(self, random: np.random.Generator, brief: bool) -> None:
        space = self.space
        self._keep(
            np.vstack([np.full(space.size, 0.5), space.draw(random, _PILOTS - 1 if space.size else 0)])
        )
        if not space.size:
            return
        self.left = budget = int(np.clip(WORK / self.scorer.cost(self.steps), FEWEST_RUNS, MOST_RUNS))
        constant = len(space.ranges) + len(space.disturbances)
        if 2**constant <= _MOST_CORNERS:
            self._keep(space.held(np.array(list(itertools.product([0.0, 1.0], repeat=constant)))))
        if brief:
            return
        rare = space.disturbances or np.isnan(self.margins).all()  # random signals and failing runs cost more
        self._keep(space.draw(random, budget // (16 if rare else 4)))

        attacked = np.argsort(np.fmin.reduce(self.margins))[:_ATTACKED]
        starts = [self._distinct(np.argsort(self.margins[:, aim])) for aim in attacked]
        # Where the budget is short, neighbouring pieces of a disturbance move together.
        groups = space.groups(min(self.block, budget // (1 + len(attacked))))
        for place, (aim, ranked) in enumerate(zip(attacked, starts, strict=True)):
            floor = self.left - self.left // (len(attacked) - place)
            ends: list[float] = []
            for index in ranked:
                ends = sorted([*ends, self._descend(index, aim, groups, floor)])
                if len(ends) > 1 and ends[1] - ends[0] <= 1e-3 * abs(ends[0]):
                    break  # two searches agree

    def worst_runs(self) -> list[tuple[float, str, Run]]:
        """Each requirement's worst point, as a run with short decimals that is then scored itself."""
        space, found = self.space, []
        for aim, key in enumerate(self.scorer.claim.requirements):
            if np.isnan(self.margins[:, aim]).all():
                continue
            point = self.points[np.nanargmin(self.margins[:, aim])]
            choices = space.plainer(point) if space.disturbances else [point]
            points = np.array([space.point(space.run(choice)) for choice in choices])
            margins = self._simulated(points)[0][:, aim]
            if not np.isnan(margins).all():
                # Every switch lengthens the proof, so a signal with more of them must be clearly worse.
                least = np.nanmin(margins)
                best = np.argmax(margins <= least + 0.002 * abs(least))
                found.append((float(margins[best]), key, self.scorer.run(points[best])))
        return found

    def _descend(self, index: int, aim: int, groups: np.ndarray, floor: int) -> float:
        """The margin that a local search reaches before only `floor` runs are left."""
        point, margin, stride = self.points[index], float(self.margins[index, aim]), 1.0
        for turn in range(_TURNS):
            if self.left <= floor or self.deadline.passed or not np.isfinite(margin):
                break
            slopes, responses, outputs = self._responses(point, groups)
            slope = np.where(slopes[:, aim] > 0, point > 0, point < 1) * slopes[:, aim]
            # Signs reach corners and bang-bang signals at once. The slope itself finds a minimum inside.
            moves = [np.sign(slope), slope / (np.abs(slope).max() + 1e-300)]
            trials = [point - stride * step * move for move in moves for step in _STRIDES]
            if self.space.disturbances:
                order = np.sort(np.abs(slope))[::-1]
                trials += [
                    point - moves[0] * (np.abs(slope) >= order[int(s * len(order) / 3)]) for s in _STRIDES
                ]
            if turn < 2 and responses is not None:
                trials += list(self._extremes(point, groups, responses, outputs, aim))
            points = np.unique(np.clip(trials, 0, 1), axis=0)
            margins = np.nan_to_num(self._keep(points)[:, aim], nan=np.inf)
            best = int(np.argmin(margins))
            gain = margin - margins[best]
            if not gain > 1e-5 * abs(margin):
                break
            stride = min(1.0, 10 * np.abs(points[best] - point).max())
            point, margin = points[best], float(margins[best])
        return margin

    def _responses(
        self, point: np.ndarray, groups: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        """The margins' slopes by coordinate, the outputs' slopes by group, and the outputs themselves."""
        members = groups == np.arange(groups.max() + 1)[:, None]
        sizes = np.where(np.arange(len(members)) < len(self.space.ranges), *_NUDGES)
        nudges = np.where(members @ point > members.sum(axis=1) / 2, -sizes, sizes)
        margins, outputs = self._simulated(np.vstack([point, point + nudges[:, None] * members]))
        slopes = np.nan_to_num((margins[1:] - margins[0]) / nudges[:, None], posinf=0, neginf=0)[groups]
        if len(outputs) < len(margins):
            return slopes, None, outputs[0]
        outputs[1:] -= outputs[0]
        outputs[1:] /= nudges[:, None, None]
        outputs[1:][~np.isfinite(outputs[1:])] = 0
        return slopes, outputs[1:], outputs[0]

    def _extremes(
        self, point: np.ndarray, groups: np.ndarray, responses: np.ndarray, outputs: np.ndarray, aim: int
    ) -> np.ndarray:
        """Corners that drive one output furthest at one time: those that look worst in the linear model."""
        level = np.bincount(groups, point) / np.bincount(groups)
        flat = responses.reshape(len(level), -1)
        centre, radius = outputs.ravel() + (0.5 - level) @ flat, np.abs(flat).sum(axis=0) / 2
        stretches = np.array_split(np.arange(flat.shape[1]).reshape(outputs.shape), _TARGETS, axis=1)
        own = self.scorer.read_by(aim)[:_TRIED]
        corners, lowest = [], {1: centre - radius, -1: -centre - radius}
        for sign, stretch in itertools.product(lowest, stretches):
            for times in stretch[own]:
                pull = sign * flat[:, times[np.argmin(lowest[sign][times])]]
                # Pieces that have no effect keep the level before them, so as to add no switches.
                corners.append(np.where(np.abs(pull) > 1e-5 * np.abs(pull).max(), pull < 0, np.nan))
        points = self.space.filled(np.array(corners)[:, groups], point)
        levels = points[:, np.unique(groups, return_index=True)[1]]
        predicted = outputs + ((levels - level) @ flat).reshape(-1, *outputs.shape)
        return points[np.argsort(self.scorer.margins({}, predicted)[:, aim])[:_TRIED]]

    def _distinct(self, ranked: np.ndarray) -> np.ndarray:
        """The first few of these points that differ."""
        ranked = ranked[: 8 * _STARTS]
        return ranked[np.sort(np.unique(self.points[ranked], axis=0, return_index=True)[1])][:_STARTS]

    def _keep(self, points: np.ndarray) -> np.ndarray:
        margins = self._simulated(points)[0]
        self.points, self.margins = np.vstack([self.points, points]), np.vstack([self.margins, margins])
        return margins

    def _simulated(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The margins, and the outputs of the first block of runs."""
        margins, first = [], None
        for start in range(0, len(points), self.block + 1):
            batch = self.scorer.simulate({}, points[start : start + self.block + 1], self.deadline)
            margins.append(self.scorer.scores({}, batch).margins)
            first = first or batch
        assert first is not None
        self.left, self.steps = self.left - len(points), float(np.median(first.steps))
        return np.concatenate(margins), first.outputs
