"""JAX's disk cache, for the commands that train."""

import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

_UNREADABLE = r"Error reading persistent compilation cache entry for '([\w.-]+)'"


def cache_compiled_code() -> None:
    """JAX reads these settings when it is first imported. The user's own win."""
    from platformdirs import user_cache_path

    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(user_cache_path("stlsynth") / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    show = warnings.showwarning

    def drop_damaged(message: Any, *more: Any) -> None:
        """JAX compiles again after this warning, but stores the program only if its entry is gone."""
        if not (found := re.match(_UNREADABLE, str(message))):
            return show(message, *more)
        # The warning names the program, and not which of its entries failed.
        for entry in Path(folder).glob(f"{found[1]}-*-cache"):
            with suppress(OSError):
                entry.unlink()

    warnings.filterwarnings("always", _UNREADABLE)
    warnings.showwarning = drop_damaged  # type: ignore[assignment]
