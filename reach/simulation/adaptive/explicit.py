"""An explicit step of order 8. Each stage is kept less the first, so that constant rates stay exact."""

import numpy as np

from reach.arithmetic.rounding import INFINITY, most
from reach.kernels import helper
from reach.simulation.adaptive.dop853 import ERRORS, NODES, POWERS, STEP_STAGES, WEIGHTS
from reach.simulation.adaptive.field import evaluate_rates
from reach.simulation.adaptive.layout import DEGREE, FLOOR, NEXT, PROBE, RATES, REFERENCE, STAGES, Solver

ORDER = 8


@helper(rounding="any order")
def explicit_step(solver: Solver, dense: bool) -> None:
    """Set the step's result, `run.error` in tolerances, `run.stiffness` and, if `dense`, the path.

    It needs the rates at the state, and leaves those at the result in `stages[0]`.
    """
    model, run, memory = solver.model[0], solver.run[0], solver.memory
    path, vectors, stages = solver.path, solver.vectors, solver.stages
    size, rates, length = np.uint64(model.moving), np.uint64(model.rates), run.length
    for stage in range(1, STAGES if dense else STEP_STAGES):
        for i in range(size):
            rise = NODES[stage] * vectors[RATES, i]
            for j in range(1, stage):
                rise += WEIGHTS[stage, j] * stages[j, i]
            memory[i] = path[0, i] + length * rise
        if STEP_STAGES - 2 <= stage < STEP_STAGES:
            for i in range(size):
                vectors[PROBE, i], vectors[NEXT, i] = vectors[NEXT, i], memory[i]
        memory[model.time] = run.until if NODES[stage] == 1 else run.time + NODES[stage] * length
        evaluate_rates(solver)
        for i in range(size):
            stages[stage, i] = memory[rates + i] - vectors[RATES, i]
        if stage == STEP_STAGES - 1:
            for i in range(size):
                stages[0, i] = memory[rates + i]
            _judge(solver)
            if not run.error <= 1:
                return
    for i in range(size if dense else np.uint64(0)):
        path[1, i] = length * vectors[RATES, i]
        for power in range(2, DEGREE + 1):
            total = 0.0
            for j in range(5, STAGES):
                total += POWERS[power, j] * stages[j, i]
            path[power, i] = length * total
        if not abs(path[DEGREE, i]) < INFINITY:
            run.error = INFINITY


@helper(inline=True)
def _judge(solver: Solver) -> None:
    run, vectors, stages = solver.run[0], solver.vectors, solver.stages
    high = low = apart = rates_apart = 0.0
    for i in range(solver.model[0].moving):
        size = max(abs(solver.path[0, i]), abs(vectors[NEXT, i])) + FLOOR * vectors[REFERENCE, i]
        weight = 1 / size
        fifth = third = 0.0 * vectors[NEXT, i]  # NaN if that has overflowed
        for j in range(5, STEP_STAGES):
            fifth += ERRORS[0, j] * stages[j, i]
            third += ERRORS[1, j] * stages[j, i]
        high, low = most(high, abs(fifth) * weight), max(low, abs(third) * weight)
        # The last two stages are taken at the same time, so they differ by the Jacobian alone.
        apart = max(apart, abs(vectors[NEXT, i] - vectors[PROBE, i]) * weight)
        rates_apart = max(rates_apart, abs(stages[STEP_STAGES - 1, i] - stages[STEP_STAGES - 2, i]) * weight)
    run.error = run.length * high / np.sqrt(1 + 0.01 * (low / high) ** 2) / run.tolerance if high else 0.0
    run.stiffness = run.length * rates_apart / apart if apart > 1e-15 else 0.0
