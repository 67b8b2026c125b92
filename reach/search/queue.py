"""The cells that wait for work, lowest score first, and the accounts of the trials on them."""

from __future__ import annotations

import heapq
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Generic, TypeVar

from reach.deadline import Deadline
from reach.integration.settings import Settings
from reach.search.pieces import CREDIT, Piece
from reach.search.strategy import Trial

T = TypeVar("T", bound=Trial)

_LEAST_WORK = 0.2  # that one trial is allowed, however little is left
_GAIN_WHEN_NEAR, _GAIN_WHEN_FAR = 0.05, 0.5  # shares of the way to the target


class Queue(ABC, Generic[T]):
    """Scores rise towards `ceiling`, and a cell above `target` needs no more work."""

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

    def is_open(self, piece: Piece) -> bool:
        """Whether the answer itself, and not just its width, depends on this cell."""
        return piece.score == -math.inf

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

    def reorder(self) -> None:
        waiting, self._heap = [entry[-1] for entry in self._heap], []
        for piece in waiting:
            self._push(piece)

    def _is_enough(self, piece: Piece) -> bool:
        return piece.score > max(self.target, 0)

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
