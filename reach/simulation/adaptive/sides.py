"""On which side of each surface a run is at an instant, and to which it goes from there."""

import numpy as np

from reach.arithmetic.rounding import INFINITY, NAN
from reach.kernels import helper
from reach.simulation.adaptive.field import careful_rates
from reach.simulation.adaptive.instructions import enclose, execute
from reach.simulation.adaptive.layout import FLOOR, REFERENCE, Solver

_ROUNDS = 8  # in which the surfaces that a run touches at once settle on their sides
_SLACK = 10  # tolerances
_GAIN = 100  # the most by which a reset is taken to multiply the rounding error of a crossing


@helper
def read_sides(solver: Solver, leaving: bool) -> None:
    """Put the sides into memory. A touched surface has 0 or, if `leaving`, the side that the run goes to."""
    model, memory = solver.model[0], solver.memory
    for _ in range(2 * model.surfaces):  # a margin may read other sides
        execute(solver.code, memory, model.margins_first, model.margins_stop)
        changed = False
        for i in range(model.surfaces):
            surface, margin = solver.surfaces[i], memory[model.margins + i]
            if surface.of_floor and 0.5 < abs(margin) < INFINITY:
                memory[model.integers + i] += np.floor(margin + 0.5)
                changed = True
            surface.offset = surface.offset if margin != 0 else 0.0
            gap = margin - surface.offset
            surface.touched = gap == 0
            if surface.touched:
                side = surface.side if leaving else 0.0
            else:
                side = surface.side if abs(gap) <= surface.slack else np.sign(gap)
                surface.side, surface.sliding = side, False
            old, memory[model.sides + i] = memory[model.sides + i], side
            changed |= old != side and (old == old or side == side)
        if not changed:
            return


@helper
def slopes(solver: Solver) -> None:
    """Compute the rates, and each margin's slope along them."""
    model, run = solver.model[0], solver.run[0]
    run.sliding = 0
    for i in range(model.surfaces):
        if solver.surfaces[i].sliding and run.sliding < len(solver.sliding):
            solver.sliding[run.sliding] = i
            run.sliding += 1
    careful_rates(solver)
    execute(solver.code, solver.memory, model.slopes_first, model.slopes_stop)


@helper(inline=True)
def arrive(solver: Solver) -> None:
    """Before anything jumps: the run is on the surfaces that it has crossed, or slid along."""
    model, memory = solver.model[0], solver.memory
    slopes(solver)
    execute(solver.code, memory, model.margins_first, model.margins_stop)
    for i in range(model.surfaces):
        surface = solver.surfaces[i]
        surface.arrival = memory[model.slopes + i] if surface.heading != 0 else NAN
        if surface.heading != 0 or surface.sliding:
            surface.offset = memory[model.margins + i]
            surface.has_slid, surface.slack = surface.sliding, 0.0


@helper(inline=True)
def keep_touching(solver: Solver) -> None:
    """After a jump: a run stays on a surface if only its rounding error has changed, as by v = -v at 0.

    It is also on a surface that the jump has moved there, whose margin is then that same error.
    """
    model, memory = solver.model[0], solver.memory
    execute(solver.code, memory, model.margins_first, model.margins_stop)
    for i in range(model.surfaces):
        surface, margin = solver.surfaces[i], memory[model.margins + i]
        if surface.touched and abs(margin) <= _GAIN * abs(surface.offset):
            surface.offset = margin
            for j in range(model.surfaces):
                if abs(memory[model.margins + j]) == abs(margin):
                    solver.surfaces[j].offset = memory[model.margins + j]


@helper(inline=True)
def choose_sides(solver: Solver) -> None:
    """Decide where the run goes from each surface that it touches, and put those sides into memory."""
    model, memory = solver.model[0], solver.memory
    for _ in range(_ROUNDS):
        changed = False
        for i in range(model.surfaces):
            surface = solver.surfaces[i]
            if surface.touched:
                before, slid = memory[model.sides + i], surface.sliding
                surface.sliding, below, plain, above = False, 0.0, 0.0, 0.0
                for side in range(-1, 2):
                    memory[model.sides + i] = side
                    if surface.switches or side < 0:
                        slopes(solver)
                    below, plain, above = plain, above, memory[model.slopes + i]
                surface.sliding = above <= 0 <= below and above < below
                surface.side = 0.0 if surface.sliding else _direction(below, plain, above, surface)
                memory[model.sides + i] = surface.side
                changed |= surface.side != before or surface.sliding != slid
        if not changed:
            break
    read_sides(solver, True)


@helper(inline=True)
def _direction(below: float, plain: float, above: float, surface: np.record) -> float:
    """From the margin's slope on either side and on the surface, where the run does not slide."""
    if below == above == surface.arrival:
        return surface.heading  # nothing has changed its course, and the path knows better than one slope
    if (below > 0 and above > 0) or (below < 0 and above < 0):
        return np.sign(above)
    # Where both branches lead away, a run may take either. It follows the switch's plain value.
    return np.sign(plain) if abs(plain) > 0 else 0.0


@helper(inline=True)
def depart(solver: Solver) -> None:
    """After all jumps: hold the sides for the steps to come, and allow for the error just past a surface."""
    model, run, memory, bounds = solver.model[0], solver.run[0], solver.memory, solver.bounds
    read_sides(solver, True)
    slopes(solver)
    run.has_slid |= run.sliding > 0
    for i in range(len(memory)):
        error = 0.0
        if i < model.moving:
            error = _SLACK * run.tolerance * (abs(memory[i]) + FLOOR * solver.vectors[REFERENCE, i])
        bounds[i, 0], bounds[i, 1] = memory[i] - error, memory[i] + error
    enclose(solver.code, bounds, model.margins_first, model.margins_stop)
    for i in range(model.surfaces):
        surface, margin = solver.surfaces[i], memory[model.margins + i]
        if surface.touched:
            error = (bounds[model.margins + i, 1] - bounds[model.margins + i, 0]) / 2
            passes = surface.has_slid or surface.side == surface.heading != 0
            surface.slack = error if passes and error < INFINITY else 0.0
        if surface.side * margin > 0:
            surface.offset = 0.0
        surface.heading, surface.has_slid = 0.0, False
