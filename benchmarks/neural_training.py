"""Train and prove neural controllers from a cold start, or draw the ferry of the README."""

import argparse
from pathlib import Path

import numpy as np
from harness import STLSYNTH, markdown_head, markdown_row, run_cold

FERRY = Path(__file__).parents[1] / "examples" / "ferry.toml"
PROBLEMS = [FERRY, *sorted((Path(__file__).parent / "learned").glob("*.toml"))]
BUOYS, CLEARANCE, DOCK = [(2, -0.3), (4.5, 0.5)], 0.6, (6.7, -0.3, 0.6, 0.6)


def table(problems: list[Path], seeds: int, seconds: float) -> None:
    print(
        markdown_head(["Problem", "Network", "Seed", "Verdict", "Margin", "Rounds", "Wall s", "CPU s", "MB"])
    )
    for problem in problems:
        for seed in range(seeds):
            done = run_cold([*STLSYNTH, "solve", problem, "--seed", seed, "--json"], seconds)
            answer = {"verdict": done.fault, "robustness": [None], "rounds": [], "trained": []} | done.answer
            found = answer["verdict"], answer["robustness"][0], len(answer["rounds"])
            spent = done.seconds, done.cpu_seconds, done.megabytes
            print(
                markdown_row([problem.stem, ", ".join(answer["trained"]), seed, *found, *spent]), flush=True
            )


def figure(path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.patches import Circle, Rectangle

    import synth
    from reach.simulation.batched import simulate_many
    from synth.report import plot_margins
    from synth.report.axes import BLUE, GREEN, RED, axes

    result = synth.solve(FERRY)
    page = Figure(figsize=(9, 2.5), layout="constrained")
    river, margins = page.subplots(1, 2, width_ratios=[2.6, 1])
    ensemble, random = result.problem.claim().ensemble, np.random.default_rng(0)
    draws = {key: random.uniform(float(lo), float(hi), 40) for key, (lo, hi) in ensemble.ranges.items()}
    runs = simulate_many(ensemble, np.linspace(0, float(result.problem.horizon), 300), draws)
    river.plot(runs["across"].T, runs["along"].T, color=BLUE, lw=0.4)
    for centre in BUOYS:
        river.add_patch(Circle(centre, CLEARANCE, color=RED, alpha=0.3, lw=0))
    river.add_patch(Rectangle(DOCK[:2], *DOCK[2:], fill=False, color=GREEN))
    axes(river, "across", "Sampled runs under the trained network")
    river.set(xlim=(-0.3, 7.5), ylim=(-1.2, 1.2), aspect="equal", ylabel="along")
    axes(plot_margins(result, margins), "margin", f"On all runs: {result.verdict}")
    page.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", type=Path, default=PROBLEMS)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=600, help="the limit for each run")
    parser.add_argument("--figure", type=Path, help="draw the ferry into this file instead")
    options = parser.parse_args()
    if options.figure:
        figure(options.figure)
    else:
        table(options.problems, options.seeds, options.seconds)
