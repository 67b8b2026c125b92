"""Every node of a tape along a given polynomial path, and how far it can be from that on a real run.

Let the states be x = P(e, u) + r + (at most `rest`), for u in [-1, 1] across a step. Each node gets a
polynomial p(e, u) and slopes (alpha, beta) in its operands a and b, and then by definition of d

    node - p = alpha (a - p_a) + beta (b - p_b) + d.

So each node is p + gradient (r, all the d) + a rest for rounding. An error d acts only along its own column
of the gradient, which in a reaction network keeps the errors of a fast reaction out of the slow totals.
A quotient q = a/b is taken from q b = a, since the errors of a (1/b) would not cancel where it saturates.
Only real runs are asked to stay in the domains, so p may leave them.
"""

from typing import NamedTuple

import numpy as np

from reach.arithmetic.ends import (
    MUL,
    RECIPROCAL,
    SQUARE,
    Ends,
    around,
    ball,
    is_finite,
    magnitude,
    meet,
    multiply,
    subtract,
)
from reach.arithmetic.rounding import INFINITY, ROUNDING, TINY, least, most, padded, roundoff
from reach.core.expansions import expand_function
from reach.core.monomials import Basis
from reach.core.polynomials import Models, add_multiple, add_number, add_product, clear, finish, new_models
from reach.core.ranges import Lines, ends_of, slot_range
from reach.core.status import NO_SLOT
from reach.kernels import IndexTable, Indices, Matrix, Stack, Vector, helper, kernel, signed
from reach.model.tape import LINEAR, NOISE, RELU, Tape

# Columns of `facts`: p is CENTRE, plus linear terms of size STRAIGHT, plus others of size BENT, and it is
# within LOST of the operation on p_a and p_b. For CURVATURE see `bending.py`. LOST_AT_MIDDLE is only a hint.
CENTRE, STRAIGHT, BENT, LOST, ALPHA, BETA, CURVATURE, LOST_AT_MIDDLE = range(8)
# Columns of `errors`, which bound node - p, its terms in the d, all its terms one by one, and its rest.
WHOLE, SIGNALS, TERMS, REST = range(4)
_PIECES = 32  # for the deviation of a function from a line


class Nodes(NamedTuple):
    slots: Indices  # those that the outputs need, after the variables
    column: Indices  # of each slot's d in the gradient
    reads: IndexTable  # [slot, (a, b, a or for a quotient itself)]
    models: Models  # [slot, power of u]
    facts: Matrix
    gradient: Matrix  # [slot, by each state and then by each d]


class Errors(NamedTuple):
    """By slot. The caller writes `along`, and the variables' REST."""

    along: Vector  # bounds the terms in r, and may be infinite except for variables
    invariant: Matrix  # [state, (lo, hi)]: no real run leaves it
    ends: Matrix  # on real runs
    errors: Matrix
    signals: Matrix  # by column: bounds on |d|, and on what remains of it without its leading part
    terms: Matrix  # scratch for a function's expansion


def operands(tape: Tape, slot: int) -> list[int]:
    kind, first, second = (int(x[slot]) for x in (tape.kind, tape.first, tape.second))
    if kind == LINEAR:
        return tape.term_slot[first:second].tolist()
    return [] if kind == NOISE or slot < tape.variables else [first, second] if kind == MUL else [first]


def needed_slots(tape: Tape) -> Indices:
    found = set(tape.outputs.tolist())
    for slot in reversed(range(tape.variables, len(tape.kind))):
        if slot in found or tape.needed[slot]:
            found |= {slot, *operands(tape, slot)}
    return np.array(sorted(slot for slot in found if slot >= tape.variables), np.uint32)


def new_nodes(tape: Tape, slots: Indices, basis: Basis, order: int) -> Nodes:
    count, curved = len(tape.kind), slots[tape.kind[slots] != LINEAR]
    column = np.zeros(count, np.uint32)
    column[curved] = tape.variables + np.arange(len(curved))
    models = new_models(tape, basis, order)._replace(terms=np.zeros((max(order, basis.degree) + 3, 2)))
    gradient = np.eye(count, tape.variables + len(curved))
    return Nodes(slots, column, np.zeros((count, 3), np.uint32), models, np.zeros((count, 8)), gradient)


