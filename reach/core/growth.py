"""Bounds |exp(A t)| <= factor exp(rate t) in the Euclidean norm, for every A in a ball and all t >= 0.

They only multiply rounding errors, so they may be crude.
"""

from typing import Any, NamedTuple

import numpy as np

from reach.arithmetic.interval import Array
from reach.arithmetic.rounding import TINY, padded, roundoff
from reach.model.affine import MatrixBall, largest_sum


class Growth(NamedTuple):
    factor: float
    rate: float  # at least 0


def _largest_eigenvalue(symmetric: Any) -> float:
    """Gershgorin's bound, with room for a rounding in each entry."""
    diagonal, sizes = symmetric.diagonal(), abs(symmetric).sum(1)
    return float(np.max(sizes * (1 + roundoff(len(sizes) + 8)) + 2 * np.minimum(diagonal, 0)) + TINY)


def plain_growth(matrix: MatrixBall) -> Growth:
    """(|x|^2)' = x'(A + A')x, and the error adds at most its norm to the rate."""
    rate = np.maximum(_largest_eigenvalue(matrix.mid + matrix.mid.T) / 2, 0) + largest_sum(matrix.error)
    return Growth(1.0, float(padded(rate, 2)))


def weighted_growth(matrix: MatrixBall, factor: Array, floor: float, rate: float) -> Growth | None:
    """The growth at this rate, if V = x'P x shows it, where P is about `factor factor' + floor I`."""
    size = len(factor)
    form = factor @ factor.T
    form = (form + form.T) / 2 + floor * np.eye(size)
    # P is symmetric. Each entry has size + 2 roundings, of at most |L| |L|' + floor I, whose norm is bounded
    # by its rows' sums. L L' has no negative eigenvalue, so least |x|^2 <= V <= most |x|^2.
    spread = padded((abs(factor) @ abs(factor).sum(0)).max() + floor, 2 * size)
    least, most = floor - padded(spread * roundoff(size + 4), 2), largest_sum(form)
    # V' - 2 rate V = x'(H + H')x with H = (A - rate I)'P. H has size + 2 roundings, and the error of A.
    half = matrix.mid.T @ form - rate * form
    slack = (largest_sum(matrix.mid) + rate) * roundoff(size + 2) + largest_sum(matrix.error)
    if not (least > 0 and rate >= 0 and _largest_eigenvalue(half + half.T) < -padded(2 * most * slack, 4)):
        return None
    return Growth(float(padded(np.sqrt(most / least), 4)), rate)
