"""The trails of accurate runs, as the arrays that a replay reads."""

from typing import Any, NamedTuple

import numpy as np

from reach.simulation.adaptive import Batch, layout
from reach.simulation.adaptive.lowering import Program
from reach.simulation.grid import Grid

FLOW, STAY = -1, -2  # what leads to a point, unless a transition does
MOST_SLIDING = 4  # surfaces at once. On further ones, the derivative is that of the switch's plain value
_LENGTHS = 1, 2, 4  # of trails, in usual ones. Each is compiled anew
_SERVED = 0.9  # the share of the runs whose whole trails decide the length
_STRIDE = 1.5  # RK4 steps of a simulation that one of a derivative may stand for


class Trail(NamedTuple):
    """Arrays of (run, point, ...). A run that failed has states of NaN.

    A point is reached by its `cause`, after a `wait`, and lies in a `cell` of the grid. `held` has the sides
    and integers of the surfaces, and `sliding` the numbers of some, or -1. At a crossing of a `surface`, the
    states have these `rates`, and a rise of its margin by 1 makes it later by `delay`.

    `shown` is (run, time): the point that stands for each of `shown_times`.
    """

    cause: Any
    time: Any
    wait: Any
    cell: Any
    state: Any
    held: Any
    sliding: Any
    surface: Any
    rates: Any
    delay: Any
    shown: Any


def shown_times(grid: Grid) -> np.ndarray:
    """The samples, and two times within each cell, which stand for its first and last crossing.

    So all runs share their times, and yet a peak at a jump, or a pulse between two samples, has a place.
    """
    return np.interp(np.arange(3 * len(grid.times) - 2) / 3, np.arange(len(grid.times)), grid.times)


def trail_options(grid: Grid, stops: int) -> tuple[int, float]:
    """The `trail` to ask of a `Simulator` whose runs have about so many timed jumps."""
    usual = 3 * len(grid.times) // 2 + 2 * stops + 32
    return usual * _LENGTHS[-1], np.inf if grid.method == "implicit" else _STRIDE * grid.substeps


def trail_of(program: Program, batch: Batch, grid: Grid, dtype: Any) -> Trail:
    """A run that was simulated for only the first samples, or whose trail does not fit, then stands still."""
    usual, fine = batch.trail.shape[1] // _LENGTHS[-1], batch.status == layout.FINE
    needed = np.quantile(batch.marks[fine], _SERVED) if fine.any() else 0
    length = usual * next((times for times in _LENGTHS if usual * times >= needed), _LENGTHS[-1])
    places, last = np.arange(length), np.clip(batch.marks, 1, length)[:, None] - 1
    runs, real = np.arange(len(last))[:, None], (places <= last) & fine[:, None]
    edges = np.cumsum([1, 1, 1, len(program.states), 1, len(program.moving), len(program.surfaces)])
    points = np.split(batch.trail[runs, np.minimum(places, last)], edges, axis=2)
    kind, surface, slope, state, time, rates, sides, integers = points
    kind, surface, slope, time = (column[..., 0] for column in (kind, surface, slope, time))
    kind = np.where(real, kind, layout.ON_THE_WAY)

    wait, crossing = np.diff(time, prepend=grid.times[0]) * real, kind == layout.BEFORE_CROSSING
    slides = sides == layout.SLIDES
    most = min(slides[real].sum(axis=-1).max(initial=0), MOST_SLIDING)
    sliding = (
        np.argsort(~slides, axis=2, kind="stable")[..., :most] if most else np.zeros((*kind.shape, 0), int)
    )
    with np.errstate(all="ignore"):
        # A run that only grazes a surface has no such derivative.
        timed = crossing & (surface >= 0) & (np.abs(slope) > 1e-20)
        trail = Trail(
            cause=np.where(kind >= 0, kind, np.where((wait > 0) | crossing, FLOW, STAY)).astype(np.int32),
            time=time,
            wait=wait,
            cell=np.maximum(np.searchsorted(grid.times, time, "right") - 1, 0),
            state=np.where(fine[:, None, None], state, np.nan),
            held=np.concatenate([np.where(slides, 0, sides), integers], axis=2),
            sliding=np.where(np.take_along_axis(slides, sliding, axis=2), sliding, -1.0),
            surface=np.where(timed, surface, -1).astype(np.int32),
            rates=np.where(timed[..., None], rates, 0),
            delay=np.where(timed, -1 / slope, 0),
            shown=_shown(kind, last, len(grid.times)),
        )
        return Trail(*(part.astype(dtype if part.dtype.kind == "f" else np.int32) for part in trail))


def _shown(kind: np.ndarray, last: np.ndarray, samples: int) -> np.ndarray:
    """In each cell, the points after its first crossing and before its last, in order, or else its ends."""
    shown = np.repeat(last, 3 * samples, axis=1).reshape(len(kind), samples, 3)
    cell = np.cumsum(kind == layout.SAMPLE, axis=1) - 1
    run, place = np.nonzero(kind == layout.SAMPLE)
    shown[run, cell[run, place]] = place[:, None]
    following = np.concatenate([shown[:, 1:, 0], last], axis=1)
    first, final = following.copy(), np.full_like(following, -1)
    for found, keep, limit in (
        (first, np.minimum, layout.AFTER_CROSSING),
        (final, np.maximum, layout.BEFORE_CROSSING),
    ):
        run, place = np.nonzero(kind == limit)
        keep.at(found, (run, cell[run, place]), place)
    final = np.where(final < 0, shown[..., 0], final)
    shown[..., 1], shown[..., 2] = np.minimum(first, final), np.maximum(first, final)
    return shown.reshape(len(kind), -1)[:, :-2]
