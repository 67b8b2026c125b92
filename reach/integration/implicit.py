"""Propose, check and keep implicit steps. They are driven from Python, since LAPACK does much of the work."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from reach.arithmetic.interval import EVERYTHING, Interval
from reach.arithmetic.rounding import quietly
from reach.control.collocation import extrapolated, propose_path
from reach.control.implicit_accuracy import Accuracy, choose_lines, end_balls, search_bound
from reach.control.modal_axes import downstream_first, propose_modes
from reach.control.strides import FLOOR, Progress, Stretch, is_accurate, propose_stride
from reach.control.trial_boxes import RESOLVED
from reach.core.cells import Cell
from reach.core.generators import fold
from reach.core.implicit_step import ImplicitStep, Trial
from reach.core.monomials import Basis
from reach.core.node_models import BENT, CENTRE, LOST, STRAIGHT, expand_nodes
from reach.core.recording import Curve, record
from reach.core.sets import Channels
from reach.core.status import ENCLOSED, NO_SLOT, UNBOUNDED, is_exact_step
from reach.integration.methods import TaylorMethod, implicit_cost
from reach.integration.progress import after_attempt, is_unfinished
from reach.integration.settings import Settings
from reach.kernels import Matrix, Stack, Stacks, Vector, kernel
from reach.model.prepared import Model
from reach.model.tape import LINEAR, Tape

_HIGHEST_ORDER, _BATCH_WORK, _LONGEST_BATCH = 6, 0.1, 32
_OF_START = 0.01


@kernel
def _record(basis: Basis, channels: Channels, curve: Curve, segment: Stack) -> None:
    record(basis, channels, curve, segment)


class ImplicitMethod(TaylorMethod):
    """The same sets as Taylor steps carry, for stiff systems."""

    def __init__(self, model: Model, channels: Channels, cell: Cell, settings: Settings) -> None:
        super().__init__(model, channels, cell, replace(settings, order=min(settings.order, _HIGHEST_ORDER)))
        self._order = model.remembered(
            ("downstream first", *model.dynamics.values()), lambda: downstream_first(model)
        )
        self._most = self.kept + max(self.kept, 256)
        # A state that starts far below the others is in other units, and is resolved all the same.
        starts = abs(self.polynomial).sum(1)
        self._floors = np.where(starts > FLOOR, _OF_START * starts, np.inf)

    def _allocate(self, basis: Basis) -> None:
        super()._allocate(basis)
        self._accuracy = Accuracy(self.work)
        self._forget()

    def _new_work(self, tape: Tape) -> ImplicitStep:
        # Past a switch, a set follows runs that are not real.
        limits = {} if self.model.has_switches else self.model.limits
        ends = Interval.stack(limits.get(key, EVERYTHING) for key in self.model.states)
        return ImplicitStep(tape, self.basis, self.order, np.stack([ends.lo, ends.hi], axis=1))

    def _step_cost(self) -> float:
        return implicit_cost(self.program.tape, *self.basis[:2], self.order)

    def _forget(self) -> None:
        """After a jump, a switch or a cut, the last step says nothing about the next."""
        self._centre, self._last_step = np.zeros((1, len(self.model.states))), 1.0
        self._balls = np.full((len(self.program.tape.kind), 2), np.nan)

    @quietly
    def advance(self, stretch: Stretch, progress: Progress) -> tuple[Progress, Vector, Stacks]:
        check, tape = self.work, self.program.tape
        if tape.outputs is not check.tape.outputs:
            self.work = check = self._new_work(tape)
            self._accuracy = Accuracy(check)
        if (
            check.tape is not tape
            or (abs(self._centre.sum(0) - self.polynomial[:, 0]) > 1e-9 * self.hints.peak).any()
        ):
            check.tape = tape
            self._forget()
        room = min(_LONGEST_BATCH, 1 + int(_BATCH_WORK / self.cost))
        ends, segments, generators = np.empty(room), self._blank(room), self.generators
        while is_unfinished(stretch, progress, room) and progress.attempts < 2 * room:
            spread = abs(generators).sum(1)
            radius = abs(self.polynomial[:, 1:]).sum(1) + spread
            is_rough = self._choose_lines(radius)
            if np.isnan(self._balls).all() and not np.isfinite(check.lines.offset).all():
                self._balls = self._first_balls()
                is_rough = self._choose_lines(radius)
            stride = propose_stride(stretch, progress, is_rough)
            step, trial, excess, culprit = stride * stretch.length, None, 0.0, NO_SLOT
            if is_exact_step(progress.position, stride, step):
                trial, excess, culprit = self._attempt(generators, spread, radius, step, stretch.tolerance)
            kept = trial is not None and is_accurate(stretch, stride, excess)
            if trial and kept:
                generators = self._keep(trial, step, segments[progress.steps])
                ends[progress.steps] = progress.position + stride
            status = ENCLOSED if trial else UNBOUNDED
            progress = after_attempt(stretch, progress, stride, status, culprit, excess, kept)
        self._reserve(self._most + 4 * len(generators) + len(tape.kind))
        self.generators = generators
        return progress, ends[: progress.steps], segments[: progress.steps].copy()

    def _choose_lines(self, radius: Vector) -> bool:
        check, centre = self.work, self.polynomial[:, 0]
        ends, limits = check.errors.ends, check.errors.invariant
        ends[: len(centre), 0] = np.clip(centre - radius, limits[:, 0], limits[:, 1])
        ends[: len(centre), 1] = np.clip(centre + radius, limits[:, 0], limits[:, 1])
        return choose_lines(check.tape, check.nodes.slots, self._balls, ends, check.lines)

    def _first_balls(self) -> Matrix:
        """Plain intervals may meet a pole that no run is near. The polynomials know better."""
        check = self.work
        self._choose_lines(np.zeros(len(self.polynomial)))
        expand_nodes(
            check.tape, check.basis, check.lines, check.nodes, self.polynomial[None], check.basis.degree, 0
        )
        facts = check.nodes.facts
        return np.stack([facts[:, CENTRE], 1.1 * facts[:, [STRAIGHT, BENT, LOST]].sum(1)], axis=1)

    def _attempt(
        self, generators: Matrix, spread: Vector, radius: Vector, step: float, tolerance: float
    ) -> tuple[Trial | None, float, int]:
        """The trial that holds, if any, the factor by which the step was too long, and the slot at fault."""
        check, polynomial = self.work, self.polynomial
        guess = extrapolated(self._centre, min(step / self._last_step, 2.5), self.order)
        scale = abs(polynomial[:, 0]) + radius + abs(guess[-1])
        scale += np.minimum(RESOLVED * (scale.max() or 1.0), self._floors)
        path = propose_path(check, polynomial, step, guess, scale, min(100 * tolerance, 1e-3))
        if path is None:
            return None, 0.0, self._undefined_slot()
        scale = abs(path[:, :, 0]).sum(0) + radius
        allowed = tolerance * (scale + np.minimum(RESOLVED * scale.max(), self._floors)) + FLOOR
        modes = propose_modes(check.expand(polynomial, generators, path, step), spread + allowed, self._order)
        if not (modes and check.linearise(modes)):
            return None, 0.0, self._undefined_slot()
        bound, trial = search_bound(check)
        if not check.holds(bound, trial):
            return None, 0.0, trial.culprit
        self._path = path
        return trial, self._accuracy.excess_length(trial.needed, allowed), NO_SLOT

    def _undefined_slot(self) -> int:
        nodes, tape = self.work.nodes, self.work.tape
        slots = nodes.slots[
            ~np.isfinite(nodes.facts[nodes.slots]).all(1) & (tape.kind[nodes.slots] != LINEAR)
        ]
        return int(slots[0]) if len(slots) else NO_SLOT

    def _keep(self, trial: Trial, step: float, segment: Stack) -> Matrix:
        """Move to the end of the step, and return the new generators."""
        self.polynomial[:], carried, fresh = self.work.conclude(trial, self.channels, self._curve)
        _record(self.basis, self.channels, self._curve, segment)
        self._centre, self._last_step, self._balls = self._path[:, :, 0], step, end_balls(self.work)
        hints, sizes = self.hints, abs(self.polynomial)
        np.maximum(hints.widest, sizes[:, 1:].sum(1), out=hints.widest)
        np.maximum(hints.peak, sizes[:, 0], out=hints.peak)
        hints.influence[:] += hints.moving * step / (hints.widest + FLOOR) @ sizes
        # The fresh errors of fast modes are not folded, since they would outlast the next step if they were.
        carried = fold(carried, self.kept) if carried.shape[1] + fresh.shape[1] > self._most else carried
        return np.concatenate([carried, fresh], axis=1)
