"""Which parameters work, and for what share of a population."""

from __future__ import annotations

import os
from collections.abc import Mapping
from fractions import Fraction
from numbers import Real
from pathlib import Path
from typing import Any

from reach.errors import InputError
from reach.model.distributions import Distribution, Uniform
from stlset.claim import Claim
from synth.answers.exploration import Exploration
from synth.answers.result import Result
from synth.calls.options import Progress, TimeLimit, check_options, stopping
from synth.calls.parameters import complete, with_trained
from synth.formats.parameters import flattened, read_parameters
from synth.loading import Problem, problem_of
from synth.problem.drawn import draw_of, require_read


def explore(
    problem: Problem | str | os.PathLike[str],
    parameters: Any = None,
    *,
    width: float = 0.01,
    seed: int = 0,
    time_limit: TimeLimit = None,
    progress: Progress = None,
) -> Exploration:
    """Prove which parameters work, and for what share of a population.

    Parameters are drawn uniformly from their ranges, and starts and constants with a distribution from that.
    A draw holds if every run does, over the ranges and disturbances that remain.

    Args:
        problem: A `Problem`, or the path of its file.
        parameters: Those that are fixed and not drawn, given as for `verify`.
        width: How closely the share is to be bounded.
        seed: The same seed gives the same answer.
        time_limit: Seconds, after which the best answer so far is returned.
        progress: Takes each line of progress, as `print` does.

    Returns:
        Proved bounds on the share of draws that hold, and the boxes that show it.

    Examples:
        >>> found = synth.explore(synth.example("infusion"), width=0.05)
        >>> print(found.verdict, found.share[0] <= 0.07 <= found.share[1])
        complete True
    """
    check_options(0, seed)
    if not (isinstance(width, Real) and 0 < width <= 1):
        raise InputError("The width is a share above 0 and at most 1. Try 0.01.")
    problem = with_trained(problem_of(problem), parameters)
    if isinstance(parameters, Result | str | os.PathLike):
        parameters = (
            parameters.parameters if isinstance(parameters, Result) else read_parameters(Path(parameters))
        )
    given = {key: value for key, value in (parameters or {}).items() if key not in problem.arrays}
    fixed, claims, drawn = population(problem, flattened(given))
    with stopping(time_limit) as deadline, problem.locating():
        from stlset import exploring

        survey = exploring.explore(claims, drawn, width, seed, deadline, progress)
        if deadline.passed:
            why = f"{deadline.cause} before the share was that narrow."
        else:
            why = (
                f"The budget does not pave {len(drawn)} drawn value{'s' * (len(drawn) != 1)} that finely. "
                "Fix those of least influence, or ask for a larger --width."
            )
    middles = {key: span.middle for key, span in problem.parameters.items()}
    return Exploration(
        survey, width, fixed, problem, why, [*problem.warnings, *problem.out_of_range(middles | fixed)]
    )


def population(
    problem: Problem, given: Mapping[str, Any]
) -> tuple[dict[str, Fraction], list[Claim], dict[str, Distribution]]:
    """The fixed parameters, the claims with those values, and the distribution of each name that is left."""
    problem.require_spec()
    problem.require_model()
    problem.require_weights()
    free = {key: span for key, span in problem.parameters.items() if key not in given}
    values = complete(problem, {key: span.lo for key, span in free.items()} | dict(given))
    drawn: dict[str, Distribution] = {key: Uniform(span) for key, span in free.items() if span.lo < span.hi}
    fixed = {key: value for key, value in values.items() if key not in drawn}
    drawn |= {draw_of(key): normal for key, normal in problem.distributions.items()}
    with problem.locating():
        require_read(problem.sections)
        if not drawn:
            raise InputError(
                "Nothing is left to draw. Add a range under [parameters] or a distribution, "
                "or use `stlsynth verify`."
            )
        return fixed, [claim.bind(fixed) for claim in problem.claims_of_a_draw], drawn
