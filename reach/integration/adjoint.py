"""The tube of a linear model by the adjoint method (`reach.core.adjoint`), on one even grid of time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from reach.arithmetic.interval import Array, Interval, enclosed
from reach.arithmetic.rounding import padded, quietly, roundoff
from reach.control import linear_guesses
from reach.core import adjoint
from reach.core.adjoint import ORDER, Batch, Cubics, Image
from reach.core.cells import Cell
from reach.core.growth import Growth, plain_growth, weighted_growth
from reach.core.outputs import Outputs
from reach.core.status import Cause, Failure
from reach.core.tube import SLOPES, Tube
from reach.deadline import Deadline
from reach.errors import InputError
from reach.integration.recorder import Recorder
from reach.integration.settings import Settings
from reach.model.affine import Affine, MatrixBall, affine, plain_starts
from reach.model.prepared import Model

_STEP_ANGLE = 4.0  # by which the fastest mode turns in a step
_MOST_PARTS = 32  # segments of a step
_MOST_SLOPES = 16  # ranges, up to which a tube says where in the cell each run is
_BATCH, _KEPT, _MOST_POINTS = 200_000, 4_000_000, 40_000_000  # numbers
_HARMLESS = 6.0  # a growth of the errors by e to this power
_SHIFTS = 3, 12, 48, 192  # the same, for which a Lyapunov function is sought
_ROUND_COUNTS = sorted(2**a * 5**b for a in range(24) for b in range(12))  # keep decimal times decimal


class Balanced(NamedTuple):
    """A model whose states are measured in `units`, and about the modulus of its fastest mode."""

    model: Affine
    units: Array
    rate: float


def _balanced(model: Model, end: Fraction) -> Balanced | None:
    duration = float(end - model.ensemble.start)
    if not 1e-100 < duration < 1e100 or (plain := affine(model, end)) is None:
        return None
    units = linear_guesses.balancing(plain.matrix.mid, duration)
    inputs, start = (
        part.scaled(1 / units, np.ones(part.mid.shape[1])) for part in (plain.inputs, plain.start)
    )
    scaled = plain._replace(matrix=plain.matrix.scaled(1 / units, units), inputs=inputs, start=start)
    rate = linear_guesses.fastest_rate(scaled.matrix.mid)
    return Balanced(scaled, units, rate) if rate * duration < 1e9 else None


@quietly
def prepared(outputs: Outputs, settings: Settings, end: Fraction) -> Adjoint | None:
    """The method for these channels, if the model is linear."""
    model = outputs.model
    balanced = model.remembered(("balanced", end), lambda: _balanced(model, end))
    if balanced is None or not outputs.combinations:
        return None
    key = "adjoint", end, tuple(outputs.combinations), settings.tolerance, settings.rough_segments
    return model.remembered(key, lambda: Adjoint(outputs, balanced, settings, end))


def integrate_adjoint(
    outputs: Outputs, cell: Cell, settings: Settings, end: Fraction, deadline: Deadline
) -> Tube:
    if (method := prepared(outputs, settings, end)) is None:
        raise InputError("The adjoint method needs a linear model.")
    return method.tube(cell, settings.max_work, deadline)


class Adjoint:
    """Segment i starts at `start + i*spacing`, and each jump at a segment. A step has `parts` of them."""

    def __init__(self, outputs: Outputs, balanced: Balanced, settings: Settings, end: Fraction) -> None:
        self.model, (self.affine, self.units, self.rate) = outputs.model, balanced
        self.channels, self.start, self.end = outputs.channels, outputs.model.ensemble.start, end
        times = {self.start, end, *(time for time, _, _ in self.affine.impulses)}
        unit = math.lcm(*(time.denominator for time in times))
        common = Fraction(math.gcd(*(int(time * unit) for time in times)), unit)
        # Where a response changes sign, its absolute value is overestimated by about angle^2/24.
        per_time = self.rate / math.sqrt(24 * settings.tolerance)
        wanted = common * max(per_time, settings.rough_segments / float(end - self.start))
        self.spacing = common / next((n for n in _ROUND_COUNTS if n >= wanted), _ROUND_COUNTS[-1])
        self.parts = int(np.clip(_STEP_ANGLE / (self.rate * self.spacing + 1e-9), 1, _MOST_PARTS))
        self.segments = int((end - self.start) / self.spacing) + 1  # the last gives the final instant
        self.steps = -(-self.segments // self.parts)
        self._kept: list[Batch] = []

    @property
    def work(self) -> float:
        """Fitted to timings, and infinite if the tube would not fit in memory."""
        (channels, states), affine = self.channels.mid.shape, self.affine
        ranges, jumping = len(self.model.ensemble.ranges), len({i for _, i, _ in affine.impulses})
        columns = 8 + len(affine.disturbances) + jumping + ranges * (ranges <= _MOST_SLOPES)
        if 5 * self.segments * channels * columns > _MOST_POINTS:
            return math.inf
        series = self.steps * ORDER * channels * (affine.matrix.mid.nnz + 6 * states)
        return 0.005 + 1e-9 * (
            series + self.segments * channels * (30 * (ranges + columns) + 5 * len(affine.impulses))
        )

    @cached_property
    def _step(self) -> Array:
        return np.full(len(self.units), float(self.spacing * self.parts))

    @cached_property
    def _matrix(self) -> MatrixBall:
        return self.affine.matrix.scaled(self._step, np.ones(len(self.units)))

    @cached_property
    def forcing(self) -> Image:
        """With one generator for each disturbance."""
        inputs, count = self.affine.inputs, len(self.affine.disturbances)
        return adjoint.image(
            inputs.scaled(self._step, np.ones(count + 1)), self.affine.signals, np.arange(count)
        )

    def starts(self, cell: Cell) -> Image:
        """With one generator for each range of the cell that has a width, in the ensemble's order."""
        box, wide = self.model.remembered("plain starts", lambda: plain_starts(self.model)), []
        box = Interval(box.lo.copy(), box.hi.copy())
        for key in self.model.ensemble.ranges:
            span, at = cell[key], self.model.position[key]
            ends = Interval.of(*span)
            box.lo[at], box.hi[at] = ends.lo, ends.hi
            wide += [at] * (span.lo < span.hi)
        return adjoint.image(self.affine.start, box, np.array(wide, int))

    def batches(self) -> Iterator[Batch]:
        """They are the same for all cells, and are kept if they are small."""
        if self._kept:
            yield from self._kept
            return
        size, found = self.channels.mid.size * ORDER, []
        directions = self.channels.mid * self.units
        for batch in adjoint.carried(self._matrix, directions, self.steps, 1 + _BATCH // size):
            found += [batch] * (size * self.steps <= _KEPT)
            yield batch
        self._kept = found

    @quietly
    def tube(self, cell: Cell, max_work: float, deadline: Deadline) -> Tube:
        if not self.work <= max_work:
            return self._failed(Cause.OUT_OF_STEPS, "0", 0.0)
        growth = self.model.remembered(("growth", self.end), self._growth)
        if growth is None:
            return self._failed(Cause.BLEW_UP, "the states", self.work)
        starts, forcing, jumping = (
            self.starts(cell),
            self.forcing,
            sorted({i for _, i, _ in self.affine.impulses}),
        )
        ranges = starts.generators.shape[1]
        slopes = ranges * (ranges <= _MOST_SLOPES)
        groups = [sparse.csc_array(np.stack([starts.centre, forcing.centre], axis=1))]
        groups += [sparse.eye_array(len(self.units), format="csc")[:, jumping], starts.generators[:, :slopes]]
        named, boxed = sparse.hstack(groups, format="csc"), starts.generators[:, slopes:]
        found, radii, disturbed, norms = [], [], [], []
        for batch in self.batches():
            if deadline.passed:
                return self._failed(Cause.STOPPED, deadline.cause.lower(), self.work)
            found.append(adjoint.responses(named, batch, self.parts))
            radii.append(adjoint.widths(boxed, batch, self.parts))
            disturbed.append(adjoint.widths(forcing.generators, batch, self.parts))
            norms.append(batch.norms)
        points, errors = (np.concatenate(x, axis=2) for x in zip(*found, strict=True))
        cuts = np.cumsum([1, 1, len(jumping)])
        free, drift, jumps, sloped = map(Cubics, np.split(points, cuts), np.split(errors, cuts))

        centre, error = free.points[0], free.error[0] + sloped.error.sum(0)
        jump_size, jump_error = self._add_jumps(jumps, jumping, centre, error)
        count = (
            len(self.affine.impulses)
            + len(points)
            + len(self.affine.disturbances)
            + ranges
            + 4 * centre.shape[1]
        )
        size = padded(starts.size + jump_size + self.steps * forcing.size, 4)
        data_error = padded(starts.error + jump_error + self.steps * forcing.error, 4)
        # The directions were rounded once when they took the states' units, or were flushed to zero.
        scaled_error = (self.channels.error + abs(self.channels.mid) * roundoff(1)) @ self.units
        per_step = Growth(growth.factor, float(padded(growth.rate * self._step[0], 2)))
        error += adjoint.slack(
            self._matrix,
            per_step,
            np.concatenate(norms, axis=1),
            self.parts,
            padded(scaled_error, len(self.units) + 2),
            size,
            data_error,
            count,
        ).repeat(self.parts, 1)
        curves = adjoint.curves(
            centre,
            np.concatenate(radii, axis=1) + error[..., None],
            sloped.points,
            adjoint.integral(drift.points[0], self.parts),
            adjoint.integral(np.concatenate(disturbed, axis=1) + drift.error[0][..., None], self.parts),
            count,
        )[int(-self.start / self.spacing) : self.segments]
        if not np.isfinite(curves).all():
            return self._failed(Cause.BLEW_UP, "the states", self.work)
        return self._recorded(curves, cell, starts, error[:, self.segments - 1])

    def _growth(self) -> Growth | None:
        matrix, duration = self.affine.matrix, float(self.end - self.start)
        plain = plain_growth(matrix)
        for shift in _SHIFTS:
            if plain.rate * duration <= _HARMLESS + shift:
                return plain
            guess = linear_guesses.lyapunov_factor(matrix.mid, shift / duration, self.rate)
            if guess and (growth := weighted_growth(matrix, *guess, shift / duration)):
                return growth
        return None

    def _add_jumps(
        self, unit: Cubics, jumping: list[int], centre: Array, error: Array
    ) -> tuple[float, float]:
        """Add each jump's response. Returns the sums of their sizes, and of the errors in those."""
        impulses = self.affine.impulses
        units = self.units[[state for _, state, _ in impulses]]
        sizes, errors = (enclosed(size for _, _, size in impulses) / Interval(units)).ball()
        for (time, state, _), size in zip(impulses, sizes, strict=True):
            at, column = int((time - self.start) / self.spacing), jumping.index(state)
            centre[:, at:] += size * unit.points[column, :, : centre.shape[1] - at]
            error[:, at:] += abs(size) * unit.error[column, :, : centre.shape[1] - at]
        return padded(abs(sizes).sum(), len(sizes)), padded(errors.sum(), len(sizes))

    def _recorded(self, curves: Array, cell: Cell, starts: Image, error: Array) -> Tube:
        recorder, tick = Recorder(self.spacing.denominator, curves[:1]), self.spacing.numerator
        if len(curves) > 1:
            recorder.add(list(range(tick, tick * len(curves), tick)), curves[:-1])
        recorder.add(recorder.ticks[-1:], curves[-1:, :1].repeat(curves.shape[1], 1))
        wide = np.flatnonzero([cell[key].lo < cell[key].hi for key in self.model.ensemble.ranges])
        influence = np.zeros((2, len(self.model.ensemble.ranges)))
        influence[0, wide] = abs(starts.generators).sum(0)
        ticks, variables = np.array(recorder.ticks, dtype=object), wide[: curves.shape[-1] - SLOPES]
        return Tube(
            ticks, recorder.unit, recorder.curves, None, self.steps, self.work, variables, error, influence
        )

    def _failed(self, cause: Cause, subject: str, work: float) -> Tube:
        channels, failure = len(self.channels.mid), Failure(cause, 0.0, subject)
        hints = np.zeros(0, int), np.full(channels, np.inf), np.zeros((2, len(self.model.ensemble.ranges)))
        return Tube(
            np.zeros(1, dtype=object), 1, np.zeros((0, 1, channels, SLOPES)), failure, 0, work, *hints
        )
