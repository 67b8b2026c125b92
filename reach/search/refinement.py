"""The one loop of `reach` and `verify`: always improve the cell with the lowest score.

A cell is improved by another method, own clocks, shorter steps or a higher degree, and otherwise halved.
Nothing here is trusted. It only decides what to ask of the core.
"""

from __future__ import annotations

import heapq
import math
from abc import abstractmethod
from dataclasses import replace
from fractions import Fraction

import numpy as np

from reach.arithmetic.interval import Array
from reach.integration.methods import taylor_cost
from reach.integration.settings import Settings
from reach.search import strategy
from reach.search.method_choice import MethodChoice
from reach.search.pieces import Piece, Subject
from reach.search.queue import T

MOST_LEVELS = 3  # of shorter steps
_LARGEST_BATCH = 16
_CHEAP_STEP = 1e-4  # the work of a Taylor step, up to which sets go before boxes
_SETS_EVERY = 5  # halvings, while boxes pay and sets do not
_REFINE_COARSE_EVERY, _REFINE_SMOOTH_EVERY = 4, 8  # halvings between two tries of shorter steps
# The degree rises once curvature has cost this many trials: soon while steps are cheap, and then rarely.
_TRIALS_AT_CHEAP_DEGREE, _TRIALS_AT_DEAR_DEGREE, _DEAR_STEP = 0.9, 24, 4e-5
_GAIN_OF_A_CUT, _MOST_IDLE_CUTS = 0.02, 3
_WHOLE_CELL_STEP = 2e-4  # the work of a step up to which a higher degree is tried before the first cut
_GAIN_OF_REFINING = 0.2  # a share of the way to the target


