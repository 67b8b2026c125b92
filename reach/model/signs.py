"""Prove once that states keep their sign.

A set of claims x_i >= 0 (or <= 0) holds for all time if it holds at the start, survives every jump, and f_i
does not point outwards on the face x_i = 0 while the other claims hold. That needs f to be Lipschitz in the
claimed states, or undefined beyond zero: x' = sqrt(x) leaves 0 upwards, and x' = -sqrt(abs(x)) downwards.
A steep function of max(x, 0) will do too, since it is constant beyond zero.
"""

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from reach.arithmetic.interval import Interval, enclose, enclose_node
from reach.arithmetic.rounding import TINY
from reach.expression import ONE, ZERO, Expr, evaluate, name, names, walk
from reach.expression.functions import SWITCHES
from reach.expression.poles import without_poles
from reach.model.ensemble import Ensemble
from reach.model.linear import CONSTANT, linearise

_SHARE = "~share"
_MANY = 32  # states


def invariant(ensemble: Ensemble) -> dict[str, Interval]:
    """For each state, uncertain constant, disturbance and t, a range that no run ever leaves."""
    equations = ensemble.equations
    dynamics, start, events = equations.dynamics, equations.start, equations.transitions
    fixed = {
        key: Interval.of(*span) for key, span in (ensemble.uncertain | ensemble.system.disturbances).items()
    }
    # The function that removes a pole lies between 1 and 1 + |v|.
    smooth = without_poles(dynamics.values(), lambda v: 1 + name(_SHARE) * abs(v))
    dynamics, fixed[_SHARE] = dict(zip(dynamics, smooth, strict=True)), Interval.of(0, 1)
    fixed["t"] = Interval(Interval.of(ensemble.start).lo, np.float64(math.inf))
    starts = enclose(start.values(), {name(key): Interval.of(*span) for key, span in ensemble.ranges.items()})
    states = list(start)
    above, below = np.array([x.lo >= 0 for x in starts], bool), np.array([x.hi <= 0 for x in starts], bool)
    if len(states) >= _MANY and (above | below).any():
        _drop_hopeless(dynamics, fixed, {1: above, -1: below})
    while True:
        box = Interval(np.where(above, 0, -math.inf), np.where(below, 0, math.inf))
        table = fixed | {key: box[i] for i, key in enumerate(states)}
        if not (above | below).any():
            return table
        known = {name(key): value for key, value in table.items()}
        # One evaluation covers all faces: state i is 0 in column i.
        faces = {
            name(key): Interval(0.0).where(np.arange(len(states)) == i, box[i])
            for i, key in enumerate(states)
        }
        open_claims, before = np.flatnonzero(above | below), above.sum() + below.sum()
        rates = evaluate((dynamics[states[i]] for i in open_claims), _where_defined, known | faces)
        for i, rate in zip(open_claims, rates, strict=True):
            above[i] &= np.broadcast_to(rate.lo, len(states))[i] >= 0
            below[i] &= np.broadcast_to(rate.hi, len(states))[i] <= 0
        # A state that stays 0 is written out, so no flowpipe would check that its derivative is defined.
        zero = np.flatnonzero(above & below)
        for i, rate in zip(zero, enclose((dynamics[states[i]] for i in zero), known | faces), strict=True):
            below[i] &= not np.broadcast_to(rate.undefined, len(states))[i]
        for event in events:
            for key, value in zip(event.set, enclose(event.set.values(), known), strict=True):
                above[states.index(key)] &= value.lo >= 0
                below[states.index(key)] &= value.hi <= 0
        claimed = [dynamics[key] for i, key in enumerate(states) if above[i] or below[i]]
        for base in _steep_bases(claimed, known):
            alone = _only_state(base, known)
            for key in set(names(base) if alone is None else [alone]) & set(states):
                above[states.index(key)] &= key == alone
                below[states.index(key)] = False
        if above.sum() + below.sum() == before:
            return table


def _drop_hopeless(
    dynamics: dict[str, Expr], fixed: Mapping[str, Interval], claims: dict[int, np.ndarray]
) -> None:
    """Drop the claims that linear rates break. Along a chain, each round of the proof would drop only one."""
    position = {key: i for i, key in enumerate(dynamics)}
    dependents, lost = defaultdict(list), []
    for i, form in enumerate(linearise(dynamics.values(), str, lambda node, *_: {node: ONE})):
        if not all(key in position or key in fixed or key == CONSTANT for key in form):
            continue
        if not all(weight.is_number for weight in form.values()):
            continue
        for side in claims:
            push = 0.0
            for key, weight in form.items():
                if key not in position:
                    span = fixed.get(key, Interval(1.0))
                    push += min(side * float(weight.value) * float(end) for end in (span.lo, span.hi))
                elif position[key] != i and weight.value:
                    dependents[side if weight.value > 0 else -side, position[key]].append((side, i))
            lost += [(side, i)] * (push < 0)
    lost += [(side, i) for side, held in claims.items() for i in np.flatnonzero(~held).tolist()]
    while lost:
        side, i = lost.pop()
        claims[side][i] = False
        lost += dependents.pop((side, i), ())


def _where_defined(node: Expr, *operands: Interval) -> Interval:
    """As `enclose_node`, but a divisor that can only touch 0 from above is taken to be positive.

    A flowpipe checks that on its own enclosure, and these claims are used only where there is one.
    A run on a switch may follow the branch on either side of it.
    """
    if node.op in SWITCHES:
        operands = (operands[0] + Interval(-TINY, TINY), *operands[1:])
    if node.op == "div" or (node.op == "pow" and node.args[1] is -ONE):
        top, divisor = operands if node.op == "div" else (Interval(1.0), operands[0])
        return (top * Interval(0.0, math.inf)).where(divisor.lo == 0, enclose_node(node, *operands))
    return enclose_node(node, *operands)


def _steep_bases(roots: list[Expr], known: Mapping[Expr, Interval]) -> list[Expr]:
    """The bases of powers that may have an unbounded slope."""
    powers = [n for n in walk(roots) if n.op == "sqrt" or (n.op == "pow" and not n.args[1].is_integer)]
    values = enclose([side for node in powers for side in (node.args[0], node.args[-1])], known)
    return [
        node.args[0]
        for node, base, exponent in zip(powers, values[::2], values[1::2], strict=True)
        if not (base.lo > 0 or (node.op == "pow" and exponent.lo >= 1))
    ]


def _only_state(base: Expr, known: Mapping[Expr, Interval]) -> str | None:
    """The name of which `base` is a positive multiple, if any. It may be cut off at 0."""
    while base.op in ("mul", "div", "max"):
        if base.op == "max":
            if ZERO not in base.args:
                return None
            base = base.args[base.args[0] is ZERO]
            continue
        first, second = (value.lo > 0 for value in enclose(base.args, known))
        if not second and not (first and base.op == "mul"):
            return None
        base = base.args[0 if second else 1]
    return base.value if base.op == "name" else None
