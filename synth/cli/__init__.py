"""The command line. Each command imports what it needs only when it runs, so that it starts at once."""

import gc
import os
import sys
from collections.abc import Sequence

from reach.errors import InputError
from synth.cli.output import Exit
from synth.cli.second_core import second_core
from synth.cli.streams import guard_streams

_TRAINING_COMMANDS = "solve", "discover"


def main() -> None:
    # Importing and tracing make many objects that all stay, so frequent collections only waste time.
    gc.set_threshold(200_000)
    guard_streams()
    arguments = sys.argv[1:]
    if arguments and arguments[0] in _TRAINING_COMMANDS:
        from synth.cli.jax_cache import cache_compiled_code

        cache_compiled_code()
    with second_core():
        code = run(arguments)
    if code == Exit.ABORTED:
        os._exit(code)  # without waiting for the threads that are still compiling
    gc.freeze()  # or Python searches them all again as it exits
    sys.exit(code)


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit code."""
    import click

    try:
        from synth.cli.commands import app

        # Left to itself, click would exit with 1 on Ctrl-C.
        app.main(list(arguments), prog_name="stlsynth", standalone_mode=False)
    except SystemExit as end:
        return int(end.code or 0)
    except (KeyboardInterrupt, click.Abort):
        return Exit.ABORTED
    except click.ClickException as error:
        error.show()
        if "extra argument" in error.message and "=" in error.message:
            print("Each NAME=VALUE needs a --set of its own.", file=sys.stderr)
        return Exit.BAD_INPUT
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return Exit.BAD_INPUT
    except Exception:
        import traceback

        # Python's own code for a crash is 1, which a script would read as `refuted`.
        traceback.print_exc()
        print("error: This is a fault in stlsynth, and no verdict. Please report it.", file=sys.stderr)
        return Exit.FAULT
    return Exit.YES
