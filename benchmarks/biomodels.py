"""Try to prove a true bound on SBML models, with starts that are uncertain by 1 %.

The folder holds the models, or one folder for each, as `biomodels` of github.com/sys-bio/BiomodelsStore does.
The bound is on the first species: its largest sampled value, plus 10 % of its size. The horizon and that
species come from NAME.csv beside NAME.xml (the last time, and the second heading), if there is one.
Each proof is a new process of `stlsynth verify`, which finds the kernels compiled.
"""

import argparse
import csv
import json
import random
import subprocess
import sys
import tempfile
from collections import Counter
from decimal import ROUND_CEILING, Context, Decimal
from pathlib import Path

import numpy as np
import platformdirs
from harness import STLSYNTH, Row, markdown_head, markdown_row, run_cached, write_csv

import synth
from reach.deadline import Deadline
from reach.errors import InputError
from reach.expression import expression, names
from reach.model.ensemble import Run
from reach.simulation.accurate import SimulationError, simulate
from synth.formats.tables import read_table
from synth.loading.models import MODEL_SUFFIXES

SAMPLED_RUNS = 12
TITLES = ["Model", "States", "Always", "Verdict", "Seconds", "Peak MB", "Cause", "Reason"]
CAUSES = {  # of a miss, by the first of these that its reason has
    "MB": "memory",
    "blew up": "the enclosure blew up",
    "undefined": "an expression may be undefined",
    "steps ran out": "too many steps",
    "time limit": "time",
    "stopped after": "time",
}


def model_options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=[], help="models whose names contain one of these")
    parser.add_argument("--horizon", type=float, default=100, help="for a model without a CSV file (100)")
    return parser


def uncertain(path: Path, horizon: float, share: Decimal) -> tuple[synth.Problem, str]:
    """The model with each start widened, except those that follow another, and its first species."""
    table = read_table(path.with_suffix(".csv")) if path.with_suffix(".csv").exists() else {}
    end = Decimal(str(next(iter(table.values()))[-1] if table else horizon))
    problem = synth.load(path, horizon=end)
    ensemble = problem.claims[0].ensemble
    central, starts = simulate(ensemble, [0]), {}
    for key, start in problem.document.get("initial", {}).items():
        value = Decimal(f"{central[key][0]:.12g}")
        if value and ensemble.system.declared.keys().isdisjoint(names(expression(start))):
            starts[key] = sorted([value * (1 - share), value * (1 + share)])
    first = next((key for key in (*list(table)[1:], *central) if key in central), None)
    if first is None:
        raise InputError("It has no variable.")
    return problem.changed(initial=starts), first


def bounded(path: Path, horizon: float, deadline: Deadline) -> tuple[str, str, int]:
    """The text of the problem file, its requirement, and the number of states."""
    problem, species = uncertain(path, horizon, Decimal("0.01"))
    ensemble, draws = problem.claims[0].ensemble, random.Random(0)
    corners = [[0] * len(ensemble.ranges), [1] * len(ensemble.ranges)]
    corners += [draws.choices([0, 1], k=len(ensemble.ranges)) for _ in range(SAMPLED_RUNS - 2)]
    runs = [
        Run({k: span[i] for (k, span), i in zip(ensemble.ranges.items(), c, strict=True)}) for c in corners
    ]
    times = np.linspace(0, float(problem.horizon), 20_001)
    seen = np.array([simulate(ensemble, times, run, [species], deadline=deadline)[species] for run in runs])
    limit = Context(prec=4, rounding=ROUND_CEILING).create_decimal(seen.max() + 0.1 * (abs(seen).max() or 1))
    requirement = f"{species} <= {float(limit):g}"
    lines = [
        f"model = {json.dumps(path.resolve().as_posix())}",
        f"horizon = {float(problem.horizon)}",
        "[initial]",
    ]
    lines += [f"{key} = [{float(span.lo)}, {float(span.hi)}]" for key, span in ensemble.ranges.items()]
    lines += ["[spec]", f'bound = "always ({requirement})"']
    return "\n".join(lines) + "\n", requirement, len(ensemble.system.states)


