"""Training through events, where each run jumps and switches at instants of its own.

No common grid holds those, so margins come from the accurate simulator, which locates every crossing and
samples both sides of it. A slope is a difference of two such runs. In the second one each crossing, and each
sample that is tied to it, has moved by -(dg/dp) / (dg/dt), where g is its guard along the run.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array, lax

from reach.expression import names
from stlset.search.scoring import Scorer
from synth.solving.objective import Objective
from synth.training import ParameterSpace, Population, Settings, Trainer

NUDGE = 1e-4  # of a range
LEAPS = 0.01, 0.3  # of a range, between which the way off a plateau is sought
CLEARANCE = 0.005  # of a range, that is kept from where a count or a mode fails
MOST_GROUPS = 8  # of the coordinates of a run, that are nudged in one epoch


class Tangent(NamedTuple):
    """Each candidate's (run, requirement) margins and cost, and their slopes along one more axis."""

    margins: Any
    cost: Any
    by_parameter: Any
    by_run: Any
    cost_by_parameter: Any


class EventTrainer(Trainer):
    """JAX sees only the tangent of the objective, and compiles no model. A residual network has no effect."""

    def __init__(
        self,
        objective: Objective,
        space: ParameterSpace,
        settings: Settings,
        state_counts: Sequence[int] = (),
    ) -> None:
        labels = len(objective.labels)
        super().__init__(self._linear, space, objective.draw_runs, labels, settings, state_counts, np.float64)
        self.objective, self.clearance = objective, CLEARANCE
        self._stepwise = np.array([each for scorer in objective.scorers for each in _stepwise(scorer)], bool)
        groups = [scorer.space.groups(MOST_GROUPS) for scorer in objective.scorers]
        firsts = np.cumsum([0, *(each.max(initial=-1) + 1 for each in groups)])
        joined = np.concatenate([first + each for first, each in zip(firsts, groups, strict=False)])
        self._groups = joined == np.arange(firsts[-1])[:, None]  # (group, coordinate)
        # The work of an epoch over that on a grid, roughly.
        self.dearness = 3 * (2 + len(space.names) + min(len(self._groups), MOST_GROUPS))

    def tangent(
        self, positions: np.ndarray, runs: np.ndarray, random: np.random.Generator, slopes: bool = True
    ) -> Tangent:
        """Only the worst run of each requirement is nudged. The others take its slopes by the parameters."""
        margins, cost = self._measured(positions, runs)
        count, _, requirements = margins.shape
        tangent = Tangent(
            margins,
            cost,
            np.zeros((*margins.shape, positions.shape[1])),
            np.zeros((*margins.shape, runs.shape[2])),
            np.zeros(positions.shape),
        )
        if not slopes:
            return tangent
        worst, rows = margins.argmin(axis=1), np.arange(count)[:, None]
        needed = (worst[..., None] == np.arange(runs.shape[1])).any(axis=1)
        needed[:, 0] |= bool(self.objective.problem.observations)  # which are compared with the first run
        chosen = np.argsort(~needed, axis=1, kind="stable")[:, : needed.sum(axis=1).max()]
        runs, margins = runs[rows, chosen], margins[rows, chosen]

        by_parameter, tangent.cost_by_parameter[:] = self._by_parameter(positions, runs, margins, cost, NUDGE)
        own = rows, margins.argmin(axis=1), np.arange(requirements)
        tangent.by_parameter[:] = by_parameter[own][:, None]
        tangent.by_parameter[rows, chosen] = by_parameter
        # Whether an event fires has no slope, so a count or a mode can fail on a plateau. Leaps see its edge.
        flat = (margins[own] < 0) & ~by_parameter[own].any(axis=2)
        if (stuck := flat.any(axis=1) & np.isfinite(margins).all(axis=(1, 2))).any():
            leaps = LEAPS[0] * (LEAPS[1] / LEAPS[0]) ** random.random(positions.shape)
            leaps *= random.choice([-1, 1], positions.shape)
            by_parameter[stuck], _ = self._by_parameter(
                *(x[stuck] for x in (positions, runs, margins, cost, leaps))
            )
            tangent.by_parameter[:] += (flat[..., None] * by_parameter[own])[:, None]
        if self.settings.adversaries and len(self._groups):
            groups = random.permutation(self._groups)[:MOST_GROUPS]
            tangent.by_run[rows, chosen] = self._by_run(positions, runs, margins, groups)
        return tangent

    def _fixed(
        self, old: Population, runs: np.ndarray, random: np.random.Generator, is_learning: bool
    ) -> Any:
        tangent = self.tangent(old.learned.position, runs, random, is_learning)
        if is_learning and self._stepwise.any():
            self._keep_clear(tangent, old.learned.position, runs, random)
        return tangent

    def _keep_clear(
        self, tangent: Tangent, positions: np.ndarray, runs: np.ndarray, random: np.random.Generator
    ) -> None:
        """Let a count or a mode fail already near its edge, where runs graze a guard and proofs are hard."""
        space = self.space
        move = self.clearance * (space.high - space.low) * random.choice([-1, 1], positions.shape)
        for moved in np.clip([positions + move, positions - move], space.low, space.high):
            after, _ = self._measured(moved, runs)
            fails = self._stepwise & (tangent.margins > 0) & (after < 0) & np.isfinite(after)
            steps = space.values(moved) - space.values(positions)
            tangent.by_parameter[fails] = _slopes(tangent.margins, after[..., None], steps[:, None, None])[
                fails
            ]
            tangent.margins[fails] = after[fails]

    def _linear(self, values: Array, tangent: Tangent, runs: Array, residuals: Any = ()) -> Any:
        values, runs = values - lax.stop_gradient(values), runs - lax.stop_gradient(runs)
        margins = tangent.margins + (tangent.by_parameter * values[:, :, None]).sum(axis=-1)
        margins += (tangent.by_run * runs[:, :, None]).sum(axis=-1)
        cost = tangent.cost + (tangent.cost_by_parameter * values[:, 0]).sum(axis=-1)
        return (margins, cost) if self.objective.has_goal else margins

    def _measured(self, positions: np.ndarray, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Candidates and runs gather in corners, and each distinct pair is simulated once."""
        values, (count, each, size) = self.space.values(positions), runs.shape
        if size and self.objective.problem.observations:  # which need a candidate's runs together
            return self.objective.measure(values, runs)[:2]
        pairs = np.hstack([values.repeat(each, axis=0), runs.reshape(count * each, size)])
        pairs, back = np.unique(pairs, axis=0, return_inverse=True)
        values, points = np.hsplit(pairs, [values.shape[1]])
        measured, back = self.objective.measure(values, points[:, None]), back.reshape(count, each)
        return measured.margins[back, 0], measured.cost[back[:, 0]]

    def _by_parameter(
        self, positions: np.ndarray, runs: np.ndarray, margins: np.ndarray, cost: np.ndarray, shares: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """The slopes of the margins and the cost, over these shares of the ranges."""
        space, (count, size) = self.space, positions.shape
        if not size:
            return np.zeros((*margins.shape, 0)), np.zeros((count, 0))
        moves = shares * (space.high - space.low)
        inside = (space.low <= positions + moves) & (positions + moves <= space.high)
        moved = positions + np.where(inside, moves, -moves)
        trials = np.where(np.eye(size, dtype=bool), moved[:, None], positions[:, None])
        after, cost_after = self._measured(trials.reshape(-1, size), runs.repeat(size, axis=0))
        after = np.moveaxis(after.reshape(count, size, *margins.shape[1:]), 1, -1)
        steps = space.values(moved) - space.values(positions)
        return (
            _slopes(margins, after, steps[:, None, None]),
            _slopes(cost, cost_after.reshape(count, size), steps),
        )

    def _by_run(
        self, positions: np.ndarray, runs: np.ndarray, margins: np.ndarray, groups: np.ndarray
    ) -> np.ndarray:
        """The coordinates of a group move together, and share their slope."""
        steps = np.where(runs @ groups.T > groups.sum(axis=1) / 2, -NUDGE, NUDGE)
        trials = runs[:, :, None] + steps[..., None] * groups
        after, _ = self._measured(positions, trials.reshape(len(runs), -1, runs.shape[2]))
        after = after.reshape(*steps.shape, -1).swapaxes(2, 3)
        slopes = _slopes(margins, after, steps[:, :, None]) @ groups
        slopes[:, : bool(self.objective.problem.observations)] = 0  # the first run stays the central one
        return slopes


def _stepwise(scorer: Scorer) -> list[bool]:
    """Whether each requirement reads a signal that only jumps change."""
    program = scorer.simulator.program
    used = [set(names(output)) for output in scorer.simulator.outputs]
    jumps = [each.isdisjoint(program.moving) and not each.isdisjoint(program.states) for each in used]
    return [any(jumps[i] for i in scorer.read_by(place)) for place in range(len(scorer.formulas))]


def _slopes(before: np.ndarray, after: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """0 where a run fails, or only rounding differs. The rise to a mode's 1e300 is cut, lest it overflow."""
    with np.errstate(all="ignore"):
        size = np.abs(before)[..., None]
        rises = after - before[..., None]
        slopes = np.clip(rises, -1e3 * (size + 1), 1e3 * (size + 1)) / steps
        return np.where(np.isfinite(rises) & np.isfinite(slopes) & (np.abs(rises) > 1e-12 * size), slopes, 0)
