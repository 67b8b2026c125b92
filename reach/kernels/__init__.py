"""Plain Python loops that Numba compiles once, for all models.

A `@kernel` is called from Python, and has one signature, read from its annotations. A `@helper` is called
from kernels, and stays an ordinary function for Python. Neither may allocate unless it says so, which spares
all reference counting: work arrays are passed in. Indices are not checked.
"""

from reach.kernels.compiling import Kernel, helper, kernel
from reach.kernels.types import Counts, Flags, IndexTable, Indices, Matrix, Stack, Stacks, Vector, signed

__all__ = [
    "Counts", "Flags", "IndexTable", "Indices", "Kernel", "Matrix", "Stack", "Stacks", "Vector", "helper",
    "kernel", "signed",
]  # fmt: skip
