"""The time of every command and Python call, the first time and the second, on a small and a large input.

    python benchmarks/timing.py [WORD ...]

The kernels are compiled beforehand. A command runs twice, each time in a new process, and the second finds
what JAX compiled for the first. A call is made twice in one process, and its first time includes the imports.
"""

import argparse
import contextlib
import shlex
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import STLSYNTH, fresh_cache, markdown_head, markdown_row, run_cached, run_cold
from scaling import write_trace

from synth.formats.document import to_toml

TIME_LIMIT = 300
HEATER = {
    "horizon": 10,
    "initial": {"heat": [0, 0.2], "room": [0.9, 1.1]},
    "parameters": {"gain": [0.1, 4]},
    "dynamics": {"heat": "gain*tanh(3 - room) - heat", "room": "heat - 0.2*room"},
    "spec": {"mild": "always (room <= 3.5)", "warm": "always[6,10] (room >= 2.1)"},
}
CASCADE = {
    "horizon": 30,
    "initial": {f"x{i}": [0, 0.05] for i in range(12)},
    "constants": {"dose": [0.9, 1.1]},
    "parameters": {"gain": [0.1, 4]},
    "dynamics": {"x0": "dose/(1 + x11) - x0"}
    | {f"x{i + 1}": f"2*gain*x{i}/(1 + x{i}) - x{i + 1}" for i in range(11)},
    "events": [{"at": [10, 20], "set": {"x0": "x0 + 0.5"}}],
    "spec": {"bounded": "always (x11 <= 1.2)", "on": "eventually[0,20] always[0,10] (x11 >= 0.7)"},
}
RELAY = {
    "horizon": 8,
    "initial": {"sensor": [0, 0.05], "reporter": [0, 0.05]},
    "network": {"rates": [0.1, 5], "drive": {"sensor": 1}},
    "spec": "always[5,8] (1 <= reporter <= 2)",
}
PILOT = {
    "horizon": 6,
    "initial": {"x": [0.8, 1.2], "v": [-0.1, 0.1]},
    "dynamics": {"x": "v", "v": "0.5*sin(x) + 2*tanh(u)"},
    "neural": {"pilot": {"layers": [16, 16], "inputs": ["x", "v"], "outputs": ["u"], "every": 0.2}},
    "spec": {"rests": "always[5,6] (abs(x) <= 0.2)", "gently": "always (abs(v) <= 1)"},
}
GROWTH = {
    "horizon": 12,
    "initial": {"cells": "seeded"},
    "parameters": {"seeded": [0.01, 1], "growth": [0.1, 5], "room": [1, 100]},
    "dynamics": {"cells": "growth*cells*(1 - cells/room)"},
    "observations": {"time": [1, 3, 5, 7, 9, 12], "cells": [0.22, 1.0, 3.6, 7.3, 9.3, 9.9]},
}
RESPONSE = "'always (x >= 0.3 -> eventually[0,5] (v <= -0.2))'"

