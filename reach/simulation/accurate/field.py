"""The right-hand side as a fast function of plain floats."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reach.expression import TIME, Expr, floats, name, walk

_TEMPLATES = {
    "add": "{} + {}", "sub": "{} - {}", "mul": "{} * {}", "div": "{} / {}", "neg": "-{}",
    "where": "{1} if {0} >= 0 else {2}",
}  # fmt: skip
_CALLS: dict[str, Any] = {"abs": abs, "min": min, "max": max} | {
    op: getattr(math, op)
    for op in ("pow", "sin", "cos", "tan", "atan", "tanh", "exp", "log", "sqrt", "floor")
}


class Field:
    """Rates from time, the states, and the values of some `held` nodes, which stand still within a piece."""

    def __init__(self, rates: Sequence[Expr], states: Sequence[str], held: Sequence[Expr]) -> None:
        self.rates, self.states, self.held = list(rates), list(states), list(held)
        self._leaves = [TIME, *map(name, states), *held]
        self._quick = _straight_line(self.rates, self._leaves)
        self._careful = floats.evaluator(self.rates, given=self._leaves)

    def __call__(self, time: float, x: list[float], held: list[float]) -> list[float]:
        """What is undefined is NaN or infinite."""
        try:
            return self._quick(time, *x, *held)
        except (ArithmeticError, ValueError):
            # The fault may lie in a branch that is not taken, or be an overflow that a division absorbs.
            return [float(rate) for rate in self._careful(self._env(time, x, held))]

    def culprit(self, time: float, x: list[float], held: list[float]) -> Expr | None:
        """The smallest expression that makes a rate undefined or infinite, if one is."""
        env = self._env(time, x, held)
        order = walk(self.rates, stop=env.__contains__)
        value = dict(zip(order, floats.values(order, {}, known=env), strict=True))
        found, below = None, self.rates
        while broken := [node for node in below if not np.isfinite(value[node])]:
            found = broken[0]
            below = [] if found in env else list(found.args)
            if below and found.op == "where" and np.isfinite(value[below[0]]):
                below = [below[1 if value[below[0]] >= 0 else 2]]
        return found

    def _env(self, time: float, x: list[float], held: list[float]) -> dict[Expr, float]:
        return dict(zip(self._leaves, [time, *x, *held], strict=True))


def _straight_line(roots: list[Expr], leaves: list[Expr]) -> Callable[..., list[float]]:
    """A Python function with one assignment a node, which is ten times faster than walking the tree.

    Its source is made of numbered variables and the templates above. No text of the user's is in it.
    """
    variable = {leaf: f"v{i}" for i, leaf in enumerate(leaves)}
    scope, lines = dict(_CALLS), [f"def rates({', '.join(variable.values())}):"]
    for node in walk(roots, stop=set(leaves).__contains__):
        if node in variable:
            continue
        target = variable[node] = f"v{len(variable)}"
        operands = [variable[a] for a in node.args]
        if not operands:
            scope[target] = floats.values([node], {})[0]
        elif node.op in _CALLS:
            lines.append(f" {target} = {node.op}({', '.join(operands)})")
        else:
            lines.append(f" {target} = {_TEMPLATES[node.op].format(*operands)}")
    lines.append(f" return [{', '.join(variable[root] for root in roots)}]")
    exec("\n".join(lines), scope)
    return scope["rates"]
