"""Shrink a region that holds all runs, round after round, and give its bounds as a tube."""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from reach.arithmetic.interval import Interval
from reach.core.cells import Cell
from reach.core.outputs import Outputs
from reach.core.status import Cause, Failure
from reach.core.tube import Tube, flat_curves
from reach.deadline import Deadline
from reach.model.relaxation import network_weights
from reach.trapping import guesses
from reach.trapping.region import Region
from reach.trapping.terms import UndefinedError

_ROUNDS = 8
_TERM_WORK, _PROGRAM_WORK = 1.2e-5, 4e-3


class _Shrinking:
    def __init__(self, region: Region, wanted: set[str]) -> None:
        self.region, self._programs = region, 0
        # The sides that are asked for, and those of the states that they read, get the best sums.
        self._wanted = {region.terms.slots[key] for key in wanted}
        self._wanted = self._wanted.union(*(region.terms.states_in(region.rates[i]) for i in self._wanted))

    @property
    def work(self) -> float:
        return _TERM_WORK * self.region.terms.work + _PROGRAM_WORK * self._programs

    def moves(self) -> Iterator[None]:
        """It may be stopped after any of them."""
        region = self.region
        signs = guesses.signs(region)
        while failing := region.assume(signs):
            signs = [cut for cut in signs if cut not in failing]
            yield
        for weights in guesses.conserved_sums(region):
            region.spend(weights)
            yield
        for _ in range(_ROUNDS):
            before = dict(region.polytope.box)
            yield from self._move_sides()
            yield from self._cover()
            region.polytope = region.polytope.with_all(region.polytope.half_spaces)
            if region.polytope.box == before:
                return

    def _move_sides(self) -> Iterator[None]:
        for slot in self.region.names:
            for sign in 1, -1:
                if side := guesses.nearer_side(self.region, slot, sign):
                    self.region.assume([side])
                self.region.spend({slot: Fraction(sign)})
                yield

    def _cover(self) -> Iterator[None]:
        sums = guesses.CoveringSums(self.region)
        for slot in sums.slots:
            if slot in self._wanted or self.region.polytope.box[slot][1] == math.inf:
                self._programs += 1
                if weights := sums.around(slot):
                    self.region.spend(weights)
                yield


def trapped(outputs: Outputs, cell: Cell, max_work: float, end: Fraction, deadline: Deadline) -> Tube:
    """One segment for the whole time, or none."""
    model, work, bounds = outputs.model, 0.0, None
    if not (model.is_hybrid or network_weights(model)):
        try:
            region = Region(model, {key: cell[key] for key in model.ensemble.ranges}, end)
            search = _Shrinking(region, {key for channel in outputs.combinations for key, _ in channel})
            for _ in search.moves():
                if (work := search.work) > max_work or deadline.passed:
                    break
            bounds = (
                [region.bounds(channel) for channel in outputs.combinations] if region.holds_runs() else None
            )
        except (UndefinedError, RecursionError):  # a coefficient overflows, or a rate is nested too deeply
            bounds = None
    count, failure = len(outputs.combinations), Failure(Cause.NOT_NEEDED, 0.0) if bounds is None else None
    rows = np.tile(np.reshape(bounds or np.zeros((count, 2)), (1, count, 2)), (0 if failure else 2, 1, 1))
    ticks = np.array([0] if failure else [0, end.numerator, end.numerator], dtype=object)
    curves, hints = (
        flat_curves(Interval(rows[..., 0], rows[..., 1])),
        (np.zeros(count), np.zeros((2, len(cell)))),
    )
    return Tube(ticks, end.denominator, curves, failure, 0, work, np.zeros(0, int), *hints)
