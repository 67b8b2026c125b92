"""Start a proof from the cells and tubes of a flowpipe. A verdict trusts this choice of their channels."""

from dataclasses import replace

import numpy as np

from reach.arithmetic.rounding import roundoff
from reach.core.tube import RADIUS, SLOPES, Tube
from reach.integration.settings import Settings
from reach.pipe import Flowpipe
from stlset.core.proof import Case
from stlset.core.task import Attempt, Task
from stlset.search.reading import reading_of


def read_flowpipe(case: Case, pipe: Flowpipe, precision: float) -> Settings | None:
    """Cut the case's cell as the flowpipe's, and give each leaf its evidence. Returns their sets' settings.

    Nothing is done unless the flowpipe has every channel and cut that the task can use, for long enough.
    """
    task, kept = case.task, pipe.outputs.combinations
    same = pipe.ensemble is task.full.ensemble and pipe.complete and task.end <= pipe.horizon
    same = (
        same
        and task.claim.invariant is None
        and set(task.outputs.combinations) <= set(kept)
        and not (pipe.outputs.model.has_switches or pipe.is_branch)
    )
    if not (same and all(cut is None or cut[0] in task.ranges for cut in pipe.cuts)):
        return None
    for node, cut in zip(case.root.nodes(), pipe.cuts, strict=True):
        if cut:
            node.split(*cut)
    channels, sets = [kept.index(each) for each in task.outputs.combinations], None
    for leaf, part in zip(case.leaves(), pipe.parts, strict=True):
        for (_, settings), tube in zip(part.sources, part.tubes, strict=True):
            attempt = Attempt(settings, precision)
            signals = task.signals_on(_narrowed(tube, channels, task, list(pipe.ensemble.ranges)), attempt)
            leaf.evidence.append(reading_of(task, leaf.cell, attempt, signals))
            sets = (
                sets
                if settings.method == "box"
                else replace(settings, clocks=False, max_work=Settings.max_work)
            )
    return sets


def _narrowed(tube: Tube, channels: list[int], task: Task, ranges: list[str]) -> Tube:
    """The tube of some channels. The slopes along a range that the task leaves out go into the radius."""
    places = {key: i for i, key in enumerate(task.ranges)}
    used = np.array([ranges[i] in places for i in tube.variables], bool)
    variables = np.array([places[ranges[i]] for i in tube.variables[used]], int)
    curves = tube.curves[:, :, channels]
    curves[..., RADIUS] += abs(curves[..., SLOPES:][..., ~used]).sum(-1)
    curves[..., RADIUS] *= 1 + roundoff(len(used))
    curves = np.ascontiguousarray(curves[..., np.append([True] * SLOPES, used)])
    influence = tube.influence[:, [ranges.index(key) for key in task.ranges]]
    return replace(tube, curves=curves, variables=variables, influence=influence, strides=None, work=0.0)
