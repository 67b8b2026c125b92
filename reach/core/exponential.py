"""Enclosed matrix exponentials, by scaling and squaring (Moler and Van Loan, Nineteen dubious ways, 2003)."""

import math

from reach.arithmetic.rounding import INFINITY, NAN, most, padded, roundoff
from reach.core.matrices import multiply_into, zeros
from reach.kernels import Matrix, helper

_TERMS = 9
_NORM = 2.0**-4
_REST = 2 * _NORM ** (_TERMS + 1) / math.factorial(_TERMS + 2)
_MOST_SQUARINGS = 120


@helper(allocates=True)
def exponential(matrix: Matrix, inputs: Matrix) -> tuple[Matrix, Matrix]:
    """The middle and radius of S = [exp(matrix) - I | the integral of exp(matrix s) on [0, 1] @ inputs].

    The radius is NaN if the matrix is too large.
    """
    size, width = len(matrix), len(matrix) + inputs.shape[1]
    small, norms, norm = zeros(size, width), zeros(1, width)[0], 0.0
    for j in range(width):
        for i in range(size):
            small[i, j] = matrix[i, j] if j < size else inputs[i, j - size]
            norms[j] += abs(small[i, j])
        norm = most(norm, padded(norms[j], size)) if j < size else norm
    squarings, shrink = 0, 1.0
    while norm * shrink > _NORM and squarings < _MOST_SQUARINGS:
        squarings, shrink = squarings + 1, 0.5 * shrink
    for i in range(size):
        for j in range(width):
            small[i, j] *= shrink

    # S = (I + X/2 + X^2/6 + ...) small. The column sums of |X| are at most _NORM, so each term is at most a
    # sixteenth of the one before, and the roundings of all the products come to less than 6 `error`.
    block, mid, radius, error = zeros(size, size), zeros(size, width), zeros(size, width), roundoff(size)
    spare = zeros(size, width)
    for i in range(size):
        for j in range(size):
            block[i, j] = small[i, j]
    for k in range(_TERMS + 1):
        multiply_into(block, mid, width, spare)
        for i in range(size):
            for j in range(width):
                mid[i, j] = small[i, j] + spare[i, j] / (_TERMS + 2 - k)
    for j in range(width):
        bound = padded(norms[j] * shrink * (_REST + 6 * error), size)
        for i in range(size):
            radius[i, j] = bound if norm * shrink <= _NORM and bound < INFINITY else NAN

    # With E the first block of S, doubling the time maps S to 2 S + E S. The error of S is multiplied by
    # 2 I + E, and that of E by S. Splitting off the first block's own identity leaves exp(matrix) twice
    # there, which is small along fast decays.
    left, right, spread = zeros(size, 3 * size), zeros(3 * size, width), zeros(size, width)
    for _ in range(squarings):
        for i in range(size):
            for j in range(width):
                whole = abs(mid[i, j] + (i == j))
                right[i, j], right[size + i, j], right[2 * size + i, j] = radius[i, j], whole, abs(mid[i, j])
                if j < size:
                    block[i, j] = mid[i, j]
                    left[i, j], left[i, size + j] = whole + radius[i, j], radius[i, j]
                    left[i, 2 * size + j] = error * abs(mid[i, j])
        multiply_into(block, mid, width, spare)
        multiply_into(left, right, width, spread)
        for i in range(size):
            for j in range(width):
                carried = radius[i, j] if j >= size else 0.0
                radius[i, j] = padded(carried + spread[i, j] + 2 * error * abs(mid[i, j]), 3 * size + 4)
                mid[i, j] = 2 * mid[i, j] + spare[i, j]
    return mid, radius
