"""Verdicts on recorded traces, which are linear between their samples and unknown after the last."""

import math
import operator
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

import numpy as np

from reach.expression import Expr, apply, floats, names, walk
from stlset.logic import formula_of
from stlset.logic.formula import Formula, Past, Predicate, Temporal
from stlset.logic.lint import review
from stlset.logic.semantics import signal, span
from stlset.traces import inputs
from stlset.traces.recorded.bands import Band, Bands
from stlset.traces.recorded.explain import culprit, idle_premises
from stlset.traces.recorded.margin import Margin
from stlset.traces.recorded.polyline import aligned
from stlset.traces.recorded.trace import UNRECORDED, Trace
from stlset.traces.recorded.truth import Truths

ACCURACY = 1e-6
MAX_NEW_NODES = 2_000_000  # that follow nonlinear predicates between samples
MAX_ROUNDS = 40


class Signal(NamedTuple):
    """Bounds on the robustness at every instant of the trace. They are linear between `times`."""

    times: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@dataclass(frozen=True)
class Report:
    """`robustness` holds however the trace goes on. The margin of `predicate` at `time` sets it."""

    verdict: Literal["satisfied", "violated", "unknown"]
    robustness: tuple[float, float]
    reason: str | None
    warnings: list[str]
    predicate: str | None
    time: float | None
    signal: Signal | None


@np.errstate(over="ignore", invalid="ignore")  # margins near 1e308 have infinite differences
def monitor(
    formula: Formula | str,
    times: Any,
    signals: Mapping[str, Any],
    hold: bool = False,
    over_time: bool = False,
) -> Report:
    """Score a recorded trace, which is linear between its samples, at its first time stamp.

    Args:
        formula: A `Formula`, or its text.
        times: The time stamps. One that repeats is a jump.
        signals: By name: one value for each time stamp, or a scalar.
        hold: Signals keep their last value. Otherwise what follows the trace is unknown.
        over_time: Bound the robustness at every instant too.

    Returns:
        A report. Its `verdict` is `satisfied`, `violated` or `unknown`, with a `reason` and `warnings`.
        `robustness` is (lower, upper), and the margin of `predicate` at `time` sets it.
        With `over_time`, `signal` has the arrays `times`, `lower` and `upper`.

    Examples:
        >>> report = stlset.monitor("always[0,2] (x <= 3)", [0, 1, 2], {"x": [1, 2, 1.5]})
        >>> report.verdict, round(report.robustness[0], 6), report.time
        ('satisfied', 1.0, 1.0)
    """
    formula = inputs.with_fixed_times(formula_of(formula), signals)
    times = inputs.stamps(times)
    trace = Trace(times, inputs.used(formula, _ignoring_case(formula, signals), len(times)), hold)
    length = Fraction(int(trace.end)) / trace.per_unit
    needed = _lookahead(formula, length)
    operators = [part for part in formula.subformulas() if isinstance(part, Temporal)]
    trace.cuts_windows = any(window[1] > length for part in operators if (window := span(part)))
    last = float(min(needed, length) * trace.per_unit)
    count = len(trace.ticks)
    samples = count if over_time else min(int(trace.ticks.searchsorted(last, side="right")) + 2, count)

    leaves = _leaves(formula, bool(len(trace.jumps)))
    margins = {part: Margin(trace.written_out(root), trace, samples) for part, root in leaves}
    size = max(margin.size for margin in margins.values())
    bands = Bands(trace, margins, 1e6 * max(size, 1))
    seen = _refined(formula, bands, size, over_time)
    lower, upper = (float(line[0]) for line in _opened(*_at_start(seen[formula]), bands.unbounded))

    # Rounding: a few units of the largest term, and one of each time, which a segment's slope magnifies.
    noise = max(
        8 * sys.float_info.epsilon * size, min(samples * sys.float_info.epsilon * size, ACCURACY / 10)
    )
    holds = True if lower > noise else False if upper < -noise else None
    jumps = any(len(margin.jumps) for margin in margins.values())
    jumps = jumps or any(isinstance(part, Past) for part in operators)
    if min(abs(lower), abs(upper)) <= max(noise, 1e-7 * size) or (jumps and holds is None):
        exactly = signal(formula, Truths(trace, samples)).at_start
        holds = holds if exactly is None else exactly
    lower, upper = lower - noise, upper + noise
    if holds is not None:
        lower, upper = (max(lower, 0.0), max(upper, 0.0)) if holds else (min(lower, 0.0), min(upper, 0.0))

    warnings = review(formula, length, hold=True)
    warnings += [
        f"The premise '{premise}' is never true, so the trace does not test what it implies."
        for premise in dict.fromkeys(idle_premises(formula, seen, trace))
    ]
    whole = _whole(seen[formula], bands, warnings) if over_time else None
    reason = _reason(trace, margins, needed, length, upper - lower) if holds is None else None
    predicate, time = None, None
    by_upper = not holds and math.isfinite(upper)
    if by_upper or math.isfinite(lower):
        part, tick = culprit(formula, seen, trace, by_upper)
        predicate, time = str(part), float(trace.time(min(tick, trace.end)))
    verdict: Any = {True: "satisfied", False: "violated", None: "unknown"}[holds]
    return Report(verdict, (lower, upper), reason, warnings, predicate, time, whole)


