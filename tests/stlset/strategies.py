"""Random formulas and signals, and a brute-force reading of the logic, for any test to import."""

from fractions import Fraction

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from reach.expression import floats, number
from stlset.logic.formula import (
    Always,
    And,
    Eventually,
    Historically,
    Implies,
    Not,
    Once,
    Or,
    Past,
    Predicate,
    Since,
    Until,
    Window,
)
from stlset.logic.text import parse

LINEAR = ("x", "y", "x - y", "2*x + y", "abs(x)", "min(x, y)")
CURVED = ("x*y", "x^2 - y", "sin(2*x)", "exp(-x^2) + y", "sqrt(abs(y))", "abs(x*y)", "x/(2 + cos(y))")


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=HealthCheck,
    )


def predicates(quantities=LINEAR):
    orders, limits = st.sampled_from(["<", "<=", ">", ">="]), st.integers(-1, 1)
    return st.builds("{} {} {}".format, st.sampled_from(quantities), orders, limits).map(parse)


def windows(step=Fraction(1, 2), steps=5):
    """Windows whose start and length are each at most `steps` multiples of `step`."""
    counts = st.integers(0, steps)
    return st.builds(lambda a, n: Window(number(a * step), number((a + n) * step)), counts, counts)


def formulas(leaves=None, spans=None, depth=3):
    """Formulas up to `depth` operators deep. By default, some operators have no window."""
    leaves = predicates() if leaves is None else leaves
    spans = st.one_of(windows(), windows(), st.none()) if spans is None else spans
    if not depth:
        return leaves
    part = formulas(leaves, spans, depth - 1)
    one, two = st.tuples(part), st.tuples(part, part)
    return st.one_of(
        st.builds(Always, one, spans),
        st.builds(Eventually, one, spans),
        st.builds(Until, two, spans),
        st.builds(lambda kind, operands: kind(operands), st.sampled_from([And, Or, Implies]), two),
        st.builds(Not, one),
        leaves,
    )


def past_formulas(leaves=None, spans=None):
    """A past operator with formulas below it, and often a future operator above."""
    spans = st.one_of(windows(), windows(), st.none()) if spans is None else spans

    def past(part):
        kinds = st.sampled_from([Historically, Once])
        return st.builds(lambda kind, p, span: kind((p,), span), kinds, part, spans) | st.builds(
            Since, st.tuples(part, part), spans
        )

    simple = formulas(leaves, spans, 1)
    inner = past(simple | past(simple))
    return formulas(st.one_of(inner, inner, predicates() if leaves is None else leaves), spans, 2)


@st.composite
def traces(draw, gaps=(0.25, 0.5, 1.0, 1.75), levels=None, longest=12):
    """(times, signals) from time 0, with values from `levels`, or else any in [-2, 2]."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    count = rng.integers(1, longest + 1)
    times = np.append(0, rng.choice(gaps, count - 1).cumsum())
    return times, {key: rng.choice(levels, count) if levels else rng.uniform(-2, 2, count) for key in "xy"}


def by_definition(formula, signals, step, last=None, boolean=False):
    """The robustness at each sample of an even grid, or ±1 for the truth. `last` indexes the horizon."""
    count = len(next(iter(signals.values())))
    if isinstance(formula, Predicate):
        margin = np.broadcast_to(floats.values([formula.margin], signals)[0], count)
        return np.where(margin > 0 if formula.strict else margin >= 0, 1, -1) if boolean else margin
    parts = [by_definition(operand, signals, step, last, boolean) for operand in formula.operands]
    match formula:
        case Not():
            return -parts[0]
        case And():
            return np.min(parts, axis=0)
        case Or():
            return np.max(parts, axis=0)
        case Implies():
            return np.maximum(-parts[0], parts[1])
    result = np.empty(count)
    for now in range(count):
        if isinstance(formula, Past):
            near, far = (round(end / step) for end in formula.window.exact()) if formula.window else (0, now)
            back = [part[now::-1] for part in parts]
            window = np.minimum(back[1], np.minimum.accumulate(back[0])) if len(parts) > 1 else back[0]
            window, empty = window[near : far + 1], 1.0 if boolean else 1e300
            result[now] = (
                window.min(initial=empty) if isinstance(formula, Historically) else window.max(initial=-empty)
            )
            continue
        if formula.window:
            first, final = (min(now + round(end / step), count - 1) for end in formula.window.exact())
        else:
            first, final = now, max(now, count - 1 if last is None else last)
        window = parts[-1][first : final + 1]
        if isinstance(formula, Until):
            window = np.minimum(window, np.minimum.accumulate(parts[0][now : final + 1])[first - now :])
        result[now] = window.min() if isinstance(formula, Always) else window.max()
    return result


def resampled(times, signals, step):
    grid = np.arange(round(times[-1] / step) + 1) * step
    return grid, {key: np.interp(grid, times, values) for key, values in signals.items()}
