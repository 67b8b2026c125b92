"""Proofs that still hold when every parameter is off by some share of its value."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

from reach.deadline import Deadline
from reach.decimals import short_decimal
from reach.errors import InputError
from reach.model.system import Range
from stlset.outcome import Outcome, Verdict
from synth.answers.result import Result
from synth.loading import Problem
from synth.problem.tolerance import held_exact, tolerance_box

SHARES = Range(Fraction(1, 100_000), Fraction(99, 100))  # where the largest tolerance is sought
MAX_PROOFS = 7
BRIEF = 0.04  # the effort of a first proof, while no tolerance is proved yet
BISECTIONS = 8  # of the shares' logarithm, which leave a bracket of 5 %


def verify_within(
    problem: Problem,
    parameters: Mapping[str, Fraction],
    tolerance: Fraction | str,
    *,
    gap: float = 0.1,
    seed: int = 0,
    deadline: Deadline | None = None,
    progress: Callable[[str], None] | None = None,
) -> Result:
    """Prove or refute the requirements with all parameters off by up to `tolerance` at once.

    "max" finds the largest share that can be proved, to within about a tenth of it. A counterexample lists
    the parameters' values among its constants.
    """
    from stlset.proving import prove

    if problem.arrays:
        raise InputError(
            f"A tolerance cannot vary the array '{min(problem.arrays)}'. Make a parameter of each number "
            "that may be off, as `reach.from_jax` does.",
            ("parameters",),
        )
    deadline = deadline or Deadline()
    extras: dict[str, Any] = {"tolerance": tolerance}

    def attempt(share: Fraction, gap: float, effort: float = 1.0) -> Outcome:
        def report(text: str) -> None:
            if progress:
                progress(f"Tolerance {float(100 * share):g}%: {text}")

        box = tolerance_box(problem, parameters, share)
        claims = [claim.bind(box) for claim in problem.claims]
        return prove(claims, gap=gap, effort=effort, seed=seed, deadline=deadline, progress=report)

    if isinstance(tolerance, Fraction):
        outcome = attempt(tolerance, gap)
    else:
        limit = _sampled_limit(problem, parameters, seed, deadline, progress)
        share, outcome = _largest(attempt, limit, gap, deadline)
        extras = {"tolerance": share if outcome.verdict == Verdict.PROVED else None}
        extras["sampled_tolerance"] = limit
    notes = [f"{key} is the end of a window, so it was taken as exact." for key in held_exact(problem)]
    notes += [f"The weights of the network '{key}' were taken as exact." for key in problem.networks]
    notes += ["The problem has no parameters, so the tolerance varied nothing."] * (not parameters)
    return Result(replace(outcome, warnings=[*outcome.warnings, *notes]), dict(parameters), problem, extras)


def _largest(
    attempt: Callable[..., Outcome], limit: float, gap: float, deadline: Deadline
) -> tuple[Fraction, Outcome]:
    """Start just below where sampled runs fail, fall until a proof holds, and then bisect.

    Brief proofs go first, so that a hard one near the limit does not leave a time limit without any answer.
    """
    proved, failed, best = Fraction(0), limit, None
    trial = limit if limit >= SHARES.hi else 0.93 * limit

    def between() -> float:
        return math.sqrt(proved * failed) if proved else failed * min(failed / limit, 0.5)

    for brief in trial, trial / 4, trial / 16:
        if deadline.passed or best or brief < SHARES.lo:
            break
        share = short_decimal(brief, SHARES, digits=2)
        if (outcome := attempt(share, math.inf, BRIEF)).verdict == Verdict.PROVED:
            proved, best = share, outcome
        elif outcome.verdict == Verdict.REFUTED:
            failed = float(share)
    trial = trial if failed == limit else between()
    for _ in range(MAX_PROOFS):
        if deadline.passed or trial < SHARES.lo or proved >= 0.88 * failed:
            break
        share = short_decimal(trial, SHARES, digits=2)
        if (outcome := attempt(share, math.inf)).verdict == Verdict.PROVED:
            proved, best = share, outcome
        else:
            failed = float(share)
        trial = between()
    if best and deadline.passed:
        return proved, best
    tight = attempt(proved, gap)
    return proved, best if best and tight.verdict != Verdict.PROVED else tight


def _sampled_limit(
    problem: Problem,
    parameters: Mapping[str, Fraction],
    seed: int,
    deadline: Deadline,
    progress: Callable[[str], None] | None,
) -> float:
    """The least tolerance at which the falsifier finds a failing run."""
    from stlset.search.falsify import falsify

    def fails(share: float) -> bool:
        if progress:
            progress(f"Sampling: a tolerance of {100 * share:.3g}%")
        box = tolerance_box(problem, parameters, short_decimal(share, SHARES, digits=3))
        found = (falsify(claim.bind(box), seed, deadline) for claim in problem.claims if not deadline.passed)
        return any(margin < 0 for runs in found for margin, _, _ in runs)

    low, high = map(float, SHARES)
    for _ in range(BISECTIONS):
        middle = float(f"{math.sqrt(low * high):.3g}")
        low, high = (low, middle) if fails(middle) else (middle, high)
    return 0.0 if low == float(SHARES.lo) and fails(low) else high
