"""The claims of a problem, with every name accounted for."""

from collections.abc import Collection, Iterator, Mapping

from reach.errors import InputError, suggestion
from reach.expression import Expr, name, names, substitute
from reach.model.system import entry
from stlset.claim import Claim
from stlset.logic.formula import Formula
from synth.experiments.comparison import joined
from synth.experiments.scenario import Scenario, owned, scenario
from synth.files.models import mentioned
from synth.files.schema import Sections, Where

# What a scenario's requirement calls the problem itself, as in `x <= 0.5*base.x`.
BASE = "base"
_DECLARING = ("dynamics", "definitions", "constants", "parameters", "disturbances", "inputs")


def lowered(problem: Sections) -> tuple[dict[str | None, Scenario], list[Claim]]:
    """The problem itself and then each scenario: their own runs, and what is claimed of them."""
    for key in problem.get("parameters", {}):
        taken = [f"[{s}]" for s in _DECLARING if s != "parameters" and key in problem.get(s, {})]
        if taken or key in ("t", "pi"):
            owner = taken[0] if taken else "the language"
            raise InputError(f"'{key}' is already taken by {owner}. Keep one meaning.", ("parameters", key))
    titles = [None, *problem.get("scenarios", {})]
    scenarios = {title: scenario(problem, title) for title in titles}
    known = {title: _known(problem, title) for title in titles}
    claims = []
    for title in titles:
        with owned(problem, title):
            _check_model(problem if title is None else problem["scenarios"][title], known[title])
            claims.append(_claim(problem, title, scenarios, known))
    return scenarios, claims


def _known(problem: Sections, title: str | None) -> set[str]:
    layers = [problem] if title is None else [problem, problem["scenarios"][title]]
    return {"t", *(key for layer in layers for section in _DECLARING for key in layer.get(section, {}))}


def unknown_name(key: str, known: Collection[str], where: Where = ()) -> InputError:
    hint = suggestion(key, known) or " Add it to [constants] or [parameters]."
    return InputError(f"'{key}' is not defined.{hint}", where)


def _check_model(sections: Sections, known: set[str]) -> None:
    entries = list(_entries(sections))
    if mentioned([value for _, value in entries]) <= known:
        return
    for where, value in entries:
        if strangers := mentioned(value) - known:
            raise unknown_name(min(strangers), known, where)


def _entries(sections: Sections) -> Iterator[tuple[Where, object]]:
    for section in "initial", "constants", "inputs", "definitions", "dynamics":
        yield from (((section, key), value) for key, value in sections.get(section, {}).items())
    for i, event in enumerate(sections.get("events", ())):
        yield from ((("events", i, "set", key), value) for key, value in event.set.items())
    for section in "constants", "inputs":
        yield from (
            (("prepare", section, k), v) for k, v in sections.get("prepare", {}).get(section, {}).items()
        )


def _claim(
    problem: Sections,
    title: str | None,
    scenarios: Mapping[str | None, Scenario],
    known: Mapping[str | None, set[str]],
) -> Claim:
    spec: dict[str, Formula] = problem.get("spec", {})
    if title is not None:
        # A comparison is about the scenario that states it: `mutant.x <= 0.5*x` cannot hold in the mutant.
        spec = {key: formula for key, formula in spec.items() if mentioned(formula) <= known[None]}
        spec |= problem["scenarios"][title].get("spec", {})
    prefixes = {BASE: None} | {key: key for key in scenarios if key is not None}
    own = scenarios[title]
    aliases: dict[str, Expr] = dict(own.aliases)
    wanted: dict[str, dict[str, str]] = {}
    for key, formula in spec.items():
        for word in names(*formula.expressions()):
            if word in known[title]:
                continue
            prefix, _, rest = word.partition(".")
            if prefix not in prefixes or rest not in known[prefixes[prefix]]:
                foreign = [f"{p}.{k}" for p, other in prefixes.items() for k in known[other]] if rest else []
                raise unknown_name(word, [*known[title], *foreign], ("spec", key))
            if prefixes[prefix] == title:
                aliases[word] = own.localised([name(rest)])[0]
            else:
                wanted.setdefault(prefix, {})[rest] = key
    ensemble = own.ensemble
    for prefix, uses in wanted.items():
        with entry("spec", next(iter(uses.values()))):
            ensemble = joined(ensemble, prefix, scenarios[prefixes[prefix]], uses)
    requirements = {key: f.rewritten(lambda roots: substitute(roots, aliases)) for key, f in spec.items()}
    return Claim(ensemble, requirements, problem["horizon"], problem.get("after_horizon") == "hold", title)
