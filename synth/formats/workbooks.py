"""The table in an Excel workbook, as the lines that a text file of it would have."""

import csv
import io
import zipfile
from datetime import date, time, timedelta
from pathlib import Path
from typing import Any

from reach.errors import InputError
from synth.formats.cells import EITHER
from synth.formats.headings import clock_column
from synth.formats.layout import find_layout

MAX_UNPACKED_BYTES = 100_000_000


def sheet_lines(path: Path) -> list[str]:
    """The cells, between tabs, of the one sheet that has a time column."""
    sheets = _sheets(path)
    layouts = {title: find_layout(lines, "\t") for title, lines in sheets.items()}
    timed = [title for title, layout in layouts.items() if layout and clock_column(layout.header) is not None]
    if len(timed) > 1:
        raise InputError(
            f"{path} has a table in both '{timed[0]}' and '{timed[1]}'. Save the sheet you mean on its own."
        )
    return sheets[timed[0]] if timed else max(sheets.values(), key=len, default=[])


def _sheets(path: Path) -> dict[str, list[str]]:
    import openpyxl

    with path.open("rb") as file:
        try:
            if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) <= MAX_UNPACKED_BYTES:
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
                return {sheet.title: _lines(sheet) for sheet in book.worksheets}
        except Exception:  # a damaged part raises whatever its parser does
            raise InputError(f"{path} is damaged, locked or no Excel workbook. Save it as CSV.") from None
    raise InputError(f"{path} unpacks to over {MAX_UNPACKED_BYTES // 10**6} MB. Save it as CSV.")


def _lines(sheet: Any) -> list[str]:
    sheet.reset_dimensions()  # some writers state too few rows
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
