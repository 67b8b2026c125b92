"""Gaussian elimination of complex matrices. It skips zeros, since a species meets only a few others."""

from typing import Any

import numpy as np

from reach.kernels import helper


@helper
def factor(matrices: Any, which: int, pivots: Any, row: int, size: int) -> None:
    """Overwrite the transpose of a matrix with that of its LU factors, which hold the pivots' reciprocals."""
    for k in range(size):
        best, largest = k, 0.0
        for i in range(k, size):
            entry = matrices[which, k, i]
            # The diagonal is preferred, which keeps the factors sparse.
            weight = (abs(entry.real) + abs(entry.imag)) * (10 if i == k else 1)
            if weight > largest:
                best, largest = i, weight
        pivots[row, k] = best
        for j in range(k, size if best != k else k):
            matrices[which, j, k], matrices[which, j, best] = matrices[which, j, best], matrices[which, j, k]
        inverse = 1 / matrices[which, k, k] if largest > 0 else 0j
        matrices[which, k, k] = inverse
        for j in range(k + 1, size):
            multiple = matrices[which, j, k] * inverse
            if multiple != 0:
                _subtract(matrices[which, j], multiple, matrices[which, k], k + 1, size)


@helper
def solve(matrices: Any, which: int, pivots: Any, row: int, size: int, unknowns: Any) -> None:
    """Overwrite the right-hand side with the solution."""
    for k in range(size):
        unknowns[k], unknowns[pivots[row, k]] = unknowns[pivots[row, k]], unknowns[k]
        _subtract(unknowns, unknowns[k] * matrices[which, k, k], matrices[which, k], k + 1, size)
    for k in range(size - 1, -1, -1):
        unknowns[k] *= matrices[which, k, k]
        _subtract(unknowns, unknowns[k], matrices[which, k], 0, k)


@helper(inline=True)
def _subtract(target: Any, multiple: complex, source: Any, first: int, stop: int) -> None:
    for i in range(np.uint64(first), np.uint64(stop)):
        target[i] -= multiple * source[i]
