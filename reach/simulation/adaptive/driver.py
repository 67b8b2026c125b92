"""The loop over runs, steps and instants."""

import numpy as np

from reach.arithmetic.rounding import INFINITY, NAN
from reach.kernels import helper, kernel
from reach.simulation.adaptive.crossings import NONE, first_crossing, lifts_off, move_to
from reach.simulation.adaptive.explicit import ORDER as EXPLICIT_ORDER
from reach.simulation.adaptive.explicit import collect, propose, take_stages
from reach.simulation.adaptive.field import careful_rates, clip_strays
from reach.simulation.adaptive.implicit import ORDER as IMPLICIT_ORDER
from reach.simulation.adaptive.implicit import implicit_step
from reach.simulation.adaptive.instants import resolve_instant
from reach.simulation.adaptive.instructions import execute
from reach.simulation.adaptive.layout import (
    ACCUMULATES,
    AFTER_CROSSING,
    BEFORE_CROSSING,
    CHATTERS,
    FINE,
    ON_THE_WAY,
    PAUSED,
    PEAK,
    RATES,
    REFERENCE,
    SAMPLE,
    STUCK,
    TOO_LONG,
    TRUE,
    Job,
    Lanes,
    Solver,
    in_lane,
)
from reach.simulation.adaptive.sides import arrive, depart
from reach.simulation.adaptive.trail import mark, mark_the_way

ROUNDING = 2.0**-50  # times that differ by this share of their size are one instant
_FEWEST_STEPS, _FEWEST_SLIDING_STEPS = 16, 200
_BURST, _BURST_SHARE = 1000, 1e-4  # crossings accumulate if this many fall in this share of the time so far
_STALLS = 16  # bounces that are lost in rounding, after which they have accumulated
_LIFTING, _LIFTED = 1e-11, 1e-4  # shares of the whole time: the steps in which a run lifts off, and after it
_PATIENCE = 15  # steps that stability holds back, before implicit ones are tried
_TRIAL = 12  # implicit steps, before they must pay
_RK4_STEPS = 2.5  # for the same error as one of our steps, at the tolerances of training
_CROSSING_STEPS = 3.0  # of those, that cost as much as locating a crossing


@kernel
def advance(solvers: Solver, lanes: Lanes, job: Job, budget: int) -> bool:
    """Go on for at most `budget` steps in each lane. True when all runs have ended."""
    for _ in range(budget):
        busy = explicit = dense = False
        for lane in range(lanes.count):
            run = solvers.run[lane]
            if run.begun or lanes.waiting[0] < lanes.waiting[1]:
                solver, busy = in_lane(solvers, lane), True
                status = _until_next_step(solver, lanes, lane, job)
                if status != PAUSED:
                    _end(solver, job, status)
                elif not run.implicit:
                    explicit, dense = True, dense or run.dense
        if explicit:
            take_stages(solvers, lanes, dense)
        elif not busy:
            return True
    return False


@helper(inline=True)
def _until_next_step(solver: Solver, lanes: Lanes, lane: int, job: Job) -> int:
    """Finish the step that was proposed, and propose the next. PAUSED means that the run goes on."""
    run, status = solver.run[0], PAUSED
    if run.proposed:
        if run.implicit:
            implicit_step(solver)
        else:
            collect(solver, lanes, lane)
        status = _conclude(solver, job)
    elif not run.begun:
        run.number = lanes.waiting[0]
        lanes.waiting[0] += 1
        _begin(solver, job)
    if status == PAUSED and run.at_instant:
        status = _pass_instant(solver, job)
        model, code = solver.model[0], solver.code
        for i in range(model.variables):
            lanes.memory[i * lanes.count + lane] = solver.memory[i]
        for i in range(model.once_first, model.once_stop if run.steps == 0 else 0):
            lanes.memory[code[i, 1] * lanes.count + lane] = solver.memory[code[i, 1]]
    if status == PAUSED:
        status = _choose_length(solver, job)
        propose(solver, lanes, lane)
    run.proposed = status == PAUSED
    return status


