"""Ways to solve a problem, side by side over several seeds.

`methods` compares the default with `--method paper` and with SciPy's differential evolution. Each trial
starts cold, in a process of its own.

`ablation` takes one part out of the default, or the residual network out of a brief run of the paper's
method. All seeds share one grid and its compiled programs. Proofs stop at the verdict, so the score is the
margin on the test runs, or the goal.
"""

import argparse
import copy
import json
import math
import os
import queue
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness import markdown_head, markdown_row, run_cold

EXAMPLES = Path(__file__).parents[1] / "examples"
# The paper's epochs, learning rate and number of candidates for each of its systems.
PUBLISHED = {"quadrotor": (300, 0.05, 16), "gene_network": (500, 0.005, 12), "laub_loomis": (700, 0.002, 8)}
PROBLEMS = {"methods": list(PUBLISHED), "ablation": ["gene_network", "braced_frame"]}
VARIANTS = {
    "methods": ["default", "evolution", "paper"],
    "ablation": [
        "default", "no_initialisation", "no_breeding", "no_loop", "no_boundary", "buffer", "buffer_no_loop",
        "fresh", "brief_paper_no_residual", "brief_paper",
    ],
}  # fmt: skip
TITLES = {
    "methods": ["Within 30 s", "Median s", "Median CPU s", "Median margin", "Least margin", "MB"],
    "ablation": ["Least score", "Median score", "Greatest score", "Mean rounds", "Median CPU s"],
}
Trial = dict[str, Any]
Cell = tuple[Path, str, list[Trial]]  # a problem, a variant, and its trials


def method(variant: str, problem: str) -> Any:
    from synth.solving import METHODS, paper_method

    default = METHODS["default"]
    unranked = tuple(stage._replace(draws=min(stage.draws, stage.keep)) for stage in default.explore)
    settings: dict[str, dict[str, Any]] = {
        "no_boundary": {"boundary": 0.0},
        "buffer": {"adversaries": False, "runs": 4, "replayed": 4},
        "fresh": {"adversaries": False},
    }
    changed = replace(default.settings, **settings.get(variant.removesuffix("_no_loop"), {}))
    rounds = 1 if variant.endswith("no_loop") else default.rounds
    return {
        "paper": paper_method(*PUBLISHED.get(problem, ())),
        "brief_paper": paper_method(100, 0.02, 8),
        "brief_paper_no_residual": paper_method(100, 0.02, 8, residual=()),
        "no_initialisation": replace(default, explore=unranked),
        "no_breeding": replace(default, explore=tuple(s for s in default.explore if not s.offspring)),
    }.get(variant, replace(default, settings=changed, rounds=rounds))


def cold_trial(path: str, variant: str, seed: int, seconds: float, cores: list[int]) -> None:
    if cores:
        os.sched_setaffinity(0, cores)
    import synth
    from reach.deadline import Deadline
    from synth.solving import solve

    problem, deadline = synth.load(path), Deadline(seconds)
    if variant == "evolution":
        from evolution import evolve

        outcome = evolve(problem, seed, 0.02, deadline)
    else:
        chosen = method(variant, Path(path).stem)
        outcome = solve(problem, seed=seed, method=chosen, deadline=deadline).outcome
    margin = outcome.robustness[0] if outcome and outcome.verdict == "proved" else None
    print(json.dumps({"score": margin}))


def cold_cells(cells: list[tuple[Path, str]], given: argparse.Namespace) -> Iterator[Cell]:
    available = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    free: queue.Queue[list[int]] = queue.Queue()
    for job in range(given.jobs):
        free.put(available[job * given.cores : (job + 1) * given.cores])

    def run(path: Path, variant: str, seed: int) -> Trial:
        cores = free.get()
        arguments = json.dumps([str(path), variant, seed, given.seconds, cores])
        done = run_cold([sys.executable, __file__, "--trial", arguments], given.seconds + 30)
        free.put(cores)
        usage = {"seconds": done.seconds, "cpu": done.cpu_seconds, "megabytes": done.megabytes}
        return {"seed": seed, "score": done.answer.get("score"), "fault": done.fault} | usage

    with ThreadPoolExecutor(given.jobs) as pool:
        pending = [[pool.submit(run, *cell, seed) for seed in range(given.seeds)] for cell in cells]
        for cell, futures in zip(cells, pending, strict=True):
            yield *cell, [future.result() for future in futures]


