"""Taylor steps through a flow whose networks are enclosed anew for each step (see `model/relaxation.py`).

A step assumes that every offset stays within a guessed radius, and is kept only if its enclosure stays
strictly inside that. No run can then leave the radius first, so the lines hold throughout the step.
"""

import math
from functools import partial

import numpy as np

from reach.arithmetic.interval import Array
from reach.arithmetic.rounding import ROUNDING, padded, quietly, roundoff
from reach.control.blame import Blame
from reach.control.strides import SHORTEST, Progress, Stretch
from reach.core.cells import Cell
from reach.core.networks import Image, NetworkMap, prepared
from reach.core.sets import Channels
from reach.core.tube import HI, LO
from reach.integration.methods import TaylorMethod
from reach.integration.settings import Settings
from reach.kernels import Stacks, Vector
from reach.model.relaxation import Relaxation

_SLACK = 1.25  # of a guessed radius
_TRIES = 3  # of one step's radii, before it is halved
_OVERHEAD = 2e-4  # the work of one try, apart from its networks and its step


class RelaxedMethod(TaylorMethod):
    """Its further channels are the offsets. `drift` and `spread` guess at their movement in unit time."""

    def __init__(self, relaxation: Relaxation, channels: Channels, cell: Cell, settings: Settings) -> None:
        model, self.inputs, self.lines = relaxation
        self.offsets = [row for line in self.lines for row in line.offsets]
        self.shown, self.own = channels.mid.shape
        added = len(model.states) - self.own
        mid, error = (np.pad(x, ((0, len(self.offsets)), (0, added))) for x in channels)
        mid[np.arange(self.shown, len(mid)), self.offsets] = 1
        super().__init__(model, Channels(mid, error + abs(mid) * roundoff(2 * mid.shape[1])), cell, settings)
        self.hints.carried[self.offsets] = False
        tape = self.program.tape
        self.program = self.program._replace(
            tape=tape._replace(offset=tape.offset.copy(), constant=tape.constant.copy())
        )
        layers = (model.remembered(x.network, partial(prepared, x.network)) for x in self.lines)
        self.networks = [NetworkMap(each, self.basis) for each in layers]
        self.line_blames = [Blame(self.basis.variables) for _ in self.lines]
        self.blames += self.line_blames
        self.drift, self.spread = np.zeros((2, len(self.offsets)))
        self.step_cost, self.straight = self.cost, 0.0  # the last stride, if its lines were exact
        signals = {slot for line in self.lines for slot in line.signals}
        self.is_rough = any(slot not in signals for slot in tape.rough)

    @quietly
    def advance(self, stretch: Stretch, progress: Progress) -> tuple[Progress, Vector, Stacks]:
        """Take one step, or none if even the shortest fails."""
        self.cost, ends, segments = self.step_cost, np.empty(1), self._blank(1)
        if self.jump(self.inputs) is not None:
            return progress._replace(stride=0.0), ends[:0], segments[:0, :, : self.shown]
        self._make_room(self.per_step)
        inputs = self.polynomial[self.offsets], self.generators[self.offsets]
        last = stretch.stops[progress.stop] if len(stretch.stops) else 1.0
        stride, tries, work = min(progress.stride, last - progress.position), 0, self.jump_cost
        # Where no neuron bends, the lines are exact, and steps may be as long as for a smooth flow.
        bent = math.inf if len(stretch.stops) else stretch.longest_rough
        stride = stride if len(stretch.stops) else min(stride, stretch.longest, 4 * self.straight or bent)
        while stride >= SHORTEST:
            time, tries = stride * stretch.length, tries + 1
            shifts, radii = (
                self.drift * time / 2,
                _SLACK * (abs(self.drift) / 2 + self.spread) * time + 2.0**-300,
            )
            images = self._enclose(*inputs, shifts, radii)
            work += _OVERHEAD + sum(image.work for image in images)
            if not (is_straight := self._is_straight(stretch.tolerance)) and stride > bent:
                stride, tries = max(stride / 4, bent), 0
                continue
            free = is_straight and not self.is_rough
            step = stretch._replace(longest_rough=stretch.longest) if free else stretch
            after = self._steps(step, progress._replace(stride=stride), ends, segments)
            work += after.attempts * self.step_cost
            progress = progress._replace(culprit=after.culprit)
            if not after.steps:
                stride = min(after.stride, stride / 2)
                continue
            lo, hi = segments[0, :, self.shown :, LO], segments[0, :, self.shown :, HI]
            self._guess(lo + shifts, hi + shifts, (after.position - progress.position) * stretch.length)
            if (-radii < lo).all() and (hi < radii).all():
                self.set, self._spare = self._spare, self.set
                self.duration, self.straight = self.duration + time, stride * free
                for blame, image in zip(self.line_blames, images, strict=True):
                    blame.note(image)
                self.cost = work
                return after._replace(attempts=1), ends, segments[:, :, : self.shown].copy()
            stride /= 1 if tries % _TRIES else 2
        self.cost = work
        return progress._replace(stride=0.0, attempts=1), ends[:0], segments[:0, :, : self.shown]

    def _enclose(self, polynomial: Array, generators: Array, shifts: Array, radii: Array) -> list[Image]:
        """Choose the lines, for inputs within `radii` of their present values plus `shifts`."""
        tape, used, images, first = self.program.tape, generators.shape[1], [], 0
        centres = polynomial.copy()
        centres[:, 0] += shifts
        # A centre misses by its rounding. The box is that much wider, and the line errs in proportion.
        missed = abs(centres[:, 0]) * ROUNDING
        box = np.asarray(padded(radii + missed, 1))
        for line, network in zip(self.lines, self.networks, strict=True):
            own, count = slice(first, first + len(line.offsets)), len(line.offsets)
            image = network(centres[own], np.concatenate([generators[own], np.diag(box[own])], axis=1))
            carried, moved, new = np.split(image.generators[line.places], [used, used + count], axis=1)
            slopes = moved / box[own]
            error = padded(
                abs(new).sum(1) + abs(slopes) @ (missed + ROUNDING * box)[own], new.shape[1] + count
            )
            tape.offset[line.slopes], tape.constant[line.slopes] = slopes, slopes[..., None]
            tape.constant[line.signals, 0], tape.constant[line.signals, 1] = -error, error
            self.polynomial[line.held], self.generators[line.held] = image.polynomial[line.places], carried
            images.append(image)
            first += count
        self.polynomial[self.offsets], self.generators[self.offsets] = 0, 0
        self.polynomial[self.offsets, 0] = -shifts
        return images

    def _is_straight(self, tolerance: float) -> bool:
        errors = (self.program.tape.constant[line.signals, 1] for line in self.lines)
        sizes = (abs(self.polynomial[line.held]).sum(1) for line in self.lines)
        return all((error <= tolerance * size).all() for error, size in zip(errors, sizes, strict=True))

    def _guess(self, lo: Array, hi: Array, time: float) -> None:
        """From how far the inputs moved in a step."""
        self.drift = np.nan_to_num((lo[-1] + hi[-1]) / (2 * time))
        middle = self.drift * time / 2
        self.spread = np.nan_to_num(
            np.maximum(hi.max(0) - middle, middle - lo.min(0)) / time - abs(self.drift) / 2
        )

    def now(self) -> Stacks:
        return super().now()[:, :, : self.shown].copy()

    def error(self) -> Array:
        return super().error()[: self.shown]

    def looseness(self) -> Array:
        return super().looseness() * (np.arange(len(self.polynomial)) < self.own)
