"""What commands print: answers, tables and exit codes."""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import Any


class Exit(IntEnum):
    YES = 0
    NO = 1
    BAD_INPUT = 2
    UNKNOWN = 3
    FAULT = 4
    ABORTED = 130
    PIPE_CLOSED = 141


_CODES = {
    "proved": Exit.YES, "satisfied": Exit.YES, "complete": Exit.YES, "fitted": Exit.YES,
    "refuted": Exit.NO, "violated": Exit.NO, "infeasible": Exit.NO,
    "unknown": Exit.UNKNOWN, "incomplete": Exit.UNKNOWN,
}  # fmt: skip
_COLOURS = {Exit.YES: "green", Exit.NO: "red", Exit.UNKNOWN: "yellow"}
_VALUES_AT_ONCE = 100_000


def answer(verdict: str, text: str) -> Exit:
    """Print JSON, or a report that starts with its verdict, and return that verdict's exit code."""
    import click

    code = _CODES[verdict]
    if text.startswith(verdict):
        text = click.style(verdict, fg=_COLOURS[code], bold=True) + text.removeprefix(verdict)
    click.echo(text)
    return code


def csv_text(columns: Mapping[str, Any]) -> Iterator[str]:
    """Numbers and names. A heading that a spreadsheet would run as a formula is put in parentheses."""
    import csv
    import io

    import numpy as np

    headings, first = (" ".join(heading.split()) for heading in columns), io.StringIO()
    writer = csv.writer(first, lineterminator="\n")
    writer.writerow(f"({heading})" if heading.startswith(tuple("=+-@")) else heading for heading in headings)
    yield first.getvalue()
    row, count = ",".join(["%s"] * len(columns)) + "\n", 1 + _VALUES_AT_ONCE // len(columns)
    for start in range(0, max(map(len, columns.values())), count):
        block = [np.asarray(column[start : start + count]).tolist() for column in columns.values()]
        yield "".join(map(row.__mod__, zip(*block, strict=True)))
