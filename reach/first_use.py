"""Apart from the kernels, so that the command line can add a call without loading NumPy."""

from collections.abc import Callable

before_compiling: list[Callable[[], None]] = []  # called once in a process that must compile a kernel
