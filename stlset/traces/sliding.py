"""Any associative operation over sliding windows, in linear time and one compiled loop.

The samples are cut into blocks such that each window is the end of one block and the start of the next.
Running totals from both sides of every block then give a window in one more step, whatever its length.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from stlset.traces.extremes import select

Combine = Callable[[Any, Any], Any]


def take(samples: Array, index: np.ndarray) -> Array:
    """samples[..., index], as a slice where that is possible: its gradient is far cheaper."""
    first, last = int(index[0]), int(index[-1])
    run = np.arange(len(index)) + first
    if not np.array_equal(index, np.minimum(run, last)):
        return samples.at[..., index.astype(np.int32)].get(mode="promise_in_bounds")
    part = samples[..., first : last + 1]
    if repeats := len(index) - part.shape[-1]:
        return jnp.concatenate([part, jnp.broadcast_to(part[..., -1:], (*part.shape[:-1], repeats))], axis=-1)
    return part


def fold(combine: Combine, items: Any, first: np.ndarray, stop: np.ndarray) -> Any:
    """Combine items[..., first[i]:stop[i]] in order, for each i. An empty window gives an arbitrary item.

    `items` is a pytree of arrays of one shape. Neither `first` nor `stop` may decrease.
    """
    count = jax.tree.leaves(items)[0].shape[-1]
    cut = _cuts(first, np.maximum(first, stop))
    edge = np.zeros(count + 2, bool)
    edge[[0, count]] = edge[cut] = True
    has_end, has_start = first < cut, cut < stop
    ends, starts = _running(combine, items, edge[: count + 1], has_end.any(), has_start.any())

    def pick(totals: Any, index: np.ndarray) -> Any:
        return jax.tree.map(lambda array: take(array, np.clip(index, 0, count - 1)), totals)

    if not has_start.any():
        return pick(ends, first)
    end, start = pick(ends, first), pick(starts, stop - 1)
    return select(has_end, select(has_start, combine(end, start), end), start)


def _cuts(first: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """For each window, the block edge that it touches. Edges are as far apart as that allows."""
    following = np.searchsorted(first, stop, side="right")
    leaders, i = [], 0
    while i < len(first):
        leaders.append(i)
        i = following[i]
    return np.repeat(stop[leaders], np.diff([*leaders, len(first)]))


def _running(
    combine: Combine, items: Any, edge: np.ndarray, backward: np.bool, forward: np.bool
) -> tuple[Any, Any]:
    """The totals from each item to the end of its block, and from the start of its block to each item."""
    rows = jax.tree.map(lambda array: jnp.moveaxis(array, -1, 0), items)

    def scan(step: Combine, fresh: np.ndarray, reverse: bool) -> Any:
        def body(total: Any, row: Any) -> tuple[Any, Any]:
            total = select(row[1], row[0], step(total, row[0]))
            return total, total

        zero = jax.tree.map(lambda array: jnp.zeros(array.shape[1:], array.dtype), rows)
        totals = lax.scan(body, zero, (rows, fresh), reverse=reverse)[1]
        return jax.tree.map(lambda array: jnp.moveaxis(array, 0, -1), totals)

    ends = scan(lambda total, item: combine(item, total), edge[1:], True) if backward else items
    return ends, scan(combine, edge[:-1], False) if forward else items
