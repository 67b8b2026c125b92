"""What one cell's runs do for ever, from a box around them that one period maps into itself.

The claim's invariant set serves all constants, and bounds each predicate over all later times at once. A
cell's own box is as narrow as the cell. Let its runs be in such a box S at the time T, and let p look ahead
by at most d. At each time T + n P + s with s in [0, P], a run is then s after a state in S. So the robustness
of p is there at least that of `always[0,P] p` over the runs from S, and at most that of `eventually[0,P] p`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from reach.arithmetic.interval import Interval
from reach.core.cells import Cell
from reach.deadline import Deadline
from reach.expression import number
from reach.integration.invariant import Axis, Candidate, PeriodMap, obstacle, periods
from reach.integration.settings import Settings
from reach.model.events import FOREVER, MAX_JUMPS
from stlset.claim import Claim
from stlset.logic.formula import Always, Formula, Past, Temporal, Window
from stlset.logic.semantics import duration

if TYPE_CHECKING:
    from stlset.core.task import Attempt, Task

_WIDENINGS = 3
_FURTHEST = 2  # that a part may look ahead, over the time at which the set is entered


class TailBounds(NamedTuple):
    """Bounds on subformulas at all times from `start` on."""

    start: Fraction = Fraction(0)
    bounds: dict[Formula, Interval] = {}  # noqa: RUF012
    work: float = 0.0


class Tail:
    """`parts` are the largest subformulas that are read for ever, and look only `ahead` by so much."""

    def __init__(self, task: Task, invariant: Candidate) -> None:
        self.invariant, ensemble = invariant, task.claim.ensemble
        self.period = PeriodMap(ensemble, [], task.model.limits, invariant)
        read = {use.formula for uses in task.uses.values() for use in uses if use.last >= FOREVER}
        is_one_box = all(axis.whole or axis.parts == 1 for axis in invariant.axes.values())
        longest = min([_FURTHEST * invariant.start, *(every * MAX_JUMPS / 2 for every in periods(ensemble))])

        def largest(formula: Formula) -> Iterator[Formula]:
            temporal = [part for part in formula.subformulas() if isinstance(part, Temporal)]
            is_ahead = all(part.window and not isinstance(part, Past) for part in temporal)
            if formula in read and is_ahead and duration(formula, Fraction(0)) <= longest:
                yield formula
            else:
                yield from (part for operand in formula.operands for part in largest(operand))

        # The period's map has no roots of ours, so it has not seen whether they read the time.
        usable = is_one_box and invariant.axes and self.period.is_valid and not obstacle(ensemble, task.roots)
        self.parts = list({part: None for f in task.formulas.values() for part in largest(f) if usable})
        self.ahead = max([Fraction(0), *(duration(part, Fraction(0)) for part in self.parts)])
        self._tasks: dict[tuple, Task] = {}

    def of(self, cell: Cell, states: Interval, attempt: Attempt, deadline: Deadline | None) -> TailBounds:
        """For a cell whose runs have these bounds on the axes' states at the invariant set's start."""
        steps = {key: getattr(attempt.settings, key) for key in ("segments", "rough_segments")}
        settings = replace(self.invariant.settings, **steps)
        if attempt.settings.method == "box" and not attempt.settings.lasting:
            settings = replace(attempt.settings, max_work=Settings.max_work)
        own, seen, work = replace(self.invariant, settings=settings), states, 0.0
        for _ in range(_WIDENINGS):
            own = replace(own, axes=self._around(states, seen))
            if not (own.axes and (boxes := own.covering(seen))):
                break
            own = replace(own, boxes=frozenset(boxes))
            period = self.period.within(own, cell)
            images = [period.image(box, deadline) for box in sorted(boxes)]
            work += sum(image.work for image in images)
            if own.holds(states) and all(image.is_complete and own.holds(image.states) for image in images):
                return self._over_a_period(period, attempt, deadline, work)
            every = Interval.stack([seen, *(image.states for image in images)])
            seen = Interval(every.lo.min(0), every.hi.max(0))
        return TailBounds(work=work)

    def _around(self, states: Interval, seen: Interval) -> dict[str, Axis]:
        """A guess: beyond what was `seen` of the runs and their images, by as much as that moved.

        It stays within the claim's axes, for which the model of a period was prepared.
        """
        pads = np.maximum(states.lo - seen.lo, seen.hi - states.hi) + 1e-4 * (seen.hi - seen.lo)
        if not (seen.finite & np.isfinite(pads)).all():
            return {}
        axes = {}
        for (key, axis), lo, hi, pad in zip(self.invariant.axes.items(), seen.lo, seen.hi, pads, strict=True):
            pad = Fraction(pad) + (axis.hi - axis.lo) / 10**5
            ends = max(Fraction(lo) - pad, axis.lo), min(Fraction(hi) + pad, axis.hi)
            axes[key] = axis if axis.whole else Axis(*ends, 1)
        return axes if all(axis.whole or axis.lo < axis.hi for axis in axes.values()) else {}

    def _over_a_period(
        self, period: PeriodMap, attempt: Attempt, deadline: Deadline | None, work: float
    ) -> TailBounds:
        attempt = replace(attempt, settings=period.candidate.settings, enough=None, side="lower")
        lowest = np.full((len(self.parts), 2), np.inf)
        for box in sorted(period.candidate.boxes):
            task = self._task(period.integers(box))
            signals = task.signals(task.ranges | period.cell(box), attempt, deadline)
            lowest = np.minimum(
                lowest, np.reshape([signals.bounds(key)[0] for key in task.formulas], (-1, 2))
            )
            work += signals.work + signals.tube.work
        bounds = {part: Interval(lo, -hi) for part, (lo, hi) in zip(self.parts, lowest, strict=True)}
        return TailBounds(self.invariant.start, bounds, work)

    def _task(self, integers: dict[str, Fraction]) -> Task:
        """Of each part and its negation, over one period."""
        from stlset.core.task import Task

        if (key := tuple(integers.values())) not in self._tasks:
            length = self.invariant.period
            window = Window(number(0), number(length))
            asked = [Always((side,), window) for part in self.parts for side in (part, ~part)]
            ensemble = self.period.restarted(integers, length + self.ahead)
            self._tasks[key] = Task(Claim(ensemble, {str(i): f for i, f in enumerate(asked)}, length))
        return self._tasks[key]