def _ignoring_case(formula: Formula, signals: Mapping[str, Any]) -> Mapping[str, Any]:
    """The signals, also under the formula's spelling of their names where only one can be meant."""
    wanted = names(*formula.expressions())
    found = {key: signals[key] for key in signals}
    for key in wanted:
        alike = [other for other in signals if str(other).lower() == key.lower() and other not in wanted]
        if key not in found and key.lower() != "t" and len(alike) == 1:
            found[key] = signals[alike[0]]
    return found


def _lookahead(formula: Formula, length: Fraction, now: Fraction = Fraction(0)) -> Fraction:
    """How far from the first stamp the operators reach."""
    if isinstance(formula, Temporal) and not isinstance(formula, Past):
        now = now + window[1] if (window := span(formula)) else max(now, length)
    return max((_lookahead(operand, length, now) for operand in formula.operands), default=now)


def _leaves(formula: Formula, jumps: bool) -> Iterator[tuple[Formula, Expr]]:
    """The parts that are scored whole, with their margins.

    A Boolean combination is one leaf if its parts jump together: where the trace `jumps`, or as rates do.
    """
    timeless = not any(isinstance(part, Temporal) for part in formula.subformulas())
    if not formula.operands or (
        timeless and (jumps or any(node.op == "rate" for node in walk(formula.expressions())))
    ):
        yield formula, _margin(formula)
    else:
        for operand in formula.operands:
            yield from _leaves(operand, jumps)


def _margin(formula: Formula) -> Expr:
    steps: Any = SimpleNamespace(
        leaf=lambda part: part.margin if isinstance(part, Predicate) else None,
        negate=operator.neg,
        minimum=partial(apply, "min"),
    )
    return signal(formula, steps)


def _at_start(band: Band) -> tuple[np.ndarray, np.ndarray]:
    return band.side(False, 0, 0).v, band.side(True, 0, 0).v


def _opened(lower: np.ndarray, upper: np.ndarray, unbounded: float) -> tuple[np.ndarray, np.ndarray]:
    return np.where(lower < -unbounded / 2, -np.inf, lower), np.where(upper > unbounded / 2, np.inf, upper)


def _refined(formula: Formula, bands: Bands, size: float, everywhere: bool) -> dict[Formula, Band]:
    """The band of each subformula, with curved margins followed closely enough for the root's sake.

    Robustness only ever picks among margins and their negatives. So a segment matters only if its values
    come near the root's own, and the rest can stay coarse.
    """
    curved = [margin for margin in bands.margins.values() if margin.strays]
    tolerance = max(ACCURACY / 5 * min(size or 1, 1), 1e-14 * size)
    budget = MAX_NEW_NODES
    for rounds_left in reversed(range(MAX_ROUNDS)):
        seen: dict[Formula, Band] = {}
        (lower,), (upper,) = _at_start(signal(formula, bands, seen))
        before = budget
        if curved and rounds_left and upper - lower > 2 * tolerance:
            slack = 2 * max(margin.largest_error for margin in curved) + tolerance
            near = [(lower, min(lower + slack, upper)), (max(upper - slack, lower), upper)]
            for margin in curved:
                budget -= margin.refine([*near, *((-hi, -lo) for lo, hi in near)], tolerance, budget)
        if everywhere and rounds_left and budget == before:
            for margin in curved:
                budget -= margin.refine([(-np.inf, np.inf)], tolerance, budget)
        if budget == before:
            break
    return seen


def _whole(band: Band, bands: Bands, warnings: list[str]) -> Signal:
    trace = bands.trace
    t, lower, upper = aligned(*(band.side(upper, band.split, trace.end) for upper in (False, True)))
    lower, upper = _opened(lower, upper, bands.unbounded)
    if any(margin.largest_error > ACCURACY / 2 for margin in bands.margins.values()):
        warnings.append(f"Between some samples the signal's bounds are over {ACCURACY:g} apart.")
    head = band.shared.t.searchsorted(band.split)
    times = trace.time(np.concatenate([band.shared.t[:head], t]))
    lower, upper = (np.concatenate([band.shared.v[:head], side]) for side in (lower, upper))
    return Signal(times, lower, upper)


def _reason(
    trace: Trace, margins: Mapping[Formula, Margin], needed: Fraction, length: Fraction, gap: float
) -> str:
    first, last = trace.times[[0, -1]]
    for part, margin in margins.items():
        if UNRECORDED.value in names(margin.root):
            return f"'{part}' reads a time outside the trace, which runs from {first:.15g} to {last:.15g}."
    if round(needed * trace.per_unit) > trace.end and not trace.hold and gap > ACCURACY:
        return (
            f"The trace ends at {last:.15g}, but the formula reads until "
            f"{last + floats.nearest(needed - length):.15g}. Record more, or hold the last values (--hold)."
        )
    for part, margin in margins.items():
        if (tick := margin.first_undefined) is not None:
            advice = "Check its divisions, roots and logarithms."
            return f"'{part}' may be undefined at time {trace.time(tick):g}. {advice}"
    return "The robustness is too close to zero for its sign to be sure. Give the requirement some slack."
