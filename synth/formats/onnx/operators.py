"""What each ONNX operator does to signals and constants, for a batch of one.

An operator's attributes are its function's keywords, so one that is not known here is refused.
"""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import helper

from reach.errors import InputError
from synth.formats.onnx.signals import Signal, check_width

Tensor = Signal | np.ndarray
_USUAL_EPSILON = float(np.float32(1e-5))


def _constant(value: Any, role: str) -> np.ndarray:
    if isinstance(value, Signal):
        raise InputError(f"its {role} must be a constant")
    return np.asarray(value)


def _signal(value: Tensor) -> Signal:
    if not isinstance(value, Signal):
        raise InputError("it acts on constants alone. Export the network with constant folding")
    return value


def _integers(value: Any) -> tuple[int, ...]:
    return tuple(map(int, _constant(value, "shape or index").ravel()))


def _folded(operation: Callable[..., Any], a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Arithmetic on constants, if floats hold the result exactly."""
    check_width(np.broadcast(a, b).size)
    exact = np.frompyfunc(lambda x, y: operation(Fraction(x), Fraction(y)), 2, 1)(a, b)
    if a.dtype.kind == "i":
        return np.asarray(exact).astype(np.int64)
    result = np.asarray(exact).astype(float)
    if np.any(exact != result):
        raise InputError("it computes weights that no float holds. Export the network with constant folding")
    return result


def _arithmetic(
    operation: Callable[..., Any], a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None
) -> Tensor:
    if broadcast and axis is not None:  # before opset 7
        b = _reshaped(b, (*b.shape, *[1] * (len(a.shape) - axis % len(a.shape) - len(b.shape))))
    if not isinstance(a, Signal) and not isinstance(b, Signal):
        return _folded(operation, a, b)
    if operation is operator.truediv:
        divisor = _constant(b, "divisor")
        return _signal(a).activated("divide", divisor)
    b = -b if operation is operator.sub else b
    signal, other = (a, b) if isinstance(a, Signal) else (_signal(b), a)
    return (
        signal.times(_constant(other, "second factor")) if operation is operator.mul else signal.plus(other)
    )


_add, _multiply = partial(_arithmetic, operator.add), partial(_arithmetic, operator.mul)


def _matrix_product(a: Tensor, b: Tensor) -> Tensor:
    matrix = _constant(b, "matrix") if isinstance(a, Signal) else a
    if matrix.ndim > 2:  # a batch of one matrix
        alone = matrix.reshape(matrix.shape[-2:])
        result = _matrix_product(a, alone) if isinstance(a, Signal) else _matrix_product(alone, b)
        rank = matrix.ndim - (min(len(a.shape), len(b.shape)) == 1)
        return _reshaped(result, (*[1] * (rank - len(result.shape)), *result.shape))
    if isinstance(a, Signal):
        return a.product(matrix)
    if len(b.shape) == 1:
        return _signal(b).product(a.T)
    swapped = [*range(len(b.shape) - 2), -1, -2]
    result = _signal(_transpose(b, perm=swapped)).product(a.T)
    return result if a.ndim == 1 else _transpose(result, perm=swapped)


def _gemm(a: Tensor, b: Tensor, c: Any = None, *, broadcast: int = 0, **options: float) -> Tensor:
    if options.keys() - {"alpha", "beta", "transA", "transB"}:
        raise TypeError
    a = _flatten(a)  # MATLAB passes an image
    a, b = (_transpose(x) if options.get(key) else x for x, key in ((a, "transA"), (b, "transB")))
    result = _multiply(_matrix_product(a, b), np.array(options.get("alpha", 1.0)))
    if c is None:
        return result
    return _add(result, _multiply(c, np.array(options["beta"])) if options.get("beta", 1) != 1 else c)


def _convolution(x: Tensor, kernel: Tensor, bias: Any = None, **options: Any) -> Tensor:
    kernel, area = _constant(kernel, "kernel"), x.shape[2:]
    padded = any(options.get("pads", ())) or (b"SAME" in options.get("auto_pad", b"") and math.prod(area) > 1)
    dilated = any(step > 1 < size for step, size in zip(options.get("dilations", ()), area, strict=False))
    if x.shape != (1, *kernel.shape[1:]) or padded or dilated or options.get("group", 1) != 1:
        raise InputError("its kernel must cover its whole input without padding, as a dense layer does")
    result = _signal(_flatten(x)).product(kernel.reshape(len(kernel), -1).T)
    result = result if bias is None else result.plus(bias)
    return result.reshaped((1, -1, *[1] * len(area)))


def _batch_normalisation(
    x: Tensor,
    *statistics: Tensor,
    epsilon: float = _USUAL_EPSILON,
    momentum: float = 0,
    spatial: int = 1,
    is_test: int = 1,
    training_mode: int = 0,
) -> Tensor:
    if training_mode or not is_test:
        raise InputError("it takes its statistics from the batch. Export the network in evaluation mode")
    shape = (x.shape[1], *[1] * len(x.shape[2:])) if spatial else x.shape[1:]
    scale, bias, mean, variance = (_constant(value, "statistics").reshape(shape) for value in statistics)
    standard = _signal(x).plus(-mean).activated("standardise", variance, np.array(epsilon))
    return standard.times(scale).plus(bias)


def _parametric_relu(x: Tensor, slope: Tensor) -> Signal:
    if len(slope.shape) == 1 and np.broadcast_shapes(x.shape, slope.shape) != x.shape:
        slope = _reshaped(slope, (x.shape[1], *[1] * len(x.shape[2:])))  # by channel, before opset 7
    return _activation("leaky_relu", x, slope)


def _activation(kind: str, x: Tensor, *constants: Any) -> Signal:
    return _signal(x).activated(kind, *(_constant(value, "slope or bound") for value in constants))


def _clip(
    x: Tensor, low: Any = None, high: Any = None, *, min: float = -np.inf, max: float = np.inf
) -> Tensor:
    return _activation("clip", x, min if low is None else low, max if high is None else high)


def _extreme(upper: bool, a: Tensor, b: Tensor) -> Tensor:
    x, bound = (a, b) if isinstance(a, Signal) else (b, a)
    return _clip(x, None, bound) if upper else _clip(x, bound)


def _reshaped(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return x.reshaped(shape) if isinstance(x, Signal) else x.reshape(shape)


def _reshape(x: Tensor, given: Any = None, *, shape: Any = None, allowzero: int = 0) -> Tensor:
    sizes = _integers(shape if given is None else given)
    return _reshaped(x, tuple(size or (0 if allowzero else x.shape[i]) for i, size in enumerate(sizes)))


def _flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return _reshaped(x, (math.prod(x.shape[:axis]), -1))


def _with_axes(
    change: Callable[..., np.ndarray], x: Tensor, given: Any = None, *, axes: Any = None
) -> Tensor:
    axes = axes if given is None else given
    return _reshaped(x, change(np.broadcast_to(0, x.shape), None if axes is None else _integers(axes)).shape)


def _rearranged(change: Callable[..., np.ndarray], *parts: Tensor) -> Tensor:
    """An operation that only moves values."""
    signals = [part for part in parts if isinstance(part, Signal)]
    if not signals:
        return np.asarray(change(*parts))
    layers = signals[0].layers

    def neurons(part: Tensor) -> np.ndarray:
        if isinstance(part, Signal):
            return part.neurons
        zero = Signal.of(layers, np.zeros(1, int)).product(np.zeros((1, part.size)))
        return zero.reshaped(part.shape).plus(part).neurons

    return Signal.of(layers, np.asarray(change(*map(neurons, parts))))


def _transpose(x: Tensor, *, perm: Any = None) -> Tensor:
    if sum(size > 1 for size in x.shape) <= 1:
        return _reshaped(x, np.transpose(np.broadcast_to(0, x.shape), perm).shape)
    return _rearranged(lambda values: np.transpose(values, perm), x)


def _concatenate(*parts: Tensor, axis: int = 1) -> Tensor:
    check_width(sum(math.prod(part.shape) for part in parts))
    return _rearranged(lambda *values: np.concatenate(values, axis), *parts)


def _gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    indices = _constant(indices, "index")
    check_width(math.prod(x.shape) // x.shape[axis] * indices.size)
    return _rearranged(lambda values: np.take(values, indices, axis), x)


def _slice(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    starts, index = _integers(starts), [slice(None)] * len(x.shape)
    axes = range(len(starts)) if axes is None else _integers(axes)
    steps = [1] * len(starts) if steps is None else _integers(steps)
    for axis, start, end, step in zip(axes, starts, _integers(ends), steps, strict=True):
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return _rearranged(lambda values: values[tuple(index)], x)


def _split(x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: int) -> list[Tensor]:
    sizes = [-(-x.shape[axis] // num_outputs)] * num_outputs if split is None else _integers(split)
    ends = np.cumsum(sizes)
    return [_slice(x, end - size, end, axis) for size, end in zip(sizes, ends, strict=True)]


def _cast(x: Tensor, *, to: int, saturate: int = 1) -> Tensor:
    kind = helper.tensor_dtype_to_np_dtype(to)
    if not isinstance(x, Signal):
        return widened(x.astype(kind))
    if kind not in (np.float32, np.float64):
        raise InputError(f"it rounds the network's values to {kind}")
    return x


def _dropout(x: Tensor, ratio: Any = None, training: Any = False, *, is_test: int = 1, seed: int = 0) -> Any:
    if training or not is_test:
        raise InputError("it drops values at random. Export the network in evaluation mode")
    return [x, None]


def _literal(**options: Any) -> np.ndarray:
    ((key, value),) = options.items()
    if key not in ("value", "value_float", "value_floats", "value_int", "value_ints"):
        raise TypeError
    return np.asarray(value)


def widened(values: np.ndarray) -> np.ndarray:
    """The same numbers in 64 bits."""
    return values.astype(np.int64 if values.dtype.kind in "iub" else float, casting="same_kind")


OPERATORS: dict[str, Callable[..., Any]] = {
    "Gemm": _gemm,
    "MatMul": _matrix_product,
    "Conv": _convolution,
    "BatchNormalization": _batch_normalisation,
    "Add": _add,
    "Sub": partial(_arithmetic, operator.sub),
    "Mul": _multiply,
    "Div": partial(_arithmetic, operator.truediv),
    "Sum": lambda *terms: reduce(_add, terms),
    "Neg": lambda x: -x,
    "Relu": lambda x: _activation("relu", x),
    "LeakyRelu": lambda x, *, alpha=float(np.float32(0.01)): _activation("leaky_relu", x, alpha),  # noqa: B008
    "PRelu": _parametric_relu,
    "Tanh": lambda x: _activation("tanh", x),
    "Sigmoid": lambda x: _activation("sigmoid", x),
    "Softplus": lambda x: _activation("softplus", x),
    "Clip": _clip,
    "Min": partial(_extreme, True),
    "Max": partial(_extreme, False),
    "Identity": lambda x: x,
    "Dropout": _dropout,
    "Cast": _cast,
    "Constant": _literal,
    "Shape": lambda x, *, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": partial(_with_axes, np.squeeze),
    "Unsqueeze": partial(_with_axes, np.expand_dims),
    "Transpose": _transpose,
    "Concat": _concatenate,
    "Gather": _gather,
    "Slice": _slice,
    "Split": _split,
}
