"""An ensemble as functions of rows, with one run in each column."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from reach.ensemble import Ensemble
from reach.expression import TIME, Expr, evaluate, name, walk
from reach.simulation.tape import Rows, on_rows

Surroundings = tuple[Array, Array]  # the rows of the drivers and of the constants
Field = Callable[[Array, Array, Surroundings], Array]  # of the states, the time and the surroundings


class Timetable(NamedTuple):
    """For each sample: its time, the wait until the next, each input's level, and the events that fire."""

    time: Any
    wait: Any
    levels: Any
    fires: Any


class Model:
    """The equations of `ensemble` and some written-out `outputs`. Up to `inline_up_to` nodes are inlined.

    Inputs and disturbances are the *drivers*, which stand still between samples. Whatever does not
    change during a run is computed once, by `prepare`.
    """

    def __init__(self, ensemble: Ensemble, outputs: Sequence[Expr], inline_up_to: float = 80) -> None:
        self.ensemble, self.outputs = ensemble, list(outputs)
        system = ensemble.system
        self.states = system.states
        self._moving = [*map(name, self.states), TIME, *map(name, [*system.inputs, *system.disturbances])]
        jumps = [[event.set.get(key, name(key)) for key in self.states] for event in system.events]
        groups = [list(system.dynamics.values()), self.outputs, *jumps]
        self._constants = _constant_parts([root for group in groups for root in group], set(self._moving))
        self.rate, self.observe, *self._jumps = (self._field(group, inline_up_to) for group in groups)
        levels = [level for signal in system.inputs.values() for level in signal.values]
        self._levels = list(dict.fromkeys(levels))
        once = [*(ensemble.equations.start[key] for key in self.states), *self._constants, *self._levels]
        nodes = walk(once)
        self.given = [node.value for node in nodes if node.op == "name"]
        self._once = on_rows(once, [name(key) for key in self.given], inline_up_to=40)
        self.size = sum(bool(node.args) for node in walk(groups[0], set(self._constants).__contains__))

    def inlined(self) -> "Model":
        """The same model without tapes, so that JAX can differentiate it in every mode."""
        return Model(self.ensemble, self.outputs, np.inf)

    def rows(self, values: Mapping[str, Any], runs: int, xp: Any = jnp) -> Any:
        """The values of the ranges and parameters, in the order that `prepare` takes them."""
        rows = [xp.broadcast_to(values[key], (runs,)) for key in self.given]
        return xp.stack(rows) if rows else xp.zeros((0, runs))

    def prepare(self, given: Array, table: Timetable, disturbances: Array) -> tuple[Array, Array, Array]:
        """The start, the constants, and the drivers at each sample. `disturbances` is (time, which, run)."""
        edges = np.cumsum([len(self.states), len(self._constants)])
        start, constants, levels = jnp.split(self._once(given), edges)
        inputs = [levels[table.levels]] if self._levels else []
        return start, constants, jnp.concatenate([*inputs, disturbances], axis=1)

    def jump(self, state: Array, time: Array, around: Surroundings, fires: Array) -> Array:
        for i, jump in enumerate(self._jumps):
            state = lax.cond(fires[i], jump, lambda state, *_: state, state, time, around)
        return state

    def timetable(self, times: np.ndarray) -> Timetable:
        """`times` begin at the start, and hold every one of `switches`."""
        system = self.ensemble.system
        level = {value: i for i, value in enumerate(self._levels)}
        columns = []
        for signal in system.inputs.values():
            current = np.searchsorted(np.array(signal.times, float), times, "right") - 1
            columns.append(np.array([level[value] for value in signal.values])[np.maximum(current, 0)])
        fires = [np.isin(times, jumps) for jumps in event_times(self.ensemble, times[-1])]
        return Timetable(
            times,
            np.diff(times, append=times[-1]),
            np.array(columns, np.uint32).reshape(-1, len(times)).T,
            np.array(fires, bool).reshape(-1, len(times)).T,
        )

    def _field(self, roots: list[Expr], inline_up_to: float) -> Field:
        return partial(_on_parts, on_rows(roots, [*self._moving, *self._constants], inline_up_to))


def event_times(ensemble: Ensemble, end: float) -> list[np.ndarray]:
    """When each event fires, from the start to `end`."""
    beyond = Fraction(np.nextafter(end, np.inf))
    found = [np.array(event.times(ensemble.start, beyond), float) for event in ensemble.system.events]
    return [times[times <= end] for times in found]


def switches(ensemble: Ensemble, end: float) -> np.ndarray:
    """The start, and every later time up to `end` at which a state or an input jumps."""
    steps = [np.array(signal.times, float) for signal in ensemble.system.inputs.values()]
    times = np.unique(np.concatenate([[float(ensemble.start)], *steps, *event_times(ensemble, end)]))
    return times[(times >= float(ensemble.start)) & (times <= end)]


def _on_parts(function: Rows, state: Array, time: Array, around: Surroundings) -> Array:
    return function(state, jnp.broadcast_to(time.astype(state.dtype), (1, state.shape[1])), *around)


def _constant_parts(roots: list[Expr], moving: set[Expr]) -> list[Expr]:
    """The largest subexpressions, other than literals, that hold nothing that moves."""
    nodes = walk(roots)
    moves = dict(zip(nodes, evaluate(nodes, lambda node, *args: node in moving or any(args)), strict=True))
    return [n for n in walk(roots, stop=lambda node: not moves[node]) if not moves[n] and not n.is_number]
