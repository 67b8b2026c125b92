"""Units and axes for a linearised step, and how accurate it was."""

import math

from reach.arithmetic.ends import magnitude
from reach.arithmetic.rounding import most
from reach.control.strides import FLOOR
from reach.control.trial_boxes import Hints
from reach.core.comparison import ADDED, AVOIDABLE, STRAYED
from reach.core.linear_step import LinearWork, node_error
from reach.core.matrices import product, zeros
from reach.core.ranges import ends_of
from reach.kernels import Matrix, helper
from reach.model.tape import Tape


@helper(inline=True)
def propose_scale(work: LinearWork, hints: Hints) -> None:
    """Each state in units of its own size. The last Schur axes are carried over to them."""
    states, largest = len(work.scale), 0.0
    for state in range(states):
        largest = max(largest, magnitude(ends_of(work.near.ends, state)) + hints.margin[state])
    for state in range(states):
        size = magnitude(ends_of(work.near.ends, state)) + hints.margin[state] + 1e-12 * largest
        scale = math.ldexp(1.0, math.frexp(max(size, 1e-100))[1])
        for axis in range(states if work.scale[state] else 0):
            work.axes[1, axis, state] *= scale / work.scale[state]
        work.scale[state] = scale


@helper(allocates=True)
def propose_axes(slopes: Matrix, axes: Matrix) -> None:
    """A Schur basis with the slowest coordinates first, by inverse iteration from the last one.

    It keeps the large errors of fast reactions out of the slow coordinates.
    """
    states, inverse, rows = len(axes), _resolvent(slopes), axes
    for _ in range(2):
        rows = product(product(rows, inverse), inverse)
        for i in range(states):
            for attempt in range(3):  # twice is enough, unless the row was lost to rounding
                for j in range(i):
                    overlap = _dot(rows, i, j)
                    for k in range(states):
                        rows[i, k] -= overlap * rows[j, k]
                norm = math.sqrt(_dot(rows, i, i))
                for k in range(states):
                    rows[i, k] = (
                        rows[i, k] / norm if 0 < norm < 1e300 else math.cos((i * states + k) ** 2 + attempt)
                    )
    for i in range(states):
        for k in range(states):
            axes[i, k] = rows[i, k]


@helper(rounding="any order")
def _dot(rows: Matrix, i: int, j: int) -> float:
    total = 0.0
    for k in range(rows.shape[1]):
        total += rows[i, k] * rows[j, k]
    return total


@helper(allocates=True)
def _resolvent(slopes: Matrix) -> Matrix:
    """(I - slopes)^-1, by Gauss-Jordan elimination with row pivots."""
    states = len(slopes)
    rows, inverse = zeros(states, 2 * states), zeros(states, states)
    for i in range(states):
        for j in range(states):
            rows[i, j], rows[i, states + j] = (i == j) - slopes[i, j], i == j
    for column in range(states):
        pivot = column
        for i in range(column, states):
            pivot = i if abs(rows[i, column]) > abs(rows[pivot, column]) else pivot
        lead = rows[pivot, column]
        for j in range(2 * states):
            rows[pivot, j], rows[column, j] = rows[column, j], rows[pivot, j] / lead
        for i in range(states):
            factor = rows[i, column] if i != column else 0.0
            for j in range(2 * states if factor else 0):
                rows[i, j] -= factor * rows[column, j]
    for i in range(states):
        for j in range(states):
            inverse[i, j] = rows[i, states + j]
    return inverse


@helper(inline=True)
def guess_avoidable(tape: Tape, work: LinearWork) -> None:
    """A node's error on the set itself stays however short the step is. Needs the ranges over the box."""
    for j in range(len(tape.rough)):
        slot = int(tape.rough[j])
        own = node_error(tape, work.lines, slot, work.near, work.centre)
        whole = node_error(tape, work.lines, slot, work.far, work.centre)
        work.system.avoidable[j] = max(0.0, 1 - 1.6 * own / (whole + FLOOR))


@helper(allocates=True, inline=True)
def excess_length(tolerance: float, work: LinearWork, basis: int, hints: Hints) -> float:
    """The factor by which the step was too long to be accurate."""
    states, bounds = len(work.scale), work.bounds[basis]
    back = zeros(states, states)
    for state in range(states):
        for axis in range(states):
            back[state, axis] = work.axes[basis, axis, state] * work.scale[state]
    later, inexact, crooked = product(work.jacobian, back), 0.0, 0.0
    for state in range(states):
        avoidable = added = strayed = 0.0
        for axis in range(states if work.driven[state] else 0):
            # An error that dies away within the next step matters less.
            weight = abs(later[state, axis]) + 0.01 * abs(back[state, axis])
            avoidable, added = (
                avoidable + bounds[AVOIDABLE, axis] * weight,
                added + bounds[ADDED, axis] * weight,
            )
            strayed += bounds[STRAYED, axis] * abs(back[state, axis])
        width = work.near.ends[state, 1] - work.near.ends[state, 0]
        inexact = most(inexact, avoidable / (hints.allowed[state] + 0.2 * added))
        crooked = most(
            crooked, strayed / (3 * math.sqrt(tolerance) * hints.scale[state] + 0.2 * width + FLOOR)
        )
    return most(inexact**0.4, crooked**0.7)
