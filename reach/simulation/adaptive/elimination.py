"""Gaussian elimination of complex matrices. It visits no zeros, since a species meets only a few others.

A matrix is held by columns. Row k of its `pattern` lists the rows in which column k of the factors is not 0,
and ends with how many of those lie above the diagonal, how many there are, and the row of the pivot.
"""

import numpy as np

from reach.kernels import IndexTable, Indices, helper
from reach.simulation.adaptive.layout import ComplexMatrix, ComplexVector

SPARE = 3  # columns of a pattern


@helper
def factor(columns: ComplexMatrix, pattern: IndexTable, size: int) -> None:
    """Overwrite a matrix with its LU factors, which hold the pivots' reciprocals."""
    for k in range(size):
        column, rows = columns[k], pattern[k]
        best, largest = k, 0.0
        for i in range(k, size):
            # The diagonal is preferred, which keeps the factors sparse.
            weight = (abs(column[i].real) + abs(column[i].imag)) * (1000 if i == k else 1)
            if weight > largest:
                best, largest = i, weight
        for j in range(k, size if best != k else k):
            columns[j, k], columns[j, best] = columns[j, best], columns[j, k]
        inverse = column[k] = 1 / column[k] if largest > 0 else 0j
        above = count = 0
        for i in range(size):
            if i != k and column[i] != 0:
                rows[count], count, above = i, count + 1, above + (i < k)
        rows[-3], rows[-2], rows[-1] = above, count, best
        for j in range(k + 1, size):
            if columns[j, k] != 0:
                _subtract(columns[j], columns[j, k] * inverse, column, rows, above, count)


@helper
def solve(columns: ComplexMatrix, pattern: IndexTable, size: int, unknowns: ComplexVector) -> None:
    """Overwrite the right-hand side with the solution."""
    for k in range(np.uint64(size)):
        rows = pattern[k]
        unknowns[k], unknowns[rows[-1]] = unknowns[rows[-1]], unknowns[k]
        _subtract(unknowns, unknowns[k] * columns[k, k], columns[k], rows, rows[-3], rows[-2])
    for k in range(size - 1, -1, -1):
        unknowns[k] *= columns[k, k]
        _subtract(unknowns, unknowns[k], columns[k], pattern[k], 0, pattern[k, -3])


@helper(inline=True)
def _subtract(
    target: ComplexVector, multiple: complex, source: ComplexVector, rows: Indices, first: int, stop: int
) -> None:
    for i in range(np.uint64(first), np.uint64(stop)):
        target[rows[i]] -= multiple * source[rows[i]]
