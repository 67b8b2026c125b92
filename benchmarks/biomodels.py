"""Try to prove a true bound on each SBML model of a folder, with starts that are uncertain by 1 %.

The bound is on the first species: its largest sampled value, plus 10 % of its size. The horizon and that
species come from NAME.csv beside NAME.xml (the last time, and the second heading), if there is one.
Each proof is a cold run of `stlsynth verify`.
"""

import argparse
import json
import random
import sys
import tempfile
from decimal import ROUND_CEILING, Context, Decimal
from pathlib import Path

import numpy as np
from harness import STLSYNTH, chosen, markdown_head, markdown_row, run_cold

import synth
from reach.errors import InputError
from reach.expression import expression, names
from reach.model.ensemble import Run
from reach.simulation.accurate import SimulationError, simulate
from synth.formats.tables import read_table
from synth.loading.models import MODEL_SUFFIXES

SAMPLED_RUNS = 12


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
    first = next(key for key in (*list(table)[1:], *central) if key in central)
    return problem.changed(initial=starts), first


def bounded(path: Path, horizon: float) -> tuple[str, str, int]:
    """The text of the problem file, its requirement, and the number of states."""
    problem, species = uncertain(path, horizon, Decimal("0.01"))
    ensemble, draws = problem.claims[0].ensemble, random.Random(0)
    corners = [[0] * len(ensemble.ranges), [1] * len(ensemble.ranges)]
    corners += [draws.choices([0, 1], k=len(ensemble.ranges)) for _ in range(SAMPLED_RUNS - 2)]
    runs = [
        Run({k: span[i] for (k, span), i in zip(ensemble.ranges.items(), c, strict=True)}) for c in corners
    ]
    times = np.linspace(0, float(problem.horizon), 20_001)
    seen = np.array([simulate(ensemble, times, run, [species])[species] for run in runs])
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


def main() -> int:
    parser = model_options(__doc__)
    parser.add_argument("--time-limit", type=float, default=60, help="seconds for each model (60)")
    parser.add_argument("--memory-limit", type=float, default=2000, help="megabytes for each model (2000)")
    parser.add_argument("--gap", default="0.1", help="as for verify (0.1); inf stops at the verdict")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="save the problem files here")
    given = parser.parse_args()
    paths = chosen(given.folder, MODEL_SUFFIXES, given.only)
    print(markdown_head(["Model", "States", "Always", "Verdict", "Seconds", "Peak MB", "Reason"]), flush=True)
    proved = 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for path in paths:
            try:
                text, requirement, states = bounded(path, given.horizon)
            except (InputError, SimulationError) as error:
                print(markdown_row([path.stem, None, None, "not tried", None, None, error]), flush=True)
                continue
            problem = folder / f"{path.stem}.toml"
            problem.write_text(text, encoding="utf-8")
            # Its own limit comes a little sooner than ours, so that it can say what held it up.
            words = ["verify", problem, "--json", "--gap", given.gap, "--time-limit", 0.9 * given.time_limit]
            done = run_cold([*STLSYNTH, *words], given.time_limit, given.memory_limit)
            verdict = done.answer.get("verdict", "none")
            reason = done.answer.get("reason", done.fault)
            proved += verdict == "proved"
            row = [
                path.stem,
                states,
                requirement,
                verdict,
                done.seconds,
                round(done.megabytes),
                reason,
            ]
            print(markdown_row(row), flush=True)
    print(f"\n{proved} of {len(paths)} proved.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
