"""Dense polynomials on [-1, 1]^n: their layout, and bounds on their values."""

import itertools
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from reach.arithmetic.rounding import ROUNDING, TINY, below, roundoff
from reach.kernels import IndexTable, Indices, Matrix, Stack, Vector, helper, kernel, signed

MAX_DEGREE = 8


class Basis(NamedTuple):
    """Monomials by degree: the constant, then each variable, and so on. Get one from `basis`.

    Monomial m is monomial `parent[m]` times the variable `last[m]`.
    """

    variables: int
    degree: int
    starts: Indices  # of each degree, and then the number of monomials
    parent: Indices
    last: Indices
    even: Vector  # 1 for a monomial that is a square, the constant excepted
    product: IndexTable  # of a monomial of at most half the degree, and any other


def monomials(variables: int, degree: int) -> list[tuple[int, ...]]:
    """Each monomial as the sorted list of its variables."""
    return [
        m for d in range(degree + 1) for m in itertools.combinations_with_replacement(range(variables), d)
    ]


@lru_cache(maxsize=64)
def exponents(variables: int, degree: int) -> Matrix:
    """Shaped [monomial, variable]."""
    listed = monomials(variables, degree)
    table = np.zeros((len(listed), variables))
    np.add.at(table, ([i for i, m in enumerate(listed) for _ in m], [v for m in listed for v in m]), 1)
    return table


@lru_cache(maxsize=64)
def basis(variables: int, degree: int) -> Basis:
    degree = degree if variables else 0
    listed = monomials(variables, degree)
    index = {monomial: i for i, monomial in enumerate(listed)}
    starts = np.searchsorted([len(m) for m in listed], np.arange(degree + 2)).astype(np.uint32)
    parent = np.array([index[m[:-1]] for m in listed], np.uint32)
    last = np.array([m[-1] if m else 0 for m in listed], np.uint32)
    even = np.array([bool(m) and m[::2] == m[1::2] for m in listed], float)
    product = np.zeros((starts[degree // 2 + 1], len(listed)), np.uint32)
    product[0] = np.arange(len(listed))
    for i, monomial in enumerate(listed[1 : len(product)], 1):
        count = starts[degree - len(monomial) + 1]
        if len(monomial) == 1:
            product[i, :count] = [index[tuple(sorted(monomial + m))] for m in listed[:count]]
        else:
            product[i, :count] = product[1 + last[i], product[parent[i], :count]]
    return Basis(variables, degree, starts, parent, last, even, product)


@helper(rounding="any order")
def _varying_part(even: Vector, coefficients: Vector) -> tuple[float, float]:
    shift = radius = 0.0
    for m in range(1, len(even)):
        shift += 0.5 * even[m] * coefficients[m]
        radius += (1 - 0.5 * even[m]) * abs(coefficients[m])
    return shift, radius


@helper(inline=True)
def quick_ball(even: Vector, coefficients: Vector) -> tuple[float, float]:
    """A middle and a radius of a polynomial, from 0 <= even monomials <= 1 and |others| <= 1."""
    shift, radius = _varying_part(even, coefficients)
    # Both sums have `len(even)` roundings. The constant has one, since it is added where no order may change.
    rounding = 3 * roundoff(len(even)) * radius + ROUNDING * abs(coefficients[0])
    return coefficients[0] + shift, radius + rounding


def new_scratch(basis: Basis, lanes: int) -> Stack:
    return np.zeros((3, max(len(basis.even), 3), lanes))


@helper
def lower_bounds(basis: Basis, coefficients: Matrix, scratch: Stack, bounds: Vector) -> None:
    """Bound from below the polynomial in each column. It is exact where the linear terms dominate.

    Let v be the corner that minimises the linear part, c' each coefficient times its monomial at v, and
    e = v (1 - u) with 0 <= u <= 2. A term with c' <= 0 is least at v. One with c' > 0 can fall by at most
    c' sum(exponents * u), which the linear terms pay for as far as they can, and by at most 2 c' (c' if it is
    even) in any case.
    """
    size, lanes = coefficients.shape
    signs, falling, load, first = scratch[0], scratch[1], scratch[2], 1 + basis.variables
    total = signs[0]  # of the absolute values
    for lane in range(lanes):
        bounds[lane], total[lane] = coefficients[0, lane], abs(coefficients[0, lane])
    for m in range(1, first):
        for lane in range(lanes):
            slope = coefficients[m, lane]
            signs[m, lane], load[m, lane] = -1.0 if slope > 0 else 1.0, 0.0
            bounds[lane] -= abs(slope)
            total[lane] += abs(slope)
    for m in range(first, size):
        parent, variable = basis.parent[m], 1 + basis.last[m]
        for lane in range(lanes):
            signs[m, lane] = signs[parent, lane] * signs[variable, lane]
        for lane in range(lanes):
            term = coefficients[m, lane] * signs[m, lane]
            falling[m, lane] = load[m, lane] = term if term > 0 else 0.0
        for lane in range(lanes):
            bounds[lane] += coefficients[m, lane] * signs[m, lane]
            total[lane] += abs(coefficients[m, lane])
    # The load on a variable is the sum of c' times its exponent: each monomial passes its own to its factors.
    for m in range(size - 1, first - 1, -1):
        for factor in (signed(basis.parent[m]), signed(1 + basis.last[m])):
            for lane in range(lanes):
                load[factor, lane] += load[m, lane]
    unpaid, rounding = load, 1 + roundoff(size * basis.degree)
    for m in range(1, first):
        for lane in range(lanes):
            owed, slope = load[m, lane] * rounding, abs(coefficients[m, lane])
            unpaid[m, lane] = 1 - slope / owed + 2.0**-50 if owed > slope else 0.0
    for m in range(first, size):
        parent, variable = basis.parent[m], 1 + basis.last[m]
        is_new, drop = 1.0 * (basis.last[m] != basis.last[parent]), 2 - basis.even[m]
        for lane in range(lanes):
            unpaid[m, lane] = unpaid[parent, lane] + is_new * unpaid[variable, lane]
        for lane in range(lanes):
            bounds[lane] -= drop * falling[m, lane] * (unpaid[m, lane] if unpaid[m, lane] < 1 else 1.0)
    # The sum has 2 `size` terms of 3 `total` in all, and each share has `degree` roundings.
    slack = 3 * roundoff(2 * size + basis.degree)
    for lane in range(lanes):
        bounds[lane] = below(bounds[lane] - (total[lane] * slack + TINY), ROUNDING)


@kernel
def _lower_bounds(basis: Basis, coefficients: Matrix, scratch: Stack, bounds: Vector) -> None:
    lower_bounds(basis, coefficients, scratch, bounds)


def bounds(basis: Basis, coefficients: Vector) -> tuple[float, float]:
    """Bounds on one polynomial."""
    ends = np.zeros(2)
    _lower_bounds(basis, np.stack([coefficients, -coefficients], axis=1), new_scratch(basis, 2), ends)
    return ends[0], -ends[1]
