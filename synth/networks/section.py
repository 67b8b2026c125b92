"""The [network] section, checked."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from fractions import Fraction
from functools import cached_property
from typing import Any

from reach.errors import InputError, suggestion
from reach.expression import Expr, expression, names
from reach.model.system import Range, entry
from synth.formats.numbers import quantity
from synth.loading import Problem
from synth.networks.edges import EDGE_TYPES, Edge, Graph, read_edge

MAX_SPECIES = 30
MAX_HILL = 16
_KEYS = ("hill", "rates", "drive", "require", "forbid", "paths", "edge_types", "self_edges", "extra_species")
_SOURCES = ("initial", "constants", "inputs", "disturbances", "definitions")


@dataclass(frozen=True)
class Network:
    """What a network may be made of. `species` may grow by the `spare` ones, which start at 0."""

    problem: Problem
    species: tuple[str, ...]
    spare: tuple[str, ...]
    hill: Fraction
    ranges: dict[str, Range]  # by kind of rate
    drive: dict[str, Expr]
    symbols: tuple[str, ...]
    self_edges: bool
    required: Graph
    forbidden: tuple[Edge, ...]
    paths: tuple[tuple[str, str], ...]

    def grown(self, count: int) -> "Network":
        """With so many of the spare species in use."""
        return replace(self, species=self.species + self.spare[:count], spare=self.spare[count:])

    def bans(self, edge: Edge) -> list[Edge]:
        """The forbidden patterns that match the edge."""
        forms = [edge, *[edge[::-1]] * edge.type.symmetric]
        return [ban for ban in self.forbidden if any(all(map(fnmatchcase, form, ban)) for form in forms)]

    @cached_property
    def allowed(self) -> Graph:
        """Every edge that some network may have."""
        taken = {edge.rates[0] for edge in self.required}
        edges = set(self.required)
        for edge in itertools.starmap(Edge, itertools.product(self.species, self.symbols, self.species)):
            mirrored = edge.type.symmetric and edge.source >= edge.target
            loop = edge.source == edge.target and not self.self_edges
            if not (mirrored or loop or edge.rates[0] in taken or self.bans(edge)):
                edges.add(edge)
        return tuple(sorted(edges))


def read_network(problem: Problem, self_edges: bool = True) -> Network:
    """`self_edges` is the default, for a section that does not say."""
    section, document = problem.network or {}, problem.document
    for key in section:
        if key not in _KEYS:
            hint = suggestion(key, _KEYS) or f" Use one of: {', '.join(_KEYS)}."
            raise InputError(f"'{key}' is not known in [network].{hint}", ("network", key))
    species = tuple(document["initial"])
    declared = {"t", *(key for part in _SOURCES for key in document.get(part, ()))}

    def read(key: str, reader: Any, default: Any, *context: Any) -> Any:
        with entry("network", key):
            return reader(section.get(key, default), *context)

    extra = read("extra_species", _count, 0)
    if len(species) + extra > MAX_SPECIES:
        message = f"There are {len(species) + extra:,} species, and the limit is {MAX_SPECIES}."
        raise InputError(message, ("network", "extra_species") if extra else ("initial",))
    unused = (key for i in itertools.count(1) if (key := f"hidden{i}") not in declared)
    spare = tuple(itertools.islice(unused, extra))
    symbols = read("edge_types", _symbols, ["->", "-|"])
    required = read("require", _edges, [], species, False)
    network = Network(
        problem,
        species,
        spare,
        read("hill", _hill, 2),
        read("rates", _ranges, None, {*symbols, *(edge.symbol for edge in required)}),
        read("drive", _drive, {}, species, declared),
        symbols,
        read("self_edges", _flag, self_edges),
        required,
        read("forbid", _edges, [], species + spare, True),
        read("paths", _paths, [], species),
    )
    _check_names(network.grown(extra), declared - set(document.get("constants", ())))
    return network


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _number(value: Any, advice: str) -> Fraction:
    if isinstance(value, bool | list | dict):
        raise InputError(advice)
    try:
        return quantity(value)
    except InputError:
        raise InputError(advice) from None


def _count(value: Any) -> int:
    advice = "extra_species counts the hidden species that may be added. Write a whole number, 0 or more."
    if (count := _number(value, advice)) < 0 or count.denominator != 1:
        raise InputError(advice)
    return int(count)


def _hill(value: Any) -> Fraction:
    advice = f"The Hill coefficient is one number from 1 to {MAX_HILL}, such as hill = 2."
    if not 1 <= (hill := _number(value, advice)) <= MAX_HILL:
        raise InputError(advice)
    return hill


def _flag(value: Any) -> bool:
    if str(value).lower() not in ("true", "false"):
        raise InputError("Write self_edges = true or self_edges = false.")
    return str(value).lower() == "true"


def _symbols(value: Any) -> tuple[str, ...]:
    known = {kind.name: symbol for symbol, kind in EDGE_TYPES.items()}
    choices = f" Choose from: {', '.join(known)}."
    words = [str(word).strip().lower() for word in _listed(value)]
    for word in words:
        if word not in known and word not in EDGE_TYPES:
            raise InputError(f"There is no edge type '{word}'.{suggestion(word, known) or choices}")
    if not words:
        raise InputError(f"A network needs a type of edge.{choices}")
    return tuple(sorted({known.get(word, word) for word in words}))


def _ranges(value: Any, symbols: Collection[str]) -> dict[str, Range]:
    kinds = ["gamma", "nu", *sorted({rate for symbol in symbols for rate in EDGE_TYPES[symbol].rates})]
    if not isinstance(value, Mapping):
        return dict.fromkeys(kinds, _range(value))
    known = {kind.lower(): kind for kind in kinds}
    given = {known.get(key.lower(), str(key)): _range(span) for key, span in value.items()}
    if odd := sorted(given.keys() ^ set(kinds)):
        fault = "has no range" if odd[0] in kinds else "is not a rate of this network"
        raise InputError(f"'{odd[0]}' {fault}. Give a range for each of {', '.join(kinds)}.")
    return given


def _range(value: Any) -> Range:
    advice = "Give the range in which rates are sought, such as rates = [0.01, 10]."
    if not isinstance(value, list) or len(value) != 2:
        raise InputError(advice)
    span = Range.of([_number(end, advice) for end in value])
    if span.lo < 0 or span.hi == 0:
        raise InputError(f"Rates are positive. {advice}")
    return span


def _check_species(key: Any, species: Collection[str]) -> None:
    if not any(fnmatchcase(known, str(key)) for known in species):
        hint = suggestion(str(key), species) or " The species are the keys of [initial]."
        raise InputError(f"'{key}' is not a species.{hint}")


def _drive(value: Any, species: Collection[str], declared: Collection[str]) -> dict[str, Expr]:
    advice = 'Give each driven species a number or an expression: drive = { x1 = 0.5, x2 = "signal" }.'
    if not isinstance(value, Mapping) or any(isinstance(v, bool | list | dict) for v in value.values()):
        raise InputError(f"{advice} A range belongs in [constants] or [disturbances].")
    drive = {key: expression(text) for key, text in value.items()}
    for key, level in drive.items():
        if key not in species:
            raise InputError(f"'{key}' is not a species.{suggestion(key, species)} {advice}")
        for word in names(level):
            if word not in declared:
                hint = suggestion(word, declared) or " Add it to [constants], [inputs] or [disturbances]."
                raise InputError(f"'{word}' is not defined.{hint}")
    return drive


def _edges(value: Any, species: Collection[str], pattern: bool) -> Graph:
    edges = sorted({read_edge(text, pattern) for text in _listed(value)})
    for edge in edges:
        _check_species(edge.source, species)
        _check_species(edge.target, species)
        if not pattern and edge.type.symmetric and edge.source == edge.target:
            raise InputError(f"'{edge}' needs two different species.")
    return tuple(edges)


def _paths(value: Any, species: Collection[str]) -> tuple[tuple[str, str], ...]:
    pairs = [value] if value and all(isinstance(item, str) for item in _listed(value)) else _listed(value)
    for pair in pairs:
        if not isinstance(pair, list) or len(pair) != 2 or set("*?[") & set(f"{pair[0]}{pair[1]}"):
            raise InputError('A path is the names of its two ends: paths = [["x1", "x3"]].')
        for key in pair:
            _check_species(key, species)
    return tuple(dict.fromkeys((source, target) for source, target in pairs))


def _check_names(network: Network, taken: Collection[str]) -> None:
    """Rates are named after species, so two may get one name, or the name of something else."""
    owners: dict[str, Edge] = {}
    for edge in network.allowed:
        for rate in edge.rates:
            if (other := owners.setdefault(rate, edge)).source != edge.source:
                message = f"'{edge}' and '{other}' would share the rate {rate}. Rename a species."
                raise InputError(message, ("initial", edge.source))
    for rate in [*owners, *(f"{kind}_{key}" for key in network.species for kind in ("gamma", "nu"))]:
        if rate in taken:
            raise InputError(f"'{rate}' is the name of one of the network's rates. Rename it.", ("network",))
