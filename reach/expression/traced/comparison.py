"""Each translation is compared with its JAX function at sampled points, before anything is proved of it."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from reach.errors import InputError
from reach.expression import Expr, evaluate, floats, name, names, walk

POINTS = 16
_TRIALS, _NOISES = 12, 61
_ROOTS_AT_ONCE = 100_000  # bounds the memory


def compare(
    function: Callable[..., Any],
    inputs: Sequence[np.ndarray],
    outputs: Sequence[Expr],
    typical: Mapping[str, float],
    float_types: Iterable[Any],
) -> None:
    """Refuse outputs that differ from the leaves of `function(*inputs)` by more than rounding explains.

    Points at which either side is undefined show nothing.
    """
    coarsest = max(map(jnp.finfo, [np.float64, *float_types]), key=lambda info: float(info.eps))
    points = _points(names(*(item for a in inputs if a.dtype == object for item in a.flat)), typical)
    samples = [
        _values(a.flat, points, POINTS).T.reshape(POINTS, *a.shape) if a.dtype == object else None
        for a in inputs
    ]
    # A new function is traced anew, which also exposes one that is not pure.
    program = jax.jit(lambda *args: function(*args))
    found = _values(outputs, points, POINTS)
    for i in range(POINTS):
        results = program(
            *(a if sample is None else sample[i] for a, sample in zip(inputs, samples, strict=True))
        )
        expected = np.concatenate([[], *(np.asarray(a, float).ravel() for a in jax.tree.leaves(results))])
        with np.errstate(all="ignore"):
            excess = abs(found[:, i] - expected) - 16 * float(coarsest.eps) ** 0.75 * abs(expected)
        suspects = np.flatnonzero(np.isfinite(excess) & (excess > float(coarsest.tiny)))
        if not len(suspects):
            continue
        point = {key: values[i] for key, values in points.items()}
        allowed = _rounding([outputs[k] for k in suspects.tolist()], point, found[suspects, i], coarsest)
        for k in suspects[excess[suspects] > allowed]:
            shown = ", ".join(f"{key} = {point[key]:.6g}" for key in (names(outputs[k]) or list(point))[:6])
            raise InputError(
                f"JAX computes {expected[k]:.12g} for result {k} of the function, but its translation gives "
                f"{found[k, i]:.12g}{shown and ' at '}{shown}. The function must be pure, and not "
                "rely on rounding or overflow. If that is so, this is a fault in stlsynth: please report it."
            )


def _points(keys: list[str], typical: Mapping[str, float]) -> dict[str, np.ndarray]:
    """Small and large values, all positive or of both signs. Every other point is near the typical one."""
    random, column = np.random.default_rng(0), np.arange(POINTS)
    values = np.exp(random.normal(size=(len(keys), POINTS)) * np.where(column < POINTS // 2, 0.7, 2.5) - 0.5)
    values[(random.random(values.shape) < 0.5) & (column % 4 >= 2)] *= -1
    points = dict(zip(keys, values, strict=True))
    for key in typical.keys() & points.keys():
        points[key][::2] = typical[key] * (1 + np.arange(POINTS // 2) * np.tanh(points[key][::2] - 0.5) / 50)
    return points


def _values(roots: Iterable[Expr], env: Mapping[str, Any], count: int) -> np.ndarray:
    roots = list(roots)
    table = np.empty((len(roots), count))
    for start in range(0, len(roots), _ROOTS_AT_ONCE):
        for i, value in enumerate(floats.values(roots[start : start + _ROOTS_AT_ONCE], env), start):
            table[i] = value
    return table


def _rounding(roots: list[Expr], point: dict[str, float], found: np.ndarray, precision: Any) -> np.ndarray:
    """How far rounding can move each root, estimated by disturbing every node. Overflow allows anything."""
    if np.any(abs(_values(walk(roots), point, 1)) > float(precision.max)):
        return np.full(len(roots), np.inf)
    factors = 1 + 64 * float(precision.eps) * np.random.default_rng(0).normal(size=(_NOISES, _TRIALS))
    noises = {f"noise {i}": factor for i, factor in enumerate(factors)}
    stream = itertools.cycle(map(name, noises))

    def disturbed(node: Expr, *args: Expr) -> Expr:
        if node.op == "pow" and node.args[1].is_integer:
            args = args[0], node.args[1]
        return (Expr(node.op, args) if args else node) * next(stream)

    with np.errstate(all="ignore"):
        return 16 * abs(_values(evaluate(roots, disturbed), point | noises, _TRIALS) - found[:, None]).max(1)
