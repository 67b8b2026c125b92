"""Taylor series in time of the solutions of x' = tape(x), with Taylor models for coefficients.

A Taylor model is a polynomial on [-1, 1]^n and a radius that holds throughout (Makino and Berz, Taylor models
and other validated functional inclusion methods, 2003). Each is addressed by a slot and the order k of its
term in time. A product has u_k = sum a_j b_(k-j), and a function with slope w has
u_k = sum (j/k) a_j w_(k-j) for k >= 1, which reads only earlier terms of w.
"""

from typing import NamedTuple

import numpy as np

from reach.arithmetic.ends import MUL, SQUARE, around, ball, meet
from reach.arithmetic.rounding import INFINITY, ROUNDING, TINY, least, most, padded, roundoff
from reach.core.expansions import expand_function
from reach.core.monomials import Basis, quick_ball
from reach.core.ranges import Lines, Ranges, ends_of
from reach.kernels import Counts, Matrix, Stack, helper, signed
from reach.model.tape import LINEAR, Tape

_SPARE = 3  # slots after the tape's, for Horner's rule


class Models(NamedTuple):
    """Shaped [slot, k, ...]. Coefficients above a model's own degree are stale, and have size 0."""

    mid: Stack
    radius: Matrix
    norm: Matrix  # the sum of the coefficients' sizes
    sizes: Stack  # the same for each degree
    tails: Stack  # for each degree, the radius plus the sizes of all higher degrees
    terms: Matrix  # scratch for a function's expansion


def new_models(tape: Tape, basis: Basis, order: int) -> Models:
    shape = len(tape.kind) + _SPARE, order + 1
    sizes, tails = np.zeros((2, *shape, basis.degree + 1))
    terms = np.zeros((basis.degree + 2, 2))
    return Models(np.zeros((*shape, len(basis.even))), np.zeros(shape), np.zeros(shape), sizes, tails, terms)


@helper(inline=True, rounding="any order")
def _size(mid: Stack, slot: int, k: int, start: int, stop: int) -> float:
    total = 0.0
    for m in range(start, stop):
        total += abs(mid[slot, k, m])
    return total


@helper(inline=True)
def finish(basis: Basis, models: Models, slot: int, k: int, degree: int, radius: float) -> None:
    """Give a model, whose coefficients up to `degree` are written, its radius and its sizes.

    The sizes are rounded to nearest. Whoever uses them allows for as many roundings as there are monomials.
    """
    norm = 0.0
    for d in range(basis.degree, -1, -1):
        size = _size(models.mid, slot, k, basis.starts[d], basis.starts[d + 1]) if d <= degree else 0.0
        models.sizes[slot, k, d], models.tails[slot, k, d] = size, radius + norm
        norm += size
    models.radius[slot, k], models.norm[slot, k] = radius, norm


@helper(inline=True)
def clear(basis: Basis, models: Models, slot: int, k: int, degree: int) -> None:
    for m in range(basis.starts[degree + 1]):
        models.mid[slot, k, m] = 0.0


@helper(inline=True)
def add_multiple(
    basis: Basis, models: Models, slot: int, k: int, source: int, j: int, degree: int, c: float, error: float
) -> float:
    """Add c times a model, cut at `degree`. Returns what that adds to the radius, if c is within `error`."""
    if models.norm[source, j] != 0:
        for m in range(basis.starts[degree + 1]):
            models.mid[slot, k, m] += c * models.mid[source, j, m]
    return models.tails[source, j, degree] * (abs(c) + error) + models.norm[source, j] * error


