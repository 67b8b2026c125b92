"""Ways to solve a problem, side by side over several seeds. Each trial starts cold, in a process of its own.

`methods` compares the default with `--method paper` and with SciPy's differential evolution. `ablation` takes
one part out of the default, or puts one of the paper's in. Its proofs stop at the verdict, so it reports the
margin on the test runs.
"""

import argparse
import json
import math
import os
import queue
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness import markdown_head, markdown_row, run_cold

EXAMPLES = Path(__file__).parents[1] / "examples"
# The paper's epochs, learning rate and number of candidates for each of its systems.
PUBLISHED = {"quadrotor": (300, 0.05, 16), "gene_network": (500, 0.005, 12), "laub_loomis": (700, 0.002, 8)}
VARIANTS = {
    "methods": ["default", "paper", "evolution"],
    "ablation": [
        "default", "no_initialisation", "no_boundary", "buffer_for_adversaries", "no_buffer", "with_residual",
        "slackrelu", "no_breeding", "no_loop",
    ],
}  # fmt: skip


def method(variant: str, problem: str) -> Any:
    from synth.solving import METHODS, paper_method

    default = METHODS["default"]
    first, *rest = default.explore
    settings: dict[str, dict[str, Any]] = {
        "no_boundary": {"boundary": 0.0},
        "buffer_for_adversaries": {"adversaries": False, "runs": 4, "replayed": 4},
        "no_buffer": {"adversaries": False},
        "with_residual": {"residual": (64, 64)},
        "slackrelu": {"loss": "slackrelu"},
    }
    return {
        "paper": paper_method(*PUBLISHED.get(problem, ())),
        "no_initialisation": replace(default, explore=(first._replace(draws=first.keep), *rest)),
        "no_breeding": replace(default, explore=tuple(s for s in default.explore if not s.offspring)),
        "no_loop": replace(default, rounds=1),
    }.get(variant, replace(default, settings=replace(default.settings, **settings.get(variant, {}))))


def trial(path: str, variant: str, seed: int, gap: float, seconds: float, cores: list[int]) -> None:
    if cores:
        os.sched_setaffinity(0, cores)
    import synth
    from reach.deadline import Deadline
    from synth.solving import solve

    problem, deadline, sampled = synth.load(path), Deadline(seconds), None
    if variant == "evolution":
        from evolution import evolve

        outcome = evolve(problem, seed, gap, deadline)
    else:
        result = solve(
            problem, seed=seed, method=method(variant, Path(path).stem), gap=gap, deadline=deadline
        )
        rounds = [entry for entry in result.extras["rounds"] if entry["parameters"] == result.parameters]
        outcome, sampled = result.outcome, rounds[-1]["sampled"] if rounds else None
    proved = outcome is not None and outcome.verdict == "proved"
    margin = None if not outcome or not proved else sampled if gap == math.inf else outcome.robustness[0]
    print(json.dumps({"proved": proved, "margin": margin}))


def summary(rows: list[dict[str, Any]]) -> list[Any]:
    proved = [row for row in rows if row.get("proved")]
    margins = sorted(row["margin"] for row in proved)
    return [
        f"{len(proved)}/{len(rows)}",
        f"{sum(row['seconds'] <= 30 for row in proved)}/{len(rows)}",
        statistics.median(row["seconds"] for row in proved) if proved else None,
        *((statistics.median(margins), margins[0]) if proved else (None, None)),
        round(max(row["megabytes"] for row in rows)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=list(VARIANTS))
    parser.add_argument("--problems", nargs="+", default=list(PUBLISHED), help="examples, or problem files")
    parser.add_argument("--variants", nargs="+", help="only these rows")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=1, help="trials at once, each on its own cores")
    parser.add_argument("--cores", type=int, default=2, help="for each trial (2)")
    parser.add_argument("--seconds", type=float, default=120, help="the time limit of a trial (120)")
    parser.add_argument("--out", type=Path, default=Path("."), help="the folder for TABLE.md and TABLE.json")
    given = parser.parse_args()
    available = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    free: queue.Queue[list[int]] = queue.Queue()
    for job in range(given.jobs):
        free.put(available[job * given.cores : (job + 1) * given.cores])

    def run(problem: str, variant: str, seed: int) -> dict[str, Any]:
        path = problem if problem.endswith(".toml") else str(EXAMPLES / f"{problem}.toml")
        cores, gap = free.get(), math.inf if given.table == "ablation" else 0.02
        arguments = json.dumps([path, variant, seed, gap, given.seconds, cores])
        done = run_cold([sys.executable, __file__, "--trial", arguments], given.seconds + 30)
        free.put(cores)
        return done.answer | {
            "seed": seed,
            "seconds": done.seconds,
            "megabytes": done.megabytes,
            "fault": done.fault,
        }

    titles = ["Problem", "Method", "Proved", "Within 30 s", "Median s", "Median margin", "Least margin", "MB"]
    lines, records = [markdown_head(titles)], []
    print(lines[0], flush=True)
    given.out.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(given.jobs) as pool:
        cells = [(p, v) for p in given.problems for v in given.variants or VARIANTS[given.table]]
        pending = [[pool.submit(run, *cell, seed) for seed in range(given.seeds)] for cell in cells]
        for (problem, variant), futures in zip(cells, pending, strict=True):
            rows = [future.result() for future in futures]
            records.append({"problem": Path(problem).stem, "method": variant, "trials": rows})
            lines.append(markdown_row([Path(problem).stem, variant, *summary(rows)]))
            print(lines[-1], flush=True)
            (given.out / f"{given.table}.md").write_text("\n".join(lines) + "\n")
            (given.out / f"{given.table}.json").write_text(json.dumps(records))


if __name__ == "__main__":
    trial(*json.loads(sys.argv[2])) if sys.argv[1:2] == ["--trial"] else main()
