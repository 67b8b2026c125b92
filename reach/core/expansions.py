"""Taylor polynomials of the elementary functions, with their remainders."""

import math
from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from reach.core.graph import SMOOTH
from reach.core.interval import Array, Interval
from reach.core.ranges import TINY, Lines, function, is_kind
from reach.core.series import Ball
from reach.core.tape import Nodes

_ERROR = 2.0**-41  # of a term that multiplies up to 16 results of library functions


@cache
def _tanh_table(count: int) -> tuple[Array, Array]:
    """Term i of tanh as a polynomial in u = tanh, and for i > 0 a bound on it over 1 - u^2."""
    terms: list[Any] = [Polynomial([0, 1])]
    slope, bounds = Polynomial([1, 0, -1]), [0.0]
    for i in range(1, count):
        quotient = terms[-1].deriv()  # integers, so exact
        terms.append(quotient * slope)
        bounds.append(1.001 * abs(quotient.convert(kind=Chebyshev).coef).sum() / math.factorial(i))
    table = [np.pad(p.coef, (0, count + 1 - len(p.coef))) / math.factorial(i) for i, p in enumerate(terms)]
    return np.array(table), np.array(bounds)


def _terms(kind: str, nodes: Nodes, centre: Array, count: int) -> tuple[Array, ...]:
    """Term i is f(centre)*factor + extra. Returns factor, its radius, extra, and a bound on extra's parts."""
    i = np.arange(count)[:, None]
    only_first, inverse_factorial = 1.0 * (i == 0), 1 / np.cumprod(np.maximum(i, 1), axis=0)
    alternating = np.where(i > 0, -((-1.0) ** i) / np.maximum(i, 1), 0.0)
    match kind:
        case "exp":
            return inverse_factorial, 0.0, 0.0, 0.0
        case "reciprocal" | "power":
            powers = (1 / centre) ** (1.0 * i)
            mid, radius = nodes.binomial[:, :count]
            return mid * powers, radius * abs(powers) + TINY * abs(mid), 0.0, 0.0
        case "log":
            extra = alternating * (1 / centre) ** (1.0 * i)
            return only_first, 0.0, extra, abs(extra)
        case "sin" | "cos":
            sign = inverse_factorial * (-1.0) ** (i // 2)
            extra = sign * (i % 2) * (jnp.cos(centre) if kind == "sin" else -jnp.sin(centre))
            return sign * (1 - i % 2), 0.0, extra, abs(extra)
        case "tanh":
            table = (_tanh_table(count)[0] * (i > 0))[..., None]
            parts = table * jnp.tanh(centre) ** np.arange(count + 1.0)[:, None]
            return only_first, 0.0, parts.sum(1), abs(parts).sum(1)
    size = alternating * (1 + centre * centre) ** (-0.5 * i)
    return only_first, 0.0, size * jnp.sin(i * (math.pi / 2 - jnp.atan(centre))), abs(size) * (1 + i)


def _term_bound(kind: str, argument: Interval, i: int) -> Array:
    """A bound on term i >= 2 at every point of the argument."""
    if kind in ("sin", "cos"):
        return 1 / math.factorial(i)
    nearest = abs(argument).lo
    if kind == "atan":
        return (1 + nearest * nearest) ** (-0.5 * i) / i + TINY
    return _tanh_table(i + 1)[1][i] * jnp.minimum(1, 4 * jnp.exp(-2 * nearest)) + TINY


def expansion(
    kinds: tuple[str, ...], nodes: Nodes, line: Lines | None, centre: Array, argument: Interval, degree: int
) -> tuple[Ball, Array]:
    """Terms 0 to `degree` of each node's function at `centre`, and their remainder over `argument`."""
    kinds = tuple(kind for kind in kinds if kind in SMOOTH)
    points = jnp.stack([centre, argument.lo, argument.hi])
    value, error = function(kinds, nodes, Interval(points), Interval(jnp.zeros_like(points))).ball()
    parts = [jnp.zeros((degree + 2, len(centre)))] * 4
    for kind in kinds:
        new = _terms(kind, nodes, centre, degree + 2)
        parts = [jnp.where(is_kind(nodes, kind), x, y) for x, y in zip(new, parts, strict=True)]
    factor, factor_radius, extra, extra_size = parts
    mid = value[0] * factor + extra
    radius = (abs(value[0]) + error[0]) * (factor_radius + _ERROR * abs(factor)) + error[0] * abs(factor)
    radius = (radius + _ERROR * extra_size) * (1 + _ERROR) + TINY

    # Where the next derivative keeps its sign, the remainder is largest at an end.
    offsets = points[1:] - centre
    total, size = jnp.zeros_like(offsets), jnp.zeros_like(offsets)
    for i in range(degree, -1, -1):
        total, size = total * offsets + mid[i], size * abs(offsets) + radius[i] + _ERROR * abs(mid[i])
    remainder = jnp.maximum(*(abs(value[1:] - total) + error[1:] + size))

    # Elsewhere, Lagrange's form: at once, or after one more term.
    far = jnp.maximum(*abs(offsets))
    for kind in (kind for kind in kinds if kind in ("sin", "cos", "tanh", "atan")):
        later = abs(mid[-1]) + radius[-1] + _term_bound(kind, argument, degree + 2) * far
        lagrange = jnp.minimum(_term_bound(kind, argument, degree + 1), later) * far ** (degree + 1)
        remainder = jnp.where(is_kind(nodes, kind), lagrange, remainder)

    if line is not None:
        row = np.arange(degree + 2)[:, None]
        straight = jnp.where(
            row == 0, line.offset + line.slope * centre, jnp.where(row == 1, line.slope, 0.0)
        )
        rounding = jnp.where(row == 0, (abs(line.offset) + abs(line.slope * centre)) * 2.0**-51 + TINY, 0.0)
        mid, radius = jnp.where(line.active, straight, mid), jnp.where(line.active, rounding, radius)
        remainder = jnp.where(line.active, 0.0, remainder)
    return Ball(mid[:-1], radius[:-1]), remainder * (1 + _ERROR) + TINY
