"""Stand-ins for the truth of `mode(...)`, whose margin of 1e300 has no slope and hides all others."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from reach.expression import Expr, apply, names, number, substitute
from reach.expression.conditions import AllOf, Comparison, Condition, Junction
from reach.model.ensemble import Ensemble

HUGE = 1e30  # beyond which a margin is that of a mode
_LEAST = 1e-9  # distance from a guard, so that a truth keeps its sign


class ModeSignals:
    """Some of the `signals` test a mode. For each, `guards` has the margin of the nearest that changes it."""

    def __init__(self, ensemble: Ensemble, signals: Sequence[Expr]) -> None:
        modes = ensemble.system.mode_states.keys()
        self.places = [i for i, signal in enumerate(signals) if names(signal) and modes >= set(names(signal))]
        self.guards = [_nearest_guard(ensemble, signals[i]) for i in self.places]

    def limits(self, signals: np.ndarray, margins: np.ndarray) -> np.ndarray:
        """For each run a size above that of its other signals, or 0 if it fails on a mode."""
        sizes = np.abs(signals).reshape(len(signals), -1)
        limits = 2 * sizes.max(axis=1, where=sizes < HUGE, initial=0.5)
        return np.where((margins < -HUGE).any(axis=1), 0, limits)

    def softened(self, outputs: Any, first: int, limits: Any, xp: Any = np) -> Any:
        """(time, output, run) values without the `guards`, which begin at the output `first`.

        A truth has the size of its run's limit. Where that is 0, it has its distance from the guard, or 1.
        """
        if not self.places:
            return outputs
        rows = list(xp.moveaxis(outputs, 1, 0))
        guards = [rows.pop(first) for _ in self.places]
        for i, guard in zip(self.places, guards, strict=True):
            distance = xp.where(xp.abs(guard) < HUGE, xp.maximum(-guard, _LEAST), 1)
            rows[i] = xp.sign(rows[i]) * xp.where(limits > 0, limits, distance)
        return xp.stack(rows, axis=1)


def _nearest_guard(ensemble: Ensemble, signal: Expr) -> Expr:
    nearest = far = number(-2 * HUGE)
    for jump in ensemble.equations.transitions:
        if jump.condition and jump.set.keys() & set(names(signal)):
            keeps = apply("sign", signal) * apply("sign", substitute([signal], jump.set)[0])
            nearest = apply("max", nearest, apply("where", keeps, far, _margin(jump.condition)))
    return nearest


def _margin(condition: Condition) -> Expr:
    if isinstance(condition, Comparison):
        return condition.margin
    assert isinstance(condition, Junction)
    op = "min" if isinstance(condition, AllOf) else "max"
    return reduce(lambda a, b: apply(op, a, b), map(_margin, condition.parts))
