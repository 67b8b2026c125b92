"""From boxes of parameters with proved bounds to the share of draws that hold, or to a proof that none do.

A draw holds if every run does, over the ranges and disturbances that remain. So a box is proved if, for each
claim, cells that cover those ranges are proved on it or on a box around it. It is refuted if one run of those
ranges fails throughout it. Boxes and cells are made by cutting alone, so boxes overlap in faces only, which
have no probability, and what lies outside the root counts as undecided.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

from reach.arithmetic.interval import Array
from reach.core.cells import Cell, Node
from reach.deadline import Deadline
from reach.errors import InputError
from reach.model.distributions import Distribution, Uniform
from reach.model.ensemble import Run
from reach.model.system import Range
from stlset.claim import Claim
from stlset.core import plan
from stlset.core.leaves import reported
from stlset.core.proof import Evidence
from stlset.core.task import Attempt, Task
from stlset.outcome import Outcome, Verdict

_UNIT = 2**80  # probabilities are rounded down to multiples of its inverse, so that sums stay short


class Holds(NamedTuple):
    """Evidence on a box, times one cell of a claim's remaining ranges."""

    claim: int
    part: Node
    found: Evidence


class Fails(NamedTuple):
    """Evidence on a box, for one run of a claim's remaining ranges."""

    claim: int
    run: Run
    found: Evidence


def probability(drawn: Mapping[str, Distribution], box: Cell) -> Fraction:
    """A lower bound."""
    exact = math.prod((drawn[key].probability(span) for key, span in box.items()), start=Fraction(1))
    return Fraction(math.floor(exact * _UNIT), _UNIT)


@dataclass(eq=False)
class Paving:
    """`root` is the tree of boxes, and `remaining` has each task's tree of cells of its other ranges."""

    tasks: list[Task]
    root: Node[Holds | Fails]
    remaining: list[Node]
    _driven: dict[tuple, Task] = field(default_factory=dict)

    @classmethod
    def of(cls, claims: Sequence[Claim], whole: Cell) -> Paving:
        tasks = [Task(claim.bind(whole)) for claim in claims if claim.requirements]
        others = [{key: span for key, span in task.ranges.items() if key not in whole} for task in tasks]
        return cls(tasks, Node(whole), [Node(cell) for cell in others])

    def cell(self, claim: int, box: Cell, part: Node) -> Cell:
        return {key: box[key] if key in box else part.cell[key] for key in self.tasks[claim].ranges}

    def failing(self, claim: int, box: Cell, run: Run) -> tuple[Task, Cell]:
        """The task and cell of one run of the remaining ranges and disturbances, with all of a box."""
        task = self.tasks[claim]
        if not all(key in box or span.lo <= run.values[key] <= span.hi for key, span in task.ranges.items()):
            raise InputError("The run leaves the ranges of the problem.")
        if (assumption := task.full.ensemble.assumption) and not assumption.admits(run.values):
            raise InputError("The run is not proved to satisfy 'assume'.")
        cell = {
            key: box[key] if key in box else Range(run.values[key], run.values[key]) for key in task.ranges
        }
        if not task.claim.ensemble.system.disturbances:
            return task, cell
        if (signals := (claim, *run.disturbances.items())) not in self._driven:
            self._driven[signals] = Task(replace(task.full, ensemble=task.full.ensemble.driven(run)))
        return self._driven[signals], cell

    def open_parts(self, box: Node[Holds | Fails]) -> Iterator[tuple[int, Node]]:
        """The cells of each claim's remaining ranges that are not proved on the box."""
        proved = {x.part for x in box.inherited() if isinstance(x, Holds) and x.found.least[0] > 0}
        for claim, root in enumerate(self.remaining):
            runs, stack = self.tasks[claim].claim.ensemble, [root]
            while stack:
                part = stack.pop()
                if part in proved and not runs.may_be_empty:
                    continue
                if part.parts:
                    stack += part.parts
                elif not runs.excludes(self.cell(claim, self.root.cell, part)):
                    yield claim, part

    def verdict(self, box: Node[Holds | Fails]) -> Verdict:
        holds = next(self.open_parts(box), None) is None
        fails = any(isinstance(x, Fails) and x.found.least[1] < 0 for x in box.inherited())
        if holds and fails:
            raise ArithmeticError("A box is both proved and refuted. Please report this.")
        return Verdict.PROVED if holds else Verdict.REFUTED if fails else Verdict.UNKNOWN

    def region(self, drawn: Mapping[str, Distribution]) -> Region:
        self._require_own_cells()
        return Region(drawn, [(leaf.cell, self.verdict(leaf)) for leaf in self.root.leaves()])

    def infeasibility(self) -> Outcome:
        """INFEASIBLE if every box is refuted, with an upper bound on the best margin of any parameters."""
        self._require_own_cells()
        worst: dict[str, float] = {}
        for leaf in self.root.leaves():
            runs = [x for x in leaf.inherited() if isinstance(x, Fails)]
            labelled = [(hi, x.claim, key) for x in runs for key, (_, hi) in x.found.bounds.items()]
            upper, claim, key = min(labelled, default=(math.inf, 0, ""))
            label = self.tasks[claim].claim.label(key)
            worst[label] = max(upper, worst.get(label, upper))
        upper, names = max(worst.values()), [f"'{label}'" for label in sorted(worst)]
        bounds = -math.inf, reported(upper)
        if not upper < 0:
            return Outcome(Verdict.UNKNOWN, bounds, {}, "Some parameters were not ruled out.")
        what = names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]} together"
        requirements = dict.fromkeys(worst, bounds) if len(worst) == 1 else {}
        return Outcome(Verdict.INFEASIBLE, bounds, requirements, f"No parameters in the ranges meet {what}.")

    def _require_own_cells(self) -> None:
        """The search is trusted no more than a plan: each bound must be of its own cell."""
        for root in self.root, *self.remaining:
            if any(node.cell != twin.cell for node, twin in plan.covered(root, root.cell)):
                raise ArithmeticError(plan.MISPLACED)
        for box in self.root.nodes():
            for x in box.evidence:
                if isinstance(x, Holds):
                    cell = self.cell(x.claim, box.cell, x.part)
                else:
                    _, cell = self.failing(x.claim, box.cell, x.run)
                if x.found.cell != cell:
                    raise ArithmeticError(plan.MISPLACED)

    def plain(self) -> dict[str, Any]:
        numbers = {part: i for root in self.remaining for i, part in enumerate(root.nodes())}

        def entry(x: Holds | Fails) -> dict[str, Any]:
            where = {"cell": numbers[x.part]} if isinstance(x, Holds) else plan.plain_run(x.run)
            return {"claim": x.claim} | where | plan.plain_leaf(x.found)

        def describe(box: Node) -> dict[str, Any]:
            return {"evidence": list(map(entry, box.evidence))} if box.evidence else {}

        return {
            "whole": [[key, *map(plan.plain_number, span)] for key, span in self.root.cell.items()],
            "remaining": [plan.plain_tree(root, lambda part: {}) for root in self.remaining],
            "boxes": plan.plain_tree(self.root, describe),
        }


