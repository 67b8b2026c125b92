"""The reference's runs: closed forms, or classical Runge-Kutta steps that stop at every guard and switch.

Nothing here uses the packages under test. Python reads the families' expressions, and Numba compiles them.
"""

from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from soundness_cases import Case
from soundness_families import Family

_FUNCTIONS = {key: getattr(np, key) for key in ("sin", "cos", "tan", "tanh", "exp", "log", "sqrt", "sign")}
_FUNCTIONS["atan"] = np.arctan
_ON_ARRAYS = _FUNCTIONS | {"min": np.minimum, "max": np.maximum}
_ON_ARRAYS["where"] = lambda condition, first, second: np.where(condition >= 0, first, second)
_ON_FLOATS = _FUNCTIONS | {"where": numba.njit(lambda test, first, second: first if test >= 0 else second)}
_CONSTANTS = "a", "b", "c", "k", "peak", "u", "w"
_RATES, _FIRST_GUARD, _TIMED_JUMP = -1, -2, -3  # what a model is asked for, or else the number of a reset
_INSET = 1e-12  # by which a step keeps clear of a switch in time at its ends


class Run(NamedTuple):
    """A value for each range, and the times from which the disturbance has each level."""

    values: dict[str, float]
    times: list[float]
    levels: list[float]


@cache
def _code(text: str) -> Any:
    return compile(text.replace("^", "**"), "<family>", "eval")


def evaluated(text: str, known: dict[str, Any]) -> Any:
    return eval(_code(text), _ON_ARRAYS, known)


@cache
def _model(family: Family) -> Any:
    """One function of (question, t, state, constants, answer). The mode is the state's last entry."""
    states, modes = [*family.dynamics, "mode"], list(family.modes)

    def answer(test: str, values: list[str]) -> str:
        return f"if {test}: {'; '.join(f'out[{i}] = {value}' for i, value in enumerate(values))}; return 0"

    def jumped(reset: dict[str, str], target: str | None = None) -> list[str]:
        return [reset.get(key, key) for key in family.dynamics] + [
            str(modes.index(target) if target else "mode")
        ]

    lines = [f"{key} = state[{i}]" for i, key in enumerate(states)]
    lines += [f"{key} = constants[{i}]" for i, key in enumerate(_CONSTANTS)]
    for i, rates in enumerate(family.modes.values() or [{}]):
        lines.append(answer(f"asked == {_RATES} and mode == {i}", [*(family.dynamics | rates).values(), "0"]))
    for i, guard in enumerate(family.guards):
        inside = f" and mode == {modes.index(guard.source)}" if guard.source else ""
        lines.append(f"if asked == {_FIRST_GUARD} and {guard.when}{inside}: return {i}")
        lines.append(answer(f"asked == {i}", jumped(guard.reset, guard.target)))
    lines += [answer(f"asked == {_TIMED_JUMP}", jumped(family.jump)), "return -1"]
    source = "\n    ".join(["def model(asked, t, state, constants, out):", *lines]).replace("^", "**")
    exec(source, scope := dict(_ON_FLOATS))
    floats = numba.types.CPointer(numba.float64)
    signature = numba.int64(numba.int64, numba.float64, floats, floats, floats)
    return numba.cfunc(signature, error_model="numpy")(scope["model"]).ctypes


@numba.njit
def _step(model: Any, t: float, h: float, state: Any, constants: Any, slopes: Any, after: Any) -> None:
    """Fills in the four slopes, and the state after the step."""
    model(_RATES, t + _INSET, state.ctypes, constants.ctypes, slopes[0].ctypes)
    for stage in range(1, 4):
        reach = h if stage == 3 else h / 2
        for i in range(len(state)):
            after[i] = state[i] + reach * slopes[stage - 1, i]
        model(_RATES, t + reach - _INSET, after.ctypes, constants.ctypes, slopes[stage].ctypes)
    for i in range(len(state)):
        after[i] = state[i] + h / 6 * (slopes[0, i] + 2 * slopes[1, i] + 2 * slopes[2, i] + slopes[3, i])


