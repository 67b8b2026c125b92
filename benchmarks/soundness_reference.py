"""What is true of a case, from closed forms and SciPy. Nothing here uses the packages under test.

Signals are arrays (time, run) on an even grid that holds every jump and every end of a window. Robustness on
that grid is then exact for signals that are constant between samples, so it is wrong by no more than a
compared quantity moves in one step.
"""

import itertools
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import solve_ivp
from scipy.ndimage import minimum_filter1d
from soundness_cases import END, HORIZON, Case, Node

FINE, COARSE, STEPS = 1500, 20, 4  # in a tenth: samples of a reference run, and samples and steps of a search
_SWITCHES = 3  # of the disturbances that the search tries
_FUNCTIONS = {key: getattr(np, key) for key in ("sin", "cos", "tan", "tanh", "exp", "log", "sqrt", "abs")}
_FUNCTIONS |= {"atan": np.arctan, "min": np.minimum, "max": np.maximum}
_FUNCTIONS["where"] = lambda condition, first, second: np.where(condition >= 0, first, second)


class Run(NamedTuple):
    """A value for each range, and the times from which the disturbance has each level."""

    values: dict[str, float]
    times: list[float]
    levels: list[float]


@cache
def _code(text: str) -> Any:
    return compile(text.replace("^", "**"), "<family>", "eval")


def _values(texts: Any, known: dict[str, Any]) -> np.ndarray:
    """The families' own expressions, as Python reads them."""
    return np.array(np.broadcast_arrays(*(eval(_code(text), _FUNCTIONS, known) for text in texts)), float)


def _rates(case: Case, known: dict[str, Any], t: Any, state: np.ndarray) -> np.ndarray:
    dynamics = case.family.dynamics
    return _values(dynamics.values(), known | dict(zip(dynamics, state, strict=True), t=t))


def _at_tenth(case: Case, known: dict[str, Any], tenth: int, state: np.ndarray) -> np.ndarray:
    """Switch the input, and make the jump if one is due."""
    states = case.family.dynamics
    known["u"] = sum(instant <= tenth for instant in case.instants) % 2
    if tenth not in case.instants:
        return state
    jumps = [case.family.jump.get(key, key) for key in states]
    return _values(jumps, known | dict(zip(states, state, strict=True)))


def accurate(case: Case, run: Run) -> np.ndarray:
    """The states (state, time, 1) of one run on the fine grid."""
    known, times = case.values | run.values, np.arange(END * FINE + 1) / (10 * FINE)
    if case.family.solution:
        return _values(case.family.solution.values(), known | {"t": times})[..., None]
    state = np.array([known[key] for key in case.family.dynamics])
    found = np.empty((len(state), len(times)))
    tenths = {tenth / 10: tenth for tenth in (0, *case.instants, END)}
    stops = sorted({*tenths, *(time for time in run.times if 0 < time < END / 10)})
    for start, stop in itertools.pairwise([*stops, END / 10 + 1e-9]):
        if start in tenths:
            state = _at_tenth(case, known, tenths[start], state)
        known["w"] = run.levels[np.searchsorted(run.times, start, side="right") - 1]
        options = {"method": "DOP853", "rtol": 1e-11, "atol": 1e-12, "dense_output": True}
        solved = solve_ivp(lambda t, x: _rates(case, known, t, x), (start, stop), state, **options)
        if (inside := (start <= times) & (times < stop)).any():
            found[:, inside] = solved.sol(times[inside])
        state = solved.y[:, -1]
    return found[..., None]


def rough(case: Case, runs: list[Run]) -> np.ndarray:
    """The states (state, time, run) on the coarse grid, by Runge-Kutta steps: good enough to rank runs."""
    known = case.values | {key: np.array([run.values[key] for run in runs]) for key in case.ranges}
    state = np.array([np.broadcast_to(known[key], len(runs)) for key in case.family.dynamics])
    h, shares = 0.1 / STEPS, np.arange(0, 1, STEPS / COARSE)[:, None]
    middles = h * (np.arange(END * STEPS + 1) + 0.5)
    pushes = np.array([np.take(run.levels, np.searchsorted(run.times, middles) - 1) for run in runs]).T
    parts = []
    for step, push in enumerate(pushes):
        known["w"] = push
        if step % STEPS == 0:
            state = _at_tenth(case, known, step // STEPS, state)
        slopes = [_rates(case, known, step * h, state)]
        for share in 0.5, 0.5, 1:
            slopes.append(_rates(case, known, (step + share) * h, state + share * h * slopes[-1]))
        move = h / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])
        parts.append(state[:, None] + shares * move[:, None])
        state = state + move
    return np.concatenate(parts, axis=1)[:, : END * COARSE + 1]


