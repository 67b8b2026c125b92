"""A guess at the polynomial path of an implicit step, by Radau collocation on whole polynomials."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy.linalg.lapack import dgetrf, dgetrs

from reach.core.implicit_step import ImplicitStep
from reach.core.node_models import expand_nodes
from reach.kernels import Matrix, Stack, Vector

_ITERATIONS = 6


class _Radau(NamedTuple):
    points: Vector  # in s
    weights: Matrix  # from the rates at the points to the changes there
    powers: Matrix  # from those changes to the powers of u


@cache
def _radau(order: int) -> _Radau:
    roots = np.append(legendre.legroots([0] * (order - 1) + [-1, 1]).real[:-1], 1.0)
    powers = np.linalg.inv(np.vander(np.append(-1.0, roots), increasing=True))[:, 1:]
    rates = 2 * np.arange(1, order + 1) * np.vander(roots, increasing=True) @ powers[1:]
    return _Radau((1 + roots) / 2, np.linalg.inv(rates), powers)


def extrapolated(centre: Matrix, stretch: float, order: int) -> Matrix:
    """The changes at the points of a step that is `stretch` times as long as the last, from its centre."""
    later = np.vander(1 + 2 * stretch * _radau(order).points, len(centre), increasing=True)
    return (later - 1) @ centre


def propose_path(
    check: ImplicitStep, polynomial: Matrix, step: float, guess: Matrix, scale: Vector, accuracy: float
) -> Stack | None:
    """Newton's method finds the centre. Each higher degree then takes one solve with the same matrix."""
    order, states, starts, nodes = check.order, check.states, check.basis.starts, check.nodes
    radau, outputs, size = _radau(order), check.tape.outputs, order * check.states
    weights, units = step * radau.weights, np.tile(scale, order)[:, None]
    stages, jacobians = np.repeat(polynomial[None], order, axis=0), np.empty((order, states, states))
    stages[:, :, 0] += guess

    def rates(degree: int) -> Stack:
        found = np.empty((order, states, starts[degree + 1] - starts[degree]))
        for i in range(order):
            expand_nodes(
                check.tape,
                check.basis,
                check.lines,
                nodes,
                stages[i : i + 1],
                degree,
                0 if degree else states,
            )
            found[i] = nodes.models.mid[outputs, 0, starts[degree] : starts[degree + 1]]
            if not degree:
                jacobians[i] = nodes.gradient[outputs, :states]
        return found

    def changes(found: Stack) -> Matrix:
        return (weights @ found.reshape(order, -1)).reshape(size, -1)

    for _ in range(_ITERATIONS):
        residual = changes(rates(0)) - (stages[:, :, 0] - polynomial[:, 0]).reshape(size, 1)
        scaled = (jacobians * (scale / scale[:, None])).transpose(1, 0, 2)
        matrix = (-weights[:, None, :, None] * scaled).reshape(size, size)
        matrix.flat[:: size + 1] += 1
        factors = dgetrf(matrix)[:2]
        update = dgetrs(*factors, residual / units)[0]
        stages[:, :, 0] += (update * units).reshape(order, states)
        if not (moved := abs(update).max()) > accuracy:
            break
    if not moved < 1:
        return None
    for degree in range(1, check.basis.degree + 1):
        block = slice(starts[degree], starts[degree + 1])
        found = rates(degree) if degree > 1 else jacobians @ polynomial[:, block]
        stages[:, :, block] += (dgetrs(*factors, changes(found) / units)[0] * units).reshape(found.shape)
    path = (radau.powers @ (stages - polynomial).reshape(order, -1)).reshape(order + 1, *polynomial.shape)
    path[0] += polynomial
    return path
