"""Writing a file whole or not at all."""

import os
from pathlib import Path

from reach.errors import InputError


def write_atomically(path: Path, content: bytes) -> None:
    """A reader, or a run after a crash, finds the old file or the new one, and never a part."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Choose another place.") from None
