"""Why a claim is undecided, what sampling makes of it, and only such advice as can help."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reach.core.status import Cause, Failure
from reach.deadline import Deadline
from reach.model.ensemble import Run
from reach.search import strategy
from reach.simulation.adaptive.layout import FINE, TOO_LONG
from reach.simulation.grid import even_times
from stlset.core.proof import Case
from stlset.core.task import MOST_FINITE
from stlset.search import forever
from stlset.search.falsify import PIECES, falsify
from stlset.search.reading import Reading
from stlset.search.scoring import SAMPLES, Scorer

_GRACE = 0.3  # seconds of sampling after the time limit
_RESOLUTION = 1e-5  # of a sampled margin, relative to the size of its signals
_FINER = 16  # times as many samples, to see what a margin owes to them
_THIN = 1 / 64  # of every range: a cell so small that cuts have done what they can
_MOST_LISTED = 8


class Obstacle(NamedTuple):
    """A run that cannot be proved even alone."""

    case: Case
    run: Run
    reading: Reading


class _Simulated(NamedTuple):
    """One run's margin, which may be off by `error`. It is NaN if the run ends early, at `reached`."""

    margin: float
    error: float
    status: int
    reached: float


def reason(
    cases: Sequence[Case],
    worst: tuple[Case, str, Reading | None],
    obstacle: Obstacle | None,
    deadline: Deadline,
) -> str:
    """`worst` is the case, requirement and best reading of the cell with the lowest bound."""
    case, requirement, reading = worst
    label, brief = case.task.claim.label(requirement), deadline.passed
    grace = Deadline(_GRACE) if brief else deadline
    if (cause := forever.reason(case.task, requirement, reading, brief)) is None and obstacle:
        cause = _of_one_run(obstacle, grace)
        if cause and not _has_many_runs(obstacle.case):
            return cause
    found, sampled = _sampled(cases, (case, requirement), grace, brief)
    is_tie = found is not None and abs(found.margin) <= found.error
    if cause:
        parts = [cause, sampled]
    elif brief:
        advice = "Leave some slack in the requirement." if is_tie else "More time may help."
        parts = [f"{deadline.cause} before '{label}' was decided.", sampled, advice]
    else:
        advice = "" if found and found.margin < -found.error else _advice(case, requirement, reading)
        parts = [f"'{label}' is undecided{_blocker(case, requirement, reading)}.", sampled, advice]
    return " ".join(filter(None, parts))


def _has_many_runs(case: Case) -> bool:
    return bool(case.task.ranges or case.task.claim.ensemble.system.disturbances)


def _failure(reading: Reading | None) -> Failure | None:
    """An enclosure that ends because the rest cannot matter has not failed."""
    failure = reading.failure if reading else None
    return failure if failure and failure.cause is not Cause.NOT_NEEDED else None


def _blocker(case: Case, requirement: str, reading: Reading | None) -> str:
    if reading is None:
        return ": the work that is allowed ran out"
    if failure := _failure(reading):
        return f": {failure}"
    limit, end = reading.limits[requirement], float(case.task.end)
    is_later = case.task.claim.invariant is not None and limit.time >= end
    when = f"from t = {end:.6g} on" if is_later else f"t = {limit.time:.6g}"
    if reading.bounds[requirement][0] > -math.inf:
        return f" at '{limit.predicate}', {when}: the bounds stayed too wide"
    if is_later:
        return f" {when}: some runs were not shown to enter the set that none leaves"
    return f" at '{limit.predicate}', {when}: it may be undefined there"


def _simulated(case: Case, requirement: str, run: Run, deadline: Deadline) -> _Simulated:
    claim = case.task.full
    claim = replace(claim, requirements={requirement: claim.requirements[requirement]})
    if not claim.is_endless and 0 < claim.last_read < claim.horizon:
        claim = replace(claim, horizon=claim.last_read)
    scorer, margins = Scorer(claim, pieces=PIECES, tolerance=1e-9), []
    for each in scorer, scorer.sampling(even_times(scorer.landmarks, _FINER * SAMPLES)):
        batch = each.simulate({}, scorer.space.point(run)[None], deadline)
        margins.append(float(each.scores({}, batch).margins[0, 0]))
    sizes = abs(batch.outputs)
    error = abs(margins[1] - margins[0]) + _RESOLUTION * sizes[sizes < MOST_FINITE].max(initial=0)
    reached = each.times[np.isfinite(batch.efforts[0])].max(initial=each.times[0])
    return _Simulated(margins[1], float(error), int(batch.status[0]), float(reached))


