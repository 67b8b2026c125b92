"""Sampled margins of many runs of a claim on a grid, which JAX can differentiate."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from reach.simulation.adaptive import Batch
from reach.simulation.differentiable.fixed import simulate_on_grid
from reach.simulation.differentiable.kernel import one_kernel
from reach.simulation.differentiable.model import Model
from reach.simulation.differentiable.tape import on_rows
from reach.simulation.grid import Grid, even_times, fitted_grid
from stlset.search.scoring import Scorer, Scores
from synth.training.circuit import circuit
from synth.training.moving_windows import moving_robustness

MAX_EXPLICIT_STEPS = 20_000
STIFF = 10_000  # RK4 steps that a run would need
# Beyond both, building a circuit takes longer than compiling array code, which also grows with each signal.
MAX_CIRCUIT_INPUTS, MAX_CIRCUIT_SAMPLES = 20_000, 1_000


class GridScorer(Scorer):
    """A scorer that also chooses a grid from its accurate runs, and scores on that."""

    @cached_property
    def model(self) -> Model:
        return Model(self.simulator.ensemble, self.simulator.outputs)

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

    def on_grid(
        self,
        grid: Grid,
        parameters: Mapping[str, Any],
        points: Array,
        extra_rate: Callable[[Array], Array] | None = None,
    ) -> Scores:
        """Scores that JAX can differentiate, in the precision of `points`."""
        given = self.model.rows({**parameters, **self.space.values(points)}, len(points)).astype(points.dtype)
        signals = self.space.signals(points, grid.times, jnp)
        outputs = simulate_on_grid(self.model, grid, given, signals, extra_rate)
        margins = self._margins(grid.times, parameters, outputs)
        margins = jnp.where(jnp.isfinite(outputs[-1]).all(axis=0)[:, None], margins, jnp.nan)
        return Scores(margins, self._picked(grid.times, outputs))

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
