"""Expressions lowered to arrays, so that one small compiled loop evaluates any model.

A tape works on a vector of slots: the number 1, the variables, then the nodes in levels of one width. A node
is the product of two linear forms of earlier slots, or a function u of one form a. Then its second form is
the slope w in u' = w a', which lets one recurrence serve every node.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple

import jax
import numpy as np

from reach.core.graph import PRODUCTS, SMOOTH, Builder, Node
from reach.core.interval import Array, Interval
from reach.core.linear import CONSTANT, Form, enclosed, linearise
from reach.expression import ZERO, Expr
from reach.model.system import Range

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
    """A tape, the exact forms of its outputs, and for messages the expression behind each node.

    `switches` has the nodes that step at an exact time, each with that time and whether it steps up.
    """

    tape: Tape
    forms: list[Form]
    sources: list[Expr | None]
    switches: dict[int, tuple[Fraction, bool]]

    def after(self, time: Fraction) -> Program:
        """The program from just after `time` until the next switch, in which each switch is a constant."""
        if not self.switches:
            return self
        slot, coefficient, error = operands = Forms(*(x.copy() for x in self.tape.nodes.operands))
        for node, (at, rising) in self.switches.items():
            level, column = divmod(node, self.tape.shape[1])
            slot[level, :, column] = coefficient[level, :, column] = error[level, :, column] = 0
            coefficient[level, 0, column] = 1 if (time >= at) == rising else -1
        return self._replace(tape=replace(self.tape, nodes=self.tape.nodes._replace(operands=operands)))


def lower(
    roots: Sequence[Expr],
    variables: Sequence[str],
    disturbances: Mapping[str, Range],
    nonnegative: Callable[[Expr], bool] = lambda node: False,
    slopes: bool = True,
) -> Program:
    """The tape of `roots`. Without `slopes` it serves for ranges only."""
    builder = Builder(variables, nonnegative)
    outputs = linearise(roots, builder.variable, builder.nonlinear)
    return _pack(builder.finish(outputs, slopes), outputs, variables, disturbances)


def _levels(nodes: Mapping[int, Node], width: int) -> list[list[int]]:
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


def _pack(
    nodes: dict[int, Node], outputs: list[Form], variables: Sequence[str], noise: Mapping[str, Range]
) -> Program:
    first = 1 + len(variables)
    widths = {max(1, -(-len(nodes) // count)) for count in (1, 2, 3, 4, 5, 6, 8, 12, 16, 32)}
    levels, width = min(
        ((_levels(nodes, w), w) for w in sorted(widths)), key=lambda x: len(x[0]) * (x[1] + _LEVEL_OVERHEAD)
    )
    order = [slot for level in levels for slot in level + [None] * (width - len(level))]
    place = {slot: slot for slot in range(first)} | {slot: first + i for i, slot in enumerate(order)}
    flat = [Node("mul", {}, {}, None) if slot is None else nodes[slot] for slot in order]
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
    tape, sources = Tape(arrays, _forms(outputs, place), rough, kinds), [node.source for node in flat]
    return Program(
        tape, outputs, sources, _switches(flat, 1 + variables.index("t")) if "t" in variables else {}
    )


def _switches(nodes: list[Node], time: int) -> dict[int, tuple[Fraction, bool]]:
    found = {}
    for i, node in enumerate(nodes):
        if node.kind == "step" and node.first.keys() - {CONSTANT} == {time}:
            slope, offset = node.first[time], node.first.get(CONSTANT, ZERO)
            if slope.is_number and offset.is_number and slope.value:
                found[i] = -offset.value / slope.value, slope.value > 0
    return found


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
