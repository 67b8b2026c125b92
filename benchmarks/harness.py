"""What the benchmarks share: running a command within limits, and writing tables."""

import contextlib
import csv
import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

STLSYNTH = [sys.executable, "-c", "from synth.cli import main; main()"]
Row = Mapping[str, Any]


@dataclass(frozen=True)
class Finished:
    """`answer` merges the JSON lines that were printed. `fault` says why there may be too few."""

    answer: dict[str, Any]
    seconds: float
    megabytes: float
    fault: str | None
    cpu_seconds: float = 0.0


@functools.cache
def _installed() -> Path:
    from reach.kernels import cache

    subprocess.run([*STLSYNTH, "compile"], check=True, capture_output=True)
    return cache.folder()


@contextlib.contextmanager
def fresh_cache() -> Iterator[Path]:
    """A cache folder with only what `stlsynth compile` leaves."""
    with tempfile.TemporaryDirectory() as cache:
        Path(cache, "stlsynth").mkdir()
        for shared in _installed().parent.glob("*"):
            if shared.name in ("kernels", "grammars"):
                Path(cache, "stlsynth", shared.name).symlink_to(shared)
        yield Path(cache)


def run_cold(command: Sequence[Any], seconds: float, megabytes: float = float("inf")) -> Finished:
    """Run a command in a process of its own, which finds only what `stlsynth compile` leaves.

    Stop it at either limit.
    """
    with fresh_cache() as cache:
        return run_cached(command, cache, seconds, megabytes)


def run_cached(
    command: Sequence[Any], cache: Path, seconds: float, megabytes: float = float("inf")
) -> Finished:
    """The same, with whatever earlier commands have compiled into the folder `cache`."""
    with tempfile.TemporaryDirectory() as scratch:
        output, errors = Path(scratch, "output"), Path(scratch, "errors")
        caches = {"XDG_CACHE_HOME": str(cache), "JAX_COMPILATION_CACHE_DIR": str(cache / "compiled")}
        start = time.perf_counter()
        with output.open("w") as stdout, errors.open("w") as stderr:
            try:
                child = subprocess.Popen(
                    list(map(str, command)),
                    stdout=stdout,
                    stderr=stderr,
                    env=os.environ | caches,
                    process_group=0,
                )
            except OSError as error:
                return Finished({}, 0, 0, f"{command[0]}: {error.strerror}")
        fault = None
        try:
            while not fault and not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
                if time.perf_counter() - start > seconds:
                    fault = f"stopped after {seconds:g} s"
                elif _resident_megabytes(child.pid) > megabytes:
                    fault = f"stopped above {megabytes:g} MB"
                time.sleep(0.02)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        _, status, usage = os.wait4(child.pid, 0) if fault else ended
        elapsed, child.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        with output.open(errors="replace") as lines:
            answer = _json_lines(lines)
        if child.returncode and not fault:
            complaints = errors.read_text(errors="replace").strip().splitlines()
            fault = complaints[-1] if complaints else f"exit code {child.returncode}"
    return Finished(answer, elapsed, peak_megabytes(usage), fault, usage.ru_utime + usage.ru_stime)


def peak_megabytes(usage: Any) -> float:
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def _resident_megabytes(pid: int) -> float:
    try:
        return psutil.Process(pid).memory_info().rss / 2**20
    except psutil.Error:
        return 0


def _json_lines(lines: Iterable[str]) -> dict[str, Any]:
    answer: dict[str, Any] = {}
    for line in lines:
        if line.startswith("{"):
            with contextlib.suppress(json.JSONDecodeError):
                answer |= json.loads(line)
    return answer


def markdown_head(titles: Sequence[str]) -> str:
    return markdown_row(titles) + "\n|" + "---|" * len(titles)


def markdown_row(cells: Sequence[Any]) -> str:
    def text(cell: Any) -> str:
        if isinstance(cell, float):
            return f"{cell:.0f}" if 1e3 <= cell < 1e6 else f"{cell:.3g}"
        return "" if cell is None else " ".join(str(cell).split()).replace("|", "\\|").replace("<", "\\<")

    return f"| {' | '.join(map(text, cells))} |"


def write_csv(path: Path, rows: Sequence[Row]) -> None:
    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@")) else cell

    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows({key: inert(cell) for key, cell in row.items()} for row in rows)


def chosen(folder: Path, suffixes: Sequence[str], only: Sequence[str]) -> list[Path]:
    """The files of a folder, or those whose names contain one of `only`."""
    paths = sorted(path for path in folder.glob("*") if path.suffix.lower() in suffixes)
    paths = [path for path in paths if not only or any(part in path.stem for part in only)]
    return paths or sys.exit(f"{folder} has no matching {' or '.join(suffixes)} file.")
