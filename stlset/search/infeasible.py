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
_FALSIFYING = 0.05  # its work
_FALSIFY_EVERY = 4  # halvings, while the runs at hand look bad enough


class _Suspect(NamedTuple):
    """A run that may fail, and the task of its claim under its disturbances."""

    claim: int
    run: Run
    task: Task


class _Refusal(NamedTuple):
    """The run that does worst for a box of parameters."""

    upper: float
    suspect: _Suspect
    reading: Reading

    @property
    def looks_bad(self) -> bool:
        return any(not lo + hi > 0 for lo, hi in self.reading.bounds.values())


def prove_infeasible(
    claims: Sequence[Claim],
    parameters: Mapping[str, Range],
    *,
    effort: float = 1.0,
    deadline: Deadline | None = None,
    progress: Callable[[str], None] | None = None,
) -> Outcome:
    """INFEASIBLE, with an upper bound on the best margin of any parameters, or UNKNOWN."""
    try:
        tasks = plan.parameter_tasks(claims, parameters)
    except InputError as error:  # such as a window's end that is a parameter
        return Outcome(Verdict.UNKNOWN, (-np.inf, np.inf), {}, str(error))
    search = _Search(
        [claim for claim in claims if claim.requirements], tasks, parameters, deadline or Deadline()
    )
    search.run(BUDGET * effort, progress)
    return search.outcome()


class _Search:
    """Always halve the box with the highest bound. Its parts inherit the run that did worst on it."""

    def __init__(
        self, claims: list[Claim], tasks: list[Task], parameters: Mapping[str, Range], deadline: Deadline
    ) -> None:
        self.claims, self.tasks, self.deadline, self.work = claims, tasks, deadline, 0.0
        self.root: Node = Node(parameters)
        self.found: dict[Node, _Refusal] = {}
        self.driven: dict[tuple, Task] = {}
        self.varied = {
            key: span
            for key, span in parameters.items()
            if span.lo < span.hi and any(key in task.ranges for task in tasks)
        }
        self.corners = [
            self._suspect(i, run)
            for i, task in enumerate(tasks)
            for run in _bad_runs(task, parameters, deadline)
        ]

    def run(self, budget: float, progress: Callable[[str], None] | None) -> None:
        heap: list[tuple[float, int, Node]] = []
        order, suspects = itertools.count(), self.corners
        batch: Sequence[Node] = [self.root]
        while True:
            self._try(batch, suspects)
            for node in batch:
                heapq.heappush(heap, (-self.found[node].upper, next(order), node))
            if progress:
                progress(f"Ruling out parameters: best margin at most {-heap[0][0]:.4g}, {len(heap)} boxes")
            node = heapq.heappop(heap)[-1]
            if (
                self.found[node].upper < 0
                or self.work > budget
                or self.deadline.passed
                or self._seems_feasible(node)
            ):
                return
            upper, worst, reading = self.found[node]
            if upper < 0:
                batch, suspects = [node], []
                continue
            influence = dict(zip(worst.task.ranges, reading.influence.sum(0), strict=True))
            cut = strategy.cut(
                self.varied, node.cell, np.array([influence.get(key, 0.0) for key in self.varied])
            )
            if cut is None:
                return
            key, span = cut[0], node.cell[cut[0]]
            # A range of several decades is halved on a logarithmic scale.
            batch = node.split(
                key, min(span.middle, 4 * span.lo) if 0 < 16 * span.lo < span.hi else span.middle
            )
            suspects = self.corners + [worst] * (worst not in self.corners)

    def outcome(self) -> Outcome:
        def describe(node: Node) -> dict:
            _, (claim, run, _), reading = self.found[node]
            return {} if node.parts else plan.plain_run(run) | {"claim": claim} | plan.plain_leaf(reading)

        pairs = plan.covered(self.root, self.root.cell)
        leaves = [(twin.cell, *self.found[node][1:]) for node, twin in pairs if not twin.parts]
        outcome = plan.conclude_infeasible(
            [(box, self.tasks[x.claim], x.run, found) for box, x, found in leaves]
        )
        return replace(outcome, plan={"boxes": plan.plain_tree(self.root, describe)}, work=self.work)

    def _suspect(self, claim: int, run: Run) -> _Suspect:
        if (key := (claim, *run.disturbances.items())) not in self.driven:
            self.driven[key] = plan.under_signals(self.tasks[claim], run)
        return _Suspect(claim, run, self.driven[key])

    def _try(self, nodes: Sequence[Node], suspects: list[_Suspect]) -> None:
        jobs = [(suspects, node.cell, self.deadline) for node in nodes if suspects]
        for node, (place, reading, spent) in zip(nodes, spread(_refuse, jobs), strict=False):
            refusal, self.work = _Refusal(_upper(reading), suspects[place], reading), self.work + spent
            self.found[node] = min(refusal, self.found.get(node, refusal), key=lambda each: each.upper)

    def _seems_feasible(self, node: Node) -> bool:
        """Try the runs that do worst at the middle of the box, since each box may fail in its own way."""
        middle = {key: span.middle for key, span in node.cell.items()}
        varies = any(
            t.claim.ensemble.system.disturbances or t.ranges.keys() - middle.keys() for t in self.tasks
        )
        if not varies or (self.found[node].looks_bad and (len(list(node.lineage())) - 1) % _FALSIFY_EVERY):
            return False
        from stlset.search.falsify import falsify

        self.work += _FALSIFYING * len(self.claims)
        runs = [
            (margin, i, replace(run, values=run.values | middle))
            for i, claim in enumerate(self.claims)
            for margin, _, run in falsify(claim.bind(middle), deadline=self.deadline)[:2]
        ]
        failing = sorted((each for each in runs if each[0] <= 0), key=lambda each: each[0])[:3]
        self._try([node], [self._suspect(i, run) for _, i, run in failing])
        return bool(runs) and not failing and not self.found[node].looks_bad


def _bad_runs(task: Task, parameters: Mapping[str, Range], deadline: Deadline) -> list[Run]:
    """The corners that look worst for each requirement at the middle of the parameters."""
    own = {key: span for key, span in task.ranges.items() if key not in parameters}
    if not own:
        return [guess(task, {})]
    cell = {key: own.get(key, Range(span.middle, span.middle)) for key, span in task.ranges.items()}
    reading = read(task, cell, Attempt(strategy.first_taylor(task.model)), deadline)
    runs = [guess(task, cell, limit.gradient) for limit in reading.limits.values()]
    return list({tuple(run.values[key] for key in own): run for run in runs}.values())


def _upper(reading: Reading) -> float:
    return min(hi for _, hi in reading.bounds.values())


def _refuse(suspects: list[_Suspect], box: Mapping, deadline: Deadline) -> tuple[int, Reading, float]:
    """Which run does worst, its reading, and the work for all."""
    options: list[tuple[int, Reading]] = []
    for method in "box", "sets":
        for place, (_, run, task) in enumerate(suspects):
            settings = strategy.BOX if method == "box" else strategy.first_sets(task.outputs, task.end)
            cell = plan.failing_cell(task, box, run)
            options.append((place, read(task, cell, Attempt(settings, side="upper"), deadline)))
        if min(_upper(reading) for _, reading in options) < 0:
            break
    return *min(reversed(options), key=lambda pair: _upper(pair[1])), sum(
        reading.work for _, reading in options
    )
