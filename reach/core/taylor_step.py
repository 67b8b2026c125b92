"""The check of one Taylor step of a set P(e) + G h.

Let T(x, s) be the Taylor polynomial of the flow over a step, 0 <= s <= 1. While a run stays in a box B,

    x(s) = T(P(e), s) + DT(hull, s) G h + remainder(B) s^(order + 1) + z(s),

by the mean value theorem and Lagrange's remainder, where z is what the stand-ins' signals add. If that lies
strictly inside B, no run can leave B first, so every run exists over the step and is enclosed (Nedialkov,
Jackson and Corliss, Validated solutions of initial value problems for ODEs, 1999).
The run from the same start without signals is one of them, so it stays in B, as the remainder needs.

`expand` comes first. The caller then writes any box B into `far`, and `check_step` gives the status.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from reach.arithmetic.ends import around, is_finite
from reach.arithmetic.rounding import INFINITY, ROUNDING, above, below, least, most, padded, roundoff
from reach.core.gradients import MID, RADIUS, Balls, enclose_series, new_balls, size_of
from reach.core.monomials import Basis, quick_ball
from reach.core.polynomials import Models, expand_in_time, new_models, set_variables
from reach.core.ranges import KEEP, Lines, Ranges, enclose_slots, ends_of, new_lines, new_ranges
from reach.core.recording import Curve
from reach.core.sets import Set, carry_errors, measure
from reach.core.status import ENCLOSED, ESCAPED, NO_SLOT, UNBOUNDED, UNDEFINED_ON_BOX
from reach.kernels import Counts, Matrix, Vector, helper
from reach.model.tape import Tape

_DRIFT_ROUNDS = 8


class TaylorWork(NamedTuple):
    lines: Lines
    near: Ranges  # over the hull of the set
    far: Ranges  # over the box B
    models: Models  # T(P(e), s)
    slopes: Balls  # DT over the hull
    lagrange: Balls  # one more term, over B
    signals: Balls  # the first term over B, by each state and signal
    bernstein: Matrix  # [control point, k]: the weight of s^k
    path: Matrix  # [state, (lo, hi)]: around T(P(e), s) for all e and s
    jacobian: Matrix
    jacobian_radius: Matrix
    error: Vector  # of the last control point
    drift: Vector  # of z beyond the integral of its signals
    speed: Vector  # a bound on z
    needed: Vector  # how far runs may be from `path`


@cache
def _bernstein(order: int) -> Matrix:
    ks = range(order + 1)
    return np.array([[math.comb(j, k) / math.comb(order, k) for k in ks] for j in ks])


def new_taylor_work(tape: Tape, basis: Basis, order: int) -> TaylorWork:
    states = tape.variables
    return TaylorWork(
        new_lines(tape),
        new_ranges(tape),
        new_ranges(tape),
        new_models(tape, basis, order),
        new_balls(tape, order, states),
        new_balls(tape, order + 1, 0),
        new_balls(tape, 1, states + len(tape.rough) if len(tape.rough) else 0),
        _bernstein(order),
        np.zeros((states, 2)),
        *np.zeros((2, states, states)),
        *np.zeros((4, states)),
    )


@helper(inline=True)
def expand(
    tape: Tape, basis: Basis, old: Set, step: float, degrees: Counts, work: TaylorWork, curve: Curve
) -> None:
    """Write T(P(e), s) as a Bernstein curve. `near` and `lines` must be those of the set's hull."""
    models, control, order = work.models, curve.control, len(degrees)
    set_variables(basis, models, old.polynomial)
    expand_in_time(tape, basis, work.lines, work.near, models, step, degrees)
    for state in range(tape.variables):
        lo, hi, radius, change = INFINITY, -INFINITY, 0.0, 0.0
        for point in range(order + 1):
            row = control[point, state]
            for m in range(len(row)):
                row[m] = 0.0
            # The small terms are summed first, so that P meets one rounding.
            for k in range(point, -1, -1):
                weight = work.bernstein[point, k]
                for m in range(len(row)):
                    row[m] += weight * models.mid[state, k, m]
            mid, size = quick_ball(basis.even, row)
            ends = around(mid, size)
            lo, hi = least(lo, ends[0]), most(hi, ends[1])
            if point:
                radius, change = radius + models.radius[state, point], change + models.norm[state, point]
        rounding = 2.0**-52 * models.norm[state, 0] + roundoff(order + 2) * change
        work.path[state, 0], work.path[state, 1] = lo, hi
        work.error[state] = padded(radius + rounding, len(basis.even) + order)
        # An inner control point has at least 1/order of the bulge.
        curve.bulge[state] = padded(order * rounding, len(basis.even) + order)


