"""One expression tree with exact literals, evaluated over several arithmetics."""

from reach.expression.derivative import derivative
from reach.expression.functions import FUNCTIONS
from reach.expression.tree import (
    ONE,
    PI,
    TIME,
    ZERO,
    Expr,
    Real,
    apply,
    evaluate,
    exact,
    expression,
    name,
    names,
    number,
    substitute,
    walk,
)

__all__ = [
    "FUNCTIONS", "ONE", "PI", "TIME", "ZERO", "Expr", "Real", "apply", "derivative", "evaluate", "exact",
    "expression", "name", "names", "number", "substitute", "walk",
]  # fmt: skip
