"""Graphs, their equations and constraints, and discovery from end to end."""

import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

import synth
from reach.deadline import Deadline
from reach.expression import floats
from synth.networks import EDGE_TYPES, EdgeType, graphs, paper
from synth.networks.edges import read_edge
from synth.networks.equations import ordinary_problem, switched_problem, switches
from synth.networks.evolution import Evolution
from synth.networks.mutations import Mutator, roles
from synth.networks.ranking import Standing, preferred
from synth.networks.section import read_network

ALL_TYPES = [kind.name for kind in EDGE_TYPES.values()]
FOLLOWER = """
horizon = 6
[initial]
a = 0
b = 0
[constants]
signal = [0.9, 1.1]
[network]
rates = [0.1, 2]
drive = { a = "signal" }
[scenarios.on.spec]
rises = "always[4,6] (b >= 0.5)"
bounded = "always (b <= 1.5)"
[scenarios.off]
constants.signal = 0
spec.silent = "always (b <= 0.3)"
"""


def problem(species="abc", sections=None, **network):
    given = {"horizon": 4, "initial": dict.fromkeys(species, 1), "spec": f"always ({species[-1]} <= 2)"}
    return synth.Problem(**given | (sections or {}), network={"rates": [0.125, 2]} | network)


def graph(*texts):
    return tuple(sorted(map(read_edge, texts)))


def slopes(ordinary, values):
    return floats.values(list(ordinary.claim().ensemble.system.dynamics.values()), values)


def test_the_equations_are_the_hill_equations():
    ordinary = ordinary_problem(read_network(problem(drive={"a": 0.5})), graph("a -> c", "b -| c", "a -| b"))
    values = {"a": 2, "b": 3, "c": 5, "gamma_a": 1, "gamma_b": 2, "gamma_c": 3, "nu_b": 7, "nu_c": 11}
    values |= {"K_a_b": 0.5, "K_a_c": 0.25, "K_b_c": 2}
    assert ordinary.parameters.keys() == values.keys() - set("abc")
    assert slopes(ordinary, values) == pytest.approx([0.5 - 2, 7 / 3 - 6, 11 / 20 - 15])


def test_sequestration_and_logistic_growth():
    ordinary = ordinary_problem(read_network(problem("ab", edge_types=ALL_TYPES)), graph("b >< a", "b ~> b"))
    values = {"a": 2, "b": 3, "gamma_a": 1, "gamma_b": 1, "eta_a_b": 0.5, "r_b_b": 2, "C_b_b": 4}
    assert slopes(ordinary, values) == pytest.approx([-2 - 3, -3 - 3 + 1.5])


def test_a_new_type_of_edge_is_one_definition(monkeypatch):
    conversion = EdgeType("conversion", ("k",), on_target="k*source", on_source="-(k*source)")
    monkeypatch.setitem(EDGE_TYPES, "=>", conversion)
    network = read_network(problem("ab", edge_types="conversion", self_edges=False))
    assert network.allowed == graph("a => b", "b => a")
    values = {"a": 2, "b": 3, "gamma_a": 1, "gamma_b": 1, "k_a_b": 5}
    assert slopes(ordinary_problem(network, graph("a => b")), values) == pytest.approx([-12, 7])


@pytest.mark.parametrize("hill", [1, 2, 2.5])
def test_the_switches_give_each_graph_its_own_equations(hill):
    network, random = read_network(problem(hill=hill, edge_types=ALL_TYPES)), np.random.default_rng(0)
    everything = switched_problem(network)
    for size in range(12):
        edges = graphs.joined((), (graphs.pick(network.allowed, random) for _ in range(size)))
        values = {key: random.uniform(0.1, 2) for key in [*"abc", *everything.parameters]}
        values |= {key: float(on) for key, on in switches(network, edges).items()}
        assert slopes(everything, values) == pytest.approx(slopes(ordinary_problem(network, edges), values))