@helper(inline=True)
def _begin(solver: Solver, job: Job) -> None:
    model, run, memory = solver.model[0], solver.run[0], solver.memory
    run.time = run.burst_time = run.marked = memory[model.time] = job.pieces[0]
    run.tolerance, run.step, run.fault_time = job.tolerance, 1e-3 * (job.times[-1] - run.time), -INFINITY
    run.steps = run.sample = run.stop = run.piece = run.sliding = run.burst = run.burst_jumps = 0
    run.logged = run.limits = run.marks = run.stalls = run.strain = 0
    run.effort, run.patience = 0.0, _PATIENCE
    run.begun = run.at_instant = True
    run.implicit = run.has_slid = run.crossed = False
    for i in range(job.given.shape[1]):
        memory[model.given + i] = job.given[run.number, i]
    execute(solver.code, memory, model.once_first, model.once_stop)
    execute(solver.code, memory, model.start_first, model.start_stop)
    least = 1.0
    for i in range(model.moving):
        least = min(least, abs(memory[i])) if abs(memory[i]) > 1e-30 else least
    for i in range(model.moving):
        scale = job.scales[run.number, i]
        if scale < 0:  # unknown, so it goes by the start, or is this share of the least one
            scale = abs(memory[i]) if memory[i] != 0 else -scale * least
        job.scales[run.number, i] = solver.vectors[REFERENCE, i] = max(scale, 1e-200)
        solver.vectors[PEAK, i] = 0.0
    for i in range(model.surfaces):
        surface = solver.surfaces[i]
        surface.offset = surface.slack = surface.heading = surface.side = memory[model.integers + i] = 0.0
        surface.arrival, surface.sliding, surface.has_slid, surface.peels = NAN, False, False, False
    for i in range(model.events):
        jump = solver.transitions[i]
        jump.holds, jump.truth, jump.due = jump.already_true, TRUE, False


@helper(inline=True)
def _end(solver: Solver, job: Job, status: int) -> None:
    run, outcome = solver.run[0], job.outcomes[solver.run[0].number]
    outcome.status, outcome.time, outcome.steps = status, run.time, run.steps
    outcome.logged, outcome.limits, outcome.marks = run.logged, run.limits, run.marks
    outcome.has_slid = run.has_slid
    for i in range(solver.model[0].moving):
        job.peaks[run.number, i] = solver.vectors[PEAK, i]
    run.begun = False


@helper
def _pass_instant(solver: Solver, job: Job) -> int:
    """Make the jumps of this instant and prepare the next step."""
    model, run, memory = solver.model[0], solver.run[0], solver.memory
    _record_limit(solver, job)
    if run.steps:
        mark(solver, job, BEFORE_CROSSING if run.crossed else ON_THE_WAY)
    status = resolve_instant(solver, job)
    if status != FINE:
        return status
    _take_state(solver)
    _record(solver, job, run.time, 0.0)
    if run.sample == len(job.times):
        return FINE
    if model.surfaces:
        depart(solver)
        _record_limit(solver, job)
        if run.crossed:
            mark(solver, job, AFTER_CROSSING)
    else:
        careful_rates(solver)
    for i in range(model.moving):
        solver.vectors[RATES, i] = memory[model.rates + i]
        if not abs(memory[model.rates + i]) < INFINITY:
            return STUCK
        # A tiny state that a jump sets moving must not ask for steps below the rounding of time.
        moved = 1e-9 * abs(run.time * memory[model.rates + i])
        solver.vectors[REFERENCE, i] = max(solver.vectors[REFERENCE, i], moved)
    run.goal = min(job.times[-1], job.stops[run.stop] if run.stop < len(job.stops) else INFINITY)
    while run.piece < len(job.pieces):
        for i in range(job.levels.shape[2]):
            if job.levels[run.number, run.piece, i] != memory[model.disturbances + i]:
                run.goal = min(run.goal, job.pieces[run.piece])
        if run.goal <= job.pieces[run.piece]:
            break
        run.piece += 1
    run.at_instant, run.has_jacobian, run.previous = False, False, 0.0
    return PAUSED


@helper(inline=True)
def _choose_length(solver: Solver, job: Job) -> int:
    model, run = solver.model[0], solver.run[0]
    span = job.times[-1] - job.pieces[0]
    run.step = min(run.step, span / (_FEWEST_SLIDING_STEPS if run.sliding else _FEWEST_STEPS))
    run.step = min(run.step, job.longest) if model.forced else run.step
    run.until = run.goal if run.time + 1.05 * run.step >= run.goal else run.time + run.step
    run.length, run.steps = run.until - run.time, run.steps + 1
    if run.steps > job.most_steps:
        return TOO_LONG
    if run.until < run.goal and run.length <= ROUNDING * abs(run.time) + 1e-280:
        return STUCK
    run.dense = model.surfaces > 0 or job.trail.shape[1] > 0 or job.times[run.sample] < run.until
    return PAUSED


