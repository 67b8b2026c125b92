"""Guess how long runs take to settle, and a set that they then never leave."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import reduce

import numpy as np

from reach.arithmetic.interval import Interval
from reach.core.windows import over_window
from reach.deadline import Deadline
from reach.decimals import short_decimal
from reach.expression import Expr, name
from reach.integration.invariant import (
    Axis,
    Candidate,
    Index,
    PeriodMap,
    last_change,
    moving_states,
    obstacle,
    periods,
)
from reach.integration.settings import Settings
from reach.model.ensemble import Ensemble
from reach.model.prepared import Model
from reach.model.system import Range
from reach.pipe import Flowpipe
from reach.pool import spread
from reach.simulation.adaptive import Simulator
from reach.simulation.adaptive.simulator import Signals
from reach.simulation.runs import RunSpace

_SHORTEST, _DOUBLINGS, _MOST_STEPS = Fraction(1, 16), 26, 5000
_SETTLED = 0.02  # of a state's whole swing: the most that its range may still move
_AT_REST = 1e-5  # the same
_RUNS, _SAMPLES = 12, 2049
_GROWTH, _ROUNDS = 0.1, 8  # by which one box is widened beyond its image, and how often
_PARTS, _MOST_BOXES = (5, 12, 40), 2000  # of a grid's axes, and of the whole grid
_GRID_WORK = 3.0
_MOST_LOCATIONS = 100  # values of the modes and counters together, each of which needs a model of its own


def _sampled(ensemble: Ensemble, simulator: Simulator, end: Fraction) -> tuple[np.ndarray, int]:
    """Some runs' moving states as (run, state, time), and their most steps."""
    space = RunSpace(ensemble, end, 8)
    points = np.vstack(
        [np.full(space.size, 0.5), space.draw(np.random.default_rng(0), _RUNS * bool(space.size))]
    )
    signals = Signals(space.switches, space.signals(points, space.switches).transpose(2, 0, 1))
    times = np.linspace(0, float(end), _SAMPLES)
    batch = simulator(times, space.values(points), len(points), signals, 1e-6, most_steps=4 * _MOST_STEPS)
    return batch.outputs, int(batch.steps.max())


def _whole_periods(ensemble: Ensemble, time: Fraction) -> Fraction:
    every = periods(ensemble) or [Fraction(1, 64)]
    unit = Fraction(math.lcm(*(p.numerator for p in every)), math.gcd(*(p.denominator for p in every)))
    return max(1, math.ceil(time / unit)) * unit


