"""The jumps of one simulated run, in the problem's own terms. Nothing here is proved."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

from reach.deadline import Deadline
from reach.model.ensemble import Ensemble, Run
from reach.model.modes import MODE
from reach.model.system import System

MOST_LISTED = 1000
_SECONDS = 5  # a list must not cost more than the proof


def described(system: System, jumps: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """Each jump's `time`, its `event` counted from 1, the modes `from` and `to`, and what it `set`."""
    modes = system.mode_states.get(MODE)
    after = modes and modes.names[modes.start]
    for time, event, values in jumps:
        before, changed = after, {key: value for key, value in values.items() if key != MODE}
        if modes and MODE in values:
            after = modes.names[round(values[MODE])]
        yield {"time": time, "event": event + 1, "from": before, "to": after, "set": changed}


def listed(ensemble: Ensemble, run: Run, end: Fraction) -> list[dict[str, Any]]:
    """The first jumps of that run, as far as it exists."""
    from reach.simulation.accurate import SimulationError, trajectory

    try:
        jumps = trajectory(ensemble, [float(end)], run, [0], deadline=Deadline(_SECONDS)).jumps
    except SimulationError as error:
        jumps = error.jumps
    return list(described(ensemble.system, jumps[:MOST_LISTED]))
