"""Feed damaged and odd input to our grammars and readers. Only answers and clear refusals may come out.

    python benchmarks/fuzz.py --seconds 600

What is accepted must also survive being written and read again. The exit code is 1 if anything is found.
"""

import argparse
import json
import random
import re
import signal
import sys
import tempfile
import time
import tomllib
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import synth
from reach.errors import InputError
from reach.expression import text as arithmetic
from reach.expression.functions import FUNCTIONS
from stlset.logic import text as logic
from stlset.traces.monitor import monitor
from synth.formats.document import to_toml
from synth.formats.examples import examples
from synth.formats.parameters import read_parameters
from synth.formats.tables import read_table

SLOW, LONGEST_MESSAGE = 5, 1000  # seconds of CPU time; characters, besides those quoted from the input
NUMBERS = [*"0123", "0.5", "-1", "1e-3", "1e300", "1e-300", "1e308", "1e999", "99999", "1/3", ".5", "9^9^9"]
NAMES = [*"xxyktwuEFGUα", "pi", "lambda", "base.x", "other.x", "x_1", "horizon"]
CALLS = [*FUNCTIONS, "rate", "at"]
SCRAPS = [
    *"()[]{},:;=<>+-*/^!&|~#'\"\\%.\n\t \0\ufeff\u200b−–×≤□◇¬∧→²٣😀",
    *(
        "<=",
        ">=",
        "==",
        "->",
        "**",
        "[t]",
        "[0,1]",
        "always",
        "eventually",
        "until",
        "and",
        "or",
        "not",
        "ev_",
    ),
    *("nan", "inf", "true", "1979-05-27", "0x1F", *NUMBERS, *NAMES),
]
PROBLEM = {
    "horizon": 4,
    "after_horizon": "run",
    "minimize": "k^2",
    "initial": {"x": [0, 1], "y": "c"},
    "constants": {"c": [1, 2], "E": 2},
    "parameters": {"k": [0.1, 2]},
    "disturbances": {"w": [-1, 1]},
    "inputs": {"u": {"times": [0, 1], "values": [0, "k"]}},
    "definitions": {"F": "-k*x"},
    "dynamics": {"x": "F + u + w", "y": "x - E*y"},
    "events": [{"at": [1, 2], "set": {"x": "x + 1"}}, {"every": 0.5, "set": {"y": "y/2"}}],
    "prepare": {"duration": 1, "constants": {"E": 1}, "inputs": {"u": 0}},
    "spec": {"safe": "always[0,E] (x <= 2*at(y, 1))", "less": "eventually (other.x <= x)"},
    "scenarios": {"other": {"constants": {"k": "k/2"}, "spec": {"up": "rate(y) > 0 until y > 1"}}},
}


def expression(rng: random.Random, depth: int = 3) -> str:
    if depth <= 0 or rng.random() < 0.25:
        return rng.choice(NUMBERS + NAMES[:7] * 4 + NAMES)
    a, b, c = (expression(rng, depth - 1) for _ in range(3))
    call = rng.choice(CALLS)
    arguments = {"min": [a, b], "max": [a, b], "at": [a, b], "where": [a, b, c]}.get(call, [a])
    return rng.choice(
        [f"{a} {rng.choice('+-–*/^')} {b}"] * 3 + [f"-({a})", f"{call}({', '.join(arguments)})"]
    )


def formula(rng: random.Random, depth: int = 3) -> str:
    if depth <= 0 or rng.random() < 0.2:
        return f"{expression(rng, 2)} {rng.choice(['<', '<=', '>', '≥'])} {expression(rng, 1)}"
    a, b = formula(rng, depth - 1), formula(rng, depth - 1)
    window = rng.choice(["", "[0,1]", "[1:2]", f"[{expression(rng, 0)},{expression(rng, 1)}]"])
    prefix = rng.choice(["always", "eventually", "G", "◇", "alw_"]) + window
    infix = rng.choice(["and", "or", "->", f"until{window}"])
    return rng.choice([f"{prefix} ({a})", f"not ({a})", f"({a}) {infix} ({b})"])


def damaged(rng: random.Random, text: str) -> str:
    pieces = re.findall(r"\w+|.", text, re.DOTALL)
    for _ in range(rng.choice([0, 1, 1, 2, 5])):
        start = rng.randrange(len(pieces) + 1)
        old = slice(start, start + rng.choice([0, 1, 1, 2, 9]))
        repeats = rng.choice([2, 2, 2, 30, 1500])
        pieces[old] = rng.choice(
            [[], [rng.choice(SCRAPS)], pieces[old] * repeats, ["".join(pieces[old]).upper()]]
        )
    return "".join(pieces)[:50_000]


def altered(rng: random.Random, data: Any) -> Any:
    """The data with one entry, at any depth, dropped, renamed or replaced."""
    if isinstance(data, dict | list) and data and rng.random() < 0.93:
        data = data.copy()
        key = rng.choice(list(data) if isinstance(data, dict) else range(len(data)))
        if rng.random() < 0.9:
            data[key] = altered(rng, data[key])
        elif (value := data.pop(key)) and isinstance(data, dict) and rng.random() < 0.7:
            data[rng.choice([*NAMES, *PROBLEM, damaged(rng, key)])] = value
        return data
    numbers = [0, 1, -1, 0.5, 1e-300, 1e300, 10**30, 10**400]
    odd = [*numbers, True, "", [], {}, [data], {"x": data}, rng.choices(numbers, k=2), [data, data]]
    return rng.choice([rng.choice(odd), expression(rng, 2), formula(rng, 2), damaged(rng, str(data))])


