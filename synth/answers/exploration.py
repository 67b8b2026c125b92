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
    """What `explore` returns: which draws hold, and what share they are.

    Attributes:
        share: Proved (lower, upper) around the probability that a draw holds.
        verdict: `complete` if those are within `width` of each other, or else `incomplete`.
        reason: Why they are not.
        width: What was asked for.
        sampled_share: An `estimate`, its 95 % confidence `interval` and the number of `draws`. Not proved.
        boxes: Each `box` of drawn values, with its `verdict`.
        best_box: A large box that is proved throughout, or None.
        influence: By sampling: the mean change of the margin when that value alone is drawn again.
        parameters: Those that were fixed.
        left_out: The states on which no requirement depends, which the proof does not cover.
        warnings: What looks like a mistake, but is allowed.

    Methods:
        to_json: What `--json` prints.
        to_dict: The same as plain data, with floats for numbers.

    Examples:
        >>> low, high = synth.explore(synth.example("infusion")).best_box["infusion"]
        >>> 4.2 < low < 5 < high < 5.7
        True
    """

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