class Refinement(MethodChoice[T]):
    @abstractmethod
    def is_finished(self) -> bool: ...

    def leverage(self, piece: Piece, trial: T) -> tuple[Array, bool]:
        """How much halving each range would help, and whether it is curvature that the score lacks."""
        linear, curved = map(strategy.relative, trial.influence)
        return curved + 0.1 * linear, True

    def wants_box(self, piece: Piece) -> bool:
        """After a first trial with sets."""
        return not self._is_enough(piece)

    def may_split(self, piece: Piece) -> bool:
        return True

    def is_overtaken(self, batch: list[Piece]) -> bool:
        """A chance for other work before each round. True if the batch should then be chosen anew."""
        return False

    def refining_paid(self, before: float, after: float) -> bool:
        return after - before > _GAIN_OF_REFINING * (self.target - before)

    def begin(self, pieces: list[Piece]) -> None:
        """Try the cheaper of boxes and sets on whole cells, and the other where that is not enough."""
        for piece in pieces:
            piece.box = strategy.BOX if strategy.suits_boxes(piece.subject.outputs.model) else None
        cheap = [piece for piece in pieces if self._first_step_cost(piece.subject) <= _CHEAP_STEP]
        self._try([(piece, self._first_sets(piece)) for piece in cheap])
        for piece in cheap:
            by_adjoint = self._first_sets(piece).method == "adjoint" and math.isfinite(piece.score)
            piece.box = piece.box if self.wants_box(piece) and not by_adjoint else None
        self._try([(piece, piece.box) for piece in pieces])
        for piece in (piece for piece in pieces if piece not in cheap):
            self._try_lasting(piece)
        self._start_sets([piece for piece in pieces if not self._is_enough(piece) or piece in cheap])

    def refine(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            self._push(piece)
        while not self.is_finished():
            count = min(_LARGEST_BATCH, 1 + sum(entry[0] <= self.urgent for entry in self._heap) // 3)
            batch = [heapq.heappop(self._heap)[-1] for _ in range(min(count, len(self._heap)))]
            for piece in batch if self.is_overtaken(batch) else self._improve_all(batch):
                self._push(piece)

    @property
    def urgent(self) -> float:
        """Cells up to this score will surely need work, so they can be taken together."""
        return self.target

    def _improve_all(self, batch: list[Piece]) -> list[Piece]:
        parts = [part for piece in batch for part in self._improve(piece)]
        new = [part for part in parts if part not in batch]
        boxed = [part for part in new if part.box and (not part.sets or part.subject.credit[True] > 0)]
        self._try([(part, part.box) for part in boxed])
        # While boxes pay and sets do not, sets get a chance only on cells that are much smaller.
        idle = [part for part in boxed if self._is_near(part.score) and part.depth % _SETS_EVERY]
        idle = [part for part in idle if part.subject.credit[False] <= 0]
        self._try([(part, part.sets) for part in new if part.score <= self.target and part not in idle])
        return parts

    def _improve(self, piece: Piece) -> list[Piece]:
        """Work on the piece itself and return it, or return its parts."""
        before = piece.score
        self.rescore(piece)  # a cell around it may have gained since it was chosen
        if (
            piece.score > before
            or self._try_lasting(piece)
            or self._try_finer_box(piece)
            or self._try_parts(piece)
            or self._try_implicit(piece)
            or self._try_clocks(piece)
        ):
            return [piece]
        best, cut = self.best(piece), self._cut(piece)
        may_refine = best is not None and piece.level < MOST_LEVELS and not piece.refined
        if piece.sets is None and not (piece.score > 0 and may_refine):
            self._start_sets([piece])
        elif best and may_refine and (cut is None or self._is_worth_refining(piece, best)):
            self._shorten_steps(piece, best, keep=cut is None)
        elif self._should_leave_adjoint(piece):
            piece.subject.sets, piece.sets = None, strategy.first_taylor(piece.subject.outputs.model)
            self._settle_method(piece, piece.sets, *self._try([(piece, piece.sets)]))
        elif best and (higher := self._higher_degree_first(piece, best)):
            piece.subject.sets = piece.sets = higher
            self._try([(piece, higher)])
        elif cut:
            return self._split(piece, cut, best)
        else:
            self.exhausted.append(piece)
            return []
        return [piece]

    def _cut(self, piece: Piece) -> tuple[str, Fraction] | None:
        subject, trial = piece.subject, self.best(piece, box=False)
        if trial:
            piece.influence, curved = self.leverage(piece, trial)
            if curved and subject.sets and not trial.settings.clocks:
                self._consider_degree(subject, subject.sets, trial)
        elif piece.influence is None:
            piece.influence = np.zeros(len(subject.root.cell))
        if self._idle_cuts(piece) >= _MOST_IDLE_CUTS:
            # Slopes miss a range about whose middle the score is symmetric, so the widest one gets a turn.
            piece.influence = np.zeros(len(subject.root.cell))
        return (
            strategy.cut(subject.root.cell, piece.node.cell, piece.influence)
            if self.may_split(piece)
            else None
        )

    def _idle_cuts(self, piece: Piece) -> int:
        missing = self.target - piece.score
        idle = 0 <= piece.score - piece.inherited_score < _GAIN_OF_A_CUT * missing < math.inf
        return piece.idle_cuts + 1 if idle else 0

    def _consider_degree(self, subject: Subject, sets: Settings, trial: T) -> None:
        subject.spent_at_degree += trial.work * (trial.settings.degree == sets.degree)
        if higher := strategy.higher_degree(subject.outputs.model, sets):
            cheap = taylor_cost(subject.outputs, len(subject.root.cell), sets) < _DEAR_STEP
            cheap = cheap and not strategy.is_rough(subject.outputs.model)
            if (
                subject.spent_at_degree
                > (_TRIALS_AT_CHEAP_DEGREE if cheap else _TRIALS_AT_DEAR_DEGREE) * trial.work
            ):
                subject.sets, subject.spent_at_degree = higher, 0.0

    def _higher_degree_first(self, piece: Piece, best: T) -> Settings | None:
        """A whole cell that got through, but curves too much, is tried again at the next degree if cheap."""
        subject, sets = piece.subject, piece.sets
        if piece.depth or best.failure or not sets or sets.clocks or not self.leverage(piece, best)[1]:
            return None
        model = subject.outputs.model
        higher = None if strategy.is_rough(model) else strategy.higher_degree(model, sets)
        affordable = higher and taylor_cost(subject.outputs, len(piece.node.cell), higher) < _WHOLE_CELL_STEP
        return higher if affordable and best.settings.method == "taylor" else None

    def _split(self, piece: Piece, cut: tuple[str, Fraction], best: T | None) -> list[Piece]:
        subject, sets = piece.subject, piece.sets
        if sets and subject.sets:
            # Clocks blur time and correlations, so where they arrive but do not decide, parts try without.
            blurred = best and best.settings.clocks and not (best.failure or piece.score > 0)
            sets = subject.sets if blurred else replace(sets, degree=subject.sets.degree)
        box = piece.box if not best or best.settings.method == "box" or best.failure else None
        influence = np.where([key == cut[0] for key in subject.root.cell], 0.5, 1) * piece.influence
        parts = [
            Piece(subject, node, box, sets, piece.level, piece.depth + 1, influence)
            for node in piece.node.split(*cut)
            if not subject.outputs.model.ensemble.excludes(node.cell)
        ]
        for part in parts:
            part.idle_cuts, part.inherited_score = self._idle_cuts(piece) % _MOST_IDLE_CUTS, piece.score
            self.rescore(part)
        return parts

    def _is_worth_refining(self, piece: Piece, best: T) -> bool:
        by_box = best.settings.method == "box"
        if not math.isfinite(piece.score) or (by_box and not self._is_near(piece.score)):
            return False
        if piece.subject.outputs.model.is_hybrid and piece.depth < _REFINE_COARSE_EVERY:
            return False  # a wide set loses most where it straddles a guard, and only cuts help there
        if by_box or best.settings.method == "adjoint" or strategy.is_rough(piece.subject.outputs.model):
            return piece.depth % _REFINE_COARSE_EVERY == 0
        return (piece.depth + 1) % _REFINE_SMOOTH_EVERY == 0

    def _shorten_steps(self, piece: Piece, best: T, keep: bool) -> None:
        """Try shorter steps, and keep them if they pay or nothing else is left."""
        which, before = "box" if best.settings.method == "box" else "sets", piece.score
        settings = strategy.finer(getattr(piece, which) or best.settings)
        piece.level += 1
        self._try([(piece, settings)])
        if self.refining_paid(before, piece.score) or (keep and which == "sets"):
            setattr(piece, which, settings)
        elif keep and piece.sets:  # the sets' steps are all that is left to try
            piece.sets = strategy.finer(piece.sets)
            self._try([(piece, piece.sets)])
        else:
            piece.level, piece.refined = piece.level - 1, True
