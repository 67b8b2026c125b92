"""One process of arch.py: a cold call, a warm call, then the samples. Findings are printed as they come."""

import gc
import glob
import itertools
import json
import resource
import sys
import time
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from harness import peak_megabytes

import synth
from reach.expression import expression, names
from reach.model.ensemble import Ensemble

SAMPLE_TIMES = 201
CHECKED_EVERY = 20  # of the sample times; the others are checked against the bounds over all time
SLACK = 1e-7  # the simulation's own error, as a share of a quantity's size


def report(**findings: Any) -> None:
    print(json.dumps(findings), flush=True)


def call(job: str, path: Path, gap: float) -> Any:
    """All that the command does, short of printing."""
    problem = synth.load(path)
    parameters = min(path.parent.glob(f"{glob.escape(path.stem)}.*json"), default=None)
    result = getattr(synth, job)(problem, parameters if problem.parameters else None, gap=gap)
    result.to_json()
    return result


def draw(ensemble: Ensemble, count: int) -> dict[str, np.ndarray]:
    """Half of the runs start at corners, all corners if they fit. Disturbances switch between their ends."""
    random, size = np.random.default_rng(0), len(ensemble.ranges)
    shares = random.random((count, size))
    shares[: count // 2] = shares[: count // 2].round()
    if 2**size <= count // 2:
        shares[: 2**size] = list(itertools.product([0, 1], repeat=size))
    levels = dict(zip(ensemble.ranges, shares.T, strict=True))
    for key in ensemble.system.disturbances:
        switches = random.random((count, SAMPLE_TIMES)) < 0.2 * random.random((count, 1)) ** 4
        levels[key] = (switches.cumsum(axis=1) + random.integers(2, size=(count, 1))) % 2
    spans = ensemble.ranges | ensemble.system.disturbances
    return {key: float(span.lo) + float(span.hi - span.lo) * levels[key] for key, span in spans.items()}


def compare(enclosure: Any, watched: str, count: int) -> dict[str, Any]:
    from reach.simulation.batched import simulate_many

    ensemble, pipe = enclosure.ensemble, enclosure.pipe
    spec = [
        root
        for formula in enclosure.problem.claims[0].requirements.values()
        for root in formula.expressions()
    ]
    watched = watched or next(key for key in (*names(*spec), *enclosure.bounds) if key in enclosure.bounds)
    keys = list(dict.fromkeys([watched, *ensemble.system.states]))
    times = [enclosure.problem.horizon * Fraction(i, SAMPLE_TIMES - 1) for i in range(SAMPLE_TIMES)]
    runs = simulate_many(ensemble, np.array(times, float), draw(ensemble, count), keys, tolerance=1e-11)
    found: dict[str, Any] = {"watched": watched, "simulated_width": float(np.ptp(runs[watched][:, -1]))}
    if pipe.complete:
        lo, hi = pipe.bounds(expression(watched), times[-1], times[-1])
        found["width"] = float(hi - lo)
    covered = sum(time <= pipe.reached for time in times)
    windows = [(i, i) for i in range(0, covered, CHECKED_EVERY)] + [(0, covered - 1)] * bool(covered)
    for key, (first, last) in itertools.product(keys, windows):
        lo, hi = pipe.bounds(expression(key), times[first], times[last])
        seen, slack = runs[key][:, first : last + 1], SLACK * np.abs(runs[key][:, :covered]).max()
        if not (lo - slack <= seen.min() and seen.max() <= hi + slack):
            return found | {"contained": f"NO: {key} in [{float(times[first]):g}, {float(times[last]):g}]"}
    return found | {"contained": "yes"}


def main(job: str, path: str, gap: str, watched: str, samples: str, launched: str) -> None:
    result = call(job, Path(path), float(gap))
    report(**{f"{job}_cold": time.time() - float(launched)}, reason=result.reason)
    if job == "verify":
        report(verdict=str(result.verdict), lower=result.robustness[0], upper=result.robustness[1])
    del result
    gc.collect()
    wall, cpu = time.perf_counter(), time.process_time()
    result = call(job, Path(path), float(gap))
    report(**{f"{job}_warm": time.perf_counter() - wall, f"{job}_warm_cpu": time.process_time() - cpu})
    report(megabytes=peak_megabytes(resource.getrusage(resource.RUSAGE_SELF)))
    if job == "reach":
        report(**compare(result, watched, int(samples)))


if __name__ == "__main__":
    main(*sys.argv[1:])
