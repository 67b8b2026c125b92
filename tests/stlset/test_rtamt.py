"""RTAMT's discrete-time monitor, away from the trace's end, where it cuts windows and we do not."""

import numpy as np
import pytest
from hypothesis import given

from stlset.logic.formula import And, Predicate, Until
from stlset.logic.semantics import duration
from stlset.traces.sampled import robustness
from tests.stlset.strategies import formulas, predicates, seeded, windows

rtamt = pytest.importorskip("rtamt")
TIMES = np.arange(60)
SIGNALS = {key: np.random.default_rng(seed).normal(size=60) for seed, key in enumerate("xy")}


def spelled(formula):
    if isinstance(formula, Predicate):
        return f"({formula})"
    operands = formula.operands
    if isinstance(formula, Until):
        # Its until does not ask for the left side at the instant of the right.
        operands = operands[0], And(operands)
    window = getattr(formula, "window", None)
    word = type(formula).__name__.lower() + (f"[{window.start}:{window.end}]" if window else "")
    parts = [spelled(operand) for operand in operands]
    return f"({word} {parts[0]})" if len(parts) == 1 else f"({f' {word} '.join(parts)})"


@seeded(25)
@given(formulas(predicates(("x", "y", "abs(x)", "2*x + y")), windows(1)))
def test_rtamt_agrees(formula):
    monitor = rtamt.StlDiscreteTimeOfflineSpecification()
    for key in SIGNALS:
        monitor.declare_var(key, "float")
    monitor.spec = spelled(formula)
    monitor.parse()
    theirs = monitor.evaluate({"time": TIMES.tolist(), **{key: v.tolist() for key, v in SIGNALS.items()}})
    count = len(TIMES) - int(duration(formula, 0))
    ours = robustness(formula, TIMES, SIGNALS, over_time=True)
    np.testing.assert_allclose(ours[:count], [value for _, value in theirs[:count]], atol=1e-12)
