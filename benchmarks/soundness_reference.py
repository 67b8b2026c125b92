"""What is true of a case. Nothing here uses the packages under test.

Signals are arrays (run, time) on an even grid that holds every timed jump and every end of a window.
Robustness on that grid is then exact for signals that are constant between samples, so it is wrong by no
more than a compared quantity moves in one step. Where a guard fires between two samples, both may apply.
"""

import itertools
import math
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.ndimage import minimum_filter1d
from soundness_cases import END, HORIZON, PAST, SETTLED, Case, Node
from soundness_runs import Run, evaluated, simulate

FINE, FINE_STEPS = 1500, 100  # samples and steps in a tenth: of a reference run,
COARSE, STEPS = 12, 4  # and of the search for the worst one
CERTAIN = 1e300  # the robustness of a mode, and over an empty window
_CONNECTIVES = "not", "and", "or", "->"
_SWITCHES = 3  # of the disturbances that the search tries

Reader = Callable[[str], np.ndarray]


def reader(case: Case, runs: list[Run], states: np.ndarray) -> Reader:
    """A function from a quantity to its signal."""
    ticks = np.arange(states.shape[-1])
    tenth = (len(ticks) - 1) // case.end
    states = _held(states, HORIZON * tenth) if case.hold else states
    known = case.values | {key: np.array([[run.values[key]] for run in runs]) for key in case.ranges}
    known |= dict(zip([*case.family.dynamics, "mode"], states, strict=True), t=ticks / (10 * tenth))
    if case.family.switched:
        known["u"] = sum(instant * tenth <= ticks for instant in case.instants) % 2
    known["at"] = lambda signal, time: signal[:, [round(10 * time) * tenth]]

    @cache
    def signal(quantity: str) -> np.ndarray:
        if quantity in case.family.modes:
            return np.where(known["mode"] == list(case.family.modes).index(quantity), CERTAIN, -CERTAIN)
        text = case.family.dynamics[quantity[5:-1]] if quantity.startswith("rate(") else quantity
        return np.broadcast_to(evaluated(text, known), states.shape[1:])

    return signal


def _held(signal: np.ndarray, last: int) -> np.ndarray:
    held = signal.copy()
    held[..., last:] = signal[..., last, None]
    return held


def _later(signal: np.ndarray, steps: int) -> np.ndarray:
    later, kept = np.empty_like(signal), max(signal.shape[1] - steps, 0)
    later[:, :kept], later[:, kept:] = signal[:, steps:], signal[:, -1:]
    return later


