"""Why a claim is undecided, what sampling makes of it, and only such advice as can help."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reach.core.status import Cause
from reach.deadline import Deadline
from reach.model.ensemble import Run
from reach.search import strategy
from stlset.core.proof import Case
from stlset.search import forever
from stlset.search.falsify import falsify
from stlset.search.reading import Reading
from stlset.search.scoring import Scorer

_GRACE = 0.3  # seconds of sampling after the time limit
_RESOLUTION = 1e-5  # of a sampled margin, relative to the size of its signals


class Obstacle(NamedTuple):
    """A run that cannot be proved even alone."""

    case: Case
    run: Run
    reading: Reading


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
    if not brief and (cause := forever.reason(case.task)):
        return cause
    if obstacle and (text := _of_one_run(obstacle, grace)):
        return text
    margin, sampled = _sampled(cases, grace, brief)
    if brief:
        return f"{deadline.cause} before '{label}' was decided. {sampled}More time may help."
    limit = reading and reading.limits[requirement]
    where = f" at '{limit.predicate}', t = {limit.time:.6g}" if limit else ""
    blocker = (
        f": {reading.failure}" if reading and reading.failure else f"{where}: the bounds stayed too wide"
    )
    advice = "" if margin < 0 else _advice(case, reading)
    return f"'{label}' is undecided{blocker}. {sampled}{advice}".strip()


def _sampled(cases: Sequence[Case], deadline: Deadline, brief: bool) -> tuple[float, str]:
    found = [
        (margin, case.task.claim.label(key))
        for case in cases
        if not deadline.passed
        for margin, key, _ in falsify(case.task.full, deadline=deadline, brief=brief)
    ]
    if not found or deadline.passed:
        return math.nan, ""
    margin, label = min(found)
    if margin < 0:
        return margin, f"A sampled run breaks '{label}' by {-margin:.3g}, so the claim is probably false. "
    return margin, f"No sampled run breaks it, and the least sampled margin is {margin:.3g}. "


def _advice(case: Case, reading: Reading | None) -> str:
    """Narrower ranges help neither where steps run out nor where there are none."""
    if reading is None or strategy.ran_out(reading.failure):
        return "The model changes too fast for so long a horizon. Shorten that, or simplify the fastest part."
    pull = dict(zip(case.task.ranges, map(float, np.nan_to_num(reading.influence).sum(0)), strict=True))
    widest = max(pull, key=pull.__getitem__, default=None)
    options = [f"narrow the ranges, such as that of {widest}"] if widest else []
    options += ["narrow the disturbances"] * bool(case.task.claim.ensemble.system.disturbances)
    options.append("shorten the horizon" if reading.failure else "leave more slack in the requirement")
    text = ", or ".join(options)
    return f"{text[0].upper()}{text[1:]}."


def _of_one_run(obstacle: Obstacle, deadline: Deadline) -> str | None:
    """A simulation of the run tells a fault of the model from one of the enclosure."""
    case, run, alone = obstacle
    if alone.failure and alone.failure.cause is Cause.STOPPED:
        return None
    scorer = Scorer(case.task.full, pieces=160, tolerance=1e-9)
    batch = scorer.simulate({}, scorer.space.point(run)[None], deadline)
    margin = float(scorer.scores({}, batch).margins.min())
    if deadline.passed:
        return None
    values = ", ".join(f"{key} = {float(value):g}" for key, value in list(run.values.items())[:8])
    which = f"the run with {values}" if values else "the run"
    if alone.failure:
        start = f"Even {which} alone cannot be enclosed: {alone.failure}."
        if math.isnan(margin):
            return f"{start} Its simulation stops too, so check the model there."
        return (
            f"{start} Its simulation gets through, with a margin of {margin:.3g}, so the model may be right. "
            "A shorter horizon avoids that place."
        )
    if not abs(margin) > _RESOLUTION * np.abs(batch.outputs).max():
        return f"The margin of {which} is too close to 0 to call. Leave some slack in the requirement."
    lower, upper = alone.least
    return (
        f"Even for {which} alone, the bounds on the margin are as wide as [{lower:.3g}, {upper:.3g}]. "
        f"Its simulation has a margin of {margin:.3g}."
    )
