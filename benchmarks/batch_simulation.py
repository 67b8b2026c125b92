"""A warm batch of simulations beside libroadrunner, at equal accuracy, on the non-stiff models of a folder.

Starts vary by 10 %, or if all are 0, by up to 10 % of each state's peak. Each tool gets its loosest
tolerance, in steps of sqrt(10), that keeps the error on 20 runs below the target, as a share of each state's
size. The reference is a SciPy solver. libroadrunner also gets the faster of its Adams and BDF methods. A
model is stiff if its fastest decay rate, integrated along the central run, exceeds 1e4. Horizons are found
as in biomodels.py.
"""

import contextlib
import statistics
import sys
import time
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import libsbml
import numpy as np
import roadrunner
from biomodels import model_options, uncertain
from harness import chosen, markdown_head, markdown_row

from reach.errors import InputError
from reach.expression import floats
from reach.model.ensemble import Ensemble, Run
from reach.simulation.accurate import SimulationError, simulate
from reach.simulation.batched import simulate_many

STIFF = 1e4
CHECKED_RUNS = 20
TOLERANCES = 10 ** -np.arange(3, 11.1, 0.5)
Batch = Callable[[int, float], np.ndarray]  # (runs, tolerance) -> values by run, time and state


def stiffness(ensemble: Ensemble, horizon: float) -> float:
    times = np.linspace(0, horizon, 401)
    path = simulate(ensemble, times) | {"t": times}

    def rates(env: dict[str, Any]) -> np.ndarray:
        return np.stack(
            np.broadcast_arrays(times, *floats.values(ensemble.system.dynamics.values(), env))[1:], 1
        )

    steps = {key: 1e-7 * (np.abs(path[key]).max() or 1) for key in ensemble.system.states}
    jacobians = np.stack([(rates(path | {k: path[k] + h}) - rates(path)) / h for k, h in steps.items()], 2)
    decay = -np.linalg.eigvals(np.nan_to_num(jacobians)).real.min(axis=1)
    return float(np.trapezoid(decay.clip(0), times))


def peer(
    path: Path, states: list[str], times: np.ndarray, starts: dict[str, np.ndarray], least: float, bdf: bool
) -> Batch:
    """libroadrunner, with `least` the size of the smallest state."""
    runner = roadrunner.RoadRunner(str(path))
    runner.integrator.stiff, runner.integrator.maximum_num_steps = bdf, 10**5
    sbml = libsbml.readSBMLFromFile(str(path))
    dense = {s.getId() for s in sbml.getModel().getListOfSpecies() if not s.getHasOnlySubstanceUnits()}
    selection = {key: f"[{key}]" if key in dense else key for key in states}
    runner.timeCourseSelections = list(selection.values())
    varied, rows = [selection[key] for key in starts], np.transpose(list(starts.values())).tolist()

    def batch(runs: int, tolerance: float) -> np.ndarray:
        runner.integrator.relative_tolerance = tolerance
        runner.integrator.absolute_tolerance = tolerance * least / 100
        results = np.empty((runs, len(times), len(states)))
        for i in range(runs):
            runner.resetAll()
            runner.setValues(varied, rows[i])
            results[i] = runner.simulate(0, times[-1], len(times))
        return results

    return batch


def tuned(batch: Batch, reference: np.ndarray, target: float, runs: int) -> tuple[float, float]:
    """The loosest tolerance that meets the target, and its error."""
    sizes = np.abs(reference).max(axis=(0, 1))
    for tolerance in TOLERANCES:
        try:
            errors = np.abs(batch(runs, tolerance)[: len(reference)] - reference).max(axis=(0, 1))
        except RuntimeError:
            continue
        if (error := (errors[sizes > 0] / sizes[sizes > 0]).max()) <= target:
            return tolerance, error
    raise InputError("no tolerance meets the target")


def timed(work: Callable[[], Any]) -> tuple[float, float]:
    """Wall and CPU seconds."""
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu


def compare(path: Path, given: Any) -> list[Any] | None:
    problem, _ = uncertain(path, given.horizon, Decimal("0.1"))
    ensemble, horizon = problem.claims[0].ensemble, float(problem.horizon)
    if stiffness(ensemble.single(ensemble.central_run()), horizon) > STIFF:
        return None
    random, states = np.random.default_rng(0), ensemble.system.states
    times = np.linspace(0, horizon, given.points)
    if not ensemble.ranges:
        peaks = {key: np.abs(run).max() for key, run in simulate(ensemble, times, columns=states).items()}
        ensemble = (
            problem.changed(initial={key: [0, peak / 10] for key, peak in peaks.items()}).claims[0].ensemble
        )
    starts = {key: random.uniform(*map(float, span), given.runs) for key, span in ensemble.ranges.items()}

    def ours(runs: int, tolerance: float) -> np.ndarray:
        values = {key: column[:runs] for key, column in starts.items()}
        return np.stack(list(simulate_many(ensemble, times, values, tolerance=tolerance).values()), axis=2)

    checked = min(CHECKED_RUNS, given.runs)
    points = [{key: Fraction(column[i]) for key, column in starts.items()} for i in range(checked)]
    reference = np.array(
        [np.transpose([*simulate(ensemble, times, Run(p), states).values()]) for p in points]
    )
    sizes = np.abs(reference).max(axis=(0, 1))
    methods = [peer(path, states, times, starts, sizes[sizes > 0].min(), bdf) for bdf in (True, False)]
    tolerance, error = tuned(ours, reference, given.error, given.runs)
    own = min(timed(partial(ours, given.runs, tolerance)) for _ in range(given.repeats))
    settings = []
    for method in methods:
        with contextlib.suppress(InputError):
            settings.append((method, *tuned(method, reference, given.error, checked)))
    if not settings:
        raise InputError(f"libroadrunner misses the target at every tolerance; ours takes {own[0]:.3g} s")
    method, tolerance, their_error = min(settings, key=lambda s: timed(partial(s[0], checked, s[1]))[1])
    theirs = min(timed(partial(method, given.runs, tolerance)) for _ in range(given.repeats))
    return [len(states), *own, error, theirs[0], their_error, theirs[0] / own[0], theirs[1] / own[1]]


def main() -> int:
    parser = model_options(__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--points", type=int, default=101, help="output times of each run (101)")
    parser.add_argument("--error", type=float, default=1e-5, help="the accuracy that both must reach (1e-5)")
    parser.add_argument("--repeats", type=int, default=3, help="the best of so many timings counts (3)")
    given = parser.parse_args()
    roadrunner.Logger.setLevel(roadrunner.Logger.LOG_FATAL)
    titles = ["Model", "States", "Ours, s", "CPU s", "Error", "libroadrunner, s", "Error"]
    print(markdown_head([*titles, "Speed-up", "By CPU time"]), flush=True)
    ratios, left_out = [], []
    for path in chosen(given.folder, [".xml", ".sbml"], given.only):
        try:
            row = compare(path, given)
        except (InputError, SimulationError, RuntimeError) as error:
            print(markdown_row([path.stem, error]), flush=True)
            continue
        if row:
            ratios.append(row[-2])
            print(markdown_row([path.stem, *row]), flush=True)
        else:
            left_out.append(path.stem)
    if ratios:
        print(f"\nSpeed-up: least {min(ratios):.3g}, geometric mean {statistics.geometric_mean(ratios):.3g}.")
    print(f"Stiff: {', '.join(left_out) or 'none'}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
