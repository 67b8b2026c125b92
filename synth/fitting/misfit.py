"""How far a problem's runs are from its measurements."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from reach.expression import floats, name, names, number
from reach.model.events import FOREVER
from synth.fitting.predictions import Equilibrium, Predictor, Reading
from synth.fitting.runs import Effort, full_accuracy
from synth.formats.observations import weighted
from synth.loading import Problem
from synth.problem.measurements import Experiment, Series


class Terms(NamedTuple):
    """The parts of a cost, for each parameter set. `errors` and `sigmas` have a last axis of measurements."""

    errors: np.ndarray
    sigmas: np.ndarray
    price: np.ndarray


class Misfit:
    """The cost is the sum of the misfit, the priors and `minimize`.

    With r = error/sigma, each measurement adds log(sigma) + r^2/2, or log(sigma) + |r| where `laplace`.
    The errors of a table are scaled so that this is its mean square, with sigmas of 1.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, study = problem, problem.study
        experiments = study.experiments if study else list(_experiments(problem))
        scale = 1.0 if problem.horizon >= FOREVER else float(problem.horizon)
        self._equilibria = {
            key: Equilibrium(problem.unequilibrated(key), scale)
            for key in dict.fromkeys(each.equilibrated for each in experiments)
            if key
        }
        self._predictors = []
        for each in experiments:
            carried = self._equilibria[each.equilibrated].states if each.equilibrated else []
            predictor = Predictor(each, problem.unequilibrated(each.scenario), carried, scale)
            self._predictors.append((each.equilibrated, predictor))
        measured = [series for each in experiments for series in each.series]
        priors = [p for p in study.priors if p.label in problem.parameters] if study else []
        self._priors, self._count = list(map(Reading, priors)), sum(len(each.times) for each in measured)
        rows = [(v, each.base or 0, each.laplace) for each in measured + priors for v in each.values]
        self.measured, self.bases, laplace = np.array(rows, float).reshape(-1, 3).T
        self.laplace, self._logged = laplace > 0, np.flatnonzero(self.bases)
        self._log_bases = np.log(self.bases[self._logged])
        # The density of a measurement is that of its logarithm times the slope of the logarithm.
        self._constant = np.log(np.where(self.laplace, 2, math.sqrt(2 * math.pi)))[: self._count].sum()
        self._constant += np.log(self.measured[self._logged] * self._log_bases).sum()
        self._targets = self._transformed(self.measured)

    @property
    def only_observed(self) -> set[str]:
        """The parameters that no run, prior or goal reads."""
        read = {key for each in self._equilibria.values() for key in each.runs.given}
        read |= {key for _, each in self._predictors for key in each.runs.given}
        read |= {prior.label for prior in self.problem.study.priors} if self.problem.study else set()
        read |= set() if self.problem.minimize is None else set(names(self.problem.minimize))
        return self.problem.parameters.keys() - read

    def resolution(self, cost: Any) -> Any:
        """The least difference in cost that matters. That of a likelihood is a ratio of probabilities."""
        return 1e-3 + 1e-7 * abs(cost) if self.problem.study else 1e-14 + 1e-4 * abs(cost)

    def predictions(self, values: np.ndarray, effort: Effort) -> np.ndarray:
        """Predictions and sigmas for (set, parameter) values, as (2, set, measurement), with priors last."""
        named, count = dict(zip(self.problem.parameters, values.T, strict=True)), len(values)
        starts = {key: each.starts(named, count, effort) for key, each in self._equilibria.items()}
        parts = [
            part
            for before, predictor in self._predictors
            for part in predictor(named | (starts[before] if before else {}), count, effort)
        ]
        columns = {key: column[:, None] for key, column in named.items()}
        parts += [prior(columns, count) for prior in self._priors]
        return np.concatenate([np.empty((2, count, 0)), *parts], axis=2)

    def terms(self, values: np.ndarray, effort: Effort) -> Terms:
        return self.compared(values, *self.predictions(values, effort))

    def compared(self, values: np.ndarray, predicted: np.ndarray, sigmas: np.ndarray) -> Terms:
        with np.errstate(all="ignore"):
            errors = self._transformed(predicted) - self._targets
            if not self.problem.study:
                errors, sigmas = errors / sigmas * math.sqrt(2 / max(self._count, 1)), np.ones_like(sigmas)
        price = np.zeros(len(values))
        if self.problem.minimize is not None:
            named = dict(zip(self.problem.parameters, values.T, strict=True))
            price += floats.values([self.problem.minimize], named)[0]
        return Terms(errors, sigmas, price)

    def sigmas(self, terms: Terms) -> np.ndarray:
        return terms.sigmas

    def cost(self, terms: Terms) -> np.ndarray:
        """Infinite where a run fails."""
        with np.errstate(all="ignore"):
            total = (
                self._losses(terms).sum(axis=-1) + terms.price + (self._constant if self.problem.study else 0)
            )
        return np.where(np.isfinite(total), total, np.inf)

    def goals(self, parameters: Mapping[str, Any]) -> dict[str, float]:
        """`minimized` and `misfit`, from a run of exactly these parameters at full accuracy."""
        values = np.array([[float(parameters[key]) for key in self.problem.parameters]])
        terms = self.terms(values, full_accuracy())
        found = {} if self.problem.minimize is None else {"minimized": terms.price.item()}
        if self.problem.is_fit:
            total = self._losses(terms)[0, : self._count].sum() + (
                self._constant if self.problem.study else 0
            )
            found["misfit"] = float(total) if np.isfinite(total) else math.inf
        return found

    def _losses(self, terms: Terms) -> np.ndarray:
        with np.errstate(all="ignore"):
            ratios = terms.errors / terms.sigmas
            return np.where(self.laplace, abs(ratios), ratios**2 / 2) + np.log(terms.sigmas)

    def _transformed(self, values: np.ndarray) -> np.ndarray:
        values = values.copy()
        values[..., self._logged] = np.log(values[..., self._logged]) / self._log_bases
        return values


def _experiments(problem: Problem) -> Iterator[Experiment]:
    for scenario, table in problem.observations.items():
        series = []
        for key, (values, weights) in weighted(table).items():
            if (kept := weights > 0).any():
                sigmas = {"#sigma": list(map(number, 1 / weights[kept]))}
                times = table["time"][kept].tolist()
                series.append(Series(key, name(key), times, values[kept].tolist(), name("#sigma"), sigmas))
        if series:
            yield Experiment(scenario, series)
