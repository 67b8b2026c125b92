"""The ranges of a graph's nodes over a polytope."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple, cast

from reach.arithmetic import ends, rational
from reach.arithmetic.interval import enclose
from reach.arithmetic.rational import Span, from_floats, plus, to_floats
from reach.expression import ZERO, Expr
from reach.model.graph import Node, RewrittenGraph
from reach.model.linear import CONSTANT, Form
from reach.model.system import Range
from reach.trapping.polytope import Polytope, Weights

_MARGIN = 2.0**-40  # by which an argument is widened, beside its size
_LEAST_MARGIN = 1e-200


class UndefinedError(ArithmeticError):
    """Some node may be undefined on the polytope."""


class Sum(NamedTuple):
    """A form: its states with rational weights, and its other terms."""

    weights: Weights
    offset: Span
    terms: list[tuple[int, Span]]


@lru_cache(maxsize=4096)
def constant(value: Expr) -> Span:
    if value.is_number:
        return value.value, value.value
    (found,) = enclose([value])
    if not found.finite:
        raise UndefinedError
    return from_floats((float(found.lo), float(found.hi)))


class Terms:
    """A graph whose first slots are the states. `work` counts the operations."""

    def __init__(self, states: list[str], signals: dict[str, Range]) -> None:
        self.graph, self._signals = RewrittenGraph(states, lambda _: False), signals
        self.slots = {key: self.graph.slots[key] for key in states}
        self._operands: dict[int, tuple[Sum, Sum]] = {}
        self.work = 0

    def sum_of(self, form: Form) -> Sum:
        kept = {slot: c for slot, c in form.items() if slot != CONSTANT and c is not ZERO}
        weights = {slot: c.value for slot, c in kept.items() if c.is_number and slot not in self.graph.nodes}
        terms = [(slot, constant(c)) for slot, c in kept.items() if slot not in weights]
        return Sum(weights, constant(form.get(CONSTANT, ZERO)), terms)

    def states_in(self, form: Form) -> set[int]:
        nodes = [self.graph.nodes[slot] for slot in self.graph.used_by([form])]
        slots = {slot for each in (form, *(node.first | node.second for node in nodes)) for slot in each}
        return slots.difference(self.graph.nodes, [CONSTANT])

    def is_rough(self, node: Node) -> bool:
        """Whether it may not be Lipschitz where it is defined."""
        is_steep = node.kind == "power" and constant(node.exponent)[0] < 1
        return is_steep or node.kind in ("step", "floor")

    def span(self, total: Sum, region: Polytope, known: dict[int, Span], strict: bool = False) -> Span:
        """Over the points at which no divisor is 0, unless `strict`. `known` keeps the nodes' ranges."""
        self.work += 1 + len(total.weights) + len(total.terms)
        lo, hi = map(plus, region.span(total.weights), total.offset)
        for slot, factor in total.terms:
            least, most = rational.product(factor, self.of_slot(slot, region, known, strict))
            lo, hi = plus(lo, least), plus(hi, most)
        return lo, hi

    def of_slot(self, slot: int, region: Polytope, known: dict[int, Span], strict: bool = False) -> Span:
        if slot not in self.graph.nodes:
            return region.box[slot]
        if slot not in known:
            known[slot] = self._of_node(slot, region, known, strict)
        return known[slot]

    def _of_node(self, slot: int, region: Polytope, known: dict[int, Span], strict: bool) -> Span:
        node = self.graph.nodes[slot]
        if node.kind == "noise":
            return self._signals[cast(Expr, node.source).value]
        if slot not in self._operands:
            self._operands[slot] = self.sum_of(node.first), self.sum_of(node.second)
        first, second = self._operands[slot]
        a = self.span(first, region, known, strict)
        if node.kind == "mul":
            return rational.product(a, self.span(second, region, known, strict))
        if node.kind == "square":
            return rational.square(a)
        if node.kind == "relu":
            return max(a[0], Fraction(0)), max(a[1], Fraction(0))
        if node.kind == "reciprocal":
            if a[0] <= 0 <= a[1] and (strict or bool(a[0]) == bool(a[1])):
                raise UndefinedError
            return rational.reciprocal(a)
        value = self._of_function(node, to_floats(a))
        if ends.is_undefined(value) or value[0] == math.inf or value[1] == -math.inf:
            raise UndefinedError
        return from_floats(value)

    def _of_function(self, node: Node, a: ends.Ends) -> ends.Ends:
        """A rough node counts as a signal, with its range over a neighbourhood of the polytope."""
        lo, hi = a
        if self.is_rough(node):
            lo, hi = lo - (abs(lo) * _MARGIN + _LEAST_MARGIN), hi + (abs(hi) * _MARGIN + _LEAST_MARGIN)
        if node.kind == "step":
            return float(lo > 0), float(hi >= 0)
        if node.kind == "power":
            return ends.power((max(lo, 0.0) if a[0] >= 0 else lo, hi), to_floats(constant(node.exponent)))
        return ends.operate(ends.OPERATIONS.index(node.kind), (lo, hi), (lo, hi))
