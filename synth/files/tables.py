"""Tables of numbers, as programs and spreadsheets save them."""

import contextlib
import csv
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from reach.errors import InputError
from synth.files.layout import NUMBER, filled_rows, find_layout, time_among

MAX_BYTES = 1 << 30
_MISSING = {"", "-", "—", "na", "n/a", "#n/a", "nan", "null", "none"}
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_COMMENT = re.compile(r"#(?!#|[A-Z/0]+[!?]|N/A|NV)")  # and not a spreadsheet's error
_SWAP = str.maketrans(".,", ",.")


def read_table(
    path: str | Path, allow_empty: bool = False, needed: Collection[str] = ()
) -> dict[str, np.ndarray]:
    """The numeric columns by name. With `allow_empty`, as for measurements, a missing value is NaN.

    Without it the table is a trace: no value may be missing, and a time column must increase. A column
    without any number is taken for notes, unless it is the time or `needed`.
    """
    sheet = _Sheet(Path(path))
    clock, lowered = time_among(sheet.names), {key.lower() for key in needed}
    table = {
        key: sheet.column(key, allow_empty and key != clock)
        for key in sheet.names
        if key == clock or sheet.has_values(key, key.lower() in lowered)
    }
    if clock and not allow_empty:
        sheet.check_order(clock, table[clock])
    return table


def read_trace(path: str | Path, wanted: Collection[str]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """A trace's times and its `wanted` columns, in any letter case. Gaps in other columns do no harm."""
    sheet = _Sheet(Path(path))
    if not (clock := time_among(sheet.names)):
        raise InputError(f"{path} has no column 'time'. Its columns are: {', '.join(sheet.names)}.")
    times = sheet.column(clock, False)
    sheet.check_order(clock, times)
    keys = [key for key in sheet.names if key.lower() in map(str.lower, wanted)]
    if absent := [key for key in wanted if key != "t" and key.lower() not in map(str.lower, keys)]:
        raise InputError(f"{path} has no column '{absent[0]}'. Its columns are: {', '.join(sheet.names)}.")
    return times, {key: times if key == clock else sheet.column(key, False) for key in keys}


class _Sheet:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if path.stat().st_size > MAX_BYTES:
                raise InputError(f"{path} is over {MAX_BYTES >> 30} GB. Split it, or keep fewer columns.")
            layout = find_layout(self._lines(0))
            if layout is None:
                raise InputError(
                    f"{path} needs a row of names, such as time,x, and rows of numbers below it."
                )
            self.separator, header, self.start = layout
            self.names = {key: i for i, key in enumerate(header) if key}
            if twice := [key for i, key in enumerate(header) if key and self.names[key] != i]:
                raise InputError(
                    f"{path}, row {self.start}: two columns are called '{twice[0]}'. Rename one."
                )
            self.plain = self._plain(len(header))
            self.rows = [] if self.plain is not None else self._checked_rows(header)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except (UnicodeError, csv.Error):
            raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None

    def _lines(self, start: int) -> Iterator[str]:
        """Read in blocks, since a list of a long trace's lines is several times the size of its numbers."""

        def blocks() -> Iterator[list[str]]:
            with self.path.open(encoding="utf-8-sig") as file:
                while block := file.read(1 << 20) + file.readline():
                    yield block.replace("−", "-").replace("–", "-").removesuffix("\n").split("\n")

        return itertools.islice(itertools.chain.from_iterable(blocks()), start, None)

    def _plain(self, width: int) -> np.ndarray | None:
        """The whole table at NumPy's speed, if it holds nothing but plain numbers."""
        try:
            delimiter = None if self.separator == " " else self.separator
            lines = filter(str.strip, self._lines(self.start))
            table = np.loadtxt(lines, delimiter=delimiter, comments=None, ndmin=2, unpack=True)
        except ValueError:
            return None
        return table if len(table) == width and np.isfinite(table).all() else None

    def _checked_rows(self, header: list[str]) -> list[tuple[int, list[str]]]:
        rows = [
            (n + self.start, row)
            for n, row in filled_rows(self._lines(self.start), self.separator)
            if not _COMMENT.match(row[0])
        ]
        for n, row in rows:
            if len(row) > len(header) and "".join(row[len(header) :]).strip():
                raise InputError(
                    f"{self.path}, row {n}: there are more values than the {len(header)} columns. "
                    "With decimal commas, separate the columns by semicolons."
                )
            row += [""] * (len(header) - len(row))
        return rows

    def has_values(self, key: str, words_too: bool) -> bool:
        cells = (row[self.names[key]].strip() for _, row in self.rows)
        return self.plain is not None or any(
            cell.lower() not in _MISSING if words_too else NUMBER.fullmatch(cell) for cell in cells
        )

    def column(self, key: str, allow_empty: bool) -> np.ndarray:
        if self.plain is not None:
            return np.ascontiguousarray(self.plain[self.names[key]])
        cells = [row[self.names[key]].strip() for _, row in self.rows]
        mark = self._decimal_mark(key, cells)
        other = ".,".replace(mark, "")
        with contextlib.suppress(ValueError):
            if not re.search(f"[_{other}]", "".join(cells)):
                values = np.array([cell.replace(mark, ".") for cell in cells], float)
                if np.isfinite(values).all():
                    return values
        grouped = re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other}'’ \u00a0\u202f]\d{{3}})+(?![\d{other}])")
        values = np.full(len(cells), np.nan)
        for i, cell in enumerate(cells):
            digits = grouped.match(cell)
            text = re.sub(r"[^-\d]", "", digits[0]) + cell[digits.end() :] if digits else cell
            if allow_empty and cell.lower() in _MISSING:
                continue
            with contextlib.suppress(ValueError):
                values[i] = float(text.translate(_SWAP if mark == "," else {}))
            if not (np.isfinite(values[i]) and NUMBER.fullmatch(cell)):
                fault = f"is '{cell[:40]}'. Write a plain, finite number such as -1.5,"
                fault = "has no value. Fill it in" if cell.lower() in _MISSING else fault
                raise InputError(f"{self.path}, row {self.rows[i][0]}: '{key}' {fault} or delete the row.")
        return values

    def _decimal_mark(self, key: str, cells: list[str]) -> str:
        """The mark that the column's own numbers show, or else the table's. 1,234 alone may be either."""
        everything = (cell.strip() for _, row in self.rows for cell in row)
        for cell in itertools.chain(cells, everything):
            if NUMBER.fullmatch(cell) and (marks := re.findall("[.,]", cell)) and not _EITHER.fullmatch(cell):
                return marks[-1] if marks.count(marks[-1]) == 1 else ".,".replace(marks[-1], "")
        for (n, _), cell in zip(self.rows, cells, strict=True):
            if "," in cell and _EITHER.fullmatch(cell):
                raise InputError(
                    f"{self.path}, row {n}: the comma in '{cell}' ('{key}') may mark decimals or thousands. "
                    "Save the numbers with a decimal point and no grouping."
                )
        return "."

    def check_order(self, key: str, times: np.ndarray) -> None:
        if (wrong := times[1:] <= times[:-1]).any():
            i = int(wrong.argmax()) + 1
            rows = filled_rows(self._lines(self.start), self.separator)
            row = self.rows[i][0] if self.rows else self.start + next(itertools.islice(rows, i, None))[0]
            fault = "repeats" if times[i] == times[i - 1] else f"goes backwards, from {times[i - 1]:.15g} to"
            raise InputError(f"{self.path}, row {row}: '{key}' {fault} {times[i]:.15g}. Times must increase.")
