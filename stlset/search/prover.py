"""Branch and bound: always work on the cell with the lowest bound, and try its worst run.

Nothing here is trusted. It only decides what to ask of `stlset.core`.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from reach.core.integrate import TOO_MANY_STEPS
from reach.core.methods import Settings
from reach.deadline import Deadline
from reach.ensemble import Run
from reach.search import strategy
from reach.search.pool import spread
from stlset.claim import Claim
from stlset.core import plan
from stlset.core.proof import Case, Node, Witness, conclude
from stlset.core.task import Attempt, Task
from stlset.outcome import Outcome, Verdict
from stlset.search import explain
from stlset.search.reading import Reading, read
from stlset.search.witnesses import enclose_run, guess

BUDGET = 60.0  # work, in units of roughly a second of one core
_TIGHTENING = 3.0  # more work once the verdict is settled, at the default gap
_FINEST = 3
_LARGEST_BATCH = 16


def prove(
    claims: Sequence[Claim],
    *,
    gap: float = 0.1,
    effort: float = 1.0,
    seed: int = 0,
    hints: Iterable[tuple[str | None, Run]] = (),
    deadline: Deadline | None = None,
    progress: Callable[[str], None] | None = None,
) -> Outcome:
    """Prove or refute claims whose parameters have values, then tighten until upper - lower <= gap |upper|.

    `effort` scales the budget. `hints` are runs, by scenario, that may be the worst.
    """
    return _Search(claims, gap, effort, seed, deadline or Deadline(), progress).run(list(hints))


@dataclass(eq=False)
class _Piece:
    """A leaf, with the settings that its parts inherit. `box` is None once boxes have fallen behind."""

    case: Case
    node: Node
    box: Settings | None
    taylor: Settings | None = None
    level: int = 0
    depth: int = 0
    refined: bool = False

    def __post_init__(self) -> None:
        self.score()

    def score(self) -> None:
        self.lower, self.requirement = min((self.node.lower(key), key) for key in self.case.task.formulas)

    def own(self, method: str | None = None) -> Reading | None:
        """Its best reading by a method, or by any."""
        found = [
            e
            for e in self.node.evidence
            if isinstance(e, Reading) and method in (None, e.attempt.settings.method)
        ]
        return max(
            found, key=lambda e: (e.bounds[self.requirement][0], e.attempt.settings.method), default=None
        )


class _Search:
    def __init__(
        self,
        claims: Sequence[Claim],
        gap: float,
        effort: float,
        seed: int,
        deadline: Deadline,
        progress: Callable[[str], None] | None,
    ) -> None:
        self.gap, self.effort, self.seed, self.deadline, self.progress = gap, effort, seed, deadline, progress
        self.precision = min(gap, 0.1) / 10
        self.cases = [Case(task, Node(task.ranges)) for task in (Task(c) for c in claims if c.requirements)]
        self.heap: list[tuple[float, float, int, _Piece]] = []
        self.exhausted: list[_Piece] = []
        self.order = itertools.count()
        self.upper, self.work, self.limit = math.inf, 0.0, BUDGET * effort
        self.tried: set[tuple] = set()
        self.falsified: set[Case] = set()
        self.taylor: dict[Case, Settings] = {}
        self.degree_work: dict[Case, float] = dict.fromkeys(self.cases, 0.0)
        self.obstacle: tuple[Run, Reading] | None = None
        self.settled = False

    def run(self, hints: list[tuple[str | None, Run]]) -> Outcome:
        roots = [
            _Piece(c, c.root, strategy.BOX if strategy.suits_box(c.task.model) else None) for c in self.cases
        ]
        self._attempt([(piece, piece.box) for piece in roots if piece.box])
        self._start_taylor([piece for piece in roots if not piece.lower > 0])
        for piece in roots:
            hinted = [run for scenario, run in hints if scenario == piece.case.task.claim.scenario]
            self._witness(
                piece, hinted[:3] + self._guesses(piece, piece.case.task.formulas)[: 1 if hinted else 4]
            )
            self._push(piece)
        while not self._finished():
            self._round()
        return self._outcome()

    @property
    def lower(self) -> float:
        return min([piece.lower for piece in self.exhausted] + [entry[0] for entry in self.heap[:1]])

    @property
    def target(self) -> float:
        """Cells above this need no more work."""
        goal = self.upper - self.gap * abs(self.upper) if math.isfinite(self.upper * self.gap) else -math.inf
        return goal if self.upper < 0 else max(goal, 0.0)

    def _finished(self) -> bool:
        lower, upper = self.lower, self.upper
        if not self.settled and (lower > 0 or upper < 0 or self.obstacle):
            self.settled = lower > 0 or upper < 0
            allowance = _TIGHTENING * self.effort * math.sqrt(0.1 / min(max(self.gap, 1e-4), 0.1))
            self.limit = min(math.inf if self.settled else self.limit, self.work + allowance)
        if self.progress:
            cells = len(self.heap) + len(self.exhausted)
            self.progress(
                f"Proving: robustness in [{lower:.4g}, {upper:.4g}], {cells} cell{'s' * (cells > 1)}"
            )
        endless = upper < 0 and self.obstacle is not None and bool(self.obstacle[1].failure)
        closed = not self.heap or self.heap[0][0] > self.target or (self.settled and lower >= self.target)
        return closed or endless or self.work >= self.limit or self.deadline.passed

    def _round(self) -> None:
        goal = self.target if self.settled else 0.0
        count = min(_LARGEST_BATCH, 1 + sum(entry[0] <= goal for entry in self.heap) // 4)
        batch = [heapq.heappop(self.heap)[-1] for _ in range(count)]
        first = batch[0]
        runs = self._guesses(first, [first.requirement])
        if self._wants_falsifier(first):
            runs = self._falsify(first.case) + runs
        upper = self.upper
        if first.depth % 2 == 0 or math.isfinite(first.lower):
            self._witness(first, runs)
        if self.upper < upper and (first.lower >= self.target or self.upper < 0 <= upper):
            for piece in batch:
                self._push(piece)
            return
        parts = [part for piece in batch for part in self._improve(piece)]
        self._attempt([(part, part.box) for part in parts if part.box])
        self._attempt([(part, part.taylor) for part in parts if part.taylor and part.lower <= self.target])
        for part in parts:
            self._push(part)

    def _improve(self, piece: _Piece) -> list[_Piece]:
        """Work on the piece itself and queue it again, or return its parts."""
        case, best = piece.case, piece.own()
        cut = self._cut(piece)
        if piece.taylor is None and not (piece.lower > 0 and not piece.refined and piece.level < _FINEST):
            self._start_taylor([piece])
        elif best and piece.level < _FINEST and (cut is None or self._worth_refining(piece, best)):
            self._refine(piece, best, keep=cut is None)
        elif cut:
            self._raise_degree(case)
            box, taylor = piece.own("box"), piece.own("taylor")
            key = piece.requirement
            ahead = box and (not taylor or box.bounds[key][0] >= taylor.bounds[key][0])
            settings = piece.taylor and replace(piece.taylor, degree=self.taylor[case].degree)
            if taylor and box and not box.failure and TOO_MANY_STEPS in (taylor.failure or ""):
                settings = replace(settings, max_work=1e-3)  # type: ignore[type-var]
            inherited = piece.box if ahead else None, settings, piece.level, piece.depth + 1
            return [_Piece(case, node, *inherited) for node in piece.node.split(*cut)]
        else:
            self.exhausted.append(piece)
            return []
        self._push(piece)
        return []

    def _worth_refining(self, piece: _Piece, best: Reading) -> bool:
        coarse = best.attempt.settings.method == "box" or piece.case.task.model.flow.tape.rough.size > 0
        due = piece.depth % (4 if coarse else 8) == (0 if coarse else 7)
        return due and not piece.refined and math.isfinite(piece.lower)

    def _refine(self, piece: _Piece, best: Reading, keep: bool) -> None:
        """Try shorter steps, and keep them if they pay."""
        method, before = best.attempt.settings.method, piece.lower
        settings = strategy.finer(getattr(piece, method) or best.attempt.settings)
        piece.level += 1
        self._attempt([(piece, settings)])
        if keep or piece.lower - before > 0.2 * (self.target - before):
            setattr(piece, method, settings)
        else:
            piece.level, piece.refined = piece.level - 1, True

    def _cut(self, piece: _Piece) -> tuple | None:
        """Cut where the curvature lies if that is what the bound lacks, and else along the requirement's slope."""
        task, taylor = piece.case.task, piece.own("taylor")
        influence = np.zeros(len(task.ranges))
        if taylor:
            limit = taylor.limits[piece.requirement]
            linear, curved, slopes = (
                x / (x.max(initial=0) + 1e-300) for x in (*taylor.influence, abs(limit.gradient))
            )
            flat = limit.curvature < 0.3 * (self.target - taylor.bounds[piece.requirement][0]) < math.inf
            influence = slopes if flat and slopes.any() else curved + 0.1 * linear + 0.3 * slopes
        return strategy.cut(task.ranges, piece.node.cell, influence)

    def _start_taylor(self, pieces: list[_Piece]) -> None:
        for piece in pieces:
            if piece.case not in self.taylor:
                self.taylor[piece.case] = strategy.first_taylor(piece.case.task.model)
            piece.taylor = self.taylor[piece.case]
        self._attempt([(piece, self.taylor[piece.case]) for piece in pieces])

    def _raise_degree(self, case: Case) -> None:
        """Compile a higher degree once the present one has used up as much work as that costs."""
        if case in self.taylor and self.degree_work[case] > 2 * strategy.COMPILING:
            self.degree_work[case] = 0.0
            self.taylor[case] = (
                strategy.higher_degree(case.task.model, self.taylor[case]) or self.taylor[case]
            )

    def _attempt(self, jobs: list[tuple[_Piece, Settings]]) -> None:
        def attempt(piece: _Piece, settings: Settings) -> Attempt:
            enough = self.target if piece.depth and math.isfinite(self.target) else None
            settings = replace(settings, max_work=min(settings.max_work, max(0.5, self.limit - self.work)))
            return Attempt(
                settings, self.precision, enough, pieces=16**piece.level if piece.level < 3 else 1024
            )

        calls = [(p.case.task, p.node.cell, attempt(p, settings), self.deadline) for p, settings in jobs]
        for (piece, settings), reading in zip(jobs, spread(read, calls), strict=True):
            piece.node.evidence.append(reading)
            piece.score()
            self.work += reading.work
            self.degree_work[piece.case] += reading.work * (settings.method == "taylor")

    def _guesses(self, piece: _Piece, requirements: Iterable[str]) -> list[Run]:
        reading = piece.own("taylor") or piece.own()
        if reading is None:
            return []
        keys = sorted(requirements, key=lambda key: reading.bounds[key][0])
        return [guess(piece.case.task, piece.node.cell, reading.limits[key].gradient) for key in keys]

    def _wants_falsifier(self, piece: _Piece) -> bool:
        """Sampling takes compiling, so it waits until the enclosures' own hints are absent or have failed."""
        task = piece.case.task
        blind = task.claim.ensemble.system.disturbances or (task.ranges and piece.taylor is None)
        stuck = task.ranges and not self.settled and self.work > 3 * strategy.COMPILING
        return piece.case not in self.falsified and bool(blind or stuck)

    def _falsify(self, case: Case) -> list[Run]:
        from stlset.search.falsify import falsify

        self.falsified.add(case)
        return [run for _, _, run in falsify(case.task.full, self.seed, self.deadline)[:2]]

    def _witness(self, piece: _Piece, runs: list[Run]) -> None:
        case, best = piece.case, piece.own("taylor") or piece.own()
        box = piece.own("box")
        if box and best and TOO_MANY_STEPS in (best.failure or ""):
            best = box
        settings = best.attempt.settings if best else strategy.BOX
        new = []
        for run in runs:
            key = (case, *run.values.items(), *run.disturbances.items())
            if key not in self.tried:
                self.tried.add(key)
                new.append(run)
        jobs = [(case.task, run, settings, self.precision, self.deadline) for run in new]
        for run, reading in zip(new, spread(enclose_run, jobs), strict=True):
            case.witnesses.append(Witness(run, reading))
            self.work += reading.work
            lo, hi = (min(bounds[side] for bounds in reading.bounds.values()) for side in (0, 1))
            self.upper = min(self.upper, hi)
            if not lo > 0 and (reading.failure or not hi < 0):
                self.obstacle = self.obstacle or (run, reading)

    def _push(self, piece: _Piece) -> None:
        reading = piece.own("taylor")
        heapq.heappush(self.heap, (piece.lower, reading.reached if reading else 0.0, next(self.order), piece))

    def _outcome(self) -> Outcome:
        outcome = conclude(self.cases)
        return replace(
            outcome,
            reason=self._reason() if outcome.verdict is Verdict.UNKNOWN else None,
            warnings=explain.hollow(self.cases),
            explanations=explain.explanations(self.cases),
            plan=plan.of_cases(self.cases),
            work=self.work,
        )

    def _reason(self) -> str:
        piece = min([*self.exhausted, *(entry[-1] for entry in self.heap[:1])], key=lambda piece: piece.lower)
        label, reading = piece.case.task.claim.label(piece.requirement), piece.own()
        if self.deadline.passed:
            return f"{self.deadline.cause} before '{label}' was decided. Allow more time."
        if self.obstacle:
            run, reading = self.obstacle
            values = ", ".join(f"{key} = {float(value):g}" for key, value in list(run.values.items())[:8])
            which = f"the run with {values}" if values else "the run"
            if reading.failure:
                return f"Even {which} alone cannot be enclosed: {reading.failure}. Check the model and its ranges there."
            return f"The margin of {which} is too close to 0 to call. Leave some slack in the requirement."
        if reading and reading.failure:
            return f"'{label}' is undecided: {reading.failure}. Narrow the ranges, or shorten the horizon."
        where = (
            f" at '{(limit := reading.limits[piece.requirement]).predicate}', t = {limit.time:.6g}"
            if reading
            else ""
        )
        return (
            f"'{label}' is undecided{where}: the bounds stayed too wide and no run was found to break it. "
            "Narrow the ranges, leave more slack in the requirement, or raise the effort."
        )
