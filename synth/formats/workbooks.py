"""The table in an Excel workbook, as the lines that a text file of it would have."""

import csv
import io
import zipfile
from collections.abc import Callable
from datetime import date, time, timedelta
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from reach.errors import InputError
from synth.formats.cells import EITHER
from synth.formats.headings import clock_column
from synth.formats.layout import find_layout

MAX_UNPACKED_BYTES = 100_000_000
T = TypeVar("T")


def sheet_lines(path: Path) -> list[str]:
    """The cells, between tabs, of the one sheet that has a time column."""
    sheets = _sheets(path, _lines)
    layouts = {title: find_layout(lines, "\t") for title, lines in sheets.items()}
    timed = [title for title, layout in layouts.items() if layout and clock_column(layout.header) is not None]
    if len(timed) > 1:
        raise InputError(
            f"{path} has a table in both '{timed[0]}' and '{timed[1]}'. Save the sheet you mean on its own."
        )
    if not timed:
        return max(sheets.values(), key=len, default=[])
    _check_computed(path, timed[0], sheets[timed[0]])
    return sheets[timed[0]]


def _check_computed(path: Path, title: str, lines: list[str]) -> None:
    """Scripts write formulas without their values, and a row of those would pass for an empty one."""
    if any("\t" in line and not line.strip() for line in lines):
        formulas = _sheets(path, partial(_cells_of_type, "f"), data_only=False)[title]
        # A formula that gave empty text has the type of text.
        numeric = formulas and formulas & _sheets(path, partial(_cells_of_type, "n"))[title]
        if empty := [row for row, _ in numeric if not lines[row - 1].strip()]:
            raise InputError(
                f"{path}, row {min(empty)}: its formulas have no values yet. Open the workbook and save it."
            )


def _cells_of_type(kind: str, sheet: Any) -> set[tuple[int, int]]:
    rows = enumerate(sheet.iter_rows(), 1)
    return {(i, j) for i, row in rows for j, cell in enumerate(row) if cell.data_type == kind}


def _sheets(path: Path, read: Callable[[Any], T], data_only: bool = True) -> dict[str, T]:
    import openpyxl

    with path.open("rb") as file:
        try:
            if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) <= MAX_UNPACKED_BYTES:
                book = openpyxl.load_workbook(file, read_only=True, data_only=data_only)
                for sheet in book.worksheets:
                    sheet.reset_dimensions()  # some writers state too few rows
                return {sheet.title: read(sheet) for sheet in book.worksheets}
        except Exception:  # a damaged part raises whatever its parser does
            raise InputError(f"{path} is damaged, locked or no Excel workbook. Save it as CSV.") from None
    raise InputError(f"{path} unpacks to over {MAX_UNPACKED_BYTES // 10**6} MB. Save it as CSV.")


def _lines(sheet: Any) -> list[str]:
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows(map(_text, row) for row in sheet.iter_rows(values_only=True))
    return text.getvalue().splitlines(keepends=True)


def _text(value: Any) -> str:
    match value:
        case None:
            return ""
        case float():  # a fourth decimal shows that the point marks no thousands
            return repr(value) + "0" * bool(EITHER.fullmatch(repr(value)))
        case date() | time():
            return value.isoformat()
        case timedelta():
            minutes, rest = divmod(value, timedelta(minutes=1))
            return f"{minutes // 60}:{minutes % 60:02}:{rest.seconds:02}.{rest.microseconds:06}"
    return " ".join(str(value).split())
