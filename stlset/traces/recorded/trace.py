"""A checked trace, on a clock of whole ticks so that decimal times and windows add up exactly."""

import math
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from reach.errors import InputError
from reach.expression import Expr, apply, derivative, evaluate, name, names, number, substitute
from stlset.logic.semantics import Span

UNRECORDED = name("?")  # an at() outside the trace


def decimal(value: float) -> Fraction:
    """The shortest decimal that reads as this float, which is what a file most likely said."""
    return Fraction(repr(float(value)))


def is_slope(key: str) -> bool:
    return key.endswith("'")


def slope_of(root: Expr) -> Expr:
    """The rate of an expression within a segment. The name x' stands for the slope of x."""
    moving = [key for key in names(root) if not is_slope(key) and key != UNRECORDED.value]
    return derivative([root], {key: name(key + "'") for key in moving})[0]


class Trace:
    """Tick 0 is the first sample and `end` the last. A trace is 1e14 to 1e15 ticks long.

    Two samples at one tick are a jump: the first is the limit from the left, and the second the value there.
    `knots` are the ticks, with each such limit one tick early.
    """

    def __init__(self, times: np.ndarray, signals: Mapping[str, Any], hold: bool) -> None:
        self.times, self.hold = times.astype(float, copy=False), hold
        self.constants: dict[str, Expr] = {}
        self.columns = {"t": self.times}
        self.sizes = {"t": max(abs(self.times[[0, -1]]))}
        for key, given in signals.items():
            samples = _numbers(key, given, self.times)
            if samples.shape == self.times.shape:
                self.columns[key], self.sizes[key] = samples, max(samples.max(), -samples.min())
            else:
                self.constants[key] = number(decimal(samples.item()))
        if (kept := _distinct_samples(self.times, self.columns)) is not None:
            self.times, self.columns = self.times[kept], {key: v[kept] for key, v in self.columns.items()}
        self.ticks, self.per_unit = _clock(self.times)
        self.end = float(self.ticks[-1])
        limits = np.flatnonzero(self.ticks[1:] == self.ticks[:-1])
        self.jumps, self.knots = self.ticks[limits], self.ticks.copy() if len(limits) else self.ticks
        self.knots[limits] -= 1
        self._last_segment = max(int(self.ticks.searchsorted(self.end)) - 1, 0)

    cuts_windows = False

    def window(self, span: Span) -> tuple[float, float] | None:
        """A window in ticks, cut to the trace's length: each signal is constant from one tick after the end.

        That of a past operator is not, so where `cuts_windows` is set it counts as unknown there.
        """
        if span is None:
            return None
        opens, closes = (min(max(round(end * self.per_unit), end > 0), self.end + 2) for end in span)
        return float(opens), float(closes)

    def time(self, ticks: Any) -> Any:
        return self.times[0] + ticks / float(self.per_unit)

    def written_out(self, root: Expr) -> Expr:
        """An expression over columns and their slopes alone."""

        def visit(node: Expr, *args: Expr) -> Expr:
            if node.op == "rate":
                if any(map(is_slope, names(*args))):
                    raise InputError("A trace is linear between samples, so it has no rate of a rate.")
                return slope_of(args[0]) if UNRECORDED.value not in names(*args) else UNRECORDED
            if node.op == "at":
                return self._pinned(args[0], args[1].value)
            return apply(node.op, *args) if args else self.constants.get(node.value, node)

        return evaluate([root], visit)[0]

    def _pinned(self, operand: Expr, time: Fraction) -> Expr:
        tick = round((time - decimal(self.times[0])) * self.per_unit)
        if tick < 0 or (tick > self.end and not self.hold) or UNRECORDED.value in names(operand):
            return UNRECORDED
        k = int(self.ticks.searchsorted(float(min(tick, self.end)), side="right")) - 1
        width = self.ticks[k + 1] - self.ticks[k] if tick < self.end else 0
        share = Fraction(tick - int(self.ticks[k]), int(width)) if width else Fraction(0)
        return self.exactly([operand], k, share)[0]

    def exactly(self, roots: list[Expr], sample: int, share: Fraction) -> list[Expr]:
        """Expressions `share` of the way to the next sample, folded if rational. Samples are decimals."""
        values = {}
        for key in set(names(*roots)) - {UNRECORDED.value}:
            k = min(sample, self._last_segment) if is_slope(key) else sample
            first, *rest = map(decimal, self.columns[key.rstrip("'")][k : k + 2])
            rise = rest[0] - first if rest else 0
            if is_slope(key):
                values[key] = number(rise and rise * self.per_unit / int(self.ticks[k + 1] - self.ticks[k]))
            else:
                values[key] = number(first + share * rise)
        return substitute(roots, values)

    def sampled(self, keys: Iterable[str], ticks: np.ndarray) -> dict[str, Any]:
        """Columns at any ticks. At a sample, a slope is that of the segment which begins there."""
        values: dict[str, Any] = {}
        on_samples = (ticks.base is self.ticks or ticks.base is self.knots) and ticks[0] == 0
        segment = None
        for key in keys:
            if key == UNRECORDED.value:
                values[key] = math.nan
            elif not is_slope(key):
                column = self.columns[key]
                values[key] = column[: len(ticks)] if on_samples else np.interp(ticks, self.knots, column)
            elif not self.end:
                values[key] = 0.0 if self.hold else math.nan
            else:
                if segment is None:
                    segment = self.ticks[1 : self._last_segment + 1].searchsorted(ticks, side="right")
                column, width = self.columns[key[:-1]], self.ticks[segment + 1] - self.ticks[segment]
                values[key] = (column[segment + 1] - column[segment]) / (width / float(self.per_unit))
        return values


