"""Try each stated limit under a memory cap: input at the limit is read, and input past it is refused quickly.

python benchmarks/limits.py [WORD ...]
"""

import argparse
import contextlib
import itertools
import json
import math
import sys
import tempfile
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from harness import markdown_head, markdown_row, run_cold

from synth.formats.document import to_toml

BASE = {"horizon": 1, "initial": {"x": [1, 2]}, "dynamics": {"x": "-x"}, "spec": "always (x <= 3)"}
PROGRAM = """
import gc, json, os, sys, reach, synth
gc.set_threshold(200_000)  # as the commands do
path, size = sys.argv[1], int(sys.argv[2])
try:
    {}
    answer = "read"
except synth.InputError as error:
    answer = "refused"
print(json.dumps(dict(answer=answer)), file=sys.__stdout__, flush=True)
os._exit(0)
"""
LOAD = "synth.load(path).bound({})"
# Everything that `verify` does before it compiles.
PREPARE = """from stlset.core.task import Task
    for task in map(Task, synth.load(path).bound({})[0]):
        task.claim.ensemble.equations.schedule(0, task.end), task.model.flow"""
MODEL = "synth.load(path, horizon=1)"
NETWORK = """from synth.networks.section import read_network
    read_network(synth.load(path)).allowed"""
CHECK = "synth.check(path)"
MONITOR = "synth.monitor('always (x <= 3)', path)"
# Each element counts as an input and as a product. So do x and the array operation itself.
TRACE = """import jax, numpy
    reach.trace(jax.lax.mul, numpy.linspace(2, 3, (size - 1) // 2), "x")"""
SIMULATE = """from synth.cli import run
    sys.stdout = open(os.devnull, "w")
    if code := run(["simulate", path, "--points", str(size)]):
        raise synth.InputError("") if code == 2 else SystemExit(code)"""


class Limit(NamedTuple):
    """`text` makes an input of a given size, whole or in parts, and `action` reads it."""

    size: int
    text: Callable[[int], Iterable[str]]
    action: str = PREPARE
    suffix: str = ".toml"
    slack: int = 0  # by which input may pass the limit unnoticed


def problem(**sections: Any) -> str:
    return to_toml(BASE | sections)


def filled(size: int, parts: Iterable[str], start: str = "", end: str = "") -> Iterable[str]:
    """As many parts as fit between `start` and `end`, and spaces up to the size."""
    left = size - len(start) - len(end)
    yield start
    for part in parts:
        if len(part) > left:
            break
        left -= len(part)
        yield part
    yield " " * left + end


def long_sum(size: int) -> str:
    return problem(dynamics={"x": "".join(filled(size, (f"-sin({i}*x)" for i in itertools.count(1))))})


def chain(count: int) -> str:
    steps = {f"d{i}": f"d{i - 1}/2 + x" if i else "x" for i in range(count)}
    return problem(definitions=steps, dynamics={"x": f"-d{count - 1}"})


def ring(count: int) -> str:
    names = ["x", *(f"x{i}" for i in range(1, count))]
    dynamics = {key: f"{names[i - 1]}^2/9 - {key}" for i, key in enumerate(names)}
    return problem(initial=dict.fromkeys(names, 1), dynamics=dynamics)


def network(species: int, hill: int) -> str:
    initial = dict.fromkeys(["x", *(f"x{i}" for i in range(1, species))], 1)
    return to_toml(
        {"horizon": 1, "initial": initial, "network": {"hill": hill, "rates": [1, 2]}, "spec": BASE["spec"]}
    )


SBML = (
    '<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2"><model>'
    '<listOfParameters><parameter id="x" value="1" constant="false"/></listOfParameters><listOfRules>'
    '<rateRule variable="x"><math xmlns="http://www.w3.org/1998/Math/MathML">'
)
SBML_END = "</math></rateRule></listOfRules></model></sbml>"


def large_sbml(size: int) -> Iterable[str]:
    """Nothing but mathematics, indented as tools write it."""
    term = "<apply>", "<times/>", "<cn> {}.5 </cn>", "<ci> x </ci>", "</apply>"
    sums = (
        "<apply><plus/>" + "".join(f"\n{' ' * 14}{line.format(i)}" for line in term * 100) + "</apply>"
        for i in itertools.count()
    )
    return filled(size, sums, SBML + "<apply><plus/>", "</apply>" + SBML_END)


def nested_sbml(depth: int) -> str:
    return SBML + "<apply><sin/>" * (depth - 6) + "<ci>x</ci>" + "</apply>" * (depth - 6) + SBML_END


def functions(bodies: list[str], calls: str) -> str:
    return (
        "".join(f"function f{i}(a)\n{body}\nend\n" for i, body in enumerate(bodies)) + f"x = 1; x' = {calls}"
    )


def nested_calls(depth: int) -> str:
    return functions(["-a", *(f"f{i}(a)" for i in range(depth - 1))], f"f{depth - 1}(x)")


def many_calls(count: int) -> str:
    """A call of the function at level i makes 2^(i + 1) - 1 calls, each with an argument of its own."""
    bodies, calls = ["-a", *(f"f{i}(sin(a)) + f{i}(cos(a))" for i in range(20))], []
    while count:
        level = (count + 1).bit_length() - 2
        calls.append(f"f{level}(x + {len(calls)})")
        count -= 2 ** (level + 1) - 1
    return functions(bodies, " + ".join(calls))


def trace(size: int) -> Iterable[str]:
    values = ",".join(f"{math.sin(i):.15f}" for i in range(1, 10))
    blocks = ("".join(f"{i}.{j:02},{values}\n" for j in range(100)) for i in itertools.count())
    return filled(size, blocks, "time,x,a,b,c,d,e,f,g,h\n")


