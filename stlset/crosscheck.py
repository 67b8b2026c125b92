"""After a proof, compare what it states with a few simulated runs.

A simulation proves nothing and can be fooled: by a pulse between its steps, by rounding, or by a run that
magnifies every error. So it contradicts a proof only where `_is_reliable` finds no sign of these.
"""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np

from reach.deadline import Deadline
from reach.expression import TIME, Expr, name
from reach.model.ensemble import Ensemble, Run
from reach.model.events import FOREVER
from reach.model.system import Range, Steps, System
from reach.simulation import accurate
from reach.simulation.adaptive.simulator import Batch, Signals, Simulator
from stlset.claim import Claim
from stlset.core.leaves import Use, uses
from stlset.logic.formula import Always, Eventually, Past, Temporal
from stlset.logic.semantics import span
from stlset.outcome import Bounds, Outcome, Verdict
from stlset.stretches import finite, finite_whole
from stlset.traces.recorded.ranges import Ends, ranges
from stlset.traces.sliced import SlicedRun

COARSE, FINE = 500, 20_000  # slices of time: for every run, and for one that seems to disagree
FIRST_SECONDS, MORE_SECONDS = 5.0, 0.25  # for the first run, and for all others. Only a fault depends on them
GRACE = 0.7  # seconds for which a simulation may outlast the deadline, since a proof often ends right at it
ACCURACY = 1e-7  # that a simulation is taken to have, relative to each state's size
_MOST_VALUES = 4_000_000  # of a fine simulation


class Contradiction(ArithmeticError):
    """A proof and a reliable simulation disagree. That is a fault in the product, and no verdict."""


class _Grace(Deadline):
    """Ends after these seconds, or GRACE seconds after it finds that the user's deadline has passed."""

    def __init__(self, deadline: Deadline | None, seconds: float | None = None) -> None:
        super().__init__(seconds)
        self._users: Deadline = deadline or Deadline()
        self._extra = Deadline()
        self._is_over = False

    @property
    def passed(self) -> bool:
        if not self._is_over and self._users.passed:
            self._is_over, self._extra = True, Deadline(GRACE)
        return super().passed or self._extra.passed

    @property
    def cause(self) -> str:
        return self._users.cause


def cross_checked(claims: Sequence[Claim], outcome: Outcome, deadline: Deadline | None = None) -> Outcome:
    """The outcome, unless simulation objects. Raises Contradiction if a run lies outside the bounds.

    A proof says nothing of the states that it left out, so it counts only if they can be simulated.
    """
    if outcome.verdict not in (Verdict.PROVED, Verdict.REFUTED):
        return outcome
    claims, grace = [claim for claim in claims if claim.requirements], _Grace(deadline)
    # An endless claim is simulated for a stretch. Where it only asks for more, that stretch cannot do worse.
    endless = [claim for claim in claims if claim.is_endless]
    if outcome.verdict == Verdict.PROVED and outcome.left_out:
        failures = (_failure_of_whole(finite_whole(claim), grace) for claim in claims)
        if reason := next(filter(None, failures), None):
            if grace.passed:
                reason = f"{grace.cause} before the states that are left out were simulated. Allow more time."
            return replace(outcome, verdict=Verdict.UNKNOWN, reason=reason)
    if all(map(_only_asks_for_more, endless)) and not grace.passed:
        expectations = _expectations(list(map(finite, claims)), outcome)
        _compare(map(_from_below, expectations) if endless else expectations, grace)
    return outcome


def _only_asks_for_more(claim: Claim) -> bool:
    roots = (Use(formula, 1, Fraction(0), Fraction(0)) for formula in claim.formulas.values())
    every = [use for root in roots for use in uses(root, claim.horizon) if not isinstance(use.formula, Past)]
    operators = [use for use in every if isinstance(use.formula, Temporal)]
    endless = [use for use in operators if (span(use.formula) or (0, claim.horizon))[1] >= FOREVER]  # type: ignore[arg-type]
    return all(isinstance(use.formula, Always if use.sign > 0 else Eventually) for use in endless)


def _from_below(expected: _Expectation) -> _Expectation:
    return expected._replace(bounds={key: (lo, math.inf) for key, (lo, _) in expected.bounds.items()})


