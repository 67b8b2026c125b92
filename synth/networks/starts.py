"""Earlier results as starts of a discovery."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reach.errors import InputError, suggestion
from synth.answers.result import Result
from synth.formats.parameters import flattened, read_record
from synth.formats.source import LocatedError
from synth.networks.edges import Graph, read_edge
from synth.networks.graphs import joined
from synth.networks.section import Network

Start = tuple[Graph, dict[str, float]]


def read_starts(source: Any, network: Network) -> list[Start]:
    """The networks of a Result, of its JSON file, or of a dict with `edges` and perhaps `parameters`."""
    record = source.record() if isinstance(source, Result) else source
    place = "start_from" if isinstance(record, Mapping) else str(source)
    record = record if isinstance(record, Mapping) else read_record(Path(source))
    others = record.get("networks")
    try:
        return [
            _start(each, network) for each in [record, *(others[1:20] if isinstance(others, list) else ())]
        ]
    except InputError as error:
        raise LocatedError(f"{place}: {error}") from None


def _start(record: Any, network: Network) -> Start:
    if not isinstance(record, Mapping) or not isinstance(record.get("edges"), list | tuple):
        raise InputError('There is no list of `edges`. Give a result of discover, or {"edges": ["a -> b"]}.')
    graph, species = joined((), map(read_edge, record["edges"])), network.species + network.spare
    for key in sorted({end for edge in graph for end in edge[::2]} - set(species)):
        hint = suggestion(key, species) or " Add it to [initial], or remove its edges."
        raise InputError(f"'{key}' is not a species of this problem.{hint}")
    if not isinstance(values := record.get("parameters", {}), Mapping):
        raise InputError('The parameters are an object, such as {"gamma_a": 0.5}.')
    return graph, {key: float(value) for key, value in flattened(values).items()}
