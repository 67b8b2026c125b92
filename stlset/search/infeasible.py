"""Search for a proof that no parameters work: every box of them has a run that fails throughout the box."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reach.core.cells import Node
from reach.deadline import Deadline
from reach.errors import InputError
from reach.model.ensemble import Run
from reach.model.system import Range
from reach.search import strategy
from reach.search.pool import spread
from stlset.claim import Claim
from stlset.core import plan
from stlset.core.task import Attempt, Task
from stlset.outcome import Outcome, Verdict
from stlset.search.reading import Reading, read
from stlset.search.witnesses import guess

BUDGET = 15.0


class _Refusal(NamedTuple):
    """The run that does worst for a box of parameters."""

    upper: float
    claim: int
    run: Run
    reading: Reading


def prove_infeasible(
    claims: Sequence[Claim],
    parameters: Mapping[str, Range],
    *,
    effort: float = 1.0,
    deadline: Deadline | None = None,
    progress: Callable[[str], None] | None = None,
) -> Outcome:
    """INFEASIBLE, with an upper bound on the best margin of any parameters, or UNKNOWN."""
    deadline = deadline or Deadline()
    try:
        tasks = plan.parameter_tasks(claims, parameters)
    except InputError as error:  # such as a window's end that is a parameter
        return Outcome(Verdict.UNKNOWN, (-np.inf, np.inf), {}, str(error))
    root: Node = Node(parameters)
    order, work = itertools.count(), 0.0
    varied = {key: span for key, span in parameters.items() if span.lo < span.hi}
    varied = {key: span for key, span in varied.items() if any(key in task.ranges for task in tasks)}
    runs = [_bad_runs(task, parameters, deadline) for task in tasks]
    found: dict[Node, _Refusal] = {}
    heap: list[tuple[float, int, Node]] = []
    batch: Sequence[Node] = [root]
    while batch:
        results = spread(_refuse, [(tasks, runs, node.cell, deadline) for node in batch])
        for node, (refusal, spent) in zip(batch, results, strict=True):
            found[node], work = refusal, work + spent
            heapq.heappush(heap, (-refusal.upper, next(order), node))
        if progress:
            progress(f"Ruling out parameters: best margin at most {-heap[0][0]:.4g}, {len(heap)} boxes")
        node = heap[0][-1]
        refusal, task = found[node], tasks[found[node].claim]
        influence = dict(zip(task.ranges, refusal.reading.influence.sum(0), strict=True))
        cut = strategy.cut(varied, node.cell, np.array([influence.get(key, 0.0) for key in varied]))
        if refusal.upper < 0 or cut is None or work > BUDGET * effort or deadline.passed:
            break
        heapq.heappop(heap)
        key, span = cut[0], node.cell[cut[0]]
        # A range of several decades is halved on a logarithmic scale.
        batch = node.split(key, min(span.middle, 4 * span.lo) if 0 < 16 * span.lo < span.hi else span.middle)

    def describe(node: Node) -> dict:
        _, claim, run, reading = found[node]
        return {} if node.parts else plan.plain_run(run) | {"claim": claim} | plan.plain_leaf(reading)

    leaves = [(twin.cell, found[node]) for node, twin in plan.covered(root, parameters) if not twin.parts]
    outcome = plan.conclude_infeasible([(box, tasks[x.claim], x.run, x.reading) for box, x in leaves])
    return replace(outcome, plan={"boxes": plan.plain_tree(root, describe)}, work=work)


def _bad_runs(task: Task, parameters: Mapping[str, Range], deadline: Deadline) -> list[Run]:
    """The corners that look worst for each requirement at the middle of the parameters."""
    own = {key: span for key, span in task.ranges.items() if key not in parameters}
    if not own:
        return [guess(task, {})]
    cell = {key: own.get(key, Range(span.middle, span.middle)) for key, span in task.ranges.items()}
    reading = read(task, cell, Attempt(strategy.first_taylor(task.model)), deadline)
    runs = [guess(task, cell, limit.gradient) for limit in reading.limits.values()]
    return list({tuple(run.values[key] for key in own): run for run in runs}.values())


def _refuse(
    tasks: list[Task], runs: list[list[Run]], box: Mapping, deadline: Deadline
) -> tuple[_Refusal, float]:
    options: list[_Refusal] = []
    for method in "box", "taylor":
        for i, task in enumerate(tasks):
            settings = strategy.BOX if method == "box" else strategy.first_taylor(task.model)
            for run in runs[i]:
                reading = read(
                    task, plan.failing_cell(task, box, run), Attempt(settings, side="upper"), deadline
                )
                options.append(_Refusal(min(hi for _, hi in reading.bounds.values()), i, run, reading))
        if min(option.upper for option in options) < 0:
            break
    return min(reversed(options), key=lambda option: option.upper), sum(
        option.reading.work for option in options
    )
