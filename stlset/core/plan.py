"""Plans: the cells, settings and runs of a proof as plain data, and the repetition of a proof from one.

A plan holds no bounds. Whatever it says, repeating it can only prove what is true.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

from reach.core.methods import Cell
from reach.deadline import Deadline
from reach.ensemble import Run
from reach.errors import InputError
from reach.system import Range, Steps
from stlset.claim import Claim
from stlset.core.leaves import reported
from stlset.core.proof import Case, Evidence, Node, Witness, conclude
from stlset.core.task import Attempt, Task
from stlset.outcome import Outcome, Verdict

Spread = Callable[[Callable[..., Evidence], Iterable[tuple]], list[Evidence]]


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


def _run(data: Mapping[str, Any]) -> Run:
    signals = {
        key: Steps([Fraction(*time) for time, _ in rows], [Fraction(*value) for _, value in rows])
        for key, rows in data["disturbances"].items()
    }
    return Run({key: Fraction(*value) for key, value in data["values"].items()}, signals)


def plain_tree(root: Node, describe: Callable[[Node], dict[str, Any]]) -> list[dict[str, Any]]:
    """The cells in depth-first order: one with a `cut` is followed by its lower part, then its upper part."""
    cells, stack = [], [root]
    while stack:
        node = stack.pop()
        cells.append(describe(node) | ({"cut": [node.cut[0], plain_number(node.cut[1])]} if node.cut else {}))
        stack += reversed(node.parts)
    return cells


def _tree(whole: Cell, cells: Sequence[Mapping[str, Any]]) -> list[tuple[Node, Mapping[str, Any]]]:
    stack, found = [Node(whole)], []
    for data in cells:
        if not stack:
            raise InputError("The plan has more cells than its cuts make.")
        found.append((stack.pop(), data))
        if "cut" in data:
            stack += reversed(found[-1][0].split(data["cut"][0], Fraction(*data["cut"][1])))
    if stack:
        raise InputError("The plan's cells do not cover the whole set.")
    return found


def of_cases(cases: Sequence[Case]) -> dict[str, Any]:
    """Only the attempts and runs that set a bound."""

    def plain(case: Case) -> dict[str, Any]:
        keys = case.task.formulas
        needed = {id(leaf.best(key)) for leaf in case.root.leaves() for key in keys}
        needed |= {id(min(case.root.evidence, key=lambda e: e.bounds[key][1], default=None)) for key in keys}
        worst = {id(case.worst_witness(key)) for key in keys}
        cells = plain_tree(
            case.root, lambda n: {"attempts": [e.attempt.plain() for e in n.evidence if id(e) in needed]}
        )
        runs = [
            plain_run(w.run) | {"attempt": w.evidence.attempt.plain()}
            for w in case.witnesses
            if id(w) in worst
        ]
        return {"cells": cells, "runs": runs}

    return {"claims": [plain(case) for case in cases]}


def evidence(task: Task, cell: Cell, attempt: Attempt, deadline: Deadline | None) -> Evidence:
    signals = task.signals(cell, attempt, deadline)
    return Evidence(attempt, {key: signals.bounds(key) for key in task.formulas})


def repeat(
    claims: Sequence[Claim], plan: Mapping[str, Any], spread: Spread, deadline: Deadline | None
) -> Outcome:
    """The outcome of a plan for claims whose parameters have values. `spread` maps a function over jobs."""
    tasks = [Task(claim) for claim in claims if claim.requirements]
    if len(tasks) != len(plan["claims"]):
        raise InputError("The plan does not have one part for each scenario.")
    cases = []
    for task, part in zip(tasks, plan["claims"], strict=True):
        cells = _tree(task.ranges, part["cells"])
        jobs = [(node, Attempt.from_plain(attempt)) for node, data in cells for attempt in data["attempts"]]
        results = spread(evidence, [(task, node.cell, attempt, deadline) for node, attempt in jobs])
        for (node, _), found in zip(jobs, results, strict=True):
            node.evidence.append(found)
        runs = [(_run(data), Attempt.from_plain(data["attempt"])) for data in part["runs"]]
        results = spread(evidence, [(*task.alone(run), attempt, deadline) for run, attempt in runs])
        cases.append(
            Case(task, cells[0][0], [Witness(run, e) for (run, _), e in zip(runs, results, strict=True)])
        )
    return conclude(cases)


def parameter_tasks(claims: Sequence[Claim], parameters: Mapping[str, Range]) -> list[Task]:
    return [Task(claim.bind(parameters)) for claim in claims if claim.requirements]


def failing_cell(task: Task, box: Cell, run: Run) -> Cell:
    """The cell of one choice of starts and constants, with all the parameters in a box."""
    if not all(key in box or span.lo <= run.values[key] <= span.hi for key, span in task.ranges.items()):
        raise InputError("The run leaves the ranges of the problem.")
    return {key: box[key] if key in box else Range(run.values[key], run.values[key]) for key in task.ranges}


def conclude_infeasible(leaves: Sequence[tuple[Task, Evidence]]) -> Outcome:
    """Each leaf's evidence is of a run, with the parameters anywhere in that leaf's box."""
    worst: dict[str, float] = {}
    for task, found in leaves:
        upper, key = min((hi, key) for key, (_, hi) in found.bounds.items())
        worst[task.claim.label(key)] = max(upper, worst.get(task.claim.label(key), upper))
    upper, names = max(worst.values()), [f"'{label}'" for label in sorted(worst)]
    if not upper < 0:
        return Outcome(
            Verdict.UNKNOWN, (-float("inf"), reported(upper)), {}, "Some parameters were not ruled out."
        )
    what = f"meet {names[0]}" if len(names) == 1 else f"meet {', '.join(names[:-1])} and {names[-1]} together"
    bounds = -float("inf"), reported(upper)
    requirements = dict.fromkeys(worst, bounds) if len(worst) == 1 else {}
    return Outcome(Verdict.INFEASIBLE, bounds, requirements, f"No parameters in the ranges {what}.")


def repeat_infeasible(
    claims: Sequence[Claim],
    parameters: Mapping[str, Range],
    plan: Mapping[str, Any],
    spread: Spread,
    deadline: Deadline | None,
) -> Outcome:
    tasks = parameter_tasks(claims, parameters)
    leaves = [(node, data) for node, data in _tree(parameters, plan["boxes"]) if not node.parts]
    jobs = [
        (
            task := tasks[data["claim"]],
            failing_cell(task, node.cell, _run(data)),
            Attempt.from_plain(data["attempt"]),
            deadline,
        )
        for node, data in leaves
    ]
    return conclude_infeasible(
        [(job[0], found) for job, found in zip(jobs, spread(evidence, jobs), strict=True)]
    )
