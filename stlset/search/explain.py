"""Why each margin is what it is, and whether a result is hollow."""

from collections.abc import Sequence

import numpy as np

from stlset.core.proof import Case
from stlset.logic.formula import Formula
from stlset.outcome import Explanation
from stlset.search.reading import Reading


def _leaf_readings(case: Case, requirement: str) -> list[Reading]:
    found = {
        id(best): best for leaf in case.root.leaves() if isinstance(best := leaf.best(requirement), Reading)
    }
    return list(found.values())


def _as_written(case: Case, requirement: str) -> dict[Formula, Formula]:
    """Each subformula that was proved, with the user's own spelling of it."""
    pair = case.task.formulas[requirement], case.task.full.requirements[requirement]
    return dict(zip(*(formula.subformulas() for formula in pair), strict=True))


def explanations(cases: Sequence[Case]) -> dict[str, Explanation]:
    found = {}
    for case in cases:
        for key in case.task.formulas:
            witness, readings = case.worst_witness(key), _leaf_readings(case, key)
            if witness and readings and isinstance(witness.evidence, Reading):
                limit, written = witness.evidence.limits[key], _as_written(case, key)
                ends = {use.formula: float(max(use.last, case.task.end)) for use in case.task.uses[key]}
                truth = {str(written[part]): _spans(readings, part, end) for part, end in ends.items()}
                label = case.task.claim.label(key)
                found[label] = Explanation(str(written[limit.predicate]), limit.time, witness.run, truth)
    return found


def _spans(readings: list[Reading], formula: Formula, end: float) -> list[tuple[float, float, bool | None]]:
    """Where all cells agree."""
    changes = [reading.truth[formula] for reading in readings]
    starts = np.unique(np.concatenate([times for times, _ in changes]))
    starts = starts[(starts < end) | (starts == 0)]
    signs = np.array([sign[np.searchsorted(times, starts, side="right") - 1] for times, sign in changes])
    agreed = np.where((signs == signs[0]).all(0), signs[0], 0)
    kept = np.flatnonzero(np.diff(agreed, prepend=2))
    spans = zip(starts[kept].tolist(), [*starts[kept][1:].tolist(), end], agreed[kept].tolist(), strict=True)
    return [(start, stop, sign > 0 if sign else None) for start, stop, sign in spans]


def hollow(cases: Sequence[Case]) -> list[str]:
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
            for leaf in case.root.leaves()
        ]
        for key, premise in sorted(set.intersection(*per_leaf), key=str):
            found.append(
                f"{case.task.claim.label(key)}: the premise '{_as_written(case, key)[premise]}' is never true where "
                "it is read, so its conclusion is not checked. Should it be under 'always'?"
            )
    return found
