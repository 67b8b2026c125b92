"""Choose methods, degrees, steps and splits until a flowpipe's final widths are close to the true ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from reach.arithmetic.interval import Array
from reach.arithmetic.rounding import quietly
from reach.core.tube import Tube
from reach.deadline import Deadline
from reach.errors import InputError
from reach.expression import Real, exact
from reach.integration.integrate import integrate
from reach.integration.settings import Cell, Settings
from reach.model.ensemble import Ensemble
from reach.model.system import Range, System
from reach.pipe import Flowpipe, Part, all_outputs
from reach.search import strategy
from reach.search.pool import spread
from reach.sets.zonotope import Zonotope

BUDGET = 30.0  # work, in units of roughly a second of one core
_TIGHTENING = 0.5  # more work once the horizon is reached
_NEGLIGIBLE = 1e-6  # a width this far below a quantity's size is not worth work


def flowpipe(
    system: System,
    initial: Mapping[str, Any] | Zonotope,
    horizon: Real,
    *,
    constants: Mapping[str, Any] | None = None,
    gap: float = 0.1,
    time_limit: float | None = None,
) -> Flowpipe:
    """Enclose every run of a system. Starts and constants are numbers, (low, high) pairs or expressions."""
    if isinstance(initial, Zonotope):
        initial, coordinates = initial.starts(system.states)
        constants = {**(constants or {}), **coordinates}
    return enclose(Ensemble(system, initial, constants), horizon, gap=gap, deadline=Deadline(time_limit))


def enclose(
    ensemble: Ensemble,
    horizon: Real,
    *,
    gap: float = 0.1,
    deadline: Deadline | None = None,
    progress: Callable[[str], None] | None = None,
) -> Flowpipe:
    """Enclose every run up to the horizon, aiming for final widths within `gap` of the true ones."""
    if not exact(horizon) > 0:
        raise InputError("The horizon must be above 0.")
    return _Search(ensemble, exact(horizon), gap, deadline or Deadline(), progress).run()


@dataclass(frozen=True)
class _Piece:
    cell: Cell
    settings: Settings
    tube: Tube


def _final(pieces: list[_Piece]) -> Array:
    """Bounds at the horizon, shaped [side, piece, channel]."""
    return np.array([[piece.tube.curves[-1, 0, :, side] for piece in pieces] for side in (0, 1)])


class _Search:
    def __init__(
        self, ensemble: Ensemble, horizon: Fraction, gap: float, deadline: Deadline, progress: Callable | None
    ) -> None:
        self.outputs, self.horizon, self.gap = all_outputs(ensemble), horizon, gap
        self.model, self.whole = self.outputs.model, ensemble.ranges
        self.deadline, self.progress, self.work, self.limit = deadline, progress, 0.0, BUDGET
        self.clocks = strategy.ClockTrials()

    def run(self) -> Flowpipe:
        pieces = self._integrate([(self.whole, strategy.first_taylor(self.model))])
        if pieces[0].tube.failure:
            pieces = [self._after_failure(pieces[0])]
        whole = pieces[0]
        boxes: list[_Piece] = []
        if (pieces[0].tube.failure or self._rough) and strategy.suits_box(self.model):
            boxes = self._integrate([(self.whole, strategy.finer(strategy.BOX))])
        boxed = bool(boxes) and not boxes[0].tube.failure
        kinked = self.whole and "relu" in self.model.flow.kinds  # then splitting comes first
        if self._rough and not (pieces[0].tube.failure or kinked):
            pieces = [self._shorten_steps(pieces[0])]
        widths: list[Array] = []
        while self.work < self.limit and not self.deadline.passed:
            failed = [piece for piece in pieces if piece.tube.failure]
            if self.progress:
                reached = float(min(piece.tube.reached for piece in pieces))
                self.progress(
                    f"Enclosing: reached t = {reached:.4g} in {len(pieces)} cell{'s' * (len(pieces) > 1)}"
                )
            if not failed or boxed or self._hopeless(failed):
                self.limit = min(self.limit, self.work + _TIGHTENING * (3 if failed and boxed else 1))
            chosen = sorted(failed, key=lambda piece: piece.tube.reached) or self._loose(pieces)
            if failed and self.whole and self.clocks.are_due(chosen[0].settings, chosen[0].tube):
                pieces = self._try_clocks(pieces, chosen[0] if self.clocks.adopted else whole)
                continue
            chosen = chosen[: 1 + len(pieces) // 4]
            if self.model.disturbed and not failed:
                # The zonotope is no estimate of the error here, so halve every cell while that helps.
                widths.append(np.ptp(_final(pieces), axis=(0, 1)))
                stalled = len(widths) > 2 and (widths[-3] <= (1 + self.gap) * widths[-1]).all()
                chosen = [] if stalled or set(self.model.flow.kinds) <= {"noise"} else pieces
            jobs = [self._improvements(piece, len(pieces)) for piece in chosen]
            if not jobs or not all(jobs):
                break
            new = self._integrate([job for some in jobs for job in some])
            if self.deadline.passed or (not failed and any(piece.tube.failure for piece in new)):
                break
            pieces = [piece for piece in pieces if all(piece is not old for old in chosen)] + new
        parts = [
            Part(p.cell, *zip(*((x.settings, x.tube) for x in (p, *boxes)), strict=True)) for p in pieces
        ]
        return Flowpipe(self.outputs, self.horizon, parts)

    @property
    def _rough(self) -> bool:
        return self.model.flow.tape.rough.size > 0

    def _integrate(self, jobs: list[tuple[Cell, Settings]]) -> list[_Piece]:
        left = max(0.5, self.limit - self.work)
        jobs = [(cell, replace(settings, max_work=left)) for cell, settings in jobs]
        tubes = spread(integrate, [(self.outputs, *job, self.horizon, self.deadline) for job in jobs])
        self.work += sum(tube.work for tube in tubes)
        for (_, settings), tube in zip(jobs, tubes, strict=True):
            if settings.method != "box":
                self.clocks.note(tube)
        return [_Piece(*job, tube) for job, tube in zip(jobs, tubes, strict=True)]

    def _after_failure(self, first: _Piece) -> _Piece:
        options, work = strategy.after_failure(
            self.outputs, self.horizon, first.settings, first.tube, self.deadline
        )
        self.work += work
        tried = []
        for settings in options:
            known = settings.method == "taylor" and not strategy.ran_out(first.tube.failure)
            tried += (
                [replace(first, settings=settings)] if known else self._integrate([(self.whole, settings)])
            )
            if not tried[-1].tube.failure:
                break
        return max(
            tried, key=lambda piece: strategy.promise(piece.tube.reached / self.horizon, piece.tube.work)
        )

    def _try_clocks(self, pieces: list[_Piece], old: _Piece) -> list[_Piece]:
        """`old` is one of the pieces, or the whole cell, which then replaces them all if clocks pay."""
        (new,) = self._integrate([(old.cell, strategy.with_clocks(old.settings))])
        if not self.clocks.paid(old.tube, new.tube):
            return pieces
        return [new] if old.cell == self.whole else [new if piece is old else piece for piece in pieces]

    def _hopeless(self, failed: list[_Piece]) -> bool:
        """A cell that still fails when it is tiny holds a run that blows up, or needs too many steps."""
        shares = [
            np.prod([float((p.cell[k].hi - p.cell[k].lo) / (s.hi - s.lo)) for k, s in self.whole.items()])
            for p in failed
        ]
        return float(min(shares)) < 2.0 ** -(8 + 2 * len(self.whole)) or strategy.ran_out(
            failed[0].tube.failure
        )

    @quietly
    def _shorten_steps(self, piece: _Piece) -> _Piece:
        """What a disturbance adds is not an error, so the only test is whether shorter steps help."""
        while 4 * piece.tube.work < _TIGHTENING:
            (finer,) = self._integrate([(piece.cell, strategy.finer(piece.settings))])
            if finer.tube.failure:
                break
            before, after = (np.ptp(p.tube.curves[-1, 0, :, :2], axis=1) for p in (piece, finer))
            if not (before > (1 + self.gap / 2) * after).any():
                break
            piece = finer
        return piece

    @quietly
    def _loose(self, pieces: list[_Piece]) -> list[_Piece]:
        """Pieces that exceed the estimated true final range by more than the gap allows, worst first."""
        lo, hi = _final(pieces)
        error = np.array([piece.tube.error for piece in pieces])
        least, most = (lo + error).min(0), (hi - error).max(0)
        size = np.max([abs(piece.tube.curves[..., 2]).max((0, 1)) for piece in pieces], axis=0)
        allowed = self.gap / 2 * np.maximum(most - least, 0) + _NEGLIGIBLE * size + 1e-200
        excess = (np.maximum(least - lo, hi - most) / allowed)[:, ~self.outputs.conserved].max(1, initial=0)
        return [pieces[i] for i in np.argsort(-excess) if excess[i] > 1]

    def _improvements(self, piece: _Piece, count: int) -> list[tuple[Cell, Settings]]:
        higher = strategy.higher_degree(self.model, piece.settings)
        if (
            higher
            and count == 1
            and not (piece.tube.failure or self._rough)
            and 32 * piece.tube.work > strategy.COMPILING
        ):
            return [(piece.cell, higher)]
        linear, curved = map(strategy.relative, piece.tube.influence)
        if cut := strategy.cut(self.whole, piece.cell, curved + 0.1 * linear):
            key, at = cut
            halves = Range(piece.cell[key].lo, at), Range(at, piece.cell[key].hi)
            return [({**piece.cell, key: half}, piece.settings) for half in halves]
        sharper = strategy.finer(piece.settings)
        return [(piece.cell, sharper)] if piece.settings.tolerance > 1e-14 and not self._rough else []
