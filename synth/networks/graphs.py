"""Paths and connectivity, and the least changes that make a graph respect the constraints."""

import heapq
import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

from reach.errors import InputError
from synth.networks.edges import Edge, Graph
from synth.networks.section import Network

if TYPE_CHECKING:
    from numpy.random import Generator

T = TypeVar("T")


def pick(options: Sequence[T], random: "Generator") -> T:
    return options[int(random.integers(len(options)))]


def joined(graph: Iterable[Edge], edges: Iterable[Edge]) -> Graph:
    """The graph with these edges, each in place of one that it excludes."""
    return tuple(sorted({edge.rates[0]: edge for edge in (*graph, *edges)}.values()))


def without(graph: Graph, edge: Edge) -> Graph:
    return tuple(other for other in graph if other != edge)


def reached(arrows: Collection[tuple[str, str]], sources: Iterable[str]) -> set[str]:
    """Where one or more arrows lead from the sources."""
    found: set[str] = set()
    frontier = set(sources)
    while frontier := {b for a, b in arrows if a in frontier} - found:
        found |= frontier
    return found


def downstream(graph: Iterable[Edge], sources: Iterable[str]) -> set[str]:
    return reached([arrow for edge in graph for arrow in edge.arrows], sources)


def upstream(graph: Iterable[Edge], targets: Collection[str]) -> set[str]:
    """The targets, and the species that influence them."""
    return {*targets, *reached([arrow[::-1] for edge in graph for arrow in edge.arrows], targets)}


def missing_paths(network: Network, graph: Graph) -> list[tuple[str, str]]:
    return [(source, target) for source, target in network.paths if target not in downstream(graph, [source])]


def dispensable(network: Network, graph: Graph, edge: Edge) -> bool:
    return edge not in network.required and not missing_paths(network, without(graph, edge))


def repaired(network: Network, edges: Iterable[Edge], random: "Generator") -> Graph:
    """The allowed ones of these edges, the required ones, and as few more as complete each required path."""
    allowed = set(network.allowed)
    graph = joined((edge for edge in edges if edge in allowed), network.required)
    while missing := missing_paths(network, graph):
        graph = joined(graph, _bridge(network, graph, *missing[0], random))
    return graph


def _bridge(network: Network, graph: Graph, source: str, target: str, random: "Generator") -> list[Edge]:
    """A path on which the graph's own edges are free, and ties are broken at random."""
    prices = [(edge, (edge not in graph) * (1 + 0.01 * random.random())) for edge in network.allowed]
    queue: list[tuple[float, str, list[Edge]]] = [(0.0, source, [])]
    settled = set()
    while True:
        length, here, path = heapq.heappop(queue)
        if here == target and path:
            return path
        if here not in settled:
            settled.add(here)
            for edge, price in prices:
                for end in (b for a, b in edge.arrows if a == here):
                    heapq.heappush(queue, (length + price, end, [*path, edge]))


def trimmed(network: Network, graph: Graph, watched: Collection[str]) -> Graph:
    """Without the edges that cannot influence a watched species, unless a constraint needs them."""
    relevant = upstream(graph, watched)
    for edge in graph:
        if relevant.isdisjoint(end for _, end in edge.arrows) and dispensable(network, graph, edge):
            graph = without(graph, edge)
    return graph


def connected(network: Network, graph: Graph, random: "Generator") -> Graph:
    """With the fewest further edges that join all species, ignoring direction, as far as any are allowed."""
    part = {key: key for key in network.species}
    for edge in [*graph, *(network.allowed[i] for i in random.permutation(len(network.allowed)))]:
        if (old := part[edge.source]) != (new := part[edge.target]):
            part = {key: new if label == old else label for key, label in part.items()}
            graph = joined(graph, [edge])
    return graph


def check_constraints(network: Network) -> None:
    """Refuse constraints that no graph can respect, naming those at odds."""
    for edge in network.required:
        if bans := network.bans(edge):
            message = f"'{edge}' is required, but '{bans[0]}' forbids it. Remove one of them."
            raise InputError(message, ("network", "require"))
        if edge.source == edge.target and (network.problem.network or {}).get("self_edges") is False:
            message = f"'{edge}' is required, but self_edges = false forbids it. Remove one of them."
            raise InputError(message, ("network", "require"))
    for first, second in itertools.combinations(network.required, 2):
        if first.rates[0] == second.rates[0]:
            message = f"'{first}' and '{second}' are both required, but exclude each other. Remove one."
            raise InputError(message, ("network", "require"))
    largest = network.grown(len(network.spare))
    for source, target in missing_paths(largest, largest.allowed):
        inside = downstream(largest.allowed, [source]) | {source}
        ends = [key for key in largest.species if key not in inside or key == target]
        exits = itertools.starmap(Edge, itertools.product(sorted(inside), network.symbols, ends))
        blocking = sorted({f"'{ban}'" for edge in exits for ban in network.bans(edge)})
        raise InputError(
            f"A path from {source} to {target} is required, but every way is ruled out by "
            f"{', '.join(blocking) or 'self_edges and edge_types'}. Remove the path, or allow an edge.",
            ("network", "paths"),
        )