@dataclass(frozen=True)
class Region:
    """Boxes that overlap in faces only, each with its verdict."""

    drawn: Mapping[str, Distribution]
    boxes: Sequence[tuple[Cell, Verdict]]

    @cached_property
    def share(self) -> tuple[Fraction, Fraction]:
        """Around the probability that a draw holds."""
        proved, refuted = (
            sum((probability(self.drawn, box) for box, found in self.boxes if found == verdict), Fraction(0))
            for verdict in (Verdict.PROVED, Verdict.REFUTED)
        )
        return proved, 1 - refuted

    def is_proved(self, box: Cell) -> bool:
        """Proved boxes are closed, so they cover a solid box whose inside meets no other."""

        def overlaps(other: Cell) -> bool:
            return all(other[key].lo < span.hi and span.lo < other[key].hi for key, span in box.items())

        def is_within(key: str) -> bool:
            spans = [other[key] for other, _ in self.boxes]
            return min(s.lo for s in spans) <= box[key].lo < box[key].hi <= max(s.hi for s in spans)

        solid = bool(self.boxes) and box.keys() == self.drawn.keys() and all(map(is_within, box))
        return solid and not any(overlaps(other) for other, found in self.boxes if found != Verdict.PROVED)


def whole_of(drawn: Mapping[str, Distribution], data: Mapping[str, Any]) -> Cell:
    """The root of a plan's boxes of drawn values."""
    with plan.reading():
        whole = {key: Range(plan.number_of(lo), plan.number_of(hi)) for key, lo, hi in data["whole"]}
        if whole.keys() != drawn.keys() or not all(lo < hi for lo, hi in whole.values()):
            raise InputError("The plan's boxes are not of the values that the problem draws.")
        if any(isinstance(each, Uniform) and whole[key] != each.span for key, each in drawn.items()):
            raise InputError("The plan's boxes do not have the ranges of the parameters.")
    return whole


def repeat(
    claims: Sequence[Claim],
    whole: Cell,
    data: Mapping[str, Any],
    spread: plan.Spread,
    deadline: Deadline | None,
) -> Paving:
    """The paving of `whole` by a plan, with every bound computed again."""
    paving = Paving.of(claims, whole)
    places: list[tuple[Node, Any, int, Any]] = []
    jobs: list[tuple[Task, Cell, Attempt, Array | None, Deadline | None]] = []
    with plan.reading():
        if "remaining" not in data:  # in format 1, each leaf is a failing run
            leaves = [each if "cut" in each else {"evidence": [each]} for each in data["boxes"]]
            data = {"boxes": leaves, "remaining": [[{}]] * len(paving.tasks)}
        trees = [
            plan.tree_of(*pair)
            for pair in zip((r.cell for r in paving.remaining), data["remaining"], strict=True)
        ]
        parts = {(i, j): part for i, tree in enumerate(trees) for j, (part, _) in enumerate(tree)}
        boxes, tasks = plan.tree_of(whole, data["boxes"]), dict(enumerate(paving.tasks))
        paving.root, paving.remaining = boxes[0][0], [tree[0][0] for tree in trees]
        for box, entry in ((box, entry) for box, each in boxes for entry in each.get("evidence", ())):
            task = tasks[claim := entry["claim"]]
            if "cell" in entry:
                places.append((box, Holds, claim, part := parts[claim, entry["cell"]]))
                where = task, paving.cell(claim, box.cell, part)
            else:
                places.append((box, Fails, claim, run := plan.run_of(task, entry)))
                where = paving.failing(claim, box.cell, run)
            jobs.append((*where, *plan.leaf_of(task, entry), deadline))
    for (box, kind, claim, what), found in zip(places, spread(plan.evidence, jobs), strict=True):
        box.evidence.append(kind(claim, what, found))
    return paving


def repeat_infeasible(
    claims: Sequence[Claim],
    whole: Cell,
    data: Mapping[str, Any],
    spread: plan.Spread,
    deadline: Deadline | None,
) -> Outcome:
    return repeat(claims, whole, data, spread, deadline).infeasibility()
