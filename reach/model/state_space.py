"""Systems from matrices, and from the state-space objects of python-control and SciPy."""

import re
from collections.abc import Sequence
from typing import Any

from scipy import sparse

from reach.errors import InputError
from reach.expression import Expr, exact, name, number
from reach.expression.domains import summed, tidy
from reach.model.system import System


def from_matrices(
    A: Any,
    B: Any = None,
    C: Any = None,
    D: Any = None,
    *,
    states: Sequence[str] | None = None,
    controls: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    **sections: Any,
) -> System:
    """Make the linear system x' = A x + B u, with the definitions y = C x + D u.

    Each u is then to be made a disturbance, input, definition, constant or parameter, here or in a problem.

    Args:
        A: A dense or sparse matrix, or a whole continuous state-space system, whose labels are kept.
        B: One column for each u.
        C: One row for each y.
        D: By default zero.
        states: Names in place of x1, x2 and so on.
        controls: Names in place of u1, u2 and so on.
        outputs: Names in place of y1, y2 and so on.
        **sections: The other arguments of `System`.

    Returns:
        The system.

    Examples:
        >>> plant = reach.from_matrices([[0, 1], [-2, -3]], [0, 1], [1, 0], disturbances={"u1": (-1, 1)})
        >>> plant.states, list(plant.definitions)
        (['x1', 'x2'], ['y1'])
    """
    labels = [states, controls, outputs]
    if hasattr(A, "dt"):
        if not hasattr(A, "A") or A.dt not in (0, None) or any(x is not None for x in (B, C, D)):
            raise InputError("Give a continuous-time system in state-space form, and no matrices beside it.")
        own = [getattr(A, f"{kind}_labels", ()) for kind in ("state", "input", "output")]
        labels = [
            x or [re.sub(r"\W", "_", key.removesuffix("]")) for key in y]
            for x, y in zip(labels, own, strict=True)
        ]
        A, B, C, D = A.A, A.B, A.C, A.D
    a = _matrix("A", A)
    b = _matrix("B", (a.shape[0], 0) if B is None else _listed(B), column=True)
    c = _matrix("C", (0, a.shape[0]) if C is None else _listed(C))
    counts = a.shape[0], b.shape[1], c.shape[0]
    d = _matrix("D", counts[:0:-1] if D is None else _listed(D))
    size, width, height = counts
    for key, matrix, shape in zip(
        "ABCD", (a, b, c, d), [(size, size), (size, width), (height, size), (height, width)], strict=True
    ):
        if matrix.shape != shape:
            raise InputError(f"{key} has the shape {matrix.shape}, but the others ask for {shape}.")
    x, u, y = (
        list(given or (f"{letter}{i + 1}" for i in range(count)))
        for given, letter, count in zip(labels, "xuy", counts, strict=True)
    )
    if (len(x), len(u), len(y)) != counts or len({*x, *u, *y}) < sum(counts):
        raise InputError(f"Give {size} states, {width} controls and {height} outputs a name of its own each.")
    variables = [name(key) for key in (*x, *u)]
    definitions = dict(zip(y, _rows(sparse.hstack([c, d]), variables), strict=True))
    definitions |= sections.pop("definitions", None) or {}
    return System(dict(zip(x, _rows(sparse.hstack([a, b]), variables), strict=True)), definitions, **sections)


def _listed(value: Any) -> Any:
    """SciPy reads a tuple as a shape, and has no sparse scalar."""
    return list(value) if isinstance(value, tuple) else [value] if isinstance(value, int | float) else value


def _matrix(key: str, value: Any, column: bool = False) -> Any:
    try:
        matrix = sparse.coo_array(_listed(value) if key == "A" else value)
    except (TypeError, ValueError):
        raise InputError(f"{key} is not a matrix of numbers.") from None
    return matrix.reshape((-1, 1) if column else (1, -1)) if matrix.ndim == 1 else matrix


def _rows(matrix: Any, variables: list[Expr]) -> list[Expr]:
    rows = sparse.csr_array(matrix)
    terms = [
        tidy("mul", number(exact(x)), variables[j]) for x, j in zip(rows.data, rows.indices, strict=True)
    ]
    return [summed(terms[first:last]) for first, last in zip(rows.indptr, rows.indptr[1:], strict=False)]
