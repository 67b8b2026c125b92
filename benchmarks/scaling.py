"""How time and memory grow when one size of a job is ten times the usual.

    python benchmarks/scaling.py [states parameters horizon formula trace]

Each command runs in a process of its own, with an empty compilation cache.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from harness import STLSYNTH, markdown_head, markdown_row, run_cold

from synth.formats.document import to_toml


def states(count: int) -> dict[str, Any]:
    """A ring of saturating stages, each with an uncertain start."""
    return {
        "horizon": 5,
        "initial": {f"x{i}": [0.9, 1] for i in range(count)},
        "parameters": {"k": [0.5, 1.5]},
        "dynamics": {f"x{i}": f"tanh(x{(i + 1) % count}) - k*x{i}" for i in range(count)},
        "spec": "always[4,5] (0.3 <= x0 <= 0.6)",
    }


def parameters(count: int) -> dict[str, Any]:
    """A feedback that is a sum of steps, each with a height to be found."""
    steps = " + ".join(f"k{i}*tanh(x - {i}/{count})" for i in range(count))
    return {
        "horizon": 5,
        "initial": {"x": [0, 0.2]},
        "parameters": {f"k{i}": [0.5, 1.5] for i in range(count)},
        "dynamics": {"x": f"1 - x - ({steps})/{count}"},
        "spec": "always[4,5] (0.6 <= x <= 0.9)",
    }


def horizon(length: int) -> dict[str, Any]:
    """A driven pendulum that must keep swinging."""
    return {
        "horizon": length,
        "initial": {"x": [0, 0.1], "v": [0, 0.1]},
        "parameters": {"k": [0.5, 1.5]},
        "dynamics": {"x": "v", "v": "-sin(x) - k*v + 0.5*cos(t)"},
        "spec": "always (x <= 0.8 and eventually[0,7] (x >= 0.3))",
    }


def formula(clauses: int) -> dict[str, Any]:
    """Responses, each with levels and a window of its own."""
    shares = np.linspace(0, 1, clauses).round(3)
    parts = [
        f"always (x >= {0.2 + s / 5:.4f} -> eventually[0,{4 + s:.3f}] (v <= {-0.1 - s / 5:.4f}))"
        for s in shares
    ]
    return horizon(20) | {"spec": " and ".join(parts)}


def write_trace(path: Path, rows: int) -> None:
    times = np.arange(rows) / 100
    columns = np.transpose([times, np.sin(times) / 2, np.cos(times) / 2])
    np.savetxt(path, columns, "%.9g", ",", header="time,x,v", comments="")


# For each size: its usual value, its problem, and the commands that are timed.
SIZES = {
    "states": (10, states, ["simulate", "verify", "solve"]),
    "parameters": (10, parameters, ["solve"]),
    "horizon": (20, horizon, ["simulate", "verify", "solve"]),
    "formula": (10, formula, ["verify", "solve", "monitor"]),
    "trace": (100_000, lambda _: formula(1), ["monitor"]),
}


def arguments(size: str, value: int, command: str, folder: Path) -> list[Any]:
    problem, path = SIZES[size][1](value), folder / "input"
    if command == "monitor":
        write_trace(path, value if size == "trace" else 100_000)
        return [command, problem["spec"], path, "--hold", "--json"]
    path.write_text(to_toml(problem))
    settings = [f"--set={key}=1" for key in problem["parameters"] if command != "solve"]
    return [command, path, *settings, *(["--json", "--quiet"] if command != "simulate" else [])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sizes", nargs="*", metavar="SIZE")
    parser.add_argument("--commands", nargs="+", default=["simulate", "verify", "solve", "monitor"])
    parser.add_argument("--time-limit", type=float, default=300, help="for each command")
    parser.add_argument("--megabytes", type=float, default=4000)
    options = parser.parse_args()
    if unknown := set(options.sizes) - SIZES.keys():
        sys.exit(f"There is no size '{min(unknown)}'. Choose from: {', '.join(SIZES)}.")
    print(markdown_head(["Size", "Command", "Answer", "Seconds", "CPU seconds", "MB"]))
    for size in options.sizes or SIZES:
        usual, _, commands = SIZES[size]
        for command in filter(options.commands.__contains__, commands):
            for value in usual, 10 * usual:
                with tempfile.TemporaryDirectory() as folder:
                    words = arguments(size, value, command, Path(folder))
                    done = run_cold([*STLSYNTH, *words], options.time_limit, options.megabytes)
                answer = done.answer.get("verdict") or done.fault or "done"
                cells = f"{size} {value:,}", command, answer, done.seconds, done.cpu_seconds, done.megabytes
                print(markdown_row(cells), flush=True)


if __name__ == "__main__":
    main()
