"""One run of a problem, as a table."""

from __future__ import annotations

import os
from collections.abc import Iterable
from numbers import Integral
from typing import TYPE_CHECKING, Any

from reach.errors import InputError
from reach.expression import expression, name, names
from reach.model.ensemble import Run
from reach.model.events import FOREVER
from reach.model.modes import MODE
from reach.model.system import System
from synth.answers.jumps import described
from synth.calls.options import TimeLimit, horizon_of, stopping
from synth.calls.parameters import complete, with_trained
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
    jumps: bool = False,
    time_limit: TimeLimit = None,
) -> dict[str, np.ndarray]:
    """Simulate the central run, which takes the middle of every range. Nothing here is proved.

    Args:
        problem: A `Problem`, or the path of its file.
        parameters: A value for each parameter: a dict, a pytree, a `Result` or the path of a JSON file.
        points: The number of evenly spaced rows.
        times: The times of the rows, in place of `points`.
        columns: Expressions. By default the states, definitions, inputs and disturbances, and "mode".
        scenario: The name of a scenario, in place of the problem itself.
        horizon: Another length of the run.
        run: Another run, such as `result.counterexample.run`.
        jumps: Give a row for each jump instead: its time, the number of its event, the mode after it, and
            the new values, with NaN for a state that it does not set.
        time_limit: Seconds, after which the run stops.

    Returns:
        An array for "time", and then one for each column. That of "mode" holds names.

    Raises:
        SimulationError: The run stops early. Its `time` says when, and its `values` are the table so far.

    Examples:
        >>> table = synth.simulate(synth.example("infusion"), {"infusion": 5}, times=[0, 6, 24])
        >>> table["level"].round(2).tolist()
        [0.25, 10.38, 11.11]
    """
    if not (isinstance(points, Integral) and 2 <= points <= MAX_POINTS):
        raise InputError(f"The number of points must be an integer from 2 to {MAX_POINTS:,}.")
    problem = with_trained(problem_of(problem), parameters).at_medians()
    own, end = problem.scenario(scenario), horizon_of(horizon, problem.horizon)
    if end >= FOREVER:
        raise InputError("A simulation needs a finite horizon. Give one with --horizon.")
    problem.require_weights()
    values = complete(problem, parameters)
    if run:
        # A counterexample under a tolerance gives the parameters values of its own.
        values = {key: run.values.get(key, value) for key, value in values.items()}
    if jumps and columns:
        raise InputError("A list of jumps has fixed columns. Ask for the jumps or for columns.")
    with problem.locating():
        ensemble = (own if jumps else problem.claim(scenario)).ensemble.bind(values)
    system = ensemble.system
    known = {"t", *ensemble.system.declared, *ensemble.fixed, *ensemble.uncertain}
    # A mode state is headed "mode", unless the problem has given that word a meaning.
    headings = {key: key.replace(MODE, "mode") for key in system.mode_states}
    modes = {key if heading in known else heading: key for key, heading in headings.items()}
    wanted = {}
    for column in [columns] if isinstance(columns, str) else columns or ():
        (value,) = [name(modes[column])] if column in modes else own.localised([expression(column)])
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
    shown = {state: heading for heading, state in modes.items()}
    wanted = wanted or {shown.get(key, key): name(key) for key in system.declared}

    def table(found: accurate.Trajectory | accurate.SimulationError) -> dict[str, np.ndarray]:
        if jumps:
            return _jump_table(system, found.jumps, shown.get(MODE))
        result = {"time": np.asarray(times, dtype=float)}
        for key, column in found.values.items():
            if wanted[key].value in system.mode_states:
                words = np.array([*system.mode_states[wanted[key].value].names, ""])
                column = words[np.nan_to_num(column, nan=-1).round().astype(int)]
            result["(time)" if key == "time" else key] = column
        return result

    with stopping(time_limit) as deadline, problem.locating():
        try:
            return table(accurate.trajectory(ensemble, times, run, wanted, deadline=deadline))
        except accurate.SimulationError as error:
            error.values = table(error)
            raise


def _jump_table(system: System, jumps: Iterable[Any], mode_heading: str | None) -> dict[str, np.ndarray]:
    import numpy as np

    rows = list(described(system, jumps))
    table = {
        key: np.array([row[key] for row in rows], kind) for key, kind in (("time", float), ("event", int))
    }
    if mode_heading:
        table[mode_heading] = np.array([row["to"] for row in rows], str)
    for key in dict.fromkeys(key for event in system.events for key in event.set if key != MODE):
        table[f"({key})" if key in table else key] = np.array([row["set"].get(key, np.nan) for row in rows])
    return table
