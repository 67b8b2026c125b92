"""What every proof assumes of floating point, and the pads that follow from it.

+ - * / are IEEE double precision, fused or not, with or without subnormals. With u = 2^-53, n roundings
give a relative error of at most n u/(1 - n u) (Higham, Accuracy and Stability of Numerical Algorithms, 3.1).
"""

import math
import sys
from fractions import Fraction

import numpy as np

from reach.kernels import helper

ROUNDING = 2.0**-51  # covers one correctly rounded operation, fused or not, and the rounding of the pad
LIBRARY = 2.0**-46  # assumed of exp, log, sin, cos, tan, atan and tanh: 64 units in the last place
UNDERFLOW = 2.0**-1020  # covers a result that is flushed to zero
# Covers every underflow in a sum of products. Its square is a normal number, since subnormals are slow.
TINY = 2.0**-480
LARGEST = sys.float_info.max
INFINITY, NAN = math.inf, math.nan

quietly = np.errstate(all="ignore")


@helper(inline=True)
def roundoff(terms: int) -> float:
    """A bound on the relative error of a sum of this many products of three factors, in any order."""
    return (terms + 4) * 2.0**-52


@helper(inline=True)
def padded(size: float, terms: int) -> float:
    """An upper bound on a sum of this many nonnegative products, from its computed value."""
    return size * (1 + (terms + 4) * 2.0**-52) + TINY


@helper(inline=True, rounding="strict")
def below(x: float, error: float) -> float:
    """A lower bound on a number that was computed as x, with this relative error."""
    x = LARGEST if x > LARGEST else x
    return x - (abs(x) * error + UNDERFLOW)


@helper(inline=True, rounding="strict")
def above(x: float, error: float) -> float:
    return -below(-x, error)


@helper(inline=True)
def least(a: float, b: float) -> float:
    """The minimum, which is NaN if either is."""
    return a if a < b or a != a else b


@helper(inline=True)
def most(a: float, b: float) -> float:
    return a if a > b or a != a else b


def down(x: np.ndarray) -> np.ndarray:
    """`below` for arrays that come from one operation."""
    x = np.minimum(x, LARGEST)
    return x - (abs(x) * ROUNDING + UNDERFLOW)


def up(x: np.ndarray) -> np.ndarray:
    return -down(-x)


def floor_float(value: Fraction) -> float:
    """The greatest float that is at most `value` and not subnormal."""
    top, bottom = value.numerator, value.denominator
    try:
        nearest = top / bottom
    except OverflowError:
        return LARGEST if top > 0 else -math.inf
    if abs(nearest) < UNDERFLOW:
        return 0.0 if top >= 0 else -2 * UNDERFLOW
    p, q = nearest.as_integer_ratio()
    return nearest if p * bottom <= top * q else math.nextafter(nearest, -math.inf)
