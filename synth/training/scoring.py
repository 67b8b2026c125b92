"""Sampled margins of many runs of a claim on a grid, which JAX can differentiate."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from reach.expression import Expr
from reach.expression.network import Network, Weights
from reach.simulation.adaptive import Batch
from reach.simulation.differentiable.fixed import simulate_on_grid
from reach.simulation.differentiable.kernel import one_kernel
from reach.simulation.differentiable.model import Model, StandIns
from reach.simulation.differentiable.replay import TrailModel, replay
from reach.simulation.differentiable.tape import on_rows
from reach.simulation.differentiable.trails import Trail, shown_times, trail_of, trail_options
from reach.simulation.grid import Grid, even_times, fitted_grid
from stlset.search.scoring import Scorer, Scores
from synth.training.circuit import circuit
from synth.training.moving_windows import moving_robustness

MAX_EXPLICIT_STEPS = 20_000
STIFF = 10_000  # RK4 steps that a run would need
# Beyond both, building a circuit takes longer than compiling array code, which also grows with each signal.
MAX_CIRCUIT_INPUTS, MAX_CIRCUIT_SAMPLES = 20_000, 1_000
_HUGE = 1e30  # beyond which a value is the 1e300 of a mode


class Followed(NamedTuple):
    """Accurate runs: the trail along which JAX differentiates them, and their (run, requirement) margins.

    A mode that fails would leave no slope to anything else. So in each run it counts only a `limit`, which
    still exceeds the other signals.
    """

    trail: Trail
    margins: Any
    limit: Any


class GridScorer(Scorer):
    """A scorer that also chooses a grid from its accurate runs, and scores on that."""

    @cached_property
    def model(self) -> Model | TrailModel:
        if self.has_own_instants:
            return TrailModel(self.simulator.program, self._further_outputs())
        return Model(self.simulator.ensemble, [*self.simulator.outputs, *self._further_outputs()])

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
        part.simulator = self.simulator.with_weights(weights or {})
        batch = part.simulate(
            parameters, points.astype(float), trail=trail_options(grid, len(self.landmarks))
        )
        held = batch.outputs[..., np.minimum(np.arange(len(whole.times)), len(part.times) - 1)]
        margins = whole.scores(parameters, batch._replace(outputs=held)).margins
        trail = trail_of(self.simulator.program, batch, grid, points.dtype)
        sizes = np.abs(np.hstack([held.reshape(len(held), -1), batch.limits[..., 1:].reshape(len(held), -1)]))
        limit = 2 * sizes.max(axis=1, where=sizes < _HUGE, initial=0)
        limit = np.where(limit > 0, limit, 1)
        margins = np.where(np.abs(margins) > _HUGE, np.sign(margins) * limit[:, None], margins)
        return Followed(trail, margins.astype(points.dtype), limit.astype(points.dtype))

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
        return shown_times(grid), jnp.where(
            jnp.abs(outputs) > _HUGE, jnp.sign(outputs) * followed.limit, outputs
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
