"""Everything that a search has found so far, from which it can go on."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reach.simulation.grid import Grid
from synth.solving.methods import Stage
from synth.training import Curves, Population


@dataclass
class SearchState:
    plan: list[Stage]  # the stages still to run before the next proof
    steps: int = 0  # taken so far; each one has random numbers of its own
    trained: int = 0  # candidates that have been trained
    pool: Population | None = None  # the candidates in training
    reserve: Population | None = None  # good ones from earlier stages, which may be easier to prove
    grids: list[Grid] = field(default_factory=list)
    refinements: int = 0  # of those grids
    scales: list[float] = field(default_factory=list)  # of the requirements, and then of the cost
    barrier_weight: float = 1.0  # multiplies the margin that a goal leaves
    witnesses: list[list[float]] = field(default_factory=list)  # the worst runs that proofs have found
    rounds: list[dict[str, Any]] = field(default_factory=list)
    curves: list[tuple[np.ndarray, Curves]] = field(default_factory=list)  # each stage's, with its ids


def history(stages: list[tuple[np.ndarray, Curves]], candidates: int) -> dict[str, np.ndarray]:
    """The loss, margin and residual norm as (epoch, candidate), and NaN outside its training."""
    table = np.full((3, sum(len(curves.loss) for _, curves in stages), candidates), np.nan)
    first = 0
    for ids, curves in stages:
        table[:, first : first + len(curves.loss), ids] = curves
        first += len(curves.loss)
    return dict(zip(Curves._fields, table, strict=True))
