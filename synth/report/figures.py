"""Figures of results, enclosures and scored traces."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from reach.errors import InputError, suggestion
from reach.expression import Expr, expression, floats, name, names, walk
from reach.model.modes import MODE
from synth.answers.enclosure import Enclosure
from synth.answers.result import Result
from synth.problem.claims import unknown_name
from synth.report import scenes
from synth.report.axes import AMBER, BLUE, GREEN, GREY, INK, LITERAL, RED, SKY, STATUS_COLOURS, axes, clipped
from synth.report.limits import Limit, limits
from synth.report.text import requirement_rows

if TYPE_CHECKING:
    from synth.answers.scored_trace import ScoredTrace

MOST_POINTS = 4000
MOST_MARKS = 60


def plot_runs(
    answer: Result | Enclosure,
    quantity: Any,
    ax: Axes | None = None,
    *,
    scenario: str | None = None,
    seed: int = 0,
) -> Axes:
    """Draw an expression against time: its proved tube, sampled runs, its limits, and any counterexample.

    Args:
        answer: A result or an enclosure.
        quantity: An expression.
        ax: The axes to draw on. By default a new figure is made.
        scenario: The name of a scenario, in place of the problem itself.
        seed: Chooses the sampled runs.

    Returns:
        The matplotlib axes.

    Examples:
        >>> result = synth.verify(synth.example("infusion"), {"infusion": 5})
        >>> synth.report.plot_runs(result, "level").figure.savefig("level.svg")
    """
    quantity = expression(quantity)
    if isinstance(answer, Result):
        (quantity,) = answer.problem.scenario(scenario).localised([quantity])
    scene = scenes.scene(answer, scenario, [quantity], seed)
    known = {"t", *scene.ensemble.system.declared, *scene.ensemble.fixed, *scene.ensemble.uncertain}
    if strangers := [key for key in names(quantity) if key not in known]:
        raise unknown_name(strangers[0], known)
    return draw_scene(scene, quantity, ax)


def draw_scene(scene: scenes.Scene, quantity: Expr, ax: Axes | None) -> Axes:
    ax = axes(ax, "time", str(quantity))
    own = scene.limits.get(quantity, [])
    seen = [np.array([limit.level for limit in own])]
    for run in scene.runs:
        ax.plot(
            run.times, run.values[quantity], color=BLUE, lw=0.7 if len(scene.runs) > 1 else 1.4, alpha=0.75
        )
        seen.append(run.values[quantity])
    if witness := scene.counterexample:
        ax.plot(witness.times, witness.values[quantity], color=RED, lw=2, zorder=4)
        seen.append(witness.values[quantity])
    if (marked := witness or next(iter(scene.runs), None)) and 0 < len(marked.jumps) <= MOST_MARKS:
        after = np.minimum(np.searchsorted(marked.times, marked.jumps, "right"), len(marked.times) - 1)
        style: dict[str, Any] = {"ms": 4, "mfc": "white", "mec": RED if witness else INK, "zorder": 4.5}
        ax.plot(marked.jumps, marked.values[quantity][after], "o", **style)
    if quantity.op == "name" and (cells := scene.observed.get(quantity.value)) is not None:
        spread = scene.observed.get(f"sigma_{quantity.value}")
        ax.errorbar(scene.observed["time"], cells, spread, fmt="o", color=INK, ms=3.5, lw=1, zorder=5)
        seen.append(cells)
    lo, hi = _extent(seen)
    if tube := scene.tube(quantity):
        edges, bounds = tube
        # A tube that explodes must not flatten the runs, so the view widens only so far for it.
        room = hi - lo or abs(hi) or 1.0
        bounds = np.clip(np.where(np.isnan(bounds), [-np.inf, np.inf], bounds), lo - 2 * room, hi + 2 * room)
        ax.fill_between(
            np.repeat(edges, 2)[1:-1], *np.repeat(bounds, 2, axis=0).T, color=SKY, lw=0, zorder=0.9
        )
        lo, hi = max(min(lo, bounds.min()), lo - room), min(max(hi, bounds.max()), hi + room)
    _frame(ax, (0, float(scene.end)), (lo, hi), own)
    return ax


def plot_modes(
    answer: Result | Enclosure, ax: Axes | None = None, *, scenario: str | None = None, seed: int = 0
) -> Axes:
    """Draw when sampled runs and any counterexample are in each mode, and when any run may be.

    Args:
        answer: A result or an enclosure, of a problem with modes.
        ax: The axes to draw on. By default a new figure is made.
        scenario: The name of a scenario, in place of the problem itself.
        seed: Chooses the sampled runs.

    Returns:
        The matplotlib axes.

    Examples:
        >>> problem = synth.Problem(
        ...     horizon=2,
        ...     initial={"level": 0},
        ...     start_mode="filling",
        ...     modes={"filling": {"dynamics": {"level": 1}}, "full": {}},
        ...     events=[{"when": "level >= 1", "to": "full"}],
        ... )
        >>> ax = synth.report.plot_modes(synth.reach(problem))
    """
    scene = scenes.scene(answer, scenario, [], seed)
    if MODE not in scene.modes:
        raise InputError("The problem has no modes.")
    return draw_modes(scene, MODE, ax)


def draw_modes(scene: scenes.Scene, state: str, ax: Axes | None) -> Axes:
    ax, modes = axes(ax, "time", state.replace(MODE, "mode")), scene.modes[state].names
    slices = list(scene.possible_modes(state))
    for i, mode in enumerate(modes):
        spans = [(start, end - start) for start, end, possible in slices if mode in possible]
        ax.broken_barh(spans, (i - 0.42, 0.84), color=SKY, lw=0, zorder=0.9, antialiased=False)
    lanes = [(run, RED, 2.0) for run in [scene.counterexample] if run] + [
        (run, BLUE, 1.0) for run in scene.runs
    ]
    for lane, (run, colour, width) in enumerate(lanes):
        numbers = run.values[name(state)]
        firsts = np.flatnonzero(np.diff(numbers, prepend=np.nan) != 0)
        ends = run.times[np.append(firsts[1:], -1)]
        ax.hlines(
            numbers[firsts] + 0.8 * ((lane + 0.5) / len(lanes) - 0.5),
            run.times[firsts],
            ends,
            colour,
            lw=width,
        )
    ax.set_yticks(range(len(modes)), [clipped(mode, 20) for mode in modes], **LITERAL)
    ax.set(xlim=(0, float(scene.end)), ylim=(len(modes) - 0.5, -0.5))
    return ax


def draw_disturbance(scene: scenes.Scene, key: str, ax: Axes | None) -> Axes:
    """The signal that a counterexample gives a disturbance, within its range."""
    assert scene.witness is not None
    ax, steps, end = axes(ax, "time", key), scene.witness.disturbances[key], float(scene.end)
    edges = np.minimum(np.array([*steps.times, end], dtype=float), end)
    span = np.array(scene.ensemble.system.disturbances[key], dtype=float)
    ax.axhspan(*span, color=SKY, lw=0, zorder=0.9)
    ax.stairs(floats.values(steps.values, {}), edges, baseline=None, color=RED, lw=2)
    _frame(ax, (edges[0], end), (span[0], span[1]), [])
    return ax


def plot_margins(result: Result, ax: Axes | None = None) -> Axes:
    """Draw the proved bounds on each requirement's margin.

    Args:
        result: One with requirements.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The matplotlib axes.

    Examples:
        >>> ax = synth.report.plot_margins(synth.verify(synth.example("infusion"), {"infusion": 5}))
    """
    ax = axes(ax, "margin")
    rows = requirement_rows(result)
    lo, hi = _extent([np.array([0.0]), np.array(list(result.requirements.values()), dtype=float).ravel()])
    pad = 0.1 * (hi - lo or 1)
    for i, (label, state, _, _) in enumerate(rows):
        ends = np.clip(result.requirements[label], lo - pad, hi + pad)
        ax.plot([0, np.clip(0, *ends)], [i, i], color=STATUS_COLOURS[state], lw=1, alpha=0.5)
        ax.plot(
            ends, [i, i], color=STATUS_COLOURS[state], lw=6, solid_capstyle="butt", marker="|", ms=12, mew=1.5
        )
    ax.axvline(0, color=INK, lw=0.8)
    ax.set_yticks(range(len(rows)), [clipped(row[0], 28) for row in rows], **LITERAL)
    ax.set(xlim=(lo - pad, hi + pad), ylim=(len(rows) - 0.4, -0.6))
    return ax


def plot_truth(result: Result, requirement: str, ax: Axes | None = None) -> Axes:
    """Draw when each subformula is true on all runs (green), false on all (red), or neither (grey).

    Args:
        result: One that is proved or refuted.
        requirement: A key of `result.requirements`.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The matplotlib axes.

    Examples:
        >>> result = synth.verify(synth.example("infusion"), {"infusion": 5})
        >>> ax = synth.report.plot_truth(result, "effective")
    """
    explanations = result.outcome.explanations
    if requirement not in explanations:
        raise InputError(
            f"The result does not explain '{requirement}'.{suggestion(requirement, explanations)}"
        )
    truth = explanations[requirement].truth
    ax = axes(ax, "time", requirement)
    colours = {True: GREEN, False: RED, None: "#d9d9d9"}
    # Spans for all time are drawn a little past everything else.
    edge = 1.2 * _extent([np.array([span[:2] for spans in truth.values() for span in spans]).ravel()])[1] or 1
    for i, (part, spans) in enumerate(truth.items()):
        shown = [(start, min(end, edge) - start, colours[value]) for start, end, value in spans]
        # Decided spans go on top, with an outline, so that one of a single instant still shows.
        shown.sort(key=lambda span: (span[2] != colours[None], -span[1]))
        ax.broken_barh([s[:2] for s in shown], (i - 0.05, 0.35), color=[s[2] for s in shown], lw=2)
        place: dict[str, Any] = {"transform": ax.get_yaxis_transform(), "va": "bottom", "fontsize": 8.5}
        ax.text(0.01, i - 0.1, clipped(part, 72), **place, **LITERAL)
    ax.set(yticks=[], ylim=(len(truth) - 0.5, -0.7))
    ax.margins(x=0.01)
    ax.spines["left"].set_visible(False)
    return ax


def plot_training(result: Result, ax: Axes | None = None, *, curve: str = "margin") -> Axes:
    """Draw a curve for each candidate during training. The chosen one is bold.

    Args:
        result: One of `solve`.
        ax: The axes to draw on. By default a new figure is made.
        curve: "margin", "loss" or "residual".

    Returns:
        The matplotlib axes.

    Examples:
        >>> ax = synth.report.plot_training(synth.solve(synth.example("infusion")), curve="loss")
    """
    curves = {key: rows for key, rows in (result.history or {}).items() if np.ndim(rows) == 2}
    if curve not in curves:
        hint = suggestion(curve, curves) if curves else " Only a search for parameters records them."
        raise InputError(f"The result has no training curve '{curve}'.{hint}")
    ax, rows = axes(ax, "step", f"sampled {curve}"), np.asarray(curves[curve], dtype=float)
    rows = np.where(np.abs(rows) < 1e300, rows, np.nan)
    ax.plot(rows, color=GREY, lw=0.5, alpha=float(np.clip(20 / rows.shape[1], 0.2, 0.7)))
    if (chosen := result.history.get("chosen")) is not None:
        ax.plot(rows[:, chosen], color=BLUE, lw=2)
    ax.axhline(0, color=INK, lw=0.8)
    # Hopeless candidates lie decades away, and would flatten the others.
    finite = np.append(rows[np.isfinite(rows)], 0)
    best = finite.max() if curve == "margin" else finite.min()
    room = max(np.quantile(np.abs(finite - best), 0.8), 1.5 * abs(best))
    _frame(ax, (0, len(rows) - 1), (max(finite.min(), best - room), min(finite.max(), best + room)), [])
    return ax


def trace_limits(scored: ScoredTrace) -> dict[Expr, list[Limit]]:
    """What the formula watches. Where that needs rate() or at(), the signals inside stand in for it."""
    found: dict[Expr, list[Limit]] = {}
    for quantity, own in limits({"": scored.formula}, scored.times[-1] - scored.times[0]).items():
        if any(node.op in ("rate", "at") for node in walk([quantity])):
            found = {name(key): [] for key in names(quantity)} | found
        else:
            found[quantity] = own
    return found


def plot_trace(scored: ScoredTrace, quantity: Any, ax: Axes | None = None) -> Axes:
    """Draw an expression of a recorded trace, with the formula's limits on it.

    Args:
        scored: What `synth.monitor` returns.
        quantity: An expression of the signals that the formula reads.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The matplotlib axes.

    Examples:
        >>> with open("trace.csv", "w") as file:
        ...     print("time,x", "0,1", "1,2", "5,1.5", sep="\\n", file=file)
        >>> ax = synth.report.plot_trace(synth.monitor("always (x <= 3)", "trace.csv"), "x")
    """
    quantity, times = expression(quantity), scored.times
    ax = axes(ax, "time", str(quantity))
    (values,) = floats.values([quantity], {"t": times} | scored.signals)
    values = np.broadcast_to(values, times.shape)
    ax.plot(*_thinned(times, values), color=BLUE, lw=1.2, marker="." if len(times) < 80 else "")
    own = trace_limits(scored).get(quantity, [])
    own = [limit._replace(start=limit.start + times[0], end=limit.end + times[0]) for limit in own]
    if scored.report.time is not None:
        ax.axvline(scored.report.time, color=AMBER, lw=1.2, zorder=1, clip_on=False)
    _frame(ax, (times[0], times[-1]), _extent([values, np.array([limit.level for limit in own])]), own)
    return ax


def plot_robustness(scored: ScoredTrace, ax: Axes | None = None) -> Axes:
    """Draw the robustness of the formula from each instant of a trace on. The band is what is left open.

    Args:
        scored: What `synth.monitor` returns.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The matplotlib axes.

    Examples:
        >>> with open("trace.csv", "w") as file:
        ...     print("time,x", "0,1", "1,2", "5,1.5", sep="\\n", file=file)
        >>> ax = synth.report.plot_robustness(synth.monitor("eventually[0,1] (x >= 1.8)", "trace.csv"))
    """
    ax = axes(ax, "time", "robustness")
    times, lower, upper = scored.over_time.values()
    lo, hi = _extent([lower, upper, np.zeros(1)])
    room = hi - lo or 1.0
    sides = [_thinned(times, np.clip(side, lo - room, hi + room)) for side in (lower, upper)]
    outline = [np.concatenate([below, above[::-1]]) for below, above in zip(*sides, strict=True)]
    ax.fill(*outline, color=SKY, lw=0)
    for side in lower, upper:
        ax.plot(*_thinned(times, np.where(np.isfinite(side), side, np.nan)), color=BLUE, lw=1.2)
    ax.axhline(0, color=INK, lw=0.8)
    _frame(ax, (times[0], times[-1]), (lo, hi), [])
    return ax


def _thinned(times: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Few enough points to draw, among them the lowest and highest of each stretch, so that spikes show."""
    if len(times) <= MOST_POINTS:
        return times, values
    stretches = np.array_split(np.arange(len(times)), MOST_POINTS // 2)
    kept = [rows[pick(values[rows])] for rows in stretches for pick in (np.argmin, np.argmax)]
    rows = np.unique([0, *kept, len(times) - 1])
    return times[rows], values[rows]


def _extent(arrays: Sequence[np.ndarray]) -> tuple[float, float]:
    values = np.concatenate(arrays)
    values = values[np.abs(values) < 1e299]  # mode() has the margin 1e300, less rounding
    return (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)


def _frame(ax: Axes, across: tuple[float, float], up: tuple[float, float], own: list[Limit]) -> None:
    """Set the view and draw the limits: solid with the forbidden side shaded if firm, or else dashed."""
    pad = 0.1 * (up[1] - up[0] if up[1] - up[0] > 1e-12 * abs(up[1]) else abs(up[1]) or 1)
    bottom, top = up[0] - pad, up[1] + pad
    ax.set(xlim=across if across[0] < across[1] else None, ylim=(bottom, top))
    labelled: list[Limit] = []
    for limit in own:
        start, end = max(limit.start, across[0]), min(limit.end, across[1])
        style: dict[str, Any] = {
            "ls": "-" if limit.firm else (0, (4, 3)),
            "marker": "o" if start == end else "",
        }
        ax.plot([start, end], [limit.level] * 2, color=INK, lw=1.1, zorder=3, **style)
        if limit.firm:
            ax.fill_between(
                [start, end], limit.level, top if limit.upper else bottom, color=GREY, alpha=0.2, lw=0
            )
        crowded = any(
            abs(limit.level - other.level) < pad for other in labelled if other.upper == limit.upper
        )
        if limit.label and not crowded and limit.label not in [other.label for other in labelled]:
            # Labels stand on the forbidden side, so those of a ceiling just under a floor would meet.
            facing = any(
                0 < (other.level - limit.level) * (1 if limit.upper else -1) < 2 * pad for other in labelled
            )
            labelled.append(limit)
            late = (end > (across[0] + across[1]) / 2) != facing
            ax.annotate(
                clipped(limit.label, 30),
                (end if late else start, limit.level),
                xytext=(0, 2 if limit.upper else -3),
                textcoords="offset points",
                ha="right" if late else "left",
                va="bottom" if limit.upper else "top",
                fontsize=8.5,
                color=INK,
                **LITERAL,
            )
