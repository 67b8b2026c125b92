"""Trusted: the position in a stretch and the count of its steps, which `reach.control` cannot change."""

from reach.control.strides import SHORTEST, Progress, Stretch, plan_next
from reach.core.status import NO_SLOT
from reach.kernels import helper


@helper(inline=True)
def is_unfinished(stretch: Stretch, progress: Progress, room: int) -> bool:
    within = progress.steps < room and progress.attempts < 8 * room
    return within and progress.position < stretch.pause and progress.stride >= SHORTEST


@helper
def after_attempt(
    stretch: Stretch, progress: Progress, stride: float, status: int, culprit: int, excess: float, kept: bool
) -> Progress:
    following, stop = plan_next(stretch, progress, stride, status, excess, kept)
    position, steps, attempts = progress.position, progress.steps, progress.attempts + 1
    if kept:
        return Progress(position + stride, following, steps + 1, attempts, 0, stop, NO_SLOT)
    return Progress(position, following, steps, attempts, progress.refusals + 1, stop, culprit)
