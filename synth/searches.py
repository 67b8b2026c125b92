"""The calls that search: for parameters, and for a network."""

import os
from pathlib import Path
from typing import Any

from reach.errors import InputError
from synth.problem import Problem
from synth.result import Result
from synth.stopping import TimeLimit, stopping
from synth.verification import Progress, check_options

Folder = str | os.PathLike[str] | None


def solve(
    problem: Problem,
    *,
    seed: int = 0,
    method: Any = "default",
    gap: float = 0.02,
    out: Folder = None,
    time_limit: TimeLimit = None,
    progress: Progress = None,
) -> Result:
    """Find parameters and prove them. The folder `out` keeps the result, and lets a killed run resume."""
    check_options(gap, seed)
    problem.require_spec()
    problem.require_model()
    with stopping(time_limit) as deadline, problem.locating():
        from synth import solving

        return solving.solve(
            problem, seed=seed, method=method, gap=gap, deadline=deadline, progress=progress, out=_path(out)
        )


def discover(
    problem: Problem,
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
    problem.require_spec()
    with stopping(time_limit) as deadline, problem.locating():
        if problem.network is None:
            raise InputError("There is no [network] to discover. Add one, or use `stlsynth solve`.")
        from synth import networks

        options: dict[str, Any] = {"seed": seed, "method": method, "gap": gap, "start_from": start_from}
        return networks.discover(problem, deadline=deadline, progress=progress, out=_path(out), **options)


def _path(folder: Folder) -> Path | None:
    return None if folder is None else Path(folder)
