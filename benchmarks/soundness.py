"""Look for wrong verdicts on random systems and formulas whose margins lie just either side of zero.

    python benchmarks/soundness.py --count 2000 --jobs 16
    python benchmarks/soundness.py --show pendulum/7     # one case as a problem file, with its answer

The exit code is 1 if a verdict or a bound is wrong, or if the prover crashes.
"""

import argparse
import json
import math
import multiprocessing
import os
import sys
import time
import traceback
import zlib
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import soundness_reference as reference
from soundness_cases import END, FAMILIES, Case, draw_system, with_formula
from soundness_forms import FORMS

sys.path.insert(0, str(Path(__file__).parents[1]))

Row = dict[str, Any]


def draw(name: str, seed: int) -> tuple[Case, float, float, float]:
    """A case such as "pendulum/7", its least margin found, that margin's error, and its signals' swing."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    case = draw_system(FAMILIES[name.partition("/")[0]], rng)
    central = [reference.run_at(case, np.full(8, 0.5))]
    signal = reference.reader(case, central, reference.rough(case, central))

    def level(quantity: str) -> float:
        return round(float(rng.choice(signal(quantity)[: END * reference.COARSE // 2, 0])), 3)

    case = with_formula(case, level, rng)
    least, error = reference.margin(case, reference.worst_run(case, rng))
    size = max(0.1, min(float(np.ptp(signal(leaf.quantity))) for leaf in case.formula.comparisons()))
    wanted = float(rng.choice([-1, 1]) * max(size * 10 ** rng.uniform(-4, -1), 1.5 * error))
    return replace(case, formula=case.formula.raised(wanted - least)), wanted, error, size


def faults(case: Case, outcome: Any, least: float, error: float) -> list[str]:
    """No run may be below the lower bound, and the upper bound and a refutation must each have their run."""
    found, margins = [], [(least, error)]
    lower, upper = outcome.robustness
    runs = [_from_plan(run) for run in outcome.plan["claims"][0]["runs"]]
    if example := outcome.counterexample:
        steps = example.run.disturbances.get("w")
        signal = (steps.times, [level.value for level in steps.values]) if steps else ([0], [0])
        runs = [_run(example.run.values, *signal)]
    for run in runs:
        spans = [(case.ranges[key], value) for key, value in run.values.items()]
        spans += [(case.push, level) for level in run.levels]
        if not all(lo <= value <= hi for (lo, hi), value in spans):
            found.append(f"{run} leaves the ranges")
        margins.append(reference.margin(case, run))
    above, below = min(m + e for m, e in margins), min(m - e for m, e in margins)
    if lower > above or (outcome.verdict == "proved" and above < 0):
        found.append(f"a run has a margin of at most {above:.6g}")
    if upper < below:
        found.append(f"no run is known with a margin below {below:.6g}")
    if outcome.verdict == "refuted" and (not example or margins[-1][0] > margins[-1][1]):
        found.append("the counterexample breaks nothing")
    return found


def _run(values: dict[str, Fraction], times: Any, levels: Any) -> reference.Run:
    return reference.Run(
        {k: float(v) for k, v in values.items()}, [*map(float, times)], [*map(float, levels)]
    )


def _from_plan(run: Row) -> reference.Run:
    steps = [[Fraction(*number) for number in step] for step in run["disturbances"].get("w", [[[0], [0]]])]
    return _run({key: Fraction(*value) for key, value in run["values"].items()}, *zip(*steps, strict=True))


def examine(name: str, seed: int, effort: float) -> Row:
    import synth
    from stlset import prove

    case, least, error, size = draw(name, seed)
    row: Row = {"case": name, "margin": least, "share": abs(least) / size, "formula": str(case.formula)}
    form, start = FORMS[int(name.partition("/")[2]) % len(FORMS)], time.process_time()
    row["form"] = form.__name__.replace("_", " ")
    try:
        # Every other case goes on to tighten its bounds, which gives an error less room to hide in.
        gap = 0.1 if int(name.partition("/")[2]) % 2 else math.inf
        outcome = prove(synth.Problem(**form(case)).claims, gap=gap, effort=effort, seed=seed)
        claims = synth.Problem(**case.sections()).claims
        clocked = lower_with_clocks(claims[0]) if int(name.partition("/")[2]) % 4 == 3 else -math.inf
        backwards = lower_by_adjoint(claims[0])
        implicit = lower_by_implicit_steps(claims[0]) if int(name.partition("/")[2]) % 4 == 2 else -math.inf
    except Exception:
        return row | {"verdict": "crash", "faults": [traceback.format_exc()]}
    row |= {"verdict": str(outcome.verdict), "robustness": outcome.robustness, "reason": outcome.reason}
    found = faults(case, outcome, least, error) + ["clocks overstate the margin"] * (clocked > least + error)
    found += ["the adjoint method overstates the margin"] * (backwards > least + error)
    found += ["implicit steps overstate the margin"] * (implicit > least + error)
    return row | {"seconds": time.process_time() - start, "clocked": clocked, "faults": found}


def lower_with_clocks(claim: Any) -> float:
    """The search turns to own clocks only when cells blow up, which these seldom do."""
    from reach.search import strategy
    from stlset.core.task import Attempt, Task

    task = Task(claim)
    settings = replace(strategy.first_taylor(task.model), clocks=True, max_work=0.3)
    signals = task.signals(task.ranges, Attempt(settings))
    return min(signals.bounds(key)[0] for key in task.formulas)


def lower_by_implicit_steps(claim: Any) -> float:
    """The search keeps them, and parts, for stiffer and larger systems than these."""
    from reach.search import strategy
    from stlset.core.task import Attempt, Task

    task = Task(claim)
    settings = replace(strategy.first_implicit(task.model), rough_segments=64, max_work=0.4)
    found = [task.signals(task.ranges, Attempt(replace(settings, parts=parts))) for parts in (False, True)]
    return max(min(signals.bounds(key)[0] for key in task.formulas) for signals in found)


def lower_by_adjoint(claim: Any) -> float:
    """The search keeps that method for larger linear systems than these."""
    from reach.integration.adjoint import prepared
    from reach.search.strategy import ADJOINT
    from stlset.core.task import Attempt, Task

    task = Task(claim)
    if not prepared(task.outputs, ADJOINT, task.end):
        return -math.inf
    signals = task.signals(task.ranges, Attempt(ADJOINT))
    return min(signals.bounds(key)[0] for key in task.formulas)


def examine_all(names: list[str], seed: int, effort: float, stop: float) -> list[Row]:
    return [examine(name, seed, effort) for name in names if time.time() < stop]


def _pin(cores: Any) -> None:
    """BLAS would otherwise run a thread for every core in every worker."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {cores.get()})


