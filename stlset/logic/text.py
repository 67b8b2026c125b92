"""Formulas from text, in our spelling, RTAMT's, Breach's or mathematical symbols."""

import re
from functools import cache, lru_cache
from typing import Any

from lark import Lark, Token, v_args

from reach.errors import InputError, suggestion
from reach.expression import ZERO, Expr
from reach.expression import text as arithmetic
from reach.expression.conditions import CONNECTIVES, ordered
from stlset.logic import grouping
from stlset.logic.formula import (
    Always,
    And,
    Eventually,
    Formula,
    Historically,
    Implies,
    Not,
    Once,
    Or,
    Predicate,
    Since,
    Until,
    Window,
)
from stlset.logic.grouping import Phrase
from stlset.logic.printer import KEYWORDS

MAX_DEPTH = 100  # operators within operators

# Conditions and quantities share one ladder, since a '(' may open either; the builder tells them apart.
# G, F, alw, ev, once and historically are operators only before a window or a parenthesis, and U and since
# only after an operand.
_GRAMMAR = r"""
whole: implication
?implication: either | either _IMPLIES implication -> implies
?either: both (_OR both)*
?both: sequence (_AND sequence)*
?sequence: prefixed | prefixed _UNTIL [window] sequence -> until
    | prefixed _SINCE [window] sequence -> since
?prefixed: comparison
    | _NOT prefixed -> negation
    | _ALWAYS [window] prefixed -> always
    | _EVENTUALLY [window] prefixed -> eventually
    | _HISTORICALLY [window] prefixed -> historically
    | _ONCE [window] prefixed -> once
?comparison: sum (ORDER sum)*
window: "[" sum ("," | ":") sum "]"
%extend atom: NAME _NOW -> variable
_NOW.2: /\[\s*t\s*\]/
_UNTIL.2: /(until|U)_?\b/
_SINCE.2: /since\b/
_HISTORICALLY.2: /historically(?=\s*(\(|\[(?!\s*t\s*\])))/
_ONCE.2: /once(?=\s*(\(|\[(?!\s*t\s*\])))/
_ALWAYS.2: /always\b|[□◻]_?|(G|alw_?)(?=\s*(\(|\[(?!\s*t\s*\])))/
_EVENTUALLY.2: /eventually\b|[◇◊♢⋄]_?|(F|ev_?)(?=\s*(\(|\[(?!\s*t\s*\])))/
"""
_HINTS = arithmetic.HINTS | {
    "=<": "Write <=.",
    "=": "Equality has no margin. Write abs(a - b) <= tolerance.",
    "!=": "Write abs(a - b) >= tolerance.",
    "[": "A window follows always, eventually or until, in lower case: always[0,5] (x <= 1).",
    "]": "A window has two ends: always[0,5] (x <= 1).",
    "<": "A comparison stands between two quantities. Check the words and parentheses before it.",
    ">": "A comparison stands between two quantities. Check the words and parentheses before it.",
    **{word.upper(): f"Write '{word}' in lower case." for word in ("and", "or", "until", "since", "implies")},
}


@v_args(inline=True)
class _Logic(arithmetic.Arithmetic):
    def variable(self, text: Token) -> Expr:
        # After an operator of arithmetic or a comparison, the lexer takes these words for names.
        if (word := text.partition(".")[0]) in ("not", "always", "eventually"):
            raise InputError(
                f"'{word}' is an operator, but stands where a quantity should. Put it before a comparison."
            )
        return super().variable(text)

    def whole(self, inside: Expr | Phrase) -> Expr | Phrase:
        return inside if isinstance(inside, Expr) else grouping.bracketed(inside)

    def comparison(self, *parts: Any) -> Phrase:
        links = tuple(Predicate(*link) for link in map(ordered, parts[::2], parts[1::2], parts[2::2]))
        return grouping.comparison(links[0] if len(links) == 1 else And(links))

    def in_mode(self, test: Expr) -> Phrase:
        return grouping.comparison(Predicate(ZERO, test))

    def window(self, start: Any, end: Any) -> Window:
        window = Window(arithmetic.numeric(start), arithmetic.numeric(end))
        if start.is_number and end.is_number:
            window.exact()
        return window

    def implies(self, *operands: Any) -> Phrase:
        return grouping.connected(Implies, *_conditions(*operands))

    def either(self, *operands: Any) -> Phrase:
        return grouping.connected(Or, *_conditions(*operands))

    def both(self, *operands: Any) -> Phrase:
        return grouping.connected(And, *_conditions(*operands))

    def negation(self, operand: Any) -> Phrase:
        return grouping.connected(Not, *_conditions(operand))

    def always(self, window: Window | None, operand: Any) -> Phrase:
        return grouping.temporal(Always, window, *_conditions(operand))

    def eventually(self, window: Window | None, operand: Any) -> Phrase:
        return grouping.temporal(Eventually, window, *_conditions(operand))

    def until(self, hold: Any, window: Window | None, goal: Any) -> Phrase:
        return grouping.temporal(Until, window, *_conditions(hold, goal))

    def historically(self, window: Window | None, operand: Any) -> Phrase:
        return grouping.temporal(Historically, window, *_conditions(operand))

    def once(self, window: Window | None, operand: Any) -> Phrase:
        return grouping.temporal(Once, window, *_conditions(operand))

    def since(self, hold: Any, window: Window | None, goal: Any) -> Phrase:
        return grouping.temporal(Since, window, *_conditions(hold, goal))


def _conditions(*operands: Any) -> tuple[Phrase, ...]:
    for operand in operands:
        if isinstance(operand, Expr):
            text = arithmetic.brief(operand)
            raise InputError(f"'{text}' is a quantity, not a condition. Compare it: {text} >= 0.")
    level = [operand.formula for operand in operands]
    for _ in range(MAX_DEPTH):
        if not (level := [below for formula in level for below in formula.operands]):
            return operands
    raise InputError(f"Operators are nested over {MAX_DEPTH} deep. Split the formula into requirements.")


@cache
def _logic() -> Lark:
    return arithmetic.parser(_GRAMMAR + CONNECTIVES, _Logic())


def parse(text: str) -> Formula:
    """Read a formula. Text that a reader would group in another way is refused.

    Args:
        text: A formula, also as RTAMT or Breach spell it.

    Returns:
        The formula.

    Examples:
        >>> print(stlset.parse("G[0:5] (x <= 1)"))
        always[0,5] (x <= 1)
    """
    phrase = _phrase(text)
    if phrase.doubt:
        raise InputError(phrase.doubt)
    return phrase.formula


def parse_terse(text: str) -> Formula:
    """The formula that `show(formula, terse=True)` printed. Precedence alone groups it."""
    return _phrase(text).formula


@lru_cache(maxsize=32)  # a loop over traces gives one text again and again
def _phrase(text: str) -> Phrase:
    try:
        return _conditions(arithmetic.read(text, _logic(), _HINTS))[0]
    except InputError as error:
        raise InputError(f"{error}{_misspelt_operator(text)}") from None


def _misspelt_operator(text: str) -> str:
    for word in re.findall(r"(\w{5,})\s*[(\[]", text[:1000]):
        if word not in KEYWORDS.values() and (
            hint := suggestion(word, ("always", "eventually", "until", "historically"))
        ):
            return f" '{word}' is not an operator.{hint}"
    return ""
