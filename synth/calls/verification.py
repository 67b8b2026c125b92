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
    tolerance: str | float | Fraction | None = None,
    seed: int = 0,
    time_limit: TimeLimit = None,
    progress: Progress = None,
) -> Result:
    """Prove or refute the requirements for given parameters.

    Args:
        problem: A `Problem`, or the path of its file.
        parameters: A value for each parameter: a dict, a pytree, a `Result` or the path of a JSON file.
        gap: Once the verdict is settled, the margin is tightened until upper - lower <= gap * |upper|.
        tolerance: A share such as "5%" by which every parameter may be off, or "max" to find the largest.
        seed: The same seed gives the same answer.
        time_limit: Seconds, after which the best answer so far is returned.
        progress: Takes each line of progress, as `print` does.

    Returns:
        A result that is `proved`, `refuted` or `unknown`.

    Examples:
        >>> problem = synth.example("infusion")
        >>> print(synth.verify(problem, {"infusion": 5}, tolerance="5%").verdict)
        proved
        >>> result = synth.verify(problem, {"infusion": 4})
        >>> print(result.verdict, result.counterexample.requirement)
        refuted effective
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
    """Repeat the proof in a certificate, without any search.

    Args:
        path: A file from `--certificate` or `synth.certificates.save`.
        time_limit: Seconds, after which the best answer so far is returned.
        progress: Takes each line of progress, as `print` does.

    Returns:
        The saved verdict with bounds that are computed afresh, or `unknown` if the file's do not follow.
        A certificate of `explore` gives an `Exploration`.

    Examples:
        >>> synth.certificates.save(synth.verify(synth.example("infusion"), {"infusion": 5}), "proof.json")
        >>> print(synth.check("proof.json").verdict)
        proved
    """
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
    """Enclose every run up to the horizon. The problem needs no requirement.

    Args:
        problem: A `Problem`, or the path of its file.
        parameters: A value for each parameter: a dict, a pytree, a `Result` or the path of a JSON file.
        scenario: The name of a scenario, in place of the problem itself.
        horizon: Another length of the runs.
        gap: The aim for the final widths: at most this share above the sampled ones.
        time_limit: Seconds, after which the best answer so far is returned.
        progress: Takes each line of progress, as `print` does.

    Returns:
        Proved bounds, as far as they could be computed.

    Examples:
        >>> enclosure = synth.reach(synth.example("infusion"), {"infusion": 5})
        >>> low, high = enclosure.bounds["level"]["final"]
        >>> enclosure.complete, 9.5 < low < 10 < 12.4 < high < 13
        (True, True)
    """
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
