"""Expressions as a list of instructions on one memory, run on floats, on intervals and on tangents.

Each operation stays as it is written. The prover's linear forms would round otherwise, and `floor(n/49)` or a
guard's margin must be exact where floats can hold them.
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from reach.arithmetic.ends import (
    ABS,
    ADD,
    ATAN,
    COS,
    DIV,
    EXP,
    FLOOR,
    LOG,
    MAX,
    MIN,
    MUL,
    OPERATIONS,
    POW,
    SIGN,
    SIN,
    SQRT,
    SQUARE,
    SUB,
    TAN,
    TANH,
    UNDEFINED,
    add,
    multiply,
    operate,
)
from reach.arithmetic.rounding import INFINITY, NAN, least, most
from reach.errors import InputError
from reach.expression import ONE, Expr, evaluate, floats, walk
from reach.expression.layers import activated_in_floats
from reach.expression.network import Layer, Network, Output
from reach.kernels import IndexTable, Matrix, Vector, helper

# KNOWN turns NaN into 0. NEURON takes its first input, its first weight and their count. Its bias follows.
_KINDS = (*OPERATIONS, "neg", "where", "copy", "known", "neuron")
NEG, WHERE, COPY, KNOWN, NEURON = range(len(OPERATIONS), len(_KINDS))
_CODES = {kind: code for code, kind in enumerate(_KINDS)}
_LONGEST_PRODUCT = 1024
DIRECTIONS = 8  # of the tangents that one pass carries

Segment = tuple[int, int]  # the first row, and the one after the last
Row = tuple[int, int, int, int, int]  # the operation, the slot of its result, and those of three operands


class Assembler:
    """Collects segments of instructions. What reads only `fixed` names is computed once a run, in `once`."""

    def __init__(self, variables: Sequence[str | None], fixed: Iterable[str]) -> None:
        self.variables = {key: i for i, key in enumerate(variables) if key is not None}
        self.memory = [0.0] * len(variables)
        self.rows: list[Row] = []
        self.once: list[Row] = []
        self.weights: list[tuple[Network, int, slice]] = []  # the slots of each layer
        self._fixed = {self.variables[key] for key in fixed}
        self._slots: dict[Expr, int] = {}
        self._steps: dict[Expr, list[Row]] = {}
        self._networks: dict[tuple[Network, tuple[Expr, ...]], tuple[list[Row], list[int]]] = {}
        self._lower(ONE)

    def segment(self, roots: Sequence[Expr], targets: Iterable[int]) -> Segment:
        """Instructions that write each root to its target, in order."""
        first, steps = len(self.rows), {}
        for node in walk(roots, stop=lambda node: self._slots.get(node) in self._fixed):
            if node not in self._slots:
                self._lower(node)
            if rows := self._steps.get(node):
                steps[id(rows)] = rows  # the outputs of a network share theirs
        self.rows += _by_level([row for rows in steps.values() for row in rows])
        self.copies([self._slots[root] for root in roots], targets)
        return first, len(self.rows)

    def copies(self, sources: Iterable[int], targets: Iterable[int]) -> Segment:
        first = len(self.rows)
        self.rows += [(COPY, target, a, a, a) for a, target in zip(sources, targets, strict=True)]
        return first, len(self.rows)

    def reserve(self, count: int) -> range:
        """New slots."""
        self.memory += [0.0] * count
        return range(len(self.memory) - count, len(self.memory))

    def _lower(self, node: Expr) -> None:
        if node.op == "name":
            if node.value not in self.variables:
                raise InputError(f"'{node.value}' has no value.")
            self._slots[node] = self.variables[node.value]
            return
        if not node.args:
            self._slots[node] = slot = self.reserve(1)[0]
            self.memory[slot] = floats.nearest(node.value) if node.is_number else math.pi
            self._fixed.add(slot)
            return
        operands = [self._slots[a] for a in node.args]
        if isinstance(node.op, Output):
            if (call := (node.op.network, node.args)) not in self._networks:
                self._networks[call] = self._network(node.op.network, operands)
            self._steps[node], results = self._networks[call]
            self._slots[node] = results[node.op.place]
            return
        rows: list[Row] = []
        self._slots[node] = self._operation(node, operands, rows)
        if self._fixed.issuperset(operands):
            self._fixed.add(self._slots[node])
            self.once += rows
        else:
            self._steps[node] = rows

    def _network(self, network: Network, inputs: list[int]) -> tuple[list[Row], list[int]]:
        """The instructions of a network, and the slots of its outputs."""
        rows: list[Row] = []
        values = [inputs]

        for place, layer in enumerate(network.layers):
            read = [slot for i in layer.sources for slot in values[i]]
            copied, sums, weights = self.reserve(len(read)), self.reserve(len(layer.bias)), len(self.memory)
            self.memory += np.column_stack([layer.matrix, layer.bias]).ravel().tolist()
            self.weights.append((network, place, slice(weights, len(self.memory))))
            rows += [(COPY, target, a, a, a) for a, target in zip(read, copied, strict=True)]
            rows += [
                (NEURON, z, copied[0], weights + i * (len(read) + 1), len(read)) for i, z in enumerate(sums)
            ]
            values.append(self._activations(layer, sums, rows))
        return rows, values[-1]

    def _activations(self, layer: Layer, sums: range, rows: list[Row]) -> list[int]:
        """Add their instructions to `rows`, at once for all neurons with the same constants."""
        groups: dict[tuple, list[int]] = {}
        for neuron in range(len(sums)):
            groups.setdefault(tuple(values[neuron] for values in layer.constants), []).append(neuron)

        def visit(neurons: list[int], node: Expr, *operands: Sequence[int]) -> Sequence[int]:
            if node.op == "name":
                return [sums[i] for i in neurons]
            if node.is_number:
                if node not in self._slots:
                    self._lower(node)
                return [self._slots[node]] * len(neurons)
            slots, code = self.reserve(len(neurons)), _CODES[node.op]
            rows.extend((code, z, a, b, b) for z, a, b in zip(slots, operands[0], operands[-1], strict=True))
            return slots

        results: dict = {}
        for neurons in groups.values():
            (slots,) = evaluate([activated_in_floats(layer, neurons[0])], partial(visit, neurons))
            results |= dict(zip(neurons, slots, strict=True))
        return [results[i] for i in range(len(sums))]

    def _operation(self, node: Expr, operands: Sequence[int], rows: list[Row]) -> int:
        """Add the instructions of one node to `rows`, and return its slot."""
        if node.op not in _CODES:
            raise InputError(f"{node.op}() belongs in a requirement, and has no value here.")

        def emit(kind: int, *slots: int) -> int:
            rows.append((kind, self.reserve(1)[0], slots[0], slots[len(slots) // 2], slots[-1]))
            return rows[-1][1]

        power = node.args[-1].value if node.op == "pow" and node.args[1].is_integer else 0
        if 0 < abs(power) <= _LONGEST_PRODUCT:
            result = operands[0]
            for bit in bin(abs(int(power)))[3:]:
                result = emit(SQUARE, result)
                result = emit(MUL, result, operands[0]) if bit == "1" else result
            return emit(DIV, self._slots[ONE], result) if power < 0 else result
        return emit(_CODES[node.op], *operands)


def _by_level(rows: list[Row]) -> list[Row]:
    """In an order in which an instruction seldom waits for the one before it."""
    level: dict[int, int] = {}
    layers: dict[int, int] = {}  # the level of the inputs that begin at a slot
    for kind, result, a, b, c in rows:
        if kind == NEURON and a not in layers:
            layers[a] = max(level[slot] for slot in range(a, a + c))
        level[result] = 1 + (layers[a] if kind == NEURON else max(level.get(slot, 0) for slot in (a, b, c)))
    return sorted(rows, key=lambda row: (level[row[1]], row[0]))


@helper(rounding="strict")
def execute(code: IndexTable, memory: Vector, first: int, stop: int) -> None:
    for i in range(np.uint64(first), np.uint64(stop)):
        kind, a, b, c = code[i, 0], code[i, 2], code[i, 3], code[i, 4]
        if kind == NEURON:
            memory[code[i, 1]] = _weighted_sum(memory, a, b, c)
        else:
            memory[code[i, 1]] = _value(kind, memory[a], memory[b], memory[c])


@helper(rounding="strict")
def execute_lanes(code: IndexTable, memory: Vector, count: int, first: int, stop: int) -> None:
    """`execute` on a memory that has `count` values side by side in each slot."""
    if count == 1:
        execute(code, memory, first, stop)
        return
    lanes = np.uint64(count)
    for i in range(np.uint64(first), np.uint64(stop)):
        kind, result, a, b = code[i, 0], code[i, 1] * lanes, code[i, 2] * lanes, code[i, 3] * lanes
        if kind in (MUL, SQUARE):
            for k in range(lanes):
                memory[result + k] = memory[a + k] * memory[b + k]
        elif kind <= SUB:
            sign = 1.0 if kind == ADD else -1.0
            for k in range(lanes):
                memory[result + k] = memory[a + k] + sign * memory[b + k]
        elif kind in (COPY, NEG):
            sign = 1.0 if kind == COPY else -1.0
            for k in range(lanes):
                memory[result + k] = sign * memory[a + k]
        elif kind == DIV:
            for k in range(lanes):
                memory[result + k] = memory[a + k] / memory[b + k]
        elif kind == NEURON:
            for k in range(lanes):
                memory[result + k] = memory[b + code[i, 4] * lanes]
            for n in range(np.uint64(code[i, 4])):
                weight, source = memory[b + n * lanes], a + n * lanes
                for k in range(lanes):
                    memory[result + k] += weight * memory[source + k]
        else:
            c = code[i, 4] * lanes
            for k in range(lanes):
                memory[result + k] = _value(kind, memory[a + k], memory[b + k], memory[c + k])


@helper(rounding="any order")
def _weighted_sum(memory: Vector, inputs: int, weights: int, count: int) -> float:
    total = memory[weights + count]
    for n in range(np.uint64(count)):
        total += memory[np.uint64(inputs) + n] * memory[np.uint64(weights) + n]
    return total


@helper(rounding="strict", inline=True)
def _value(kind: int, a: float, b: float, c: float) -> float:
    if kind == MUL:
        return a * b
    if kind == ADD:
        return a + b
    if kind == SUB:
        return a - b
    if kind == DIV:
        return a / b
    if kind == COPY:
        return a
    if kind == SQUARE:
        return a * a
    if kind == NEG:
        return -a
    if kind == WHERE:
        return b if a >= 0 else c if a < 0 else NAN
    if kind == POW:
        return a**b
    if kind == EXP:
        return np.exp(a)
    if kind == MIN:
        return least(a, b)
    if kind == MAX:
        return most(a, b)
    if kind == ABS:
        return abs(a)
    if kind == SQRT:
        return np.sqrt(a)
    if kind == LOG:
        return np.log(a)
    if kind == SIN:
        return np.sin(a)
    if kind == COS:
        return np.cos(a)
    if kind == TAN:
        return np.tan(a)
    if kind == TANH:
        return np.tanh(a)
    if kind == ATAN:
        return np.arctan(a)
    if kind == FLOOR:
        return np.floor(a)
    if kind == SIGN:
        return np.sign(a)
    return a if a == a else 0.0


@helper
def enclose(code: IndexTable, bounds: Matrix, first: int, stop: int) -> None:
    """`execute` on the intervals `bounds[slot]`."""
    for i in range(first, stop):
        kind, j, k, last = code[i, 0], code[i, 2], code[i, 3], code[i, 4]
        a, b = (bounds[j, 0], bounds[j, 1]), (bounds[k, 0], bounds[k, 1])
        if kind < NEG:
            a = operate(kind, a, b)
        elif kind == NEG:
            a = -a[1], -a[0]
        elif kind == WHERE:
            c = bounds[last, 0], bounds[last, 1]
            either = (least(b[0], c[0]), most(b[1], c[1])) if a[0] == a[0] else UNDEFINED
            a = b if a[0] >= 0 else c if a[1] < 0 else either
        elif kind == NEURON:
            a = bounds[k + last, 0], bounds[k + last, 1]
            for n in range(last):
                a = add(
                    a, multiply((bounds[j + n, 0], bounds[j + n, 1]), (bounds[k + n, 0], bounds[k + n, 1]))
                )
        bounds[code[i, 1], 0], bounds[code[i, 1], 1] = a


@helper
def differentiate(code: IndexTable, memory: Vector, tangents: Matrix, first: int, stop: int) -> None:
    """Carry `tangents[slot, direction]` through instructions that have just been executed."""
    for i in range(first, stop):
        kind, result, j, k = code[i, 0], code[i, 1], code[i, 2], code[i, 3]
        a, b = memory[j], memory[k]
        if kind == NEURON:
            for direction in range(DIRECTIONS):
                tangents[result, direction] = 0.0
            for n in range(code[i, 4]):
                for direction in range(DIRECTIONS):
                    tangents[result, direction] += memory[k + n] * tangents[j + n, direction]
            continue
        if kind == WHERE:
            j = k if a >= 0 else code[i, 4]
        p, q = _slopes(kind, a, b, memory[result])
        # Species start at exactly 0, where some slopes are infinite. Newton's method does without them.
        p, q = p if abs(p) < INFINITY else 0.0, q if abs(q) < INFINITY else 0.0
        for direction in range(DIRECTIONS):
            tangents[result, direction] = p * tangents[j, direction] + q * tangents[k, direction]


@helper(inline=True)
def _slopes(kind: int, a: float, b: float, value: float) -> tuple[float, float]:
    if kind == MUL:
        return b, a
    if kind <= SUB:
        return 1.0, 1.0 if kind == ADD else -1.0
    if kind == DIV:
        return 1 / b, -value / b
    if kind == POW:
        return b * a ** (b - 1), value * np.log(a)
    if kind <= MAX:
        return (1.0, 0.0) if value == a else (0.0, 1.0)
    slope = 1.0
    if kind == SQUARE:
        slope = 2 * a
    elif kind == NEG or (kind == ABS and a < 0):
        slope = -1.0
    elif kind == SQRT:
        slope = 0.5 / value
    elif kind == EXP:
        slope = value
    elif kind == LOG:
        slope = 1 / a
    elif kind == SIN:
        slope = np.cos(a)
    elif kind == COS:
        slope = -np.sin(a)
    elif kind == TAN:
        slope = 1 + value * value
    elif kind == TANH:
        slope = 1 - value * value
    elif kind == ATAN:
        slope = 1 / (1 + a * a)
    elif FLOOR <= kind <= SIGN:
        slope = 0.0
    return slope, 0.0
