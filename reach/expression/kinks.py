"""Selections whose branches meet, as in a leaky ReLU or an interpolated table, rewritten with min and max.

A kink is far easier to enclose than a jump. Let f equal p_i(s) between the knots k_i and k_{i+1}, with
p_i(k_{i+1}) = p_{i+1}(k_{i+1}). Then

    f = p_last(max(s, k_last)) + the sum over the other pieces of p_i(clip(s, k_i, k_{i+1})) - f(k_{i+1}).
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from reach.expression.domains import conditions, restricted, summed, tidy
from reach.expression.tree import ONE, ZERO, Expr, apply, evaluate, number, walk

# Jumps may cancel, as in y[i] + slope[i]*(s - x[i]). They are followed through this many operations.
_PATIENCE = 8
_SELECTIONS = {"where", "sign"}
_ARITHMETIC = {"add", "sub", "mul", "div", "neg", "abs"}


class _Pieces(NamedTuple):
    """A function of `subject`. Its `values` hold below the first knot, at it, between it and the next..."""

    subject: Expr
    knots: list[Fraction]
    values: list[Expr]
    patience: int = _PATIENCE

    def on(self, knots: Sequence[Fraction]) -> list[Expr]:
        """The values for more knots."""
        values = [self.values[0]]
        for knot in knots:
            i = bisect_left(self.knots, knot)
            own = i < len(self.knots) and self.knots[i] == knot
            values += self.values[2 * i + 1 : 2 * i + 3] if own else [self.values[2 * i]] * 2
        return values


def with_kinks(roots: Iterable[Expr]) -> list[Expr]:
    """The same functions, without those uses of `where` that are seen not to jump."""
    roots = list(roots)
    if all(node.op not in _SELECTIONS for node in walk(roots)):
        return roots
    return [root for root, _ in evaluate(roots, _rewritten)]


def _rewritten(node: Expr, *operands: tuple[Expr, _Pieces | None]) -> tuple[Expr, _Pieces | None]:
    """The node, and its pieces if it still jumps."""
    args, parts = tuple(arg for arg, _ in operands), [part for _, part in operands]
    plain = node if args == node.args else tidy(node.op, *args)
    if node.op in _SELECTIONS and not args[0].is_number:
        if parts[0] is None or not all(value.is_number for value in parts[0].values):
            parts[0] = _signs(args[0])
    elif node.op not in _ARITHMETIC:
        return plain, None
    live = [part for part in parts if part and (part.patience or node.op in _SELECTIONS)]
    if not live:
        return plain, None
    subject = live[0].subject
    parts = [part if part in live and part and part.subject is subject else None for part in parts]
    knots = sorted({knot for part in parts if part for knot in part.knots})
    columns = [p.on(knots) if p else [arg] * (2 * len(knots) + 1) for arg, p in zip(args, parts, strict=True)]
    values = [tidy(node.op, *row) for row in zip(*columns, strict=True)]
    patience = _PATIENCE if node.op in _SELECTIONS else max(part.patience for part in live) - 1
    pieces = _Pieces(subject, knots, values, patience)
    joined = _joined(pieces)
    return (plain, pieces) if joined is None else (restricted(joined, subject), None)


def _signs(test: Expr) -> _Pieces:
    """The sign of slope*subject + offset."""
    slope, offset = Fraction(1), Fraction(0)
    while (step := _linear_step(test)) and sum(not part.is_number for part, _ in step) == 1:
        offset += slope * sum(weight * part.value for part, weight in step if part.is_number)
        test, weight = next(term for term in step if not term[0].is_number)
        slope *= weight
    return _Pieces(test, [-offset / slope], [-ONE, ZERO, ONE][:: 1 if slope > 0 else -1])


def _linear_step(node: Expr) -> list[tuple[Expr, Any]]:
    """The operands with their nonzero weights, if the node is a weighted sum of them."""
    a, b = (node.args[0], node.args[-1]) if node.args else (node, node)
    if node.op in ("add", "sub", "neg"):
        return [(a, -1)] if node.op == "neg" else [(a, 1), (b, 1 if node.op == "add" else -1)]
    if node.op in ("mul", "div") and b.is_number and b.value:
        return [(a, b.value if node.op == "mul" else 1 / b.value)]
    return [(b, a.value)] if node.op == "mul" and a.is_number and a.value else []


def _equal(a: Expr, b: Expr) -> bool:
    """Whether the difference cancels as a weighted sum."""
    if a is b or (a.is_number and b.is_number):
        return a is b
    weights, constant = {a: Fraction(1), b: Fraction(-1)}, Fraction(0)
    for node in reversed(walk([a, b], lambda node: not _linear_step(node))):
        weight = weights.get(node, Fraction(0))
        if node.is_number:
            constant += weight * node.value
        elif step := _linear_step(node):
            for part, factor in step:
                weights[part] = weights.get(part, Fraction(0)) + weight * factor
        elif weight:
            return False
    return constant == 0


def _joined(pieces: _Pieces) -> Expr | None:
    """The function written with min and max, or None if it may jump."""
    subject, values = pieces.subject, pieces.values
    joints = []
    for i, knot in enumerate(pieces.knots):
        sides = values[2 * i : 2 * i + 3]
        if sides[0] is sides[1] is sides[2]:
            continue
        ends = [_clipped(side, subject, knot, knot) for side in sides]
        if not (_equal(ends[0], ends[1]) and _equal(ends[0], ends[2])):
            return None
        # Each piece will be evaluated everywhere, so at its end it may need only what the others need too.
        shared = set.intersection(*(set(conditions(side)) for side in sides))
        if not all(shared.issuperset(conditions(end)) for end in ends):
            return None
        if sides[0] is not sides[2]:
            joints.append((knot, sides[0], ends[0]))
    terms, low = [], None
    for knot, piece, end in joints:
        value = _clipped(piece, subject, low, knot)
        terms += [] if value is end else [tidy("sub", value, end)]
        low = knot
    return summed([_clipped(values[-1], subject, low, None), *terms])


def _clipped(root: Expr, subject: Expr, low: Fraction | None, high: Fraction | None) -> Expr:
    """The root with the subject held between two levels. Clips of clips become one."""
    levels: dict[Expr, tuple[Any, Any]] = {}

    def clip(low: Any, high: Any) -> Expr:
        held = subject if low == -math.inf else apply("max", subject, low)
        held = held if high == math.inf else number(high) if high == low else apply("min", held, high)
        levels[held] = low, high
        return held

    def visit(node: Expr, *args: Expr) -> Expr:
        if node.op in ("min", "max"):
            for held, level in args, args[::-1]:
                if held in levels and level.is_number:
                    extreme = min if node.op == "min" else max
                    return clip(*(extreme(end, level.value) for end in levels[held]))
        return node if args == node.args else tidy(node.op, *args)

    held = clip(-math.inf if low is None else low, math.inf if high is None else high)
    # A `where` that is left jumps with something else. Passing it by keeps long chains of them cheap.
    done = {subject: held}
    for node in walk([root], lambda node: node is subject or node.op == "where"):
        if node is not subject:
            done[node] = node if node.op == "where" else visit(node, *map(done.__getitem__, node.args))
    return done[root]
