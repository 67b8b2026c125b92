"""Tables of numbers, as programs and spreadsheets save them."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path

import numpy as np

from reach.errors import InputError
from synth.formats import dates
from synth.formats.cells import MISSING, NUMBER, CellError, decimal_mark, numbers, shown_marks
from synth.formats.headings import DAYS, HOURS, clock_column, columns_named, day_length, likeliest_clocks
from synth.formats.layout import SEPARATORS, filled_rows, find_layout, is_value
from synth.formats.source import Source, decoded

MAX_BYTES = 1 << 30
_OPENING_BYTES = 1 << 16
_OPENING_ROWS = 1000
_COMMENT = re.compile(r"```|#(?!#|[A-Z/0]+[!?]|N/A|NV)")  # a code fence too, but no spreadsheet's error
_CELL_ERROR = re.compile(r"#[^\s\d]\S*")  # in capitals, and in the spreadsheet's language: #N/D, #¡VALOR!
_OTHER_WORKBOOKS = (".xlsb", ".ods", ".numbers")


def read_table(
    path: str | Path, allow_empty: bool = False, needed: Collection[str] = ()
) -> dict[str, np.ndarray]:
    """The numeric columns: the clock as `time`, those of `needed` by that name, and others by heading.

    With `allow_empty`, as for measurements, a missing value is NaN. Without it the table is a trace: no value
    may be missing, and time may not go back. Any other column without a number is taken for notes.
    """
    with _opened(Path(path), needed) as sheet:
        named = {i: key for key, i in sheet.columns_named(needed).items()}
        headed = [i for i, text in enumerate(sheet.header) if text and i not in (sheet.clock, sheet.day)]
        sheet.load(headed)
        table = {} if sheet.clock is None else {"time": sheet.times(ordered=not allow_empty)}
        for i in headed:
            if sheet.has_values(i, words_too=i in named):
                if (key := named.get(i, sheet.header[i])) in table:
                    raise InputError(f"{path}: two columns are called '{key}'. Rename one.")
                table[key] = sheet.column(i, allow_empty)
        return table


def read_trace(path: str | Path, wanted: Collection[str]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """A trace's times, and its `wanted` columns under those names. Gaps in other columns do no harm."""
    with _opened(Path(path), wanted) as sheet:
        found = sheet.columns_named(wanted)
        absent = [key for key in wanted if key not in ("t", "time", "pi") and key not in found]
        if sheet.clock is None or absent:
            key, listed = "time" if sheet.clock is None else absent[0], ", ".join(filter(None, sheet.header))
            raise InputError(f"{path} has no column '{key}'. Its columns are: {listed[:1000]}.")
        found = ({"time": sheet.clock} if "time" in wanted else {}) | found
        sheet.load(found.values())
        times = sheet.times(ordered=True)
        return times, {key: times if i == sheet.clock else sheet.column(i, False) for key, i in found.items()}


@contextmanager
def _opened(path: Path, signals: Collection[str]) -> Iterator["_Sheet"]:
    try:
        yield _Sheet(path, signals)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except csv.Error:
        raise InputError(f"{path} has a cell without end. Look for a quote that is never closed.") from None