@helper(inline=True)
def add_product(
    basis: Basis,
    models: Models,
    slot: int,
    k: int,
    a: int,
    i: int,
    b: int,
    j: int,
    degree: int,
    weight: float,
) -> float:
    """Add weight times the product of two models, cut at `degree`. Returns what that adds to the radius."""
    mid, starts = models.mid, basis.starts
    if models.norm[a, i] != 0 and models.norm[b, j] != 0:
        p, q = weight * mid[a, i, 0], weight * mid[b, j, 0]
        mid[slot, k, 0] += p * mid[b, j, 0]
        for n in range(1, starts[degree + 1]):
            mid[slot, k, n] += p * mid[b, j, n] + q * mid[a, i, n]
        # Each pair of monomials is visited from its factor of lower degree, which makes the inner loops long.
        for d in range(1, degree // 2 + 1):
            for m in range(starts[d], starts[d + 1]):
                p, q = weight * mid[a, i, m], weight * mid[b, j, m]
                for n in range(starts[d], starts[d + 1]):
                    mid[slot, k, basis.product[m, n]] += p * mid[b, j, n]
                for n in range(starts[d + 1], starts[degree - d + 1]):
                    mid[slot, k, basis.product[m, n]] += p * mid[b, j, n] + q * mid[a, i, n]
    # Products above the degree, or with a radius, are lost whole. The others lose their rounding: a
    # coefficient of term k sums at most 2^degree (k + 1) of them, and the weight was rounded once.
    lost = models.tails[a, i, degree] * (models.norm[b, j] + models.radius[b, j])
    for d in range(degree + 1):
        lost += models.sizes[a, i, d] * models.tails[b, j, degree - d]
    return weight * (lost + roundoff(((k + 1) << degree) + 2) * models.norm[a, i] * models.norm[b, j])


@helper(inline=True)
def add_number(models: Models, slot: int, mid: float, radius: float) -> float:
    """Add a ball to a model of order 0. Returns what that adds to its radius."""
    models.mid[slot, 0, 0] += mid
    return radius + abs(models.mid[slot, 0, 0]) * ROUNDING


@helper
def _compose(tape: Tape, basis: Basis, ranges: Ranges, models: Models, slot: int) -> float:
    """Write a smooth function of a model by Horner's rule, and return its radius."""
    a, degree, roundings = signed(tape.first[slot]), basis.degree, 2 * len(basis.even) + basis.degree + 8
    offset, total, spare = len(tape.kind), len(tape.kind) + 1, len(tape.kind) + 2
    mid, radius = quick_ball(basis.even, models.mid[a, 0])
    argument = meet(ends_of(ranges.ends, a), around(mid, padded(radius + models.radius[a, 0], 1)))
    centre = least(most(models.mid[a, 0, 0], argument[0]), argument[1])
    kind, exponent = signed(tape.kind[slot]), ends_of(tape.constant, slot)
    remainder = expand_function(kind, exponent, centre, argument, degree, models.terms)
    for m in range(len(basis.even)):
        models.mid[offset, 0, m] = models.mid[a, 0, m]
    finish(
        basis, models, offset, 0, degree, padded(add_number(models, offset, -centre, models.radius[a, 0]), 1)
    )
    for i in range(degree, -1, -1):
        # This sum is still to be multiplied by i offsets, so degree - i is all that matters of it.
        target, radius = spare if i else slot, 0.0
        clear(basis, models, target, 0, degree)
        if i < degree:
            radius = add_product(basis, models, target, 0, total, 0, offset, 0, degree - i, 1.0)
        term, error = ball(ends_of(models.terms, i))
        radius = padded(radius + add_number(models, target, term, error), roundings)
        finish(basis, models, target, 0, degree - i, radius)
        total, spare = spare, total
    return radius + remainder


@helper
def evaluate_order(
    tape: Tape, basis: Basis, lines: Lines, ranges: Ranges, models: Models, k: int, degree: int
) -> None:
    """Term k of every node, cut at `degree`, from terms 0 to k of the variables, which lie in `ranges`.

    Term 0 needs the basis's own degree, and no term may have a higher one than the term before it.
    """
    for slot in range(tape.variables, len(tape.kind)):
        kind, a, b = tape.kind[slot], signed(tape.first[slot]), signed(tape.second[slot])
        radius, roundings = 0.0, 2 * len(basis.even) + (k + 1) * (degree + 3) + 4
        clear(basis, models, slot, k, degree)
        if kind == LINEAR:
            for term in range(tape.first[slot], tape.second[slot]):
                source, c, error = signed(tape.term_slot[term]), tape.coefficient[term], tape.error[term]
                radius += add_multiple(basis, models, slot, k, source, k, degree, c, error)
            if k == 0:
                offset, (lo, hi) = tape.offset[slot], ends_of(tape.constant, slot)
                radius += add_number(models, slot, offset, most(hi - offset, offset - lo))
            roundings += 2 * (b - a)
        elif lines.active[slot]:
            slope = lines.slope[slot]
            radius = add_multiple(basis, models, slot, k, a, k, degree, slope, abs(slope) * ROUNDING)
            radius += add_number(models, slot, lines.offset[slot], 0.0) if k == 0 else 0.0
        elif k or kind in (MUL, SQUARE):
            for j in range(0 if kind in (MUL, SQUARE) else 1, k // 2 + 1 if kind == SQUARE else k + 1):
                weight = 1.0 if kind == MUL else (2.0 - (2 * j == k)) if kind == SQUARE else j / k
                radius += add_product(basis, models, slot, k, a, j, b, k - j, degree, weight)
        else:
            radius = _compose(tape, basis, ranges, models, slot)
        radius = padded(radius, roundings)
        if k == 0 and kind != LINEAR:
            # Over a wide range the plain interval can be the better model.
            mid, plain = ball(ends_of(ranges.ends, slot))
            if not (radius < plain and _size(models.mid, slot, 0, 0, len(basis.even)) < INFINITY):
                clear(basis, models, slot, 0, degree)
                models.mid[slot, 0, 0], radius = mid, plain
        finish(basis, models, slot, k, degree, radius)


@helper
def set_variables(basis: Basis, models: Models, polynomial: Matrix) -> None:
    """Every model has a radius of at least TINY, which covers an underflow in a factor of a later product."""
    for state in range(len(polynomial)):
        for m in range(len(basis.even)):
            models.mid[state, 0, m] = polynomial[state, m]
        finish(basis, models, state, 0, basis.degree, TINY)


@helper(inline=True)
def expand_in_time(
    tape: Tape, basis: Basis, lines: Lines, ranges: Ranges, models: Models, step: float, degrees: Counts
) -> None:
    """The terms of x(step*s) in powers of s, from term 0 of the variables. Any `degrees` are sound."""
    degree = basis.degree
    for k in range(len(degrees)):
        degree = max(0, min(degree, degrees[k])) if k else degree
        evaluate_order(tape, basis, lines, ranges, models, k, degree)
        # x_(k+1) = step f_k/(k + 1). The factor has three roundings, and its product one.
        factor = step / (k + 1)
        for state in range(tape.variables):
            clear(basis, models, state, k + 1, basis.degree)
            rate = signed(tape.outputs[state])
            radius = add_multiple(basis, models, state, k + 1, rate, k, degree, factor, factor * roundoff(0))
            finish(basis, models, state, k + 1, degree, padded(radius, len(basis.even) + 2))
