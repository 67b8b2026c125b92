"""Numbers as people write them in a table's cells: with a decimal point or comma, and digits in groups."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from reach.errors import InputError

NUMBER = re.compile(r"[-+−–]?[.,]?\d[\d.,'’ \u00a0\u202f]*([eE][-+−–]?\d+)?")
EITHER = re.compile(r"[-+−–]?[1-9]\d{0,2}[.,]\d{3}")  # its mark may stand for decimals or for thousands
MISSING = {"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none"}
_WHOLE = re.compile(r"[-+−–]?\d+")
_WITH_MARK = {
    mark: re.compile(
        rf"[-+−–]?(?:\d*|[1-9]\d{{0,2}}(?:[{other}'’ \u00a0\u202f]\d{{3}})+)(?:[{mark}]\d*)?"
        r"(?<=[\d.,])(?:[eE][-+−–]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_PLAIN = {mark: str.maketrans(f"{mark}−–", ".--", f"{other}'’ \u00a0\u202f") for mark, other in (".,", ",.")}


class CellError(InputError):
    """What is wrong with the cell at `index` of a column, as words that follow the column's name."""

    def __init__(self, index: int, fault: str) -> None:
        super().__init__(fault)
        self.index = index


def shown_marks(cells: Iterable[str]) -> Iterator[str]:
    """The decimal mark of each cell that is a number under only one of the two."""
    for cell in cells:
        if ("." in cell or "," in cell) and NUMBER.fullmatch(cell):
            point, comma = _WITH_MARK["."].fullmatch(cell), _WITH_MARK[","].fullmatch(cell)
            if bool(point) != bool(comma):
                yield "." if point else ","


def decimal_mark(
    column: Callable[[], Iterable[str]], table: Callable[[], Iterable[str]], separator: str
) -> str:
    """The mark that a column's own numbers show, or else the table's. Both give their cells anew."""
    if mark := next(shown_marks(column()), None):
        return mark
    unclear = ((i, cell) for i, cell in enumerate(column()) if EITHER.fullmatch(cell))
    if not (first := next(unclear, None)):
        return "."
    marks = set(shown_marks(table()))
    if len(marks) == 1:
        return marks.pop()
    among_whole = any(map(_WHOLE.fullmatch, column()))
    # Semicolons come with decimal commas. Commas and spaces come with decimal points, but a program that
    # writes 1.200 for 1.2 does not write 950 for 950.000.
    always = bool(marks) or separator == ";" or (among_whole and separator not in ", ")
    for index, cell in chain([first], unclear):
        if always or "," in cell or (among_whole and cell.endswith("0")):
            raise CellError(
                index,
                f"is '{cell}', which may have decimals or thousands. "
                f"Write {re.sub('[.,]', '', cell)} or {cell.replace(',', '.')}0.",
            )
    return "."


def numbers(cells: Sequence[str], mark: str, allow_empty: bool) -> np.ndarray:
    """The cells' values. With `allow_empty`, a missing one is NaN."""
    with contextlib.suppress(ValueError):
        if not re.search("[_,]" if mark == "." else "[_.]", "".join(cells)):
            values = np.array(cells if mark == "." else [cell.replace(",", ".") for cell in cells], float)
            if np.isfinite(values).all():
                return values
    values = np.full(len(cells), np.nan)
    for i, cell in enumerate(cells):
        if cell.lower() in MISSING:
            if not allow_empty:
                raise CellError(i, "has no value. Fill it in or delete the row.")
            continue
        if NUMBER.fullmatch(cell) and _WITH_MARK[mark].fullmatch(cell):
            values[i] = float(cell.translate(_PLAIN[mark]))
        if not np.isfinite(values[i]):
            example = f"-1{mark}5"
            raise CellError(
                i, f"is '{cell[:40]}'. Write a plain, finite number such as {example}, or delete the row."
            )
    return values
