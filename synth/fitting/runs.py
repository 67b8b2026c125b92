"""One run for each of many parameter sets, over time or until it rests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from reach.deadline import Deadline
from reach.expression import Expr
from reach.model.ensemble import Ensemble
from reach.simulation import accurate
from reach.simulation.adaptive import Simulator
from reach.simulation.adaptive.layout import TOO_LONG

LONGEST_WAIT = 1e12  # for a steady state, in horizons
_IDLE_LANES = 4  # so unlike are the runs of a fit that explicit steps side by side gain this much less
_LOOKS = np.array([0, 1e-6, 1e-4, 1e-2, 0.4142, 0.7321, 1])  # shares of a wait, which no period divides


@dataclass
class Effort:
    """How runs are simulated, and a count of the `work` that they took.

    A model that time drives takes at least `fewest_steps`, so that a smooth pulse is seen. With 0, only
    its error limits a step.
    """

    tolerance: float
    most_steps: int
    fewest_steps: int
    deadline: Deadline = field(default_factory=Deadline)
    work: float = 0.0
    cut_short: int = 0  # runs that needed over `most_steps`


def full_accuracy(deadline: Deadline | None = None) -> Effort:
    """That of `simulate`."""
    return Effort(accurate.TOLERANCE, accurate.MAX_STEPS, 1000, deadline or Deadline())


class Runs:
    """Written-out `outputs` of an ensemble without ranges, as (parameter set, output, time).

    They are NaN from where a run fails.
    """

    def __init__(self, ensemble: Ensemble, outputs: Sequence[Expr]) -> None:
        self._simulator = Simulator(ensemble, outputs)
        self.given = self._simulator.program.given

    def at(
        self, times: np.ndarray, values: Mapping[str, np.ndarray], count: int, effort: Effort
    ) -> np.ndarray:
        distinct, back = self._distinct(values, count)
        return self._simulated(times, distinct, effort)[back]

    def at_rest(
        self, scale: float, values: Mapping[str, np.ndarray], count: int, effort: Effort
    ) -> np.ndarray:
        """The outputs once none of them changes any more, as (set, output). `scale` is a typical time."""
        distinct, back = self._distinct(values, count)
        found = np.full((len(distinct), len(self._simulator.outputs)), np.nan)
        waiting, wait, share = np.arange(len(distinct)), 100 * scale, max(10 * effort.tolerance, 1e-8)
        while waiting.size and wait <= LONGEST_WAIT * scale:
            outputs = self._simulated(wait * _LOOKS, distinct[waiting], effort)
            with np.errstate(all="ignore"):
                size = abs(outputs[..., -1]) + 1e-2 * abs(outputs).max(axis=2)
                rests = (np.ptp(outputs[..., -3:], axis=2) <= share * size + 1e-20).all(axis=1)
            found[waiting[rests]] = outputs[rests, :, -1]
            waiting, wait = waiting[~rests & np.isfinite(outputs).all(axis=(1, 2))], 30 * wait
        return found[back]

    def _distinct(self, values: Mapping[str, np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
        """Sets that differ only in what the runs do not read, such as the noise, share one run."""
        rows = np.array([values[key] for key in self.given], float).reshape(-1, count).T
        places: dict[bytes, int] = {}
        back = np.array([places.setdefault(row.tobytes(), len(places)) for row in rows])
        return rows[np.unique(back, return_index=True)[1]], back

    def _simulated(self, times: np.ndarray, rows: np.ndarray, effort: Effort) -> np.ndarray:
        simulator, program = self._simulator, self._simulator.program
        job = simulator.job(
            times, dict(zip(program.given, rows.T, strict=True)), len(rows), None, effort.tolerance
        )
        span = float(times[-1] - float(simulator.ensemble.start))
        job = job._replace(
            most_steps=effort.most_steps,
            longest=min(job.longest, span / effort.fewest_steps) if effort.fewest_steps else span,
            implicit_cost=max(job.implicit_cost / _IDLE_LANES, 2.0),
        )
        simulator.complete(job, effort.deadline)
        steps = job.outcomes["steps"].sum() + len(rows) * (5 + len(times) / 10)
        effort.work += float(steps) * (program.size + 10 * len(program.moving) + 20)
        effort.cut_short += int((job.outcomes["status"] == TOO_LONG).sum())
        return job.outputs
