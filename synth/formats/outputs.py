"""What an output may replace: an earlier output of its kind, and never a file that the run reads."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from synth.formats.source import LocatedError

# What stands near the start of each kind of output, in every release.
_MARKS = {
    "certificate": rb'"kind":\s*"stlsynth certificate"',
    "export": rb"<p>Exported by stlsynth\.</p>|<!-- Exported by stlsynth\. -->",
    "report": rb'<main class="stlsynth">',
    "signal": rb"\Atime,lower,upper\r?\n",
}
_HEAD = 20_000  # bytes


def same_file(first: Path, second: Path) -> bool:
    """Whatever the links, and the case of letters where that is ignored. The files need not exist yet."""
    with suppress(OSError):
        return first.samefile(second)
    return os.path.realpath(first) == os.path.realpath(second)


def check_not_input(path: Path, inputs: Iterable[Path]) -> None:
    if os.path.isfile(path) and any(same_file(path, other) for other in inputs):
        raise LocatedError(
            f"{path}: This run reads that file, and must not overwrite it. Choose another name."
        )


def check_output(path: Path, kind: str, inputs: Iterable[Path]) -> None:
    """Refuse to write an output of this kind where that would fail, or destroy something."""
    check_not_input(path, inputs)
    try:
        if path.is_dir():
            raise LocatedError(f"{path}: This is a folder. Name a file in it.")
        if not path.is_file():
            return
        with path.open("r+b") as file:  # fails if the file is protected
            head = file.read(_HEAD)
    except OSError as error:
        raise LocatedError(f"{path}: {error.strerror}. Choose another place.") from None
    if head and not re.search(_MARKS[kind], head):
        raise LocatedError(
            f"{path}: The file exists, and is no earlier {kind}. Remove it, or choose another name."
        )
