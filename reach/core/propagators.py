"""Bounds on the solutions of y' = A y + input over 0 <= s <= 1, by scaling and squaring.

With M equal to A but with its off-diagonal entries made positive, |exp(A s)| <= exp(M s) in each entry
(Kamke's comparison theorem). That loses little when A is nearly diagonal.
"""

import math

import numpy as np

from reach.arithmetic.rounding import NAN, TINY, most, padded, roundoff
from reach.core.matrices import size, zeros
from reach.kernels import Matrix, helper, kernel

_TERMS, _NORM = 8, 2.0**-4  # the series' rest is then below 2^-58
_MOST_SQUARINGS = 40


@helper
def _norm(matrix: Matrix) -> float:
    """The largest sum of a row's absolute values."""
    norm = 0.0
    for i in range(len(matrix)):
        norm = most(norm, size(matrix[i], len(matrix)))
    return padded(norm, len(matrix))


@helper
def _update(
    target: Matrix, keep: float, factor: float, source: Matrix, diagonal: float, everywhere: float
) -> None:
    for i in range(len(target)):
        for j in range(len(target)):
            target[i, j] = (target[i, j] if keep else 0.0) + factor * source[i, j] + everywhere
        target[i, i] += diagonal


@helper(allocates=True)
def _series(small: Matrix, mean: Matrix, exponential: Matrix, spare: Matrix) -> None:
    """I + X/2 + X^2/6 + ... and exp(X), each within roundoff(size) in the norm.

    A round of Horner's rule loses a fifteenth of a product's rounding and three more, and passes on a
    sixteenth of the error before it.
    """
    _update(mean, 0.0, 0.0, small, 1.0, 0.0)
    for k in range(_TERMS + 1, 0, -1):
        np.dot(small, mean, spare)
        _update(mean if k > 1 else exponential, 0.0, 1 / k, spare, 1.0, 0.0)


@kernel(allocates=True)
def propagators(matrix: Matrix, exponential: Matrix, integral: Matrix) -> float:
    """Write exp(A), and an upper bound on the integral of exp(M s). Returns the first one's error in the
    norm, which is NaN if the matrix is too large.
    """
    count, norm, squarings, shrink = len(matrix), _norm(matrix), 0, 1.0
    while norm * shrink > _NORM and squarings < _MOST_SQUARINGS:
        squarings, shrink = squarings + 1, 0.5 * shrink
    if not norm * shrink <= _NORM:
        return NAN
    small, bound, spare, rounding = (
        zeros(count, count),
        zeros(count, count),
        zeros(count, count),
        roundoff(count),
    )
    _update(small, 0.0, shrink, matrix, 0.0, 0.0)
    _series(small, integral, exponential, spare)
    for i in range(count):
        for j in range(count):
            small[i, j] = small[i, j] if i == j else abs(small[i, j])
    _series(small, integral, bound, spare)
    _update(bound, 0.0, 1.0, bound, 0.0, 2 * rounding)
    _update(integral, 0.0, shrink, integral, 0.0, 2 * rounding * shrink)

    # All terms of `bound` and `integral` are positive, so each squaring loses a factor of at most
    # 1 + rounding, and doubles the losses before it. The error of E^2 is at most error (2 |E| + error).
    error = rounding
    for _ in range(squarings):
        norm = _norm(exponential)
        error = padded(error * (2 * norm + error) + rounding * norm * norm, 4)
        np.dot(exponential, exponential, spare)
        _update(exponential, 0.0, 1.0, spare, 0.0, 0.0)
        np.dot(bound, integral, spare)
        _update(integral, 1.0, 1.0, spare, 0.0, TINY)
        np.dot(bound, bound, spare)
        _update(bound, 0.0, 1.0, spare, 0.0, TINY)
    _update(integral, 0.0, math.exp(2 * rounding / shrink) * (1 + 2.0**-40), integral, 0.0, 0.0)
    return error
