"""Scoring a recorded trace in a file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reach.errors import InputError
from reach.expression import PI, expression, names, substitute, walk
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
    """Score a recorded trace in a file. For arrays, use `stlset.monitor`.

    Args:
        formula: A `Formula`, or its text.
        trace: A CSV or Excel file with a time column.
        hold: Signals keep their last value. Otherwise what follows the trace is unknown.
        constants: Values for the formula's names that are no columns.
        over_time: Compute the robustness at every instant now, and not when it is first read.

    Returns:
        The verdict `satisfied`, `violated` or `unknown`, with bounds on the robustness.

    Examples:
        >>> with open("trace.csv", "w") as file:
        ...     print("time,x", "0,1", "1,2", "5,1.5", sep="\\n", file=file)
        >>> scored = synth.monitor("always (x <= limit)", "trace.csv", constants={"limit": 3})
        >>> scored.verdict, round(scored.robustness[0], 6)
        ('satisfied', 1.0)
    """
    if not isinstance(trace, str | os.PathLike):
        raise InputError(
            'This call reads a file. For a table, use stlset.monitor(formula, table["time"], table).'
        )
    if isinstance(formula, str) and os.path.isfile(formula) and not os.path.isfile(trace):
        raise InputError(f"{formula} is a file. Give the formula first, then the trace.")
    if isinstance(formula, str) and formula.lower().endswith(".toml") and os.path.isfile(formula):
        raise InputError(f"{formula} is a file. Give one formula in quotes, such as 'always (x <= 1)'.")
    refuse_modes(formula := formula_of(formula))
    values = {key: expression(value) for key, value in (constants or {}).items()}
    if unused := values.keys() - set(names(*formula.expressions())):
        raise InputError(f"The formula does not use '{min(unused)}'. Check its spelling.")
    formula = formula.rewritten(lambda roots: substitute(roots, values))
    # A column `pi` is read only so that it is refused.
    wanted = [*names(*formula.expressions()), *["pi"] * (PI in walk(formula.expressions()))]
    times, signals = read_trace(Path(trace), wanted)
    report = score(formula, times, signals, hold, over_time)
    return ScoredTrace(report, formula, Path(trace), times, signals, hold)
