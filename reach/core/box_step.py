"""The check of one step of a box, by differential inequalities (Scott and Barton, Bounds on the reachable
sets of nonlinear control systems, 2013).

While a run stays in a box B, x_i' >= F + D (x_i - l_i), where F bounds f_i on the face x_i = l_i of B and D
is the worse end of df_i/dx_i over B. That comparison equation is Lipschitz, so x_i stays above its solution
l_i + F h (exp(D h) - 1)/(D h), however stiff it is. The upper side is alike. If both stay strictly inside B,
no run can leave B first. It needs f_i to be continuous in x_i on B.

A steep place elsewhere in B would hold a side still. So if f_i >= G > 0 wherever x_i <= S in B, the side also
ends above min(S, l_i + G h).
"""

import math
from typing import NamedTuple

import numpy as np

from reach.arithmetic.ends import FLOOR, Ends, around, ball, is_finite, magnitude, meet
from reach.arithmetic.rounding import INFINITY, NAN, ROUNDING, TINY, below, least, most
from reach.core.ranges import ends_of, slot_range
from reach.core.sets import Channels
from reach.core.status import ENCLOSED, ESCAPED, NO_SLOT, UNBOUNDED, UNDEFINED_ON_BOX
from reach.core.tube import CENTRE, HI, LO, RADIUS
from reach.kernels import Indices, Matrix, Stack, helper, signed
from reach.model.tape import LINEAR, NOISE, STEP, Tape

_STEEP = 0.01  # a slope times a step, from which the second bound is worth its cost


class Faces(NamedTuple):
    """The tape has each f_i, then each df_i/dx_i. `slots` has those between x_i and f_i from `starts[i]`."""

    tape: Tape
    starts: Indices
    slots: Indices
    invariant: Matrix  # [state, (lo, hi)]: no run ever leaves it


class BoxWork(NamedTuple):
    trial: Matrix  # the box B, which the caller writes
    whole: Matrix  # the range of each slot over B
    face: Matrix  # the same over one face


def faces_of(tape: Tape, invariant: Matrix) -> Faces:
    kind, first, second, terms = (x.tolist() for x in (tape.kind, tape.first, tape.second, tape.term_slot))
    inputs: list[list[int]] = [[] for _ in range(tape.variables)]
    reads = [1 << state for state in range(tape.variables)]
    for slot in range(tape.variables, len(kind)):
        own = terms[first[slot] : second[slot]] if kind[slot] == LINEAR else [first[slot], second[slot]]
        inputs.append([] if kind[slot] == NOISE else own)
        reads.append(0)
        for source in inputs[slot]:
            reads[slot] |= reads[source]
    starts, slots = [0], []
    for state in range(tape.variables):
        found, stack = set(), [int(tape.outputs[state])]
        while stack:
            if (slot := stack.pop()) not in found and slot >= tape.variables and reads[slot] >> state & 1:
                found.add(slot)
                stack += inputs[slot]
        slots += sorted(found)
        starts.append(len(slots))
    return Faces(tape, np.array(starts, np.uint32), np.array(slots, np.uint32), invariant)


def new_box_work(tape: Tape) -> BoxWork:
    return BoxWork(np.zeros((tape.variables, 2)), *np.zeros((2, len(tape.kind), 2)))


@helper(rounding="strict")
def _lowest(start: float, rate: float, slope: Ends, step: float) -> float:
    """Bound from below the end of y' = rate + slope (y - start)."""
    z = (slope[0] if rate > 0 else slope[1]) * step
    # An overflow of z would lose the whole change, and one of rate*step would stay whatever the growth.
    if not (-1e300 < z < 700 and abs(rate * step) < INFINITY):
        return NAN
    # Either form is good to 2^-34.
    growth = 1 + z * (0.5 + z / 6) if abs(z) < 1e-3 else (math.exp(z) - 1) / z
    return below(start + (below(rate * step * growth, 2.0**-30) - TINY * growth), ROUNDING)


