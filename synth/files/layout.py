"""Where a table's header stands among titles and units, and what separates its columns."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,'’ \u00a0\u202f]*([eE][-+]?\d+)?")
_SEPARATORS = "\t;,| "
_OPENING_LINES = 200  # in which the header must stand
_UNIT = re.compile(r"(?<=\w)\s*\[[^]]*\]$|(?<=\w)\s+\([^)]*\)$|(?<=^time)\([^)]*\)$", re.IGNORECASE)
_TIMES = ("time", "t", "timestamp", "time_s", "seconds")


def time_among(names: Collection[str]) -> str | None:
    return next((key for word in _TIMES for key in names if key.lower() == word), None)


class Layout(NamedTuple):
    separator: str
    header: list[str]
    line: int  # the index of the first line after the header


def filled_rows(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that say something, each with the number of its last line."""
    stripped = map(str.strip, lines) if separator == " " else lines
    reader = csv.reader(stripped, delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, row) for row in reader if "".join(row).strip())


def find_layout(lines: Iterable[str]) -> Layout | None:
    """The header is the row of names that best fits the first row of numbers, under any separator."""
    best, found, opening = (False, False, 0), None, list(islice(lines, _OPENING_LINES))
    for separator in _SEPARATORS:
        above: list[Layout] = []
        for line, row in filled_rows(opening, separator):
            filled = [cell.strip() for cell in row if cell.strip()]
            numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in filled)
            if not numbers:
                header = [_heading(cell) for cell in row]
                # Between spaces, a comment sign or a unit is a word of its own, but heads no column.
                words = [word for word in header if word and word[0] not in "(["]
                above.append(Layout(separator, words if separator == " " else header, line))
            elif above and (2 * numbers > len(filled) or time_among(above[-1].header)):
                for layout in reversed(above):
                    named = sum(map(bool, layout.header))
                    timed = bool(time_among(layout.header)) and named > 1
                    if (score := (timed, named >= len(filled) > 1, numbers)) > best:
                        best, found = score, _past_units(layout, above)
                if best[0]:
                    return found
    return found


def _past_units(layout: Layout, above: list[Layout]) -> Layout:
    """Skip one row of words between the header and the numbers. "0 h, 5 mM" is faulty data instead."""
    words = above[-1]
    if len(above) > 1 and above[-2] is layout and not all(map(NUMBER.match, filter(None, words.header))):
        return layout._replace(line=words.line)
    return layout


def _heading(cell: str) -> str:
    return _UNIT.sub("", cell.strip().lstrip("#").strip())
