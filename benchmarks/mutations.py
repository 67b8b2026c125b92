"""Seed one fault at a time in a copy of the trusted core, and see whether the tests notice.

python benchmarks/mutations.py [--jobs N] [WORD ...]    only the faults whose names hold one of the words
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
COPIED = ("reach", "stlset", "synth", "tests")
SECONDS = 1800  # for one test file


class Fault(NamedTuple):
    name: str
    old: str
    new: str
    source: str
    tests: str


def faults(source: str, tests: str, *rows: tuple[str, str, str]) -> list[Fault]:
    """`tests` names a test file of the source's package."""
    package = source.split("/")[0]
    return [Fault(*row, f"{source}.py", f"tests/{package}/core/test_{tests}.py") for row in rows]


FAULTS = [
    *faults(
        "reach/core/interval",
        "interval",
        ("inward rounding", "x - (abs(x) * error + UNDERFLOW)", "x - UNDERFLOW"),
        ("no underflow pad", "abs(x) * error + UNDERFLOW", "abs(x) * error"),
        ("literal rounded to nearest", "nearest if nearest <= value else", "nearest if True else"),
        ("sine misses its peak", "peak=0.25", "peak=0.3"),
        ("reciprocal across zero", "(self.lo > 0) | (self.hi < 0)", "(self.lo != 0) & (self.hi != 0)"),
        ("zero erases undefined", "UNDEFINED.where(a.undefined | b.undefined, product)", "product"),
    ),
    *faults(
        "reach/core/expansions",
        "taylor_models",
        ("no series remainder", "remainder * (1 + _ERROR) + TINY", "remainder * 0 + TINY"),
        ("Lagrange remainder a power short", "far ** (degree + 1)", "far ** (degree + 2)"),
    ),
    *faults(
        "reach/core/polynomials",
        "taylor_models",
        ("truncated terms dropped", "degrees > self.basis.degree, 1,", "degrees > self.basis.degree + 1, 1,"),
        ("coefficients taken as exact", " + size * forms.error", ""),
    ),
    *faults(
        "reach/core/ranges",
        "taylor_models",
        (
            "stand-in deviates too little",
            "(gap - line.offset).magnitude",
            "0.9 * (gap - line.offset).magnitude",
        ),
    ),
    *faults(
        "reach/core/monomials",
        "sets",
        ("polynomial bound too hopeful", "(2.0 - self.even[rest])", "(1.0 - self.even[rest])"),
    ),
    *faults("reach/core/generators", "sets", ("fold drops its rest", "directions, box])", "directions])")),
    *faults(
        "reach/core/tube",
        "sets",
        ("slice taken as exact", "down(both.min(1) - error[:, 0])", "both.min(1)"),
        ("merge keeps the first point", "self.lo.min(1), starts", "self.lo[:, 0], starts"),
    ),
    *faults(
        "reach/core/signs",
        "signs",
        ("sign ignores jumps", "&= value.lo >= 0", "&= True"),
        ("sign without uniqueness", "below[states.index(key)] = False", "pass"),
    ),
    *faults(
        "reach/core/taylor_step",
        "flows",
        ("no time remainder", "(error + remainder)", "(error + 0 * remainder)"),
        ("no polynomial remainder", "terms.radius.sum(0) + rounding", "rounding"),
        ("no bulge", "Step(control, before, after, bulge)", "Step(control, before, after, 0 * bulge)"),
        ("no drift", "error + jnp.where(silent, 0.0, drift)", "error"),
        ("jump drops its remainder", "image.radius", "0 * image.radius"),
    ),
    *faults(
        "reach/core/sets",
        "flows",
        ("Jacobian taken as exact", "jacobian.radius + roundoff(states)", "roundoff(states)"),
        ("disturbance constant in a step", " + signals.radius.sum(0)", ""),
    ),
    *faults("reach/core/stepping", "flows", ("step kept unproved", "valid & inside &", "valid &")),
    *faults(
        "reach/core/box_step",
        "flows",
        ("box takes the better slope", "slope.lo, slope.hi", "slope.hi, slope.lo"),
        ("box records the end alone", "now.hull(new)", "new"),
    ),
    *faults(
        "reach/core/linear_step",
        "flows",
        ("linearisation taken as exact", "first * second + over.deviation", "over.deviation"),
        ("run taken to follow its chord", "jnp.fmin(travelled, 0.25 * bent)", "0 * bent"),
    ),
    *faults(
        "reach/core/exponential",
        "exponential",
        ("squaring loses its error", "carried + radius @ whole", "carried"),
    ),
    *faults(
        "reach/core/model",
        "flows",
        (
            "conserved across a jump",
            "if any(key in event for event in self.events for key in form)",
            "if False",
        ),
    ),
    *faults(
        "reach/core/tape",
        "flows",
        ("switch the wrong way round", "(time >= at) == rising", "time >= at"),
    ),
    *faults(
        "reach/core/clocks",
        "clocks",
        ("lag ignored", "up(ends + most)", "up(ends)"),
        ("runs do not meet", "-own / left", "-own / (2 * left)"),
    ),
    *faults(
        "reach/core/existence",
        "existence",
        ("quadratic growth allowed", "rates.up <= 1", "rates.up <= 2"),
    ),
    *faults(
        "reach/core/watch",
        "pipes",
        ("mean value form too narrow", "result += (slope - weight) * offset", "pass"),
    ),
    *faults(
        "stlset/core/slices",
        "slices",
        (
            "window ends a slice early",
            "least(signal.lo, first, last)",
            "least(signal.lo, first, earliest_last)",
        ),
        (
            "window starts a slice late",
            "least(signal.lo, first, last)",
            "least(signal.lo, latest_first, last)",
        ),
        ("until frees its left side", "hold.copy(), np.minimum(hold, goal)", "hold.copy(), goal.copy()"),
        ("horizon left out", "self.grid.index(self.grid.horizon) + 1", "self.grid.index(self.grid.horizon)"),
    ),
    *faults(
        "stlset/core/leaves", "slices", ("strict holds at zero", "strict is False", "strict is not None")
    ),
    *faults(
        "stlset/core/signals",
        "tasks",
        ("hold ignored", "self.task.claim.hold and not self.tube.failure", "False"),
        ("failed tube covers its end", "(starts < self.known_until)", "(starts <= self.known_until)"),
    ),
    *faults(
        "stlset/core/proof",
        "plans",
        ("best cell stands for all", "min(leaf.lower(requirement)", "max(leaf.lower(requirement)"),
        ("cut leaves a gap", "Range(at, span.hi)", "Range((at + span.hi) / 2, span.hi)"),
    ),
]


