"""A step of the Radau IIA method with five stages, for stiff runs.

See Hairer and Wanner, Solving Ordinary Differential Equations II, IV.8. The error is measured by the defect
at the step's start, and also inside it, which bounds that of the dense output in the stiff states too.
"""

import numpy as np

from reach.arithmetic.rounding import INFINITY, most
from reach.kernels import helper
from reach.simulation.adaptive.elimination import factor, solve
from reach.simulation.adaptive.field import evaluate_rates
from reach.simulation.adaptive.instructions import DIRECTIONS, differentiate
from reach.simulation.adaptive.layout import DEGREE, FLOOR, NEXT, PROBE, REFERENCE, WEIGHT, Solver

ORDER = 6  # of the estimated error
LOOSER = 3  # the error at the step's end is far below that estimate
_COUNT = 5
_ITERATIONS = 8
_CHECKS = (0.43, 0.0)  # the shares of the step at which the defect is taken
_CHECK_WEIGHTS = np.array([1, 0.25])  # a smooth run's defect is four times larger at the start

# The zeros of the Radau polynomial, and the checks. A rise at the nodes is a polynomial with these powers.
_NODES = np.array(
    [0.05710419611451768, 0.2768430136381238, 0.5835904323689168, 0.8602401356562195, 1, *_CHECKS]
)
_EXPONENTS = np.arange(1, _COUNT + 1)
_POWERS = np.linalg.inv(_NODES[:_COUNT, None] ** _EXPONENTS)
_VALUES = np.vstack([np.eye(_COUNT), _NODES[_COUNT:, None] ** _EXPONENTS @ _POWERS])
_SLOPES = _EXPONENTS * _NODES[:, None] ** (_EXPONENTS - 1) @ _POWERS


