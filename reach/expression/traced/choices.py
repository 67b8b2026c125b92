"""Values that are one of a few constants, chosen by comparisons: truths, indices and entries of tables.

They are ordered decision diagrams. So integers stay concrete at the leaves, where JAX computes with them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from reach.expression.domains import is_total, lost_conditions, restricted, tidy
from reach.expression.tree import Expr, apply, number


@dataclass(frozen=True)
class Untranslated:
    """A value without an expression. The function is refused only if a result depends on it."""

    reason: str


class AtLeast(NamedTuple):
    a: Expr
    b: Expr


class Defined(NamedTuple):
    """`explicit` is for the function's own tests, such as isnan, and not for what a comparison assumes."""

    value: Expr
    explicit: bool


@dataclass(frozen=True, eq=False)
class Choice:
    """`yes` if the test holds, else `no`. The choices below it have higher ranks."""

    rank: int
    yes: Any
    no: Any


def not_real(value: float) -> Untranslated:
    return Untranslated(f"The function computes with {value}, which is not a real number. Remove it.")


class Choices:
    """One translation's diagrams. A leaf is an int (truths too), an Expr, an infinity or Untranslated."""

    def __init__(self, spend: Callable[[int], None]) -> None:
        self._spend = spend
        self._tests: list[AtLeast | Defined] = []
        self._ranks: dict[AtLeast | Defined, int] = {}
        self._nodes: dict[tuple[int, Any, Any], Any] = {}
        self._reals: dict[Choice, Expr | Untranslated] = {}

    def map(self, function: Callable[..., Any], *items: Any) -> Any:
        """The function of the leaves, in each case."""

        @cache
        def visit(*items: Any) -> Any:
            rank = min(map(_rank, items))
            if rank == math.inf:
                return next((a for a in items if isinstance(a, Untranslated)), None) or function(*items)
            self._spend(1)
            return self._node(int(rank), *(visit(*(_given(a, rank, side) for a in items)) for side in (1, 0)))

        return visit(*items)

    def select(self, index: Any, option: Callable[[Any], Any]) -> Any:
        """`option(index)`. It stays a choice if all options are constants."""
        options = {leaf: option(leaf) for leaf in _leaves(index)}
        if isinstance(index, Choice) and any(
            isinstance(a, Expr) and not a.is_number for a in options.values()
        ):
            return self.real(self.map(lambda leaf: self.real(options[leaf]), index))
        open_cases = [leaf for leaf, value in options.items() if isinstance(value, Choice)]

        @cache
        def visit(index: Any, *values: Any) -> Any:
            if not isinstance(index, Choice):
                return values[open_cases.index(index)] if index in open_cases else options.get(index, index)
            self._spend(1)
            rank = min(map(_rank, (index, *values)))
            sides = (visit(*(_given(a, rank, side) for a in (index, *values))) for side in (1, 0))
            return self._node(int(rank), *sides)

        return visit(index, *map(options.__getitem__, open_cases))

    def where(self, truth: Any, yes: Any, no: Any) -> Any:
        return yes if yes == no else self.select(truth, lambda leaf: yes if leaf else no)

    def compare(self, a: Any, b: Any, below: int, equal: int, above: int) -> Any:
        """One of three truths, as a is below, equal to or above b."""

        def leaves(a: Any, b: Any) -> Any:
            ends = [x.value if isinstance(x, Expr) and x.is_number else x for x in (a, b)]
            if not any(isinstance(x, Expr) for x in ends):
                return below if ends[0] < ends[1] else above if ends[0] > ends[1] else equal
            if a is b:
                return self.defined(a, equal)
            if isinstance(a, float):
                return self.defined(b, above if a > 0 else below)
            if isinstance(b, float):
                return self.defined(a, below if b > 0 else above)
            # With NaN, JAX finds a neither below, equal to nor above b.
            guards = [self._test(Defined(x, False)) for x in (a, b) if not is_total(x)]
            if equal == above:
                truth = self._node(self._test(AtLeast(a, b)), above, below)
            elif equal == below:
                truth = self._node(self._test(AtLeast(b, a)), below, above)
            else:
                first, second = self._test(AtLeast(a, b)), self._test(AtLeast(b, a))
                truth = self._node(first, self._node(second, equal, above), below)
            for rank in guards:
                truth = self._node(rank, truth, not_real(math.nan))
            return truth

        return self.map(leaves, a, b)

    def defined(self, value: Expr, truth: int) -> Any:
        """A truth that holds as long as the value is a real number."""
        if is_total(value):
            return truth
        return self._node(self._test(Defined(value, True)), truth, not_real(math.nan))

    def real(self, item: Any) -> Expr | Untranslated:
        """The item as one expression. Wherever that is defined, it has the item's value."""
        if isinstance(item, Choice):
            if item not in self._reals:
                self._reals[item] = self._written(item)
            return self._reals[item]
        return number(item) if isinstance(item, int) else not_real(item) if isinstance(item, float) else item

    def _written(self, choice: Choice) -> Expr | Untranslated:
        test, inner = self._tests[choice.rank], choice.yes
        if isinstance(test, Defined):
            value = self.real(inner)
            if isinstance(value, Untranslated):
                return value
            if test.explicit and (lost := lost_conditions(value, test.value)):
                return Untranslated(
                    f"The function switches on whether {str(lost[0])[:80]} is NaN or infinite. "
                    "Test its argument instead, as in jnp.where(x >= 0, ...)."
                )
            return restricted(value, test.value)
        a, b = test
        is_equality = (
            isinstance(inner, Choice) and self._tests[inner.rank] == (b, a) and inner.no == choice.no
        )
        yes, no = self.real(inner.yes if is_equality else inner), self.real(choice.no)
        if isinstance(yes, Untranslated) or isinstance(no, Untranslated):
            return yes if isinstance(yes, Untranslated) else no
        if yes is no or {yes, no} == {a, b}:
            return no if yes is no or is_equality else apply("max" if yes is a else "min", a, b)
        if is_equality:
            yes = apply("where", tidy("sub", b, a), yes, no)
        return apply("where", tidy("sub", a, b), yes, no)

    def _test(self, test: AtLeast | Defined) -> int:
        if test not in self._ranks:
            self._ranks[test] = len(self._tests)
            self._tests.append(test)
        return self._ranks[test]

    def _node(self, rank: int, yes: Any, no: Any) -> Any:
        if yes == no:
            return yes
        if (key := (rank, yes, no)) not in self._nodes:
            self._spend(1)
            top = min(_rank(yes), _rank(no))
            if top > rank:
                self._nodes[key] = Choice(rank, yes, no)
            elif top == rank:
                self._nodes[key] = self._node(rank, _given(yes, rank, 1), _given(no, rank, 0))
            else:
                sides = (self._node(rank, _given(yes, top, side), _given(no, top, side)) for side in (1, 0))
                self._nodes[key] = self._node(int(top), *sides)
        return self._nodes[key]


def _leaves(root: Any) -> list[Any]:
    items, seen = [root], {root}
    for item in items:
        for child in (item.yes, item.no) if isinstance(item, Choice) else ():
            if child not in seen:
                seen.add(child)
                items.append(child)
    return [item for item in items if not isinstance(item, Choice | Untranslated)]


def _rank(item: Any) -> float:
    return item.rank if isinstance(item, Choice) else math.inf


def _given(item: Any, rank: float, holds: int) -> Any:
    return item if _rank(item) != rank else item.yes if holds else item.no
