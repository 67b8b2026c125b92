"""A guess at the skew that keeps runs side by side. Nothing here needs to be right.

Runs count as side by side when their *features* agree: the states in nonlinear terms, divisors and
arguments of log and sqrt relative to their size, and the arguments of other functions as they are.
Along the central run, a deviation
obeys d' = J d + f skew. The feedback skew = -K(t) d that minimises the squares of the features' deviations
and of skew is a linear-quadratic regulator. It looks ahead, so runs line up gently, well before a spike.
"""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple

import numpy as np
from scipy.linalg import expm

from reach.arithmetic.interval import Array
from reach.arithmetic.rounding import quietly
from reach.deadline import Deadline
from reach.expression import ONE, ZERO, Expr, name, names, number, substitute, walk
from reach.expression.floats import evaluator
from reach.model.ensemble import Ensemble
from reach.model.linear import linearise
from reach.model.prepared import Model
from reach.model.system import System
from reach.simulation.accurate import SimulationError, simulate

_MOVE = 0.1  # of the features, between two times of a plan
_FLOOR = 1e-5  # of a feature's peak, below which it is not resolved
_PRICE = 5.0  # of skew, beside a feature's deviation
_FIRST_TIMES, _MOST_TIMES, _ROUNDS = 128, 6000, 6
_MOST_ENTRIES = 3_000_000  # of all Jacobians


class Plan(NamedTuple):
    times: Array
    gains: Array  # [time, state]: K
    rates: Array  # [time]: K f, at which a lead decays


def _resolved(sizes: Array, floor: float = 1e-6) -> Array:
    """A size this far below the largest is no longer resolved relative to itself."""
    return sizes + floor * sizes.max(initial=0) + 1e-100


class Steering:
    """For a model without clocks."""

    def __init__(self, model: Model) -> None:
        self.states = [f"x{i}" for i in range(len(model.states))]
        renamed = dict(zip(model.states, map(name, self.states), strict=True))
        rates = substitute(
            model.dynamics.values(), renamed | {k: number(x.middle) for k, x in model.signals.items()}
        )
        nodes = [node for node in walk(rates) if node.args and names(node)]
        terms = linearise(rates, str, lambda node, *_: {node: ONE})
        bending = set(names(*(term for form in terms for term in form if isinstance(term, Expr))))
        moving = [value for key, value in renamed.items() if key != "t" and model.dynamics[key] is not ZERO]
        relative = [state for state in moving if state.value in bending]
        relative += [n.args[n.op == "div"] for n in nodes if n.op in ("div", "log", "sqrt")]
        absolute = [n.args[0] for n in nodes if n.op in ("exp", "sin", "cos", "tan", "tanh", "atan")]
        features = dict.fromkeys(relative, True) | dict.fromkeys(absolute, False)
        features = {feature: is_relative for feature, is_relative in features.items() if names(feature)}
        self._relative, self._values = np.array([*features.values()], bool), evaluator([*rates, *features])
        self._system = System(dict(zip(self.states, rates, strict=True)))

    @quietly
    def plan(self, centre: Array, extent: Array, length: float, deadline: Deadline) -> Plan:
        """For the run from `centre`, over this length of time. `extent` is the set's radius there."""
        times, path = self._path(centre, length, deadline)
        count, peak = len(centre), _resolved(abs(path).max(0))
        nudges = 1e-6 * (abs(path) + 1e-3 * peak)
        values = self._evaluated(path[:, None] + np.eye(count + 1, count) * nudges[:, None])
        slopes = np.nan_to_num(
            (values[:, :-1] - values[:, -1:]) / nudges[..., None] * peak[:, None], posinf=0, neginf=0
        )
        slopes, rates = (
            slopes.transpose(0, 2, 1),
            np.nan_to_num(values[:, -1, :count] / peak, posinf=0, neginf=0),
        )
        jacobians, scales = slopes[:, :count] / peak[:, None], self._scales(values[:, -1, count:])
        features, steps = slopes[:, count:] / scales[..., None], np.diff(times)
        # No skew brings together what differs by as much as its size.
        features /= 1 + 3 * (abs(features[0]) @ (extent / peak))[:, None]
        moves = self._moves(values[:, -1, count:]) + steps / length
        flows = np.nan_to_num(expm((jacobians[:-1] + jacobians[1:]) * (steps / 2)[:, None, None]))
        cost, gains = np.zeros((count, count)), np.zeros((len(times), count))
        for i in reversed(range(len(steps))):
            cost += moves[i] * features[i + 1].T @ features[i + 1]
            push = steps[i] * rates[i + 1]
            gains[i] = push @ cost @ flows[i] / (_PRICE * moves[i] + push @ cost @ push)
            closed = flows[i] - np.outer(push, gains[i])
            cost = closed.T @ cost @ closed + _PRICE * moves[i] * np.outer(gains[i], gains[i])
        gains = np.nan_to_num(gains, posinf=0, neginf=0)
        return Plan(times, gains / peak, (gains * rates).sum(1))

    def _path(self, centre: Array, length: float, deadline: Deadline) -> tuple[Array, Array]:
        """The run, on times between which its features move little. Where it fails, it stays put."""
        ensemble = Ensemble(self._system, dict(zip(self.states, map(Fraction, centre.tolist()), strict=True)))
        times, most = (
            np.linspace(0, length, _FIRST_TIMES + 1),
            min(_MOST_TIMES, _MOST_ENTRIES // len(centre) ** 2),
        )
        for left in reversed(range(_ROUNDS)):
            try:
                run = simulate(ensemble, times, deadline=deadline)
            except SimulationError as error:
                run, left = error.values, 0
            path = np.stack([run[key] for key in self.states], axis=1)
            path = np.where(np.isfinite(path), path, centre)
            moves = self._moves(self._evaluated(path)[:, len(centre) :])
            parts = np.ceil(moves / max(_MOVE, 2 * moves.sum() / most)).clip(1, 16).astype(int)
            if not left or parts.max() <= 2 or parts.sum() > 2 * most:
                break
            times = np.interp(np.arange(parts.sum() + 1), np.cumsum([0, *parts]), times)
        return times, path

    def _evaluated(self, points: Array) -> Array:
        """The rates and then the features, along the last axis."""
        found = self._values(dict(zip(self.states, np.moveaxis(points, -1, 0), strict=True)))
        return np.stack(np.broadcast_arrays(*found, points[..., 0])[:-1], axis=-1)

    def _scales(self, features: Array) -> Array:
        sizes = np.nan_to_num(abs(features), posinf=0)
        # A feature that passes through 0 is measured against its peak.
        floor = np.where((features.min(0) < -_FLOOR * sizes.max(0)) & (features.max(0) > 0), 1.0, _FLOOR)
        return np.where(self._relative, sizes + floor * _resolved(sizes.max(0), 1e-9), 1.0)

    def _moves(self, features: Array) -> Array:
        scales = self._scales(features)
        moves = abs(np.diff(features, axis=0)) / np.minimum(scales[:-1], scales[1:])
        return np.nan_to_num(moves, posinf=0).max(1, initial=0).clip(max=10)