def _sampled(
    cases: Sequence[Case], asked: tuple[Case, str], deadline: Deadline, brief: bool
) -> tuple[_Simulated | None, str]:
    """Of the requirement that seems to be broken, or else of the one that is asked about."""
    worst = {
        (case, key): (margin, run)
        for case in cases
        if not deadline.passed
        for margin, key, run in falsify(case.task.full, deadline=deadline, brief=brief)
    }
    lowest = min(worst, key=lambda entry: worst[entry][0], default=asked)
    for case, key in dict.fromkeys(entry for entry in (lowest, asked) if entry in worst):
        found, label = _simulated(case, key, worst[case, key][1], deadline), case.task.claim.label(key)
        if deadline.passed or math.isnan(found.margin):
            break
        if found.margin < -found.error:
            breaks = f"A sampled run breaks '{label}' by {-found.margin:.3g}"
            return found, f"{breaks}, so the claim is probably false."
        if (case, key) == asked and found.margin <= found.error:
            return found, f"The least sampled margin of '{label}' is too close to 0 to call."
        if (case, key) == asked:
            least = f"the least sampled margin is {found.margin:.3g}"
            return found, f"No sampled run that gets through breaks '{label}', and {least}."
    return None, ""


def _advice(case: Case, requirement: str, reading: Reading | None) -> str:
    task, failure = case.task, _failure(reading)
    runs = [witness.evidence for witness in case.witnesses if isinstance(witness.evidence, Reading)]
    if strategy.ran_out(failure) and runs and all(strategy.ran_out(run.failure) for run in runs):
        return "Even one run needs too many steps. Shorten the time, or simplify the fastest part."
    options, is_disturbed = [], bool(task.claim.ensemble.system.disturbances)
    is_thin = reading is not None and strategy.shares(task.ranges, reading.cell).max(initial=0) <= _THIN
    if task.ranges and not (is_thin and is_disturbed):
        pull = np.nan_to_num(reading.influence).sum(0) if reading else np.zeros(1)
        options.append(
            "narrow the ranges" + f", such as that of {list(task.ranges)[pull.argmax()]}" * bool(pull.any())
        )
    options += ["narrow the disturbances"] * is_disturbed
    if failure:
        options += [f"end the requirements before t = {failure.time:.6g}"] * (failure.time > 0)
    elif reading and reading.bounds[requirement][0] > -math.inf:
        options.append("leave more slack in the requirement")
    text = ", or ".join(options)
    return text and f"{text[0].upper()}{text[1:]}."


def _of_one_run(obstacle: Obstacle, deadline: Deadline) -> str | None:
    """A simulation of the run tells a fault of the model from one of the enclosure."""
    case, run, alone = obstacle
    key, failure = min(alone.bounds, key=alone.bounds.__getitem__), _failure(alone)
    if failure and failure.cause is Cause.STOPPED:
        return None
    found, (lower, upper), which = _simulated(case, key, run, deadline), alone.bounds[key], _named(case, run)
    if deadline.passed:
        return None
    if failure:
        return f"Even {which} alone cannot be enclosed: {failure}. {_past_a_failure(found, failure)}"
    margin = f"Its simulation has a margin of {found.margin:.3g}." * (not math.isnan(found.margin))
    if lower == -math.inf:
        blocked = f"'{case.task.claim.label(key)}' is undecided{_blocker(case, key, alone)}"
        return f"Even for {which} alone, {blocked}. {margin}".strip()
    if abs(found.margin) <= found.error and upper - lower <= 10 * found.error:
        return f"The margin of {which} is too close to 0 to call. Leave some slack in the requirement."
    wide = f"the bounds on the margin are as wide as [{lower:.3g}, {upper:.3g}]"
    return f"Even for {which} alone, {wide}. {margin}".strip()


def _past_a_failure(found: _Simulated, failure: Failure) -> str:
    avoid = f" Requirements that end before t = {failure.time:.6g} avoid that place." * (failure.time > 0)
    if found.status == TOO_LONG:
        return f"Its simulation runs out of steps, which says nothing of the model.{avoid}"
    if found.status != FINE:
        return f"Its simulation stops too, after t = {found.reached:.6g}, so check the model there."
    if math.isnan(found.margin):
        return f"Its simulation gets through, but the requirement is undefined on it.{avoid}"
    if found.margin < -found.error:
        return f"Its simulation has a margin of {found.margin:.3g}, so the claim is probably false."
    return (
        f"Its simulation gets through, with a margin of {found.margin:.3g}, so the model may be right.{avoid}"
    )


def _named(case: Case, run: Run) -> str:
    values = [f"{key} = {float(run.values[key]):g}" for key in case.task.ranges]
    listed = ", ".join(values[:_MOST_LISTED] + ["..."] * (len(values) > _MOST_LISTED))
    article = "one" if case.task.claim.ensemble.system.disturbances else "the"
    return f"{article} run with {listed}" if values else f"{article} run"
