"""States that start at an equilibrium, and so stay there exactly.

Their rates vanish at their starts, whatever the other names are. Where the rates are also Lipschitz in those
states, no solution can leave.
"""

from reach.arithmetic.interval import Interval, enclose
from reach.expression import ZERO, Expr, name, names, substitute, walk
from reach.expression.cancellation import cancelled
from reach.expression.functions import SWITCHES
from reach.model.equations import Equations

_MOST_STATES = 100


def resting(equations: Equations, limits: dict[str, Interval]) -> dict[str, Expr]:
    """Each such state with its value. `limits` bound every name."""
    jumping = {key for jump in equations.transitions for key in jump.set}
    values = {key: value for key, value in equations.start.items() if value.is_number and key not in jumping}
    if len(equations.start) > _MOST_STATES:
        return {}
    # Most states plainly move, which is cheaper to see in floats.
    known = {name(k): Interval.of(values[k].value) if k in values else x for k, x in limits.items()}
    rates = dict(zip(values, enclose((equations.dynamics[key] for key in values), known), strict=True))
    values = {key: values[key] for key, rate in rates.items() if rate.finite and rate.lo <= 0 <= rate.hi}
    while moving := [key for key in values if not _rests(equations.dynamics[key], values)]:
        values = {key: value for key, value in values.items() if key not in moving}
    return values


def is_steep(node: Expr) -> bool:
    """True unless it is Lipschitz in its operands near each point where it is defined."""
    return node.op in SWITCHES or node.op == "sqrt" or (node.op == "pow" and not node.args[1].is_integer)


def _rests(rate: Expr, values: dict[str, Expr]) -> bool:
    if not values.keys().isdisjoint(names(*filter(is_steep, walk([rate])))):
        return False
    return cancelled(substitute([rate], values)[0]) is ZERO
