"""Robustness of sampled signals, for training loops. It guides a search, and never decides a verdict.

A window reads the samples inside it, and interpolates its operand at an end that falls between two.
"""

from collections.abc import Callable, Mapping
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from reach.errors import InputError
from reach.expression import Expr, floats, walk
from stlset.logic import formula_of
from stlset.logic.formula import Formula, Predicate
from stlset.logic.semantics import Span, future, signal
from stlset.traces import inputs
from stlset.traces.extremes import SMOOTH, Exact, Extremes, select
from stlset.traces.sliding import Combine, fold, take

# The values at samples first..stop-1, computed when asked for: the root needs one instant, not all.
Lazy = Callable[[int, int], Array]


def robustness(
    formula: Formula | str,
    times: Any,
    signals: Mapping[str, Any],
    *,
    horizon: Any = None,
    smooth: Any = None,
    method: str = "weighted",
    over_time: bool = False,
) -> Any:
    """The robustness of sampled signals, as a loss for training. It works under jit, vmap and grad.

    Args:
        formula: A `Formula`, or its text.
        times: Concrete, and maybe uneven. A repeated time holds the two sides of a jump.
        signals: By name: a scalar, or an array with time on its last axis, which holds its last value.
        horizon: The end of the operators that have no window. By default the last time.
        smooth: A sharpness v > 0, which may be traced. It makes each minimum of values s smooth.
        method: "weighted" for the mean of s with weights exp(-v*s), or "logsumexp" for
            -log(sum(exp(-v*s)))/v.
        over_time: Give the robustness at each of `times`, and not only at the first.

    Returns:
        An array over the signals' leading axes, with their dtype. It is NaN if a value that is read is.

    Examples:
        >>> import jax
        >>> def margin(x):
        ...     return stlset.robustness("always (x <= 3)", [0, 1, 2], {"x": x})
        >>> value, gradient = jax.value_and_grad(margin)(jax.numpy.array([1, 2, 1.5]))
        >>> float(value), float(gradient[1])
        (1.0, -1.0)
    """
    if method not in SMOOTH:
        raise InputError(f"There is no smoothing method '{method}'. Choose from: {', '.join(SMOOTH)}.")
    if isinstance(smooth, int | float) and not 0 < smooth < np.inf:
        raise InputError("'smooth' is a sharpness above 0. Leave it out for the exact robustness.")
    times = inputs.stamps(times)
    formula = inputs.with_fixed_times(formula_of(formula), signals)
    used = inputs.used(formula, signals, len(times))
    end = float(times[-1] if horizon is None else horizon)
    program = _program(formula, times.tobytes(), times.dtype, end, method, over_time)
    # A Python number must not widen the dtype of the arrays beside it.
    arguments = {key: signals[key] if type(signals[key]) in (int, float) else a for key, a in used.items()}
    if any(isinstance(value, Array) for value in (smooth, *signals.values())):
        return program(arguments, smooth)
    with jax.enable_x64(True):
        result = program(arguments, smooth)
    return result if isinstance(result, jax.core.Tracer) else np.asarray(result)[()]


@lru_cache(maxsize=32)
def _program(
    formula: Formula, stamps: bytes, kind: np.dtype, end: float, method: str, over_time: bool
) -> Any:
    grid = Grid(np.frombuffer(stamps, kind), end)

    @jax.jit
    def stl_robustness(signals: dict[str, Array], smooth: Any) -> Array:
        dtype = jnp.result_type(float, *signals.values())
        extremes = Exact() if smooth is None else SMOOTH[method](jnp.asarray(smooth, dtype))
        sampled = Sampled(grid, {key: jnp.asarray(a, dtype) for key, a in signals.items()}, dtype, extremes)
        now = int(np.searchsorted(grid.times, grid.times[0], side="right")) - 1
        values = signal(formula, sampled)(*((0, len(grid.times)) if over_time else (now, now + 1)))
        values = jnp.where(sampled.undefined, jnp.nan, values)
        return values if over_time else values[..., 0]

    return stl_robustness


class Places(NamedTuple):
    """Instants, each `share` of the way from sample `index` to the next."""

    index: np.ndarray  # type: ignore[assignment]
    share: np.ndarray

    @property
    def above(self) -> np.ndarray:
        return self.index + (self.share > 0)

    def read(self, samples: Array, offset: int) -> Array:
        """Interpolate samples that begin at index `offset`."""
        below = take(samples, self.index - offset)
        if not self.share.any():
            return below
        share = self.share.astype(samples.dtype)
        return jnp.where(share > 0, (1 - share) * below + share * take(samples, self.above - offset), below)


