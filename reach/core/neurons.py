"""The activations of one layer, on a set.

Each neuron is a column that stands for P(e) + r, where r = w g + k h + d has weights on the errors g of the
network's inputs, generators of earlier neurons, and |d| <= its `radius`. An activation f that is not straight
over the neuron's range gets a new generator, and the better of two forms: a line over that whole range, or

    f(P + r) = q(P) + s r + (f(P) - q(P)) + (f'(x) - s) r    for some x in the range,

where the polynomial q fits f over the range of P. Terms of q(P) above the basis's degree join the error.
"""

from typing import NamedTuple

import numpy as np

from reach.arithmetic.rounding import INFINITY, ROUNDING, TINY, padded, roundoff
from reach.core import monomials
from reach.core.activations import ERROR, HIGHEST, KINKED, Kinks, fit, new_scratch, slopes
from reach.core.monomials import Basis, lower_bounds
from reach.kernels import Counts, Matrix, Stack, Vector, helper

_NARROWEST = 2.0**-22  # of a range on which a smooth function is fitted, since noise would spoil its slope
_WORTH_A_DEGREE = 0.8  # the share of the error to which one more degree must bring it
_LINE_FROM, _CURVE_UP_TO = 0.1, 0.5  # the shares of r in a range for which each form is worth trying


class NeuronWork(NamedTuple):
    """The last axis is by neuron, or by `curved` neuron."""

    middle: Vector
    reach: Vector  # the radius of the range of P
    rest: Vector  # a bound on r
    size: Vector  # the sum of the sizes of all terms
    slope: Vector
    curved: Counts
    errors: Vector  # the new generators
    powers: Stack  # [i - 1, monomial]: D^i, cut at the basis's degree, where D = (P - P(0))/reach
    sizes: Stack  # [i - 1, degree]: of those terms. At degree 0 is a bound on what was cut
    terms: Matrix  # [i]: the weight of D^i
    fits: Matrix
    fitting: Matrix
    bounding: Stack


def new_neuron_work(basis: Basis, width: int) -> NeuronWork:
    degree = min(max(basis.degree, 1), HIGHEST)
    middle, reach, rest, size, slope, errors = np.zeros((6, width))
    return NeuronWork(
        *(middle, reach, rest, size, slope, np.zeros(width, np.int64), errors),
        np.zeros((degree, len(basis.even), width)),
        np.zeros((degree, basis.degree + 1, width)),
        np.zeros((degree + 1, width)),
        np.zeros((degree + 1, ERROR + 1)),
        new_scratch(),
        monomials.new_scratch(basis, width),
    )


@helper(inline=True)
def activate(
    basis: Basis, kind: int, kinks: Matrix, inputs: Matrix, columns: Matrix, radius: Vector, work: NeuronWork
) -> int:
    """Replace the neurons by their activations. Returns how many are `curved`, which each get an error.

    `inputs` is [generator, input] for g, and then a row of bounds on |g|. On return `radius` also covers the
    rounding of a weighted sum over this layer. What is not finite stays so.
    """
    _measure(basis, inputs, columns, radius, work)
    count = 0
    for j in range(len(radius)):
        low, high, leak = kinks[0, j], kinks[1, j], kinks[2, j]
        lo, hi = work.middle[j] - work.reach[j] - work.rest[j], work.middle[j] + work.reach[j] + work.rest[j]
        inside, outside = low <= lo and hi <= high, hi <= low or high <= lo or low == high
        if kind == KINKED and (inside or outside):
            # Either the leak or the kink is 0.
            work.slope[j], offset = (1.0, 0.0) if inside else (leak, low if hi <= low else high)
            columns[0, j] = work.slope[j] * columns[0, j] + offset
            work.size[j] = abs(work.slope[j]) * work.size[j] + abs(offset)
            radius[j] *= abs(work.slope[j])
        else:
            work.curved[count], count = j, count + 1
            work.reach[j] += 0.0 if kind == KINKED else _NARROWEST
    _raise(basis, columns, count, work)
    for c in range(count):
        j = work.curved[c]
        error = _choose(basis, kind, (kinks[0, j], kinks[1, j], kinks[2, j]), columns[0, j], c, work)
        work.errors[c] = padded(error + abs(work.slope[j]) * radius[j], 16)
        columns[0, j], radius[j] = work.terms[0, c], 0.0
        work.size[j] += work.errors[c]
    for m in range(1, len(columns)):
        for j in range(len(radius)):
            columns[m, j] *= work.slope[j]
    for m in range(1, len(basis.even)):
        for c in range(count):
            total = 0.0
            for i in range(len(work.powers)):
                total += work.terms[i + 1, c] * work.powers[i, m, c]
            columns[m, work.curved[c]] = total
    # A leak may be a rounded reciprocal. The sum has a rounding for each neuron, and one for its bias.
    for j in range(len(radius)):
        radius[j] = padded(radius[j] + roundoff(len(radius) + 8) * work.size[j], len(columns))
    return count


