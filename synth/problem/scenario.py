"""One scenario as a whole problem: its overrides laid over the problem's sections."""

from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from reach.errors import InputError, suggestion
from reach.expression import ZERO, Expr, name, names, substitute
from reach.expression.conditions import Condition, all_conditions
from reach.model.ensemble import Ensemble
from reach.model.system import System
from synth.problem.names import Names, Scope, Symbol
from synth.problem.prepare import Preparation, merged
from synth.problem.sections import Sections, in_terms_of, mentioned, states

# A scenario may move a name between these: a disturbance can become a constant, or a constant an input.
_SOURCES = ("constants", "inputs", "disturbances")


@dataclass(frozen=True)
class Scenario:
    """The runs of a scenario. `aliases` gives the name here of each value that it shadows.

    With `constants.k = "0.1*k"` in the scenario `weak`, the model uses `weak.k` in place of `k`.
    """

    ensemble: Ensemble
    aliases: dict[str, Expr]

    def localised(self, roots: list[Expr]) -> list[Expr]:
        """The user's expressions in this scenario's names."""
        return substitute(roots, self.aliases)


def scenario(problem: Sections, title: str | None, table: Names) -> Scenario:
    """The scenario of that name, or the problem itself for None."""
    changes: Sections = {} if title is None else problem["scenarios"][title]
    overridden = {key for section in _SOURCES for key in changes.get(section, {})}
    _check_used(problem, changes, title)
    parameters = problem.get("parameters", {})
    shadowed = overridden & parameters.keys()
    shadowed |= {k for k, v in changes.get("constants", {}).items() if isinstance(v, Expr) and k in names(v)}
    aliases = {key: name(table.spelling(Symbol(key, scope=Scope(title)))) for key in sorted(shadowed)}

    def local(value: Any, *outer: str) -> Any:
        inner = {key: alias for key, alias in aliases.items() if key not in outer}
        return substitute([value], inner)[0] if inner and isinstance(value, Expr) else value

    tables = {}
    for section in _SOURCES:
        kept = {
            k: local(v) for k, v in problem.get(section, {}).items() if k in shadowed or k not in overridden
        }
        new = {k: local(v, k, *parameters) for k, v in changes.get(section, {}).items()}
        tables[section] = kept | {aliases[k].value if k in aliases else k: v for k, v in new.items()}
    starts = problem.get("initial", {})
    starts = starts | in_terms_of(starts, changes.get("initial", {}))
    initial = {key: local(value) for key, value in starts.items()}
    events = (problem | changes).get("events", [])
    with owned(problem, title, table):
        dynamics = dict.fromkeys(states(problem, changes), ZERO) | problem.get("dynamics", {})
        system = System(
            dynamics,
            problem.get("definitions"),
            tables["disturbances"],
            tables["inputs"],
            events,
            problem.get("modes"),
            (problem | changes).get("start_mode"),
        )
        ensemble = Ensemble(system.substituted(aliases) if aliases else system, initial, tables["constants"])
        if "prepare" in problem or "prepare" in changes:
            entries = merged(problem.get("prepare", {}), changes.get("prepare", {}))
            preparation = Preparation(entries, tables["constants"], parameters, aliases, table)
            ensemble = preparation.applied(system.substituted(aliases), initial)
        for i, event in enumerate(ensemble.system.events):
            if any(not isinstance(time, Expr) and time < 0 for time in event.at):
                raise InputError("An event cannot fire before t = 0. Change its times.", ("events", i, "at"))
        if assume := all_conditions(problem.get("assume", [])):
            ensemble = _assuming(
                ensemble, assume.rewritten(lambda roots: substitute(roots, aliases)), tables["inputs"]
            )
    return Scenario(ensemble, aliases)


def _assuming(runs: Ensemble, assume: Condition, inputs: Container[str]) -> Ensemble:
    """A constant that the preparation overrides has become a step signal, and means its value from 0 on."""
    later = {key: steps.values[-1] for key, steps in runs.system.inputs.items() if key not in inputs}
    assume = assume.rewritten(lambda roots: substitute(runs.written_out(roots), later))
    result = Ensemble(runs.system, runs.initial, runs.fixed | runs.uncertain, runs.start, assume)
    result.central_run()  # which refuses an empty set
    return result


def _check_used(problem: Sections, changes: Sections, title: str | None) -> None:
    """A misspelt override would leave the scenario the same as the problem, and prove the wrong thing."""
    known = {key for section in (*_SOURCES, "parameters") for key in problem.get(section, {})}
    stateful = set(states(problem, changes))
    for section in _SOURCES:
        for key in changes.get(section, {}):
            where = ("scenarios", str(title), section, key)
            if key in stateful:
                raise InputError(f"'{key}' is a state. Override its start with initial.{key}.", where)
            others = {k: v for k, v in changes[section].items() if k != key}
            if key not in known and key not in mentioned(
                [problem | {"scenarios": {}}, changes | {section: others}]
            ):
                raise InputError(f"Nothing uses '{key}'.{suggestion(key, known) or ' Remove it.'}", where)


@contextmanager
def owned(problem: Mapping[str, Any], title: str | None, table: Names | None = None) -> Iterator[None]:
    """Point the input errors raised inside at the scenario's own entry, if it has one."""
    try:
        yield
    except InputError as error:
        if title is not None and error.where:
            section, *rest = error.where
            if table and rest and section in _SOURCES:
                rest[0] = table.symbol(str(rest[0])).name
            own = problem["scenarios"][title].get(section)
            if own is not None and (not rest or not isinstance(own, dict) or rest[0] in own):
                error.where = ("scenarios", title, section, *rest)
        raise
