"""The calls that search: for parameters, and for a network."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

from reach.errors import InputError
from synth.answers.result import Result
from synth.calls.options import Progress, TimeLimit, check_options, stopping
from synth.calls.parameters import complete, with_trained
from synth.loading import Problem, problem_of

Folder = str | Path | None


def solve(
    problem: Problem | str | os.PathLike[str],
    *,
    seed: int = 0,
    method: Any = "default",
    gap: float = 0.02,
    out: Folder = None,
    start_from: Any = None,
    time_limit: TimeLimit = None,
    progress: Progress = None,
) -> Result:
    """Find parameters and prove them. The folder `out` keeps the result, and lets a killed run resume.

    A problem with measurements and no requirement is `fitted`.
    `start_from` gives parameters, as for `verify`, that are polished and tried before any search.
    """
    check_options(gap, seed)
    problem = problem_of(problem)
    has_weights = problem.trained_networks or problem.arrays
    if has_weights or not problem.is_fit:
        problem.require_spec()
    problem.require_model()
    problem = with_trained(problem, start_from)
    start = None if start_from is None else complete(problem, start_from)
    with stopping(time_limit) as deadline, problem.locating():
        options: dict[str, Any] = {"seed": seed, "gap": gap, "start": start}
        if problem.study or not problem.has_spec:
            if has_weights or str(method).lower() != "default":
                raise InputError(
                    "This fit is by least squares. It takes no other method, and trains no network."
                )
            search = import_module("synth.fitting.fit")
        else:
            search = import_module("synth.controllers" if has_weights else "synth.solving")
            options["method"] = method
        return search.solve(
            problem, deadline=deadline, progress=progress, out=out, inputs=_files(start_from), **options
        )


def discover(
    problem: Problem | str | os.PathLike[str],
    *,
    seed: int = 0,
    method: Any = "default",
    gap: float = 0.02,
    out: Folder = None,
    start_from: Any = None,
    time_limit: TimeLimit = None,
    progress: Progress = None,
) -> Result:
    """Find a network and its rates, and prove them. `start_from` is an earlier result, or its file."""
    check_options(gap, seed)
    problem = problem_of(problem)
    problem.require_spec()
    with stopping(time_limit) as deadline, problem.locating():
        if problem.network is None:
            raise InputError("There is no [network] to discover. Add one, or use `stlsynth solve`.")
        from synth import networks

        options: dict[str, Any] = {"seed": seed, "method": method, "gap": gap, "start_from": start_from}
        return networks.discover(
            problem, deadline=deadline, progress=progress, out=out, inputs=_files(start_from), **options
        )


def _files(start_from: Any) -> list[Path]:
    return [Path(start_from)] if isinstance(start_from, str | os.PathLike) else []