def cross_checked_infeasible(
    claims: Sequence[Claim],
    parameters: Mapping[str, Range],
    outcome: Outcome,
    deadline: Deadline | None = None,
) -> Outcome:
    """The same for `infeasible`. Simulation can object only where the parameters decide the whole run."""
    if outcome.verdict != Verdict.INFEASIBLE:
        return outcome
    claims = [claim.bind(parameters).reduced() for claim in claims if claim.requirements]
    if any(c.ensemble.system.disturbances or c.ensemble.ranges.keys() - parameters.keys() for c in claims):
        return outcome
    bounds, budget = (-math.inf, outcome.robustness[1]), _Grace(deadline, FIRST_SECONDS)
    for point in _points(parameters):
        expected = [_Expectation(c, Run(point), dict.fromkeys(c.requirements, bounds)) for c in claims]
        # The bound is on the least margin, so it is broken only if every margin is above it.
        if all(_breaches([each], [budget])[0].keys() == each.bounds.keys() for each in expected) and all(
            _confirmed(each, budget).keys() == each.bounds.keys() for each in expected
        ):
            raise Contradiction(
                f"The proof allows no parameters a margin above {bounds[1]:.6g}, but a simulation with "
                f"{_listed(point)} has one. Please report this."
            )
    return outcome


def _failure_of_whole(claim: Claim, deadline: Deadline) -> str | None:
    """Why a run of the whole model ends before the requirements do, if the states left out are to blame."""
    proved, times = claim.reduced().ensemble, [0.0, float(claim.last_read)]
    if proved.system.states == claim.ensemble.system.states:
        return None
    runs = _runs(claim.ensemble)
    if not _batch(Simulator(claim.ensemble, []), np.array(times), runs, deadline).status.any():
        return None
    for run in runs:
        try:
            accurate.simulate(claim.ensemble, times, run, {}, deadline=deadline)
        except accurate.SimulationError as whole:
            try:
                accurate.simulate(proved, times, run, {}, deadline=deadline)
            except accurate.SimulationError as part:
                # The proved states exist, so the simulator is at fault where it fails on them alone.
                if not deadline.passed and part.time - whole.time <= 1e-3 * abs(whole.time):
                    continue
            place = "" if claim.scenario is None else f" in the scenario {claim.scenario}"
            start = f", with {_listed(run.values)}" if run.values else ""
            return (
                "The requirements hold for the states that they depend on, but a simulation of the whole "
                f"model fails{place}{start}. {whole} Repair or remove the states that are left out."
            )
    return None


class _Expectation(NamedTuple):
    """The bounds that a proof puts on some requirements' robustness for one run."""

    claim: Claim
    run: Run
    bounds: dict[str, Bounds]


def _expectations(claims: Sequence[Claim], outcome: Outcome) -> Iterator[_Expectation]:
    """The most telling first: the counterexample, the runs that set the margins, and then some others."""
    example = outcome.counterexample
    for claim in claims:
        if example and example.scenario == claim.scenario:
            yield _Expectation(claim.reduced(), example.run, {example.requirement: (-math.inf, 0.0)})
    for claim in sorted(
        claims, key=lambda c: min(outcome.requirements[c.label(key)] for key in c.requirements)
    ):
        reduced = claim.reduced()
        stated = {key: outcome.requirements[claim.label(key)] for key in claim.requirements}
        if reduced.ensemble.ranges or reduced.ensemble.system.disturbances:
            stated = {key: (lower, math.inf) for key, (lower, _) in stated.items()}
        why = outcome.explanations.get(claim.label(min(stated, key=stated.__getitem__)))
        runs = _runs(reduced.ensemble)
        for run in [why.run, *runs] if why and len(runs) > 1 else runs:
            yield _Expectation(reduced, run, stated)


def _compare(expectations: Iterator[_Expectation], deadline: Deadline) -> None:
    more = cache(lambda: Deadline(MORE_SECONDS))  # which begins after the first run
    for i, (_, same_claim) in enumerate(itertools.groupby(expectations, lambda each: id(each.claim))):
        group = list(same_claim)
        budgets = (more() if i or later else _Grace(deadline, FIRST_SECONDS) for later in (False, True))
        for expected, breaches in zip(group, _breaches(group, budgets), strict=True):
            if breaches and (found := _confirmed(expected, _Grace(deadline, 2 * FIRST_SECONDS))):
                key, (lo, hi) = next(iter(found.items()))
                label, (lower, upper) = expected.claim.label(key), expected.bounds[key]
                run = f"the run with {_listed(expected.run.values)}" if expected.run.values else "a run"
                raise Contradiction(
                    f"The proof puts the margin of '{label}' in [{lower:.6g}, {upper:.6g}], "
                    f"but a simulation of {run} puts it in [{lo:.6g}, {hi:.6g}]. Please report this."
                )
        if more().passed or deadline.passed:
            break


