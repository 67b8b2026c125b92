"""JAX's elementwise primitives as expressions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

from reach.expression.tree import ONE, ZERO, Expr, apply, evaluate, walk

_PARTIAL = {"div", "pow", "log", "sqrt", "tan"}
_AT_ZERO = {"exp": ONE, "cos": ONE, "sin": ZERO, "tanh": ZERO, "atan": ZERO}


def tidy(op: str, *args: Expr) -> Expr:
    """`apply` without the idle steps of array code, such as a matrix's zeros. Domains are kept."""
    a, b = args[0], args[-1]
    if (op in ("add", "sub") and b is ZERO) or (op in ("mul", "div", "pow") and b is ONE):
        return a
    if (op == "add" and a is ZERO) or (op == "mul" and a is ONE):
        return b
    if op == "mul" and ZERO in args and not any(node.op in _PARTIAL for node in walk(args)):
        return ZERO
    return _AT_ZERO[op] if op in _AT_ZERO and a is ZERO else apply(op, *args)


def balanced(op: str, terms: Sequence[Expr]) -> Expr:
    """A sum, product, minimum or maximum of logarithmic depth, which compiles to few array operations."""
    if len(terms) < 2:
        return terms[0] if len(terms) else ONE if op == "mul" else ZERO
    half = len(terms) // 2
    return tidy(op, balanced(op, terms[:half]), balanced(op, terms[half:]))


@dataclass(frozen=True)
class Condition:
    """A Boolean that depends on names. `choose(yes, no)` is the expression that selects by it."""

    choose: Callable[[Expr, Expr], Expr]

    def __invert__(self) -> Condition:
        return Condition(lambda yes, no: self.choose(no, yes))

    def __and__(self, other: Condition) -> Condition:
        return Condition(lambda yes, no: self.choose(other.choose(yes, no), no))

    def __or__(self, other: Condition) -> Condition:
        return ~(~self & ~other)


TRUE = Condition(lambda yes, no: yes)


def at_least(a: Expr, b: Expr) -> Condition:
    return TRUE if a is b else Condition(partial(_select, a, b))


def _select(a: Expr, b: Expr, yes: Expr, no: Expr) -> Expr:
    """`yes` if a >= b, else `no`. Branches that meet, as in a leaky ReLU, become a kink, not a jump."""
    if yes is no:
        return yes
    if {yes, no} == {a, b}:
        return apply("max" if yes is a else "min", a, b)
    if a.is_number != b.is_number:
        moving, level, high, low = (a, b, yes, no) if b.is_number else (b, a, no, yes)

        def with_moving(root: Expr, value: Expr) -> Expr:
            return evaluate([root], lambda n, *args: tidy(n.op, *args) if args else n, {moving: value})[0]

        if (joint := with_moving(high, level)) is with_moving(low, level):
            above = with_moving(high, apply("max", moving, level))
            return tidy("add", above, _beyond(with_moving(low, apply("min", moving, level)), joint))
    return apply("where", tidy("sub", a, b), yes, no)


def _beyond(value: Expr, joint: Expr) -> Expr:
    return ZERO if value is joint and value.is_number else tidy("sub", value, joint)


def _exp(a: Expr) -> Expr:
    return tidy("exp", a)


def logaddexp(a: Expr, b: Expr) -> Expr:
    return apply("log", _exp(b) + _exp(a))


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{op: partial(tidy, op) for op in ("add", "sub", "mul", "div", "neg", "pow", "abs", "min", "max")},
    **{op: partial(tidy, op) for op in ("sin", "cos", "tan", "atan", "tanh", "exp", "log", "sqrt", "floor")},
    "add_any": partial(tidy, "add"),
    "square": lambda a: a**2,
    "rsqrt": lambda a: 1 / apply("sqrt", a),
    "exp2": lambda a: 2**a,
    "expm1": lambda a: _exp(a) - 1,
    "log1p": lambda a: apply("log", 1 + a),
    "sinh": lambda a: (_exp(a) - _exp(-a)) / 2,
    "cosh": lambda a: (_exp(a) + _exp(-a)) / 2,
    "asinh": lambda a: apply("log", a + apply("sqrt", a**2 + 1)),
    "atanh": lambda a: apply("log", (1 + a) / (1 - a)) / 2,
    "logistic": lambda a: (1 + apply("tanh", a * Fraction(1, 2))) / 2,  # exp(-a) could overflow
    "ceil": lambda a: -apply("floor", -a),
    "sign": lambda a: apply("where", a, apply("where", -a, 0, 1), -1),
    "clamp": lambda low, a, high: apply("min", apply("max", a, low), high),
    "ge": at_least,
    "le": lambda a, b: at_least(b, a),
    "gt": lambda a, b: ~at_least(b, a),
    "lt": lambda a, b: ~at_least(a, b),
    "eq": lambda a, b: at_least(a, b) & at_least(b, a),
    "ne": lambda a, b: ~(at_least(a, b) & at_least(b, a)),
    "is_finite": lambda a: TRUE,
    "not": Condition.__invert__,
    "and": Condition.__and__,
    "or": Condition.__or__,
    "select_n": lambda test, no, yes: test.choose(yes, no),
}
