"""Train networks, attack them, prove them, and let each failure decide what to train next."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reach.deadline import Deadline
from reach.errors import InputError
from reach.model.ensemble import Run
from stlset.outcome import Outcome, Verdict
from stlset.proving import prove
from stlset.search.falsify import falsify
from synth.answers.result import Result
from synth.controllers.candidates import Accurate, Candidate, TrainableProblem
from synth.controllers.stages import CONTINUE, EXPLORE, POLISH, Training
from synth.controllers.state import State
from synth.formats import onnx
from synth.formats.numbers import to_json
from synth.formats.run_folder import FORMAT, RESULT, RunFolder, opened, solve_results
from synth.loading import Problem
from synth.solving.loop import promise, witnesses
from synth.solving.methods import METHODS, method_of
from synth.solving.objective import Objective
from synth.solving.state import history

ROUNDS = 12
MAX_REFINEMENTS = 2  # of the grid
MAX_ATTACKS = 4
# What follows each time that nothing meets the requirements.
RETRIES = "continue", "restart", "continue", "restart"
# For the first proof and after each that was too hard: the weight of what makes it hard, and its effort.
TERMS = (6.0, 0.1), (20.0, 0.3), (50.0, 1.0), (120.0, 2.0)


def solve(
    problem: Problem,
    *,
    seed: int = 0,
    method: Any = "default",
    gap: float = 0.02,
    deadline: Deadline,
    progress: Callable[[str], None] | None = None,
    out: str | Path | None = None,
    start: Mapping[str, Any] | None = None,
    inputs: Iterable[Path] = (),
) -> Result:
    """`synth.solving.solve` for a problem with networks to train. `out` also gets NAME.onnx for each."""
    if method_of(method) is not METHODS["default"]:
        raise InputError("Neural networks are trained by the default method only. Leave out the method.")
    trainable = TrainableProblem(problem)
    begin = None if start is None else [float(start[key]) for key in problem.parameters]
    position = None if begin is None else trainable.space.positions(begin)
    training = Training(trainable, State(list(EXPLORE), TERMS[0][0]), seed, position)
    identity = [problem.identity, "networks", seed, begin]
    with opened(out, solve_results(problem.trained_networks), identity, [*problem.files, *inputs]) as folder:
        if folder and (saved := folder.resume(partial(State.restored, training.untrained()))):
            training.state = saved
        result = _Loop(training, folder, gap, seed, deadline, progress or (lambda text: None)).run()
        if folder:
            files = {f"{key}.onnx": onnx.to_bytes(result.neural[key]) for key in trainable.networks}
            texts = {"history.json": to_json({"format": FORMAT} | result.history), RESULT: result.to_json()}
            folder.save_results(files | texts, deadline.passed)
    return result


class _Attacked(NamedTuple):
    """A candidate's `margins` by requirement on the `worst` runs that a search found, worst first.

    `own` is its margin on its last batch, and `error` how much of that the grid overstated.
    """

    problem: Problem
    parameters: dict[str, Fraction]
    margins: np.ndarray
    worst: list[tuple[str | None, Run]]
    own: float
    error: float
    accurate: Accurate

    @property
    def margin(self) -> float:
        return float(self.margins.min())


class _Loop:
    def __init__(
        self,
        training: Training,
        folder: RunFolder | None,
        gap: float,
        seed: int,
        deadline: Deadline,
        report: Callable[[str], None],
    ) -> None:
        self.training, self.folder, self.gap, self.seed = training, folder, gap, seed
        self.deadline, self.report = deadline, report
        self.state, self.trainable, self.objective = (
            training.state,
            training.trainable,
            training.trainable.objective,
        )
        self.outcomes: dict[int, Outcome] = {}  # by round

    def run(self) -> Result:
        state, rounds = self.state, self.state.rounds
        if not state.grids and not self.deadline.passed:
            self.report("Choosing a grid from the dynamics")
            self.training.begin()
            self.report("Compiling the training step")
        self._save()
        while not self.deadline.passed and not (rounds and rounds[-1]["next"] is None):
            if state.plan:
                self.training.advance(self.deadline, self.report)
            else:
                self._round()
            self._save()
        return self._result()

    def _round(self) -> None:
        """Judge the best candidate, and plan what follows."""
        rounds, candidate = self.state.rounds, self.state.candidates[0]
        self.report(f"Candidate {len(rounds) + 1}: looking for a counterexample")
        found = self._attack(candidate)
        if self.deadline.passed:
            return
        entry: dict[str, Any] = {
            "candidate": int(candidate.number),
            "sampled": found.margin,
            "blocking": self.objective.labels[found.margins.argmin()],
            "cost": found.accurate.measured.cost.item() if self.objective.has_goal else None,
            "effort": TERMS[self._count("ease")][1],
            "verdict": None,
            "robustness": None,
        }
        last = len(rounds) + 1 == ROUNDS
        following = None if last else self._after_attack(found)
        if following is None and found.margin <= 0:
            following = self._without_candidate()
        elif following is None:
            effort = TERMS[-1][1] if last else entry["effort"]
            outcome = self.outcomes[len(rounds)] = self._prove(found, effort)
            entry |= {
                "verdict": str(outcome.verdict),
                "robustness": list(outcome.robustness),
                "effort": effort,
            }
            following = self._after_proof(found, outcome)
        self.state.judged.append(candidate)
        rounds.append(entry | {"next": None if last else following})

    def _attack(self, candidate: Candidate) -> _Attacked:
        """Simulate accurately, and search for bad runs without the grid or the gradients."""
        problem, parameters = self.trainable.filled(candidate)
        found = [
            (margin, claim.label(key), claim.scenario, run)
            for claim in problem.bound(parameters)[0]
            for margin, key, run in falsify(claim, self.seed + len(self.state.rounds), self.deadline)
        ]
        found.sort(key=lambda entry: entry[0])
        accurate = self.trainable.measure(problem, parameters, candidate.runs)
        margins = accurate.measured.margins[0].min(axis=0)
        own, believed = float(margins.min()), float(candidate.margin)
        for margin, label, _, _ in found:
            i = self.objective.labels.index(label)
            margins[i] = min(margins[i], margin)
        error = 0.0 if believed in (own, -math.inf) else believed - own
        worst = [entry[2:] for entry in found]
        return _Attacked(problem, parameters, margins, worst, own, error, accurate)

    def _after_attack(self, found: _Attacked) -> str | None:
        """Return to training if it was misled, by its grid or by runs that it never met."""
        state, goal = self.state, self.objective.has_goal
        # A goal leaves next to no margin, so there only a loss of most of it counts.
        coarse = abs(found.error) > (1 if goal else 0.3) * abs(found.own) and found.own + found.error > 0
        if state.refinements < MAX_REFINEMENTS and (coarse or not math.isfinite(found.error)):
            self.training.refine(found.accurate)
            state.plan = [POLISH if found.own + found.error > 0 else CONTINUE]
            return "refine"
        attacks = MAX_ATTACKS if found.margin <= 0 else 1
        if (
            self._count("attack") < attacks
            and found.own > 0
            and found.margin < (0.1 if goal else 0.7) * found.own
        ):
            self._learn_from(found.worst)
            state.barrier_weight *= 3
            return "attack"
        return None

    def _without_candidate(self) -> str | None:
        tries = self._count("continue") + self._count("restart")
        if self._best_proved() is not None or tries == len(RETRIES):
            return None
        self.state.plan = list(EXPLORE) if RETRIES[tries] == "restart" else [CONTINUE]
        return RETRIES[tries]

    def _after_proof(self, found: _Attacked, outcome: Outcome) -> str | None:
        lower, upper = outcome.robustness
        proved = outcome.verdict == Verdict.PROVED
        if proved and (self.objective.has_goal or lower >= 0.7 * found.margin):
            return None
        # The proof may have met a run that is far worse than any sample, whether or not that run fails.
        if upper < 0.7 * found.margin and (runs := witnesses(found.problem, outcome)):
            self._learn_from(runs)
            return "counterexample"
        eased = self._count("ease") + 1
        if eased == len(TERMS) or self._best_proved() is not None:
            return None
        self.state.ease, self.state.plan = TERMS[eased][0], [POLISH]
        self.state.barrier_weight *= 6
        return "ease"

    def _learn_from(self, runs: list[tuple[str | None, Run]]) -> None:
        """The first of the runs is the worst."""
        points = [self.objective.point(scenario, run, self.training.random()) for scenario, run in runs[::-1]]
        self.training.learn_from(np.array(points))
        self.state.plan = [POLISH]

    def _prove(self, found: _Attacked, effort: float) -> Outcome:
        claims, warnings = found.problem.bound(found.parameters)
        outcome = prove(
            claims,
            gap=self.gap,
            effort=effort,
            seed=self.seed,
            hints=found.worst,
            deadline=self.deadline,
            # What is settled about one candidate is not the search's verdict.
            progress=lambda text: self.report(f"Candidate {len(self.state.rounds) + 1}: {text}"),
        )
        return replace(outcome, warnings=[*outcome.warnings, *warnings])

    def _count(self, following: str) -> int:
        return sum(entry["next"] == following for entry in self.state.rounds)

    def _save(self) -> None:
        if self.folder and not self.deadline.passed:
            self.folder.save_checkpoint(*self.state.stored())

    def _best_proved(self) -> int | None:
        rounds = self.state.rounds
        proved = [i for i, entry in enumerate(rounds) if entry["verdict"] == Verdict.PROVED]
        return min(proved, key=lambda i: (rounds[i]["cost"] or 0, -rounds[i]["robustness"][0]), default=None)

    def _result(self) -> Result:
        state, best = self.state, self._best_proved()
        if best is None and state.rounds:
            best = max(range(len(state.rounds)), key=lambda i: promise(state.rounds[i], i))
        entry = {} if best is None else state.rounds[best]
        everyone = state.candidates if best is None else state.judged[best:]
        candidate = everyone[0] if everyone else self.training.untrained()
        problem, parameters = self.trainable.filled(candidate)
        outcome = self.outcomes.get(-1 if best is None else best)
        if outcome is None and self.deadline.passed:
            everything = (-math.inf, math.inf)
            outcome = Outcome(Verdict.UNKNOWN, everything, dict.fromkeys(self.objective.labels, everything))
        elif outcome is None:  # that of a round before this run resumed, or of one that was never proved
            outcome = self._prove(self._attack(candidate), entry["effort"])
        if outcome.verdict != Verdict.PROVED:
            outcome = replace(outcome, verdict=Verdict.UNKNOWN, reason=self._reason(outcome, entry))
        extras: dict[str, Any] = Objective(problem).goals(parameters) if self.objective.has_goal else {}
        shapes = {key: problem.networks[key].widths for key in problem.trained_networks}
        extras |= {"trained": [f"{key} ({'-'.join(map(str, widths))})" for key, widths in shapes.items()]}
        curves = history(state.curves, state.trained) | {"chosen": entry.get("candidate")}
        return Result(outcome, parameters, problem, extras | {"rounds": state.rounds}, curves)

    def _reason(self, outcome: Outcome, entry: Mapping[str, Any]) -> str:
        if self.deadline.passed:
            more = "Run the same command to resume." if self.folder else "Allow more time."
            return f"{self.deadline.cause} before a proof. These are the best weights so far. {more}"
        if outcome.verdict == Verdict.UNKNOWN and entry["sampled"] > 0:
            start = "These weights met the requirements on every sampled run, but the proof stopped."
            return f"{start} {outcome.reason}"
        return (
            "No weights were found that meet every requirement. "
            f"The best attempt is blocked by '{entry['blocking']}'. "
            "Give the network more inputs or neurons, relax that requirement, or try another seed."
        )
