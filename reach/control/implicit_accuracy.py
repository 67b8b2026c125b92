"""Stand-ins and trial bounds for an implicit step, and how accurate it was."""

import numpy as np

from reach.arithmetic.ends import FLOOR, LOG, MUL, RECIPROCAL, SQUARE, around, ball, meet
from reach.arithmetic.rounding import TINY
from reach.core.implicit_step import ImplicitStep, Trial
from reach.core.node_models import BENT, LOST, LOST_AT_MIDDLE, STRAIGHT, WHOLE, gap_to_line, new_errors
from reach.core.ranges import Lines, ends_of, slot_range
from reach.core.status import NO_SLOT
from reach.kernels import Indices, Matrix, Vector, kernel, signed
from reach.model.tape import LINEAR, NOISE, POWER, RELU, STEP, Tape

_ROUNDS, _INFLATION, _LEAST_BOUND = 8, 1.1, 1e-3
_NEAR_POLE = 0.25  # below this ratio of its operand's ends, a series converges too slowly
_OF_UNAVOIDABLE, _OF_SPREAD = 1.0, 2e-3  # shares that a step may add
_OF_FAST = 0.05  # how much an error counts that dies away within the next step


def end_balls(check: ImplicitStep) -> Matrix:
    """Each slot's middle and radius at the end of the step that was just checked."""
    last = check.nodes.models.mid[: len(check.tape.kind)].sum(1)
    return np.stack([last[:, 0], abs(last[:, 1:]).sum(1) + check.errors.errors[:, WHOLE]], axis=1)


@kernel
def choose_lines(tape: Tape, slots: Indices, balls: Matrix, ends: Matrix, lines: Lines) -> bool:
    """Lines stand in where no series serves. The caller writes the variables' `ends`. True if one bends."""
    bends = False
    for index in range(len(slots)):
        slot = signed(slots[index])
        kind, a, value = tape.kind[slot], signed(tape.first[slot]), slot_range(tape, slot, ends, True)
        lines.active[slot] = False
        if kind not in (LINEAR, MUL, SQUARE):
            lo, hi = ends_of(ends, a)
            near_pole = min(abs(lo), abs(hi)) <= _NEAR_POLE * max(abs(lo), abs(hi)) or lo * hi <= 0
            wide = near_pole if kind in (POWER, RECIPROCAL, LOG) else hi - lo > 2
            lines.active[slot] = wide or kind in (RELU, STEP, NOISE, FLOOR)
        if lines.active[slot]:
            convex = kind == RELU or (kind == POWER and tape.constant[slot, 0] > 1)
            slope = (value[1] - value[0]) / (ends[a, 1] - ends[a, 0] + TINY) if convex else 0.0
            lines.slope[slot] = 1.0 if kind == RELU and ends[a, 0] >= 0 else slope
            lines.offset[slot], gap = ball(gap_to_line(tape, slot, ends, lines.slope[slot]))
            bends |= gap > 1e-9 * (value[1] - value[0]) + 1e-9 * abs(value[1]) + TINY
        ends[slot, 0], ends[slot, 1] = meet(value, around(balls[slot, 0], balls[slot, 1]))
    return bends


def search_bound(check: ImplicitStep) -> tuple[Vector, Trial]:
    """The last trial bound, which may hold or not."""
    bound = check.fast_start + _LEAST_BOUND
    trial = check.assume(bound)
    for _ in range(_ROUNDS):
        if check.holds(bound, trial) or trial.culprit != NO_SLOT:
            break
        bound = np.maximum(bound, _INFLATION * trial.needed + _LEAST_BOUND)
        trial = check.assume(bound)
    return bound, trial


class Accuracy:
    """A node's error at the step's middle instant stays however short the step is. The rest is avoidable."""

    def __init__(self, check: ImplicitStep) -> None:
        self.check, self.errors = check, new_errors(check.nodes, check.errors.invariant)

    def excess_length(self, bound: Vector, allowed: Vector) -> float:
        """The factor by which the step was too long to be accurate."""
        check, states, change = self.check, self.check.states, self.check.bending
        facts, sizes = check.nodes.facts.copy(), check.nodes.models.sizes[: len(check.tape.kind), 0]
        facts[:, STRAIGHT], facts[:, BENT] = sizes[:, 1:2].sum(1), sizes[:, 2:].sum(1)
        facts[:, LOST] = facts[:, LOST_AT_MIDDLE]
        self.errors.along[:], self.errors.errors[:states] = check.errors.along, check.errors.errors[:states]
        check.bound_nodes(facts, self.errors)
        whole = check.errors.signals[1, states:]
        own = np.fmin(self.errors.signals[1, states:], whole)
        inputs = check.push_sizes @ np.stack([whole - own, own], axis=1)
        inputs[:, 0] += check.defect + check.lasting_along() + change.along * ~check.slow
        inputs[:, 0] += change.along_gain @ (bound + check.beside_middle)
        inputs[:, 0] += change.across_gain @ (bound * check.slow + check.beside_middle)
        inputs[:, 1] += change.across + change.across_gain @ check.fast_start
        lasting = np.clip(check.exponential.diagonal(), _OF_FAST, 1)[:, None]
        avoidable, unavoidable = (abs(check.right) @ (lasting * (check.integral @ inputs))).T
        tolerated = allowed + _OF_UNAVOIDABLE * unavoidable + _OF_SPREAD * check.spread
        return float((avoidable / tolerated).max() ** 0.4)
