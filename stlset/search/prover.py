"""Branch and bound: always work on the cell with the lowest bound, and try its worst run.

Nothing here is trusted. It only decides what to ask of `stlset.core`.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from reach.deadline import Deadline
from reach.errors import InputError
from reach.integration.settings import Settings
from reach.model.ensemble import Run
from reach.search import strategy
from reach.search.pool import spread
from stlset.claim import Claim
from stlset.core import plan
from stlset.core.proof import Case, Node, Witness, conclude
from stlset.core.task import Attempt, Task
from stlset.outcome import Outcome, Verdict
from stlset.search import explain
from stlset.search.piece import Piece
from stlset.search.reading import Reading, read
from stlset.search.witnesses import enclose_run

BUDGET = 60.0  # work, in units of roughly a second of one core
_TIGHTENING = 0.5  # more work once the verdict is settled, at the default gap
_PIECES = (1, 16, 256, 1024)  # into which a set is divided on each slice, as its steps are shortened
_LARGEST_BATCH = 16
_CREDIT = 7  # attempts in a row that boxes, or sets, may fail to improve a bound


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
    if not any(claim.requirements for claim in claims):
        raise InputError("There is no requirement to prove.")
    return _Search(claims, gap, effort, seed, deadline or Deadline(), progress).run(list(hints))


def _spent_on_runs(case: Case) -> float:
    return sum(found.evidence.work for found in case.witnesses if isinstance(found.evidence, Reading))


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
        self.precision = min(max(gap, 1e-6), 0.1) / 10
        self.cases = [Case(task, Node(task.ranges)) for task in (Task(c) for c in claims if c.requirements)]
        self.heap: list[tuple[float, float, int, Piece]] = []
        self.exhausted: list[Piece] = []
        self.order = itertools.count()
        self.upper, self.work, self.limit, self.settled = math.inf, 0.0, BUDGET * effort, False
        self.since, self.allowance = math.inf, 0.0  # from when only so much more work is left
        self.widest = 0.0  # of the gaps since the verdict
        self.tried: set[tuple] = set()
        self.falsified: set[Case] = set()
        self.sets: dict[Case, Settings] = {}
        self.spent_at_degree: dict[Case, float] = dict.fromkeys(self.cases, 0.0)
        self.clocks = {case: strategy.ClockTrials() for case in self.cases}
        self.credit = dict.fromkeys(itertools.product(self.cases, (True, False)), _CREDIT)  # by_box
        self.obstacle: tuple[Run, Reading] | None = None  # a run that cannot be proved even alone

    def run(self, hints: list[tuple[str | None, Run]]) -> Outcome:
        roots = [
            Piece(c, c.root, strategy.BOX if strategy.suits_box(c.task.model) else None) for c in self.cases
        ]
        self._attempt([(piece, piece.box) for piece in roots])
        self._start_sets([piece for piece in roots if not piece.lower > 0])
        for piece in roots:
            hinted = [run for scenario, run in hints if scenario == piece.case.task.claim.scenario]
            if hinted:
                self.falsified.add(piece.case)
            self._witness(piece, hinted[:3] + piece.guesses()[: 1 if hinted else 4])
            self._push(piece)
        while not self._finished():
            self._round()
        outcome = conclude(self.cases)
        worst = min([*self.exhausted, *(entry[-1] for entry in self.heap[:1])], key=lambda piece: piece.lower)
        undecided = outcome.verdict is Verdict.UNKNOWN
        return replace(
            outcome,
            reason=explain.reason(worst, self.obstacle, self.deadline) if undecided else None,
            warnings=explain.vacuous(self.cases),
            explanations=explain.explanations(self.cases),
            plan=plan.of_cases(self.cases),
            work=self.work,
        )

    @property
    def target(self) -> float:
        """Cells above this need no more work."""
        goal = self.upper - self.gap * abs(self.upper) if math.isfinite(self.upper * self.gap) else -math.inf
        return goal if self.upper < 0 else max(goal, 0.0)

    def _finished(self) -> bool:
        lower = min([piece.lower for piece in self.exhausted] + [entry[0] for entry in self.heap[:1]])
        if not self.settled and (lower > 0 or self.upper < 0 or self.obstacle):
            self.settled = lower > 0 or self.upper < 0
            allowance = _TIGHTENING * self.effort * math.sqrt(0.1 / min(max(self.gap, 1e-4), 0.1))
            # A proof that was hard to find is also hard to tighten, and worth more work.
            self.allowance = max(allowance, 0.15 * self.work * self.settled)
            self.since = self.work if self.settled else min(self.since, self.work)
        if self.since < math.inf:
            far = self.settled and 0.3 * abs(self.upper) < self.upper - lower < math.inf
            self.widest = max(self.widest, self.upper - lower) if far else self.widest
            closing = far and self.upper - lower < 0.85 * self.widest
            self.limit = self.since + self.allowance * (2.5 if closing else 1)
        if self.progress:
            cells = len(self.heap) + len(self.exhausted)
            # States that are left out are simulated afterwards, and may still make the verdict `unknown`.
            proved = "The margin is positive" if any(c.task.left_out for c in self.cases) else "Proved"
            stage = f"{proved if lower > 0 else 'Refuted'}. Tightening" if self.settled else "Proving"
            bounds = f"[{lower:.4g}, {self.upper:.4g}]"
            self.progress(f"{stage}: robustness in {bounds}, {cells} cell{'s' * (cells > 1)}")
        endless = self.upper < 0 and self.obstacle is not None and bool(self.obstacle[1].failure)
        closed = not self.heap or self.heap[0][0] > self.target or (self.settled and lower >= self.target)
        return closed or endless or self.work >= self.limit or self.deadline.passed

    def _round(self) -> None:
        goal = self.target if self.settled else 0.0
        count = min(_LARGEST_BATCH, 1 + sum(entry[0] <= goal for entry in self.heap) // 4)
        batch = [heapq.heappop(self.heap)[-1] for _ in range(count)]
        first, upper = batch[0], self.upper
        if self._wants_falsifier(first):
            self._witness(first, self._falsify(first.case))
        share = 0.05 if first.case in self.falsified else 0.2
        if _spent_on_runs(first.case) < share * self.work + 0.2:
            self._witness(first, first.guesses()[:1])
        if self.upper < upper and (first.lower >= self.target or self.upper < 0 <= upper):
            parts = batch
        else:
            parts = [part for piece in batch for part in self._improve(piece)]
            new = [part for part in parts if part not in batch]
            boxed = [part for part in new if part.box and (not part.sets or self.credit[part.case, True] > 0)]
            self._attempt([(part, part.box) for part in boxed])
            # While boxes pay and sets do not, sets get a chance only on cells that are much smaller.
            idle = [part for part in boxed if self._is_near(part.lower) and part.depth % 5]
            idle = [part for part in idle if self.credit[part.case, False] <= 0]
            self._attempt(
                [(part, part.sets) for part in new if part.lower <= self.target and part not in idle]
            )
        for part in parts:
            self._push(part)

    def _improve(self, piece: Piece) -> list[Piece]:
        """Work on the piece itself and return it, or return its parts."""
        before = piece.lower
        piece.score()  # a cell around it may have gained since it was chosen
        if piece.lower > before or self._try_clocks(piece):
            return [piece]
        best, cut = piece.best(), piece.cut(self.target)
        may_refine = best is not None and piece.level < len(_PIECES) - 1 and not piece.refined
        if piece.sets is None and not (piece.lower > 0 and may_refine):
            self._start_sets([piece])
        elif best and may_refine and (cut is None or self._worth_refining(piece, best)):
            self._refine(piece, best, keep=cut is None)
        elif cut:
            # Clocks blur time and correlations, so where they arrive but do not decide, parts try without.
            blurred = best and best.attempt.settings.clocks and not (best.failure or piece.lower > 0)
            sets = self.sets[piece.case] if blurred else piece.sets
            return piece.split(cut, sets and replace(sets, degree=self._degree(piece.case)))
        else:
            self.exhausted.append(piece)
            return []
        return [piece]

    def _try_clocks(self, piece: Piece) -> bool:
        """If clocks are due, try them on the largest cell around this one that has not had them."""
        trials, failed = self.clocks[piece.case], piece.best(box=False)
        open_ended = piece.case.task.ranges and not piece.lower > 0
        if not (open_ended and failed and piece.sets and trials.are_due(piece.sets, failed)):
            return False
        if (around := piece.largest_without_clocks()) is None:
            return False
        before = around.best(box=False) or failed
        (after,) = self._attempt([(around, settings := strategy.with_clocks(piece.sets))])
        if trials.paid(before, after):
            around.sets, self.spent_at_degree[piece.case] = settings, 0
        waiting, self.heap = [entry[-1] for entry in self.heap], []
        for other in waiting:
            self._push(other)
        return True

    def _worth_refining(self, piece: Piece, best: Reading) -> bool:
        if best.by_box and not self._is_near(piece.lower):
            return False
        coarse = best.by_box or piece.case.task.model.flow.tape.rough.size > 0
        return piece.depth % (4 if coarse else 8) == (0 if coarse else 7) and math.isfinite(piece.lower)

    def _refine(self, piece: Piece, best: Reading, keep: bool) -> None:
        """Try shorter steps, and keep them if they pay."""
        which, before = "box" if best.by_box else "sets", piece.lower
        settings = strategy.finer(getattr(piece, which) or best.attempt.settings)
        piece.level += 1
        self._attempt([(piece, settings)])
        if piece.lower - before > 0.2 * (self.target - before) or (keep and not best.by_box):
            setattr(piece, which, settings)
        elif keep and piece.sets:  # the sets' steps are all that is left to try
            self._attempt([(piece, sets := strategy.finer(piece.sets))])
            piece.sets = sets
        else:
            piece.level, piece.refined = piece.level - 1, True

    def _start_sets(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            piece.sets = self.sets.get(piece.case) or strategy.first_taylor(piece.case.task.model)
        self._attempt([(piece, piece.sets) for piece in pieces])
        for piece in pieces:
            case, reading = piece.case, piece.best(box=False)
            if case in self.sets or reading is None or piece.sets is None:
                continue
            self.work += strategy.COMPILING * (piece.lower > 0)
            if reading.failure and not piece.lower > self.target:
                piece.sets = self._after_failure(piece, piece.sets, reading)
            self.sets[case] = piece.sets = replace(piece.sets, max_steps=Settings.max_steps)

    def _after_failure(self, piece: Piece, first: Settings, failed: Reading) -> Settings:
        task = piece.case.task
        options, work = strategy.after_failure(task.outputs, task.end, first, failed, self.deadline)
        self.work += work
        promise = {}
        for settings in options:
            known = settings.method == "taylor" and not strategy.ran_out(failed.failure)
            (reading,) = [failed] if known else self._attempt([(piece, settings)])
            promise[settings] = strategy.promise(reading.reached / (task.end or 1), reading.work)
            if piece.lower > 0:
                return settings
        return max(promise, key=promise.__getitem__)

    def _degree(self, case: Case) -> int:
        """Compile a higher degree once the present one has used up more work than that costs."""
        if (
            self.spent_at_degree[case] > 4 * strategy.COMPILING
            and self.limit - self.work > 2 * strategy.COMPILING
        ):
            self.spent_at_degree[case] = 0
            self.sets[case] = strategy.higher_degree(case.task.model, self.sets[case]) or self.sets[case]
        return self.sets[case].degree

    def _attempt(self, wanted: list[tuple[Piece, Settings | None]]) -> list[Reading]:
        def attempt(piece: Piece, settings: Settings) -> Attempt:
            enough = self.target if piece.depth and math.isfinite(self.target) else None
            settings = replace(settings, max_work=min(settings.max_work, max(0.5, self.limit - self.work)))
            return Attempt(settings, self.precision, enough, pieces=_PIECES[piece.level])

        jobs = [(piece, attempt(piece, settings)) for piece, settings in wanted if settings]
        readings = spread(
            read, [(piece.case.task, piece.node.cell, how, self.deadline) for piece, how in jobs]
        )
        for (piece, _), reading in zip(jobs, readings, strict=True):
            piece.node.evidence.append(reading)
            before = piece.lower
            piece.score()
            account = piece.case, reading.by_box
            self.credit[account] = _CREDIT if self._paid(before, piece.lower) else self.credit[account] - 1
            self.work += reading.work
            if not reading.by_box:
                self.clocks[piece.case].note(reading)
                self.spent_at_degree[piece.case] += reading.work * (not reading.attempt.settings.clocks)
        return readings

    def _paid(self, before: float, after: float) -> bool:
        """A gain counts if it closes much of the distance to the target, or some of a short one."""
        missing = max(self.target - after, 0) if math.isfinite(self.target) else abs(after)
        return after - before > (0.05 if self._is_near(after) else 0.5) * missing

    def _is_near(self, lower: float) -> bool:
        return self.upper - lower < 3 * abs(self.upper)

    def _wants_falsifier(self, piece: Piece) -> bool:
        """Sampling takes compiling, so it waits until the enclosures' own hints are absent or have failed."""
        task = piece.case.task
        # Boxes give no slopes. A worse run helps only if boxes can bound one run above the target.
        sharp = all(w.evidence.bounds[piece.requirement][0] > self.target for w in piece.case.witnesses)
        blind = task.model.ensemble.system.disturbances or (task.ranges and piece.sets is None and sharp)
        stuck = task.ranges and not self.settled and self.work > 5 * strategy.COMPILING
        return piece.case not in self.falsified and bool(blind or stuck)

    def _falsify(self, case: Case) -> list[Run]:
        from stlset.search.falsify import falsify

        self.falsified.add(case)
        self.work += strategy.COMPILING
        return [run for _, _, run in falsify(case.task.full, self.seed, self.deadline)[:2]]

    def _witness(self, piece: Piece, runs: list[Run]) -> None:
        case, settings = piece.case, piece.sets or piece.box or strategy.BOX
        settings = self.sets[case] if settings.clocks else settings
        settings = replace(
            settings, degree=min(settings.degree, strategy.first_taylor(case.task.model).degree)
        )
        if max(_spent_on_runs(case), best.work / 3 if (best := piece.best()) else 0) > strategy.COMPILING:
            settings = replace(settings, degree=1)  # a single run needs no more, but it takes compiling
        keyed = {(case, *run.values.items(), *run.disturbances.items()): run for run in runs}
        new = [run for key, run in keyed.items() if key not in self.tried]
        self.tried |= keyed.keys()
        settings = replace(settings, max_work=min(settings.max_work, max(1.0, (self.limit - self.work) / 2)))
        jobs = [(case.task, run, settings, self.precision, self.deadline) for run in new]
        for run, reading in zip(new, spread(enclose_run, jobs), strict=True):
            case.witnesses.append(Witness(run, reading))
            self.work += reading.work
            lo, hi = (min(bounds[side] for bounds in reading.bounds.values()) for side in (0, 1))
            self.upper = min(self.upper, hi)
            if not lo > 0 and (reading.failure or not hi < 0) and not strategy.ran_out(reading.failure):
                self.obstacle = self.obstacle or (run, reading)

    def _push(self, piece: Piece) -> None:
        piece.score()
        reading = piece.best(box=False)
        heapq.heappush(self.heap, (piece.lower, reading.reached if reading else 0.0, next(self.order), piece))