def _points(spans: Mapping[str, Range]) -> list[dict[str, Fraction]]:
    """The centre, two opposite corners and a mixed one."""
    rng = random.Random(0)
    choices = {key: (span.middle, *span, rng.choice(span)) for key, span in spans.items()}
    points = [{key: values[i] for key, values in choices.items()} for i in range(4)]
    return [point for i, point in enumerate(points) if point not in points[:i]]


def _runs(ensemble: Ensemble) -> list[Run]:
    disturbances = ensemble.system.disturbances
    runs = [
        Run(
            {key: point[key] for key in ensemble.ranges},
            {key: Steps([ensemble.start], [point[key]]) for key in disturbances},
        )
        for point in _points(ensemble.ranges | disturbances)
    ]
    return list(map(ensemble.admitted, runs))


def _listed(values: Mapping[str, Fraction]) -> str:
    pairs = [f"{key} = {float(value):.6g}" for key, value in values.items()]
    return ", ".join(pairs[:8]) + ", ..." * (len(pairs) > 8)


def _breaches(group: Sequence[_Expectation], budgets: Iterable[Deadline]) -> list[dict[str, Bounds]]:
    """A quick look at runs of one claim: for each, the requirements whose robustness leaves their bounds.

    The first run has the first budget to itself, and the others share the second.
    """
    claim, runs = group[0].claim, [expected.run for expected in group]
    ensemble, system = claim.ensemble, claim.ensemble.system
    keys = [*system.states, *system.inputs, *system.disturbances, *ensemble.uncertain]
    simulator = Simulator(ensemble, list(map(name, keys)))
    edges = np.linspace(0, float(claim.last_read), COARSE + 1)
    parts = zip(filter(None, (runs[:1], runs[1:])), budgets, strict=False)
    values = np.concatenate([_batch(simulator, edges, part, budget).outputs for part, budget in parts])
    boxes = _boxes(edges, [dict(zip(keys, values.swapaxes(0, 1), strict=True))])
    # A claim that reads time alone has no other box to hold the axis of the runs.
    lo, hi = (np.tile(end, (len(runs), 1)) for end in boxes[TIME])
    sliced = SlicedRun(claim, ensemble, edges, edges, boxes | {TIME: (lo, hi)})
    found = {key: sliced.robustness(key) for key in group[0].bounds}
    return [
        _outside(expected, {key: (lo[i], hi[i]) for key, (lo, hi) in found.items()})
        for i, expected in enumerate(group)
    ]


def _batch(simulator: Simulator, times: np.ndarray, runs: Sequence[Run], deadline: Deadline) -> Batch:
    ensemble = simulator.ensemble
    values = {key: [float(run.values[key]) for run in runs] for key in ensemble.ranges}
    signals = [[run.disturbances[key] for key in ensemble.system.disturbances] for run in runs]
    turns = np.unique([float(ensemble.start), *(float(t) for own in signals for s in own for t in s.times)])
    levels = np.empty((len(runs), len(turns), len(ensemble.system.disturbances)))
    for i, own in enumerate(signals):
        for j, steps in enumerate(own):
            current = np.maximum(np.searchsorted(np.array(steps.times, float), turns, "right") - 1, 0)
            levels[i, :, j] = np.array([float(level.value) for level in steps.values])[current]
    pieces = Signals(turns, levels)
    return simulator(times, values, len(runs), pieces, accurate.TOLERANCE, deadline, accurate.MAX_STEPS)


