"""Why each margin is what it is, and whether a result is vacuous."""

import math
from collections.abc import Sequence

import numpy as np

from reach.model.events import FOREVER
from stlset.core.proof import Case, best_evidence
from stlset.logic.formula import Formula
from stlset.outcome import Explanation
from stlset.search.reading import Reading


def _leaf_readings(case: Case, requirement: str) -> list[Reading]:
    found = {
        id(best): best
        for leaf in case.leaves()
        if isinstance(best := best_evidence(leaf, requirement), Reading)
    }
    return list(found.values())


def explanations(cases: Sequence[Case]) -> dict[str, Explanation]:
    found = {}
    for case in cases:
        for key in case.task.formulas:
            witness, readings = case.worst_witness(key), _leaf_readings(case, key)
            if witness and readings and isinstance(witness.evidence, Reading):
                limit, written = witness.evidence.limits[key], case.task.as_written(key)
                ends = {use.formula: float(max(use.last, case.task.end)) for use in case.task.uses[key]}
                truth = {str(written[part]): _spans(readings, part, end) for part, end in ends.items()}
                label = case.task.claim.label(key)
                found[label] = Explanation(limit.predicate, _instant(limit.time), witness.run, truth)
    return found


def _instant(time: float) -> float:
    """Inside a proof, a huge time stands for `inf`."""
    return math.inf if time >= float(FOREVER) else time


def _spans(readings: list[Reading], formula: Formula, end: float) -> list[tuple[float, float, bool | None]]:
    """Where all cells agree."""
    changes = [reading.truth[formula] for reading in readings]
    starts = np.unique(np.concatenate([times for times, _ in changes]))
    starts = starts[starts < end]
    signs = np.array(
        [[sign[0], *sign[np.searchsorted(times, starts, side="right") - 1]] for times, sign in changes]
    )
    starts = np.append(0.0, starts)  # the instant 0, then what follows it
    agreed = np.where((signs == signs[0]).all(0), signs[0], 0)
    kept = np.flatnonzero(np.diff(agreed, prepend=2))
    spans = zip(starts[kept].tolist(), [*starts[kept][1:].tolist(), end], agreed[kept].tolist(), strict=True)
    return [(start, _instant(stop), sign > 0 if sign else None) for start, stop, sign in spans]


def vacuous(cases: Sequence[Case]) -> list[str]:
    """Warnings for premises that are proved false wherever they are read."""
    found = []
    for case in cases:
        per_leaf = [
            {
                idle
                for reading in leaf.inherited()
                if isinstance(reading, Reading)
                for idle in reading.idle_premises
            }
            for leaf in case.leaves()
        ]
        for key, premise in sorted(set.intersection(*per_leaf), key=str):
            found.append(
                f"{case.task.claim.label(key)}: the premise '{case.task.as_written(key)[premise]}' "
                "is never true where it is read, so its conclusion is not checked. "
                "Should it be under 'always'?"
            )
    return found
