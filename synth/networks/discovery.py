"""Search, prove, and add a hidden species for as long as nothing is proved."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reach.deadline import Deadline
from reach.errors import InputError, suggestion
from stlset.outcome import Verdict
from synth.answers.discovery import Discovery
from synth.loading import Problem
from synth.networks.equations import ordinary_problem
from synth.networks.graphs import check_constraints, missing_paths, repaired
from synth.networks.section import Network, read_network
from synth.networks.storage import Folder, Start, read_starts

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
) -> Discovery:
    """Find a network and its rates, and prove them. Without a proof, the best attempt is `unknown`.

    The folder `out` keeps the networks as ordinary problems, their results, a drawing, and a checkpoint.
    """
    if (method := str(method).lower()) not in METHODS:
        hint = suggestion(method, METHODS) or f" Choose from: {', '.join(METHODS)}."
        raise InputError(f"There is no method '{method}'.{hint}")
    network = read_network(problem, self_edges=method != "paper")
    check_constraints(network)
    ordinary_problem(network, ())  # refuses what is wrong in the other sections
    starts = [] if start_from is None else read_starts(start_from, network)
    folder = (
        None if out is None else Folder(Path(out), problem.path, [problem.identity, method, seed, starts])
    )

    from synth.networks.proofs import NetworkProver

    def begin(species: int) -> GraphSearch:
        from synth.networks.evolution import Evolution, default_trainer
        from synth.networks.paper import PaperSearch, paper_trainer

        grown = network.grown(species - len(network.species))
        options = seed, deadline or Deadline(), progress or (lambda text: None)
        if method == "paper":
            return PaperSearch(paper_trainer(grown), *options)
        return Evolution(default_trainer(grown), *options)

    search = (folder and folder.load(begin)) or begin(_first_size(network, starts))
    while True:
        _run(search, starts, folder)
        results = NetworkProver(search, gap, repair=method != "paper").results()
        if results[0].verdict == Verdict.PROVED or not search.network.spare or search.deadline.passed:
            break
        search.report(f"Nothing is proved so far. Adding the species {search.network.spare[0]}")
        starts = [(one.graph, search.graph_trainer.values(*one[:2])) for one in search.ranked()[:CARRIED]]
        search = begin(len(search.network.species) + 1)
    found = Discovery.of(results, len(search.archive), len(search.log))
    if folder:
        folder.save_result(found)
    return found


def _first_size(network: Network, starts: list[Start]) -> int:
    """The named species, and as many hidden ones as the starts and the required paths need."""
    used = {end for graph, _ in starts for edge in graph for end in edge}
    while used.intersection(network.spare) or missing_paths(network, network.allowed):
        network = network.grown(1)
    return len(network.species)


def _run(search: GraphSearch, starts: list[Start], folder: Folder | None) -> None:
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
            folder.save(search)