class _Sheet:
    """A table that stays in its file. Only the numbers, or the text of the columns asked for, are held."""

    def __init__(self, path: Path, signals: Collection[str]) -> None:
        self.path, self.signals = path, signals
        self.workbook: list[str] | None = None
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES >> 30} GB. Split it, or keep fewer columns.")
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            from synth.formats.workbooks import sheet_lines

            self.workbook = sheet_lines(path)
        else:
            self.encoding = _text_encoding(path)
        layout = find_layout(self._lines(), SEPARATORS if self.workbook is None else "\t")
        if layout is None:
            raise InputError(f"{path} needs a row of names, such as time,x, and rows of numbers below it.")
        self.separator, self.header, self.start = layout
        self.delimiter = None if self.separator == " " else self.separator
        self.clock = clock_column(self.header, signals)
        self.day = next((i for i, text in enumerate(self.header) if text.lower() == "date"), None)
        if self.day == self.clock or (self.day is not None and self.header[self.day] in signals):
            self.day = None
        if self.clock is not None and self.header.count(text := self.header[self.clock]) > 1:
            raise InputError(f"{path}: two columns are called '{text}'. Rename one.")
        if len(clocks := [self.header[i] for i in likeliest_clocks(self.header, signals)]) > 1:
            raise InputError(f"{path}: both '{clocks[0]}' and '{clocks[1]}' may be the clock. Rename one.")
        self.plain: np.ndarray | None = None
        self.texts: dict[int, list[str]] = {}

    def columns_named(self, wanted: Collection[str]) -> dict[str, int]:
        try:
            return columns_named(self.header, wanted)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None

    def load(self, columns: Iterable[int]) -> None:
        """Read these columns and the clock: at NumPy's speed, if there is nothing but plain numbers."""
        next(self._rows(), None)  # checks the header's quotes
        with suppress(ValueError):
            table = np.loadtxt(
                self._data_lines(), delimiter=self.delimiter, comments=None, ndmin=2, unpack=True
            )
            if len(table) == len(self.header) and self.header[-1] and np.isfinite(table).all():
                self.plain = table
                return
        self.texts = {i: [] for i in (*columns, self.clock, self.day) if i is not None}
        for _, row in self._rows():
            for i, cells in self.texts.items():
                cells.append(row[i].strip())

    def has_values(self, i: int, words_too: bool) -> bool:
        return self.plain is not None or any(
            cell.lower() not in MISSING if words_too else NUMBER.fullmatch(cell) for cell in self.texts[i]
        )

    def column(self, i: int, allow_empty: bool) -> np.ndarray:
        with self._locating(i):
            if self.plain is None:
                return numbers(self.texts[i], self._decimal_mark(i), allow_empty)
            if self._may_be_grouped(i):
                self._decimal_mark(i)
            return np.ascontiguousarray(self.plain[i])

    def times(self, ordered: bool) -> np.ndarray:
        assert self.clock is not None
        cells = self.texts.get(self.clock, [])
        with self._locating(self.clock):
            if cells and (first := dates.STAMP.fullmatch(cells[0])):
                if not first["date"]:
                    cells = self._with_days(cells)
                elif all(map(dates.is_whole_day, cells)):
                    self._check_whole_days(cells, ordered and not (first["hours"] and self.workbook is None))
                times = dates.seconds(cells)
            else:
                times = self.column(self.clock, False)
                dates.refuse_serials(self.header[self.clock], times)
                self._check_elapsed(times)
            if ordered and (back := times[1:] < times[:-1]).any():
                i = int(back.argmax()) + 1
                before, after = (cells[k] if cells else f"{times[k]:.15g}" for k in (i - 1, i))
                raise CellError(i, f"goes backwards, from {before} to {after}. Times must increase.")
        return times

    def _changing_days(self) -> Iterator[int]:
        """The columns that have several dates, or several days."""
        _, first = next(self._rows())
        for i, text in enumerate(self.header):
            stamp = dates.STAMP.fullmatch(first[i].strip())
            has_days = (stamp and stamp["date"]) or DAYS.fullmatch(text) or text.lower() == "date"
            if has_days and i != self.clock and _vary(map(dates.day_of, self._cells([i]))):
                yield i

    def _with_days(self, times: list[str]) -> list[str]:
        """Clock times alone would lose the days that another column counts."""
        assert self.clock is not None
        if day_length(self.header[self.clock]) == 0:
            return times
        if self.day is not None:
            days = (dates.day_of(day) if dates.is_whole_day(day) else day for day in self.texts[self.day])
            return [f"{day} {time}" for day, time in zip(days, times, strict=True)]
        for i in self._changing_days():
            raise InputError(
                f"{self.path}: '{self.header[i]}' may give the day of each clock time. If so, head it 'date' "
                "and write dates in it. Otherwise remove it."
            )
        return times

    def _check_elapsed(self, times: np.ndarray) -> None:
        """So would numbers that are the time of day."""
        assert self.clock is not None
        day = day_length(clock := self.header[self.clock])
        for i in self._changing_days() if times.size and day != 0 else ():
            text, days = self.header[i], cache(partial(self._days, i))
            if text not in self.signals and dates.may_be_times_of_day(times, day, days):
                raise InputError(
                    f"{self.path}: '{clock}' may be the time of day, since '{text}' changes. If so, write "
                    f"clock times such as 8:30:00, beside a column 'date'. Otherwise remove '{text}'."
                )

    def _days(self, i: int) -> np.ndarray:
        """NaN unless they can be read."""
        cells = list(self._cells([i]))
        with suppress(CellError):
            return (
                dates.seconds(cells) / 86_400
                if dates.STAMP.fullmatch(cells[0])
                else numbers(cells, ".", True)
            )
        return np.full(len(cells), np.nan)

    def _check_whole_days(self, days: list[str], distinct: bool) -> None:
        """Dates alone would lose the hours that another column gives."""
        advice = "Write date and time in one column, or head the clock times 'time'."
        if distinct and (again := [i for i in range(1, len(days)) if days[i] == days[i - 1]]):
            raise CellError(
                again[0], f"repeats {dates.day_of(days[again[0]])}, without a time of day. {advice}"
            )
        _, first = next(self._rows())
        for i, text in enumerate(self.header):
            stamp = dates.STAMP.fullmatch(first[i].strip())
            has_hours = stamp and not all(map(dates.is_whole_day, filter(None, self._cells([i]))))
            if (has_hours or (HOURS.fullmatch(text) and text not in self.signals)) and _vary(
                self._cells([i])
            ):
                raise InputError(f"{self.path}: '{text}' may give the time on each date. {advice}")

    def _lines(self) -> Iterator[str]:
        if self.workbook is not None:
            yield from self.workbook
        else:
            # A byte that fits no character spoils only its cell, which is refused if it is read.
            with self.path.open(encoding=self.encoding, errors="replace") as file:
                yield file.readline().removeprefix("\ufeff")
                yield from file

    def _data_lines(self) -> Iterator[str]:
        return filter(str.strip, islice(self._lines(), self.start, None))

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row of data, with one cell for each heading, and the number of its line."""
        width = len(self.header)
        named = max(i for i, text in enumerate(self.header) if text) + 1
        for line, last, row in filled_rows(self._lines(), self.separator):
            if last > line:
                self._check_quotes(line, row)
            if line <= self.start or (row[0].startswith(("#", "`")) and self._is_comment(row)):
                continue
            if len(row) > named and (
                "".join(row[width:]).strip() or (self.separator == "," and NUMBER.fullmatch(row[named]))
            ):
                raise InputError(
                    f"{self.path}, row {line}: there are more values than the {named} columns. "
                    "With decimal commas, separate the columns by semicolons."
                )
            if len(row) < width:
                if self.separator == " ":
                    raise InputError(
                        f"{self.path}, row {line}: there are {len(row)} values for {width} columns, and "
                        "spaces do not show which is blank. Write NA there, or separate by commas."
                    )
                self._check_tabs(line, row, named)
                row += [""] * (width - len(row))
            yield line, row

    def _check_tabs(self, line: int, row: list[str], named: int) -> None:
        """Tabs that only line a header up would move each later name to the next column."""
        unheaded = (cell for cell, text in zip(row[1:], self.header[1:], strict=False) if not text)
        is_short = self.separator == "\t" and self.workbook is None and len(row) < named
        if is_short and any(map(is_value, unheaded)):
            raise InputError(
                f"{self.path}, row {line}: a value has no heading, and the last heading has no value. "
                "Put exactly one tab between columns."
            )

    def _is_comment(self, row: list[str]) -> bool:
        """A label such as #3 in front of a time makes no comment, nor does an error in front of values."""
        if _CELL_ERROR.fullmatch(row[0]) and row[0].isupper() and any(map(is_value, row[1:2])):
            return False
        labelled = (
            self.clock and self.clock < len(row) and re.match(r"#\S", row[0]) and is_value(row[self.clock])
        )
        return bool(_COMMENT.match(row[0]) and not labelled)

    def _check_quotes(self, line: int, row: list[str]) -> None:
        """A note may go on over several lines, but none of them may look like a row."""
        for text in (text for cell in row for text in cell.split("\n")[1:]):
            if (
                any(is_value(cell.strip(' "')) for cell in text.split(self.separator))
                and self.separator in text
            ):
                raise InputError(
                    f"{self.path}, row {line}: a quote opens here and takes in the rows below. "
                    "Close it, or delete it."
                )

    def _cells(self, columns: Iterable[int], rows: int | None = None) -> Iterator[str]:
        return (row[i].strip() for _, row in islice(self._rows(), rows) for i in columns)

    def _decimal_mark(self, i: int) -> str:
        column = partial(iter, self.texts[i]) if self.texts else partial(self._cells, [i])
        return decimal_mark(column, partial(self._cells, range(len(self.header))), self.separator)

    def _may_be_grouped(self, i: int) -> bool:
        """A quick test that clears most columns of plain numbers of having 1.200 for 1200."""
        if any(shown_marks(self._cells(range(len(self.header)), _OPENING_ROWS))):
            return False
        points = {"." in line.split(self.delimiter)[i] for line in self._data_lines()}
        return True in points and (False in points or self.separator == ";")

    @contextmanager
    def _locating(self, column: int) -> Iterator[None]:
        try:
            yield
        except CellError as error:
            line, _ = next(islice(self._rows(), error.index, None))
            raise InputError(f"{self.path}, row {line}: '{self.header[column]}' {error}") from None


def _vary(cells: Iterable[str]) -> bool:
    filled = filter(None, cells)
    first = next(filled, None)
    return any(cell != first for cell in filled)


def _text_encoding(path: Path) -> str:
    with path.open("rb") as file:
        opening = file.read(_OPENING_BYTES)
    if path.suffix.lower() in _OTHER_WORKBOOKS or opening.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook or an archive. Save the table as CSV, or as a .xlsx file.")
    if len(opening) == _OPENING_BYTES:  # cut at a line's end and an even byte, which splits no character
        opening = opening[: max(opening.rfind(b"\n"), opening.rfind(b"\r")) + 1 & ~1]
    with Source(path).locating():
        return decoded(opening)[1]
