"""JAX's primitives on whole arrays: moving elements, reducing, sorting and multiplying."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax

from reach.expression.traced import dense
from reach.expression.traced.choices import Choices, Untranslated
from reach.expression.traced.elementwise import Elementwise, is_float, literal, unsupported
from reach.expression.tree import number

_REDUCTIONS = {"reduce_sum": "add", "reduce_prod": "mul"}
_REDUCTIONS |= {f"reduce_{kind}": kind for kind in ("min", "max", "and", "or", "xor")}
_RUNNING = {"cumsum": "add", "cumprod": "mul", "cummin": "min", "cummax": "max"}
_SCATTERS = {f"scatter{dash}{kind}": kind for dash in "-_" for kind in ("add", "sub", "mul", "min", "max")}
# Primitives that only move elements about, with the positions of their operands that are data, not indices.
_MOVES = {
    **dict.fromkeys(("broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "slice"), slice(1)),
    **dict.fromkeys(("split", "tile", "unstack", "gather", "dynamic_slice"), slice(1)),
    **dict.fromkeys(("concatenate", "stack", "pad"), slice(None)),
    "dynamic_update_slice": slice(2),
    "scatter": slice(0, 3, 2),
}
_PAST_THE_END = Untranslated("The function reads past the end of an array. Check its indices.")


def each(function: Callable[..., Any], *arrays: Any) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), dtype=object)


def elements(array: np.ndarray) -> np.ndarray:
    """The array with Python's integers, which do not wrap, in place of NumPy's integers and Booleans."""
    return array if array.dtype == object else each(int, array)


def bound(equation: Any, args: Sequence[np.ndarray]) -> list[np.ndarray]:
    """What JAX itself computes."""
    results = equation.primitive.bind(*args, **equation.params)
    return [np.asarray(result) for result in (results if equation.primitive.multiple_results else [results])]


class Arrays:
    def __init__(self, choices: Choices, spend: Callable[[int], None]) -> None:
        self.choices, self.spend, self.elementwise = choices, spend, Elementwise(choices)

    def apply(self, equation: Any, args: list[np.ndarray]) -> list[np.ndarray] | Untranslated:
        kind, params, dtype = equation.primitive.name, equation.params, equation.outvars[0].aval.dtype
        if kind in _SCATTERS:
            return self._indexed(equation, args, [1], partial(self._scattered, equation))
        if kind in _MOVES and params.get("update_jaxpr") is None:
            return self._moved(equation, args)
        args = [elements(a) for a in args]
        if kind == "add" and (sums := dense.shifted(*args)) is not None:
            return [sums]
        if function := self.elementwise.of(equation):
            return [each(function, *args)]
        if kind in _REDUCTIONS:
            return [self._reduced(_REDUCTIONS[kind], dtype, args[0], params["axes"])]
        if kind in _RUNNING:
            flip = partial(np.flip, axis=params["axis"] if params["reverse"] else ())
            step = np.frompyfunc(self.elementwise.binary(_RUNNING[kind], dtype), 2, 1)
            return [flip(step.accumulate(flip(args[0]), axis=params["axis"]))]
        if kind in ("argmin", "argmax"):
            position = partial(self._position, kind[3:], equation.invars[0].aval.dtype)
            return [_along(position, args[0], params["axes"])]
        if kind == "sort" and params["num_keys"] == 1:
            return self._sorted(args, params["dimension"])
        if kind == "dot_general":
            if not is_float(dtype) or not all(is_float(v.aval.dtype) for v in equation.invars):
                casts = (self.elementwise.conversion(v.aval.dtype, dtype) for v in equation.invars)
                args = list(map(each, casts, args))
            return [self._dot(dtype, args[0], args[1], *params["dimension_numbers"])]
        if kind == "conv_general_dilated" and all(is_float(v.aval.dtype) for v in equation.invars):
            return [self._convolved(equation, *args)]
        return unsupported(kind)

    def _convolved(self, equation: Any, signal: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        """A kernel with a single 1 moves serial numbers to where its weight acts, and gives 0 elsewhere."""
        total = np.full(equation.outvars[0].aval.shape, number(0))
        add, times = (self.elementwise.binary(kind, np.float64) for kind in ("add", "mul"))
        exact = equation.replace(params=equation.params | {"preferred_element_type": np.dtype(float)})
        serials = np.arange(1.0, signal.size + 1).reshape(signal.shape)
        self.spend(kernel.size * (100 + total.size))
        for place, weight in enumerate(kernel.flat):
            (moved,) = bound(exact, [serials, np.eye(1, kernel.size, place).reshape(kernel.shape)])
            for i in np.flatnonzero(sources := np.rint(moved).astype(int).ravel()):
                total.flat[i] = add(total.flat[i], times(signal.flat[sources[i] - 1], weight))
        return total

    def _reduced(self, kind: str, dtype: Any, array: np.ndarray, axes: Sequence[int]) -> np.ndarray:
        step, empty = self.elementwise.binary(kind, dtype), int(kind in ("mul", "and"))

        def balanced(terms: list[Any]) -> Any:
            if len(terms) < 2:
                return terms[0] if terms else number(empty) if is_float(dtype) else empty
            return step(balanced(terms[: len(terms) // 2]), balanced(terms[len(terms) // 2 :]))

        return _along(balanced, array, axes)

    def _position(self, kind: str, dtype: Any, items: list[Any]) -> Any:
        """The first index of the least or greatest item."""
        extreme, index, best = self.elementwise.binary(kind, dtype), 0, items[0]
        for i, item in enumerate(items[1:], 1):
            better = self.choices.compare(item, best, int(kind == "min"), 0, int(kind == "max"))
            index, best = self.choices.where(better, i, index), extreme(best, item)
        return index

    def _sorted(self, args: list[np.ndarray], axis: int) -> list[np.ndarray]:
        """A stable insertion sort by the first array."""
        arrays = [np.moveaxis(a, axis, -1).copy() for a in args]
        for index in np.ndindex(arrays[0].shape[:-1]):
            rows = [a[index] for a in arrays]
            for end in range(len(rows[0])):
                for i in reversed(range(end)):
                    self.spend(2 * len(rows))
                    if (swap := self.choices.compare(rows[0][i], rows[0][i + 1], 0, 0, 1)) == 0:
                        break
                    for row in rows:
                        a, b = row[i : i + 2]
                        row[i], row[i + 1] = self.choices.where(swap, b, a), self.choices.where(swap, a, b)
        return [np.moveaxis(a, -1, axis) for a in arrays]

    def layer(self, a: np.ndarray, b: np.ndarray, summed: Any, batch: Any) -> np.ndarray | None:
        """A product of floats as one layer of a network, if it is one. The matrix may hold plain floats."""
        a, b, start, middle, end = _arranged(a, b, summed, batch)
        if start or not (a.size and b.size):
            return None
        length = math.prod(a.shape[middle:])
        if not (nodes := dense.product(a.reshape(-1, length), b.reshape(-1, length))):
            return None
        self.spend(max(a.size, b.size))
        return np.array(nodes, object).reshape(a.shape[:middle] + b.shape[: end - middle])

    def _dot(self, dtype: Any, a: np.ndarray, b: np.ndarray, summed: Any, batch: Any) -> np.ndarray:
        if is_float(dtype) and (sums := self.layer(a, b, summed, batch)) is not None:
            return sums
        a, b, start, middle, end = _arranged(a, b, summed, batch)
        a, b = np.expand_dims(a, tuple(range(middle, end))), np.expand_dims(b, tuple(range(start, middle)))
        self.spend(2 * math.prod(np.broadcast_shapes(a.shape, b.shape)))
        return self._reduced(
            "add", dtype, each(self.elementwise.binary("mul", dtype), a, b), range(end, a.ndim)
        )

    def _moved(self, equation: Any, args: list[np.ndarray]) -> list[np.ndarray]:
        """Let JAX move serial numbers in place of the elements."""
        data = range(len(args))[_MOVES[equation.primitive.name]]
        pool: list[Any] = []
        serials = list(args)
        for i in data:
            serials[i] = np.arange(len(pool), len(pool) + args[i].size, dtype=float).reshape(args[i].shape)
            pool += list(elements(args[i]).flat)
        filler: Any = _PAST_THE_END
        if (fill := equation.params.get("fill_value")) is not None:
            if not math.isnan(fill):
                dtype = equation.outvars[0].aval.dtype
                filler = literal(float(dtype.type(fill))) if is_float(dtype) else int(fill)
            equation = equation.replace(params=equation.params | {"fill_value": math.nan})

        def move(serials: list[np.ndarray]) -> list[np.ndarray]:
            return [each(lambda i: filler if i != i else pool[int(i)], a) for a in bound(equation, serials)]

        indices = [i for i in range(len(args)) if i not in data]
        if equation.primitive.name != "gather" or args[1].dtype != object:
            return self._indexed(equation, serials, indices, move)
        # Each row of indices has its own part of the result, so their cases need not multiply.
        result = np.empty(equation.outvars[0].aval.shape, object)
        kept = equation.params["dimension_numbers"].offset_dims
        by_row = partial(np.moveaxis, source=kept, destination=range(-len(kept), 0))
        for row in np.ndindex(args[1].shape[:-1]):
            alone = np.zeros(args[1].shape, object)
            alone[row], part = args[1][row], (*row, ...)
            (by_row(result)[part],) = self._indexed(
                equation, [serials[0], alone], indices, lambda a, part=part: [by_row(move(a)[0])[part]]
            )
        return [result]

    def _indexed(
        self,
        equation: Any,
        args: list[np.ndarray],
        indices: list[int],
        function: Callable[..., list[np.ndarray]],
    ) -> list[np.ndarray]:
        """`function(args)`, which needs concrete arrays at the positions `indices`, in each case of those."""
        varying = [i for i in indices if args[i].dtype == object]
        if not varying:
            return function(args)

        def result(*leaves: int) -> np.ndarray:
            concrete, stream = list(args), iter(leaves)
            for i in varying:
                values = np.fromiter(stream, equation.invars[i].aval.dtype, args[i].size)
                concrete[i] = values.reshape(args[i].shape)
            (array,) = function(concrete)
            self.spend(20 + array.size)
            return array

        items = [item for i in varying for item in args[i].flat]
        cases = self.choices.map(lambda *leaves: tuple(result(*leaves).flat), *items)
        shape = result(*[0] * len(items)).shape
        serials = np.arange(math.prod(shape)).reshape(shape)
        return [each(lambda i: self.choices.select(cases, lambda case: case[i]), serials)]

    def _scattered(self, equation: Any, args: list[np.ndarray]) -> list[np.ndarray]:
        params, total = equation.params, elements(args[0]).copy()
        step = self.elementwise.binary(_SCATTERS[equation.primitive.name], equation.outvars[0].aval.dtype)

        def added(updates: Any) -> Any:
            return lax.scatter_add(
                np.zeros(total.shape), args[1], updates, params["dimension_numbers"], mode=params["mode"]
            )

        # The transpose carries each target's serial number back to its updates, and 0 to those out of range.
        serials = np.arange(1.0, total.size + 1).reshape(total.shape)
        (targets,) = jax.vjp(added, np.zeros(args[2].shape))[1](serials)
        for target, update in zip(np.asarray(targets, int).flat, elements(args[2]).flat, strict=True):
            if target:
                total.flat[target - 1] = step(total.flat[target - 1], update)
        return [total]


def _arranged(a: np.ndarray, b: np.ndarray, summed: Any, batch: Any) -> tuple[Any, Any, int, int, int]:
    """Both with their batch, free and summed axes in that order. Then where the result's axes that come from
    the batch, from a and from b end.
    """
    free = [
        [i for i in range(x.ndim) if i not in (*s, *k)] for x, s, k in zip((a, b), summed, batch, strict=True)
    ]
    a, b = (x.transpose((*k, *f, *s)) for x, k, f, s in zip((a, b), batch, free, summed, strict=True))
    start, middle, end = np.cumsum([len(batch[0]), len(free[0]), len(free[1])])
    return a, b, start, middle, end


def _along(function: Callable[[list[Any]], Any], array: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    array = np.moveaxis(array, list(axes), range(-len(axes), 0))
    result = np.empty(array.shape[: array.ndim - len(axes)], object)
    for index in np.ndindex(result.shape):
        result[index] = function(list(array[(*index, ...)].flat))
    return result
