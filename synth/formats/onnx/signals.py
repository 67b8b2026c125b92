"""Tensors that depend on a network's input, and the layers that operations on them add.

Nothing here rounds. Two steps share a layer only if no weight has to be computed for that.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from reach.errors import InputError
from reach.expression.network import Layer, Network

MAX_WIDTH, MAX_WEIGHTS = 5_000, 50_000_000


class Layers:
    """The layers so far. Neurons are numbered throughout, with the inputs first."""

    def __init__(self, inputs: int) -> None:
        self.layers: list[Layer] = []
        self.starts = [0, check_width(inputs)]

    def add(self, terms: Signal, activation: str = "linear", constants: Sequence[Any] = ()) -> np.ndarray:
        """A layer that reads whole layers, and the numbers of its neurons."""
        sources = np.unique(np.searchsorted(self.starts, terms.reads, side="right")) - 1
        columns = np.concatenate([np.arange(self.starts[i], self.starts[i + 1]) for i in sources])
        if sum(layer.matrix.size for layer in self.layers) + len(terms.bias) * len(columns) > MAX_WEIGHTS:
            raise InputError(f"The network has more weights than the limit of {MAX_WEIGHTS:,}.")
        matrix = np.zeros((len(terms.bias), len(columns)))
        matrix[:, np.searchsorted(columns, terms.reads)] = terms.dense
        self.layers.append(Layer(matrix, terms.bias, activation, tuple(constants), tuple(sources)))
        self.starts.append(self.starts[-1] + len(matrix))
        return np.arange(*self.starts[-2:]).reshape(terms.shape)

    def network(self, result: np.ndarray) -> Network:
        """The network whose outputs are these neurons."""
        if not self.layers or not np.array_equal(result, np.arange(*self.starts[-2:])):
            self.add(Signal.of(self, result))
        return Network(self.layers)


@dataclass(frozen=True)
class Signal:
    """matrix @ (the distinct neurons `reads`) + bias, in this shape. No matrix means the identity."""

    layers: Layers
    shape: tuple[int, ...]
    reads: np.ndarray
    matrix: np.ndarray | None
    bias: np.ndarray
    original: Signal | None = None  # the same values in another shape, which share their layer

    @classmethod
    def of(cls, layers: Layers, neurons: np.ndarray) -> Signal:
        flat = neurons.ravel()
        zeros, distinct = np.zeros(check_width(len(flat))), np.unique(flat)
        if len(distinct) == len(flat):
            return cls(layers, neurons.shape, flat, None, zeros)
        return cls(layers, neurons.shape, distinct, 1.0 * (flat[:, None] == distinct), zeros)

    @property
    def dense(self) -> np.ndarray:
        return np.eye(len(self.reads)) if self.matrix is None else self.matrix

    @property
    def is_plain(self) -> bool:
        return self.matrix is None and not self.bias.any()

    @cached_property
    def neurons(self) -> np.ndarray:
        """The neurons that hold its values, in a new layer if there are none yet."""
        if self.original:
            return self.original.neurons.reshape(self.shape)
        return self.reads.reshape(self.shape) if self.is_plain else self.layers.add(self)

    def plain(self) -> Signal:
        return Signal.of(self.layers, self.neurons)

    def reshaped(self, shape: Sequence[int]) -> Signal:
        return replace(self, shape=self.bias.reshape(shape).shape, original=self.original or self)

    def spread(self, other: Sequence[int]) -> Signal:
        """Itself, broadcast against a tensor of the other shape."""
        shape = np.broadcast_shapes(self.shape, tuple(other))
        if check_width(math.prod(shape)) == len(self.bias):
            return self.reshaped(shape)
        return Signal.of(self.layers, np.broadcast_to(self.neurons, shape))

    def activated(self, activation: str, *constants: np.ndarray) -> Signal:
        terms = self.spread(np.broadcast_shapes(*map(np.shape, constants)))
        return Signal.of(self.layers, self.layers.add(terms, activation, list(map(terms._flat, constants))))

    def __neg__(self) -> Signal:
        return replace(self, matrix=-self.dense, bias=-self.bias, original=None)

    def plus(self, other: Signal | np.ndarray) -> Signal:
        a = self.spread(other.shape)
        if not isinstance(other, Signal):
            a = a.plain() if a.bias.any() and other.any() else a
            return replace(a, bias=a.bias + a._flat(other), original=None)
        b = other.spread(a.shape)
        if (a.bias.any() and b.bias.any()) or np.isin(a.reads, b.reads).any():
            a, b = a.plain(), b.plain()
        reads = np.union1d(a.reads, b.reads)
        matrix = np.zeros((len(a.bias), len(reads)))
        for part in a, b:  # where they overlap, these are small integers
            matrix[:, np.searchsorted(reads, part.reads)] += part.dense
        return Signal(self.layers, a.shape, reads, matrix, a.bias + b.bias)

    def times(self, factor: np.ndarray) -> Signal:
        a = self.spread(factor.shape)
        if (factor == 1).all():
            return a
        a = a.plain()
        return replace(a, matrix=a._flat(factor)[:, None] * a.dense, original=None)

    def product(self, matrix: np.ndarray) -> Signal:
        """Itself @ matrix."""
        if matrix.ndim not in (1, 2) or self.shape[-1:] != matrix.shape[:1]:
            raise ValueError("the shapes of a matrix product do not match")
        shape = self.shape[:-1] + matrix.shape[1:]
        a, zeros = self.plain(), np.zeros(check_width(math.prod(shape)))
        a = a if a.is_plain else a.plain()
        rows = np.eye(math.prod(self.shape[:-1]))
        return Signal(self.layers, shape, a.reads, np.kron(rows, matrix.reshape(len(matrix), -1).T), zeros)

    def _flat(self, constant: np.ndarray) -> np.ndarray:
        return np.broadcast_to(constant, self.shape).ravel().astype(float)


def check_width(width: int) -> int:
    if not 0 < width <= MAX_WIDTH:
        raise InputError(f"A layer has {width:,} values. It must have from 1 to {MAX_WIDTH:,}.")
    return width
