"""Batches of adaptive runs, on all cores."""

import copy
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, Self

import numpy as np

from reach import pool
from reach.deadline import Deadline
from reach.expression import Expr
from reach.expression.network import Network, Weights
from reach.model.ensemble import Ensemble
from reach.simulation.adaptive.driver import ROUNDING, advance
from reach.simulation.adaptive.layout import FINE, FLOOR, HEADER, OUTCOME, PAUSED, Job, Solver
from reach.simulation.adaptive.lowering import Program

MAX_STEPS = 1_000_000
_RESCALINGS = 3
_WORK = 400_000  # steps times instructions between two looks at the deadline
_FEWEST_RUNS = 16  # that repay a thread


class Signals(NamedTuple):
    """Disturbances: `levels[run, i, which]` holds from `times[i]` on, and the first from the start."""

    times: np.ndarray
    levels: np.ndarray


class Batch(NamedTuple):
    """`outputs` is (run, output, time), and NaN from where a run stopped.

    `efforts` is (run, time): how many RK4 steps would have served up to then. A run's `status` is 0 if it
    reached the end. `limits` is (run, place, 1 + output): the time and the outputs just before a crossing,
    then just after it, and so on. Places that a run does not need are NaN. `trail` is (run, point, column),
    as `layout` says, and each run has left so many `marks`, which may be more than fit.
    """

    outputs: np.ndarray
    efforts: np.ndarray
    status: np.ndarray
    steps: np.ndarray
    limits: np.ndarray
    trail: np.ndarray
    marks: np.ndarray

    def take(self, runs: Any) -> "Batch":
        return Batch(*(part[runs] for part in self))


