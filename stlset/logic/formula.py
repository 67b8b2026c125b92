"""Formulas of Signal Temporal Logic."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

from reach.errors import InputError
from reach.expression import Expr, name, names, number
from reach.model.events import FOREVER


class Window(NamedTuple):
    """Times relative to now. The ends may name constants or parameters until the formula is evaluated."""

    start: Expr
    end: Expr

    def exact(self) -> tuple[Fraction, Fraction]:
        if not (self.start.is_number and self.end.is_number):
            raise InputError(
                f"The window [{self.start}, {self.end}] is not a pair of exact numbers. Its ends may use "
                f"fixed constants and parameters{''.join(f', not {n}' for n in names(*self)[:1])}."
            )
        if not 0 <= self.start.value <= self.end.value:
            raise InputError(f"The window [{self.start}, {self.end}] must have 0 <= start <= end.")
        return self.start.value, self.end.value


class Formula:
    """What `parse` and the builders return. It prints as text that parses back.

    `&`, `|`, `~` and `>>` are and, or, not and implication.

    Attributes:
        operands: The formulas directly below it.

    Methods:
        subformulas: Itself, then everything below it.

    Examples:
        >>> print(stlset.at_least("dose", 1) >> ~stlset.below("level", 8))
        dose >= 1 -> not (level < 8)
    """

    operands: tuple[Formula, ...]

    def __and__(self, other: Formula | str) -> Formula:
        return And((self, formula_of(other)))

    def __rand__(self, other: str) -> Formula:
        return formula_of(other) & self

    def __or__(self, other: Formula | str) -> Formula:
        return Or((self, formula_of(other)))

    def __ror__(self, other: str) -> Formula:
        return formula_of(other) | self

    def __invert__(self) -> Formula:
        return Not((self,))

    def __rshift__(self, other: Formula | str) -> Formula:
        return Implies((self, formula_of(other)))

    def __rrshift__(self, other: str) -> Formula:
        return formula_of(other) >> self

    def __bool__(self) -> bool:
        # Python's `p and q` is q, and so would drop a requirement without a word.
        raise InputError("Python's and, or and not cannot join formulas. Write p & q, p | q and ~p.")

    def __repr__(self) -> str:
        from stlset.logic.printer import show

        return show(self)

    def subformulas(self) -> Iterator[Formula]:
        """Itself, then everything below it."""
        yield self
        for operand in self.operands:
            yield from operand.subformulas()

    def expressions(self) -> list[Expr]:
        """The margins of its predicates and the ends of its windows."""
        found: list[Expr] = []
        for part in self.subformulas():
            found += [part.margin] if isinstance(part, Predicate) else getattr(part, "window", None) or ()
        return found

    def rewritten(self, rewrite: Callable[[list[Expr]], list[Expr]]) -> Formula:
        """The same formula with both sides of each predicate and the ends of each window rewritten."""
        if isinstance(self, Predicate):
            small, large = rewrite([self.small, self.large])
            return Predicate(small, large, self.strict)
        changes: dict = {"operands": tuple(operand.rewritten(rewrite) for operand in self.operands)}
        if isinstance(self, Temporal) and self.window:
            changes["window"] = Window(*rewrite(list(self.window)))
        return replace(self, **changes)  # type: ignore[type-var]


@dataclass(frozen=True, repr=False)
class Predicate(Formula):
    """small <= large, or small < large if `strict`."""

    small: Expr
    large: Expr
    strict: bool = False
    operands = ()

    @property
    def margin(self) -> Expr:
        return self.large - self.small


@dataclass(frozen=True, repr=False)
class Connective(Formula):
    operands: tuple[Formula, ...]


class Not(Connective):
    """One operand."""


class And(Connective):
    """Two or more operands."""


class Or(Connective):
    """Two or more operands."""


class Implies(Connective):
    """A premise and a conclusion."""


@dataclass(frozen=True, repr=False)
class Temporal(Formula):
    """Without a window, an operator runs from now to the horizon, or sees now alone from there on."""

    operands: tuple[Formula, ...]
    window: Window | None = None


class Always(Temporal):
    """One operand."""


class Eventually(Temporal):
    """One operand."""


class Until(Temporal):
    """The first operand holds from now up to and including an instant at which the second does."""


class Past(Temporal):
    """Its window lies before now, and is cut at the start. Without a window it runs from the start."""


class Historically(Past):
    """One operand. It holds over an empty window, and the other two fail."""


class Once(Past):
    """One operand."""


class Since(Past):
    """The first operand has held from an instant at which the second did, up to and including now."""


def formula_of(source: Formula | str) -> Formula:
    if isinstance(source, Formula):
        return source
    if not isinstance(source, str):
        raise InputError(f"{source!r} is not a formula. Write text such as 'always (x <= 1)'.")
    from stlset.logic.text import parse

    return parse(source)


def window_parameters(formula: Formula) -> list[str]:
    windows = [part.window for part in formula.subformulas() if isinstance(part, Temporal) and part.window]
    return names(*(end for window in windows for end in window))


def with_forever(formula: Any) -> Formula:
    """With FOREVER for each window's end that is the word inf."""
    changes: dict[str, Any] = (
        {"operands": tuple(map(with_forever, formula.operands))} if formula.operands else {}
    )
    if isinstance(formula, Temporal) and formula.window and formula.window.end is name("inf"):
        changes["window"] = formula.window._replace(end=number(FOREVER))
    return replace(formula, **changes)
