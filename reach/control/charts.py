"""A guess at few variables that describe a set well: one principal direction after another."""

import math
from typing import NamedTuple

import numpy as np

from reach.arithmetic.rounding import quietly
from reach.core import monomials
from reach.core.monomials import Basis
from reach.core.reshaping import Chart
from reach.kernels import Matrix, Vector

_MOST_VARIABLES, _MOST_PAIRS = 12, 2000  # the second in a product of two polynomials
_LOWEST_DEGREE, _HIGHEST_DEGREE, _MOST_CUBIC = 3, 5, 4  # later variables enter the fit up to degree 2
_NEGLIGIBLE = 0.002  # of the set's size


class Reshaped(NamedTuple):
    basis: Basis
    polynomial: Matrix
    generators: Matrix


@quietly
def reshaped(basis: Basis, polynomial: Matrix, generators: Matrix, scale: Vector) -> Reshaped | None:
    """`scale` is the size against which each state is measured. One with none only keeps its range."""
    chart = Chart(basis, polynomial, generators)
    rest, fit = chart.states / scale[:, None], polynomial[:, :1]
    whole = abs(rest[:, 1:]).sum(1).max()
    while chart.variables < _MOST_VARIABLES and _NEGLIGIBLE * whole < abs(rest[:, 1:]).sum(1).max() < np.inf:
        direction = np.linalg.eigh(rest[:, 1:] @ rest[:, 1:].T)[1][:, -1]
        if not chart.add_variable(direction @ rest, _LOWEST_DEGREE - (chart.variables >= _MOST_CUBIC)):
            break
        gram = chart.terms @ chart.terms.T
        fit = np.linalg.solve(gram + 1e-10 * np.eye(len(gram)), chart.terms @ chart.states.T).T
        fit[scale == np.inf, 1:] = 0.0
        rest = (chart.states - fit @ chart.terms) / scale[:, None]
    if not (count := chart.variables):
        return None
    degrees = [d for d in range(_HIGHEST_DEGREE + 1) if math.comb(2 * count + d, d) <= _MOST_PAIRS]
    new = monomials.basis(count, max(*degrees, _LOWEST_DEGREE))
    return Reshaped(new, *chart.conclude(fit, new))
