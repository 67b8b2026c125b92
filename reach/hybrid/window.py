"""The runs over a window of several steps, as one polynomial in time, from which each can be read at its own.

With the window's time u in [-1, 1], a run at the place e of the cell lies within `error` of

    Q(e, u) = the sum over k of (c_k + S_k e) u^k.

Any coefficients will do, since the error is measured against the steps' enclosures.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from reach.arithmetic.interval import Array
from reach.arithmetic.rounding import TINY, quietly, roundoff
from reach.core import monomials
from reach.core.monomials import Basis
from reach.core.tube import CENTRE, RADIUS, SLOPES
from reach.hybrid.sets import TaylorSet
from reach.kernels import Stacks, Vector

_DEGREE = 6  # in time
_CHUNK = 512  # control points that are fitted, and that are measured at a time to stay in the cache
_NEWTON_ROUNDS = 5
_FURTHEST = 1.5  # of a guess at u, past which the polynomial says little


@cache
def _products(variables: int, degree: int) -> Array:
    """The place of each monomial times each variable, shaped [variable, monomial], or -1 if too high."""
    listed = monomials.monomials(variables, degree)
    places = {monomial: i for i, monomial in enumerate(listed)}
    table = [[places.get(tuple(sorted((*m, v))), -1) for m in listed] for v in range(variables)]
    return np.array(table, int).reshape(variables, len(listed))


class Window:
    """From segments whose channels are the states, between these positions in their stretch."""

    @quietly
    def __init__(self, basis: Basis, curves: Stacks, positions: Vector) -> None:
        self.basis, (_, points, states, _) = basis, curves.shape
        ends = 2 * (positions - positions[0]) / (positions[-1] - positions[0]) - 1
        share = np.linspace(0, 1, points)
        times = (ends[:-1, None] * (1 - share) + ends[1:, None] * share).ravel()
        rows, columns = curves.reshape(len(times), states, -1), [CENTRE, *range(SLOPES, curves.shape[-1])]
        powers = np.vander(times, min(_DEGREE, len(times) // 4 + 1) + 1, increasing=True)
        sample = np.linspace(0, len(times) - 1, min(len(times), _CHUNK)).round().astype(int)
        control = rows[sample][..., columns].reshape(len(sample), -1)
        fitted = np.linalg.pinv(powers[sample]) @ np.nan_to_num(control - control[0])
        fitted[0] += control[0]
        self.terms = fitted.reshape(len(fitted), states, -1)  # [k, state, (1, *e)]
        self.sizes = abs(self.terms).sum(-1) * (1 + roundoff(curves.shape[-1]))
        # The curve with Q's values as its control points is within h^2 max|Q''|/(8 n) of Q.
        apart = np.zeros(states)
        for first in range(0, len(times), _CHUNK):
            own, values = rows[first : first + _CHUNK], powers[first : first + _CHUNK] @ fitted
            away = abs(own[..., columns] - values.reshape(len(own), states, -1)).sum(-1)
            apart = np.maximum(apart, (away + own[..., RADIUS]).max(0))
        ks = np.arange(len(fitted))
        bend = np.diff(ends).max() ** 2 / (8 * (points - 1)) * ((ks * (ks - 1)) @ self.sizes)
        rounding = roundoff(4) * self.sizes[0] + roundoff(32 * _DEGREE) * self.sizes[1:].sum(0)
        self.error = (apart + bend) * (1 + roundoff(curves.shape[-1] + 16)) + 2 * rounding + TINY

    @quietly
    def at(self, guess: Vector, radius: float) -> TaylorSet:
        """The runs at any u within `radius` of guess @ (1, *e). The first generator is their distance."""
        basis, (_, states, width) = self.basis, self.terms.shape
        products, reach = _products(basis.variables, basis.degree), abs(guess).sum() * (1 + roundoff(width))
        polynomial, dropped = np.zeros((states, len(basis.even))), np.zeros(states)
        for term in self.terms[::-1]:
            old, polynomial, dropped = polynomial, guess[0] * polynomial, reach * dropped
            for slope, places in zip(guess[1:], products, strict=True):
                polynomial[:, places[places >= 0]] += slope * old[:, places >= 0]
                dropped += abs(slope) * abs(old[:, places < 0]).sum(1)
            polynomial[:, :width] += term
        # |(v + d)^k - v^k| <= (|v| + |d|)^k - |v|^k, of which the generator covers c_1 d.
        ks = np.arange(len(self.terms))
        growth = (reach + radius) ** ks - reach**ks
        curved = growth[2:] @ self.sizes[2:] + radius * abs(self.terms[1, :, 1:]).sum(1)
        rounding = roundoff(4 * _DEGREE * width) * ((reach + radius) ** ks @ self.sizes)
        error = (self.error + dropped + curved + rounding) * (1 + roundoff(4 * _DEGREE * len(basis.even)))
        return TaylorSet(polynomial, np.column_stack([radius * self.terms[1, :, 0], np.diag(error)]))

    @quietly
    def where_zero(self, value_on: Callable[[TaylorSet], TaylorSet | None]) -> TaylorSet:
        """The runs at the times at which a value is 0, by Newton's method on u.

        `value_on` gives its row on a set, with the set's first generator as the first.
        """
        width = self.terms.shape[-1]
        guess, radius = np.zeros(width), 1.0
        points = self.at(guess, radius)
        for _ in range(_NEWTON_ROUNDS):
            if (row := value_on(points)) is None:
                break
            # 0 = affine + slope d/radius + rest, for a run that is d away from the guess.
            (polynomial,), ((slope, *others),) = row
            rest = abs(polynomial[width:]).sum() + np.abs(others).sum()
            step = -radius / slope * polynomial[:width]
            nearer = radius * rest / abs(slope) * (1 + roundoff(len(polynomial) + len(others)))
            nearer += roundoff(width) * (abs(guess).sum() + abs(step).sum())
            if not (nearer < 0.8 * radius and abs(guess + step).sum() < _FURTHEST):
                break
            guess, radius = guess + step, nearer
            points = self.at(guess, radius)
        return points
