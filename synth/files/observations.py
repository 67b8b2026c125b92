"""Measurements that a fit compares with runs."""

from collections.abc import Collection, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from reach.errors import InputError, suggestion

Table = dict[str, np.ndarray]


def observed(source: Any, folder: Path, known: Collection[str], horizon: Fraction) -> Table:
    """The checked columns of a CSV file or mapping: `time`, names of `known`, and `sigma_NAME`.

    An empty cell is NaN.
    """
    if isinstance(source, str | Path):
        from synth.files.tables import read_table

        needed = [prefix + key for key in known for prefix in ("", "sigma_", "sigma ")]
        source = read_table(folder / str(source).replace("\\", "/"), allow_empty=True, needed=needed)
    elif hasattr(source, "items"):
        source = dict(source.items())
    if not isinstance(source, Mapping):
        raise InputError('Name a CSV file, such as observations = "measured.csv".')
    table: Table = {}
    for written, column in source.items():
        key = _column_name(str(written), known)
        if key in table:
            raise InputError(f"The column '{key}' is given twice. Keep one.")
        try:
            table[key] = np.array(column, dtype=float)
        except (TypeError, ValueError):
            raise InputError(f"The column '{written}' must hold numbers.") from None
    _check(table, horizon)
    return {"time": table.pop("time")} | dict(sorted(table.items()))


def _column_name(written: str, known: Collection[str]) -> str:
    if written in known:
        return written
    if written.lower() in ("time", "t"):
        return "time"
    if written.lower().startswith(("sigma_", "sigma ")):
        return "sigma_" + _column_name(written[len("sigma_") :], known)
    alike = [key for key in known if key.lower() == written.lower()]
    if len(alike) != 1:
        hint = suggestion(written, [*known, "time"]) or " Rename or remove it."
        raise InputError(f"The column '{written}' is not a state or definition.{hint}")
    return alike[0]


def _check(table: Table, horizon: Fraction) -> None:
    if "time" not in table or len(table) < 2:
        raise InputError("Observations need a 'time' column, and a column named after a state or definition.")
    times = table["time"]
    if times.ndim != 1 or not times.size or any(column.shape != times.shape for column in table.values()):
        raise InputError("Every column of the observations needs one cell for each time, and at least one.")
    if np.isnan(times).any():
        raise InputError(
            f"Observation {np.isnan(times).argmax() + 1} has no time. Fill it in, or delete its row."
        )
    if (outside := times[~((times >= 0) & (times <= float(horizon)))]).size:
        raise InputError(
            f"The observation at time {outside[0]:g} is not within 0 and the horizon. Change either."
        )
    for key, column in table.items():
        if np.isinf(column).any():
            raise InputError(f"The column '{key}' has an infinite value. Leave that cell empty.")
        if key.startswith("sigma_") and key.removeprefix("sigma_") not in table:
            raise InputError(f"The column '{key}' has no column '{key.removeprefix('sigma_')}' to go with.")
        if key.startswith("sigma_") and (column <= 0).any():
            raise InputError(f"The column '{key}' holds standard deviations, which must be above 0.")
