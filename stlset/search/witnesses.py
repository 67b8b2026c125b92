"""Runs that may be the worst, each enclosed on its own for an upper bound."""

from __future__ import annotations

import math
from dataclasses import replace

from reach.arithmetic.interval import Array
from reach.core.cells import Cell
from reach.deadline import Deadline
from reach.decimals import short_decimal
from reach.integration.settings import Settings
from reach.model.ensemble import Run
from reach.search import strategy
from stlset.core.task import Attempt, Task
from stlset.search.reading import Reading, read


def guess(task: Task, cell: Cell, gradient: Array | None = None) -> Run:
    """The corner of the cell against the gradient, or its centre where that is flat."""
    central, spans = task.full.ensemble.central_run(), task.full.ensemble.ranges | dict(cell)
    values = {key: short_decimal(float(span.middle), span, _digits(span)) for key, span in spans.items()}
    for key, slope in zip(task.ranges, () if gradient is None else gradient, strict=False):
        if abs(slope) > 1e-9 * abs(gradient).max():  # type: ignore[arg-type]
            end = spans[key].lo if slope > 0 else spans[key].hi
            outer = end in task.ranges[key]
            values[key] = end if outer else short_decimal(float(end), spans[key], _digits(spans[key]))
    return task.full.ensemble.admitted(Run(values, central.disturbances))


def _digits(span: tuple) -> int:
    lo, hi = span
    return 4 if lo == hi else min(15, 3 + max(0, math.ceil(math.log10(max(abs(lo), abs(hi)) / (hi - lo)))))


def enclose_run(
    task: Task,
    run: Run,
    settings: Settings,
    precision: float,
    deadline: Deadline | None,
    fails: bool = False,
    is_spare: bool = False,
) -> Reading:
    """Start with the settings at hand, and spend more only while the run's own bounds are loose.

    The dearest settings are for a run that `fails` in simulation. A spare one gets the first bounds that are
    positive.
    """
    alone, cell = task.alone(run)
    taylor = replace(strategy.ONE_RUN, max_work=settings.max_work)
    if settings.method == "adjoint" and strategy.first_sets(alone.outputs, alone.end).method != "adjoint":
        settings = (
            taylor  # its switches lie on no grid, or it has lost the constants that made the model large
        )
    elif settings.method == "taylor":
        settings = replace(taylor, max_steps=settings.max_steps)
    settings, readings = replace(settings, parts=False), list[Reading]()
    while True:
        readings.append(
            last := read(
                alone, cell, Attempt(settings, precision, 0.0 if is_spare else None, "both"), deadline
            )
        )
        looseness = _looseness(last)
        if is_tight(last, precision) or (is_spare and last.least[0] > 0) or len(readings) > 2:
            break
        if settings.method == "box" and looseness > 0.5:
            settings = taylor
        elif settings.method == "linear" and len(readings) == 2 and looseness > 0.5:
            settings = replace(taylor, max_steps=Settings.max_steps, max_work=settings.max_work / 2)
        elif not strategy.ran_out(last.failure) and (len(readings) < 2 or settings.method == "box"):
            settings = strategy.finer(settings)
        else:
            break
    is_open = all(strategy.blew_up(each.failure) and each.least[0] <= 0 <= each.least[1] for each in readings)
    if fails and is_open and (careful := strategy.careful_run(alone.model, settings.max_work)):
        readings.append(read(alone, cell, Attempt(careful, precision, side="both"), deadline))
    # A reading that ends early would pass for a run that cannot be enclosed.
    best = min(
        reversed(readings), key=lambda each: (bool(each.failure) and each.least[1] >= 0, each.least[1])
    )
    return replace(best, work=sum(reading.work for reading in readings))


def is_tight(reading: Reading, precision: float) -> bool:
    return _looseness(reading) <= 4 * precision


def _looseness(reading: Reading) -> float:
    lo, hi = reading.least
    return (hi - lo) / (abs(hi) + abs(lo) + 1e-300) if math.isfinite(hi - lo) else math.inf
