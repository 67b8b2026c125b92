"""MathML's truth values as conditions. As expressions they are 1 or 0, which hides where they switch."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce

from reach.errors import InputError
from reach.expression import ONE, ZERO, Expr
from reach.expression.conditions import AllOf, AnyOf, Comparison, Condition

MAX_COMPARISONS = 1000  # a larger condition stays a number, since nested xors double its size

_RELATIONS: dict[str, Callable[..., Condition]] = {
    "RELATIONAL_LEQ": Comparison,
    "RELATIONAL_GEQ": lambda a, b: Comparison(b, a),
    "RELATIONAL_LT": lambda a, b: Comparison(a, b, strict=True),
    "RELATIONAL_GT": lambda a, b: Comparison(b, a, strict=True),
    "RELATIONAL_EQ": lambda a, b: Comparison(a, b) & Comparison(b, a),
    "RELATIONAL_NEQ": lambda a, b: ~(Comparison(a, b) & Comparison(b, a)),
}
_CONNECTIVES: dict[str, Callable[..., Condition]] = {
    "LOGICAL_AND": AllOf.of,
    "LOGICAL_OR": AnyOf.of,
    "LOGICAL_NOT": lambda a: ~a,
    "LOGICAL_IMPLIES": lambda a, b: ~a | b,
    "LOGICAL_XOR": lambda *parts: reduce(lambda a, b: _bounded((a & ~b) | (~a & b)), parts),
}


class Conditions:
    """Remembers from which comparisons each truth value was built."""

    def __init__(self) -> None:
        self._known: dict[Expr, Condition] = {ONE: Comparison(ZERO, ONE), ZERO: Comparison(ONE, ZERO)}

    def of(self, value: Expr) -> Condition:
        """The condition that the value is not 0."""
        return self._known.get(value) or Comparison(ZERO, abs(value), strict=True)

    def note(self, value: Expr, kind: str, operands: Sequence[Expr]) -> None:
        if value in self._known:
            return
        with suppress(InputError):
            if kind in _RELATIONS:
                links = itertools.starmap(_RELATIONS[kind], itertools.pairwise(operands))
                self._known[value] = AllOf.of(*links)
            elif kind in _CONNECTIVES:
                self._known[value] = _bounded(_CONNECTIVES[kind](*map(self.of, operands)))


def _bounded(condition: Condition) -> Condition:
    if sum(1 for _ in condition.comparisons()) > MAX_COMPARISONS:
        raise InputError("The condition is too long.")
    return condition
