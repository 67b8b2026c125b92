"""Package exports that are imported on first use, so that the command line starts without loading JAX."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def exports(
    package: str, homes: Mapping[str, str]
) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
    """`__all__`, `__getattr__` and `__dir__` for a package, from the names that its modules provide."""
    home = {key: module for module, keys in homes.items() for key in keys.split()}

    def lookup(key: str) -> Any:
        if key not in home:
            raise AttributeError(f"module '{package}' has no attribute '{key}'")
        module = importlib.import_module(home[key])
        return module if home[key] == f"{package}.{key}" else getattr(module, key)

    return list(home), lookup, lambda: list(home)
