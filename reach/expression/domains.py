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

    def is_lost(condition: Expr) -> bool:
        below = walk([condition], lambda node: node in seen or is_total(node))
        return any(_may_fail(node) for node in below if node not in seen)

    return list(filter(is_lost, wanted))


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
            return not _is_nonzero(node.args[1])
        case "pow":
            return not (node.args[1].is_integer and node.args[1].value >= 0) and not _is_positive(
                node.args[0]
            )
        case "log" | "sqrt":
            return not _is_positive(node.args[0])
    return node.op in PARTIAL


def _is_nonzero(root: Expr) -> bool:
    if root.op == "where":
        return all(map(_is_nonzero, _operands(root, "where", slice(1, None))))
    return root is not ZERO if root.is_number else _is_positive(root)


def _is_positive(root: Expr) -> bool:
    """True for sums of exponentials or positive numbers, and squares, as in softplus and 1 + x^2."""
    while root.op == "sqrt":
        root = root.args[0]
    terms = _operands(root, "add", slice(None))
    rest = [a for a in terms if not (a.op == "exp" or (a.is_number and a.value > 0))]
    return len(rest) < len(terms) and all(map(_is_square, rest))


def _is_square(node: Expr) -> bool:
    if node.op == "pow":
        return node.args[1].is_integer and node.args[1].value % 2 == 0
    return node.op == "mul" and node.args[0] is node.args[1]


def _operands(root: Expr, op: str, which: slice) -> list[Expr]:
    """What lies below a nest of one operation."""
    nodes, seen = [root], {root}
    for node in nodes:
        if node.op == op:
            nodes += (fresh := [a for a in node.args[which] if a not in seen])
            seen.update(fresh)
    return [node for node in nodes if node.op != op]
