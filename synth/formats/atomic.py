"""Writing a file whole or not at all."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from synth.formats.source import LocatedError


def write_atomically(path: Path, content: bytes | Iterable[bytes]) -> None:
    """A reader, another writer, or a run after a crash finds the old file or the new one, never a part."""
    chunks = [content] if isinstance(content, bytes) else content
    try:
        if path.exists() and not path.is_file():  # a pipe or a device is written to, not replaced
            with path.open("wb") as file:
                file.writelines(chunks)
        else:
            _replace(path.resolve(), chunks)
    except OSError as error:
        raise LocatedError(f"{path}: {error.strerror}. Choose another place.") from None


def _replace(path: Path, chunks: Iterable[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with partial.open("xb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
