"""A predicate's margin along a trace: exact if it is piecewise linear, or else between two polylines."""

from typing import NamedTuple

import numpy as np

from reach.expression import Expr, evaluate, floats, names, walk
from reach.expression.functions import SWITCHES
from stlset.traces.recorded.polyline import Polyline, inserted, zeros
from stlset.traces.recorded.ranges import hull, ranges
from stlset.traces.recorded.trace import Trace, is_slope, slope_of

CONSTANT, LINEAR, CURVED = range(3)  # within a segment; LINEAR allows kinks
_KEEP_LINEAR = ("add", "sub", "neg", "abs", "min", "max")
_CHUNK = 1 << 14  # segments whose ranges fit in the processor's cache


def shapes(root: Expr) -> dict[Expr, int]:
    """How each node varies between two samples."""

    def visit(node: Expr, *operands: int) -> int:
        if not operands:
            return LINEAR if node.op == "name" and not is_slope(node.value) else CONSTANT
        scaled = (node.op == "mul" and CONSTANT in operands) or (node.op == "div" and operands[1] == CONSTANT)
        return max(operands) if scaled or node.op in _KEEP_LINEAR or not any(operands) else CURVED

    nodes = walk([root])
    return dict(zip(nodes, evaluate(nodes, visit), strict=True))


def switch(node: Expr) -> Expr | None:
    """The expression at whose zeros a node has a kink."""
    return (
        node.args[0]
        if node.op == "abs"
        else node.args[0] - node.args[1]
        if node.op in ("min", "max")
        else None
    )


class Strays(NamedTuple):
    """How far a curve may be from each chord. Where its range says more, as across a step, that is given."""

    error: np.ndarray
    least: np.ndarray
    most: np.ndarray


