"""The points that a run passes, with what led to each, so that its derivative can be taken along them."""

from reach.kernels import helper
from reach.simulation.adaptive.crossings import move_to
from reach.simulation.adaptive.layout import HEADER, ON_THE_WAY, SLIDES, Job, Solver


@helper
def mark(solver: Solver, job: Job, kind: int) -> None:
    """Add the point in memory. Those that do not fit are only counted."""
    model, run, memory = solver.model[0], solver.run[0], solver.memory
    if run.marks < job.trail.shape[1]:
        row = job.trail[run.number, run.marks]
        row[0], row[1], row[2] = kind, -1, 0.0
        for i in range(model.disturbances):
            row[HEADER + i] = memory[i]
        first = HEADER + model.disturbances
        for i in range(model.surfaces):
            surface = solver.surfaces[i]
            if surface.heading * surface.side < 0:
                row[1], row[2] = i, surface.arrival
            row[first + i] = SLIDES if surface.sliding else memory[model.sides + i]
            row[first + model.surfaces + i] = memory[model.integers + i]
    run.marks, run.marked = run.marks + 1, memory[model.time]


@helper
def mark_the_way(solver: Solver, job: Job, until: float, effort: float) -> None:
    """Add points within the step, at most `job.stride` RK4 steps apart. The whole step takes `effort`."""
    run = solver.run[0]
    while effort * (until - run.marked) > job.stride * run.length and run.marks < job.trail.shape[1]:
        time = max(run.marked + job.stride * run.length / effort, run.time)
        move_to(solver, (time - run.time) / run.length)
        mark(solver, job, ON_THE_WAY)
