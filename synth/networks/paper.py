"""The genetic algorithm of "Learning Biomolecular Models using Signal Temporal Logic", as published."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from synth.networks.edges import Edge, Graph
from synth.networks.graphs import connected, joined, pick, repaired, without
from synth.networks.search import Candidate, Child, GraphSearch, candidates
from synth.networks.section import Network
from synth.networks.training import GraphTrainer
from synth.training import NETWORK_PAPER, Curves, Schedule

POPULATION, TOP, GENERATIONS = 15, 5, 10
MUTATION = 0.7  # the chance of each of the three [alpha]
SOBOL_STARTS = 20
SCHEDULE = Schedule(80, (0.04, 0.04))  # the paper names no limit, but its table suggests this one


def paper_trainer(network: Network, **settings: object) -> GraphTrainer:
    """With ranges, each step sees a batch of runs, as the paper's discussion proposes."""
    return GraphTrainer(network, replace(NETWORK_PAPER, runs=8, **settings), 16, "euler")  # type: ignore[arg-type]


def fitness(robustness: np.ndarray, edges: np.ndarray, best: float, species: int) -> np.ndarray:
    """Equation 7, with robustness/best written as 1 - (best - robustness)/|best|.

    That is the same for a positive best, and keeps the order for a negative one. For a best of 0 the unit
    is the largest shortfall.
    """
    finite = np.isfinite(robustness)
    shortfall = best - robustness[finite]
    ratio = np.full(len(robustness), -np.inf)
    ratio[finite] = 1 - shortfall / (abs(best) or shortfall.max(initial=0) or 1)
    return ratio + 1 - (edges - species + 1) / max(species**2 - species, 1)


def random_graph(network: Network, random: np.random.Generator) -> Graph:
    """From N - 1 to N^2/4 random edges, and then as few more as connect the species."""
    least = len(network.species) - 1
    graph: Graph = ()
    for _ in range(random.integers(least, max(least, len(network.species) ** 2 // 4) + 1)):
        graph = _added(network, graph, random)
    return connected(network, repaired(network, graph, random), random)


def mutated(network: Network, graph: Graph, random: np.random.Generator) -> Graph:
    """Remove an edge, add one, and draw every edge's type again, each with the chance `MUTATION`."""
    remove, add, retype = random.random(3) < MUTATION
    if remove and graph:
        graph = without(graph, pick(graph, random))
    if add:
        graph = _added(network, graph, random)
    if retype:
        graph = joined((), (pick(_alike(network, edge), random) for edge in graph))
    return connected(network, repaired(network, graph, random), random)


def _alike(network: Network, edge: Edge) -> list[Edge]:
    return [other for other in network.allowed if other[::2] == edge[::2]]


def _added(network: Network, graph: Graph, random: np.random.Generator) -> Graph:
    pairs = {edge[::2] for edge in graph}
    free = [edge for edge in network.allowed if edge[::2] not in pairs]
    return joined(graph, [pick(free, random)]) if free else graph


class PaperSearch(GraphSearch):
    """Every graph of every generation is trained from scratch, and only the top ones have children."""

    def step(self, seeds: Sequence[Child] = ()) -> None:
        network, random = self.network, self.random()
        graphs = [connected(network, seed.graph, random) for seed in seeds[:TOP]]
        graphs += [random_graph(network, random) for _ in range(POPULATION - len(graphs))]
        best = -np.inf
        while not self.log or (len(self.log) < GENERATIONS and not self.deadline.passed):
            trained, _ = self.train(graphs, random)
            for one in trained:
                if self.standing(one) >= self.standing(self.archive.get(one.graph, one)):
                    self.archive[one.graph] = one
            margins = np.array([one.margin for one in trained])
            best = max(best, margins.max())
            self.close_generation(trained[margins.argmax()])
            scores = fitness(margins, np.array(list(map(len, graphs))), best, len(network.species))
            top = np.argsort(-scores, kind="stable")[:TOP]
            graphs = [mutated(network, graphs[top[i % TOP]], random) for i in range(POPULATION)]
        self.done = True

    def train(
        self, graphs: Sequence[Graph], random: np.random.Generator, sobol: bool = True
    ) -> tuple[list[Candidate], Curves]:
        """Algorithm 1 for each graph: from the best of some Sobol points, or else from one uniform draw."""
        count = SOBOL_STARTS if sobol else 1
        positions = np.concatenate([self.space.draw(random, count, sobol) for _ in graphs])
        drawn = self.graph_trainer.start([graph for graph in graphs for _ in range(count)], positions, random)
        drawn = self.trainer.measure(drawn, random)
        best = drawn.margin.reshape(-1, count).argmax(axis=1) + count * np.arange(len(graphs))
        population, curves = self.trainer.train(drawn.take(best), random, SCHEDULE, self.deadline)
        return candidates(graphs, population), curves