class Margin:
    """The values `v` at the ticks `t`. If it is curved, `strays` bounds it on each segment."""

    def __init__(self, root: Expr, trace: Trace, samples: int) -> None:
        self.root, self.trace, self.shapes = root, trace, shapes(root)
        self.t = trace.knots[:samples]
        # The tick before a jump carries the value from the left. A rate jumps at each sample.
        self.jumps = trace.jumps[trace.jumps <= self.t[-1]]
        if any(map(is_slope, names(root))):
            own = self.t[1:] == trace.ticks[1:samples]
            self.jumps, bends = self.t[1:][own], np.flatnonzero(own & (np.diff(self.t) > 1)) + 1
            (self.t,) = inserted(bends, (self.t, self.t[bends] - 1))
        for node, shape in self.shapes.items():
            if shape == LINEAR and (kink := switch(node)) is not None:
                segments, _, times = zeros(self.t, self._values(kink, self.t))
                wide = self.t[segments + 1] - self.t[segments] > 1
                (self.t,) = inserted(segments[wide] + 1, (self.t, times[wide]))
        self.v = self._values(root, self.t)
        largest = max(self.v.max(), -self.v.min())
        self.strays: Strays | None = None
        if self.shapes[root] == CURVED or not np.isfinite(largest):
            self.strays = self._strays(np.arange(len(self.t) - 1))
            largest = abs(self.v[np.isfinite(self.v)]).max(initial=0)
        self.size = float(max(largest, size_of_terms(root, trace)))

    @property
    def largest_error(self) -> float:
        """Among the segments on which it is defined."""
        return self.strays.error.max(initial=0, where=np.isfinite(self.strays.error)) if self.strays else 0.0

    @property
    def first_undefined(self) -> float | None:
        undefined = ~np.isfinite(self.v)
        if self.strays and not undefined.any():
            undefined[:-1] = np.isinf(self.strays.error)
        return float(self.t[undefined.argmax()]) if undefined.any() else None

    def bounds(self, unbounded: float) -> tuple[Polyline, Polyline]:
        """Polylines below and above it, or twice the same if it is exact. ±`unbounded` is no bound."""
        if not self.strays and not len(self.jumps):
            return (line := Polyline(self.t, self.v)), line
        return self._below(1, unbounded), -self._below(-1, unbounded)

    def _below(self, sign: int, unbounded: float) -> Polyline:
        v = sign * self.v
        if self.strays:
            error, flat = self.strays.error, self.strays.least if sign > 0 else -self.strays.most
            v = np.where(np.isfinite(v), v, -np.inf)
            left, right = (np.where(np.isnan(flat), end - error, flat) for end in (v[:-1], v[1:]))
            lost = np.minimum(left, right) <= -unbounded
            left[lost] = right[lost] = -np.inf
            v = np.minimum(np.append(left, v[-1]), np.append(v[0], right)).clip(-unbounded, unbounded)
        after = self.t.searchsorted(self.jumps)
        return Polyline(*inserted(after, (self.t, self.jumps - 0.5), (v, np.minimum(v[after - 1], v[after]))))

    def refine(self, levels: list[tuple[float, float]], tolerance: float, budget: int) -> int:
        """Split the loose segments that come near any of the `levels`. Return the number of new nodes."""
        if not self.strays:
            return 0
        errors, defined = self.strays.error, np.isfinite(self.v)
        # A segment's error also shifts its neighbours' bounds, through the nodes that they share.
        v = np.pad(np.where(defined, self.v, 0), 1, mode="edge")
        lo, hi = hull(v[:-3], v[1:-2], v[2:-1], v[3:])
        lo, hi = lo - errors, hi + errors
        near = np.any([(lo <= top) & (hi >= bottom) for bottom, top in levels], axis=0)
        loose = np.flatnonzero(
            near & (errors > tolerance) & (defined[1:] | defined[:-1]) & (np.diff(self.t) > 2)
        )
        start, width = self.t[loose], self.t[loose + 1] - self.t[loose]
        wanted = np.ceil(np.sqrt(errors[loose] / tolerance))
        parts = np.clip(wanted, 2, np.minimum(width, 256 if len(loose) < 1000 else 16)).astype(int)
        if not (count := int(np.searchsorted(np.cumsum(parts - 1), budget, side="right"))):
            return 0
        owner = np.repeat(np.arange(count), parts[:count] - 1)
        rank = np.arange(len(owner)) - np.searchsorted(owner, owner) + 1
        times, before = start[owner] + width[owner] * (rank / parts[owner]), loose[owner] + 1
        self.t, self.v = inserted(before, (self.t, times), (self.v, self._values(self.root, times)))
        errors[loose[:count]] = np.nan
        self.strays = Strays(*inserted(before, *((row, np.full(len(times), np.nan)) for row in self.strays)))
        split = np.flatnonzero(np.isnan(self.strays.error))
        for row, new in zip(self.strays, self._strays(split), strict=True):
            row[split] = new
        return len(times)

    def _values(self, root: Expr, ticks: np.ndarray) -> np.ndarray:
        (values,) = floats.values([root], self.trace.sampled(names(root), ticks))
        return values if np.ndim(values) else np.full(len(ticks), values)

    def _strays(self, segments: np.ndarray) -> Strays:
        rows = np.empty((3, len(segments)))
        for first in range(0, len(segments), _CHUNK):
            chunk = segments[first : first + _CHUNK]
            for row, values in zip(rows, self._chord_bounds(self.t[chunk], self.t[chunk + 1]), strict=True):
                row[first : first + _CHUNK] = values
        # A jump takes none of the values between its ends.
        rows[:, np.isin(self.t[segments + 1], self.trace.jumps)] = [[0.0], [np.nan], [np.nan]]
        undefined = ~(np.isfinite(self.v[segments]) & np.isfinite(self.v[segments + 1]))
        rows[:, undefined] = [[np.inf], [np.nan], [np.nan]]
        return Strays(*rows)

    def _chord_bounds(self, start: np.ndarray, end: np.ndarray) -> Strays:
        """The best of three bounds: f's range, h/4 times the width of that of f', and h²/8 times |f''|."""
        slope = slope_of(self.root)
        roots = [self.root, slope, slope_of(slope)]
        left = self.trace.sampled(names(*roots), start)
        right = left | self.trace.sampled([key for key in left if not is_slope(key)], end)
        # The grid has the kinks of linear parts, so their ranges are those of their ends.
        linear = [node for node in walk(roots) if node.op == "name" or self.shapes.get(node) == LINEAR]
        ends = map(hull, floats.values(linear, left), floats.values(linear, right))
        curved = [node for node, shape in self.shapes.items() if shape == CURVED]
        kinks = [kink for node in curved if (kink := switch(node)) is not None]
        steps = [node for node in curved if node.op in SWITCHES]
        tests = [node.args[0] if node.op == "where" else node for node in steps]
        value, first, second, *switches = ranges(
            [*roots, *kinks, *tests], dict(zip(linear, ends, strict=True))
        )
        h = (end - start) / float(self.trace.per_unit)
        with np.errstate(all="ignore"):
            error = h * h / 8 * np.maximum(-second[0], second[1])
            for lo, hi in switches[: len(kinks)]:
                error = np.where((lo < 0) & (hi > 0), np.inf, error)
            error = np.fmin(error, h / 4 * (first[1] - first[0]))
            for step, (lo, hi) in zip(steps, switches[len(kinks) :], strict=True):
                error = np.where((lo < 0) & (hi >= 0) if step.op == "where" else lo < hi, np.inf, error)
            width = value[1] - value[0]
            defined = np.isfinite(width)
            least, most = (np.where(defined & ~(error < width), side, np.nan) for side in value)
            return Strays(np.where(defined, np.fmin(error, width), np.inf), least, most)


def size_of_terms(root: Expr, trace: Trace) -> float:
    """Roughly the largest term that the expression adds or subtracts, which sets its rounding error."""

    def visit(node: Expr, *sizes: float) -> float:
        if node.is_number:
            return abs(floats.nearest(node.value))
        if node.op == "mul":
            return sizes[0] * sizes[1]
        if node.op == "div" and node.args[1].is_number and sizes[1]:
            return sizes[0] / sizes[1]
        return max(sizes) if node.op in _KEEP_LINEAR else float(trace.sizes.get(node.value, 0))

    return min(evaluate([root], visit)[0], 1e290)