def warm_trials(path: Path, variant: str, given: argparse.Namespace) -> Iterator[Trial]:
    import synth
    from reach.deadline import Deadline
    from synth.solving.loop import SynthesisLoop
    from synth.solving.objective import Objective
    from synth.solving.stages import StagedTraining
    from synth.solving.state import SearchState

    objective, chosen = Objective(synth.load(path)), method(variant, path.stem)
    first = StagedTraining(objective, chosen, SearchState([]), 0)
    first.begin(None)
    first.trainer.measure(first.template(), first.random())
    for seed in range(given.seeds):
        training = StagedTraining(
            objective, chosen, SearchState(list(chosen.explore), grids=first.state.grids), seed
        )
        training.trainer = copy.copy(first.trainer)
        before = time.process_time()
        result = SynthesisLoop(training, None, math.inf, seed, Deadline(given.seconds), None).run()
        rounds = result.extras["rounds"]
        proved = [e for e in rounds if e["verdict"] == "proved" and e["parameters"] == result.parameters]
        yield {
            "seed": seed,
            "score": proved[-1]["cost" if objective.has_goal else "sampled"] if proved else None,
            "rounds": [entry["next"] for entry in rounds],
            "cpu": time.process_time() - before,
        }


def summary(table: str, trials: list[Trial]) -> list[Any]:
    """A trial has a score only if it was proved."""
    proved = [trial for trial in trials if trial["score"] is not None]
    scores = sorted(trial["score"] for trial in proved)
    least, median, greatest = (scores[0], statistics.median(scores), scores[-1]) if scores else [None] * 3
    share, cpu = f"{len(proved)}/{len(trials)}", statistics.median(trial["cpu"] for trial in trials)
    if table == "ablation":
        return [share, least, median, greatest, statistics.fmean(len(t["rounds"]) for t in trials), cpu]
    in_time = f"{sum(trial['seconds'] <= 30 for trial in proved)}/{len(trials)}"
    seconds = statistics.median(trial["seconds"] for trial in proved) if proved else None
    return [share, in_time, seconds, cpu, median, least, round(max(t["megabytes"] for t in trials))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=list(VARIANTS))
    parser.add_argument("--problems", nargs="+", help="examples, or problem files")
    every = list(dict.fromkeys(variant for variants in VARIANTS.values() for variant in variants))
    parser.add_argument("--variants", nargs="+", choices=every, metavar="VARIANT", help="only these rows")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=1, help="cold trials at once, each on its own cores")
    parser.add_argument("--cores", type=int, default=2, help="for each cold trial (2)")
    parser.add_argument("--seconds", type=float, default=120, help="the time limit of a trial (120)")
    parser.add_argument("--out", type=Path, default=Path("."), help="the folder for TABLE.md and TABLE.json")
    given = parser.parse_args()
    if given.table == "ablation" and "evolution" in (given.variants or ()):
        parser.error("evolution is a row of the table 'methods'")
    names = given.problems or PROBLEMS[given.table]
    paths = [Path(name) if name.endswith(".toml") else EXAMPLES / f"{name}.toml" for name in names]
    cells = [(path, variant) for path in paths for variant in given.variants or VARIANTS[given.table]]
    warm = ((*cell, list(warm_trials(*cell, given))) for cell in cells)

    lines, records = [markdown_head(["Problem", "Method", "Proved", *TITLES[given.table]])], []
    print(lines[0], flush=True)
    given.out.mkdir(parents=True, exist_ok=True)
    for path, variant, trials in warm if given.table == "ablation" else cold_cells(cells, given):
        records.append({"problem": path.stem, "method": variant, "trials": trials})
        lines.append(markdown_row([path.stem, variant, *summary(given.table, trials)]))
        print(lines[-1], flush=True)
        (given.out / f"{given.table}.md").write_text("\n".join(lines) + "\n")
        (given.out / f"{given.table}.json").write_text(json.dumps(records))


if __name__ == "__main__":
    cold_trial(*json.loads(sys.argv[2])) if sys.argv[1:2] == ["--trial"] else main()
