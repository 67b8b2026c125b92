"""Claims for all time: an invariant set proves what lies after a finite stretch."""

from dataclasses import replace

from reach.deadline import Deadline
from reach.integration.invariant import Candidate, obstacle
from reach.model.events import FOREVER
from reach.search import strategy
from stlset.claim import Claim
from stlset.core.plan import evidence
from stlset.core.task import Attempt, Task
from stlset.stretches import first_stretch


def prepared(claim: Claim, deadline: Deadline) -> Task:
    """The task of a claim. An endless one gets the invariant set that does best for its central run."""
    if claim.last_read < FOREVER:
        return Task(claim)
    from reach.search.invariants import candidates

    start = first_stretch(claim)
    best, margin = Task(replace(claim, invariant=Candidate(start))), -float("inf")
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


def reason(task: Task) -> str | None:
    """Why the time after the enclosed stretch is not covered, if it is not."""
    if task.claim.invariant is None or task.claim.invariant.boxes:
        return None
    cause = (
        obstacle(task.claim.ensemble, task.roots) or "no set was found that the runs enter and never leave"
    )
    return (
        f"Nothing is proved after t = {float(task.end):g}, since {cause}. Give a finite horizon and windows."
    )
