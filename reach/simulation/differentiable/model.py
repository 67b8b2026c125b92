"""An ensemble as functions of rows, with one run in each column."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain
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


class Timetable(NamedTuple):
    """For each sample: its time, the wait until the next, and what happens there.

    That is each input's level, the events that fire, and how each switch in time stands during the wait.
    """

    time: Any
    wait: Any
    levels: Any
    fires: Any
    decided: Any


class RowModel:
    """The `rate` of each state, and further `functions`, each a `Field` that gives one of the `groups`.

    Beside the states and the time, only the *drivers* change during a run. All else is computed `once`, with
    some `levels`. Up to `inline_up_to` nodes are inlined.
    """

    def __init__(
        self,
        rates: Mapping[str, Expr],
        start: Mapping[str, Expr],
        drivers: Sequence[Expr],
        groups: Sequence[Sequence[Expr]],
        levels: Sequence[Expr] = (),
        inline_up_to: float = 80,
    ) -> None:
        self.states, self._rates = list(rates), list(rates.values())
        moving, roots = [*map(name, rates), TIME, *drivers], [*self._rates, *chain(*groups)]
        self._constants = _constant_parts(roots, set(moving))
        self.rate, *self.functions = (
            partial(_on_parts, on_rows(group, [*moving, *self._constants], inline_up_to))
            for group in [self._rates, *groups]
        )
        once = [*(start[key] for key in rates), *self._constants, *levels]
        self.given = [node.value for node in walk(once) if node.op == "name"]
        self._once = on_rows(once, [name(key) for key in self.given], inline_up_to=40)
        # Whether any part, and whether the rate, multiplies by large matrices.
        self.is_wide, self.rate_is_wide = _is_wide(roots), _is_wide(self._rates)
        self.size = sum(bool(node.args) for node in walk(self._rates, set(self._constants).__contains__))

    @cached_property
    def sparsity(self) -> Sparsity:
        """Which states each rate depends on."""
        own = {name(key): frozenset([i]) for i, key in enumerate(self.states)}
        return Sparsity(evaluate(self._rates, lambda _, *used: frozenset().union(*used), own))

    def rows(self, values: Mapping[str, Any], runs: int, xp: Any = jnp) -> Any:
        """The values of the ranges and parameters, in the order that `once` takes them."""
        rows = [xp.broadcast_to(values[key], (runs,)) for key in self.given]
        return xp.stack(rows) if rows else xp.zeros((0, runs))

    def once(self, given: Array, stand_ins: StandIns) -> list[Array]:
        """The start, the constants and the levels."""
        edges = np.cumsum([len(self.states), len(self._constants)])
        return jnp.split(self._once(given, stand_ins=stand_ins), edges)


class Model(RowModel):
    """The equations of an `ensemble` whose runs share their instants, and some written-out `outputs`.

    The drivers are its switches in time, inputs and disturbances, which stand still between samples.
    """

    def __init__(self, ensemble: Ensemble, outputs: Sequence[Expr], inline_up_to: float = 80) -> None:
        if any(jump.condition for jump in ensemble.equations.transitions):
            raise InputError("A grid cannot hold an event that has 'when', or whose time is not fixed.")
        self.ensemble, system = ensemble, ensemble.system
        self._deciding = decided_by_time(ensemble)
        held = {node: name(f"#switch {i}") for i, node in enumerate(self._deciding)}
        events = [jump for jump in ensemble.equations.transitions if jump.event is not None]
        jumps = [[event.set.get(key, name(key)) for key in system.states] for event in events]
        rates = evaluate(with_signs(without_poles(system.dynamics.values())), rebuilt, held)
        self._levels = list(dict.fromkeys(chain(*(signal.values for signal in system.inputs.values()))))
        super().__init__(
            dict(zip(system.dynamics, rates, strict=True)),
            ensemble.equations.start,
            [*held.values(), *map(name, [*system.inputs, *system.disturbances])],
            [without_poles(outputs), *jumps],
            self._levels,
            inline_up_to,
        )
        self.observe, *self._jumps = self.functions

    def prepare(
        self, given: Array, table: Timetable, disturbances: Array, stand_ins: StandIns
    ) -> tuple[Array, Array, Array]:
        """The start, the constants, and the drivers at each sample. `disturbances` is (time, which, run)."""
        start, constants, levels = self.once(given, stand_ins)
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
