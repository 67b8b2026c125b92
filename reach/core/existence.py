"""Prove, without taking a step, that every run exists.

Runs never leave the model's limits, a box that may be unbounded. Suppose that everything is defined on it,
and that no state's rate towards an open side exceeds C (1 + |x|). Then |x| grows at most exponentially.
"""

from fractions import Fraction
from functools import reduce
from typing import NamedTuple

import numpy as np

from reach.core.interval import Array, Interval, enclose, quietly
from reach.core.model import Model
from reach.core.ranges import function, is_kind
from reach.core.tape import Forms, Nodes
from reach.expression import name


class _Growth(NamedTuple):
    """For some C, -C (1 + |x|)^down <= value <= C (1 + |x|)^up. A sign never taken has degree -inf."""

    value: Interval
    up: Array
    down: Array

    @classmethod
    def of(cls, value: Interval, up: Array = np.inf, down: Array = np.inf) -> "_Growth":
        def degree(end: Array, otherwise: Array) -> Array:
            return np.where(end <= 0, -np.inf, np.where(end < np.inf, 0.0, otherwise))

        return cls(value, degree(value.hi, up), degree(-value.lo, down))

    def at(self, index: Array) -> "_Growth":
        return _Growth(self.value[index], self.up[index], self.down[index])

    def plus(self, other: "_Growth") -> "_Growth":
        sides = np.maximum(self.up, other.up), np.maximum(self.down, other.down)
        return _Growth.of(self.value + other.value, *sides)

    def times(self, other: "_Growth") -> "_Growth":
        def product(a: Array, b: Array) -> Array:
            return np.where(np.minimum(a, b) == -np.inf, -np.inf, a + b)

        up = np.maximum(product(self.up, other.up), product(self.down, other.down))
        down = np.maximum(product(self.up, other.down), product(self.down, other.up))
        return _Growth.of(self.value * other.value, up, down)


def _above(degree: Array) -> Array:
    """Rounded up to a grid on which the sums and products that matter are exact."""
    return np.where(degree < 1024, np.ceil(degree * 1024) / 1024, np.inf)


def _combined(slots: _Growth, forms: Forms) -> _Growth:
    weights = _Growth.of(Interval(forms.coefficient) + Interval(-forms.error, forms.error))
    terms = weights.times(slots.at(forms.slot))
    return reduce(_Growth.plus, map(terms.at, range(len(forms.slot))))


def _joined(first: _Growth, second: _Growth) -> _Growth:
    lo, hi, up, down = np.concatenate([(x.value.lo, x.value.hi, x.up, x.down) for x in (first, second)], 1)
    return _Growth(Interval(lo, hi), up, down)


@quietly
def runs_exist(model: Model, end: Fraction) -> bool:
    """True if every run exists up to `end`, with its rates and jumps defined."""
    limits = model.limits | {"t": Interval.of(model.ensemble.start, end)}
    assigned = [value for event in model.events for value in event.values()]
    jumps = enclose(assigned, {name(key): value for key, value in limits.items()})
    if any(x.undefined for x in jumps) or not all(model.at_start(x).finite for x in model.start.values()):
        return False
    tape, box = model.flow.tape, Interval.stack(limits[key] for key in model.states)
    slots = _joined(_Growth.of(Interval(np.ones(1))), _Growth.of(box, 1.0, 1.0))
    levels, width = tape.shape
    for level in range(levels):
        nodes = Nodes(Forms(*(x[level] for x in tape.nodes.operands)), *(x[level] for x in tape.nodes[1:]))
        # A function's second form is its slope, which may read later slots and is not used here.
        known = nodes.operands._replace(slot=np.minimum(nodes.operands.slot, len(slots.up) - 1))
        both = _combined(slots, known)
        a, product = both.at(slice(width)), both.at(slice(width)).times(both.at(slice(width, None)))
        value = function(tape.kinds, nodes, a.value, product.value)
        if (value.undefined & nodes.needed).any():
            return False
        up = np.select(
            [is_kind(nodes, "mul", "square"), is_kind(nodes, "relu", "log"), is_kind(nodes, "power")],
            [
                product.up,
                a.up,
                np.where(nodes.exponent[0] > 0, _above(_above(nodes.exponent[1]) * a.up), np.inf),
            ],
            np.inf,
        )
        slots = _joined(slots, _Growth.of(value, up, np.where(is_kind(nodes, "mul"), product.down, np.inf)))
    rates = _combined(slots, tape.outputs)
    tame = ((box.hi < np.inf) | (rates.up <= 1)) & ((box.lo > -np.inf) | (rates.down <= 1))
    return bool((tame & ~rates.value.undefined).all())
