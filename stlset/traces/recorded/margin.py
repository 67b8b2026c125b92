"""A predicate's margin along a trace: exact if it is piecewise linear, and otherwise between two polylines."""

import numpy as np

from reach.expression import Expr, evaluate, floats, names, walk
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


class Margin:
    """The values `v` at the ticks `t`. If it is curved, it strays from each chord by at most `errors`."""

    def __init__(self, root: Expr, trace: Trace, samples: int) -> None:
        self.root, self.trace, self.shapes = root, trace, shapes(root)
        self.t = trace.ticks[:samples]
        # A rate jumps at each sample. The tick before it carries the value from the left.
        self.jumps = self.t[1:] if any(map(is_slope, names(root))) else self.t[:0]
        (self.t,) = inserted(np.arange(1, len(self.jumps) + 1), (self.t, self.jumps - 1))
        for node, shape in self.shapes.items():
            if shape == LINEAR and (kink := switch(node)) is not None:
                segments, _, times = zeros(self.t, self._values(kink, self.t))
                wide = self.t[segments + 1] - self.t[segments] > 1
                (self.t,) = inserted(segments[wide] + 1, (self.t, times[wide]))
        self.v = self._values(root, self.t)
        largest = max(self.v.max(), -self.v.min())
        self.errors: np.ndarray | None = None
        if self.shapes[root] == CURVED or not np.isfinite(largest):
            self.errors = self._errors(np.arange(len(self.t) - 1))
            largest = abs(self.v[np.isfinite(self.v)]).max(initial=0)
        self.size = float(max(largest, size_of_terms(root, trace)))

    @property
    def largest_error(self) -> float:
        """Among the segments on which it is defined."""
        return 0.0 if self.errors is None else self.errors.max(initial=0, where=np.isfinite(self.errors))

    @property
    def first_undefined(self) -> float | None:
        undefined = ~np.isfinite(self.v)
        if self.errors is not None and not undefined.any():
            undefined[:-1] = np.isinf(self.errors)
        return float(self.t[undefined.argmax()]) if undefined.any() else None

    def bounds(self, unbounded: float) -> tuple[Polyline, Polyline]:
        """Polylines below and above it, in which ±`unbounded` stands for no bound. They are one if it is exact."""
        if self.errors is None and not len(self.jumps):
            return (line := Polyline(self.t, self.v)), line
        return self._below(self.v, unbounded), -self._below(-self.v, unbounded)

    def _below(self, v: np.ndarray, unbounded: float) -> Polyline:
        if self.errors is not None:
            v = np.where(np.isfinite(v), v, -np.inf)
            errors = np.where(np.minimum(v[1:], v[:-1]) - self.errors > -unbounded, self.errors, np.inf)
            errors = np.pad(errors, 1)
            v = np.clip(v - np.maximum(errors[1:], errors[:-1]), -unbounded, unbounded)
        after = self.t.searchsorted(self.jumps)
        return Polyline(*inserted(after, (self.t, self.jumps - 0.5), (v, np.minimum(v[after - 1], v[after]))))

    def refine(self, levels: list[tuple[float, float]], tolerance: float, budget: int) -> int:
        """Split the loose segments that come near any of the `levels`, and return the number of new nodes."""
        if self.errors is None or not len(self.errors):
            return 0
        defined = np.isfinite(self.v)
        loose = np.flatnonzero(
            (self.errors > tolerance) & (defined[1:] | defined[:-1]) & (np.diff(self.t) > 2)
        )
        # A segment's error also shifts its neighbours' bounds, through the nodes that they share.
        around = np.where(defined, self.v, 0).take(loose + np.arange(-1, 3)[:, None], mode="clip")
        lo, hi = around.min(axis=0) - self.errors[loose], around.max(axis=0) + self.errors[loose]
        loose = loose[np.any([(lo <= top) & (hi >= bottom) for bottom, top in levels], axis=0)]
        start, width = self.t[loose], self.t[loose + 1] - self.t[loose]
        wanted = np.ceil(np.sqrt(self.errors[loose] / tolerance))
        parts = np.clip(wanted, 2, np.minimum(width, 256 if len(loose) < 1000 else 16)).astype(int)
        if not (count := int(np.searchsorted(np.cumsum(parts - 1), budget, side="right"))):
            return 0
        owner = np.repeat(np.arange(count), parts[:count] - 1)
        rank = np.arange(len(owner)) - np.searchsorted(owner, owner) + 1
        times = start[owner] + width[owner] * (rank / parts[owner])
        self.errors[loose[:count]] = np.nan
        before = loose[owner] + 1
        self.t, self.v = inserted(before, (self.t, times), (self.v, self._values(self.root, times)))
        (self.errors,) = inserted(before, (self.errors, np.full(len(times), np.nan)))
        split = np.flatnonzero(np.isnan(self.errors))
        self.errors[split] = self._errors(split)
        return len(times)

    def _values(self, root: Expr, ticks: np.ndarray) -> np.ndarray:
        (values,) = floats.values([root], self.trace.sampled(names(root), ticks))
        return values if np.ndim(values) else np.full(len(ticks), values)

    def _errors(self, segments: np.ndarray) -> np.ndarray:
        chunks = np.split(segments, range(_CHUNK, len(segments), _CHUNK))
        errors = np.concatenate(
            [self._chord_errors(self.t[k], self.t[k + 1]) for k in chunks if len(k)] or [[]]
        )
        return np.where(np.isfinite(self.v[segments] + self.v[segments + 1]), errors, np.inf)

    def _chord_errors(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """The least of three bounds: the width of f's range, h/4 times that of f', and h²/8 times |f''|."""
        slope = slope_of(self.root)
        roots = [self.root, slope, slope_of(slope)]
        left = self.trace.sampled(names(*roots), start)
        right = left | self.trace.sampled([key for key in left if not is_slope(key)], end)
        # The grid has the kinks of linear parts, so their ranges are those of their ends.
        linear = [n for n in walk(roots) if n.op == "name" or self.shapes.get(n) == LINEAR]
        known = dict(
            zip(linear, map(hull, floats.values(linear, left), floats.values(linear, right)), strict=True)
        )
        curved = [node for node, shape in self.shapes.items() if shape == CURVED]
        kinks = [kink for node in curved if (kink := switch(node)) is not None]
        steps = [
            node.args[0] if node.op == "where" else node for node in curved if node.op in ("where", "floor")
        ]
        value, first, second, *switches = ranges([*roots, *kinks, *steps], known)
        h = (end - start) / float(self.trace.per_unit)
        with np.errstate(all="ignore"):
            smooth, continuous = h * h / 8 * np.maximum(-second[0], second[1]), h / 4 * (first[1] - first[0])
            for lo, hi in switches[: len(kinks)]:
                smooth = np.where((lo < 0) & (hi > 0), np.inf, smooth)
            error = np.fmin(smooth, continuous)
            for step, (lo, hi) in zip(steps, switches[len(kinks) :], strict=True):
                error = np.where(lo < hi if step.op == "floor" else (lo < 0) & (hi >= 0), np.inf, error)
            width = value[1] - value[0]
            return np.where(np.isfinite(width), np.fmin(error, width), np.inf)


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
