"""Claims for all time: an invariant set proves what lies after a finite stretch."""

import math
from dataclasses import replace

from reach.deadline import Deadline
from reach.integration.invariant import Candidate, obstacle
from reach.model.events import FOREVER
from reach.search import strategy
from stlset.claim import Claim
from stlset.core.plan import evidence
from stlset.core.task import Attempt, Task
from stlset.search.reading import Reading
from stlset.stretches import first_stretch


def prepared(claim: Claim, deadline: Deadline) -> Task:
    """The task of a claim. An endless one gets the invariant set that does best for its central run."""
    if claim.last_read < FOREVER:
        return Task(claim)
    from reach.search.invariants import candidates, resting_time

    start = resting_time(claim.reduced().ensemble, first_stretch(claim))
    best, margin = Task(replace(claim, invariant=Candidate(start))), -math.inf
    run = claim.ensemble.central_run()
    for candidate in candidates(best.claim.ensemble, best.roots, start, deadline):
        task = Task(replace(claim, invariant=candidate))
        found = evidence(
            *task.alone(run), Attempt(replace(strategy.ONE_RUN, max_steps=10**6)), None, deadline
        )
        if (lower := found.least[0]) > margin:
            best, margin = task, lower
        if margin > 0 or found.least[1] < 0:
            break
    return best


def reason(task: Task, requirement: str, reading: Reading | None, is_cut_short: bool) -> str | None:
    """Why the time after the enclosed stretch is not covered, if that is what blocks the requirement."""
    invariant, is_endless = task.claim.invariant, any(use.last >= FOREVER for use in task.uses[requirement])
    if invariant is None or invariant.boxes or not is_endless:
        return None
    cause = obstacle(task.claim.ensemble, task.roots)
    if reading and not reading.failure:
        blocks = reading.bounds[requirement][0] == -math.inf or reading.limits[requirement].time >= task.end
    else:  # a longer search cannot help unless a set is possible, or the model's limits stand in for one
        blocks = is_cut_short and bool(task.standing.undefined.all())
    if not blocks or (is_cut_short and not cause):
        return None
    cause = cause or "no set was found that the runs enter and never leave"
    return (
        f"'{task.claim.label(requirement)}' is not proved after t = {float(task.end):g}, since {cause}. "
        "Give a finite horizon and windows."
    )
