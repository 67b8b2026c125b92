"""From cells and runs with proved bounds to a verdict."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from reach.arithmetic.interval import Array
from reach.core.cells import Cell, Node
from reach.model.ensemble import Run
from stlset.core.leaves import reported
from stlset.core.task import Attempt, Task
from stlset.outcome import Bounds, Counterexample, Outcome, Verdict


@dataclass(frozen=True, eq=False)
class Evidence:
    """What one attempt proved of each requirement on a cell, and the `strides` of its steps if known."""

    cell: Cell
    attempt: Attempt
    bounds: Mapping[str, Bounds]
    strides: Array | None

    @property
    def least(self) -> Bounds:
        """Around the least margin of any requirement."""
        lowers, uppers = zip(*self.bounds.values(), strict=True)
        return min(lowers), min(uppers)


def best_evidence(node: Node[Evidence], requirement: str) -> Evidence | None:
    return max(node.inherited(), key=lambda found: found.bounds[requirement][0], default=None)


def lower_bound(node: Node[Evidence], requirement: str) -> float:
    return max([found.bounds[requirement][0] for found in node.inherited()], default=-math.inf)


@dataclass(frozen=True)
class Witness:
    """One run, and what was proved of it."""

    run: Run
    evidence: Evidence


@dataclass(eq=False)
class Case:
    """Everything that was proved of one claim."""

    task: Task
    root: Node[Evidence]
    witnesses: list[Witness] = field(default_factory=list)

    def leaves(self) -> Iterator[Node[Evidence]]:
        return self.root.leaves(self.task.claim.ensemble)

    def worst_witness(self, requirement: str) -> Witness | None:
        return min(self.witnesses, key=lambda found: found.evidence.bounds[requirement][1], default=None)

    def bounds(self, requirement: str) -> Bounds:
        """Around the least robustness: no run is below any leaf's bound, and each witness is a run."""
        witness = self.worst_witness(requirement)
        upper = witness.evidence.bounds[requirement][1] if witness else math.inf
        whole = min((found.bounds[requirement][1] for found in self.root.evidence), default=math.inf)
        return min(lower_bound(leaf, requirement) for leaf in self.leaves()), min(upper, whole)


def conclude(cases: Sequence[Case]) -> Outcome:
    """Failing to prove a claim does not refute it: that takes a witness."""
    if any(case.task.claim.ensemble.may_be_empty for case in cases):
        reason = "No start and constants were found that satisfy 'assume'. Loosen it, or widen the ranges."
        labels = [case.task.claim.label(key) for case in cases for key in case.task.formulas]
        return Outcome(
            Verdict.UNKNOWN, (-math.inf, math.inf), dict.fromkeys(labels, (-math.inf, math.inf)), reason
        )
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
