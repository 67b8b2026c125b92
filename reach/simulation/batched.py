"""Many runs at once: `simulate_many` for accurate values, and `simulate_on_grid` for gradients."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from reach.errors import InputError, suggestion
from reach.expression import expression, name, names
from reach.model.ensemble import Ensemble
from reach.simulation.adaptive import Signals, Simulator

_WITH_JAX = {"simulate_on_grid": "differentiable.fixed", "Model": "differentiable.model", "Grid": "grid"}


def __getattr__(key: str) -> Any:
    if key not in _WITH_JAX:
        raise AttributeError(f"module '{__name__}' has no attribute '{key}'")
    return getattr(import_module(f"reach.simulation.{_WITH_JAX[key]}"), key)


def simulate_many(
    ensemble: Ensemble,
    times: Any,
    values: Mapping[str, Any],
    columns: Iterable[str] | None = None,
    tolerance: float = 1e-7,
) -> dict[str, np.ndarray]:
    """Each state, or each expression of `columns`, as an array of (run, time).

    `values` gives parameters, uncertain starts and constants, and disturbances, each as a number or one value
    per run. A disturbance may also be (run, time), each value holding until the next time. A range that is
    left out takes its middle. Steps adapt to each run's relative `tolerance`, and stiff runs get an implicit
    solver. A run that blows up, leaves a function's domain or has jumps that accumulate is NaN from there on.
    """
    times = np.asarray(times, float)
    if times.ndim != 1 or not times.size or not (np.isfinite(times).all() and (np.diff(times) >= 0).all()):
        raise InputError("The times must be a flat list of finite numbers, in increasing order.")
    if times[0] < ensemble.start:
        raise InputError(f"The runs begin at t = {float(ensemble.start):g}. Ask for no earlier time.")
    if not 1e-14 <= tolerance <= 0.1:
        raise InputError("The tolerance must be between 1e-14 and 0.1.")
    columns = tuple(ensemble.system.states if columns is None else columns)
    simulator = _simulator(ensemble, columns)
    arrays, runs = _checked(ensemble, values, len(times))
    disturbances = [arrays[key] for key in ensemble.system.disturbances]
    pieces = len(times) if any(array.ndim == 2 for array in disturbances) else 1
    levels = np.empty((runs, pieces, len(disturbances)))
    for i, array in enumerate(disturbances):
        levels[..., i] = array if array.ndim == 2 else array[..., None]
    outputs = simulator(times, arrays, runs, Signals(times[:pieces], levels), tolerance).outputs
    return {key: outputs[:, i] for i, key in enumerate(columns)}


@lru_cache(maxsize=8)
def _simulator(ensemble: Ensemble, columns: tuple[str, ...]) -> Simulator:
    outputs = ensemble.written_out(
        name(key) if key in ensemble.system.dynamics else expression(key) for key in columns
    )
    known = {"t", *ensemble.system.declared, *ensemble.ranges, *ensemble.parameters}
    for key in sorted(set(names(*outputs)) - known):
        raise InputError(f"The column uses '{key}', which the model does not have.{suggestion(key, known)}")
    return Simulator(ensemble, outputs)


def _checked(
    ensemble: Ensemble, values: Mapping[str, Any], samples: int
) -> tuple[dict[str, np.ndarray], int]:
    """Every value as an array, and the number of runs."""
    spans = ensemble.ranges | ensemble.system.disturbances
    known = [*spans, *ensemble.parameters]
    arrays = {key: np.asarray(float(span.middle)) for key, span in spans.items()}
    for key, value in values.items():
        if key not in known:
            raise InputError(f"'{key}' is not a parameter, a range or a disturbance.{suggestion(key, known)}")
        arrays[key] = np.asarray(value, float)
        if arrays[key].shape[1:] not in ([(), (samples,)] if key in ensemble.system.disturbances else [()]):
            raise InputError(f"'{key}' has shape {arrays[key].shape}. Give one value for each run.")
    if missing := [key for key in known if key not in arrays]:
        raise InputError(f"The parameter '{missing[0]}' has no value. Add it to the values.")
    sizes = {len(array) for array in arrays.values() if array.ndim}
    if len(sizes) > 1:
        raise InputError(f"The values are for different numbers of runs: {sorted(sizes)}. Make them equal.")
    return arrays, max(sizes, default=1)
