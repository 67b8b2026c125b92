"""Sums of states with gains that step in time, such as the output of a gain-scheduled controller.

Bounds on each term alone would lose what the terms share, so the model follows such a sum as one more state.
"""

from collections.abc import Container, Iterable, Mapping

from reach.expression import ONE, ZERO, Expr, derivative, evaluate, names, walk

_POLYNOMIAL = ("add", "sub", "neg", "mul", "name")
_MOST_NODES = 200


def scheduled_sums(
    outputs: Iterable[Expr], dynamics: Mapping[str, Expr], inputs: Container[str]
) -> list[Expr]:
    """The largest parts of the outputs that also drive the dynamics, and are linear in all but the inputs,
    with several inputs among the gains.
    """
    driving, found, seen, waiting = set(walk(dynamics.values())), [], set(), list(outputs)
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            if node in driving and _is_scheduled(node, dynamics, inputs):
                found.append(node)
            else:
                waiting += node.args
    return found


def _is_scheduled(node: Expr, dynamics: Mapping[str, Expr], inputs: Container[str]) -> bool:
    def is_polynomial(part: Expr, *operands: bool) -> bool:
        return part.is_number or (part.op in _POLYNOMIAL and all(operands))

    if sum(key in inputs for key in names(node)) < 2 or len(walk([node])) > _MOST_NODES:
        return False
    if not evaluate([node], is_polynomial)[0]:
        return False
    gains = {key: derivative([node], {key: ONE})[0] for key in names(node) if key not in inputs}
    moving = [gain for key, gain in gains.items() if dynamics.get(key, ZERO) is not ZERO]
    return all(key in inputs for key in names(*gains.values())) and len(names(*moving)) > 1
