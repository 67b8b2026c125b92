"""The Boolean meaning on a trace, in rational arithmetic. It decides where robustness is zero."""

import itertools
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from reach.expression import Expr, floats, name, names
from stlset.logic.formula import Formula, Predicate
from stlset.logic.semantics import Span
from stlset.traces.recorded.margin import CURVED, LINEAR, shapes, size_of_terms, switch
from stlset.traces.recorded.ranges import hull, linear_range, ranges
from stlset.traces.recorded.trace import Trace, is_slope

MAX_EXACT_SEGMENTS = 5_000  # distinct ones, for each predicate; any more stay undecided

# A cut is (tick, 0) just before an instant, or (tick, 1) just after it. A set of times is the sorted cuts at
# which it begins and ends, in turn.
Cut = tuple[Any, int]
Times = list[Cut]
Pattern = list[tuple[Fraction, int, int | None]]  # cuts by their share of a segment, with the sign after each
START: Cut = (0, 0)
NEVER: Cut = (np.inf, 0)


class Truth(NamedTuple):
    surely: Times
    possibly: Times

    @property
    def at_start(self) -> bool | None:
        return True if self.surely[:1] == [START] else None if self.possibly[:1] == [START] else False


class Truths:
    """The steps of the semantics, on the first `samples` of a trace."""

    def __init__(self, trace: Trace, samples: int) -> None:
        self.trace, self.samples = trace, samples

    def leaf(self, formula: Formula) -> Truth | None:
        if not isinstance(formula, Predicate):
            return None
        truth = Truth([], [])
        for cut, sign in [
            *_signs(self.trace.written_out(formula.margin), self.trace, self.samples),
            (NEVER, -1),
        ]:
            holds = None if sign is None else sign > 0 or (sign == 0 and not formula.strict)
            for times, member in zip(truth, (holds is True, holds is not False), strict=True):
                if member != len(times) % 2:
                    times.append(cut)
        return truth

    def negate(self, signal: Truth) -> Truth:
        return Truth(_complement(signal.possibly), _complement(signal.surely))

    def minimum(self, first: Truth, second: Truth) -> Truth:
        return Truth(*map(_intersection, first, second))

    def always(self, signal: Truth, span: Span) -> Truth:
        def of(times: Times) -> Times:
            if window := self.trace.window(span):
                return _union([(_earlier(a, window[0]), _earlier(b, window[1])) for a, b in _pairs(times)])
            return _union([(a, b) for a, b in _pairs(times) if b > (self.trace.end, 0)])

        return Truth(*map(of, signal))

    def until(self, hold: Truth, goal: Truth, span: Span) -> Truth:
        window = self.trace.window(span)

        def of(lasts: Times, met: Times) -> Times:
            spans, i = [], 0
            for a, b in _pairs(_intersection(lasts, met)):
                while lasts[i + 1] < b:
                    i += 2
                if window:
                    spans.append((max(lasts[i], _earlier(a, window[1])), _earlier(b, window[0])))
                else:
                    spans.append((lasts[i] if a <= (self.trace.end, 0) else a, b))
            return _union(spans)

        return Truth(*map(of, hold, goal))

    def past(self, operands: list[Truth], span: Span) -> Truth:
        opens, closes = self.trace.window(span) or (0, np.inf)

        def historically(times: Times) -> Times:
            spans = [(a if a == START else _later(a, closes), _later(b, opens)) for a, b in _pairs(times)]
            return _union([(START, _later(START, opens)), *spans])

        def since(lasts: Times, met: Times) -> Times:
            spans, i = [], 0
            for a, b in _pairs(_intersection(lasts, met)):
                while lasts[i + 1] < b:
                    i += 2
                spans.append((_later(a, opens), min(lasts[i + 1], _later(b, closes))))
            return _union(spans)

        surely, possibly = map(historically, *operands) if len(operands) == 1 else map(since, *operands)
        if not self.trace.cuts_windows:
            return Truth(surely, possibly)
        beyond: Cut = (int(self.trace.end), 1)
        return Truth(_intersection(surely, [START, beyond]), _union([*_pairs(possibly), (beyond, NEVER)]))


def _pairs(times: Times) -> Iterator[tuple[Cut, Cut]]:
    return zip(times[::2], times[1::2], strict=True)


def _earlier(cut: Cut, ticks: float) -> Cut:
    return max((cut[0] - int(ticks), cut[1]), START)


def _later(cut: Cut, ticks: float) -> Cut:
    return NEVER if np.inf in (cut[0], ticks) else (cut[0] + int(ticks), cut[1])


def _union(spans: list[tuple[Cut, Cut]]) -> Times:
    times: Times = []
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if times and start <= times[-1]:
            times[-1] = max(times[-1], end)
        else:
            times += [start, end]
    return times


def _complement(times: Times) -> Times:
    return _union(list(_pairs([START, *times, NEVER])))


