"""One compiled step for all candidates: simulate, score, differentiate and update."""

import pickle
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from reach import pool
from reach.deadline import Deadline
from reach.runtime import compiled
from reach.simulation.differentiable.kernel import in_parallel
from synth.training.losses import Hyperparameters, loss, normalised, typical_size
from synth.training.memory import Adversaries, Buffer
from synth.training.population import Learned, Population
from synth.training.residual import new_layers, residual_rate, squared_norm
from synth.training.settings import DEFAULT, Schedule, Settings
from synth.training.space import ParameterSpace

Score = Callable[..., Any]
DrawRuns = Callable[[np.random.Generator, int, float], np.ndarray]


class Curves(NamedTuple):
    """As (epoch, candidate): the loss, the least margin of the batch, and the residual network's norm."""

    loss: np.ndarray
    margin: np.ndarray
    residual: np.ndarray


class Trainer:
    """Trains any number of candidates with one compiled program, `settings.block` of them in each call.

    `score(values, fixed, runs)` is written in JAX. It gets the parameter values as (candidate, run,
    parameter) in float64, each candidate's `fixed` data, and points of a unit cube as (candidate, run,
    coordinate) in `dtype`. It returns margins as (candidate, run, requirement), or those and a cost for each
    candidate. With a residual network it also gets a list of functions, one for each of `state_counts`, to
    add to the derivatives. Candidates must not interact, and then a NaN harms only its own.

    `draw_runs(random, count, boundary)` gives (count, coordinate) points, like `RunSpace.draw`.

    Given a `recipe`, a picklable call that builds the same trainer, blocks of candidates can go to a cluster.
    """

    def __init__(
        self,
        score: Score,
        space: ParameterSpace,
        draw_runs: DrawRuns,
        requirements: int,
        settings: Settings = DEFAULT,
        state_counts: Sequence[int] = (),
        dtype: Any = np.float32,
    ) -> None:
        self.space, self.settings = space, settings
        self.scales, self.cost_scale = np.ones(requirements), 1.0
        self._score, self._draw_runs, self._state_counts, self._dtype = score, draw_runs, state_counts, dtype
        scaling = optax.scale_by_adam if settings.optimizer == "adam" else optax.scale_by_belief
        clipping = optax.clip_by_global_norm(settings.clip) if settings.clip else optax.identity()
        self._optimizer = optax.chain(clipping, scaling(*settings.decay))
        self._program = compiled(self._step)
        self.recipe: Callable[[], Trainer] | None = None

    def start(self, positions: np.ndarray, random: np.random.Generator, fixed: Any = None) -> Population:
        """Candidates at these positions, not yet measured. `fixed` is any tree of arrays, candidate first."""
        count, settings = len(positions), self.settings
        positions = np.clip(positions, self.space.low, self.space.high)
        sizes = self._state_counts if settings.residual else ()
        networks = [new_layers(random, count, size, settings.residual) for size in sizes]
        learned = Learned(positions, np.zeros(count), networks)
        with jax.enable_x64(True):
            shapes = jax.eval_shape(jax.vmap(self._optimizer.init), learned)
        kind = Adversaries if settings.adversaries else Buffer
        return Population(
            ids=np.arange(count),
            learned=learned,
            optimizer=jax.tree.map(lambda array: np.zeros(array.shape, array.dtype), shapes),
            fixed=fixed,
            memory=kind.new(partial(self._draw, random), count, settings),
            margins=np.full((count, len(self.scales)), -np.inf),
            cost=np.zeros(count),
            measured=positions,
            safe=np.full_like(positions, np.nan),
            stopped=np.zeros(count, bool),
        )

    def measure(self, population: Population, random: np.random.Generator) -> Population:
        """The same candidates, with the margins and cost of one batch of runs."""
        after, _ = self._epoch(population, random, self._at_rest)
        return after._replace(learned=population.learned, optimizer=population.optimizer)

    def margin_on(self, population: Population, runs: np.ndarray) -> np.ndarray:
        """Each candidate's margin where it was last measured, on at most a batch of runs of its own."""
        batch = runs[:, np.arange(self.settings.runs + self.settings.replayed) % runs.shape[1]]
        measured = population._replace(learned=population.learned._replace(position=population.measured))
        return self._epoch(measured, np.random.default_rng(0), self._at_rest, batch)[0].margin

    def calibrate(self, population: Population) -> None:
        """Take the scale of each requirement, and of the cost, from measured candidates."""
        self.scales = np.array([typical_size(column) for column in population.margins.T])
        self.cost_scale = typical_size(population.cost) / 100

    def ranking(self, population: Population) -> np.ndarray:
        """Indices from best to worst: by cost where the margin is positive, and otherwise by margin."""
        scales = self.scales if self.settings.loss == "softmin" else np.ones_like(self.scales)
        levels = normalised(population.margins, scales, np).min(axis=1)
        return np.lexsort((-levels, np.where(levels > 0, population.cost, np.inf)))

    def train(
        self,
        population: Population,
        random: np.random.Generator,
        schedule: Schedule,
        deadline: Deadline | None = None,
    ) -> tuple[Population, Curves]:
        """Follow the schedule, or stop early at the deadline or once every candidate has converged."""
        rows: list[tuple] = []
        for rate, temperature, barrier_weight in zip(
            *(np.geomspace(*ends, schedule.epochs) for ends in schedule[1:]), strict=True
        ):
            if population.stopped.all() or (deadline and deadline.passed):
                break
            before = population.margin
            hyper = Hyperparameters(rate, temperature, barrier_weight, self.scales, self.cost_scale)
            population, losses = self._epoch(population, random, hyper)
            with np.errstate(invalid="ignore"):
                settled = np.abs(population.margin - before) < self.settings.converged
            population = population._replace(stopped=population.stopped | (settled & bool(rows)))
            norms = np.sqrt(squared_norm(population.learned.networks) + np.zeros(population.size))
            rows.append((losses, population.margin, norms))
        return population, Curves(*np.array(rows).reshape(-1, 3, population.size).swapaxes(0, 1))

    @property
    def _at_rest(self) -> Hyperparameters:
        return Hyperparameters(0.0, 0.1, 0.1, self.scales, self.cost_scale)

    @cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps(self.recipe)

    def _draw(self, random: np.random.Generator, candidates: int, runs: int) -> np.ndarray:
        points = self._draw_runs(random, candidates * runs, self.settings.boundary)
        return points.reshape(candidates, runs, points.shape[1])

    def _fixed(
        self, old: Population, runs: np.ndarray, random: np.random.Generator, is_learning: bool
    ) -> Any:
        """What `score` is given for each candidate in this epoch."""
        return old.fixed

    def _epoch(
        self,
        old: Population,
        random: np.random.Generator,
        hyper: Hyperparameters,
        runs: np.ndarray | None = None,
    ) -> tuple[Population, np.ndarray]:
        memory = jax.tree.map(np.copy, old.memory) if self.settings.adversaries else old.memory
        if runs is None:
            runs = memory.batch(partial(self._draw, random), random, self.settings)
        fixed = self._fixed(old, runs, random, is_learning=hyper.rate > 0)
        arguments = old.learned, old.optimizer, fixed, runs.astype(self._dtype), old.stopped
        hyper = Hyperparameters(*(np.asarray(value, float) for value in hyper))

        def block(first: int) -> Any:
            index = np.minimum(first + np.arange(self.settings.block), old.size - 1)
            return *jax.tree.map(lambda array: array[index], arguments), hyper

        firsts = range(0, old.size, self.settings.block)
        if self.recipe and pool.is_elsewhere() and len(firsts) > 1:
            blocks = pool.spread(_step_elsewhere, [(self._pickled, *block(first)) for first in firsts])
        else:
            blocks = in_parallel(lambda first: self._program(*block(first)), firsts)
        learned, optimizer, margins, cost, losses, slopes = jax.tree.map(
            lambda *parts: np.concatenate(parts)[: old.size], *blocks
        )
        sound = (np.isfinite(margins).all(axis=(1, 2)) & np.isfinite(cost))[:, None]
        here = old.learned.position
        # A step that made a run fail is taken back by half.
        position = np.where(sound | np.isnan(old.safe), learned.position, (here + old.safe) / 2)
        new = old._replace(
            learned=learned._replace(position=position),
            optimizer=optimizer,
            memory=memory.after(runs, normalised(margins, self.scales, np).min(axis=2), slopes, random),
            margins=np.where(sound, margins.min(axis=1), -np.inf),
            cost=cost,
            measured=here,
            safe=np.where(sound, here, old.safe),
        )
        return new, losses

    def _step(
        self,
        learned: Learned,
        optimizer: Any,
        fixed: Any,
        runs: Array,
        stopped: Array,
        hyper: Hyperparameters,
    ) -> Any:
        def total(learned: Learned, runs: Array) -> tuple[Array, Any]:
            residuals = [[partial(residual_rate, net) for net in learned.networks]] * bool(learned.networks)
            scored = self._score(self.space.values(learned.position, jnp), fixed, runs, *residuals)
            margins, cost = scored if isinstance(scored, tuple) else (scored, None)
            margins = margins.astype(float)
            losses = loss(self.settings, margins, cost, learned.slack, hyper)
            losses += self.settings.penalty * squared_norm(learned.networks)
            return losses.sum(), (margins, jnp.zeros(len(runs)) if cost is None else cost, losses)

        # Each run gets a copy of the position, so that one whose gradient is NaN can be left out alone.
        copies = jnp.repeat(learned.position[:, None], runs.shape[1], axis=1)
        (slope, slopes), seen = jax.grad(total, (0, 1), has_aux=True)(learned._replace(position=copies), runs)
        slope = jax.tree.map(lambda array: jnp.where(jnp.isfinite(array), array, 0), slope)
        slope = slope._replace(position=self._inward(learned.position, slope.position.sum(axis=1)))
        updates, optimizer = jax.vmap(self._optimizer.update)(slope, optimizer)
        rate = jnp.where(stopped, 0, -hyper.rate)
        learned = optax.apply_updates(learned, jax.tree.map(lambda update: (update.T * rate).T, updates))
        position = optax.projections.projection_box(learned.position, self.space.low, self.space.high)
        return learned._replace(position=position), optimizer, *seen, slopes

    def _inward(self, position: Array, slope: Array) -> Array:
        """Without the parts that push against a range's end, which would use up the clipped norm."""
        blocked = (position <= self.space.low) & (slope > 0) | (position >= self.space.high) & (slope < 0)
        return jnp.where(blocked, 0, slope)


def _step_elsewhere(recipe: bytes, *arguments: Any) -> Any:
    return _rebuilt(recipe)._program(*arguments)


@lru_cache(4)
def _rebuilt(recipe: bytes) -> Trainer:
    """A worker builds and compiles each trainer once."""
    return pickle.loads(recipe)()
