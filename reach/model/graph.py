"""Expressions as a graph of products and functions of linear forms."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce

from reach.arithmetic.interval import enclosed
from reach.expression import ONE, ZERO, Expr, apply, name, number
from reach.expression.layers import activated
from reach.expression.network import Layer, Network, Output
from reach.model.linear import CONSTANT, Form, constant_of, linearise, scaled, summed

SMOOTH = ("reciprocal", "power", "exp", "log", "sin", "cos", "tanh", "atan")
_DEEPEST_FACTOR = 6


@dataclass(eq=False)
class Dense:
    """The weighted sums of a layer, which stay arrays."""

    layer: Layer
    reads: list[Form]


@dataclass
class Node:
    """A node of the kind "sum" is row `row` of `dense`."""

    kind: str
    first: Form
    second: Form
    source: Expr | None  # None if only a slope uses it
    exponent: Expr = ONE
    nonnegative: bool = False
    dense: Dense | None = None
    row: int = 0


class Graph(ABC):
    """The nodes and their slots. Slots count from 1, since 0 is the constant term of a form."""

    def __init__(self, variables: Sequence[str]) -> None:
        self.slots: dict = {key: 1 + i for i, key in enumerate(variables)}
        self.nodes: dict[int, Node] = {}
        self.source: Expr | None = None
        self._networks: dict[tuple[Network, tuple[Expr, ...]], list[Form]] = {}

    def forms(self, roots: Sequence[Expr]) -> list[Form]:
        return linearise(roots, self.variable, self._operation)

    def _operation(self, node: Expr, *operands: Form) -> Form:
        if not isinstance(node.op, Output):
            return self.nonlinear(node, *operands)
        if (call := (node.op.network, node.args)) not in self._networks:
            values = [list(operands)]
            for layer in node.op.network.layers:
                dense = Dense(layer, [form for i in layer.sources for form in values[i]])
                values.append([self._neuron(dense, row, node) for row in range(len(layer.bias))])
            self._networks[call] = values[-1]
        return self._networks[call][node.op.place]

    def _neuron(self, dense: Dense, row: int, source: Expr) -> Form:
        slot = self.slots[dense, row] = 1 + len(self.slots)
        self.nodes[slot] = Node("sum", {}, {}, source, dense=dense, row=row)
        (form,) = linearise([activated(dense.layer, row)], lambda _: slot, self.nonlinear)
        for later in range(slot + 1, 1 + len(self.slots)):
            self.nodes[later].source = source
        return form

    def variable(self, key: str) -> int:
        """A name that is no variable is a disturbance."""
        if key not in self.slots:
            self.slots[key] = 1 + len(self.slots)
            self.nodes[self.slots[key]] = Node("noise", {}, {}, name(key))
        return self.slots[key]

    @abstractmethod
    def nonlinear(self, node: Expr, a: Form, b: Form | None = None, c: Form | None = None) -> Form: ...

    def node(self, kind: str, first: Form, second: Form | None = None, exponent: Expr = ONE) -> Form:
        key = (kind, frozenset(first.items()), frozenset((second or {}).items()), exponent)
        if key not in self.slots:
            self.slots[key] = 1 + len(self.slots)
            self.nodes[self.slots[key]] = Node(kind, first, second or {}, self.source, exponent)
        return {self.slots[key]: ONE}

    @abstractmethod
    def product(self, a: Form, b: Form) -> Form: ...

    def integer_power(self, a: Form, power: int) -> Form:
        result = a
        for bit in bin(power)[3:]:
            result = self.product(result, result)
            result = self.product(result, a) if bit == "1" else result
        return result

    def used_by(self, outputs: list[Form], complete: Callable[[int], None] | None = None) -> list[int]:
        """The nodes that the outputs reach, in order of creation. `complete` may add to each first."""
        found, stack = set(), [slot for form in outputs for slot in form]
        layers = set()
        while stack:
            slot = stack.pop()
            if slot not in found and (node := self.nodes.get(slot)):
                found.add(slot)
                if complete:
                    complete(slot)
                stack += [*node.first, *node.second]
                if node.dense and node.dense not in layers:
                    layers.add(node.dense)
                    stack += [slot for form in node.dense.reads for slot in form]
        return sorted(found)


class RewrittenGraph(Graph):
    """Only products, SMOOTH functions, relu, step and floor, from which Taylor series can be taken.

    Each rewriting keeps the value and the domain, and names a variable less often, which tightens intervals.
    """

    def __init__(self, variables: Sequence[str], nonnegative: Callable[[Expr], bool]) -> None:
        super().__init__(variables)
        self.nonnegative = nonnegative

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
            case "sign":
                return summed(self.node("step", a), scaled(self.node("step", scaled(a, -ONE)), -ONE))
            case "where":
                return summed(c, self.product(self.node("step", a), summed(b, scaled(c, -ONE))))
        return self.node(node.op, a)

    def product(self, a: Form, b: Form) -> Form:
        for one, other in (a, b), (b, a):
            if (factor := constant_of(one)) is not None:
                return scaled(other, factor)
        for one, other in (a, b), (b, a):
            for inverse, rest in self.factors(one):
                if (node := self.only(inverse, "reciprocal")) is None:
                    continue
                for top, others in self.factors(other):
                    if (ratio := _ratio(top, node.first)) is not None:
                        # (r b + c)/b = r + c/b keeps the range of a Hill or Michaelis-Menten term exact.
                        inverse, factor = _factored(inverse)
                        left = top.get(CONSTANT, ZERO) - ratio * node.first.get(CONSTANT, ZERO)
                        saturating = scaled(summed({CONSTANT: ratio}, scaled(inverse, left)), factor)
                        return reduce(self.plain_product, [*rest, *others], saturating)
        return self.plain_product(a, b)

    def plain_product(self, a: Form, b: Form) -> Form:
        (a, p), (b, q) = sorted(map(_factored, (a, b)), key=lambda pair: sorted(pair[0]))
        return scaled(self.node("square" if a == b else "mul", a, b), p * q)

    def only(self, form: Form, kind: str) -> Node | None:
        """The node of this kind of which the form is a multiple, if any."""
        node = self.nodes.get(next(iter(form))) if len(form) == 1 else None
        return node if node and node.kind == kind else None

    def factors(self, form: Form, depth: int = _DEEPEST_FACTOR) -> Iterator[tuple[Form, list[Form]]]:
        """Ways to write the form as one factor times others."""
        yield form, []
        if depth and (node := self.only(form, "mul")):
            for part, other in (node.first, node.second), (node.second, node.first):
                for factor, rest in self.factors(part, depth - 1):
                    yield scaled(factor, _factored(form)[1]), [*rest, other]

    def quotient(self, a: Form, b: Form) -> Form:
        if (node := self.only(b, "mul")) and _nonzero(factor := _factored(b)[1]):
            return self.quotient(self.quotient(scaled(a, 1 / factor), node.first), node.second)
        if len(b) == 2 and CONSTANT in b:
            ((slot, k),) = (entry for entry in b.items() if entry[0] != CONSTANT)
            c, node = b[CONSTANT], self.only({slot: ONE}, "exp")
            if node and (enclosed([c, k]).lo > 0).all():
                # 1/(c + k exp(x)) = (1 - tanh((x + log(k/c))/2))/(2 c), which cannot overflow.
                shift = {} if k is c else {CONSTANT: apply("log", k / c)}
                step = self.node("tanh", scaled(summed(node.first, shift), ONE / 2))
                return self.product(a, scaled(_one_minus(step), 1 / (2 * c)))
        return self.product(a, self.node("reciprocal", b, exponent=-ONE))

    def integer_power(self, a: Form, power: int) -> Form:
        if power < 0:
            return self.integer_power(self.quotient({CONSTANT: ONE}, a), -power)
        if power == 0:
            return summed({CONSTANT: ONE}, scaled(a, ZERO))
        return super().integer_power(a, power)

    def power(self, a: Form, exponent: Expr, base: Expr) -> Form:
        result = self.node("power", a, exponent=exponent)
        self.nodes[next(iter(result))].nonnegative |= self.nonnegative(base)
        return result

    def maximum(self, a: Form, b: Form) -> Form:
        if len(a.keys() - {CONSTANT}) < len(b.keys() - {CONSTANT}):
            a, b = b, a  # the simpler operand appears twice
        return summed(b, self.node("relu", summed(a, scaled(b, -ONE))))

    def with_slopes(self, outputs: list[Form]) -> list[int]:
        """As `used_by`, after giving each smooth function u of a its slope w, where u' = w a'."""
        for slot in self.nodes.keys() - set(self.used_by(outputs)):
            self.nodes[slot].source = None
        self.source = None

        def complete(slot: int) -> None:
            if (node := self.nodes[slot]).kind in SMOOTH:
                node.second = self.slope(node, {slot: ONE})

        return self.used_by(outputs, complete)

    def slope(self, node: Node, u: Form) -> Form:
        a = node.first
        match node.kind:
            case "reciprocal":
                return scaled(self.plain_product(u, u), -ONE)
            case "power":
                return scaled(self.plain_product(u, self.node("reciprocal", a, exponent=-ONE)), node.exponent)
            case "log":
                return self.node("reciprocal", a, exponent=-ONE)
            case "sin":
                return self.node("cos", a)
            case "cos":
                return scaled(self.node("sin", a), -ONE)
            case "tanh":
                return _one_minus(self.plain_product(u, u))
            case "atan":
                return self.node(
                    "reciprocal", summed({CONSTANT: ONE}, self.plain_product(a, a)), exponent=-ONE
                )
        return u


def _one_minus(form: Form) -> Form:
    return summed({CONSTANT: ONE}, scaled(form, -ONE))


def _nonzero(value: Expr) -> bool:
    return bool(abs(enclosed([value])).lo[0] > 0)


def _ratio(top: Form, bottom: Form) -> Expr | None:
    """The r for which top - r bottom is a constant, if there is one."""
    terms = bottom.keys() - {CONSTANT}
    if not terms or top.keys() - {CONSTANT} != terms or not all(_nonzero(bottom[term]) for term in terms):
        return None
    ratios = {top[term] / bottom[term] for term in terms}
    return ratios.pop() if len(ratios) == 1 else None


def _factored(form: Form) -> tuple[Form, Expr]:
    if len(form) > 1:
        return form, ONE
    ((term, factor),) = form.items()
    return {term: ONE}, factor