def _intersection(first: Times, second: Times) -> Times:
    return _complement(_union([*_pairs(_complement(first)), *_pairs(_complement(second))]))


def _signs(margin: Expr, trace: Trace, samples: int) -> Iterator[tuple[Cut, int | None]]:
    """The margin's sign from each cut on. Floats settle the segments that stay clear of zero."""
    ticks = trace.ticks[:samples]
    keys = names(margin)
    left = {key: np.broadcast_to(values, samples) for key, values in trace.sampled(keys, ticks).items()}
    right = {key: v if is_slope(key) else np.append(v[1:], v[-1]) for key, v in left.items()}
    # The step between the two samples of a jump is no segment.
    segments = np.flatnonzero(np.append(ticks[1:] > ticks[:-1], True))
    left, right = ({key: v[segments] for key, v in side.items()} for side in (left, right))
    count = len(segments)
    kinds = shapes(margin)
    if kinds[margin] == CURVED:
        lo, hi = ranges([margin], {name(key): hull(left[key], right[key]) for key in keys})[0]
    else:
        kinks = [kink for node in kinds if kinds[node] == LINEAR and (kink := switch(node)) is not None]
        lo, hi = linear_range(margin, kinks, left, right, count)
    noise = 1e-12 * size_of_terms(margin, trace) + 1e-12 * np.maximum(abs(lo), abs(hi))
    clear = np.broadcast_to(1 * (lo > noise) - 1 * (hi < -noise), count)
    rows = np.column_stack([*left.values(), *right.values(), clear])
    # Visit each segment that is in doubt, except in the middle of a standstill, and each change of sign.
    still = np.all([np.ones(count, bool), *(left[key] == right[key] for key in keys)], axis=0)
    repeats = (rows[1:] == rows[:-1]).all(axis=1) & still[1:]
    visits = np.flatnonzero(np.append(True, (clear[1:] != clear[:-1]) | ((clear[1:] == 0) & ~repeats)))
    # A straight margin that only touches zero has one pattern, however high its other end is.
    straight = kinds[margin] == LINEAR and not any(map(switch, kinds))
    ends = [np.broadcast_to(floats.values([margin], end)[0], count) for end in (left, right)]
    touches = rows.copy()
    for i, end in enumerate(ends if straight and not any(map(is_slope, keys)) else ()):
        far = abs(end) > noise
        touches[far, i * len(keys) : (i + 1) * len(keys)] = np.inf * end[far, None]
    patterns: dict[bytes, Pattern] = {}
    for k, sample in zip(visits.tolist(), segments[visits].tolist(), strict=True):
        start, width = int(ticks[sample]), int(ticks[min(sample + 1, samples - 1)] - ticks[sample])
        pattern = patterns.get(touches[k].tobytes()) or patterns.get(rows[k].tobytes())
        if clear[k] or (not pattern and len(patterns) >= MAX_EXACT_SEGMENTS):
            pattern = [(Fraction(0), 0, int(clear[k]) or None)]
        elif not pattern:
            pattern = _pattern(margin, trace, sample)
            patterns[(touches if len(pattern) == 2 else rows)[k].tobytes()] = pattern
        for share, after, sign in pattern[: None if width else 1]:
            yield (start + share * width if share else start, after), sign
    if not trace.hold:
        yield (int(ticks[-1]), 1), None


def _pattern(margin: Expr, trace: Trace, sample: int) -> Pattern:
    """The exact signs from a sample to the next."""

    def value(root: Expr, share: Fraction) -> Fraction | None:
        (node,) = trace.exactly([root], sample, share)
        return node.value if node.is_number else None

    def sign(share: Fraction) -> int | None:
        (node,) = trace.exactly([margin], sample, share)
        if node.is_number:
            return (node.value > 0) - (node.value < 0)
        rough = np.nan if names(node) else floats.values([node], {})[0]
        return (
            int(np.sign(rough)) if 1e-9 * max(size_of_terms(node, trace), 1) < abs(rough) < np.inf else None
        )

    kinds, shares = shapes(margin), [Fraction(0), Fraction(1)]
    kinks = [kink for node, shape in kinds.items() if shape == LINEAR and (kink := switch(node)) is not None]
    for root in [*kinks, margin]:
        values = [value(root, share) for share in shares]
        if kinds[margin] == CURVED or None in values:
            return [(shares[0], 0, sign(shares[0])), (shares[0], 1, None)]
        points: list[Any] = list(zip(shares, values, strict=True))
        found = [s + (u - s) * a / (a - b) for (s, a), (u, b) in itertools.pairwise(points) if a * b < 0]
        shares = sorted(shares + found)
    pairs = itertools.pairwise(shares)
    return [entry for s, u in pairs for entry in ((s, 0, sign(s)), (s, 1, sign((s + u) / 2)))]
