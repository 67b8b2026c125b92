"""The claims of a problem, with every name accounted for."""

from collections.abc import Collection, Iterator, Mapping

from reach.errors import InputError, suggestion
from reach.expression import Expr, name, names, substitute
from reach.model.system import entry
from stlset.claim import Claim
from stlset.logic.formula import Formula
from synth.problem.comparison import Comparison
from synth.problem.names import Names, Scope, Symbol
from synth.problem.scenario import Scenario, owned, scenario
from synth.problem.sections import DECLARING, Sections, Where, layers, mentioned


def lowered(problem: Sections) -> tuple[dict[str | None, Scenario], list[Claim]]:
    """The problem itself and then each scenario: their own runs, and what is claimed of them."""
    for key in problem.get("parameters", {}):
        taken = [f"[{s}]" for s in DECLARING if s != "parameters" and key in problem.get(s, {})]
        if taken or key in ("t", "pi"):
            owner = taken[0] if taken else "the language"
            raise InputError(f"'{key}' is already taken by {owner}. Keep one meaning.", ("parameters", key))
    table = Names(problem)
    for title, layer in layers(problem).items():
        with owned(problem, title, table):
            _check_model(layer, table.known[title])
    scenarios = {title: scenario(problem, title, table) for title in layers(problem)}
    claims = []
    for title in scenarios:
        with owned(problem, title, table):
            claims.append(_claim(problem, title, scenarios, table))
    _check_labels(claims)
    return scenarios, claims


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
    problem: Sections, title: str | None, scenarios: Mapping[str | None, Scenario], table: Names
) -> Claim:
    own = scenarios[title]
    written: dict[str, Formula] = layers(problem)[title].get("spec", {})
    # A comparison is about the scenario that states it: `mutant.x <= 0.5*x` cannot hold in the mutant.
    inherited = {key: f for key, f in problem.get("spec", {}).items() if mentioned(f) <= table.known[None]}
    meanings: dict[str, Expr] = dict(own.aliases)
    wanted: dict[Scope, dict[str, str]] = {}
    for key, formula in written.items():
        for word in names(*formula.expressions()):
            symbol = _reading(word, title, table, ("spec", key))
            if symbol.scope in (None, Scope(title)):
                (meanings[word],) = own.localised([name(symbol.name)])
            elif symbol.scope is not None:
                meanings[word] = name(table.spelling(symbol))
                wanted.setdefault(symbol.scope, {})[symbol.name] = key
    comparison = Comparison(own.ensemble, table)
    for scope, uses in wanted.items():
        with entry("spec", next(iter(uses.values()))):
            comparison.add(scope, scenarios[scope.scenario], uses)
    spec = written if title is None else inherited | written
    requirements = {key: f.rewritten(lambda roots: substitute(roots, meanings)) for key, f in spec.items()}
    hold = problem.get("after_horizon") == "hold"
    return Claim(comparison.ensemble, requirements, problem["horizon"], hold, title)


def _reading(word: str, title: str | None, table: Names, where: Where) -> Symbol:
    readings = list(table.readings(word, title))
    if not readings:
        known = table.known.items() if "." in word else ()
        foreign = [f"{Scope(other).prefix}.{key}" for other, keys in known for key in keys]
        raise unknown_name(word, [*table.known[title], *foreign], where)
    if len(readings) > 1:
        first, second = (
            f"the name '{key}'" if scope is None else f"'{key}' of {_described(scope.scenario)}"
            for key, _, scope in readings[:2]
        )
        raise InputError(f"'{word}' may mean {first} or {second}. Rename one of them.", where)
    return readings[0]


def _check_labels(claims: list[Claim]) -> None:
    """Results are keyed by label, so one margin would hide the other."""
    owners: dict[str, str] = {}
    for claim in claims:
        for key in claim.requirements:
            label, owner = claim.label(key), f"'{key}' of {_described(claim.scenario)}"
            if label in owners:
                raise InputError(
                    f"Two requirements would be called '{label}': {owners[label]}, and {owner}. Rename one.",
                    ("scenarios", str(claim.scenario), "spec", key),
                )
            owners[label] = owner


def _described(title: str | None) -> str:
    return "the problem itself" if title is None else f"the scenario '{title}'"
