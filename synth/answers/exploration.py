"""The answer of `explore`: which draws hold, and what share they are."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from reach.model.system import Range
from stlset.outcome import Bounds
from synth.answers.base import Answer
from synth.formats import RESULT_FORMAT
from synth.problem.drawn import shown

if TYPE_CHECKING:
    from reach.core.cells import Cell
    from stlset.exploring import Survey
    from synth.loading import Problem

_PLACES = 10**9  # to which the share is rounded outward


@dataclass(frozen=True, repr=False)
class Exploration(Answer):
    """`parameters` are those that were fixed, and `width` is what was asked of `share`."""

    survey: Survey
    width: float
    parameters: dict[str, Fraction]
    problem: Problem
    why_wide: str | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def share(self) -> Bounds:
        """Proved bounds on the probability that every run of a draw holds."""
        lower, upper = self.survey.region.share
        lower, upper = (
            Fraction(math.floor(lower * _PLACES), _PLACES),
            Fraction(math.ceil(upper * _PLACES), _PLACES),
        )
        return float(lower), float(upper)

    @property
    def verdict(self) -> str:
        return "complete" if self.share[1] - self.share[0] <= self.width else "incomplete"

    @property
    def reason(self) -> str | None:
        reason = None if self.verdict == "complete" else self.survey.reason or self.why_wide
        return reason and shown(reason)

    @property
    def sampled_share(self) -> dict[str, Any] | None:
        """An estimate with its 95 % confidence interval. It is not proved."""
        found = self.survey.sample
        return {"estimate": found.share, "interval": found.interval, "draws": found.draws} if found else None

    @property
    def influence(self) -> dict[str, float]:
        """By sampling: the mean change of the margin when that value alone is drawn again. Largest first."""
        return {
            shown(key): size
            for key, size in (self.survey.sample.influence if self.survey.sample else {}).items()
        }

    @property
    def boxes(self) -> list[dict[str, Any]]:
        return [{"box": _named(box), "verdict": str(verdict)} for box, verdict in self.survey.region.boxes]

    @property
    def best_box(self) -> dict[str, Range] | None:
        return _named(self.survey.best_box) if self.survey.best_box else None

    @property
    def left_out(self) -> list[str]:
        return self.survey.left_out

    def record(self) -> dict[str, Any]:
        keys = "verdict reason share sampled_share best_box influence parameters left_out warnings boxes"
        return {"format": RESULT_FORMAT} | {key: getattr(self, key) for key in keys.split()}


def _named(box: Cell) -> dict[str, Range]:
    return {shown(key): span for key, span in box.items()}