@helper(inline=True)
def check_step(faces: Faces, old: Matrix, step: float, work: BoxWork, new: Matrix) -> tuple[int, int]:
    """The status, and the slot at fault. If it is ENCLOSED, runs stay between `old` and `new`."""
    tape, whole, face, status = faces.tape, work.whole, work.face, ENCLOSED
    for slot in range(len(tape.kind)):
        if slot < tape.variables:
            value = meet(ends_of(work.trial, slot), ends_of(faces.invariant, slot))
        else:
            value = slot_range(tape, slot, whole, True)
        if tape.needed[slot] and not is_finite(value):
            return UNDEFINED_ON_BOX, slot
        whole[slot, 0], whole[slot, 1] = face[slot, 0], face[slot, 1] = value
    for state in range(tape.variables):
        rate, slope = tape.outputs[state], ends_of(whole, tape.outputs[tape.variables + state])
        for side in range(2):
            face[state, 0] = face[state, 1] = old[state, side]
            for i in range(faces.starts[state], faces.starts[state + 1]):
                slot = signed(faces.slots[i])
                face[slot, 0], face[slot, 1] = slot_range(tape, slot, face, True)
            sign = 1 - 2 * side
            new[state, side] = sign * _lowest(sign * old[state, side], sign * face[rate, side], slope, step)
            if sign * face[rate, side] > 0 and slope[0] * step < -_STEEP:
                edge = old[state, side] + face[rate, side] * step
                face[state, side], face[state, 1 - side] = whole[state, side], edge
                for i in range(faces.starts[state], faces.starts[state + 1]):
                    slot = signed(faces.slots[i])
                    face[slot, 0], face[slot, 1] = slot_range(tape, slot, face, True)
                inward = least(
                    sign * edge, _lowest(sign * old[state, side], sign * face[rate, side], (0.0, 0.0), step)
                )
                if (
                    face[state, 0] <= face[state, 1]
                    and sign * face[rate, side] > 0
                    and inward > sign * new[state, side]
                ):
                    new[state, side] = sign * inward
        face[state, 0], face[state, 1] = ends_of(whole, state)
        for i in range(faces.starts[state], faces.starts[state + 1]):
            slot = signed(faces.slots[i])
            face[slot, 0], face[slot, 1] = ends_of(whole, slot)
            if tape.kind[slot] in (STEP, FLOOR) and whole[slot, 0] != whole[slot, 1]:
                return UNBOUNDED, NO_SLOT  # no slope accounts for a jump
        lo, hi = new[state, 0], new[state, 1] = meet(ends_of(new, state), ends_of(faces.invariant, state))
        if not (is_finite((lo, hi)) and is_finite(slope) and is_finite(ends_of(whole, rate))):
            return UNBOUNDED, NO_SLOT
        first, last = ends_of(work.trial, state)
        if not (first < least(lo, old[state, 0]) and most(hi, old[state, 1]) < last):
            status = ESCAPED
    return status, NO_SLOT


@helper
def record_box(channels: Channels, old: Matrix, new: Matrix, segment: Stack) -> None:
    """Write one segment of a tube, around both boxes."""
    for channel in range(len(channels.mid)):
        lo = hi = slack = 0.0
        for state in range(len(old)):
            weight, error = channels.mid[channel, state], channels.error[channel, state]
            if error != 0:
                ends = least(old[state, 0], new[state, 0]), most(old[state, 1], new[state, 1])
                lo += weight * (ends[0] if weight > 0 else ends[1])
                hi += weight * (ends[1] if weight > 0 else ends[0])
                slack += 2 * error * magnitude(ends)
        entry = segment[0, channel]
        entry[LO], entry[HI] = around(lo, slack + TINY)[0], around(hi, slack + TINY)[1]
        entry[CENTRE], entry[RADIUS] = ball((entry[LO], entry[HI]))
