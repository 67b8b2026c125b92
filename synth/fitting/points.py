"""Parameter sets, each with the coordinates in which it moves."""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from reach.decimals import short_decimal
from reach.model.system import Range

DECADES = 15  # below the end of a range that holds 0, down to which starts are drawn


class Points(NamedTuple):
    """`values` and `knees` are (set, parameter). A value is knee*sinh(y): linear in y within the knee."""

    values: np.ndarray
    knees: np.ndarray
    costs: np.ndarray

    def take(self, which: Any) -> Points:
        return Points(*(part[which] for part in self))

    def best(self, count: int | None = None) -> Points:
        return self.take(np.argsort(self.costs, kind="stable")[:count])

    def joined(self, other: Points) -> Points:
        return Points(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))


class Box:
    """The ranges of the parameters."""

    def __init__(self, ranges: Mapping[str, Range]) -> None:
        self.ranges = dict(ranges)
        self.low, self.high = np.array([list(map(float, span)) for span in ranges.values()]).reshape(-1, 2).T
        self.holds_zero = (self.low <= 0) & (self.high >= 0)
        near, far = np.sort(abs(np.array([self.low, self.high])), axis=0)
        usual = np.where(near == 0, far / 300, far / 10)
        self._knees = np.maximum(np.where(self.holds_zero, usual, near / 20), 1e-280)

    def draw(self, random: np.random.Generator, count: int) -> Points:
        """Log-uniform. A range that holds 0 says nothing of the size of its value, so some go far lower."""
        shape = count, len(self.low)
        is_deep = self.holds_zero & (random.random(shape) < random.choice([0, 0, 0.3, 1], (count, 1)))
        knees = self._knees * 10 ** -(is_deep * random.uniform(0, DECADES - 2, shape))
        low, high = np.arcsinh(self.low / knees), np.arcsinh(self.high / knees)
        return Points(knees * np.sinh(random.uniform(low, high)), knees, np.full(count, np.inf))

    def points(self, values: Any) -> Points:
        """Given (set, parameter) values, moved into the ranges, with knees that resolve them."""
        values = np.clip(np.array(values, float), self.low, self.high)
        knees = np.where(abs(values) > 1e-280, np.minimum(self._knees, abs(values)), self._knees)
        return Points(values, knees, np.full(len(values), np.inf))

    def exact(self, values: np.ndarray, digits: int) -> dict[str, Fraction]:
        """Short decimals inside the ranges."""
        pairs = zip(self.ranges.items(), values.tolist(), strict=True)
        return {key: short_decimal(value, span, digits) for (key, span), value in pairs}
