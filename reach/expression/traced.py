"""JAX functions as expressions: their jaxpr is run on NumPy arrays of `Expr`.

Floats are read as reals, so a conversion between float types changes nothing. Integers and Booleans that do
not depend on any name stay concrete, and JAX computes them.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from reach.errors import InputError
from reach.expression.primitives import ELEMENTWISE, TRUE, Condition, balanced, logaddexp, tidy
from reach.expression.tree import ONE, ZERO, Expr, expression, number

MAX_OPERATIONS = 2_000_000

_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint")
_UNCHANGED = ("copy", "stop_gradient", "device_put", "optimization_barrier", "name")
_REDUCTIONS = {"reduce_sum": "add", "reduce_prod": "mul", "reduce_min": "min", "reduce_max": "max"}
_RUNNING = {"cumsum": "add", "cumprod": "mul", "cummin": "min", "cummax": "max"}
# Primitives that only move elements about, with the positions of their operands that are data, not indices.
_MOVES = {
    **dict.fromkeys(("broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "slice"), slice(1)),
    **dict.fromkeys(("split", "tile", "unstack", "gather", "dynamic_slice"), slice(1)),
    **dict.fromkeys(("concatenate", "stack", "pad"), slice(None)),
    "dynamic_update_slice": slice(2),
    "scatter": slice(0, 3, 2),
    "select_n": slice(1, None),
}


def trace(function: Callable[..., Any], *arguments: Any) -> Any:
    """What a JAX function computes, as an `Expr` for each scalar and a NumPy array of them for each array.

    An argument is a pytree. Its text and `Expr` leaves are scalars, a list of such is a vector, and
    its numbers and arrays are constants with exactly their binary values:

        torque = trace(controller, weights, ["angle", "speed"])
    """
    leaves, tree = jax.tree.flatten(arguments, is_leaf=is_vector)
    interpreter = _Interpreter()
    interpreter.spend(sum(map(np.size, leaves)))
    inputs = [_argument(leaf) for leaf in leaves]
    shapes = [jax.ShapeDtypeStruct(a.shape, float if a.dtype == object else a.dtype) for a in inputs]
    with jax.enable_x64(True):
        try:
            program, result = jax.make_jaxpr(function, return_shape=True)(*jax.tree.unflatten(tree, shapes))
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            cause = str(error).splitlines()[0]
            advice = "Write it with jax.numpy, and without Python's `if` on its arguments, as for jax.jit."
            raise InputError(f"JAX cannot trace the function: {cause} {advice}") from None
        outputs = interpreter.run(program, inputs)
    return jax.tree.unflatten(jax.tree.structure(result), [_finite(_reals(a))[()] for a in outputs])


def check_size(count: int) -> None:
    """Refuse a function with too many inputs and operations, before they become expressions."""
    if count > MAX_OPERATIONS:
        raise InputError(
            f"The function has over {MAX_OPERATIONS:,} scalar inputs and operations. Make it smaller."
        )


def is_vector(value: Any) -> bool:
    """Whether a list stands for one array, and not for a pytree of its items."""
    return isinstance(value, list) and any(isinstance(item, str | Expr) for item in value)


def _each(function: Callable[..., Any], *arrays: Any) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), dtype=object)


def _argument(leaf: Any) -> np.ndarray:
    if isinstance(leaf, str | list) or np.asarray(leaf).dtype.kind in "OU":
        return _each(expression, np.array(leaf, dtype=object))
    return _constant(leaf)


def _constant(value: Any) -> np.ndarray:
    """Floats as literals. One that is not finite stays a float, which only min and max can take."""
    array = np.asarray(value)
    if array.dtype.kind == "c":
        raise InputError("Complex numbers are not supported. Write the real and imaginary parts apart.")
    if not jnp.issubdtype(array.dtype, jnp.floating):
        return array
    return _each(lambda x: number(x) if math.isfinite(x) else x, array.astype(float))


def _finite(array: np.ndarray) -> np.ndarray:
    for item in array.flat:
        if isinstance(item, float):
            raise InputError(f"The function computes with {item}, which is not a real number. Remove it.")
    return array


def _reals(array: np.ndarray) -> np.ndarray:
    if array.dtype != object:
        return _each(number, array.astype(int))
    return _each(lambda item: item.choose(ONE, ZERO) if isinstance(item, Condition) else item, array)


def _symbolic(array: np.ndarray) -> np.ndarray:
    if array.dtype == bool:
        return _each(lambda truth: TRUE if truth else ~TRUE, array)
    return array if array.dtype == object else _reals(array)


def _extreme(op: str, a: Any, b: Any) -> Any:
    idle = math.inf if op == "min" else -math.inf
    return b if a == idle else a if b == idle else tidy(op, *_finite(np.array([a, b])))


class _Interpreter:
    def __init__(self) -> None:
        self.operations = 0

    def run(self, program: Any, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        jaxpr = getattr(program, "jaxpr", program)
        # JAX writes logaddexp, and so softplus, with kinks that cancel. A proof must see that it is smooth.
        source = jaxpr.debug_info.func_src_info or ""
        if source.split()[0] == "logaddexp" and jax.__path__[0] in source:
            return [_each(logaddexp, *(_finite(_reals(a)) for a in inputs))]
        constants = getattr(program, "consts", ())
        self.spend(sum(map(np.size, constants)))
        memory = dict(zip(jaxpr.constvars, map(_constant, constants), strict=True))
        memory |= zip(jaxpr.invars, inputs, strict=True)

        def read(variable: Any) -> np.ndarray:
            return _literal(variable) if isinstance(variable, Literal) else memory[variable]

        for equation in jaxpr.eqns:
            self.spend(1 + sum(math.prod(getattr(v.aval, "shape", ())) for v in equation.outvars))
            results = self._apply(equation, [read(variable) for variable in equation.invars])
            memory |= zip(equation.outvars, results if isinstance(results, list) else [results], strict=True)
        return [read(variable) for variable in jaxpr.outvars]

    def spend(self, operations: int) -> None:
        self.operations += operations
        check_size(self.operations)

    def _apply(self, equation: Any, args: list[np.ndarray]) -> Any:
        kind, params = equation.primitive.name, equation.params
        concrete = [a.dtype != object for a in args]
        if kind in _CALLS:
            return self.run(params.get("jaxpr") or params["call_jaxpr"], args)
        if kind == "scan":
            return self._scan(equation, args)
        if kind == "cond":
            return self._cond(params["branches"], args[0], args[1:])
        if kind in _UNCHANGED:
            return args
        if kind.startswith("random") or "callback" in kind or equation.effects:
            raise _unsupported(kind)
        if all(concrete):
            return [_constant(result) for result in _bound(equation, args)]
        if kind == "convert_element_type":
            if equation.invars[0].aval.dtype == bool or jnp.issubdtype(params["new_dtype"], jnp.floating):
                return _reals(args[0])
        elif kind in _MOVES and all(concrete[i] for i in _index_operands(kind, len(args))):
            return _moved(equation, args)
        elif kind in ("min", "max"):
            return _each(lambda a, b: _extreme(kind, a, b), *map(_symbolic, args))
        elif all(
            jnp.issubdtype(v.aval.dtype, jnp.floating) or v.aval.dtype == bool for v in equation.outvars
        ):
            return self._arithmetic(equation, [_finite(a) if a.dtype == object else a for a in args])
        raise _unsupported(kind)

    def _arithmetic(self, equation: Any, args: list[np.ndarray]) -> np.ndarray:
        kind, params = equation.primitive.name, equation.params
        if kind in ELEMENTWISE and (kind != "select_n" or equation.invars[0].aval.dtype == bool):
            if kind == "select_n" and equation.outvars[0].aval.dtype == bool:
                return _each(lambda test, no, yes: (test & yes) | (~test & no), *map(_symbolic, args))
            return _each(ELEMENTWISE[kind], *map(_symbolic, args))
        if kind == "integer_pow":
            return _each(lambda a: tidy("pow", a, number(params["y"])), args[0])
        if kind in _REDUCTIONS:
            return _reduced(_REDUCTIONS[kind], args[0], params["axes"])
        if kind in _RUNNING:
            flip = (lambda a: np.flip(a, params["axis"])) if params["reverse"] else np.asarray
            step = np.frompyfunc(lambda a, b: tidy(_RUNNING[kind], a, b), 2, 1)
            return flip(step.accumulate(flip(args[0]), axis=params["axis"]))
        if kind == "dot_general":
            return self._dot(_reals(args[0]), _reals(args[1]), *params["dimension_numbers"])
        if kind == "scatter-add" and args[1].dtype != object:
            total = args[0]
            for i, update in enumerate(args[2].flat):
                unit = np.eye(1, args[2].size, i).reshape(args[2].shape)
                (hits,) = _bound(equation, [np.zeros(total.shape), args[1], unit])
                total = _each(lambda a, hit, update=update: tidy("add", a, update) if hit else a, total, hits)
            return total
        raise _unsupported(kind)

    def _dot(self, a: np.ndarray, b: np.ndarray, summed: Any, batch: Any) -> np.ndarray:
        free = [
            [i for i in range(x.ndim) if i not in (*s, *k)]
            for x, s, k in zip((a, b), summed, batch, strict=True)
        ]
        a, b = (x.transpose(*k, *f, *s) for x, k, f, s in zip((a, b), batch, free, summed, strict=True))
        start, middle, end = np.cumsum([len(batch[0]), len(free[0]), len(free[1])])
        a, b = np.expand_dims(a, tuple(range(middle, end))), np.expand_dims(b, tuple(range(start, middle)))
        self.spend(2 * math.prod(np.broadcast_shapes(a.shape, b.shape)))
        return _reduced("add", _each(ELEMENTWISE["mul"], a, b), range(end, a.ndim))

    def _cond(self, branches: Any, index: np.ndarray, args: list[np.ndarray]) -> list[np.ndarray]:
        if index.dtype != object:
            return self.run(branches[int(index)], args)
        if len(branches) != 2:
            raise _unsupported("switch")
        chosen = index.item() - 1
        pairs = zip(*(self.run(branch, args) for branch in branches), strict=True)
        return [_each(lambda no, yes: tidy("where", chosen, yes, no), *map(_reals, pair)) for pair in pairs]

    def _scan(self, equation: Any, args: list[np.ndarray]) -> list[np.ndarray]:
        params = equation.params
        if "num_consts" not in params:
            raise _unsupported("scan")
        fixed, carried = params["num_consts"], params["num_carry"]
        carry, order = args[fixed : fixed + carried], -1 if params["reverse"] else 1
        rows = []
        for i in range(params["length"])[::order]:
            results = self.run(
                params["jaxpr"], [*args[:fixed], *carry, *(a[i, ...] for a in args[fixed + carried :])]
            )
            carry = results[:carried]
            rows.append(results[carried:])
        return [*carry, *(np.stack(column[::order]) for column in zip(*rows, strict=True))]


def _unsupported(kind: str) -> InputError:
    return InputError(
        f"The JAX primitive '{kind}' is not supported here. Use arithmetic, matrix products, fixed indices, "
        "sin, cos, tan, arctan, tanh, exp, log, sqrt, abs, minimum, maximum, sigmoid, softplus or relu."
    )


def _literal(variable: Any) -> np.ndarray:
    value = np.asarray(variable.val, variable.aval.dtype)
    narrow = value.dtype in (np.float32, np.float16) and not value.ndim and np.isfinite(value)
    if narrow and float(str(value)) != float(value):
        message = f"The number {value!s} meets a {value.dtype} array, so JAX rounds it to {float(value)!r}."
        warnings.warn(f"{message} Pass that array as an argument to keep all digits.", stacklevel=2)
    return _constant(value)


def _bound(equation: Any, args: Sequence[np.ndarray]) -> list[np.ndarray]:
    results = equation.primitive.bind(*args, **equation.params)
    return [np.asarray(result) for result in (results if equation.primitive.multiple_results else [results])]


def _index_operands(kind: str, count: int) -> set[int]:
    return set(range(count)) - set(range(count)[_MOVES[kind]])


def _moved(equation: Any, args: list[np.ndarray]) -> list[np.ndarray]:
    """Let JAX move serial numbers in place of the elements."""
    pool: list[Any] = []
    serials = list(args)
    for i in range(len(args))[_MOVES[equation.primitive.name]]:
        serials[i] = np.arange(len(pool), len(pool) + args[i].size, dtype=float).reshape(args[i].shape)
        pool += list(_symbolic(args[i]).flat)
    if equation.params.get("fill_value") is not None:
        equation = equation.replace(params=equation.params | {"fill_value": math.nan})
    results = _bound(equation, serials)
    if any(np.isnan(result).any() for result in results):
        raise InputError("The function reads past the end of an array. Check its indices.")
    return [_each(pool.__getitem__, result.astype(int)) for result in results]


def _reduced(op: str, array: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    array = np.moveaxis(array, list(axes), range(-len(axes), 0))
    result = np.empty(array.shape[: array.ndim - len(axes)], object)
    for index in np.ndindex(result.shape):
        result[index] = balanced(op, list(array[(*index, ...)].flat))
    return result
