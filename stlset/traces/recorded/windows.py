"""The temporal operators on polylines, exactly, as whole-array operations."""

import numpy as np

from stlset.traces.recorded.polyline import Polyline, aligned, inserted, inside, meeting, minimum, zeros


def always(f: Polyline, opens: float, closes: float) -> Polyline:
    """The least of f over [t + opens, t + closes]: at one end of the window, or at a node inside it."""
    start = f.t[0]
    if opens == closes:
        return Polyline(f.t - opens, f.v).between(start) if opens else f
    f = _thinned(f.between(start + opens), closes - opens)
    leave, enter = f.t - opens, f.t - closes
    early = enter.searchsorted(start, side="right")
    events = np.concatenate([leave, enter[early:]])
    order = events.argsort(kind="stable")  # a merge, since both halves are sorted
    t = events.take(order)
    last = np.flatnonzero(np.append(t[1:] != t[:-1], True))
    left = np.cumsum(order < len(leave)).take(last)
    t = t.take(last)
    within = _range_minima(f.v, left, last + (early + 1) - left)
    return _lowest(t, np.interp(t, leave, f.v), np.interp(t, enter, f.v), within).without_flats()


def _thinned(f: Polyline, width: float) -> Polyline:
    """A polyline with fewer nodes and the same minimum over every window of this width.

    A node with lower ones on both sides, at most `width` apart, is no window's minimum. Blocks of half that
    width find most such nodes. They go, except next to a node that stays, whose segments must not change.
    """
    count = len(f.t)
    size = min(int(width / (f.t[-1] - f.t[0]) * (count - 1)), count) // 2 if count > 256 else 0
    while size >= 4:
        whole = count - count % size
        narrow = f.t[2 * size - 1 : whole : size] - f.t[: whole - size : size] <= width  # pairs of blocks
        if narrow.mean() > 0.9:
            break
        size = size * 7 // 8
    else:
        return f
    blocks = f.v[:whole].reshape(-1, size)
    running = np.fmin.accumulate(blocks, axis=1)
    falling, least = blocks == running, running[:, -1:].copy()
    np.fmin.accumulate(blocks[:, ::-1], axis=1, out=running[:, ::-1])
    rising = blocks == running
    matters = np.ones(count, bool)
    rows = matters[:whole].reshape(-1, size)
    rows[1:-1] = (falling & rising)[1:-1]
    rows[1:] |= falling[1:] & (blocks[1:] <= least[:-1])
    rows[:-1] |= rising[:-1] & (blocks[:-1] <= least[1:])
    rows[1:][~narrow] = rows[:-1][~narrow] = True
    keep = matters.copy()
    keep[1:] |= matters[:-1]
    keep[:-1] |= matters[1:]
    return f.only(np.flatnonzero(keep))


