"""Expressions lowered to arrays, so that one small compiled loop evaluates any model.

A tape works on a vector of slots: the number 1, the variables, then the nodes in levels of equal width. A node
is the product of two linear forms of earlier slots, or a function u of one form a. Then its second form is
the slope w in u' = w a', which lets one recurrence serve every node.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

import jax
import numpy as np

from reach.core.interval import Array, Interval
from reach.core.linear import CONSTANT, Form, constant_of, enclosed, linearise, scaled, summed
from reach.expression import ONE, ZERO, Expr, name, number
from reach.system import Range

PRODUCTS = ("mul", "square")
SMOOTH = ("reciprocal", "power", "exp", "log", "sin", "cos", "tanh", "atan")
ROUGH = ("relu", "step", "floor", "noise")  # and "power" near zero
KINDS = PRODUCTS + SMOOTH + ROUGH
MAX_DEGREE = 8
_LEVEL_OVERHEAD = 3  # what a level costs, in nodes


def roundoff(terms: int) -> float:
    """A bound on the relative error of a sum of this many products of three factors, in any order."""
    return (terms + 4) * 2.0**-52


class Forms(NamedTuple):
    """Linear forms, shaped [..., term, form]. `error` covers a coefficient's width and the sum's rounding."""

    slot: Array
    coefficient: Array
    error: Array


class Nodes(NamedTuple):
    """Shaped [level, ..., node]. `operands` holds all first forms of a level, then all second ones."""

    operands: Forms
    kind: Array
    needed: Array  # the model itself uses it, not just some slope
    nonnegative: Array  # on every real run, its argument is at least 0
    exponent: Array  # [level, (lo, hi), node]
    binomial: Array  # [level, (mid, radius), i, node]: exponent choose i


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tape:
    nodes: Nodes
    outputs: Forms
    rough: Array  # positions, among all nodes, of those that may need a smooth stand-in
    kinds: tuple[str, ...] = field(metadata={"static": True})

    @property
    def shape(self) -> tuple[int, int]:
        return self.nodes.kind.shape

    @property
    def has_functions(self) -> bool:
        return not set(self.kinds) <= set(PRODUCTS)


class Program(NamedTuple):
    """A tape, the exact forms of its outputs, and for messages the expression behind each node."""

    tape: Tape
    forms: list[Form]
    sources: list[Expr | None]


@dataclass
class _Node:
    kind: str
    first: Form
    second: Form
    source: Expr | None
    exponent: Expr = ONE
    nonnegative: bool = False

    @property
    def inputs(self) -> set[int]:
        return {*self.first, *(self.second if self.kind in PRODUCTS else ())}


def lower(
    roots: Sequence[Expr],
    variables: Sequence[str],
    disturbances: Mapping[str, Range],
    nonnegative: Callable[[Expr], bool] = lambda node: False,
    slopes: bool = True,
) -> Program:
    """The tape of `roots`. Without `slopes` it serves for ranges only."""
    builder = _Builder(variables, nonnegative)
    outputs = linearise(roots, builder.variable, builder.nonlinear)
    if slopes:
        builder.add_slopes()
    return _pack(builder.nodes, outputs, 1 + len(variables), disturbances)


class _Builder:
    def __init__(self, variables: Sequence[str], nonnegative: Callable[[Expr], bool]) -> None:
        self.slots: dict = {key: 1 + i for i, key in enumerate(variables)}
        self.nodes: dict[int, _Node] = {}
        self.nonnegative = nonnegative
        self.source: Expr | None = None

    def variable(self, key: str) -> int:
        if key not in self.slots:
            self.slots[key] = 1 + len(self.slots)
            self.nodes[self.slots[key]] = _Node("noise", {}, {}, name(key))
        return self.slots[key]

    def nonlinear(self, node: Expr, a: Form, b: Form | None = None, c: Form | None = None) -> Form:
        self.source, b, c = node, b or {}, c or {}
        match node.op:
            case "mul":
                return self.product(a, b)
            case "div":
                return self.quotient(a, b)
            case "sqrt":
                return self.power(a, number(Fraction(1, 2)), node.args[0])
            case "pow" if node.args[1].is_integer:
                return self.integer_power(a, int(node.args[1].value))
            case "pow" if (exponent := constant_of(b)) is not None:
                return self.power(a, exponent, node.args[0])
            case "pow":
                return self.node("exp", self.product(b, self.node("log", a)))
            case "tan":
                return self.quotient(self.node("sin", a), self.node("cos", a))
            case "abs":
                return summed(self.node("relu", a), self.node("relu", scaled(a, -ONE)))
            case "max":
                return self.maximum(a, b)
            case "min":
                return scaled(self.maximum(scaled(a, -ONE), scaled(b, -ONE)), -ONE)
            case "where":
                chosen = self.node("step", a)
                return summed(self.product(chosen, b), self.product(_one_minus(chosen), c))
        return self.node(node.op, a)

    def node(self, kind: str, first: Form, second: Form | None = None, exponent: Expr = ONE) -> Form:
        key = (kind, frozenset(first.items()), frozenset((second or {}).items()), exponent)
        if key not in self.slots:
            self.slots[key] = 1 + len(self.slots)
            self.nodes[self.slots[key]] = _Node(kind, first, second or {}, self.source, exponent)
        return {self.slots[key]: ONE}

    def product(self, a: Form, b: Form) -> Form:
        for one, other in (a, b), (b, a):
            if (factor := constant_of(one)) is not None:
                return scaled(other, factor)
        (a, p), (b, q) = sorted(map(_factored, (a, b)), key=lambda pair: sorted(pair[0]))
        return scaled(self.node("square" if a == b else "mul", a, b), p * q)

    def quotient(self, a: Form, b: Form) -> Form:
        inverse = self.node("reciprocal", b, exponent=-ONE)
        terms = b.keys() - {CONSTANT}
        # (r b + c)/b = r + c/b names the variable once, which keeps the range of a Hill term exact.
        if a.keys() - {CONSTANT} == terms and len(ratios := {a[term] / b[term] for term in terms}) == 1:
            (ratio,) = ratios
            if ratio.is_number:
                rest = a.get(CONSTANT, ZERO) - ratio * b.get(CONSTANT, ZERO)
                return summed({CONSTANT: ratio}, scaled(inverse, rest))
        return self.product(a, inverse)

    def integer_power(self, a: Form, power: int) -> Form:
        if power < 0:
            return self.integer_power(self.node("reciprocal", a, exponent=-ONE), -power)
        if power == 0:
            return summed({CONSTANT: ONE}, scaled(a, ZERO))
        result = a
        for bit in bin(power)[3:]:
            result = self.product(result, result)
            result = self.product(result, a) if bit == "1" else result
        return result

    def power(self, a: Form, exponent: Expr, base: Expr) -> Form:
        result = self.node("power", a, exponent=exponent)
        self.nodes[next(iter(result))].nonnegative |= self.nonnegative(base)
        return result

    def maximum(self, a: Form, b: Form) -> Form:
        if len(a.keys() - {CONSTANT}) < len(b.keys() - {CONSTANT}):
            a, b = b, a  # the simpler operand appears twice
        return summed(b, self.node("relu", summed(a, scaled(b, -ONE))))

    def add_slopes(self) -> None:
        self.source = None
        done = 0
        while done < len(self.nodes):
            pending = list(self.nodes.items())[done:]
            done = len(self.nodes)
            for slot, node in pending:
                if node.kind in SMOOTH:
                    node.second = self.slope(node, {slot: ONE})

    def slope(self, node: _Node, u: Form) -> Form:
        a = node.first
        match node.kind:
            case "reciprocal":
                return scaled(self.product(u, u), -ONE)
            case "power":
                return scaled(self.product(u, self.integer_power(a, -1)), node.exponent)
            case "log":
                return self.integer_power(a, -1)
            case "sin":
                return self.node("cos", a)
            case "cos":
                return scaled(self.node("sin", a), -ONE)
            case "tanh":
                return _one_minus(self.product(u, u))
            case "atan":
                return self.integer_power(summed({CONSTANT: ONE}, self.product(a, a)), -1)
        return u


def _one_minus(form: Form) -> Form:
    return summed({CONSTANT: ONE}, scaled(form, -ONE))


def _factored(form: Form) -> tuple[Form, Expr]:
    if len(form) > 1:
        return form, ONE
    ((term, factor),) = form.items()
    return {term: ONE}, factor


def _levels(nodes: Mapping[int, _Node], width: int) -> list[list[int]]:
    """Nodes in levels of at most `width`, each after its inputs, longest chains first."""
    users: dict[int, list[int]] = {slot: [] for slot in nodes}
    waiting = {}
    for slot, node in nodes.items():
        inputs = node.inputs & nodes.keys()
        waiting[slot] = len(inputs)
        for source in inputs:
            users[source].append(slot)
    height: dict[int, int] = {}
    for slot in reversed(list(nodes)):
        height[slot] = 1 + max((height[user] for user in users[slot]), default=0)
    ready = sorted((-height[slot], slot) for slot in nodes if not waiting[slot])
    levels = []
    while ready:
        levels.append([heapq.heappop(ready)[1] for _ in range(min(width, len(ready)))])
        for user in (user for slot in levels[-1] for user in users[slot]):
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready, (-height[user], user))
    return levels


def _pack(nodes: dict[int, _Node], outputs: list[Form], first: int, noise: Mapping[str, Range]) -> Program:
    widths = {max(1, -(-len(nodes) // count)) for count in (1, 2, 3, 4, 5, 6, 8, 12, 16, 32)}
    levels, width = min(
        ((_levels(nodes, w), w) for w in sorted(widths)), key=lambda x: len(x[0]) * (x[1] + _LEVEL_OVERHEAD)
    )
    order = [slot for level in levels for slot in level + [None] * (width - len(level))]
    place = {slot: slot for slot in range(first)} | {slot: first + i for i, slot in enumerate(order)}
    flat = [_Node("mul", {}, {}, None) if slot is None else nodes[slot] for slot in order]
    shape = len(levels), width

    def column(values: list, kind: type) -> Array:
        return np.array(values, dtype=kind).reshape(shape)

    forms = [getattr(node, side) for i in range(0, len(flat), width) for side in ("first", "second")
             for node in flat[i : i + width]]  # fmt: skip
    slot, coefficient, error = (
        array.reshape(len(array), shape[0], 2 * width).swapaxes(0, 1).copy() for array in _forms(forms, place)
    )
    for i, node in enumerate(flat):
        if node.kind == "noise" and node.source is not None:
            where = i // width, 0, i % width
            coefficient[where], radius = Interval.of(*noise[node.source.value]).ball()
            error[where] = (radius + abs(coefficient[where]) * roundoff(1)) * (1 + roundoff(1))
    exponent = enclosed(node.exponent for node in flat)
    binomial = [Interval(np.ones(len(flat)))]
    for i in range(MAX_DEGREE + 1):
        binomial.append(binomial[-1] * (exponent - i) / (i + 1))
    arrays = Nodes(
        Forms(slot, coefficient, error),
        column([KINDS.index(node.kind) for node in flat], np.int32),
        column([node.source is not None for node in flat], bool),
        column([node.nonnegative for node in flat], bool),
        np.moveaxis(np.reshape([exponent.lo, exponent.hi], (2, *shape)), 1, 0),
        np.moveaxis(np.reshape(Interval.stack(binomial).ball(), (2, len(binomial), *shape)), 2, 0),
    )
    rough = np.flatnonzero([node.kind in (*ROUGH, "power") for node in flat]).astype(np.int32)
    kinds = tuple(kind for kind in KINDS if any(node.kind == kind for node in flat))
    return Program(
        Tape(arrays, _forms(outputs, place), rough, kinds), outputs, [node.source for node in flat]
    )


def _forms(forms: list[Form], place: Mapping) -> Forms:
    terms = max(1, max(map(len, forms), default=1))
    slot = np.zeros((terms, len(forms)), np.int32)
    coefficient, error = np.zeros((2, *slot.shape))
    entries = [(t, i, place[term]) for i, form in enumerate(forms) for t, term in enumerate(form)]
    rows, columns, slot_values = np.array(entries, dtype=int).reshape(-1, 3).T
    mid, radius = enclosed(value for form in forms for value in form.values()).ball()
    slot[rows, columns], coefficient[rows, columns] = slot_values, mid
    error[rows, columns] = (radius + abs(mid) * roundoff(terms)) * (1 + roundoff(terms))
    return Forms(slot, coefficient, error)
