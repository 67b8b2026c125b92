"""The check of one step by linearisation, whose length does not depend on the fastest rate.

About the set's centre, each node is its tangent plus an error d, and over a box B

    |d| <= (how far its first operand moves) (how far its second operand, or slope, moves).

So z = x - centre obeys z' = A z + c + sum d_j b_j with constant A, c and b_j, while the run is in B. The part
without d is solved exactly, and the rest is bounded in `comparison.py`. If all that stays strictly inside B,
no run can leave B first.

The caller writes a `scale`, and calls `linearise`. It then writes any box B into `far` and any `axes`, and
`check_step` gives the status. The set has degree 1, and the tape lists every node as rough.
"""

import math
from typing import NamedTuple

import numpy as np

from reach.arithmetic.ends import RECIPROCAL, around, is_finite, magnitude, subtract
from reach.arithmetic.rounding import INFINITY, ROUNDING, above, below, least, most, padded, roundoff
from reach.core.comparison import ADDED, STRAYED, LinearSystem, compare
from reach.core.exponential import exponential
from reach.core.gradients import MID, RADIUS, Balls, enclose_series, new_balls
from reach.core.matrices import multiply_into, size, weighted_size, zeros
from reach.core.ranges import (
    KEEP,
    WITHOUT_SIGNALS,
    Lines,
    Ranges,
    enclose_slots,
    ends_of,
    new_lines,
    new_ranges,
)
from reach.core.recording import Curve
from reach.core.sets import Channels, Set, carry_errors, measure, measure_channels
from reach.core.status import ENCLOSED, ESCAPED, NO_SLOT, UNBOUNDED, UNDEFINED_ON_BOX
from reach.kernels import Flags, Matrix, Stack, Vector, helper, signed
from reach.model.tape import LINEAR, Tape

BASES = 2  # in which the inputs are bounded


class LinearWork(NamedTuple):
    lines: Lines
    near: Ranges  # over the hull of the set
    centre: Ranges
    far: Ranges  # over the box B
    tangents: Balls
    system: LinearSystem  # over one step, in units of `scale`
    driven: Flags  # the states whose derivatives are not constants
    axes: Stack  # [basis, axis, state]
    bounds: Stack  # [basis, (ADDED, AVOIDABLE, STRAYED), axis]
    node_errors: Vector
    path: Matrix  # [state, (lo, hi)]: around the polynomial's chord
    jacobian: Matrix
    jacobian_radius: Matrix
    scale: Vector  # powers of 2, so that scaling is exact
    error: Vector
    needed: Vector  # how far runs may be from `path`


def with_node_signals(tape: Tape) -> Tape:
    return tape._replace(rough=np.flatnonzero(tape.needed).astype(np.uint32))


def new_linear_work(tape: Tape) -> LinearWork:
    states, nodes = tape.variables, len(tape.rough)
    constant = (tape.kind == LINEAR) & (tape.first == tape.second)
    return LinearWork(
        new_lines(tape),
        new_ranges(tape),
        new_ranges(tape),
        new_ranges(tape),
        new_balls(tape, 1, states + nodes),
        LinearSystem(
            np.zeros((states, states)),
            np.zeros((states, 1)),
            np.zeros((states, nodes)),
            np.zeros(states),
            np.zeros(nodes),
        ),
        ~constant[tape.outputs],
        np.array([np.eye(states)] * BASES),
        np.zeros((BASES, 3, states)),
        np.zeros(nodes),
        np.zeros((states, 2)),
        *(*np.zeros((2, states, states)), *np.zeros((3, states))),
    )


@helper(allocates=True, inline=True)
def linearise(tape: Tape, old: Set, step: float, work: LinearWork, new: Set) -> None:
    """Carry the polynomial along the linear part. `near` and `lines` must be those of the set's hull."""
    states, scale, system, terms = tape.variables, work.scale, work.system, old.polynomial.shape[1]
    for state in range(states):
        work.centre.ends[state, 0] = work.centre.ends[state, 1] = old.polynomial[state, 0]
    enclose_slots(tape, work.lines, work.centre, WITHOUT_SIGNALS)
    for slot in tape.rough:
        work.centre.deviation[slot] = 1.0  # which makes the derivative by its signal b_j itself
    enclose_series(tape, work.lines, work.centre, step, work.tangents)
    for of in range(states):
        system.rate[of, 0] = work.tangents.value[of, 1, MID] / scale[of]
        for by in range(states):
            system.slopes[of, by] = work.tangents.gradient[of, 1, MID, by] * (scale[by] / scale[of])

    mid, radius = exponential(system.slopes, system.rate)
    for of in range(states):
        for by in range(states):
            identity, units = 1.0 * (of == by), scale[of] / scale[by]
            work.jacobian[of, by] = identity + mid[of, by] * units
            work.jacobian_radius[of, by] = padded(
                radius[of, by] * units + ROUNDING * abs(work.jacobian[of, by]), 1
            )
    multiply_into(work.jacobian, old.polynomial, terms, new.polynomial)
    for of in range(states):
        new.polynomial[of, 0] = old.polynomial[of, 0] + mid[of, states] * scale[of]
        error = radius[of, states] * scale[of] + ROUNDING * abs(new.polynomial[of, 0])
        for by in range(states):
            lost = work.jacobian_radius[of, by] + roundoff(states) * abs(work.jacobian[of, by])
            error += lost * size(old.polynomial[by][1:], terms - 1)
        work.error[of] = padded(error, states + terms)
        before = around(old.polynomial[of, 0], padded(size(old.polynomial[of][1:], terms - 1), terms))
        after = around(new.polynomial[of, 0], padded(size(new.polynomial[of][1:], terms - 1), terms))
        work.path[of, 0], work.path[of, 1] = least(before[0], after[0]), most(before[1], after[1])