def new_errors(nodes: Nodes, invariant: Matrix) -> Errors:
    count, columns = nodes.gradient.shape
    arrays = np.zeros((count, 2)), np.zeros((count, 4)), np.zeros((2, columns)), nodes.models.terms.copy()
    return Errors(np.full(count, INFINITY), invariant, *arrays)


@helper
def _product(basis: Basis, models: Models, slot: int, a: int, b: int, order: int, degree: int) -> None:
    """The product of two polynomials in u, whose higher powers of u are lost whole."""
    for k in range(order + 1):
        clear(basis, models, slot, k, degree)
        radius = 0.0
        for i in range(k + 1):
            radius += add_product(basis, models, slot, k, a, i, b, k - i, degree, 1.0)
        for i in range(1, order + 1 if k == order else 0):
            for j in range(order + 1 - i, order + 1):
                radius += (models.norm[a, i] + models.radius[a, i]) * (
                    models.norm[b, j] + models.radius[b, j]
                )
        roundings = 2 * len(basis.even) + (order + 1) * (degree + order + 3) + 4
        finish(basis, models, slot, k, degree, padded(radius, roundings))


@helper
def _line(
    basis: Basis, models: Models, slot: int, a: int, slope: float, term: Ends, order: int, degree: int
) -> None:
    """slope a + term. It may overwrite neither operand."""
    mid, error = ball(term)
    for k in range(order + 1):
        clear(basis, models, slot, k, degree)
        radius = add_multiple(basis, models, slot, k, a, k, degree, slope, abs(slope) * ROUNDING)
        radius += add_number(models, slot, mid, error) if k == 0 else 0.0
        finish(basis, models, slot, k, degree, padded(radius, 2 * len(basis.even) + 4))


@helper(inline=True)
def _compose(tape: Tape, basis: Basis, nodes: Nodes, slot: int, order: int, degree: int, depth: int) -> None:
    """The function's Taylor polynomial about its operand's CENTRE, by Horner's rule."""
    models, a = nodes.models, signed(tape.first[slot])
    offset, total, spare, centre = (
        len(tape.kind),
        len(tape.kind) + 1,
        len(tape.kind) + 2,
        nodes.facts[a, CENTRE],
    )
    kind, exponent = signed(tape.kind[slot]), ends_of(tape.constant, slot)
    expand_function(kind, exponent, centre, (centre, centre), depth, models.terms)
    _line(basis, models, offset, a, 1.0, (-centre, -centre), order, degree)
    _line(basis, models, total, offset, 0.0, ends_of(models.terms, depth), order, degree)
    for i in range(depth - 1, -1, -1):
        _product(basis, models, spare, total, offset, order, degree)
        _line(basis, models, total if i else slot, spare, 1.0, ends_of(models.terms, i), order, degree)


@helper(inline=True)
def _weighted_sum(tape: Tape, basis: Basis, models: Models, slot: int, order: int, degree: int) -> None:
    first, second = signed(tape.first[slot]), signed(tape.second[slot])
    for k in range(order + 1):
        clear(basis, models, slot, k, degree)
        radius = 0.0
        for term in range(first, second):
            source, c, error = signed(tape.term_slot[term]), tape.coefficient[term], tape.error[term]
            radius += add_multiple(basis, models, slot, k, source, k, degree, c, error)
        if k == 0:
            offset, (lo, hi) = tape.offset[slot], ends_of(tape.constant, slot)
            radius += add_number(models, slot, offset, most(hi - offset, offset - lo))
        finish(basis, models, slot, k, degree, padded(radius, 2 * (len(basis.even) + second - first) + 4))


