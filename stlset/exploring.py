"""The way to a proved region: sample, pave, and compare the paving with simulation."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from reach.core.cells import Cell
from reach.deadline import Deadline
from reach.errors import InputError
from reach.model.distributions import Distribution
from stlset.claim import Claim
from stlset.core.paving import Fails, Paving, Region, probability
from stlset.crosscheck import cross_checked
from stlset.logic.formula import window_parameters
from stlset.outcome import Counterexample, Outcome, Verdict
from stlset.search.largest_box import largest_box
from stlset.search.paving import pave
from stlset.search.population import Sample, sample
from stlset.search.share import Share, bulk

_MOST_PROBABLE = 8  # proved boxes in which the states that are left out are simulated


@dataclass(frozen=True)
class Survey:
    """`reason` says why nothing is proved, if that is not for want of work."""

    region: Region
    best_box: Cell | None = None
    sample: Sample | None = None
    reason: str | None = None
    left_out: list[str] = field(default_factory=list)
    plan: dict[str, Any] = field(default_factory=dict)


def explore(
    claims: Sequence[Claim],
    drawn: Mapping[str, Distribution],
    width: float,
    seed: int,
    deadline: Deadline,
    progress: Callable[[str], None] | None = None,
) -> Survey:
    """Bound the share of draws for which every run holds. The claims' free names are those of `drawn`."""
    if any(claim.is_endless for claim in claims):
        raise InputError("`explore` needs a finite horizon and finite windows.", ("horizon",))
    whole = bulk(drawn, width)
    sampled = sample(claims, drawn, whole, seed, deadline)
    formulas = [formula for claim in claims for formula in claim.formulas.values()]
    if any(key in drawn for formula in formulas for key in window_parameters(formula)):
        reason = "The end of a window is drawn, and a proof needs it fixed. Give it a value with --set."
        return Survey(Region(drawn, []), sample=sampled, reason=reason)

    def report(text: str) -> None:
        if progress:
            progress(text + (f" (sampled: {sampled.share:.3f})" if sampled else ""))

    paving = Paving.of(claims, whole)
    pave(paving, Share(paving, drawn, width, sampled.promising if sampled else None), deadline, report)
    return replace(surveyed(claims, drawn, paving, deadline), sample=sampled, plan=paving.plain())


def _simulated_boxes(region: Region, best: Cell | None, leaves_out: bool) -> list[Cell]:
    """The best box. States that are left out may blow up elsewhere, so then also other proved ones."""
    proved = [box for box, verdict in region.boxes if verdict == Verdict.PROVED and leaves_out]
    proved.sort(key=lambda box: -probability(region.drawn, box))
    boxes = ([] if best is None else [best]) + proved[:_MOST_PROBABLE]
    for key in region.drawn if proved else ():
        lowest = min(proved, key=lambda box: box[key].lo)
        highest = max(proved, key=lambda box: box[key].hi)
        boxes += [box for box in (lowest, highest) if box not in boxes]
    return boxes


def surveyed(
    claims: Sequence[Claim], drawn: Mapping[str, Distribution], paving: Paving, deadline: Deadline
) -> Survey:
    """What the paving proves, unless simulation objects. Raises Contradiction if a run disagrees."""
    region = paving.region(drawn)
    best = largest_box(region)
    if best is not None and not region.is_proved(best):
        raise ArithmeticError("The best box is not proved throughout. Please report this.")
    left_out = list(dict.fromkeys(key for task in paving.tasks for key in task.left_out))
    labels = [claim.label(key) for claim in claims for key in claim.requirements]
    proved = Outcome(
        Verdict.PROVED, (0.0, math.inf), dict.fromkeys(labels, (0.0, math.inf)), left_out=left_out
    )
    for simulated in _simulated_boxes(region, best, bool(left_out)):
        checked = cross_checked([claim.bind(simulated) for claim in claims], proved, deadline)
        if checked.verdict != Verdict.PROVED:
            boxes = [(box, Verdict.UNKNOWN if v == Verdict.PROVED else v) for box, v in region.boxes]
            return Survey(Region(region.drawn, boxes), reason=checked.reason)
    failures = [
        (probability(region.drawn, box.cell), box.cell, x)
        for box in paving.root.nodes()
        for x in box.evidence
        if isinstance(x, Fails) and x.found.least[1] < 0
    ]
    if failures:
        _, cell, (index, run, found) = max(failures, key=lambda failure: failure[0])
        claim, key = paving.tasks[index].full, min(found.bounds, key=lambda key: found.bounds[key][1])
        middle = replace(run, values=run.values | {name: span.middle for name, span in cell.items()})
        unbounded = dict.fromkeys(labels, (-math.inf, math.inf))
        example = Counterexample(claim.scenario, key, middle)
        cross_checked([claim], Outcome(Verdict.REFUTED, (-math.inf, 0.0), unbounded, None, example), deadline)
    return Survey(region, best, left_out=left_out)
