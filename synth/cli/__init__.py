"""The command line. Each command imports what it needs only when it runs, so that --help is instant."""

import gc
import os
import sys
import traceback
from collections.abc import Sequence

from reach.errors import InputError
from synth.cli.output import Exit


def main() -> None:
    # Importing and tracing make many objects that all stay, so frequent collections only waste time.
    gc.set_threshold(200_000)
    _cache_compiled_code()
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    code = run(sys.argv[1:])
    gc.freeze()  # or Python searches them all again as it exits
    sys.exit(code)


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit code."""
    from synth.cli.commands import app

    try:
        app(list(arguments), prog_name="stlsynth")
    except SystemExit as end:
        return int(end.code or 0)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return Exit.BAD_INPUT
    except Exception:
        # Python's own code for a crash is 1, which a script would read as `refuted`.
        traceback.print_exc()
        print("error: This is a fault in stlsynth, and no verdict. Please report it.", file=sys.stderr)
        return Exit.FAULT
    return Exit.YES


def _cache_compiled_code() -> None:
    """JAX reads these when it is first imported. The user's own settings win."""
    from platformdirs import user_cache_path

    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(user_cache_path("stlsynth") / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
