"""The data that the kernels share. Records keep their scalars, so that a run can be paused and resumed."""

from typing import Annotated, NamedTuple

import numpy as np

from reach.kernels import Counts, IndexTable, Matrix, Stack, Vector, helper

FINE, PAUSED, TOO_LONG, STUCK, BAD_VALUE, BAD_CONDITION, ACCUMULATES, CHATTERS = range(8)
DEGREE = 7  # of the polynomial that stands for a step
STAGES = 16


def _record(reals: str = "", integers: str = "", flags: str = "", segments: str = "") -> np.dtype:
    """A segment of instructions has the two fields NAME_first and NAME_stop."""
    integers += "".join(f" {key}_first {key}_stop" for key in segments.split())
    kinds = {"f8": reals, "i8": integers, "?": flags}
    return np.dtype([(key, kind) for kind, keys in kinds.items() for key in keys.split()], align=True)


# The memory holds the `moving` states, the other `states`, and then, from the slots named here: the time,
# the rates, the disturbances, the values that are given for a run, and the outputs; for each surface its
# side, its integer, its margin and that margin's slope; for each event its condition and priority.
MODEL = _record(
    integers="slots moving states surfaces transitions events time rates disturbances given outputs "
    "sides integers margins slopes conditions priorities variables",
    flags="forced",  # time drives the rates
    segments="once start field margins slopes conditions outputs",
)

# A surface is where a margin is 0. Its `side` is the sign that the run has, or 0 while it stays on it. A
# crossing is located only to rounding, so the margin there becomes the `offset` that counts as 0. A run that
# has just passed must come back by more than `slack`, its own error. `heading` is the side to which it was
# seen to cross, and `arrival` the margin's slope then. If it `switches`, the rates depend on its side. A run
# `peels` off it if it leaves with a slope of 0. `unmoved` is the margin before a jump.
SURFACE = _record(
    "side offset slack heading arrival unmoved",
    "",
    "switches of_floor touched sliding has_slid has_turned peels",
)

# `values` computes the right-hand sides, and `reset` assigns them. The events come first, then the inputs.
# A condition `holds` while it counts as true. Its `truth` is what was last read of it within this instant.
TRANSITION = _record(
    integers="truth",
    flags="guarded persistent already_true values_from_trigger holds holds_after due",
    segments="values reset",
)
FALSE, ON_EDGE, TRUE = range(3)  # on the edge, it would be true if no comparison were strict

# The present step goes from `time` to `until`, in `length`; `step` is the length that is proposed next.
# `stiffness` is `length` times the fastest rate of decay. `effort` counts equivalent RK4 steps. Its trail
# has so many `marks`, the last at the time `marked`. It `stalls` when it comes back to a surface from which
# it `has_turned`, without having got beyond rounding.
RUN = _record(
    "time until length step goal tolerance error stiffness effort burst_time fault_time "
    "explicit_stiffness fastest factored contraction previous marked",
    "number steps sample stop piece sliding burst burst_jumps logged limits marks stalls strain patience",
    "begun proposed dense at_instant crossed implicit has_jacobian fresh_jacobian has_slid leaves",
)
OUTCOME = _record("time", "status steps logged limits marks", "has_slid")

# A point of a trail has its kind, the surface that is crossed there or -1, and that one's slope. The memory
# follows up to the disturbances, and then the sides and integers. After a jump, the kind is its transition.
HEADER = 3
SAMPLE, ON_THE_WAY, BEFORE_CROSSING, AFTER_CROSSING = range(-4, 0)
SLIDES = 2.0  # in the place of a side


Models = Annotated[np.ndarray, MODEL, 1]
Surfaces = Annotated[np.ndarray, SURFACE, 1]
Transitions = Annotated[np.ndarray, TRANSITION, 1]
Runs = Annotated[np.ndarray, RUN, 1]
Outcomes = Annotated[np.ndarray, OUTCOME, 1]
ComplexVector = Annotated[np.ndarray, "complex128", 1]
ComplexMatrix = Annotated[np.ndarray, "complex128", 2]
ComplexStack = Annotated[np.ndarray, "complex128", 3]
IndexStack = Annotated[np.ndarray, "uint32", 3]

