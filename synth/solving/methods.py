"""How the trainer is used: its settings, and the stages of a search."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from reach.errors import InputError, suggestion
from synth.training import DEFAULT, SYNTHESIS_PAPER, Schedule, Settings


class Stage(NamedTuple):
    """Train the best `keep` candidates, `offspring` of those, and the best `keep` of `draws` random ones.

    The `optional` stages are all skipped if a quarter of the candidates agree on the best margin before them.
    """

    schedule: Schedule
    keep: int
    draws: int = 0
    offspring: int = 0
    optional: bool = False


@dataclass(frozen=True)
class Method:
    """`explore` starts a search, and `polish` follows a counterexample. Brackets hold the paper's symbols."""

    settings: Settings
    explore: tuple[Stage, ...]
    polish: tuple[Stage, ...]
    ranking_batches: int = 1  # of runs, on which random candidates are ranked [P, in batches]
    test_runs: int = 128  # on which finalists are compared [X_test]
    least_steps: int = 100  # of the grid
    rounds: int = 12  # of training and proof. With 1, nothing returns to training.
    tie: float = 0.03  # margins within this share of the best count as equal, and the easiest to prove wins


def paper_method(epochs: int = 500, rate: float = 0.005, candidates: int = 12, **settings: Any) -> Method:
    """Algorithm 1 of the synthesis paper. The defaults are its choices for the gene network."""
    stretch = Stage(Schedule(50, (rate, rate)), candidates)
    stages = [
        stretch._replace(schedule=Schedule(min(50, epochs - done), (rate, rate)))
        for done in range(0, epochs, 50)
    ]
    return Method(
        replace(SYNTHESIS_PAPER, **settings),
        explore=(stages[0]._replace(draws=128), *stages[1:]),
        polish=(stretch,),
        ranking_batches=4,
        test_runs=1024,
        least_steps=25,
        rounds=1,
        tie=0,
    )


# Faster rates carry candidates past narrow basins into the widest one, which is often not the best.
_BREED = Stage(
    Schedule(40, (0.025, 0.015), (0.3, 0.1), (0.3, 0.1)), 16, draws=128, offspring=32, optional=True
)
_POLISH = Stage(Schedule(150, (0.015, 0.0005), (0.1, 0.02), (0.1, 0.005)), keep=16)
METHODS = {
    "default": Method(
        DEFAULT,
        explore=(
            Stage(Schedule(40, (0.025, 0.02), (0.3, 0.2), (1.0, 0.3)), keep=64, draws=512),
            Stage(Schedule(40, (0.02, 0.01), (0.2, 0.1), (0.3, 0.1)), keep=32),
            *[_BREED] * 5,
            _POLISH,
        ),
        polish=(Stage(Schedule(40, (0.05, 0.015), (0.2, 0.1), (0.3, 0.1)), keep=16), _POLISH),
    ),
    "paper": paper_method(),
}


def method_of(method: str | Method) -> Method:
    if isinstance(method, Method):
        return method
    if str(method).lower() not in METHODS:
        hint = suggestion(str(method), METHODS) or f" Choose from: {', '.join(METHODS)}."
        raise InputError(f"There is no method '{method}'.{hint}")
    return METHODS[method.lower()]
