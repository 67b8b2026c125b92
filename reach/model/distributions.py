"""The distributions from which values are drawn, with proved bounds on the probability of a range."""

import math
from dataclasses import dataclass
from fractions import Fraction
from statistics import NormalDist

from reach.model.system import Range

# z has a relative error below 1e-13 and |z| pdf(z) < 1/4. erfc is within 64 units in the last place.
_CDF_ERROR = Fraction(1, 10**12)
_FAR = Fraction(50)  # sigmas, beyond which the tail is below that error


@dataclass(frozen=True)
class Uniform:
    """`span` must be wider than a point."""

    span: Range

    def cdf(self, value: Fraction) -> Fraction:
        return min(max((value - self.span.lo) / (self.span.hi - self.span.lo), Fraction(0)), Fraction(1))

    def probability(self, span: Range) -> Fraction:
        return self.cdf(span.hi) - self.cdf(span.lo)

    def quantile(self, share: float) -> float:
        return float(self.span.lo) + share * float(self.span.hi - self.span.lo)


@dataclass(frozen=True)
class Normal:
    """The value is normal, or its logarithm if `logarithmic`, which needs a median above 0. sigma > 0."""

    median: Fraction
    sigma: Fraction
    logarithmic: bool = False

    @property
    def fields(self) -> dict[str, Fraction]:
        return dict(zip(FIELDS[self.logarithmic], (self.median, self.sigma), strict=True))

    def cdf(self, value: Fraction) -> Fraction:
        """Within `_CDF_ERROR`."""
        if self.logarithmic and value <= 0:
            return Fraction(0)
        distance = _logarithm(value / self.median) if self.logarithmic else value - self.median
        z = float(min(max(distance / self.sigma, -_FAR), _FAR))
        return Fraction(math.erfc(-z / math.sqrt(2)) / 2)

    def probability(self, span: Range) -> Fraction:
        """A lower bound."""
        return max(self.cdf(span.hi) - self.cdf(span.lo) - 2 * _CDF_ERROR, Fraction(0))

    def quantile(self, share: float) -> float:
        distance = float(self.sigma) * NormalDist().inv_cdf(min(max(share, 1e-15), 1 - 1e-15))
        if self.logarithmic:
            return math.exp(min(max(math.log(self.median) + distance, -690), 690))
        return float(self.median) + distance


Distribution = Uniform | Normal
FIELDS = {False: ("mean", "sigma"), True: ("median", "log_sigma")}


def _logarithm(ratio: Fraction) -> Fraction:
    """With a small relative error, also near 1 and beyond the range of floats."""
    if 1 / 2 <= ratio <= 2:
        return ratio - 1 if abs(ratio - 1) < 1e-20 else Fraction(math.log1p(ratio - 1))
    halvings = ratio.numerator.bit_length() - ratio.denominator.bit_length()
    return Fraction(math.log(ratio / Fraction(2) ** halvings) + halvings * math.log(2))
