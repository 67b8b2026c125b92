"""Look for wrong verdicts on random systems and formulas whose margins lie just either side of zero.

    python benchmarks/soundness.py --count 2000 --out rows.jsonl    # the same command goes on from its rows
    python benchmarks/soundness.py --count 2000 --out rows.jsonl --again 20    # 20 s for each unknown one
    python benchmarks/soundness.py --show pendulum/7     # one case as a problem file, with its answer

The exit code is 1 if a verdict or a bound is wrong, or if the prover crashes.
"""

import argparse
import json
import math
import multiprocessing
import os
import subprocess
import sys
import time
import traceback
import zlib
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import soundness_reference as reference
from soundness_cases import END, PAST, Case, draw_system, with_formula
from soundness_families import FAMILIES
from soundness_forms import form_of
from soundness_methods import lower_bounds
from soundness_runs import Run

sys.path.insert(0, str(Path(__file__).parents[1]))
from reach.deadline import Deadline

Row = dict[str, Any]
ROOT = Path(__file__).parents[1]
_TIGHTENING = 0.1  # seconds
_VAGUE = 0.02  # an error of the reference, over the signal's swing, at which it no longer tells the margin


class CpuLimit(Deadline):
    """A time limit that other work on the machine does not shorten."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.until = time.process_time() + seconds

    @property
    def remaining(self) -> float:
        return min(super().remaining, max(self.until - time.process_time(), 0.0))


def draw(name: str, seed: int) -> tuple[Case, float, float, float]:
    """A case such as "pendulum/7", its least margin found, that margin's error, and its signals' swing."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    case = draw_system(FAMILIES[name.partition("/")[0]], rng)
    signal = reference.roughly(case, [reference.run_at(case, np.full(8, 0.5))])

    def level(quantity: str) -> float:
        return round(float(rng.choice(signal(quantity)[0, : END * reference.COARSE // 2])), 3)

    least = error = math.inf
    while abs(least) + error > 1e100:  # a mode or an empty window decides, so no threshold would matter
        case = with_formula(case, level, rng)
        least, error = reference.margin(case, reference.worst_run(case, rng))
    size = max(0.1, min(float(np.ptp(signal(leaf.quantity))) for leaf in case.formula.comparisons()))
    nearest = 1.5 * error if error < _VAGUE * size else 0.0
    wanted = float(rng.choice([-1, 1]) * max(size * 10 ** rng.uniform(-4, -1), nearest))
    return replace(case, formula=case.formula.raised(wanted - least)), wanted, error, size


def faults(case: Case, outcome: Any, least: float, error: float) -> list[str]:
    """No run may be below the lower bound, and the upper bound and a refutation must each have their run."""
    lower, upper = outcome.robustness
    if example := outcome.counterexample:
        steps = example.run.disturbances.get("w")
        signal = (steps.times, [level.value for level in steps.values]) if steps else ([0], [0])
        exact = [(example.run.values, *signal)]
    else:
        exact = [_from_plan(run) for run in outcome.plan["claims"][0]["runs"]]
    found = [f"{run} is not one of the runs" for run in exact if not _is_admissible(case, run[0], run[2])]
    margins = [(least, error)]
    for values, times, levels in exact:
        run = Run({k: float(v) for k, v in values.items()}, [*map(float, times)], [*map(float, levels)])
        margins.append(reference.margin(case, run))
    above, below = min(m + e for m, e in margins), min(m - e for m, e in margins)
    if lower > above or (outcome.verdict == "proved" and above < 0):
        found.append(f"a run has a margin of at most {above:.6g}")
    if upper < below:
        found.append(f"no run is known with a margin below {below:.6g}")
    if outcome.verdict == "refuted" and (not example or margins[-1][0] > margins[-1][1]):
        found.append("the counterexample breaks nothing")
    return found + ["the reference failed"] * any(math.isnan(m + e) for m, e in margins)


def _from_plan(run: Row) -> tuple:
    steps = [[Fraction(*number) for number in step] for step in run["disturbances"].get("w", [[[0], [0]]])]
    return {key: Fraction(*value) for key, value in run["values"].items()}, *zip(*steps, strict=True)


def _is_admissible(case: Case, values: dict[str, Fraction], levels: list[Fraction]) -> bool:
    """In exact arithmetic."""

    def scaled(value: Fraction, span: tuple[float, float]) -> Fraction:
        lo, hi = (Fraction(str(end)) for end in span)
        return (2 * value - lo - hi) / (hi - lo)

    places = [scaled(values[key], span) for key, span in case.ranges.items() if key in values]
    inside = all(abs(place) <= 1 for place in [*places, *(scaled(level, case.push) for level in levels)])
    return inside and not (case.shape and case.gauge(*places) > 1)


def kinds(case: Case) -> list[str]:
    family = case.family
    has = {
        "with a disturbance": family.disturbed,
        "with guards and resets": family.guards and not family.filippov,
        "with sliding": family.filippov,
        "for all time": family.endless,
        "with `assume`": case.shape,
        "with past operators": any(node.op in PAST for node in case.formula.nodes()),
    }
    return [kind for kind, present in has.items() if present]


def examine(name: str, seed: int, seconds: float) -> Row:
    import synth

    start, number = time.process_time(), zlib.crc32(name.encode())
    case, least, error, size = draw(name, seed)
    form = form_of(case, number)
    row: Row = {"case": name, "seed": seed, "limit": seconds, "margin": least, "share": abs(least) / size}
    row |= {"formula": str(case.formula), "form": form.__name__.replace("_", " "), "kinds": kinds(case)}
    row["vague"] = not error < _VAGUE * size
    try:
        problem, outcomes = synth.Problem(**form(case)), []
        if number // 40 % 4 == 1:  # tighter bounds give an error less room to hide in
            outcomes.append(synth.verify(problem, seed=seed, time_limit=CpuLimit(_TIGHTENING)).outcome)
        if not outcomes or outcomes[0].verdict == "unknown":
            limit = CpuLimit(seconds)
            outcomes.append(synth.verify(problem, gap=math.inf, seed=seed, time_limit=limit).outcome)
        others = lower_bounds(next(claim for claim in problem.claims if claim.requirements), number)
    except Exception:
        return row | {"verdict": "crash", "faults": [traceback.format_exc()], "seconds": 0}
    found = [fault for outcome in outcomes for fault in faults(case, outcome, least, error)]
    found += [f"the margin is overstated by {key}" for key, lower in others.items() if lower > least + error]
    last = outcomes[-1]
    row |= {"verdict": str(last.verdict), "robustness": last.robustness, "reason": last.reason}
    return row | {"others": others, "faults": found, "seconds": time.process_time() - start}


def examined(names: list[str], seed: int, seconds: float, jobs: int) -> Iterator[Row]:
    context = multiprocessing.get_context("spawn")
    cores, usable = context.Queue(), sorted(getattr(os, "sched_getaffinity", lambda _: [0])(0))
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    # A worker keeps what JAX compiled for each function, so it is replaced now and then.
    for first in range(0, len(names), batch := 2000 * jobs):
        for job in range(jobs):
            cores.put(usable[job % len(usable)])
        with ProcessPoolExecutor(jobs, context, _pin, (cores,)) as pool:
            yield from pool.map(partial(examine, seed=seed, seconds=seconds), names[first : first + batch])


def _pin(cores: Any) -> None:
    """Libraries would otherwise run a thread for every core in every worker."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {cores.get()})


def summary(rows: list[Row]) -> str:
    groups = {"all": rows}
    for low, high in (0, 1e-3), (1e-3, 1e-2), (1e-2, math.inf):
        title = f"margin from {100 * low:g}% of the signal's swing" + f" to {100 * high:g}%" * (high < 1)
        groups[title] = [row for row in rows if low <= row["share"] < high]
    for kind in sorted({kind for row in rows for kind in row["kinds"]}):
        groups[kind] = [row for row in rows if kind in row["kinds"]]
    for form in sorted({row["form"] for row in rows}):
        groups[f"written {form}"] = [row for row in rows if row["form"] == form]
    for limit in sorted({row["limit"] for row in rows})[1:]:
        groups[f"tried again for {limit:g} s"] = [row for row in rows if row["limit"] == limit]
    groups["whose margin the reference cannot tell"] = [row for row in rows if row["vague"]]
    lines = ["| Cases | Count | Proved | Refuted | Unknown | Wrong or crashed |", "|---|---|---|---|---|---|"]
    for title, group in groups.items():
        count = Counter(row["verdict"] for row in group)
        unknown = f"{count['unknown']} ({count['unknown'] / max(1, len(group)):.1%})"
        cells = len(group), count["proved"], count["refuted"], unknown, sum(bool(r["faults"]) for r in group)
        lines.append(f"| {title} | {' | '.join(map(str, cells))} |")
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--seconds", type=float, default=1.5, help="the CPU time for a case")
    parser.add_argument("--again", type=float, metavar="SECONDS", help="try unknown cases again for so long")
    parser.add_argument("--only", nargs="+", choices=FAMILIES, default=list(FAMILIES), metavar="FAMILY")
    parser.add_argument(
        "--out", type=Path, default=Path(os.devnull), help="keep each answer as a line of JSON"
    )
    parser.add_argument("--show", metavar="CASE")
    options = parser.parse_args()
    subprocess.run([sys.executable, "-m", "synth", "compile"], cwd=ROOT, check=True)  # not in a case's time
    if options.show:
        import synth

        print(synth.Problem(**draw(options.show, options.seed)[0].sections()).to_toml(), flush=True)
        print("#", json.dumps(row := examine(options.show, options.seed, options.seconds)))
        return bool(row["faults"])

    families = options.only
    names = [f"{families[i % len(families)]}/{i // len(families)}" for i in range(options.count)]
    with options.out.open("a+") as out:
        out.seek(0)
        rows = {row["case"]: row for row in map(json.loads, out) if row["seed"] == options.seed}

        def run(names: list[str], seconds: float) -> None:
            for done, row in enumerate(examined(names, options.seed, seconds, options.jobs), 1):
                rows[row["case"]] = row
                print(json.dumps(row), file=out, flush=True)
                if row["faults"]:
                    print(f"WRONG {json.dumps(row)}", flush=True)
                if done % 500 == 0:
                    print(dict(Counter(row["verdict"] for row in rows.values())), flush=True)

        run([name for name in names if name not in rows], options.seconds)
        if options.again:
            unknown = [rows[name] for name in names if rows[name]["verdict"] == "unknown"]
            run([r["case"] for r in unknown if r["limit"] < options.again and not r["faults"]], options.again)
    asked = [rows[name] for name in names]
    print(f"\n{summary(asked)}\n\nA case took {np.mean([row['seconds'] for row in asked]):.3f} CPU seconds.")
    return any(row["faults"] for row in asked)


if __name__ == "__main__":
    sys.exit(main())
