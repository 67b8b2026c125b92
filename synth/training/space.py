"""The coordinates in which parameters are drawn and trained."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from reach.decimals import short_decimal
from reach.model.system import Range


class ParameterSpace:
    """Positions have one coordinate for each parameter on their last axis, between `low` and `high`.

    A value is knee*sinh(y): logarithmic in y away from zero, and linear within the knee, so that a range may
    span decades or hold zero. With the scale "log" the coordinate is y, with "unit" it is y stretched to
    [0, 1], and with "linear" it is the value itself.
    """

    def __init__(self, ranges: Mapping[str, Range], scale: str = "unit") -> None:
        self.ranges, self.names = dict(ranges), list(ranges)
        self._linear = scale == "linear"
        lo, hi = np.array([[float(end) for end in span] for span in ranges.values()]).reshape(-1, 2).T
        near, far = np.minimum(abs(lo), abs(hi)), np.maximum(np.maximum(abs(lo), abs(hi)), 1e-300)
        signs = np.sign(lo) * np.sign(hi)
        self._knee = np.select([signs > 0, signs == 0], [near / 20, far / 300], far / 10)
        self._origin, self._stretch = np.zeros(len(lo)), np.ones(len(lo))
        if scale == "unit":
            self._origin, self._stretch = self.positions(lo), self.positions(hi) - self.positions(lo)
        self.low, self.high = self.positions(lo), self.positions(hi)

    def values(self, positions: Any, xp: Any = np) -> Any:
        if self._linear:
            return positions
        return self._knee * xp.sinh(self._origin + self._stretch * positions)

    def positions(self, values: Any) -> np.ndarray:
        values = np.asarray(values, float)
        if self._linear:
            return values
        return (np.arcsinh(values / self._knee) - self._origin) / np.where(self._stretch, self._stretch, 1)

    def draw(self, random: np.random.Generator, count: int, sobol: bool = False) -> np.ndarray:
        """Positions that are uniform at random, or the start of a scrambled Sobol sequence."""
        shares = random.random((count, len(self.names)))
        if sobol and self.names:
            from scipy.stats import qmc

            sequence = qmc.Sobol(len(self.names), seed=random)
            shares = sequence.random_base2((count - 1).bit_length())[:count]
        return self.low + shares * (self.high - self.low)

    def exact(self, position: np.ndarray, digits: int = 4) -> dict[str, Fraction]:
        """Short decimals inside the ranges."""
        values = np.select(
            [position <= self.low, position >= self.high], [-np.inf, np.inf], self.values(position)
        )
        pairs = zip(self.ranges.items(), values, strict=True)
        return {key: short_decimal(float(value), span, digits) for (key, span), value in pairs}
