"""An explicit step of order 8, for the runs of all lanes at once, so that its loops are vector operations.

Each stage is kept less the first, so that constant rates stay exact.
"""

from typing import Any

import numpy as np

from reach.arithmetic.rounding import INFINITY, most
from reach.kernels import Vector, helper
from reach.simulation.adaptive.dop853 import ERRORS, NODES, POWERS, STEP_STAGES, WEIGHTS
from reach.simulation.adaptive.field import careful_rates
from reach.simulation.adaptive.instructions import execute_lanes
from reach.simulation.adaptive.layout import (
    DEGREE,
    FLOOR,
    NEXT,
    RATES,
    REFERENCE,
    STAGES,
    Lanes,
    Solver,
    in_lane,
)

ORDER = 8
_LAST_TERM = 5e-4  # the share of the path's highest coefficient that counts as its error

# Rows of `Lanes.rows`. The stages come first, and then what is made of them with these weights.
_MIXTURES = np.vstack([WEIGHTS, ERRORS, POWERS[2:]])
_FIFTH, _THIRD, _SQUARE = range(STAGES, STAGES + 3)
_START, _LENGTH, _RISE, _PROBE, _NEXT, _TOTAL, ROWS = range(len(_MIXTURES), len(_MIXTURES) + 7)


@helper(inline=True)
def propose(solver: Solver, lanes: Lanes, lane: int) -> None:
    """Enter a run's state, rates and step length."""
    for i in range(solver.model[0].moving):
        place = np.uint64(i * lanes.count + lane)
        lanes.rows[_START, place], lanes.rows[0, place] = solver.path[0, i], solver.vectors[RATES, i]
        lanes.rows[_LENGTH, place] = solver.run[0].length


@helper
def take_stages(solvers: Solver, lanes: Lanes, dense: bool) -> None:
    """Compute all stages of the proposed steps, their errors and, if `dense`, their paths."""
    model, memory, rows, count = solvers.model[0], lanes.memory, lanes.rows, lanes.count
    size, rates = np.uint64(model.moving * count), np.uint64(model.rates * count)
    for row in range(1, len(_MIXTURES) if dense else _SQUARE):
        if STEP_STAGES <= row < STAGES and not dense:
            continue
        rise = rows[_RISE if row < STAGES else row]
        _scale(rise, NODES[row] if row < STAGES else 0.0, rows[0], size)
        for j in range(1, min(row, STAGES)):
            if _MIXTURES[row, j] != 0:
                _add(rise, _MIXTURES[row, j], rows[j], size)
        if row >= STAGES:
            continue
        point = rows[_NEXT if row == STEP_STAGES - 1 else _PROBE if row == STEP_STAGES - 2 else _RISE]
        for i in range(size):
            point[i] = rows[_START, i] + rows[_LENGTH, i] * rise[i]
        _scale(memory, 1.0, point, size)
        for lane in range(count):
            run = solvers.run[lane]
            time = run.until if NODES[row] == 1 else run.time + NODES[row] * run.length
            memory[np.uint64(model.time * count + lane)] = time
        _evaluate(solvers, lanes)
        for i in range(size):
            rows[row, i] = memory[rates + i] - rows[0, i]


@helper(inline=True)
def _evaluate(solvers: Solver, lanes: Lanes) -> None:
    """The rates. A run that slides, or whose rates are undefined, gets them alone."""
    model, memory, count, total = solvers.model[0], lanes.memory, lanes.count, lanes.rows[_TOTAL]
    execute_lanes(solvers.code, memory, count, model.field_first, model.field_stop)
    total[:count] = 0.0
    for i in range(model.moving):
        _add(total, 1.0, memory[(model.rates + i) * count :], np.uint64(count))
    for lane in range(count):
        run = solvers.run[lane]
        if (run.sliding or not abs(total[lane]) < INFINITY) and run.proposed and not run.implicit:
            solver = in_lane(solvers, lane)
            solver.memory[model.time] = memory[model.time * count + lane]
            for i in range(model.moving):
                solver.memory[i] = memory[i * count + lane]
            careful_rates(solver)
            for i in range(model.rates, model.disturbances):
                memory[i * count + lane] = solver.memory[i]


@helper(inline=True)
def _scale(target: Vector, weight: float, source: Vector, size: Any) -> None:
    for i in range(np.uint64(size)):
        target[i] = weight * source[i]


@helper(inline=True)
def _add(target: Vector, weight: float, source: Vector, size: Any) -> None:
    for i in range(np.uint64(size)):
        target[i] += weight * source[i]


@helper(inline=True)
def collect(solver: Solver, lanes: Lanes, lane: int) -> None:
    """Set a run's result, its path, `run.error` in tolerances and `run.stiffness`.

    The rates at the result go to `stages[0]`.
    """
    run, vectors, path, rows = solver.run[0], solver.vectors, solver.path, lanes.rows
    high = low = wiggle = apart = rates_apart = 0.0
    for i in range(np.uint64(solver.model[0].moving)):
        place = i * np.uint64(lanes.count) + np.uint64(lane)
        vectors[NEXT, i] = result = rows[_NEXT, place]
        last = rows[STEP_STAGES - 1, place]
        solver.stages[0, i] = rows[0, place] + last
        weight = 1 / (max(abs(path[0, i]), abs(result)) + FLOOR * vectors[REFERENCE, i])
        # The last two stages are taken at the same time, so they differ by the Jacobian alone.
        apart = max(apart, abs(result - rows[_PROBE, place]) * weight)
        rates_apart = max(rates_apart, abs(last - rows[STEP_STAGES - 2, place]) * weight)
        path[1, i] = run.length * rows[0, place]
        for power in range(2, DEGREE + 1):
            path[power, i] = run.length * rows[_SQUARE + power - 2, place] if run.dense else 0.0
        undefined = 0 * (result + last + path[DEGREE, i])
        high = most(high, abs(rows[_FIFTH, place]) * weight + undefined)
        wiggle = max(wiggle, abs(path[DEGREE, i]) * weight)
        low = max(low, abs(rows[_THIRD, place]) * weight)
    run.error = run.length * high / np.sqrt(1 + 0.01 * (low / high) ** 2) / run.tolerance if high else 0.0
    # Near the limit of stability the path errs far more than the result, which shows in its highest power.
    run.error = most(run.error, _LAST_TERM * wiggle / run.tolerance)
    run.stiffness = run.length * rates_apart / apart if apart > 1e-15 else 0.0