@helper
def node_error(tape: Tape, lines: Lines, slot: int, over: Ranges, centre: Ranges) -> float:
    """A bound on the node's d."""
    if lines.active[slot] or tape.kind[slot] == LINEAR:  # a switch may have become a constant
        return over.deviation[slot]
    # A product has d = (a - a0) (b - b0). A function has d = (a - a0) (w - w0), with its slope w taken
    # between a0 and a, where it lies in the range of its slot, since B holds the centre.
    a, b = tape.first[slot], slot if tape.kind[slot] == RECIPROCAL else signed(tape.second[slot])
    first = magnitude(subtract(ends_of(over.ends, a), ends_of(centre.ends, a)))
    second = magnitude(subtract(ends_of(over.ends, b), ends_of(centre.ends, b)))
    if tape.kind[slot] == RECIPROCAL:
        # For u = 1/a, d is exactly (a - a0) (u0 - u) u0, about half of the general bound.
        second = padded(second * magnitude(ends_of(centre.ends, slot)), 0)
    return padded(first * second, 0)


@helper(inline=True)
def _write_inputs(tape: Tape, old: Set, work: LinearWork) -> None:
    """The b_j times the bounds on the d_j, and as noise whatever the middles of A, c and b_j leave out."""
    states, nodes, gradient, system = tape.variables, len(tape.rough), work.tangents.gradient, work.system
    for j in range(nodes):
        work.node_errors[j] = node_error(tape, work.lines, signed(tape.rough[j]), work.far, work.centre)
    for of in range(states):
        noise = work.tangents.value[of, 1, RADIUS]
        for by in range(states):
            centre = old.polynomial[by, 0]
            noise += gradient[of, 1, RADIUS, by] * magnitude(
                subtract(ends_of(work.far.ends, by), (centre, centre))
            )
        for j in range(nodes):
            push = gradient[of, 1, MID, states + j] * work.node_errors[j]
            system.signals[of, j] = push / work.scale[of]
            noise += gradient[of, 1, RADIUS, states + j] * work.node_errors[j] + ROUNDING * abs(push)
        system.noise[of] = padded(padded(noise, states + 2 * nodes) / work.scale[of], 0)


@helper
def _is_exact(scale: Vector) -> bool:
    """Scaling by powers of 2 only rounds where it underflows, and within these limits TINY covers that."""
    exact = True
    for unit in scale:
        exact &= math.frexp(unit)[0] == 0.5 and 1e-120 < unit < 1e120 and 1e-60 < unit / scale[0] < 1e60
    return exact


