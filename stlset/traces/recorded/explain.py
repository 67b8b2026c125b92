"""What sets a trace's robustness, and which premises it never tries."""

from collections.abc import Iterator, Mapping

from stlset.logic.formula import Always, Formula, Historically, Implies, Not, Past, Since, Temporal, Until
from stlset.logic.semantics import span
from stlset.traces.recorded.bands import Band
from stlset.traces.recorded.polyline import Polyline, minimum
from stlset.traces.recorded.trace import Trace
from stlset.traces.recorded.windows import always_from_now


def culprit(
    formula: Formula, seen: Mapping[Formula, Band], trace: Trace, upper: bool
) -> tuple[Formula, float]:
    """The predicate, and the tick, whose margin is the lower or the upper bound of the robustness."""
    now = 0.0
    while formula.operands and all(operand in seen for operand in formula.operands):
        if isinstance(formula, Temporal):
            opens, closes = _reach(formula, trace, now, now)
            line = seen[formula.operands[-1]].side(upper, opens, closes)
            if isinstance(formula, Until):
                hold = seen[formula.operands[0]].side(upper, now, closes)
                formula, now = _handover(formula, hold, line)
            elif isinstance(formula, Since):
                hold = seen[formula.operands[0]].side(upper, opens, now)
                formula, now = _handover(formula, _mirrored(hold), _mirrored(line))
                now = -now
            else:
                now = line.t[
                    line.v.argmin() if isinstance(formula, Always | Historically) else line.v.argmax()
                ]
                formula = formula.operands[0]
            continue
        target = seen[formula].side(upper, now, now).v[0]
        misses = []
        for i, operand in enumerate(formula.operands):
            flips = isinstance(formula, Not) or (isinstance(formula, Implies) and i == 0)
            value = seen[operand].side(upper != flips, now, now).v[0]
            misses.append((abs((-value if flips else value) - target), i, upper != flips))
        _, i, upper = min(misses)
        formula = formula.operands[i]
    return formula, float(now)


def _mirrored(line: Polyline) -> Polyline:
    return Polyline(-line.t[::-1], line.v[::-1])


def _handover(formula: Until | Since, hold: Polyline, goal: Polyline) -> tuple[Formula, float]:
    so_far = _mirrored(always_from_now(_mirrored(hold)))
    both = minimum(so_far.between(goal.t[0]), goal)
    best = both.t[both.v.argmax()]
    if goal.at(best) <= so_far.at(best):
        return formula.operands[1], best
    early = hold.between(hold.t[0], best)
    return formula.operands[0], early.t[early.v.argmin()]


def idle_premises(
    formula: Formula, seen: Mapping[Formula, Band], trace: Trace, first: float = 0.0, last: float = 0.0
) -> Iterator[Formula]:
    """The premises that are false at every recorded instant at which they are asked."""
    if first > trace.end:
        return
    premise = seen.get(formula.operands[0]) if isinstance(formula, Implies) else None
    if premise and premise.side(True, first, min(last, trace.end)).v.max() < 0:
        yield formula.operands[0]
        return
    opens, closes = _reach(formula, trace, first, last) if isinstance(formula, Temporal) else (first, last)
    for i, operand in enumerate(formula.operands):
        # The left side of until and since is also read between now and the window.
        since, until = (isinstance(formula, kind) and not i for kind in (Since, Until))
        yield from idle_premises(operand, seen, trace, first if until else opens, last if since else closes)


def _reach(formula: Temporal, trace: Trace, first: float, last: float) -> tuple[float, float]:
    """The ticks that an operator's windows cover when it is evaluated from `first` to `last`."""
    window = trace.window(span(formula))
    if isinstance(formula, Past):
        return (max(first - window[1], 0.0), max(last - window[0], 0.0)) if window else (0.0, last)
    return (first + window[0], last + window[1]) if window else (first, max(last, trace.end))