def run(tests: str, fault: Fault | None, scratch: str) -> str:
    """How the tests end on a copy that has the fault: "passed", "failed", or what went wrong."""
    copy = Path(tempfile.mkdtemp(dir=scratch))
    for folder in COPIED:
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", copy)
    if fault:
        text = (copy / fault.source).read_text()
        if (count := text.count(fault.old)) != 1:
            return f"its text occurs {count} times"
        (copy / fault.source).write_text(text.replace(fault.old, fault.new))
    # The cache goes by the compiled program, so a fault never meets the sound one's code.
    cache = {
        "JAX_COMPILATION_CACHE_DIR": f"{scratch}/cache",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    command = [sys.executable, "-m", "pytest", "-x", "-q", "--tb=no", tests]
    try:
        done = subprocess.run(
            command, cwd=copy, env=cache | dict(os.environ), capture_output=True, timeout=SECONDS
        )
    except subprocess.TimeoutExpired:
        return "timed out"
    return {0: "passed", 1: "failed"}.get(done.returncode, f"pytest exited with {done.returncode}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    chosen = [f for f in FAULTS if not options.words or any(word in f.name for word in options.words)]
    files, caught = sorted({fault.tests for fault in chosen}), 0
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        baseline = dict(zip(files, pool.map(lambda tests: run(tests, None, scratch), files), strict=True))

        def verdict(fault: Fault) -> str:
            if baseline[fault.tests] != "passed":
                return f"without the fault: {baseline[fault.tests]}"
            end = run(fault.tests, fault, scratch)
            return {"failed": "caught", "passed": "MISSED"}.get(end, end)

        print("| Fault | In | Tests | Result |\n|---|---|---|---|")
        for fault, result in zip(chosen, pool.map(verdict, chosen), strict=True):
            print(f"| {fault.name} | {fault.source} | {Path(fault.tests).name} | {result} |", flush=True)
            caught += result == "caught"
    print(f"\nCaught {caught} of {len(chosen)}.")
    return int(caught < len(chosen) or not chosen)


if __name__ == "__main__":
    sys.exit(main())
