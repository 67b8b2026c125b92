"""Steps within one location, with what they show of its surfaces, and the branches that leave it."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from reach.arithmetic.interval import Interval
from reach.arithmetic.rounding import quietly
from reach.control.strides import Progress, Stretch
from reach.core.status import NO_SLOT, Cause
from reach.core.tube import HI, LO
from reach.hybrid.branch import Branch
from reach.hybrid.guard_channels import Passage, Signs, watching
from reach.hybrid.history import Chronicle, History
from reach.hybrid.instant import Stuck
from reach.hybrid.mover import Mover
from reach.hybrid.sets import TaylorSet
from reach.hybrid.surfaces import ON, at_time, signs_within, time_of
from reach.integration.methods import TaylorMethod
from reach.kernels import Stacks, Vector

EXPIRY = -1  # stands among the surfaces for the next exact instant, and wins a tie
NO_STOPS = np.zeros(0)


class Steps(NamedTuple):
    """A batch. `points` and `progress` are at its end. The passages stop where no more can be told."""

    points: TaylorSet
    progress: Progress
    ends: Vector
    curves: Stacks
    bounds: Interval  # [watched value, step]
    times: Interval
    passages: list[Passage]

    def count_while(self, test: Callable[[Passage], object]) -> int:
        return next((i for i, passage in enumerate(self.passages) if not test(passage)), len(self.passages))


def is_clear(passage: Passage) -> bool:
    return passage.possible and passage.met == ()


def union(signs: Sequence[Signs]) -> Signs:
    return tuple(reduce(or_, column) for column in zip(*signs, strict=True))


def touching(signs: Signs, places: Collection[int]) -> Signs:
    return tuple(x | ON if i in places else x for i, x in enumerate(signs))


class Course:
    """A branch's location, up to the `expiry`: the next timed jump, or the location's own.

    `check` is called before each batch of steps, and may raise `Stuck`.
    """

    def __init__(
        self,
        branch: Branch,
        mover: Mover,
        chronicle: Chronicle,
        next_jump: Fraction | None,
        check: Callable[[], None],
    ) -> None:
        self.location, self.since = branch.location, branch.since
        self.mover, self.automaton, self.chronicle, self.check = mover, mover.automaton, chronicle, check
        self.watch = watching(self.automaton, self.location.invariant, self.location.chains)
        self.expiry = min((t for t in (next_jump, self.location.expiry) if t is not None), default=None)
        self.expires = Interval(math.inf) if self.expiry is None else Interval.of(self.expiry)

    @quietly
    def steps(
        self,
        method: TaylorMethod,
        points: TaylorSet,
        signs: Signs,
        stretch: Stretch,
        progress: Progress,
        may_expire: bool,
    ) -> Steps:
        self.check()
        points, progress, ends, curves = self.mover.advance(method, points, stretch, progress)
        bounds, clock = self.watch.bounds(curves), curves[:, :, self.mover.clock]
        times = Interval(clock[..., LO].min(1), clock[..., HI].max(1))
        undefined = bounds.undefined[self.watch.guarded].any(0).tolist()
        expiring = (may_expire & ~(times.hi < self.expires.lo)).tolist()
        passages = []
        for i, seen in enumerate(signs_within(bounds).T.tolist()):
            passage = self.watch.passage(signs, tuple(seen))
            if undefined[i] and passage.possible:
                passage = passage._replace(met=None)
            if expiring[i] and passage.met is not None:
                possible = passage.possible and not times.lo[i] > self.expires.hi
                passage = Passage(passage.signs, (EXPIRY, *passage.met), possible)
            passages.append(passage)
            if passage.met is None or not passage.possible:
                break
            signs = passage.signs
        return Steps(points, progress, ends, curves, bounds, times, passages)

    def recorded(self, history: History, steps: Steps, count: int) -> History:
        signs = union([passage.signs for passage in steps.passages[:count]])
        sides = {surface: signs[i] for surface, i in self.watch.places.items()} if count else {}
        between = self.since, self.expiry
        return self.chronicle.extended(history, steps.curves[:count], self.location, sides, between)

    def require_progress(
        self, method: TaylorMethod, progress: Progress, shortest: float, usual: float
    ) -> None:
        """Raise `Stuck` if strides have collapsed, or fallen while errors have grown as large as the set."""
        collapsed = not progress.stride >= shortest
        if progress.position == 1 or not (
            collapsed or (progress.attempts > 16 and progress.stride < usual / 8)
        ):
            return
        if collapsed and progress.culprit != NO_SLOT:
            raise Stuck(Cause.UNDEFINED, method.program.sources[progress.culprit])
        looseness = np.nan_to_num(method.looseness(), nan=np.inf)
        looseness[self.automaton.gap :] = 0
        if collapsed or looseness.max() > 0.5:
            worst = self.automaton.states[looseness.argmax()] if looseness.max() else "the states"
            raise Stuck(Cause.BLEW_UP, worst)

    def arrival(self, branch: Branch, signs: Signs) -> Branch:
        """The branch at an instant at which it has these signs, and may leave the location."""
        facts = dict(self.location.steady)
        for surface, found in self.watch.facts(signs).items():
            facts[surface] = facts.get(surface, found) & found
        return replace(branch, signs=None, facts=facts)

    def arrival_at(self, branch: Branch, signs: Signs, time: Fraction) -> Branch:
        branch = self.arrival(branch, signs)
        facts = {surface: x for surface, x in branch.facts.items() if time_of(surface) is None}
        points = branch.points.assigned(self.automaton.time, Interval.of(time))
        since = time if time == self.expiry else branch.since
        return replace(branch, points=points, facts=facts | {at_time(time): ON}, time=time, since=since)
