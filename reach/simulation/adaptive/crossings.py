"""The first surface that a step's path crosses, however briefly.

Intervals bound each margin and its slope over a part of the path. The part is halved until every margin is
monotone on it or keeps its sign, and bisection then locates a crossing to rounding.
"""

import numpy as np

from reach.kernels import helper
from reach.simulation.adaptive.field import careful_rates
from reach.simulation.adaptive.instructions import enclose, execute
from reach.simulation.adaptive.layout import DEGREE, NEXT, Solver
from reach.simulation.adaptive.sides import NOISE, enclose_margins, radius_of

NONE = 2.0  # no share of a step is this large
_NARROWEST = 2.0**-44
_PATIENCE = 500  # parts of one step, after which a margin that is all rounding noise is only sampled
_SAMPLES = 32
_SLIDING_SAMPLES = 4


@helper(inline=True)
def move_to(solver: Solver, share: float) -> None:
    """Put the point at this share of the step into memory."""
    model, run, memory, path = solver.model[0], solver.run[0], solver.memory, solver.path
    memory[model.time] = run.until if share == 1 else run.time + share * run.length
    for i in range(np.uint64(model.moving)):
        value = path[DEGREE, i]
        for power in range(DEGREE - 1, -1, -1):
            value = value * share + path[power, i]
        memory[i] = solver.vectors[NEXT, i] if share == 1 else value if share > 0 else path[0, i]


@helper
def first_crossing(solver: Solver) -> float:
    """The share of the step at which it happens, or NONE. The surfaces that are crossed get their heading."""
    model, memory = solver.model[0], solver.memory
    widest = 1 / _SLIDING_SAMPLES if solver.run[0].sliding else 1.0
    left, width, parts = 0.0, widest, 0
    while left < 1:
        right, parts = min(left + width, 1.0), parts + 1
        crossed = _has_crossed(solver, right)
        if width > (_NARROWEST if parts < _PATIENCE else 1 / _SAMPLES) and not _is_plain(solver, left, right):
            width /= 2
        elif crossed:
            return _located(solver, left, right)
        else:
            left, width = right, min(2 * width, widest)
            for i in range(model.surfaces):
                surface, margin = solver.surfaces[i], memory[model.margins + i]
                if surface.side * (margin - surface.offset) > surface.slack and surface.side * margin > 0:
                    surface.offset = surface.slack = 0.0
    return NONE


@helper(inline=True)
def lifts_off(solver: Solver) -> bool:
    """Whether the step ends away from a surface on which the run lay, by more than rounding.

    That takes a kink, about which the whole path wavers. So only shorter steps can locate it.
    """
    lies = lifts = False
    for i in range(solver.model[0].surfaces):
        lies |= solver.surfaces[i].side == 0 and not solver.surfaces[i].sliding
    if lies and _has_crossed(solver, 1.0):
        model = solver.model[0]
        enclose_margins(solver, 4 * NOISE, 0.0)
        for i in range(model.surfaces):
            surface = solver.surfaces[i]
            gap = abs(solver.memory[model.margins + i] - surface.offset)
            lifts |= surface.side == 0 and surface.heading != 0 and gap > radius_of(solver, model.margins + i)
    return lifts


@helper
def _has_crossed(solver: Solver, share: float) -> bool:
    """Whether the run is on a new side there, or has stopped sliding. It leaves the margins in memory."""
    model, run, memory = solver.model[0], solver.run[0], solver.memory
    move_to(solver, share)
    crossed = False
    if run.sliding:
        careful_rates(solver)
        crossed = run.leaves
    execute(solver.code, memory, model.margins_first, model.margins_stop)
    for i in range(model.surfaces):
        surface = solver.surfaces[i]
        gap = memory[model.margins + i] - surface.offset
        over = surface.side * gap < -surface.slack or (surface.side == 0 and abs(gap) > 0 and share == 1)
        surface.heading = np.sign(gap) if over and not surface.sliding else 0.0
        crossed |= surface.heading != 0 or (gap != gap) != (surface.side != surface.side)
    return crossed


@helper(inline=True)
def _is_plain(solver: Solver, left: float, right: float) -> bool:
    """Whether the margins at the right end tell all that happens between the two."""
    model, bounds = solver.model[0], solver.bounds
    _enclose_path(solver, left, right)
    enclose(solver.code, bounds, model.margins_first, model.slopes_stop)
    duration = (right - left) * solver.run[0].length
    for i in range(model.surfaces):
        surface = solver.surfaces[i]
        lo, hi = bounds[model.slopes + i, 0], bounds[model.slopes + i, 1]
        if abs(surface.side) == 1 and not (lo >= 0 or hi <= 0):
            nearest = bounds[model.margins + i, 0 if surface.side > 0 else 1]
            by_slope = solver.memory[model.margins + i] - duration * (hi if surface.side > 0 else lo)
            edge = surface.side * surface.offset - surface.slack
            if not (surface.side * nearest >= edge or surface.side * by_slope >= edge):
                return False
    return True


@helper(inline=True)
def _enclose_path(solver: Solver, left: float, right: float) -> None:
    """Bound the time, states and rates, by the path's Taylor series about the middle."""
    model, run, bounds, series = solver.model[0], solver.run[0], solver.bounds, solver.stages
    middle, radius = (left + right) / 2, (right - left) / 2
    bounds[model.time, 0], bounds[model.time, 1] = run.time + left * run.length, run.time + right * run.length
    for i in range(model.moving):
        for power in range(DEGREE + 1):
            series[1 + power, i] = solver.path[power, i]
        for low in range(DEGREE):
            for power in range(DEGREE - 1, low - 1, -1):
                series[1 + power, i] += middle * series[2 + power, i]
        spread = bend = 0.0
        for power in range(DEGREE, 1, -1):
            size = abs(series[1 + power, i])
            spread, bend = (spread + size) * radius, (bend + power * size) * radius
        value, slope = series[1, i], series[2, i]
        spread = (spread + abs(slope)) * radius
        bounds[i, 0], bounds[i, 1] = value - spread, value + spread
        bounds[model.rates + i, 0] = (slope - bend) / run.length
        bounds[model.rates + i, 1] = (slope + bend) / run.length


@helper(inline=True)
def _located(solver: Solver, before: float, after: float) -> float:
    """The first share past the crossing, or the one before it if that lies exactly on the surface."""
    model = solver.model[0]
    for _ in range(64):
        middle = (before + after) / 2
        if not before < middle < after:
            break
        if _has_crossed(solver, middle):
            after = middle
        else:
            before = middle
    _has_crossed(solver, before)
    for i in range(model.surfaces):
        surface = solver.surfaces[i]
        surface.touched = surface.side != 0 and solver.memory[model.margins + i] == surface.offset
    _has_crossed(solver, after)
    for i in range(model.surfaces):
        if before > 0 and solver.surfaces[i].touched and solver.surfaces[i].heading != 0:
            return before
    return after
