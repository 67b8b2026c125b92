"""Take each run of a branch onto a surface, so that it keeps its place in the cell.

Where all runs approach at a nonzero rate, Hénon's field takes each exactly there. Otherwise, or if that is
too inaccurate, they are read from a window of steps in real time.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from fractions import Fraction

from reach.arithmetic.interval import Interval
from reach.control.strides import Progress, Stretch
from reach.core.status import NO_SLOT, Cause
from reach.hybrid.branch import Branch
from reach.hybrid.course import EXPIRY, NO_STOPS, Course, touching, union
from reach.hybrid.guard_channels import Passage, Signs
from reach.hybrid.instant import Stuck
from reach.hybrid.surfaces import ON, STRICT, at_time, flipped, signs_within
from reach.hybrid.window import Window

_SLOWEST, _USUAL = 2.0**-18, 2.0**-5  # strides. Below the first, some runs probably never arrive
_MOST_RECALLED = 24  # crossings
_OUTSIDE = (Cause.STOPPED, Cause.OUT_OF_STEPS)  # causes that no other way round would avoid


def crossings(course: Course, branch: Branch, met: Sequence[int]) -> list[Branch] | None:
    """One fate for each surface that runs may reach first, or None unless all approach each of them."""
    targets, fates = list(met), []
    try:
        for target in targets:
            fate, others = _approach(course, branch, target, course.expiry)
            targets += sorted(others.difference(targets))
            fates += [fate] if fate else []
    except Stuck as stuck:
        if stuck.cause in _OUTSIDE:
            raise
        return None
    return fates


def gathered(course: Course, branch: Branch, time: Fraction) -> list[Branch] | None:
    """The runs all at one time before the expiry, unless some have passed it or may meet a surface first."""
    try:
        if branch.times(course.automaton.time).hi < time:
            fate, _ = _approach(course, branch, EXPIRY, time)
            return [fate] if fate else None
    except Stuck as stuck:
        if stuck.cause in _OUTSIDE:
            raise
    return None


def _approach(
    course: Course, branch: Branch, target: int, time: Fraction | None
) -> tuple[Branch | None, set[int]]:
    """The runs that reach the target first, if any, and the surfaces that they may meet on the way."""
    automaton, mover, field, start = course.automaton, course.mover, course.location.field, branch.signs
    watch = course.watch
    assert start is not None
    if target == EXPIRY and time is not None:
        points = branch.points.assigned(automaton.gap, Interval.of(time), minus=automaton.time)
        field, towards = automaton.sweeping(field), 0
    else:
        assignments, field = automaton.approaching(field, watch.values[target])
        points, towards = mover.jumped(branch.points, assignments), flipped(start[target])
    method, history = mover.method(field, course.watch), branch.history
    signs, so_far, met = start, start, set[int]()
    smooth, rough = min(6 / mover.settings.segments, 1.0), min(16 / mover.settings.rough_segments, 1.0)
    stretch = Stretch(1.0, mover.settings.tolerance, smooth, rough, 1.0, NO_STOPS)
    progress = Progress(0.0, 0.25, 0, 0, 0, 0, NO_SLOT)
    while progress.position < 1:
        course.require_progress(method, progress, _SLOWEST, _USUAL)
        steps = course.steps(method, points, signs, stretch, progress, target != EXPIRY)
        if (
            towards
            and not progress.position
            and steps.passages
            and steps.passages[0].signs[target + 1] != towards
        ):
            # The steps show that the rate is never 0. Time goes forward if it starts towards the target.
            rate = mover.bounds(branch.points, watch.values[target + 1])
            if signs_within(rate) != towards:
                raise Stuck(Cause.UNDECIDED)
        for i, passage in enumerate(steps.passages):
            if not passage.possible:
                return None, met
            so_far, signs = union([so_far, passage.signs]), passage.signs
            # Hénon's field ends on the first zero of a surface, which must then be the one that is met.
            if passage.met is None or any(j >= 0 and so_far[j] not in STRICT for j in passage.met):
                raise Stuck(Cause.UNDECIDED)
            if passage.met and time != course.expiry:
                raise Stuck(Cause.UNDECIDED)
            met.update(passage.met)
            if steps.times.lo[i] > course.chronicle.past_end:
                return replace(branch, history=course.recorded(history, steps, i), is_finished=True), met
        points, progress = steps.points, steps.progress
        history = course.recorded(history, steps, len(steps.ends))
    branch = replace(branch, points=points, history=history)
    return _on_target(course, branch, target, time, signs, passage.met or (), towards, True), met


def within(
    course: Course, branch: Branch, target: int, window: Window, passages: Sequence[Passage]
) -> Branch | None:
    """The runs that reach the target in a window, whose steps have these passages."""
    expiry = course.expiry
    surface = at_time(expiry) if target == EXPIRY and expiry is not None else course.watch.values[target]
    points = window.where_zero(lambda points: course.mover.row(points, surface))
    signs = union([passage.signs for passage in passages])
    met = {i for passage in passages for i in passage.met or ()}
    towards = 0 if target == EXPIRY else flipped(signs[target]) | ON
    return _on_target(
        course, replace(branch, points=points), target, course.expiry, signs, met, towards, False
    )


def _on_target(
    course: Course,
    branch: Branch,
    target: int,
    time: Fraction | None,
    signs: Signs,
    met: Collection[int],
    towards: int,
    is_near: bool,
) -> Branch | None:
    """Those of the runs that are on the target, whose rate has the signs `towards`.

    They may also be on the surfaces `met`, but a tie counts as the fate of the first of them.
    """
    mover, values = course.mover, course.watch.values
    known = list(touching(signs, [i for i in met if i > target]))
    surface = at_time(time) if target == EXPIRY and time is not None else values[target]
    branch = replace(branch, points=mover.on_surface(branch.points, surface, is_near))
    for i in set(met) - {target, EXPIRY}:
        if not signs_within(mover.bounds(branch.points, values[i])) & known[i]:
            return None
    if target == EXPIRY and time is not None:
        return course.arrival_at(branch, tuple(known), time)
    times = branch.times(course.automaton.time)
    known[target], known[target + 1] = ON, known[target + 1] & towards
    if times.lo >= course.expires.hi or not known[target + 1]:
        return None
    recent = (*branch.crossings[1 - _MOST_RECALLED :], float(times.lo + times.hi) / 2)
    return course.arrival(replace(branch, time=None, crossings=recent), tuple(known))
