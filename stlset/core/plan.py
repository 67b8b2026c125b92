"""Plans: the cells, settings and runs of a proof as plain data, and the repetition of a proof from one.

A plan holds no bounds. Whatever it says, repeating it can only prove what is true.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from operator import index
from typing import Any

from reach.arithmetic.interval import Array
from reach.core.cells import Cell, Node
from reach.deadline import Deadline
from reach.errors import InputError
from reach.integration.invariant import MAX_BOXES, Axis, Candidate
from reach.integration.settings import Settings
from reach.model.ensemble import Run
from reach.model.system import Steps
from stlset.claim import Claim
from stlset.core.listed_steps import packed, unpacked
from stlset.core.proof import Case, Evidence, Witness, best_evidence, conclude
from stlset.core.task import Attempt, Task
from stlset.outcome import Outcome

Spread = Callable[[Callable[..., Evidence], Iterable[tuple]], list[Evidence]]

# Each is far beyond what search asks for.
MAX_CUTS = 2_000  # on the way to one cell
MAX_WORK = 10_000  # of one attempt
MAX_PRODUCT = 500_000  # terms in a product of two polynomials
MAX_PRODUCTS = 12_000_000  # the same, times the states
MISPLACED = "The search gave a cell the bounds of another. Please report this."


@contextmanager
def reading() -> Iterator[None]:
    """A plan may come from a file. Only read in here, or our own faults would pass for the file's."""
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"The plan lacks the entry {error}.") from None
    except (TypeError, ValueError, AttributeError, ArithmeticError):
        raise InputError("The plan has an entry of the wrong form.") from None


def plain_number(value: Fraction) -> list[int]:
    return [value.numerator, value.denominator]


def plain_run(run: Run) -> dict[str, Any]:
    signals = {
        key: [
            [plain_number(t), plain_number(v.value)] for t, v in zip(steps.times, steps.values, strict=True)
        ]
        for key, steps in run.disturbances.items()
    }
    return {
        "values": {key: plain_number(value) for key, value in run.values.items()},
        "disturbances": signals,
    }


def number_of(pair: Sequence[int]) -> Fraction:
    numerator, denominator = pair
    if abs(numerator) > abs(denominator) * 10**308:
        raise InputError("The plan has a number beyond 1e308.")
    return Fraction(numerator, denominator)


def run_of(task: Task, data: Mapping[str, Any]) -> Run:
    """Only the claim's own names are read, so that a counterexample shows nothing that was not proved."""
    ensemble, signals = task.full.ensemble, {}
    for key in ensemble.system.disturbances:
        rows = data["disturbances"][key]
        signals[key] = Steps([number_of(time) for time, _ in rows], [number_of(value) for _, value in rows])
    return Run({key: number_of(data["values"][key]) for key in ensemble.ranges}, signals)


def _attempt(task: Task, data: dict[str, Any]) -> Attempt:
    attempt = Attempt.from_plain(data)
    degree, work = attempt.settings.degree, attempt.settings.max_work
    numbers = work, attempt.precision, 0 if attempt.enough is None else attempt.enough
    if not (all(map(math.isfinite, numbers)) and attempt.precision >= 0 and type(attempt.pieces) is int):
        raise InputError(f"These are not valid settings: {attempt}.")
    if not 0 < work <= MAX_WORK:
        raise InputError(f"An attempt's work must be above 0 and at most {MAX_WORK:,}, not {work:g}.")
    terms = math.comb(len(task.ranges) + degree, degree) * 2**degree
    too_large = terms > MAX_PRODUCT or terms * len(task.model.states) > MAX_PRODUCTS
    if too_large and attempt.settings.method != "adjoint":
        raise InputError(f"Polynomials of degree {degree} in {len(task.ranges)} ranges are too large.")
    return attempt


def _plain_invariant(found: Candidate) -> dict[str, Any]:
    axes = [[key, plain_number(x.lo), plain_number(x.hi), x.parts, x.whole] for key, x in found.axes.items()]
    times = {"start": plain_number(found.start), "period": plain_number(found.period)}
    return times | {"axes": axes, "boxes": sorted(map(list, found.boxes)), "degree": found.settings.degree}


def _invariant(data: Mapping[str, Any]) -> Candidate:
    axes = {
        str(key): Axis(number_of(lo), number_of(hi), index(parts), bool(whole))
        for key, lo, hi, parts, whole in data["axes"]
    }
    boxes = frozenset(tuple(map(index, box)) for box in data["boxes"])
    if len(boxes) > MAX_BOXES or any(len(box) != len(axes) for box in boxes) or data["degree"] > 3:
        raise InputError("The plan's invariant set is too large, or its boxes do not fit its axes.")
    return Candidate(
        number_of(data["start"]), number_of(data["period"]), axes, boxes, Settings(degree=data["degree"])
    )


def leaf_of(task: Task, data: Mapping[str, Any]) -> tuple[Attempt, Array | None]:
    return _attempt(task, data["attempt"]), unpacked(data.get("steps"))


def plain_tree(root: Node, describe: Callable[[Node], dict[str, Any]]) -> list[dict[str, Any]]:
    """The cells in depth-first order: one with a `cut` is followed by its lower part, then its upper part."""
    return [
        describe(n) | ({"cut": [n.cut[0], plain_number(n.cut[1])]} if n.cut else {}) for n in root.nodes()
    ]


