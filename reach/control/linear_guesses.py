"""Guesses about a matrix A, for the adjoint method. The core checks whatever it takes from them."""

from typing import Any

import numpy as np

from reach.arithmetic.interval import Array

_SWEEPS = 30
_POWERS = 32
_MOST_DOUBLINGS = 40
_NEGLIGIBLE = 1e-40  # of the largest entry. Products of smaller ones become subnormal, and slow


def balancing(matrix: Any, duration: float) -> Array:
    """Units d for the states, in which each acts on the others as strongly as they act on it (Osborne).

    A state that only acts, or only follows, gets a unit in which that takes about `duration`.
    """
    entries, size = matrix.tocoo(), matrix.shape[0]
    apart = entries.row != entries.col
    rows, columns, sizes = entries.row[apart], entries.col[apart], abs(entries.data[apart])
    units = np.ones(size)
    for _ in range(_SWEEPS):
        scaled = sizes * units[columns] / units[rows]
        into, out_of = (np.bincount(index, scaled, size) + 1 / duration for index in (rows, columns))
        units = np.clip(np.nan_to_num(units * (into / out_of) ** 0.25, nan=1), 2.0**-60, 2.0**60)
    return units


def fastest_rate(matrix: Any) -> float:
    """About the largest modulus of an eigenvalue, by the power method."""
    vector, growth = np.cos(np.arange(matrix.shape[0]) ** 2), []
    for _ in range(_POWERS):
        vector = matrix @ vector
        growth.append(np.linalg.norm(vector) + 1e-150)
        vector /= growth[-1]
    return float(np.exp(np.log(growth[_POWERS // 2 :]).mean()))


def lyapunov_factor(matrix: Any, shift: float, rate: float) -> tuple[Array, float] | None:
    """L and a floor f such that P = L L' + f I nearly solves S' P + P S = -I, with S = A - shift I.

    This is Smith's doubling of a Cayley transform, which diverges unless S is stable.
    """
    identity, pole = np.eye(matrix.shape[0]), rate + shift
    shifted = matrix.toarray() - shift * identity
    try:
        inverse = _flushed(np.linalg.inv(pole * identity - shifted))
        step, form = 2 * pole * inverse - identity, 2 * pole * inverse.T @ inverse
        for _ in range(_MOST_DOUBLINGS):
            form = _flushed(form + step.T @ form @ step)
            step = _flushed(step @ step)
            # What is left of the equation is step' step, and this bounds its rows.
            rest = (abs(step).T @ abs(step).sum(1)).max()
            if not 0.5 < rest < 1e30:
                break
        floor = 0.25 / (abs(shifted).sum(0).max() + abs(shifted).sum(1).max())
        return (_flushed(np.linalg.cholesky(form - floor * identity)), floor) if rest <= 0.5 else None
    except np.linalg.LinAlgError:
        return None


def _flushed(matrix: Array) -> Array:
    sizes = abs(matrix)
    matrix[sizes < _NEGLIGIBLE * sizes.max()] = 0
    return matrix
