"""A jaxpr, run on NumPy arrays of expressions. Integers and Booleans that depend on no name stay concrete."""

import math
import warnings
from collections.abc import Sequence
from functools import cache, cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from reach.errors import InputError
from reach.expression import ONE, derivative, name
from reach.expression.layers import expanded
from reach.expression.traced import linear
from reach.expression.traced.arrays import Arrays, bound, each, elements
from reach.expression.traced.choices import Choices, Untranslated
from reach.expression.traced.elementwise import is_float, literal, unsupported

MAX_OPERATIONS = 2_000_000
_FEWEST_WEIGHTS = 256

_CALLS = ("jit", "closed_call", "eval_jaxpr", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint")
_UNCHANGED = ("copy", "stop_gradient", "device_put", "optimization_barrier", "name")
_COMPLEX = Untranslated("Complex numbers are not supported. Write the real and imaginary parts apart.")
_RANDOM = Untranslated("The function draws random numbers. Pass them in, or declare a disturbance.")
_ENDLESS = Untranslated("The length of a 'while' loop depends on a variable. Give the loop a fixed length.")


def check_size(count: int) -> None:
    """Refuse a function with too many inputs and operations, before they become expressions."""
    if count > MAX_OPERATIONS:
        raise InputError(
            f"The function has over {MAX_OPERATIONS:,} scalar inputs and operations. Make it smaller."
        )


class Weights:
    """A large constant matrix. Its floats become literals only for other uses than a network's layer."""

    def __init__(self, floats: np.ndarray) -> None:
        self.floats, self.shape, self.dtype = floats, floats.shape, np.dtype(object)

    @cached_property
    def literals(self) -> np.ndarray:
        return constant(self.floats)


Operand = np.ndarray | Weights


def operand(value: Any) -> Operand:
    """As `constant`, but a large matrix stays whole."""
    is_large = np.ndim(value) == 2 and np.size(value) >= _FEWEST_WEIGHTS and hasattr(value, "dtype")
    if is_large and is_float(value.dtype) and np.isfinite(floats := np.asarray(value).astype(float)).all():
        return Weights(floats)
    return constant(value)


def _array(value: Operand) -> np.ndarray:
    return value.literals if isinstance(value, Weights) else value


def constant(value: Any) -> np.ndarray:
    """Floats as literals, with exactly their binary values."""
    if refusal := _refusal(getattr(value, "dtype", type(value))):
        return np.full(np.shape(value), refusal)
    array = np.asarray(value)
    return each(literal, array.astype(float)) if is_float(array.dtype) else array


def _refusal(dtype: Any) -> Untranslated | None:
    if jnp.issubdtype(dtype, jax.dtypes.extended):
        return _RANDOM
    return _COMPLEX if jnp.issubdtype(dtype, jnp.complexfloating) else None


class Interpreter:
    """`float_types` collects those that the function computes with."""

    def __init__(self) -> None:
        self.operations = 0
        self.float_types: set[Any] = set()
        self.choices = Choices(self.spend)
        self.arrays = Arrays(self.choices, self.spend)

    def spend(self, operations: int) -> None:
        self.operations += operations
        check_size(self.operations)

    def run(self, program: Any, inputs: Sequence[Operand]) -> list[np.ndarray]:
        jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
        self.spend(sum(map(np.size, constants)))
        memory = dict(zip(jaxpr.constvars, map(operand, constants), strict=True))
        memory |= zip(jaxpr.invars, inputs, strict=True)

        def read(variable: Any) -> Operand:
            return _literal(variable) if isinstance(variable, Literal) else memory[variable]

        for equation in jaxpr.eqns:
            shapes = [getattr(v.aval, "shape", ()) for v in equation.outvars]
            self.spend(1 + sum(map(math.prod, shapes)))
            operands = [read(variable) for variable in equation.invars]
            if any(isinstance(a, Weights) for a in operands) and (whole := self._whole(equation, operands)):
                memory |= zip(equation.outvars, whole, strict=True)
                continue
            args = list(map(_array, operands))
            results = self._apply(equation, args)
            if isinstance(results, Untranslated):
                refusal = first_refusal(*args) or results
                results = [np.full(shape, refusal) for shape in shapes]
            for variable, result in zip(equation.outvars, results, strict=True):
                memory[variable] = self._settled(result, getattr(variable.aval, "dtype", None))
        return [_array(read(variable)) for variable in jaxpr.outvars]

    def reals(self, array: np.ndarray) -> np.ndarray:
        return each(self.choices.real, array if array.dtype == object else elements(array))

    def _whole(self, equation: Any, args: list[Operand]) -> Sequence[Operand] | None:
        """The results, if they need no literal for each of the `Weights`."""
        kind, params, first = equation.primitive.name, equation.params, args[0]
        if kind in _CALLS:
            return self.run(params.get("jaxpr") or params["call_jaxpr"], args)
        types = [getattr(v.aval, "dtype", int) for v in (*equation.invars, *equation.outvars)]
        if not all(map(is_float, types)):
            return None
        self.float_types.add(types[-1])
        if kind in _UNCHANGED or (kind == "convert_element_type" and np.can_cast(types[0], types[1])):
            return args
        if kind == "transpose" and isinstance(first, Weights):
            return [Weights(first.floats.transpose(params["permutation"]))]
        if kind != "dot_general":
            return None
        a, b = (x.floats if isinstance(x, Weights) else x for x in args)
        sums = self.arrays.layer(a, b, *params["dimension_numbers"])
        return None if sums is None else [sums]

    def _settled(self, array: np.ndarray, dtype: Any) -> np.ndarray:
        """Integers are concrete again once no choice is left among them."""
        if dtype is None or _refusal(dtype):
            return array
        if is_float(dtype):
            self.float_types.add(dtype)
        elif array.dtype == object and all(isinstance(item, int) for item in array.flat):
            return array.astype(dtype)
        return array

    def _apply(self, equation: Any, args: list[np.ndarray]) -> list[np.ndarray] | Untranslated:
        kind, params = equation.primitive.name, equation.params
        if kind in _CALLS:
            return self.run(params.get("jaxpr") or params["call_jaxpr"], args)
        if kind == "call_hi_primitive":
            return self.run(_expanded(equation), args)
        if kind in ("scan", "while", "cond", "custom_linear_solve"):
            return getattr(self, f"_{kind}")(equation, args)
        if kind in _UNCHANGED:
            return args
        if "callback" in kind or equation.effects or not equation.outvars:
            return unsupported(kind)
        for variable in (*equation.invars, *equation.outvars):
            if refusal := _refusal(variable.aval.dtype):
                return refusal
        if kind.startswith(("random", "rng", "threefry")):
            return _RANDOM
        if all(a.dtype != object for a in args):
            return [constant(result) for result in bound(equation, args)]
        if kind in ("cholesky", "triangular_solve"):
            return self._triangular(equation, [self.reals(a) for a in args])
        return self.arrays.apply(equation, args)

    def _cond(self, equation: Any, args: list[np.ndarray]) -> list[np.ndarray]:
        branches, index = equation.params["branches"], args[0].item()
        if isinstance(index, int):
            return self.run(branches[index], args[1:])
        branch = cache(lambda i: [elements(a) for a in self.run(branches[i], args[1:])])
        results = [np.empty(v.aval.shape, object) for v in equation.outvars]
        for k, result in enumerate(results):
            for at in np.ndindex(result.shape):
                result[at] = self.choices.select(index, lambda i, k=k, at=at: branch(i)[k][at])  # type: ignore[misc]
        return results

    def _scan(self, equation: Any, args: list[np.ndarray]) -> list[np.ndarray]:
        params = equation.params
        if "ft_in" in params:  # after JAX 0.10
            fixed, carried, _ = (len(list(part)) for part in params["ft_in"].unpack())
        else:
            fixed, carried = params["num_consts"], params["num_carry"]
        self.spend(params["length"])
        carry = args[fixed : fixed + carried]
        stacks = [np.empty(v.aval.shape, object) for v in equation.outvars[carried:]]
        for i in range(params["length"])[:: -1 if params["reverse"] else 1]:
            rows = (a[i, ...] for a in args[fixed + carried :])
            results = self.run(params["jaxpr"], [*args[:fixed], *carry, *rows])
            carry = results[:carried]
            for stack, row in zip(stacks, results[carried:], strict=True):
                stack[i, ...] = elements(row)
        return [*carry, *stacks]

    def _while(self, equation: Any, args: list[np.ndarray]) -> list[np.ndarray] | Untranslated:
        params = equation.params
        first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        carry = args[second:]
        while True:
            (going,) = self.run(params["cond_jaxpr"], [*args[:first], *carry])
            if going.dtype == object or going.any() != going.all():
                return _ENDLESS
            if not going.any():
                return carry
            self.spend(100)  # so that a loop without end is refused soon
            carry = self.run(params["body_jaxpr"], [*args[first:second], *carry])

    def _custom_linear_solve(self, equation: Any, args: list[np.ndarray]) -> list[np.ndarray] | Untranslated:
        """JAX's own method, unless it pivots. Then the matrix is read off the product that it inverts."""
        programs, counts = equation.params["jaxprs"], equation.params["const_lengths"]
        ends = np.cumsum([counts.matvec, counts.vecmat, counts.solve, counts.transpose_solve])
        right = args[ends[3] :]
        results = self.run(programs.solve, [*args[ends[1] : ends[2]], *right])
        pivoted = any(item == unsupported("lu") for a in args[ends[1] : ends[2]] for item in a.flat)
        if not pivoted or len(right) != 1 or len(results) != 1:
            return results
        self.spend(right[0].size ** 2)
        keys = [f"unknown {self.operations} {i}" for i in range(right[0].size)]
        unknowns = each(name, np.array(keys, object)).reshape(right[0].shape)
        product, target = map(self.reals, [*self.run(programs.matvec, [*args[: ends[0]], unknowns]), *right])
        if refusal := first_refusal(product, target):
            return refusal
        scalars = expanded(product.flat)
        matrix = list(zip(*(derivative(scalars, {key: ONE}) for key in keys), strict=True))
        return [np.array(linear.solution(matrix, list(target.flat)), object).reshape(target.shape)]

    def _triangular(self, equation: Any, args: list[np.ndarray]) -> list[np.ndarray] | Untranslated:
        if refusal := first_refusal(*args):
            return refusal
        params, result = equation.params, np.empty(args[-1].shape, object)
        self.spend(result.size * args[0].shape[-1])
        for batch in np.ndindex(result.shape[:-2]):
            matrix, right = args[0][batch], args[-1][batch]
            if len(args) == 1:
                result[batch] = linear.cholesky(matrix)
                continue
            # X A = B is A' X' = B'.
            side = np.asarray if params["left_side"] else np.transpose
            flipped = params["transpose_a"] == params["left_side"]
            matrix, lower = matrix.T if flipped else matrix, params["lower"] != flipped
            result[batch] = side(linear.substituted(matrix, side(right), lower, params["unit_diagonal"]))
        return [result]


def first_refusal(*arrays: np.ndarray) -> Untranslated | None:
    return next((item for a in arrays for item in a.flat if isinstance(item, Untranslated)), None)


def _expanded(equation: Any) -> Any:
    """A compound primitive, as the jaxpr that JAX compiles it to."""
    shapes = [
        jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype, weak_type=v.aval.weak_type) for v in equation.invars
    ]
    return jax.make_jaxpr(partial(equation.primitive.to_lojax, **equation.params))(*shapes)


def _literal(variable: Any) -> Operand:
    value = np.asarray(variable.val, variable.aval.dtype)
    narrow = value.dtype in (np.float32, np.float16) and not value.ndim and np.isfinite(value)
    if narrow and float(str(value)) != float(value):
        message = f"The number {value!s} meets a {value.dtype} array, so JAX rounds it to {float(value)!r}."
        warnings.warn(f"{message} Pass that array as an argument to keep all digits.", stacklevel=2)
    return operand(value)
