"""The answer of `reach`: proved bounds on every run."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any

from reach.expression import name
from reach.model.ensemble import Ensemble
from reach.model.modes import MODE
from stlset.outcome import Bounds
from synth.answers.base import Answer
from synth.formats import RESULT_FORMAT

if TYPE_CHECKING:
    from reach.pipe import Flowpipe
    from synth.loading import Problem


def possible_modes(pipe: Any, start: Any, end: Any, state: str = MODE) -> list[str]:
    """No run is in another mode at any time from `start` to `end`."""
    return pipe.modes(start, end, state) if end >= 0 else list(pipe.ensemble.system.mode_states[state].names)


@dataclass(frozen=True, repr=False)
class Enclosure(Answer):
    """What `synth.reach` returns: proved bounds on every run.

    Attributes:
        complete: Whether the bounds get to the horizon.
        verdict: The same, as `complete` or `incomplete`.
        reached: The time to which they get.
        reason: Why they get no further.
        bounds: For each state and definition: `overall` from 0 to `reached`, and `final` at `reached`.
        modes: The modes in which runs may be, `overall` and `final`. None if the problem has no modes.
        pipe: The `reach.Flowpipe`, which bounds any expression at any time.
        parameters: Their exact values.

    Methods:
        to_json: What `--json` prints.
        to_dict: The same as plain data, with floats for numbers.

    Examples:
        >>> enclosure = synth.reach(synth.example("infusion"), {"infusion": 5})
        >>> enclosure.reached, enclosure.pipe.bounds("level", 6, 24)[0] > 9
        (24.0, True)
    """

    pipe: Flowpipe
    ensemble: Ensemble
    horizon: Fraction
    parameters: dict[str, Fraction]
    problem: Problem
    lasting: dict[str, Bounds] | None = None  # if all time was asked for: the bounds after `horizon`, if any

    @property
    def complete(self) -> bool:
        return self.pipe.complete and self.lasting != {}

    @property
    def verdict(self) -> str:
        return "complete" if self.complete else "incomplete"

    @property
    def reached(self) -> float:
        return math.inf if self.lasting else float(self.pipe.reached)

    @property
    def reason(self) -> str | None:
        unsettled = "No set was found that the runs enter and never leave. Give a finite horizon."
        return self.pipe.reason or (None if self.complete else unsettled)

    @cached_property
    def bounds(self) -> dict[str, dict[str, Bounds]]:
        """For each state and definition: `overall` from 0 to `reached`, and `final` at `reached`.

        For all time, `final` holds from `horizon` on.
        """
        system, end = self.ensemble.system, self.pipe.reached

        def between(key: str, start: Any) -> Bounds:
            lo, hi = self.pipe.bounds(name(key), start, end) if end >= 0 else (-math.inf, math.inf)
            if self.lasting:
                lo, hi = min(lo, self.lasting[key][0]), max(hi, self.lasting[key][1])
            return float(lo), float(hi)

        keys = [key for key in (*system.states, *system.definitions) if key not in system.mode_states]
        return {key: {"overall": between(key, 0), "final": between(key, end)} for key in keys}

    @cached_property
    def modes(self) -> dict[str, list[str]] | None:
        """The modes in which runs may be, `overall` and `final`. None if the problem has no modes."""
        if MODE not in self.ensemble.system.mode_states:
            return None
        end, every = self.pipe.reached, list(self.ensemble.system.mode_states[MODE].names)
        if self.lasting:
            return {"overall": every, "final": every}
        return {"overall": possible_modes(self.pipe, 0, end), "final": possible_modes(self.pipe, end, end)}

    def record(self) -> dict[str, Any]:
        keys = ("complete", "reached", "reason", "parameters", "bounds", "modes")
        return {"format": RESULT_FORMAT} | {key: getattr(self, key) for key in keys}
