"""Expressions over floats, with NumPy or `jax.numpy`. What is undefined is NaN or infinite."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import cache, partial
from typing import Any

import numpy as np

from reach.errors import InputError, suggestion
from reach.expression.functions import PARTIAL, PRIMITIVES
from reach.expression.network import Network, Output
from reach.expression.tree import Expr, walk

_MAY_BLOW_UP = PARTIAL | {"exp"}


def values(
    roots: Iterable[Expr], env: Mapping[Any, Any], xp: Any = np, known: Mapping[Expr, Any] | None = None
) -> list[Any]:
    """The value of each root. `env` gives the names, and `known` whole nodes such as rate(x).

    A root keeps the shape that its own names give it, so a literal is a plain float. Under the digest of a
    `Network`, `env` may give a function that stands in for it.
    """
    return evaluator(roots, xp, known or ())({**env, **known} if known else env)


def evaluator(roots: Iterable[Expr], xp: Any = np, given: Iterable[Expr] = ()) -> Callable[[Any], list[Any]]:
    """`values` for many calls: the tree is walked once. The environment has the `given` nodes as keys too."""
    roots, given = list(roots), set(given)
    order = walk(roots, stop=given.__contains__)
    slot = {node: i for i, node in enumerate(order)}
    inputs = [(slot[n], n if n in given else n.value) for n in order if n in given or n.op == "name"]
    literals = [nearest(n.value) if n.is_number else math.pi if n.op == "pi" else None for n in order]
    computed = [node for node in order if node.args and node not in given]
    guarded = set() if xp is np else _may_poison_a_branch(computed)
    steps = []
    calls: dict[tuple[Network, tuple[Expr, ...]], int] = {}
    for node in computed:
        operands = [slot[a] for a in node.args]
        if not isinstance(node.op, Output):
            steps.append((slot[node], _operation(node, xp, node in guarded), operands))
            continue
        # All outputs of a network come from one evaluation. Its slot holds any stand-in until then.
        if (call := (node.op.network, node.args)) not in calls:
            calls[call] = at = len(literals) + len(calls)
            steps.append((at, partial(_network, xp, node.op.network), [at, *operands]))
        steps.append((slot[node], operator.itemgetter((..., node.op.place)), [calls[call]]))
    outputs = [slot[root] for root in roots]

    def run(env: Any) -> list[Any]:
        memory: list[Any] = [*literals, *(env.get(network.digest) for network, _ in calls)]
        for i, key in inputs:
            if key not in env:
                hint = suggestion(str(key), (other for other in env if isinstance(other, str)))
                raise InputError(f"'{key}' has no value.{hint}")
            memory[i] = env[key]
        with np.errstate(all="ignore"):
            for i, operation, operands in steps:
                memory[i] = operation(*[memory[j] for j in operands])
        return [memory[i] for i in outputs]

    return run


def nearest(value: Fraction) -> float:
    """The nearest float, which is infinite beyond their range."""
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def _network(xp: Any, network: Network, stand_in: Any, *inputs: Any) -> Any:
    joined = xp.stack(xp.broadcast_arrays(*inputs), axis=-1)
    return stand_in(joined) if stand_in else network(joined, xp)


def _operation(node: Expr, xp: Any, guarded: bool) -> Callable[..., Any]:
    table = _table(xp)
    if node.op not in table:
        raise InputError(f"{node.op}() belongs in a requirement, and has no value here.")
    operation = table[node.op]
    if node.op == "pow" and node.args[1].is_integer and abs(node.args[1].value) < 2**31:
        operation = partial(_integer_power, xp, int(node.args[1].value))
    return partial(_without_gradient_where_undefined, xp, operation) if guarded else operation


@cache
def _table(xp: Any) -> dict[str, Callable[..., Any]]:
    table = {op: getattr(xp, function.numpy) for op, function in PRIMITIVES.items() if function.numpy}
    table |= {op: getattr(operator, op) for op in ("add", "sub", "mul", "neg")}
    table |= {"div": xp.divide, "pow": xp.power}
    table["where"] = lambda c, a, b: xp.where(c >= 0, a, xp.where(c < 0, b, math.nan))
    if xp is not np:
        # Species start at exactly 0, where these slopes are infinite or NaN. They count as 0 there.
        table["sqrt"] = lambda a: xp.where(a == 0, 0.0, xp.sqrt(xp.where(a == 0, 1.0, a)))
        table["pow"] = partial(_real_power, xp)
    return table


def _integer_power(xp: Any, power: int, base: Any, _: Any) -> Any:
    if xp is np:
        return base * base if power == 2 else np.power(base, float(power))
    return xp.asarray(1.0 * base) ** power


def _real_power(xp: Any, base: Any, power: Any) -> Any:
    at_zero = xp.where(power > 0, base * (power == 1), xp.where(power == 0, 1.0, math.inf))
    return xp.where(base == 0, at_zero, xp.where(base == 0, 1.0, base) ** power)


def _may_poison_a_branch(order: list[Expr]) -> set[Expr]:
    """The nodes inside a branch of `where` that may not be finite."""
    risky: set[Expr] = set()
    for node in order:
        if node.op in _MAY_BLOW_UP or not risky.isdisjoint(node.args):
            risky.add(node)
    return risky.intersection(walk(a for node in order if node.op == "where" for a in node.args[1:]))


def _without_gradient_where_undefined(xp: Any, operation: Callable[..., Any], *operands: Any) -> Any:
    # An unselected branch is sent a zero cotangent, but 0 * NaN is NaN. Only a selection discards that.
    from jax.lax import stop_gradient

    frozen = [stop_gradient(a) for a in operands]
    finite = xp.isfinite(operation(*frozen))
    return operation(*(xp.where(finite, a, b) for a, b in zip(operands, frozen, strict=True)))
