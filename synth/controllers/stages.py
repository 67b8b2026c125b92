"""The training between two proofs: the grid, new candidates, and the stages that narrow them down."""

from collections.abc import Callable
from functools import cached_property

import jax
import numpy as np

from reach.deadline import Deadline
from reach.simulation.differentiable.kernel import in_parallel
from synth.controllers.state import Stage, State
from synth.controllers.trainer import Accurate, Candidate, Model, Trainer, least, new_candidate
from synth.training import Curves, Schedule
from synth.training.losses import Hyperparameters

EXPLORE = (
    Stage(Schedule(150, (0.02, 0.015), (0.5, 0.3), (1.0, 0.3)), keep=4, is_new=True),
    Stage(Schedule(500, (0.015, 0.0003), (0.3, 0.03), (0.3, 0.01)), keep=2),
)
POLISH = Stage(Schedule(400, (0.004, 0.0001), (0.15, 0.03), (0.1, 0.01)), keep=2)
CONTINUE = Stage(Schedule(900, (0.012, 0.0002), (0.3, 0.03), (0.3, 0.01)), keep=2)

PILOTS = 32  # accurate runs, from which the first grid is chosen
LEAST_STEPS = 60  # of the grid
# How each candidate begins: the share of the horizon that it sees, and the pace of its steps. A short
# horizon keeps an unstable plant near its goal, and the whole one shows a path its later needs.
_NEW = (0.1, 1.0), (1.0, 1.0), (0.1, 0.4), (1.0, 0.4)
_GIVEN = (1.0, 0.3), (1.0, 0.05), (0.1, 1.0), (1.0, 1.0)


class Training:
    """Runs the plan of `state`, and keeps it up to date. `start` is a position of the ordinary parameters."""

    def __init__(self, model: Model, state: State, seed: int, start: np.ndarray | None) -> None:
        self.model, self.state, self._seed, self._start = model, state, seed, start

    def random(self) -> np.random.Generator:
        """Random numbers for one step, which are the same after resuming."""
        self.state.steps += 1
        return np.random.default_rng([self._seed, self.state.steps])

    @cached_property
    def trainer(self) -> Trainer:
        return Trainer(self.model, self.state.grids)

    def plain_candidate(self) -> Candidate:
        """One that knows nothing of the problem's scales."""
        inputs = {key: np.zeros((0, each.network.inputs)) for key, each in self.model.networks.items()}
        position = self._start if self._start is not None else np.full(len(self.model.space.names), 0.5)
        return new_candidate(self.model, 0, position, inputs, np.random.default_rng(self._seed))

    def begin(self) -> None:
        """Choose grids that suit the runs of an untrained candidate."""
        problem, parameters = self.model.of(self.plain_candidate())
        runs = self.model.objective.draw_runs(self.random(), PILOTS)
        self._fit_grids(self.model.measure(problem, parameters, runs), share=0.5)

    def refine(self, runs: Accurate) -> None:
        """Move to finer grids, made for these runs."""
        self.state.refinements += 1
        self._fit_grids(runs, share=1.0)

    def advance(self, deadline: Deadline, report: Callable[[str], None]) -> None:
        """Run the next stage of the plan. It stays in the plan if the deadline cuts it short."""
        state, stage = self.state, self.state.plan[0]
        candidates = self._new(stage.keep, deadline) if stage.is_new else state.candidates[: stage.keep]
        weights = tuple(state.barrier_weight * np.array(stage.schedule.barrier_weight))
        schedule, margins = stage.schedule._replace(barrier_weight=weights), np.full(len(candidates), -np.inf)
        epochs, trainer = np.zeros(len(candidates)), self.trainer

        def train(job: tuple[int, np.random.Generator]) -> tuple[Candidate, Curves]:
            i, random = job

            def note(epoch: int, margin: float) -> None:
                epochs[i], margins[i] = epoch + 1, margin
                report(
                    f"Training {len(candidates)} networks: {epochs.mean() / schedule.epochs:.0%} of a stage, "
                    f"the best has margin {margins.max():.4g}"
                )

            return trainer.train(candidates[i], schedule, state.scales, state.ease, random, deadline, note)

        trained, curves = zip(
            *in_parallel(train, enumerate(self.random().spawn(len(candidates)))), strict=True
        )
        state.candidates = sorted(trained, key=lambda candidate: -candidate.merit)
        if not deadline.passed:
            joined = jax.tree.map(lambda *columns: np.hstack(columns), *curves)
            state.curves.append((np.array([each.number for each in trained]), joined))
            state.plan.pop(0)

    def learn_from(self, points: np.ndarray, lasting: bool) -> None:
        """Put (run, coordinate) points among those that every candidate meets."""
        self.state.candidates = [
            each._replace(memory=each.memory.including(points[None], lasting))
            for each in self.state.candidates
        ]

    def _fit_grids(self, runs: Accurate, share: float) -> None:
        finer = 2**self.state.refinements
        self.state.grids = [
            scorer.grid(batch, finer * LEAST_STEPS, share, finer / 2)
            for scorer, batch in zip(runs.objective.scorers, runs.measured.batches, strict=True)
        ]
        vars(self).pop("trainer", None)

    def _new(self, count: int, deadline: Deadline) -> list[Candidate]:
        """Candidates whose networks suit the inputs of an untrained one, which also gives the scales."""
        model, state, random = self.model, self.state, self.random()
        pilot, ones = self.plain_candidate(), np.ones(len(model.objective.labels))
        while True:
            pilot, seen = self.trainer.epoch(pilot, Hyperparameters(0.0, 0.1, 0.1, ones, 1.0), 0.0, random)
            if least(seen.margins) > -np.inf or pilot.share <= 0.01 or deadline.passed:
                break
        state.scales = state.scales or [*map(_typical, seen.margins.T), _typical(np.array([seen.cost])) / 100]
        inputs = {key: np.zeros((0, each.network.inputs)) for key, each in model.networks.items()}
        for key, each in model.networks.items():
            for network, values in zip(model.objective.uses, seen.inputs, strict=True):
                if network == each.placeholder:
                    inputs[key] = np.concatenate([inputs[key], *values])
        kinds = _NEW if any(each.is_new for each in model.networks.values()) else _GIVEN
        candidates = []
        for i, position in enumerate(model.space.draw(random, count)):
            position = pilot.learned[0] if state.trained < (1 if self._start is None else count) else position
            candidate = new_candidate(model, state.trained, position, inputs, random)
            share, pace = kinds[i % len(kinds)]
            candidates.append(candidate._replace(share=min(share, pilot.share), pace=pace))
            state.trained += 1
        return candidates


def _typical(values: np.ndarray) -> float:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.quantile(sizes, 0.3)) if sizes.size else 1.0
