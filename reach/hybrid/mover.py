"""Carry the sets of one cell along any field or through any map, with the kernels of smooth systems."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import cast

import numpy as np

from reach.arithmetic.interval import UNDEFINED, Array, Interval
from reach.arithmetic.rounding import TINY, quietly, roundoff
from reach.control.strides import Progress, Stretch
from reach.core import monomials
from reach.core.cells import Cell
from reach.core.generators import fold
from reach.core.sets import Channels
from reach.core.status import Cause
from reach.expression import Expr
from reach.hybrid.automaton import GAP, Automaton, following
from reach.hybrid.guard_channels import GuardChannels
from reach.hybrid.instant import Stuck
from reach.hybrid.sets import TaylorSet
from reach.hybrid.surfaces import Roots, level_of
from reach.integration.methods import METHODS, TaylorMethod
from reach.integration.settings import Settings
from reach.kernels import Stacks, Vector

_JUMP_WORK, _BATCH_WORK, _SETUP_WORK = 1e-4, 4e-4, 1e-3  # besides the kernels'
_MOST_METHODS = 64


@dataclass
class Habit:
    """Hints from earlier stays in a location: the length of a step, and the time to the first surface."""

    step: float = 0.0
    duration: float = math.inf


class Mover:
    """Segments have the given channels, then t, then those of a watch. It counts `work` and `steps`."""

    def __init__(self, automaton: Automaton, channels: Channels, cell: Cell, settings: Settings) -> None:
        self.automaton, self.cell, self.settings = automaton, cell, settings
        self.clock, states = len(channels.mid), len(automaton.states)
        mid, error = (np.pad(x, ((0, 1), (0, states - x.shape[1]))) for x in channels)
        mid[-1, automaton.time], error[-1, automaton.time] = 1.0, roundoff(2 * states)
        self.channels = Channels(mid, error + abs(mid) * roundoff(4))
        self.work, self.steps = 0.0, 0
        self.habits: dict[tuple[Roots, GuardChannels], Habit] = defaultdict(Habit)
        self._methods: dict[tuple[Roots, GuardChannels, bool], TaylorMethod] = {}
        self._influence = np.zeros((2, len(cell)))
        self._maps = self._new_method(automaton.field, self.channels)
        self.variables, self.basis = self._maps.variables, self._maps.basis
        self.start = self._unloaded(self._maps)
        self.assignments = self._maps.assignments

    def _new_method(self, field: Roots, channels: Channels) -> TaylorMethod:
        self.work += _SETUP_WORK
        kind = cast(type[TaylorMethod], METHODS[self.settings.method])
        return kind(following(self.automaton, field), channels, self.cell, self.settings)

    def method(self, field: Roots, watch: GuardChannels, with_states: bool = False) -> TaylorMethod:
        """`with_states` puts a channel for each state after that of t."""
        if (key := (field, watch, with_states)) not in self._methods:
            if len(self._methods) >= _MOST_METHODS:
                self._influence += self._methods.pop(next(iter(self._methods))).influence()
            count = len(self.automaton.states)
            states = np.eye(count * with_states, count)
            parts = zip(
                self.channels, (states, states * roundoff(2 * count)), watch.outputs.channels, strict=True
            )
            self._methods[key] = self._new_method(field, Channels(*map(np.concatenate, parts)))
        return self._methods[key]

    @staticmethod
    def _load(method: TaylorMethod, points: TaylorSet) -> None:
        crowded = points.generators.shape[1] > len(method.set.row) - method.per_step
        method.polynomial[:] = points.polynomial
        method.generators = fold(points.generators, method.kept) if crowded else points.generators

    @staticmethod
    def _unloaded(method: TaylorMethod) -> TaylorSet:
        return TaylorSet(method.polynomial.copy(), method.generators.copy())

    def advance(
        self, method: TaylorMethod, points: TaylorSet, stretch: Stretch, progress: Progress
    ) -> tuple[TaylorSet, Progress, Vector, Stacks]:
        self._load(method, points)
        if len(stretch.stops) or not progress.position:  # its last steps may have been of a far worse set
            method.hints.degrees[:], method.hints.margin[:] = self.basis.degree, 0.0
        progress, ends, curves = method.advance(stretch, progress._replace(steps=0, attempts=0))
        self.work += _BATCH_WORK + progress.attempts * method.cost
        self.steps += max(len(ends), progress.attempts // 2)
        return self._unloaded(method), progress, ends, curves

    def jumped(self, points: TaylorSet, assignments: dict[str, Expr]) -> TaylorSet:
        if not assignments:
            return points
        self._load(self._maps, points)
        culprit = self._maps.jump(assignments)
        self.work += _JUMP_WORK + self._maps.jump_cost
        if culprit is not None:
            raise Stuck(Cause.UNDEFINED, culprit)
        return self._unloaded(self._maps)

    @quietly
    def bounds(self, points: TaylorSet, value: Expr) -> Interval:
        try:
            row = [x[self.automaton.gap] for x in self.jumped(points, {GAP: value})]
        except Stuck:
            return UNDEFINED
        radius = abs(row[1]).sum() * (1 + roundoff(len(row[1]))) + TINY
        return Interval(*monomials.bounds(self.basis, row[0])) + Interval(-radius, radius)

    def row(self, points: TaylorSet, value: Expr) -> TaylorSet | None:
        """The value on a set with few generators, whose own come first, unless a network would mix them."""
        if self.automaton.model.stages({GAP: value}):
            return None
        return TaylorSet(*(x[self.automaton.gap, None] for x in self.jumped(points, {GAP: value})))

    def on_surface(self, points: TaylorSet, surface: Expr, is_near: bool = False) -> TaylorSet:
        """Around those points that lie on a surface. If `is_near`, all do but for small errors."""
        automaton, level = self.automaton, level_of(surface)
        if not is_near:
            points = self.jumped(points, {GAP: surface}).where_zero(automaton.gap)
        if level and len(level[0]) == 1 and level[0][0][1].is_number and level[1].is_number:
            points = points.assigned(automaton.states.index(level[0][0][0]), Interval.of(level[1].value))
        return points.cleared(automaton.gap)

    def instant(self, points: TaylorSet) -> Stacks:
        self._load(self._maps, points)
        return self._maps.now()

    @quietly
    def error(self, points: TaylorSet) -> Array:
        """A hint: the zonotope's radius along each of the given channels."""
        return abs(self.channels.mid[:-1] @ points.generators).sum(1)

    def influence(self) -> Array:
        return sum((method.influence() for method in self._methods.values()), self._influence)
