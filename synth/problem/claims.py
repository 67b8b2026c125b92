"""The claims of a problem, with every name accounted for."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from reach.errors import InputError, suggestion
from reach.expression import Expr, name, names, substitute
from reach.expression.text import is_mode_test
from reach.model.ensemble import Ensemble
from reach.model.system import entry
from stlset.claim import Claim
from stlset.logic.formula import Formula, with_forever
from synth.problem.comparison import Comparison
from synth.problem.names import Names, Scope, Symbol
from synth.problem.scenario import Scenario, owned, scenario
from synth.problem.sections import (
    DECLARING,
    Sections,
    Where,
    defined_by_some,
    in_modes,
    layers,
    mentioned,
    states,
)


def lowered(problem: Sections) -> tuple[dict[str | None, Scenario], list[Claim]]:
    """The problem itself and then each scenario: their own runs, and what is claimed of them."""
    _check_meanings(problem)
    table = Names(problem)
    for title, layer in layers(problem).items():
        with owned(problem, title, table):
            _check_model(layer, table.known[title], defined_by_some(problem))
    scenarios = {title: scenario(problem, title, table) for title in layers(problem)}
    claims = []
    for title in scenarios:
        with owned(problem, title, table):
            claims.append(_claim(problem, title, scenarios, table))
    _check_labels(claims)
    return scenarios, claims


def unknown_name(key: str, known: Collection[str], where: Where = ()) -> InputError:
    if is_mode_test(name(key)):
        hint = suggestion(key, known) or f" Add [modes.{key.partition('(')[2][:-1]}]."
        return InputError(f"{key} names no mode.{hint}", where)
    hint = suggestion(key, known) or " Add it to [constants] or [parameters]."
    return InputError(f"'{key}' is not defined.{hint}", where)


def _check_meanings(problem: Sections) -> None:
    """One name has one meaning. The system checks that too, but does not see parameters or every mode."""
    stateful = {key for layer in layers(problem).values() for key in states(problem, layer)}
    for key in problem.get("parameters", {}):
        taken = [f"[{s}]" for s in DECLARING if s != "parameters" and key in problem.get(s, {})]
        taken += ["a state"] * (key in stateful) + ["the language"] * (key in ("t", "pi"))
        if taken:
            raise InputError(
                f"'{key}' is already taken by {taken[0]}. Keep one meaning.", ("parameters", key)
            )
    for key, (mode, *_) in in_modes(problem, "definitions").items():
        for section in "constants", "parameters", "disturbances", "inputs":
            if any(key in layer.get(section, {}) for layer in layers(problem).values()):
                raise InputError(
                    f"'{key}' is already taken by [{section}]. A mode can only replace a definition: "
                    f'use a new name, which [definitions] sets to "{key}".',
                    ("modes", mode, "definitions", key),
                )
    for key, (mode, *_) in in_modes(problem, "dynamics").items():
        if key not in problem.get("initial", {}):
            hint = suggestion(key, problem.get("initial", {})) or " Add it to [initial]."
            raise InputError(f"The state '{key}' has no start.{hint}", ("modes", mode, "dynamics", key))


def _check_names(entries: list[tuple[Where, object]], known: set[str], local: set[str]) -> None:
    if mentioned([value for _, value in entries]) <= known:
        return
    for where, value in entries:
        if strangers := mentioned(value) - known:
            if (key := min(strangers)) in local:
                raise InputError(
                    f"Only some modes define '{key}'. Give it a value in [definitions] too.", where
                )
            raise unknown_name(key, known, where)


def _check_model(sections: Sections, known: set[str], local: set[str]) -> None:
    _check_names(list(_entries(sections)), known, local)
    for title, mode in sections.get("modes", {}).items():
        entries: list[tuple[Where, object]] = [
            (("modes", title, section, key), value)
            for section in mode
            for key, value in mode[section].items()
        ]
        _check_names(entries, known | mode.get("definitions", {}).keys(), local)
    if local and (spec := sections.get("spec")):
        _check_names([(("spec", key), f) for key, f in spec.items()], mentioned(spec) - local, local)


def _entries(sections: Sections) -> Iterator[tuple[Where, object]]:
    for section in "initial", "constants", "inputs", "definitions", "dynamics":
        yield from (((section, key), value) for key, value in sections.get(section, {}).items())
    for i, event in enumerate(sections.get("events", ())):
        place: Where = ("events", i)
        yield from ((place + where, value) for where, value in event.entries())
    for section in "constants", "inputs":
        yield from (
            (("prepare", section, k), v) for k, v in sections.get("prepare", {}).get(section, {}).items()
        )


def _claim(
    problem: Sections, title: str | None, scenarios: Mapping[str | None, Scenario], table: Names
) -> Claim:
    own = scenarios[title]

    def spec_of(owner: str | None) -> dict[str, Any]:
        declared, spec = "inf" in table.known[owner], layers(problem)[owner].get("spec", {})
        return {key: f if declared or f is False else with_forever(f) for key, f in spec.items()}

    stated = spec_of(title)
    written: dict[str, Formula] = {key: f for key, f in stated.items() if f is not False}
    for key in stated.keys() - written.keys() - problem.get("spec", {}).keys():
        hint = suggestion(key, problem.get("spec", {}))
        raise InputError(f"The problem has no requirement '{key}' to drop.{hint}", ("spec", key))
    # A comparison is about the scenario that states it: `mutant.x <= 0.5*x` cannot hold in the mutant.
    inherited = {key: f for key, f in spec_of(None).items() if mentioned(f) <= table.known[None]}
    meanings: dict[str, Expr] = dict(own.aliases)
    wanted: dict[Scope, dict[str, str]] = {}
    read: dict[str, set[Scope]] = {}  # the scenarios whose runs each requirement reads
    for key, formula in written.items():
        for word in names(*formula.expressions()):
            symbol = _reading(word, title, table, ("spec", key))
            if symbol.scope in (None, Scope(title)):
                (meanings[word],) = own.localised([name(symbol.name)])
            elif symbol.scope is not None:
                meanings[word] = name(table.spelling(symbol))
                wanted.setdefault(symbol.scope, {})[symbol.name] = key
                read.setdefault(key, set()).add(symbol.scope)
    comparison = Comparison(Scope(title), own.ensemble, table)
    for scope, uses in wanted.items():
        with entry("spec", next(iter(uses.values()))):
            comparison.add(scope, scenarios[scope.scenario], uses)
    spec = written if title is None else {k: f for k, f in (inherited | stated).items() if f is not False}
    requirements = {key: f.rewritten(lambda roots: substitute(roots, meanings)) for key, f in spec.items()}
    if comparison.ensemble.assume and wanted:
        _check_coverage(requirements, read, Scope(title), own.ensemble, comparison)
    hold = problem.get("after_horizon") == "hold"
    claim = Claim(comparison.ensemble, requirements, problem["horizon"], hold, title)
    if hold and claim.is_endless:
        raise InputError(
            "Signals cannot be held in a claim for all time. Remove this line.", ("after_horizon",)
        )
    return claim


def _check_coverage(
    spec: Mapping[str, Formula],
    read: Mapping[str, set[Scope]],
    scope: Scope,
    own: Ensemble,
    comparison: Comparison,
) -> None:
    """Each requirement must cover all the runs that the scenarios which it reads allow."""
    varying = {*own.system.states, *own.system.disturbances, *own.ranges}
    for key, formula in spec.items():
        reads_own = key not in read or varying & mentioned(own.written_out(map(name, mentioned(formula))))
        if other := comparison.narrowing(read.get(key, set()) | ({scope} if reads_own else set())):
            cure = "Move the comparison to a scenario that requires nothing else"
            raise InputError(
                f"'assume' allows other values of a shared range in {_described(other.scenario)}, which "
                f"would leave runs out of '{key}'. "
                f"{cure if reads_own else 'State it in the scenario that it is about'}.",
                ("spec", min((k for k in read if other in read[k]), default=key)),
            )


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