@numba.njit
def _first_guard(model: Any, t: float, state: Any, constants: Any) -> int:
    return model(_FIRST_GUARD, t, state.ctypes, constants.ctypes, state.ctypes)


@numba.njit
def _integrate(
    model: Any, state: Any, constants: Any, jumps: Any, pushes: Any, steps: int, found: Any, fired: Any
) -> None:
    """One run, in `steps` a tenth. `jumps` says which tenths have one, and `pushes` has rows (time, level).

    `found` gets the samples, and `fired` marks each one after which a guard fires before the next.
    """
    slopes, after = np.empty((4, len(state))), np.empty_like(state)
    each = (found.shape[1] - 1) // ((len(jumps) - 1) * steps)
    rate, sample, push = 10.0 * steps * each, 0, 0
    for step in range((len(jumps) - 1) * steps + 1):
        t, stop = step / (10 * steps), (step + 1) / (10 * steps)
        if step % steps == 0 and jumps[step // steps]:
            model(_TIMED_JUMP, t, state.ctypes, constants.ctypes, state.ctypes)
            constants[-2] = 1 - constants[-2]
        while t < stop:
            while _first_guard(model, t, state, constants) >= 0:
                model(
                    _first_guard(model, t, state, constants), t, state.ctypes, constants.ctypes, state.ctypes
                )
                fired[max(sample - 1, 0)] |= sample > 0
            while push < len(pushes) and pushes[push, 0] <= t:
                constants[-1], push = pushes[push, 1], push + 1
            early, end = t, min(stop, pushes[push, 0]) if push < len(pushes) else stop
            _step(model, t, end - t, state, constants, slopes, after)
            if _first_guard(model, end, after, constants) >= 0:
                while end - early > 1e-13:
                    middle = (early + end) / 2
                    _step(model, t, middle - t, state, constants, slopes, after)
                    met = _first_guard(model, middle, after, constants) >= 0
                    early, end = (early, middle) if met else (middle, end)
                _step(model, t, end - t, state, constants, slopes, after)
            while sample < min((step + 1) * each, found.shape[1]) and sample / rate < end:
                # The method's own cubic between the ends of the step.
                s = (sample / rate - t) / (end - t)
                first, inner, last = 1 - s * (1.5 - s / 1.5), s * (1 - s / 1.5), s * (s / 1.5 - 0.5)
                for i in range(len(state)):
                    mean = first * slopes[0, i] + inner * (slopes[1, i] + slopes[2, i]) + last * slopes[3, i]
                    found[i, sample] = state[i] + s * (end - t) * mean
                sample += 1
            for i in range(len(state)):
                state[i] = after[i]
            t = end


def simulate(case: Case, runs: list[Run], samples: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The states and the mode, shaped (state, run, time), with so many samples and steps in a tenth.

    Also, by run and time, whether a guard fires before the next sample.
    """
    family, count = case.family, case.end * samples + 1
    found, fired = np.zeros((len(family.dynamics) + 1, len(runs), count)), np.zeros((len(runs), count), bool)
    if family.solution:
        known = case.values | {key: np.array([[run.values[key]] for run in runs]) for key in case.ranges}
        for i, text in enumerate(family.solution.values()):
            found[i] = evaluated(text, known | {"t": np.arange(count) / (10 * samples)})
        return found, fired
    jumps, one = np.isin(np.arange(case.end + 1), case.instants), np.empty((len(found), count))
    for i, run in enumerate(runs):
        known = case.values | run.values
        state = np.array([*(known[key] for key in family.dynamics), 0.0])
        constants = np.array([known.get(key, 0.0) for key in _CONSTANTS])
        pushes = np.array([*zip(run.times, run.levels, strict=True)], float)
        _integrate(_model(family), state, constants, jumps, pushes, steps, one, fired[i])
        found[:, i] = one
    return found, fired