def _least(signal: np.ndarray, count: int) -> np.ndarray:
    """Over each sample and those after it, `count` in all."""
    return minimum_filter1d(signal, count, mode="nearest", origin=-(count // 2)) if count > 1 else signal


def _until(hold: np.ndarray, goal: np.ndarray, count: int) -> np.ndarray:
    """The best of `count` samples at which to meet the goal. Each pass looks up to twice as far."""
    best, lasting, seen = np.minimum(hold, goal), hold, 1
    while seen < count:
        shift = min(seen, count - seen)
        lasting = lasting if shift == seen else _least(hold, shift)
        best = np.maximum(best, np.minimum(lasting, _later(best, shift)))
        lasting, seen = np.minimum(lasting, _later(lasting, shift)), seen + shift
    return best


def _ahead(op: str, parts: list[np.ndarray], start: int, end: int) -> np.ndarray:
    if len(parts) == 2:
        return np.minimum(_least(parts[0], start + 1), _later(_until(*parts, end - start + 1), start))
    sign = 1 if op in ("always", "historically") else -1
    return sign * _later(_least(sign * parts[0], end - start + 1), start)


def robustness(
    node: Node, signal: Reader, tenth: int, fired: np.ndarray | None = None, side: int = 1
) -> np.ndarray:
    """After a sample that is marked as `fired`, the lower (`side` 1) or higher of it and the next counts."""
    if fired is not None and all(not part.operands or part.op in _CONNECTIVES for part in node.nodes()):
        own = robustness(node, signal, tenth)
        return np.where(fired, side * _least(side * own, 2), own)
    if not node.operands:
        own = signal(node.quantity)
        return own if node.op == "mode" else (node.level - own) * (1 if "<" in node.op else -1)
    if fired is not None and node.op in ("until", "since"):  # both operands must hold on one side of a jump
        node = node._replace(operands=(node.operands[0], Node("and", node.operands)))
    signs = [-1 if node.op in ("not", "->") else 1, 1]
    parts = [s * robustness(p, signal, tenth, fired, s * side) for p, s in zip(node.operands, signs)]  # noqa: B905
    if node.op in _CONNECTIVES:
        return (np.minimum if node.op == "and" else np.maximum)(parts[0], parts[-1])
    count = parts[0].shape[1]
    if node.op in PAST:
        start, end = (tenth * int(time) for time in node.window) if node.window else (0, count)
        found = _ahead(node.op, [part[:, ::-1] for part in parts], start, end)[:, ::-1]
        return np.where(np.arange(count) < start, CERTAIN if node.op == "historically" else -CERTAIN, found)
    start, end = node.window or (0, math.inf)
    if end == math.inf:
        # Without a window, an operator is never read beyond the horizon. Nothing new comes once runs settle.
        end = SETTLED if node.window else HORIZON
        parts = [_held(part, end * tenth) for part in parts]
    return _ahead(node.op, parts, start * tenth, int(end) * tenth)


def margin(case: Case, run: Run) -> tuple[float, float]:
    """The robustness of one run, and how far that may be off. Steps twice as long show their own error."""
    states, fired = simulate(case, [run], FINE, FINE_STEPS)
    signal = reader(case, [run], states)
    check = reader(case, [run], simulate(case, [run], FINE_STEPS // 2, FINE_STEPS // 2)[0])
    jumps = [*np.flatnonzero(fired), *(i * FINE - 1 for i in case.instants if 0 < i <= case.end)]
    error = 0.0
    for quantity in {leaf.quantity for leaf in case.formula.comparisons()}:
        moves = abs(np.diff(signal(quantity)[0]))
        moves[[jump for jump in jumps if jump < len(moves)]] = 0
        drift = abs(signal(quantity)[:, :: 2 * FINE // FINE_STEPS] - check(quantity)).max()
        error = np.maximum(error, 1.1 * moves.max() + 2 * drift)
    lower = upper = robustness(case.formula, signal, FINE, fired if fired.any() else None)[0, 0]
    if fired.any():
        upper = robustness(case.formula, signal, FINE, fired, -1)[0, 0]
    return float(lower + upper) / 2, float((upper - lower) / 2 + error + 1e-7)


def run_at(case: Case, point: np.ndarray) -> Run:
    """The run for a point of the unit cube, moved in to meet the assumption. Its disturbance is bang-bang."""
    shares = point[: len(case.ranges)]
    if case.shape and (gauge := case.gauge(*(2 * shares - 1))) > 1:
        shares = 0.5 + (shares - 0.5) / gauge ** (0.5 if case.shape == "ellipse" else 1)
    spans = zip(case.ranges.items(), shares.tolist(), strict=True)
    values = {key: lo + share * (hi - lo) for (key, (lo, hi)), share in spans}
    if not case.family.disturbed:
        return Run(values, [0.0], [0.0])
    times, first = sorted((point[-_SWITCHES:] * END / 10).tolist()), int(point[-_SWITCHES - 1] > 0.5)
    return Run(values, [0.0, *times], [case.push[(first + i) % 2] for i in range(_SWITCHES + 1)])


def roughly(case: Case, runs: list[Run]) -> Reader:
    """Good enough to rank runs."""
    return reader(case, runs, simulate(case, runs, COARSE, STEPS)[0])


def worst_run(case: Case, rng: np.random.Generator) -> Run:
    """Sample the corners and the inside, and then ever closer to the worst run so far."""
    size = len(case.ranges) + case.family.disturbed * (_SWITCHES + 1)
    count = min(48, 16 * size)
    points = np.vstack([[*itertools.product((0.0, 1.0), repeat=size)], rng.random((count, size))])
    for radius in [0.2, 0.1, 0.03, 0.01][-2 * size :] if size else []:
        signal = roughly(case, [run_at(case, point) for point in points])
        worst = points[robustness(case.formula, signal, COARSE)[:, 0].argmin()]
        points = np.vstack([worst, np.clip(worst + radius * rng.normal(size=(count - 1, size)), 0, 1)])
    return run_at(case, points[0])
