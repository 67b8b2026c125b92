"""Polynomials in t that enclose an activation f(middle + radius t) for -1 <= t <= 1, one for each degree.

Row k of `fits` holds the coefficients of degree k, and then the error. Their conversion from Chebyshev's
basis is not exact, and the caller allows for that.
"""

import math

import numpy as np

from reach.arithmetic.ends import Ends
from reach.arithmetic.rounding import INFINITY, LIBRARY, least, most, roundoff
from reach.core.expansions import TANH_TERMS
from reach.kernels import Matrix, helper

KINKED, TANH, SIGMOID, SOFTPLUS = range(4)
HIGHEST = 6  # degree
ERROR = HIGHEST + 1  # the column of `fits`
_NODES, _GRID = 9, 32
_COARSEST = 2e-3  # remainder of the interpolation, beyond which a grid measures better
_SERIES, _PLACES, _VALUES, _GAPS = range(4)  # the rows of the scratch

_ANGLES = (np.arange(_NODES) + 0.5) * np.pi / _NODES
_POINTS = np.cos(_ANGLES)
# From values at the points to coefficients of the Chebyshev polynomials, and from those to powers of t.
_TRANSFORM = np.cos(np.outer(np.arange(_NODES), _ANGLES)) * np.append(1, [2] * (_NODES - 1))[:, None] / _NODES
_POWERS = np.eye(HIGHEST + 1)
for _k in range(2, HIGHEST + 1):
    _POWERS[_k] = 2 * np.roll(_POWERS[_k - 1], 1) - _POWERS[_k - 2]

Kinks = tuple[float, float, float]  # low, high, leak: f(z) = c + leak (z - c), where c is z clipped


def new_scratch() -> Matrix:
    return np.zeros((4, _GRID + 3))


@helper
def _value(kind: int, kinks: Kinks, z: float) -> float:
    if kind == KINKED:
        clipped = least(most(z, kinks[0]), kinks[1])
        return clipped + kinks[2] * (z - clipped)
    if kind == SOFTPLUS:
        return most(z, 0.0) + math.log(1 + math.exp(-abs(z)))
    logistic = 1 / (1 + math.exp(-2 * z if kind == TANH else -z))  # 0 where the exponential overflows
    return 2 * logistic - 1 if kind == TANH else logistic


@helper
def slopes(kind: int, kinks: Kinks, lo: float, hi: float) -> Ends:
    """A middle and a radius of the slopes between lo and hi, where a KINKED activation has a kink."""
    first, last = kinks[2], 1.0
    if kind == SOFTPLUS:
        first, last = _value(SIGMOID, kinks, lo), _value(SIGMOID, kinks, hi)
    elif kind != KINKED:
        # The slope falls with the distance from 0. It is 1 - y^2 for tanh, and y (1 - y) for the sigmoid.
        near, far = _value(kind, kinks, most(most(lo, -hi), 0.0)), _value(kind, kinks, most(-lo, hi))
        first, last = (1 - near**2, 1 - far**2) if kind == TANH else (near * (1 - near), far * (1 - far))
    return 0.5 * (first + last), 0.5 * abs(last - first) + 16 * LIBRARY * (1 + abs(first))