def _confirmed(expected: _Expectation, deadline: Deadline) -> dict[str, Bounds]:
    """The breaches that no error of the simulation explains."""
    single, end = expected.claim.ensemble.single(expected.run), expected.claim.last_read
    system = single.system
    count = max(COARSE, min(FINE, _MOST_VALUES // max(len(system.declared), 1)))
    edges = np.linspace(0, float(end), count + 1)
    jumps = [float(instant) for instant, _ in single.equations.schedule(single.start, end)]
    times = np.unique([*np.linspace(float(single.start), 0, count + 1), *edges, *jumps])
    times = times if end else np.append(times, 0.0)
    path = _simulated(single, times, deadline)

    # The run lies among its neighbours, whose starts and rates are off by more than the simulator's errors.
    errors = {key: ACCURACY * float(np.abs(path[key]).max()) for key in system.states}
    if not all(map(math.isfinite, errors.values())):
        return {}
    neighbours = [_simulated(_nudged(single, errors, end, way), times, deadline) for way in (1, -1)]
    boxes = _boxes(times, [path, *neighbours])
    samples = {TIME: (times, times)} | {name(key): (column, column) for key, column in path.items()}
    rates, longest = ranges(system.dynamics.values(), samples), np.diff(times).max()
    pads = {
        key: 2 * longest * np.abs(rate).max() + errors[key] for key, rate in zip(errors, rates, strict=True)
    }
    boxes |= {name(key): (boxes[name(key)][0] - pad, boxes[name(key)][1] + pad) for key, pad in pads.items()}
    if not _is_reliable(system, samples, boxes, pads):
        return {}
    sliced = SlicedRun(expected.claim, single, edges, times, boxes)
    return _outside(expected, {key: sliced.robustness(key) for key in expected.bounds})


def _is_reliable(
    system: System, samples: Mapping[Expr, Ends], boxes: Mapping[Expr, Ends], pads: Mapping[str, float]
) -> bool:
    """Whether nothing can hide between the samples, around which the padded boxes lie."""
    # A run stays within `pad` of a sample for a step h if h |f| <= pad on the box. A missed pulse fails this.
    steps = boxes[TIME][1] - boxes[TIME][0]
    for pad, (lo, hi) in zip(pads.values(), ranges(system.dynamics.values(), boxes), strict=True):
        if not (steps * np.maximum(np.abs(lo), np.abs(hi)) <= pad).all():
            return False
    # Nor may a guard reach values that no sample comes near.
    guards = [margin for event in system.events if event.when for margin in event.when.margins()]
    for (seen, _), (lo, hi) in zip(ranges(guards, samples), ranges(guards, boxes), strict=True):
        slack = 0.01 * np.ptp(seen) + ACCURACY * np.abs(seen).max()
        if not np.min(seen) - slack <= np.min(lo) <= np.max(hi) <= np.max(seen) + slack:
            return False
    return True


def _outside(expected: _Expectation, simulated: Mapping[str, Bounds]) -> dict[str, Bounds]:
    found = {}
    for key, (lower, upper) in expected.bounds.items():
        lo, hi = simulated[key]
        if lo - ACCURACY * abs(lo) > upper or hi + ACCURACY * abs(hi) < lower:
            found[key] = lo, hi
    return found


def _simulated(single: Ensemble, times: np.ndarray, deadline: Deadline) -> dict[str, np.ndarray]:
    """The states and inputs, which are NaN from where the run stops."""
    columns = {key: name(key) for key in (*single.system.states, *single.system.inputs)}
    try:
        return accurate.simulate(single, times, None, columns, deadline=deadline)
    except accurate.SimulationError as error:
        return error.values


def _nudged(single: Ensemble, errors: Mapping[str, float], end: Fraction, way: int) -> Ensemble:
    old, rng, length = single.system, random.Random(0), end - single.start or 1
    shifts = {
        key: Fraction(way * rng.choice((1, -1)) * rng.uniform(0.5, 1) * error)
        for key, error in errors.items()
        if key not in single.equations.discrete
    }
    rates = old.dynamics | {key: old.dynamics[key] + shift / length for key, shift in shifts.items()}
    starts = single.initial | {key: single.equations.start[key] + shift for key, shift in shifts.items()}
    return Ensemble(old.replaced(dynamics=rates), starts, {}, single.start)


def _boxes(times: np.ndarray, paths: Sequence[Mapping[str, np.ndarray]]) -> dict[Expr, Ends]:
    """The hull of all the paths at both ends of each step, widened by the simulator's accuracy."""
    boxes = {TIME: (times[:-1], times[1:])}
    for key in paths[0]:
        ends = np.array([part for path in paths for part in (path[key][..., :-1], path[key][..., 1:])])
        slack = ACCURACY * np.abs(ends).max(axis=0)
        boxes[name(key)] = ends.min(axis=0) - slack, ends.max(axis=0) + slack
    return boxes
