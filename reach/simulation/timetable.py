"""The instants at which all runs jump or switch, which every grid must hold."""

import math
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

from reach.errors import InputError
from reach.expression import ONE, Expr, derivative, evaluate, floats, names, walk
from reach.expression.tree import rebuilt
from reach.model.ensemble import Ensemble
from reach.model.events import MAX_JUMPS

Signals = Callable[[np.ndarray], dict[str, Any]]  # the value of each name at some times
_GRID = 4096
_HALVINGS = 64


def decisions(rates: Iterable[Expr]) -> list[Expr]:
    """The nodes of `with_signs(rates)` that jump: floors, signs, and the signs that decide a `where`."""
    return [node for node in walk(with_signs(rates)) if node.op in ("floor", "sign") or _is_sign(node)]


def with_signs(rates: Iterable[Expr]) -> list[Expr]:
    """Each `where` decided by the sign of its condition: a node of its own, which a piece can hold still."""

    def visit(node: Expr, *args: Expr) -> Expr:
        if node.op == "where" and not _is_sign(node):
            return Expr("where", (Expr("where", (args[0], ONE, -ONE)), *args[1:]))
        return rebuilt(node, *args)

    return evaluate(rates, visit)


def _is_sign(node: Expr) -> bool:
    return node.op == "where" and node.args[1:] == (ONE, -ONE)


def held_values(nodes: Sequence[Expr], env: Signals, edges: np.ndarray) -> np.ndarray:
    """The (piece, node) values of nodes that stand still between `edges`, read in each piece's middle."""
    middles = edges[:-1] + np.diff(edges) / 2
    rows = [np.broadcast_to(row, middles.shape) for row in floats.values(nodes, env(middles))]
    return np.array(rows).reshape(len(nodes), len(middles)).T


def instants(deciding: Sequence[Expr], env: Signals, edges: np.ndarray) -> np.ndarray:
    """The first float after each change of a decision. `edges` are the ends, and the jumps of inputs.

    A short pulse can fit between two grid points, but some term of its condition, or the condition's slope,
    then differs in sign between them. So cells are halved wherever any of those does.
    """
    terms = [node for node in walk(deciding) if node.args]
    terms += [node.args[0] - node.args[1] for node in terms if node.op in ("min", "max")]
    terms += derivative([node.args[0] for node in deciding], {"t": ONE})
    values = floats.evaluator([*deciding, *terms])

    def marks(times: np.ndarray) -> np.ndarray:
        rows = np.stack([np.broadcast_to(row, times.shape) for row in values(env(times))], axis=1)
        rows[:, len(deciding) :] = rows[:, len(deciding) :] >= 0
        return np.nan_to_num(rows)

    grid = np.union1d(np.linspace(edges[0], edges[-1], _GRID + 1), edges)
    left, right = grid[:-1], grid[1:]
    for _ in range(_HALVINGS):
        changes = (marks(left) != marks(right)).any(axis=1)
        left, right = left[changes], right[changes]
        if len(left) > MAX_JUMPS:
            raise InputError(f"The model switches over {MAX_JUMPS:,} times. Shorten the horizon.")
        middle = left + (right - left) / 2
        left, right = np.concatenate([left, middle]), np.concatenate([middle, right])
    return np.unique(right[(marks(left) != marks(right))[:, : len(deciding)].any(axis=1)])


def event_times(ensemble: Ensemble, end: float) -> list[np.ndarray]:
    """When each event fires, from the start to `end`."""
    beyond = Fraction(np.nextafter(end, np.inf))
    found = [
        np.array(event.times(ensemble.start, beyond), float)
        for event in ensemble.equations.transitions
        if event.event is not None
    ]
    return [times[times <= end] for times in found]


def jump_times(ensemble: Ensemble, end: float) -> np.ndarray:
    """The start, and every later time up to `end` at which a state, an input or a switch in time jumps."""
    start = float(ensemble.start)
    steps = [np.array(signal.times, float) for signal in ensemble.system.inputs.values()]
    switched = _switch_times(decided_by_time(ensemble), start, end)
    times = np.unique(np.concatenate([[start], *steps, *event_times(ensemble, end), switched]))
    return times[(times >= start) & (times <= end)]


def has_own_instants(ensemble: Ensemble) -> bool:
    """Whether runs may jump or switch at instants of their own, which no common grid can hold."""
    deciding = [names(node) for node in decisions(ensemble.system.dynamics.values())]
    return ensemble.equations.is_hybrid or any("t" in used and len(used) > 1 for used in deciding)


def decided_by_time(ensemble: Ensemble) -> tuple[Expr, ...]:
    """The switches that all runs share."""
    return tuple(node for node in decisions(ensemble.system.dynamics.values()) if names(node) == ["t"])


@lru_cache(maxsize=16)
def _switch_times(deciding: tuple[Expr, ...], start: float, end: float) -> np.ndarray:
    if not deciding or end <= start:
        return np.zeros(0)
    # `t > 5` turns one float after 5. Rounding joins the two, which would be a cell of no length in float32.
    found = instants(deciding, clock, np.array([start, end]))
    return found.round(12 - math.floor(math.log10(end - start)))


def clock(times: np.ndarray) -> dict[str, Any]:
    return {"t": times}
