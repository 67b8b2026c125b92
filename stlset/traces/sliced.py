"""Bounds on the robustness of one run, from boxes that hold it between samples. Nothing is rounded outward.

They check the prover's bounds, so they share no code with it but the recursion over formulas.
"""

import math
from collections.abc import Mapping
from fractions import Fraction

import numpy as np

from reach.expression import Expr, walk
from reach.model.ensemble import Ensemble
from stlset.claim import Claim
from stlset.logic.formula import Formula, Predicate
from stlset.logic.semantics import Span, future, signal
from stlset.traces.recorded.ranges import Ends, ranges


class SlicedRun:
    """Robustness signals of one run, as bounds on each slice of time between two of the even `edges`.

    `boxes` hold the run on each step between two `times`, which include the edges. Axes before that of time
    hold more runs.
    """

    def __init__(
        self, claim: Claim, single: Ensemble, edges: np.ndarray, times: np.ndarray, boxes: dict[Expr, Ends]
    ) -> None:
        self._claim, self._single, self._boxes = claim, single, boxes
        self._shape = np.broadcast_shapes(*(np.shape(lo) for lo, _ in boxes.values()))
        self._firsts = np.minimum(np.searchsorted(times, edges[:-1]), len(times) - 2)
        self._count, self._end = len(self._firsts), claim.last_read

    def robustness(self, key: str) -> Ends:
        lo, hi = signal(self._claim.formulas[key], self)
        return lo[..., 0], hi[..., 0]

    def leaf(self, formula: Formula) -> Ends | None:
        if not isinstance(formula, Predicate):
            return None
        (margin,) = self._single.written_out([formula.margin])
        known = dict(self._boxes)
        for node in walk([margin]):
            if node.op == "at":
                (lo, hi), index = self._sliced(node.args[0], known), self._index(node.args[1].value)
                known[node] = lo[..., index, None], hi[..., index, None]
        lo, hi = self._sliced(margin, known)
        undefined = np.isnan(lo) | np.isnan(hi)
        return np.where(undefined, -np.inf, lo), np.where(undefined, np.inf, hi)

    def negate(self, signal: Ends) -> Ends:
        return -signal[1], -signal[0]

    def minimum(self, first: Ends, second: Ends) -> Ends:
        return np.minimum(first[0], second[0]), np.minimum(first[1], second[1])

    def always(self, signal: Ends, span: Span) -> Ends:
        true = np.full(signal[0].shape, np.inf)
        return self.negate(self.until((true, true), self.negate(signal), span))

    def until(self, hold: Ends, goal: Ends, span: Span) -> Ends:
        if span is None:
            # From the horizon on, the window is the present instant.
            stop = self._index(self._claim.horizon) + 1
            lo, hi = (
                np.append(_until(p[..., :stop], q[..., :stop], 0, stop), np.minimum(p, q)[..., stop:], -1)
                for p, q in zip(hold, goal, strict=True)
            )
            return lo, hi
        start, end = (min(self._position(instant), Fraction(self._count)) for instant in span)
        # From anywhere in a slice, the window may meet the outer slices, and surely meets the inner ones.
        outer, inner = (math.floor(start), math.ceil(end)), (math.ceil(start), math.floor(end))
        if inner[0] <= inner[1]:
            lo = _until(hold[0], goal[0], *inner)
        else:
            lo = np.minimum(*(_until(hold[0], goal[0], offset, offset) for offset in outer))
        return lo, _until(hold[1], goal[1], *outer)

    def past(self, operands: list[Ends], span: Span) -> Ends:
        """Backwards, a window that is cut holds the first slice. Near its start it may also be empty."""
        whole = span or (Fraction(0), self._end)
        mirrored = [(lo[..., ::-1], hi[..., ::-1]) for lo, hi in operands]
        lo, hi = (x[..., ::-1] for x in future(self, mirrored, whole))
        empty, slices, start = np.inf if len(operands) == 1 else -np.inf, np.arange(self._count), whole[0]
        first = math.ceil(self._position(start))
        surely, perhaps = slices + 1 < first, slices < first + (start > 0)
        lo, hi = np.where(perhaps, np.minimum(lo, empty), lo), np.where(perhaps, np.maximum(hi, empty), hi)
        lo, hi = np.where(surely, empty, lo), np.where(surely, empty, hi)
        if self._claim.hold:  # the last slice stands for all later times, at which this window moves on
            lo[..., -1], hi[..., -1] = -np.inf, np.inf
        return lo, hi

    def _position(self, instant: Fraction) -> Fraction:
        return instant * self._count / self._end if self._end else Fraction(0)

    def _index(self, instant: Fraction) -> int:
        return min(math.floor(self._position(instant)), self._count - 1)

    def _sliced(self, root: Expr, known: Mapping[Expr, Ends]) -> Ends:
        lo, hi = (np.broadcast_to(end, self._shape) for end in ranges([root], known)[0])
        return np.minimum.reduceat(lo, self._firsts, -1), np.maximum.reduceat(hi, self._firsts, -1)


def _until(hold: np.ndarray, goal: np.ndarray, first: int, last: int) -> np.ndarray:
    """For each i, the greatest min(goal[j], hold[i], ..., hold[j]) for i + first <= j <= i + last."""

    def later(values: np.ndarray, by: int) -> np.ndarray:
        kept = max(values.shape[-1] - by, 0)
        moved = np.empty_like(values)
        moved[..., :kept], moved[..., kept:] = values[..., by:], values[..., -1:]
        return moved

    def doubled(width: int) -> Ends:
        held, best, done = hold, np.minimum(hold, goal), 1
        while (by := min(done, width - done)) > 0:
            best = np.maximum(best, np.minimum(held, later(best, by)))
            held, done = np.minimum(held, later(held, by)), done + by
        return held, best

    return np.minimum(doubled(first + 1)[0], later(doubled(last - first + 1)[1], first))
