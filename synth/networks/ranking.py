"""The order in which networks are offered, trading margin against edges."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from synth.loading import Problem

T = TypeVar("T")
TIE = 0.05  # margins, or costs, within this share of the best count as equal, and fewer edges win
CLEAR = 0.01  # the least share by which a larger network is better
LEAST_MISFIT = 1e-4  # a smaller gain in the fit is not worth an edge


class Standing(NamedTuple):
    """`value` is the margin, or minus the cost for a network that `holds` in a problem with a goal."""

    holds: bool
    value: float
    edges: int


def standing(problem: Problem, holds: bool, margin: float, cost: float, edges: int) -> Standing:
    has_goal = problem.minimize is not None or bool(problem.observations)
    return Standing(holds, -cost if holds and has_goal else margin, edges)


def negligible(problem: Problem, value: float, share: float) -> float:
    """How much a value may change and still count as the same."""
    return share * abs(value) + LEAST_MISFIT * bool(problem.observations)


def preferred(problem: Problem, items: Iterable[T], rate: Callable[[T], Standing]) -> list[T]:
    """First the one with the fewest edges within `TIE` of the best.

    Then come the smallest that is clearly better, the best with fewer edges, and the others of its size.
    """
    pairs = sorted(
        ((rate(item), item) for item in items), key=lambda p: (-p[0].holds, -p[0].value, p[0].edges)
    )
    if not pairs:
        return []
    peers = [own for own, _ in pairs if own.holds == pairs[0][0].holds]

    def where(test: Callable[[Standing], bool]) -> list[int]:
        return [i for i, own in enumerate(peers) if test(own)]

    def smallest(indices: list[int]) -> list[int]:
        return sorted(indices, key=lambda i: peers[i].edges)[:1]

    least = peers[0].value - negligible(problem, peers[0].value, TIE)
    (first,) = smallest(where(lambda own: not own.value < least))
    _, value, size = peers[first]
    better = smallest(where(lambda own: own.value > value + negligible(problem, value, CLEAR)))
    order = [first, *better, *where(lambda own: own.edges < size)[:1], *where(lambda own: own.edges == size)]
    return [pairs[i][1] for i in dict.fromkeys([*order, *range(len(pairs))])]