def test_known_rates_and_knockouts_of_rates_that_a_graph_lacks():
    sections = {"constants": {"gamma_a": 3}, "scenarios": {"knockout": {"constants": {"nu_b": 0}}}}
    network = read_network(problem("ab", sections | {"minimize": "nu_a + nu_b"}))
    assert list(ordinary_problem(network, ()).parameters) == ["gamma_b"]
    knockout = ordinary_problem(network, graph("a -> b")).claim("knockout").ensemble
    assert "nu_b" not in knockout.parameters


def test_every_child_respects_the_constraints():
    rules = {
        "require": ["a -| b"],
        "forbid": ["* -> e", "a * e", "c -| *"],
        "paths": [["a", "e"], ["d", "d"]],
    }
    network, random = read_network(problem("abcde", **rules)), np.random.default_rng(0)
    mutator = Mutator(network, *roles(network), random)
    ours, theirs = mutator.fresh(), paper.random_graph(network, random)
    for _ in range(100):
        ours = mutator.crossed(mutator.child(ours), mutator.fresh())[0]
        theirs = paper.mutated(network, theirs, random)
        for edges in ours, theirs:
            texts = ", ".join(map(str, edges))
            assert "a -| b" in texts and not re.search(r"-> e|a .. e|c -\|", texts)
            assert "e" in graphs.downstream(edges, "a") and "d" in graphs.downstream(edges, "d")
            assert len({edge[::2] for edge in edges}) == len(edges)
        both_ways = [arrow for edge in theirs for arrow in (edge[::2], edge[::-2])]
        assert graphs.reached(both_ways, "a") == set("abcde")


def test_edges_that_cannot_matter_are_trimmed():
    network = read_network(problem("abcd", require="a -> b"))
    edges = graph("a -> b", "b -> a", "c -| d", "d -> a")
    assert graphs.trimmed(network, edges, roles(network)[0]) == graph("a -> b", "c -| d")


def test_the_first_population_is_sparse():
    network, random = read_network(problem("abcdef"), self_edges=False), np.random.default_rng(0)
    sizes = [len(paper.random_graph(network, random)) for _ in range(100)]
    assert min(sizes) == 5 and 9 <= max(sizes) <= 11


def test_the_fitness_is_equation_7_and_keeps_its_order_below_zero():
    assert paper.fitness(np.array([0.1]), np.array([7]), 0.25, 6) == pytest.approx([0.4 + 1 - 2 / 30])
    for best in 0.0, -0.5:
        scores = paper.fitness(best - np.array([0, 0, 1, np.inf]), np.array([5, 6, 5, 5]), best, 6)
        assert scores[0] == 2 and (np.diff(scores) < 0).all()


def test_the_first_network_has_the_fewest_edges_within_five_percent():
    rows = [
        (True, 1.0, 6),
        (True, 0.99, 5),
        (True, 0.96, 3),
        (True, 0.955, 3),
        (True, 0.94, 2),
        (False, 9, 0),
    ]
    order = preferred(problem(), [Standing(*row) for row in rows], lambda own: own)
    assert [own.value for own in order] == [0.96, 0.99, 0.94, 0.955, 1.0, 9]


def test_other_ways_to_type_the_section():
    clean = read_network(problem(require=["a -> b"], forbid=["* -| c"], paths=[["a", "c"]]))
    typed = read_network(problem(Require="a→b", forbid=" *-|c ", paths=["a", "c"], hill="2.0"))
    assert (typed.allowed, typed.required, typed.paths) == (clean.allowed, clean.required, clean.paths)
    by_kind = read_network(problem(rates={"gamma": [1, 2], "NU": [3, 4], "k": [5, 6]}))
    assert ordinary_problem(by_kind, graph("a -> b")).parameters["K_a_b"] == (5, 6)


