"""Sampled margins of many runs of a claim. They are only guesses."""

import copy
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple, Self

import numpy as np

from reach.deadline import Deadline
from reach.expression import Expr, name, names, number, substitute, walk
from reach.model.ensemble import Run
from reach.model.system import Range
from reach.simulation.adaptive import Batch, Signals, Simulator
from reach.simulation.grid import even_times, landmarks
from reach.simulation.runs import RunSpace
from reach.simulation.timetable import has_own_instants
from stlset.claim import Claim
from stlset.logic.formula import Formula, Past, Predicate, Temporal, window_parameters
from stlset.logic.semantics import duration
from stlset.search.batch_robustness import batch_robustness
from stlset.stretches import finite

SAMPLES = 500
MAX_STEPS = 20_000  # of one run, beside those that its jumps need
CROSSINGS = 500  # of one run, at which it is sampled too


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

    Runs are points of `space`, and parameters are given as one value per run. Margins are often decided where
    a run jumps or switches, so one that `has_own_instants` is also sampled on both sides of each.
    """

    def __init__(
        self,
        claim: Claim,
        parameters: Mapping[str, Range] | None = None,
        pieces: int = 24,
        watched: Watched = Watched(),  # noqa: B008
        tolerance: float = 1e-5,
    ) -> None:
        claim = finite(claim, parameters)
        self.claim, self._watched, self._tolerance = claim, watched, tolerance
        outputs: dict[Expr, Expr] = {}
        self.formulas = [on_outputs(formula, outputs) for formula in claim.formulas.values()]
        self.windows = list(dict.fromkeys(key for f in self.formulas for key in window_parameters(f)))
        self.signals = [signal.value for signal in outputs.values()]
        roots = [*outputs, *watched.expressions]
        ensemble = claim.ensemble.influencing(roots)
        self.simulator = Simulator(
            ensemble, roots, [key for key in names(*roots) if key in (parameters or ())]
        )
        self.has_own_instants = has_own_instants(ensemble)
        end = _latest_end(claim, self.formulas, {key: (parameters or {})[key] for key in self.windows})
        # Signals that are held stand still, but a past window moves on over them.
        has_past = any(isinstance(part, Past) for f in self.formulas for part in f.subformulas())
        spans = {key: (parameters or {})[key] for key in self.windows}
        self._held_for = float(_latest_end(replace(claim, hold=False), self.formulas, spans) - end) * has_past
        self.space = RunSpace(ensemble, end, pieces)
        marks = [*self.space.switches, *watched.times, float(claim.horizon), *_instants(self.formulas)]
        self.landmarks = landmarks(ensemble, float(end), marks)
        self.times = even_times(self.landmarks, SAMPLES)

    def sampling(self, times: np.ndarray) -> Self:
        """The same scorer at other times, which hold its `landmarks`."""
        other = copy.copy(self)
        other.times = times
        return other

    def run(self, point: np.ndarray) -> Run:
        """The run at a point, with the middle of every range and disturbance that cannot matter."""
        run, central = self.space.run(point), self.claim.ensemble.central_run()
        return Run(central.values | run.values, central.disturbances | run.disturbances)

    def simulate(
        self, parameters: Mapping[str, Any], points: np.ndarray, deadline: Deadline | None = None, **more: Any
    ) -> Batch:
        """Adaptive runs at `times`. The `Simulator` takes `more` options."""
        space = self.space
        signals = Signals(space.switches, space.signals(points, space.switches).transpose(2, 0, 1))
        values, steps = {**parameters, **space.values(points)}, MAX_STEPS + 20 * len(self.landmarks)
        options = self._tolerance, deadline, steps, CROSSINGS * self.has_own_instants
        return self.simulator(self.times, values, len(points), signals, *options, **more)

    def scores(self, parameters: Mapping[str, Any], batch: Batch) -> Scores:
        """The scores of runs from `simulate`."""
        margins = self.margins(parameters, batch.outputs, batch.limits)
        margins[~np.isfinite(batch.outputs[..., -1]).all(axis=1)] = np.nan
        return Scores(margins, self._picked(self.times, batch.outputs.T))

    def margins(
        self, parameters: Mapping[str, Any], outputs: np.ndarray, limits: np.ndarray | None = None
    ) -> np.ndarray:
        """The (run, requirement) margins of (run, output, time) values, and of the `limits` of a `Batch`."""
        first, runs = int(np.searchsorted(self.times, 0)), len(outputs)
        times, outputs = self.times[first:], outputs[:, : len(self.signals), first:]
        slack = 1e-6 * np.diff(times).min(initial=1.0)
        if limits is not None and limits.size:
            times, outputs = _with_limits(times, outputs, limits, 4 * slack)
        if self._held_for:
            times, outputs = _held(times, outputs, self._held_for)
        signals = {key: outputs[:, i] for i, key in enumerate(self.signals)}
        signals |= {key: np.broadcast_to(parameters[key], runs)[:, None] for key in self.windows}
        horizon, margins = float(self.claim.horizon), np.empty((runs, len(self.formulas)))
        for i, formula in enumerate(self.formulas):
            margins[:, i] = batch_robustness(formula, times, signals, horizon, runs, slack)
        return margins

    def cost(self, steps: float) -> float:
        """The instructions that it takes to simulate and score one run of so many steps."""
        program = self.simulator.program
        stepping = 15 * steps * (program.size + 8 * len(program.moving) + 10)
        return stepping + len(self.times) * (20 + 4 * len(program.moving) + 20 * len(self.signals))

    def read_by(self, requirement: int) -> list[int]:
        """The outputs that a requirement reads."""
        used = set(names(*self.formulas[requirement].expressions()))
        return [i for i, key in enumerate(self.signals) if key in used]

    def _picked(self, times: np.ndarray, outputs: Any) -> Any:
        return outputs[:, len(self.signals) :][np.searchsorted(times, self._watched.times)]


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


def _held(times: np.ndarray, outputs: np.ndarray, length: float) -> tuple[np.ndarray, np.ndarray]:
    later = times[..., -1:] + np.linspace(0, length, SAMPLES + 1)[1:]
    return np.concatenate([times, later], -1), np.pad(outputs, ((0, 0), (0, 0), (0, SAMPLES)), "edge")


def _with_limits(
    times: np.ndarray, outputs: np.ndarray, limits: np.ndarray, lead: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each run's times and outputs with its limits among them. A left one comes this `lead` earlier."""
    (runs, count, samples), places = outputs.shape, limits.shape[1]
    instants, values = limits[..., 0], limits[..., 1 : 1 + count].swapaxes(1, 2)
    # Places that are spare, undefined or before the start repeat the last sample.
    spare = ~(instants > times[0]) | np.isnan(values).any(axis=1)
    instants = np.where(spare, np.inf, instants)
    values = np.concatenate([np.where(spare[:, None], outputs[..., -1:], values), outputs], axis=2)
    times = np.broadcast_to(times, (runs, samples))
    order = np.argsort(np.hstack([instants, times]), axis=1, kind="stable")
    instants = np.minimum(instants - lead * (np.arange(places) % 2 == 0), times[:, -1:])
    order += (places + samples) * np.arange(runs)[:, None]
    merged = np.maximum.accumulate(np.hstack([instants, times]).ravel()[order], axis=1)
    return merged, values.swapaxes(0, 1).reshape(count, order.size).take(order, axis=1).swapaxes(0, 1)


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
