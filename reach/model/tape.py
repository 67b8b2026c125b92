"""Expressions lowered to arrays, which kernels interpret, so that no model needs compiling.

A tape is a list of slots: the variables, then nodes that each read earlier slots. A node is a LINEAR form,
or an operation on the slots `first` and `second`. In a tape with slopes, the `second` of a smooth function
u(a) is its slope w in u' = w a', which may be a later slot. That lets one recurrence serve every function.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, cast

import numpy as np

from reach.arithmetic.ends import OPERATIONS
from reach.arithmetic.interval import Interval, enclosed
from reach.arithmetic.rounding import UNDERFLOW, quietly, roundoff
from reach.expression import ONE, ZERO, Expr, number
from reach.kernels import Flags, Indices, Matrix, Vector
from reach.model.graph import SMOOTH, Dense, Node, RewrittenGraph
from reach.model.linear import CONSTANT, Form
from reach.model.system import Range

# POWER has a constant exponent. STEP is 1 from 0 on, and else 0. NOISE is a disturbance.
KINDS = (*OPERATIONS, "variable", "linear", "power", "relu", "step", "noise")
VARIABLE, LINEAR, POWER, RELU, STEP, NOISE = range(len(OPERATIONS), len(KINDS))
ROUGH = ("relu", "step", "floor", "noise")  # and "power" near zero
_CODES = {kind: code for code, kind in enumerate(KINDS)}


class Tape(NamedTuple):
    """A LINEAR slot is `offset` plus the terms from `first` up to `second`.

    `error` covers the width of a coefficient and its share of the sum's rounding.
    """

    variables: int
    kind: Indices
    first: Indices
    second: Indices
    offset: Vector
    constant: Matrix  # [slot, (lo, hi)]: a POWER's exponent, a NOISE's range, or an offset and its error
    needed: Flags  # the model itself uses it, not just some slope
    nonnegative: Flags  # on every real run, its argument is at least 0
    term_slot: Indices
    coefficient: Vector
    error: Vector
    outputs: Indices
    rough: Indices  # the slots that may need a smooth stand-in


class Program(NamedTuple):
    """A tape, the exact forms of its outputs, and for messages the expression behind each slot.

    `switches` has the slots that step at an exact time, each with that time and whether it steps up.
    """

    tape: Tape
    forms: list[Form]
    sources: list[Expr | None]
    switches: dict[int, tuple[Fraction, bool]]
    kinds: frozenset[str]  # of the nodes that are not linear
    places: dict[int, int]  # the slot of each term of the forms

    def after(self, time: Fraction) -> Program:
        """The program from just after `time` until the next switch, in which each switch is a constant."""
        if not self.switches:
            return self
        old, slots = self.tape, list(self.switches)
        kind, second, offset, constant = (x.copy() for x in (old.kind, old.second, old.offset, old.constant))
        kind[slots], second[slots] = LINEAR, old.first[slots]
        offset[slots] = [(time >= at) == rising for at, rising in self.switches.values()]
        constant[slots] = offset[slots, None]
        return self._replace(tape=old._replace(kind=kind, second=second, offset=offset, constant=constant))


def lower(
    roots: Sequence[Expr],
    variables: Sequence[str],
    disturbances: Mapping[str, Range],
    nonnegative: Callable[[Expr], bool] = lambda node: False,
    slopes: bool = True,
) -> Program:
    """The rewritten tape of `roots`, for proofs. Without `slopes` it serves for ranges only."""
    graph = RewrittenGraph(variables, nonnegative)
    outputs = graph.forms(roots)
    used = graph.with_slopes(outputs) if slopes else graph.used_by(outputs)
    return _Packing(variables, disturbances).program({i: graph.nodes[i] for i in used}, outputs, slopes)


class _Row(NamedTuple):
    kind: str
    first: int = 0
    second: int = 0
    constant: Expr = ZERO
    node: Node | None = None


class _Packing:
    def __init__(self, variables: Sequence[str], disturbances: Mapping[str, Range]) -> None:
        self.variables, self.disturbances = list(variables), disturbances
        self.rows = [_Row("variable")] * len(variables)
        self.place = {1 + i: i for i in range(len(variables))}
        self.forms: dict[frozenset, int] = {}
        self.terms: list[tuple[int, Expr, int]] = []  # slot, coefficient, length of its form
        self.reads: dict[Dense, np.ndarray] = {}
        self.sums: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # a neuron's row: its slots and weights

    def program(self, nodes: dict[int, Node], outputs: list[Form], slopes: bool) -> Program:
        for key, node in nodes.items():
            if node.dense:
                self.place[key] = self._weighted_sum(node.dense, node.row)
                continue
            first = 0 if node.kind == "noise" else self._slot(node.first)
            binary = node.second and not (slopes and node.kind in SMOOTH)
            second = self._slot(node.second) if binary else first
            self.place[key] = len(self.rows)
            self.rows.append(_Row(node.kind, first, second, node.exponent, node))
        results = [self._slot(form) for form in outputs]
        for key, node in nodes.items():
            if slopes and node.kind in SMOOTH:
                second, at = self._slot(node.second), self.place[key]
                self.rows[at] = self.rows[at]._replace(second=second)
        sources = [row.node.source if row.node else None for row in self.rows]
        kinds = frozenset(node.kind for node in nodes.values() if not node.dense)
        return Program(self._tape(results, sources), outputs, sources, self._switches(), kinds, self.place)

    def _slot(self, form: Form) -> int:
        terms = [term for term in form if term != CONSTANT]
        if len(terms) == 1 and form[terms[0]] is ONE and form.get(CONSTANT, ZERO) is ZERO:
            return self.place[terms[0]]
        if (key := frozenset(form.items())) not in self.forms:
            self.forms[key], start = len(self.rows), len(self.terms)
            self.terms += [(self.place[term], form[term], len(form)) for term in terms]
            self.rows.append(_Row("linear", start, len(self.terms), form.get(CONSTANT, ZERO)))
        return self.forms[key]

    def _weighted_sum(self, dense: Dense, row: int) -> int:
        if dense not in self.reads:
            self.reads[dense] = np.array([self._slot(form) for form in dense.reads], np.uint32)
        weights = dense.layer.matrix[row]
        # A weight of 0 stays where it reads an input of the network, which may be undefined.
        used = slice(None) if 0 in dense.layer.sources else np.flatnonzero(weights)
        self.sums[len(self.rows)] = self.reads[dense][used], weights[used]
        self.rows.append(_Row("linear", constant=number(float(dense.layer.bias[row]))))
        return len(self.rows) - 1

    @quietly
    def _tape(self, outputs: list[int], sources: list[Expr | None]) -> Tape:
        rows, count = self.rows, len(self.rows)
        kind, first, second = (
            np.array(column, np.uint32)
            for column in ([_CODES[r.kind] for r in rows], [r.first for r in rows], [r.second for r in rows])
        )
        values = [row.constant for row in rows] + [value for _, value, _ in self.terms]
        ends = enclosed(values)
        mid = _nearest(values, ends)
        # The neurons' terms follow the others. Their weights are floats, and so exact.
        sizes = np.array([len(slots) for slots, _ in self.sums.values()], np.uint32)
        second[list(self.sums)] = len(self.terms) + np.cumsum(sizes)
        first[list(self.sums)] = second[list(self.sums)] - sizes
        term_slot = np.array([slot for slot, *_ in self.terms], np.uint32)
        term_slot = np.concatenate([term_slot, *(slots for slots, _ in self.sums.values())])
        lo, hi, mid = (
            np.concatenate([x, *(w for _, w in self.sums.values())]) for x in (ends.lo, ends.hi, mid)
        )
        ends = Interval(lo, hi)
        # A sum of n terms has n roundings, and the radius two more.
        lengths: Any = np.append(second - first + 1.0, [length for *_, length in self.terms])
        lengths = np.append(lengths, np.repeat(sizes + 1, sizes))
        radius = np.maximum(ends.hi - mid, mid - ends.lo)
        error = (radius + abs(mid) * roundoff(lengths)) * (1 + roundoff(lengths)) + UNDERFLOW * (mid != 0)
        padded = Interval.around(mid[:count], error[:count]).where(error[:count] != 0, ends[:count])
        bounds = padded.where(kind == LINEAR, ends[:count])
        constant = np.stack([bounds.lo, bounds.hi], axis=1)
        for slot in np.flatnonzero(kind == NOISE):
            span = Interval.of(*self.disturbances[cast(Expr, sources[slot]).value])
            constant[slot] = span.lo, span.hi
        return Tape(
            len(self.variables),
            kind,
            first,
            second,
            mid[:count].copy(),
            constant,
            np.array([source is not None for source in sources], bool),
            np.array([bool(row.node and row.node.nonnegative) for row in rows], bool),
            term_slot,
            mid[count:].copy(),
            error[count:].copy(),
            np.array(outputs, np.uint32),
            np.array([i for i, row in enumerate(rows) if row.kind in (*ROUGH, "power")], np.uint32),
        )

    def _switches(self) -> dict[int, tuple[Fraction, bool]]:
        found = {}
        time = 1 + self.variables.index("t") if "t" in self.variables else None
        for i, row in enumerate(self.rows):
            if row.kind == "step" and row.node and row.node.first.keys() - {CONSTANT} == {time}:
                slope, offset = row.node.first[time], row.node.first.get(CONSTANT, ZERO)
                if slope.is_number and offset.is_number and slope.value:
                    found[i] = -offset.value / slope.value, slope.value > 0
        return found


def _nearest(values: list[Expr], ends: Interval) -> np.ndarray:
    """A float within each enclosure: the nearest one to a literal."""
    mid = 0.5 * ends.lo + 0.5 * ends.hi
    for i in np.flatnonzero((ends.lo < ends.hi) & ends.finite):
        if values[i].is_number and abs(mid[i]) > 4 * UNDERFLOW:
            mid[i] = values[i].value
    return mid
