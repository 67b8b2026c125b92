"""An enclosure of all runs, which can be asked for bounds on any expression at any time."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from reach.arithmetic.interval import Array, Interval
from reach.core.cells import Cell, Node
from reach.core.outputs import Outputs
from reach.core.status import Cause, Failure
from reach.core.tube import Tube
from reach.core.windows import over_windows
from reach.errors import InputError
from reach.expression import Expr, Real, exact, expression, name
from reach.integration.integrate import integrate
from reach.integration.settings import Settings
from reach.model.ensemble import Ensemble
from reach.model.modes import MODE
from reach.model.prepared import Model
from reach.pool import spread

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Enclosed:
    """One tube of a cell."""

    settings: Settings
    tube: Tube

    @property
    def failure(self) -> Failure | None:
        return self.tube.failure

    @property
    def reached(self) -> Fraction:
        return self.tube.reached

    @property
    def work(self) -> float:
        return self.tube.work

    @property
    def influence(self) -> Array:
        return self.tube.influence


class Part(NamedTuple):
    """A leaf's cell, and the tubes that bound it, each with the cell that it was made for."""

    cell: Cell
    sources: Sequence[tuple[Cell, Settings]]
    tubes: Sequence[Tube]


def _part(leaf: Node[Enclosed]) -> Part:
    """For boxes and for sets, the latest of the tubes that got furthest."""
    found = [(node.cell, each) for node in leaf.lineage() for each in reversed(node.evidence)]
    kinds = ([pair for pair in found if (pair[1].settings.method == "box") == box] for box in (False, True))
    best = [max(kind, key=lambda pair: (pair[1].reached, not pair[1].failure)) for kind in kinds if kind]
    return Part(leaf.cell, [(cell, each.settings) for cell, each in best], [each.tube for _, each in best])


def all_outputs(ensemble: Ensemble, extra: Sequence[Expr] = ()) -> Outputs:
    """Each state and definition, then on the extra expressions."""
    roots = [*map(name, ensemble.system.states), *ensemble.system.definitions.values(), *extra]
    return Outputs(Model(ensemble, roots), roots)


def _reason(failure: Failure, runs: Ensemble) -> str:
    advice = "See whether a simulation gets past there, or shorten the horizon."
    if failure.cause is Cause.STOPPED:
        advice = "More time may help."
    elif failure.cause is Cause.OUT_OF_STEPS:
        advice = "Shorten the horizon."
    elif runs.ranges or runs.system.disturbances:
        advice = "If simulations get past there, narrow the ranges or shorten the horizon."
    return f"The enclosure stops: {failure}. {advice}"