@cache
def _seeds() -> list[dict[str, Any]]:
    found = [tomllib.loads(path.read_text(encoding="utf-8")) for path in examples().values()]
    found = [seed for seed in found if not re.search("'(model|observations)'", str(seed))]
    return found + [PROBLEM] * 2 * len(found)


def problem_text(rng: random.Random) -> str:
    seed = rng.choice(_seeds())
    if rng.random() < 0.3:
        return damaged(rng, to_toml(seed))
    return "\n".join(f"{json.dumps(key)} = {_inline(value)}" for key, value in _table(rng, seed).items())


def _table(rng: random.Random, seed: dict[str, Any]) -> dict[str, Any]:
    return changed if isinstance(changed := altered(rng, seed), dict) else seed


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_inline(key)} = {_inline(item)}" for key, item in value.items()) + "}"
    return (
        f"[{', '.join(map(_inline, value))}]"
        if isinstance(value, list)
        else json.dumps(value, ensure_ascii=False)
    )


def _same(first: Any, again: Callable[[], Any]) -> None:
    try:
        assert again() == first, "it changed when written and read again"
    except InputError as error:
        # Written in our own way, a text at one of the limits may pass it.
        if re.search("nested over|out of range|digits", str(error)):
            raise
        raise AssertionError(f"it was refused when written and read again: {error}") from None


def read_expression(text: str, _: Path) -> None:
    found = arithmetic.parse(text)
    _same(found, lambda: arithmetic.parse(arithmetic.show(found)))


def read_formula(text: str, _: Path) -> None:
    found = logic.parse(text)
    _same(found, lambda: logic.parse(str(found)))


def read_problem(text: str, file: Path) -> None:
    """As far as a proof goes before it compiles."""
    from stlset.core.task import Task
    from synth.networks.section import read_network

    problem = synth.load(file)
    _same(problem.document, lambda: synth.Problem(**problem.document).document)
    if problem.network is not None:
        read_network(problem)
    for claim in problem.bound({key: span.middle for key, span in problem.parameters.items()})[0]:
        if claim.requirements:
            _ = Task(claim).model.flow


def score_trace(text: str, _: Path) -> None:
    report = monitor(text, np.array([0.0, 1, 3]), dict.fromkeys(NAMES, np.array([1.0, -2, 0])))
    assert report.robustness[0] <= report.robustness[1], "the bounds are out of order"


TRACE = 'time,x,"y"\n0,1.5,2\n0.5,-1e-3,2\n1,2,3\n'
TARGETS: dict[str, tuple[Callable[[random.Random], str], Callable[[str, Path], Any]]] = {
    "expression": (lambda rng: damaged(rng, expression(rng)), read_expression),
    "formula": (lambda rng: damaged(rng, formula(rng)), read_formula),
    "problem": (problem_text, read_problem),
    "parameters": (
        lambda rng: damaged(
            rng, json.dumps(altered(rng, {"parameters": {"k": 0.5, "c": "1/3", "w": [1, 2]}}))
        ),
        lambda _, file: read_parameters(file),
    ),
    "table": (
        lambda rng: damaged(rng, TRACE.replace(",", rng.choice(",;\t"))),
        lambda _, file: read_table(file),
    ),
    "monitor": (formula, score_trace),
}


def _too_slow(*_: Any) -> None:
    raise RuntimeError(f"it took over {SLOW} s")


def attempt(target: str, text: str, folder: Path) -> str:
    """Either "accepted" or "refused", or else the kind and place of a fault."""
    (file := folder / "input.txt").write_text(text, encoding="utf-8", newline="")
    usual = signal.signal(signal.SIGVTALRM, _too_slow)
    signal.setitimer(signal.ITIMER_VIRTUAL, SLOW)
    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            TARGETS[target][1](text, file)
    except InputError as error:
        clear = 10 < len(str(error)) <= LONGEST_MESSAGE + 3 * len(text) and " object at 0x" not in str(error)
        return (
            "refused"
            if clear
            else f"unclear refusal: {' '.join(re.findall('[a-z]+', str(error))[-6:])[-40:]}"
        )
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if re.search(r"/(reach|stlset|synth)/", frame.filename)] or frames
        cause = re.split("[0-9]", str(error))[0][:70]
        return f"{type(error).__name__} at {own[-1].filename}:{own[-1].lineno}: {cause}"
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, usual)
    return "accepted"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=600, help="of CPU time")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--out", type=Path, help="write the shortest input for each fault, as JSON")
    options = parser.parse_args()
    spent, counts = dict.fromkeys(options.only, 0.0), {target: Counter() for target in options.only}
    faults: dict[str, str] = {}
    with tempfile.TemporaryDirectory() as folder:
        while sum(spent.values()) < options.seconds:
            # Problems are the largest language, so they get as much time as the others together.
            target = min(spent, key=lambda key: spent[key] / (5 if key == "problem" else 1))
            start, rng = (
                time.process_time(),
                random.Random(f"{options.seed} {target} {counts[target].total()}"),
            )
            ending = attempt(target, text := TARGETS[target][0](rng), Path(folder))
            spent[target] += time.process_time() - start
            counts[target][ending if ending in ("accepted", "refused") else "faults"] += 1
            if ending not in ("accepted", "refused"):
                faults[f"{target}: {ending}"] = min(text, faults.get(f"{target}: {ending}", text), key=len)
    for fault, text in faults.items():
        print(f"{fault}\n    {text[:200]!r}")
    if options.out:
        options.out.write_text(json.dumps(faults, indent=1))
    print("| Input | Accepted | Refused | Faults |\n|---|---|---|---|")
    for target, count in counts.items():
        print(f"| {target} | {count['accepted']:,} | {count['refused']:,} | {count['faults']:,} |")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
