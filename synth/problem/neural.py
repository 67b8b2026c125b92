"""[neural]: a continuous network's outputs are definitions, and a sampled one's are states that jump."""

import itertools

from reach.errors import InputError
from reach.expression import ZERO, Expr, evaluate, name, names, walk
from reach.expression.layers import outputs
from reach.expression.network import Network, Output
from reach.model.events import Event
from reach.model.system import entry
from synth.problem.claims import unknown_name
from synth.problem.sections import (
    DECLARING,
    Sections,
    declared,
    expressions,
    in_modes,
    layers,
    mentioned,
    rewritten,
)


def network_of(section: Sections, seed: int = 0) -> Network:
    """The network of one [neural.NAME]. One that is still to be trained gets random weights."""
    if "network" in section:
        return section["network"]
    widths = len(section["inputs"]), *section["layers"], len(section["outputs"])
    return Network.random(widths, section["activation"], seed)


def networks(problem: Sections) -> dict[str, Network]:
    """Each network by its name. Two that are still to be trained are never equal."""
    return {key: network_of(section, i) for i, (key, section) in enumerate(problem.get("neural", {}).items())}


def is_trained(section: Sections) -> bool:
    """Whether `solve` trains this network."""
    return "layers" in section or section.get("train", False)


def written_out(problem: Sections) -> Sections:
    """The same problem without [neural]. The samplings follow the other events, which keep their places."""
    if "neural" not in problem:
        return problem
    _check_outputs(problem)
    definitions: dict[str, Expr] = {}
    samplings = []
    for key, network in networks(problem).items():
        section = problem["neural"][key]
        with entry("neural", key, "inputs"):
            values = outputs(network, section["inputs"])
        if len(values) != len(section["outputs"]):
            message = f"The network has {len(values)} outputs, but {len(section['outputs'])} are named."
            raise InputError(message, ("neural", key, "outputs"))
        named = dict(zip(section["outputs"], values, strict=True))
        if "every" in section:
            with entry("neural", key, "every"):
                samplings.append(Event(named, every=section["every"], samples=True))
        else:
            definitions |= named
    held = {key: ZERO for event in samplings for key in event.set}

    def with_samplings(layer: Sections) -> Sections:
        return layer | {"events": [*layer["events"], *samplings]} if "events" in layer else layer

    result = with_samplings({"events": []} | problem) | {
        "definitions": problem.get("definitions", {}) | definitions,
        "dynamics": problem.get("dynamics", {}) | held,
        "initial": held | problem.get("initial", {}),
        "scenarios": {key: with_samplings(layer) for key, layer in problem.get("scenarios", {}).items()},
    }
    del result["neural"]
    _check_reads(problem, declared(result, result), held.keys() - problem.get("initial", {}).keys())
    return result


def with_networks_named(problem: Sections) -> Sections:
    """The same problem with a [neural] entry for each network in its expressions, as a JAX function gives."""
    if not any(isinstance(node.op, Output) for node in walk(expressions(problem))):
        return problem
    taken = mentioned(problem).union(*(declared(problem, layer) for layer in layers(problem).values()))
    named = dict(problem.get("neural", {}))
    taken |= {*named, *(key for section in named.values() for key in section["outputs"])}
    titles = (f"network_{i}" for i in itertools.count(1))
    unused = (title for title in titles if not any(key.startswith(title) for key in taken))
    calls: dict[tuple[Network, tuple[Expr, ...]], str] = {}

    def visit(node: Expr, *args: Expr) -> Expr:
        if not isinstance(node.op, Output):
            return Expr(node.op, args, node.value)
        if (call := (node.op.network, args)) not in calls:
            calls[call] = next(unused)
        return name(f"{calls[call]}_{node.op.place + 1}")

    result = rewritten(problem, lambda roots: evaluate(roots, visit))
    added = {
        title: {
            "network": network,
            "inputs": list(args),
            "outputs": [f"{title}_{i + 1}" for i in range(network.outputs)],
        }
        for (network, args), title in calls.items()
    }
    return result | {"neural": result.get("neural", {}) | added}


def _check_outputs(problem: Sections) -> None:
    taken = dict.fromkeys(("t", "pi"), "the language")
    taken |= {k: "a mode" for section in ("dynamics", "definitions") for k in in_modes(problem, section)}
    for layer in layers(problem).values():
        taken |= {key: f"[{section}]" for section in DECLARING for key in layer.get(section, {})}
    for title, section in problem["neural"].items():
        for key in section["outputs"]:
            if key in taken:
                message = f"'{key}' is already taken by {taken[key]}. An output needs a new name."
                raise InputError(message, ("neural", title, "outputs"))
            taken[key] = f"[neural.{title}]"


def _check_reads(problem: Sections, known: set[str], unset: set[str]) -> None:
    for title, section in problem["neural"].items():
        for field in "inputs", "every":
            if strangers := mentioned(section.get(field)) - known:
                raise unknown_name(min(strangers), known, ("neural", title, field))
    for layer in layers(problem).values():
        for key, start in layer.get("initial", {}).items():
            if isinstance(start, Expr) and (early := unset.intersection(names(start))):
                message = f"'{min(early)}' has no value before its first sample. Give it one in [initial]."
                raise InputError(message, ("initial", key))
