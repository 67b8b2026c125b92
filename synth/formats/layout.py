"""Where a table's header stands among titles and units, and what separates its columns."""

import csv
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from synth.formats.cells import NUMBER
from synth.formats.dates import STAMP
from synth.formats.headings import clock_column, clock_preference, heading

SEPARATORS = "\t;,| "
_OPENING_LINES = 200  # in which the header must stand


class Layout(NamedTuple):
    separator: str
    header: list[str]
    line: int  # the index of the first line after the header


def is_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or STAMP.fullmatch(cell))


def filled_rows(lines: Iterable[str], separator: str) -> Iterator[tuple[int, int, list[str]]]:
    """The rows that say something, each with the numbers of its first and last line."""
    spaced = (" ".join(line.split()) + "\n" for line in lines) if separator == " " else lines
    reader = csv.reader(spaced, delimiter=separator, skipinitialspace=True)
    last = 0
    for row in reader:
        first, last = last + 1, reader.line_num
        if "".join(row).strip():
            yield first, last, row


def find_layout(lines: Iterable[str], separators: str = SEPARATORS) -> Layout | None:
    """The header is the row of names that best fits the first row of values, under any separator."""
    best, found, opening = (0, False, False, 0), None, list(islice(lines, _OPENING_LINES))
    for separator in separators:
        above: list[Layout] = []
        for _, line, row in filled_rows(opening, separator):
            filled = [cell.strip() for cell in row if cell.strip()]
            values = sum(map(is_value, filled))
            if not values:
                above.append(Layout(separator, list(map(heading, row)), line))
            elif above and (2 * values > len(filled) or clock_column(above[-1].header) is not None):
                for layout in reversed(above):
                    header = _columns_among(layout.header, len(row)) if separator == " " else layout.header
                    named = sum(map(bool, header))
                    timed = clock_preference(header) if named > 1 else 0
                    if (score := (timed, named >= len(filled) > 1, len(header) == len(row), values)) > best:
                        best, found = score, Layout(separator, header, _past_units(layout, above))
                if best[0] > 1:  # a date may still head the details of an export
                    return found
    return found


def _columns_among(words: list[str], count: int) -> list[str]:
    """Between spaces a unit is a word of its own. Only the count tells it from the column [S1]."""
    words = list(filter(None, words))
    if len(words) == count:
        return words
    header: list[str] = []
    for word in words:
        if header and word[0] in "([" and header[-1][-1] not in ")]":
            header[-1] += f" {word}"
        else:
            header.append(word)
    return header if len(header) == count else words


def _past_units(layout: Layout, above: list[Layout]) -> int:
    """Skip one row of words between the header and the numbers. "0 h, 5 mM" is faulty data instead."""
    words, clock = above[-1], clock_column(layout.header) or 0
    is_data = any(map(NUMBER.match, words.header[clock : clock + 1]))
    return words.line if len(above) > 1 and above[-2] is layout and not is_data else layout.line