def is_web_page(path: Path) -> bool:
    """In place of some models, the store holds the page that its download got."""
    with path.open("rb") as file:
        return b"<!doctype html" in file.read(200).lower()


def models(given: argparse.Namespace) -> dict[str, Path]:
    """By name. The draw comes before `only`, so that one model of a draw can be run again."""
    paths = sorted([*given.folder.glob("*"), *given.folder.glob("*/*")])
    found = {
        path.stem if path.parent == given.folder else path.parent.name: path
        for path in paths
        if path.suffix.lower() in MODEL_SUFFIXES and not is_web_page(path)
    }
    drawn = random.Random(given.seed).sample(sorted(found), min(given.draw or len(found), len(found)))
    return {key: found[key] for key in sorted(drawn) if not given.only or any(x in key for x in given.only)}


def attempt(path: Path, problem: Path, given: argparse.Namespace) -> Row:
    try:
        text, requirement, states = bounded(path, given.horizon, Deadline(given.time_limit))
    except (InputError, SimulationError) as error:
        cause = "not read" if isinstance(error, InputError) else "not simulated"
        return {"Verdict": "not tried", "Cause": cause, "Reason": str(error).replace(str(path), path.name)}
    problem.write_text(text, encoding="utf-8")
    # Its own limit comes a little sooner than ours, so that it can say what held it up.
    words = ["verify", problem, "--json", "--gap", given.gap, "--time-limit", 0.9 * given.time_limit]
    cache = platformdirs.user_cache_path()
    done = run_cached([*STLSYNTH, *words], cache, given.time_limit, given.memory_limit)
    verdict, reason = done.answer.get("verdict", "none"), done.answer.get("reason", done.fault)
    cause = next((cause for words, cause in CAUSES.items() if words in (reason or "")), verdict)
    cells = [states, requirement, verdict, round(done.seconds, 1), round(done.megabytes)]
    return dict(zip(TITLES[1:], [*cells, None if verdict == "proved" else cause, reason], strict=True))


def main() -> int:
    parser = model_options(__doc__)
    parser.add_argument("--draw", type=int, metavar="COUNT", help="take this many models at random")
    parser.add_argument("--seed", type=int, default=1, help="of the draw (1)")
    parser.add_argument("--time-limit", type=float, default=60, help="seconds for each model (60)")
    parser.add_argument("--memory-limit", type=float, default=2000, help="megabytes for each model (2000)")
    parser.add_argument("--gap", default="inf", help="as for verify; inf, the default, stops at the verdict")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="save the problem files here")
    parser.add_argument("--table", type=Path, metavar="CSV", help="save the rows, and skip those that it has")
    given = parser.parse_args()
    paths = models(given) or sys.exit(f"{given.folder} has no matching model.")
    rows: dict[str, Row] = {}
    if given.table and given.table.exists():
        with given.table.open(encoding="utf-8", newline="") as file:
            rows = {row["Model"]: row for row in csv.DictReader(file)}
    subprocess.run([*STLSYNTH, "compile"], check=True, stdout=subprocess.DEVNULL)
    print(markdown_head(TITLES), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for key, path in paths.items():
            if key not in rows:
                rows[key] = dict.fromkeys(TITLES) | {
                    "Model": key,
                    **attempt(path, folder / f"{key}.toml", given),
                }
                if given.table:
                    write_csv(given.table, list(rows.values()))
            print(markdown_row([rows[key][title] for title in TITLES]), flush=True)
    misses = Counter(rows[key]["Cause"] for key in paths if rows[key]["Verdict"] != "proved")
    print(f"\n{len(paths) - misses.total()} of {len(paths)} proved.\n")
    print(markdown_head(["Cause of a miss", "Models"]), *map(markdown_row, misses.most_common()), sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
