"""Compile every kernel ahead of its first use."""

import importlib
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from reach.kernels import compiling


def all_kernels() -> list[str]:
    """The names of the kernels in all of `reach`, after importing the modules that define them."""
    package = Path(__file__).parents[1]
    for path in sorted(package.rglob("*.py")):
        if "\n@kernel" in path.read_text(encoding="utf-8"):
            importlib.import_module(".".join(path.relative_to(package.parent).with_suffix("").parts))
    return [key for key in compiling.KERNELS if key.startswith("reach.")]


def build(processes: int, report: Callable[[str], None]) -> bool:
    """Put the missing kernels in the cache. False if they could not be stored."""
    missing = [key for key in all_kernels() if not compiling.KERNELS[key].is_cached]
    if missing:
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(min(processes, len(missing)), context) as pool:
            for done, _ in enumerate(pool.map(_compile, missing), 1):
                report(f"Compiling: {done} of {len(missing)} kernels")
    return all(compiling.KERNELS[key].is_cached for key in missing)


def _compile(key: str) -> None:
    importlib.import_module(key.rpartition(".")[0])
    compiling.announced.set()
    compiling.KERNELS[key].prepare()
