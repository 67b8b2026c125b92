"""The optional libraries that read models."""

import importlib
from typing import Any

from reach.errors import InputError


def library(module: str) -> Any:
    """Import a library of the `sbml` extra."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError("SBML and Antimony need an extra. Run: pip install 'stlsynth[sbml]'") from None