def settling_time(ensemble: Ensemble, least: Fraction) -> Fraction:
    """A time from `least` on by which the central run has stopped finding new ground, or has become dear."""
    central = ensemble.single(ensemble.central_run())
    simulator = Simulator(central, [*map(name, moving_states(ensemble))])
    end = _whole_periods(ensemble, max(least, 2 * last_change(ensemble), _SHORTEST))
    for _ in range(_DOUBLINGS):
        (run,), steps = _sampled(central, simulator, end)
        early, late = run[:, _SAMPLES // 2 : 3 * _SAMPLES // 4], run[:, 3 * _SAMPLES // 4 :]
        moved = np.maximum(abs(early.min(1) - late.min(1)), abs(early.max(1) - late.max(1)))
        is_lost = not (abs(run) < 1e9 * (1 + abs(run[:, :1]))).all()
        if (
            is_lost
            or steps > _MOST_STEPS
            or (moved <= _SETTLED * np.ptp(run, axis=1) + 1e-12 * abs(run[:, 0])).all()
        ):
            break
        end *= 2
    return end


def resting_time(ensemble: Ensemble, settled: Fraction) -> Fraction:
    """A later time by which the central run has all but stopped, if that comes soon. A cycle never does."""
    central = ensemble.single(ensemble.central_run())
    simulator = Simulator(central, [*map(name, moving_states(ensemble))])
    (run,), _ = _sampled(central, simulator, 8 * settled)
    # One sample before each multiple, since at a periodic jump rounding would choose the side.
    states = {factor: run[:, factor * (_SAMPLES - 1) // 8 - 1] for factor in (1, 2, 4, 8)}
    least = _AT_REST * np.ptp(run, axis=1)
    return next((f for f in (1, 2, 4) if (abs(states[f] - states[2 * f]) <= least).all()), 1) * settled


def candidates(
    ensemble: Ensemble,
    roots: Sequence[Expr],
    start: Fraction,
    deadline: Deadline,
    needed: Sequence[Interval] = (),
) -> Iterator[Candidate]:
    """Sets that seem to hold the runs at `start` and to map into themselves: one box, then finer grids.

    They are to hold the `needed` bounds on the moving states too.
    """
    if not (keys := moving_states(ensemble)):  # the one box has no axes
        if not obstacle(ensemble, roots):
            yield Candidate(start, Fraction(1), {}, frozenset({()}))
        return
    runs = _sampled(ensemble, Simulator(ensemble, [*map(name, keys)]), start)[0]
    if obstacle(ensemble, roots) or not np.isfinite(runs).all():
        return
    late = runs[:, :, _SAMPLES // 2 :].transpose(0, 2, 1).reshape(-1, len(keys))
    search = _GridSearch(
        ensemble, roots, start, deadline, 1e-3 * np.ptp(runs, axis=(0, 2)) + 1e-9 * abs(late).max(0) + 1e-30
    )
    seen = reduce(Interval.hull, needed, Interval(late.min(0), late.max(0)))
    counted = [key in ensemble.equations.discrete for key in keys]
    if np.prod((seen.hi - seen.lo + 1)[counted]) > _MOST_LOCATIONS:
        return
    if box := search.one_box(seen):
        yield box
    continuous = len(keys) - sum(counted)
    for parts in (parts for parts in _PARTS if parts**continuous <= _MOST_BOXES):
        if grid := search.grid(seen, late, needed, parts):
            yield grid


class _GridSearch:
    def __init__(
        self,
        ensemble: Ensemble,
        roots: Sequence[Expr],
        start: Fraction,
        deadline: Deadline,
        floor: np.ndarray,
    ) -> None:
        self.ensemble, self.roots, self.start, self.deadline, self.floor = (
            ensemble,
            roots,
            start,
            deadline,
            floor,
        )
        self.keys, self.limits = moving_states(ensemble), Model(ensemble, roots).limits
        variables = len(self.keys) + len(ensemble.uncertain)
        self.settings = Settings(degree=3 if variables <= 4 else 2 if variables <= 10 else 1, max_work=1.0)

    def one_box(self, seen: Interval) -> Candidate | None:
        """Widen a box until it holds its own image. Over a long period, contraction outweighs wrapping."""
        for _ in range(_ROUNDS):
            candidate = self._candidate(seen, 1, _GROWTH, self.start / 2)
            boxes = candidate.covering(seen) or set()
            images = self._images(candidate, boxes)[0]
            if images and all(replace(candidate, boxes=frozenset(boxes)).holds(image) for image in images):
                return replace(candidate, boxes=frozenset(boxes))
            every = Interval.stack([seen, *images])
            if not (images and every.finite.all()):
                return None
            seen = Interval(every.lo.min(0), every.hi.max(0))
        return None

    def grid(
        self, seen: Interval, points: np.ndarray, needed: Sequence[Interval], parts: int
    ) -> Candidate | None:
        """Add the boxes that images meet, until there are no new ones."""
        growth = 0.02 if self.ensemble.equations.is_hybrid else 2 / parts
        candidate, work = self._candidate(seen, parts, growth, self.start / 8), 0.0
        boxes: set[Index] = set()
        pad = [
            0.0 if axis.whole else 0.1 * float(axis.hi - axis.lo) / parts for axis in candidate.axes.values()
        ]
        near = points[:: 1 + len(points) // 1000]
        found = [Interval(np.maximum(x - pad, seen.lo), np.minimum(x + pad, seen.hi)) for x in near]
        found += needed
        while not self.deadline.passed and work < _GRID_WORK:
            covers = [candidate.covering(states) for states in found]
            if None in covers:
                return None
            if not (new := set().union(*filter(None, covers)) - boxes):
                return replace(candidate, boxes=frozenset(boxes))
            boxes |= new
            found, spent = self._images(candidate, new)
            work += spent
        return None

    def _images(self, candidate: Candidate, boxes: set[Index]) -> tuple[list[Interval], float]:
        period = PeriodMap(self.ensemble, self.roots, self.limits, candidate)
        images = spread(period.image, [(box, self.deadline) for box in sorted(boxes)])
        return [image.states for image in images], sum(image.work for image in images)

    def _candidate(self, seen: Interval, parts: int, growth: float, period: Fraction) -> Candidate:
        axes, pads = {}, growth * (seen.hi - seen.lo) + self.floor
        for key, lo, hi, pad in zip(self.keys, seen.lo, seen.hi, pads, strict=True):
            if key in self.ensemble.equations.discrete:
                axes[key] = Axis(Fraction(round(lo)), Fraction(round(hi)), round(hi) - round(lo) + 1, True)
                continue
            limits = self.limits[key]
            wide = Range(
                *(
                    Fraction(float(end))
                    for end in (max(lo - 1.01 * pad, limits.lo), min(hi + 1.01 * pad, limits.hi))
                )
            )
            first, last = (short_decimal(end, wide, 5) for end in (lo - pad, hi + pad))
            axes[key] = Axis(first, max(last, first + Fraction(float(pad))), parts)
        return Candidate(self.start, _whole_periods(self.ensemble, period), axes, settings=self.settings)


def lasting_bounds(pipe: Flowpipe, deadline: Deadline) -> dict[str, tuple[float, float]]:
    """Bounds on each state and definition from the flowpipe's horizon on, or none if no set is found."""
    ensemble, end, outputs = pipe.ensemble, pipe.horizon, pipe.outputs
    roots = {key: name(key) for key in ensemble.system.states} | ensemble.system.definitions
    rows = [ensemble.system.states.index(key) for key in moving_states(ensemble)]
    finals = [over_window(outputs, part.tubes, end, end, False)[rows] for part in pipe.parts]
    for found in candidates(ensemble, list(roots.values()), end, deadline, finals) if pipe.complete else ():
        bounds = PeriodMap(ensemble, list(roots.values()), outputs.model.limits, found).bounds()
        if all(map(found.holds, finals)) and not bounds.undefined.any():
            return {
                key: (float(lo), float(hi)) for key, lo, hi in zip(roots, bounds.lo, bounds.hi, strict=True)
            }
    return {}