class Grid:
    def __init__(self, times: np.ndarray, horizon: float) -> None:
        self.times, self.horizon = times.astype(float), horizon
        self.steps = np.diff(self.times, append=np.inf)
        # An instant within rounding of a sample is that sample: 0.1 + 0.2 must find 0.3.
        rounding = (
            4 * np.finfo(times.dtype if times.dtype.kind == "f" else float).eps * np.abs(self.times).max()
        )
        step = self.steps[self.steps > 0].min()
        self.slack = min(max(rounding, 1e-6 * step), step / 4) if step < np.inf else 0.0

    def locate(self, instants: np.ndarray) -> Places:
        index = np.maximum(np.searchsorted(self.times, instants + self.slack, side="right") - 1, 0)
        past = instants - self.times[index]
        return Places(index, np.where(past > self.slack, past, 0) / np.maximum(self.steps[index], 1e-300))

    def mirrored(self, first: int, stop: int, span: Span) -> tuple["Grid", int, np.ndarray]:
        """For past windows of samples first..stop-1: the samples that they read with time running backwards,
        the index of the earliest, and which windows are empty.
        """
        start, end = map(floats.nearest, span) if span else (0.0, np.inf)
        earliest = max(int(np.searchsorted(self.times, self.times[first] - end, side="right")) - 1, 0)
        earliest = min(earliest, first)
        empty = self.times[first:stop] + self.slack < self.times[0] + start
        return Grid(-self.times[earliest:stop][::-1], -self.times[earliest]), earliest, empty

    def windows(self, first: int, stop: int, span: Span) -> tuple[Places, Places]:
        """Where the windows of samples first..stop-1 open and close."""
        now = self.times[first:stop]
        here = Places(np.arange(first, stop), np.zeros(stop - first))
        if span is None:
            return here, self.locate(np.maximum(now, self.horizon))
        opens, closes = (self.locate(now + floats.nearest(end)) if end else here for end in span)
        return opens, closes


def _between(samples: Array, first: int, stop: int) -> Array:
    return samples[..., first:stop]


