"""Zonotopes, as sets of their own and as sets of starts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from reach.arithmetic.interval import Interval
from reach.arithmetic.rounding import TINY, roundoff
from reach.core.generators import fold
from reach.errors import InputError
from reach.expression import Expr, name, number


class Zonotope:
    """The set {centre + generators @ h : every |h_i| <= 1}.

    `matrix @ z`, `z + other` and `z + vector` give a zonotope that contains the exact result.

    Args:
        centre: n numbers.
        generators: A matrix with n rows, and one generator in each column.

    Methods:
        of: The zonotope of a box.
        bounds: A box that holds it.
        reduced: One that holds it with at most this many generators, which must be over twice the dimension.

    Examples:
        >>> segment = reach.Zonotope([0, 0], [[1], [1]])
        >>> ([[1, -1], [1, 1]] @ segment).bounds().hi.round(6).tolist()
        [0.0, 2.0]
    """

    __array_ufunc__ = None  # so that `matrix @ zonotope` comes here

    def __init__(self, centre: Any, generators: Any) -> None:
        self.centre, self.generators = np.array(centre, dtype=float), np.array(generators, dtype=float)
        if self.centre.ndim != 1 or self.generators.ndim != 2 or len(self.generators) != len(self.centre):
            raise InputError("A zonotope needs a centre of n numbers, and generators with n rows.")

    @classmethod
    def of(cls, box: Interval) -> Zonotope:
        mid, radius = box.ball()
        return cls(mid, np.diag(radius))

    def __repr__(self) -> str:
        return f"<Zonotope in {len(self.centre)} dimensions with {self.generators.shape[1]} generators>"

    def bounds(self) -> Interval:
        return Interval.around(
            self.centre, abs(self.generators).sum(1) * (1 + roundoff(self.generators.shape[1]))
        )

    def __add__(self, other: Any) -> Zonotope:
        """The Minkowski sum with a zonotope, or a shift by a vector."""
        if not isinstance(other, Zonotope):
            other = Zonotope(other, np.zeros((len(self.centre), 0)))
        mid, rounding = (Interval(self.centre) + other.centre).ball()
        return Zonotope(mid, np.hstack([self.generators, other.generators, np.diag(rounding)]))

    __radd__ = __add__

    def __rmatmul__(self, matrix: Any) -> Zonotope:
        matrix = np.atleast_2d(np.asarray(matrix, dtype=float))
        rounding = abs(matrix) @ self.bounds().magnitude * roundoff(len(self.centre)) + TINY
        return Zonotope(matrix @ self.centre, np.hstack([matrix @ self.generators, np.diag(rounding)]))

    def reduced(self, most: int) -> Zonotope:
        """One with at most this many generators, which must be over twice the dimension."""
        if most <= 2 * len(self.centre):
            raise InputError(f"Keep more than {2 * len(self.centre)} generators.")
        return Zonotope(self.centre, fold(self.generators, most))

    def starts(self, states: Sequence[str]) -> tuple[dict[str, Expr], dict[str, tuple[int, int]]]:
        """The same set as a start for each state, and the uncertain constants that those use."""
        if len(states) != len(self.centre):
            raise InputError(
                f"The zonotope has {len(self.centre)} dimensions, but there are {len(states)} states."
            )
        columns = {f"generator.{i}": column for i, column in enumerate(self.generators.T) if column.any()}
        initial = {
            key: sum(
                (float(column[row]) * name(h) for h, column in columns.items()), number(self.centre[row])
            )
            for row, key in enumerate(states)
        }
        return initial, dict.fromkeys(columns, (-1, 1))
