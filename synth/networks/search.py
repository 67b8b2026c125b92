"""What every search over graphs keeps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reach.deadline import Deadline
from synth.networks.edges import Graph
from synth.networks.ranking import CLEAR, Standing, negligible, preferred, standing
from synth.networks.training import GraphTrainer
from synth.training import Population


class Child(NamedTuple):
    """A graph to train. `position` is NaN for the rates that it does not inherit."""

    graph: Graph
    position: np.ndarray


class Candidate(NamedTuple):
    """A trained graph, with the sampled margin of each requirement at its position."""

    graph: Graph
    position: np.ndarray
    margins: np.ndarray
    cost: float

    @property
    def margin(self) -> float:
        return float(self.margins.min())


def candidates(graphs: Sequence[Graph], population: Population) -> list[Candidate]:
    rows = population.measured, population.margins, population.cost.tolist()
    return [Candidate(*row) for row in zip(graphs, *rows, strict=True)]


class GraphSearch(ABC):
    """`archive` holds the best record of each graph, and `log` the leader of each generation."""

    def __init__(
        self, graph_trainer: GraphTrainer, seed: int, deadline: Deadline, report: Callable[[str], None]
    ) -> None:
        self.graph_trainer, self.seed, self.deadline, self.report = graph_trainer, seed, deadline, report
        self.network, self.trainer, self.space = (
            graph_trainer.network,
            graph_trainer.trainer,
            graph_trainer.space,
        )
        self.archive: dict[Graph, Candidate] = {}
        self.log: list[Standing] = []
        self.done = False

    @abstractmethod
    def step(self, seeds: Sequence[Child] = ()) -> None:
        """Go on to the next point from which the search can resume. `seeds` join the first generation."""

    def ranked(self) -> list[Candidate]:
        return preferred(self.network.problem, self.archive.values(), self.standing)

    def distinct(self) -> Iterator[Candidate]:
        """The ranking, without the graphs that only add idle edges to an earlier one."""
        kept: list[Candidate] = []
        for one in self.ranked():
            value = self.standing(one).value
            gain = negligible(self.network.problem, value, CLEAR)
            parts = (other for other in kept if set(other.graph) < set(one.graph))
            if all(value > self.standing(other).value + gain for other in parts):
                kept.append(one)
                yield one

    def standing(self, one: Candidate) -> Standing:
        return standing(self.network.problem, one.margin > 0, one.margin, one.cost, len(one.graph))

    def random(self) -> np.random.Generator:
        """Random numbers for this generation, which are the same after resuming."""
        return np.random.default_rng([self.seed, len(self.network.species), len(self.log)])

    def close_generation(self, leader: Candidate) -> None:
        self.log.append(self.standing(leader))
        cost = f" and cost {leader.cost:.4g}" * self.graph_trainer.objective.has_goal
        edges = f"{len(leader.graph)} edge{'s' * (len(leader.graph) != 1)}"
        self.report(
            f"Generation {len(self.log)}, {len(self.archive):,} graphs: "
            f"the best has {edges}, margin {leader.margin:.4g}{cost}"
        )
