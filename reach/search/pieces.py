"""What the refinement loop remembers: of each model, and of each cell that it may still work on."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from reach.arithmetic.interval import Array
from reach.core.cells import Node
from reach.core.outputs import Outputs
from reach.integration.settings import Settings
from reach.search.strategy import ClockTrials

CREDIT = 7  # trials in a row in which boxes, or sets, may fail to improve a score


@dataclass(eq=False)
class Subject:
    """One model's tree of cells. `owner` is whatever the loop's user keeps about it."""

    outputs: Outputs
    end: Fraction
    root: Node
    owner: Any = None
    sets: Settings | None = None  # what worked best on the first cell, with the degree that has paid since
    spent: float = 0.0  # on all its trials
    spent_at_degree: float = 0.0  # on cells that a higher degree would have helped
    clocks: ClockTrials = field(default_factory=ClockTrials)
    credit: dict[bool, int] = field(default_factory=lambda: {True: CREDIT, False: CREDIT})  # by box or not


@dataclass(eq=False)
class Piece:
    """A leaf, with the settings that its parts inherit for boxes and for sets (Taylor models or zonotopes).

    `box` is None once boxes have fallen behind, and `sets` until they are needed.
    """

    subject: Subject
    node: Node
    box: Settings | None = None
    sets: Settings | None = None
    level: int = 0  # how often its steps were shortened
    depth: int = 0
    influence: Array | None = None  # of each range, as last seen here or in a cell around it
    refined: bool = False  # shorter steps did not pay
    idle_cuts: int = 0  # in a row, on the way to it, that hardly raised the score
    inherited_score: float = -math.inf
    score: float = -math.inf
    weakest: Any = None  # what sets the score, such as a requirement
