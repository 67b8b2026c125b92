"""The ways to carry a cell through time, behind one interface."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from reach.arithmetic.interval import Array, Interval, enclose, enclosed
from reach.arithmetic.rounding import quietly
from reach.control.blame import Blame
from reach.control.box_accuracy import BoxHints
from reach.control.strides import FLOOR, Progress, Stretch
from reach.control.trial_boxes import RESOLVED, new_hints
from reach.core import monomials
from reach.core.box_step import faces_of, new_box_work
from reach.core.cells import Cell
from reach.core.generators import fold
from reach.core.jumps import JumpWork, new_jump_work
from reach.core.linear_step import new_linear_work, with_node_signals
from reach.core.outputs import Outputs
from reach.core.recording import new_curve
from reach.core.sets import Channels, new_set
from reach.core.status import NO_SLOT
from reach.core.taylor_step import new_taylor_work
from reach.core.tube import RADIUS, SLOPES
from reach.expression import ZERO, Expr, name, names
from reach.integration import box_loop, linear_loop, taylor_loop
from reach.integration.settings import Settings
from reach.integration.staged_jumps import StagedJump
from reach.kernels import Matrix, Stacks, Vector
from reach.model.prepared import LAG, SKEW, Model
from reach.model.stages import Stages
from reach.model.tape import LINEAR, Tape

_BOUNDS_WORK = 5e-4  # of plain bounds on one output of a network
_BATCH_WORK = 0.1  # between two looks at the clock


def _series_cost(tape: Tape, channels: int, variables: int, degree: int, order: int) -> float:
    """The work of one Taylor step, fitted to timings."""
    size, pairs = (math.comb(count + degree, degree) for count in (variables, 2 * variables))
    products = int((tape.kind[tape.variables :] != LINEAR).sum())
    series = products * (2.5 * pairs + order**2 * (15 + tape.variables / 4))
    series += (len(tape.term_slot) + len(tape.kind)) * order * (15 + (size + tape.variables) / 5)
    return 1e-6 + 1e-9 * (series + order * size * (tape.variables + 3 * channels))


def implicit_cost(tape: Tape, variables: int, degree: int, order: int) -> float:
    """The work of one implicit step, fitted to timings."""
    size, pairs = (math.comb(count + degree, degree) for count in (variables, 2 * variables))
    states, nodes = tape.variables, int(tape.needed.sum())
    series = nodes * order**2 * (100 + pairs) + len(tape.term_slot) * order * (50 + size)
    return 1e-9 * (7e5 + series + states**2 * (600 + order**2 * size / 5 + (10 + variables) * states))


def taylor_cost(outputs: Outputs, variables: int, settings: Settings) -> float:
    return _series_cost(
        outputs.model.flow.tape, len(outputs.conserved), variables, settings.degree, settings.order
    )


class TaylorMethod:
    """A polynomial in the cell's coordinates plus a zonotope. `cost` is the work of one step."""

    def __init__(self, model: Model, channels: Channels, cell: Cell, settings: Settings) -> None:
        self.model, self.channels, self.order, self.program = model, channels, settings.order, model.flow
        self.ranges = len(cell)
        self.variables = np.flatnonzero([span.lo < span.hi for span in cell.values()])
        self.per_step = self._new_generators()
        self.batch = min(max(512 // self.per_step, 4), 128)
        # A disturbance's generators are the set itself, not an error, so many more are worth keeping.
        states = len(model.states)
        self.kept = max(8 * states, 32, min(2048, 8192 // states) if model.disturbed else 0)
        self.blames: list[Blame] = []  # of each network
        self.duration = 0.0  # of the steps so far
        self._allocate(monomials.basis(len(self.variables), settings.degree))

        constant = {key: value for key, value in model.start.items() if not names(value)}
        starts = enclosed(constant.get(key, ZERO) for key in model.states)
        for key, span in cell.items():
            ends, at = Interval.of(*span), model.position[key]
            starts.lo[at], starts.hi[at] = ends.lo, ends.hi
        mid, radius = starts.ball()
        keys = list(cell)
        self.set.polynomial[:, 0] = mid
        for i, variable in enumerate(self.variables):
            at = model.position[keys[variable]]
            self.set.polynomial[at, 1 + i], radius[at] = radius[at], 0
        self.generators = np.diag(radius)
        self.assignments = {key: value for key, value in model.start.items() if key not in constant}

    def _allocate(self, basis: monomials.Basis) -> None:
        """Everything whose shape depends on the polynomial's."""
        states, capacity = len(self.model.states), self.kept + self.batch * self.per_step
        self.basis = basis
        self.set, self._spare = (new_set(states, basis, capacity, self.channels) for _ in range(2))
        self.work = self._new_work(self.program.tape)
        self._curve = new_curve(self.order + 1, states, basis, self.channels)
        self._jumps: dict[int, JumpWork] = {}
        self._staged: dict[int, StagedJump] = {}
        moving = np.array([rate is not ZERO for rate in self.model.dynamics.values()])
        self.hints = new_hints(moving, len(basis.even), np.full(self.order, basis.degree))
        self.cost = self._step_cost() + 5e-11 * capacity * states * (4 + states)

    def with_basis(self, basis: monomials.Basis) -> Self:
        """The same method for sets whose variables no longer stand for ranges. The caller writes its set."""
        other = copy.copy(self)
        other.blames = []
        other._allocate(basis)
        other.hints.peak[:] = self.hints.peak
        return other

    def _new_generators(self) -> int:
        return len(self.model.states) + len(self.program.tape.rough)

    def _new_work(self, tape: Tape) -> Any:
        return new_taylor_work(tape, self.basis, self.order)

    def _step_cost(self) -> float:
        return _series_cost(self.program.tape, len(self.channels.mid), *self.basis[:2], self.order)

    def _steps(self, stretch: Stretch, progress: Progress, ends: Vector, segments: Stacks) -> Progress:
        sets, work = (self.set, self._spare), (self.work, self._curve, self.hints)
        problem = self.program.tape, self.basis, self.channels
        return taylor_loop.advance(*problem, stretch, progress, *sets, *work, ends, segments)

    @property
    def polynomial(self) -> Matrix:
        return self.set.polynomial

    @property
    def generators(self) -> Matrix:
        return self.set.generators[:, : self.set.used[0]]

    @generators.setter
    def generators(self, columns: Matrix) -> None:
        self._reserve(columns.shape[1])
        self.set.generators[:, : columns.shape[1]], self.set.used[0] = columns, columns.shape[1]

    def _reserve(self, capacity: int) -> None:
        if capacity > len(self.set.row):
            old, count = self.set, self.set.used[0]
            self.set, self._spare = (
                new_set(len(old.spread), self.basis, capacity, self.channels) for _ in "ab"
            )
            self.set.polynomial[:], self.set.used[0] = old.polynomial, count
            self.set.generators[:, :count] = old.generators[:, :count]

    def _make_room(self, count: int) -> None:
        """Kernels check no index, so this comes before every call that adds generators."""
        if self.set.used[0] + count > len(self.set.row):
            self.generators = fold(self.generators, self.kept)
            self._reserve(self.set.used[0] + count)

    def jump(self, assignments: dict[str, Expr]) -> Expr | None:
        """Make the assignments, or return an expression that may be undefined."""
        if stages := self.model.stages(assignments):
            return self._staged_jump(stages) or (None if self.finite else next(iter(assignments.values())))
        program, self.jump_cost = self.model.map(assignments), self.cost
        if id(program) not in self._jumps:
            self._jumps[id(program)] = new_jump_work(program.tape, self.basis)
        self._make_room(len(self.model.states) + len(program.tape.rough))
        culprit = taylor_loop.jump(program.tape, self.basis, self.set, self._jumps[id(program)], self._spare)
        self.set, self._spare = self._spare, self.set
        if culprit != NO_SLOT:
            return program.sources[culprit]
        return None if self.finite else next(iter(assignments.values()))

    def _staged_jump(self, stages: Stages) -> Expr | None:
        if id(stages) not in self._staged:
            self._staged[id(stages)] = StagedJump(self.model, stages, self.basis)
            self.blames += self._staged[id(stages)].blames
        jump = self._staged[id(stages)]
        polynomial, generators = jump(self.polynomial, self.generators)
        self.polynomial[:], self.jump_cost = polynomial, jump.work
        self.generators = (
            generators if generators.shape[1] <= len(self.set.row) else fold(generators, self.kept)
        )
        return jump.culprit

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.polynomial).all() and np.isfinite(self.generators).all())

    def advance(self, stretch: Stretch, progress: Progress) -> tuple[Progress, Vector, Stacks]:
        """Take a batch of steps. Returns the progress, and the end position and segment of each."""
        # Each fold widens the errors, so after a short batch the next one goes on in the room that is left.
        self._make_room(self.per_step * max(1, self.batch // 4))
        room = min((len(self.set.row) - self.set.used[0]) // self.per_step, 1 + int(_BATCH_WORK / self.cost))
        ends, segments = np.empty(room), self._blank(room)
        before, progress = progress.position, self._steps(stretch, progress, ends, segments)
        self.duration += (progress.position - before) * stretch.length
        if progress.steps % 2:
            self.set, self._spare = self._spare, self.set
        return progress, ends[: progress.steps], _first(segments, progress.steps)

    def now(self) -> Stacks:
        """The set itself, as one segment."""
        segments = self._blank(1)
        taylor_loop.record_instant(self.basis, self.channels, self.set, self._curve, segments[0])
        return segments

    def _blank(self, count: int) -> Stacks:
        return np.empty((count, self.order + 1, len(self.channels.mid), SLOPES + self.basis.variables))

    @quietly
    def error(self) -> Array:
        """A hint: the zonotope's radius along each channel."""
        return abs(self.channels.mid @ self.generators).sum(1)

    @quietly
    def influence(self) -> Array:
        """A hint: how much of the width each range makes through terms of the lowest and highest degree."""
        exponents = monomials.exponents(self.basis.variables, self.basis.degree)
        result, degrees = np.zeros((2, self.ranges)), exponents.sum(1)
        result[:, self.variables] = [
            (self.hints.influence * (degrees == d)) @ exponents for d in (1, degrees[-1])
        ]
        for blame in self.blames:
            result[1, self.variables] += blame.influence(self.duration)
        return result

    @quietly
    def looseness(self) -> Array:
        """A hint: for each state, the error's size over the state's own."""
        size = np.max([abs(self.polynomial).sum(1), self.hints.widest, 1e-2 * self.hints.peak], axis=0)
        real = np.array([key not in (LAG, SKEW) for key in self.model.states])
        return real * abs(self.generators).sum(1) / (size + RESOLVED * size.max() + FLOOR)


class LinearMethod(TaylorMethod):
    """A zonotope under the linearised flow, for stiff systems."""

    def __init__(self, model: Model, channels: Channels, cell: Cell, settings: Settings) -> None:
        super().__init__(model, channels, cell, replace(settings, degree=1, order=2))
        # Slightly mixed, so that inverse iteration is free to reorder them.
        axes = self.work.axes[1]
        axes += 1e-6 * np.cos(np.arange(axes.size) ** 2).reshape(axes.shape)

    def _new_generators(self) -> int:
        return 2 * len(self.model.states)

    def _new_work(self, tape: Tape) -> Any:
        return new_linear_work(with_node_signals(tape))

    def _step_cost(self) -> float:
        tape = self.program.tape
        states, slots = tape.variables, len(tape.kind)
        return 1e-6 * (20 + (len(tape.term_slot) + slots) * slots / 2000 + states**2 * (0.6 + states / 40))

    def _steps(self, stretch: Stretch, progress: Progress, ends: Vector, segments: Stacks) -> Progress:
        sets, work = (self.set, self._spare), (self.work, self._curve, self.hints)
        problem = with_node_signals(self.program.tape), self.basis, self.channels
        return linear_loop.advance(*problem, stretch, progress, *sets, *work, ends, segments)


class BoxMethod:
    """A lower and an upper bound on each state."""

    batch = 1024

    def __init__(self, model: Model, channels: Channels, cell: Cell, settings: Settings) -> None:
        self.model, self.channels, self.program = model, channels, model.faces
        tape, states = self.program.tape, len(model.states)
        self.faces = model.remembered("faces", lambda: faces_of(tape, _rows(model.invariant)))
        self.box = _rows(Interval.stack(Interval.of(*cell.get(key, (0, 0))) for key in model.states))
        self._spare, self._work, self._coarsening = self.box.copy(), new_box_work(tape), 1.0
        self._hints = BoxHints(np.zeros((states, 2)), np.zeros(states))
        self.assignments, self.ranges, self.variables = model.start, len(cell), np.zeros(0, int)
        self.cost = 1e-8 * (
            10 + 6 * states + len(tape.term_slot) + len(tape.kind) + 3 * len(self.faces.slots)
        )

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.box).all())

    def jump(self, assignments: dict[str, Expr]) -> Expr | None:
        model = self.model
        self.jump_cost = self.cost + _BOUNDS_WORK * len(assignments) * bool(model.stages(assignments))
        old = {key: Interval(*row) for key, row in zip(model.states, self.box, strict=True)}
        known = {name(key): value for key, value in (model.limits | old).items()}
        new = dict(zip(assignments, enclose(assignments.values(), known), strict=True))
        self.box = _rows(Interval.stack((old | new).values()).meet(model.invariant))
        return next((assignments[key] for key, value in new.items() if not value.finite), None)

    @quietly
    def advance(self, stretch: Stretch, progress: Progress) -> tuple[Progress, Vector, Stacks]:
        before = np.ptp(self.box, axis=1)
        coarser = stretch._replace(
            tolerance=min(stretch.tolerance * self._coarsening, max(stretch.tolerance, 0.2))
        )
        progress, ends, segments = self._steps(coarser, progress, self.batch)
        if progress.steps % 2:
            self.box, self._spare = self._spare, self.box
        # A box that straddles 0 and keeps multiplying is probably lost, and not worth following closely.
        exploding = (
            (np.ptp(self.box, axis=1) > 3 * before + FLOOR) & (self.box[:, 0] < 0) & (self.box[:, 1] > 0)
        )
        self._coarsening = 4 * self._coarsening if (exploding & (before > FLOOR)).any() else 1.0
        return progress, ends[: progress.steps], _first(segments, progress.steps)

    def now(self) -> Stacks:
        return self._steps(
            Stretch(1.0, 1.0, 1.0, 1.0, 1.0, np.zeros(0)), Progress(1.0, 1.0, 0, 0, 0, 0, NO_SLOT), 0
        )[2]

    def _steps(self, stretch: Stretch, progress: Progress, room: int) -> tuple[Progress, Vector, Stacks]:
        ends, segments = np.empty(room), np.empty((room + 1, 1, len(self.channels.mid), SLOPES))
        problem = self.faces._replace(tape=self.program.tape), self.channels
        work = self.box, self._spare, self._work, self._hints
        return box_loop.advance(*problem, stretch, progress, *work, ends, segments), ends, segments

    def error(self) -> Array:
        return self.now()[0, 0, :, RADIUS]

    def influence(self) -> Array:
        return np.zeros((2, self.ranges))

    def looseness(self) -> Array:
        return np.zeros(len(self.box))


def _rows(bounds: Interval) -> Matrix:
    return np.stack([bounds.lo, bounds.hi], axis=1)


def _first(segments: Stacks, count: int) -> Stacks:
    """A view would keep the whole buffer alive."""
    return segments if count == len(segments) else segments[:count].copy()


def _implicit(model: Model, channels: Channels, cell: Cell, settings: Settings) -> TaylorMethod:
    from reach.integration.implicit import ImplicitMethod  # SciPy takes long to import

    return ImplicitMethod(model, channels, cell, settings)


METHODS: dict[str, Callable[[Model, Channels, Cell, Settings], TaylorMethod | BoxMethod]] = {
    "implicit": _implicit,
    "taylor": TaylorMethod,
    "linear": LinearMethod,
    "box": BoxMethod,
}
