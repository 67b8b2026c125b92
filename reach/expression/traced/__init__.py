"""JAX functions as expressions. Wherever one is defined, it is what the function computes in reals."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Number
from typing import Any

import jax
import numpy as np

from reach.errors import InputError
from reach.expression.kinks import with_kinks
from reach.expression.traced.arrays import each
from reach.expression.traced.comparison import compare
from reach.expression.traced.dense import finished
from reach.expression.traced.interpreter import Interpreter, Operand, check_size, first_refusal, operand
from reach.expression.tree import Expr, expression

__all__ = ["check_size", "is_static", "is_vector", "trace", "translate"]


def trace(function: Callable[..., Any], *arguments: Any) -> Any:
    """Translate any JAX function into expressions, for use in a system, an event or a formula.

    Args:
        function: One that `jax.jit` could compile.
        *arguments: A pytree each. Text and `Expr` leaves are scalars, a list of such is a vector, and numbers
            and arrays are constants with exactly their binary values. Other leaves, such as a module's
            activation, are passed on as they are.

    Returns:
        The function's result, with an `Expr` for each scalar and a NumPy array of them for each array.

    Examples:
        >>> import jax.numpy as jnp
        >>> print(reach.trace(lambda x: jnp.sin(x[0]) + x[1], ["angle", "speed"]))
        sin(angle) + speed
    """
    return translate(function, arguments, {})


def translate(function: Callable[..., Any], arguments: Sequence[Any], typical: Mapping[str, float]) -> Any:
    """`trace`, where the comparison with the function also uses these values of some names."""
    leaves, tree = jax.tree.flatten(arguments, is_leaf=is_vector)
    traced = [i for i, leaf in enumerate(leaves) if not is_static(leaf) and type(leaf) is not int]

    def on_arrays(*arrays: Any) -> Any:
        given = dict(zip(traced, arrays, strict=True))
        return function(*jax.tree.unflatten(tree, [given.get(i, leaf) for i, leaf in enumerate(leaves)]))

    interpreter = Interpreter()
    interpreter.spend(sum(np.size(leaves[i]) for i in traced))
    inputs = [_argument(leaves[i]) for i in traced]
    shapes = [jax.ShapeDtypeStruct(a.shape, float if a.dtype == object else a.dtype) for a in inputs]
    with jax.enable_x64(True):
        try:
            program, result = jax.make_jaxpr(on_arrays, return_shape=True)(*shapes)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            cause = str(error).splitlines()[0]
            advice = "Write it with jax.numpy, and without Python's `if` on its arguments, as for jax.jit."
            raise InputError(f"JAX cannot trace the function: {cause} {advice}") from None
        try:
            outputs = [interpreter.reals(a) for a in interpreter.run(program, inputs)]
        except RecursionError:
            raise InputError("The function nests too many calls or conditions. Make it smaller.") from None
        if refusal := first_refusal(*outputs):
            raise InputError(refusal.reason)
        roots = finished(with_kinks(item for a in outputs for item in a.flat))
        samples: list[Any] = [
            a if _is_symbolic(leaves[i]) else _numbers(leaves[i]) for i, a in zip(traced, inputs, strict=True)
        ]
        compare(on_arrays, samples, roots, typical, interpreter.float_types)
    stream = iter(roots)
    arrays = [np.fromiter(stream, object, a.size).reshape(a.shape)[()] for a in outputs]
    return jax.tree.unflatten(jax.tree.structure(result), arrays)


def is_vector(value: Any) -> bool:
    """Whether a list stands for one array, and not for a pytree of its items."""
    return isinstance(value, list) and any(isinstance(item, str | Expr) for item in value)


def is_static(leaf: Any) -> bool:
    """Whether a leaf holds no numbers: a function, a flag or a random key."""
    if hasattr(leaf, "dtype") and hasattr(leaf, "shape"):
        return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.extended)
    return isinstance(leaf, bool) or not (
        isinstance(leaf, str | list | Expr | Number) or hasattr(leaf, "free_symbols")
    )


def _is_symbolic(leaf: Any) -> bool:
    return isinstance(leaf, str | list) or np.asarray(leaf).dtype.kind in "OU"


def _argument(leaf: Any) -> Operand:
    return each(expression, np.array(leaf, dtype=object)) if _is_symbolic(leaf) else operand(leaf)


def _numbers(leaf: Any) -> np.ndarray:
    array = np.asarray(leaf)
    return array if array.dtype.kind in "iub" else array.real.astype(float)
