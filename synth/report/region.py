"""Figures of an exploration."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch, Rectangle

from reach.errors import InputError, suggestion
from synth.answers.exploration import Exploration
from synth.problem.drawn import shown
from synth.report.axes import AMBER, BLUE, GREEN, INK, LITERAL, RED, axes, clipped

_COLOURS = {"proved": GREEN, "refuted": RED, "unknown": AMBER}
_MOST_BARS = 12


def plot_region(
    found: Exploration, x: str | None = None, y: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw an exploration's boxes over two drawn values. The frame is the best box.

    With more values, this is the slice through the middle of the best box, or else through their medians.

    Args:
        found: What `explore` returns.
        x: The name of a drawn value. By default the most influential.
        y: Another. By default the next.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The matplotlib axes.

    Examples:
        >>> ax = synth.report.plot_region(synth.explore(synth.example("infusion"), width=0.05))
    """
    drawn = {shown(key): each for key, each in found.survey.region.drawn.items()}
    for key in filter(None, (x, y)):
        if key not in drawn:
            raise InputError(f"'{key}' is not drawn.{suggestion(key, drawn)}")
    keys = list(dict.fromkeys(key for key in (x, y, *found.influence, *drawn) if key in drawn))
    best, plane = found.best_box, keys[:2]
    through = {key: best[key].middle if best else drawn[key].quantile(0.5) for key in keys[2:]}
    where = ", ".join(f"{key} = {float(value):.3g}" for key, value in through.items())
    ax = axes(ax, title=f"At {where}" if where else "")

    def ends(box: dict) -> list[tuple[float, float]]:
        return [*((float(box[key].lo), float(box[key].hi)) for key in plane), (0.0, 1.0)][:2]

    cut = [
        each
        for each in found.boxes
        if all(each["box"][k].lo <= v < each["box"][k].hi for k, v in through.items())
    ]
    corners = [[(a, c), (b, c), (b, d), (a, d)] for (a, b), (c, d) in (ends(each["box"]) for each in cut)]
    colours = [_COLOURS[each["verdict"]] for each in cut]
    ax.add_collection(
        PolyCollection(
            corners, facecolors=colours, edgecolors="white", linewidths=0.15, rasterized=len(cut) > 3000
        )
    )
    if best:
        (a, b), (c, d) = ends(best)
        ax.add_patch(Rectangle((a, c), b - a, d - c, fill=False, ec=INK, lw=1.6))
    ax.margins(0)
    ax.autoscale_view()
    ax.set_xlabel(clipped(plane[0], 40), **LITERAL)
    if len(plane) > 1:
        ax.set_ylabel(clipped(plane[1], 30), **LITERAL)
    else:
        ax.set_yticks([])
    patches = [Patch(color=colour, label=word) for word, colour in _COLOURS.items()]
    ax.legend(handles=patches, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
    return ax


def plot_influence(found: Exploration, ax: Axes | None = None) -> Axes:
    """Draw how much each value moves the margin, by sampling.

    Args:
        found: What `explore` returns.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The matplotlib axes.

    Examples:
        >>> ax = synth.report.plot_influence(synth.explore(synth.example("infusion"), width=0.05))
    """
    ax = axes(ax, "mean change of the margin, sampled")
    bars = list(found.influence.items())[:_MOST_BARS]
    ax.barh(-np.arange(len(bars)), [size for _, size in bars], color=BLUE)
    ax.set_yticks(-np.arange(len(bars)), [clipped(key, 24) for key, _ in bars], **LITERAL)
    return ax
