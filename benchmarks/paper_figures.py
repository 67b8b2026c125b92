"""Redraw a figure of the synthesis paper, with its method and its settings for each system.

2: training curves, with three losses for the quadrotor.  3: the gene network's loss landscape.
4: the norm of its residual network.  5: sampled runs inside their proved tubes.
"""

import argparse
import json
import math
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from synthesis import EXAMPLES, PUBLISHED

import synth
from synth.answers.result import Result
from synth.report.figures import plot_runs, plot_training
from synth.solving import paper_method, solve
from synth.solving.objective import Objective
from synth.training import ParameterSpace

Case = tuple[str, str]  # a system and a loss
SYSTEMS = [(system, "slackrelu") for system in PUBLISHED]
CASES = {
    2: [("quadrotor", "relu"), ("quadrotor", "leakyrelu"), *SYSTEMS],
    3: [("gene_network", "slackrelu")],
    4: [("gene_network", "slackrelu")],
    5: SYSTEMS,
}
WATCHED = {"quadrotor": ["h", "vh"], "gene_network": ["x3", "x4"], "laub_loomis": ["x4", "x3"]}


def trained(case: Case, seed: int, given: argparse.Namespace) -> Result:
    epochs, rate, candidates = PUBLISHED[case[0]]
    method = paper_method(given.epochs or epochs, rate, candidates, loss=case[1])
    problem = synth.load(EXAMPLES / f"{case[0]}.toml")
    result = solve(problem, seed=seed, method=method if given.method == "paper" else "default", gap=math.inf)
    print(*case, f"seed {seed}: {result.verdict}, sampled margin {sampled(result):.4g}", flush=True)
    return result


def sampled(result: Result) -> float:
    return max(entry["sampled"] for entry in result.extras["rounds"])


def curves(figure: Figure, results: dict[Case, Result], rows: list[str]) -> None:
    grid = figure.subplots(len(rows), len(results), squeeze=False)
    for column, (case, result) in zip(grid.T, results.items(), strict=True):
        for ax, curve in zip(column, rows, strict=True):
            plot_training(result, ax, curve=curve).set(xlabel="epoch", ylabel=curve)
            ax.set_title("", loc="left")
        column[0].set_title(", ".join(case))


def landscape(figure: Figure, result: Result, points: int = 41) -> None:
    """SlackReLU at its best slack, along two random orthogonal directions of the log-parameters."""
    random, objective = np.random.default_rng(0), Objective(result.problem)
    space = ParameterSpace(result.problem.parameters, "log")
    centre = space.positions(list(result.values.values()))
    directions = np.linalg.qr(random.standard_normal((len(centre), 2)))[0].T
    offsets, runs = np.linspace(-1, 1, points), objective.draw_runs(random, 40)
    losses = []
    for up in offsets:
        values = space.values(centre + offsets[:, None] * directions[0] + up * directions[1])
        margins = objective.measure(values, np.tile(runs, (points, 1, 1))).margins.min(axis=2)
        losses.append(-0.05 * np.sort(margins, axis=1)[:, :2].mean(axis=1))
    ax = figure.subplots()
    figure.colorbar(ax.contourf(offsets, offsets, losses, 30), label="loss")
    ax.contour(offsets, offsets, losses, [0], colors="white")
    ax.plot(0, 0, "w+")
    ax.set(xlabel="$\\epsilon_1$", ylabel="$\\epsilon_2$", title="gene_network")


def tubes(figure: Figure, results: dict[Case, Result]) -> None:
    for column, ((system, _), result) in zip(
        figure.subplots(2, len(results)).T, results.items(), strict=True
    ):
        for ax, state in zip(column, WATCHED[system], strict=True):
            plot_runs(result, state, ax)
        column[0].set_title(f"{system}: {result.verdict}", loc="right")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("figure", type=int, choices=list(CASES))
    parser.add_argument("--seeds", type=int, default=1, help="the best of so many is drawn (1)")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--epochs", type=int, help="fewer than the paper's, for a quick look")
    parser.add_argument("--method", choices=["paper", "default"], default="paper")
    parser.add_argument("--out", type=Path, default=Path("."), help="the folder for figureN.png and .json")
    given = parser.parse_args()
    with ProcessPoolExecutor(given.jobs, get_context("spawn")) as pool:
        cases = CASES[given.figure]
        pending = [[pool.submit(trained, case, seed, given) for seed in range(given.seeds)] for case in cases]
        everything = {case: [f.result() for f in row] for case, row in zip(cases, pending, strict=True)}
    results = {case: max(row, key=sampled) for case, row in everything.items()}
    figure = Figure((max(4 * len(results), 6), 6 if len(results) > 1 else 4.5), layout="constrained")
    if given.figure == 3:
        landscape(figure, *results.values())
    elif given.figure == 5:
        tubes(figure, results)
    else:
        curves(figure, results, ["loss", "margin"] if given.figure == 2 else ["residual"])
    given.out.mkdir(parents=True, exist_ok=True)
    figure.savefig(given.out / f"figure{given.figure}.png", dpi=100)
    facts: dict[str, Any] = {
        ", ".join(case): [{"verdict": result.verdict, "sampled": sampled(result)} for result in row]
        for case, row in everything.items()
    }
    (given.out / f"figure{given.figure}.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    main()
