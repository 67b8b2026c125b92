"""Symbolic derivatives along a direction."""

from collections.abc import Callable, Iterable, Mapping

from reach.expression.functions import PRIMITIVES
from reach.expression.layers import output_rates
from reach.expression.network import Network, Output
from reach.expression.tree import ONE, ZERO, Expr, apply, evaluate


def derivative(roots: Iterable[Expr], direction: Mapping[str, Expr], one_sided: bool = True) -> list[Expr]:
    """The rate of each root when each name changes at its rate in `direction`, and the others stand still.

    At a kink it is the right-hand derivative. The jumps of `floor`, `sign` and `where` count as nothing.
    Unless `one_sided`, it is that of either side, which bounds the slopes over an interval more simply.
    """

    by_network: dict[tuple[Network, tuple[Expr, ...]], list[Expr]] = {}

    def visit(node: Expr, *rates: Expr) -> Expr:
        if node.op == "name":
            return direction.get(node.value, ZERO)
        if all(rate is ZERO for rate in rates):
            return ZERO
        if not isinstance(node.op, Output):
            return _chain(node, _larger if one_sided else _either, *rates)
        if (call := (node.op.network, node.args)) not in by_network:
            by_network[call] = output_rates(*call, rates, derivative)
        return by_network[call][node.op.place]

    return evaluate(roots, visit)


def _chain(node: Expr, larger: Callable[..., Expr], da: Expr, db: Expr = ZERO, dc: Expr = ZERO) -> Expr:
    a, b = node.args[0], node.args[-1]
    match node.op:
        case "add":
            return _plus(da, db)
        case "sub":
            return _plus(da, -db)
        case "neg":
            return -da
        case "mul":
            return _plus(_times(da, b), _times(a, db))
        case "div":
            return _plus(da, -_times(node, db)) / b
        case "pow":
            along_base = ZERO if b is ZERO else _times(b * a ** (b - 1), da)
            return _plus(along_base, _times(node * apply("log", a), db))
        case "abs":
            return larger(a, da, -da)
        case "max":
            return larger(a - b, da, db)
        case "min":
            return -larger(b - a, -da, -db)
        case "where":
            return apply("where", a, db, dc)
    slope = PRIMITIVES[node.op].slope if node.op != "at" else None
    return _times(slope(apply, a, node), da) if slope else ZERO


def _larger(lead: Expr, first: Expr, second: Expr) -> Expr:
    """The rate of a maximum whose first operand is ahead by `lead`."""
    return apply("where", lead, apply("where", -lead, apply("max", first, second), first), second)


def _either(lead: Expr, first: Expr, second: Expr) -> Expr:
    """The same, with either rate at a tie. A rate of 0 comes last, where tapes keep it exact."""
    return apply("where", -lead, second, first) if first is ZERO else apply("where", lead, first, second)


def _plus(a: Expr, b: Expr) -> Expr:
    return b if a is ZERO else a if b is ZERO else a + b


def _times(a: Expr, b: Expr) -> Expr:
    if a is ZERO or b is ZERO:
        return ZERO
    return b if a is ONE else a if b is ONE else a * b
