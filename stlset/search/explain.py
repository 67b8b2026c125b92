"""Why each margin is what it is, why a result is undecided, and whether it is vacuous."""

from collections.abc import Sequence

import numpy as np

from reach.deadline import Deadline
from reach.model.ensemble import Run
from stlset.core.proof import Case, best_evidence
from stlset.logic.formula import Formula
from stlset.outcome import Explanation
from stlset.search import forever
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
                found[label] = Explanation(limit.predicate, limit.time, witness.run, truth)
    return found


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
    return [(start, stop, sign > 0 if sign else None) for start, stop, sign in spans]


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


def reason(
    case: Case,
    requirement: str,
    reading: Reading | None,
    obstacle: tuple[Run, Reading] | None,
    deadline: Deadline,
) -> str:
    """What stopped the proof, where, and what to try."""
    label = case.task.claim.label(requirement)
    if deadline.passed:
        return f"{deadline.cause} before '{label}' was decided. Allow more time."
    if cause := forever.reason(case.task):
        return cause
    if obstacle:
        run, alone = obstacle
        values = ", ".join(f"{key} = {float(value):g}" for key, value in list(run.values.items())[:8])
        which = f"the run with {values}" if values else "the run"
        if alone.failure:
            return f"Even {which} alone cannot be enclosed: {alone.failure}. Check the model there."
        return f"The margin of {which} is too close to 0 to call. Leave some slack in the requirement."
    if reading and reading.failure:
        return f"'{label}' is undecided: {reading.failure}. Narrow the ranges, or shorten the horizon."
    limit = reading and reading.limits[requirement]
    where = f" at '{limit.predicate}', t = {limit.time:.6g}" if limit else ""
    return (
        f"'{label}' is undecided{where}: the bounds stayed too wide, and no run was found to break it. "
        "Narrow the ranges, or leave more slack in the requirement."
    )
