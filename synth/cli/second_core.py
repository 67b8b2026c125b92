"""A second process that compiles kernels while this one takes those that it needs first."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from reach.first_use import before_compiling


@contextmanager
def second_core() -> Iterator[None]:
    """If something must be compiled meanwhile, a second process helps until the end of the context."""
    helpers: list[subprocess.Popen] = []

    def start() -> None:
        from reach.pool import usable_cores

        with suppress(OSError):
            if usable_cores() > 1:
                silent = subprocess.DEVNULL
                command = [sys.executable, "-P", "-m", "synth.cli.compiling"]
                helpers.append(subprocess.Popen(command, stdin=silent, stdout=silent, stderr=silent))

    before_compiling.append(start)
    try:
        yield
    finally:
        before_compiling.remove(start)
        for helper in helpers:
            helper.kill()
            helper.wait()
