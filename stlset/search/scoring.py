"""Sampled margins of many runs of a claim, accurately or with gradients on a grid. They are only guesses."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from reach.expression import Expr, name, number, substitute, walk
from reach.model.ensemble import Run
from reach.model.system import Range
from reach.runtime import compiled
from reach.simulation.adaptive import RUNS, Batch, Integrator
from reach.simulation.fixed import simulate_on_grid
from reach.simulation.grid import Grid, even_times, fitted_grid, landmarks
from reach.simulation.kernel import in_parallel, one_kernel
from reach.simulation.model import Model
from reach.simulation.runs import RunSpace
from reach.simulation.stepping import Accuracy, Status
from reach.simulation.tape import on_rows
from stlset.claim import Claim
from stlset.logic.formula import Formula, Predicate, Temporal, window_parameters
from stlset.logic.semantics import duration
from stlset.search.circuit import circuit
from stlset.search.moving_windows import moving_robustness

ACCURACY = Accuracy(relative=1e-5, floor=3e-2, shortest=2e-4)
MAX_EXPLICIT_STEPS = 20_000
# Beyond both, building a circuit takes longer than compiling array code, which also grows with each signal.
MAX_CIRCUIT_INPUTS, MAX_CIRCUIT_SAMPLES = 20_000, 1_000


class Watched(NamedTuple):
    """Written-out expressions that are wanted at some times, beside the margins."""

    expressions: Sequence[Expr] = ()
    times: Sequence[float] = ()


class Scores(NamedTuple):
    """`margins` is (run, requirement), and NaN for a run that fails. `watched` is (time, expression, run)."""

    margins: Any
    watched: Any


class Scorer:
    """Scores the part of `claim` that matters. `parameters` are the ranges of those that are still free.

    Runs are points of `space`, and parameters are given as one value per run.
    """

    def __init__(
        self,
        claim: Claim,
        parameters: Mapping[str, Range] | None = None,
        pieces: int = 24,
        watched: Watched = Watched(),  # noqa: B008
    ) -> None:
        self.claim, self._watched = claim, watched
        outputs: dict[Expr, Expr] = {}
        self._formulas = [on_outputs(formula, outputs) for formula in claim.formulas.values()]
        self._windows = list(dict.fromkeys(key for f in self._formulas for key in window_parameters(f)))
        self._signals = [signal.value for signal in outputs.values()]
        roots = [*outputs, *watched.expressions]
        ensemble = claim.ensemble.influencing(roots)
        self.model = Model(ensemble, roots)
        end = _latest_end(claim, self._formulas, {key: (parameters or {})[key] for key in self._windows})
        self.space = RunSpace(ensemble, end, pieces)
        marks = [*self.space.switches, *watched.times, float(claim.horizon), *_instants(self._formulas)]
        self.landmarks = landmarks(ensemble, float(end), marks)
        self.times = even_times(self.landmarks, 500)
        self.stiff = False
        self._integrator = Integrator(self.model)

    def run(self, point: np.ndarray) -> Run:
        """The run at a point, with the middle of every range and disturbance that cannot matter."""
        run, central = self.space.run(point), self.claim.ensemble.central_run()
        return Run(central.values | run.values, central.disturbances | run.disturbances)

    def simulate(self, parameters: Mapping[str, Any], points: np.ndarray) -> Batch:
        """Adaptive runs at `times`. The implicit solver is compiled only once most runs have needed it."""
        given = self.model.rows({**parameters, **self.space.values(points)}, len(points), np)
        arguments = self.times, given, self.space.signals(points, self.times), ACCURACY
        batch = self._integrator(*arguments, self.stiff)
        if not self.stiff and (batch.status == Status.STIFF).sum() > (batch.status == Status.FINE).sum():
            self.stiff = True
            batch = self._integrator(*arguments, self.stiff)
        return batch

    def scores(self, parameters: Mapping[str, Any], batch: Batch) -> Scores:
        """The scores of runs from `simulate`."""
        count = batch.outputs.shape[-1]
        windows = {key: np.broadcast_to(parameters[key], count) for key in self._windows}

        def block(first: int) -> np.ndarray:
            runs = np.minimum(first + np.arange(RUNS), count - 1)
            return self._accurate_margins({k: v[runs] for k, v in windows.items()}, batch.outputs[..., runs])

        margins = np.concatenate(in_parallel(block, range(0, count, RUNS)))[:count]
        margins[~np.isfinite(batch.outputs[-1]).all(axis=0)] = np.nan
        return Scores(margins, self._picked(self.times, batch.outputs))

    def grid(self, batch: Batch, least: int, share: float = 1.0, density: float = 1.0) -> Grid:
        """A grid that serves this share of the runs from `simulate`, with at least `least` steps."""
        fine, need = batch.status == Status.FINE, np.zeros(len(self.times))
        if fine.any():
            totals = batch.need[:, fine].sum(axis=0)
            served = batch.need[:, fine][:, totals <= np.quantile(totals, share)]
            need = density * np.quantile(served, max(share, 0.9), axis=1)
        if self.stiff and (not fine.any() or need.sum() > MAX_EXPLICIT_STEPS / 5 or fine.mean() < share / 2):
            return Grid(even_times(self.landmarks, least), method="implicit")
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

    @cached_property
    def _accurate_margins(self) -> Callable[..., np.ndarray]:
        return compiled(lambda parameters, outputs: self._margins(self.times, parameters, outputs))

    def _margins(self, times: np.ndarray, parameters: Mapping[str, Any], outputs: Array) -> Array:
        first, runs = int(np.searchsorted(times, 0)), outputs.shape[-1]
        times, outputs, horizon = (
            times[first:],
            outputs[first:, : len(self._signals)],
            float(self.claim.horizon),
        )
        if not self._formulas:
            return jnp.zeros((runs, 0), outputs.dtype)
        small = outputs.size <= MAX_CIRCUIT_INPUTS * runs or len(times) <= MAX_CIRCUIT_SAMPLES
        if small and not self._windows:
            roots, inputs = circuit(self._formulas, times, self._signals, horizon)
            return one_kernel(on_rows(roots, inputs, inline_up_to=0))(outputs.reshape(-1, runs)).T
        signals = {key: row.T for key, row in zip(self._signals, jnp.unstack(outputs, axis=1), strict=True)}
        signals |= {key: jnp.broadcast_to(parameters[key], runs)[:, None] for key in self._windows}
        return jnp.stack([moving_robustness(f, times, signals, horizon) for f in self._formulas], axis=-1)

    def _picked(self, times: np.ndarray, outputs: Any) -> Any:
        return outputs[:, len(self._signals) :][np.searchsorted(times, self._watched.times)]


def on_outputs(formula: Formula, outputs: dict[Expr, Expr]) -> Formula:
    """The formula over named outputs of the simulation, which `outputs` collects. Only at() stays outside."""
    if not isinstance(formula, Predicate):
        operands = tuple(on_outputs(operand, outputs) for operand in formula.operands)
        return replace(formula, operands=operands)  # type: ignore[type-var]
    pinned: dict[Expr, Expr] = {}

    def outer(node: Expr) -> Expr:
        if node in pinned or (node.is_number and node is not formula.margin):
            return pinned.get(node, node)
        return outputs.setdefault(node, name(f"#{len(outputs)}"))

    for node in walk([formula.margin]):
        if node.op == "at" or any(arg in pinned for arg in node.args):
            pinned[node] = Expr(node.op, tuple(map(outer, node.args)))
    return Predicate(number(0), outer(formula.margin))


def _latest_end(claim: Claim, formulas: list[Formula], windows: Mapping[str, Range]) -> Fraction:
    """How long the model must run, with each end of a window as late as its parameters can make it."""

    def latest(roots: list[Expr]) -> list[Expr]:
        used = [node.value for node in walk(roots) if node.op == "name" and node.value in windows]
        if not used:
            return roots
        corners = itertools.product(*([number(end) for end in windows[key]] for key in used))
        ends = [substitute(roots[1:], dict(zip(used, corner, strict=True)))[0] for corner in corners]
        return [number(0), max(ends, key=lambda end: end.value)] if all(e.is_number for e in ends) else roots

    if claim.hold:
        return claim.horizon
    return max([claim.horizon, *(duration(f.rewritten(latest), claim.horizon) for f in formulas)])


def _instants(formulas: list[Formula]) -> list[float]:
    """The ends of fixed windows and the times of at(), where margins are often decided."""
    parts = [part for formula in formulas for part in formula.subformulas()]
    ends = [end for part in parts if isinstance(part, Temporal) and part.window for end in part.window]
    ends += [n.args[1] for formula in formulas for n in walk(formula.expressions()) if n.op == "at"]
    return [float(end.value) for end in ends if end.is_number]
