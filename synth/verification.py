"""What can be asked about given parameters: a proof, an enclosure, or one run."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reach.ensemble import Run
from reach.errors import InputError
from reach.expression import expression, names
from synth.enclosure import Enclosure
from synth.experiments.claims import unknown_name
from synth.files.numbers import exact_text, quantity
from synth.files.parameters import complete
from synth.problem import Problem
from synth.result import Result
from synth.stopping import TimeLimit, stopping

if TYPE_CHECKING:
    import numpy as np

Progress = Callable[[str], None] | None
MAX_POINTS = 10_000_000


def verify(
    problem: Problem,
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
    share = None if tolerance is None else _share(tolerance)
    problem.require_spec()
    problem.require_model()
    values = complete(problem, parameters)
    claims, warnings = problem.bound(values)
    with stopping(time_limit) as deadline, problem.locating():
        options: dict[str, Any] = {"gap": gap, "seed": seed, "deadline": deadline, "progress": progress}
        if share is None:
            from stlset.search.prover import prove

            result = Result(prove(claims, **options), values, problem)
        else:
            from synth.solving.tolerance import verify_within

            result = verify_within(problem, values, share, **options)
    warnings += _out_of_range(problem, values)
    return replace(result, outcome=replace(result.outcome, warnings=[*result.outcome.warnings, *warnings]))


def check(path: str | os.PathLike[str], *, time_limit: TimeLimit = None, progress: Progress = None) -> Result:
    """Repeat the proof in a certificate, without any search."""
    from synth import certificates

    with stopping(time_limit) as deadline:
        return certificates.check(Path(path), deadline=deadline, progress=progress)


def reach(
    problem: Problem,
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
    runs, end = problem.scenario(scenario).ensemble, _horizon(problem, horizon)
    values = complete(problem, parameters)
    with stopping(time_limit) as deadline, problem.locating():
        ensemble = runs.bind(values)
        from reach.search.enclose import enclose

        pipe = enclose(ensemble, end, gap=gap, deadline=deadline, progress=progress)
    return Enclosure(pipe, ensemble, end, values, problem)


def simulate(
    problem: Problem,
    parameters: Any = None,
    *,
    points: int = 201,
    times: Any = None,
    columns: Iterable[Any] | None = None,
    scenario: str | None = None,
    horizon: Any = None,
    run: Run | None = None,
    time_limit: TimeLimit = None,
) -> dict[str, np.ndarray]:
    """The central run, or `run`, as arrays: "time" first, then each column. Nothing here is proved.

    Columns are expressions; by default they are the states, definitions, inputs and disturbances.
    """
    if not 2 <= points <= MAX_POINTS:
        raise InputError(f"The number of points must be from 2 to {MAX_POINTS:,}.")
    own, end = problem.scenario(scenario), _horizon(problem, horizon)
    values = complete(problem, parameters)
    if run:
        # A counterexample under a tolerance gives the parameters values of its own.
        values = {key: run.values.get(key, value) for key, value in values.items()}
    with problem.locating():
        ensemble = problem.claim(scenario).ensemble.bind(values)
    known = {"t", *ensemble.system.declared, *ensemble.fixed, *ensemble.uncertain}
    wanted = {}
    for column in [columns] if isinstance(columns, str) else columns or ():
        (value,) = own.localised([expression(column)])
        if strangers := [key for key in names(value) if key not in known]:
            raise unknown_name(strangers[0], known)
        wanted[str(column)] = value

    import numpy as np

    from reach.simulation import accurate

    if times is None:
        # Rounded once each, so that 0.3 is printed as 0.3.
        steps = (points - 1) * end.denominator
        times = [i * end.numerator / steps for i in range(points)]
    clock = {"time": np.asarray(times, dtype=float)}

    def timed(table: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return clock | {"(time)" if key == "time" else key: column for key, column in table.items()}

    with stopping(time_limit) as deadline, problem.locating():
        try:
            return timed(accurate.simulate(ensemble, times, run, wanted or None, deadline=deadline))
        except accurate.SimulationError as error:
            error.values = timed(error.values)
            raise


def check_options(gap: float, seed: int = 0) -> None:
    if not gap >= 0:
        raise InputError("The gap is a share of the margin, 0 or more. Try 0.1.")
    if not 0 <= seed < 2**32:
        raise InputError(f"The seed must be a whole number from 0 to {2**32 - 1}.")


def _horizon(problem: Problem, given: Any) -> Fraction:
    end = problem.horizon if given is None else quantity(given)
    if end <= 0:
        raise InputError("The horizon must be above 0.")
    return end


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


def _out_of_range(problem: Problem, values: dict[str, Fraction]) -> list[str]:
    return [
        f"{key} = {exact_text(values[key])} is outside its range [{float(span.lo):g}, {float(span.hi):g}]."
        for key, span in problem.parameters.items()
        if not span.lo <= values[key] <= span.hi
    ]
