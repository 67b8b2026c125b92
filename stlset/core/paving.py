"""From boxes of drawn values with proved bounds to bounds on the share of draws that hold.

A draw holds if every run does, over the ranges and disturbances that remain. So a box is proved if, for each
claim, cells that cover those ranges are proved on it or on a box around it. It is refuted if one run of those
ranges fails throughout it. Boxes and cells are made by cutting alone, so boxes overlap in faces only, which
have no probability, and what lies outside the root counts as undecided.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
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
from stlset.core.proof import Evidence
from stlset.core.task import Attempt, Task
from stlset.outcome import Verdict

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


def is_positive(found: Evidence) -> bool:
    return all(lo > 0 for lo, _ in found.bounds.values())


def is_negative(found: Evidence) -> bool:
    return any(hi < 0 for _, hi in found.bounds.values())


def probability(drawn: Mapping[str, Distribution], box: Cell) -> Fraction:
    """A lower bound."""
    exact = math.prod((drawn[key].probability(span) for key, span in box.items()), start=Fraction(1))
    return Fraction(math.floor(exact * _UNIT), _UNIT)


@dataclass(eq=False)
class Paving:
    """`root` is the tree of boxes, and `remaining` has each task's tree of cells of its other ranges."""

    drawn: Mapping[str, Distribution]
    tasks: list[Task]
    root: Node[Holds | Fails]
    remaining: list[Node]

    @classmethod
    def of(cls, claims: Sequence[Claim], drawn: Mapping[str, Distribution], whole: Cell) -> Paving:
        tasks = plan.parameter_tasks(claims, whole)
        others = [{key: span for key, span in task.ranges.items() if key not in whole} for task in tasks]
        return cls(drawn, tasks, Node(whole), [Node(cell) for cell in others])

    def cell(self, claim: int, box: Cell, part: Node) -> Cell:
        return {key: box[key] if key in box else part.cell[key] for key in self.tasks[claim].ranges}

    def open_parts(self, box: Node[Holds | Fails]) -> Iterator[tuple[int, Node]]:
        """The cells of each claim's remaining ranges that are not proved on the box."""
        proved = {x.part for x in box.inherited() if isinstance(x, Holds) and is_positive(x.found)}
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
        fails = any(isinstance(x, Fails) and is_negative(x.found) for x in box.inherited())
        if holds and fails:
            raise ArithmeticError("A box is both proved and refuted. Please report this.")
        return Verdict.PROVED if holds else Verdict.REFUTED if fails else Verdict.UNKNOWN

    def concluded(self) -> Region:
        """The search is trusted no more than a plan: each bound must be of its own cell."""
        for root in self.root, *self.remaining:
            if any(node.cell != twin.cell for node, twin in plan.covered(root, root.cell)):
                raise ArithmeticError(plan.MISPLACED)
        for box in self.root.nodes():
            for x in box.evidence:
                if isinstance(x, Holds):
                    cell = self.cell(x.claim, box.cell, x.part)
                else:
                    cell = plan.failing_cell(self.tasks[x.claim], box.cell, x.run)
                if x.found.cell != cell:
                    raise ArithmeticError(plan.MISPLACED)
        return Region(self.drawn, [(leaf.cell, self.verdict(leaf)) for leaf in self.root.leaves()])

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


def repeat(
    claims: Sequence[Claim],
    drawn: Mapping[str, Distribution],
    data: Mapping[str, Any],
    spread: plan.Spread,
    deadline: Deadline | None,
) -> Paving:
    """The paving of a plan, with every bound computed again."""
    with plan.reading():
        whole = {key: Range(plan.number_of(lo), plan.number_of(hi)) for key, lo, hi in data["whole"]}
        if whole.keys() != drawn.keys() or not all(lo < hi for lo, hi in whole.values()):
            raise InputError("The plan's boxes are not of the values that the problem draws.")
        if any(isinstance(each, Uniform) and whole[key] != each.span for key, each in drawn.items()):
            raise InputError("The plan's boxes do not have the ranges of the parameters.")
    paving = Paving.of(claims, drawn, whole)
    places: list[tuple[Node, Any, int, Any]] = []
    jobs: list[tuple[Task, Cell, Attempt, Array | None, Deadline | None]] = []
    driven: dict[tuple, Task] = {}
    with plan.reading():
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
                part = parts[claim, entry["cell"]]
                places.append((box, Holds, claim, part))
                jobs.append((task, paving.cell(claim, box.cell, part), *plan.leaf_of(task, entry), deadline))
                continue
            places.append((box, Fails, claim, run := plan.run_of(task, entry)))
            if (key := (claim, *run.disturbances.items())) not in driven:
                driven[key] = plan.under_signals(task, run)
            cell = plan.failing_cell(task, box.cell, run)
            jobs.append((driven[key], cell, *plan.leaf_of(task, entry), deadline))
    for (box, kind, claim, where), found in zip(places, spread(plan.evidence, jobs), strict=True):
        box.evidence.append(kind(claim, where, found))
    return paving
