"""Compile all kernels ahead. Two processes may share that work."""

import importlib
from collections.abc import Callable
from pathlib import Path

import reach
import stlset
from reach.kernels import compiling


def all_kernels() -> list[compiling.Kernel]:
    """In the order of a second process: first the simulator, which a proof needs last."""
    for package in reach, stlset:
        folder = Path(package.__path__[0])
        for path in sorted(folder.rglob("*.py")):
            if "\n@kernel" in path.read_text(encoding="utf-8"):
                importlib.import_module(".".join(path.relative_to(folder.parent).with_suffix("").parts))
    return sorted(
        compiling.KERNELS.values(), key=lambda kernel: (".simulation." not in kernel.name, kernel.name)
    )


def build(report: Callable[[str], None]) -> bool:
    """Put the missing kernels in the cache. False if they could not be stored."""
    missing = [kernel for kernel in reversed(all_kernels()) if not kernel.is_cached]
    for kernel in missing:
        kernel.store_unless_taken()
        report(f"Compiling: {sum(each.is_cached for each in missing)} of {len(missing)} kernels")
    for kernel in missing:
        kernel.prepare()
    return all(kernel.is_cached for kernel in missing)


if __name__ == "__main__":
    for each in all_kernels():
        each.store_unless_taken()