# Rows of `Solver.vectors`. An error counts against a state's size plus FLOOR times its REFERENCE.
NEXT, REFERENCE, PEAK, WEIGHT, RATES, PROBE, VECTORS = range(7)
FLOOR = 1e-3


class Solver(NamedTuple):
    """A model and the working space of one run. `model` and `run` each hold one record.

    A thread has several runs under way, each in a lane. Their arrays are joined along the first axis, and
    `in_lane` takes them apart.
    """

    model: Models
    run: Runs
    surfaces: Surfaces
    transitions: Transitions
    code: IndexTable
    memory: Vector
    bounds: Matrix  # [slot, (lo, hi)]
    saved: Matrix  # the variables where a rate was last undefined, and two spare copies
    path: Matrix  # [power, state]: the step as a polynomial in its share of the length. Row 0 is the state
    vectors: Matrix
    stages: Matrix
    tangents: Matrix
    jacobian: Matrix
    factors: ComplexStack
    patterns: IndexStack
    unknowns: ComplexVector
    sliding: Counts  # the surfaces along which the run slides
    branches: Matrix  # the rates with each of them on its upper side, and with none
    coupling: ComplexMatrix


@helper(inline=True)
def in_lane(solvers: Solver, lane: int) -> Solver:
    """The lanes share the model, and the space that is used only within one call."""
    model, after = solvers.model[0], lane + 1
    dense, sliding = solvers.jacobian.shape[1], solvers.coupling.shape[1]
    return Solver(
        solvers.model,
        solvers.run[lane:after],
        solvers.surfaces[lane * model.surfaces : after * model.surfaces],
        solvers.transitions[lane * model.transitions : after * model.transitions],
        solvers.code,
        solvers.memory[lane * model.slots : after * model.slots],
        solvers.bounds[lane * model.slots : after * model.slots],
        solvers.saved[lane * 3 : after * 3],
        solvers.path[lane * (DEGREE + 1) : after * (DEGREE + 1)],
        solvers.vectors[lane * VECTORS : after * VECTORS],
        solvers.stages,
        solvers.tangents,
        solvers.jacobian[lane * dense : after * dense],
        solvers.factors[lane * 3 : after * 3],
        solvers.patterns[lane * 4 : after * 4],
        solvers.unknowns,
        solvers.sliding[lane * sliding : after * sliding],
        solvers.branches,
        solvers.coupling,
    )


class Lanes(NamedTuple):
    """The runs of one thread side by side: the value of a slot or state in a lane is at i*count + lane."""

    count: int  # type: ignore[assignment]
    waiting: Counts  # the number of the next run to begin, and that of the first that is another thread's
    memory: Vector
    rows: Matrix


class Job(NamedTuple):
    """Runs up to the last of `times`. Where an array has an axis of runs, it is the first."""

    tolerance: float
    longest: float  # step, if time drives the rates
    implicit_cost: float  # of a step, in explicit ones
    most_steps: int
    given: Matrix
    scales: Matrix  # each moving state's size. A negative one is replaced by a guess from the starts
    peaks: Matrix
    stops: Vector  # the times of timed jumps
    stopping: Counts  # their transitions
    pieces: Vector  # the start, and the other times at which a disturbance may change
    levels: Stack  # [run, piece, disturbance]
    times: Vector
    outputs: Stack  # [run, output, time]
    efforts: Matrix  # [run, time]
    limits: Stack  # [run, place, (time, *outputs)]: just before and after each crossing, while they fit
    trail: Stack  # [run, point, column]
    stride: float  # the most RK4 steps between two points of a trail
    outcomes: Outcomes
    log: Vector  # for each jump of an event: its time, its transition and the values that it sets