class Simulator:
    """Runs of an ensemble, with free parameters or none, and written-out outputs. It is thread-safe."""

    def __init__(self, ensemble: Ensemble, outputs: Sequence[Expr], parameters: Sequence[str] = ()) -> None:
        self.ensemble, self.outputs = ensemble, list(outputs)
        self.program = Program(ensemble, self.outputs, parameters)

    def with_weights(self, weights: Mapping[Network, Weights]) -> Self:
        """The same simulator, with other weights in some networks."""
        other = copy.copy(self)
        other.program = self.program.with_weights(weights)
        return other

    def __call__(
        self,
        times: np.ndarray,
        values: Mapping[str, Any],
        runs: int,
        signals: Signals | None = None,
        tolerance: float = 1e-7,
        deadline: Deadline | None = None,
        most_steps: int = MAX_STEPS,
        crossings: int = 0,
        trail: tuple[int, float] = (0, 0.0),
    ) -> Batch:
        """Simulate up to the last of the increasing `times`. `values` has each range and parameter.

        The limits at each run's first so many `crossings` are kept. So is a `trail` of so many points, which
        are at most so many RK4 steps apart.
        """
        job = self.job(times, values, runs, signals, tolerance)
        program = self.program
        columns = HEADER + len(program.states) + 1 + len(program.moving) + 2 * len(program.surfaces)
        job = job._replace(
            most_steps=most_steps,
            limits=np.empty((runs, 2 * crossings, 1 + len(self.outputs))),
            trail=np.zeros((runs, trail[0], columns)),
            stride=float(trail[1]),
        )
        self.complete(job, deadline or Deadline())
        status, steps, counts, marks = (
            job.outcomes[key].copy() for key in ("status", "steps", "limits", "marks")
        )
        used = np.arange(counts.max(initial=0)) < counts[:, None]
        limits = np.where(used[..., None], job.limits[:, : used.shape[1]], np.nan)
        return Batch(job.outputs, job.efforts, status, steps, limits, job.trail, marks)

    def job(
        self,
        times: np.ndarray,
        values: Mapping[str, Any],
        runs: int,
        signals: Signals | None,
        tolerance: float,
    ) -> Job:
        program, start = self.program, float(self.ensemble.start)
        given = np.empty((runs, len(program.given)))
        for i, key in enumerate(program.given):
            given[:, i] = values[key]
        pieces, levels = signals or (np.zeros(1), np.zeros((runs, 1, 0)))
        stops, stopping = self._schedule(times[-1])
        # A state that starts at 0 gets a small scale, but none that rounding noise could not meet.
        share = float(np.clip(1e-14 / (tolerance * FLOOR), 1e-4, 1))
        return Job(
            tolerance=float(tolerance),
            longest=float(times[-1] - start) / max(50, min(len(times) // 2, 1000)),
            implicit_cost=self._implicit_cost(runs),
            most_steps=MAX_STEPS,
            given=given,
            scales=np.full((runs, len(program.moving)), -share),
            peaks=np.zeros((runs, len(program.moving))),
            stops=stops,
            stopping=stopping,
            pieces=np.append(start, pieces[1:]),
            levels=np.require(levels, float, ["C", "W"]),
            times=_snapped(times, np.union1d(stops, pieces[1:])),
            outputs=np.full((runs, len(self.outputs), len(times)), np.nan),
            efforts=np.full((runs, len(times)), np.nan),
            limits=np.empty((runs, 0, 1 + len(self.outputs))),
            trail=np.empty((runs, 0, 0)),
            stride=0.0,
            outcomes=_outcomes(runs),
            log=np.empty(0),
        )

    def complete(self, job: Job, deadline: Deadline) -> Solver:
        """Fill in a job's results. Returns the working space of its first thread, as that was left.

        Absolute errors need each state's scale. A run in which one was guessed far too large is redone.
        """
        solver = self._spread(job, deadline)
        unsure = np.flatnonzero(~job.outcomes["has_slid"])  # sliding leaves states of rounding noise
        for _ in range(_RESCALINGS):
            peaks, scales = job.peaks[unsure], job.scales[unsure]
            smaller = (peaks > 1e-200) & (peaks < np.clip(1e6 * job.tolerance, 1e-5, FLOOR) * scales)
            kept = smaller.any(axis=1) & (job.outcomes["status"][unsure] == FINE)
            if not (unsure := unsure[kept]).size:
                break
            again = job._replace(
                # A state that is nothing but rounding noise cannot be resolved, so this attempt has a budget.
                most_steps=5 * int(job.outcomes["steps"][unsure].max()) + 1000,
                scales=np.where(smaller, peaks, scales)[kept],
                outcomes=_outcomes(len(unsure)),
                log=np.empty_like(job.log),
                **{
                    key: getattr(job, key)[unsure]
                    for key in ("given", "peaks", "levels", "outputs", "efforts", "limits", "trail")
                },
            )
            self._spread(again, deadline)
            unsure = unsure[fine := again.outcomes["status"] == FINE]
            for key in "scales", "peaks", "outputs", "efforts", "limits", "trail", "outcomes":
                getattr(job, key)[unsure] = getattr(again, key)[fine]
            logged = again.outcomes["logged"][0] * fine[0]
            job.log[:logged] = again.log[:logged]
        return solver

    def _spread(self, job: Job, deadline: Deadline) -> Solver:
        def work(first: int, stop: int) -> Solver:
            solvers, lanes = self.program.working_space(first, stop)
            size = lanes.count * (self.program.size + len(self.program.moving) ** 2 // 10 + 20)
            while not (deadline.passed or advance(solvers, lanes, job, 1 + _WORK // size)):
                pass
            return solvers

        runs = len(job.outcomes)
        edges = np.linspace(0, runs, max(1, min(runs // _FEWEST_RUNS, pool.usable_cores())) + 1).astype(int)
        with pool.using(None):  # on this machine, even if proofs go to a cluster
            return pool.spread(work, zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True))[0]

    def _implicit_cost(self, runs: int) -> float:
        """Explicit steps of many runs are taken side by side, which makes them several times cheaper."""
        states, size = len(self.program.moving), self.program.size
        alone = 2 + states**2 / (2 * (size + 8 * states + 1))
        return alone * (7 if runs >= _FEWEST_RUNS else 1)

    def _schedule(self, end: float) -> tuple[np.ndarray, np.ndarray]:
        """The times and transitions of the timed jumps, in the order of their exact times."""
        start, beyond = self.ensemble.start, Fraction(end + ROUNDING * abs(end))
        found = [jump.times(start, beyond) for jump in self.program.transitions]
        times = np.array([time.numerator / time.denominator for each in found for time in each], float)
        order = np.argsort(times, kind="stable")
        return times[order], np.repeat(np.arange(len(found)), list(map(len, found)))[order]


def _outcomes(runs: int) -> np.ndarray:
    outcomes = np.zeros(runs, OUTCOME)
    outcomes["status"] = PAUSED
    return outcomes.view(np.recarray)


def _snapped(times: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """A time that falls short of a jump by rounding alone, as 3*0.3 does of 0.9, means that jump."""
    following = np.append(edges, np.inf)[np.searchsorted(edges, times)]
    return np.where(following - times <= ROUNDING * np.abs(times), following, times)
