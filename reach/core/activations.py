"""Polynomials in t that enclose an activation f(middle + radius t) for -1 <= t <= 1, one for each degree.

Row k of `fits` holds the coefficients of degree k, and then the error. Their conversion from Chebyshev's
basis is not exact, and the caller allows for that.
"""

import math

import numpy as np

from reach.arithmetic.rounding import INFINITY, LIBRARY, least, most, roundoff
from reach.core.expansions import TANH_TERMS
from reach.kernels import Matrix, Vector, helper

KINKED, TANH, SIGMOID, SOFTPLUS = range(4)
NODES = 9
HIGHEST = 6  # degree
ERROR = HIGHEST + 1  # the column of `fits`
_GRID = 16  # intervals

_ANGLES = (np.arange(NODES) + 0.5) * np.pi / NODES
_POINTS = np.cos(_ANGLES)
# From values at the points to coefficients of the Chebyshev polynomials, and from those to powers of t.
_TRANSFORM = np.cos(np.outer(np.arange(NODES), _ANGLES)) * np.append(1, [2] * (NODES - 1))[:, None] / NODES
_POWERS = np.array(
    [
        np.append(np.polynomial.chebyshev.cheb2poly([0] * k + [1]), [0] * (HIGHEST - k))
        for k in range(HIGHEST + 1)
    ]
)

Kinks = tuple[float, float, float]  # low, high, leak: f(z) = c + leak (z - c), where c is z clipped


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
def _interpolate(kind: int, kinks: Kinks, middle: float, radius: float, series: Vector, fits: Matrix) -> None:
    """Write the Chebyshev series through the nodes, and each of its partial sums."""
    for k in range(NODES):
        series[k] = 0.0
    for node in range(NODES):
        value = _value(kind, kinks, middle + radius * _POINTS[node])
        for k in range(NODES):
            series[k] += _TRANSFORM[k, node] * value
    for k in range(len(fits)):
        for i in range(HIGHEST + 1):
            fits[k, i] = (fits[k - 1, i] if k else 0.0) + series[k] * _POWERS[k, i]


@helper
def fit_smooth(kind: int, middle: float, radius: float, series: Vector, fits: Matrix) -> None:
    """Interpolation at n Chebyshev nodes is within 2 (radius/2)^n max |f^(n)|/n!, and every |T_k| <= 1."""
    nearest, kinks = most(abs(middle) - radius, 0.0) * (1 - 2.0**-50), (0.0, INFINITY, 0.0)
    # sigmoid(z) = (1 + tanh(z/2))/2 is the slope of softplus, and 1 - tanh^2 z <= 4 exp(-2 |z|).
    decay = math.exp(-2 * nearest if kind == TANH else -nearest)
    term = TANH_TERMS[NODES] / (1 if kind == TANH else 2 ** (NODES + 1))
    term = TANH_TERMS[NODES - 1] / (NODES * 2**NODES) if kind == SOFTPLUS else term
    error = 2.001 * (radius / 2) ** NODES * (term * least(1.0, 4 * decay) + 2.0**-1000)
    # A value errs by its own rounding, and by its node's since |f'| <= 1. A coefficient errs by twice that.
    noise = 4 * LIBRARY * (1 + abs(middle) + radius)
    if kind == SOFTPLUS and not error < 0.2 * decay:
        # 0 <= softplus z - relu z <= min(log 2, exp(-|z|))
        fit_kinked(kinks, middle, radius, series, fits)
        for k in range(len(fits)):
            fits[k, 0] += least(0.35, 0.501 * decay)
            fits[k, ERROR] += least(0.35, 0.501 * decay) + noise
        return
    _interpolate(kind, kinks, middle, radius, series, fits)
    error += 2 * NODES * noise
    for k in range(NODES - 1, 0, -1):
        if k < len(fits):
            fits[k, ERROR] = error
        error += abs(series[k])
    fits[0, ERROR] = INFINITY
    if radius > 1:
        # It rises, so it lies between its ends.
        lo, hi = _value(kind, kinks, middle - radius), _value(kind, kinks, middle + radius)
        fits[0, 0], fits[0, ERROR] = 0.5 * (lo + hi), 0.5 * (hi - lo) + noise


@helper
def fit_kinked(kinks: Kinks, middle: float, radius: float, series: Vector, fits: Matrix) -> None:
    """The line is the chord. Each fit q is then measured at the kinks and on a grid of spacing h.

    In between, f is straight, so f - q strays from its own chord by at most h^2 max |q''|/8.
    """
    _interpolate(KINKED, kinks, middle, radius, series, fits)
    fits[1, 1] = 0.5 * (_value(KINKED, kinks, middle + radius) - _value(KINKED, kinks, middle - radius))
    fits[0, ERROR] = INFINITY
    for k in range(1, len(fits)):
        lo, hi, bend, size, intervals = INFINITY, -INFINITY, 0.0, 0.0, 1 if k == 1 else _GRID
        for point in range(-2, intervals + 1):
            t = 2 * point / intervals - 1 if point >= 0 else (kinks[point + 2] - middle) / radius
            t, fitted = least(most(t, -1.0), 1.0), 0.0
            for i in range(k, -1, -1):
                fitted = fitted * t + fits[k, i]
            gap = _value(KINKED, kinks, middle + radius * t) - fitted
            lo, hi = least(lo, gap), most(hi, gap)
        for i in range(k + 1):
            bend, size = bend + i * (i - 1) * abs(fits[k, i]), size + (1 + i) * abs(fits[k, i])
        # The place of a kink is rounded too, which moves f - q by at most its slope times that.
        noise = roundoff(32) * (size + (1 + abs(kinks[2])) * (abs(middle) + radius))
        fits[k, 0] += 0.5 * (lo + hi)
        fits[k, ERROR] = 0.5 * (hi - lo) + bend / (2 * _GRID**2) + noise
