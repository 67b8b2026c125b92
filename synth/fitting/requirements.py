"""The best fit that is proved to meet the requirements.

Where the best fit of all breaks one, the sampled margins of the worst runs become constraints, by the method
of multipliers. Each proof that fails adds its worst run, and asks for more margin.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction

import numpy as np

from stlset.outcome import Outcome, Verdict
from stlset.proving import prove
from stlset.search.scoring import Scorer
from synth.fitting.descent import descended, scored
from synth.fitting.misfit import Misfit, Terms
from synth.fitting.multistart import Multistart
from synth.fitting.points import Points
from synth.fitting.runs import Effort

# What is asked of each margin, as a share of how far it moves when the parameters change by their own size.
MARGINS = 1e-3, 6e-3, 0.04, 0.2
SAMPLED_RUNS = 128
_UPDATES = 12  # of the multipliers


class Constrained:
    """A misfit with a further error for each kept run and requirement whose margin falls short."""

    def __init__(self, misfit: Misfit, search: Multistart, fit: Points) -> None:
        self.misfit, self._random, problem = misfit, np.random.default_rng(search.seed), misfit.problem
        self._deadline, self.resolution = search.deadline, misfit.resolution
        self._scorers = [
            Scorer(c, problem.parameters, tolerance=1e-9) for c in problem.claims if c.requirements
        ]
        self._runs = [np.full((1, scorer.space.size), 0.5) for scorer in self._scorers]
        self.weight, self.wanted = max(1.0 if problem.study else 1e-2, abs(fit.costs[0])), 0.0
        self._shifts = [np.zeros((1, len(scorer.formulas))) for scorer in self._scorers]
        nearby = fit.values + 0.1 * (search.box.draw(self._random, 16).values - fit.values).clip(
            -(size := abs(fit.values) + fit.knees), size
        )
        self._scales = []
        for scorer, runs in zip(self._scorers, self._runs, strict=True):
            margins = self._margins(scorer, runs, np.vstack([fit.values, nearby]))[:, 0]
            with np.errstate(all="ignore"):
                moved = 10 * np.nan_to_num(abs(margins[1:] - margins[0]), posinf=0).mean(axis=0)
            self._scales.append(np.where(moved > 0, moved, np.nan_to_num(abs(margins[0]), nan=1)))

    @property
    def laplace(self) -> np.ndarray:
        return np.append(self.misfit.laplace, np.zeros(sum(shifts.size for shifts in self._shifts), bool))

    def terms(self, values: np.ndarray, effort: Effort) -> Terms:
        own, pairs = (
            self.misfit.terms(values, effort),
            zip(self._shortfalls(values), self._shifts, strict=True),
        )
        excess = np.hstack(
            [np.maximum(short + shifts, 0).reshape(len(values), -1) for short, shifts in pairs]
        )
        errors = np.hstack([own.errors, np.sqrt(2 * self.weight) * excess])
        effort.work += 5000 * len(values) * sum(map(len, self._runs))
        return Terms(errors, np.hstack([own.sigmas, np.ones_like(excess)]), own.price)

    def sigmas(self, terms: Terms) -> np.ndarray:
        return terms.sigmas

    def cost(self, terms: Terms) -> np.ndarray:
        size = len(self.misfit.laplace)
        own = self.misfit.cost(Terms(terms.errors[..., :size], terms.sigmas[..., :size], terms.price))
        return own + np.nan_to_num(
            (terms.errors[..., size:] ** 2).sum(axis=-1) / 2, nan=np.inf, posinf=np.inf
        )

    def attack(self, values: np.ndarray) -> float:
        """The least margin of many runs under one parameter set. The worst of them are kept."""
        least = np.inf
        for i, scorer in enumerate(self._scorers):
            drawn = scorer.space.draw(self._random, SAMPLED_RUNS if scorer.space.size else 0)
            runs = np.vstack([self._runs[i], drawn])
            margins = np.nan_to_num(self._margins(scorer, runs, values)[0], nan=-np.inf)
            worst = np.unique(margins.argmin(axis=0))
            self._keep(i, runs[worst[worst >= len(self._runs[i])]])
            least = min(least, margins.min())
        return least

    def learn(self, outcome: Outcome) -> None:
        """Keep the worst runs that a proof has met."""
        for i, scorer in enumerate(self._scorers):
            claim, example = scorer.claim, outcome.counterexample
            labels = map(claim.label, claim.requirements)
            runs = [outcome.explanations[label].run for label in labels if label in outcome.explanations]
            runs += [example.run] if example and example.scenario == claim.scenario else []
            for run in runs if scorer.space.size else ():
                self._keep(i, scorer.space.point(run)[None])

    def update(self, values: np.ndarray, before: float) -> float:
        """Move the multipliers, and stiffen the penalty if that is slow. Returns how far off they were."""
        pairs = list(zip(self._shortfalls(values), self._shifts, strict=True))
        shifts = [np.maximum(old + np.nan_to_num(short[0]), 0) for short, old in pairs]
        error = max(abs(new - old).max() for new, (_, old) in zip(shifts, pairs, strict=True))
        factor = 10 if error > before / 4 else 1
        self.weight, self._shifts = self.weight * factor, [each / factor for each in shifts]
        return error

    def _keep(self, i: int, runs: np.ndarray) -> None:
        self._runs[i] = np.vstack([self._runs[i], runs])
        self._shifts[i] = np.vstack([self._shifts[i], np.zeros((len(runs), self._shifts[i].shape[1]))])

    def _shortfalls(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """A margin that stays at 0 whatever the parameters, as of x >= 0 from x = 0, is left to the proof."""
        for scorer, runs, scales in zip(self._scorers, self._runs, self._scales, strict=True):
            margins = self._margins(scorer, runs, values)
            with np.errstate(all="ignore"):
                yield np.where(margins == 0, 0, np.clip(self.wanted - margins / scales, -1e6, 1e6))

    def _margins(self, scorer: Scorer, runs: np.ndarray, values: np.ndarray) -> np.ndarray:
        """As (parameter set, run, requirement)."""
        named = dict(zip(self.misfit.problem.parameters, values.repeat(len(runs), axis=0).T, strict=True))
        batch = scorer.simulate(named, np.tile(runs, (len(values), 1)), self._deadline)
        return scorer.scores(named, batch).margins.reshape(len(values), len(runs), -1)


def proved_fit(
    search: Multistart, misfit: Misfit, best: Points, gap: float
) -> tuple[dict[str, Fraction], Outcome | None]:
    """Parameters at or near the `best` fit, and the outcome of their proof if they were worth one."""
    constrained, parameters, outcome = Constrained(misfit, search, best), search.rounded(best), None
    rival = Multistart(constrained, search.box, search.seed, search.deadline, search.report)
    tried = []
    for wanted in 0, *MARGINS:
        if wanted:
            constrained.wanted = wanted
            best = _within(constrained, rival, best, is_first=wanted == MARGINS[0])
            parameters = rival.rounded(best)
        if search.deadline.passed:
            return parameters, None
        if parameters in tried:
            continue
        tried.append(parameters)
        if constrained.attack(np.array([list(map(float, parameters.values()))])) < 0:
            outcome = None
            continue
        outcome = _proof(misfit, parameters, search, gap, search.report)
        if outcome.verdict == Verdict.PROVED:
            break
        constrained.learn(outcome)
    return parameters, outcome


def _within(constrained: Constrained, search: Multistart, start: Points, is_first: bool) -> Points:
    """The constrained optimum. The first time, it may lie far from the free one, so many starts are tried."""
    effort, error = Effort(1e-9, 30 * search.state.most_steps, 100, search.deadline), np.inf
    if is_first:
        constrained.weight *= 100
        search.search(start, rounds=2)
        start = scored(constrained, search.state.optima.best(1).joined(start), effort).best(1)
    for _ in range(_UPDATES):
        start = descended(constrained, search.box, start, effort, steps=40, finishing=True)
        constrained.attack(start.values)
        if (error := constrained.update(start.values, error)) < constrained.wanted / 5:
            break
    return start


def _proof(
    misfit: Misfit,
    parameters: dict[str, Fraction],
    search: Multistart,
    gap: float,
    report: Callable[[str], None],
) -> Outcome:
    claims, warnings = misfit.problem.bound(parameters)
    outcome = prove(
        claims,
        gap=gap,
        seed=search.seed,
        deadline=search.deadline,
        progress=lambda text: report(f"The fit: {text}"),
    )
    return replace(outcome, warnings=[*outcome.warnings, *warnings])
