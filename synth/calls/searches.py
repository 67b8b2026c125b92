"""The calls that search: for parameters, and for a network."""

from __future__ import annotations

import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reach.errors import InputError
from synth.answers.discovery import Discovery
from synth.answers.result import Result
from synth.calls.options import Progress, TimeLimit, check_options, stopping
from synth.calls.parameters import complete, with_trained
from synth.loading import Problem, problem_of

if TYPE_CHECKING:
    from synth.solving.methods import Method

Folder = str | Path | None


def solve(
    problem: Problem | str | os.PathLike[str],
    *,
    seed: int = 0,
    method: str | Method = "default",
    gap: float = 0.02,
    out: Folder = None,
    start_from: Any = None,
    time_limit: TimeLimit = None,
    progress: Progress = None,
) -> Result:
    """Find parameters and prove them, train a problem's neural networks, or fit it to measurements.

    Args:
        problem: A `Problem`, or the path of its file.
        seed: The same seed gives the same answer.
        method: "default", "paper" for the published settings, or a `synth.solving.Method`.
        gap: Once the verdict is settled, the margin is tightened until upper - lower <= gap * |upper|.
        out: A folder that keeps the result, and from which a killed run resumes.
        start_from: Parameters, as for `verify`, that are polished and tried before any search.
        time_limit: Seconds, after which the best answer so far is returned.
        progress: Takes each line of progress, as `print` does.

    Returns:
        A result that is `proved`, `infeasible` or `unknown`. With measurements and no requirement, `fitted`.

    Examples:
        >>> result = synth.solve(synth.example("infusion"))
        >>> print(result.verdict, round(result.values["infusion"]))
        proved 5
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
    method: str = "default",
    gap: float = 0.02,
    out: Folder = None,
    start_from: Any = None,
    time_limit: TimeLimit = None,
    progress: Progress = None,
) -> Discovery:
    """Find a regulatory network and its rates, and prove them.

    Args:
        problem: A `Problem` with a `network` section, or the path of its file.
        seed: The same seed gives the same answer.
        method: "default", or "paper" for the published algorithm.
        gap: Once the verdict is settled, the margin is tightened until upper - lower <= gap * |upper|.
        out: A folder that keeps the networks, and from which a killed run resumes.
        start_from: An earlier result or its file, whose networks join the first generation.
        time_limit: Seconds, after which the best answer so far is returned.
        progress: Takes each line of progress, as `print` does.

    Returns:
        The best network, `proved` or `unknown`, with up to two others.

    Examples:
        >>> problem = synth.Problem(
        ...     horizon=8,
        ...     initial={"sensor": 0, "reporter": 0},
        ...     network={"rates": (0.1, 5), "drive": {"sensor": 1}, "forbid": ["* * sensor", "* -| *"]},
        ...     spec="always[5,8] (1 <= reporter <= 2)",
        ... )
        >>> found = synth.discover(problem)
        >>> print(found.verdict, found.edges)
        proved ['sensor -> reporter']
    """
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