def plain_attempt(found: Evidence) -> dict[str, Any]:
    """With its steps listed, an attempt needs no budget."""
    plain = found.attempt.plain()
    for key in ("max_work", "max_steps") if found.strides is not None else ():
        del plain["settings"][key]
    return plain


def plain_leaf(found: Evidence) -> dict[str, Any]:
    return {"attempt": plain_attempt(found), "steps": packed(found.strides)}


def covered(root: Node, whole: Cell) -> list[tuple[Node, Node]]:
    """Each node of a search, with the node that `check` makes from its cuts alone."""
    again = tree_of(whole, plain_tree(root, lambda node: {}))
    return [(node, twin) for node, (twin, _) in zip(root.nodes(), again, strict=True)]


def conclude_search(cases: Sequence[Case]) -> Outcome:
    """The outcome of a search, which is trusted no more than a plan: each bound must be of its own cell."""
    rebuilt = []
    for case in cases:
        pairs = covered(case.root, case.task.ranges)
        for node, twin in pairs:
            twin.evidence += node.evidence
        misplaced = [found for _, twin in pairs for found in twin.evidence if found.cell != twin.cell]
        misplaced += [w.evidence for w in case.witnesses if w.evidence.cell != case.task.cell_of(w.run)]
        if misplaced:
            raise ArithmeticError(MISPLACED)
        rebuilt.append(Case(case.task, pairs[0][1], case.witnesses))
    return replace(conclude(rebuilt), plan=_of_cases(rebuilt))


def tree_of(whole: Cell, cells: Sequence[Mapping[str, Any]]) -> list[tuple[Node, Mapping[str, Any]]]:
    """Cells are made by cutting `whole`, never read, so those without parts cover it."""
    stack: list[tuple[Node, int]] = [(Node(whole), 0)]
    found = []
    for data in cells:
        if not stack:
            raise InputError("The plan has more cells than its cuts make.")
        node, depth = stack.pop()
        found.append((node, data))
        if depth > MAX_CUTS:
            raise InputError(f"A cell of the plan lies below more than {MAX_CUTS:,} cuts.")
        if "cut" in data:
            key, at = data["cut"]
            stack += [(part, depth + 1) for part in reversed(node.split(key, number_of(at)))]
    if stack:
        raise InputError("The plan's cells do not cover the whole set.")
    return found


def _of_cases(cases: Sequence[Case]) -> dict[str, Any]:
    """Only the attempts and runs that set a bound."""

    def plain(case: Case) -> dict[str, Any]:
        keys = case.task.formulas
        needed = {best_evidence(leaf, key) for leaf in case.leaves() for key in keys}
        needed |= {min(case.root.evidence, key=lambda e: e.bounds[key][1], default=None) for key in keys}
        worst = {id(case.worst_witness(key)) for key in keys}

        def describe(node: Node) -> dict[str, Any]:
            kept = [found for found in node.evidence if found in needed]
            steps = {"steps": [packed(found.strides) for found in kept]} if kept else {}
            return {"attempts": list(map(plain_attempt, kept))} | steps

        runs = [plain_run(w.run) | plain_leaf(w.evidence) for w in case.witnesses if id(w) in worst]
        invariant = case.task.claim.invariant
        tail = {"invariant": _plain_invariant(invariant)} if invariant else {}
        return {"cells": plain_tree(case.root, describe), "runs": runs} | tail

    return {"claims": [plain(case) for case in cases]}


def evidence(
    task: Task, cell: Cell, attempt: Attempt, strides: Array | None, deadline: Deadline | None
) -> Evidence:
    signals = task.signals(cell, attempt, deadline, strides)
    return Evidence(cell, attempt, {key: signals.bounds(key) for key in task.formulas}, None)


def repeat(
    claims: Sequence[Claim], plan: Mapping[str, Any], spread: Spread, deadline: Deadline | None
) -> Outcome:
    """The outcome of a plan for claims whose parameters have values. `spread` maps a function over jobs."""
    claims = [claim for claim in claims if claim.requirements]
    with reading():
        if len(claims) != len(plan["claims"]):
            raise InputError("The plan does not have one part for each scenario.")
        invariants = [
            _invariant(part["invariant"]) if "invariant" in part else None for part in plan["claims"]
        ]
    tasks = [Task(replace(claim, invariant=each)) for claim, each in zip(claims, invariants, strict=True)]
    cases, cells, runs = [], [], []
    with reading():
        for task, part in zip(tasks, plan["claims"], strict=True):
            tree = tree_of(task.ranges, part["cells"])
            cases.append(case := Case(task, tree[0][0]))
            for node, data in tree:
                listed = [*data.get("steps", ()), *[None] * len(data["attempts"])]
                cells += [
                    (task, node, _attempt(task, a), unpacked(s))
                    for a, s in zip(data["attempts"], listed, strict=False)
                ]
            runs += [(case, run_of(task, data), *leaf_of(task, data)) for data in part["runs"]]
    jobs = [(task, node.cell, *how, deadline) for task, node, *how in cells]
    jobs += [(*case.task.alone(run), *how, deadline) for case, run, *how in runs]
    results = iter(spread(evidence, jobs))
    for _, node, *_ in cells:
        node.evidence.append(next(results))
    for case, run, *_ in runs:
        case.witnesses.append(Witness(run, next(results)))
    return conclude(cases)
