"""Everything that the training of networks has found so far, and its checkpoint."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from reach.simulation.grid import Grid
from synth.controllers.candidates import Candidate
from synth.training import Curves, Schedule

_PLAIN = "steps", "trained", "refinements", "scales", "allowances", "ease", "barrier_weight", "rounds"


class Stage(NamedTuple):
    """Train the best `keep` candidates, or that many new ones."""

    schedule: Schedule
    keep: int
    is_new: bool = False


@dataclass
class State:
    plan: list[Stage]  # the stages still to run before the next proof
    ease: float  # the weight of what makes a proof hard
    steps: int = 0  # taken so far; each one has random numbers of its own
    trained: int = 0  # candidates that have been trained
    candidates: list[Candidate] = field(default_factory=list)  # in training, the best first
    judged: list[Candidate] = field(default_factory=list)  # the one of each round
    grids: list[Grid] = field(default_factory=list)
    refinements: int = 0  # of those grids
    scales: list[float] = field(default_factory=list)  # of the requirements, and then of the cost
    allowances: list[float] = field(default_factory=list)  # of the requirements, in a curriculum
    barrier_weight: float = 1.0  # multiplies the margin that a goal leaves
    rounds: list[dict[str, Any]] = field(default_factory=list)
    curves: list[tuple[np.ndarray, Curves]] = field(default_factory=list)  # each stage's, with its numbers

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """A checkpoint's record and arrays."""
        trees: tuple[list, ...] = self.candidates, self.judged, self.curves
        record = {key: getattr(self, key) for key in (*_PLAIN, "plan", "grids")}
        arrays = {f"leaf{i}": np.asarray(leaf) for i, leaf in enumerate(jax.tree.leaves(trees))}
        return record | {"counts": list(map(len, trees))}, arrays

    @classmethod
    def restored(cls, template: Candidate, record: dict[str, Any], arrays: dict[str, Any]) -> State:
        """`template` is a candidate of the right form."""
        items = template, template, (0, Curves(0, 0, 0))  # type: ignore[arg-type]
        form: Any = jax.tree.structure([[item] * n for item, n in zip(items, record["counts"], strict=True)])
        candidates, judged, curves = form.unflatten([arrays[f"leaf{i}"][()] for i in range(len(arrays))])
        return cls(
            plan=[Stage(Schedule(*schedule), *rest) for schedule, *rest in record["plan"]],
            candidates=candidates,
            judged=judged,
            grids=[Grid(np.array(times), *rest) for times, *rest in record["grids"]],
            curves=curves,
            **{key: record[key] for key in _PLAIN},
        )
