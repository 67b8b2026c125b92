"""The instants at which `floor` and `where` of time jump, so that no solver steps over one."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from reach.errors import InputError
from reach.expression import ONE, Expr, derivative, floats, walk
from reach.system import MAX_JUMPS

_SWITCHES = ("floor", "where")
_GRID = 4096
_HALVINGS = 64


def decisions(rates: Iterable[Expr]) -> list[Expr]:
    """Each floor, and for each `where` its condition's sign, as a node that equals 1 or -1."""
    found = [
        node if node.op == "floor" else sign(node.args[0]) for node in walk(rates) if node.op in _SWITCHES
    ]
    return list(dict.fromkeys(found))


def sign(condition: Expr) -> Expr:
    return Expr("where", (condition, ONE, -ONE))


def instants(
    deciding: list[Expr], env: Callable[[np.ndarray], dict[str, Any]], edges: np.ndarray
) -> np.ndarray:
    """The first float after each change of a decision. `edges` are the ends, and the jumps of inputs.

    A short pulse can fit between two grid points, but some term of its condition, or the condition's slope,
    then differs in sign between them. So cells are halved wherever any of those does.
    """
    terms = [node for node in walk(deciding) if node.args]
    terms += [node.args[0] - node.args[1] for node in terms if node.op in ("min", "max")]
    terms += derivative([node.args[0] for node in deciding], {"t": ONE})
    evaluate = floats.evaluator([*deciding, *terms])

    def marks(times: np.ndarray) -> np.ndarray:
        rows = np.stack([np.broadcast_to(row, times.shape) for row in evaluate(env(times))], axis=1)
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