@helper(allocates=True, inline=True)
def check_step(
    tape: Tape, channels: Channels, old: Set, work: LinearWork, curve: Curve, new: Set
) -> tuple[int, int, int]:
    """The status, the slot at fault and the basis used. If ENCLOSED, `new` and `curve` hold every run."""
    states, scale, terms, used = tape.variables, work.scale, old.polynomial.shape[1], old.used[0]
    culprit = enclose_slots(tape, work.lines, work.far, KEEP)
    if culprit != NO_SLOT:
        return UNDEFINED_ON_BOX, culprit, 0
    if not _is_exact(scale):
        return UNBOUNDED, NO_SLOT, 0
    _write_inputs(tape, old, work)
    starts = zeros(states, terms - 1 + used)
    for state in range(states):
        for j in range(starts.shape[1]):
            entry = old.generators[state, j] if j < used else old.polynomial[state, 1 + j - used]
            starts[state, j] = entry / scale[state]

    # Within the step, a run is on the chord of the linear part, give or take `beside`, in either basis.
    beside, aside = zeros(1, states)[0], zeros(1, len(channels.mid))[0]
    added, box, best, best_size = zeros(states, states), zeros(1, states)[0], -1, INFINITY
    for basis in range(BASES):
        bounds, slack = compare(work.system, starts, work.axes[basis])
        for i in range(states):
            for row in range(3):
                work.bounds[basis, row, i] = bounds[row, i]
        new_errors, away = _in_states(work, basis, False), _in_states(work, basis, True)
        # z = W^-1 y is W^T y, which those generators hold, plus at most `loose` sum(|y|) in each state.
        loose = padded(slack + roundoff(states), 0)
        rest = padded(size(bounds[ADDED], states) + size(bounds[STRAYED], states), 2 * states) * loose
        if rest < INFINITY:
            _tighten(channels, away, rest, scale, best < 0, beside, aside)
            # Either basis is sound. This takes the one whose errors are smaller a step later.
            lasting = _lasting_size(work, new_errors)
            if best < 0 or lasting < best_size:
                best, best_size, added = basis, lasting, new_errors
                for state in range(states):
                    box[state] = padded(size(bounds[ADDED], states), states) * loose * scale[state]
    if best < 0:
        return UNBOUNDED, NO_SLOT, 0

    for state in range(states):
        # A state whose derivative is a constant gets only the noise.
        work.error[state] += box[state] if work.driven[state] else 2 * work.system.noise[state] * scale[state]
        work.error[state] = padded(work.error[state], 2)
    carry_errors(old, work.jacobian, work.jacobian_radius, work.error, new)
    for state in range(states):
        for axis in range(states):
            new.generators[state, used + states + axis] = added[state, axis] if work.driven[state] else 0.0
    new.used[0] += states
    measure(new)
    measure_channels(channels, new)
    return _write_curve(channels, old, work, new, beside, aside, curve), NO_SLOT, best


@helper(allocates=True)
def _in_states(work: LinearWork, basis: int, with_straying: bool) -> Matrix:
    """The box of bounds along the axes, as generators in the states' own units. Each has two roundings."""
    states = len(work.scale)
    generators = zeros(states, states)
    for axis in range(states):
        length = work.bounds[basis, ADDED, axis] + (work.bounds[basis, STRAYED, axis] if with_straying else 0)
        for state in range(states):
            generators[state, axis] = length * work.axes[basis, axis, state] * work.scale[state]
    return generators


@helper(allocates=True)
def _lasting_size(work: LinearWork, generators: Matrix) -> float:
    states, total = len(generators), 0.0
    later = zeros(states, states)
    multiply_into(work.jacobian, generators, states, later)
    for state in range(states):
        total += size(later[state], states) / work.scale[state] if work.driven[state] else 0.0
    return total


@helper(allocates=True)
def _tighten(
    channels: Channels,
    away: Matrix,
    rest: float,
    scale: Vector,
    is_first: bool,
    beside: Vector,
    aside: Vector,
) -> None:
    """Lower `beside` and `aside` to the radii of `away` plus the box rest*scale, by state and by channel."""
    states = len(away)
    radii, along = zeros(1, states)[0], zeros(len(aside), states)
    multiply_into(channels.mid, away, states, along)
    for state in range(states):
        radii[state] = padded(size(away[state], states) + rest * scale[state], states + 2)
        beside[state] = radii[state] if is_first else least(beside[state], radii[state])
    for channel in range(len(aside)):
        radius = size(along[channel], states) + rest * weighted_size(channels.mid[channel], scale)
        radius = padded(radius + weighted_size(channels.error[channel], radii), 3 * states)
        aside[channel] = radius if is_first else least(aside[channel], radius)


@helper
def _write_curve(
    channels: Channels, old: Set, work: LinearWork, new: Set, beside: Vector, aside: Vector, curve: Curve
) -> int:
    """The chord as a curve of three control points. Returns the status."""
    status = ENCLOSED
    for state in range(len(beside)):
        for m in range(old.polynomial.shape[1]):
            first, last = old.polynomial[state, m], new.polynomial[state, m]
            curve.control[0, state, m], curve.control[2, state, m] = first, last
            curve.control[1, state, m] = 0.5 * first + 0.5 * last
        path, box = ends_of(work.path, state), ends_of(work.far.ends, state)
        curve.bulge[state] = padded(2 * ROUNDING * magnitude(path), 0)  # the middle point's rounding
        needed = work.needed[state] = padded(most(old.spread[state], new.spread[state]) + beside[state], 1)
        if not (is_finite(box) and needed < INFINITY):
            return UNBOUNDED
        if not (box[0] < below(path[0] - needed, ROUNDING) and above(path[1] + needed, ROUNDING) < box[1]):
            status = ESCAPED
    for channel in range(len(channels.mid)):
        curve.before[channel] = padded(old.along[channel] + aside[channel], 0)
        curve.after[channel] = padded(new.along[channel] + aside[channel], 0)
    return status
