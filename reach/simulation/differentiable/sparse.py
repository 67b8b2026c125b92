"""Linear systems with the sparsity of a model's Jacobian, for a batch. Each entry is a row of runs.

A species meets only a few others, so elimination is planned once, as a short table of operations on rows.
"""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array, lax


class Sparsity:
    """`uses[i]` holds the columns in which row i may be other than 0.

    `entries` are the (row, column) of those, of the diagonal, and of what elimination fills in. Columns of
    one colour share no row, so one difference gives them all.
    """

    def __init__(self, uses: Sequence[frozenset[int]]) -> None:
        self.uses, self.colours = uses, _colours(uses)
        rows = {i: set(used) - {i} for i, used in enumerate(uses)}
        columns: dict[int, set[int]] = {i: set() for i in rows}
        for i, row in rows.items():
            for j in row:
                columns[j].add(i)
        slots: dict[tuple[int, int], int] = {}

        def slot(i: int, j: int) -> int:
            return slots.setdefault((i, j), len(slots))

        factoring: list[tuple[int, ...]] = []
        down: list[tuple[int, ...]] = []
        up: list[tuple[int, ...]] = []
        while rows:
            k = min(rows, key=lambda k: len(rows[k]) * len(columns[k]))  # Markowitz's rule: the least fill
            right, below = sorted(rows.pop(k)), sorted(columns.pop(k))
            factoring += [(True, slot(i, k), slot(k, k), 0) for i in below]
            down += [(False, i, slot(i, k), k) for i in below]
            up += [(True, k, slot(k, k), k), *((False, k, slot(k, j), j) for j in right)]
            for i, j in itertools.product(below, right):
                factoring.append((False, slot(i, j), slot(i, k), slot(k, j)))
            for i in below:
                rows[i] = rows[i].union(right) - {i, k}
            for j in right:
                columns[j] = columns[j].union(below) - {j, k}
        self.entries = list(slots)
        self._factoring = np.array(factoring, np.uint32).reshape(-1, 4)
        self._solving = np.array(down + up[::-1], np.uint32).reshape(-1, 4)

    def factored(self, matrix: Array) -> Array:
        """The LU factors of (entry, run) values. A poor pivot only gets a step rejected."""
        return lax.scan(lambda table, code: (_operate(table, table, code), None), matrix, self._factoring)[0]

    def solved(self, factors: Array, vector: Array) -> Array:
        """The solution, which can be differentiated in reverse by the (row, run) `vector` alone."""
        backward = self._solving[::-1, [0, 3, 2, 1]]
        solve = jax.custom_vjp(partial(_substitute, self._solving))
        solve.defvjp(
            lambda factors, vector: (_substitute(self._solving, factors, vector), factors),
            lambda factors, seeds: (None, _substitute(backward, factors, seeds)),
        )
        return solve(factors, vector)


def _substitute(codes: np.ndarray, factors: Array, vector: Array) -> Array:
    return lax.scan(lambda vector, code: (_operate(factors, vector, code), None), vector, codes)[0]


def _operate(factors: Array, table: Array, code: Any) -> Array:
    """The code is whether to divide, a target, a factor, and else a source to subtract that many times."""

    def row(rows: Array, i: int) -> Array:
        return lax.dynamic_index_in_dim(rows, code[i], keepdims=False)

    result = lax.cond(
        code[0] > 0,
        lambda: row(table, 1) / row(factors, 2),
        lambda: row(table, 1) - row(factors, 2) * row(table, 3),
    )
    return lax.dynamic_update_index_in_dim(table, result, code[1], 0)


def _colours(uses: Sequence[frozenset[int]]) -> np.ndarray:
    beside: list[set[int]] = [set() for _ in uses]
    for used in uses:
        for j in used:
            beside[j] |= used
    colours = np.full(len(uses), -1)
    for j, others in enumerate(beside):
        colours[j] = np.setdiff1d(np.arange(len(others) + 1), colours[list(others)])[0]
    return colours
