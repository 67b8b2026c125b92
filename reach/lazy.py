"""Exports that are imported on first use, so that the command line starts without loading JAX."""

import ast
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any


def exports(package: str, file: str) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
    """`__all__`, `__getattr__` and `__dir__`, from the imports in the stub that type checkers read."""
    stub = ast.parse(Path(file).with_suffix(".pyi").read_bytes())
    imports = [line for line in stub.body if isinstance(line, ast.ImportFrom)]
    home = {alias.name: str(line.module) for line in imports for alias in line.names}

    def lookup(key: str) -> Any:
        if key == "__version__":
            return importlib.import_module("importlib.metadata").version("stlsynth")
        if key not in home:
            raise AttributeError(f"module '{package}' has no attribute '{key}'")
        if home[key] == package:
            return importlib.import_module(f"{package}.{key}")
        return getattr(importlib.import_module(home[key]), key)

    return list(home), lookup, lambda: list(home)
