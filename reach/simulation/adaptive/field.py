"""The rates at the point in memory, with each switch held on its side or sliding along its surface."""

import numpy as np

from reach.arithmetic.rounding import INFINITY
from reach.kernels import helper
from reach.simulation.adaptive.elimination import factor, solve
from reach.simulation.adaptive.instructions import execute
from reach.simulation.adaptive.layout import REFERENCE, Solver

_ASTRAY = 100  # tolerances by which the error may take a state below zero
_NOISE = 1e-10  # in the share of a branch


@helper(inline=True)
def evaluate_rates(solver: Solver) -> None:
    """Write the rates to their slots. What is undefined is NaN or infinite."""
    model, memory = solver.model[0], solver.memory
    total = INFINITY
    if solver.run[0].sliding == 0:
        execute(solver.code, memory, model.field_first, model.field_stop)
        total = 0.0
        for i in range(np.uint64(model.rates), np.uint64(model.disturbances)):
            total += memory[i]
    if not abs(total) < INFINITY:
        careful_rates(solver)


@helper
def careful_rates(solver: Solver) -> None:
    """Filippov's rates: the mixture of the branches that keeps the run on each surface along which it slides.

    With f0 the rates with all those switches down, and fj with switch j up, it is f0 + sum of aj (fj - f0).
    `run.leaves` tells that some share aj has left [0, 1], or that a surface has ceased to attract.
    """
    model, run, memory, branches = solver.model[0], solver.run[0], solver.memory, solver.branches
    count, size = run.sliding, model.moving
    for j in range(count + 1):
        for k in range(count):
            memory[model.sides + solver.sliding[k]] = 1.0 if k == j else -1.0
        _defined_rates(solver)
        execute(solver.code, memory, model.slopes_first, model.slopes_stop)
        for i in range(size + count):
            branches[j, i] = memory[model.rates + i if i < size else model.slopes + solver.sliding[i - size]]
    run.leaves = False
    for j in range(count):
        memory[model.sides + solver.sliding[j]] = 0.0
        solver.unknowns[j] = -branches[count, size + j]
        run.leaves |= branches[j, size + j] > branches[count, size + j]
        for k in range(count):
            solver.coupling[j, k] = branches[j, size + k] - branches[count, size + k]
    factor(solver.coupling, solver.patterns[3], count)
    solve(solver.coupling, solver.patterns[3], count, solver.unknowns)
    for j in range(count):
        share = solver.unknowns[j].real
        run.leaves |= abs(share - 0.5) > 0.5 + _NOISE
        for i in range(size):
            memory[model.rates + i] += share * (branches[j, i] - branches[count, i])


@helper(inline=True)
def _defined_rates(solver: Solver) -> None:
    """Trial points stray a little: below zero, or past a switch beyond which its branch is undefined."""
    model, run, memory, saved = solver.model[0], solver.run[0], solver.memory, solver.saved
    for attempt in range(3):
        execute(solver.code, memory, model.field_first, model.field_stop)
        total = 0.0
        for i in range(model.moving):
            total += memory[model.rates + i]
        if attempt == 2:
            for i in range(model.sides, model.integers):
                memory[i] = saved[1, i]
        elif abs(total) < INFINITY:
            return
        elif attempt == 0:
            run.fault_time = memory[model.time]
            for i in range(model.variables):
                saved[0, i] = saved[1, i] = memory[i]
            clip_strays(solver)
        else:
            execute(solver.code, memory, model.margins_first, model.margins_stop)
            for i in range(model.surfaces):
                memory[model.sides + i] = np.sign(memory[model.margins + i])


@helper(inline=True)
def clip_strays(solver: Solver) -> None:
    for i in range(solver.model[0].moving):
        if -_ASTRAY * solver.run[0].tolerance * solver.vectors[REFERENCE, i] < solver.memory[i] < 0:
            solver.memory[i] = 0.0
