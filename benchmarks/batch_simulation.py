"""A warm batch of 1,000 simulations beside libroadrunner, with starts that vary by 1 %.

    python benchmarks/batch_simulation.py MODEL.xml:HORIZON ... [--runs 1000] [--points 101] [--out DIR]

Both keep every species at every point, at a relative tolerance of 1e-6, which is libroadrunner's default.
libroadrunner uses one core, so the ratio of processor times is the fair one.
"""

import argparse
import time
from fractions import Fraction
from pathlib import Path

import numpy as np
import roadrunner

import synth
from reach.ensemble import Ensemble
from reach.simulation.batched import simulate_many


def timed(function):
    wall, processor = time.perf_counter(), time.process_time()
    result = function()
    return result, time.perf_counter() - wall, time.process_time() - processor


def compare(path, horizon, runs, points):
    peer = roadrunner.RoadRunner(str(path))
    times = np.linspace(0, horizon, points)
    nominal = synth.load(path, horizon=Fraction(horizon)).claims[0].ensemble
    central = simulate_many(nominal, [0], {})
    species = [key for key in peer.model.getFloatingSpeciesIds() if key in central]
    factors = np.random.default_rng(0).uniform(0.99, 1.01, (len(species), runs))
    starts = {key: central[key][0, 0] * factor for key, factor in zip(species, factors, strict=True)}
    ranges = {key: (min(values), max(values) + 1e-300) for key, values in starts.items()}
    ensemble = Ensemble(nominal.system, nominal.initial | ranges, nominal.fixed)
    peer.timeCourseSelections = species
    order = np.array([peer.model.getFloatingSpeciesIds().index(key) for key in species], np.int32)
    amounts = peer.model.getFloatingSpeciesAmounts(order)

    def theirs():
        results = []
        for factor in factors.T:
            peer.reset()
            peer.model.setFloatingSpeciesAmounts(order, amounts * factor)
            results.append(peer.simulate(0, horizon, points))
        return np.array(results)

    def ours():
        return simulate_many(ensemble, times, starts, species, tolerance=1e-6)

    _, cold, _ = timed(ours)
    found, wall, processor = timed(ours)
    wanted, _, peer_processor = timed(theirs)
    # Shares of each species' peak, since one tool may report amounts where the other has concentrations.
    shapes = [a / (np.abs(a).max(axis=(0, 1)) + 1e-300) for a in (np.stack(list(found.values()), -1), wanted)]
    difference = np.abs(shapes[0] - shapes[1]).max()
    figures = f"{cold:.2f} | {wall:.3f} | {processor:.3f} | {peer_processor:.3f}"
    return f"| {path.stem} | {len(species)} | {figures} | {peer_processor / processor:.1f} | {difference:.0e} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", metavar="MODEL.xml:HORIZON")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--points", type=int, default=101)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    lines = [
        "| Model | Species | Cold, s | Warm, s | Warm, CPU s | libroadrunner, CPU s | Ratio | Difference |",
        "|---|---|---|---|---|---|---|---|",
    ]
    print("\n".join(lines))
    for entry in options.models:
        path, _, horizon = entry.rpartition(":")
        lines.append(compare(Path(path), float(horizon), options.runs, options.points))
        print(lines[-1], flush=True)
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
        (options.out / "batch_simulation.md").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
