"""Sums and matrix products for kernels, in loops that vectorise. Their rounding is bounded in any order."""

import numpy as np

from reach.kernels import Matrix, Vector, helper


@helper(rounding="any order")
def size(row: Vector, count: int) -> float:
    """The sum of the first absolute values."""
    total = 0.0
    for i in range(count):
        total += abs(row[i])
    return total


@helper
def multiply_into(left: Matrix, right: Matrix, columns: int, result: Matrix) -> None:
    """The first columns of left @ right. Zeros of `left` may hide what is not finite in `right`."""
    rows, inner = left.shape
    for i in range(rows):
        for column in range(columns):
            result[i, column] = 0.0
        # Four rows of `right` at a time spare most loads and stores of the result.
        for j in range(0, inner, 4):
            k, m, n = min(j + 1, inner - 1), min(j + 2, inner - 1), min(j + 3, inner - 1)
            p, q = left[i, j], left[i, k] if j + 1 < inner else 0.0
            r, s = left[i, m] if j + 2 < inner else 0.0, left[i, n] if j + 3 < inner else 0.0
            if p != 0 or q != 0 or r != 0 or s != 0:
                first, second, third, fourth, total = right[j], right[k], right[m], right[n], result[i]
                for column in range(columns):
                    total[column] += (p * first[column] + q * second[column]) + (
                        r * third[column] + s * fourth[column]
                    )


@helper(allocates=True)
def zeros(rows: int, columns: int) -> Matrix:
    result = np.empty((rows, columns))
    for i in range(rows):
        for j in range(columns):
            result[i, j] = 0.0
    return result


@helper(allocates=True)
def product(left: Matrix, right: Matrix) -> Matrix:
    result = zeros(len(left), right.shape[1])
    multiply_into(left, right, right.shape[1], result)
    return result


@helper(allocates=True)
def absolute(matrix: Matrix) -> Matrix:
    result = zeros(len(matrix), matrix.shape[1])
    for i in range(len(matrix)):
        for j in range(matrix.shape[1]):
            result[i, j] = abs(matrix[i, j])
    return result


@helper(allocates=True)
def transposed(matrix: Matrix) -> Matrix:
    result = zeros(matrix.shape[1], len(matrix))
    for i in range(len(matrix)):
        for j in range(matrix.shape[1]):
            result[j, i] = matrix[i, j]
    return result


@helper(rounding="any order")
def weighted_size(row: Vector, weights: Vector) -> float:
    """|row| @ weights."""
    total = 0.0
    for i in range(len(weights)):
        total += abs(row[i]) * weights[i]
    return total
