"""Scoring a recorded trace in a file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reach.errors import InputError
from reach.expression import expression, names, substitute
from stlset.logic import formula_of
from stlset.logic.formula import Formula
from stlset.traces.inputs import refuse_modes
from stlset.traces.monitor import monitor as score
from synth.answers.scored_trace import ScoredTrace
from synth.formats.tables import read_trace


def monitor(
    formula: Formula | str,
    trace: str | os.PathLike[str],
    *,
    hold: bool = False,
    constants: Mapping[str, Any] | None = None,
    over_time: bool = False,
) -> ScoredTrace:
    """Score a table. With `hold`, signals keep their last value. For arrays, use `stlset.monitor`."""
    if isinstance(formula, str) and os.path.isfile(formula) and not os.path.isfile(trace):
        raise InputError(f"{formula} is a file. Give the formula first, then the trace.")
    refuse_modes(formula := formula_of(formula))
    values = {key: expression(value) for key, value in (constants or {}).items()}
    if unused := values.keys() - set(names(*formula.expressions())):
        raise InputError(f"The formula does not use '{min(unused)}'. Check its spelling.")
    formula = formula.rewritten(lambda roots: substitute(roots, values))
    times, signals = read_trace(Path(trace), names(*formula.expressions()))
    report = score(formula, times, signals, hold, over_time)
    return ScoredTrace(report, formula, Path(trace), times, signals, hold)
