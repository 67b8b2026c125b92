"""Time `verify` and `reach` on the ARCH-COMP problems, or on any folder of problem files.

Each job has a process of its own, which finds only the compiled kernels. Cold is from the start of that
process to its first answer. Warm is a second call, which reads the file again. A problem
NAME.toml with parameters takes them from NAME.json or NAME.*.json beside it. Exits with 1 if a sampled run
is outside an enclosure.

    python benchmarks/arch.py --only LALO --gap LALO20_W001=0.03 --peer 'my-tool {problem}'
"""

import argparse
import shlex
import sys
import time
import tomllib
from pathlib import Path
from typing import Any

from harness import chosen, markdown_head, markdown_row, run_cold, write_csv

HERE = Path(__file__).parent
COLUMNS = {
    "problem": "Problem",
    "verdict": "Verdict",
    "verify_cold": "verify cold, s",
    "verify_warm": "verify warm, s",
    "reach_cold": "reach cold, s",
    "reach_warm": "reach warm, s",
    "megabytes": "Peak MB",
    "watched": "Of",
    "width": "Final width",
    "simulated_width": "Simulated",
    "contained": "Samples inside",
}
PEER_COLUMNS = {
    "peer_verdict": "Peer's verdict",
    "peer_seconds": "Peer, s",
    "peer_width": "Peer's width",
    "speedup": "Peer / reach warm",
}


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    each: dict[str, Any] = {"action": "append", "default": []}
    add("folder", nargs="?", type=Path, default=HERE / "arch")
    add("--only", nargs="+", default=[], metavar="NAME", help="problems whose names contain one of these")
    add("--jobs", nargs="+", default=["verify", "reach"], choices=["verify", "reach"])
    add("--time-limit", type=float, default=300, metavar="SECONDS", help="for each process (300)")
    add("--gap", metavar="[PROBLEM=]GAP", help="for reach (0.1); may be repeated", **each)
    add("--verify-gap", metavar="[PROBLEM=]GAP", help="for verify (0.1); inf stops at the verdict", **each)
    add("--watch", metavar="[PROBLEM=]EXPRESSION", help="whose width to give (the first in [spec])", **each)
    add("--samples", type=int, default=1024, help="simulated runs (1024)")
    add("--peer", metavar="'COMMAND {problem}'", help="may print a JSON line: seconds, width, verdict")
    add("--out", type=Path, metavar="FOLDER", default=Path(), help="for arch.csv and arch.md (here)")
    given = parser.parse_args()
    problems = {path.stem for path in given.folder.glob("*.toml")}
    for text in *given.gap, *given.verify_gap, *given.watch:
        if (problem := text.rpartition("=")[0]) and problem not in problems:
            parser.error(f"{given.folder} has no problem '{problem}'")
    return given


def is_ready(path: Path) -> bool:
    """Whether the file is a problem, with no neural network that is still to be trained."""
    data = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    untrained = any("layers" in entry or entry.get("train") for entry in data.get("neural", {}).values())
    return "horizon" in map(str.lower, data) and not untrained


def setting(given: list[str], path: Path, default: str) -> str:
    values = dict(text.rpartition("=")[::2] for text in given)
    return values.get(path.stem, values.get("", default))


def measure(path: Path, given: argparse.Namespace) -> dict[str, Any]:
    row: dict[str, Any] = {"problem": path.stem}
    notes, peaks = [], []
    for job in given.jobs:
        gap = setting(given.gap if job == "reach" else given.verify_gap, path, "0.1")
        words = [job, path, gap, setting(given.watch, path, ""), given.samples, time.time()]
        done = run_cold([sys.executable, HERE / "arch_job.py", *words], given.time_limit)
        answer = dict(done.answer)
        peaks.append(answer.pop("megabytes", done.megabytes))
        notes += [f"{job}: {note}" for note in (answer.pop("reason", None), done.fault) if note]
        row |= {f"{job}_gap": gap} | answer
    row["megabytes"] = round(max(peaks))
    if given.peer:
        done = run_cold(
            [word.replace("{problem}", str(path)) for word in shlex.split(given.peer)], given.time_limit
        )
        if done.answer or not done.fault:
            answer = {"seconds": done.seconds} | done.answer
            row |= {f"peer_{key}": answer.get(key) for key in ("verdict", "seconds", "width")}
            row["speedup"] = float(answer["seconds"]) / row["reach_warm"] if "reach_warm" in row else None
        else:
            notes.append(f"peer: {done.fault}")
    return row | {"notes": "; ".join(notes)}


def main() -> int:
    given = options()
    paths = list(filter(is_ready, chosen(given.folder, [".toml"], given.only)))
    columns = COLUMNS | (PEER_COLUMNS if given.peer else {}) | {"notes": "Notes"}
    given.out.mkdir(parents=True, exist_ok=True)
    rows, lines = [], [markdown_head(list(columns.values()))]
    print(lines[0], flush=True)
    for path in paths:
        rows.append(measure(path, given))
        lines.append(markdown_row([rows[-1].get(key) for key in columns]))
        print(lines[-1], flush=True)
        write_csv(given.out / "arch.csv", rows)
        (given.out / "arch.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return any(row.get("contained", "").startswith("NO") for row in rows)


if __name__ == "__main__":
    sys.exit(main())
