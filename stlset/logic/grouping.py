"""Text whose grouping a reader would mistake.

`always (x >= 0) and (x <= 2)` looks like one `always`, but bounds x from above at t = 0 alone. A formula has
no record of its parentheses, so the parser notes here what is open at each end of a phrase.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

from reach.expression import walk
from reach.expression.text import brief
from stlset.logic.formula import Connective, Formula, Implies, Temporal, Window


@dataclass(frozen=True)
class Phrase:
    """A formula as it was written.

    `head` is its first operand, if that begins with a timeless one. `tail` is the temporal one with which it
    ends, if no parenthesis closes that, and `lead` such an `until` or `since` with which it begins.
    `doubt` is the message about a mistakable grouping within it.
    """

    formula: Formula
    is_timeless: bool = True
    head: Formula | None = None
    tail: Temporal | None = None
    doubt: str | None = None
    lead: Temporal | None = None

    def __str__(self) -> str:
        return str(self.formula)


def comparison(formula: Formula) -> Phrase:
    return Phrase(formula, head=formula)


def bracketed(phrase: Phrase) -> Phrase:
    """The premise in `always (p) and (q -> eventually r)` is as easily taken to last as a lone q."""
    is_open = phrase.head is not None and (phrase.is_timeless or _reads_the_present(phrase.head))
    return replace(phrase, head=phrase.formula if is_open else None, tail=None, lead=None)


def temporal(operator: type[Temporal], window: Window | None, *operands: Phrase) -> Phrase:
    """Below a temporal operator nothing is tied to t = 0, so no doubt remains."""
    formula = operator(tuple(operand.formula for operand in operands), window)
    return Phrase(formula, is_timeless=False, tail=formula, lead=formula if len(operands) == 2 else None)


def connected(connective: type[Connective], *operands: Phrase) -> Phrase:
    formula = connective(tuple(operand.formula for operand in operands))
    if all(operand.is_timeless for operand in operands):
        return comparison(formula)
    doubts = itertools.chain(
        (operand.doubt for operand in operands),
        (
            _doubt(connective, left.tail, right.head)
            for left, right in itertools.pairwise(operands)
            if left.tail is not None and right.head is not None and _reads_the_present(right.head)
        ),
        (
            _doubt_ahead(connective, left.formula, right.lead)
            for left, right in itertools.pairwise(operands if connective is not Implies else ())
            if left.is_timeless and right.lead is not None and _reads_the_present(left.formula)
        ),
    )
    first, doubt = operands[0], next(filter(None, doubts), None)
    return Phrase(formula, False, first.head, operands[-1].tail, doubt, first.lead)


def _reads_the_present(formula: Formula) -> bool:
    return any(node.op == "name" for node in walk(formula.expressions(), lambda node: node.op == "at"))


def _doubt(connective: type[Connective], before: Temporal, after: Formula) -> str:
    def absorbed(part: Formula) -> Formula:
        if not isinstance(part, Temporal):
            return connective((part, after))
        return replace(part, operands=(*part.operands[:-1], absorbed(part.operands[-1])))

    return (
        f"'{brief(after)}' stands outside '{brief(before)}', so it constrains t = 0 alone. Add parentheses "
        f"to say which you mean: '{absorbed(before)}', or '{connective((before, after))}'."
    )


def _doubt_ahead(connective: type[Connective], before: Formula, after: Temporal) -> str:
    hold, goal = after.operands
    absorbed = replace(after, operands=(connective((before, hold)), goal))
    return (
        f"'{brief(before)}' stands outside '{brief(after)}', so it constrains t = 0 alone. Add parentheses "
        f"to say which you mean: '{absorbed}', or '{connective((before, after))}'."
    )
