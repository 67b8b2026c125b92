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
NOISE = 2.0**-49  # the share of a value that may be rounding error
_PROBES, _PROBE_LENGTH = 12, 1e-5  # Euler steps that look ahead, and the share of a step that each takes
_CALM = 3  # crossings in quick succession, beyond which a tiny slope is that of jumps that accumulate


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
        solver.run[0].stalls += surface.heading != 0 and surface.has_turned and surface.slack > 0
        surface.peels = surface.side == 0 and surface.heading != 0
        if surface.heading != 0 or surface.sliding:
            surface.offset = memory[model.margins + i]
            surface.has_slid, surface.slack = surface.sliding, 0.0


@helper(inline=True)
def keep_touching(solver: Solver) -> None:
    """After a jump: a run stays on a surface if only its rounding error has changed, as by v = -v at 0.

    It is also on a surface that the jump has moved there, whose margin is then that same error, and on one
    onto which the jump has put it to rounding, as x = sin(a) and y = cos(a) do with a circle.
    """
    model, memory = solver.model[0], solver.memory
    for i in range(model.surfaces):
        solver.surfaces[i].unmoved = memory[model.margins + i]
    if model.surfaces:
        enclose_margins(solver, NOISE, 0.0)
    execute(solver.code, memory, model.margins_first, model.margins_stop)
    for i in range(model.surfaces):
        surface, margin = solver.surfaces[i], memory[model.margins + i]
        if surface.touched and abs(margin) <= _GAIN * abs(surface.offset):
            surface.offset = margin
            for j in range(model.surfaces):
                if abs(memory[model.margins + j]) == abs(margin):
                    solver.surfaces[j].offset = memory[model.margins + j]
        elif margin != surface.unmoved and abs(margin) <= radius_of(solver, model.margins + i) < INFINITY:
            surface.offset = margin


@helper
def enclose_margins(solver: Solver, share: float, floor: float) -> None:
    """Bound them, if the moving states err by a share of their sizes, and the time by rounding."""
    model, memory, bounds = solver.model[0], solver.memory, solver.bounds
    for i in range(len(memory)):
        error = share * (abs(memory[i]) + floor * solver.vectors[REFERENCE, i]) if i < model.moving else 0.0
        error = NOISE * abs(memory[i]) if i == model.time else error
        bounds[i, 0], bounds[i, 1] = memory[i] - error, memory[i] + error
    enclose(solver.code, bounds, model.margins_first, model.margins_stop)


@helper(inline=True)
def radius_of(solver: Solver, slot: int) -> float:
    return (solver.bounds[slot, 1] - solver.bounds[slot, 0]) / 2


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
                surface.peels = not surface.sliding and (surface.peels or _is_level(solver, i))
                if surface.peels:
                    memory[model.sides + i] = 0.0
                    ahead = _slope_ahead(solver, i)
                    surface.side = np.sign(ahead) if abs(ahead) > 0 else surface.side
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
def _is_level(solver: Solver, i: int) -> bool:
    """Whether the slope in memory tells nothing: it is 0, or what a jump has left of it is rounding error."""
    model, surface = solver.model[0], solver.surfaces[i]
    slope = solver.memory[model.slopes + i]
    if surface.side == 0 or surface.switches or slope == surface.arrival or solver.run[0].burst >= _CALM:
        return surface.side == 0
    enclose_margins(solver, NOISE, 0.0)
    enclose(solver.code, solver.bounds, model.field_first, model.field_stop)
    enclose(solver.code, solver.bounds, model.slopes_first, model.slopes_stop)
    return abs(slope) <= radius_of(solver, model.slopes + i) < INFINITY


@helper
def _slope_ahead(solver: Solver, i: int) -> float:
    """A margin's slope a moment later. Each Euler step brings in one more derivative.

    The margin itself would not do: it leaves 0 so slowly that rounding decides its first sign.
    """
    model, memory, kept = solver.model[0], solver.memory, solver.saved[2]
    length = _PROBE_LENGTH * solver.run[0].step
    for j in range(model.time + 1):
        kept[j] = memory[j]
    for _ in range(_PROBES):
        slopes(solver)
        memory[model.time] += length
        for j in range(model.moving):
            memory[j] += length * memory[model.rates + j]
    for j in range(model.time + 1):
        memory[j] = kept[j]
    return memory[model.slopes + i]


@helper(inline=True)
def depart(solver: Solver) -> None:
    """After all jumps: hold the sides for the steps to come, and allow for errors near the surfaces.

    One that the run has passed gets the error of the steps, and one from which it turns that of rounding.
    """
    model, run, memory = solver.model[0], solver.run[0], solver.memory
    read_sides(solver, True)
    slopes(solver)
    run.has_slid |= run.sliding > 0
    for passing in range(2):
        enclose_margins(solver, _SLACK * run.tolerance if passing else NOISE, FLOOR * passing)
        for i in range(model.surfaces):
            surface, error = solver.surfaces[i], radius_of(solver, model.margins + i)
            passes = surface.has_slid or (
                surface.side != 0 and (surface.peels or surface.side == surface.heading)
            )
            if surface.touched and passes == (passing == 1):
                surface.slack = error if error < INFINITY and (passes or surface.side != 0) else 0.0
                surface.has_turned = not passes
    for i in range(model.surfaces):
        surface = solver.surfaces[i]
        if surface.side * memory[model.margins + i] > 0:
            surface.offset = 0.0
        surface.heading, surface.has_slid, surface.peels = 0.0, False, False
