"""Margins of runs under networks whose weights JAX can differentiate."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from reach.expression import Expr, walk
from reach.expression.network import Network, Output
from reach.simulation.differentiable.model import StandIns
from reach.simulation.grid import Grid
from stlset.claim import Claim
from stlset.search.scoring import Scores
from stlset.traces.sampled import robustness
from synth.loading import Problem
from synth.solving.objective import Objective
from synth.training.scoring import Followed, GridScorer, with_value

INSTANTS = 16  # at which the inputs of the networks are kept


class Conditions(NamedTuple):
    """The runs stand still after this `share` of their time. See `SmoothScorer` for the `temperature`."""

    stand_ins: StandIns
    share: Any
    temperature: Any
    scales: Any  # typical sizes of the margins


class Scored(NamedTuple):
    """`margins` is (run, requirement). `inputs` has (time, run, input) values for each use of a network."""

    margins: Array
    cost: Array | None
    inputs: list[Array]


class SmoothScorer(GridScorer):
    """A margin has its exact value, but the gradient of a soft minimum, which every instant shares in.

    One instant's gradient serves a few parameters, but teaches a network too little.
    """

    @cached_property
    def uses(self) -> list[tuple[Network, tuple[Expr, ...]]]:
        """Each network that matters, with its inputs."""
        roots = [*(value for _, value in self.simulator.ensemble.system.entries()), *self.simulator.outputs]
        nodes = [node for node in walk(roots) if isinstance(node.op, Output)]
        return list(dict.fromkeys((node.op.network, node.args) for node in nodes))  # type: ignore[attr-defined]

    def _further_outputs(self) -> list[Expr]:
        return [value for _, values in self.uses for value in values]

    def under(
        self,
        conditions: Conditions,
        grid: Grid,
        parameters: Mapping[str, Any],
        points: Array,
        followed: Followed | None,
    ) -> tuple[Scores, list[Array]]:
        stop = jnp.where(conditions.share < 1, grid.times[-1] * conditions.share, jnp.inf).astype(
            points.dtype
        )
        times, outputs = self._outputs(grid, parameters, points, followed, conditions.stand_ins, stop=stop)
        sound = jnp.isfinite(outputs).all(axis=(0, 1))
        # A run that fails takes the values of one that does not, so that sums over runs stay finite.
        outputs = jnp.nan_to_num(
            jnp.where(sound, outputs, lax.stop_gradient(outputs[..., sound.argmax(), None]))
        )
        edges = np.cumsum([len(self.simulator.outputs), *(len(values) for _, values in self.uses)])
        outputs, *inputs = jnp.split(outputs, edges[:-1], axis=1)
        margins = jnp.where(
            sound[:, None], self._smooth(times, parameters, outputs, conditions, followed), jnp.nan
        )
        kept = np.searchsorted(times, np.linspace(times[0], times[-1], INSTANTS, endpoint=False))
        return Scores(margins, self._picked(times, outputs)), [each[kept].swapaxes(1, 2) for each in inputs]

    def _smooth(
        self,
        times: np.ndarray,
        parameters: Mapping[str, Any],
        outputs: Array,
        conditions: Conditions,
        followed: Followed | None,
    ) -> Array:
        if self.windows or not self.formulas:
            margins = self._margins(times, parameters, outputs)
            return with_value(margins, followed.margins) if followed else margins
        exact = followed.margins if followed else self._margins(times, parameters, lax.stop_gradient(outputs))
        widths = conditions.temperature * (
            jnp.abs(jnp.nan_to_num(exact)).mean(axis=0) + 0.02 * conditions.scales
        )
        first = int(np.searchsorted(times, 0))
        signals = {key: outputs[first:, i].T for i, key in enumerate(self.signals)}
        options: dict[str, Any] = {"horizon": float(self.claim.horizon), "method": "logsumexp"}
        soft = jnp.stack(
            [
                jnp.broadcast_to(
                    robustness(f, times[first:], signals, smooth=1 / width, **options), len(exact)
                )
                for f, width in zip(self.formulas, widths, strict=True)
            ],
            axis=1,
        )
        return with_value(soft, exact)


class NetworkObjective(Objective):
    """The objective of one candidate at a time."""

    scorers: list[SmoothScorer]  # type: ignore[assignment]

    def __init__(self, problem: Problem, claims: Sequence[Claim]) -> None:
        super().__init__(problem, SmoothScorer, claims)
        self.uses = [network for scorer in self.scorers for network, _ in scorer.uses]

    def under(
        self, conditions: Conditions, grids: Sequence[Grid], values: Array, runs: Array, followed: Any
    ) -> Scored:
        """`values` are the problem's parameters, as (run, parameter). `followed` is from `follow`."""
        parameters, points = self._flattened(values[None], runs[None], jnp)
        scales = jnp.split(conditions.scales, np.cumsum([len(each.formulas) for each in self.scorers])[:-1])
        scores, inputs = zip(
            *(
                scorer.under(conditions._replace(scales=own), grid, parameters, points[:, part], accurate)
                for scorer, own, grid, part, accurate in zip(
                    self.scorers, scales, grids, self._parts, followed, strict=True
                )
            ),
            strict=True,
        )
        cost = self._cost(values[:1], list(scores), jnp) if self.has_goal else None
        margins = jnp.concatenate([score.margins for score in scores], axis=1)
        return Scored(margins, cost, [each for group in inputs for each in group])
