"""What a check of one step says, and why an enclosure ends early."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from reach.kernels import helper

# A step is ENCLOSED, or its runs may leave the trial box, or some bound is not finite. An expression may be
# undefined on the trial box, where a shorter step can help, or on the set itself, where none can.
ENCLOSED, ESCAPED, UNBOUNDED, UNDEFINED_ON_BOX, UNDEFINED_ON_SET = range(5)
NO_SLOT = -1
SHORTEST_TIME = 2.0**-900  # of a step. Below it, step/order could lose its relative accuracy

TICKS = 2**52  # in the stretch of time between two jumps


@helper(rounding="strict")
def is_exact_step(position: float, stride: float, step: float) -> bool:
    """True if the step ends on a tick of its stretch, and its length in time is a normal float."""
    return 0 < stride <= 1 - position and stride * TICKS == np.floor(stride * TICKS) and step >= SHORTEST_TIME


class Cause(Enum):
    BLEW_UP = auto()
    UNDEFINED = auto()
    TOO_SHORT = auto()  # a stretch of time that floats cannot resolve
    DRIFTED = auto()  # the runs' own clocks
    ACCUMULATED = auto()  # jumps
    UNDECIDED = auto()  # to which side of a surface runs go
    BRANCHED = auto()  # into too many fates
    OUT_OF_STEPS = auto()
    STOPPED = auto()  # by the time limit or the user
    NOT_NEEDED = auto()


_SENTENCES = {
    Cause.BLEW_UP: "near t = {time:.6g}, the enclosure of {subject} blew up",
    Cause.UNDEFINED: "near t = {time:.6g}, {subject} may be undefined or unbounded",
    Cause.TOO_SHORT: "at t = {time:.6g}, the time to the next jump, switch or end is too short for floats",
    Cause.DRIFTED: "near t = {time:.6g}, the runs drifted too far apart in time",
    Cause.ACCUMULATED: "near t = {time:.6g}, the jumps accumulate",
    Cause.UNDECIDED: "near t = {time:.6g}, it stays open on which side of 0 runs have {subject}",
    Cause.BRANCHED: "near t = {time:.6g}, the runs may switch in too many different ways",
    Cause.OUT_OF_STEPS: "the steps ran out at t = {time:.6g}, after {subject}",
    Cause.STOPPED: "{subject} at t = {time:.6g}",
    Cause.NOT_NEEDED: "the rest, from t = {time:.6g}, was not needed",
}


@dataclass(frozen=True)
class Failure:
    """Code branches on `cause`. The rest is for people."""

    cause: Cause
    time: float
    subject: str = ""

    def __str__(self) -> str:
        return _SENTENCES[self.cause].format(time=self.time, subject=self.subject)
