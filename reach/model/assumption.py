"""A condition that picks the starts and constants that count from the box of their ranges."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import cached_property, reduce
from typing import Any

import numpy as np

from reach.arithmetic.interval import Interval, enclose
from reach.decimals import short_decimal
from reach.errors import InputError
from reach.expression import Expr, apply, floats, name, names, number, substitute
from reach.expression.conditions import AllOf, Comparison, Condition, Junction
from reach.model.system import Range

Point = dict[str, Fraction]
_SAMPLES, _BOXES = 4096, 2000  # in which a member is sought
_BISECTIONS = 16
_DIGITS = 6


class Assumption:
    """`condition` reads only the `ranges`. Only `decide` and the verified `member` are trusted."""

    def __init__(self, condition: Condition, ranges: Mapping[str, Range]) -> None:
        self.condition, self._margins = condition, condition.margins()
        self.ranges = {key: ranges[key] for key in names(*self._margins)}

    def decide(self, cell: Mapping[str, Range]) -> bool | None:
        """True if it holds throughout the cell, False if nowhere in it, and None if that is not proved."""
        points = {key: number(cell[key].lo) for key in self.ranges if cell[key].lo == cell[key].hi}
        spans = {name(key): Interval.of(*cell[key]) for key in self.ranges}
        bounds = dict(zip(self._margins, enclose(substitute(self._margins, points), spans), strict=True))

        def decided(part: Comparison) -> bool | None:
            lo, hi = bounds[part.margin].lo, bounds[part.margin].hi
            holds, fails = (lo > 0, hi <= 0) if part.strict else (lo >= 0, hi < 0)
            return True if holds else False if fails else None

        def joined(conjunction: bool, parts: list[bool | None]) -> bool | None:
            return (not conjunction) if (not conjunction) in parts else None if None in parts else conjunction

        return _folded(self.condition, decided, joined)

    def admits(self, values: Mapping[str, Fraction]) -> bool:
        return self.decide({key: Range(values[key], values[key]) for key in self.ranges}) is True

    @cached_property
    def member(self) -> Point | None:
        """A point that is proved to count, well inside if possible. Raises InputError if there is none."""
        shares = np.random.default_rng(0).random((_SAMPLES, len(self.ranges)))
        shares[0] = 0.5
        margins = np.broadcast_to(np.nan_to_num(self._margin(self._along(shares), np), nan=-np.inf), _SAMPLES)
        best = self._along(shares[0 if margins[0] > 0.5 * max(margins.max(), 0) else margins.argmax()])
        if self.admits(point := self._rounded(best)):
            return point
        boxes = deque([dict(self.ranges)])
        for _ in range(_BOXES):
            if not boxes:
                message = "No start and constants satisfy these conditions. Loosen them, or widen the ranges."
                raise InputError(message, ("assume",))
            if self.decide(box := boxes.popleft()) is False:
                continue
            for place in (lambda span: span.middle), min, max:
                if self.admits(point := {key: place(span) for key, span in box.items()}):
                    return point
            if not box:
                break
            key = max(box, key=lambda k: (box[k].hi - box[k].lo) / (self.ranges[k].hi - self.ranges[k].lo))
            boxes += [
                box | {key: Range(*ends)}
                for ends in ((box[key].lo, box[key].middle), (box[key].middle, box[key].hi))
            ]
        return None

    def retracted(self, values: Mapping[str, Any], xp: Any = np) -> dict[str, Any]:
        """Arrays of floats, with each point that does not count moved towards `member` until it does."""
        if (member := self.member) is None:
            return dict(values)

        def at(share: Any) -> dict[str, Any]:
            return {
                key: float(member[key]) + share * (values[key] - float(member[key])) for key in self.ranges
            }

        share: Any = 0.0
        for halvings in range(1, _BISECTIONS + 1):
            further = share + 0.5**halvings
            share = xp.where(self._margin(at(further), xp) >= 0, further, share)
        inside = self._margin(values, xp) >= 0
        return {**values, **{key: xp.where(inside, values[key], moved) for key, moved in at(share).items()}}

    def admitted(self, values: Mapping[str, Fraction]) -> Point:
        """The same for one exact point, which then is proved to count unless no `member` is known."""
        if (member := self.member) is None or self.admits(values):
            return dict(values)
        edge = self.retracted({key: float(values[key]) for key in self.ranges})
        for retreat in 0, 1e-5, 1e-4, 1e-3, 1e-2, 0.1:
            point = self._rounded({key: x + retreat * (float(member[key]) - x) for key, x in edge.items()})
            if self.admits(point):
                return {**values, **point}
        return {**values, **member}

    @cached_property
    def _robustness(self) -> Expr:
        def joined(conjunction: bool, parts: list[Expr]) -> Expr:
            return reduce(lambda a, b: apply("min" if conjunction else "max", a, b), parts)

        return _folded(self.condition, lambda part: part.margin, joined)

    def _margin(self, values: Mapping[str, Any], xp: Any) -> Any:
        return floats.values([self._robustness], values, xp)[0]

    def _along(self, shares: np.ndarray) -> dict[str, Any]:
        spans = enumerate(self.ranges.items())
        return {key: float(span.lo) + float(span.hi - span.lo) * shares[..., i] for i, (key, span) in spans}

    def _rounded(self, values: Mapping[str, Any]) -> Point:
        return {key: short_decimal(float(values[key]), span, _DIGITS) for key, span in self.ranges.items()}


def _folded(condition: Any, leaf: Callable[[Comparison], Any], join: Callable[[bool, list], Any]) -> Any:
    if not isinstance(condition, Junction):
        return leaf(condition)
    return join(isinstance(condition, AllOf), [_folded(part, leaf, join) for part in condition.parts])