@helper(inline=True)
def _conclude(solver: Solver, job: Job) -> int:
    """Reject the step, or take it as far as its first crossing."""
    model, run, memory = solver.model[0], solver.run[0], solver.memory
    span = job.times[-1] - job.pieces[0]
    ratio = run.error ** (1 / (IMPLICIT_ORDER if run.implicit else EXPLICIT_ORDER))
    if not run.error <= 1:
        run.step = run.length * (max(0.85 / ratio, 0.2) if ratio < INFINITY else 0.3)
        return PAUSED
    growth = 0.85 / max(ratio, 0.1)
    if not (run.implicit and run.has_jacobian and 0.92 < growth < 1.4):  # which would not repay new factors
        run.step = max(run.length * growth, run.step if run.until == run.goal else 0.0)
    if lifts_off(solver):
        if run.length > _LIFTING * span + 8 * ROUNDING * abs(run.time):
            run.step = run.length / 3
            return PAUSED
        run.step = _LIFTED * span

    share = first_crossing(solver) if model.surfaces else NONE
    crossed, now = share != NONE, run.time + share * run.length
    if not crossed or (run.until == run.goal and run.until - now <= ROUNDING * abs(now)):
        share, now = 1.0, run.until
    run.at_instant, run.crossed = crossed or now == run.goal, crossed
    effort = max(_RK4_STEPS * ratio, run.stiffness / 1.5)
    if run.dense:
        # A sample at the step's end comes after its jumps, also at 0, where a preparation ends.
        _record(solver, job, now - max(ROUNDING * abs(now), 5e-324), effort)
    if job.trail.shape[1]:
        mark_the_way(solver, job, now, effort)
    move_to(solver, share)
    _take_state(solver)
    run.time, run.effort = memory[model.time], run.effort + share * effort + _CROSSING_STEPS * crossed
    if not run.implicit:
        for i in range(model.moving):
            solver.vectors[RATES, i] = solver.stages[0, i]
    _choose_method(solver, job)
    if run.at_instant and model.surfaces:
        arrive(solver)
    if crossed:
        if run.time - run.burst_time > _BURST_SHARE * (run.time - job.pieces[0]) + 1e-12 * span:
            run.burst_time, run.burst, run.burst_jumps = run.time, 0, 0
        run.burst += 1
        if run.burst > _BURST:
            return ACCUMULATES if run.burst_jumps > _BURST // 100 else CHATTERS
        if run.stalls > _STALLS:
            return ACCUMULATES
    return PAUSED


@helper(inline=True)
def _take_state(solver: Solver) -> None:
    vectors = solver.vectors
    for i in range(solver.model[0].moving):
        solver.path[0, i] = solver.memory[i]
        vectors[PEAK, i] = max(vectors[PEAK, i], abs(solver.memory[i]))
        vectors[REFERENCE, i] = max(vectors[REFERENCE, i], vectors[PEAK, i])


@helper(inline=True)
def _choose_method(solver: Solver, job: Job) -> None:
    """Try implicit steps when stability seems to hold explicit ones back, and keep them while they pay."""
    model, run = solver.model[0], solver.run[0]
    size, cost = model.moving, job.implicit_cost
    if not run.implicit:
        run.strain = run.strain + 1 if run.stiffness > 0.7 else max(run.strain - 1, 0)
        long_way = job.times[-1] - run.time > 50 * cost * run.length
        if run.strain > run.patience and long_way and len(solver.jacobian):
            run.implicit, run.has_jacobian, run.previous, run.strain = True, False, 0.0, 0
            run.explicit_stiffness, run.patience = min(max(run.stiffness, 2.0), 6.0), 2 * run.patience
        return
    pays = run.stiffness / (cost * run.explicit_stiffness)
    run.strain = run.strain + 1 if pays < 1 else 0
    run.patience = _PATIENCE if pays > 5 else run.patience
    if run.strain > _TRIAL:
        run.implicit, run.strain, run.step = False, 0, min(run.step, run.explicit_stiffness / run.fastest)
        careful_rates(solver)
        for i in range(size):
            solver.vectors[RATES, i] = solver.memory[model.rates + i]


@helper
def _record_limit(solver: Solver, job: Job) -> None:
    """The outputs on the side of a crossing that is in memory."""
    model, run, memory = solver.model[0], solver.run[0], solver.memory
    if run.crossed and run.limits < job.limits.shape[1]:
        execute(solver.code, memory, model.outputs_first, model.outputs_stop)
        for i in range(job.limits.shape[2]):
            job.limits[run.number, run.limits, i] = memory[model.outputs + i - 1] if i else run.time
        run.limits += 1


@helper
def _record(solver: Solver, job: Job, until: float, effort: float) -> None:
    """The outputs at the samples up to a time within the step."""
    model, run, memory, outputs = solver.model[0], solver.run[0], solver.memory, job.outputs
    while run.sample < len(job.times) and job.times[run.sample] <= until:
        time = job.times[run.sample]
        if job.trail.shape[1]:
            mark_the_way(solver, job, time, effort)
        share = (time - run.time) / run.length if time > run.time else 0.0
        move_to(solver, share)
        memory[model.time] = max(time, run.time)
        for _ in range(2):
            execute(solver.code, memory, model.outputs_first, model.outputs_stop)
            total = 0.0
            for i in range(np.uint64(outputs.shape[1])):
                value = memory[np.uint64(model.outputs) + i]
                outputs[run.number, i, run.sample], total = value, total + value
            if total == total:
                break
            clip_strays(solver)
        job.efforts[run.number, run.sample] = run.effort + share * effort
        run.sample += 1
        if job.trail.shape[1]:
            mark(solver, job, SAMPLE)
