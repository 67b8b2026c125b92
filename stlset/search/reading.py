"""What search and explanations learn from one attempt, besides its bounds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reach.arithmetic.interval import Array, Interval
from reach.arithmetic.rounding import quietly
from reach.core.cells import Cell
from reach.core.status import Failure
from reach.core.tube import SLOPES, Slices, Tube, flat_curves
from reach.deadline import Deadline
from reach.integration.settings import Settings
from stlset.core.proof import Evidence
from stlset.core.signals import Signals
from stlset.core.task import Attempt, Task
from stlset.logic.formula import Formula, Implies


class Limit(NamedTuple):
    """The predicate and time that set a bound, and how the bound changes across the cell.

    `curvature` is how far the margin may be from linear in the cell's coordinates there, errors included.
    `by_channel` is how it changes with each channel, for the adjoint method.
    """

    predicate: str
    time: float
    gradient: Array
    curvature: float
    by_channel: Array | None = None


@dataclass(frozen=True, eq=False)
class Reading(Evidence):
    """`truth` has, for each subformula, the times at which its sign changes, and the signs (0: undecided)."""

    limits: dict[str, Limit]
    truth: dict[Formula, tuple[Array, Array]]
    idle_premises: frozenset[tuple[str, Formula]]
    influence: Array
    failure: Failure | None
    reached: float
    steps: int
    work: float

    @property
    def settings(self) -> Settings:
        return self.attempt.settings


def read(task: Task, cell: Cell, attempt: Attempt, deadline: Deadline | None = None) -> Reading:
    return reading_of(task, cell, attempt, task.signals(cell, attempt, deadline))


def reading_of(task: Task, cell: Cell, attempt: Attempt, signals: Signals) -> Reading:
    tube, side = signals.tube, -1 if attempt.side == "upper" else 1
    every = [(key, use) for key, found in task.uses.items() for use in found]
    premises = [(key, use, use.formula.operands[0]) for key, use in every if isinstance(use.formula, Implies)]
    return Reading(
        cell,
        attempt,
        {key: signals.bounds(key) for key in task.formulas},
        tube.strides,
        {
            key: _limit(task, signals, key, side, attempt.settings.method == "adjoint")
            for key in task.formulas
        },
        {formula: _truth(signals, formula) for formula in {use.formula for _, use in every}},
        frozenset((key, f) for key, use, f in premises if (signals.of(f).hi[signals.during(use)] < 0).all()),
        tube.influence,
        tube.failure,
        float(tube.reached),
        tube.steps,
        tube.work + signals.work,
    )


@quietly
def _limit(task: Task, signals: Signals, requirement: str, side: int, by_channel: bool) -> Limit:
    """Min and max only select, so a bound is some predicate's bound on some slice."""
    lo, hi = signals.bounds(requirement)
    options = []
    for row, use in task.readings[requirement]:
        times = signals.during(use)
        values = (signals.margins.lo if side * use.sign > 0 else -signals.margins.hi)[row, times]
        bound = lo if side > 0 else -hi
        distance = np.nan_to_num(
            abs(values - bound) if np.isfinite(bound) else values, nan=np.inf, posinf=np.inf
        )
        at = int(distance.argmin())
        if (times.start + at) % 2 and 0 < at < len(values) - 1:  # an open slice: name its nearer instant
            at += 1 if distance[at + 1] < distance[at - 1] else -1
        options.append((distance.min(), times.start + at, row, use))
    _, index, row, use = min(options, key=lambda option: option[0])
    covered, slices = signals.slices(signals.grid.ticks, np.array([index]))
    gradient, curvature = np.zeros(len(task.ranges)), np.inf
    if covered[0] and slices.curves.shape[-1] > SLOPES:
        gradient, curvature = task.outputs.gradient(row, signals.tube, slices)
    return Limit(
        str(task.as_written(requirement)[use.formula]),
        float(signals.time(index)),
        use.sign * gradient,
        curvature,
        _secants(task, signals.tube, slices, row, use.sign) if by_channel and covered[0] else None,
    )


def _secants(task: Task, tube: Tube, slices: Slices, row: int, sign: int) -> Array:
    """The margin's slope from the middle of one slice towards the worse end of each channel."""
    mid, radius = slices.bounds()[0].ball()
    count = len(mid)
    points = Interval(mid + np.vstack([np.zeros(count), np.diag(radius), -np.diag(radius)]))
    probes = Slices(flat_curves(points), np.arange(1 + 2 * count), *np.zeros((2, 1 + 2 * count)))
    margins = sign * task.outputs.bounds(tube, probes)[row].ball()[0]
    above, below = (margins[1:] - margins[0]).reshape(2, count)
    return np.nan_to_num(np.where(above < below, above, -below) / radius)


def _truth(signals: Signals, formula: Formula) -> tuple[Array, Array]:
    bounds = signals.of(formula)
    sign = (bounds.lo > 0).astype(int) - (bounds.hi < 0)
    changes = np.flatnonzero(np.diff(sign, prepend=2))
    return (signals.grid.ticks[changes // 2] / signals.unit).astype(float), sign[changes]
