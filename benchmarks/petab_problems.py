"""Check the PEtab reader against public problems, and time fits.

    python benchmarks/petab_problems.py suite petab_test_suite/petabtests/cases/v1.0.0/sbml
    python benchmarks/petab_problems.py collection Benchmark-Models-PEtab/Benchmark-Models [NAME ...]
    python benchmarks/petab_problems.py fits Benchmark-Models-PEtab/Benchmark-Models NAME ... [--seeds 3]

`suite` compares the likelihood, chi-squared and simulations of each case of PEtab-dev/petab_test_suite with
its solution. `collection` compares the likelihood at the nominal parameters with that which the petab package
computes from the simulated data in Benchmarking-Initiative/Benchmark-Models-PEtab. `fits` hides the nominal
parameters from the search.
"""

import argparse
import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import petab.v1 as petab
import yaml

import synth
from synth.fitting.misfit import Misfit
from synth.fitting.runs import full_accuracy

MOST_ROWS = 2000  # beyond which the petab package takes minutes
NEAR = 0.09  # a misfit so far above the nominal one counts as reaching it


def suite(folder: Path) -> bool:
    passed = []
    for solution in sorted(folder.glob("*/_*_solution.yaml")):
        case, expected = solution.parent, yaml.safe_load(solution.read_text())
        try:
            problem = synth.load(case / f"_{case.name}.yaml")
        except synth.InputError as error:
            print(f"{case.name} refused: {error}")
            continue
        misfit, nominal = Misfit(problem), problem.study.nominal
        values = np.array([[float(nominal[key]) for key in problem.parameters]])
        terms, ours = misfit.terms(values, full_accuracy()), misfit.predictions(values, full_accuracy())[0, 0]
        theirs = pd.read_csv(case / expected["simulation_files"][0], sep="\t")["simulation"]
        errors = {
            "llh": abs(misfit.goals(nominal)["misfit"] + expected["llh"]),
            "chi2": abs(((terms.errors / terms.sigmas) ** 2).sum() - expected["chi2"]),
            "simulations": abs(np.sort(ours) - np.sort(theirs)).max(),
        }
        passed.append(all(error <= expected[f"tol_{key}"] for key, error in errors.items()))
        print(case.name, "passed" if passed[-1] else "FAILED", *(f"{k} {v:.0e}" for k, v in errors.items()))
    print(f"{sum(passed)} passed, {len(passed) - sum(passed)} failed")
    return all(passed)


def reference(index: Path, simulated: pd.DataFrame) -> float:
    """The petab package's likelihood of simulated data, or NaN if they do not match the measurements."""
    problem = petab.Problem.from_yaml(index)
    measured, keys = problem.measurement_df, ["observableId", "simulationConditionId", "time"]
    noises, total = petab.calculate.get_symbolic_noise_formulas(problem.observable_df), 0.0
    try:
        if len(simulated) != len(measured) or (simulated[keys[:2]] != measured[keys[:2]]).any(axis=None):
            simulated = measured[keys].merge(simulated.drop_duplicates(keys), on=keys, how="left")
        for (_, row), value in zip(measured.iterrows(), simulated["simulation"], strict=True):
            observable = problem.observable_df.loc[row["observableId"]].dropna()
            sigma = petab.calculate.evaluate_noise_formula(row, noises, problem.parameter_df, value)
            scale = observable.get("observableTransformation", "lin")
            noise = observable.get("noiseDistribution", "normal")
            total -= petab.calculate.calculate_single_llh(row["measurement"], value, scale, noise, sigma)
    except (ValueError, KeyError):
        return np.nan
    return total


def collection(indices: list[Path]) -> None:
    """The difference is between the sorted predictions and simulated data, as a share of the largest."""
    print("| Problem | Misfit | Of its simulated data | Difference | CPU seconds |\n|---|---|---|---|---|")
    for index in indices:
        began, expected, difference = time.process_time(), np.nan, np.nan
        try:
            problem = synth.load(index)
        except synth.InputError as error:
            print(f"| {index.parent.name} | refused: {error} |", flush=True)
            continue
        misfit, nominal = Misfit(problem), problem.study.nominal
        found, seconds = misfit.goals(nominal)["misfit"], time.process_time() - began
        for file in index.parent.glob("simulat*.tsv"):
            simulated = pd.read_csv(file, sep="\t").rename(columns={"measurement": "simulation"})
            count = sum(len(series.times) for each in problem.study.experiments for series in each.series)
            if len(simulated) == count:
                values = np.array([[float(nominal[key]) for key in problem.parameters]])
                ours = np.sort(misfit.predictions(values, full_accuracy())[0, 0, :count])
                difference = abs(ours - np.sort(simulated["simulation"])).max() / abs(ours).max()
            if count <= MOST_ROWS:
                expected = reference(index, simulated)
        figures = f"{found:.3f} | {expected:.3f} | {difference:.0e} | {seconds:.1f}"
        print(f"| {index.parent.name} | {figures} |", flush=True)


def fits(indices: list[Path], seeds: int) -> None:
    print("| Problem | Seed | Nominal | Fitted | Starts at best | CPU seconds to the nominal | To the end |")
    print("|---|---|---|---|---|---|---|")
    for index in indices:
        problem = synth.load(index)
        nominal = Misfit(problem).goals(problem.study.nominal)["misfit"]
        problem.study = replace(problem.study, nominal={})
        for seed in range(seeds):
            found, reached, seconds = timed_fit(problem, seed, nominal + NEAR)
            starts = f"{found['starts_at_best']} of {found['starts']}"
            figures = f"{nominal:.3f} | {found['misfit']:.3f} | {starts} | {reached:.1f} | {seconds:.1f}"
            print(f"| {index.stem} | {seed} | {figures} |", flush=True)


def timed_fit(problem: synth.Problem, seed: int, target: float) -> tuple[dict, float, float]:
    """The extras of its result, and the CPU seconds until a start reaches the target, and until the end."""
    began, times = time.process_time(), []

    def note(text: str) -> None:
        if float(text.split()[-1]) <= target:
            times.append(time.process_time() - began)

    found = synth.solve(problem, seed=seed, progress=note).extras
    return found, min(times, default=np.inf), time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=["suite", "collection", "fits"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="the first letters of problems' names")
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.task == "suite":
        sys.exit(not suite(options.folder))
    indices = [
        path
        for path in sorted(options.folder.glob("*/*.yaml"))
        if path.stem in (path.parent.name, "problem")
        and path.parent.name.startswith(tuple(options.names) or "")
    ]
    collection(indices) if options.task == "collection" else fits(indices, options.seeds)


if __name__ == "__main__":
    main()