class Sampled:
    """The steps of the semantics. `undefined` notes each NaN as it is read, since reductions may drop it."""

    def __init__(self, grid: Grid, signals: dict[str, Array], dtype: Any, extremes: Extremes) -> None:
        self.grid, self.dtype, self.extremes = grid, dtype, extremes
        self.signals: dict[str, Any] = {"t": grid.times.astype(dtype)} | signals
        self.undefined: Any = False

    def leaf(self, formula: Formula) -> Lazy | None:
        if not isinstance(formula, Predicate):
            return None

        def margin(first: int, stop: int) -> Array:
            values = self._series(formula.margin, first, stop)
            self.undefined |= jnp.isnan(values).any(axis=-1, keepdims=True)
            return self.extremes.bounded(values)

        return cache(margin)

    def negate(self, signal: Lazy) -> Lazy:
        return lambda first, stop: -signal(first, stop)

    def minimum(self, first: Lazy, second: Lazy) -> Lazy:
        return cache(lambda *instants: self.extremes.minimum(first(*instants), second(*instants)))

    def always(self, signal: Lazy, span: Span) -> Lazy:
        return cache(partial(self._always, signal, span))

    def until(self, hold: Lazy, goal: Lazy, span: Span) -> Lazy:
        inside = cache(partial(self._until, hold, goal, span))
        return self.minimum(self.always(hold, (0 * span[0], span[0])), inside) if span and span[0] else inside

    def past(self, operands: list[Lazy], span: Span) -> Lazy:
        return cache(partial(self._past, operands, span))

    def _past(self, operands: list[Lazy], span: Span, first: int, stop: int) -> Array:
        grid, earliest, empty = self.grid.mirrored(first, stop, span)
        mirrored: list[Lazy] = [partial(_between, operand(earliest, stop)[..., ::-1]) for operand in operands]
        values = future(Sampled(grid, {}, self.dtype, self.extremes), mirrored, span)(0, stop - first)[
            ..., ::-1
        ]
        return self.extremes.bounded(jnp.where(empty, jnp.inf if len(operands) == 1 else -jnp.inf, values))

    def _always(self, signal: Lazy, span: Span, first: int, stop: int) -> Array:
        opens, closes = self.grid.windows(first, stop, span)
        offset = int(opens.index[0])
        samples = signal(offset, int(closes.above[-1]) + 1)
        if span and span[0] == span[1]:
            return opens.read(samples, offset)
        if stop - first > 1:
            return self._slide([samples], opens, closes, lambda tally: tally, self.extremes.least)
        ends = [end.read(samples, offset) for end in (opens, closes) if end.share[0]]
        inner = samples[..., opens.above[0] - offset : closes.index[0] + 1 - offset]
        return self.extremes.overall(jnp.concatenate([inner, *ends], axis=-1))

    def _until(self, hold: Lazy, goal: Lazy, span: Span, first: int, stop: int) -> Array:
        """Until, with `hold` required only from where the window opens."""
        opens, closes = self.grid.windows(first, stop, span)
        instants = int(opens.index[0]), int(closes.above[-1]) + 1
        least, greatest = self.extremes.least, self.extremes.greatest

        # A stretch of time is summed up by how well `hold` lasts through it, and by the until within it.
        def join(early: Any, late: Any) -> Any:
            return least(early[0], late[0]), greatest(early[1], least(early[0], late[1]))

        operands = jnp.broadcast_arrays(hold(*instants), goal(*instants))
        return self._slide(
            operands, opens, closes, lambda h, g: (h, least(h, g)), join, lambda total: total[1]
        )

    def _slide(
        self,
        operands: list[Array],
        opens: Places,
        closes: Places,
        item: Callable[..., Any],
        combine: Combine,
        result: Callable[[Any], Any] = lambda total: total,
    ) -> Array:
        """Combine `item(*operands)` over each window: its opening, the samples inside it, and its close."""
        offset = int(opens.index[0])
        groups = [operands]
        groups += [[end.read(a, offset) for a in operands] for end in (opens, closes) if end.share.any()]
        pool = jnp.concatenate([a for group in groups for a in group], axis=-1)
        edges = np.cumsum([a.shape[-1] for group in groups for a in group])[:-1]
        tallies = zip(*(jnp.split(part, edges, axis=-1) for part in self.extremes.tally(pool)), strict=True)
        items = iter([item(*(next(tallies) for _ in group)) for group in groups])

        total = fold(combine, next(items), opens.above - offset, closes.index + 1 - offset)
        if opens.share.any():
            opening = next(items)
            joined = select(opens.above <= closes.index, combine(opening, total), opening)
            total = select(opens.share > 0, joined, total)
        if closes.share.any():
            total = select(closes.share > 0, combine(total, next(items)), total)
        return self.extremes.value(result(total), pool)

    def _series(self, root: Expr, first: int, stop: int) -> Array:
        """An expression at samples first..stop-1."""
        nodes = walk([root], stop=lambda node: node.op in ("rate", "at"))
        known = {node: self._rate(node.args[0], first, stop) for node in nodes if node.op == "rate"}
        known |= {node: self._at(*node.args) for node in nodes if node.op == "at"}
        env = {node.value: self.signals[node.value] for node in nodes if node.op == "name"}
        env = {key: a[..., first:stop] if a.shape[-1:] > (1,) else a for key, a in env.items()}
        values = jnp.asarray(floats.values([root], env, jnp, known)[0], self.dtype)
        return jnp.broadcast_to(values, (*values.shape[:-1], stop - first))

    def _at(self, operand: Expr, time: Expr) -> Array:
        place = self.grid.locate(np.array([floats.nearest(time.value)]))
        offset = int(place.index[0])
        return place.read(self._series(operand, offset, int(place.above[0]) + 1), offset)

    def _rate(self, operand: Expr, first: int, stop: int) -> Array:
        """The slope of the parabola through each sample and its neighbours; one-sided at an end or a jump."""
        start, end = max(first - 1, 0), min(stop + 1, len(self.grid.times))
        steps = np.pad(np.diff(self.grid.times[start:end]), 1)
        inverse = np.divide(1, steps, out=np.zeros_like(steps), where=steps > 0)
        total = np.maximum(inverse[:-1] + inverse[1:], 1e-300)
        samples = self._series(operand, start, end)
        rises = jnp.diff(samples, prepend=samples[..., :1], append=samples[..., -1:])
        before, after = ((side * side / total).astype(self.dtype) for side in (inverse[:-1], inverse[1:]))
        return (before * rises[..., :-1] + after * rises[..., 1:])[..., first - start : stop - start]
