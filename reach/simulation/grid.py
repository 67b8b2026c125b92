"""The samples and steps of a differentiable simulation, chosen from what adaptive runs needed."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from reach.model.ensemble import Ensemble
from reach.simulation.timetable import jump_times

MAX_SAMPLES = 400  # beyond this, further steps go between the samples


class Grid(NamedTuple):
    """Samples at `times`, with `substeps` steps of "rk4" or "euler" between them, or "implicit" ones."""

    times: np.ndarray
    substeps: int = 1
    method: str = "rk4"

    @property
    def steps(self) -> int:
        return (len(self.times) - 1) * self.substeps


def landmarks(ensemble: Ensemble, end: float, marks: Iterable[float] = ()) -> np.ndarray:
    """The times that every grid holds: jumps, `marks`, the two ends and 0.

    There is also an instant just before each jump, unless the jumps are so many that they are a grid.
    """
    jumps = jump_times(ensemble, end)
    before = jumps[1:] - 1e-4 * np.diff(jumps) if len(jumps) <= MAX_SAMPLES / 8 else []
    others = np.array([0, end, *marks], float)
    return np.unique(np.concatenate([jumps, before, others[(others >= jumps[0]) & (others <= end)]]))


def spread(fixed: np.ndarray, times: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The `fixed` times, and between them enough others to put `counts` in each interval of `times`."""
    total = np.concatenate([[0], np.cumsum(counts)])
    at = np.interp(fixed, times, total)
    pieces = np.maximum(np.ceil(np.diff(at) - 1e-6), 1).astype(int)
    which = np.repeat(np.arange(len(pieces)), pieces)
    share = (np.arange(len(which)) - np.repeat(np.cumsum(pieces) - pieces, pieces)) / pieces[which]
    between = np.interp(at[which] + share * np.diff(at)[which], total, times)
    return np.unique(np.concatenate([fixed, between[share > 0]]))


def even_times(fixed: np.ndarray, count: float) -> np.ndarray:
    """The `fixed` times, with gaps no longer than those of `count` equal steps."""
    return spread(fixed, fixed[[0, -1]], np.array([count]))


def fitted_grid(fixed: np.ndarray, times: np.ndarray, need: np.ndarray, least: int) -> Grid:
    """A grid with `need[i]` RK4 steps after `times[i]`, and everywhere as dense as `least` equal steps."""
    counts = np.maximum(need[: len(times) - 1], least * np.diff(times) / (times[-1] - times[0]))
    substeps = math.ceil(counts.sum() / max(MAX_SAMPLES, 2 * least, len(fixed)))
    return Grid(spread(fixed, times, counts / substeps), substeps)
