"""Conditions on the present: comparisons joined by and and or. Negation is pushed into the comparisons."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from lark import Lark, v_args

from reach.errors import InputError
from reach.expression import text as arithmetic
from reach.expression.tree import ZERO, Expr

MAX_DEPTH = 100
Rewrite = Callable[[list[Expr]], list[Expr]]


class Condition:
    """A `Comparison`, `AllOf` or `AnyOf`. `&`, `|` and `~` are and, or and not."""

    depth = 0

    def comparisons(self) -> Iterator[Comparison]:
        raise NotImplementedError

    def rewritten(self, rewrite: Rewrite) -> Condition:
        """The same condition with both sides of each comparison rewritten."""
        raise NotImplementedError

    def __invert__(self) -> Condition:
        raise NotImplementedError

    def __and__(self, other: Condition) -> Condition:
        return AllOf.of(self, other)

    def __or__(self, other: Condition) -> Condition:
        return AnyOf.of(self, other)

    def margins(self) -> list[Expr]:
        return [comparison.margin for comparison in self.comparisons()]


@dataclass(frozen=True, repr=False)
class Comparison(Condition):
    """small <= large, or small < large if `strict`."""

    small: Expr
    large: Expr
    strict: bool = False

    @property
    def margin(self) -> Expr:
        """It holds where this is above 0, and at 0 too unless it is strict."""
        return self.large if self.small is ZERO else self.large - self.small

    def comparisons(self) -> Iterator[Comparison]:
        yield self

    def rewritten(self, rewrite: Rewrite) -> Condition:
        small, large = rewrite([self.small, self.large])
        return Comparison(small, large, self.strict)

    def __invert__(self) -> Condition:
        return Comparison(self.large, self.small, not self.strict)

    def __repr__(self) -> str:
        return show_comparison(self.small, self.large, self.strict)


@dataclass(frozen=True, repr=False)
class Junction(Condition):
    """Two or more parts, none of the same kind as itself."""

    parts: tuple[Condition, ...]
    depth: int = 1

    @classmethod
    def of(cls, *operands: Condition) -> Condition:
        parts = tuple(p for one in operands for p in (one.parts if isinstance(one, cls) else [one]))
        if (depth := 1 + max(part.depth for part in parts)) > MAX_DEPTH:
            raise InputError(f"'and' and 'or' are nested over {MAX_DEPTH} deep. Simplify the condition.")
        return parts[0] if len(parts) == 1 else cls(parts, depth)

    def comparisons(self) -> Iterator[Comparison]:
        for part in self.parts:
            yield from part.comparisons()

    def rewritten(self, rewrite: Rewrite) -> Condition:
        return self.of(*(part.rewritten(rewrite) for part in self.parts))

    def __invert__(self) -> Condition:
        return (AnyOf if isinstance(self, AllOf) else AllOf).of(*(~part for part in self.parts))

    def __repr__(self) -> str:
        word = " and " if isinstance(self, AllOf) else " or "
        return word.join(f"({part})" if isinstance(part, Junction) else str(part) for part in self.parts)


class AllOf(Junction):
    """Every part holds."""


class AnyOf(Junction):
    """Some part holds."""


def show_comparison(small: Expr, large: Expr, strict: bool) -> str:
    """Text that parses back to the same comparison."""
    if small is ZERO and not strict and arithmetic.is_mode_test(large):
        return str(large)
    if large is ZERO and strict and arithmetic.is_mode_test(small):
        return f"not {small}"
    equal = "" if strict else "="
    if small.is_number and not large.is_number:
        return f"{large} >{equal} {small}"
    return f"{small} <{equal} {large}"


# The words that formulas share with conditions.
CONNECTIVES = r"""
ORDER: /<=|>=|[<>≤≥⩽⩾]/
_IMPLIES.2: /[-−–]>|=>|[→⇒⟹]|implies\b/
_OR.2: /or\b|\|\|?|∨/
_AND.2: /and\b|&&?|∧/
_NOT.2: /not\b|[!~¬]/
"""
_GRAMMAR = r"""
?whole: either | either _IMPLIES whole -> implies
?either: both (_OR both)*
?both: prefixed (_AND prefixed)*
?prefixed: comparison | _NOT prefixed -> negation
?comparison: sum (ORDER sum)*
"""
_TEMPORAL = re.compile(r"\b(always|eventually|until|historically|once|since)\b")
_HINTS = arithmetic.HINTS | {
    "=<": "Write <=.",
    "=": "Say from which side the value is reached, with <= or >=.",
    "!=": "Write a < b or a > b.",
    **{word.upper(): f"Write '{word}' in lower case." for word in ("and", "or", "implies")},
}


def ordered(left: Any, order: str, right: Any) -> tuple[Expr, Expr, bool]:
    """The small side, the large side and the strictness of a comparison as it is written."""
    small, large = (left, right) if order[0] in "<≤⩽" else (right, left)
    return arithmetic.numeric(small), arithmetic.numeric(large), order in ("<", ">")


@v_args(inline=True)
class _Builder(arithmetic.Arithmetic):
    def comparison(self, *parts: Any) -> Condition:
        links = map(ordered, parts[::2], parts[1::2], parts[2::2])
        return AllOf.of(*(Comparison(*link) for link in links))

    def in_mode(self, test: Expr) -> Condition:
        return Comparison(ZERO, test)

    def implies(self, premise: Any, conclusion: Any) -> Condition:
        return ~_checked(premise) | _checked(conclusion)

    def either(self, *operands: Any) -> Condition:
        return AnyOf.of(*map(_checked, operands))

    def both(self, *operands: Any) -> Condition:
        return AllOf.of(*map(_checked, operands))

    def negation(self, operand: Any) -> Condition:
        return ~_checked(operand)


def _checked(operand: Any) -> Condition:
    if not isinstance(operand, Condition):
        text = arithmetic.brief(operand)
        raise InputError(f"'{text}' is a quantity, not a condition. Compare it: {text} >= 0.")
    return operand


@cache
def _language() -> Lark:
    return arithmetic.parser(_GRAMMAR + CONNECTIVES, _Builder())


def condition(source: Any) -> Condition:
    """A condition from its text, or from a condition."""
    if isinstance(source, Condition):
        return source
    if not isinstance(source, str):
        raise InputError('A condition is text, such as "x >= 1 and v > 0".')
    try:
        return _checked(arithmetic.read(source, _language(), _HINTS))
    except InputError as error:
        if word := _TEMPORAL.search(source):
            raise InputError(f"{error} A condition has no temporal operators, such as '{word[0]}'.") from None
        raise


def all_conditions(sources: Any) -> Condition | None:
    """The conjunction of a list of conditions, or of one alone."""
    listed = sources if isinstance(sources, list | tuple) else [sources]
    return AllOf.of(*map(condition, listed)) if listed else None
