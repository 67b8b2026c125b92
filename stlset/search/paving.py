"""Pave the drawn values: always halve the most probable box that is undecided.

Nothing here is trusted. It only decides what to ask of `stlset.core.paving`.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from reach.core.cells import Cell, Node
from reach.deadline import Deadline
from reach.decimals import short_decimal
from reach.integration.settings import Settings
from reach.model.distributions import Distribution, Uniform
from reach.model.ensemble import Run
from reach.model.system import Range
from reach.search import strategy
from reach.search.pool import spread
from stlset.core import plan
from stlset.core.paving import Fails, Holds, Paving, is_negative, is_positive, probability
from stlset.core.task import Attempt, Task
from stlset.outcome import Verdict
from stlset.search.falsify import falsify
from stlset.search.reading import Reading, read
from stlset.search.witnesses import guess

BUDGET = 60.0  # work, in units of roughly a second of one core
_TAILS = 0.05  # of the width: the probability that is left outside the root
_READING, _FALSIFYING = 0.002, 0.05  # the work around one attempt, and of one search for bad signals
_FIRST_REVIEW = 3.0  # the work from which a paving that will stay mostly undecided is given up
_BATCH = 32
_MOST_PARTS = 32  # open cells of the remaining ranges, on one box
_DEEPEST_DIVE = 6  # halvings for each drawn value, on the way to the most promising draw
_PRECISION = 0.1


def bulk(drawn: Mapping[str, Distribution], width: float) -> Cell:
    """A box that holds all draws, but for a probability far below `width`."""
    tail = _TAILS * min(max(width, 1e-9), 1) / (2 * max(len(drawn), 1))

    def span(each: Distribution) -> Range:
        if isinstance(each, Uniform):
            return each.span
        lo, hi = (Fraction(each.quantile(share)) for share in (tail, 1 - tail))
        lo, hi = (
            min(lo, each.median - abs(each.median) / 10**12),
            max(hi, each.median + abs(each.median) / 10**12),
        )
        near = Range(lo, each.median), Range(each.median, hi)
        return Range(
            *(
                short_decimal(float(end * 999 + each.median) / 1000, s)
                for end, s in zip((lo, hi), near, strict=True)
            )
        )

    return {key: span(each) for key, each in drawn.items()}


def pave(
    paving: Paving,
    width: float,
    promising: Mapping[str, float] | None,
    deadline: Deadline,
    progress: Callable[[str], None] | None = None,
) -> None:
    """Refine until under `width` is undecided. A box around the `promising` draw is proved first."""
    _Paver(paving, width, promising, deadline).run(progress)


@dataclass(eq=False)
class _Box:
    """`signals` has a bad run for each disturbed claim. `guide` is the reading that kept the box open."""

    node: Node[Holds | Fails]
    share: float
    depth: int = 0
    signals: dict[int, Run] = field(default_factory=dict)
    guide: tuple[int, Node, Reading] | None = None
    is_straddling: bool = True  # whether one run alone is undecided on it


class _Paver:
    def __init__(
        self, paving: Paving, width: float, promising: Mapping[str, float] | None, deadline: Deadline
    ) -> None:
        self.paving, self.width, self.promising, self.deadline = paving, width, promising, deadline
        self.work, self.undecided = 0.0, 1.0
        self.reviewed = 0.0, 1.0  # the work and the undecided share at the last review
        self.driven: dict[tuple, Task] = {}
        self.attempts = [Attempt(self._method(task), _PRECISION, side="both") for task in paving.tasks]

    def run(self, progress: Callable[[str], None] | None) -> None:
        heap: list[tuple[float, int, _Box]] = []
        order, batch, proved = itertools.count(), [self._box(self.paving.root)], 0.0
        while batch:
            self._examine(batch)
            for box in batch:
                verdict = self.paving.verdict(box.node)
                if verdict == Verdict.UNKNOWN:
                    heapq.heappush(heap, (-box.share - self._is_dived_into(box), next(order), box))
                else:
                    self.undecided -= box.share
                    proved += box.share * (verdict == Verdict.PROVED)
            if progress:
                progress(
                    f"Paving: share in [{proved:.4f}, {proved + self.undecided:.4f}], {len(heap)} open boxes"
                )
            batch = []
            while heap and not batch and not self._is_finished():
                # Only as many as may be needed, and none that is far less probable than the first.
                first, missing = -heap[0][0], 2 * (self.undecided - 0.99 * self.width)
                while heap and len(batch) < _BATCH and missing > 0 and -heap[0][0] >= min(first, 1) / 4:
                    box = heapq.heappop(heap)[-1]
                    batch, missing = batch + self._refined(box), missing - box.share

    def _box(self, node: Node, parent: _Box | None = None) -> _Box:
        share = float(probability(self.paving.drawn, node.cell))
        return _Box(node, share, parent.depth + 1, dict(parent.signals)) if parent else _Box(node, share)

    def _is_dived_into(self, box: _Box) -> bool:
        point, cell = self.promising, box.node.cell
        deep = box.depth > _DEEPEST_DIVE * len(cell)
        return bool(point and not deep and all(lo <= point[key] < hi for key, (lo, hi) in cell.items()))

    def _is_finished(self) -> bool:
        if self.undecided <= 0.999 * self.width or self.work >= BUDGET or self.deadline.passed:
            return True
        work, before = self.reviewed
        if self.work < max(2 * work, _FIRST_REVIEW / 2):
            return False
        self.reviewed = self.work, self.undecided
        # Each doubling of the work shrinks the undecided share by about the same factor.
        final = self.undecided * (self.undecided / before) ** math.log2(BUDGET / self.work)
        return work > 0 and final > max(0.5, self.width)

    def _method(self, task: Task) -> Settings:
        """The first that encloses the runs near the middle."""
        first = strategy.first_sets(task.outputs, task.end)
        middle = {key: self._middle(key, span) for key, span in task.ranges.items()}
        small = {
            key: Range(*(middle[key] + (end - middle[key]) / 256 for end in span))
            for key, span in task.ranges.items()
        }
        stiff = [strategy.LINEAR, strategy.first_implicit(task.model)]
        may_be_stiff = len(task.model.states) <= strategy.MOST_DENSE_STATES and strategy.suits_clocks(
            task.model
        )
        for settings in [first, *stiff * may_be_stiff]:
            reading = read(task, small, Attempt(replace(settings, max_work=2.0), _PRECISION), self.deadline)
            self.work += reading.work
            if not strategy.ran_out(reading.failure):
                return replace(settings, max_steps=max(settings.max_steps, 4 * reading.steps), max_work=4.0)
        return replace(first, max_work=4.0)

    def _middle(self, key: str, span: Range) -> Fraction:
        if key not in self.paving.drawn:
            return span.middle
        each = self.paving.drawn[key]
        median = each.quantile(float(each.cdf(span.lo) + each.cdf(span.hi)) / 2)
        inner = (span.hi - span.lo) / 10**6
        return short_decimal(median, Range(span.lo + inner, span.hi - inner), 3)

    def _read(self, jobs: list[tuple[Task, Cell, Attempt]]) -> list[Reading]:
        readings = spread(read, [(*job, self.deadline) for job in jobs])
        self.work += sum(reading.work + _READING for reading in readings)
        return readings

    def _examine(self, boxes: Sequence[_Box]) -> None:
        """Bound all runs on each box, and where that does not decide, the run that looks worst."""
        paving, tasks = self.paving, self.paving.tasks
        wanted = [(box, *place) for box in boxes for place in paving.open_parts(box.node)]
        jobs = [(tasks[i], paving.cell(i, box.node.cell, part), self.attempts[i]) for box, i, part in wanted]
        for box in boxes:
            box.guide = None
        for (box, claim, part), reading in zip(wanted, self._read(jobs), strict=True):
            if is_positive(reading):
                box.node.evidence.append(Holds(claim, part, reading))
            elif box.guide is None or _ends(reading)[::-1] < _ends(box.guide[2])[::-1]:
                box.guide = claim, part, reading

        suspects = []
        for box in boxes:
            if box.guide is None:
                continue
            claim, _, reading = box.guide
            if tasks[claim].full.ensemble.may_be_empty:
                continue
            run = self._suspect(box, claim, reading)
            if self.paving.remaining[claim].cell or run.disturbances:
                suspects.append((box, claim, run))
            elif is_negative(reading):
                box.node.evidence.append(Fails(claim, run, reading))
        jobs = [
            (self._driven(i, run), plan.failing_cell(tasks[i], box.node.cell, run), self.attempts[i])
            for box, i, run in suspects
        ]
        for (box, claim, run), reading in zip(suspects, self._read(jobs), strict=True):
            box.is_straddling = not is_positive(reading)
            if is_negative(reading):
                box.node.evidence.append(Fails(claim, run, reading))

    def _suspect(self, box: _Box, claim: int, reading: Reading) -> Run:
        task = self.paving.tasks[claim]
        run = guess(task, reading.cell, reading.limits[_weakest(reading)].gradient)
        if not task.claim.ensemble.system.disturbances:
            return run
        if claim not in box.signals or (box.depth % 2 == 0 and box.share > 1 / 100):
            middle = {key: self._middle(key, span) for key, span in box.node.cell.items()}
            found = falsify(task.full.bind(middle), deadline=self.deadline)
            box.signals[claim] = replace(found[0][2], values=found[0][2].values | middle) if found else run
            self.work += _FALSIFYING
        return task.full.ensemble.admitted(box.signals[claim])

    def _driven(self, claim: int, run: Run) -> Task:
        if (key := (claim, *run.disturbances.items())) not in self.driven:
            self.driven[key] = plan.under_signals(self.paving.tasks[claim], run)
        return self.driven[key]

    def _refined(self, box: _Box) -> list[_Box]:
        """Its halves. Or itself, with a cell of the remaining ranges halved, if those blur its bounds."""
        if box.guide is None:
            return []
        claim, part, reading = box.guide
        task, limit = self.paving.tasks[claim], reading.limits[_weakest(reading)]
        linear, curved = map(strategy.relative, reading.influence)
        slopes = abs(limit.gradient)
        weight = slopes.sum() / (slopes.sum() + limit.curvature + 1e-300) * (reading.failure is None)
        weight = weight if math.isfinite(weight) else 0.0
        scores = dict(
            zip(
                task.ranges,
                weight * strategy.relative(slopes) + (1 - weight) * (curved + 0.1 * linear),
                strict=True,
            )
        )
        shares = {key: float(self.paving.drawn[key].probability(span)) for key, span in box.node.cell.items()}
        shares = {key: share for key, share in shares.items() if key in scores and share > 1e-9}
        is_blurred = not box.is_straddling or reading.failure is not None
        if is_blurred and len(list(self.paving.open_parts(box.node))) < _MOST_PARTS:
            whole = self.paving.remaining[claim].cell
            own = dict(zip(whole, strategy.shares(whole, part.cell), strict=True))
            shares |= {key: share for key, share in own.items() if share > 1e-3}
            scores = scores if reading.failure else dict(zip(scores, curved + 0.1 * linear, strict=True))
        if not shares:
            return []
        widest = max(shares.values())
        key = max(shares, key=lambda key: scores[key] + 0.05 * shares[key] / widest)
        if key in part.cell:
            if not part.parts:
                part.split(key, part.cell[key].middle)
            return [box]
        return [self._box(half, box) for half in box.node.split(key, self._middle(key, box.node.cell[key]))]


def _ends(reading: Reading) -> tuple[float, float]:
    lower, upper = (min(bounds[side] for bounds in reading.bounds.values()) for side in (0, 1))
    return lower, upper


def _weakest(reading: Reading) -> str:
    """Of the requirements that are not proved, the one nearest to failing."""
    return min(
        reading.bounds,
        key=lambda key: (reading.bounds[key][0] > 0, np.nan_to_num(reading.bounds[key]).mean()),
    )
