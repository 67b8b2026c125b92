"""The activations of one layer, on a set.

Each neuron is a column that stands for P(e) + w g + k h + d: a polynomial, weights on the errors g of the
network's inputs, generators of earlier neurons, and |d| <= its `radius`. An activation that is not straight
over the neuron's range becomes a polynomial q plus an error. With the neuron as t0 + D(e) + r, where r is all
but the polynomial, and q(t0 + x) = sum b_i x^i,

    q = sum b_i D^i + b_1 r + sum over i >= 2 of b_i ((D + r)^i - D^i).

The last sum joins the error, as do the terms of D^i above the basis's degree.
"""

from typing import NamedTuple

import numpy as np

from reach.arithmetic.rounding import INFINITY, ROUNDING, TINY, padded, roundoff
from reach.core.activations import ERROR, HIGHEST, KINKED, NODES, fit_kinked, fit_smooth
from reach.core.monomials import Basis
from reach.kernels import Counts, Matrix, Stack, Vector, helper, kernel

_NARROWEST = 2.0**-22  # of a range on which a smooth function is fitted, since noise would spoil its slope
_WORTH_A_DEGREE = 0.8  # the share of the error to which one more degree must bring it


class NeuronWork(NamedTuple):
    """The last axis is by neuron, or by `curved` neuron."""

    middle: Vector
    reach: Vector  # the radius of the range
    rest: Vector  # a bound on r
    size: Vector  # the sum of the sizes of all terms
    slope: Vector
    curved: Counts
    powers: Stack  # [i - 1, monomial]: D^i, cut at the basis's degree
    sizes: Stack  # [i - 1, degree]: of those terms. At degree 0 is a bound on what was cut
    terms: Matrix  # [i]: the chosen b_i
    fits: Matrix
    series: Vector


def new_neuron_work(basis: Basis, width: int) -> NeuronWork:
    degree = min(max(basis.degree, 1), HIGHEST)
    return NeuronWork(
        *np.zeros((5, width)),
        np.zeros(width, np.int64),
        np.zeros((degree, len(basis.even), width)),
        np.zeros((degree, basis.degree + 1, width)),
        np.zeros((degree + 1, width)),
        np.zeros((degree + 1, ERROR + 1)),
        np.zeros(NODES),
    )


@kernel
def activate(
    basis: Basis,
    kind: int,
    kinks: Matrix,
    inputs: Matrix,
    columns: Matrix,
    radius: Vector,
    errors: Vector,
    work: NeuronWork,
) -> int:
    """Replace the neurons by their activations. Returns how many are `curved`, which each get an error.

    `inputs` is [generator, input] for g, and then a row of bounds on |g|. On return `radius` also covers the
    rounding of a weighted sum over this layer. What is not finite stays so.
    """
    _measure(basis, inputs, columns, radius, work)
    count = 0
    for j in range(len(radius)):
        low, high, leak = kinks[0, j], kinks[1, j], kinks[2, j]
        lo, hi = work.middle[j] - work.reach[j], work.middle[j] + work.reach[j]
        inside, outside = low <= lo and hi <= high, hi <= low or high <= lo or low == high
        if kind == KINKED and (inside or outside):
            # Either the leak or the kink is 0.
            work.slope[j], offset = (1.0, 0.0) if inside else (leak, low if hi <= low else high)
            columns[0, j] = work.slope[j] * columns[0, j] + offset
            work.size[j] = abs(work.slope[j]) * work.size[j] + abs(offset)
            radius[j] *= abs(work.slope[j])
        else:
            work.curved[count], count = j, count + 1
            if kind != KINKED:
                work.reach[j] = max(work.reach[j], _NARROWEST)
    _raise(basis, columns, count, work)
    for c in range(count):
        j = work.curved[c]
        if kind == KINKED:
            fit_kinked(
                (kinks[0, j], kinks[1, j], kinks[2, j]), work.middle[j], work.reach[j], work.series, work.fits
            )
        else:
            fit_smooth(kind, work.middle[j], work.reach[j], work.series, work.fits)
        errors[c] = _choose(basis, columns, c, work) + abs(work.slope[j]) * radius[j]
        errors[c] = padded(errors[c], 16)
        columns[0, j], radius[j] = work.terms[0, c], 0.0
        work.size[j] += errors[c]
    for m in range(1, len(columns)):
        for j in range(len(radius)):
            columns[m, j] *= work.slope[j]
    for i in range(2, len(work.terms)):
        for m in range(basis.starts[i], len(basis.even)):
            for c in range(count):
                columns[m, work.curved[c]] += work.terms[i, c] * work.powers[i - 1, m, c]
    # A leak may be a rounded reciprocal. The sum has a rounding for each neuron, and for each other source.
    for j in range(len(radius)):
        radius[j] = padded(radius[j] + 2 * roundoff(len(radius) + 64) * work.size[j], 4)
    return count


