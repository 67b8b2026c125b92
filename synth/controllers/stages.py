"""The training between two proofs: the grid, new candidates, and the stages that narrow them down."""

from collections.abc import Callable
from functools import cached_property
from itertools import cycle

import numpy as np

from reach.deadline import Deadline
from reach.simulation.differentiable.kernel import in_parallel
from synth.controllers.candidates import Accurate, Candidate, TrainableProblem
from synth.controllers.curriculum import Curriculum
from synth.controllers.pilot import Pilot
from synth.controllers.state import Stage, State
from synth.controllers.trainer import Terms, Trainer
from synth.training import Curves, Schedule
from synth.training.losses import Hyperparameters

EXPLORE = (
    Stage(Schedule(120, (0.02, 0.015), (0.5, 0.3), (1.0, 0.3)), keep=4, is_new=True),
    Stage(Schedule(400, (0.012, 0.0003), (0.3, 0.03), (0.3, 0.01)), keep=2),
)
POLISH = Stage(Schedule(400, (0.004, 0.0001), (0.15, 0.03), (0.1, 0.01)), keep=2)
CONTINUE = Stage(Schedule(900, (0.012, 0.0002), (0.3, 0.03), (0.3, 0.01)), keep=2)

PILOTS = 32  # accurate runs, from which the first grid is chosen
LEAST_STEPS = 60  # of the grid
_SETTLING = 10  # last epochs of a stage, whose mean loss ranks a candidate
# How candidates begin: with a curriculum or with the whole problem, and at which pace.
_GRADUAL, _WHOLE = Curriculum(0.1, 1.0), Curriculum()
_NEW = (_GRADUAL, 1.0), (_WHOLE, 1.0), (_GRADUAL, 0.4), (_WHOLE, 0.4)
_GIVEN = (_GRADUAL, 1.0), (_WHOLE, 0.3), (_WHOLE, 0.05), (_WHOLE, 1.0)


class Training:
    """Runs the plan of `state`, and keeps it up to date. `start` is a position of the ordinary parameters."""

    def __init__(
        self, trainable: TrainableProblem, state: State, seed: int, start: np.ndarray | None
    ) -> None:
        self.trainable, self.state, self._seed, self._start = trainable, state, seed, start

    def random(self) -> np.random.Generator:
        """Random numbers for one step, which are the same after resuming."""
        self.state.steps += 1
        return np.random.default_rng([self._seed, self.state.steps])

    @cached_property
    def trainer(self) -> Trainer:
        return Trainer(self.trainable, self.state.grids)

    def untrained(self) -> Candidate:
        """A candidate that knows nothing of the problem's scales. Its new networks put out 0."""
        position = self._start if self._start is not None else np.full(len(self.trainable.space.names), 0.5)
        candidate = self.trainable.candidate(0, position, np.random.default_rng(self._seed))
        for key, each in self.trainable.networks.items():
            if each.is_new:
                candidate.origins[key].weights[-1][0].fill(0)
        return candidate

    def begin(self) -> None:
        """Choose grids that suit the runs of an untrained candidate."""
        runs = self.trainable.objective.draw_runs(self.random(), PILOTS)
        self._fit_grids(self.trainable.measure(*self.trainable.filled(self.untrained()), runs), share=0.5)

    def refine(self, runs: Accurate) -> None:
        """Move to finer grids, made for these runs."""
        self.state.refinements += 1
        self._fit_grids(runs, share=1.0)

    def advance(self, deadline: Deadline, report: Callable[[str], None]) -> None:
        """Run the next stage of the plan. It stays in the plan if the deadline cuts it short."""
        state, stage, trainer = self.state, self.state.plan[0], self.trainer
        candidates = self._new(stage.keep) if stage.is_new else state.candidates[: stage.keep]
        weights = tuple(state.barrier_weight * np.array(stage.schedule.barrier_weight))
        schedule = stage.schedule._replace(barrier_weight=weights)
        hyper = Hyperparameters(0, 0, 0, np.array(state.scales[:-1]), state.scales[-1])
        terms = Terms(hyper, state.ease, np.array(state.allowances))
        generators, rows = self.random().spawn(len(candidates)), [[(np.inf, -np.inf)] for _ in candidates]

        def train(i: int) -> None:
            for candidate, loss in trainer.epochs(candidates[i], schedule, terms, generators[i]):
                candidates[i] = candidate
                rows[i].append((loss, candidates[i].margin))
                best = max(own[-1][1] for own in rows)
                steps = f"Training {len(rows)} candidates: {sum(map(len, rows)) - len(rows)} steps"
                report(steps + f", and the best has margin {best:.4g}" * (best > -np.inf))
                if deadline.passed:
                    break

        in_parallel(train, range(len(candidates)))
        ranked = [each._replace(merit=_merit(each, own)) for each, own in zip(candidates, rows, strict=True)]
        state.candidates = sorted(ranked, key=lambda candidate: -candidate.merit)
        if not deadline.passed:
            state.curves.append((np.array([each.number for each in candidates]), _curves(rows)))
            state.plan.pop(0)

    def learn_from(self, points: np.ndarray) -> None:
        """Put (run, coordinate) points among those that every candidate meets."""
        self.state.candidates = [
            each._replace(memory=each.memory.including(points[None], lasting=True))
            for each in self.state.candidates
        ]

    def _fit_grids(self, runs: Accurate, share: float) -> None:
        finer = 2**self.state.refinements
        self.state.grids = [
            scorer.grid(batch, finer * LEAST_STEPS, share, finer / 2)
            for scorer, batch in zip(runs.objective.scorers, runs.measured.batches, strict=True)
        ]
        vars(self).pop("trainer", None)

    def _new(self, count: int) -> list[Candidate]:
        """Candidates whose new networks suit the scales of the problem."""
        trainable, state, random, untrained = self.trainable, self.state, self.random(), self.untrained()
        pilot = Pilot(self.trainer, untrained, self._seed)
        state.scales, state.allowances = pilot.scales, pilot.allowances
        gains = {key: pilot.output_gains(key) for key, each in trainable.networks.items() if each.is_new}
        candidates = []
        for position, (curriculum, pace) in zip(
            trainable.space.draw(random, count), cycle(_NEW if gains else _GIVEN)
        ):
            if state.trained < (1 if self._start is None else count):
                position = untrained.learned[0]
            curriculum = curriculum._replace(share=min(curriculum.share, pilot.share))
            inputs = pilot.batch(curriculum.share).inputs
            candidate = trainable.candidate(state.trained, position, random, inputs, gains)
            candidates.append(candidate._replace(curriculum=curriculum, pace=pace))
            state.trained += 1
        return candidates


def _merit(candidate: Candidate, rows: list[tuple[float, float]]) -> float:
    if not candidate.curriculum.is_over:
        return -1e6 / candidate.curriculum.share
    return float(np.nan_to_num(-np.mean([loss for loss, _ in rows[-_SETTLING:]]), nan=-np.inf))


def _curves(rows: list[list[tuple[float, float]]]) -> Curves:
    """They end together, since a curriculum makes a stage longer."""
    table = np.full((3, max(map(len, rows)) - 1, len(rows)), np.nan)
    for i, own in enumerate(rows):
        table[:2, 1 - len(own) :, i] = np.transpose(own[1:])
    return Curves(*table)
