"""The goal of a paving that proves that no parameters work: every box has a run that fails throughout it."""

import heapq
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from reach.deadline import Deadline
from reach.errors import InputError
from reach.model.system import Range
from stlset.claim import Claim
from stlset.core.paving import Paving
from stlset.outcome import Outcome, Verdict
from stlset.search.paving import Box, Goal, Queue, pave

BUDGET = 15.0
_FALSIFY_EVERY = 4  # halvings, while the runs at hand look bad enough
_LARGEST_BATCH = 8
_THINNEST = 2.0**-40  # of a range, below which it is not cut


def prove_infeasible(
    claims: Sequence[Claim],
    parameters: Mapping[str, Range],
    *,
    effort: float = 1.0,
    deadline: Deadline | None = None,
    progress: Callable[[str], None] | None = None,
) -> Outcome:
    """INFEASIBLE, with an upper bound on the best margin of any parameters, or UNKNOWN."""
    try:
        paving = Paving.of(claims, parameters)
    except InputError as error:  # such as a window's end that is a parameter
        return Outcome(Verdict.UNKNOWN, (-math.inf, math.inf), {}, str(error))
    work = pave(paving, _RulingOut(parameters, BUDGET * effort), deadline or Deadline(), progress)
    return replace(paving.infeasibility(), plan=paving.plain(), work=work)


class _RulingOut(Goal):
    """The box with the highest bound goes first, and one that cannot be refuted ends the search."""

    needs_proofs, precision = False, 0.01

    def __init__(self, whole: Mapping[str, Range], budget: float) -> None:
        self.whole, self.budget, self.is_hopeless = whole, budget, False

    def measure(self, key: str, span: Range) -> float:
        share = float((span.hi - span.lo) / (self.whole[key].hi - self.whole[key].lo or 1))
        return share if share > _THINNEST else 0.0

    def middle(self, key: str, span: Range) -> Fraction:
        """A range of several decades is halved on a logarithmic scale."""
        return min(span.middle, 4 * span.lo) if 0 < 16 * span.lo < span.hi else span.middle

    def urgency(self, box: Box) -> float:
        return box.upper

    def note(self, box: Box, verdict: Verdict) -> None:
        self.is_hopeless |= verdict != Verdict.REFUTED

    def wants_falsifier(self, box: Box) -> bool:
        return not box.looks_bad or box.depth % _FALSIFY_EVERY == 0

    def take(self, queue: Queue, work: float) -> list[Box]:
        count = 0 if self.is_hopeless or work > self.budget else min(1 + len(queue) // 8, _LARGEST_BATCH)
        return [heapq.heappop(queue)[-1] for _ in range(min(count, len(queue)))]

    def state(self, queue: Queue) -> str:
        best = -queue[0][0] if queue else 0
        return f"Ruling out parameters: best margin at most {best:.4g}, {len(queue)} open boxes"