def certificate(cuts: int = 0, ranges: int = 1, **settings: Any) -> str:
    """One attempt on the whole set, which is also cut again and again."""
    names = ["x", *(f"x{i}" for i in range(1, ranges))]
    dynamics = {key: f"{names[i - 1]}^2/9 - {key}" for i, key in enumerate(names)}
    cells = [{"attempts": [], "cut": ["x", [2 * cuts + 1 - i, cuts + 1]]} for i in range(cuts)]
    cells += [{"attempts": []} for _ in range(cuts + 1)]
    cells[0]["attempts"] = [0]
    return json.dumps({
        "kind": "stlsynth certificate", "format": 1, "verdict": "proved", "robustness": [0.5, None],
        "requirements": {}, "parameters": {}, "attempts": [{"settings": settings}],
        "problem": BASE | {"initial": {key: [1, 2] for key in names}, "dynamics": dynamics},
        "plan": {"claims": [{"cells": cells, "runs": []}]},
    })  # fmt: skip


LIMITS = {
    "bytes of a problem": Limit(10_000_000, lambda n: problem().ljust(n, "#")),
    "characters of a text": Limit(1_000_000, long_sum),
    "nested parentheses": Limit(500, lambda n: problem(dynamics={"x": "sin(" * n + "x" + ")" * n})),
    "nested operators": Limit(100, lambda n: problem(spec="always[0,1] " * (n - 1) + "x <= 3")),
    "digits": Limit(800, lambda n: problem(dynamics={"x": "-x*." + "7" * (n - 1)})),
    "exponent": Limit(100_000, lambda n: problem(dynamics={"x": f"-x^{n}"})),
    "states": Limit(5_000, ring, LOAD),
    "states of a proof": Limit(1_000, ring),
    "requirements": Limit(
        1_000, lambda n: problem(spec={f"r{i}": f"always (x <= {i + 3})" for i in range(n)})
    ),
    "scenarios": Limit(200, lambda n: problem(scenarios={f"s{i}": {"initial": {"x": i}} for i in range(n)})),
    "events": Limit(
        10_000, lambda n: problem(events=[{"at": f"{i}/{n}", "set": {"x": f"x + {i}/{n}"}} for i in range(n)])
    ),
    "jumps of one event": Limit(
        1_000_000, lambda n: problem(events=[{"every": f"1/{n - 1}", "set": {"x": "x/2"}}])
    ),
    "constants": Limit(100_000, lambda n: problem(constants={f"c{i}": i for i in range(n)})),
    "definitions in a chain": Limit(100_000, chain, LOAD),
    "steps of an input": Limit(
        100_000,
        lambda n: problem(
            horizon=n, dynamics={"x": "u - x"}, inputs={"u": {"times": [*range(n)], "values": [*range(n)]}}
        ),
    ),
    "species of a network": Limit(30, lambda n: network(n, 2), NETWORK),
    "Hill exponent of a network": Limit(16, lambda n: network(3, n), NETWORK),
    "bytes of an SBML model": Limit(50_000_000, large_sbml, MODEL, ".xml"),
    "nested elements of an SBML model": Limit(1_000, nested_sbml, MODEL, ".xml"),
    "nested parentheses of an Antimony model": Limit(
        500, lambda n: f"x = 1; x' = {'sin(' * n}x{')' * n}", MODEL, ".ant"
    ),
    "nested calls of a model": Limit(50, nested_calls, MODEL, ".ant", 1),
    "calls of a model": Limit(200_000, many_calls, MODEL, ".ant", 50),
    "bytes of a CSV trace": Limit(2**30, trace, MONITOR, ".csv"),
    "operations of a JAX function": Limit(2_000_000, lambda n: "", TRACE),
    "points of a simulation": Limit(10_000_000, lambda n: problem(), SIMULATE),
    "points of a simulation of 999 states": Limit(50_000, lambda n: ring(999), SIMULATE),
    "bytes of a certificate": Limit(10_000_000, lambda n: certificate().ljust(n), CHECK),
    "cuts of a certificate": Limit(2_000, certificate, CHECK),
    "degree in a certificate": Limit(8, lambda n: certificate(degree=n), CHECK),
    "order in a certificate": Limit(30, lambda n: certificate(order=n), CHECK),
    "work in a certificate": Limit(10_000, lambda n: certificate(max_work=n), CHECK),
    # The most ranges for which a product has at most 500,000 terms, and 12,000,000 over all states.
    "ranges at degree 8 in a certificate": Limit(5, lambda n: certificate(ranges=n, degree=8), CHECK),
    "ranges at degree 3 in a certificate": Limit(53, lambda n: certificate(ranges=n, degree=3), CHECK),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", help="only the limits that hold one of these")
    parser.add_argument("--time-limit", type=float, default=180, help="for each input")
    parser.add_argument("--megabytes", type=float, default=2000)
    options, failed = parser.parse_args(), False
    print(markdown_head(["Limit", "Size", "Answer", "CPU seconds", "MB"]))
    for title, limit in LIMITS.items():
        if options.words and not any(word in title for word in options.words):
            continue
        for size, expected in (limit.size, "read"), (limit.size + limit.slack + 1, "refused"):
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                with open(path := f"input{limit.suffix}", "w") as file:
                    text = limit.text(size)
                    file.writelines([text] if isinstance(text, str) else text)
                command = [sys.executable, "-c", PROGRAM.format(limit.action), path, size]
                done = run_cold(command, options.time_limit, options.megabytes)
            answer = done.answer.get("answer", done.fault)
            failed |= answer != expected
            print(markdown_row([title, f"{size:,}", answer, done.cpu_seconds, done.megabytes]), flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main())
