"""One run of a problem, as a table."""

from __future__ import annotations

import os
from collections.abc import Iterable
from numbers import Integral
from typing import TYPE_CHECKING, Any

from reach.errors import InputError
from reach.expression import expression, names
from reach.model.ensemble import Run
from synth.calls.options import TimeLimit, horizon_of, stopping
from synth.calls.parameters import complete
from synth.loading import Problem, problem_of
from synth.problem.claims import unknown_name

if TYPE_CHECKING:
    import numpy as np

MAX_POINTS = 10_000_000
MAX_VALUES = 50_000_000


def simulate(
    problem: Problem | str | os.PathLike[str],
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
    if not (isinstance(points, Integral) and 2 <= points <= MAX_POINTS):
        raise InputError(f"The number of points must be an integer from 2 to {MAX_POINTS:,}.")
    problem = problem_of(problem)
    own, end = problem.scenario(scenario), horizon_of(horizon, problem.horizon)
    problem.require_weights()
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
    width = 1 + len(ensemble.system.declared) + len(wanted)
    if times is None and points * width > MAX_VALUES:
        raise InputError(
            f"The run would have over {MAX_VALUES:,} values. Ask for at most {MAX_VALUES // width:,} points."
        )

    import numpy as np

    from reach.simulation import accurate

    if times is None:
        # Rounded once each, so that 0.3 is printed as 0.3.
        steps = (points - 1) * end.denominator
        times = np.fromiter((i * end.numerator / steps for i in range(points)), float, points)
    clock = {"time": np.asarray(times, dtype=float)}

    def timed(table: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return clock | {"(time)" if key == "time" else key: column for key, column in table.items()}

    with stopping(time_limit) as deadline, problem.locating():
        try:
            return timed(accurate.simulate(ensemble, times, run, wanted or None, deadline=deadline))
        except accurate.SimulationError as error:
            error.values = timed(error.values)
            raise