@helper(inline=True)
def _measure(basis: Basis, inputs: Matrix, columns: Matrix, radius: Vector, work: NeuronWork) -> None:
    """Write the range of each neuron's polynomial, its `rest` and its `size`."""
    terms, width, (generators, count) = len(basis.even), len(radius), inputs.shape
    middle, reach, rest, size, row = work.middle, work.reach, work.rest, work.size, work.slope
    for j in range(width):
        rest[j] = radius[j]
    for k in range(terms + count, len(columns)):
        for j in range(width):
            rest[j] += abs(columns[k, j])
    for j in range(width):
        size[j] = rest[j]
    for m in range(terms + count):
        bound = 1.0 if m < terms else inputs[generators - 1, m - terms]
        for j in range(width):
            size[j] += bound * abs(columns[m, j])
    for h in range(generators - 1):
        for j in range(width):
            row[j] = 0.0
        for i in range(count):
            weight = inputs[h, i]
            for j in range(width if weight != 0 else 0):
                row[j] += weight * columns[terms + i, j]
        for j in range(width):
            rest[j] += abs(row[j])
    for side in range(2):
        lower_bounds(basis, columns[:terms], work.bounding, reach if side else middle)
        for m in range(terms):
            for j in range(width):
                columns[m, j] = -columns[m, j]
    # No sum has more roundings than this, or terms larger than `size` in all. The ends of ranges have a few.
    slack = roundoff(len(columns) + generators)
    for j in range(width):
        lo, hi, size[j] = middle[j], -reach[j], size[j] * (1 + slack)
        rest[j] += (slack + 8 * ROUNDING) * size[j] + TINY
        middle[j], reach[j] = 0.5 * (lo + hi), 0.5 * (hi - lo) + 8 * ROUNDING * size[j] + TINY


@helper(inline=True)
def _raise(basis: Basis, columns: Matrix, count: int, work: NeuronWork) -> None:
    """Write the powers of D."""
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
            for other in range(top - d + 1, top + 2):  # the last one stands for what was cut before
                for c in range(count):
                    sizes[i, 0, c] += sizes[0, d, c] * sizes[i - 1, other % (top + 1), c]
        for d in range(i + 1, top + 1):
            for m in range(starts[d], starts[d + 1]):
                for c in range(count):
                    sizes[i, d, c] += abs(powers[i, m, c])


@helper(inline=True)
def _choose(basis: Basis, kind: int, kinks: Kinks, constant: float, c: int, work: NeuronWork) -> float:
    """Write the terms, slope and size of the best form, and return its error."""
    j, fits, best, size = work.curved[c], work.fits, INFINITY, 0.0
    middle, reach, rest, norm = work.middle[j], work.reach[j], work.rest[j], 0.0
    for d in range(1, basis.degree + 1):
        norm += work.sizes[0, d, c]
    is_curve_tried = len(fits) > 2 and rest < _CURVE_UP_TO * (reach + rest)
    is_line_tried = kind == KINKED or not (is_curve_tried and rest < _LINE_FROM * (reach + rest))
    for is_curve in range(0 if is_line_tried else 1, 2 if is_curve_tried else 1):
        radius, degree = (reach, len(fits) - 1) if is_curve else (reach + rest, 1)
        fit(kind, kinks, middle, radius, degree, work.fitting, fits)
        slope, spread = (
            slopes(kind, kinks, middle - reach - rest, middle + reach + rest) if is_curve else (0.0, 0.0)
        )
        centre, scale, power = (constant - middle) / radius, 0.0, 1.0
        for k in range(degree + 1):
            # Each number from the series to the coefficients has fewer roundings than are allowed for below,
            # and terms whose sizes sum to at most `scale`.
            for i in range(k + 1):
                scale += abs(fits[k, i]) * power
            power *= 2 + abs(centre) + norm
            for i in range(k):  # the coefficients about the centre, by synthetic division
                for n in range(k - 1, i - 1, -1):
                    fits[k, n] += centre * fits[k, n + 1]
            error = fits[k, ERROR] + spread * rest + roundoff(len(basis.even) + 2048) * scale
            for i in range(2, k + 1):
                error += abs(fits[k, i]) * work.sizes[i - 1, 0, c]
            if error < (_WORTH_A_DEGREE if k > 1 else 1.0) * best and (k or not is_curve):
                best, size = error, scale
                for i in range(len(fits)):
                    work.terms[i, c] = fits[k, i]
                work.terms[1, c] *= reach / radius
                work.slope[j] = slope if is_curve else fits[k, 1] / radius
    work.size[j] = size + abs(work.slope[j]) * work.size[j]
    return best + roundoff(0) * work.size[j]