@pytest.mark.parametrize(
    ("network", "words"),
    [
        ({"hil": 2}, "Did you mean 'hill'"),
        ({"hill": 0}, "from 1 to 16"),
        ({"hill": [1, 2]}, "one number"),
        ({"rates": 1}, "such as rates"),
        ({"rates": [2, 1]}, "reversed"),
        ({"rates": [-1, 1]}, "positive"),
        ({"rates": {"gamma": [1, 2]}}, "'K' has no range"),
        ({"drive": {"A": 1}}, "Did you mean 'a'"),
        ({"drive": {"a": "signal"}}, "'signal' is not defined"),
        ({"drive": {"a": [1, 2]}}, "A range belongs"),
        ({"require": ["a <- b"]}, "not an edge"),
        ({"require": [3]}, "not an edge"),
        ({"require": ["* -> b"]}, "not an edge"),
        ({"forbid": ["z* -> b"]}, "'z*' is not a species"),
        ({"paths": [["a", "b", "c"]]}, "two ends"),
        ({"paths": 3}, "two ends"),
        ({"edge_types": ["activaton"]}, "Did you mean 'activation'"),
        ({"self_edges": 3}, "true or"),
        ({"extra_species": 1.5}, "whole number"),
        ({"extra_species": 10**9}, "the limit is 30"),
        ({"require": ["a -| b"], "forbid": ["* -| b"]}, "'a -| b' is required, but '* -| b' forbids"),
        ({"require": ["a -| b", "a -> b"]}, "'a -> b' and 'a -| b' are both required"),
        ({"require": ["a -> a"], "self_edges": False}, "self_edges = false forbids"),
        ({"paths": [["a", "c"]], "forbid": ["a * c", "b * c", "c -> a"]}, "ruled out by 'a * c', 'b * c'."),
    ],
)
def test_refusals_name_their_cause(network, words):
    with pytest.raises(synth.InputError, match=re.escape(words)):
        synth.discover(problem(**network))


def test_refusals_beyond_the_section(tmp_path):
    with pytest.raises(synth.InputError, match="would share the rate K_a_b_c"):
        synth.discover(problem(["a", "a_b", "b_c", "c"]))
    with pytest.raises(synth.InputError, match="'z' is not defined"):
        synth.discover(problem(sections={"spec": "always (z <= 1)"}))
    with pytest.raises(synth.InputError, match="'z' is not a species"):
        synth.discover(problem(), start_from={"edges": ["z -> a"]})
    with pytest.raises(synth.InputError, match="no method"):
        synth.discover(problem(), method="papr")
    (path := tmp_path / "network.toml").write_text(FOLLOWER)
    with pytest.raises(synth.InputError, match="must not overwrite"):
        synth.discover(synth.load(path), out=tmp_path)
    path.write_text(FOLLOWER.replace("[0.1, 2]", "[2, 0.1]"))
    with pytest.raises(synth.InputError, match="line 9"):
        synth.discover(synth.load(path))


def test_a_network_is_found_proved_saved_and_resumed(tmp_path):
    (path := tmp_path / "follower.toml").write_text(FOLLOWER)
    deadline, said = Deadline(), []

    def interrupt(text):
        if text.startswith("Generation 2"):
            deadline.interrupt()

    stopped = synth.discover(synth.load(path), out=tmp_path, time_limit=deadline, progress=interrupt)
    assert stopped.verdict == "unknown" and "interrupted" in stopped.reason
    found = synth.discover(synth.load(path), out=tmp_path, progress=said.append)
    assert said[1].startswith("Generation 2")
    assert found.to_json() == synth.discover(synth.load(path)).to_json()
    # The silent scenario caps the margin at 0.3.
    assert (found.verdict, found.edges) == ("proved", ["a -> b"]) and 0.29 < found.robustness[0] <= 0.3
    saved = json.loads((tmp_path / "result.json").read_text())
    assert saved["shared_edges"] == ["a -> b"]
    # Every other graph that holds only adds idle edges to this one.
    assert [(each["verdict"], each["edges"]) for each in saved["networks"]] == [("proved", ["a -> b"])]
    assert synth.verify(synth.load(tmp_path / "network.toml"), tmp_path / "result.json").verdict == "proved"
    assert "<svg" in (tmp_path / "network.svg").read_text()
    with pytest.raises(synth.InputError, match="another problem"):
        synth.discover(synth.load(path), out=tmp_path, seed=1)


