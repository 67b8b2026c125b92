"""A trust-region Gauss-Newton method within bounds, for many starts side by side.

Sensitivities are differences of adaptive runs, so they hold across events and switches whose times move.
Each step is tried at three lengths, with and without a correction for the curvature that the first try met
(the geodesic acceleration of Transtrum and Sethna), since the valleys of such fits are narrow and bent.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from synth.fitting.misfit import Terms
from synth.fitting.points import Box, Points
from synth.fitting.runs import Effort

MOST_ENTRIES = 5_000_000  # of the sensitivities that are held at once
_LENGTHS = np.array([0.3, 1, 3])  # in radii
_LONGEST, _SHORTEST = 3.0, 1e-9  # radii
_DIFFERENCE = 3e-5
_MEMORY = 8  # steps over which progress is judged
_CATCHING_UP = 20  # a start is dropped if it needs more such stretches to reach the best


class Cost(Protocol):
    @property
    def laplace(self) -> np.ndarray: ...
    def terms(self, values: np.ndarray, effort: Effort) -> Terms: ...
    def sigmas(self, terms: Terms) -> np.ndarray:
        """Those that count: `terms.sigmas`, but for factors that are chosen anew at each point."""

    def cost(self, terms: Terms) -> np.ndarray: ...
    def resolution(self, cost: Any) -> Any: ...


def scored(cost: Cost, points: Points, effort: Effort) -> Points:
    size = max(1, MOST_ENTRIES // max(len(cost.laplace), 1))
    parts = [points.values[i : i + size] for i in range(0, len(points.values), size)]
    return points._replace(costs=np.concatenate([cost.cost(cost.terms(part, effort)) for part in parts]))


def descended(
    cost: Cost,
    box: Box,
    starts: Points,
    effort: Effort,
    *,
    steps: int,
    rival: float = np.inf,
    finishing: bool = False,
    report: Callable[[float], None] = lambda best: None,
) -> Points:
    """The optimum near each start, unless that falls hopelessly behind the others or the cost of a `rival`.

    `finishing` takes central differences, and goes on while the smallest gains are made.
    """
    points = scored(cost, starts._replace(values=starts.values.copy()), effort)
    radii, past = np.full(len(points.costs), 0.1 if finishing else 1.0), [points.costs.copy()]
    going = np.flatnonzero(np.isfinite(points.costs) & (box.low < box.high).any())
    size = max(1, MOST_ENTRIES // max(len(cost.laplace) * len(box.low), 1))
    while going.size and len(past) <= steps and not effort.deadline.passed:
        for part in np.split(going, range(size, len(going), size)):
            with np.errstate(all="ignore"):
                values, costs, lengths = _Step(cost, box, points.take(part), effort).best(
                    radii[part], finishing
                )
            gains = costs < points.costs[part]
            points.values[part[gains]], points.costs[part[gains]] = values[gains], costs[gains]
            radii[part] = np.minimum(
                np.where(gains, lengths, np.minimum(lengths, radii[part]) / 20), _LONGEST
            )
        past.append(points.costs.copy())
        now, best = points.costs[going], min(rival, points.costs.min())
        enough = np.maximum(cost.resolution(now) * (0.01 if finishing else 5), (now - best) / _CATCHING_UP)
        gained = past[-1 - _MEMORY][going] - now if len(past) > _MEMORY else np.inf
        going = going[(gained > enough) & (radii[going] > _SHORTEST)]
        report(best)
    return points


class _Step:
    """Moves are in units of y, where value = knee*sinh(y), or of the range's width in y if that is less."""

    def __init__(self, cost: Cost, box: Box, points: Points, effort: Effort) -> None:
        self._cost, self._box, self._points, self._effort = cost, box, points, effort
        self._y, low, high = (np.arcsinh(each / points.knees) for each in (points.values, box.low, box.high))
        self._units = np.minimum(high - low, 1)
        self._below, self._above = (np.nan_to_num((end - self._y) / self._units) for end in (low, high))

    def best(self, radii: np.ndarray, central: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of the moves that are tried from each point: the best one's values, cost and length."""
        here, slopes = self._sensitivities(central)
        spreading, here = slopes.sigmas / here.sigmas, here._replace(sigmas=self._cost.sigmas(here))
        ratios = here.errors / here.sigmas
        # |r| is bounded by the parabola that touches it here.
        weights = np.where(self._cost.laplace, 1 / np.maximum(abs(ratios), 1e-6), 1)
        pulls, scaled = weights * ratios, slopes.errors / here.sigmas
        gradient = (scaled * pulls + spreading * (1 - pulls * ratios)).sum(axis=2) + slopes.price
        # Fisher's information has 2 for 1 + r^2, its mean. That would overshoot where sigma is far too small.
        curvature = (scaled * weights) @ scaled.mT + (spreading * (1 + pulls * ratios)) @ spreading.mT
        solve = self._damped(gradient, curvature, radii[:, None] * _LENGTHS)

        moves = self._clipped(solve(gradient[:, None]))
        first = self._terms(moves)
        bend = np.nan_to_num((first.errors - here.errors - moves @ slopes.errors) / here.sigmas)
        corrected = self._clipped(moves + solve((bend * weights) @ scaled.mT))
        costs = np.hstack([self._cost.cost(first), self._cost.cost(self._terms(corrected))])
        chosen = np.arange(len(costs)), costs.argmin(axis=1)
        lengths = np.tile(np.linalg.norm(moves, axis=2), 2)
        return self._values(np.hstack([moves, corrected]))[chosen], costs[chosen], lengths[chosen]

    def _sensitivities(self, central: bool) -> tuple[Terms, Terms]:
        """The terms as (point, 1, ...), and their slopes as (point, parameter, ...)."""
        size = self._y.shape[1]
        up, down = np.minimum(self._above, _DIFFERENCE), np.maximum(self._below, -_DIFFERENCE)
        ends = [up, down] if central else [np.where(up >= -down, up, down)]
        terms = self._terms(np.hstack([0 * up[:, None], *(end[:, None] * np.eye(size) for end in ends)]))
        widths, slopes = up - down if central else ends[0], []
        for part in terms:
            change = part[:, 1 : size + 1] - (part[:, size + 1 :] if central else part[:, :1])
            slope = change / (widths[..., None] if part.ndim == 3 else widths)
            slopes.append(np.where(np.isfinite(slope), slope, 0))
        return Terms(*(part[:, :1] for part in terms)), Terms(*slopes)

    def _damped(
        self, gradient: np.ndarray, curvature: np.ndarray, lengths: np.ndarray
    ) -> Callable[[np.ndarray], np.ndarray]:
        """g -> -(H + damping)^-1 g, with the dampings that give the gradient's moves these lengths.

        Parameters that would leave their range at once are held.
        """
        scale = np.maximum(abs(curvature).max(axis=(1, 2)), abs(gradient).max(axis=1))[:, None, None] + 1e-300
        curvature, outward = np.nan_to_num(curvature / scale), -gradient
        free = np.ones(gradient.shape, bool)
        for _ in range(3):
            free &= np.where(outward > 0, self._above, -self._below) > 1e-9
            values, vectors = np.linalg.eigh(curvature * free[:, None] * free[..., None])
            values, vectors = np.maximum(values, 0)[:, None], vectors * free[..., None]
            along = np.nan_to_num(gradient[:, None] / scale) @ vectors
            damping = np.full((*lengths.shape, 1), 1e-16)
            for _ in range(12):  # Newton's method on 1/length, which rises to its root
                squares = (along / (values + damping)) ** 2
                length = np.sqrt(squares.sum(axis=2, keepdims=True))
                slope = (squares / (values + damping)).sum(axis=2, keepdims=True)
                damping += np.fmax((length / lengths[..., None] - 1) * length**2 / slope, 0)
            outward = -((along / (values + damping)) @ vectors.mT)[:, 1]
        return lambda pull: np.nan_to_num(-((pull / scale) @ vectors / (values + damping)) @ vectors.mT)

    def _clipped(self, moves: np.ndarray) -> np.ndarray:
        return np.clip(moves, self._below[:, None], self._above[:, None])

    def _values(self, moves: np.ndarray) -> np.ndarray:
        moved = self._points.knees[:, None] * np.sinh(self._y[:, None] + self._units[:, None] * moves)
        return np.where(
            moves == 0, self._points.values[:, None], np.clip(moved, self._box.low, self._box.high)
        )

    def _terms(self, moves: np.ndarray) -> Terms:
        terms = self._cost.terms(np.concatenate(self._values(moves)), self._effort)
        return Terms(*(part.reshape(*moves.shape[:2], *part.shape[1:]) for part in terms))
