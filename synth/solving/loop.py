"""Train, attack, prove, and let each failure decide what to train next."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from reach.deadline import Deadline
from reach.model.ensemble import Run
from stlset.outcome import Outcome, Verdict
from stlset.proving import prove, prove_infeasible
from synth.answers.result import Result
from synth.fitting.fit import fit
from synth.formats.run_folder import SOLVE_RESULTS, RunFolder, opened
from synth.loading import Problem
from synth.solving import checkpoint
from synth.solving.methods import METHODS, Method, method_of
from synth.solving.objective import Objective
from synth.solving.selection import Finalist, choose
from synth.solving.stages import StagedTraining
from synth.solving.state import SearchState, history

RESTARTS = 3  # of the search, while nothing meets the requirements
MAX_REFINEMENTS = 2  # of the grid
# After each proof that was too hard: the share of the margin that may go for an easier one, and the effort.
FALLBACKS = [(0.15, 1.0), (0.7, 2.0)]
THIN_EFFORT = 0.15  # for a goal's first, thin margin: giving up a little of the goal beats a long proof
EASIER = 0.3  # the fall in difficulty, a logarithm, that is worth a second proof


def solve(
    problem: Problem,
    *,
    seed: int = 0,
    method: str | Method = "default",
    gap: float = 0.02,
    time_limit: float | None = None,
    deadline: Deadline | None = None,
    progress: Callable[[str], None] | None = None,
    out: str | Path | None = None,
    start: Mapping[str, Any] | None = None,
    inputs: Iterable[Path] = (),
) -> Result:
    """Find parameters and prove them. Without a proof, the best attempt is returned as `unknown`.

    With a `start`, those parameters are polished and proved first, and a search follows only if that fails.
    The folder `out` keeps the result, the history and a checkpoint, from which the same call resumes.
    None of them may replace the problem's files, or other `inputs`.
    """
    chosen = method_of(method)
    begin = None if start is None else [float(start[key]) for key in problem.parameters]
    identity = [problem.identity, checkpoint.described(chosen), seed, begin]
    deadline = deadline or Deadline(time_limit)
    state = SearchState(list(chosen.polish[-1:] if begin else chosen.explore))
    training = StagedTraining(Objective(problem), chosen, state, seed)
    adopts = partial(checkpoint.fits, training.template, problem.parameters)
    files = [*problem.files, *inputs]
    with opened(out, SOLVE_RESULTS, identity, files, adopts if problem.may_be_respelt else None) as folder:
        if folder and (saved := folder.resume(partial(checkpoint.restored, training.template))):
            training = StagedTraining(training.objective, chosen, saved, seed)
        # Training takes over from a fit that cannot be proved, and only it has a checkpoint.
        fits = problem.is_fit and chosen == METHODS["default"] and training.state is state
        result = fit(problem, seed, gap, deadline, progress, start) if fits else None
        if result is None or not (result.verdict == Verdict.PROVED or deadline.passed):
            loop = SynthesisLoop(training, folder, gap, seed, deadline, progress)
            result = loop.run(None if begin is None else training.space.positions(begin))
        if folder:
            folder.save_solved(result, deadline.passed)
    return result


class SynthesisLoop:
    """The rounds of one search."""

    def __init__(
        self,
        training: StagedTraining,
        folder: RunFolder | None,
        gap: float,
        seed: int,
        deadline: Deadline,
        progress: Callable[[str], None] | None,
    ) -> None:
        self.training, self.folder, self.gap, self.seed, self.deadline = training, folder, gap, seed, deadline
        self.state, self.method, self.problem = training.state, training.method, training.objective.problem
        self.report = progress or (lambda text: None)
        self.outcomes: dict[int, Outcome] = {}  # by round

    def run(self, start: np.ndarray | None = None) -> Result:
        self._rounds(start)
        return self._result(start)

    def _rounds(self, start: np.ndarray | None) -> None:
        self._save()
        if self.deadline.passed:
            return
        if not self.state.grids:
            self.report("Choosing a grid from the dynamics")
            self.training.begin(start)
        rounds = self.state.rounds
        while len(rounds) < self.method.rounds and not (rounds and rounds[-1]["next"] is None):
            while self.state.plan and not self.deadline.passed:
                self.training.advance(self.deadline, self.report)
                self._save()
            if self.deadline.passed or not self._round():
                break
            self._save()

    def _round(self) -> bool:
        """Judge the best candidate, and plan what follows. False if there is none left to judge."""
        rounds = self.state.rounds
        tie, effort = self._terms(rounds)
        tried = [entry["parameters"] for entry in rounds if entry["verdict"]]
        finalist = choose(self.training, tie, tried, self.deadline)
        if self.deadline.passed:
            return False
        if finalist is None or self._no_easier(finalist):
            if rounds:
                rounds[-1]["next"] = None
            return False
        entry = {
            "candidate": finalist.number,
            "parameters": finalist.parameters,
            "sampled": finalist.margin,
            "blocking": self.training.objective.labels[finalist.margins.argmin()],
            "cost": finalist.cost if self.training.objective.has_goal else None,
            "difficulty": finalist.difficulty,
            "verdict": None,
            "robustness": None,
        }
        following = self._after_attack(finalist) if len(rounds) + 1 < self.method.rounds else None
        if following is None:
            if finalist.margin < 0:
                outcome, following = self._without_candidate()
            else:
                hints = [
                    self.training.objective.run(i, finalist.worst[i]) for i in finalist.margins.argsort()
                ]
                outcome = self._prove(finalist.parameters, effort=effort, hints=hints)
                following = self._after_proof(finalist, outcome)
            if outcome:
                self.outcomes[len(rounds)] = outcome
                entry |= {"verdict": str(outcome.verdict), "robustness": list(outcome.robustness)}
        rounds.append(entry | {"next": following})
        return True

    def _terms(self, earlier: list[dict[str, Any]]) -> tuple[float, float]:
        """After these rounds: the share of the margin that may go for an easier proof, and its effort."""
        steps = [entry["next"] for entry in earlier]
        if hard := steps.count("ease"):
            return FALLBACKS[hard - 1]
        # Easier neighbours are untrained. Once attacks have kept breaking them, the trained ones get a turn.
        tie = self.method.tie if steps.count("attack") < 3 else 0
        objective = self.training.objective
        if objective.has_own_instants and not objective.has_goal:
            tie = 0  # the guess at a proof's work cannot see a graze, so a short proof tries the best first
        thin = (objective.has_goal or objective.has_own_instants) and len(steps) + 1 < self.method.rounds
        return tie, THIN_EFFORT if thin else 1.0

    def _no_easier(self, finalist: Finalist) -> bool:
        """Whether proving it would only repeat the last proof, which succeeded but left margin unproved."""
        last = self.state.rounds[-1] if self.state.rounds else {}
        eased = (last.get("verdict"), last.get("next")) == (Verdict.PROVED, "ease")
        return eased and finalist.difficulty > last.get("difficulty", math.inf) - EASIER

    def _after_attack(self, finalist: Finalist) -> str | None:
        """Return to training if it was misled, by its grid or by runs that it never met."""
        own, error, goal = finalist.own, finalist.error, self.training.objective.has_goal
        # A goal leaves next to no margin, so there only a loss of most of it counts.
        coarse = error > (1 if goal else 0.2) * abs(own) and own + error > 0
        if self.state.refinements < MAX_REFINEMENTS and (coarse or not math.isfinite(error)):
            self.training.refine(finalist.batches)
            self.state.plan = list(self.method.polish if own + error > 0 else self.method.explore)
            return "refine"
        attacks = 4 if finalist.margin < 0 else 2
        if self._count("attack") < attacks and own > 0 and finalist.margin < (0.1 if goal else 0.96) * own:
            self.training.learn_from(finalist.worst[np.argsort(-finalist.margins)], lasting=False)
            if goal and self._count("attack"):  # the margin is too thin for the runs that training can hold
                self.state.barrier_weight *= 3
            self.state.plan = list(self.method.polish[-1:])
            return "attack"
        return None

    def _without_candidate(self) -> tuple[Outcome | None, str | None]:
        restarts, outcome = self._count("restart"), None
        if self._best_proved() is not None:
            return None, None
        if restarts == 1:
            self.report("Nothing meets the requirements so far. Trying to prove that nothing can")
            options: dict[str, Any] = {"deadline": self.deadline, "progress": self.report}
            outcome = prove_infeasible(self.problem.claims, self.problem.parameters, **options)
            if outcome.verdict == Verdict.INFEASIBLE:
                return outcome, None
        if restarts == RESTARTS or self.method.rounds == 1:
            return None, None
        self.state.plan = list(self.method.explore)
        return None, "restart"

    def _after_proof(self, finalist: Finalist, outcome: Outcome) -> str | None:
        lower, upper = outcome.robustness
        goal = self.training.objective.has_goal
        if outcome.verdict == Verdict.PROVED and (goal or lower >= 0.7 * finalist.margin):
            return None
        # The proof may have met a run that is far worse than any sample, whether or not that run fails.
        if upper < 0.8 * finalist.margin and (points := self._witnesses(outcome)):
            self.training.learn_from(np.array(points), lasting=True)
            self.state.plan = list(self.method.polish)
            return "counterexample"
        if self._count("ease") >= (1 if outcome.verdict == Verdict.PROVED else len(FALLBACKS)):
            return None
        if goal:
            self.state.barrier_weight *= 6
            self.state.plan = list(self.method.polish[-1:])
        return "ease"

    def _witnesses(self, outcome: Outcome) -> list[np.ndarray]:
        runs = witnesses(self.problem, outcome)
        return [
            self.training.objective.point(scenario, run, self.training.random()) for scenario, run in runs
        ]

    def _prove(self, parameters: dict[str, Fraction], **options: Any) -> Outcome:
        claims, warnings = self.problem.bound(parameters)
        usual: dict[str, Any] = {
            "gap": self.gap,
            "seed": self.seed,
            "deadline": self.deadline,
            # What is settled about one candidate is not the search's verdict.
            "progress": lambda text: self.report(f"Candidate {len(self.state.rounds) + 1}: {text}"),
        }
        outcome = prove(claims, **usual | options)
        return replace(outcome, warnings=[*outcome.warnings, *warnings])

    def _count(self, following: str) -> int:
        return sum(entry["next"] == following for entry in self.state.rounds)

    def _save(self) -> None:
        if self.folder and not self.deadline.passed:
            self.folder.save_checkpoint(*checkpoint.stored(self.state))

    def _best_proved(self) -> int | None:
        rounds = self.state.rounds
        proved = [i for i, entry in enumerate(rounds) if entry["verdict"] == Verdict.PROVED]
        return min(proved, key=lambda i: (rounds[i]["cost"] or 0, -rounds[i]["robustness"][0]), default=None)

    def _result(self, start: np.ndarray | None) -> Result:
        rounds, best = self.state.rounds, self._best_proved()
        if best is None and rounds:
            best = max(range(len(rounds)), key=lambda i: promise(rounds[i], i))
        if best is None:
            pool, space = self.state.pool, self.training.space
            position = (space.low + space.high) / 2 if start is None else start
            if pool:
                position = pool.measured[self.training.trainer.ranking(pool)[0]]
            parameters, entry = space.exact(position), {}
        else:
            parameters, entry = rounds[best]["parameters"], rounds[best]
        outcome = self.outcomes.get(-1 if best is None else best) or self._repeat(parameters, entry)
        if outcome.verdict not in (Verdict.PROVED, Verdict.INFEASIBLE):
            outcome = replace(outcome, verdict=Verdict.UNKNOWN, reason=self._reason(outcome, entry))
        extras = self.training.objective.goals(parameters) | {"rounds": rounds}
        curves = history(self.state.curves, self.state.trained) | {"chosen": entry.get("candidate")}
        return Result(outcome, parameters, self.problem, extras, curves)

    def _repeat(self, parameters: dict[str, Fraction], entry: dict[str, Any]) -> Outcome:
        """The outcome of a round before this run resumed, or bounds for an attempt that was never proved."""
        if self.deadline.passed:
            everything = (-math.inf, math.inf)
            return Outcome(
                Verdict.UNKNOWN, everything, dict.fromkeys(self.training.objective.labels, everything)
            )
        if entry.get("verdict") == Verdict.INFEASIBLE:
            return prove_infeasible(self.problem.claims, self.problem.parameters, deadline=self.deadline)
        if entry.get("verdict") == Verdict.PROVED:
            _, effort = self._terms(self.state.rounds[: self.state.rounds.index(entry)])
            return self._prove(parameters, effort=effort)
        return self._prove(parameters, gap=math.inf)

    def _reason(self, outcome: Outcome, entry: Mapping[str, Any]) -> str:
        if self.deadline.passed:
            more = "Run the same command to resume." if self.folder else "More time may help."
            return f"{self.deadline.cause} before a proof. These are the best parameters so far. {more}"
        if outcome.verdict == Verdict.UNKNOWN and not -math.inf < entry.get("sampled", 0) < 0:
            start = "These parameters met the requirements on every sampled run, but the proof stopped. "
            return start * (entry.get("sampled", -1) >= 0) + str(outcome.reason)
        example = outcome.counterexample
        blocking = (
            self.problem.claim(example.scenario).label(example.requirement) if example else entry["blocking"]
        )
        return (
            "No parameters were found that meet every requirement, nor a proof that none exist. "
            f"The best attempt is blocked by '{blocking}'. "
            "Widen the parameters' ranges, relax that requirement, or try another seed."
        )


def witnesses(problem: Problem, outcome: Outcome) -> list[tuple[str | None, Run]]:
    """The worst run that a proof has met, if any, with its scenario."""
    if example := outcome.counterexample:
        return [(example.scenario, example.run)]
    if not outcome.explanations:
        return []
    label = min(outcome.explanations, key=lambda label: outcome.requirements[label][1])
    claims = [c for c in problem.claims if label in map(c.label, c.requirements)]
    return [(claims[0].scenario, outcome.explanations[label].run)]


def promise(entry: Mapping[str, Any], index: int) -> tuple[bool, float, int]:
    """How good an unproved round is. A sampled margin counts only as far as no proof has contradicted it."""
    upper = entry["robustness"][1] if entry["robustness"] else min(entry["sampled"], 0)
    return entry["verdict"] == Verdict.INFEASIBLE, min(entry["sampled"], upper), index
