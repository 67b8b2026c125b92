"""The one loop of `reach` and `verify`: always improve the cell with the lowest score.

A cell is improved by another method, own clocks, shorter steps or a higher degree, and otherwise halved.
Nothing here is trusted. It only decides what to ask of the core.
"""

from __future__ import annotations

import heapq
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Generic, TypeVar

import numpy as np

from reach.arithmetic.interval import Array
from reach.deadline import Deadline
from reach.integration.integrate import integrate
from reach.integration.methods import taylor_cost
from reach.integration.settings import Settings
from reach.model.prepared import MAX_STATES
from reach.model.system import Range
from reach.search import strategy
from reach.search.pieces import CREDIT, Piece, Subject
from reach.search.strategy import Trial

T = TypeVar("T", bound=Trial)

MOST_LEVELS = 3  # of shorter steps
_LARGEST_BATCH = 16
_CHEAP_STEP = 1e-4  # the work of a Taylor step, up to which sets go before boxes
_LEAST_WORK = 0.2  # that one trial is allowed, however little is left
_SETS_EVERY = 5  # halvings, while boxes pay and sets do not
_REFINE_COARSE_EVERY, _REFINE_SMOOTH_EVERY = 4, 8  # halvings between two tries of shorter steps
# The degree rises once curvature has cost this many trials: soon while steps are cheap, and then rarely.
_TRIALS_AT_CHEAP_DEGREE, _TRIALS_AT_DEAR_DEGREE, _DEAR_STEP = 0.9, 24, 4e-5
_LINEAR_WORK, _BRIEF_WORK = 0.25, 0.5  # that other methods may take before implicit steps get a turn
_GAIN_OF_A_CUT, _MOST_IDLE_CUTS = 0.02, 3
_MOST_BOX_LEVELS, _GAIN_OF_FINER_BOXES = 5, 0.4  # each level cuts the error of the steps to a quarter
_NEAR_BOX = 8  # how many times as much as the best trial a box may lack, and still be worth shorter steps
_WHOLE_CELL_STEP = 2e-4  # the work of a step up to which a higher degree is tried before the first cut
_GAIN_WHEN_NEAR, _GAIN_WHEN_FAR, _GAIN_OF_REFINING = 0.05, 0.5, 0.2  # shares of the way to the target


class Refinement(ABC, Generic[T]):
    """Scores rise towards `ceiling`, and a cell above `target` needs no more work."""

    has_use_for_coarse_bounds = False

    def __init__(self, budget: float, deadline: Deadline) -> None:
        self.deadline, self.work, self.limit, self.ceiling = deadline, 0.0, budget, math.inf
        self.exhausted: list[Piece] = []
        self._heap: list[tuple[float, float, int, Piece]] = []
        self._order = itertools.count()

    @property
    @abstractmethod
    def target(self) -> float: ...

    @abstractmethod
    def run_trials(self, jobs: Sequence[tuple[Piece, Settings]]) -> list[T]: ...

    @abstractmethod
    def rescore(self, piece: Piece) -> None:
        """Set `score` and `weakest` from the trials of the cell and of those around it."""

    @abstractmethod
    def merit(self, piece: Piece, trial: T) -> float:
        """The score that one trial alone gives."""

    @abstractmethod
    def is_finished(self) -> bool: ...

    def leverage(self, piece: Piece, trial: T) -> tuple[Array, bool]:
        """How much halving each range would help, and whether it is curvature that the score lacks."""
        linear, curved = map(strategy.relative, trial.influence)
        return curved + 0.1 * linear, True

    def wants_box(self, piece: Piece) -> bool:
        """After a first trial with sets."""
        return not self._is_enough(piece)

    def is_open(self, piece: Piece) -> bool:
        """Whether the answer itself, and not just its width, depends on this cell."""
        return piece.score == -math.inf

    def may_split(self, piece: Piece) -> bool:
        return True

    def is_overtaken(self, batch: list[Piece]) -> bool:
        """A chance for other work before each round. True if the batch should then be chosen anew."""
        return False

    def refining_paid(self, before: float, after: float) -> bool:
        return after - before > _GAIN_OF_REFINING * (self.target - before)

    @property
    def pieces(self) -> list[Piece]:
        return [*self.exhausted, *(entry[-1] for entry in self._heap)]

    @property
    def next_score(self) -> float:
        """That of the piece whose turn is next."""
        return self._heap[0][0] if self._heap else math.inf

    def best(self, piece: Piece, box: bool | None = None) -> T | None:
        """The cell's own best trial: by boxes, by sets, or by either."""
        stepped = [trial for trial in piece.node.evidence if not trial.settings.lasting]
        found = [trial for trial in stepped if box in (None, trial.settings.method == "box")]
        return max(
            reversed(found), key=lambda t: (self.merit(piece, t), t.settings.method != "box"), default=None
        )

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

    def reorder(self) -> None:
        waiting, self._heap = [entry[-1] for entry in self._heap], []
        for piece in waiting:
            self._push(piece)

    @property
    def urgent(self) -> float:
        """Cells up to this score will surely need work, so they can be taken together."""
        return self.target

    def _is_enough(self, piece: Piece) -> bool:
        return piece.score > max(self.target, 0)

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

    def _whole(self, piece: Piece) -> Piece:
        whole = piece if piece.node is piece.subject.root else Piece(piece.subject, piece.subject.root)
        self.rescore(whole)
        return whole

    def _try(self, wanted: Sequence[tuple[Piece, Settings | None]]) -> list[T]:
        left = max(_LEAST_WORK, self.limit - self.work)
        jobs = [(piece, replace(each, max_work=min(each.max_work, left))) for piece, each in wanted if each]
        trials = self.run_trials(jobs) if jobs else []
        for (piece, settings), trial in zip(jobs, trials, strict=True):
            piece.node.evidence.append(trial)
            before, credit, by_box = piece.score, piece.subject.credit, settings.method == "box"
            self.rescore(piece)
            credit[by_box] = CREDIT if self._paid(before, piece.score) else credit[by_box] - 1
            self.work, piece.subject.spent = self.work + trial.work, piece.subject.spent + trial.work
            if not by_box:
                piece.subject.clocks.note(trial)
        return trials

    def _paid(self, before: float, after: float) -> bool:
        """A gain counts if it closes much of the distance to the target, or some of a short one."""
        missing = max(self.target - after, 0) if math.isfinite(self.target) else abs(after)
        return after - before > (_GAIN_WHEN_NEAR if self._is_near(after) else _GAIN_WHEN_FAR) * missing

    def _is_near(self, score: float) -> bool:
        return self.ceiling - score < 3 * abs(self.ceiling)

    def _push(self, piece: Piece) -> None:
        self.rescore(piece)
        trial = self.best(piece, box=False)
        heapq.heappush(
            self._heap, (piece.score, float(trial.reached) if trial else 0.0, next(self._order), piece)
        )
