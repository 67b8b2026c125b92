"""Changes to a graph, from which the default search makes children."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from reach.expression import ZERO, names
from synth.networks.edges import Edge, Graph
from synth.networks.equations import ordinary_problem
from synth.networks.graphs import downstream, joined, pick, repaired, trimmed, upstream, without
from synth.networks.section import Network


class Mutator:
    """`watched` species matter to the requirements, and `lively` ones are not zero even without an edge."""

    def __init__(
        self, network: Network, watched: Collection[str], lively: Collection[str], random: np.random.Generator
    ) -> None:
        self.network, self.watched, self.lively, self.random = network, watched, lively, random
        self._into: dict[str, list[Edge]] = defaultdict(list)
        for edge in network.allowed:
            for end in {end for _, end in edge.arrows}:
                self._into[end].append(edge)

    def tidy(self, edges: Collection[Edge]) -> Graph:
        return trimmed(self.network, repaired(self.network, edges, self.random), self.watched)

    def fresh(self) -> Graph:
        graph: Graph = ()
        for _ in range(self.random.integers(1, len(self.network.species) + 2)):
            graph = self._add(graph)
        return self.tidy(graph)

    def child(self, graph: Graph) -> Graph:
        moves = [
            self._add,
            self._add,
            self._add,
            self._remove,
            self._retype,
            self._rewire,
            self._rewire,
            self._relay,
        ]
        for _ in range(self.random.choice([1, 1, 1, 2, 2, 3])):
            graph = pick(moves, self.random)(graph) if graph else self._add(graph)
        return self.tidy(graph)

    def crossed(self, first: Graph, second: Graph) -> tuple[Graph, set[str]]:
        """The first graph, with the second's regulation of some species. Also those species."""
        taken = {key for key in self.network.species if self.random.random() < 0.4}
        if self.random.random() < 0.5:
            taken = upstream(second, [pick(self.network.species, self.random)])
        kept = [edge for edge in first if edge.target not in taken]
        return self.tidy(kept + [edge for edge in second if edge.target in taken]), taken

    def _add(self, graph: Graph, target: str | None = None, depth: int = 0) -> Graph:
        """One more edge into a species that matters. A source that is always zero gets an input in turn."""
        target = target or pick(sorted(upstream(graph, self.watched)) or self.network.species, self.random)
        if not (options := self._into[target]):
            return graph
        edge = pick(options, self.random)
        return self._woken(joined(graph, [edge]), edge.source, depth)

    def _woken(self, graph: Graph, species: str, depth: int = 0) -> Graph:
        made = {*self.lively, *(edge.target for edge in graph if edge.type.inhibits)}
        if depth > 3 or species in made or species in downstream(graph, made):
            return graph
        return self._add(graph, species, depth + 1)

    def _remove(self, graph: Graph) -> Graph:
        return without(graph, pick(graph, self.random))

    def _retype(self, graph: Graph) -> Graph:
        old = pick(graph, self.random)
        options = [e for e in self._into[old.target] if e.source == old.source and e != old]
        return joined(without(graph, old), [pick(options, self.random)]) if options else graph

    def _rewire(self, graph: Graph) -> Graph:
        old = pick(graph, self.random)
        return self._add(without(graph, old), old.target)

    def _relay(self, graph: Graph) -> Graph:
        """Lead an edge, or a copy of it, through a third species: a delay, or a feed-forward loop."""
        old = pick(graph, self.random)
        last = pick(self._into[old.target], self.random)
        options = [edge for edge in self._into[last.source] if edge.source == old.source]
        kept = without(graph, old) if self.random.random() < 0.5 else graph
        return joined(kept, [pick(options, self.random), last]) if options else graph


def roles(network: Network) -> tuple[set[str], set[str]]:
    """The species that something depends on without any edge, and those that can be non-zero without one."""
    problem = ordinary_problem(network, ())
    watched = set(names(*network.drive.values()))
    lively = set(network.drive)
    for claim in problem.claims:
        ensemble, columns = claim.ensemble, problem.observations.get(claim.scenario, {})
        watched |= {*claim.reduced().ensemble.initial, *columns}
        watched |= set(names(*(ensemble.system.definitions.get(key, ZERO) for key in columns)))
        lively |= {key for key, start in ensemble.initial.items() if start is not ZERO}
        lively |= {key for event in ensemble.system.events for key in event.set}
    # A requirement may also name another scenario's species, as in `mutant.x`.
    watched |= {key.partition(".")[2] for key in watched}
    return watched & set(network.species), lively & set(network.species)
