"""Why a run ended early, in words."""

from collections.abc import Iterable

import numpy as np

from reach.expression import Expr, floats, walk
from reach.simulation.adaptive import layout
from reach.simulation.adaptive.layout import Job, Solver
from reach.simulation.adaptive.lowering import Program


def diagnosis(program: Program, solver: Solver, job: Job) -> str | None:
    """For a job of one run. None if it was only paused."""
    point = dict(zip(program.variables, solver.memory, strict=False))
    match job.outcomes["status"][0]:
        case layout.PAUSED:
            return None
        case layout.TOO_LONG:
            return f"It needs over {job.most_steps:,} steps. Shorten the horizon"
        case layout.ACCUMULATES:
            return "Its jumps accumulate there. Add a mode in which it rests, or a gap between the thresholds"
        case layout.CHATTERS:
            return "Its switches accumulate there. Smooth a switch, or add a gap between the thresholds"
        case layout.BAD_VALUE:
            key = next(key for key in program.states if not np.isfinite(point[key]))
            return f"'{key}' is given the value {point[key]}. Check its start and its events"
        case layout.BAD_CONDITION:
            margins = [m for jump in program.transitions if jump.condition for m in jump.condition.margins()]
            return _undefined(_culprit(margins, point) or "The condition of an event")
    return _why_stuck(program, solver, job.scales[0])


def _why_stuck(program: Program, solver: Solver, scale: np.ndarray) -> str:
    state, run = solver.path[0], solver.run[0]
    rates = [program.equations.dynamics[key] for key in program.moving]
    with np.errstate(all="ignore"):
        growth = np.abs(state) / scale
        fastest = int(np.argmax(np.abs(solver.vectors[layout.RATES]) / solver.vectors[layout.REFERENCE]))
    if growth.max() > 1e8 and abs(state[growth.argmax()]) > 1e6:
        return f"'{program.moving[growth.argmax()]}' grows without bound. Check the signs in its equation"
    fault = dict(zip(program.variables, solver.saved[0], strict=True))
    if run["fault_time"] >= run["time"] and (culprit := _culprit(rates, fault)):
        return _undefined(culprit)
    return (
        f"The rate of '{program.moving[fastest]}', {_short(rates[fastest])}, changes too fast to follow. "
        "Look for a division by zero"
    )


def _culprit(roots: Iterable[Expr], point: dict) -> Expr | None:
    """The smallest expression that makes a root undefined or infinite, if one is."""
    found, below = None, list(roots)
    order = walk(below)
    value = dict(zip(order, floats.values(order, point), strict=True))
    while broken := [node for node in below if not np.isfinite(value[node])]:
        found = broken[0]
        below = list(found.args)
        if found.op == "where" and np.isfinite(value[below[0]]):
            below = [below[1 if value[below[0]] >= 0 else 2]]
    return found


def _undefined(part: object) -> str:
    return f"{_short(part)} is undefined or infinite there. Keep its operands in its domain"


def _short(part: object) -> str:
    text = str(part)
    return text if len(text) <= 120 else text[:117] + "..."
