"""Bounds that do not need all runs to cross a level at one time. A disturbance keeps them from doing so.

Each operator is bounded by another formula, in which a choice between two timeless parts is bounded as a
whole. Let p and q be continuous along runs, and let `p or q` be at least m throughout a stretch of time.

- If p is at least m at one of its instants, and q at another, then both are at some instant: an interval is
  not the union of two closed sets that do not meet. So `eventually (p and q)` is at least the least of
  `eventually p`, `eventually q` and `always (p or q)`.
- Before the first instant at which q is at least m, p is, and so p is at that instant too. So
  `p until[a,b] q` is at least `always[0,a] p and ((p or q) until[a,b] q)`.

Whatever p and q are, `p until q` is `p until (p and q)`, and at least `always p and eventually q`.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace

from reach.expression import ZERO, Expr, names, walk
from reach.expression.functions import PARTIAL, SWITCHES
from reach.model.ensemble import Ensemble
from reach.model.prepared import may_be_undefined
from stlset.core.leaves import operand_signs, timeless
from stlset.logic.formula import (
    Always,
    And,
    Eventually,
    Formula,
    Historically,
    Not,
    Once,
    Or,
    Past,
    Predicate,
    Since,
    Temporal,
    Until,
)

_MOST_PAIRS = 3  # of one conjunction
Test = Callable[[Formula], bool]


def continuity(ensemble: Ensemble) -> Test:
    """A test for timeless formulas whose robustness is continuous in time on every run."""
    system = ensemble.system
    jumping = {key for event in ensemble.equations.transitions for key in event.set}
    jumping |= {*system.inputs, *system.disturbances, *system.mode_states, *ensemble.equations.discrete}

    def may_jump(node: Expr) -> bool:
        is_partial = node.op in PARTIAL and may_be_undefined(node)
        return is_partial or node.op in SWITCHES or (node.op == "name" and node.value in jumping)

    return lambda formula: timeless(formula) and not any(map(may_jump, walk(formula.expressions())))


def bound(formula: Formula, sign: int, is_continuous: Test) -> Formula | None:
    """A formula that on every run is at most this one (`sign` 1), or at least (-1), if one may help."""
    if isinstance(formula, Until | Since):
        hold, goal = formula.operands
        if sign < 0:
            both = And((hold, goal))
            return replace(formula, operands=(hold, both)) if timeless(both) else None
        always, window = Historically if isinstance(formula, Past) else Always, formula.window
        options: list[Formula] = []
        if is_continuous(hold) and is_continuous(goal):
            before = always((hold,), window._replace(start=ZERO, end=window.start)) if window else hold
            options.append(And((before, replace(formula, operands=(Or((hold, goal)), goal)))))
        if (reached := _meeting(formula, _conjuncts(goal, 1), is_continuous)) is not None:
            options.append(And((always((hold,), window and window._replace(start=ZERO)), reached)))
        return _any(options)
    if isinstance(formula, Eventually | Once if sign > 0 else Always | Historically):
        found = _meeting(formula, _conjuncts(formula.operands[0], sign), is_continuous)
        return found if found is None or sign > 0 else Not((found,))
    return None


def _meeting(operator: Temporal, parts: list[Formula], is_continuous: Test) -> Formula | None:
    """At most the greatest value that the least of the parts takes in the operator's window."""
    always, once = (Historically, Once) if isinstance(operator, Past) else (Always, Eventually)
    read = {part: set(names(*part.expressions())) for part in parts if is_continuous(part)}
    pairs = [(p, q) for p, q in itertools.combinations(read, 2) if read[p] & read[q]][:_MOST_PAIRS]
    options: list[Formula] = []
    for pair in pairs:
        throughout = [Or(pair), *(part for part in parts if part not in pair)]
        every = [once((part,), operator.window) for part in pair]
        options.append(And((*every, *(always((part,), operator.window) for part in throughout))))
    return _any(options)


def _any(options: list[Formula]) -> Formula | None:
    return Or(tuple(options)) if len(options) > 1 else next(iter(options), None)


def _conjuncts(formula: Formula, sign: int) -> list[Formula]:
    """Formulas whose least robustness is `sign` times this one's."""
    if isinstance(formula, Predicate):
        small, large = (formula.small, formula.large)[::sign]
        if small.op == "abs":
            return [Predicate(side, large) for side in (small.args[0], -small.args[0])]
    elif isinstance(formula, Not) or (
        not isinstance(formula, Temporal) and isinstance(formula, And) == (sign > 0)
    ):
        signed = zip(formula.operands, operand_signs(formula), strict=True)
        return [part for operand, flip in signed for part in _conjuncts(operand, sign * flip)]
    return [formula if sign > 0 else Not((formula,))]