COMMANDS = [
    "--help",
    "example laub_loomis",
    "verify misspelt.toml",
    "init small.ant",
    "init large.ant",
    "simulate small.toml --set gain=1",
    "simulate large.toml --set gain=1 --points 100000",
    f"monitor {RESPONSE} small.csv --hold --json",
    f"monitor {RESPONSE} medium.csv --hold --json",
    f"monitor {RESPONSE} large.csv --hold --json",
    "verify small.toml --set gain=1 --certificate small.proof --json",
    "verify large.toml --set gain=1 --certificate large.proof --json",
    "verify small.toml --set gain=1 --report small.html --json",
    "verify large.toml --set gain=1 --report large.html --json",
    "check small.proof --json",
    "check large.proof --json",
    "reach small.toml --set gain=1 --json",
    "reach large.toml --set gain=1 --json",
    "solve small.toml --json",
    "solve large.toml --json",
    "solve fit.toml --json",
    "solve neural.toml --out run --certificate neural.proof --json",
    "check neural.proof --json",
    "verify neural.toml --parameters run/result.json --report neural.html --json",
    "explore small.toml --json",
    "explore large.toml --width 0.05 --json",
    "discover network.toml --json",
]
# What each call needs, which is not timed, and the call.
_PIPE = "reach.flowpipe(reach.System({'x': 'v', 'v': '-sin(x) - v'}), {'x': (0.9, 1.1), 'v': 0}, 5)"
_SIGNALS = f"t = np.arange({{}})/100; x = dict(x=np.sin(t), v=np.cos(t)); formula = {RESPONSE}"
_WEIGHTS = "w = np.random.default_rng(0).normal(size=(3, {0}, {0})); names = [f'x{{i}}' for i in range({0})]"
_NETWORK = "reach.from_jax(lambda t, x, w: w[2] @ jax.nn.tanh(w[1] @ jax.nn.tanh(w[0] @ x)), names, w)"
_LAYERS = (
    "r = np.random.default_rng(0); n = [4, 250, 250, 250, 250, 2]; "
    "w = [(r.normal(size=(b, a)) / a**0.5, r.normal(size=b)) for a, b in zip(n, n[1:])]; "
    "f = lambda w, x: f(w[1:], jax.nn.relu(w[0][0] @ x + w[0][1])) if w[1:] else w[0][0] @ x + w[0][1]"
)
CALLS = {
    "synth.load, large": ("", "synth.load('large.toml')"),
    "synth.verify, small": ("", "synth.verify(synth.load('small.toml'), {'gain': 1})"),
    "synth.solve, small": ("", "synth.solve(synth.load('small.toml'))"),
    "reach.flowpipe, small": ("", _PIPE),
    "stlset.check, small": (f"pipe = {_PIPE}", "stlset.check(stlset.parse('always (x >= -0.5)'), pipe)"),
    "reach.from_jax, 48 weights": (_WEIGHTS.format(4), _NETWORK),
    "reach.from_jax, 12,288 weights": (_WEIGHTS.format(64), _NETWORK),
    "reach.trace, 4 layers of 250": (_LAYERS, "reach.trace(f, w, list('abcd'))"),
    "stlset.monitor, 1,000 rows": (_SIGNALS.format(1000), "stlset.monitor(formula, t, x)"),
    "stlset.monitor, 1,000,000 rows": (_SIGNALS.format(10**6), "stlset.monitor(formula, t, x)"),
    "stlset.robustness, 1,000 rows": (_SIGNALS.format(1000), "float(stlset.robustness(formula, t, x))"),
    "stlset.robustness, 100,000 rows": (_SIGNALS.format(10**5), "float(stlset.robustness(formula, t, x))"),
}
TWICE = """
import json, time, numpy as np, reach, stlset, synth
{imports}
{setup}
times = []
for _ in range(2):
    start = time.perf_counter(), time.process_time()
    {call}
    times += [time.perf_counter() - start[0], time.process_time() - start[1]]
print(json.dumps(dict(times=times)))
"""


def write_inputs() -> None:
    misspelt = HEATER | {"spec": "always (rooom <= 3)"}
    problems = {"small": HEATER, "large": CASCADE, "network": RELAY, "neural": PILOT, "fit": GROWTH}
    for key, problem in (problems | {"misspelt": misspelt}).items():
        Path(f"{key}.toml").write_text(to_toml(problem))
    write_trace(Path("medium.csv"), 30_000)
    for key, rows, reactions in ("small", 1000, 5), ("large", 1_000_000, 500):
        write_trace(Path(f"{key}.csv"), rows)
        steps = (f"S{i} -> S{i + 1}; k{i}*S{i}/(1 + S{i}); k{i} = 1; S{i + 1} = 0" for i in range(reactions))
        Path(f"{key}.ant").write_text("\n".join(["S0 = 1", *steps]))


def rows(words: list[str]) -> Iterator[list[Any]]:
    def wanted(title: str) -> bool:
        return not words or any(word in title for word in words)

    for command in filter(wanted, COMMANDS):
        with fresh_cache() as cache:
            runs = [run_cached([*STLSYNTH, *shlex.split(command)], cache, TIME_LIMIT) for _ in range(2)]
        answer = runs[1].answer.get("verdict") or runs[1].fault
        title = command.replace(RESPONSE, "FORMULA").removesuffix(" --json")
        yield [f"`{title}`", answer, *(time for run in runs for time in (run.seconds, run.cpu_seconds))]
    for title in filter(wanted, CALLS):
        setup, call = CALLS[title]
        program = TWICE.format(imports="import jax" * ("jax." in setup + call), setup=setup, call=call)
        done = run_cold([sys.executable, "-c", program], TIME_LIMIT)
        yield [title, done.fault, *done.answer.get("times", [None] * 4)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", help="only the rows that hold one of these; check needs verify")
    words = parser.parse_args().words
    print(markdown_head(["Command or call", "Answer", "First: seconds", "CPU", "Second: seconds", "CPU"]))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_inputs()
        for row in rows(words):
            print(markdown_row(row), flush=True)


if __name__ == "__main__":
    main()
