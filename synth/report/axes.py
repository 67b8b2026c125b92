"""The look that all figures share."""

from typing import Any

from matplotlib.axes import Axes

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, SKY, GREEN, RED, AMBER = "#0072b2", "#b9dcf2", "#009e73", "#d55e00", "#e69f00"
INK, GREY = "#222222", "#8a8a8a"
STATUS_COLOURS = {"holds": GREEN, "fails": RED, "open": AMBER}
# Users' text is drawn as it is: matplotlib would typeset what stands between dollar signs.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def axes(ax: Axes | None, x: str = "", title: str = "") -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(6, 3.4), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_xlabel(x)
    ax.set_title(clipped(title, 52), loc="left", fontsize=11, **LITERAL)
    return ax


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
