"""Enclose a set P(e) + G h in one with other variables, which may be far fewer.

A *row* is an exact combination of symbols in [-1, 1]: the monomials of e, the h, and one remainder for each
product that was taken. Any row within [-1, 1] serves as a new variable s, and for any matrix C

    x = C monomials(s) + (x - C monomials(s)),

where the bracket is a row for each state, and so a zonotope. Errors that lie along the set thereby join its
polynomial, and a set that has shrunk to a surface needs only the variables of that surface.
"""

from functools import lru_cache

import numpy as np

from reach.arithmetic.rounding import TINY, roundoff
from reach.core.monomials import Basis, bounds, monomials
from reach.kernels import Counts, Matrix, Vector


@lru_cache(maxsize=16)
def _pairs(variables: int, degree: int) -> Counts:
    """Each two monomials whose product is within the degree, and that product."""
    listed = monomials(variables, degree)
    index, degrees = {m: i for i, m in enumerate(listed)}, [len(m) for m in listed]
    partners = np.searchsorted(degrees, [degree - d for d in degrees], side="right")
    return np.array(
        [
            (i, j, index[tuple(sorted(m + listed[j]))])
            for i, m in enumerate(listed)
            for j in range(partners[i])
        ]
    ).T


class Chart:
    """`states` has a row for each state, and `terms` one for each monomial of the variables added so far."""

    def __init__(self, basis: Basis, polynomial: Matrix, generators: Matrix) -> None:
        self._basis, self._size = basis, len(basis.even)
        self.states = np.concatenate([polynomial, generators], axis=1)
        self.terms = np.eye(1, self.states.shape[1])
        self.monomials: list[tuple[int, ...]] = [()]
        self.variables = 0

    def add_variable(self, row: Vector, degree: int) -> bool:
        """Scale the row to [-1, 1], and add it and its products up to this degree. False if it is flat."""
        row = np.append(0.0, row[1:])
        lo, hi = self._ends(row)
        if not TINY < hi - lo < np.inf:
            return False
        row[0] = -(lo + hi) / 2
        row /= (hi - lo) / 2 * (1 + 2.0**-20)
        lo, hi = self._ends(row)
        if not (lo >= -1 and hi <= 1):
            return False
        factors = [m for m in self.monomials if len(m) < degree]
        new = [m + (self.variables,) * k for m in factors for k in range(1, degree + 1 - len(m))]
        old, self.variables = len(self.terms), self.variables + 1
        self.states = np.pad(self.states, ((0, 0), (0, len(new))))
        self.terms, row = np.pad(self.terms, ((0, len(new)), (0, len(new)))), np.pad(row, (0, len(new)))
        self.monomials += new
        place = {m: i for i, m in enumerate(self.monomials)}
        for i, monomial in enumerate(new):
            self.terms[old + i], remainder = self._product(self.terms[place[monomial[:-1]]], row)
            self.terms[old + i, i - len(new)] = remainder
        return True

    def _ends(self, row: Vector) -> tuple[float, float]:
        lo, hi = bounds(self._basis, row[: self._size])
        rest = abs(row[self._size :]).sum() + roundoff(len(row) + 2) * abs(row).sum() + TINY
        return lo - rest, hi + rest

    def _product(self, a: Vector, b: Vector) -> tuple[Vector, float]:
        """Keep the products within the degree, and those with a constant. Of the |a| |b| in all, the others
        make the remainder.
        """
        first, second, target = _pairs(*self._basis[:2])
        products = a[first] * b[second]
        row = a[0] * b + b[0] * a
        row[: self._size] = np.bincount(target, products, self._size)
        kept = abs(products).sum() + abs(a[0] * b[self._size :]).sum() + abs(b[0] * a[self._size :]).sum()
        whole = abs(a).sum() * abs(b).sum()
        return row, whole - kept + 4 * roundoff(len(first) + 2 * len(a)) * whole + TINY

    def conclude(self, fit: Matrix, basis: Basis) -> tuple[Matrix, Matrix]:
        """The new polynomial and generators, for C = `fit`. The basis must have all of `monomials`."""
        rest = self.states - fit @ self.terms
        # A square lies in [0, 1].
        squares = rest[:, : self._size] * (0.5 * self._basis.even)
        rest[:, : self._size] -= squares
        place = {m: i for i, m in enumerate(monomials(*basis[:2]))}
        polynomial = np.zeros((len(fit), len(place)))
        polynomial[:, [place[m] for m in self.monomials]] = fit
        polynomial[:, 0] += rest[:, 0] + squares.sum(1)
        sizes = abs(self.states).sum(1) + abs(fit) @ abs(self.terms).sum(1)
        rounding = 2 * roundoff(len(self.terms) + self._size + 4) * sizes + TINY
        return polynomial, np.concatenate([rest[:, 1:], np.diag(rounding)], axis=1)