@helper(inline=True)
def check_step(
    tape: Tape, old: Set, step: float, work: TaylorWork, curve: Curve, new: Set
) -> tuple[int, int]:
    """The status, and the slot at fault. If it is ENCLOSED, `new` and `curve` hold every run."""
    states, order = tape.variables, len(work.bernstein) - 1
    culprit = enclose_slots(tape, work.lines, work.far, KEEP)
    if culprit != NO_SLOT:
        return UNDEFINED_ON_BOX, culprit
    enclose_series(tape, work.lines, work.near, step, work.slopes)
    enclose_series(tape, work.lines, work.far, step, work.lagrange)
    _sum_jacobian(work.slopes, old.spread, work.jacobian, work.jacobian_radius, curve.bulge)
    disturbed = False
    for slot in tape.rough:
        disturbed |= work.far.deviation[slot] != 0
    if disturbed:
        enclose_series(tape, work.lines, work.far, step, work.signals)
        if not _bound_drift(work.signals, work.speed, work.drift):
            return UNBOUNDED, NO_SLOT
    for state in range(states):
        work.drift[state] = work.drift[state] if disturbed else 0.0
        work.error[state] += size_of(work.lagrange.value, state, order + 1) + work.drift[state]
        work.error[state] = padded(work.error[state], 3)
        for m in range(new.polynomial.shape[1]):
            new.polynomial[state, m] = curve.control[order, state, m]
    carry_errors(old, work.jacobian, work.jacobian_radius, work.error, new)
    if disturbed:
        add_signals(tape, work.far, work.signals, new)
    measure(new)

    # The zonotope moves along a chord, give or take s (1 - s) bulge <= bulge/4.
    status = ENCLOSED
    for state in range(states):
        needed = padded(most(old.spread[state], new.spread[state]) + 0.25 * curve.bulge[state], 1)
        path, box = ends_of(work.path, state), ends_of(work.far.ends, state)
        work.needed[state] = needed
        if not (is_finite(box) and needed < INFINITY):
            return UNBOUNDED, NO_SLOT
        if not (box[0] < below(path[0] - needed, ROUNDING) and above(path[1] + needed, ROUNDING) < box[1]):
            status = ESCAPED
    return status, NO_SLOT


@helper
def _sum_jacobian(slopes: Balls, spread: Vector, jacobian: Matrix, radius: Matrix, bulge: Vector) -> None:
    """DT at s = 1, and how far DT(s) G h strays from its chord: 0 <= s - s^k <= (k - 1) s (1 - s)."""
    gradient, states, order = slopes.gradient, len(spread), slopes.gradient.shape[1] - 1
    for of in range(states):
        strays = bulge[of]
        for by in range(states):
            total = error = size = bend = 0.0
            for k in range(order, 0, -1):
                mid, r = gradient[of, k, MID, by], gradient[of, k, RADIUS, by]
                total, error, size = total + mid, error + r, size + abs(mid)
                bend += (k - 1) * (abs(mid) + r)
            identity = 1.0 * (of == by)
            jacobian[of, by] = identity + total
            radius[of, by] = padded(error + roundoff(order) * (size + identity), order)
            strays += bend * spread[by]
        bulge[of] = padded(strays, states + order + 2)


@helper
def _bound_drift(signals: Balls, speed: Vector, drift: Vector) -> bool:
    """Bound z, where z' = A z + b d, apart from the integral of b d. Says whether the bound holds.

    If speed > |b| + |A| speed/2, then |z(s)| <= s speed, and A z adds at most s |A| speed/2.
    """
    gradient, states = signals.gradient, len(speed)
    for state in range(states):
        drift[state] = 0.0
    holds = False
    for round_ in range(_DRIFT_ROUNDS + states):
        holds = True
        for of in range(states):
            push = 0.0
            for by in range(states, gradient.shape[3]):
                push += abs(gradient[of, 1, MID, by]) + gradient[of, 1, RADIUS, by]
            least_speed = padded(push + drift[of], gradient.shape[3])
            holds &= round_ > 0 and least_speed < speed[of]
            if round_ == 0 or not least_speed < speed[of]:
                speed[of] = 1.05 * least_speed
        if holds:
            break
        for of in range(states):
            total = 0.0
            for by in range(states):
                total += (abs(gradient[of, 1, MID, by]) + gradient[of, 1, RADIUS, by]) * speed[by]
            drift[of] = padded(0.5 * total, states + 1)
    return holds


@helper
def add_signals(tape: Tape, ranges: Ranges, signals: Balls, new: Set) -> None:
    """After `carry_errors`: the mean of b d is in the new generator mid(b), plus the box radius(b)."""
    states, gradient = tape.variables, signals.gradient
    box = new.used[0] - states
    for signal in range(len(tape.rough)):
        if ranges.deviation[tape.rough[signal]] != 0:
            for state in range(states):
                new.generators[state, new.used[0]] = gradient[state, 1, MID, states + signal]
                widened = new.generators[state, box + state] + gradient[state, 1, RADIUS, states + signal]
                new.generators[state, box + state] = padded(widened, 0)
            new.used[0] += 1
