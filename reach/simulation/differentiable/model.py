"""An ensemble as functions of rows, with one run in each column."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from reach.errors import InputError
from reach.expression import TIME, Expr, evaluate, name, walk
from reach.expression.layers import networks
from reach.expression.poles import without_poles
from reach.expression.tree import rebuilt
from reach.model.ensemble import Ensemble
from reach.simulation.differentiable.sparse import Sparsity
from reach.simulation.differentiable.tape import Rows, on_rows
from reach.simulation.timetable import clock, decided_by_time, event_times, held_values, with_signs

StandIns = dict[str, Any]  # by a network's digest, a `jax.tree_util.Partial` to call in its place
Surroundings = tuple[Array, Array, StandIns]  # the rows of the drivers and of the constants come first
Field = Callable[[Array, Array, Surroundings], Array]  # of the states, the time and the surroundings
_WIDE = 200  # weights in a layer, beyond which a library multiplies faster than a loop in a kernel
_GUARDED = (
    "Networks and arrays are trained on a fixed grid, which cannot follow an event that has 'when', or whose "
    "time is a parameter or a range. Train them without that event, and then verify the whole problem."
)


class Timetable(NamedTuple):
    """For each sample: its time, the wait until the next, and what happens there.

    That is each input's level, the events that fire, and how each switch in time stands during the wait.
    """

    time: Any
    wait: Any
    levels: Any
    fires: Any
    decided: Any


class Model:
    """The equations of `ensemble` and some written-out `outputs`.

    Switches in time, inputs and disturbances are the *drivers*, which stand still between samples. Whatever
    does not change during a run is computed once, by `prepare`. Up to `inline_up_to` nodes are
    inlined.
    """

    def __init__(self, ensemble: Ensemble, outputs: Sequence[Expr], inline_up_to: float = 80) -> None:
        if any(jump.condition for jump in ensemble.equations.transitions):
            raise InputError(_GUARDED)
        self.ensemble, self.outputs = ensemble, list(outputs)
        system = ensemble.system
        self.states = system.states
        self._deciding = decided_by_time(ensemble)
        held = {node: name(f"#switch {i}") for i, node in enumerate(self._deciding)}
        drivers = [*held.values(), *map(name, [*system.inputs, *system.disturbances])]
        self._moving = [*map(name, self.states), TIME, *drivers]
        events = [jump for jump in ensemble.equations.transitions if jump.event is not None]
        jumps = [[event.set.get(key, name(key)) for key in self.states] for event in events]
        rates = evaluate(with_signs(without_poles(system.dynamics.values())), rebuilt, held)
        groups = [rates, without_poles(self.outputs), *jumps]
        self._constants = _constant_parts([root for group in groups for root in group], set(self._moving))
        parts = [*self._moving, *self._constants]
        self.rate, self.observe, *self._jumps = (
            partial(_on_parts, on_rows(group, parts, inline_up_to)) for group in groups
        )
        levels = [level for signal in system.inputs.values() for level in signal.values]
        self._levels = list(dict.fromkeys(levels))
        once = [*(ensemble.equations.start[key] for key in self.states), *self._constants, *self._levels]
        nodes = walk(once)
        self.given = [node.value for node in nodes if node.op == "name"]
        self._once = on_rows(once, [name(key) for key in self.given], inline_up_to=40)
        # Whether any part, and whether the rate, multiplies by large matrices.
        self.is_wide, self.rate_is_wide = (
            _is_wide(root for group in groups for root in group),
            _is_wide(rates),
        )
        self.size = sum(bool(node.args) for node in walk(groups[0], set(self._constants).__contains__))

    @cached_property
    def sparsity(self) -> Sparsity:
        """Which states each rate depends on."""
        own = {name(key): frozenset([i]) for i, key in enumerate(self.states)}
        rates = self.ensemble.system.dynamics.values()
        return Sparsity(evaluate(rates, lambda _, *used: frozenset().union(*used), own))

    def rows(self, values: Mapping[str, Any], runs: int, xp: Any = jnp) -> Any:
        """The values of the ranges and parameters, in the order that `prepare` takes them."""
        rows = [xp.broadcast_to(values[key], (runs,)) for key in self.given]
        return xp.stack(rows) if rows else xp.zeros((0, runs))

    def prepare(
        self, given: Array, table: Timetable, disturbances: Array, stand_ins: StandIns
    ) -> tuple[Array, Array, Array]:
        """The start, the constants, and the drivers at each sample. `disturbances` is (time, which, run)."""
        edges = np.cumsum([len(self.states), len(self._constants)])
        start, constants, levels = jnp.split(self._once(given, stand_ins=stand_ins), edges)
        inputs = [levels[table.levels]] if self._levels else []
        decided = jnp.asarray(table.decided, given.dtype)[..., None].repeat(given.shape[1], axis=2)
        return start, constants, jnp.concatenate([decided, *inputs, disturbances], axis=1)

    def jump(self, state: Array, time: Array, around: Surroundings, fires: Array) -> Array:
        for i, jump in enumerate(self._jumps):
            state = lax.cond(fires[i], jump, lambda state, *_: state, state, time, around)
        return state

    def timetable(self, times: np.ndarray) -> Timetable:
        """`times` begin at the start, and hold every one of `jump_times`."""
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
            held_values(self._deciding, clock, np.append(times, times[-1])),
        )


def _on_parts(function: Rows, state: Array, time: Array, around: Surroundings) -> Array:
    clocks = jnp.broadcast_to(time.astype(state.dtype), (1, state.shape[1]))
    return function(state, clocks, *around[:2], stand_ins=around[2])


def _is_wide(roots: Iterable[Expr]) -> bool:
    return any(layer.matrix.size > _WIDE for network in networks(roots) for layer in network.layers)


def _constant_parts(roots: list[Expr], moving: set[Expr]) -> list[Expr]:
    """The largest subexpressions, other than literals, that hold nothing that moves."""
    nodes = walk(roots)
    moves = dict(zip(nodes, evaluate(nodes, lambda node, *args: node in moving or any(args)), strict=True))
    return [n for n in walk(roots, stop=lambda node: not moves[node]) if not moves[n] and not n.is_number]
