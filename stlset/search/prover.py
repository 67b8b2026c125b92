"""Branch and bound on a formula: a cell's score is its lower bound, and its worst run gives an upper one.

Nothing here is trusted. It only decides what to ask of `stlset.core`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from reach.arithmetic.interval import Array
from reach.core.cells import Node
from reach.deadline import Deadline
from reach.errors import InputError
from reach.integration.settings import Settings
from reach.model.ensemble import Run
from reach.pipe import Flowpipe
from reach.pool import spread
from reach.search import strategy
from reach.search.pieces import Piece, Subject
from reach.search.refinement import Refinement
from stlset.claim import Claim
from stlset.core import plan
from stlset.core.proof import Case, Witness, lower_bound
from stlset.core.task import Attempt
from stlset.outcome import Outcome, Verdict
from stlset.search import advice, explain, forever
from stlset.search.reading import Reading, read
from stlset.search.reuse import read_flowpipe
from stlset.search.witnesses import enclose_run, guess, is_tight

BUDGET = 60.0  # work, in units of roughly a second of one core
_TIGHTENING = 0.6  # more work once the verdict is settled, at the default gap
_STILL_CLOSING = 3  # times as much, while a wide gap keeps shrinking
_HARD_PROOF_SHARE = 0.15  # of the work so far: a proof that was hard to find is also hard to tighten
_PAST_AN_OBSTACLE = 2.0  # the work in which a violation is still sought when some run cannot be proved
_PIECES = (1, 16, 256, 1024)  # into which a set is divided on each slice, as its steps are shortened
_FALSIFYING, _BEFORE_FALSIFYING = 0.05, 0.25  # its work, and what is spent on enclosures first
_RUNS_SHARE, _RUNS_SHARE_IF_FALSIFIED = 0.15, 0.05  # of all work, for enclosing single runs
_DEAR_RUNS = 0.5
_FLAT = 0.3  # curvature below this share of what a bound lacks is not worth cutting across


def prove(
    claims: Sequence[Claim],
    *,
    gap: float = 0.1,
    effort: float = 1.0,
    seed: int = 0,
    hints: Iterable[tuple[str | None, Run]] = (),
    deadline: Deadline | None = None,
    progress: Callable[[str], None] | None = None,
    pipe: Flowpipe | None = None,
) -> Outcome:
    """Prove or refute claims whose parameters have values, then tighten until upper - lower <= gap |upper|.

    `effort` scales the budget. `hints` are runs, by scenario, that may be the worst. The search starts from
    the cells and tubes of a `pipe` of the same runs, where they serve.
    """
    if not any(claim.requirements for claim in claims):
        raise InputError("There is no requirement to prove.")
    return _Prover(claims, gap, effort, seed, deadline or Deadline(), progress).run(list(hints), pipe)


class _Prover(Refinement[Reading]):
    """`ceiling` is the least upper bound of any single run."""

    has_use_for_coarse_bounds = True

    def __init__(
        self,
        claims: Sequence[Claim],
        gap: float,
        effort: float,
        seed: int,
        deadline: Deadline,
        progress: Callable[[str], None] | None,
    ) -> None:
        super().__init__(BUDGET * effort, deadline)
        self.gap, self.effort, self.seed, self.progress = gap, effort, seed, progress
        self.precision = min(max(gap, 1e-6), 0.1) / 10
        tasks = [forever.prepared(claim, deadline) for claim in claims if claim.requirements]
        self.cases = [Case(task, Node(task.ranges)) for task in tasks]
        self.settled, self.spent_on_runs = False, 0.0
        self.since, self.allowance = math.inf, 0.0  # from when only so much more work is left
        self.widest = 0.0  # of the gaps since the verdict
        self.tried: set[tuple] = set()
        self.falsified: set[Case] = set()
        self.failing: list[Run] = []  # in simulation
        self.postponed: dict[Case, list[Run]] = {}
        self.obstacle: advice.Obstacle | None = None

    def run(self, hints: list[tuple[str | None, Run]], pipe: Flowpipe | None) -> Outcome:
        if any(case.task.claim.ensemble.may_be_empty for case in self.cases):
            return plan.conclude_search(self.cases)
        groups = [self._first_pieces(case, pipe) for case in self.cases]
        self.begin([piece for pieces in groups for piece in pieces if not piece.node.evidence])
        for case, pieces in zip(self.cases, groups, strict=True):
            hinted = [run for scenario, run in hints if scenario == case.task.claim.scenario]
            self.falsified |= {case} if hinted else set()
            lowest = min(pieces, key=lambda piece: piece.score)
            # The enclosures of a controller that fails are often lost before they point to a bad corner.
            is_lost = not (hinted or lowest.score > 0) and strategy.network_weights(case.task.model)
            sampled = self._falsify(case, brief=True)[:1] if is_lost and case.task.ranges else []
            one_will_do = hinted or (lowest.score > 0 and self.gap == math.inf)
            self._witness(lowest, sampled or hinted[:3] + self._guesses(lowest)[: 1 if one_will_do else 4])
        self.refine([piece for pieces in groups for piece in pieces])
        outcome, worst = plan.conclude_search(self.cases), min(self.pieces, key=lambda piece: piece.score)
        why = self.cases, (worst.subject.owner, worst.weakest, self.best(worst)), self.obstacle, self.deadline
        return replace(
            outcome,
            reason=advice.reason(*why) if outcome.verdict is Verdict.UNKNOWN else None,
            warnings=explain.vacuous(self.cases),
            explanations=explain.explanations(self.cases),
            work=self.work,
        )

    def _first_pieces(self, case: Case, pipe: Flowpipe | None) -> list[Piece]:
        subject = Subject(case.task.outputs, case.task.end, case.root, case)
        if pipe:
            subject.sets = read_flowpipe(case, pipe, self.precision)
        pieces = [Piece(subject, leaf, sets=subject.sets) for leaf in case.leaves()]
        for piece in pieces:
            self.rescore(piece)
        return pieces

    @property
    def target(self) -> float:
        upper = self.ceiling
        goal = upper - self.gap * abs(upper) if math.isfinite(upper * self.gap) else -math.inf
        return goal if upper < 0 else max(goal, 0.0)

    @property
    def urgent(self) -> float:
        return self.target if self.settled else 0.0

    def run_trials(self, jobs: Sequence[tuple[Piece, Settings]]) -> list[Reading]:
        def job(piece: Piece, settings: Settings) -> tuple:
            enough = self.target if piece.depth and math.isfinite(self.target) else None
            attempt = Attempt(settings, self.precision, enough, pieces=_PIECES[piece.level])
            return piece.subject.owner.task, piece.node.cell, attempt, self.deadline

        return spread(read, [job(*each) for each in jobs])

    def rescore(self, piece: Piece) -> None:
        formulas = piece.subject.owner.task.formulas
        piece.score, piece.weakest = min((lower_bound(piece.node, key), key) for key in formulas)

    def merit(self, piece: Piece, trial: Reading) -> float:
        return trial.bounds[piece.weakest][0]

    def leverage(self, piece: Piece, trial: Reading) -> tuple[Array, bool]:
        """Cut across the curvature if that is what the bound lacks, and else along the margin's slope."""
        limit = trial.limits[piece.weakest]
        slopes = strategy.relative(abs(limit.gradient))
        missing = self.target - self.merit(piece, trial)
        flat = limit.curvature < _FLAT * missing < math.inf
        if flat and slopes.any():
            # Slopes that are small beside what is missing do not say where it was lost.
            explained = min(1.0, abs(limit.gradient).sum() / (_FLAT * missing))
            widths = strategy.relative(strategy.shares(piece.subject.root.cell, piece.node.cell))
            return explained * slopes + (1 - explained) * widths, False
        return super().leverage(piece, trial)[0] + _FLAT * slopes, not flat

    def is_open(self, piece: Piece) -> bool:
        return not (piece.score > 0 or self.ceiling < 0)

    def is_finished(self) -> bool:
        lower, upper = min([self.next_score, *(piece.score for piece in self.exhausted)]), self.ceiling
        if not self.settled and (lower > 0 or upper < 0 or (self.obstacle and not self._awaits_parts())):
            self.settled = lower > 0 or upper < 0
            tightening = _TIGHTENING * math.sqrt(0.1 / min(max(self.gap, 1e-4), 0.1))
            allowance = self.effort * (tightening if self.settled else _PAST_AN_OBSTACLE)
            self.allowance = max(allowance, _HARD_PROOF_SHARE * self.work * self.settled)
            self.since = self.work if self.settled else min(self.since, self.work)
        if self.since < math.inf:
            far = self.settled and 1.5 * self.gap * abs(upper) < upper - lower < math.inf
            self.widest = max(self.widest, upper - lower) if far else self.widest
            closing = far and upper - lower < 0.85 * self.widest
            self.limit = self.since + self.allowance * (_STILL_CLOSING if closing else 1)
        if self.progress:
            self.progress(self._state(lower))
        endless = upper < 0 and self.obstacle is not None and bool(self.obstacle.reading.failure)
        closed = self.next_score > self.target or (self.settled and lower >= self.target)
        return closed or endless or self.work >= self.limit or self.deadline.passed

    def _awaits_parts(self) -> bool:
        """A stiff run that plain steps lose may still be carried in parts, with all the others."""
        if not (self.obstacle and strategy.blew_up(self.obstacle.reading.failure)):
            return False
        subject = next(piece.subject for piece in self.pieces if piece.subject.owner is self.obstacle.case)
        return strategy.awaits_parts(subject.outputs.model, subject.root.evidence)

    def _state(self, lower: float) -> str:
        # States that are left out are simulated afterwards, and may still make the verdict `unknown`.
        proved = "The margin is positive" if any(case.task.left_out for case in self.cases) else "Proved"
        stage = f"{proved if lower > 0 else 'Refuted'}. Tightening" if self.settled else "Proving"
        cells = len(self.pieces)
        return f"{stage}: robustness in [{lower:.4g}, {self.ceiling:.4g}], {cells} cell{'s' * (cells > 1)}"

    def is_overtaken(self, batch: list[Piece]) -> bool:
        """Look for a worse run before splitting, since it may settle the claim or lower the target."""
        first, upper = batch[0], self.ceiling
        case = first.subject.owner
        if self._wants_falsifier(first):
            self.postponed[case] = self._falsify(case)
        # Dear runs that hold in simulation cannot settle anything, and only tighten a proof afterwards.
        can_wait = first.score == -math.inf and self.spent_on_runs > _DEAR_RUNS and not self.failing
        if case in self.postponed and not can_wait:
            self._witness(first, self.postponed.pop(case))
        if self.obstacle and not self.settled:
            # A margin that only jumps has no slope, and the run that was guessed may lie right on a jump.
            task, up = case.task, np.ones(len(case.task.ranges))
            self._witness(first, [guess(task, task.ranges, way * up) for way in (1, -1)])
        if (
            self.spent_on_runs
            < (_RUNS_SHARE_IF_FALSIFIED if case in self.falsified else _RUNS_SHARE) * self.work + 0.02
        ):
            self._witness(first, self._guesses(first)[:1])
        return self.ceiling < upper and (first.score >= self.target or self.ceiling < 0 <= upper)

    def _guesses(self, piece: Piece) -> list[Run]:
        """The run that looks worst for each requirement, lowest first."""
        if not (reading := self.best(piece, box=False) or self.best(piece)):
            return []
        keys = sorted(reading.bounds, key=reading.bounds.__getitem__)
        if reading.settings.method == "adjoint":
            from stlset.search.worst_case import worst_run

            return [worst_run(piece.subject.owner.task, reading, key) for key in keys[:4]]
        return [
            guess(piece.subject.owner.task, piece.node.cell, reading.limits[key].gradient) for key in keys
        ]

    def _wants_falsifier(self, piece: Piece) -> bool:
        """Enclosures point to bad corners themselves, but not to disturbances, and boxes point nowhere."""
        case = piece.subject.owner
        blind = case.task.model.ensemble.system.disturbances or (case.task.ranges and piece.sets is None)
        blind = blind and not (piece.sets and piece.sets.method == "adjoint" and not piece.level)
        slow = case.task.ranges and self.work > (2 if self.settled else 1) * _BEFORE_FALSIFYING
        return case not in self.falsified and bool(blind or slow)

    def _falsify(self, case: Case, brief: bool = False) -> list[Run]:
        from stlset.search.falsify import falsify

        self.falsified |= set() if brief else {case}
        self.work += _FALSIFYING * (0.1 if brief else 1)
        found = falsify(case.task.full, self.seed, self.deadline, brief)[:2]
        self.failing += [run for margin, _, run in found if not margin >= 0]
        return [run for *_, run in found]

    def _deserves_more(self, case: Case, run: Run) -> bool:
        """A run that was lost gets a second turn once simulation shows that it fails."""
        earlier = (witness.evidence.least for witness in case.witnesses if witness.run == run)
        return run in self.failing and any(lo == -math.inf and hi >= 0 for lo, hi in earlier)

    def _witness(self, piece: Piece, runs: list[Run]) -> None:
        case, settings = piece.subject.owner, piece.subject.sets or piece.box or strategy.BOX
        keyed = {
            (case, *run.values.items(), *run.disturbances.items(), self._deserves_more(case, run)): run
            for run in runs
        }
        new = [run for key, run in keyed.items() if key not in self.tried]
        self.tried |= keyed.keys()
        # Once a cell is proved, its run only says how much of the margin was lost.
        most = min(self.limit - self.work, self.work if piece.score > 0 else math.inf) / 2
        settings = replace(settings, max_work=min(settings.max_work, max(1.0, most)))
        shared, is_spare = (settings, self.precision, self.deadline), piece.score > 0 and self.gap == math.inf
        jobs = [(case.task, run, *shared, run in self.failing, is_spare) for run in new]
        # Where nothing varies, the cell is the run.
        whole = None if case.task.ranges or case.task.model.signals else self.best(piece, box=False)
        known = [replace(whole, work=0.0)] * len(new) if whole and is_tight(whole, self.precision) else None
        for run, reading in zip(new, known or spread(enclose_run, jobs), strict=True):
            case.witnesses.append(Witness(run, reading))
            self.work, self.spent_on_runs = self.work + reading.work, self.spent_on_runs + reading.work
            lo, hi = reading.least
            self.ceiling = min(self.ceiling, hi)
            if not lo > 0 and (reading.failure or not hi < 0) and not strategy.ran_out(reading.failure):
                self.obstacle = self.obstacle or advice.Obstacle(case, run, reading)