def _range_minima(values: np.ndarray, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """min(values[first:stop]) for each pair, from two overlapping runs whose length is a power of two."""
    result = np.full(len(first), np.inf)
    levels = np.frexp((stop - first).astype(np.float32))[1].astype(np.int8)
    run = 1
    for level in range(1, int(levels.max()) + 1):
        if len(chosen := np.flatnonzero(levels == level)):
            result[chosen] = np.minimum(values.take(first.take(chosen)), values.take(stop.take(chosen) - run))
        values, run = np.minimum(values[:-run], values[run:]), 2 * run
    return result


def _lowest(t: np.ndarray, a: np.ndarray, b: np.ndarray, level: np.ndarray) -> Polyline:
    """The least of two polylines and of a `level` that holds from each node to the next."""
    v = np.minimum(np.minimum(a, b), level)
    straight = (v[:-1] == level[:-1]) & (v[1:] == level[:-1])
    for line in a, b:
        lowest = line == v
        straight |= lowest[:-1] & lowest[1:]
    bent = np.flatnonzero(~straight)
    # The least of three lines is concave, so the two at its ends meet unless the third cuts the corner.
    left = np.stack([a.take(bent), b.take(bent), level.take(bent)])
    right = np.stack([a.take(bent + 1), b.take(bent + 1), left[2]])
    with np.errstate(all="ignore"):
        rise = np.nan_to_num(right - left)
        first, last, column = left.argmin(axis=0), right.argmin(axis=0), np.arange(len(bent))

        def line_of(which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return left[which, column], rise[which, column]

        def corner(p: tuple[np.ndarray, ...], q: tuple[np.ndarray, ...]) -> tuple[np.ndarray, np.ndarray]:
            share = (q[0] - p[0]) / (p[1] - q[1])
            return share, np.where(abs(p[1]) <= abs(q[1]), p[0] + share * p[1], q[0] + share * q[1])

        p, q, third = line_of(first), line_of(last), line_of((3 - first - last) % 3)
        share, value = corner(p, q)
        cuts = third[0] + share * third[1] < value
        one, two = np.where(cuts, corner(p, third), (share, value)), np.where(cuts, corner(third, q), np.nan)
        start, end = t.take(bent), t.take(bent + 1)
        times = np.stack([start + one[0] * (end - start), start + two[0] * (end - start)], axis=1)
    keep = (start[:, None] < times) & (times < end[:, None])
    keep[:, 1] &= times[:, 1] > times[:, 0]
    values = np.stack([one[1], two[1]], axis=1)[keep]
    return Polyline(*inserted(np.repeat(bent + 1, 2)[keep.ravel()], (t, times[keep]), (v, values)))


def always_from_now(f: Polyline) -> Polyline:
    """The least of f from each instant on."""
    return _joined_by(f.t, np.fmin.accumulate(f.v[::-1])[::-1], f.v, f.v)


def until(hold: Polyline, goal: Polyline, opens: float, closes: float) -> Polyline:
    # If the goal is met within the window, and at some time with `hold` unbroken, then both at once.
    lasting = until_from_now(hold, goal)
    return minimum(always(lasting, 0, opens) if opens else lasting, -always(-goal, opens, closes))


def until_from_now(hold: Polyline, goal: Polyline) -> Polyline:
    """Within a segment, until is its value at the segment's end, clipped to [min(goal, hold), hold]."""
    t, high, low = aligned(hold, goal)
    segments, shares, times = zeros(t, high - low)
    values = meeting(high, low, segments, shares)
    t, high, low = inserted(segments + 1, (t, times), (high, values), (np.minimum(high, low), values))
    return _joined_by(t, _clipped_backward(low, high), low, high)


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


def _clipped_backward(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """u[i] = clip(u[i + 1], low[i], high[i]), ending at low[-1]. Two clips make one, so halve and recur."""
    if len(low) == 1:
        return low
    pairs = len(low) // 2
    halves = [np.empty(len(low) - pairs), np.empty(len(low) - pairs)]
    for half, bound in zip(halves, (low, high), strict=True):
        half[-1] = bound[-1]
        _clip(bound[1::2], low[: 2 * pairs : 2], high[: 2 * pairs : 2], half[:pairs])
    u = np.empty(len(low))
    u[::2] = even = _clipped_backward(*halves)
    _clip(even[1:], low[1:-1:2], high[1:-1:2], u[1:-1:2])
    u[-1] = low[-1]
    return u


def _clip(values: np.ndarray, low: np.ndarray, high: np.ndarray, out: np.ndarray) -> None:
    np.minimum(np.maximum(values, low, out=out), high, out=out)


def _joined_by(t: np.ndarray, u: np.ndarray, low: np.ndarray, high: np.ndarray) -> Polyline:
    """Join the nodes u: each segment follows `low` down, or `high` up, to the next node's level."""
    moves = u[1:] != u[:-1]
    segments = np.flatnonzero(moves & (u[1:] != low[1:]) if low is high else moves)
    here, level = u.take(segments), u.take(segments + 1)
    there = np.where(here > level, low.take(segments + 1), high.take(segments + 1))
    bends = there != level
    segments, _, times = inside(t, segments[bends], (level - here)[bends] / (there - here)[bends])
    return Polyline(*inserted(segments + 1, (t, times), (u, u.take(segments + 1)))).without_flats()
