"""Proofs of the best few networks, and the result that holds them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice

from reach.deadline import Deadline
from stlset.outcome import Outcome, Verdict
from stlset.proving import BUDGET, prove
from synth.answers.result import Result
from synth.networks.equations import ordinary_problem
from synth.networks.ranking import Standing, preferred, standing
from synth.networks.search import Candidate, GraphSearch
from synth.solving import METHODS, solve
from synth.solving.objective import Objective
from synth.training import ParameterSpace

OFFERED = 3
TRIED = 5  # at most, while none is proved
WORTHWHILE = 0.1  # the least share of the leader's margin for which a runner-up is proved
LOOSE_GAP = 0.1  # for the runners-up
KEPT = 0.9  # a proof that keeps less of the sampled margin sends the network back to training
# The loop of `solve` on one graph: it learns from counterexamples, but starts no new search.
REPAIR = replace(METHODS["default"], explore=METHODS["default"].polish, rounds=4)


@dataclass
class NetworkProver:
    """With `repair`, the first network that is proved may go through the counterexample loop on the way."""

    search: GraphSearch
    gap: float
    repair: bool

    def results(self) -> list[Result]:
        """The best few, each with its own verdict. There is always one."""
        ranked = list(islice(self.search.distinct(), TRIED))
        least = 0 if self.search.graph_trainer.objective.has_goal else max(WORTHWHILE * ranked[0].margin, 0)
        hopeful = [one for one in ranked if one.margin >= least]
        found: list[Result] = []
        for one in hopeful or ranked[:1]:
            proved = next((result for result in found if result.verdict == Verdict.PROVED), None)
            if found and (self.deadline.passed or (proved and len(found) >= OFFERED)):
                break
            found.append(self._proof_of(one, leader=proved))
        return preferred(self.search.network.problem, found, _standing)[:OFFERED]

    @property
    def deadline(self) -> Deadline:
        return self.search.deadline

    def _proof_of(self, one: Candidate, leader: Result | None) -> Result:
        runner_up = leader is not None
        # The runners-up together get no more work than the leader took, beyond a second or so.
        effort = min((1 + leader.outcome.work) / (OFFERED * BUDGET), 1) if leader else 1.0
        search, edges = self.search, [str(edge) for edge in one.graph]
        problem = ordinary_problem(search.network, one.graph)
        space, values = (
            ParameterSpace(problem.parameters),
            search.graph_trainer.values(one.graph, one.position),
        )
        parameters = space.exact(space.positions([values[key] for key in space.names]))
        report = _prefixed(search.report, f"{', '.join(edges[:4]) or 'No edges'}{', ...' * (len(edges) > 4)}")
        report("proving")
        claims, warnings = problem.bound(parameters)
        # A single run is cheap to bound tightly, and close rivals are ranked by their bounds.
        gap = max(self.gap, LOOSE_GAP * runner_up) if search.graph_trainer.has_ranges else self.gap / 5
        gap = math.inf if one.margin < 0 else gap
        if self.deadline.passed:
            everything = (-math.inf, math.inf)
            outcome = Outcome(
                Verdict.UNKNOWN, everything, dict.fromkeys(search.graph_trainer.objective.labels, everything)
            )
        else:
            outcome = prove(
                claims, gap=gap, effort=effort, seed=search.seed, deadline=self.deadline, progress=report
            )
        has_goal = search.graph_trainer.objective.has_goal
        goals = Objective(problem).goals(parameters) if has_goal else {}
        result = Result(replace(outcome, warnings=[*outcome.warnings, *warnings]), parameters, problem, goals)
        enough = result.verdict == Verdict.PROVED and (has_goal or result.robustness[0] >= KEPT * one.margin)
        if (
            self.repair
            and parameters
            and one.margin >= 0
            and not (enough or runner_up or self.deadline.passed)
        ):
            again = solve(
                problem,
                seed=search.seed,
                method=REPAIR,
                gap=self.gap,
                deadline=self.deadline,
                progress=report,
                start=parameters,
            )
            if again.verdict == Verdict.PROVED:
                result = max(result, again, key=_standing)
        extras = {"edges": edges} | {key: result.extras[key] for key in goals}
        return replace(result, outcome=self._settled(result, one), extras=extras)

    def _settled(self, result: Result, one: Candidate) -> Outcome:
        """Without a proof the verdict is `unknown`: that one network fails says nothing about the others."""
        outcome = result.outcome
        if outcome.verdict == Verdict.PROVED:
            return outcome
        if self.deadline.passed:
            reason = (
                f"{self.deadline.cause} before a proof. This is the best network so far. More time may help."
            )
        elif outcome.verdict == Verdict.UNKNOWN and one.margin >= 0:
            reason = (
                f"This network met the requirements on sampled runs, but the proof stopped. {outcome.reason}"
            )
        else:
            blocking = self.search.graph_trainer.objective.labels[one.margins.argmin()]
            if example := outcome.counterexample:
                blocking = result.problem.claim(example.scenario).label(example.requirement)
            reason = (
                f"The best of {len(self.search.archive):,} graphs is blocked by '{blocking}'. "
                "Widen the rates, raise extra_species, relax that requirement, or try another seed."
            )
        return replace(outcome, verdict=Verdict.UNKNOWN, reason=reason)


def _prefixed(report: Callable[[str], None], prefix: str) -> Callable[[str], None]:
    return lambda text: report(f"{prefix}: {text}")


def _standing(result: Result) -> Standing:
    """By the proved margin. Without a proof, one that may still hold comes before one that fails."""
    proved, (lower, upper) = result.verdict == Verdict.PROVED, result.robustness
    cost = result.extras.get("misfit", 0) + result.extras.get("minimized", 0)
    edges = len(result.extras.get("edges", ()))
    return standing(result.problem, proved, lower if proved else min(upper, 0), cost, edges)
