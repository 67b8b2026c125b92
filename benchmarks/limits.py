"""Try each stated limit under a memory cap: input at the limit is read, and input past it is refused quickly.

python benchmarks/limits.py [WORD ...]
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import markdown_head, markdown_row, run_cold

from synth.files.document import to_toml

BASE = {"horizon": 1, "initial": {"x": [1, 2]}, "dynamics": {"x": "-x"}, "spec": "always (x <= 3)"}
# Everything that `verify` does before it compiles.
READ = """
import json, sys, time, synth
try:
    claims = synth.load(sys.argv[1]).bound({})[0]
    if sys.argv[2] == "True":
        from stlset.core.task import Task
        for task in map(Task, claims):
            task.claim.ensemble.equations.schedule(0, task.end), task.model.flow
    answer = "read"
except synth.InputError as error:
    answer = "refused"
print(json.dumps({"answer": answer, "cpu": time.process_time()}))
"""


def problem(**sections: Any) -> str:
    return to_toml(BASE | sections)


def ring(count: int) -> str:
    names = ["x", *(f"x{i}" for i in range(1, count))]
    dynamics = {key: f"{names[i - 1]}^2/9 - {key}" for i, key in enumerate(names)}
    return problem(initial=dict.fromkeys(names, 1), dynamics=dynamics)


# Each limit, an input of a given size, and whether that is also prepared for a proof.
LIMITS: dict[str, tuple[int, Callable[[int], str], bool]] = {
    "bytes of a problem": (10_000_000, lambda n: problem().ljust(n, "#"), True),
    "characters of a text": (1_000_000, lambda n: problem(dynamics={"x": ("-x" * (n // 2)).ljust(n)}), True),
    "nested parentheses": (500, lambda n: problem(dynamics={"x": "sin(" * n + "x" + ")" * n}), True),
    "nested operators": (100, lambda n: problem(spec="always[0,1] " * (n - 1) + "x <= 3"), True),
    "digits": (800, lambda n: problem(dynamics={"x": "-x*." + "7" * (n - 1)}), True),
    "exponent": (100_000, lambda n: problem(dynamics={"x": f"-x^{n}"}), True),
    "states": (5_000, ring, False),
    "states of a proof": (1_000, ring, True),
    "requirements": (
        1_000,
        lambda n: problem(spec={f"r{i}": f"always (x <= {i + 3})" for i in range(n)}),
        True,
    ),
    "scenarios": (200, lambda n: problem(scenarios={f"s{i}": {"initial": {"x": i}} for i in range(n)}), True),
    "events": (
        10_000,
        lambda n: problem(events=[{"at": f"{i}/{n}", "set": {"x": f"x + {i}/{n}"}} for i in range(n)]),
        True,
    ),
    "jumps of one event": (
        1_000_000,
        lambda n: problem(events=[{"every": f"1/{n - 1}", "set": {"x": "x/2"}}]),
        True,
    ),
    "constants": (100_000, lambda n: problem(constants={f"c{i}": i for i in range(n)}), True),
    "steps of an input": (
        100_000,
        lambda n: problem(
            horizon=n, dynamics={"x": "u - x"}, inputs={"u": {"times": [*range(n)], "values": [*range(n)]}}
        ),
        True,
    ),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", help="only the limits that hold one of these")
    parser.add_argument("--time-limit", type=float, default=180, help="for each input")
    parser.add_argument("--megabytes", type=float, default=1000)
    options, failed = parser.parse_args(), False
    print(markdown_head(["Limit", "Size", "Answer", "CPU seconds", "MB"]))
    for title, (limit, text, prepared) in LIMITS.items():
        if options.words and not any(word in title for word in options.words):
            continue
        for size, expected in (limit, "read"), (limit + 1, "refused"):
            with tempfile.TemporaryDirectory() as folder:
                (path := Path(folder, "problem.toml")).write_text(text(size))
                command = [sys.executable, "-c", READ, path, prepared]
                done = run_cold(command, options.time_limit, options.megabytes)
            answer = done.answer.get("answer", done.fault)
            failed |= answer != expected
            print(
                markdown_row([title, f"{size:,}", answer, done.answer.get("cpu"), done.megabytes]), flush=True
            )
    return failed


if __name__ == "__main__":
    sys.exit(main())
