"""The length of the next step, as a share of the stretch between two jumps.

Strides are multiples of 2^-52, so positions add up exactly. They have four significant bits, so a
certificate can list them cheaply.
"""

import math
from typing import NamedTuple

from reach.arithmetic.rounding import INFINITY
from reach.core.status import ENCLOSED, ESCAPED, UNDEFINED_ON_SET
from reach.kernels import Vector, helper

SHORTEST = 2.0**-48
FORCED = 2.0**-32  # a valid step this short is kept however inaccurate: a singular start has no better one
FLOOR = 2.0**-420  # of any size that is compared with errors, well above their pads
_RETRIES = 3  # of a listed step with a wider trial box, before it is divided


class Stretch(NamedTuple):
    length: float  # of the time between the jumps, rounded to nearest
    tolerance: float
    longest: float
    longest_rough: float  # while a disturbance or a kink acts
    pause: float  # the position from which no further step is begun
    stops: Vector  # if there are any, steps end at these positions, whatever their accuracy


class Progress(NamedTuple):
    position: float
    stride: float
    steps: int
    attempts: int
    refusals: int  # in a row
    stop: int  # the next of the listed stops
    culprit: int


@helper
def propose_stride(stretch: Stretch, progress: Progress, rough: bool) -> float:
    if len(stretch.stops):
        left, wanted = stretch.stops[progress.stop] - progress.position, progress.stride
    else:
        left = 1 - progress.position
        wanted = min(progress.stride, stretch.longest_rough if rough else stretch.longest)
    if left <= wanted:
        return left
    mantissa, exponent = math.frexp(max(min(wanted, 0.5 * left), SHORTEST))
    return min(math.ldexp(float(int(16 * mantissa)), exponent - 4), left)


@helper
def is_accurate(stretch: Stretch, stride: float, excess: float) -> bool:
    """`excess` is the factor by which the step was too long."""
    return excess <= 1 or stride <= FORCED or len(stretch.stops) > 0


@helper
def plan_next(
    stretch: Stretch, progress: Progress, stride: float, status: int, excess: float, kept: bool
) -> tuple[float, int]:
    """The stride to try after this attempt, and the listed stop to aim for."""
    position, stop = progress.position + (stride if kept else 0.0), progress.stop
    measured = status in (ENCLOSED, ESCAPED) and excess < INFINITY
    if len(stretch.stops):
        arrived = position == stretch.stops[stop]
        stop = min(stop + arrived, len(stretch.stops) - 1)
        again = status == ESCAPED and progress.refusals < _RETRIES
        following = 1.0 if arrived else 2 * stride if kept else stride if again else 0.5 * stride
    elif measured:
        following = max(stride * max(0.2, 0.92 / max(excess, 0.46)), min(2 * stride, FORCED))
        # Rounding down to four bits must not keep a stride from growing.
        following = following * 1.05 if kept else min(following, 0.8 * stride)
    else:
        following = stride if kept else 0.4 * stride
    return 0.0 if status == UNDEFINED_ON_SET else following, stop
