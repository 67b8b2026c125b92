"""A guess at coordinates in which a Jacobian is nearly diagonal.

Modes of different speeds are separated exactly. Those of like speed keep their Schur form, since their
eigenvectors may be nearly parallel (Bavely and Stewart, An algorithm for computing reducing subspaces by
block diagonalization, 1979).
"""

import numpy as np
from scipy.linalg.lapack import dgees, dtrtri

from reach.core.implicit_step import Modes
from reach.expression import names
from reach.kernels import Counts, Matrix, Vector, kernel
from reach.model.prepared import Model

_APART = 0.4  # of their rates of decay: eigenvalues this far apart are separated


def downstream_first(model: Model) -> Counts:
    """An order that makes the Jacobian block triangular, so that no axis mixes cause and effect."""
    reads = np.eye(len(model.states))
    for i, rate in enumerate(model.dynamics.values()):
        reads[i, [model.position[key] for key in names(rate) if key in model.position]] = 1
    for _ in range(len(reads).bit_length()):
        reads = np.minimum(reads @ reads, 1)
    return np.lexsort(((reads * reads.T).argmax(1), -reads.sum(1)))


def propose_modes(jacobian: Matrix, scale: Vector, order: Counts) -> Modes | None:
    """`scale` is the size of each state's error."""
    sizes = abs(jacobian)
    for _ in range(3):  # an error is soon as large as those that drive it make it
        scale = np.maximum(scale, 0.25 * (sizes @ scale) / (1 + sizes.diagonal()))
    scaled = (jacobian * (scale / scale[:, None]))[order][:, order]
    if not np.isfinite(scaled).all():
        return None
    triangular, _, real, imaginary, axes, *_ = dgees(lambda *_: 0, scaled, lwork=34 * len(scaled))
    mixing = np.eye(len(scaled))
    _separate(np.ascontiguousarray(triangular), real, imaginary, mixing, np.zeros_like(mixing))
    back = np.empty_like(mixing)
    back[order] = axes
    return Modes(scale[:, None] * (back @ mixing), dtrtri(mixing, unitdiag=1)[0] @ back.T / scale)


@kernel
def _separate(schur: Matrix, real: Vector, imaginary: Vector, mixing: Matrix, kept: Matrix) -> None:
    """Solve schur mixing = mixing kept, block by block, with a zero in one of the two at each place.

    A block has the rows i and k and the columns j and m, which coincide for a real eigenvalue.
    """
    for j in range(len(real)):
        m = j + 1 if imaginary[j] > 0 else j
        for k in range(j - 1 if imaginary[j] >= 0 else -1, -1, -1):
            if imaginary[k] > 0:
                continue
            i = k - 1 if imaginary[k] < 0 else k
            for row in range(i, k + 1):
                for column in range(j, m + 1):
                    total = schur[row, column]
                    for between in range(k + 1, j):
                        total += schur[row, between] * mixing[between, column]
                        total -= mixing[row, between] * kept[between, column]
                    kept[row, column] = total
            gap = abs(real[i] - real[j]) + abs(imaginary[i] - imaginary[j])
            if gap < max(_APART * max(abs(real[i]), abs(real[j])), 1.0):
                continue
            # With blocks S and T, S Y - Y T = -R gives (S^2 - trace(T) S + det(T)) Y = R adj(T) - S R.
            tall, wide = 1.0 * (k > i), 1.0 * (m > j)
            s11, s12, s21, s22 = schur[i, i], tall * schur[i, k], tall * schur[k, i], schur[k, k]
            t11, t12, t21, t22 = schur[j, j], wide * schur[j, m], wide * schur[m, j], schur[m, m]
            shared = s12 * s21 - t12 * t21
            q11, q22 = (s11 - t11) * (s11 - t22) + shared, (s22 - t11) * (s22 - t22) + shared
            q12, q21 = s12 * (s11 + s22 - t11 - t22), s21 * (s11 + s22 - t11 - t22)
            for column in range(j, m + 1):
                other, own, cross = j + m - column, t22 if column == j else t11, t21 if column == j else t12
                upper = kept[i, column] * (own - s11) - kept[i, other] * cross - s12 * kept[k, column]
                lower = kept[k, column] * (own - s22) - kept[k, other] * cross - s21 * kept[i, column]
                mixing[i, column] = (q22 * upper - q12 * lower) / (q11 * q22 - q12 * q21)
                mixing[k, column] = (q11 * lower - q21 * upper) / (q11 * q22 - q12 * q21)
            kept[i, j] = kept[i, m] = kept[k, j] = kept[k, m] = 0.0
