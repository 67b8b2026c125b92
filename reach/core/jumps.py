"""The image of a set P(e) + G h under a map F: F(P(e)) + DF(hull) G h + b d, by the mean value theorem.

The map is taken as the first Taylor term of the flow x' = F(x), over a step of length 1.
"""

from typing import NamedTuple

import numpy as np

from reach.core.gradients import MID, RADIUS, Balls, enclose_series, new_balls
from reach.core.monomials import Basis
from reach.core.polynomials import Models, expand_in_time, new_models, set_variables
from reach.core.ranges import CHOOSE, Lines, Ranges, enclose_slots, new_lines, new_ranges
from reach.core.sets import Set, carry_errors, measure, write_hull
from reach.core.taylor_step import add_signals
from reach.kernels import Counts, Matrix, Vector, helper
from reach.model.tape import Tape


class JumpWork(NamedTuple):
    lines: Lines
    ranges: Ranges
    models: Models
    slopes: Balls
    degrees: Counts
    jacobian: Matrix
    jacobian_radius: Matrix
    error: Vector


def new_jump_work(tape: Tape, basis: Basis) -> JumpWork:
    states = tape.variables
    models, slopes = new_models(tape, basis, 1), new_balls(tape, 1, states + len(tape.rough))
    (jacobian, radius), degrees = np.zeros((2, states, states)), np.array([basis.degree])
    return JumpWork(
        new_lines(tape), new_ranges(tape), models, slopes, degrees, jacobian, radius, np.zeros(states)
    )


@helper(inline=True)
def map_set(tape: Tape, basis: Basis, old: Set, work: JumpWork, new: Set) -> int:
    """Returns the first slot that may be undefined, if any. `new` needs room for each state and signal."""
    measure(old)
    write_hull(basis, old, work.ranges.ends)
    culprit = enclose_slots(tape, work.lines, work.ranges, CHOOSE)
    set_variables(basis, work.models, old.polynomial)
    expand_in_time(tape, basis, work.lines, work.ranges, work.models, 1.0, work.degrees)
    enclose_series(tape, work.lines, work.ranges, 1.0, work.slopes)
    for of in range(tape.variables):
        work.error[of] = work.models.radius[of, 1]
        for m in range(len(basis.even)):
            new.polynomial[of, m] = work.models.mid[of, 1, m]
        for by in range(tape.variables):
            work.jacobian[of, by] = work.slopes.gradient[of, 1, MID, by]
            work.jacobian_radius[of, by] = work.slopes.gradient[of, 1, RADIUS, by]
    carry_errors(old, work.jacobian, work.jacobian_radius, work.error, new)
    add_signals(tape, work.ranges, work.slopes, new)
    measure(new)
    return culprit
