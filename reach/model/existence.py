"""Prove, without taking a step, that every run exists.

Runs never leave the model's limits, a box that may be unbounded. Suppose that everything is defined on it,
and that no state's rate towards an open side exceeds C (1 + |x|). Then |x| grows at most exponentially.
The rate of a sum of nonnegative states may stand in for that of one of them, which the sum bounds. If
such a rate is bounded, so is the state up to any finite time, and it then counts as a constant.
"""

import math
from collections.abc import Container, Hashable, Iterable
from fractions import Fraction
from functools import partial, reduce
from typing import Any, NamedTuple

from reach.arithmetic import ends
from reach.arithmetic.ends import Ends
from reach.arithmetic.interval import Interval, enclose
from reach.expression import ZERO, name
from reach.model.conservation import covering_sum
from reach.model.events import FOREVER
from reach.model.linear import CONSTANT, Form
from reach.model.prepared import Model
from reach.model.tape import LINEAR, NOISE, POWER, RELU, STEP, Tape

_MOST_FALLING = 8  # states for which a falling sum is sought
_MOST_STAGES, _MOST_STAGED = 3, 40  # rounds in which states are shown to be bounded, and states in each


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


def runs_exist(model: Model, end: Fraction, limits: dict[str, Interval]) -> bool:
    """True if every run exists up to `end`, with its rates and jumps defined, if none leaves the limits."""
    if model.is_hybrid:  # its jumps may accumulate
        return False
    limits = limits | ({"t": Interval.of(model.ensemble.start, end)} if end < FOREVER else {})
    assigned = [value for event in model.events for value in event.values()]
    jumps = enclose(assigned, {name(key): value for key, value in limits.items()})
    if any(x.undefined for x in jumps) or not all(model.at_start(x).finite for x in model.start.values()):
        return False
    bounded: set[str] = set()
    rates = _nonnegative_rates(model, limits)
    for _ in range(_MOST_STAGES):
        if not (slots := _slots(model, limits, bounded)):
            return False
        if _grow_linearly(model, limits, slots):
            return True
        unbounded = [key for key in rates if limits[key].hi == math.inf and key not in bounded]
        is_steady = partial(_is_within, model, slots, 0)
        found = {key for key in unbounded[:_MOST_STAGED] if covering_sum(key, rates, is_steady)}
        if not found:
            break
        bounded |= found
    return False


def _grow_linearly(model: Model, limits: dict[str, Interval], slots: list[_Growth]) -> bool:
    rates, is_slow = _nonnegative_rates(model, limits), partial(_is_within, model, slots, 1)
    for key, slot in zip(model.states, model.flow.tape.outputs, strict=True):
        rate, limit = slots[slot], limits[key]
        if ends.is_undefined(rate.value) or not (limit.lo > -math.inf or rate.down <= 1):
            return False
        if not (limit.hi < math.inf or rate.up <= 1 or covering_sum(key, rates, is_slow)):
            return False
    return True


def _is_within(model: Model, slots: list[_Growth], degree: int, term: Hashable, gained: bool) -> bool:
    growth = _term(model, slots, term)
    return (growth.up if gained else growth.down) <= degree


def falling_limits(model: Model, states: Iterable[str]) -> dict[str, Interval]:
    """Limits of some states, while runs exist: no term of a sum that never rises can exceed its start."""
    jumping = {key for event in model.events for key in event}
    rates = {key: rate for key, rate in _nonnegative_rates(model, model.limits).items() if key not in jumping}
    wanted = [key for key in states if key in rates]
    if model.is_hybrid or not 0 < len(wanted) <= _MOST_FALLING or not (slots := _slots(model, model.limits)):
        return {}

    def is_loss(term: Hashable, gained: bool) -> bool:
        lo, hi = _term(model, slots, term).value
        return hi <= 0 if gained else lo >= 0

    found = {}
    for key in wanted:
        if weights := covering_sum(key, rates, is_loss):
            total = model.at_start(
                sum((weight * name(str(other)) for other, weight in weights.items()), ZERO)
            )
            found[key] = model.limits[key].meet(Interval(0.0, (total / weights[key]).hi))
    return found


def _slots(model: Model, limits: dict[str, Interval], bounded: Container[str] = ()) -> list[_Growth] | None:
    """The growth of each slot of the flow within the limits, unless one may be undefined there."""
    tape, slots = model.flow.tape, []
    for key in model.states:
        degree = 0.0 if key in bounded else 1.0
        slots.append(_Growth.of((float(limits[key].lo), float(limits[key].hi)), degree, degree))
    for slot in range(tape.variables, len(tape.kind)):
        slots.append(_growth(tape, slot, slots))
        if tape.needed[slot] and ends.is_undefined(slots[slot].value):
            return None
    return slots


def _term(model: Model, slots: list[_Growth], term: Any) -> _Growth:
    return _Growth.of((1.0, 1.0)) if term == CONSTANT else slots[model.flow.places[term]]


def _nonnegative_rates(model: Model, limits: dict[str, Interval]) -> dict[str, Form]:
    return {
        key: form for key, form in zip(model.states, model.flow.forms, strict=True) if limits[key].lo >= 0
    }
