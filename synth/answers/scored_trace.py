"""The answer of `monitor`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stlset.logic.formula import Formula
from stlset.outcome import Bounds
from stlset.traces.monitor import Report
from stlset.traces.monitor import monitor as score
from synth.answers.base import Answer
from synth.formats import RESULT_FORMAT


@dataclass(frozen=True, repr=False)
class ScoredTrace(Answer):
    """The monitor's report, with the formula and trace that it is about."""

    report: Report
    formula: Formula
    path: Path
    times: np.ndarray
    signals: dict[str, np.ndarray]
    hold: bool

    @property
    def verdict(self) -> str:
        return self.report.verdict

    @property
    def robustness(self) -> Bounds:
        return self.report.robustness

    @property
    def reason(self) -> str | None:
        return self.report.reason

    @property
    def over_time(self) -> dict[str, np.ndarray]:
        """Columns `time`, `lower` and `upper`: bounds on the robustness at every instant."""
        signal = self.report.signal
        signal = signal or score(self.formula, self.times, self.signals, self.hold, True).signal
        assert signal is not None
        return {"time": signal.times, "lower": signal.lower, "upper": signal.upper}

    def record(self) -> dict[str, Any]:
        keys = ("verdict", "robustness", "reason", "predicate", "time", "warnings")
        return {"format": RESULT_FORMAT} | {key: getattr(self.report, key) for key in keys}
