"""The goal of a paving that bounds the share of draws that hold."""

import heapq
import math
from collections.abc import Mapping
from fractions import Fraction

from reach.core.cells import Cell
from reach.decimals import short_decimal
from reach.model.distributions import Distribution, Uniform
from reach.model.system import Range
from stlset.core.paving import Paving, probability
from stlset.outcome import Verdict
from stlset.search.paving import Box, Goal, Queue

BUDGET = 60.0  # work, in units of roughly a second of one core
_TAILS = 0.05  # of the width: the probability that is left outside the root
_FIRST_REVIEW = 3.0  # the work from which a paving that will stay mostly undecided is given up
_LARGEST_BATCH = 16
_DEEPEST_DIVE = 6  # halvings for each drawn value, on the way to the most promising draw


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


class Share(Goal):
    """The most probable box goes first, until under `width` is undecided.

    Before that, a box around the `promising` draw is proved.
    """

    needs_proofs, precision = True, 0.1

    def __init__(
        self,
        paving: Paving,
        drawn: Mapping[str, Distribution],
        width: float,
        promising: Mapping[str, float] | None,
    ) -> None:
        self.paving, self.drawn, self.width, self.promising = paving, drawn, width, promising
        self.proved, self.undecided = 0.0, 1.0
        self.reviewed = 0.0, 1.0  # the work and the undecided share at the last review

    def measure(self, key: str, span: Range) -> float:
        share = float(self.drawn[key].probability(span))
        return share if share > 1e-9 else 0.0

    def middle(self, key: str, span: Range) -> Fraction:
        each = self.drawn[key]
        median = each.quantile(float(each.cdf(span.lo) + each.cdf(span.hi)) / 2)
        inner = (span.hi - span.lo) / 10**6
        return short_decimal(median, Range(span.lo + inner, span.hi - inner), 3)

    def urgency(self, box: Box) -> float:
        point, cell = self.promising, box.node.cell
        may_dive = point and box.depth <= _DEEPEST_DIVE * len(cell)
        dives = may_dive and point and all(lo <= point[key] < hi for key, (lo, hi) in cell.items())
        return self._share(box) + bool(dives)

    def note(self, box: Box, verdict: Verdict) -> None:
        if verdict != Verdict.UNKNOWN:
            self.undecided -= (share := self._share(box))
            self.proved += share * (verdict == Verdict.PROVED)

    def wants_falsifier(self, box: Box) -> bool:
        """Enclosures point to bad corners themselves, but not to disturbances."""
        if not (box.guide and self.paving.tasks[box.guide[0]].claim.ensemble.system.disturbances):
            return False
        is_new = all(claim != box.guide[0] for claim, _ in box.falsified)
        return is_new or (box.depth % 2 == 0 and self._share(box) > 1 / 100)

    def take(self, queue: Queue, work: float) -> list[Box]:
        """Only as many as may be needed, and none that is far less probable than the first."""
        if not queue or self._is_finished(work):
            return []
        taken: list[Box] = []
        least, missing = min(-queue[0][0], 1) / 4, 2 * (self.undecided - 0.99 * self.width)
        while queue and len(taken) < _LARGEST_BATCH and missing > 0 and -queue[0][0] >= least:
            urgency, _, box = heapq.heappop(queue)
            taken.append(box)
            missing -= -urgency if urgency >= -1 else -urgency - 1
        return taken

    def state(self, queue: Queue) -> str:
        lower, upper = self.proved, self.proved + self.undecided
        return f"Paving: share in [{lower:.4f}, {upper:.4f}], {len(queue)} open boxes"

    def _share(self, box: Box) -> float:
        return float(probability(self.drawn, box.node.cell))

    def _is_finished(self, work: float) -> bool:
        if self.undecided <= 0.999 * self.width or work >= BUDGET:
            return True
        earlier, before = self.reviewed
        if work < max(2 * earlier, _FIRST_REVIEW / 2):
            return False
        self.reviewed = work, self.undecided
        # Each doubling of the work shrinks the undecided share by about the same factor.
        final = self.undecided * (self.undecided / before) ** math.log2(BUDGET / work)
        return earlier > 0 and final > max(0.5, self.width)
