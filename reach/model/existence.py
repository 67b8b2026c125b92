"""Prove, without taking a step, that every run exists.

Runs never leave the model's limits, a box that may be unbounded. Suppose that everything is defined on it,
and that no state's rate towards an open side exceeds C (1 + |x|). Then |x| grows at most exponentially.
"""

import math
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

from reach.arithmetic import ends
from reach.arithmetic.ends import Ends
from reach.arithmetic.interval import Interval, enclose
from reach.expression import name
from reach.model.prepared import Model
from reach.model.tape import LINEAR, NOISE, POWER, RELU, STEP, Tape


class _Growth(NamedTuple):
    """For some C, -C (1 + |x|)^down <= value <= C (1 + |x|)^up. A sign never taken has degree -inf."""

    value: Ends
    up: float
    down: float

    @classmethod
    def of(cls, value: Ends, up: float = math.inf, down: float = math.inf) -> "_Growth":
        def degree(end: float, otherwise: float) -> float:
            return -math.inf if end <= 0 else 0.0 if end < math.inf else otherwise

        return cls(value, degree(value[1], up), degree(-value[0], down))

    def plus(self, other: "_Growth") -> "_Growth":
        return _Growth.of(
            ends.add(self.value, other.value), max(self.up, other.up), max(self.down, other.down)
        )

    def times(self, other: "_Growth") -> "_Growth":
        def product(a: float, b: float) -> float:
            return -math.inf if min(a, b) == -math.inf else _above(a + b)

        up = max(product(self.up, other.up), product(self.down, other.down))
        down = max(product(self.up, other.down), product(self.down, other.up))
        return _Growth.of(ends.multiply(self.value, other.value), up, down)


def _above(degree: float) -> float:
    """Rounded up to a grid on which the sums and products that matter are exact."""
    return math.ceil(max(degree, 0) * 1024) / 1024 if degree < 1024 else math.inf


def _growth(tape: Tape, slot: int, slots: list[_Growth]) -> _Growth:
    kind, first, second = (int(x[slot]) for x in (tape.kind, tape.first, tape.second))
    constant: Ends = tuple(tape.constant[slot].tolist())
    if kind == LINEAR:
        terms = (x[first:second].tolist() for x in (tape.term_slot, tape.coefficient, tape.error))
        parts = [
            _Growth.of(ends.add((c, c), (-e, e))).times(slots[i]) for i, c, e in zip(*terms, strict=True)
        ]
        return reduce(_Growth.plus, parts, _Growth.of(constant))
    a = slots[first]
    if kind == ends.MUL:
        return a.times(slots[second])
    if kind == ends.SQUARE:
        return _Growth.of(ends.square(a.value), a.times(a).up)
    if kind == NOISE:
        return _Growth.of(constant)
    if kind == RELU:
        return _Growth.of(ends.operate(ends.MAX, a.value, (0.0, 0.0)), a.up)
    if kind == STEP:
        return _Growth.of(ends.UNDEFINED if ends.is_undefined(a.value) else (0.0, 1.0))
    if kind == POWER:
        up = _above(_above(constant[1]) * max(a.up, 0)) if constant[0] > 0 else math.inf
        return _Growth.of(ends.power(a.value, constant), up)
    return _Growth.of(ends.operate(kind, a.value, a.value), a.up if kind == ends.LOG else math.inf)


def runs_exist(model: Model, end: Fraction) -> bool:
    """True if every run exists up to `end`, with its rates and jumps defined."""
    if model.is_hybrid:  # its jumps may accumulate
        return False
    limits = model.limits | {"t": Interval.of(model.ensemble.start, end)}
    assigned = [value for event in model.events for value in event.values()]
    jumps = enclose(assigned, {name(key): value for key, value in limits.items()})
    if any(x.undefined for x in jumps) or not all(model.at_start(x).finite for x in model.start.values()):
        return False
    tape, box = model.flow.tape, [(float(limits[key].lo), float(limits[key].hi)) for key in model.states]
    slots = [_Growth.of(span, 1.0, 1.0) for span in box]
    for slot in range(tape.variables, len(tape.kind)):
        slots.append(_growth(tape, slot, slots))
        if tape.needed[slot] and ends.is_undefined(slots[slot].value):
            return False
    return all(
        (hi < math.inf or rate.up <= 1)
        and (lo > -math.inf or rate.down <= 1)
        and not ends.is_undefined(rate.value)
        for (lo, hi), rate in zip(box, (slots[slot] for slot in tape.outputs), strict=True)
    )
