"""The worst run of a linear model: a corner, and bang-bang disturbances that follow the impulse response."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from reach.arithmetic.interval import Array
from reach.arithmetic.rounding import quietly
from reach.core.adjoint import responses
from reach.core.cells import Cell
from reach.integration.adjoint import Adjoint, prepared
from reach.model.ensemble import Run
from reach.model.system import Steps
from stlset.core.task import Task
from stlset.search.reading import Reading
from stlset.search.witnesses import guess


@quietly
def worst_run(task: Task, reading: Reading, requirement: str) -> Run:
    """The run that drives the limiting predicate furthest at the limiting time of an adjoint reading."""
    limit, method = reading.limits[requirement], prepared(task.outputs, reading.settings, task.end)
    if method is None or limit.by_channel is None or reading.failure:
        return guess(task, reading.cell)
    last = min(round((Fraction(limit.time) - method.start) / method.spacing), method.segments - 1)
    by_start, by_signal = _slopes(method, reading.cell, limit.by_channel, last)
    gradient = np.zeros(len(task.ranges))
    gradient[[reading.cell[key].lo < reading.cell[key].hi for key in task.ranges]] = by_start
    run = guess(task, reading.cell, gradient)
    # Every switch lengthens the proof and the report, so those that barely matter are left out.
    negligible = reading.attempt.precision * abs(reading.bounds[requirement][0]) / max(1, len(by_signal))
    signals = dict(run.disturbances)
    for key, slopes in zip(method.affine.disturbances, by_signal[:, ::-1], strict=True):
        if switches := _switches(slopes, negligible):
            span = task.model.ensemble.system.disturbances[key]
            times = [method.start + i * method.spacing for i in switches]
            signals[key] = Steps(times, [span.lo if rising else span.hi for rising in switches.values()])
    return Run(run.values, signals)


def _slopes(method: Adjoint, cell: Cell, weights: Array, last: int) -> tuple[Array, Array]:
    """The margin's slopes at segment `last`: in each range, and in each disturbance i segments before."""
    done, parts = 0, []
    for batch in method.batches():
        parts.append(weights @ responses(method.forcing.generators, batch, method.parts).points.mean(-1))
        if last < done + parts[-1].shape[1]:
            break
        done += parts[-1].shape[1]
    by_start = responses(method.starts(cell).generators, batch, method.parts).points[:, :, last - done, 0]
    return by_start @ weights, np.concatenate(parts, axis=1)[:, :last] / method.parts


def _switches(slopes: Array, negligible: float) -> dict[int, bool]:
    """Where the slopes change sign, and if to positive. Lobes worth `negligible` in all are skipped."""
    if not len(slopes):
        return {}
    starts = np.flatnonzero(np.diff(slopes > 0, prepend=not slopes[0] > 0))
    areas = abs(np.add.reduceat(slopes, starts))
    order = np.argsort(areas)
    kept = starts[np.sort(order[np.cumsum(areas[order]) >= min(negligible / 2, areas.sum() / 2)])]
    rising = slopes[kept] > 0
    return {
        int(kept[i]) if i else 0: bool(rising[i])
        for i in range(len(kept))
        if not i or rising[i] != rising[i - 1]
    }
