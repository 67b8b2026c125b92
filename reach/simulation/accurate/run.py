"""A whole run: its jumps, its tolerances, and the columns that are asked of it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from reach.deadline import Deadline
from reach.errors import InputError
from reach.expression import Expr, expression, floats, name, walk
from reach.model.ensemble import Ensemble, Run
from reach.simulation import switches
from reach.simulation.accurate.field import Field
from reach.simulation.accurate.stepping import Stepper, Stopped

MAX_STEPS = 20_000_000
_RESCALINGS = 3
_STEPS_IF_FORCED = 4000  # the fewest steps when time drives the model, so that a short pulse is seen


class SimulationError(ArithmeticError):
    """The run ends at `time`. `values` holds the columns up to there, and NaN beyond."""

    def __init__(self, message: str, time: float, values: dict[str, np.ndarray]) -> None:
        super().__init__(message)
        self.time, self.values = time, values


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

    course = _Course(single, instants)
    path, stop = course.solve(deadline or Deadline())
    env = course.signals(course.times) | dict(zip(single.system.states, path.T, strict=True))
    known: dict[Expr, Any] = {}
    for node, row in zip(pinned, back[len(asked) :], strict=True):
        known[node] = np.broadcast_to(floats.values(node.args[:1], env, known=known)[0], instants.shape)[row]
    exists = course.times <= (stop[0] if stop else np.inf)
    values = {
        label: np.where(exists, value, np.nan)[back[: len(asked)]]
        for label, value in zip(columns, floats.values(roots, env, known=known), strict=True)
    }
    if stop:
        raise SimulationError(f"The run stops at t = {stop[0]:.6g}. {stop[1]}.", stop[0], values)
    return values


class _Course:
    """The pieces of an ensemble of one run, between the jumps of its events, inputs and switches."""

    def __init__(self, ensemble: Ensemble, times: np.ndarray) -> None:
        system, start = ensemble.system, float(ensemble.start)
        self.states = system.states
        self.inputs = {
            key: (np.array(steps.times, dtype=float), np.array(floats.values(steps.values, {})))
            for key, steps in system.inputs.items()
        }
        self.jumps = [(list(e.set), floats.evaluator(e.set.values())) for e in system.events]
        self.firing: dict[float, list[int]] = defaultdict(list)
        beyond = Fraction(times[-1] + 4 * np.spacing(abs(times[-1])))
        for i, event in enumerate(j for j in ensemble.equations.transitions if j.event is not None):
            for time in event.times(ensemble.start, beyond):
                self.firing[float(time)].append(i)
        steps = [time for at, _ in self.inputs.values() for time in at if start < time <= beyond]
        edges = np.unique([start, *self.firing, *steps])
        self.times = _snapped(times, edges)
        edges = np.union1d(edges[edges < self.times[-1]], [self.times[-1]])

        rates = switches.with_signs(system.dynamics.values())
        deciding = switches.decisions(system.dynamics.values())
        self.field = Field(rates, self.states, [*map(name, self.inputs), *deciding])
        if deciding and len(edges) > 1:
            edges = np.union1d(edges, switches.instants(deciding, self.signals, edges))
        self.edges = edges
        self.held = switches.held_values(self.field.held, self.signals, edges)
        frozen = set(self.field.held)
        forced = name("t") in walk(rates, stop=frozen.__contains__)
        self.longest = (edges[-1] - start) / _STEPS_IF_FORCED if forced else np.inf
        self.start = np.array(
            floats.values([ensemble.equations.start[key] for key in self.states], {}), dtype=float
        )

    def signals(self, times: Any) -> dict[str, Any]:
        return {"t": times} | {
            key: levels[np.searchsorted(at, times, side="right") - 1]
            for key, (at, levels) in self.inputs.items()
        }

    def solve(self, deadline: Deadline) -> tuple[np.ndarray, tuple[float, str] | None]:
        """The states at our times, and when and why the run stops, if it does.

        Absolute tolerances need each state's scale. If one was guessed far too large, the run is redone.
        """
        sizes = np.abs(self.start)
        usable = (sizes > 0) & np.isfinite(sizes)
        scale = np.where(
            usable, np.maximum(sizes, 1e-200), np.min(sizes[usable & (sizes > 1e-30)], initial=1.0)
        )
        stepper, path, stop = self._attempt(scale, MAX_STEPS, deadline)
        for _ in range(_RESCALINGS):
            smaller = (stepper.peak > 1e-200) & (stepper.peak < 1e-4 * stepper.scale)
            if stop or not smaller.any():
                break
            # A state that is nothing but rounding noise cannot be resolved, so this attempt has a budget.
            scale = np.where(smaller, stepper.peak, stepper.scale)
            stepper, finer, failed = self._attempt(scale, 5 * stepper.steps + 5000, deadline)
            if failed:
                break
            path = finer
        return path, stop

    def _attempt(
        self, scale: np.ndarray, budget: int, deadline: Deadline
    ) -> tuple[Stepper, np.ndarray, tuple[float, str] | None]:
        stepper = Stepper(self.field, self.start, self.edges[0], scale, budget, deadline)
        path = np.full((len(self.times), len(self.states)), np.nan)
        cuts = np.searchsorted(self.times, self.edges)
        try:
            for piece, end in enumerate(self.edges[1:].tolist()):
                self._jump(stepper)
                rows = slice(cuts[piece], cuts[piece + 1])
                stepper.advance(end, self.held[piece].tolist(), self.longest, self.times[rows], path[rows])
            self._jump(stepper)
            path[cuts[-1] :] = stepper.x
        except Stopped as cause:
            return stepper, path, (float(stepper.time), str(cause))
        return stepper, path, None

    def _jump(self, stepper: Stepper) -> None:
        """Fire the events of this instant in order, each on the values that the one before left."""
        state = dict(zip(self.states, stepper.x.tolist(), strict=True))
        for i in self.firing.get(stepper.time, ()):
            targets, assign = self.jumps[i]
            state |= zip(targets, assign(state | self.signals(stepper.time)), strict=True)
        for key, value in state.items():
            if not np.isfinite(value):
                raise Stopped(f"'{key}' is given the value {value}. Check its start and its events")
        stepper.x = np.array(list(state.values()), dtype=float)


def _snapped(times: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """A time that falls short of a jump by rounding alone, as 3*0.3 does of 0.9, means that jump."""
    following = edges[np.minimum(np.searchsorted(edges, times), len(edges) - 1)]
    return np.where(
        (following >= times) & (following - times <= 4 * np.spacing(np.abs(times))), following, times
    )
