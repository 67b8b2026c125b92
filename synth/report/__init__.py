"""Answers for people: a short text, figures, and a self-contained page.

Each `plot_` function draws on `ax`, or on a new figure, and returns the matplotlib axes.
"""

import importlib
from typing import Any

# Imported on first use, since printing a verdict must not wait for matplotlib.
_HOMES = {
    "page": "pages",
    "plot_runs": "figures",
    "plot_margins": "figures",
    "plot_truth": "figures",
    "plot_training": "figures",
    "plot_trace": "figures",
    "plot_robustness": "figures",
    "plot_graph": "graph",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
