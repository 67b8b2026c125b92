"""Halve a set P(e) + G h across any direction of e."""

from functools import lru_cache

import numpy as np

from reach.arithmetic.rounding import TINY, roundoff
from reach.core.monomials import Basis, monomials
from reach.kernels import Counts, Matrix, Vector


@lru_cache(maxsize=16)
def _products(variables: int, degree: int) -> Counts:
    """The place of each monomial below the degree, times 1 and times each variable."""
    index = {monomial: i for i, monomial in enumerate(monomials(variables, degree))}
    factors = [(), *((variable,) for variable in range(variables))]
    return np.array(
        [[index[tuple(sorted(m + factor))] for m in index if len(m) < degree] for factor in factors]
    )


@lru_cache(maxsize=64)
def _factored(variables: int, degree: int, pivot: int) -> tuple[Counts, Counts]:
    """Each monomial's power of the pivot, and the place of its other factors."""
    index = {monomial: i for i, monomial in enumerate(monomials(variables, degree))}
    return np.array([m.count(pivot) for m in index]), np.array(
        [index[tuple(v for v in m if v != pivot)] for m in index]
    )


def halves(basis: Basis, polynomial: Matrix, weights: Vector, pivot: int) -> list[tuple[Matrix, Vector]]:
    """Two polynomials that cover P, each with a box for its rounding.

    With the pivot's weight taken as 1, w e is in [-2 r, 0] or in [0, 2 r], so it is -r or r, plus r times a
    new variable in [-1, 1]. That takes the pivot's place, and the pivot is w e less the other terms.
    """
    table, (powers, rests) = _products(*basis[:2]), _factored(*basis[:2], pivot)
    others = np.where(np.arange(basis.variables) == pivot, 0.0, weights)
    radius = 0.5 * (1 + abs(others).sum()) * (1 + roundoff(basis.variables))
    by_power = np.zeros((basis.degree + 1, *polynomial.shape))
    by_power[powers, :, rests] = polynomial.T
    parts = []
    for side in -radius, radius:
        line = np.append(side, -others)
        line[1 + pivot] = radius
        half = by_power[-1]
        for coefficient in by_power[-2::-1]:  # Horner's rule, whose partial sums stay below the degree
            half, before = coefficient.copy(), half[:, : table.shape[1]]
            for factor in np.flatnonzero(line):
                half[:, table[factor]] += line[factor] * before
        # A round has a rounding for each term of the line, and one for the product.
        sizes = abs(polynomial) @ abs(line).sum() ** powers
        parts.append((half, 2 * roundoff(basis.degree * (len(line) + 1)) * sizes + TINY))
    return parts
