"""Standard output and error, whose readers may leave early, as `head` does."""

import io
import os
import sys
from contextlib import suppress
from typing import Any

from reach.errors import InputError
from synth.cli.output import Exit


class _Output(io.FileIO):
    """Commands print after their files are written, so nothing is left to do without a reader."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            if isinstance(error, BrokenPipeError):
                sys.exit(Exit.PIPE_CLOSED)
            raise InputError(f"The answer cannot be printed: {error.strerror}.") from None


class _Messages(io.FileIO):
    """A message that cannot be shown must not end the work."""

    def write(self, data: Any) -> int:
        with suppress(OSError):
            return super().write(data)
        return len(data)


def guard_streams() -> None:
    """Make both streams UTF-8, and keep their failures from looking like a verdict."""
    sys.stdout, sys.stderr = _guarded(sys.stdout, _Output), _guarded(sys.stderr, _Messages)


def _guarded(stream: Any, kind: type[io.FileIO]) -> Any:
    if stream and stream.isatty() and os.name == "nt":  # a console there is no plain file
        return stream
    raw = kind(stream.fileno(), "w", closefd=False) if stream else kind(os.devnull, "w")
    return io.TextIOWrapper(io.BufferedWriter(raw), "utf-8", "replace", line_buffering=True)
