"""Margins that start at exactly 0, or tend to it, which no enclosure can tell from a small negative one.

A continuous margin m stays at least 0 through a slice of time if it enters so, and there

- its rate is at least 0, which may in turn follow from the rate's own start and rate; or
- m is linear, and its rate is at least 0 once a state is moved so that m = 0. A rate that is Lipschitz in
  that state is then at least -L |m|, so m cannot fall below 0 (Gronwall).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reach.arithmetic.interval import Array, enclose
from reach.expression import ONE, ZERO, Expr, derivative, name, names, substitute, walk
from reach.expression.cancellation import cancelled
from reach.expression.functions import SWITCHES
from reach.model.linear import CONSTANT
from reach.model.prepared import Model
from reach.model.rest import is_steep
from stlset.core.timetable import exact_range, form_of

_MOST_DERIVATIVES = 3
_MOST_PARTS = 6  # levels of min and max
_FEW_STATES = 8  # in a margin that does not start at 0


class Kept(NamedTuple):
    """The value in a row of the margins. With `carriers`, it is continuous and starts at 0 or above."""

    row: int
    carriers: tuple[Kept, ...] = ()

    def known(self, lows: Array) -> Array:
        """The slices on which it is at least 0, given the lower bounds of all rows."""
        own = lows[self.row] >= 0
        if not self.carriers:
            return own
        carried = np.any([carrier.known(lows) for carrier in self.carriers], axis=0)
        carried[::2], own[0] = True, True
        index = np.arange(len(own))
        return np.maximum.accumulate(index * own) >= np.maximum.accumulate(index * ~carried)


class Extreme(NamedTuple):
    """The minimum, or else the maximum, of two margins."""

    is_minimum: bool
    parts: list[Extreme | Kept]

    def known(self, lows: Array) -> Array:
        return (np.all if self.is_minimum else np.any)([part.known(lows) for part in self.parts], axis=0)


class Limits:
    """`row_of` gives the row in which an expression will be bounded."""

    def __init__(self, model: Model, row_of: Callable[[Expr], int]) -> None:
        self.model, self.row_of, ensemble = model, row_of, model.ensemble
        self.rates = ensemble.system.dynamics | dict.fromkeys(model.still, ZERO) | {"t": ONE}
        self.jumping = {key for jump in ensemble.equations.transitions for key in jump.set}
        self.jumping |= ensemble.system.disturbances.keys()

    def argument(self, margin: Expr) -> Extreme | Kept | None:
        """What keeps the margin at least 0, if it needs an argument and has one."""
        if self.model.ensemble.start or any(node.op == "at" for node in walk([margin])):
            return None
        parts = [node for node in walk([margin], _is_part) if _is_part(node)]
        needed = {part for part in parts if self._is_at_limit(part)} if len(parts) <= 2**_MOST_PARTS else ()

        def built(node: Expr) -> Extreme | Kept:
            if _is_part(node):
                return self._kept(node, _MOST_DERIVATIVES * (node in needed))
            return Extreme(node.op == "min", [built(a) for a in node.args])

        return built(margin) if needed and _depth_is_small(margin) else None

    def _is_at_limit(self, margin: Expr) -> bool:
        known = self.model.position.keys() >= set(used := names(margin))
        if known and len(used) > _FEW_STATES and self.model.at_start(margin).lo > 0:
            return False
        if (least := self._least_at_start(margin)) is None or least < 0:
            return False
        if (rate := self._rate(margin)) is None or self._least_ever(margin) >= 0:
            return False
        return least == 0 or (
            (face := self._on_face(margin, rate)) is not None and self._least_ever(face) == 0
        )

    def _kept(self, value: Expr, derivatives: int) -> Kept:
        least = self._least_at_start(value) if derivatives else None
        if least is None or least < 0 or (rate := self._rate(value)) is None:
            return Kept(self.row_of(value))
        carriers = [self._kept(rate, (derivatives - 1) * (self._least_at_start(rate) == 0))] * (least == 0)
        if (face := self._on_face(value, rate)) is not None:
            carriers.append(Kept(self.row_of(face)))
        return Kept(self.row_of(value), tuple(carriers))

    def _least_at_start(self, value: Expr) -> float | None:
        """Its sign is exact."""
        ensemble = self.model.ensemble
        found = exact_range(substitute([value], ensemble.equations.start | {"t": ZERO})[0], ensemble.ranges)
        return found and (found.lo > 0) - (found.lo < 0)

    def _least_ever(self, value: Expr) -> float:
        return enclose([value], {name(key): self.model.limits[key] for key in names(value)})[0].lo

    def _rate(self, value: Expr) -> Expr | None:
        """None unless the value is absolutely continuous, and its rate has no switch to slide along."""
        if not self.jumping.isdisjoint(names(value)):
            return None
        (rate,) = derivative([value], self.rates)
        return None if any(node.op in SWITCHES for node in walk([value, rate])) else cancelled(rate)

    def _on_face(self, value: Expr, rate: Expr) -> Expr | None:
        form = form_of(value)
        if not all(isinstance(key, str | int) and weight.is_number for key, weight in form.items()):
            return None
        movable = (set(names(rate)) & self.rates.keys()) - set(names(*filter(is_steep, walk([rate]))))
        if (state := next((key for key in form if key in movable and form[key] is not ZERO), None)) is None:
            return rate
        weight = form.pop(state)
        rest = sum((w if key == CONSTANT else w * name(key) for key, w in form.items()), ZERO)
        return cancelled(substitute([rate], {state: -rest / weight})[0])


def _is_part(node: Expr) -> bool:
    return node.op not in ("min", "max")


def _depth_is_small(node: Expr, allowed: int = _MOST_PARTS) -> bool:
    return _is_part(node) or (allowed > 0 and all(_depth_is_small(a, allowed - 1) for a in node.args))