@helper
def _settle(basis: Basis, nodes: Nodes, slot: int, order: int, degree: int) -> None:
    """Move the model's radius into LOST, so that later nodes read the bare polynomial."""
    models, facts, straight, bent, lost = nodes.models, nodes.facts, 0.0, 0.0, 0.0
    facts[slot, LOST_AT_MIDDLE] = models.radius[slot, 0]
    for k in range(order + 1):
        lost += models.radius[slot, k]
        finish(basis, models, slot, k, degree, TINY)
        for d in range(degree + 1):
            straight += models.sizes[slot, k, d] if k + d == 1 else 0.0
            bent += models.sizes[slot, k, d] if k + d > 1 else 0.0
    terms = len(basis.even) + (order + 1) * (degree + 1)
    facts[slot, CENTRE], facts[slot, LOST] = models.mid[slot, 0, 0], padded(lost, order)
    facts[slot, STRAIGHT], facts[slot, BENT] = padded(straight, terms), padded(bent, terms)


@helper(inline=True)
def _add_row(gradient: Matrix, slot: int, source: int, factor: float, columns: int) -> None:
    for by in range(columns):
        gradient[slot, by] += factor * gradient[source, by]


@helper(inline=True)
def _is_divisor(tape: Tape, lines: Lines, slot: int) -> bool:
    return tape.kind[slot] == RECIPROCAL and not lines.active[slot]


@helper(inline=True)
def _residual(basis: Basis, models: Models, slot: int, a: int, b: int, order: int, degree: int) -> None:
    """Give a quotient's model the radius |p p_b - p_a|, in place of its own."""
    spare = len(models.norm) - 1
    for k in range(order + 1):
        finish(basis, models, slot, k, degree, TINY)
    _product(basis, models, spare, slot, b, order, degree)
    for k in range(order + 1):
        radius = models.radius[spare, k]
        for m in range(basis.starts[degree + 1]):
            radius += abs(models.mid[spare, k, m] - models.mid[a, k, m])
        models.radius[slot, k] = padded(radius, len(basis.even) + 1)


@kernel
def expand_nodes(
    tape: Tape, basis: Basis, lines: Lines, nodes: Nodes, path: Stack, degree: int, columns: int
) -> None:
    """From P, shaped [power of u, state, monomial] and cut at `degree`, write each node's p and `facts`, and
    the first `columns` of its gradient.
    """
    models, facts, gradient, order = nodes.models, nodes.facts, nodes.gradient, len(path) - 1
    reads = nodes.reads
    for state in range(tape.variables):
        for k in range(order + 1):
            for m in range(basis.starts[degree + 1]):
                models.mid[state, k, m] = path[k, state, m]
        _settle(basis, nodes, state, order, degree)
    for index in range(len(nodes.slots)):
        slot = signed(nodes.slots[index])
        kind, a, b = tape.kind[slot], signed(tape.first[slot]), signed(tape.second[slot])
        for by in range(columns):
            gradient[slot, by] = 0.0
        if kind == LINEAR:
            _weighted_sum(tape, basis, models, slot, order, degree)
            for term in range(a, b):
                _add_row(gradient, slot, signed(tape.term_slot[term]), tape.coefficient[term], columns)
        else:
            b = b if kind == MUL else a
            a, b = (b, a) if _is_divisor(tape, lines, a) else (a, b)
            beta, curvature, factor = 0.0, 0.0, a
            if kind in (MUL, SQUARE):
                _product(basis, models, slot, a, b, order, degree)
                alpha, beta, curvature = facts[b, CENTRE], facts[a, CENTRE], 1.0
                if kind == MUL and _is_divisor(tape, lines, b):
                    b, factor = signed(tape.first[b]), slot
                    alpha = 1 / facts[b, CENTRE]
                    beta, curvature = -alpha * models.mid[slot, 0, 0], -alpha
                    if order:  # a proposal needs no errors
                        _residual(basis, models, slot, a, b, order, degree)
                _add_row(gradient, slot, b, beta, columns)
            elif lines.active[slot]:
                alpha, offset = lines.slope[slot], lines.offset[slot]
                _line(basis, models, slot, a, alpha, (offset, offset), order, degree)
            else:
                _compose(tape, basis, nodes, slot, order, degree, max(order, degree, 1))
                alpha, curvature = ball(ends_of(models.terms, 1))[0], ball(ends_of(models.terms, 2))[0]
            facts[slot, ALPHA], facts[slot, BETA], facts[slot, CURVATURE] = alpha, beta, curvature
            reads[slot, 0], reads[slot, 1], reads[slot, 2] = a, b, factor
            _add_row(gradient, slot, a, alpha, columns)
            if nodes.column[slot] < columns:
                gradient[slot, nodes.column[slot]] = 1.0
        _settle(basis, nodes, slot, order, degree)


