"""One run to about nine digits, with its jumps, or with the reason why it ends. Nothing is proved."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from reach.deadline import Deadline
from reach.errors import InputError
from reach.expression import Expr, evaluate, expression, floats, name, walk
from reach.model.ensemble import Ensemble, Run
from reach.model.events import MAX_JUMPS
from reach.simulation.adaptive import Simulator
from reach.simulation.adaptive.diagnosis import diagnosis
from reach.simulation.adaptive.layout import FINE

TOLERANCE = 1e-11
MAX_STEPS = 20_000_000
_STEPS_IF_FORCED = 1000  # the fewest steps when time drives the model, so that a smooth pulse is seen


class Jump(NamedTuple):
    """The event `system.events[event]` fired, and gave states these values.

    A mode is among them as a number, which `system.mode_states` explains.
    """

    time: float
    event: int
    values: dict[str, float]


class Trajectory(NamedTuple):
    """`jumps` leaves out inputs, and timed events that changed nothing."""

    values: dict[str, np.ndarray]
    jumps: list[Jump]


class SimulationError(ArithmeticError):
    """A simulated run ends early: it blows up, leaves a domain, or runs out of time.

    Attributes:
        time: When it ends.
        values: The columns up to there, and NaN beyond.
        jumps: Those before it ends.

    Examples:
        >>> try:
        ...     synth.simulate(synth.Problem(horizon=2, initial={"x": 1}, dynamics={"x": "x^2"}))
        ... except synth.SimulationError as error:
        ...     print(round(error.time, 3))
        1.0
    """

    def __init__(
        self, message: str, time: float, values: dict[str, np.ndarray], jumps: Iterable[Jump] = ()
    ) -> None:
        super().__init__(message)
        self.time, self.values, self.jumps = time, values, list(jumps)


def simulate(
    ensemble: Ensemble,
    times: Any,
    run: Run | None = None,
    columns: Iterable[Any] | Mapping[str, Any] | None = None,
    *,
    deadline: Deadline | None = None,
) -> dict[str, np.ndarray]:
    """One run, by default the central one, at `times`. At the instant of a jump it has the new value.

    `columns` are expressions, with labels or without, and may use rate() and at(). By default they are the
    states, definitions, inputs and disturbances. Raises SimulationError if the run ceases to exist.
    """
    return _simulated(ensemble, times, run, columns, deadline or Deadline(), 0).values


def trajectory(
    ensemble: Ensemble,
    times: Any,
    run: Run | None = None,
    columns: Iterable[Any] | Mapping[str, Any] | None = None,
    *,
    deadline: Deadline | None = None,
) -> Trajectory:
    """As `simulate`, with the jumps up to the last of the times, or about the first million of them."""
    return _simulated(ensemble, times, run, columns, deadline or Deadline(), 4 * MAX_JUMPS)


def _simulated(
    ensemble: Ensemble, times: Any, run: Run | None, columns: Any, deadline: Deadline, log: int
) -> Trajectory:
    if ensemble.parameters:
        raise InputError(f"'{ensemble.parameters[0]}' has no value. Give it one.")
    single = ensemble.single(run or ensemble.central_run())
    if not isinstance(columns, Mapping):
        given = {key: name(key) for key in single.system.declared}
        columns = given if columns is None else {str(column): column for column in columns}
    roots = single.written_out(map(expression, columns.values()))
    pinned = [node for node in walk(roots) if node.op == "at"]
    asked = np.asarray(times, dtype=float).ravel()
    instants, back = np.unique(
        [*asked, *floats.values([node.args[1] for node in pinned], {})], return_inverse=True
    )
    if not asked.size or not np.isfinite(instants).all() or instants[0] < float(single.start):
        raise InputError(f"The times of a simulation must be finite, from {float(single.start):g} on.")

    simulator = Simulator(single, _without_pins(roots) if pinned else list(dict.fromkeys(roots)))
    longest = (instants[-1] - float(single.start)) / _STEPS_IF_FORCED
    job = simulator.job(instants, {}, 1, None, TOLERANCE)
    job = job._replace(longest=float(longest), most_steps=MAX_STEPS, log=np.empty(log))
    solver = simulator.complete(job, deadline)
    known: dict[Expr, Any] = dict(zip(simulator.outputs, job.outputs[0], strict=True))
    for node, row in zip(pinned, back[len(asked) :], strict=True):
        known[node] = floats.values(node.args[:1], {}, known=known)[0][row] + 0 * job.efforts[0]
    found = floats.values(roots, {}, known=known)
    values = {label: value[back[: len(asked)]] for label, value in zip(columns, found, strict=True)}
    (outcome,) = job.outcomes
    jumps = _jumps(simulator, job.log[: outcome["logged"]].tolist())
    if outcome["status"] != FINE:
        time = float(solver.run["time"][0]) if solver.run["steps"][0] else float(single.start)
        cause = diagnosis(simulator.program, solver, job) or deadline.cause
        raise SimulationError(f"The run stops at t = {time:.6g}. {cause}.", time, values, jumps)
    return Trajectory(values, jumps)


def _without_pins(roots: list[Expr]) -> list[Expr]:
    """The largest parts that hold no at()."""
    nodes = walk(roots)
    pinned = dict(zip(nodes, evaluate(nodes, lambda node, *args: node.op == "at" or any(args)), strict=True))
    return [node for node in walk(roots, stop=lambda node: not pinned[node]) if not pinned[node]]


def _jumps(simulator: Simulator, log: list[float]) -> list[Jump]:
    jumps, entries, own = [], iter(log), simulator.ensemble.system.dynamics
    for time in entries:
        transition = simulator.program.transitions[int(next(entries))]
        values = {key: next(entries) for key in transition.set}
        jumps.append(Jump(time, transition.event or 0, {k: v for k, v in values.items() if k in own}))
    return jumps
