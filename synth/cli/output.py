"""What commands write: progress, answers, files and exit codes."""

import csv
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Any, TextIO

from reach.errors import InputError


class Exit(IntEnum):
    YES = 0
    NO = 1
    BAD_INPUT = 2
    UNKNOWN = 3
    FAULT = 4
    PIPE_CLOSED = 141


_CODES = {
    "proved": Exit.YES, "satisfied": Exit.YES, "complete": Exit.YES,
    "refuted": Exit.NO, "violated": Exit.NO, "infeasible": Exit.NO,
    "unknown": Exit.UNKNOWN, "incomplete": Exit.UNKNOWN,
}  # fmt: skip
_COLOURS = {Exit.YES: "green", Exit.NO: "red", Exit.UNKNOWN: "yellow"}
_SECONDS_BETWEEN_LINES = 1.0
_VALUES_AT_ONCE = 100_000


@contextmanager
def progress(quiet: bool) -> Iterator[Callable[[str], None] | None]:
    """A callback for stderr: one line that changes on a terminal, and a line a second in a log."""
    start, last = time.monotonic(), -_SECONDS_BETWEEN_LINES

    def log(text: str) -> None:
        nonlocal last
        if (now := time.monotonic() - start) - last >= _SECONDS_BETWEEN_LINES:
            last = now
            print(f"[{now:5.1f} s] {text}", file=sys.stderr, flush=True)

    if quiet or not sys.stderr.isatty():
        yield None if quiet else log
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("Starting") as status:
        yield lambda text: status.update(Text.assemble(text, ("  (Ctrl-C keeps the best so far)", "dim")))


@contextmanager
def printing() -> Iterator[TextIO]:
    """Standard output, whose reader may leave early, as `head` does."""
    try:
        yield sys.stdout
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(Exit.PIPE_CLOSED)


def answer(verdict: str, text: str) -> Exit:
    """Print JSON, or a report that starts with its verdict, and return that verdict's exit code."""
    import typer

    code = _CODES[verdict]
    if text.startswith(verdict):
        text = typer.style(verdict, fg=_COLOURS[code], bold=True) + text.removeprefix(verdict)
    with printing():
        typer.echo(text)
    return code


def check_targets(targets: Iterable[Path | None], sources: Iterable[Path | None]) -> None:
    """Refuse before a long search, not after it, to write where we cannot or must not."""
    taken = {path.resolve() for path in sources if path}
    for path in filter(None, targets):
        if path.resolve() in taken:
            raise InputError(f"{path}: This command already uses that file. Choose another name.")
        if path.is_dir():
            raise InputError(f"{path}: This is a folder. Name a file in it.")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise InputError(f"{path}: Its folder is missing or read-only. Choose another place.")
        taken.add(path.resolve())


@contextmanager
def writing(path: Path) -> Iterator[TextIO]:
    try:
        with path.open("w", encoding="utf-8", newline="") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Choose another place.") from None


def save(path: Path, text: str) -> None:
    with writing(path) as file:
        file.write(text)


def write_csv(file: TextIO, columns: Mapping[str, Any]) -> None:
    """Columns of floats. A heading that a spreadsheet would run as a formula is put in parentheses."""
    import numpy as np

    headings = (" ".join(heading.split()) for heading in columns)
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(f"({heading})" if heading.startswith(tuple("=+-@")) else heading for heading in headings)
    row, count = ",".join(["%r"] * len(columns)) + "\n", 1 + _VALUES_AT_ONCE // len(columns)
    for start in range(0, max(map(len, columns.values())), count):
        block = np.column_stack([column[start : start + count] for column in columns.values()])
        file.write(row * len(block) % tuple(block.ravel().tolist()))
