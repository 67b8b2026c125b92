"""The ways to carry a cell through time, behind one interface."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from reach.core import box_step, linear_step, taylor_step
from reach.core.generators import fold
from reach.core.interval import Array, Interval, enclose, quietly
from reach.core.model import HASTE, LAG, Model
from reach.core.monomials import basis
from reach.core.ranges import TINY
from reach.core.series import Ball
from reach.core.sets import Set, Step
from reach.core.stepping import Pace, Progress
from reach.core.tape import MAX_DEGREE, Program, roundoff
from reach.core.tube import Curves
from reach.errors import InputError
from reach.expression import ZERO, Expr, name, names
from reach.model.system import Range

Cell = Mapping[str, Range]
_CHANNEL_BLOCK = 4


@dataclass(frozen=True)
class Settings:
    """`segments` and `rough_segments` are the fewest steps over the whole time, the second while a
    disturbance or a kink acts. `tolerance` is a step's relative error (for a box, its relative movement).
    With `clocks`, each run keeps its own time (`clocks.py`).
    Work is counted from the size and number of steps, in units of roughly a second.
    """

    method: Literal["taylor", "linear", "box"] = "taylor"
    degree: int = 1
    order: int = 7
    tolerance: float = 1e-9
    segments: int = 24
    rough_segments: int = 256
    max_work: float = 20.0
    max_steps: int = 10**7
    clocks: bool = False

    def __post_init__(self) -> None:
        counts = [(self.degree, 1, MAX_DEGREE), (self.order, 2, 30)]
        counts += [(self.segments, 1, 10**8), (self.rough_segments, 1, 10**8), (self.max_steps, 1, 10**8)]
        known = self.method in METHODS and isinstance(self.tolerance, float) and 0 < self.tolerance < 1
        known = known and (self.clocks is False or (self.clocks is True and self.method != "box"))
        if not (known and all(type(n) is int and least <= n <= most for n, least, most in counts)):
            raise InputError(f"These are not valid settings: {self}.")


def node_cost(program: Program) -> int:
    tape = program.tape
    return tape.nodes.kind.size + (tape.nodes.operands.slot.size + tape.outputs.slot.size) // 8


class TaylorMethod:
    """A polynomial in the cell's coordinates plus a zonotope."""

    def __init__(self, model: Model, channels: Ball, cell: Cell, settings: Settings) -> None:
        self.model, self.channels, self.order = model, channels, settings.order
        # Blank channels let other formulas reuse the compiled program.
        self.padded = Ball(*(np.pad(x, ((0, 0), (0, -x.shape[1] % _CHANNEL_BLOCK))) for x in channels))
        self.program = model.flow
        self.basis = basis(len(cell), settings.degree if cell else 1)
        states, signals = len(model.states), self.program.tape.rough.size
        self.per_step = self._new_generators(states, signals)
        self.count = int(np.clip(512 // self.per_step, 4, 128))
        # A disturbance's generators are the set itself, not an error, so many more are worth keeping.
        self.kept = max(8 * states, 32, min(2048, 8192 // states) if model.disturbed else 0)
        self.capacity = self.kept + self.count * self.per_step
        self.influence = np.zeros((2, len(cell)))
        self.widest, self.peak = np.zeros((2, states))
        self.cost = 1e-6 * (
            self._step_cost(states, signals) + self.capacity * states * (2 + states / 4) / 1000
        )

        constant = {key: value for key, value in model.start.items() if not names(value)}
        values = dict(zip(constant, enclose(constant.values()), strict=True))
        values |= {key: Interval.of(*span) for key, span in cell.items()}
        mid, radius = Interval.stack(values.get(key, Interval(0.0)) for key in model.states).ball()
        polynomial = np.zeros((self.basis.size, states))
        polynomial[0] = mid
        for i, key in enumerate(cell):
            at = model.states.index(key)
            polynomial[1 + i, at], radius[at] = radius[at], 0
        self.polynomial, self.generators, self.margin = polynomial, np.diag(radius), np.zeros(states)
        self.assignments = {key: value for key, value in model.start.items() if key not in constant}

    def _new_generators(self, states: int, signals: int) -> int:
        return states + signals

    def _step_cost(self, states: int, signals: int) -> float:
        pairs, rows = self.basis.factors[0].size, 1 + states + signals
        per_node = self.order * (pairs + 12 * rows) / 1000 + self.basis.size / 300
        return 20 + self.order * (6 + node_cost(self.program) * per_node)

    def _steps(self, pace: Pace, progress: Progress, start: Set) -> tuple[Progress, Set, Array, Step]:
        static = self.basis, self.order, self.count
        return taylor_step.advance(*static, self.program.tape, self.padded, pace, progress, start)

    def _set(self, capacity: int, most: int) -> Set:
        rows = fold(self.generators, self.kept) if len(self.generators) > most else self.generators
        generators = np.concatenate([rows, np.zeros((capacity - len(rows), rows.shape[1]))])
        return Set(self.polynomial, generators, np.int32(len(rows)), self.margin)

    def _keep(self, new: Set) -> None:
        self.polynomial, self.generators, self.margin = new.polynomial, new.generators[: new.used], new.margin

    def jump(self, assignments: dict[str, Expr]) -> Expr | None:
        """Make the assignments, or return an expression that may be undefined."""
        program = self.model.map(assignments)
        room = self.kept + len(self.margin) + program.tape.rough.size
        new, culprit = taylor_step.jump(self.basis, program.tape, self._set(room, self.kept))
        self._keep(new)
        if culprit >= 0:
            return program.sources[culprit]
        return None if self.finite else next(iter(assignments.values()))

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.polynomial).all() and np.isfinite(self.generators).all())

    def advance(self, pace: Pace, progress: Progress) -> tuple[Progress, Array, Curves]:
        # Each fold widens the errors, so after a short batch the next one goes on in the room that is left.
        start = self._set(self.capacity, self.kept + self.per_step * (3 * self.count // 4))
        first = np.int32(max(0, math.ceil((start.used - self.kept) / self.per_step)))
        progress, new, ends, steps = self._steps(pace, progress._replace(count=first), start)
        self._keep(new)
        ends, steps = ends[first : progress.count], Step(*(x[first : progress.count] for x in steps))
        watched = self.channels.mid.shape[1]
        steps = steps._replace(before=steps.before[:, :watched], after=steps.after[:, :watched])
        self._note_influence(steps.control[:, -1], np.diff(ends, prepend=ends[:1]) * pace.length)
        return progress, ends, self._curves(steps)

    @quietly
    def error(self) -> Array:
        """The zonotope's radius along each channel."""
        rows, states = self.generators.shape
        spread = (
            abs(self.generators @ self.channels.mid).sum(0)
            + abs(self.generators).sum(0) @ self.channels.radius
        )
        return spread * (1 + roundoff(rows + states)) + TINY

    def now(self) -> Curves:
        spread, states = self.error()[None], len(self.margin)
        control = np.broadcast_to(self.polynomial, (1, self.order + 1, *self.polynomial.shape))
        return self._curves(Step(control, spread, spread, np.zeros((1, states))))

    @quietly
    def looseness(self) -> Array:
        """For each state, the error's size over the state's own."""
        size = np.max([abs(self.polynomial).sum(0), self.widest, 1e-2 * self.peak], axis=0)
        real = np.array([key not in (LAG, HASTE) for key in self.model.states])
        return real * abs(self.generators).sum(0) / (size + 1e-6 * size.max() + TINY)

    def extent(self) -> Array:
        """A guess at each state's radius."""
        return abs(self.polynomial[1:]).sum(0) + abs(self.generators).sum(0)

    @quietly
    def _curves(self, steps: Step) -> Curves:
        order, variables, (mid, error) = self.order, self.basis.variables, self.channels
        control = mid.T @ steps.control.swapaxes(-1, -2)
        j = np.arange(order + 1)[:, None]
        radius = (order - j) / order * steps.before[:, None] + j / order * steps.after[:, None]
        radius += j * (order - j) / (order * (order - 1)) * (steps.bulge @ (abs(mid) + error))[:, None]
        radius += abs(steps.control).sum(-2) @ error
        radius = radius * (1 + roundoff(len(mid) + self.basis.size + 8)) + TINY
        bounds = self.basis.bounds(control) + Interval(-radius, radius)
        curved = abs(control[..., 1 + variables :]).sum(-1)
        radius = (radius + curved) * (1 + roundoff(self.basis.size))
        return Curves(
            bounds.lo, bounds.hi, control[..., 0].copy(), radius, control[..., 1 : 1 + variables].copy()
        )

    @quietly
    def _note_influence(self, polynomials: Array, durations: Array) -> None:
        sizes, degrees = abs(polynomials[:, 1:]), self.basis.degrees[1:]
        self.widest = np.maximum(self.widest, sizes.sum(1).max(0, initial=0))
        self.peak = np.maximum(self.peak, abs(polynomials[:, 0]).max(0, initial=0))
        moving = np.array([rate is not ZERO for rate in self.model.dynamics.values()])
        weights = durations @ (sizes / (self.widest + TINY) @ moving)
        top = degrees == self.basis.degree
        self.influence += [(weights * chosen) @ self.basis.exponents[1:] for chosen in (degrees == 1, top)]


class LinearMethod(TaylorMethod):
    """A zonotope under the linearised flow, for stiff systems."""

    def __init__(self, model: Model, channels: Ball, cell: Cell, settings: Settings) -> None:
        super().__init__(model, channels, cell, replace(settings, degree=1, order=2))
        states = len(model.states)
        # Slightly mixed, so that inverse iteration is free to reorder them.
        self.covectors = np.eye(states) + 1e-6 * np.cos(np.arange(states**2) ** 2).reshape(states, states)

    def _new_generators(self, states: int, signals: int) -> int:
        return 2 * states

    def _step_cost(self, states: int, signals: int) -> float:
        return (
            120
            + node_cost(self.program) * (states + self.program.tape.nodes.kind.size) / 100
            + states**3 / 25
        )

    def _steps(self, pace: Pace, progress: Progress, start: Set) -> tuple[Progress, Set, Array, Step]:
        progress, (new, self.covectors), ends, steps = linear_step.advance(
            self.basis, self.count, self.program.tape, self.padded, pace, progress, (start, self.covectors)
        )
        return progress, new, ends, steps


class BoxMethod:
    """A lower and an upper bound on each state."""

    count = 1024

    def __init__(self, model: Model, channels: Ball, cell: Cell, settings: Settings) -> None:
        self.model, self.channels, self.program = model, channels, model.faces
        states = len(model.states)
        spans = (cell.get(key, (0, 0)) for key in model.states)
        self.box = box_step.Box(
            Interval.stack(Interval.of(*s) for s in spans), np.zeros((2, states)), np.zeros(states)
        )
        self.assignments = model.start
        self.influence = np.zeros((2, len(cell)))
        self.cost = 1e-6 * (4 + (2 * states + 1) * node_cost(self.program) / 50)

    @property
    def finite(self) -> bool:
        return bool(self.box.bounds.finite.all())

    def jump(self, assignments: dict[str, Expr]) -> Expr | None:
        model = self.model
        old = {key: self.box.bounds[i] for i, key in enumerate(model.states)}
        known = {name(key): value for key, value in (model.limits | old).items()}
        new = dict(zip(assignments, enclose(assignments.values(), known), strict=True))
        self.box = self.box._replace(bounds=Interval.stack((old | new).values()).meet(model.invariant))
        return next((assignments[key] for key, value in new.items() if not value.finite), None)

    def advance(self, pace: Pace, progress: Progress) -> tuple[Progress, Array, Curves]:
        tape, invariant = self.program.tape, self.model.invariant
        progress, self.box, ends, boxes = box_step.advance(
            self.count, tape, invariant, pace, progress, self.box
        )
        return progress, ends[: progress.count], self._curves(boxes[: progress.count])

    def error(self) -> Array:
        return self.now().radius[0, 0]

    def now(self) -> Curves:
        return self._curves(self.box.bounds[None])

    @quietly
    def looseness(self) -> Array:
        return np.zeros(len(self.model.states))

    @quietly
    def _curves(self, boxes: Interval) -> Curves:
        mid, error = self.channels
        plus, minus = np.maximum(mid, 0), np.minimum(mid, 0)
        slack = boxes.magnitude @ error * 2 + TINY
        lo, hi = boxes.lo @ plus + boxes.hi @ minus, boxes.hi @ plus + boxes.lo @ minus
        return Curves.flat((Interval(lo, hi) + Interval(-slack, slack))[:, None])


METHODS: dict[str, type[TaylorMethod | BoxMethod]] = {
    "taylor": TaylorMethod,
    "linear": LinearMethod,
    "box": BoxMethod,
}
