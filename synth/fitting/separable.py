"""Scales and noise levels in closed form, so that the search is over the other parameters alone.

A start is then judged by the shape of its runs, and not by its luck with those.
"""

import numpy as np

from synth.fitting.misfit import Misfit, Terms
from synth.fitting.points import Box, Points
from synth.fitting.runs import Effort

_PROBES = 12  # parameter sets at which proportions are tested


class Separated:
    """The misfit at the best scales and noise levels, whatever values are given for them.

    Such a parameter is read by no run, and some predictions, or some sigmas, are proportional to it.
    That is tested at some of the `probes`.
    """

    def __init__(self, misfit: Misfit, box: Box, probes: np.ndarray, effort: Effort) -> None:
        self._misfit, self._box = misfit, box
        self.laplace, self.resolution = misfit.laplace, misfit.resolution
        self._levels: dict[int, np.ndarray] = {}  # the measurements of each
        self._scales: dict[int, np.ndarray] = {}
        free = [i for i, key in enumerate(box.ranges) if key in misfit.only_observed]
        if not free:
            return
        probes = probes[:_PROBES]
        doubled = probes * (1 + np.eye(len(box.low))[free])[:, None]
        found = misfit.predictions(np.vstack([probes, *doubled]), effort)
        found = found.reshape(2, 1 + len(free), len(probes), -1)
        found = found[:, :, np.isfinite(found).all(axis=(0, 1, 3))]
        # [prediction or sigma, parameter, measurement]
        same, twice = (
            np.isclose(found[:, 1:], factor * found[:, :1], rtol=1e-12, atol=0).all(axis=2)
            for factor in (1, 2)
        )
        level_of = np.full(len(self.laplace), -1)
        for place, i in enumerate(free):
            rows = np.flatnonzero(~same[1, place])
            is_level = same[0, place].all() and twice[1, place, rows].all() and box.low[i] >= 0
            if is_level and rows.size and (level_of[rows] < 0).all() and _is_constant(self.laplace[rows]):
                self._levels[i], level_of[rows] = rows, i
        taken = self.laplace.copy()
        for place, i in enumerate(free):
            rows = np.flatnonzero(~same[0, place])
            is_scale = same[1, place].all() and twice[0, place, rows].all() and rows.size
            alike = _is_constant(level_of[rows]) and _is_constant(misfit.bases[rows])
            if is_scale and alike and not taken[rows].any():
                self._scales[i], taken[rows] = rows, True

    def terms(self, values: np.ndarray, effort: Effort) -> Terms:
        """With each noise level at 1."""
        return self._scaled(values, effort)[1]

    def sigmas(self, terms: Terms) -> np.ndarray:
        sigmas = terms.sigmas.copy()
        for i, rows in self._levels.items():
            sigmas[..., rows] *= self._level(i, terms)[..., None]
        return sigmas

    def cost(self, terms: Terms) -> np.ndarray:
        return self._misfit.cost(terms._replace(sigmas=self.sigmas(terms)))

    def completed(self, points: Points, effort: Effort) -> Points:
        """With the best scales and noise levels filled in."""
        if not (self._levels or self._scales):
            return points
        best, terms = self._scaled(points.values, effort)
        for i in self._levels:
            best[:, i] = self._level(i, terms)
        best = np.where(
            np.isfinite(terms.errors).all(axis=1)[:, None] & np.isfinite(best), best, points.values
        )
        return points._replace(
            values=best, knees=np.where(best == points.values, points.knees, self._box.points(best).knees)
        )

    def _level(self, i: int, terms: Terms) -> np.ndarray:
        rows = self._levels[i]
        with np.errstate(all="ignore"):
            ratios = abs(terms.errors[..., rows] / terms.sigmas[..., rows])
            best = ratios.mean(axis=-1) if self.laplace[rows[0]] else np.sqrt((ratios**2).mean(axis=-1))
        return np.clip(best, max(self._box.low[i], 1e-280), self._box.high[i])

    def _scaled(self, values: np.ndarray, effort: Effort) -> tuple[np.ndarray, Terms]:
        misfit, values = self._misfit, values.copy()
        values[:, [*self._levels, *self._scales]] = 1
        predicted, sigmas = misfit.predictions(values, effort)
        for i, rows in self._scales.items():
            with np.errstate(all="ignore"):
                shape, weights, measured = predicted[:, rows], sigmas[:, rows] ** -2, misfit.measured[rows]
                if misfit.bases[rows[0]]:
                    best = np.exp((weights * np.log(measured / shape)).sum(axis=1) / weights.sum(axis=1))
                else:
                    best = (weights * shape * measured).sum(axis=1) / (weights * shape**2).sum(axis=1)
                values[:, i] = np.clip(np.nan_to_num(best), self._box.low[i], self._box.high[i])
                predicted[:, rows] *= values[:, i, None]
        return values, misfit.compared(values, predicted, sigmas)


def _is_constant(values: np.ndarray) -> bool:
    return bool((values == values[:1]).all())
