"""The state of training."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import numpy as np


class Learned(NamedTuple):
    """What gradients move: parameters as positions of a `ParameterSpace`, SlackReLU's slack, and networks."""

    position: Any
    slack: Any
    networks: Any


class Population(NamedTuple):
    """Every array, however deeply nested, has one entry for each candidate on its first axis.

    `margins` (the least of each requirement; -inf if a run failed) and `cost` were measured at `measured`,
    the position before the latest step. `safe` is the last position at which no run failed.
    """

    ids: np.ndarray
    learned: Learned
    optimizer: Any
    fixed: Any
    memory: Any
    margins: np.ndarray
    cost: np.ndarray
    measured: np.ndarray
    safe: np.ndarray
    stopped: np.ndarray

    @property
    def size(self) -> int:
        return len(self.ids)

    @property
    def margin(self) -> np.ndarray:
        return self.margins.min(axis=1)

    def take(self, index: Any) -> Population:
        return jax.tree.map(lambda array: array[index], self)

    def joined(self, other: Population) -> Population:
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), self, other)
