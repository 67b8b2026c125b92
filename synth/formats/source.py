"""The text of a user's file, and the line to which an error belongs."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from reach.errors import InputError

MAX_BYTES = 10_000_000

_PART = r"""(?:[\w-]+|"[^"]*"|'[^']*')"""
_KEY = rf"{_PART}(?:\s*\.\s*{_PART})*"
_HEADER = re.compile(rf"\s*(\[\[?)\s*({_KEY})\s*\]\]?\s*(?:#.*)?$")
_ASSIGNMENT = re.compile(rf"\s*({_KEY})\s*=")
_LONG_STRING = re.compile(r'"""(?s:.*?)"""' + r"|'''(?s:.*?)'''")

# What to write instead, by the look of a line that is not TOML.
_ADVICE = {
    r"[“”‘’]": 'Use plain quotes (") instead of curly ones.',
    r"[−–]": "Use a plain hyphen (-) as the minus sign.",
    r"[\xa0\u200b\u202f]": "The line holds an invisible or no-break space. Type it again.",
    r"=\s*-?\d+,\d+\s*(#|$)": "Write decimals with a point: 0.5.",
    r"[=\[,]\s*-?\.\d|\d\.\s*([,\]#]|$)": "Write a digit on both sides of the point: 0.5 or 2.0.",
    r'=\s*"[^"]*\\': "Write paths with / instead of \\.",
    r"^[^=]*[^\x00-\x7f][^=]*=": 'Put a name with special letters in quotes: "α" = 1.',
    r"^(\w+'|d\w+\s*/\s*dt)\s*=": 'Under [dynamics], name the state alone: x = "-k*x".',
    r"=\s*\([-\d.e\s]+,[-\d.e\s]+\)": "Write a range in square brackets: [1, 2].",
    r"^[^#]*[\d\"\]]\s*;$": "Remove the semicolon.",
    r"=\s*-?[\d.]+(\s+[^\W\d][\w/]*|\s*%)\s*(#|$)": "Write the number without its unit.",
    r"=\s*[^\s\"'\[{]": 'Put an expression or formula in quotes: x = "-k*x".',
    r"^[^=\[]*$": "Write an entry as name = value, and start a comment with #.",
}


class LocatedError(InputError):
    """An input error whose message already says where the fault is."""


def decoded(data: bytes) -> tuple[str, str]:
    """Text as editors, spreadsheets and shells save it, and its codec: UTF-8, UTF-16 or Windows-1252."""
    if data.isascii():  # importing ftfy takes longer than reading most problems
        return re.sub("\r\n?", "\n", data.decode()), "utf-8"
    from ftfy import guess_bytes

    try:
        text, codec = guess_bytes(data)
    except UnicodeError:
        raise InputError("The file is cut off or damaged. Save it again.") from None
    return re.sub("\r\n?", "\n", text.removeprefix("\ufeff")), codec


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise LocatedError(f"{path}: {error.strerror}. Check the path.") from None
    if len(data) > MAX_BYTES:
        raise LocatedError(f"{path}: The file is larger than the limit of {MAX_BYTES // 10**6} MB.")
    with Source(path).locating():
        text, _ = decoded(data)
    if "\0" in text:
        raise LocatedError(f"{path}: The file is not text. Save it as UTF-8.")
    if not text.strip():
        raise LocatedError(f"{path}: The file is empty.")
    if text.lstrip().startswith("```"):
        raise LocatedError(f"{path}: The text was copied with its code fence. Delete the lines with ```.")
    return text


@dataclass(frozen=True)
class Source:
    """Where a problem came from: a file with its text, or Python."""

    path: Path | None = None
    text: str = ""

    def toml(self) -> dict[str, Any]:
        try:
            return tomllib.loads(self.text, parse_float=Decimal)
        except tomllib.TOMLDecodeError as error:
            raise self._syntax_error(str(error)) from None
        except (RecursionError, ValueError, ArithmeticError):
            raise LocatedError(f"{self.path}: A value is nested too deeply or has too many digits.") from None

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Put the file, line and entry in front of the input errors raised inside."""
        try:
            yield
        except LocatedError:
            raise
        except InputError as error:
            line = self.line(error.where)
            entry = "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in error.where)[1:]
            place = ", ".join(str(part) for part in (self.path, line and f"line {line}", entry) if part)
            raise LocatedError(f"{place}: {error}" if place else str(error), error.where) from None

    def line(self, where: tuple[str | int, ...]) -> int | None:
        """The line of the entry, or else of the closest table that holds it."""
        lines = _key_lines(self.text)
        paths = [".".join(map(str, where[:size])) for size in range(len(where), 0, -1)]
        return next((lines[key] for path in paths for key in (path, path.lower()) if key in lines), None)

    def _syntax_error(self, message: str) -> LocatedError:
        cause, _, position = message.rpartition(" (at ")
        rows = self.text.rstrip().split("\n")
        found = re.search(r"\d+", position)
        line = min(int(found[0]), len(rows)) if found else len(rows)
        row = rows[line - 1].strip()[:100]
        advice = next((text for look, text in _ADVICE.items() if re.search(look, row)), "")
        if cause.startswith(("Cannot overwrite", "Cannot declare", "Duplicate")):
            advice = "It is given twice. Keep one."
        advice = advice or "Check its quotes, commas and brackets."
        return LocatedError(f"{self.path}, line {line}: {cause} in `{row}`. {advice}")


def _key_lines(text: str) -> dict[str, int]:
    """The first line of each dotted key, as written and in lower case. tomllib keeps no positions."""
    lines: dict[str, int] = {}
    table: list[str] = []
    repeats: Counter[str] = Counter()
    rows = _LONG_STRING.sub(lambda found: "\n" * found[0].count("\n"), text).split("\n")
    for number, row in enumerate(rows, 1):
        if header := _HEADER.match(row):
            path = table = _parts(header[2])
            if header[1] == "[[":
                table.append(str(repeats[header[2]]))
                repeats[header[2]] += 1
        elif assignment := _ASSIGNMENT.match(row):
            path = table + _parts(assignment[1])
        else:
            continue
        for size in range(1, len(path)):
            lines.setdefault(".".join(path[:size]), number)
        lines[".".join(path)] = number
    return {key.lower(): number for key, number in lines.items()} | lines


def _parts(key: str) -> list[str]:
    return [part.strip("\"'") for part in re.findall(_PART, key)]
