"""A jump whose assignments hold networks, as stages that are each one network or free of them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from reach.expression import Expr, evaluate, layers, name
from reach.expression.network import Network, Output
from reach.expression.tree import rebuilt

_MOST_SPARE = 200  # beyond which the tape serves better


class Call(NamedTuple):
    """A network that reads some variables and sets others. `outputs` has the place of each that is used."""

    network: Network
    inputs: list[str]
    outputs: dict[str, int]


class Stages(NamedTuple):
    """`spare` are the further variables that hold values from one stage to the next."""

    spare: list[str]
    steps: list[Call | dict[str, Expr]]


def staged(assignments: Mapping[str, Expr], states: Sequence[str]) -> Stages | None:
    """None if the jump is better made at once."""
    calls = layers.calls(assignments.values())
    # A controller's outputs go straight to their states, once nothing reads the old values any more.
    is_plain = len(calls) == 1 and all(isinstance(value.op, Output) for value in assignments.values())
    stages, held = Stages([], []), {name(key): name(key) for key in states}

    def spare(node: Expr) -> str:
        stages.spare.append(key := f"(spare {len(stages.spare)})")
        held[node] = name(key)
        return key

    for (network, args), nodes in calls.items():
        missing = [node for node in dict.fromkeys(args) if node not in held]
        if missing:
            values = evaluate(missing, rebuilt, held)
            stages.steps.append(dict(zip(map(spare, missing), values, strict=True)))
        targets = assignments if is_plain else {spare(node): node for node in nodes}
        outputs = {key: node.op.place for key, node in targets.items() if isinstance(node.op, Output)}
        stages.steps.append(Call(network, [held[node].value for node in args], outputs))
    if not is_plain:
        stages.steps.append(
            dict(zip(assignments, evaluate(assignments.values(), rebuilt, held), strict=True))
        )
    return stages if calls and len(stages.spare) <= _MOST_SPARE else None
