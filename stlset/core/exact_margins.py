"""Sharpen the margins of predicates where exact arguments decide what floats cannot."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fractions import Fraction

import numpy as np

from reach.arithmetic.interval import Interval
from reach.expression import Expr
from reach.model.prepared import Model
from stlset.core import timetable
from stlset.core.at_limit import Limits
from stlset.core.leaves import EDGE, Use, clamps_outside
from stlset.core.pins import Pins
from stlset.core.slices import Grid
from stlset.logic.formula import Predicate


class ExactMargins:
    """`roots` are the given rows, then those that the arguments read, of which `rates` come last.

    `times` must be on every grid.
    """

    def __init__(
        self,
        model: Model,
        roots: Sequence[Expr],
        readings: Iterable[tuple[int, Use]],
        end: Fraction,
        hold: bool,
        pins: Pins,
    ) -> None:
        self.roots = list(roots)
        self._rows = {root: row for row, root in enumerate(roots)}
        sides = {(row, u.sign): u.formula for row, u in readings if isinstance(u.formula, Predicate)}
        rows = list(dict.fromkeys(row for row, _ in sides))
        self._signs = {
            row: x for row in rows if (x := timetable.signs(roots[row], model.ensemble, end, hold))
        }
        self._versions = {
            row: x for row in rows if (x := timetable.versions(roots[row], end, hold, self._row))
        }
        for row, root in enumerate(roots):
            if table := pins.versions(root):
                self._versions[row] = table._replace(values=np.array([*map(self._row, table.values)]))
        first, limits = len(self.roots), Limits(model, self._row)
        # A margin of 0 helps only where it makes the formula hold.
        wanted = {
            key: f for key, f in sides.items() if (key[1] > 0) != f.strict and key[0] not in self._signs
        }
        self._limits = {
            key: found for key, f in wanted.items() if (found := limits.argument(clamps_outside(f, key[1])))
        }
        self.rates = range(first, len(self.roots))
        self.times = {
            time for table in (*self._signs.values(), *self._versions.values()) for time in table.times
        }

    def _row(self, root: Expr) -> int:
        if root not in self._rows:
            self._rows[root] = len(self.roots)
            self.roots.append(root)
        return self._rows[root]

    def sharpened(self, grid: Grid, margins: Interval) -> Interval:
        """A bound that is not finite stays so, since the runs may not exist there."""
        if not (self._signs or self._versions or self._limits):
            return margins
        lo, hi = margins.lo.copy(), margins.hi.copy()
        for row, table in self._versions.items():
            version = margins[table.on(grid), np.arange(grid.size)]
            found = version.meet(margins[row]).where(~version.undefined, margins[row])
            lo[row], hi[row] = found.lo, found.hi
        finite, floors = Interval(lo, hi).finite, np.array([0.0, EDGE, -np.inf])  # by sign
        for row, table in self._signs.items():
            least, greatest = table.on(grid).T
            np.maximum(lo[row], floors[least], out=lo[row], where=finite[row])
            np.minimum(hi[row], -floors[-greatest], out=hi[row], where=finite[row])
        for (row, sign), argument in self._limits.items():
            ends = (lo if sign > 0 else hi)[row]
            ends[argument.known(margins.lo) & finite[row] & (sign * ends < 0)] = 0.0
        return Interval(lo, hi)
