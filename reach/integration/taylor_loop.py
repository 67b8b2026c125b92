"""Propose, check and keep Taylor steps."""

from reach.control.strides import Progress, Stretch, is_accurate, propose_stride
from reach.control.taylor_accuracy import adapt_degrees, excess_length
from reach.control.trial_boxes import Hints, note_influence, propose_box, remember_margin
from reach.core.jumps import JumpWork, map_set
from reach.core.monomials import Basis
from reach.core.ranges import CHOOSE, enclose_slots
from reach.core.recording import Curve, record
from reach.core.sets import Channels, Set, measure, measure_channels, write_hull
from reach.core.status import ENCLOSED, ESCAPED, NO_SLOT, UNBOUNDED, UNDEFINED_ON_SET, is_exact_step
from reach.core.taylor_step import TaylorWork, check_step, expand
from reach.integration.progress import after_attempt, is_unfinished
from reach.kernels import Stack, Stacks, Vector, kernel
from reach.model.tape import Tape


@kernel
def advance(
    tape: Tape,
    basis: Basis,
    channels: Channels,
    stretch: Stretch,
    progress: Progress,
    old: Set,
    new: Set,
    work: TaylorWork,
    curve: Curve,
    hints: Hints,
    ends: Vector,
    segments: Stacks,
) -> Progress:
    """Take steps while there is room for their `ends` and `segments`. Each swaps the two sets' roles."""
    measure(old)
    measure_channels(channels, old)
    while is_unfinished(stretch, progress, len(ends)):
        write_hull(basis, old, work.near.ends)
        culprit, rough = enclose_slots(tape, work.lines, work.near, CHOOSE), False
        for slot in tape.rough:
            rough |= work.near.deviation[slot] > 0
        stride = propose_stride(stretch, progress, rough)
        step, excess = stride * stretch.length, 0.0
        status = UNDEFINED_ON_SET if culprit != NO_SLOT else UNBOUNDED
        if culprit == NO_SLOT and is_exact_step(progress.position, stride, step):
            expand(tape, basis, old, step, hints.degrees, work, curve)
            propose_box(work.path, old, work.error, stretch.tolerance, hints, work.far.ends)
            status, culprit = check_step(tape, old, step, work, curve, new)
        measured = status in (ENCLOSED, ESCAPED)
        if measured and not len(stretch.stops):
            excess = excess_length(tape, old, stretch.tolerance, work, hints)
            adapt_degrees(work, progress.attempts + 1, hints)
        remember_margin(work.needed, old, 1.5, measured and is_accurate(stretch, stride, excess / 1.5), hints)
        kept = status == ENCLOSED and is_accurate(stretch, stride, excess)
        if kept:
            measure_channels(channels, new)
            for channel in range(len(new.along)):
                curve.before[channel], curve.after[channel] = old.along[channel], new.along[channel]
            record(basis, channels, curve, segments[progress.steps])
            ends[progress.steps] = progress.position + stride
            note_influence(new.polynomial, step, hints)
            old, new = new, old
        progress = after_attempt(stretch, progress, stride, status, culprit, excess, kept)
    return progress


@kernel
def jump(tape: Tape, basis: Basis, old: Set, work: JumpWork, new: Set) -> int:
    return map_set(tape, basis, old, work, new)


@kernel
def record_instant(basis: Basis, channels: Channels, points: Set, curve: Curve, segment: Stack) -> None:
    measure(points)
    measure_channels(channels, points)
    for channel in range(len(points.along)):
        curve.before[channel] = curve.after[channel] = points.along[channel]
    for state in range(len(points.spread)):
        curve.bulge[state] = 0.0
        for point in range(len(curve.control)):
            for m in range(len(basis.even)):
                curve.control[point, state, m] = points.polynomial[state, m]
    record(basis, channels, curve, segment)
