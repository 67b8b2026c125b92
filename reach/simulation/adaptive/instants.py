"""All that happens at one instant, by the rules of `Transition`."""

from reach.arithmetic.rounding import INFINITY
from reach.kernels import helper
from reach.simulation.adaptive.instructions import execute
from reach.simulation.adaptive.layout import (
    ACCUMULATES,
    BAD_CONDITION,
    BAD_VALUE,
    FALSE,
    FINE,
    ON_EDGE,
    TRUE,
    Job,
    Solver,
)
from reach.simulation.adaptive.sides import choose_sides, keep_touching, read_sides
from reach.simulation.adaptive.trail import mark

LONGEST_CASCADE = 100_000


@helper
def resolve_instant(solver: Solver, job: Job) -> int:
    """Switch the inputs, and fire events until none is due. Memory keeps the sides of the instant."""
    model, run, memory, transitions = solver.model[0], solver.run[0], solver.memory, solver.transitions
    switched = False
    while run.piece < len(job.pieces) and job.pieces[run.piece] <= run.time:
        for i in range(job.levels.shape[2]):
            memory[model.disturbances + i] = job.levels[run.number, run.piece, i]
        run.piece, switched = run.piece + 1, True
    while run.stop < len(job.stops) and job.stops[run.stop] <= run.time:
        jump = transitions[job.stopping[run.stop]]
        if job.stopping[run.stop] >= model.events:
            execute(solver.code, memory, jump.values_first, jump.reset_stop)
            mark(solver, job, job.stopping[run.stop])
            switched = True
        jump.due, jump.holds = True, False
        run.stop += 1
    for i in range(model.events if switched else 0):
        transitions[i].truth = max(transitions[i].truth, ON_EDGE)  # the flow alone leads no further
    for _ in range(LONGEST_CASCADE):
        for i in range(model.states):
            if not abs(memory[i]) < INFINITY:
                return BAD_VALUE
        chosen = _next_event(solver)
        if chosen < 0:
            for i in range(model.events):
                jump = transitions[i]
                jump.holds, jump.truth = jump.holds_after, FALSE
            return FINE if chosen == -1 else BAD_CONDITION
        _fire(solver, job, chosen)
        mark(solver, job, chosen)
        keep_touching(solver)
    return ACCUMULATES


@helper(inline=True)
def _next_event(solver: Solver) -> int:
    """The event that fires next, or -1, or -2 if a condition is undefined.

    A condition holds if it does at this instant, or for a while just after it.
    """
    model, memory = solver.model[0], solver.memory
    if model.surfaces:
        read_sides(solver, False)
        choose_sides(solver)
    execute(solver.code, memory, model.conditions_first, model.conditions_stop)
    for i in range(model.events):
        solver.transitions[i].holds_after = memory[model.conditions + i] > 0
    if model.surfaces:
        read_sides(solver, False)
        execute(solver.code, memory, model.conditions_first, model.conditions_stop)
    chosen = -1
    for i in range(model.events):
        jump = solver.transitions[i]
        value = memory[model.conditions + i]
        truth = TRUE if value > 0 else ON_EDGE if value > -0.5 else FALSE
        holds = jump.holds_after or truth == TRUE
        if truth < jump.truth or (jump.due and not (holds or jump.persistent)):
            jump.holds = False  # by a jump or the start. Being false for just this instant is not enough
        jump.truth = truth
        if not holds and value == 0:
            return -2
        turns = holds and not jump.holds  # for a timed one, only when it has just become due
        if jump.guarded:
            jump.due = turns or (jump.due and (holds or jump.persistent))
        if turns and jump.values_from_trigger:
            execute(solver.code, memory, jump.values_first, jump.values_stop)
        jump.holds |= holds
        if jump.due and (chosen < 0 or memory[model.priorities + i] > memory[model.priorities + chosen]):
            chosen = i
    return chosen


@helper(inline=True)
def _fire(solver: Solver, job: Job, chosen: int) -> None:
    run, memory, code, jump = solver.run[0], solver.memory, solver.code, solver.transitions[chosen]
    jump.due = False
    if not jump.values_from_trigger:
        execute(code, memory, jump.values_first, jump.values_stop)
    count, changes = jump.reset_stop - jump.reset_first, False
    for i in range(jump.reset_first, jump.reset_stop):
        changes |= memory[code[i, 1]] != memory[code[i, 2]]
    execute(code, memory, jump.reset_first, jump.reset_stop)
    run.burst_jumps += jump.guarded
    if (jump.guarded or changes) and run.logged + 2 + count <= len(job.log):
        job.log[run.logged], job.log[run.logged + 1] = run.time, chosen
        for i in range(count):
            job.log[run.logged + 2 + i] = memory[code[jump.reset_first + i, 1]]
        run.logged += 2 + count
