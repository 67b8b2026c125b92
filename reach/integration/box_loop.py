"""Propose, check and keep the steps of a box."""

from reach.control.box_accuracy import BoxHints, propose_box, review_step
from reach.control.strides import Progress, Stretch, is_accurate, propose_stride
from reach.core.box_step import BoxWork, Faces, check_step, record_box
from reach.core.sets import Channels
from reach.core.status import ENCLOSED, ESCAPED, NO_SLOT, UNBOUNDED, is_exact_step
from reach.integration.progress import after_attempt, is_unfinished
from reach.kernels import Matrix, Stacks, Vector, kernel


@kernel
def advance(
    faces: Faces,
    channels: Channels,
    stretch: Stretch,
    progress: Progress,
    old: Matrix,
    new: Matrix,
    work: BoxWork,
    hints: BoxHints,
    ends: Vector,
    segments: Stacks,
) -> Progress:
    """As `taylor_loop.advance`. The segment after the last step's is the box itself."""
    while is_unfinished(stretch, progress, len(ends)):
        stride = propose_stride(stretch, progress, False)
        step, status, culprit = stride * stretch.length, UNBOUNDED, NO_SLOT
        if is_exact_step(progress.position, stride, step):
            propose_box(old, step, hints, work.trial)
            status, culprit = check_step(faces, old, step, work, new)
        excess = review_step(old, new, stretch, stride, status in (ENCLOSED, ESCAPED), hints)
        kept = status == ENCLOSED and is_accurate(stretch, stride, excess)
        if kept:
            record_box(channels, old, new, segments[progress.steps])
            ends[progress.steps] = progress.position + stride
            old, new = new, old
        progress = after_attempt(stretch, progress, stride, status, culprit, excess, kept)
    record_box(channels, old, old, segments[progress.steps])
    return progress