class Flowpipe:
    """What `flowpipe` returns: every run exists and is enclosed from 0 to `reached`.

    Attributes:
        complete: Whether it gets to the horizon.
        reached: The time to which it gets.
        reason: Why it gets no further.
        branches: A flowpipe for each way in which the runs of each cell may switch. Each run stays in one.

    Methods:
        bounds: Bounds on an expression over [start, end], at `start` alone, or over all time reached.
            At a jump it is the value after it. A new sum of states is bounded as a whole, by taking the steps
            again.
        sliced: Rows (lower, upper) for `count` equal slices of the time reached, in one pass.
        modes: The modes in which runs may be at some time of such a window.
        plot: Draw the enclosure of an expression against time, or in a plane with `against` as x.

    Examples:
        >>> pipe = reach.flowpipe(reach.System({"x": "x^2"}), {"x": 1}, horizon=2)
        >>> pipe.complete, pipe.reached < 1, round(pipe.bounds("x", 0.5)[1], 3)
        (False, True, 2.0)
    """

    def __init__(self, outputs: Outputs, horizon: Fraction, root: Node[Enclosed]) -> None:
        parts = [_part(leaf) for leaf in root.leaves(outputs.model.ensemble)]
        self.outputs, self.cuts = outputs, [node.cut for node in root.nodes()]
        self.ensemble, self.horizon, self.parts = outputs.model.ensemble, horizon, parts
        furthest = [max(part.tubes, key=lambda tube: (tube.reached, not tube.failure)) for part in parts]
        first_to_fail = min(furthest, key=lambda tube: (tube.reached, not tube.failure))
        self.reached, self.complete = first_to_fail.reached, first_to_fail.failure is None
        self.reason = first_to_fail.failure and _reason(first_to_fail.failure, self.ensemble)
        system = self.ensemble.system
        self._rows = {
            key: i for i, key in enumerate([*map(name, system.states), *system.definitions.values()])
        }
        self._views: dict[Expr | None, tuple[Outputs, Sequence[Part]]] = {None: (outputs, parts)}
        self._found: dict[tuple, Interval] = {}
        self.is_branch = False  # then it holds only some of the runs

    def __repr__(self) -> str:
        return f"<Flowpipe over [0, {float(self.reached):g}] in {len(self.parts)} cell(s)>"

    def bounds(
        self, quantity: Any, start: Real | None = None, end: Real | None = None
    ) -> tuple[float, float]:
        """Bounds on an expression over [start, end], at `start` alone, or by default over all time reached.

        At a jump it is the value after it, and where an incomplete flowpipe ends, the limit from the left.
        """
        first = Fraction(0) if start is None else exact(start)
        last = exact(end) if end is not None else self.reached if start is None else first
        if not 0 <= first <= last:
            raise InputError("A window needs 0 <= start <= end.")
        ((lo, hi),) = self._between(quantity, (first, last)).tolist()
        return lo, hi

    def sliced(self, quantity: Any, count: int) -> Array:
        """Rows (lower, upper) for equal slices of the time reached. Only the last includes its end."""
        return self._between(quantity, tuple(self.reached * Fraction(i, count) for i in range(count + 1)))

    def _between(self, quantity: Any, edges: tuple[Fraction, ...]) -> Array:
        (root,) = self.ensemble.written_out([expression(quantity)])
        key = (None if root in self._rows else root), edges
        if key not in self._found:
            if len(self._found) > 1000:
                self._found.clear()
            outputs, parts = self._view(key[0])
            left = edges[-1] == self.reached and not self.complete
            found = Interval.stack(over_windows(outputs, part.tubes, edges, left) for part in parts)
            self._found[key] = Interval(found.lo.min(0), found.hi.max(0))
        result = self._found[key][self._rows.get(root, -1)]
        return np.column_stack([result.lo, result.hi])

    def modes(self, start: Real | None = None, end: Real | None = None, state: str = MODE) -> list[str]:
        """The modes in which runs may be at some time of a window, which is given as for `bounds`."""
        if state not in self.ensemble.system.mode_states:
            raise InputError("This system has no modes.")
        names = self.ensemble.system.mode_states[state].names
        lo, hi = self.bounds(name(state), start, end)

        def is_excluded(i: int) -> bool:
            is_between = lo <= i - 1 and i + 1 <= hi
            return i < lo or i > hi or (is_between and self.bounds(abs(name(state) - i), start, end)[0] > 0)

        return [mode for i, mode in enumerate(names) if not is_excluded(i)]

    @cached_property
    def branches(self) -> list[Flowpipe]:
        """A flowpipe for each way in which the runs of each cell may switch. Every run stays within one."""
        found = []
        for part in self.parts:
            # A box bounds all the ways at once.
            for tube in part.tubes[0].branches:
                branch, parts = copy.copy(self), [part._replace(tubes=[tube, *part.tubes[1:]])]
                branch.parts, branch._views, branch._found = parts, {None: (self.outputs, parts)}, {}
                branch.is_branch = True
                found.append(branch)
        return found

    def plot(
        self, quantity: Any, against: Any = None, ax: Axes | None = None, slices: int = 200, **style: Any
    ) -> Axes:
        """Draw the enclosure of an expression against time, or in a plane with `against` as x."""
        from matplotlib import pyplot
        from matplotlib.collections import PolyCollection

        ax = ax or pyplot.subplots()[1]
        ys, times = self.sliced(quantity, slices), np.linspace(0, float(self.reached), slices + 1)
        xs = np.column_stack([times[:-1], times[1:]]) if against is None else self.sliced(against, slices)
        boxes = [[(a, c), (b, c), (b, d), (a, d)] for (a, b), (c, d) in zip(xs, ys, strict=True)]
        finite = [box for box in boxes if np.isfinite(box).all()]
        style.setdefault("color", "#9ec5f4")
        style.setdefault("linewidth", 0.3)
        ax.add_collection(PolyCollection(finite, **style))
        ax.autoscale_view()
        ax.set_xlabel("t" if against is None else str(against), parse_math=False)
        ax.set_ylabel(str(quantity), parse_math=False)
        return ax

    def _view(self, root: Expr | None) -> tuple[Outputs, Sequence[Part]]:
        """A new combination of states is bounded as a whole, by taking the same steps again."""
        if root not in self._views and root is not None:
            outputs, old, parts = all_outputs(self.ensemble, [root]), self._views[None][0], self.parts
            if outputs.combinations != old.combinations or outputs.model.states != old.model.states:
                distinct = {id(t): (*s, t) for p in parts for s, t in zip(p.sources, p.tubes, strict=True)}
                jobs = [(outputs, c, s, self.horizon, None, None, t.strides) for c, s, t in distinct.values()]
                again = dict(zip(distinct, spread(integrate, jobs), strict=True))
                parts = [part._replace(tubes=[again[id(tube)] for tube in part.tubes]) for part in parts]
            self._views[root] = outputs, parts
        return self._views[root]