def _numbers(key: str, given: Any, times: np.ndarray) -> np.ndarray:
    try:
        samples = np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"The signal '{key}' must hold numbers.") from None
    if samples.ndim > 1:
        raise InputError(f"The signal '{key}' has shape {samples.shape}. Monitor one trace at a time.")
    if not (finite := np.isfinite(samples)).all():
        i = int(finite.argmin())
        raise InputError(f"'{key}' has no finite value at sample {i + 1} (time {times[i]:g}). Fill it in.")
    return samples


def _distinct_samples(times: np.ndarray, columns: Mapping[str, np.ndarray]) -> np.ndarray | None:
    """The samples that make the signal, at most two for each time, or None if no time repeats."""
    repeats = times[1:] == times[:-1]
    if not repeats.any():
        return None
    changes = np.any([column[1:] != column[:-1] for column in columns.values()], axis=0)
    kept = np.flatnonzero(np.append(True, changes | ~repeats))
    if (crowded := times[kept[2:]] == times[kept[:-2]]).any():
        raise InputError(
            f"Three different samples are at time {times[kept[crowded.argmax()]]:.15g}, but a jump has two: "
            "before and after. Record the times with more digits, or delete the samples between."
        )
    return kept[1:] if len(kept) > 1 and times[kept[1]] == times[0] else kept  # no left limit at the start


def _clock(times: np.ndarray) -> tuple[np.ndarray, Fraction]:
    """The tick of each sample, and the ticks in a unit of time, which are a power of ten."""
    span, largest = times[-1] - times[0], max(abs(times[[0, -1]]))
    if span and not 1e-200 < span < 1e200:
        raise InputError(f"The trace lasts {span:g}. Use a unit of time that brings this closer to 1.")
    digits, stamped = (14 - math.floor(math.log10(size or 1)) for size in (span, largest))
    ticks = np.rint((times - times[0]) * 10.0**digits if times[0] else times * 10.0**digits)
    # Stamps far from zero, such as dates, carry fewer digits than the clock. Recover the decimals they were.
    for places in range(stamped, min(stamped + 2, digits)) if span else ():
        counts = np.rint(times * 10.0**places)
        if (abs(counts / 10.0**places - times) <= np.spacing(largest)).all():
            ticks = (counts - counts[0]) * 10.0 ** (digits - places)
            break
    if span and np.diff(ticks).min() < 2:
        room = 2.0 * np.cumsum(np.diff(times, prepend=times[0]) > 0)
        ticks = np.maximum.accumulate(ticks - room) + room
    return ticks, Fraction(10) ** digits
