"""From cells and runs with proved bounds to a verdict."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from reach.errors import InputError
from reach.integration.settings import Cell
from reach.model.ensemble import Run
from reach.model.system import Range
from stlset.core.leaves import reported
from stlset.core.task import Attempt, Task
from stlset.outcome import Bounds, Counterexample, Outcome, Verdict


@dataclass(frozen=True)
class Evidence:
    """What one attempt proved of each requirement."""

    attempt: Attempt
    bounds: Mapping[str, Bounds]


@dataclass(eq=False)
class Node:
    """A cell. Only `split` gives it parts, so the leaves below it always cover it."""

    cell: Cell
    parent: Node | None = None
    evidence: list[Evidence] = field(default_factory=list)
    cut: tuple[str, Fraction] | None = None
    parts: tuple[Node, ...] = ()

    def split(self, key: str, at: Fraction) -> tuple[Node, ...]:
        span = self.cell.get(key)
        if span is None or not span.lo <= at <= span.hi:
            raise InputError(f"A cell cannot be cut at {key} = {at}.")
        self.cut = key, at
        self.parts = tuple(
            Node({**self.cell, key: half}, self) for half in (Range(span.lo, at), Range(at, span.hi))
        )
        return self.parts

    def leaves(self) -> Iterator[Node]:
        stack = [self]
        while stack:
            node = stack.pop()
            stack += node.parts
            if not node.parts:
                yield node

    def inherited(self) -> Iterator[Evidence]:
        """Its own evidence and that of the cells around it."""
        node: Node | None = self
        while node:
            yield from node.evidence
            node = node.parent

    def best(self, requirement: str) -> Evidence | None:
        return max(self.inherited(), key=lambda found: found.bounds[requirement][0], default=None)

    def lower(self, requirement: str) -> float:
        best = self.best(requirement)
        return best.bounds[requirement][0] if best else -math.inf


@dataclass(frozen=True)
class Witness:
    """One run, and what was proved of it."""

    run: Run
    evidence: Evidence


@dataclass(eq=False)
class Case:
    """Everything that was proved of one claim."""

    task: Task
    root: Node
    witnesses: list[Witness] = field(default_factory=list)

    def worst_witness(self, requirement: str) -> Witness | None:
        return min(self.witnesses, key=lambda found: found.evidence.bounds[requirement][1], default=None)

    def bounds(self, requirement: str) -> Bounds:
        """Around the least robustness: no run is below any leaf's bound, and each witness is a run."""
        witness = self.worst_witness(requirement)
        upper = witness.evidence.bounds[requirement][1] if witness else math.inf
        whole = min((found.bounds[requirement][1] for found in self.root.evidence), default=math.inf)
        return min(leaf.lower(requirement) for leaf in self.root.leaves()), min(upper, whole)


def conclude(cases: Sequence[Case]) -> Outcome:
    """Failing to prove a claim does not refute it: that takes a witness."""
    found = {(case, key): case.bounds(key) for case in cases for key in case.task.formulas}
    lower, upper = (min(bounds[side] for bounds in found.values()) for side in (0, 1))
    broken = [
        (witness.evidence.bounds[key][1], Counterexample(case.task.claim.scenario, key, witness.run))
        for case, key in found
        if (witness := case.worst_witness(key)) and witness.evidence.bounds[key][1] < 0
    ]
    if lower > upper:
        raise ArithmeticError(
            f"The proved bounds [{lower}, {upper}] contradict each other. Please report this."
        )
    return Outcome(
        Verdict.PROVED if lower > 0 else Verdict.REFUTED if broken else Verdict.UNKNOWN,
        (reported(lower), reported(upper)),
        {case.task.claim.label(key): (reported(lo), reported(hi)) for (case, key), (lo, hi) in found.items()},
        counterexample=min(broken, key=lambda pair: pair[0])[1] if broken else None,
        left_out=list(dict.fromkeys(key for case in cases for key in case.task.left_out)),
    )
