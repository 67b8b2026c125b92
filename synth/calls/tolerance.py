"""Proofs that still hold when every parameter is off by some share of its value."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
from jax import Array

from reach.deadline import Deadline
from reach.decimals import short_decimal
from reach.model.system import Range
from stlset.outcome import Outcome, Verdict
from stlset.search.prover import prove
from synth.answers.result import Result
from synth.loading import Problem
from synth.problem.tolerance import held_exact, tolerance_box
from synth.solving.objective import Objective
from synth.training import ParameterSpace, Schedule, Trainer

SHARES = Range(Fraction(1, 100_000), Fraction(99, 100))  # where the largest tolerance is sought
MAX_PROOFS = 7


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
    deadline = deadline or Deadline()
    extras: dict[str, Any] = {"tolerance": tolerance}

    def attempt(share: Fraction, gap: float) -> Outcome:
        if progress:
            progress(f"Proving a tolerance of {float(100 * share):g}%")
        box = tolerance_box(problem, parameters, share)
        claims = [claim.bind(box) for claim in problem.claims]
        return prove(claims, gap=gap, seed=seed, deadline=deadline, progress=progress)

    if isinstance(tolerance, Fraction):
        outcome = attempt(tolerance, gap)
    else:
        limit = _sampled_limit(problem, parameters, np.random.default_rng(seed), deadline)
        share, outcome = _largest(attempt, limit, gap, deadline)
        extras = {"tolerance": share if outcome.verdict == Verdict.PROVED else None}
        extras["sampled_tolerance"] = limit
    notes = [f"{key} is the end of a window, so it was taken as exact." for key in held_exact(problem)]
    return Result(replace(outcome, warnings=[*outcome.warnings, *notes]), dict(parameters), problem, extras)


def _largest(
    attempt: Callable[[Fraction, float], Outcome], limit: float, gap: float, deadline: Deadline
) -> tuple[Fraction, Outcome]:
    """Start just below where sampled runs fail, fall until a proof holds, and then bisect."""
    proved, failed, best = Fraction(0), limit, None
    trial = limit if limit >= SHARES.hi else 0.93 * limit
    for _ in range(MAX_PROOFS):
        if deadline.passed or trial < SHARES.lo or proved >= 0.88 * failed:
            break
        share = short_decimal(trial, SHARES, digits=2)
        if (outcome := attempt(share, math.inf)).verdict == Verdict.PROVED:
            proved, best = share, outcome
        else:
            failed = float(share)
        trial = math.sqrt(proved * failed) if proved else failed * min(failed / limit, 0.5)
    if best and deadline.passed:
        return proved, best
    tight = attempt(proved, gap)
    return proved, best if best and tight.verdict != Verdict.PROVED else tight


def _sampled_limit(
    problem: Problem, parameters: Mapping[str, Fraction], random: np.random.Generator, deadline: Deadline
) -> float:
    """The least tolerance at which a failing run is found. Each candidate of a trainer attacks one."""
    objective, exact = Objective(problem), held_exact(problem)
    centre = np.array([float(parameters[key]) for key in problem.parameters])
    reach = np.abs(centre) * [key not in exact for key in problem.parameters]
    count = len(centre)

    def draw(random: np.random.Generator, runs: int, boundary: float) -> np.ndarray:
        return np.hstack([random.random((runs, count)).round(), objective.draw_runs(random, runs, boundary)])

    def score(_: Array, shares: Array, runs: Array) -> Array:
        values = centre + shares[:, None, None] * reach * (2 * runs[..., :count] - 1)
        scored = objective.score(grids, values, None, runs[..., count:])
        return scored[0] if objective.has_goal else scored

    pilots = draw(random, 64, 0.75)
    batches = objective.measure(
        centre + 0.3 * reach * (2 * pilots[:, :count] - 1), pilots[:, None, count:]
    ).batches
    grids = [s.grid(batch, least=200, density=2) for s, batch in zip(objective.scorers, batches, strict=True)]
    trainer = Trainer(score, ParameterSpace({}), draw, len(objective.labels))
    low, high = map(float, SHARES)
    for _ in range(2):
        shares = np.geomspace(low, high, 16)
        attackers = trainer.start(np.zeros((16, 0)), random, fixed=shares)
        _, curves = trainer.train(attackers, random, Schedule(30, (1, 1)), deadline)
        failing = np.flatnonzero(curves.margin.min(axis=0, initial=np.inf) < 0)
        if not failing.size or not failing[0]:
            return 0.0 if failing.size else high
        low, high = shares[failing[0] - 1], shares[failing[0]]
    return float(f"{high:.3g}")
