"""Redraw a figure of the synthesis paper, with its method and its settings for each system.

2: training curves, with three losses for the quadrotor.  3: the gene network's loss landscape.
4: the norm of its residual network.  5: sampled runs inside their proved tubes.

3 and 5 are about satisfying parameters, so where the paper's method finds none, they show the default's.
Each training is kept in the folder --out, where the other figures find it and a killed run resumes.
"""

import argparse
import json
import math
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from itertools import islice, product, starmap
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from synthesis import EXAMPLES, PUBLISHED

import synth
from synth.answers.result import Result
from synth.report import scenes
from synth.report.figures import plot_runs, plot_training
from synth.solving import METHODS, paper_method, solve
from synth.solving.objective import Objective
from synth.training import ParameterSpace

Case = tuple[str, str]  # a system, and a loss of the paper's method or "default"
SYSTEMS = [(system, "slackrelu") for system in PUBLISHED]
CASES = {
    2: [("quadrotor", "relu"), ("quadrotor", "leakyrelu"), *SYSTEMS],
    3: [("gene_network", "slackrelu")],
    4: [("gene_network", "slackrelu")],
    5: SYSTEMS,
}
WATCHED = {"quadrotor": ["h", "vh"], "gene_network": ["x3", "x4"], "laub_loomis": ["x4", "x3"]}


def trained(case: Case, seed: int, given: argparse.Namespace) -> Result:
    (system, loss), (epochs, rate, candidates) = case, PUBLISHED[case[0]]
    method, title = METHODS["default"], loss
    if loss != "default":
        epochs = given.epochs or epochs
        method, title = paper_method(epochs, rate, candidates, loss=loss), f"{loss}-{epochs}"
    problem, out = synth.load(EXAMPLES / f"{system}.toml"), given.out / f"{system}-{title}-{seed}"
    result = solve(problem, seed=seed, method=method, gap=math.inf, out=out)
    print(*case, f"seed {seed}: {result.verdict}, sampled margin {sampled(result):.4g}", flush=True)
    return result


def all_trained(cases: list[Case], given: argparse.Namespace) -> dict[Case, list[Result]]:
    if not cases:
        return {}
    jobs = [(case, seed, given) for case in cases for seed in range(given.seeds)]
    with ProcessPoolExecutor(given.jobs, get_context("spawn")) if given.jobs > 1 else nullcontext() as pool:
        results = iter(list(pool.map(trained, *zip(*jobs, strict=True)) if pool else starmap(trained, jobs)))
    return {case: list(islice(results, given.seeds)) for case in cases}


def sampled(result: Result) -> float:
    return max(entry["sampled"] for entry in result.extras["rounds"])


def facts(result: Result) -> dict[str, Any]:
    """`converged` counts the candidates whose last batch met the requirements."""
    margin = result.history["margin"]
    return {
        "verdict": result.verdict,
        "sampled": sampled(result),
        "converged": f"{(margin[-1] > 0).sum()} of {margin.shape[1]}",
    }


def curves(figure: Figure, results: dict[Case, Result], rows: list[str]) -> None:
    grid = figure.subplots(len(rows), len(results), squeeze=False)
    for column, (case, result) in zip(grid.T, results.items(), strict=True):
        for ax, curve in zip(column, rows, strict=True):
            plot_training(result, ax, curve=curve).set(xlabel="epoch", ylabel=curve)
            ax.set_title("", loc="left")
            if curve == "residual":
                ax.set(ylabel="norm of the residual network", ylim=(0, 1.05 * result.history[curve].max()))
        column[0].set_title(", ".join(case))
    # The losses of one system share the scale of the middle one, so that a runaway cannot flatten a panel.
    for system, row in product({system for system, _ in results}, grid):
        axes = [ax for ax, case in zip(row, results, strict=True) if case[0] == system]
        limits = sorted((ax.get_ylim() for ax in axes), key=np.ptp)[len(axes) // 2]
        for ax in axes:
            ax.set_ylim(limits)


def landscape(figure: Figure, case: Case, result: Result, points: int = 41) -> None:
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
    ax.set(xlabel="$\\epsilon_1$", ylabel="$\\epsilon_2$", title=", ".join(case))


def tubes(figure: Figure, results: dict[Case, Result]) -> None:
    scenes.SECONDS = 120  # a report would settle for a loose tube much sooner
    for column, ((system, how), result) in zip(
        figure.subplots(2, len(results)).T, results.items(), strict=True
    ):
        for ax, state in zip(column, WATCHED[system], strict=True):
            plot_runs(result, state, ax)
        column[0].set_title(f"{system}, {how}: {result.verdict}", loc="right")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("figure", type=int, choices=list(CASES))
    parser.add_argument("--seeds", type=int, default=1, help="the best of so many is drawn (1)")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--epochs", type=int, help="fewer than the paper's, for a quick look")
    parser.add_argument("--method", choices=["paper", "default"], default="paper")
    parser.add_argument("--out", type=Path, default=Path("."), help="the folder for figureN.png and .json")
    given = parser.parse_args()
    cases = CASES[given.figure]
    if given.method == "default":
        cases = list({(system, "default"): None for system, _ in cases})
    everything = all_trained(cases, given)
    failed = [case for case in cases if all(result.verdict != "proved" for result in everything[case])]
    if given.figure in (3, 5):
        cases = [(case[0], "default") if case in failed else case for case in cases]
        everything |= all_trained([case for case in cases if case not in everything], given)
    results = {case: max(everything[case], key=sampled) for case in cases}
    figure = Figure((max(4 * len(results), 6), 6 if len(results) > 1 else 4.5), layout="constrained")
    if given.figure == 3:
        landscape(figure, cases[0], results[cases[0]])
    elif given.figure == 5:
        tubes(figure, results)
    else:
        curves(figure, results, ["loss", "margin"] if given.figure == 2 else ["residual"])
    given.out.mkdir(parents=True, exist_ok=True)
    figure.savefig(given.out / f"figure{given.figure}.png", dpi=100)
    record = {", ".join(case): list(map(facts, row)) for case, row in everything.items()}
    (given.out / f"figure{given.figure}.json").write_text(json.dumps(record))


if __name__ == "__main__":
    main()