@helper
def fit(
    kind: int, kinks: Kinks, middle: float, radius: float, degree: int, scratch: Matrix, fits: Matrix
) -> None:
    """Write rows 0 to `degree` >= 1: the partial sums of the Chebyshev series through the nodes.

    Interpolation at n such nodes is within 2 (radius/2)^n max |f^(n)|/n!, and every |T_k| <= 1.
    """
    for k in range(_NODES):
        scratch[_SERIES, k] = 0.0
    for node in range(_NODES if kind != KINKED or degree > 1 else 0):
        value = _value(kind, kinks, middle + radius * _POINTS[node])
        for k in range(_NODES):
            scratch[_SERIES, k] += _TRANSFORM[k, node] * value
    for k in range(degree + 1):
        for i in range(HIGHEST + 1):
            fits[k, i] = (fits[k - 1, i] if k else 0.0) + scratch[_SERIES, k] * _POWERS[k, i]
    if kind == KINKED:
        fits[1, 1] = 0.5 * (_value(kind, kinks, middle + radius) - _value(kind, kinks, middle - radius))
        _measure(kind, kinks, middle, radius, degree, 0.0, scratch, fits)
        return
    # tanh^(n)/n! is within TANH_TERMS[n] (1 - tanh^2), and 1 - tanh^2 z <= 4 exp(-2 |z|). The others follow
    # from sigmoid z = (1 + tanh(z/2))/2, which is the slope of softplus.
    nearest = most(abs(middle) - radius, 0.0) * (1 - 2.0**-50)
    decay = least(1.0, 4 * math.exp(-2 * nearest if kind == TANH else -nearest)) + 2.0**-200
    term, curvature = TANH_TERMS[_NODES], 0.77
    if kind == SIGMOID:
        term, curvature = term / 2 ** (_NODES + 1), curvature / 8
    elif kind == SOFTPLUS:
        term, curvature = TANH_TERMS[_NODES - 1] / (_NODES * 2**_NODES), 0.25
    remainder = 2.001 * (radius / 2) ** _NODES * term
    if not remainder < _COARSEST:
        # |f''| is at most `curvature`, and at most 2.6 times that times the decay. A chord of length h is
        # within h^2 max |f''|/8 of f, and within h/4 since 0 <= f' <= 1.
        h = 2.001 * radius / _GRID
        sag = least(h * h * curvature * least(1.0, 2.6 * decay) / 8, h / 4)
        _measure(kind, kinks, middle, radius, degree, sag, scratch, fits)
        return
    # A value errs by its own rounding, and by its node's. A coefficient errs by twice that.
    error = remainder * decay + 2 * _NODES * 4 * LIBRARY * (1 + abs(middle) + radius)
    for k in range(_NODES - 1, -1, -1):
        if k <= degree:
            fits[k, ERROR] = error
        error += abs(scratch[_SERIES, k])


@helper
def _measure(
    kind: int,
    kinks: Kinks,
    middle: float,
    radius: float,
    degree: int,
    sag: float,
    scratch: Matrix,
    fits: Matrix,
) -> None:
    """Centre each fit q, and find its error, from f - q at the kinks and on a grid of spacing h.

    In between, q strays from its chord by at most h^2 max |q''|/8, and f by `sag`. A constant needs neither,
    since f is monotone there.
    """
    intervals = 1 if kind == KINKED and degree == 1 else _GRID
    count = intervals + (3 if kind == KINKED else 1)
    for n in range(count):
        t = 2 * n / intervals - 1 if n <= intervals else (kinks[n - intervals - 1] - middle) / radius
        scratch[_PLACES, n] = t = least(most(t, -1.0), 1.0)
        scratch[_VALUES, n] = _value(kind, kinks, middle + radius * t)
    # A place is rounded too, which moves f - q by at most its slope times that.
    noise = roundoff(32) * (1 + abs(kinks[2])) * (abs(middle) + radius)
    noise += 0.0 if kind == KINKED else 4 * LIBRARY * (1 + (abs(middle) + radius) * (kind == SOFTPLUS))
    for k in range(degree + 1):
        lo, hi, bend, size = INFINITY, -INFINITY, 0.0, 0.0
        for n in range(count):
            scratch[_GAPS, n] = 0.0
        for i in range(k, -1, -1):
            bend, size = bend + i * (i - 1) * abs(fits[k, i]), size + (1 + i) * abs(fits[k, i])
            for n in range(count):
                scratch[_GAPS, n] = scratch[_GAPS, n] * scratch[_PLACES, n] + fits[k, i]
        for n in range(count):
            gap = scratch[_VALUES, n] - scratch[_GAPS, n]
            lo, hi = least(lo, gap), most(hi, gap)
        fits[k, 0] += 0.5 * (lo + hi)
        fits[k, ERROR] = (
            0.5 * (hi - lo) + bend / (2 * _GRID**2) + (sag if k else 0.0) + noise + roundoff(32) * size
        )
