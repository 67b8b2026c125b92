"""Small linear systems, solved in symbols. The solution is undefined just where the matrix is singular."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from reach.errors import InputError
from reach.expression.domains import summed, tidy
from reach.expression.tree import ONE, ZERO, Expr, apply

MAX_UNKNOWNS = 8


def solution(matrix: Sequence[Sequence[Expr]], right: Sequence[Expr]) -> list[Expr]:
    """The x with matrix @ x = right. Independent blocks, as in a batch or an inverse, are solved apart."""
    from scipy.sparse.csgraph import connected_components

    count, labels = connected_components(np.array([[a is not ZERO for a in row] for row in matrix]), False)
    found: dict[int, Expr] = {}
    for block in (np.flatnonzero(labels == label).tolist() for label in range(count)):
        found |= zip(
            block, _eliminated([[*(matrix[i][j] for j in block), right[i]] for i in block]), strict=True
        )
    return [found[i] for i in range(len(right))]


def _eliminated(rows: list[list[Expr]]) -> list[Expr]:
    """Only a number is sure not to vanish, so only numbers serve as pivots."""
    entries = (
        (i, j) for i, row in enumerate(rows) for j, a in enumerate(row[:-1]) if a.is_number and a.value
    )
    if (pivot := next(entries, None)) is None:
        return _by_determinants(rows)
    i, j = pivot
    unit = [_ratio(a, rows[i][j]) for k, a in enumerate(rows[i]) if k != j]
    others = [
        [tidy("sub", a, _times(row[j], b)) for a, b in zip(row[:j] + row[j + 1 :], unit, strict=True)]
        for row in rows[:i] + rows[i + 1 :]
    ]
    rest = _eliminated(others)
    return [*rest[:j], tidy("sub", unit[-1], summed(list(map(_times, unit, rest)))), *rest[j:]]


def _by_determinants(rows: list[list[Expr]]) -> list[Expr]:
    """Cramer's rule, with each minor written once."""
    size = len(rows)
    if size > MAX_UNKNOWNS:
        raise InputError(
            f"The function solves for {size} coupled unknowns, and the limit is {MAX_UNKNOWNS}. "
            "If the matrix is constant, invert it beforehand."
        )

    @cache
    def minor(columns: tuple[int, ...]) -> Expr:
        if not columns:
            return ONE
        row = rows[-len(columns)]
        terms = [_times(row[j], minor(columns[:k] + columns[k + 1 :])) for k, j in enumerate(columns)]
        return tidy("sub", summed(terms[::2]), summed(terms[1::2]))

    columns = tuple(range(size))
    tops = (minor((*columns[:j], *columns[j + 1 :], size)) for j in columns)
    return [tidy("div", -top if (size - 1 - j) % 2 else top, minor(columns)) for j, top in enumerate(tops)]


def _times(a: Expr, b: Expr) -> Expr:
    return tidy("mul", a, b)


def _ratio(a: Expr, pivot: Expr) -> Expr:
    return tidy("div", a, pivot)


def cholesky(matrix: Any) -> np.ndarray:
    """The lower factor, from the lower triangle."""
    factor: Any = np.full(matrix.shape, ZERO)
    for i, j in zip(*np.tril_indices(len(matrix)), strict=True):
        rest = tidy("sub", matrix[i, j], summed(list(map(_times, factor[i, :j], factor[j, :j]))))
        factor[i, j] = apply("sqrt", rest) if i == j else _ratio(rest, factor[j, j])
    return factor


def substituted(matrix: Any, right: Any, lower: bool, unit_diagonal: bool) -> np.ndarray:
    """The X with matrix @ X = right, from one triangle of the matrix."""
    if not lower:
        return substituted(matrix[::-1, ::-1], right[::-1], True, unit_diagonal)[::-1]
    result: Any = np.full(right.shape, ZERO)
    for i, j in np.ndindex(right.shape):
        rest = tidy("sub", right[i, j], summed(list(map(_times, matrix[i, :i], result[:i, j]))))
        result[i, j] = rest if unit_diagonal else _ratio(rest, matrix[i, i])
    return result
