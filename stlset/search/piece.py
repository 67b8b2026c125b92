"""A cell that the search may still work on."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from reach.arithmetic.interval import Array
from reach.integration.settings import Settings
from reach.model.ensemble import Run
from reach.search import strategy
from stlset.core.proof import Case, Node
from stlset.search.reading import Reading
from stlset.search.witnesses import guess


@dataclass(eq=False)
class Piece:
    """A leaf, with the settings that its parts inherit for boxes and for sets (Taylor models or zonotopes).

    `box` is None once boxes have fallen behind, and `sets` until they are needed.
    """

    case: Case
    node: Node
    box: Settings | None
    sets: Settings | None = None
    level: int = 0  # how often its steps were shortened
    depth: int = 0
    influence: Array | None = None  # of each range, as last seen here or in a cell around it
    refined: bool = False  # shorter steps did not pay

    def __post_init__(self) -> None:
        self.score()

    def score(self) -> None:
        self.lower, self.requirement = min((self.node.lower(key), key) for key in self.case.task.formulas)

    def best(self, box: bool | None = None) -> Reading | None:
        """Its own best reading: by boxes, by sets, or by either."""
        found = [e for e in self.node.evidence if isinstance(e, Reading) and box in (None, e.by_box)]
        return max(reversed(found), key=lambda e: (e.bounds[self.requirement][0], not e.by_box), default=None)

    def largest_without_clocks(self) -> Piece | None:
        """Itself, or a stand-in for a cell around it, unless all have had an attempt with own clocks."""
        chain = [self.node]
        while chain[-1].parent:
            chain.append(chain[-1].parent)
        for node in reversed(chain):
            if not any(found.attempt.settings.clocks for found in node.evidence):
                return self if node is self.node else Piece(self.case, node, None, depth=self.depth)
        return None

    def guesses(self) -> list[Run]:
        """The run that looks worst for each requirement, lowest first."""
        reading = self.best(box=False) or self.best()
        keys = sorted(reading.bounds, key=reading.bounds.__getitem__) if reading else []
        return [
            guess(self.case.task, self.node.cell, reading.limits[key].gradient) for key in keys if reading
        ]

    def cut(self, target: float) -> tuple[str, Fraction] | None:
        """Cut across the curvature if that is what the bound lacks, and else along the margin's slope."""
        task, reading = self.case.task, self.best(box=False)
        influence = np.zeros(len(task.ranges)) if self.influence is None else self.influence
        if reading:
            limit = reading.limits[self.requirement]
            linear, curved, slopes = map(strategy.relative, (*reading.influence, abs(limit.gradient)))
            flat = limit.curvature < 0.3 * (target - reading.bounds[self.requirement][0]) < math.inf
            influence = slopes if flat and slopes.any() else curved + 0.1 * linear + 0.3 * slopes
        self.influence = influence
        return strategy.cut(task.ranges, self.node.cell, influence)

    def split(self, cut: tuple[str, Fraction], sets: Settings | None) -> list[Piece]:
        best = self.best()
        box = self.box if not best or best.by_box or best.failure else None
        halved = np.array([key == cut[0] for key in self.case.task.ranges])
        inherited = box, sets, self.level, self.depth + 1, np.where(halved, 0.5, 1) * self.influence
        return [Piece(self.case, node, *inherited) for node in self.node.split(*cut)]