def summary(rows: list[Row]) -> str:
    groups = {"all": rows}
    for low, high in (0, 1e-3), (1e-3, 1e-2), (1e-2, math.inf):
        title = f"margin from {100 * low:g}% of the signal's swing" + f" to {100 * high:g}%" * (high < 1)
        groups[title] = [row for row in rows if low <= row["share"] < high]
    for pushed in False, True:
        kept = [row for row in rows if FAMILIES[row["case"].partition("/")[0]].disturbed == pushed]
        groups["with a disturbance" if pushed else "without a disturbance"] = kept
    for form in dict.fromkeys(row["form"] for row in rows):
        groups[f"written {form}"] = [row for row in rows if row["form"] == form]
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
    parser.add_argument(
        "--time-limit", type=float, default=math.inf, help="start no case after this many seconds"
    )
    parser.add_argument("--effort", type=float, default=0.02, help="the share of the usual budget for a case")
    parser.add_argument("--only", nargs="+", choices=FAMILIES, default=list(FAMILIES), metavar="FAMILY")
    parser.add_argument("--out", type=Path, help="write each case's answer as a line of JSON")
    parser.add_argument("--show", metavar="CASE")
    options = parser.parse_args()
    if options.show:
        import synth

        print(synth.Problem(**draw(options.show, options.seed)[0].sections()).to_toml(), flush=True)
        print("#", json.dumps(row := examine(options.show, options.seed, options.effort)))
        return bool(row["faults"])

    # One process takes a whole family, since its cases share their compiled programs.
    count, start, rows = len(options.only), time.time(), []
    tasks = [
        [f"{key}/{i // count}" for i in range(k, options.count, count)] for k, key in enumerate(options.only)
    ]
    work = partial(examine_all, seed=options.seed, effort=options.effort, stop=start + options.time_limit)
    context = multiprocessing.get_context("spawn")
    cores, usable = context.Queue(), sorted(getattr(os, "sched_getaffinity", lambda _: [0])(0))
    for job in range(options.jobs):
        cores.put(usable[job % len(usable)])
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    with ProcessPoolExecutor(options.jobs, context, _pin, (cores,)) as pool:
        for done in as_completed([pool.submit(work, task) for task in tasks if task]):
            rows += (found := done.result())
            for row in found:
                if row["faults"]:
                    print(f"WRONG {json.dumps(row)}", flush=True)
            if found:
                tally = dict(Counter(row["verdict"] for row in found))
                print(
                    f"[{time.time() - start:4.0f} s] {found[0]['case'].partition('/')[0]}: {tally}",
                    flush=True,
                )
            if options.out:
                options.out.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    print(f"\n{summary(rows)}\n\n{len(rows)} of {options.count} cases in {time.time() - start:.0f} s.")
    return any(row["faults"] for row in rows)


if __name__ == "__main__":
    sys.exit(main())
