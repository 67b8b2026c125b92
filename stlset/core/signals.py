"""Bounds on the requirements over one tube, on a grid that is refined where it matters.

Any grid gives true bounds.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from reach.arithmetic.interval import Array, Interval
from reach.arithmetic.rounding import quietly
from reach.core.tube import Slices, Tube
from stlset.core.leaves import Use, one_sided, settled
from stlset.core.slices import Enclosed, Grid
from stlset.core.tail import TailBounds
from stlset.logic.formula import Formula, Predicate
from stlset.logic.semantics import signal

if TYPE_CHECKING:
    from stlset.core.task import Task

_PARTS = 6  # into which a slice is cut
_ROUNDS = 9
_MOST_CUTS = 400  # slices in one round
_MOST_SHIFTS = 6
_MOST_BOUNDS = 2_000_000  # slices times expressions, past which none is cut


class Signals:
    """`margins` bounds each of the task's expressions on each slice."""

    def __init__(self, task: Task, tube: Tube, pieces: int = 1, later: TailBounds | None = None) -> None:
        self.task, self.tube, self.pieces, self.later = task, tube, pieces, later or TailBounds()
        self.unit = math.lcm(tube.unit, *(time.denominator for time in task.landmarks)) * _PARTS**_ROUNDS
        self.known_until = tube.ticks[-1] * (self.unit // tube.unit)
        ticks = self._grid(
            [*tube.ticks * (self.unit // tube.unit), *(int(t * self.unit) for t in task.landmarks)]
        )
        self.work, self.beyond = self.later.work, task.beyond(tube)
        self._by_branch: dict[str, tuple[float, float]] = {}
        self._update(ticks, self._margins(ticks, np.arange(2 * len(ticks))))

    def bounds(self, requirement: str) -> tuple[float, float]:
        found = self.of(self.task.formulas[requirement])
        lo, hi = self._by_branch.get(requirement, (-math.inf, math.inf))
        return max(lo, float(found.lo[0])), min(hi, float(found.hi[0]))

    def separate(self, precision: float, enough: float, sides: tuple[int, ...]) -> None:
        """Where runs have several fates, bound each fate's history alone, if that may raise a bound."""
        pending = [key for key in self.task.has_choice_in_time if self.bounds(key)[0] <= enough]
        if not pending or len(branches := self.tube.branches) < 2:
            return
        found = []
        for branch in branches:
            alone = Signals(self.task, branch, self.pieces, self.later._replace(work=0.0))
            alone.refine(precision, enough, sides)
            found.append([alone.bounds(key) for key in self.task.formulas])
            self.work += alone.work
        for key, bounds in zip(self.task.formulas, zip(*found, strict=True), strict=True):
            self._by_branch[key] = min(lo for lo, _ in bounds), max(hi for _, hi in bounds)

    def of(self, formula: Formula) -> Interval:
        return signal(formula, self._kind, self._seen)

    def during(self, use: Use) -> slice:
        return slice(self.grid.index(use.first), self.grid.index(use.last) + 1)

    def slices(self, ticks: Array, chosen: Array) -> tuple[Array, Slices]:
        """Which of the chosen slices the tube covers, and those."""
        starts, ends = ticks[chosen // 2], np.append(ticks, ticks[-1] + 1)[(chosen + 1) // 2]
        if self.task.claim.hold and not self.tube.failure:
            starts, ends = (np.minimum(x, np.array([self.known_until], dtype=object)) for x in (starts, ends))
        covered = (ends <= self.known_until) & ((starts < self.known_until) | (self.tube.failure is None))
        return covered, self.tube.cut(starts[covered], ends[covered], self.unit)

    @quietly
    def refine(self, precision: float, enough: float, sides: tuple[int, ...]) -> None:
        """Cut slices until time costs the lower (1) or upper (-1) bounds at most `precision` of their size.

        A requirement whose lower bound is above `enough` is left alone.
        """
        for _ in range(_ROUNDS):
            pending = [key for key in self.task.formulas if self.bounds(key)[0] <= enough]
            if not pending or self.margins.lo.size > 0.9 * _MOST_BOUNDS:
                return
            loss, hopeful = self._hopes()
            kind = Enclosed(self.grid, self._leaves(hopeful))
            urgency = np.zeros(self.grid.size)
            shifts: set[Fraction] = set()
            for key in pending:
                hope = signal(self.task.formulas[key], kind)
                for side in sides:
                    now, best = (
                        (self.bounds(key)[0], hope.lo[0]) if side > 0 else (-self.bounds(key)[1], -hope.hi[0])
                    )
                    tolerance = precision * min(abs(now), abs(best))
                    if not best - now > tolerance + 1e-13 * self.task.size(key, self.margins):
                        continue
                    for row, use in self.task.readings[key]:
                        times = self.during(use)
                        worst = (self.margins.lo if side * use.sign > 0 else -self.margins.hi)[row, times]
                        lost = loss[row, times]
                        matters = (worst <= best) & ~(worst + lost < now) & (lost > 0.5 * tolerance)
                        urgency[times] = np.maximum(urgency[times], np.where(matters, lost, 0))
                        shifts |= use.shifts if matters.any() else set()
            nearest = sorted(shifts)[:_MOST_SHIFTS]
            room = (_MOST_BOUNDS // len(self.margins.lo) - self.grid.size) // (
                4 * _PARTS * (1 + len(nearest))
            )
            chosen = np.argsort(-urgency)[: max(0, min(_MOST_CUTS, room, int(np.count_nonzero(urgency))))]
            if not len(chosen):
                return
            before = [self.bounds(key) for key in pending]
            self._cut(chosen // 2, nearest)
            is_idle = np.allclose(before, [self.bounds(key) for key in pending], rtol=precision / 2, atol=0)
            if len(chosen) > _MOST_CUTS / 4 and is_idle:
                return

    def _hopes(self) -> tuple[Array, Interval]:
        """How much wider each open slice is than its instants, and its bounds if it were not."""
        lo, hi = self.margins.lo, self.margins.hi
        width, loss = hi - lo, np.zeros_like(lo)
        loss[:, 1:-1:2] = width[:, 1:-1:2] - np.fmin(width[:, :-2:2], width[:, 2::2])
        loss[np.isnan(width) & np.isfinite(np.roll(width, 1, axis=1))] = np.inf
        loss[:, 2 * np.searchsorted(self.grid.ticks, self.known_until) :] = 0
        loss = np.nan_to_num(np.maximum(loss, 0), posinf=np.inf)
        before = Interval(np.roll(lo, 1, axis=1), np.roll(hi, 1, axis=1))
        return loss, Interval(lo + loss, hi - loss).where(loss < np.inf, before)

    def _cut(self, intervals: Array, shifts: list[Fraction]) -> None:
        old = self.grid.ticks
        starts, lengths = old[intervals], old[intervals + 1] - old[intervals]
        cuts = np.concatenate([starts + lengths * i // _PARTS for i in range(1, _PARTS)])
        # A nested window is only as sharp as the slices from which it is seen.
        moved = [cuts - int(shift * self.unit) for shift in shifts]
        ticks = self._grid(np.concatenate([old, cuts, *moved]))
        at: Array = np.searchsorted(ticks, old)
        whole = np.append(np.diff(at) == 1, True)
        source = np.concatenate([2 * np.arange(len(old)), 2 * np.flatnonzero(whole) + 1])
        target = np.concatenate([2 * at, 2 * at[whole] + 1])
        new = np.setdiff1d(np.arange(2 * len(ticks)), target)
        fresh, ends = self._margins(ticks, new), np.empty((2, len(self.margins.lo), 2 * len(ticks)))
        ends[:, :, target], ends[:, :, new] = (
            (self.margins.lo[:, source], self.margins.hi[:, source]),
            (fresh.lo, fresh.hi),
        )
        self._update(ticks, Interval(*ends))

    def _grid(self, ticks: Iterable[int]) -> Array:
        return np.array(sorted({tick for tick in ticks if tick >= 0}), dtype=object)

    def _margins(self, ticks: Array, chosen: Array) -> Interval:
        covered, slices = self.slices(ticks, chosen)
        ends = np.array([self.beyond.lo, self.beyond.hi])[..., None].repeat(len(chosen), 2)
        if covered.any():
            found = self.task.outputs.bounds(self.tube, slices, self.pieces)
            ends[:, :, covered] = found.lo[: len(self.beyond.lo)], found.hi[: len(self.beyond.lo)]
        self.work += (1 + len(chosen) / 500) * (6e-4 + 1e-4 * len(self.task.expressions))
        return Interval(*ends)

    def _update(self, ticks: Array, margins: Interval) -> None:
        self.grid = Grid(ticks, self.unit, self.task.claim.horizon)
        self.margins = self.task.exact.sharpened(self.grid, margins)
        self._kind = Enclosed(self.grid, self._leaves(self.margins))
        self._seen: dict[Formula, Interval] = {}

    def _leaves(self, margins: Interval) -> dict[Formula, Interval]:
        leaves: dict[Formula, Interval] = {}
        for row, (formula, sign) in enumerate(self.task.expressions):
            if isinstance(formula, Predicate):
                leaves[formula] = settled(margins[row], formula.strict)
            else:
                together = settled(margins[row] if sign > 0 else -margins[row], None)
                leaves[formula] = signal(formula, Enclosed(self.grid, leaves)).meet(together)
        kind, later = Enclosed(self.grid, leaves), self.later
        for formula in sorted({**self.task.passages, **later.bounds}, key=lambda f: len([*f.subformulas()])):
            seen: dict[Formula, Interval] = {}
            own = signal(formula, kind, seen)
            for sign, other in self.task.passages.get(formula, {}).items():
                own = own.meet(one_sided(signal(other, kind, seen), sign))
            if formula in later.bounds:
                is_late = np.arange(self.grid.size) >= self.grid.index(later.start)
                own = own.meet(later.bounds[formula]).where(is_late, own)
            leaves[formula] = own
        return leaves

    def time(self, index: int) -> Fraction:
        """When a slice starts."""
        return Fraction(self.grid.ticks[index // 2], self.unit)
