"""Search, prove, and add a hidden species for as long as nothing is proved."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reach.deadline import Deadline
from reach.errors import InputError, suggestion
from stlset.outcome import Verdict
from synth.answers.discovery import Discovery
from synth.formats.run_folder import DISCOVER_RESULTS, RunFolder, opened
from synth.loading import Problem
from synth.networks.equations import ordinary_problem
from synth.networks.graphs import check_constraints, missing_paths, repaired
from synth.networks.section import Network, read_network
from synth.networks.starts import Start, read_starts

if TYPE_CHECKING:
    from synth.networks.search import GraphSearch

METHODS = ("default", "paper")
CARRIED = 16  # networks that go on into a search with one more species


def discover(
    problem: Problem,
    *,
    seed: int = 0,
    method: str = "default",
    gap: float = 0.02,
    deadline: Deadline | None = None,
    progress: Callable[[str], None] | None = None,
    out: str | Path | None = None,
    start_from: Any = None,
    inputs: Iterable[Path] = (),
) -> Discovery:
    """Find a network and its rates, and prove them. Without a proof, the best attempt is `unknown`.

    The folder `out` keeps the networks as ordinary problems, their results, a drawing, and a checkpoint.
    None of them may replace the problem's files, or other `inputs`.
    """
    if (method := str(method).lower()) not in METHODS:
        hint = suggestion(method, METHODS) or f" Choose from: {', '.join(METHODS)}."
        raise InputError(f"There is no method '{method}'.{hint}")
    network = read_network(problem, self_edges=method != "paper")
    check_constraints(network)
    ordinary_problem(network, ())  # refuses what is wrong in the other sections
    starts = [] if start_from is None else read_starts(start_from, network)
    identity, deadline = [problem.identity, method, seed, starts], deadline or Deadline()

    def begin(species: int) -> GraphSearch:
        from synth.networks.evolution import Evolution, default_trainer
        from synth.networks.paper import PaperSearch, paper_trainer

        grown = network.grown(species - len(network.species))
        options = seed, deadline, progress or (lambda text: None)
        if method == "paper":
            return PaperSearch(paper_trainer(grown), *options)
        return Evolution(default_trainer(grown), *options)

    with opened(out, DISCOVER_RESULTS, identity, [*problem.files, *inputs]) as folder:
        from synth.networks.checkpoint import restored

        if folder:  # imported now, since after the time limit it would delay the answer
            importlib.import_module("synth.networks.drawing")
        search = (folder and folder.resume(partial(restored, begin))) or begin(_first_size(network, starts))
        found = _grow_until_proved(search, begin, starts, folder, gap, repair=method != "paper")
        if folder:
            _save(found, folder, deadline)
    return found


def _grow_until_proved(
    search: GraphSearch,
    begin: Callable[[int], GraphSearch],
    starts: list[Start],
    folder: RunFolder | None,
    gap: float,
    repair: bool,
) -> Discovery:
    from synth.networks.proofs import NetworkProver

    while True:
        _run(search, starts, folder)
        results = NetworkProver(search, gap, repair).results()
        if results[0].verdict == Verdict.PROVED or not search.network.spare or search.deadline.passed:
            break
        search.report(f"Nothing is proved so far. Adding the species {search.network.spare[0]}")
        starts = [(one.graph, search.graph_trainer.values(*one[:2])) for one in search.ranked()[:CARRIED]]
        search = begin(len(search.network.species) + 1)
    return Discovery.of(results, len(search.archive), len(search.log))


def _save(found: Discovery, folder: RunFolder, deadline: Deadline) -> None:
    """`result.json` and `network.toml`, then `result_2.json` and `network_2.toml`, and so on."""
    texts: dict[str, str] = {}
    for i, result in enumerate([found, *found.networks[1:]], 1):
        suffix = f"_{i}" * (i > 1)
        texts |= {f"network{suffix}.toml": result.problem.to_toml(), f"result{suffix}.json": result.to_json()}
    if folder.save_results(texts, deadline.passed):
        from synth.networks.drawing import drawing

        folder.write("network.svg", drawing(found, deadline=deadline))


def _first_size(network: Network, starts: list[Start]) -> int:
    """The named species, and as many hidden ones as the starts and the required paths need."""
    used = {end for graph, _ in starts for edge in graph for end in edge}
    while used.intersection(network.spare) or missing_paths(network, network.allowed):
        network = network.grown(1)
    return len(network.species)


def _run(search: GraphSearch, starts: list[Start], folder: RunFolder | None) -> None:
    from synth.networks.checkpoint import stored
    from synth.networks.search import Child

    random = search.random()
    seeds = [
        Child(repaired(search.network, graph, random), search.graph_trainer.position(v))
        for graph, v in starts
    ]
    search.report("Compiling one program for all graphs")
    while not search.archive or not (search.done or search.deadline.passed):
        search.step(() if search.log else seeds)
        if folder and not search.deadline.passed:
            folder.save_checkpoint(*stored(search))