def test_a_hidden_species_is_added_when_the_named_one_cannot_pulse():
    sections = {"horizon": 10, "initial": {"x": 0}}
    sections["spec"] = {"up": "eventually[0,4] (x >= 0.6)", "down": "always[8,10] (x <= 0.3)"}
    found = synth.discover(problem("x", sections, extra_species=2, self_edges=False, rates=[0.125, 4]))
    assert found.verdict == "proved" and list(found.problem.document["initial"]) == ["x", "hidden1"]
    offered = [frozenset(each.extras["edges"]) for each in found.networks]
    assert len(set(offered)) == len(offered) > 1
    assert set(found.extras["shared_edges"]) == frozenset.intersection(*offered)


def test_measurements_choose_the_edge_and_its_rates():
    time = np.linspace(0, 4, 9)
    sections = {"initial": {"a": 1, "b": 0}, "constants": {"gamma_a": 0}}
    sections["observations"] = {"time": time, "b": 1.25 * (1 - np.exp(-0.8 * time))}
    found = synth.discover(problem("ab", sections, forbid=["* * a"], edge_types="activation"))
    assert (found.verdict, found.edges) == ("proved", ["a -> b"]) and found.extras["misfit"] < 1e-4
    assert found.values["gamma_b"] == pytest.approx(0.8, rel=0.03)


def test_an_earlier_result_is_trained_in_the_first_generation(monkeypatch):
    monkeypatch.setattr(Evolution, "_children", lambda self, mutator, count, given: list(given))
    start = {"edges": ["a -| b", "b -> a"], "parameters": {"gamma_b": 2}}
    impossible = problem("ab", {"spec": {"low": "always (b <= 0.5)"}}, forbid="* * a")
    deadline = Deadline()
    found = synth.discover(
        impossible,
        start_from=start,
        time_limit=deadline,
        progress=lambda text: text.startswith("Generation") and deadline.interrupt(),
    )
    assert found.edges == ["a -| b"] and found.extras["graphs_trained"] == 1


def test_the_papers_method_and_a_failure_is_never_refuted():
    found = synth.discover(problem(sections={"spec": {"low": "always (c <= 0.5)"}}), method="paper")
    assert found.verdict == "unknown" and "blocked by 'low'" in found.reason
    assert len(found.edges) == 2 and found.extras["generations"] == 10


def test_the_manuals_example_is_a_network():
    manual = (Path(__file__).parents[2] / "docs" / "networks.md").read_text(encoding="utf-8")
    sections = tomllib.loads(re.search("```toml\n(.*?)```", manual, re.DOTALL)[1])
    assert read_network(synth.Problem(**sections)).paths


def test_a_network_is_found_for_a_cell_that_divides(monkeypatch):
    monkeypatch.setattr(Evolution, "_settled", lambda self: bool(self.log))
    sections = {"initial": {"a": 0, "b": 0}, "events": [{"when": "a >= 1", "set": {"a": "a/2", "b": "b/2"}}]}
    sections["spec"] = {
        "kept": "always[3,4] (b >= 0.3)",
        "divides": "eventually (a >= 0.9)",
        "low": "always (a <= 1.1)",
    }
    found = synth.discover(problem("ab", sections, drive={"a": 1}, forbid="* * a", edge_types="activation"))
    assert (found.verdict, found.edges) == ("proved", ["a -> b"]) and found.robustness[0] > 0.09
    assert len(synth.simulate(found.problem, found, jumps=True)["time"]) > 0
