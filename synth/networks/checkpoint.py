"""The state of a search over graphs as a checkpoint's record and arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from synth.networks.edges import read_edge
from synth.networks.ranking import Standing
from synth.networks.search import Candidate, GraphSearch


def stored(search: GraphSearch) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    group, trainer = list(search.archive.values()), search.trainer
    record = {
        "species": len(search.network.species),
        "done": search.done,
        "log": search.log,
        "scales": [*trainer.scales.tolist(), trainer.cost_scale],
        "graphs": [list(map(str, one.graph)) for one in group],
    }
    rates = (one.position[search.graph_trainer.uses(one.graph)] for one in group)
    scores = np.array([[*one.margins, one.cost] for one in group])
    return record, {"positions": np.concatenate([[], *rates]), "scores": scores}


def restored(
    begin: Callable[[int], GraphSearch], record: dict[str, Any], arrays: dict[str, Any]
) -> GraphSearch:
    """`begin` makes a new search over so many species."""
    search, positions = begin(record["species"]), arrays["positions"]
    search.done, search.log = record["done"], [Standing(*row) for row in record["log"]]
    *scales, search.trainer.cost_scale = record["scales"]
    search.trainer.scales = np.array(scales)
    for edges, row in zip(record["graphs"], arrays["scores"], strict=True):
        graph, position = tuple(map(read_edge, edges)), search.space.low.copy()
        used = search.graph_trainer.uses(graph)
        position[used], positions = np.split(positions, [used.sum()])
        search.archive[graph] = Candidate(graph, position, row[:-1], float(row[-1]))
    return search
