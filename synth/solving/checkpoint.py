"""The state of a search as a checkpoint's record and arrays."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from reach.model.system import Range
from reach.simulation.grid import Grid
from synth.formats.numbers import quantity
from synth.solving.methods import Method, Stage
from synth.solving.state import SearchState
from synth.training import Curves, Population, Schedule

# The key in a checkpoint of each plain attribute of the state.
_PLAIN = {key: key for key in ("steps", "refinements", "scales", "witnesses")}
_PLAIN |= {"trained": "born", "barrier_weight": "caution"}


def described(method: Method) -> str:
    """The method as format 1 spells it in a search's identity."""
    return repr(method).replace("temperature=", "softness=").replace("barrier_weight=", "caution=")


def stored(state: SearchState) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    record = {key: getattr(state, name) for name, key in _PLAIN.items()}
    rounds = [_with_parameters(entry, str) for entry in state.rounds]
    arrays = {
        f"{key}{i}": leaf
        for key in ("pool", "reserve", "curves")
        for i, leaf in enumerate(jax.tree.leaves(getattr(state, key)))
    }
    return record | {"plan": state.plan, "grids": state.grids, "rounds": rounds}, arrays


def restored(
    template: Callable[[], Population], record: dict[str, Any], arrays: dict[str, Any]
) -> SearchState:
    """`template` gives a population of the right form."""

    def leaves(key: str) -> list[np.ndarray]:
        return [arrays[f"{key}{i}"] for i in range(sum(other.startswith(key) for other in arrays))]

    structure: Any = jax.tree.structure(template())
    pool, reserve = (
        structure.unflatten(found) if (found := leaves(key)) else None for key in ("pool", "reserve")
    )
    curves = leaves("curves")
    return SearchState(
        plan=[Stage(Schedule(*schedule), *rest) for schedule, *rest in record["plan"]],
        pool=pool,
        reserve=reserve,
        grids=[Grid(np.array(times), *rest) for times, *rest in record["grids"]],
        rounds=[_with_parameters(entry, quantity) for entry in record["rounds"]],
        curves=[(curves[i], Curves(*curves[i + 1 : i + 4])) for i in range(0, len(curves), 4)],
        **{name: record[key] for name, key in _PLAIN.items()},
    )


def fits(
    template: Callable[[], Population],
    ranges: dict[str, Range],
    record: dict[str, Any],
    arrays: dict[str, Any],
) -> bool:
    """Whether a search has the template's shapes, and only tried parameters within these ranges.

    No verdict rests on a checkpoint, since the rounds that it holds are proved again.
    """
    expected = template()
    for key in "pool", "reserve":
        if sum(other.startswith(key) for other in arrays) not in (0, len(jax.tree.leaves(expected))):
            return False
    state = restored(lambda: expected, record, arrays)

    def sizes(population: Population) -> list[tuple[int, ...]]:
        leaves = jax.tree.leaves((population.learned, population.margins, population.memory))
        return [np.shape(leaf)[1:][-1:] for leaf in leaves if np.size(leaf)]

    def is_within(values: dict[str, Any]) -> bool:
        return values.keys() == ranges.keys() and all(lo <= values[k] <= hi for k, (lo, hi) in ranges.items())

    has_shapes = all(sizes(each) == sizes(expected) for each in (state.pool, state.reserve) if each)
    return has_shapes and all(is_within(entry["parameters"]) for entry in state.rounds)


def _with_parameters(entry: dict[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    return entry | {"parameters": {key: convert(value) for key, value in entry["parameters"].items()}}
