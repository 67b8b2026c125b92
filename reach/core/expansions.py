"""Taylor polynomials of the elementary functions, with their remainders."""

import math

import numpy as np

from reach.arithmetic.ends import (
    ATAN,
    COS,
    EXP,
    LOG,
    POW,
    RECIPROCAL,
    SIN,
    TANH,
    Ends,
    absolute,
    add,
    magnitude,
    multiply,
    operate,
    reciprocal,
    square,
    subtract,
    wave,
)
from reach.arithmetic.rounding import TINY, least, most
from reach.core.ranges import ends_of
from reach.kernels import Matrix, helper
from reach.model.tape import POWER

_ERROR = 2.0**-41  # of a product of up to 16 results of library functions
# tanh^(i)/i! = (1 - tanh^2) q_i(tanh), and these bound |q_i| on [-1, 1] by its Chebyshev coefficients.
TANH_TERMS = np.array([0.0, 1.001, 1.001, 0.668, 0.334, 0.134, 0.087, 0.055, 0.035, 0.022, 0.014])


@helper
def _divided(a: Ends, count: int) -> Ends:
    return multiply(a, reciprocal((float(count), float(count))))


@helper
def expand_function(
    kind: int, exponent: Ends, centre: float, argument: Ends, degree: int, terms: Matrix
) -> float:
    """Enclose terms 0 to `degree` of a function at `centre`. Returns their remainder over `argument`."""
    point, operation = (centre, centre), POW if kind == POWER else kind
    terms[0, 0], terms[0, 1] = operate(operation, point, exponent)
    inverse = reciprocal(add((1.0, 1.0), square(point)) if kind == ATAN else point)
    for i in range(1, degree + 2):
        last, before = ends_of(terms, i - 1), ends_of(terms, max(i - 2, 0))
        # i times term i, from the function's differential equation.
        if kind == EXP:
            scaled = last
        elif kind in (RECIPROCAL, POWER, LOG):  # a u' = p u, or for log 1
            p = (0.0, 0.0) if kind == LOG else exponent
            factor = multiply(last, subtract(p, (i - 1.0, i - 1.0)))
            scaled = inverse if kind == LOG and i == 1 else multiply(factor, inverse)
        elif kind in (SIN, COS):  # u'' = -u
            other = wave(point, kind == COS) if i == 1 else _divided(before, i - 1)
            scaled = other if kind == SIN and i == 1 else (-other[1], -other[0])
        elif kind == TANH:  # u' = 1 - u^2
            scaled = (1.0, 1.0) if i == 1 else (0.0, 0.0)
            for j in range(i):
                scaled = subtract(scaled, multiply(ends_of(terms, j), ends_of(terms, i - 1 - j)))
        else:  # (1 + a^2) u' = 1
            middle = multiply(multiply(point, last), (2.0 - 2 * i, 2.0 - 2 * i))
            rest = add(middle, multiply(before, (2.0 - i, 2.0 - i)))
            scaled = inverse if i == 1 else multiply(rest, inverse)
        terms[i, 0], terms[i, 1] = _divided(scaled, i)

    if kind in (SIN, COS, TANH, ATAN):
        # Lagrange's form: at once, or after one more term.
        far = magnitude(subtract(argument, point))
        later = magnitude(ends_of(terms, degree + 1)) + _term_bound(kind, argument, degree + 2) * far
        remainder = least(_term_bound(kind, argument, degree + 1), later)
        for _ in range(degree + 1):
            remainder = remainder * far + TINY
        return remainder * (1 + _ERROR)
    # The next derivative keeps its sign, so the remainder is largest at an end.
    remainder = 0.0
    for end in argument:
        offset, total = subtract((end, end), point), (0.0, 0.0)
        for i in range(degree, -1, -1):
            total = add(multiply(total, offset), ends_of(terms, i))
        remainder = most(remainder, magnitude(subtract(operate(operation, (end, end), exponent), total)))
    # That holds for the exact terms, which lie within `terms`.
    return remainder


@helper
def _term_bound(kind: int, argument: Ends, i: int) -> float:
    """A bound on term i >= 1 at every point of the argument, to within _ERROR."""
    nearest, bound = absolute(argument)[0], 1.0
    if kind == TANH:
        return TANH_TERMS[i] * least(1.0, 4 * math.exp(-2 * nearest)) + TINY
    for j in range(1, i + 1):
        bound /= math.sqrt(1 + nearest * nearest) if kind == ATAN else j
    return (bound / i if kind == ATAN else bound) + TINY
