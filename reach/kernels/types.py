"""What a kernel's arguments may be: these C-contiguous arrays, int, float, bool, and NamedTuples of them."""

from collections.abc import Callable
from typing import Annotated, Any, cast, get_type_hints

import numpy as np

Vector = Annotated[np.ndarray, "float64", 1]
Matrix = Annotated[np.ndarray, "float64", 2]
Stack = Annotated[np.ndarray, "float64", 3]
Stacks = Annotated[np.ndarray, "float64", 4]
Indices = Annotated[np.ndarray, "uint32", 1]  # unsigned, so that Numba need not allow for negative ones
IndexTable = Annotated[np.ndarray, "uint32", 2]
Counts = Annotated[np.ndarray, "int64", 1]
Flags = Annotated[np.ndarray, "bool", 1]

# Numba makes a float of a sum of a signed and an unsigned integer, so an index is converted before such use.
signed = cast(Callable[[Any], int], np.int64)


def argument_types(owner: Any) -> tuple[Any, ...]:
    """Numba's types for the annotated arguments of a function, or fields of a NamedTuple."""
    hints = get_type_hints(owner, include_extras=True)
    return tuple(_numba_type(hint) for key, hint in hints.items() if key != "return")


def _numba_type(hint: Any) -> Any:
    from numba import from_dtype, types

    if hasattr(hint, "__metadata__"):
        element, dimensions = hint.__metadata__
        return types.Array(from_dtype(np.dtype(element)), dimensions, "C")
    if hasattr(hint, "_fields"):
        return types.BaseTuple.from_types(argument_types(hint), hint)
    return {int: types.int64, float: types.float64, bool: types.boolean}[hint]
