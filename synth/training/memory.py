"""The runs that each candidate meets: fresh ones with a buffer of counterexamples, or lasting adversaries.

Runs are points of a unit cube, in arrays of shape (candidate, run, coordinate).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from synth.training.settings import Settings

Draw = Callable[[int, int], np.ndarray]  # so many runs for each of so many candidates


class Buffer(NamedTuple):
    """First in, first out. `written` counts the counterexamples that each candidate has ever stored."""

    points: np.ndarray
    written: np.ndarray

    @classmethod
    def new(cls, draw: Draw, candidates: int, settings: Settings) -> Buffer:
        capacity = settings.capacity if settings.replayed else 1
        return cls(draw(candidates, 1).repeat(capacity, axis=1), np.zeros(candidates, int))

    def batch(self, draw: Draw, random: np.random.Generator, settings: Settings) -> np.ndarray:
        runs = draw(len(self.points), settings.runs + settings.replayed)
        held = np.minimum(self.written, self.points.shape[1])[:, None]
        picks = (random.random((len(runs), settings.replayed)) * held).astype(int)
        stored = np.take_along_axis(self.points, picks[..., None], axis=1)
        runs[:, settings.runs :] = np.where(held[..., None] > 0, stored, runs[:, settings.runs :])
        return runs

    def after(
        self, runs: np.ndarray, levels: np.ndarray, slopes: np.ndarray, random: np.random.Generator
    ) -> Buffer:
        return self._storing(runs, ~(levels >= 0))

    def including(self, runs: np.ndarray, lasting: bool = False) -> Buffer:
        """With these runs among the counterexamples. Lasting ones get enough copies to be drawn often."""
        runs = runs.repeat(max(self.points.shape[1] // (8 * runs.shape[1]), 1) if lasting else 1, axis=1)
        return self._storing(runs, np.ones(runs.shape[:2], bool))

    def hardest(self) -> np.ndarray:
        """The latest counterexamples."""
        slots = np.maximum(self.written[:, None] - 1 - np.arange(8), 0) % self.points.shape[1]
        return np.take_along_axis(self.points, slots[..., None], axis=1)

    def _storing(self, runs: np.ndarray, chosen: np.ndarray) -> Buffer:
        points = self.points.copy()
        slots = (self.written[:, None] + chosen.cumsum(axis=1) - 1) % points.shape[1]
        points[chosen.nonzero()[0], slots[chosen]] = runs[chosen]
        return Buffer(points, self.written + chosen.sum(axis=1))


class Adversaries(NamedTuple):
    """Runs that climb the loss while the parameters descend it.

    A run earns `credit` by being its candidate's worst, and the one with the least makes room for a fresh
    one. The `pinned` ones, which a proof has found, stay as they are: a step could lose a narrow violation.
    """

    points: np.ndarray
    credit: np.ndarray
    pinned: np.ndarray
    age: np.ndarray

    @classmethod
    def new(cls, draw: Draw, candidates: int, settings: Settings) -> Adversaries:
        zeros = np.zeros((candidates, settings.runs))
        return cls(draw(candidates, settings.runs), zeros, zeros > 0, zeros + 2)

    def batch(self, draw: Draw, random: np.random.Generator, settings: Settings) -> np.ndarray:
        rows = np.arange(len(self.points))
        worth = np.where(self.pinned, np.inf, self.credit + (self.age < 3))
        slots = worth.argmin(axis=1)
        rows = rows[worth[rows, slots] < 0.2]
        self.points[rows, slots[rows]] = draw(len(self.points), 1)[rows, 0]
        self.credit[rows, slots[rows]] = self.age[rows, slots[rows]] = 0
        return self.points

    def after(
        self, runs: np.ndarray, levels: np.ndarray, slopes: np.ndarray, random: np.random.Generator
    ) -> Adversaries:
        credit = 0.95 * self.credit
        credit[np.arange(len(runs)), np.nan_to_num(levels, nan=-np.inf).argmin(axis=1)] += 0.1
        # A newcomer leaps to a corner. Later strides are short, to settle on a worst run inside the box.
        stride = ~self.pinned * np.maximum(0.4**self.age, 0.03) * (0.5 + random.random(self.age.shape))
        moved = np.clip(runs + stride[..., None] * np.sign(np.nan_to_num(slopes)), 0, 1)
        return Adversaries(moved, credit, self.pinned, self.age + 1)

    def including(self, runs: np.ndarray, lasting: bool = False) -> Adversaries:
        """With the last of these runs in place of the least useful ones. At most half are ever pinned."""
        points, credit, pinned, age = (array.copy() for array in self)
        half = max(points.shape[1] // 2, 1)
        runs, rows = runs[:, -half:], np.arange(len(runs))[:, None]
        pinned &= not lasting
        slots = np.argsort(credit + 10 * pinned, axis=1, kind="stable")[:, : runs.shape[1]]
        points[rows, slots], credit[rows, slots], pinned[rows, slots], age[rows, slots] = (
            runs,
            0.5,
            lasting,
            9,
        )
        return Adversaries(points, credit, pinned, age)

    def hardest(self) -> np.ndarray:
        return self.points
