"""Taylor sets as values, and the few operations on them that need no kernel."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from reach.arithmetic.interval import Interval
from reach.arithmetic.rounding import ROUNDING, TINY, quietly, roundoff
from reach.kernels import Matrix

_IDENTITY = 0.1  # what the polynomial's width counts for beside that of the errors, since splitting cures it


class TaylorSet(NamedTuple):
    """P(e) + G h, as in `reach.core.sets`."""

    polynomial: Matrix
    generators: Matrix

    @quietly
    def hull(self) -> Interval:
        columns = np.concatenate([self.polynomial[:, 1:], self.generators], axis=1)
        radius = abs(columns).sum(1) * (1 + roundoff(columns.shape[1])) + TINY
        return Interval.around(self.polynomial[:, 0], radius)

    @quietly
    def assigned(self, state: int, value: Interval, minus: int | None = None) -> TaylorSet:
        """With a state set to any number in `value`, less the state `minus`."""
        polynomial = self.polynomial.copy()
        generators = np.concatenate([self.generators, np.zeros((len(polynomial), 1))], axis=1)
        for rows in polynomial, generators:
            rows[state] = 0.0 if minus is None else -rows[minus]
        mid, radius = value.ball()
        polynomial[state, 0] += mid
        generators[state, -1] = (radius + ROUNDING * abs(polynomial[state, 0])) * (1 + ROUNDING) + TINY
        return TaylorSet(polynomial, generators)

    def cleared(self, first: int) -> TaylorSet:
        """With this state and all later ones set to 0."""
        polynomial, generators = self.polynomial.copy(), self.generators.copy()
        polynomial[first:] = generators[first:] = 0.0
        return TaylorSet(polynomial, generators)

    @quietly
    def where_zero(self, state: int) -> TaylorSet:
        """Around the points at which a state g is 0: there x = x - v g for any v, and we regress x on g."""
        terms = self.polynomial.shape[1]
        columns = np.concatenate(self, axis=1)
        weights = np.concatenate([[0.0], np.full(terms - 1, _IDENTITY), np.ones(self.generators.shape[1])])
        zero = columns[state]
        slopes = columns @ (weights**2 * zero) / (np.sum((weights * zero) ** 2) + TINY**2)
        tighter = abs(columns - np.outer(slopes, zero)) @ weights < abs(columns) @ weights
        slopes = np.where(tighter, slopes, 0.0)
        error = roundoff(2) * (abs(columns).sum(1) + abs(slopes) * abs(zero).sum()) * tighter + TINY
        columns = columns - np.outer(slopes, zero)
        return TaylorSet(columns[:, :terms], np.concatenate([columns[:, terms:], np.diag(error)], axis=1))

    @quietly
    def joined(self, other: TaylorSet) -> TaylorSet:
        """Around both sets: each is their mean, plus or minus half their difference."""
        count = max(self.generators.shape[1], other.generators.shape[1])
        first, second = (
            np.pad(x.generators, ((0, 0), (0, count - x.generators.shape[1]))) for x in (self, other)
        )
        paired = np.concatenate([first + second, first - second], axis=1) / 2
        radius = np.maximum(abs(first).sum(1), abs(second).sum(1))
        if (abs(paired).sum(1) > 1.5 * radius + TINY).any():
            paired = np.diag(radius)
        size = abs(self.polynomial).sum(1) + abs(other.polynomial).sum(1)
        error = np.diag(roundoff(2) * size + 2 * roundoff(count) * radius + TINY)
        apart = (self.polynomial - other.polynomial) / 2
        return TaylorSet(
            (self.polynomial + other.polynomial) / 2, np.concatenate([paired, apart, error], axis=1)
        )
