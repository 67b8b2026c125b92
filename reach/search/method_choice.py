"""Which method a model starts with, and when its whole cell gets a turn with a dearer one."""

from __future__ import annotations

import math
from dataclasses import replace

from reach.integration.integrate import integrate
from reach.integration.methods import taylor_cost
from reach.integration.settings import Settings
from reach.model.prepared import MAX_STATES
from reach.model.system import Range
from reach.search import strategy
from reach.search.pieces import Piece, Subject
from reach.search.queue import Queue, T

_LINEAR_WORK, _BRIEF_WORK = 0.25, 0.5  # that other methods may take before implicit steps get a turn
_MOST_BOX_LEVELS, _GAIN_OF_FINER_BOXES = 5, 0.4  # each level cuts the error of the steps to a quarter
_NEAR_BOX = 8  # how many times as much as the best trial a box may lack, and still be worth shorter steps


class MethodChoice(Queue[T]):
    """Each `_try_` says whether it did any work."""

    has_use_for_coarse_bounds = False

    def _first_sets(self, piece: Piece) -> Settings:
        return piece.subject.sets or strategy.first_sets(piece.subject.outputs, piece.subject.end)

    def _first_step_cost(self, subject: Subject) -> float:
        first = strategy.first_sets(subject.outputs, subject.end)
        return (
            0.0 if first.method == "adjoint" else taylor_cost(subject.outputs, len(subject.root.cell), first)
        )

    def _start_sets(self, pieces: list[Piece]) -> None:
        """The first cell that needs sets also chooses their method."""
        self._try([(piece, self._first_sets(piece)) for piece in pieces if not self.best(piece, box=False)])
        for piece in pieces:
            subject, trial, piece.sets = piece.subject, self.best(piece, box=False), self._first_sets(piece)
            if subject.sets is None and trial:
                self._settle_method(piece, piece.sets, trial)

    def _settle_method(self, piece: Piece, first: Settings, trial: T) -> None:
        if trial.failure and not self._is_enough(piece):
            self._try_lasting(piece)
        if trial.failure and not self._is_enough(piece):
            first = self._method_after_failure(piece, first, trial)
        piece.subject.sets = piece.sets = replace(
            first, max_steps=Settings.max_steps, max_work=Settings.max_work
        )

    def _should_leave_adjoint(self, piece: Piece) -> bool:
        """Its errors are absolute, so forward steps may resolve a signal that is far below the rest."""
        trial = self.best(piece, box=False)
        if piece.depth or not (trial and piece.sets and piece.sets.method == "adjoint"):
            return False
        most = MAX_STATES if trial.failure else strategy.MOST_DENSE_STATES
        return not (piece.score > 0 or self.ceiling < 0) and len(piece.subject.outputs.model.states) <= most

    def _method_after_failure(self, piece: Piece, first: Settings, failed: T) -> Settings:
        """Linearising comes first if the central run is stiff, or a disturbance makes the zonotope large."""
        if first.method == "adjoint":
            return first
        subject, patient = piece.subject, replace(first, max_steps=Settings.max_steps)
        model, central = subject.outputs.model, (failed.failure, failed.reached, failed.work)
        if piece.node.cell and not (strategy.blew_up(failed.failure) and failed.reached > subject.end / 2):
            centre = {key: Range(span.middle, span.middle) for key, span in piece.node.cell.items()}
            tube = integrate(subject.outputs, centre, first, subject.end, self.deadline)
            central = tube.failure, tube.reached, tube.work
            self.work += tube.work
        stiff, states = strategy.ran_out(central[0]), len(model.states)
        implicit = stiff and states <= strategy.MOST_IMPLICIT_STATES
        options = []
        if model.disturbed and states <= strategy.MOST_DENSE_STATES and (stiff or not model.is_hybrid):
            options.append(strategy.LINEAR)
        elif stiff and states <= strategy.FEW_STATES:
            options.append(replace(strategy.LINEAR, max_work=_LINEAR_WORK))
        # A system that is only a little stiff is quickest by Taylor steps.
        expected = central[2] * float(subject.end) / float(central[1]) if central[1] else math.inf
        if not implicit or expected < _BRIEF_WORK:
            options.append(patient)
        options += [strategy.first_implicit(model)] * implicit
        promise = {}
        while options:
            settings = options.pop(0)
            known = settings is patient and not strategy.ran_out(failed.failure)
            (trial,) = [failed] if known else self._try([(piece, settings)])
            promise[settings] = strategy.promise(trial, subject.end, len(piece.node.cell))
            if piece.score > 0:
                return settings
            if (
                settings.method == "implicit"
                and patient not in promise
                and expected < min(trial.work * 5, 20)
            ):
                options.append(patient)
        if stiff and piece.score == -math.inf:  # before single runs, which are dear here
            self._try_lasting(piece, now=True)
        return max(promise, key=promise.__getitem__)

    def _try_lasting(self, piece: Piece, now: bool = False) -> bool:
        subject, spent = piece.subject, math.inf if now else piece.subject.spent
        is_due = strategy.is_lasting_due(subject.outputs.model, subject.root.evidence, spent)
        if is_due := is_due and self.has_use_for_coarse_bounds and self.is_open(piece):
            self._try([(self._whole(piece), strategy.LASTING)])
            self.rescore(piece)
            self.reorder()
        return is_due

    def _try_finer_box(self, piece: Piece) -> bool:
        """No cut narrows a disturbance, which sets linearise over. Boxes of a monotone model lose nothing."""
        subject = piece.subject
        boxes = [t for t in subject.root.evidence if t.settings.method == "box" and not t.settings.lasting]
        if not (
            self.is_open(piece) and subject.outputs.model.disturbed and 0 < len(boxes) <= _MOST_BOX_LEVELS
        ):
            return False
        whole = self._whole(piece)
        scores = [self.merit(whole, trial) for trial in boxes]
        if len(scores) > 1:
            pays = scores[-1] - scores[-2] > _GAIN_OF_FINER_BOXES * -scores[-2]
        else:
            pays = scores[0] > _NEAR_BOX * piece.score
        if not (pays and math.isfinite(scores[-1]) and subject.spent > boxes[-1].work):
            return False
        self._try([(whole, strategy.finer(boxes[-1].settings))])
        self.reorder()
        return True

    def _try_implicit(self, piece: Piece) -> bool:
        """Implicit steps are dear, but keep errors far smaller, so the whole cell gets a turn with them."""
        subject = piece.subject
        if not (self.is_open(piece) and subject.sets):
            return False
        settings = strategy.due_implicit(
            subject.outputs.model, subject.sets, subject.root.evidence, subject.spent
        )
        if not settings:
            return False
        whole = self._whole(piece)
        before = self.best(whole, box=False)
        (after,) = self._try([(whole, replace(settings, max_work=min(settings.max_work, 8 + subject.spent)))])
        is_tighter = self.best(whole, box=False) is after and self._is_near(self.merit(whole, after))
        if before and strategy.is_worth_more(after, before, len(piece.node.cell), is_tighter):
            self._adopt(piece, settings)
        self.reorder()
        return True

    def _try_clocks(self, piece: Piece) -> bool:
        """If clocks are due, try them on the largest cell around this one that has not had them."""
        subject, failed = piece.subject, self.best(piece, box=False)
        undecided = subject.root.cell and not piece.score > 0 and strategy.suits_clocks(subject.outputs.model)
        if not (undecided and failed and piece.sets and subject.clocks.are_due(piece.sets, failed)):
            return False
        without = [n for n in piece.node.lineage() if not any(trial.settings.clocks for trial in n.evidence)]
        if not without:
            return False
        around = piece if without[-1] is piece.node else Piece(subject, without[-1], depth=piece.depth)
        self.rescore(around)
        before = self.best(around, box=False) or failed
        (after,) = self._try([(around, settings := strategy.with_clocks(piece.sets))])
        if subject.clocks.paid(before, after):
            around.sets, subject.spent_at_degree = settings, 0
        self.reorder()
        return True

    def _try_parts(self, piece: Piece) -> bool:
        """Once cuts at the start have had their chance, try cuts on the way."""
        subject, failed = piece.subject, self.best(piece, box=False)
        if not (self.is_open(piece) and failed and strategy.blew_up(failed.failure)):
            return False
        if settings := strategy.due_parts(subject.outputs.model, subject.root.evidence, subject.spent):
            (trial,) = self._try([(self._whole(piece), settings)])
            if not trial.failure:
                self._adopt(piece, settings)
            self.reorder()
        return bool(settings)

    def _adopt(self, piece: Piece, settings: Settings) -> None:
        piece.subject.sets = settings
        for each in (piece, *self.pieces):
            each.sets = settings if each.subject is piece.subject and each.sets else each.sets
