"""Hash-consed expressions: equal trees are the same object, so `is` compares them.

Only arithmetic on literals is folded. `x/x` and `0*log(x)` stay as written, with their domains.
"""

from __future__ import annotations

import numbers
import operator
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any, TypeVar

from reach.errors import InputError
from reach.expression.functions import FUNCTIONS, PRIMITIVES

T = TypeVar("T")
Real = int | float | Fraction | Decimal

MAX_LITERAL_BITS = 4096

_EXACT: dict[str, Callable[..., Any]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv,
    "neg": operator.neg, "pow": operator.pow,
    **{key: function.exact for key, function in PRIMITIVES.items() if function.exact},
}  # fmt: skip
_AT_ZERO = {key: function.at_zero for key, function in PRIMITIVES.items() if function.at_zero is not None}
_EXPANSIONS = {key: function.expansion for key, function in FUNCTIONS.items() if function.expansion}
_interned: weakref.WeakValueDictionary[tuple, Expr] = weakref.WeakValueDictionary()
_interning = threading.Lock()


class Expr:
    """A node. `op` is "number" or "name" (see `value`), "pi", an operator or a primitive function.

    The operators are add, sub, mul, div, neg and pow. A power with an integer literal exponent takes any
    base; any other needs base >= 0. Formulas also hold the nodes rate(x) and at(x, time). The `op` of a
    network's output is a `network.Output`.
    """

    __slots__ = ("__weakref__", "args", "op", "value")
    op: str
    args: tuple[Expr, ...]
    value: Any

    def __new__(cls, op: str, args: tuple[Expr, ...] = (), value: Fraction | str | None = None) -> Expr:
        # A Fraction is slow to hash and to compare.
        key = (op, value.as_integer_ratio() if type(value) is Fraction else value, *map(id, args))
        with _interning:
            node = _interned.get(key)
            if node is None:
                node = _interned[key] = super().__new__(cls)
                node.op, node.args, node.value = op, args, value
        return node

    def __reduce__(self) -> tuple:
        # A flat list, because a long sum is deeper than pickle's recursion allows.
        index = {node: i for i, node in enumerate(walk([self]))}
        return _rebuild, ([(node.op, [index[a] for a in node.args], node.value) for node in index],)

    def __repr__(self) -> str:
        from reach.expression.text import show

        return show(self)

    def __add__(self, other: Expr | Real) -> Expr:
        return apply("add", self, other)

    def __radd__(self, other: Real) -> Expr:
        return apply("add", other, self)

    def __sub__(self, other: Expr | Real) -> Expr:
        return apply("sub", self, other)

    def __rsub__(self, other: Real) -> Expr:
        return apply("sub", other, self)

    def __mul__(self, other: Expr | Real) -> Expr:
        return apply("mul", self, other)

    def __rmul__(self, other: Real) -> Expr:
        return apply("mul", other, self)

    def __truediv__(self, other: Expr | Real) -> Expr:
        return apply("div", self, other)

    def __rtruediv__(self, other: Real) -> Expr:
        return apply("div", other, self)

    def __pow__(self, other: Expr | Real) -> Expr:
        return apply("pow", self, other)

    def __rpow__(self, other: Real) -> Expr:
        return apply("pow", other, self)

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __abs__(self) -> Expr:
        return apply("abs", self)

    @property
    def is_number(self) -> bool:
        return self.op == "number"

    @property
    def is_integer(self) -> bool:
        return self.op == "number" and self.value.denominator == 1


def _rebuild(rows: list[tuple[str, list[int], Any]]) -> Expr:
    nodes: list[Expr] = []
    for op, args, value in rows:
        nodes.append(Expr(op, tuple(nodes[i] for i in args), value))
    return nodes[-1]


def exact(value: Any) -> Fraction:
    """The rational that a number means: a float's binary value, or the decimal that a Decimal spells."""
    if type(value) is Fraction:
        return value
    if hasattr(value, "item") and getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real | Decimal):
        raise InputError(f"{value!r} is not a number.")
    if isinstance(value, float | Decimal) and not Decimal(value).is_finite():
        raise InputError(f"{value} is not a finite number.")
    if isinstance(value, Decimal) and (abs(value.adjusted()) > 400 or len(value.as_tuple().digits) > 800):
        raise InputError(f"The number {value:.3g} has too many digits. Keep it between 1e-300 and 1e300.")
    return Fraction(value)  # type: ignore[arg-type]


