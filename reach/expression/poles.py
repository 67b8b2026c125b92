"""Removable poles, such as that of u/(exp(u) - 1), stand for their limits.

Each is written with the smooth function g(v) = v/tanh(v), by these identities, where B(u) = u/(exp(u) - 1):

    B(u) = 2 g(u/2)/(1 + exp(u)),  exp(u) - 1 = u/B(u),  log(a/b) = (a - b) B(log(a/b))/b,  tanh(u) = u/g(u)

A pole is removed only if the factor that vanishes has an exact multiple on the other side of the fraction.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

from reach.expression.domains import tidy
from reach.expression.tree import ONE, Expr, apply, evaluate, rebuilt, walk

Coth = Callable[[Expr], Expr]  # builds g(v)
Factor = tuple[Expr, int]  # with the exponent 1 or -1

_COTH = "(coth)"  # stands for g until all poles are found
_MOST_FACTORS = 32
_PRODUCTS = ("mul", "div", "neg")
_HALVINGS, _DEPTH = 3, 6
TAIL = Fraction(1, 2 * _DEPTH + 3)


def coth_in_floats(v: Expr) -> Expr:
    """g(v) to 1e-20, without a quotient of zeros."""
    away = apply("sqrt", v**2 + Fraction(1, 10**20))
    return away / apply("tanh", away)


def coth_with_tail(v: Expr, tail: Expr) -> Expr:
    """Exactly g(v), for some `tail` in [0, TAIL] that depends on v.

    g(2w) = g(w) + w tanh(w), and g(w) = 1 + w^2/(3 + w^2/(5 + ...)) is Lambert's continued fraction.
    """
    halves = [v / 2**k for k in range(1, _HALVINGS + 1)]
    square = halves[-1] ** 2
    fraction = 2 * _DEPTH + 1 + tail * square
    for odd in range(2 * _DEPTH - 1, 0, -2):
        fraction = odd + square / fraction
    return sum((w * apply("tanh", w) for w in halves), fraction)


def without_poles(roots: Iterable[Expr], coth: Coth = coth_in_floats) -> list[Expr]:
    roots = list(roots)
    if not any(map(_vanishing, walk(roots))):
        return roots

    def visit(node: Expr, *args: Expr) -> Expr:
        node = node if args == node.args else apply(node.op, *args)
        while node.op in ("mul", "div") and (smooth := _cancelled(_factors(node))):
            node = smooth
        return node

    def filled(node: Expr, *args: Expr) -> Expr:
        return coth(*args) if node.op == _COTH else rebuilt(node, *args)

    smooth = evaluate(roots, visit)
    return roots if smooth == roots else evaluate(smooth, filled)


class _Zero(NamedTuple):
    """A factor that is `root` times `rest()`, which is smooth and not 0."""

    root: Expr
    rest: Callable[[], Expr]


def _bernoulli(u: Expr) -> Expr:
    return 2 * Expr(_COTH, (u / 2,)) / (1 + apply("exp", u))


def _vanishing(node: Expr) -> _Zero | None:
    if node.op == "tanh":
        return _Zero(node.args[0], lambda: 1 / Expr(_COTH, node.args))
    if node.op == "log":
        a, b = node.args[0].args if node.args[0].op == "div" else (node.args[0], ONE)
        return _Zero(a - b, lambda: _bernoulli(node) / b)
    if node.op == "sub" and all(a.op == "log" for a in node.args):
        a, b = (side.args[0] for side in node.args)
        return _Zero(a - b, lambda: _bernoulli(node) / b)
    if node.op in ("add", "sub") and any(a.is_number for a in node.args):
        terms = _terms(node, depth=3)
        constant = terms.pop(ONE, 0)
        if constant and list(terms.values()) == [-constant] and (u := _exponent(*terms)):
            return _Zero(u, lambda: -constant / _bernoulli(u))
    return None


def _exponent(node: Expr) -> Expr | None:
    if node.op == "pow" and node.args[0] is apply("exp", 1):
        return node.args[1]
    return node.args[0] if node.op == "exp" else None


def _cancelled(factors: list[Factor]) -> Expr | None:
    """The product, with one pair of factors that vanish together taken out."""
    for i, (factor, side) in enumerate(factors):
        partners = [j for j, (_, other) in enumerate(factors) if other != side]
        if not partners or not (zero := _vanishing(factor)):
            continue
        parts = _factors(zero.root)
        choices: list[tuple[Expr, list[Factor]]] = [(zero.root, [])]
        choices += [(x, parts[:k] + parts[k + 1 :]) for k, (x, e) in enumerate(parts) if e > 0]
        for j in partners:
            for part, others in choices:
                if ratio := _ratio(part, factors[j][0]):
                    kept = [each for k, each in enumerate(factors) if k not in (i, j)]
                    left = [(ratio * zero.rest(), 1), *others]
                    return _product(kept + [(x, e * side) for x, e in left])
    return None


def _factors(node: Expr) -> list[Factor]:
    """A quotient in a divisor stays whole, since 1/(1/x) is undefined where x is not."""
    found: list[Factor] = []
    stack = [(node, 1)]
    while stack:
        node, side = stack.pop()
        divides_twice = side < 0 and node.op == "div" and not (node.args[1].is_number and node.args[1].value)
        if node.op not in _PRODUCTS or divides_twice or len(found) + len(stack) > _MOST_FACTORS:
            found.append((node, side))
        elif node.op == "neg":
            stack += (node.args[0], side), (-ONE, 1)
        else:
            stack += (node.args[0], side), (node.args[1], -side if node.op == "div" else side)
    return found


def _product(factors: list[Factor]) -> Expr:
    ordered = sorted(factors, key=lambda factor: -factor[1])
    return reduce(lambda total, x: tidy("mul" if x[1] > 0 else "div", total, x[0]), ordered, ONE)


def _terms(node: Expr, depth: int = 8) -> dict[Expr, Fraction]:
    """The node as a sum of rational multiples. The constant is a multiple of ONE."""
    if node.is_number:
        return {ONE: node.value}
    a, b = (node.args[0], node.args[-1]) if node.args else (node, node)
    if not depth:
        weighted = []
    elif node.op in ("add", "sub"):
        weighted = [(a, 1), (b, 1 if node.op == "add" else -1)]
    elif node.op == "mul" and (a.is_number or b.is_number):
        weighted = [(b, a.value) if a.is_number else (a, b.value)]
    elif node.op == "div" and b.is_number and b.value:
        weighted = [(a, 1 / b.value)]
    else:
        weighted = [(a, -1)] * (node.op == "neg")
    total: dict[Expr, Fraction] = {} if weighted else {node: Fraction(1)}
    for operand, weight in weighted:
        for term, value in _terms(operand, depth - 1).items():
            total[term] = total.get(term, 0) + weight * value
    return {term: value for term, value in total.items() if value or term is not ONE}


def _ratio(first: Expr, second: Expr) -> Fraction | None:
    """The r for which first = r second, if both vary and have the same terms."""
    a, b = _terms(first), _terms(second)
    if a.keys() != b.keys() or a.keys() <= {ONE} or not all(b.values()):
        return None
    ratios = {a[term] / b[term] for term in a}
    return ratios.pop() if len(ratios) == 1 else None
