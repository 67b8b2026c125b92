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
    """What `synth.monitor` returns.

    Attributes:
        verdict: `satisfied`, `violated` or `unknown`.
        robustness: (lower, upper), however the trace goes on.
        reason: Why the verdict is `unknown`.
        over_time: Arrays `time`, `lower` and `upper`: bounds on the robustness at every instant.
        report: What `stlset.monitor` returns, with the `predicate` and `time` that set the margin.
        times: The trace's time stamps.
        signals: The columns that the formula reads.

    Methods:
        to_json: What `--json` prints.
        to_dict: The same as plain data.

    Examples:
        >>> with open("trace.csv", "w") as file:
        ...     print("time,x", "0,1", "1,2", "5,1.5", sep="\\n", file=file)
        >>> synth.monitor("x <= 3", "trace.csv").over_time["lower"].tolist()
        [2.0, 1.0, 1.5]
    """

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
