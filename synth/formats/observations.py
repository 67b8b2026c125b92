"""Measurements that a fit compares with runs."""

from collections.abc import Collection, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from reach.errors import InputError, suggestion
from synth.formats.headings import clock_column, columns_named, heading

Table = dict[str, np.ndarray]


def observed(source: Any, folder: Path, known: Collection[str], horizon: Fraction) -> Table:
    """The checked columns of a CSV file or mapping: `time`, names of `known`, and `sigma_NAME`.

    An empty cell is NaN.
    """
    if isinstance(source, str | Path):
        from synth.formats.tables import read_table

        source = read_table(folder / str(source).replace("\\", "/"), allow_empty=True, needed=_allowed(known))
    elif hasattr(source, "items"):
        source = dict(source.items())
    if not isinstance(source, Mapping):
        raise InputError('Name a CSV file, such as observations = "measured.csv".')
    table: Table = {}
    for key, (written, column) in zip(_names(list(map(str, source)), known), source.items(), strict=True):
        if key in table:
            raise InputError(f"The column '{key}' is given twice. Keep one.")
        try:
            table[key] = np.array(column, dtype=float)
        except (TypeError, ValueError):
            raise InputError(f"The column '{written}' must hold numbers.") from None
    _check(table, horizon)
    return {"time": table.pop("time")} | dict(sorted(table.items()))


def weighted(table: Table) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each measured column, and its weights: 1/sigma, or 0 in an empty cell.

    The default sigma is the median of those given, or else the column's largest size.
    """
    found = {}
    for key, column in table.items():
        if key != "time" and not key.startswith("sigma_"):
            values, sigma = np.nan_to_num(column), table.get(f"sigma_{key}", np.full(len(column), np.nan))
            given = sigma[np.isfinite(sigma)]
            usual = np.median(given) if given.size else np.abs(values).max() or 1
            found[key] = values, np.isfinite(column) / np.where(np.isnan(sigma), usual, sigma)
    return found


def _allowed(known: Collection[str]) -> list[str]:
    return [prefix + key for prefix in ("", "sigma_", "sigma ") for key in known]


def _names(written: list[str], known: Collection[str]) -> list[str]:
    """What each heading stands for."""
    header = list(map(heading, written))
    found = {i: key.replace(" ", "_") for key, i in columns_named(header, _allowed(known)).items()}
    if (clock := clock_column(header, known)) is not None:
        found[clock] = "time"
    for i, text in enumerate(written):
        if i not in found:
            hint = suggestion(text, [*known, "time"]) or " Rename or remove it."
            raise InputError(f"The column '{text}' is not a state or definition.{hint}")
    return [found[i] for i in range(len(header))]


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