@helper
def gap_to_line(tape: Tape, slot: int, ends: Matrix, slope: float) -> Ends:
    """Enclose node - slope a, where a is within its `ends`."""
    a, is_relu = signed(tape.first[slot]), tape.kind[slot] == RELU
    lo, hi, (first, last) = INFINITY, -INFINITY, ends_of(ends, a)
    pieces, start = 1 if slope == 0 else 3 if is_relu else _PIECES, first
    for i in range(1, pieces + 1):
        stop = last if i == pieces else least(most(first + (last - first) * (i / pieces), start), last)
        if is_relu and slope != 0:  # which is extreme at an end or at its kink
            start = stop = first if i == 1 else last if i == 2 else least(most(0.0, first), last)
        ends[a, 0], ends[a, 1] = start, stop
        gap = subtract(slot_range(tape, slot, ends, True), multiply((start, stop), (slope, slope)))
        lo, hi, start = least(lo, gap[0]), most(hi, gap[1]), stop
    ends[a, 0], ends[a, 1] = first, last
    return lo, hi


@helper
def _product_error(facts: Matrix, errors: Matrix, a: int, b: int) -> tuple[float, float]:
    """Bound (p_a - its centre) (b - p_b) + (p_b - its centre) (a - p_a) + (a - p_a) (b - p_b), with and
    without its leading part. Each has at most eight roundings.
    """
    w_a, w_b = errors[a, WHOLE], errors[b, WHOLE]
    shared = (facts[a, BENT] + w_a) * w_b + facts[b, BENT] * w_a
    later = facts[a, STRAIGHT] * (errors[b, SIGNALS] + errors[b, REST])
    later += facts[b, STRAIGHT] * (errors[a, SIGNALS] + errors[a, REST])
    return shared + facts[a, STRAIGHT] * w_b + facts[b, STRAIGHT] * w_a + TINY, shared + later + TINY


@helper(inline=True)
def _function_error(tape: Tape, slot: int, facts: Matrix, found: Errors, depth: int) -> float:
    """With T the Taylor polynomial, |p_a - centre| <= R and |a - p_a| <= w, d is CURVATURE times that of
    a square, plus what is lost, plus at most

    |node - T(a)| + |t_1 - alpha| w + sum over i > 1 of |t_i| ((R + w)^i - R^i), with t_2 less CURVATURE.
    """
    a = signed(tape.first[slot])
    centre, extent, away = facts[a, CENTRE], facts[a, STRAIGHT] + facts[a, BENT], found.errors[a, WHOLE]
    argument = least(found.ends[a, 0], centre), most(found.ends[a, 1], centre)
    if not is_finite(_over(tape, slot, found.ends, argument)):
        return INFINITY  # a pole may lie between the centre and the runs
    kind, exponent = signed(tape.kind[slot]), ends_of(tape.constant, slot)
    total = expand_function(kind, exponent, centre, argument, depth, found.terms)
    power, difference = 1.0, 0.0
    for i in range(1, depth + 1):
        difference = (extent + away) * difference + away * power + TINY
        power = power * extent + TINY
        used = facts[slot, ALPHA] if i == 1 else facts[slot, CURVATURE] if i == 2 else 0.0
        total += magnitude(subtract(ends_of(found.terms, i), (used, used))) * difference
    return padded(total, 8 * depth)


@helper
def _over(tape: Tape, slot: int, ends: Matrix, argument: Ends) -> Ends:
    a = signed(tape.first[slot])
    first, last = ends_of(ends, a)
    ends[a, 0], ends[a, 1] = argument
    value = slot_range(tape, slot, ends, False)
    ends[a, 0], ends[a, 1] = first, last
    return value


@helper
def _write_errors(found: Errors, slot: int, signals: float, terms: float, rest: float, count: int) -> None:
    """From sums of `count` products."""
    errors = found.errors
    errors[slot, SIGNALS], errors[slot, TERMS] = padded(signals, count), padded(terms, count)
    errors[slot, REST] = padded(rest, count)
    errors[slot, WHOLE] = padded(least(found.along[slot] + signals, terms) + rest, count + 2)


