"""Arrays among the parameters, trained through the JAX functions that read them."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from reach.expression.network import Network
from reach.simulation.differentiable.model import StandIns
from synth.controllers.weights import USUAL_WIDTH, guarded
from synth.loading.functions import Arrays, Function, trained_leaves, with_leaves


class TrainableArrays:
    """Their coordinates are the moves of each array away from its given values."""

    def __init__(self, arrays: Arrays, functions: dict[Network, Function]) -> None:
        self._arrays, self._functions, self._leaves = arrays, functions, trained_leaves(arrays)

    def start(self) -> list[np.ndarray]:
        return [np.zeros(leaf.shape, np.float32) for leaf in self._leaves]

    def trained(self, moves: list[np.ndarray]) -> Arrays:
        """The pytrees as they were given, with each array in its own type."""
        leaves = zip(self._moved(moves), self._leaves, strict=True)
        return with_leaves(self._arrays, [np.asarray(new, old.dtype) for new, old in leaves])

    def entries(self, moves: list[Any], xp: Any) -> Any:
        """All their numbers in a row."""
        return xp.concatenate([xp.ravel(leaf) for leaf in self._moved(moves)])

    def stand_ins(self, moves: list[Any]) -> StandIns:
        return {
            network.digest: Partial(partial(guarded, partial(self._on_rows, function)), self._moved(moves))
            for network, function in self._functions.items()
        }

    def _moved(self, moves: list[Any]) -> list[Any]:
        pairs = zip(self._leaves, moves, strict=True)
        return [leaf.astype(np.float32) + _stride(leaf) * move for leaf, move in pairs]

    def _on_rows(self, function: Function, leaves: list[Any], inputs: Any) -> Any:
        return jnp.vectorize(partial(function, with_leaves(self._arrays, leaves)), signature="(n)->(m)")(
            inputs
        )


def _stride(leaf: np.ndarray) -> float:
    """How far an array moves for a unit of its coordinates. Either axis of a matrix may be its inputs'."""
    size = float(np.sqrt(np.mean(leaf**2))) if leaf.size else 0.0
    return max(size, 1.0) * min(1.0, USUAL_WIDTH / max(leaf.shape, default=1) if leaf.ndim > 1 else 1.0)
