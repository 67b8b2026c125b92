"""The measurements of a PEtab problem beside what the fitted model predicts for them."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from reach.deadline import Deadline
from synth.answers.result import Result
from synth.fitting.misfit import Misfit
from synth.fitting.runs import full_accuracy
from synth.problem.measurements import Series


class Compared(NamedTuple):
    condition: str
    series: Series
    predicted: np.ndarray


def by_observable(result: Result, deadline: Deadline) -> dict[str, list[Compared]]:
    study, values = result.problem.study, [[result.values[key] for key in result.problem.parameters]]
    rest = Misfit(result.problem).predictions(np.array(values), full_accuracy(deadline))[0, 0]
    found: dict[str, list[Compared]] = {}
    for experiment in study.experiments if study else ():
        for series in experiment.series:
            own, rest = np.split(rest, [len(series.times)])
            found.setdefault(series.label, []).append(Compared(str(experiment.scenario), series, own))
    return found


def draw(parts: list[Compared], ax: Axes) -> None:
    """Against time, or against the prediction where that would show little."""
    times, label = {time for part in parts for time in part.series.times}, parts[0].series.label
    over_time = len(times) > 2 and np.inf not in times
    for condition, series, predicted in parts:
        order = np.argsort(series.times, kind="stable")
        along = np.array(series.times) if over_time else predicted
        (dots,) = ax.plot(along, series.values, "o", markersize=3, label=f" {condition}")
        ax.plot(
            along[order], predicted[order], "_-" if over_time else "_", color=dots.get_color(), linewidth=1
        )
    ax.set(xlabel="time" if over_time else "predicted", ylabel=label)
    if parts[0].series.base:
        ax.set(yscale="log", xscale="linear" if over_time else "log")
    if 1 < len(parts) <= 6:
        ax.legend(fontsize="small")
