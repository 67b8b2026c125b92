"""What can be asked about given parameters: a proof, its repetition, or an enclosure."""

from __future__ import annotations

import os
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from reach.errors import InputError
from reach.model.events import FOREVER
from synth.answers.enclosure import Enclosure
from synth.answers.exploration import Exploration
from synth.answers.result import Result
from synth.calls.options import Progress, TimeLimit, check_options, horizon_of, stopping
from synth.calls.parameters import complete, with_trained
from synth.formats.numbers import quantity
from synth.loading import Problem, problem_of


def verify(
    problem: Problem | str | os.PathLike[str],
    parameters: Any = None,
    *,
    gap: float = 0.1,
    tolerance: Any = None,
    seed: int = 0,
    time_limit: TimeLimit = None,
    progress: Progress = None,
) -> Result:
    """Prove or refute the requirements for these parameters: a dict, a pytree, a Result or a JSON file.

    With a `tolerance` such as "5%", every parameter may be off by that much. "max" finds the largest.
    """
    check_options(gap, seed)
    problem = with_trained(problem_of(problem), parameters)
    share = None if tolerance is None else _share(tolerance)
    problem.require_spec()
    problem.require_model()
    problem.require_weights()
    values = complete(problem, parameters)
    claims, warnings = problem.bound(values)
    with stopping(time_limit) as deadline, problem.locating():
        options: dict[str, Any] = {"gap": gap, "seed": seed, "deadline": deadline, "progress": progress}
        if share is None:
            from stlset.proving import prove

            result = Result(prove(claims, **options), values, problem)
        else:
            from synth.calls.tolerance import verify_within

            result = verify_within(problem, values, share, **options)
    warnings += problem.out_of_range(values)
    return replace(result, outcome=replace(result.outcome, warnings=[*result.outcome.warnings, *warnings]))


def check(
    path: str | os.PathLike[str], *, time_limit: TimeLimit = None, progress: Progress = None
) -> Result | Exploration:
    """Repeat the proof in a certificate, without any search."""
    from synth import certificates

    with stopping(time_limit) as deadline:
        return certificates.check(Path(path), deadline=deadline, progress=progress)


def reach(
    problem: Problem | str | os.PathLike[str],
    parameters: Any = None,
    *,
    scenario: str | None = None,
    horizon: Any = None,
    gap: float = 0.1,
    time_limit: TimeLimit = None,
    progress: Progress = None,
) -> Enclosure:
    """Enclose every run up to the horizon, aiming for final widths within `gap` of the sampled ones."""
    check_options(gap)
    problem = with_trained(problem_of(problem), parameters)
    runs, end = problem.scenario(scenario).ensemble, horizon_of(horizon, problem.horizon)
    problem.require_weights()
    values = complete(problem, parameters)
    with stopping(time_limit) as deadline, problem.locating():
        ensemble = runs.bind(values)
        from reach.search.enclose import enclose

        if end < FOREVER:
            return Enclosure(
                enclose(ensemble, end, gap=gap, deadline=deadline, progress=progress),
                ensemble,
                end,
                values,
                problem,
            )
        from reach.search.invariants import lasting_bounds, settling_time

        end = settling_time(ensemble, Fraction(0))
        pipe = enclose(ensemble, end, gap=gap, deadline=deadline, progress=progress)
        return Enclosure(pipe, ensemble, end, values, problem, lasting_bounds(pipe, deadline))


def _share(tolerance: Any) -> Any:
    text = tolerance.strip().lower() if isinstance(tolerance, str) else None
    if text == "max":
        return text
    advice = 'Write the tolerance as a share below 100%, such as "5%" or 0.05, or as "max".'
    try:
        share = quantity(text[:-1]) / 100 if text and text.endswith("%") else quantity(str(tolerance))
    except InputError:
        raise InputError(advice) from None
    if not 0 <= share < 1:
        raise InputError(advice)
    return share
