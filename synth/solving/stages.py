"""Training for one problem: the grid, the stages, and what counterexamples change."""

import math
from collections.abc import Callable
from functools import cached_property, partial, reduce

import numpy as np

from reach.deadline import Deadline
from reach.simulation.adaptive import Batch
from reach.simulation.grid import Grid
from synth.loading import Problem
from synth.solving.events import CLEARANCE, EventTrainer
from synth.solving.methods import Method, Stage
from synth.solving.objective import Objective
from synth.solving.state import SearchState
from synth.training import ParameterSpace, Population, Trainer
from synth.training.breeding import offspring

PILOTS, FEWEST_PILOTS = 128, 16  # accurate runs, from which the first grid is chosen
PILOT_STATES = 64  # of all scenarios, beyond which there are fewer pilots
RESERVE = 16
FEW, MANY = 3, 10  # parameters: random draws cover a few well, and many need the whole budget
MANY_STIFF_STATES = 20
FEWEST_DRAWS, FEWEST_EPOCHS, MOST_EXCESS = 1 / 16, 10, 60  # the first is a share, and the last one of work
USUAL_WORK = 30_000  # steps times nodes of the equations, beyond which stages shrink


class StagedTraining:
    """Runs the plan of `state`, and keeps it up to date."""

    def __init__(self, objective: Objective, method: Method, state: SearchState, seed: int) -> None:
        self.objective, self.method, self.state, self._seed = objective, method, state, seed
        self.space = ParameterSpace(objective.problem.parameters, method.settings.scale)

    def random(self) -> np.random.Generator:
        """Random numbers for one step, which are the same after resuming."""
        self.state.steps += 1
        return np.random.default_rng([self._seed, self.state.steps])

    @cached_property
    def trainer(self) -> Trainer:
        objective, state = self.objective, self.state
        sizes = [len(scorer.simulator.ensemble.system.states) for scorer in objective.scorers]
        if self._takes_differences:
            sampled = objective.sampling(state.grids) if state.grids else objective
            trainer: Trainer = EventTrainer(sampled, self.space, self.method.settings, sizes)
        else:
            precise = state.refinements or any(grid.method == "implicit" for grid in state.grids)
            trainer = Trainer(
                partial(objective.score, state.grids),
                self.space,
                objective.draw_runs,
                len(objective.labels),
                self.method.settings,
                sizes,
                np.float64 if precise else np.float32,
            )
            trainer.recipe = partial(
                _trainer_of, objective.problem, self.method, state.grids, state.refinements
            )
        if state.scales:
            trainer.scales, trainer.cost_scale = np.array(state.scales[:-1]), state.scales[-1]
        return trainer

    @property
    def _takes_differences(self) -> bool:
        """Also for a large stiff model with few parameters, whose implicit steps are far dearer under JAX."""
        scorers = zip(self.objective.scorers, self.state.grids, strict=False)
        stiff = sum(len(s.simulator.program.moving) for s, grid in scorers if grid.method == "implicit")
        is_large = stiff >= max(MANY_STIFF_STATES, len(self.space.names)) and self.method.rounds > 1
        return self.objective.has_own_instants or is_large

    def template(self) -> Population:
        return self.trainer.start(self.space.low[None], np.random.default_rng(0))

    def begin(self, start: np.ndarray | None) -> None:
        """Choose grids that suit the better half of some random candidates, or else the given start."""
        random = self.random()
        states = sum(len(scorer.simulator.program.moving) for scorer in self.objective.scorers)
        count = max(FEWEST_PILOTS, PILOTS * PILOT_STATES // max(states, PILOT_STATES))
        positions = self.space.draw(random, count)
        if start is not None:
            positions = np.clip(start + 0.05 * (positions - start), self.space.low, self.space.high)
        runs = self.objective.draw_runs(random, count)[:, None]
        pilots = self.objective.measure(self.space.values(positions), runs)
        margins = pilots.margins.min(axis=(1, 2))
        self._fit_grids(pilots.batches, margins >= np.sort(margins)[count // 2], share=0.7)
        if start is not None:
            positions[0] = start
            self.state.pool = self._numbered(
                self.trainer.measure(self.trainer.start(positions[:16], random), random)
            )
            self._calibrate(self.state.pool)

    def refine(self, batches: list[Batch]) -> None:
        """Move to finer grids in float64, made for these runs."""
        self.state.refinements += 1
        self._fit_grids(batches, slice(None), share=1.0)

    def advance(self, deadline: Deadline, report: Callable[[str], None]) -> None:
        """Run the next stage of the plan. It stays in the plan if the deadline cuts it short."""
        state, trainer = self.state, self.trainer
        stage, random = self._affordable(state.plan[0]), self.random()
        if stage.optional:
            # Decided once, because offspring agree with their parents whether or not those are right.
            converged = self._has_converged()
            state.plan = [s._replace(optional=False) for s in state.plan if not (s.optional and converged)]
            return
        parts = [self._screened(stage, random, deadline)] if stage.draws else []
        if state.pool:
            ranked = state.pool.take(trainer.ranking(state.pool))
            self._reserve(ranked)
            parts.append(ranked.take(slice(stage.keep)))
        if stage.offspring:
            positions = offspring(parts[-1].measured, self.space, random, stage.offspring)
            parts.append(self._numbered(self._with_witnesses(trainer.start(positions, random))))
        pool = reduce(Population.joined, parts)
        schedule = stage.schedule._replace(
            barrier_weight=tuple(state.barrier_weight * np.array(stage.schedule.barrier_weight))
        )
        if isinstance(trainer, EventTrainer):
            trainer.clearance = min(CLEARANCE * state.barrier_weight, 0.1)
        trained, curves = trainer.train(pool, random, schedule, deadline)
        state.curves.append((trained.ids, curves))
        fallen = (pool.margin > 0) & (trained.margin < 0)
        if isinstance(trainer, EventTrainer) and not self.objective.has_goal and fallen.any():
            # A margin is a sawtooth in the number of switches, and its slopes can lead off a cliff.
            before = pool._replace(memory=trained.memory).take(np.flatnonzero(fallen))
            trained = trained.take(np.flatnonzero(~fallen)).joined(trainer.measure(before, random))
        state.pool = trained
        if not deadline.passed:
            state.plan.pop(0)
        best = trained.take(trainer.ranking(trained)[0])
        cost = f" and cost {best.cost:.4g}" * self.objective.has_goal
        report(f"Training {trained.size} candidates: the best has margin {best.margins.min():.4g}{cost}")

    def learn_from(self, points: np.ndarray, lasting: bool) -> None:
        """Put (run, coordinate) points among those that every candidate meets."""
        state = self.state
        if lasting:
            state.witnesses += points.tolist()
        assert state.pool is not None
        including = state.pool.memory.including(np.tile(points, (state.pool.size, 1, 1)))
        state.pool = self._with_witnesses(state.pool._replace(memory=including))

    def _with_witnesses(self, population: Population) -> Population:
        if not self.state.witnesses:
            return population
        witnesses = np.tile(np.array(self.state.witnesses), (population.size, 1, 1))
        return population._replace(memory=population.memory.including(witnesses, lasting=True))

    def _fit_grids(self, batches: list[Batch], runs: np.ndarray | slice, share: float) -> None:
        finer = 2**self.state.refinements
        self.state.grids = [
            scorer.grid(batch.take(runs), finer * self.method.least_steps, share, finer)
            for scorer, batch in zip(self.objective.scorers, batches, strict=True)
        ]
        vars(self).pop("trainer", None)

    def _screened(self, stage: Stage, random: np.random.Generator, deadline: Deadline) -> Population:
        """The best of the stage's random candidates, by their worst margins."""
        trainer = self.trainer
        drawn = self._with_witnesses(trainer.start(self.space.draw(random, stage.draws), random))
        worst = np.inf
        for _ in range(self.method.ranking_batches):
            drawn = trainer.measure(drawn, random)
            worst = np.minimum(worst, drawn.margins)
            if deadline.passed:
                break
        drawn = drawn._replace(margins=np.asarray(worst))
        if not self.state.scales:
            self._calibrate(drawn)
        return self._numbered(drawn.take(trainer.ranking(drawn)[: stage.keep]))

    def _calibrate(self, population: Population) -> None:
        self.trainer.calibrate(population)
        self.state.scales = [*self.trainer.scales.tolist(), self.trainer.cost_scale]

    def _numbered(self, population: Population) -> Population:
        self.state.trained += population.size
        return population._replace(ids=np.arange(self.state.trained - population.size, self.state.trained))

    def _reserve(self, ranked: Population) -> None:
        """Set aside the best before they train on, since training tends to make them stiffer."""
        old, new = self.state.reserve, ranked.take(slice(RESERVE // 2))
        self.state.reserve = new.joined(old.take(slice(RESERVE))) if old else new

    def _has_converged(self) -> bool:
        """Whether further exploring is unlikely to repay its cost."""
        pool = self.state.pool
        assert pool is not None
        best, peer = (pool.take(i) for i in self.trainer.ranking(pool)[[0, pool.size // 4]])
        first, other = best.margins.min(), peer.margins.min()
        # Random draws have covered a small space well, and a dear model has used up its budget.
        if first > 0 and (len(self.space.names) <= FEW or self._relative_speed() < 1):
            return True
        # The dearer the model, the less a small gain is worth.
        near = max(0.02, 0.15 / self._relative_speed()) if first > 0 and not self.objective.has_goal else 0.02
        if self.objective.has_goal and other > 0:
            first, other = best.cost, peer.cost
        return bool(np.isfinite(first) and abs(first - other) <= near * abs(first))

    def _relative_speed(self) -> float:
        """The usual work of simulating a candidate, over this problem's."""
        work = 0
        for scorer, grid in zip(self.objective.scorers, self.state.grids, strict=True):
            program = scorer.simulator.program if self._takes_differences else scorer.model
            work += grid.steps * (program.size + 10) * (10 if grid.method == "implicit" else 1)
        return USUAL_WORK / work

    @property
    def allowance(self) -> float:
        """The share of the usual search that this problem gets. Above 1, there is work to spare."""
        return self._relative_speed() * min(1, max(1, len(self.space.names)) / MANY)

    def _affordable(self, stage: Stage) -> Stage:
        """The stage with fewer candidates, where they are dear, and with fewer epochs if it is also easy."""
        share, block = self.allowance, self.method.settings.block
        shares = dict.fromkeys(("keep", "draws", "offspring"), share)
        if isinstance(self.trainer, EventTrainer):
            # Its slopes are dear, and only draws find which events fire.
            share, block = share / self.trainer.dearness, 4
            shares |= {"keep": share, "offspring": share, "draws": max(shares["draws"], FEWEST_DRAWS)}
            # Where even one block of candidates is far too dear, it gets fewer epochs.
            epochs = stage.schedule.epochs * min(1, MOST_EXCESS * share * stage.keep / block)
            epochs = max(round(epochs), min(FEWEST_EPOCHS, stage.schedule.epochs))
            stage = stage._replace(schedule=stage.schedule._replace(epochs=epochs))
        if len(self.space.names) <= FEW and self.method.rounds > 1 and not self.objective.has_goal:
            epochs = min(stage.schedule.epochs, max(40, round(2 * share * stage.schedule.epochs)))
            stage = stage._replace(schedule=stage.schedule._replace(epochs=epochs))
        counts = {key: getattr(stage, key) for key in shares}
        return stage._replace(
            **{key: min(n, block * math.ceil(n * shares[key] / block)) for key, n in counts.items()}
        )


def _trainer_of(problem: Problem, method: Method, grids: list[Grid], refinements: int) -> Trainer:
    return StagedTraining(
        Objective(problem), method, SearchState([], grids=grids, refinements=refinements), 0
    ).trainer
