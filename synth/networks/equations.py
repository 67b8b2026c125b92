"""From a graph to an ordinary problem, and the one problem that holds every graph.

    x' = drive - gamma*x + nu*A/(1 + A + I)

A and I sum K*source^hill over the activators and the inhibitors of x. With inhibitors alone the numerator
is 1, and with neither there is no production.
"""

import operator
from collections.abc import Iterable, Mapping
from functools import reduce

from reach.expression import ONE, Expr, apply, expression, name, substitute
from reach.model.system import Range
from synth.formats import schema
from synth.loading import Problem
from synth.networks.edges import Edge, Graph
from synth.networks.section import Network
from synth.problem.sections import mentioned


def rates(network: Network, graph: Graph, species: Iterable[str] | None = None) -> dict[str, Range]:
    """The graph's parameters. A rate that [constants] gives is known, and none of them."""
    found = {}
    for key in network.species if species is None else species:
        incoming = [edge for edge in graph if edge.target == key]
        found[f"gamma_{key}"] = network.ranges["gamma"]
        if any(edge.type.regulates for edge in incoming):
            found[f"nu_{key}"] = network.ranges["nu"]
        for edge in incoming:
            found |= {
                rate: network.ranges[kind] for rate, kind in zip(edge.rates, edge.type.rates, strict=True)
            }
    known = network.problem.document.get("constants", {})
    return {key: span for key, span in found.items() if key not in known}


def ordinary_problem(network: Network, graph: Graph) -> Problem:
    """The problem of this graph. A rate that the graph lacks is 0 wherever else the problem names it."""
    given = network.problem.document["initial"]
    species = [key for key in network.species if key in given or any(key in edge for edge in graph)]
    parameters = rates(network, graph, species)
    lacking = rates(network, network.allowed).keys() - parameters.keys()
    sections = schema.sections(network.problem.document)
    overridden = {key for each in sections.get("scenarios", {}).values() for key in each.get("constants", ())}
    return network.problem.changed(
        network=None,
        initial={key: 0 for key in species if key not in given},
        constants=dict.fromkeys(sorted(lacking & (mentioned(sections) | overridden)), 0),
        parameters=parameters,
        dynamics={key: _derivative(network, graph, key, switched=False) for key in species},
    )


def switched_problem(network: Network) -> Problem:
    """Every allowed edge at once. Further parameters, set by `switches`, turn it into any one graph."""
    given = network.problem.document["initial"]
    return network.problem.changed(
        network=None,
        initial={key: 0 for key in network.species if key not in given},
        parameters=rates(network, network.allowed) | dict.fromkeys(switches(network, ()), (0, 1)),
        dynamics={key: _derivative(network, network.allowed, key, switched=True) for key in network.species},
    )


def switches(network: Network, graph: Graph) -> dict[str, bool]:
    """Whether each allowed edge is present, and whether each species is made without an activator."""
    present = set(graph)
    inhibited = {edge.target for edge in graph if edge.type.inhibits}
    activated = {edge.target for edge in graph if edge.type.activates}
    return {_switch(edge): edge in present for edge in network.allowed} | {
        _basal(key): key in inhibited and key not in activated for key in network.species
    }


def _switch(edge: Edge) -> str:
    return f"has.{edge.type.name}.{edge.source}.{edge.target}"


def _basal(species: str) -> str:
    return f"has.basal.{species}"


def _derivative(network: Network, graph: Graph, species: str, switched: bool) -> Expr:
    def terms(role: str, end: str = "target") -> list[Expr]:
        edges = [edge for edge in graph if getattr(edge, end) == species and getattr(edge.type, role)]
        templates = [(expression(getattr(edge.type, role)), edge) for edge in edges]
        return [substitute([term], _meanings(network, edge, switched))[0] for term, edge in templates]

    total = [network.drive[species]] if species in network.drive else []
    activating, inhibiting = terms("activates"), terms("inhibits")
    if activating or inhibiting:
        activation = [_sum(activating)] if activating else []
        numerator = [*activation, name(_basal(species))] if switched else activation or [ONE]
        production = name(f"nu_{species}")
        production = production if numerator == [ONE] else production * _sum(numerator)
        total.append(production / _sum([ONE, *activation, *inhibiting]))
    total += [*terms("on_target"), *terms("on_source", "source"), -(name(f"gamma_{species}") * name(species))]
    return _sum(total)


def _meanings(network: Network, edge: Edge, switched: bool) -> Mapping[str, Expr]:
    source = name(edge.source)
    values = dict(zip(edge.type.rates, map(name, edge.rates), strict=True))
    base = source
    if switched:
        values[edge.type.rates[0]] *= name(_switch(edge))
        if network.hill.denominator > 1:
            base = apply("max", source, 1e-12)  # a stage of a coarse step may dip below zero
    signal = base if network.hill == 1 else base**network.hill
    return values | {"source": source, "target": name(edge.target), "signal": signal}


def _sum(terms: list[Expr]) -> Expr:
    return reduce(lambda a, b: a - b.args[0] if b.op == "neg" else operator.add(a, b), terms)
