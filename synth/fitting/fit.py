"""`solve` for a problem with measurements."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from reach.deadline import Deadline
from stlset.outcome import Outcome, Verdict
from synth.answers.result import Result
from synth.fitting.misfit import Misfit
from synth.fitting.multistart import AGREEMENT, Multistart, Progress, guessed
from synth.fitting.points import Box, Points
from synth.formats.run_folder import SOLVE_RESULTS, RunFolder, opened
from synth.loading import Problem

_ANYTHING = -math.inf, math.inf


def solve(
    problem: Problem,
    *,
    seed: int,
    gap: float,
    deadline: Deadline,
    progress: Callable[[str], None] | None,
    out: str | Path | None,
    start: Mapping[str, Any] | None,
    inputs: Iterable[Path],
) -> Result:
    """The folder `out` keeps the result, and a checkpoint after each round of starts."""
    identity = [problem.identity, repr(problem.study), seed, start]
    with opened(out, SOLVE_RESULTS, identity, [*problem.files, *inputs]) as folder:
        result = fit(problem, seed, gap, deadline, progress, start, folder)
        if problem.has_spec and result.verdict == Verdict.UNKNOWN and not deadline.passed:
            from stlset.proving import prove_infeasible

            outcome = prove_infeasible(
                problem.claims, problem.parameters, deadline=deadline, progress=progress
            )
            result = replace(result, outcome=outcome) if outcome.verdict == Verdict.INFEASIBLE else result
        if folder:
            folder.save_solved(result, deadline.passed)
    return result


def fit(
    problem: Problem,
    seed: int,
    gap: float,
    deadline: Deadline,
    progress: Callable[[str], None] | None,
    start: Mapping[str, Any] | None,
    folder: RunFolder | None = None,
) -> Result:
    """The best fit: `fitted`, or with requirements `proved`, or else `unknown`."""
    misfit, box = Misfit(problem), Box(problem.parameters)
    search = Multistart(misfit, box, seed, deadline, progress or (lambda text: None))
    if folder:
        search.state = folder.resume(_restored) or search.state
    guesses = guessed(box, start, problem.study.nominal if problem.study else None)
    search.search(guesses, lambda state: _save(folder, state))
    optima = search.state.optima
    best = search.finished() if len(optima.costs) else guesses or box.points([(box.low + box.high) / 2])
    is_finite = bool(np.isfinite(best.costs[0]))
    outcome: Outcome | None = None
    if deadline.passed or not is_finite:
        parameters = box.exact(best.values[0], 10)
    elif problem.has_spec:
        from synth.fitting.requirements import proved_fit

        parameters, outcome = proved_fit(search, misfit, best, gap)
    else:
        parameters, outcome = search.rounded(best), Outcome(Verdict.FITTED, _ANYTHING, {})
    if outcome is None or outcome.verdict not in (Verdict.FITTED, Verdict.PROVED):
        labels = [claim.label(key) for claim in problem.claims for key in claim.requirements]
        outcome = outcome or Outcome(Verdict.UNKNOWN, _ANYTHING, dict.fromkeys(labels, _ANYTHING))
        outcome = replace(outcome, verdict=Verdict.UNKNOWN, reason=_reason(outcome, is_finite, deadline))
    elif search.agreeing < AGREEMENT:
        outcome.warnings.append(
            f"Only {search.agreeing} of {len(optima.costs)} starts reached the best fit, so a better one may "
            "exist. Try another --seed, with --start-from this result."
        )
    extras = misfit.goals(parameters) if is_finite else {}
    extras |= {"starts": len(optima.costs), "starts_at_best": search.agreeing}
    return Result(outcome, parameters, problem, extras, {"costs": optima.costs})


def _reason(outcome: Outcome, is_finite: bool, deadline: Deadline) -> str:
    if deadline.passed:
        return f"{deadline.cause} before the end. These are the best parameters so far."
    if not is_finite:
        return (
            "No parameters were found with which every measurement has a finite prediction. Runs may "
            "blow up, leave a function's domain or never rest. Try `stlsynth simulate`."
        )
    if outcome.verdict == Verdict.UNKNOWN and outcome.reason:
        return f"This fit met the requirements on every sampled run, but the proof stopped. {outcome.reason}"
    return (
        "No fit was found that meets every requirement, nor a proof that none exists. "
        "Widen the parameters' ranges, relax a requirement, or try another seed."
    )


def _save(folder: RunFolder | None, state: Progress) -> None:
    if folder:
        record = {key: value for key, value in vars(state).items() if key != "optima"}
        folder.save_checkpoint({"fit": record}, state.optima._asdict())


def _restored(record: dict[str, Any], arrays: dict[str, Any]) -> Progress:
    return Progress(Points(**arrays), **record["fit"])