def _diagonalised() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The slopes' real eigenvalue and one of each pair, and the maps to and from their eigenvectors."""
    values, vectors = np.linalg.eig(_SLOPES[:_COUNT])
    kept = np.argsort(values.imag)[_COUNT // 2 :]
    return values[kept], np.linalg.inv(vectors)[kept], np.ascontiguousarray(vectors[:, kept] * [1, 2, 2])


_EIGENVALUES, _INTO, _BACK = _diagonalised()


@helper
def implicit_step(solver: Solver) -> None:
    """Set the step's result, its path, `run.error` in tolerances and `run.stiffness`.

    `stages` holds the five rises at the nodes, and in the next rows the defects at those and the checks.
    """
    run, path, vectors, stages = solver.run[0], solver.path, solver.vectors, solver.stages
    size = solver.model[0].moving
    _prepare(solver)
    run.error, run.stiffness = INFINITY, run.length * run.fastest
    change, converged = INFINITY, False
    for iteration in range(_ITERATIONS + 1):
        _defects(solver, _COUNT if converged else 0, len(_NODES) if converged else _COUNT)
        if converged:
            break
        before, change = change, _correct(solver)
        if iteration:
            run.contraction = change / before
        left = change * (run.contraction / (1 - run.contraction) if iteration else 1)
        converged = change < 1e-3 or 0 <= left < 0.02
        if not converged and (iteration == _ITERATIONS - 1 or not change < 0.9 * before):
            run.has_jacobian = run.fresh_jacobian
            return
    run.error = 0.0
    for check in range(len(_CHECKS)):
        for i in range(size):
            solver.unknowns[i] = _CHECK_WEIGHTS[check] * stages[2 * _COUNT + check, i]
        solve(solver.factors[0], solver.patterns[0], size, solver.unknowns)
        for i in range(size):
            run.error = most(run.error, abs(solver.unknowns[i].real) * vectors[WEIGHT, i])
    if run.error <= 1:
        run.previous, run.fresh_jacobian, run.has_jacobian = run.length, False, run.contraction < 0.05
        for i in range(size):
            vectors[NEXT, i] = path[0, i] + stages[_COUNT - 1, i]
            for power in range(DEGREE):
                path[1 + power, i] = 0.0
                for j in range(_COUNT if power < _COUNT else 0):
                    path[1 + power, i] += _POWERS[power, j] * stages[j, i]


@helper(inline=True)
def _prepare(solver: Solver) -> None:
    """Guess the rises from the previous step's path, and renew the Jacobian and its factors if need be."""
    run, path, vectors, size = solver.run[0], solver.path, solver.vectors, solver.model[0].moving
    for i in range(size):
        for stage in range(_COUNT):
            share, ahead, here = 1 + _NODES[stage] * run.length / run.previous, 0.0, 0.0
            for power in range(_COUNT if run.length < 4 * run.previous else 0, 0, -1):
                ahead, here = (ahead + path[power, i]) * share, here + path[power, i]
            solver.stages[stage, i] = ahead - here
        vectors[WEIGHT, i] = 1 / (LOOSER * run.tolerance * (abs(path[0, i]) + FLOOR * vectors[REFERENCE, i]))
    if not run.has_jacobian:
        _jacobian(solver)
        run.has_jacobian, run.fresh_jacobian, run.factored = True, True, 0.0
    run.contraction = 0.0
    if abs(run.factored - run.length) > 0.01 * run.length:
        run.factored = run.length
        for k in range(len(_EIGENVALUES)):
            for j in range(size):
                for i in range(size):
                    solver.factors[k, j, i] = -solver.jacobian[j, i]
                solver.factors[k, j, j] += _EIGENVALUES[k] * (1 / run.length)
            factor(solver.factors[k], solver.patterns[k], size)


@helper
def _jacobian(solver: Solver) -> None:
    """Its transpose at the state, and by power iteration its largest eigenvalue's size."""
    model, memory, tangents, vectors = solver.model[0], solver.memory, solver.tangents, solver.vectors
    size = model.moving
    memory[model.time] = solver.run[0].time
    for i in range(size):
        memory[i], vectors[PROBE, i] = solver.path[0, i], 1 / (1.5 + i)
    evaluate_rates(solver)
    for first in range(0, size, DIRECTIONS):
        for i in range(size):
            for k in range(DIRECTIONS):
                tangents[i, k] = i == first + k
        differentiate(solver.code, memory, tangents, model.field_first, model.field_stop)
        for k in range(min(DIRECTIONS, size - first)):
            for i in range(size):
                solver.jacobian[first + k, i] = tangents[model.rates + i, k]
    growth = 1.0
    for turn in range(8):
        largest = 1e-50
        for j in range(size):
            total = 0.0
            for i in range(size):
                total += solver.jacobian[j, i] * vectors[PROBE, i]
            vectors[NEXT, j], largest = total, max(largest, abs(total))
        for j in range(size):
            vectors[PROBE, j] = vectors[NEXT, j] / largest
        growth = growth * largest if turn > 3 else 1.0
    solver.run[0].fastest = growth**0.25


@helper(inline=True)
def _defects(solver: Solver, first: int, stop: int) -> None:
    """The rates less the polynomial's slope, at some nodes."""
    model, run, memory, stages = solver.model[0], solver.run[0], solver.memory, solver.stages
    for node in range(first, stop):
        for i in range(model.moving):
            rise = slope = 0.0
            for j in range(_COUNT):
                rise, slope = rise + _VALUES[node, j] * stages[j, i], slope + _SLOPES[node, j] * stages[j, i]
            memory[i], stages[_COUNT + node, i] = solver.path[0, i] + rise, -slope / run.length
        memory[model.time] = run.time + _NODES[node] * run.length
        evaluate_rates(solver)
        for i in range(model.moving):
            stages[_COUNT + node, i] += memory[model.rates + i]


@helper(inline=True)
def _correct(solver: Solver) -> float:
    """One step of Newton's method on the rises. Returns its size in tolerances."""
    stages, unknowns, size, change = solver.stages, solver.unknowns, solver.model[0].moving, 0.0
    for k in range(len(_EIGENVALUES)):
        for i in range(size):
            unknowns[i] = 0j
            for j in range(_COUNT):
                unknowns[i] += _INTO[k, j] * stages[_COUNT + j, i]
        solve(solver.factors[k], solver.patterns[k], size, unknowns)
        for i in range(size):
            # Pivoting leaves rounding noise in a state that rests at 0, which may be an unstable rest.
            if solver.path[0, i] == 0 and stages[_COUNT, i] == 0 and stages[2 * _COUNT - 1, i] == 0:
                continue
            for j in range(_COUNT):
                stages[j, i] += (_BACK[j, k] * unknowns[i]).real
            change = most(change, (abs(unknowns[i].real) + abs(unknowns[i].imag)) * solver.vectors[WEIGHT, i])
    return change
