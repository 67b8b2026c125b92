"""The folder that keeps a discovery, and earlier results as starts."""

import hashlib
import io
import json
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reach.errors import InputError, suggestion
from synth.answers.discovery import Discovery
from synth.answers.result import Result
from synth.files.atomic import write_atomically
from synth.files.numbers import to_json
from synth.files.parameters import flattened, read_record
from synth.files.source import LocatedError
from synth.networks.edges import Graph, read_edge
from synth.networks.graphs import joined
from synth.networks.ranking import Standing
from synth.networks.section import Network

if TYPE_CHECKING:
    from synth.networks.search import GraphSearch

FORMAT = 1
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


class Folder:
    """`identity` is everything that decides the course of a search. Only the same search may resume."""

    def __init__(self, path: Path, source: Path | None, identity: Any) -> None:
        self.path, self._checkpoint = path, path / "checkpoint.npz"
        self._identity = hashlib.sha256(to_json(identity).encode()).hexdigest()
        if source and source.resolve().parent == path.resolve() and source.match("network*.toml"):
            raise InputError(
                f"--out {path} could overwrite {source.name}. Rename it, or choose another folder."
            )

    def save_result(self, found: Discovery) -> None:
        """`result.json` and `network.toml`, then `result_2.json` and `network_2.toml`, and so on."""
        from synth.networks.drawing import drawing

        for i, result in enumerate([found, *found.networks[1:]], 1):
            suffix = f"_{i}" * (i > 1)
            self._write(f"network{suffix}.toml", result.problem.to_toml().encode())
            self._write(f"result{suffix}.json", result.to_json().encode())
        self._write("network.svg", drawing(found))

    def save(self, search: "GraphSearch") -> None:
        import numpy as np

        group, trainer = list(search.archive.values()), search.trainer
        record = {
            "format": FORMAT,
            "identity": self._identity,
            "species": len(search.network.species),
            "done": search.done,
            "log": search.log,
            "scales": [*trainer.scales.tolist(), trainer.cost_scale],
            "graphs": [list(map(str, one.graph)) for one in group],
        }
        content = io.BytesIO()
        np.savez(
            content,
            record=np.frombuffer(json.dumps(record).encode(), np.uint8),
            positions=np.concatenate(
                [[], *(one.position[search.graph_trainer.uses(one.graph)] for one in group)]
            ),
            scores=np.array([[*one.margins, one.cost] for one in group]),
        )
        self._write(self._checkpoint.name, content.getvalue())

    def load(self, begin: Callable[[int], "GraphSearch"]) -> "GraphSearch | None":
        """The saved search, if there is one. `begin` makes a new search over so many species."""
        import numpy as np

        from synth.networks.search import Candidate

        if not self._checkpoint.exists():
            return None
        advice = "Delete it, or choose another folder for --out."
        try:
            with np.load(self._checkpoint) as file:
                record, positions, scores = (
                    json.loads(file["record"].tobytes()),
                    file["positions"],
                    file["scores"],
                )
            same = (record["format"], record["identity"]) == (FORMAT, self._identity)
        except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile):
            raise InputError(f"{self._checkpoint}: This is not a checkpoint of discover. {advice}") from None
        if not same:
            other = "problem, method, start or seed" if record["format"] == FORMAT else "version of stlsynth"
            raise InputError(f"{self._checkpoint}: This checkpoint is from another {other}. {advice}")
        search = begin(record["species"])
        search.done, search.log = record["done"], [Standing(*row) for row in record["log"]]
        search.trainer.scales, search.trainer.cost_scale = (
            np.array(record["scales"][:-1]),
            record["scales"][-1],
        )
        for edges, row in zip(record["graphs"], scores, strict=True):
            graph, position = tuple(map(read_edge, edges)), search.space.low.copy()
            used = search.graph_trainer.uses(graph)
            position[used], positions = np.split(positions, [used.sum()])
            search.archive[graph] = Candidate(graph, position, row[:-1], float(row[-1]))
        return search

    def _write(self, name: str, content: bytes) -> None:
        write_atomically(self.path / name, content)
