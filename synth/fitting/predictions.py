"""What the model predicts for the measurements of an experiment."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

from reach.expression import ZERO, Expr, evaluate, floats, name, walk
from reach.model.ensemble import Ensemble
from synth.fitting.runs import Effort, Runs
from synth.problem.measurements import Experiment, Series
from synth.problem.scenario import Scenario

Values = Mapping[str, np.ndarray]


class Equilibrium:
    """The steady states of a scenario."""

    def __init__(self, scenario: Scenario, scale: float) -> None:
        ensemble, self._scale = _central(scenario), scale
        jumping = {key for event in ensemble.system.events for key in event.set}
        # The other states are constants that are computed from starts.
        self.states = [k for k, rate in ensemble.system.dynamics.items() if rate is not ZERO or k in jumping]
        self.runs = Runs(_bare(ensemble), list(map(name, self.states)))

    def starts(self, values: Values, count: int, effort: Effort) -> dict[str, np.ndarray]:
        found = self.runs.at_rest(self._scale, values, count, effort)
        return dict(zip(map(_carried, self.states), found.T, strict=True))


class Predictor:
    """The states in `carried` start from the values that `Equilibrium.starts` gives."""

    def __init__(
        self, experiment: Experiment, scenario: Scenario, carried: Collection[str], scale: float
    ) -> None:
        ensemble, self._scale = _central(scenario), scale
        if starts := {key: name(_carried(key)) for key in carried if key not in experiment.reset}:
            ensemble = Ensemble(ensemble.system, ensemble.initial | starts, ensemble.fixed, ensemble.start)

        def written_out(roots: list[Expr]) -> list[Expr]:
            return ensemble.written_out(scenario.localised(roots))

        # Sets that differ only in an observable's scale then share one run.
        moving, bare = {"t", *ensemble.system.declared}, _bare(ensemble)
        self._readings = [Reading(each, written_out, moving, bare.parameters) for each in experiment.series]
        self._outputs = list(dict.fromkeys(node for each in self._readings for node in each.simulated))
        times = np.unique([time for each in experiment.series for time in each.times])
        self._times, self._rests = times[np.isfinite(times)], np.isinf(times[-1])
        self._places = [np.searchsorted(times, each.times) for each in experiment.series]
        # A steady state needs all states to rest, and not only those that are measured.
        self._outputs += [name(key) for key in ensemble.system.dynamics if self._rests]
        self.runs = Runs(bare, self._outputs)

    def __call__(self, values: Values, count: int, effort: Effort) -> Iterator[np.ndarray]:
        """For each series, its predictions and its noise, as (2, parameter set, measurement)."""
        parts = [self.runs.at(self._times, values, count, effort)] if self._times.size else []
        if self._rests:
            parts.append(self.runs.at_rest(self._scale, values, count, effort)[..., None])
        outputs = dict(zip(self._outputs, np.concatenate(parts, axis=2).swapaxes(0, 1), strict=True))
        columns = {key: column[:, None] for key, column in values.items()}
        for reading, places in zip(self._readings, self._places, strict=True):
            yield reading(columns | {node: outputs[node][:, places] for node in reading.simulated}, count)


class Reading:
    """The formulas of a series. The simulator computes their largest parts that read only what it knows."""

    def __init__(
        self,
        series: Series,
        written_out: Callable[[list[Expr]], list[Expr]] = list,
        moving: Collection[str] = (),
        given: Collection[str] = (),
    ) -> None:
        roots, self._size = written_out([series.formula, series.noise]), len(series.times)
        nodes, known = walk(roots), {*moving, *given}

        def reading(test: Callable[[str], bool]) -> set[Expr]:
            found = evaluate(nodes, lambda node, *args: any(args) or (node.op == "name" and test(node.value)))
            return {node for node, reads in zip(nodes, found, strict=True) if reads}

        within = reading(moving.__contains__) - reading(lambda key: key not in known)
        self.simulated = [node for node in walk(roots, stop=within.__contains__) if node in within]
        self._formulas = floats.evaluator(roots, given=self.simulated)
        self._placeholders = {}
        for key, entries in series.placeholders.items():
            places = {entry: i for i, entry in enumerate(dict.fromkeys(entries))}
            self._placeholders[key] = (
                floats.evaluator(written_out(list(places))),
                [places[e] for e in entries],
            )

    def __call__(self, known: dict[Any, np.ndarray], count: int) -> np.ndarray:
        filled = {}
        for key, (entries, places) in self._placeholders.items():
            columns = entries(known)
            table = np.empty((count, len(columns)))
            for i, column in enumerate(columns):
                table[:, i : i + 1] = column
            filled[key] = table[:, places]
        result = np.empty((2, count, self._size))
        result[0], result[1] = self._formulas(known | filled)
        return result


def _central(scenario: Scenario) -> Ensemble:
    return scenario.ensemble.single(scenario.ensemble.central_run())


def _bare(ensemble: Ensemble) -> Ensemble:
    """The same runs, without the definitions that they do not read."""
    system = ensemble.system
    return ensemble.influencing(map(name, [*system.dynamics, *system.inputs]))


def _carried(state: str) -> str:
    return f"#steady {state}"  # no user's name has a '#'
