"""Collect the segments of a tube in bounded memory."""

import numpy as np

from reach.arithmetic.interval import Array
from reach.arithmetic.rounding import quietly
from reach.core.tube import HI, LO, merged
from reach.kernels import Stacks

_MEMORY = 4_000_000  # numbers in a tube


class Recorder:
    """Segment i ends at `ticks[i + 1]`, in units of 1/`unit`. When there are many, neighbours are merged."""

    def __init__(self, unit: int, example: Stacks, most: int = 8192) -> None:
        self.unit, self.ticks, self._parts = unit, [0], [example[:0]]
        self._most = min(max(_MEMORY // max(1, example.size), 128), most)

    @property
    def curves(self) -> Stacks:
        self._parts = [np.concatenate(self._parts)]
        return self._parts[0]

    def add(self, ends: list[int], curves: Stacks) -> None:
        self.ticks += ends
        self._parts.append(curves)
        if len(self.ticks) > 2 * self._most and ends[-1] != self.ticks[-2]:
            starts = self._groups(whole := self.curves)
            self.ticks = [self.ticks[i] for i in starts] + self.ticks[-1:]
            self._parts = [merged(whole, starts)]

    @quietly
    def _groups(self, curves: Stacks) -> Array:
        """Where to start groups of segments that each span little time and little movement."""
        ends = curves[:, [0, -1]][..., [LO, HI]]
        moved = abs(ends[:, 1] - ends[:, 0]).sum(-1)
        moved[1:] += abs(np.diff(ends[:, 0], axis=0)).sum(-1)
        spent = np.diff([tick / self.unit for tick in self.ticks])
        weight = np.nan_to_num(moved / moved.sum(0)).max(1, initial=0)
        weight = np.cumsum(np.nan_to_num(weight / weight.sum()) + spent / spent.sum())
        return np.unique((weight * self._most / 2).astype(int), return_index=True)[1]