@helper(inline=True)
def _bound_operation(
    tape: Tape, lines: Lines, nodes: Nodes, slot: int, facts: Matrix, depth: int, found: Errors
) -> None:
    errors, column, is_product = found.errors, nodes.column[slot], tape.kind[slot] in (MUL, SQUARE)
    a, b, factor = signed(nodes.reads[slot, 0]), signed(nodes.reads[slot, 1]), signed(nodes.reads[slot, 2])
    alpha, beta, curvature = abs(facts[slot, ALPHA]), abs(facts[slot, BETA]), abs(facts[slot, CURVATURE])
    signals = alpha * errors[a, SIGNALS] + beta * errors[b, SIGNALS]
    terms = alpha * errors[a, TERMS] + beta * errors[b, TERMS]
    rest = alpha * errors[a, REST] + beta * errors[b, REST] + roundoff(2) * terms
    other, feedback = facts[slot, LOST], 0.0
    if factor == slot:
        # With c the centre of p_b, c (q - p) = (a - p_a) - centre (b - p_b) - residual - the error of the
        # product q b, which grows with d itself. The slopes have two roundings.
        _write_errors(found, slot, signals, terms, rest, 8)
        other = curvature * other + roundoff(2) * (alpha * errors[a, WHOLE] + beta * errors[b, WHOLE])
        feedback = padded(curvature * (facts[b, STRAIGHT] + facts[b, BENT] + errors[b, WHOLE]), 4)
    elif lines.active[slot] and not is_product:
        offset = lines.offset[slot]
        other += magnitude(subtract(gap_to_line(tape, slot, found.ends, lines.slope[slot]), (offset, offset)))
    elif not is_product:
        other += _function_error(tape, slot, facts, found, depth)
    own = padded(curvature * _product_error(facts, errors, factor, b)[0] + other, 16)
    own = found.signals[0, column] = padded(own / (1 - feedback), 2) if feedback < 0.99 else INFINITY
    _write_errors(found, slot, signals + own, terms + own, rest, 8)
    remaining = curvature * _product_error(facts, errors, factor, b)[1] + other + roundoff(2) * own
    found.signals[1, column] = padded(remaining, 16)


@kernel
def bound_errors(tape: Tape, lines: Lines, nodes: Nodes, facts: Matrix, depth: int, found: Errors) -> int:
    """Fill in `found`, node by node. Returns the first slot that may be undefined or unbounded.

    `facts` are from `expand_nodes`, and `depth` is the greater of the order and the degree there, at least 2.
    """
    ends, errors = found.ends, found.errors
    for index in range(-tape.variables, len(nodes.slots)):
        slot = index + tape.variables if index < 0 else signed(nodes.slots[index])
        value = ends_of(found.invariant, slot) if index < 0 else slot_range(tape, slot, ends, True)
        if index < 0:
            _write_errors(found, slot, 0.0, found.along[slot], errors[slot, REST], 0)
        elif tape.kind[slot] == LINEAR:
            # A coefficient's `error` covers its width, and its share of the gradient's rounding.
            signals, terms, rest = 0.0, 0.0, facts[slot, LOST]
            first, second = signed(tape.first[slot]), signed(tape.second[slot])
            for term in range(first, second):
                source, c, error = signed(tape.term_slot[term]), abs(tape.coefficient[term]), tape.error[term]
                signals += (c + error) * errors[source, SIGNALS]
                terms += (c + error) * errors[source, TERMS]
                rest += (c + error) * errors[source, REST] + error * errors[source, TERMS]
            _write_errors(found, slot, signals, terms, rest, 2 * (second - first))
        else:
            _bound_operation(tape, lines, nodes, slot, facts, depth, found)
            if not (is_finite(value) and errors[slot, TERMS] < INFINITY):
                return slot
        radius = padded(facts[slot, STRAIGHT] + facts[slot, BENT] + errors[slot, WHOLE], 2)
        ends[slot, 0], ends[slot, 1] = meet(around(facts[slot, CENTRE], radius), value)
    return NO_SLOT
