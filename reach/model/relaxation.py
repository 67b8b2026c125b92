"""A flow in which each large network is a line plus a bounded signal, to be chosen anew for every step.

While a network's inputs y stay within a box of c, its outputs are  held + slopes (y - c) + signal.
`held` and the `offsets` y - c are states. The slopes and the signals' ranges are constants of the tape.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from reach.expression import ZERO, Expr, derivative, evaluate, name, names, walk
from reach.expression.domains import restricted, summed
from reach.expression.functions import SWITCHES
from reach.expression.layers import calls, networks
from reach.expression.network import Network
from reach.expression.tree import rebuilt
from reach.model.prepared import Model
from reach.model.system import Range
from reach.model.tape import LINEAR, NOISE

_FEWEST_WEIGHTS, _MOST_INPUTS = 200, 50  # outside which the tape serves better
_ROUGH = {"abs", "min", "max", *SWITCHES}


class Line(NamedTuple):
    """One network's rows of the set and slots of the tape. `places` are the outputs that are used."""

    network: Network
    places: list[int]
    offsets: list[int]
    held: list[int]
    slopes: np.ndarray  # [output, input]
    signals: np.ndarray


class Relaxation(NamedTuple):
    """`inputs` assigns each network's inputs to its offsets."""

    model: Model
    inputs: dict[str, Expr]
    lines: list[Line]


def relaxation(model: Model) -> Relaxation | None:
    """None unless the flow has large networks, and all their inputs have a smooth rate."""
    return model.remembered("relaxation", lambda: _relaxation(model))


def network_weights(model: Model) -> int:
    """How many weights are enclosed a layer at a time, at samples or in the steps of a relaxed flow."""

    def count() -> int:
        roots = [value for event in model.events if model.stages(event) for value in event.values()]
        roots += model.dynamics.values() if relaxation(model) else []
        return sum(layer.matrix.size for network in networks(roots) for layer in network.layers)

    return model.remembered("network weights", count)


def _relaxation(model: Model) -> Relaxation | None:
    found = calls(model.dynamics.values())
    read = [value for _, args in found for value in args]
    if sum(layer.matrix.size for network, _ in found for layer in network.layers) < _FEWEST_WEIGHTS:
        return None
    is_smooth = not calls(read) and all(node.op not in _ROUGH for node in walk(read))
    if not is_smooth or len(read) > _MOST_INPUTS or not set(names(*read)) <= set(model.states):
        return None
    inputs: dict[str, Expr] = {}
    lines: dict[Expr, Expr] = {}
    parts = []
    for n, ((network, args), nodes) in enumerate(found.items(), 1):
        offsets = [f"(input {i + 1} of network {n})" for i in range(len(args))]
        places = [node.op.place for node in nodes]
        held = [f"(output {place + 1} of network {n})" for place in places]
        constants = [[f"{key} by {other}" for other in (*offsets, "signal")] for key in held]
        for node, key, (*slopes, signal) in zip(nodes, held, constants, strict=True):
            terms = [name(slope) * name(offset) for slope, offset in zip(slopes, offsets, strict=True)]
            lines[node] = summed([name(key), name(signal), *terms])
        inputs |= dict(zip(offsets, args, strict=True))
        parts.append((network, places, offsets, held, constants))

    dynamics = dict(zip(model.states, evaluate(model.dynamics.values(), rebuilt, lines), strict=True))
    rates = map(restricted, derivative(inputs.values(), dynamics), inputs.values())
    added = dict(zip(inputs, rates, strict=True)) | {key: ZERO for *_, held, _ in parts for key in held}
    signals = [key for *_, constants in parts for row in constants for key in row]
    relaxed = model.with_dynamics(dynamics | added, dict.fromkeys(added, ZERO))
    relaxed = relaxed.with_signals(dict.fromkeys(signals, Range.of((0, 0))))

    tape, sources = relaxed.flow.tape, relaxed.flow.sources
    slot = {str(sources[i]): i for i in np.flatnonzero(tape.kind == NOISE)}
    result = []
    for network, places, offsets, held, constants in parts:
        slots = np.array([[slot[key] for key in row] for row in constants])
        tape.kind[slots[:, :-1]] = LINEAR  # of no terms, and so a constant
        rows = ([relaxed.position[key] for key in keys] for keys in (offsets, held))
        result.append(Line(network, places, next(rows), next(rows), slots[:, :-1], slots[:, -1]))
    relaxed.flow = relaxed.flow._replace(
        tape=tape._replace(rough=tape.rough[tape.kind[tape.rough] != LINEAR])
    )
    return Relaxation(relaxed, inputs, result)
