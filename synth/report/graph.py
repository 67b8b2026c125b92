"""A drawing of a regulatory network."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, Polygon

from reach.errors import InputError
from synth.answers.result import Result
from synth.report.axes import BLUE, GREY, INK, LITERAL, RED, axes, clipped

_RADIUS = 0.24
_COLOURS = {"->": BLUE, "-|": RED}


def plot_graph(network: Result | Iterable[str], ax: Axes | None = None) -> Axes:
    """Draw species on a circle. An arrow activates and a bar inhibits; other kinds of edge end in a dot.

    Args:
        network: The result of `discover`, or edges as text.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The matplotlib axes.

    Examples:
        >>> ax = synth.report.plot_graph(["a -> b", "b -| a"])
    """
    species: list[str] = []
    if isinstance(network, Result):
        species, network = list(network.problem.document.get("initial", ())), network.extras.get("edges", ())
    edges = [edge.split() for edge in network]
    if any(len(edge) != 3 for edge in edges):
        raise InputError('Write each edge as "a -> b" or "a -| b".')
    species = list(
        dict.fromkeys([*species, *(key for source, _, target in edges for key in (source, target))])
    )
    # Points are complex numbers, so that multiplying by 1j turns a direction by a right angle.
    place = {key: 1j * np.exp(-2j * np.pi * i / len(species)) for i, key in enumerate(species)}
    radius = min(_RADIUS, 1.9 / max(len(species), 1))
    ax = axes(ax)
    linked = {key for edge in edges for key in edge}
    for key, centre in place.items():
        colour = INK if key in linked else GREY
        ax.add_patch(Circle((centre.real, centre.imag), radius, fc="white", ec=colour, lw=1.2, zorder=3))
        size = min(11.0, 290 * radius / min(len(key), 14))
        style: dict[str, Any] = {
            "ha": "center",
            "va": "center",
            "fontsize": size,
            "color": colour,
            "zorder": 4,
        }
        ax.text(centre.real, centre.imag, clipped(key, 14), **style, **LITERAL)
    for i, (source, kind, target) in enumerate(edges):
        parallel = sum((a, b) == (source, target) for a, _, b in edges[:i])
        returned = any((a, b) == (target, source) for a, _, b in edges)
        _edge(ax, _curve(place[source], place[target], radius, returned + parallel), kind, radius)
    ax.set(xlim=(-1.6, 1.6), ylim=(-1.6, 1.6), aspect="equal")
    ax.set_axis_off()
    return ax


def _curve(source: complex, target: complex, radius: float, bend: int) -> np.ndarray:
    """Points from the rim of one node to just short of the other's."""
    share = np.linspace(0, 1, 400)
    if source == target:
        loop = (0.75 + 0.1 * bend) * radius
        points = source * (1 + 0.8 * radius + loop - loop * np.exp(2j * np.pi * share))
    else:
        along = target - source
        # On a crowded circle a straight chord would graze the species that it skips, so it bows inward.
        bow = 0.5j * bend * along - (radius < _RADIUS) * 0.4 * abs(along) * (source + target)
        points = source + along * share + bow * share * (1 - share)
    return points[(abs(points - source) >= radius) & ((abs(points - target) >= 1.2 * radius) | (share < 0.5))]


def _edge(ax: Axes, points: np.ndarray, kind: str, radius: float) -> None:
    colour, tip = _COLOURS.get(kind, INK), points[-1]
    size = 0.5 * radius
    shaft = points[(abs(points - tip) > 0.8 * size) | (np.arange(len(points)) < len(points) // 2)]
    heading = (tip - shaft[-1]) / abs(tip - shaft[-1])
    line = shaft if kind == "->" else points
    ax.plot(line.real, line.imag, color=colour, lw=1.6)
    if kind == "->":
        head = tip + size * heading * np.array([0, -1 + 0.4j, -1 - 0.4j])
        ax.add_patch(Polygon(np.c_[head.real, head.imag], color=colour, lw=0))
    elif kind == "-|":
        bar = tip + size * heading * np.array([0.65j, -0.65j])
        ax.plot(bar.real, bar.imag, color=colour, lw=2.4)
    else:
        middle = points[len(points) // 2]
        ax.plot(tip.real, tip.imag, "o", color=colour, ms=6)
        backing = {"fc": "white", "lw": 0, "pad": 1}
        ax.text(middle.real, middle.imag, kind, ha="center", va="center", fontsize=8, bbox=backing, **LITERAL)
