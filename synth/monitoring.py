"""Scoring a recorded trace in a file."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from reach.errors import InputError
from reach.expression import expression, names, substitute
from stlset.logic import formula_of
from stlset.logic.formula import Formula
from stlset.outcome import Bounds
from stlset.traces.monitor import Report
from stlset.traces.monitor import monitor as score
from synth.files.numbers import to_json
from synth.files.tables import read_trace
from synth.result import FORMAT


@dataclass(frozen=True, repr=False)
class ScoredTrace:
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

    def to_json(self) -> str:
        keys = ("verdict", "robustness", "reason", "predicate", "time", "warnings")
        return to_json({"format": FORMAT} | {key: getattr(self.report, key) for key in keys})

    def to_dict(self) -> dict[str, Any]:
        return json.loads(self.to_json())

    def __repr__(self) -> str:
        from synth.report.text import trace_summary

        return trace_summary(self)

    def _repr_html_(self) -> str:
        from synth.report.overview import fragment

        return fragment(self)


def monitor(
    formula: Formula | str,
    trace: str | os.PathLike[str],
    *,
    hold: bool = False,
    constants: Mapping[str, Any] | None = None,
    over_time: bool = False,
) -> ScoredTrace:
    """Score a CSV file. With `hold`, signals keep their last value. For arrays, use `stlset.monitor`."""
    formula = formula_of(formula)
    values = {key: expression(value) for key, value in (constants or {}).items()}
    if unused := values.keys() - set(names(*formula.expressions())):
        raise InputError(f"The formula does not use '{min(unused)}'. Check its spelling.")
    formula = formula.rewritten(lambda roots: substitute(roots, values))
    wanted = names(*formula.expressions())
    times, columns = read_trace(Path(trace), wanted)
    report = score(formula, times, columns, hold, over_time)
    spelling = {key.lower(): key for key in wanted}
    signals = {key if key in wanted else spelling[key.lower()]: column for key, column in columns.items()}
    return ScoredTrace(report, formula, Path(trace), times, signals, hold)
