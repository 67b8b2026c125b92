"""Ranges of a margin over many segments of a trace at once. NaN means "may be undefined"."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from reach.expression import Expr, evaluate, floats

Ends = tuple[Any, Any]
_CANCELLED = 2.0**-44  # of an operand: a sum this small is only its rounding


def hull(*values: Any) -> Ends:
    return reduce(np.minimum, values), reduce(np.maximum, values)


def ranges(roots: Iterable[Expr], known: Mapping[Expr, Ends]) -> list[Ends]:
    """The range of each root, given those of some nodes, among them every name. It loads a kernel.

    Samples are only floats, so a sum that cancels counts as 0, and sqrt(1 - x^2) is defined at x = 1.
    """
    from reach.arithmetic.interval import Interval, enclose_node

    def visit(node: Expr, *operands: Interval) -> Interval:
        found = enclose_node(node, *operands)
        if node.op not in ("add", "sub"):
            return found
        ends = (found.lo, operands[0].lo), (found.hi, operands[0].hi)
        return Interval(*(np.where(abs(end) < _CANCELLED * abs(part), 0.0, end)[()] for end, part in ends))

    return [(x.lo, x.hi) for x in evaluate(roots, visit, {k: Interval(*v) for k, v in known.items()})]


def linear_range(
    root: Expr, kinks: Sequence[Expr], left: Mapping[str, Any], right: Mapping[str, Any], count: int
) -> Ends:
    """The range of a piecewise linear root, from its values at the ends of each segment and at its kinks.

    `kinks` are the expressions at whose zeros it bends, with inner ones first.
    """
    if not kinks:
        return hull(*(floats.values([root], end)[0] for end in (left, right)))
    segment, share = np.repeat(np.arange(count), 2), np.tile([0.0, 1.0], count)

    def values(node: Expr) -> np.ndarray:
        points = {key: (1 - share) * left[key][segment] + share * right[key][segment] for key in left}
        return np.broadcast_to(floats.values([node], points)[0], len(share))

    for kink in kinks:
        v = values(kink)
        i = np.flatnonzero((np.sign(v[:-1]) * np.sign(v[1:]) < 0) & (segment[:-1] == segment[1:]))
        zeros = share[i] + (share[i + 1] - share[i]) * (v[i] / (v[i] - v[i + 1]))
        segment, share = np.insert(segment, i + 1, segment[i]), np.insert(share, i + 1, zeros)
    v, firsts = values(root), np.searchsorted(segment, np.arange(count))
    return np.minimum.reduceat(v, firsts), np.maximum.reduceat(v, firsts)
