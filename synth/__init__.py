"""Learn the parameters of differential equations from temporal logic, and prove them.

Names are imported on first use, so that the command line starts without loading JAX.
"""

import importlib
from typing import Any

_HOMES = {
    "InputError": "reach.errors",
    "Problem": "synth.problem",
    "load": "synth.problem",
    "Result": "synth.result",
    "verify": "synth.verification",
    "simulate": "synth.verification",
    "reach": "synth.verification",
    "monitor": "synth.monitoring",
    "Enclosure": "synth.enclosure",
    "solve": "synth.searches",
    "discover": "synth.searches",
    "check": "synth.verification",
    "example": "synth.files.examples",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("report", "sbml"):
        return importlib.import_module(f"synth.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'synth' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
