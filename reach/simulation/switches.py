"""The instants at which `floor` and `where` of time jump, so that no solver steps over one."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from reach.errors import InputError
from reach.expression import ONE, Expr, derivative, evaluate, floats, walk
from reach.expression.tree import rebuilt
from reach.model.events import MAX_JUMPS

Signals = Callable[[np.ndarray], dict[str, Any]]  # the value of each name at some times
_GRID = 4096
_HALVINGS = 64


def decisions(rates: Iterable[Expr]) -> list[Expr]:
    """The nodes of `with_signs(rates)` that jump: each floor, and the sign of each `where`'s condition."""
    return [node for node in walk(with_signs(rates)) if node.op == "floor" or _is_sign(node)]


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