@helper
def _measure(basis: Basis, inputs: Matrix, columns: Matrix, radius: Vector, work: NeuronWork) -> None:
    """Write each neuron's `rest`, `size` and range, from 0 <= even monomials <= 1 and |others| <= 1."""
    monomials, width, (generators, count) = len(basis.even), len(radius), inputs.shape
    middle, reach, rest, size, row = work.middle, work.reach, work.rest, work.size, work.slope
    for j in range(width):
        middle[j], reach[j], rest[j], size[j] = columns[0, j], 0.0, radius[j], abs(columns[0, j])
    for m in range(1, monomials):
        even = 0.5 * basis.even[m]
        for j in range(width):
            middle[j] += even * columns[m, j]
            reach[j] += (1 - even) * abs(columns[m, j])
            size[j] += abs(columns[m, j])
    for k in range(monomials + count, len(columns)):
        for j in range(width):
            rest[j] += abs(columns[k, j])
    for j in range(width):
        size[j] += rest[j]
    for i in range(count):
        bound = inputs[generators - 1, i]
        for j in range(width):
            size[j] += bound * abs(columns[monomials + i, j])
    for h in range(generators - 1):
        for j in range(width):
            row[j] = 0.0
        for i in range(count):
            weight = inputs[h, i]
            for j in range(width if weight != 0 else 0):
                row[j] += weight * columns[monomials + i, j]
        for j in range(width):
            rest[j] += abs(row[j])
    # No sum has more roundings than this, or terms larger than `size` in all.
    slack = roundoff(len(columns) + generators)
    for j in range(width):
        size[j] *= 1 + slack
        rest[j] += slack * size[j] + TINY
        reach[j] += rest[j] + (2 * slack + ROUNDING) * size[j]


@helper
def _raise(basis: Basis, columns: Matrix, count: int, work: NeuronWork) -> None:
    """Write the powers of D, which is the polynomial without its constant, over the neuron's reach."""
    powers, sizes, starts, top, inverse = work.powers, work.sizes, basis.starts, basis.degree, work.terms[0]
    for c in range(count):
        inverse[c] = 1 / work.reach[work.curved[c]]
    for m in range(1, len(basis.even)):
        for c in range(count):
            powers[0, m, c] = columns[m, work.curved[c]] * inverse[c]
    for i in range(len(powers)):
        for m in range(1, len(basis.even) if i else 0):
            for c in range(count):
                powers[i, m, c] = 0.0
        for d in range(top + 1):
            for c in range(count):
                sizes[i, d, c] = 0.0
        # D^(i + 1) = D D^i, where D^i has no term below degree i.
        for d in range(1, top + 1 if i else 0):
            for m in range(starts[d], starts[d + 1]):
                for n in range(starts[i], starts[top - d + 1]):
                    at = basis.product[m, n] if m <= n else basis.product[n, m]
                    for c in range(count):
                        powers[i, at, c] += powers[0, m, c] * powers[i - 1, n, c]
            for other in range(top - d + 1, top + 1):
                for c in range(count):
                    sizes[i, 0, c] += sizes[0, d, c] * sizes[i - 1, other, c]
            for c in range(count):
                sizes[i, 0, c] += sizes[0, d, c] * sizes[i - 1, 0, c]
        for d in range(i + 1, top + 1):
            for m in range(starts[d], starts[d + 1]):
                for c in range(count):
                    sizes[i, d, c] += abs(powers[i, m, c])


@helper
def _choose(basis: Basis, columns: Matrix, c: int, work: NeuronWork) -> float:
    """Write the terms, slope and size of the best of the `fits`, and return its error."""
    j, fits = work.curved[c], work.fits
    centre, rest, norm = (columns[0, j] - work.middle[j]) / work.reach[j], work.rest[j] / work.reach[j], 0.0
    for d in range(1, basis.degree + 1):
        norm += work.sizes[0, d, c]
    best, chosen, scale, power, size = INFINITY, 1, 0.0, 1.0, 0.0
    for k in range(len(fits)):
        # Each number from the series to the coefficients has fewer roundings than are allowed for below, and
        # terms whose sizes sum to at most `scale`.
        for i in range(k + 1):
            scale += abs(fits[k, i]) * power
        power *= 1 + abs(centre) + norm + rest
        for i in range(k):  # the b_i, by synthetic division
            for n in range(k - 1, i - 1, -1):
                fits[k, n] += centre * fits[k, n + 1]
        error, whole, alone = fits[k, ERROR] + roundoff(len(basis.even) + 2048) * scale, norm + rest, norm
        for i in range(2, k + 1):
            whole, alone = whole * (norm + rest), alone * norm
            error += abs(fits[k, i]) * (whole - alone + work.sizes[i - 1, 0, c])
        if k >= 2:  # r^2 lies within rest^2/2 of rest^2/2
            fits[k, 0] += 0.5 * fits[k, 2] * rest * rest
            error -= 0.5 * abs(fits[k, 2]) * rest * rest
        if error < (_WORTH_A_DEGREE if k > 1 else 1.0) * best:
            best, chosen, size = error, k, scale
    for i in range(len(fits)):
        work.terms[i, c] = fits[chosen, i]
    work.slope[j] = fits[chosen, 1] / work.reach[j]
    work.size[j] = size + abs(work.slope[j]) * work.size[j]
    return best + roundoff(0) * work.size[j]