def reader(case: Case, runs: list[Run], states: np.ndarray) -> Callable[[str], np.ndarray]:
    """A function from a quantity to its signal."""
    ticks = np.arange(states.shape[1])[:, None]
    tenth = (len(ticks) - 1) // END
    if case.hold:
        states = states[:, np.minimum(ticks[:, 0], HORIZON * tenth)]
    known = case.values | {key: np.array([run.values[key] for run in runs]) for key in case.ranges}
    known |= dict(zip(case.family.dynamics, states, strict=True), t=ticks / (10 * tenth))
    known["u"] = sum(instant * tenth <= ticks for instant in case.instants) % 2
    known["at"] = lambda signal, time: signal[round(10 * time) * tenth]

    @cache
    def signal(quantity: str) -> np.ndarray:
        text = case.family.dynamics[quantity[5:-1]] if quantity.startswith("rate(") else quantity
        return np.broadcast_to(_values([text], known)[0], states.shape[1:])

    return signal


def _later(signal: np.ndarray, steps: int) -> np.ndarray:
    return np.concatenate([signal[steps:], np.repeat(signal[-1:], min(steps, len(signal)), axis=0)])


def _least(signal: np.ndarray, count: int) -> np.ndarray:
    """Over each sample and those after it, `count` in all."""
    return minimum_filter1d(signal, count, axis=0, mode="nearest", origin=-(count // 2))


def _until(hold: np.ndarray, goal: np.ndarray, count: int) -> np.ndarray:
    """The best of `count` samples at which to meet the goal. Each pass looks up to twice as far."""
    best, seen = np.minimum(hold, goal), 1
    while seen < count:
        shift = min(seen, count - seen)
        best, seen = np.maximum(best, np.minimum(_least(hold, shift), _later(best, shift))), seen + shift
    return best


def robustness(node: Node, signal: Callable[[str], np.ndarray]) -> np.ndarray:
    if not node.operands:
        return (node.level - signal(node.quantity)) * (1 if "<" in node.op else -1)
    parts = [robustness(operand, signal) for operand in node.operands]
    first, last = parts[0], parts[-1]
    plain = {
        "and": np.minimum,
        "or": np.maximum,
        "->": lambda p, q: np.maximum(-p, q),
        "not": lambda p, _: -p,
    }
    if node.op in plain:
        return plain[node.op](first, last)
    tenth = (len(first) - 1) // END
    if node.window is None:
        # Such an operator is never read beyond the horizon, so signals may hold their value from there.
        first, last = (x[np.minimum(np.arange(len(x)), HORIZON * tenth)] for x in (first, last))
    start, end = (tenth * time for time in node.window or (0, HORIZON))
    if node.op == "until":
        return np.minimum(_least(first, start + 1), _later(_until(first, last, end - start + 1), start))
    sign = 1 if node.op == "always" else -1
    return sign * _later(_least(sign * first, end - start + 1), start)


def margin(case: Case, run: Run) -> tuple[float, float]:
    """The robustness of one run, and how far that may be off."""
    signal = reader(case, [run], accurate(case, run))
    moves = np.max([abs(np.diff(signal(leaf.quantity)[:, 0])) for leaf in case.formula.comparisons()], axis=0)
    moves[[instant * FINE - 1 for instant in case.instants if instant]] = 0
    return float(robustness(case.formula, signal)[0, 0]), float(1.1 * moves.max() + 1e-7)


def run_at(case: Case, point: np.ndarray) -> Run:
    """The run for a point of the unit cube. Its disturbance swings between its ends."""
    spans = zip(case.ranges.items(), point, strict=False)
    values = {key: float(lo + share * (hi - lo)) for (key, (lo, hi)), share in spans}
    if not case.family.disturbed:
        return Run(values, [0.0], [0.0])
    times = np.sort(np.round(point[-_SWITCHES:] * END * STEPS)) / (10 * STEPS)
    first = int(point[-_SWITCHES - 1] > 0.5)
    return Run(values, [0.0, *times], [case.push[(first + i) % 2] for i in range(_SWITCHES + 1)])


def worst_run(case: Case, rng: np.random.Generator) -> Run:
    """Sample the corners and the inside, and then ever closer to the worst run so far."""
    size = len(case.ranges) + case.family.disturbed * (_SWITCHES + 1)
    points = np.vstack([[*itertools.product((0.0, 1.0), repeat=size)], rng.random((48, size))])
    for radius in [0.2, 0.1, 0.03, 0.01][: 2 * size]:
        runs = [run_at(case, point) for point in points]
        worst = points[robustness(case.formula, reader(case, runs, rough(case, runs)))[0].argmin()]
        points = np.vstack([worst, np.clip(worst + radius * rng.normal(size=(47, size)), 0, 1)])
    return run_at(case, points[0] if size else np.zeros(0))