def number(value: Real) -> Expr:
    return Expr("number", (), exact(value))


def name(text: str) -> Expr:
    return Expr("name", (), text)


def expression(source: Any) -> Expr:
    """An expression from text, a number, a SymPy expression or an expression."""
    if isinstance(source, Expr):
        return source
    if isinstance(source, str):
        from reach.expression.text import parse

        return parse(source)
    if hasattr(source, "free_symbols"):
        from reach.expression.symbolic import from_sympy

        return from_sympy(source)
    return number(source)


def apply(op: str, *operands: Expr | Real) -> Expr:
    """The node `op(*operands)`, folded exactly if the operands are literals and the result is rational.

    A function that is not a primitive gives its expansion.
    """
    args = tuple([a if isinstance(a, Expr) else number(a) for a in operands])
    if op in _EXPANSIONS:
        return _EXPANSIONS[op](apply, *args)
    if not args or args[0].op != "number":
        return Expr(op, args)
    if op == "where":
        return args[1] if args[0].value >= 0 else args[2]
    if op in _AT_ZERO and args[0] is ZERO:
        return number(_AT_ZERO[op])
    if op in _EXACT and all(a.is_number for a in args) and _foldable(op, args):
        return number(_EXACT[op](*(a.value for a in args)))
    return Expr(op, args)


def _foldable(op: str, args: tuple[Expr, ...]) -> bool:
    bits = [max(a.value.numerator.bit_length(), a.value.denominator.bit_length()) for a in args]
    if op == "pow":
        base, power = (a.value for a in args)
        defined = power.denominator == 1 and (base != 0 or power >= 0)
        return defined and bits[0] * abs(power) <= MAX_LITERAL_BITS
    return sum(bits) <= MAX_LITERAL_BITS and (op != "div" or args[1].value != 0)


def walk(roots: Iterable[Expr], stop: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """Every node once, operands first, without going below the nodes where `stop` holds."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    # None stands above a node that waits for its operands.
    stack: list[Any] = list(roots)[::-1]
    while stack:
        node = stack.pop()
        if node is None:
            order.append(stack.pop())
        elif node not in seen:
            seen.add(node)
            if (stop and stop(node)) or not node.args:
                order.append(node)
            else:
                stack += node, None, *node.args[::-1]
    return order


def names(*roots: Expr) -> list[str]:
    """The names that occur, in order of first use."""
    return [node.value for node in walk(roots) if node.op == "name"]


def evaluate(
    roots: Iterable[Expr], visit: Callable[..., T], known: Mapping[Expr, T] | None = None
) -> list[T]:
    """Compute `visit(node, *values of its operands)` once for each node that is not in `known`."""
    roots, values = list(roots), dict(known or {})
    order = [node for node in walk(roots, values.__contains__ if values else None) if node not in values]
    # A value is dropped after its last use, since those of a long sum may each be as large as the sum.
    last_user: dict[Expr, Expr | None] = {a: node for node in order for a in node.args}
    last_user |= dict.fromkeys(roots)
    for node in order:
        values[node] = visit(node, *map(values.__getitem__, node.args))
        for a in node.args:
            if last_user[a] is node:
                values.pop(a, None)
    return [values[root] for root in roots]


def rebuilt(node: Expr, *args: Expr) -> Expr:
    """The node with these operands. Unlike `apply`, it folds no constants."""
    return Expr(node.op, args) if args else node


def substitute(roots: Iterable[Expr], replacements: Mapping[str, Expr]) -> list[Expr]:
    """Replace names all at once; the replacements themselves are left as they are."""

    def visit(node: Expr, *args: Expr) -> Expr:
        if node.op == "name":
            return replacements.get(node.value, node)
        return node if args == node.args else apply(node.op, *args)

    return evaluate(roots, visit) if replacements else list(roots)


ZERO, ONE, PI, TIME = number(0), number(1), Expr("pi"), name("t")
