"""Propose, check and keep linearised steps."""

from reach.control.linear_accuracy import excess_length, guess_avoidable, propose_axes, propose_scale
from reach.control.strides import Progress, Stretch, is_accurate, propose_stride
from reach.control.trial_boxes import Hints, note_influence, propose_box, remember_margin
from reach.core.linear_step import LinearWork, check_step, linearise
from reach.core.monomials import Basis
from reach.core.ranges import CHOOSE, KEEP, enclose_slots
from reach.core.recording import Curve, record
from reach.core.sets import Channels, Set, measure, measure_channels, write_hull
from reach.core.status import ENCLOSED, ESCAPED, NO_SLOT, UNBOUNDED, UNDEFINED_ON_SET, is_exact_step
from reach.integration.progress import after_attempt, is_unfinished
from reach.kernels import Stacks, Vector, kernel
from reach.model.tape import Tape


@kernel(allocates=True)
def advance(
    tape: Tape,
    basis: Basis,
    channels: Channels,
    stretch: Stretch,
    progress: Progress,
    old: Set,
    new: Set,
    work: LinearWork,
    curve: Curve,
    hints: Hints,
    ends: Vector,
    segments: Stacks,
) -> Progress:
    """As `taylor_loop.advance`."""
    measure(old)
    measure_channels(channels, old)
    while is_unfinished(stretch, progress, len(ends)):
        write_hull(basis, old, work.near.ends)
        culprit, rough = enclose_slots(tape, work.lines, work.near, CHOOSE), False
        for slot in tape.rough:
            rough |= work.near.deviation[slot] > 0
        stride = propose_stride(stretch, progress, rough)
        step, excess, used = stride * stretch.length, 0.0, 0
        status = UNDEFINED_ON_SET if culprit != NO_SLOT else UNBOUNDED
        if culprit == NO_SLOT and is_exact_step(progress.position, stride, step):
            propose_scale(work, hints)
            linearise(tape, old, step, work, new)
            propose_box(work.path, old, work.error, stretch.tolerance, hints, work.far.ends)
            propose_axes(work.system.slopes, work.axes[1])
            enclose_slots(tape, work.lines, work.far, KEEP)
            guess_avoidable(tape, work)
            status, culprit, used = check_step(tape, channels, old, work, curve, new)
        measured = status in (ENCLOSED, ESCAPED)
        if measured and not len(stretch.stops):
            excess = excess_length(stretch.tolerance, work, used, hints)
        remember_margin(work.needed, old, 0.5, measured and is_accurate(stretch, stride, excess / 1.5), hints)
        kept = status == ENCLOSED and is_accurate(stretch, stride, excess)
        if kept:
            record(basis, channels, curve, segments[progress.steps])
            ends[progress.steps] = progress.position + stride
            note_influence(new.polynomial, step, hints)
            old, new = new, old
        progress = after_attempt(stretch, progress, stride, status, culprit, excess, kept)
    return progress
