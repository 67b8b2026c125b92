"""The best of many local optima."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from reach.deadline import Deadline
from synth.fitting.descent import Cost, descended, scored
from synth.fitting.misfit import Misfit
from synth.fitting.points import Box, Points
from synth.fitting.runs import Effort, full_accuracy
from synth.fitting.separable import Separated

STARTS, DRAWS = 24, 8  # in a round, and the draws from which each start is the best
LEADERS = 4
MAX_ROUNDS, MAX_STEPS = 40, 200
AGREEMENT = 3  # starts that must have reached the best cost
PATIENCE = 12  # rounds without a gain that end a search which lacks that agreement
CHEAP, BUDGET = 4e8, 5e9  # `Effort.work`: that is worth a further look, and after which no round begins
TOLERANCE = 1e-6


@dataclass
class Progress:
    """The state of a search between two rounds. `optima` has the best first."""

    optima: Points
    best_costs: list[float] = field(default_factory=list)
    work: float = 0.0
    most_steps: int = 3000


class Multistart:
    def __init__(
        self, cost: Cost, box: Box, seed: int, deadline: Deadline, report: Callable[[str], None]
    ) -> None:
        self.cost, self.box, self.seed, self.deadline, self.report = cost, box, seed, deadline, report
        self.state = Progress(box.points(np.zeros((0, len(box.low)))))

    def search(
        self,
        guesses: Points | None,
        save: Callable[[Progress], None] = lambda state: None,
        rounds: int = MAX_ROUNDS,
    ) -> None:
        """`guesses` join the first round."""
        while len(self.state.best_costs) < rounds and not (self.is_done or self.deadline.passed):
            self._round(None if self.state.best_costs else guesses)
            if not self.deadline.passed:
                save(self.state)

    @property
    def agreeing(self) -> int:
        """How many starts have reached the best cost."""
        costs = self.state.optima.costs
        return int((costs <= costs[0] + self._same(costs[0])).sum()) if np.isfinite(costs).any() else 0

    @property
    def is_done(self) -> bool:
        costs = self.state.best_costs
        if not costs:
            return False
        idle = sum(cost <= costs[-1] + self._same(costs[-1]) for cost in costs) - 1
        # More parameters leave room for more optima, unless most starts find the same one.
        room = len(self.box.low) // 5 * (2 * self.agreeing < len(self.state.optima.costs))
        patience = max(room, 2 if self.state.work < CHEAP else 1)
        patience = patience if self.agreeing >= AGREEMENT else max(patience, PATIENCE)
        return idle >= patience or self.state.work >= BUDGET

    def finished(self) -> Points:
        """The best optimum, after a descent at full accuracy."""
        starts = self.state.optima.best(4)
        effort = full_accuracy(self.deadline)
        effort.most_steps = 30 * self.state.most_steps
        best = scored(self.cost, starts, effort).best(1)
        best = descended(self.cost, self.box, best, effort, steps=40, finishing=True, report=self._say)
        return starts.best(1) if self.deadline.passed else best

    def rounded(self, best: Points) -> dict[str, Fraction]:
        """The shortest decimals, of four digits or more, that fit as well."""
        values = best.values[0]
        # A descent in the logarithm only approaches 0.
        tiny = np.flatnonzero(self.box.holds_zero & (abs(values) < 1e-6 * (self.box.high - self.box.low)))
        if tiny.size:
            zeroed = self._as_good(np.vstack([values * (1 - np.eye(len(values))[tiny]), values]))
            options = np.array([values, values])
            options[0, tiny[zeroed[:-1]]] = 0
            values = options[self._as_good(options).argmax()]
        decimals = [self.box.exact(values, digits) for digits in range(4, 18)]
        return decimals[self._as_good([list(map(float, each.values())) for each in decimals]).argmax()]

    def _as_good(self, values: Any) -> np.ndarray:
        """Which of these parameter sets fit as well as the last."""
        costs = scored(self.cost, self.box.points(values), full_accuracy(self.deadline)).costs
        return np.append(costs[:-1] < costs[-1] + self.cost.resolution(costs[-1]) / 10, True)

    def _round(self, guesses: Points | None) -> None:
        state, random = self.state, np.random.default_rng([self.seed, len(self.state.best_costs)])
        effort = Effort(TOLERANCE, state.most_steps, 100, self.deadline)
        draws = self.box.draw(random, STARTS * DRAWS)
        cost = (
            Separated(self.cost, self.box, draws.values, effort)
            if isinstance(self.cost, Misfit)
            else self.cost
        )
        draws = scored(cost, draws, effort)
        if effort.cut_short and np.isfinite(draws.costs).mean() < 0.5:
            state.most_steps = effort.most_steps = min(10 * state.most_steps, 3_000_000)
        starts = draws.best(STARTS)
        if state.best_costs:
            starts = starts.best(STARTS // 2).joined(self._neighbours(random, STARTS // 2))
        if guesses:
            starts = guesses.joined(starts)
        # The best few go ahead in the first round, so that a good answer exists early.
        for part in np.split(np.arange(len(starts.costs)), [] if state.best_costs else [LEADERS]):
            state.optima = state.optima.joined(self._descended(cost, starts.take(part), effort)).best()
        state.work += effort.work
        state.best_costs.append(float(state.optima.costs[0]))

    def _descended(self, cost: Cost, starts: Points, effort: Effort) -> Points:
        """In long steps, unless they miss something at a start or at an optimum, such as a short pulse."""
        rival, coarse = self.state.optima.costs.min(initial=np.inf), replace(effort, fewest_steps=0, work=0.0)
        descent = partial(descended, cost, self.box, steps=MAX_STEPS, rival=rival, report=self._say)
        found = scored(cost, starts, effort)
        if suffices := self._agree(found.costs, scored(cost, starts, coarse).costs):
            rough = descent(starts, coarse).best()
            found = scored(cost, rough, effort)
            found = rough if self.deadline.passed else found
            suffices = self._agree(found.costs[:AGREEMENT], rough.costs[:AGREEMENT])
        found = found if suffices else descent(found, effort)
        effort.work += coarse.work
        if not isinstance(cost, Separated):
            return found
        completed = cost.completed(found, effort)
        if self.deadline.passed:  # the best point so far is still the answer, and needs its scales
            return cost.completed(found.best(1), replace(effort, deadline=Deadline()))
        return completed

    def _agree(self, costs: np.ndarray, others: np.ndarray) -> bool:
        slack = np.where(np.isfinite(costs), self._same(costs), 0)
        return bool(np.isclose(costs, others, rtol=0, atol=slack).all())

    def _neighbours(self, random: np.random.Generator, count: int) -> Points:
        """Good optima with some parameters drawn again. Often only a part of the model is wrong."""
        costs = self.state.optima.costs
        distinct = np.flatnonzero(np.append(True, costs[1:] > costs[:-1] + self._same(costs[:-1])))
        old, new = self.state.optima.take(random.choice(distinct[:4], count)), self.box.draw(random, count)
        kept = random.random(new.values.shape) > random.uniform(0.2, 0.6, (count, 1))
        return Points(np.where(kept, old.values, new.values), np.where(kept, old.knees, new.knees), new.costs)

    def _same(self, cost: Any) -> Any:
        """Costs that are this close count as one optimum."""
        return 30 * self.cost.resolution(cost) + 1e-10

    def _say(self, best: float) -> None:
        self.report(f"Fitting, after {len(self.state.optima.costs)} starts: the least cost is {best:.6g}")


def guessed(box: Box, *guesses: Mapping[str, Any] | None) -> Points | None:
    """Those guesses that give every parameter a value."""
    whole = [guess for guess in guesses if guess is not None and box.ranges.keys() <= guess.keys()]
    return box.points([[float(guess[key]) for key in box.ranges] for guess in whole]) if whole else None
