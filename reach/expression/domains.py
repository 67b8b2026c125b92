"""Where expressions are defined, for rewrites that must not make one defined in more places."""

import weakref
from collections.abc import Sequence

from reach.expression.functions import PARTIAL
from reach.expression.tree import ONE, ZERO, Expr, apply, walk

_total: weakref.WeakKeyDictionary[Expr, bool] = weakref.WeakKeyDictionary()


def is_total(root: Expr) -> bool:
    """True only if the expression is defined for all values of its names."""
    for node in walk([root], _total.__contains__):
        if node not in _total:
            _total[node] = not _may_fail(node) and all(_total[a] for a in node.args)
    return _total[root]


def conditions(root: Expr) -> list[Expr]:
    """The outermost nodes that may be undefined. The root is defined exactly where they all are."""

    def is_condition(node: Expr) -> bool:
        return not is_total(node) and (node.op == "where" or _may_fail(node))

    return list(filter(is_condition, walk([root], lambda node: is_total(node) or is_condition(node))))


def lost_conditions(value: Expr, source: Expr) -> list[Expr]:
    """The conditions of `source` that may fail where `value` is defined."""
    wanted = conditions(source)
    missing, seen, stack = set(wanted), set(), [value]
    while stack and missing:
        node = stack.pop()
        if node not in seen and not is_total(node):
            seen.add(node)
            missing.discard(node)
            # A branch that is not taken need not be defined.
            stack += node.args[:1] if node.op == "where" else node.args
    return [node for node in wanted if node in missing]


def restricted(value: Expr, source: Expr) -> Expr:
    """`value`, but undefined wherever `source` is."""
    return sum((ZERO * node for node in lost_conditions(value, source)), value)


def tidy(op: str, *args: Expr) -> Expr:
    """`apply` without the idle steps of array code, such as a matrix's zeros. Domains are kept."""
    a, b = args[0], args[-1]
    if (op in ("add", "sub") and b is ZERO) or (op in ("mul", "div", "pow") and b is ONE):
        return a
    if (op == "add" and a is ZERO) or (op == "mul" and a is ONE):
        return b
    if op == "mul" and ZERO in args and is_total(a) and is_total(b):
        return ZERO
    return apply(op, *args)


def summed(terms: Sequence[Expr]) -> Expr:
    """A sum of logarithmic depth."""
    if len(terms) < 2:
        return terms[0] if terms else ZERO
    return tidy("add", summed(terms[: len(terms) // 2]), summed(terms[len(terms) // 2 :]))


def _may_fail(node: Expr) -> bool:
    match node.op:
        case "div":
            return not _is_positive(node.args[1]) and (node.args[1] is ZERO or not node.args[1].is_number)
        case "pow":
            return not (node.args[1].is_integer and node.args[1].value >= 0) and not _is_positive(
                node.args[0]
            )
        case "log" | "sqrt":
            return not _is_positive(node.args[0])
    return node.op in PARTIAL


def _is_positive(root: Expr) -> bool:
    """True for sums of exponentials and positive numbers, as in softplus and softmax."""
    terms = walk([root], lambda node: node.op != "add")
    return all(node.op in ("add", "exp") or (node.is_number and node.value > 0) for node in terms)
