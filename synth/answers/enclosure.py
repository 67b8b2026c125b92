"""The answer of `reach`: proved bounds on every run."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any

from reach.expression import name
from reach.model.ensemble import Ensemble
from stlset.outcome import Bounds
from synth.answers.base import Answer
from synth.formats import RESULT_FORMAT

if TYPE_CHECKING:
    from synth.loading import Problem


@dataclass(frozen=True, repr=False)
class Enclosure(Answer):
    """`pipe` is the flowpipe of `ensemble`, which gives bounds on any expression at any time."""

    pipe: Any
    ensemble: Ensemble
    horizon: Fraction
    parameters: dict[str, Fraction]
    problem: Problem

    @property
    def complete(self) -> bool:
        return self.pipe.complete

    @property
    def verdict(self) -> str:
        return "complete" if self.complete else "incomplete"

    @property
    def reached(self) -> float:
        return float(self.pipe.reached)

    @property
    def reason(self) -> str | None:
        return self.pipe.reason

    @cached_property
    def bounds(self) -> dict[str, dict[str, Bounds]]:
        """For each state and definition: `overall` from 0 to `reached`, and `final` at `reached`."""
        system, end = self.ensemble.system, self.pipe.reached

        def between(key: str, start: Any) -> Bounds:
            lo, hi = self.pipe.bounds(name(key), start, end) if end >= 0 else (-math.inf, math.inf)
            return float(lo), float(hi)

        keys = [*system.states, *system.definitions]
        return {key: {"overall": between(key, 0), "final": between(key, end)} for key in keys}

    def record(self) -> dict[str, Any]:
        keys = ("complete", "reached", "reason", "parameters", "bounds")
        return {"format": RESULT_FORMAT} | {key: getattr(self, key) for key in keys}
