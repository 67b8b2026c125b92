"""The temporal operators on polylines, exactly."""

import numpy as np

from stlset.traces.recorded import sweeps
from stlset.traces.recorded.polyline import Polyline, inserted, inside, minimum


def always(f: Polyline, opens: float, closes: float) -> Polyline:
    """The least of f over [t + opens, t + closes]: at one end of the window, or at a node inside it."""
    start = f.t[0]
    if opens == closes:
        return Polyline(f.t - opens, f.v).between(start) if opens else f
    f = f.between(start + opens)
    queue, (t, v) = np.empty(len(f.t), np.int64), np.empty((2, 6 * len(f.t)))
    count = sweeps.sliding_least(f, float(start), float(opens), float(closes), queue, t, v)
    return Polyline(t[:count].copy(), v[:count].copy())


def always_from_now(f: Polyline) -> Polyline:
    """The least of f from each instant on."""
    return _joined_by(f.t, np.fmin.accumulate(f.v[::-1])[::-1], f.v, f.v)


def until(hold: Polyline, goal: Polyline, opens: float, closes: float) -> Polyline:
    # If the goal is met within the window, and at some time with `hold` unbroken, then both at once.
    lasting = until_from_now(hold, goal)
    return minimum(always(lasting, 0, opens) if opens else lasting, -always(-goal, opens, closes))


def until_from_now(hold: Polyline, goal: Polyline) -> Polyline:
    """Within a segment, until is its value at the segment's end, clipped to [min(goal, hold), hold]."""
    t, low, high = np.empty((3, 2 * (len(hold.t) + len(goal.t))))
    count = sweeps.lesser([*hold, *goal], t, low, high)
    t, low, high, u = t[:count], low[:count], high[:count], np.empty(count)
    sweeps.clipped_backward([low, high], u)
    return _joined_by(t, u, low, high)


def historically(f: Polyline, opens: float, closes: float) -> Polyline:
    """The least of f over [t - closes, t - opens], with its first value held before its start, at 0."""
    delayed = Polyline(np.append(0, f.t + closes), np.append(f.v[0], f.v)) if closes else f
    return always(delayed, 0, closes - opens)


def from_the_start(*lines: Polyline) -> Polyline:
    """Historically of one line, or since of two, without a window."""
    mirrored = [Polyline(-f.t[::-1], f.v[::-1]) for f in lines]
    found = always_from_now(*mirrored) if len(lines) == 1 else until_from_now(*mirrored)
    return Polyline(0 - found.t[::-1], found.v[::-1].copy())


def since(hold: Polyline, goal: Polyline, opens: float, closes: float) -> Polyline:
    """As `until`, mirrored."""
    return minimum(historically(from_the_start(hold, goal), 0, opens), -historically(-goal, opens, closes))


def _joined_by(t: np.ndarray, u: np.ndarray, low: np.ndarray, high: np.ndarray) -> Polyline:
    """Join the nodes u: each segment follows `low` down, or `high` up, to the next node's level."""
    moves = u[1:] != u[:-1]
    segments = np.flatnonzero(moves & (u[1:] != low[1:]) if low is high else moves)
    here, level = u.take(segments), u.take(segments + 1)
    there = np.where(here > level, low.take(segments + 1), high.take(segments + 1))
    bends = there != level
    segments, _, times = inside(t, segments[bends], (level - here)[bends] / (there - here)[bends])
    return Polyline(*inserted(segments + 1, (t, times), (u, u.take(segments + 1)))).without_flats()
