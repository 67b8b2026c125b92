"""Runs that have shared one fate so far."""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from reach.arithmetic.interval import Interval
from reach.arithmetic.rounding import quietly
from reach.hybrid.cascade import Location
from reach.hybrid.guard_channels import Signs
from reach.hybrid.history import History
from reach.hybrid.instant import Facts
from reach.hybrid.sets import TaylorSet

_NEAR = 1.3  # the most by which merging two sets widens them, unless there are too many
_RESOLVED = 1e-7  # of the largest state


@dataclass(frozen=True)
class Branch:
    """The runs lie in `points`, which may hold others too, and are all at `time` unless that is None.

    While they flow through the location, they have `signs` on its chains. At an instant at which they may
    leave it, they have `facts` instead.
    """

    points: TaylorSet
    location: Location
    signs: Signs | None
    facts: Facts
    time: Fraction | None
    since: Fraction  # the last exact instant that all have passed
    passed: int  # how many of the instants of timed jumps
    history: History = ()
    crossings: tuple[float, ...] = ()  # a hint: the times of the latest ones
    is_finished: bool = False  # its history holds all its runs up to the end
    waited: bool = False  # for others that it may be merged with

    def times(self, clock: int) -> Interval:
        """`clock` is the place of t among the states."""
        return TaylorSet(*(x[clock : clock + 1] for x in self.points)).hull()[0]

    @quietly
    def merged(self, other: Branch, at_any_cost: bool) -> Branch | None:
        """One branch around two that flow through the same location."""
        steady, others = self.location.steady, other.location.steady
        if self.signs is None or self._kind != other._kind:
            return None
        points = self.points.joined(other.points)
        first, second, both = (x.hi - x.lo for x in (self.points.hull(), other.points.hull(), points.hull()))
        allowed = _NEAR * np.maximum(first, second) + _RESOLVED * abs(points.polynomial[:, 0]).max()
        if not (at_any_cost or (both <= allowed).all()):
            return None
        common = {surface: signs | others[surface] for surface, signs in steady.items() if surface in others}
        location = self.location._replace(steady=common)
        return replace(self, points=points, location=location, history=self.history + other.history)

    @property
    def _kind(self) -> tuple:
        return self.location._replace(steady={}), self.signs, self.time, self.since, self.passed
