"""Sampled margins of many runs of a claim on a grid, which JAX can differentiate."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from reach.expression import Expr
from reach.expression.network import Network, Weights
from reach.simulation.adaptive import Batch, Simulator
from reach.simulation.differentiable.fixed import simulate_on_grid
from reach.simulation.differentiable.kernel import one_kernel
from reach.simulation.differentiable.model import Model, StandIns
from reach.simulation.differentiable.replay import TrailModel, replay
from reach.simulation.differentiable.tape import on_rows
from reach.simulation.differentiable.trails import Trail, shown_times, trail_of, trail_options
from reach.simulation.grid import Grid, even_times, fitted_grid
from stlset.search.scoring import Scorer, Scores
from synth.training.circuit import circuit
from synth.training.modes import HUGE, ModeSignals
from synth.training.moving_windows import moving_robustness

MAX_EXPLICIT_STEPS = 20_000
STIFF = 10_000  # RK4 steps that a run would need
# Beyond both, building a circuit takes longer than compiling array code, which also grows with each signal.
MAX_CIRCUIT_INPUTS, MAX_CIRCUIT_SAMPLES = 20_000, 1_000


class Followed(NamedTuple):
    """Accurate runs: the trail along which JAX differentiates them, and their (run, requirement) margins.

    Those have the stand-ins of `ModeSignals`, with these `limits`.
    """

    trail: Trail
    margins: Any
    limits: Any


class GridScorer(Scorer):
    """A scorer that also chooses a grid from its accurate runs, and scores on that."""

    @cached_property
    def model(self) -> Model | TrailModel:
        if self.has_own_instants:
            return TrailModel(self._follower.program, self._further_outputs())
        return Model(self.simulator.ensemble, [*self.simulator.outputs, *self._further_outputs()])

    @cached_property
    def _modes(self) -> ModeSignals:
        return ModeSignals(self.simulator.ensemble, self.simulator.outputs[: len(self.signals)])

    @cached_property
    def _follower(self) -> Simulator:
        own = self.simulator
        return Simulator(own.ensemble, [*own.outputs, *self._modes.guards], own.program.given)

    def _further_outputs(self) -> list[Expr]:
        return []

    def grid(self, batch: Batch, least: int, share: float = 1.0, density: float = 1.0) -> Grid:
        """A grid that serves this share of the runs from `simulate`, with at least `least` steps."""
        efforts = batch.efforts[batch.status == 0]
        stiff = efforts[:, -1] > STIFF
        if stiff.sum() > (~stiff).sum():
            return Grid(even_times(self.landmarks, least), method="implicit")
        need = np.zeros(len(self.times))
        if len(efforts := efforts[~stiff]):
            served = efforts[efforts[:, -1] <= np.quantile(efforts[:, -1], share)]
            need = density * np.quantile(np.diff(served), max(share, 0.9), axis=0)
        return fitted_grid(
            self.landmarks, self.times, need * min(1, MAX_EXPLICIT_STEPS / (1 + need.sum())), least
        )

    def follow(
        self,
        grid: Grid,
        parameters: Mapping[str, Any],
        points: np.ndarray,
        weights: Mapping[Network, Weights] | None = None,
        share: float = 1.0,
    ) -> Followed | None:
        """Accurate runs, if they have instants of their own. They stop after a `share` of their time."""
        if not self.has_own_instants:
            return None
        whole = self.sampling(grid.times)
        part = self.sampling(grid.times[: np.searchsorted(grid.times, share * grid.times[-1]) + 1])
        part.simulator = self._follower.with_weights(weights or {})
        batch = part.simulate(
            parameters, points.astype(float), trail=trail_options(grid, len(self.landmarks))
        )
        trail, own = trail_of(self._follower.program, batch, grid, points.dtype), len(self.simulator.outputs)
        held = batch.outputs[..., np.minimum(np.arange(len(whole.times)), len(part.times) - 1)]
        margins = whole.scores(parameters, batch._replace(outputs=held[:, :own])).margins
        limits = self._modes.limits(held[:, : len(self.signals)], margins)
        if self._modes.places:
            held, sides = held.T, batch.limits.transpose(1, 2, 0)
            held, sides = (
                self._modes.softened(held, own, limits),
                self._modes.softened(sides[:, 1:], own, limits),
            )
            sides = np.concatenate([batch.limits[..., :1], sides.transpose(2, 0, 1)], axis=2)
            margins = np.where(np.abs(margins) > HUGE, whole.margins(parameters, held.T, sides), margins)
        return Followed(trail, margins.astype(points.dtype), limits.astype(points.dtype))

    def on_grid(
        self,
        grid: Grid,
        parameters: Mapping[str, Any],
        points: Array,
        extra_rate: Callable[[Array], Array] | None = None,
        followed: Followed | None = None,
    ) -> Scores:
        """Scores that JAX can differentiate, in the precision of `points`."""
        times, outputs = self._outputs(grid, parameters, points, followed, extra_rate=extra_rate)
        margins = self._margins(times, parameters, outputs)
        margins = with_value(margins, followed.margins) if followed else margins
        margins = jnp.where(jnp.isfinite(outputs[-1]).all(axis=0)[:, None], margins, jnp.nan)
        return Scores(margins, self._picked(times, outputs))

    def _outputs(
        self,
        grid: Grid,
        parameters: Mapping[str, Any],
        points: Array,
        followed: Followed | None,
        stand_ins: StandIns | None = None,
        **options: Any,
    ) -> tuple[np.ndarray, Array]:
        """Some times, and the (time, output, run) values. `options` are those of `simulate_on_grid`."""
        model, signals = self.model, self.space.signals(points, grid.times, jnp)
        given = model.rows({**parameters, **self.space.values(points)}, len(points)).astype(points.dtype)
        if isinstance(model, Model):
            return grid.times, simulate_on_grid(model, grid, given, signals, stand_ins=stand_ins, **options)
        assert followed is not None
        outputs = replay(model, grid, followed.trail, given, signals, stand_ins)
        return shown_times(grid), self._modes.softened(
            outputs, len(self.simulator.outputs), followed.limits, jnp
        )

    def _margins(self, times: np.ndarray, parameters: Mapping[str, Any], outputs: Array) -> Array:
        first, runs = int(np.searchsorted(times, 0)), outputs.shape[-1]
        times, outputs, horizon = (
            times[first:],
            outputs[first:, : len(self.signals)],
            float(self.claim.horizon),
        )
        if not self.formulas:
            return jnp.zeros((runs, 0), outputs.dtype)
        small = outputs.size <= MAX_CIRCUIT_INPUTS * runs or len(times) <= MAX_CIRCUIT_SAMPLES
        if small and not self.windows:
            roots, inputs = circuit(self.formulas, times, self.signals, horizon)
            return one_kernel(on_rows(roots, inputs, inline_up_to=0))(outputs.reshape(-1, runs)).T
        signals = {key: row.T for key, row in zip(self.signals, jnp.unstack(outputs, axis=1), strict=True)}
        signals |= {key: jnp.broadcast_to(parameters[key], runs)[:, None] for key in self.windows}
        return jnp.stack([moving_robustness(f, times, signals, horizon) for f in self.formulas], axis=-1)


def with_value(computed: Array, value: Array) -> Array:
    """The value, with the derivative of what was computed."""
    return value + (computed - lax.stop_gradient(computed))
