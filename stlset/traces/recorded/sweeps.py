"""The loops over polylines' nodes. Each fills the arrays that it is given, and returns how many it wrote."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from reach.kernels import Counts, Vector, helper, kernel

_PLAIN_NODES = 10_000  # that plain Python sweeps in a fraction of the time that loading a kernel takes


class Sweep:
    """A kernel that runs as plain Python, with the same results, until the work repays loading it."""

    def __init__(self, compiled: Any) -> None:
        self._compiled, self._nodes = compiled, 0

    def __call__(self, given: Iterable[np.ndarray], *rest: Any) -> int:
        arrays = [each if each.flags.carray else each.copy() for each in given]
        self._nodes += sum(map(len, arrays)) // 2
        if self._nodes > _PLAIN_NODES or self._compiled.is_loaded:
            return self._compiled(*arrays, *rest)
        with np.errstate(all="ignore"):
            return self._compiled.function(*arrays, *rest)


@helper(rounding="strict", inline=True)
def _value(t: Vector, v: Vector, following: int, shift: float, time: float) -> float:
    """The polyline, moved `shift` earlier, at a time from its node `following - 1` to before the next."""
    i = max(following - 1, 0)
    if following == 0 or following == len(t) or t[i] - shift == time:
        return v[i]
    return (v[i + 1] - v[i]) / (t[i + 1] - t[i]) * (time - (t[i] - shift)) + v[i]


@helper(rounding="strict", inline=True)
def _meeting(a: float, a_end: float, b: float, b_end: float) -> tuple[float, float]:
    """How far along two lines cross, and their value, from the flatter so that a level stays level."""
    share = (a - b) / ((a - b) - (a_end - b_end))
    return share, a + share * (a_end - a) if abs(a_end - a) <= abs(b_end - b) else b + share * (b_end - b)


@helper(rounding="strict", inline=True)
def _append(t: Vector, v: Vector, count: int, time: float, value: float) -> int:
    """A node that continues a level stretch takes the place of that stretch's end."""
    if count > 1 and value == v[count - 1] and value == v[count - 2]:
        count -= 1
    t[count], v[count] = time, value
    return count + 1


@kernel(rounding="strict")
def _lesser(ft: Vector, fv: Vector, gt: Vector, gv: Vector, t: Vector, least: Vector, first: Vector) -> int:
    """min(f, g) at the nodes of both, and where they cross. So is f, unless `first` is empty.

    The results need room for twice the nodes of both.
    """
    i = j = count = 0
    before = a_before = b_before = 0.0
    while i < len(ft) or j < len(gt):
        now = min(ft[i] if i < len(ft) else np.inf, gt[j] if j < len(gt) else np.inf)
        i += i < len(ft) and ft[i] == now
        j += j < len(gt) and gt[j] == now
        a, b = _value(ft, fv, i, 0.0, now), _value(gt, gv, j, 0.0, now)
        if count and (a < b) != (a_before < b_before):
            share, value = _meeting(a_before, a, b_before, b)
            time = before + share * (now - before)
            if before < time < now and len(first):
                t[count], least[count], first[count] = time, value, value
                count += 1
            elif before < time < now:
                count = _append(t, least, count, time, value)
        if len(first):
            t[count], least[count], first[count] = now, min(a, b), a
            count += 1
        else:
            count = _append(t, least, count, now, min(a, b))
        before, a_before, b_before = now, a, b
    return count


@kernel(rounding="strict")
def _sliding_least(
    ft: Vector, fv: Vector, start: float, opens: float, closes: float, queue: Counts, t: Vector, v: Vector
) -> int:
    """The least of f over [t + opens, t + closes] from `start` on. f has its first node at start + opens.

    Until a node enters or leaves the window, that is the least of three lines: f at both ends of the window,
    and the `level` of the lowest node inside. `queue` has the nodes inside that no later one undercuts.
    The results need room for six times the nodes.
    """
    left = entered = head = tail = count = 0
    now = before = start
    a_before = b_before = level = np.inf
    while True:
        while entered < len(ft) and ft[entered] - closes <= now:
            while tail > head and fv[queue[tail - 1]] >= fv[entered]:
                tail -= 1
            queue[tail] = entered
            tail, entered = tail + 1, entered + 1
        while left < len(ft) and ft[left] - opens <= now:
            left += 1
        while head < tail and queue[head] < left:
            head += 1
        a, b = _value(ft, fv, left, opens, now), _value(ft, fv, entered, closes, now)
        if count and min(a, b, a_before, b_before) < level:
            # The least of three lines is concave, so those at its ends meet unless the third cuts the corner.
            starts, ends = (a_before, b_before, level), (a, b, level)
            p = 0 if a_before <= min(b_before, level) else 1 if b_before <= level else 2
            q = 0 if a <= min(b, level) else 1 if b <= level else 2
            if ends[p] > ends[q] and starts[q] > starts[p]:
                r = 3 - p - q
                one = two = _meeting(starts[p], ends[p], starts[q], ends[q])
                if starts[r] + one[0] * (ends[r] - starts[r]) < one[1]:
                    one = _meeting(starts[p], ends[p], starts[r], ends[r])
                    two = _meeting(starts[r], ends[r], starts[q], ends[q])
                for share, value in (one, two):
                    time = before + share * (now - before)
                    if t[count - 1] < time < now:
                        count = _append(t, v, count, time, value)
        level = fv[queue[head]] if head < tail else np.inf
        count = _append(t, v, count, now, min(a, b, level))
        if left == len(ft):
            return count
        before, a_before, b_before = now, a, b
        now = min(ft[left] - opens, ft[entered] - closes if entered < len(ft) else np.inf)


@kernel(rounding="strict")
def _clipped_backward(low: Vector, high: Vector, u: Vector) -> int:
    """u[i] = clip(u[i + 1], low[i], high[i]), which ends at low[-1]."""
    value = low[len(low) - 1]
    for i in range(len(low) - 1, -1, -1):
        u[i] = value = min(max(value, low[i]), high[i])
    return len(low)


lesser, sliding_least, clipped_backward = map(Sweep, (_lesser, _sliding_least, _clipped_backward))
