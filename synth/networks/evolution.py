"""The default search: children inherit their parents' rates, and a pool of them trains in each generation."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from synth.networks.edges import Graph
from synth.networks.graphs import dispensable, without
from synth.networks.mutations import Mutator, roles
from synth.networks.ranking import TIE, negligible
from synth.networks.search import Candidate, Child, GraphSearch, candidates
from synth.networks.section import Network
from synth.networks.training import GraphTrainer
from synth.training import DEFAULT, Population, Schedule
from synth.training.losses import normalised

SETTINGS = replace(DEFAULT, runs=4)
RUNS_AT_ONCE = 128
STARTS = 4  # drawn for each child, of which the best is trained
GENERATION = Schedule(40, (0.06, 0.006), (0.6, 0.06), (0.5, 0.1))
POLISH = [
    Schedule(30, (0.03, 0.008), (0.15, 0.08), (0.3, 0.05)),
    Schedule(50, (0.008, 0.0004), (0.06, 0.015), (0.05, 0.005)),
]
PRUNED = 5  # edges of a leader whose removal is tried in one generation
BUDGET = 7e8  # nodes of the equations times steps times runs, summed over the generations
EDGE_PRICE = 0.02  # in units of merit


def default_trainer(network: Network) -> GraphTrainer:
    return GraphTrainer(network, SETTINGS, RUNS_AT_ONCE)


class Evolution(GraphSearch):
    """Children are graphs that have never been trained. The archive's best train on beside them."""

    @property
    def width(self) -> int:
        return max(self.graph_trainer.block, 64)

    @cached_property
    def _roles(self) -> tuple[set[str], set[str]]:
        return roles(self.network)

    def step(self, seeds: Sequence[Child] = ()) -> None:
        """One generation, or the final polish."""
        random = self.random()
        mutator = Mutator(self.network, *self._roles, random)
        if self._settled():
            self._finish(mutator)
            self.done = True
            return
        elites = self._elites(random)
        room, pruned = self.width - len(elites), self._screened(self._pruned(mutator), random)
        children = self._screened(self._children(mutator, room - len(pruned), seeds), random)
        self._train([*pruned, *children, *elites], [GENERATION], random)
        self.close_generation(self.ranked()[0])

    def _settled(self) -> bool:
        """Whether the budget is spent, or a network that holds has led for long enough."""
        size = len(self.network.species)
        patience = max(4 + size // 2, 7)
        if len(self.log) >= min(25 + 7 * size, max(BUDGET / (self.width * self.graph_trainer.work), 12)):
            return True
        if len(self.log) <= patience:
            return False
        old, new = self.log[-1 - patience], self.log[-1]
        gain = negligible(self.network.problem, old.value, TIE / 2)
        return old.holds and old.edges <= new.edges and new.value <= old.value + gain

    def _merits(self, group: Sequence[Candidate]) -> np.ndarray:
        """The least margin plus the mean, capped, so that meeting one more requirement counts."""
        levels = normalised(np.array([one.margins for one in group]), self.trainer.scales, np)
        least = levels.min(axis=1)
        merits = least + np.minimum(levels, max(least.max(), 0.1)).mean(axis=1)
        if self.graph_trainer.objective.has_goal:
            costs = np.arcsinh(np.array([one.cost for one in group]) / self.trainer.cost_scale)
            merits = np.where(least > 0, 100 - costs, merits)
        return np.maximum(merits, -1e3)

    def _parents(self, random: np.random.Generator, count: int) -> list[Candidate]:
        """Half are among the best overall, and half among the best for their number of edges."""
        group = list(self.archive.values())
        sizes = np.array([len(one.graph) for one in group])
        order = np.argsort(EDGE_PRICE * sizes - self._merits(group), kind="stable")
        # For each, how many better ones have no more edges.
        beaten = np.cumsum(sizes[order, None] <= np.arange(sizes.max() + 1), axis=0)
        weights = [
            (3.0 + rank) ** -1.5
            for rank in (np.arange(len(order)), beaten[np.arange(len(order)), sizes[order]])
        ]
        chances = sum(weight / weight.sum() for weight in weights) / 2
        return [group[i] for i in random.choice(order, count, p=chances)]

    def _elites(self, random: np.random.Generator) -> list[Child]:
        """Good records to train on. One that is drawn again has some of its rates shaken."""
        chosen: list[Child] = []
        for one in self._parents(random, self.width // 4) if self.archive else ():
            again = any(one.graph == other.graph for other in chosen)
            shaken = again * (random.random(one.position.shape) < 0.3)
            chosen.append(Child(one.graph, np.where(shaken, self._draw(random, 1)[0], one.position)))
        return chosen

    def _pruned(self, mutator: Mutator) -> list[Child]:
        """The two leaders without each edge that they miss least, and without several of those at once."""
        found: dict[Graph, Child] = {}
        for one in self.ranked()[:2]:
            edges = [edge for edge in one.graph if dispensable(self.network, one.graph, edge)]
            if len(edges) > PRUNED:
                graphs = [without(one.graph, edge) for edge in edges]
                merits = self._merits(
                    self._measured(graphs, np.tile(one.position, (len(edges), 1)), mutator.random)
                )
                edges = [edges[i] for i in np.argsort(-merits, kind="stable")[:PRUNED]]
            rest = one.graph
            for edge in edges:
                rest = without(rest, edge) if dispensable(self.network, rest, edge) else rest
                for graph in map(mutator.tidy, [without(one.graph, edge), rest]):
                    found.setdefault(graph, self._inheriting(graph, one))
        return list(found.values())

    def _measured(
        self, graphs: Sequence[Graph], positions: np.ndarray, random: np.random.Generator
    ) -> list[Candidate]:
        population = self.trainer.measure(self.graph_trainer.start(graphs, positions, random), random)
        if not self.archive:
            self.trainer.calibrate(population)
        return candidates(graphs, population)

    def _inheriting(self, graph: Graph, parent: Candidate) -> Child:
        return Child(graph, np.where(self.graph_trainer.uses(parent.graph), parent.position, np.nan))

    def _children(self, mutator: Mutator, count: int, given: Iterable[Child]) -> list[Child]:
        """The given children, and then ones with new graphs, as far as there are any: `count` in all."""
        random, found = mutator.random, {}
        parents = self._parents(random, 10 * count) if self.archive else []
        for i in range(10 * count):
            if not parents or random.random() < 0.1:
                child = Child(mutator.fresh(), np.full(len(self.space.names), np.nan))
            elif random.random() < 0.2:
                graph, taken = mutator.crossed(parents[i].graph, parents[i - 1].graph)
                first, second = (self._inheriting(graph, parents[k]).position for k in (i, i - 1))
                child = Child(graph, np.where(self.graph_trainer.rates_of(taken), second, first))
            else:
                child = self._inheriting(mutator.child(parents[i].graph), parents[i])
            if child.graph not in self.archive:
                found[child.graph] = child
            if len(found) == count:
                break
        return [*given, *found.values()][:count]

    def _draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        """Positions that lean towards large rates, since an edge with a tiny one does nothing."""
        shares = random.random((count, len(self.space.names))) ** random.uniform(0.3, 1, (count, 1))
        return self.space.low + shares * (self.space.high - self.space.low)

    def _screened(self, children: Sequence[Child], random: np.random.Generator) -> list[Child]:
        """Each child at the best of a few starts. A known graph stays only if that beats its record."""
        if not children:
            return []
        graphs = [child.graph for child in children for _ in range(STARTS)]
        positions = np.repeat([child.position for child in children], STARTS, axis=0)
        shaken = (
            random.random(positions.shape) < 0.25 * (np.arange(len(graphs)) % STARTS >= STARTS // 2)[:, None]
        )
        positions = np.where(np.isnan(positions) | shaken, self._draw(random, len(graphs)), positions)
        starts = self._measured(graphs, positions, random)
        best = self._merits(starts).reshape(-1, STARTS).argmax(axis=1) + STARTS * np.arange(len(children))
        return [Child(*starts[i][:2]) for i in best if self._improves(starts[i])]

    def _improves(self, one: Candidate) -> bool:
        if (old := self.archive.get(one.graph)) is None:
            return True
        if max(one.margin, old.margin) > 0:
            return self.standing(one) > self.standing(old)
        return bool(self._merits([one, old]).argmin())

    def _train(
        self, pool: Sequence[Child], schedules: Sequence[Schedule], random: np.random.Generator
    ) -> None:
        # Spare places go to further starts of the same graphs.
        graphs = [pool[i % len(pool)].graph for i in range(self.width)]
        positions = np.array([pool[i % len(pool)].position for i in range(self.width)])
        spare = positions[len(pool) :]
        spare += random.normal(size=spare.shape) * random.uniform(0, 0.25, (len(spare), 1))
        population: Population = self.graph_trainer.start(graphs, positions, random)
        for schedule in schedules:
            population, curves = self.trainer.train(population, random, schedule, self.deadline)
            if not len(curves.loss):
                population = self.trainer.measure(population, random)
        for one in candidates(graphs, population):
            if self._improves(one):
                self.archive[one.graph] = one

    def _finish(self, mutator: Mutator) -> None:
        """Polish the best few of each size near the leader's, and the leader's pruned forms."""
        ranked = self.ranked()
        size = len(ranked[0].graph)
        by_value = sorted(ranked, key=self.standing, reverse=True)
        shares = {size: 4, size - 1: 8, size + 1: 16}
        chosen = ranked[:3] + [
            one
            for edges, share in shares.items()
            for one in [one for one in by_value if len(one.graph) == edges][: self.width // share]
        ]
        self.report("Polishing the best networks")
        self._train([Child(*one[:2]) for one in chosen], POLISH, mutator.random)
        while not self.deadline.passed and (pruned := self._screened(self._pruned(mutator), mutator.random)):
            leader = self.ranked()[0]
            self._train(pruned, POLISH, mutator.random)
            if len(self.ranked()[0].graph) >= len(leader.graph):
                break
