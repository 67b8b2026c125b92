"""[prepare]: the model runs unscored before t = 0, with other constants and inputs."""

from collections.abc import Collection, Mapping
from fractions import Fraction
from itertools import groupby
from typing import Any

from reach.errors import InputError, suggestion
from reach.expression import Expr, name, names, substitute
from reach.model.ensemble import Ensemble
from reach.model.system import Range, Steps, System, resolved
from synth.problem.names import Names, Role, Symbol
from synth.problem.sections import Sections

_SECTIONS = ("constants", "inputs")
_Levels = dict[Fraction, Expr]


def merged(problem: Sections, scenario: Sections) -> Sections:
    """A scenario's preparation laid over the problem's. As elsewhere, a name may change its section."""
    for layer in problem, scenario:
        if twice := layer.get("constants", {}).keys() & layer.get("inputs", {}):
            message = f"'{min(twice)}' is under both constants and inputs. Keep one."
            raise InputError(message, ("prepare", "inputs", min(twice)))
    overridden = {key for section in _SECTIONS for key in scenario.get(section, {})}
    tables = {
        section: {k: v for k, v in problem.get(section, {}).items() if k not in overridden}
        | scenario.get(section, {})
        for section in _SECTIONS
    }
    return problem | scenario | tables


class Preparation:
    """The overrides before t = 0, in the names of a scenario with these `constants` and `aliases`."""

    def __init__(
        self,
        entries: Sections,
        constants: Mapping[str, Any],
        parameters: Collection[str],
        aliases: Mapping[str, Expr],
        table: Names,
    ) -> None:
        if "duration" not in entries:
            raise InputError("Say how long the model runs before t = 0: duration = 100.", ("prepare",))
        self._start: Fraction = -entries["duration"]
        self._constants, self._aliases, self._table = constants, aliases, table
        self._parameters = set(map(self._local, parameters))
        self._where = {self._local(k): ("prepare", s, k) for s in _SECTIONS for k in entries[s]}
        self._ranges: dict[str, Range] = {}
        self._written = self._levels(entries)
        fixed = {k: v for k, v in constants.items() if isinstance(v, Expr) and k not in self._written}
        self._derived = resolved(fixed, "constants")  # in terms of what is overridden

    def applied(self, system: System, initial: Mapping[str, Any]) -> Ensemble:
        """Runs that start at -duration. Each overridden constant becomes an input that switches at 0.

        Constants that are computed from it follow it, and so do the starts.
        """
        self._check_used(system, initial)
        overrides = self._overrides(system)
        switched = {key: self._named(key, Role.SWITCH) for key in overrides if key not in system.inputs}
        phases = self._phases({key: overrides[key] for key in switched})
        first = phases[self._start]
        inputs = {switched[key].value: _joined(overrides[key], Steps([0], [name(key)])) for key in switched}
        for key, signal in system.inputs.items():
            inputs[key] = _joined(overrides.get(key) or _held(signal, phases), signal)
        model = system.replaced(inputs={}).substituted(self._with_derived(switched))
        self._check_periods(system, overrides)
        # Timed events fire from t = 0 on, so their times keep the later values.
        events = [
            new.replaced(at=old.at, every=old.every)
            for old, new in zip(system.events, model.events, strict=True)
        ]
        model = model.replaced(inputs=inputs, events=events)
        initial = {
            key: substitute(substitute([value], system.definitions), first)[0]
            if isinstance(value, Expr)
            else value
            for key, value in initial.items()
        }
        return Ensemble(model, initial, {**self._constants, **self._ranges}, self._start)

    def _local(self, key: str) -> str:
        return self._aliases[key].value if key in self._aliases else key

    def _named(self, key: str, role: Role) -> Expr:
        return name(self._table.spelling(Symbol(self._table.symbol(key).name, role)))

    def _with_derived(self, values: dict[str, Expr]) -> dict[str, Expr]:
        return dict(zip(self._derived, substitute(self._derived.values(), values), strict=True)) | values

    def _phases(self, overrides: Mapping[str, _Levels]) -> dict[Fraction, dict[str, Expr]]:
        """The overridden and derived constants, from each time at which one of them changes."""
        phases: dict[Fraction, dict[str, Expr]] = {}
        now: dict[str, Expr] = {}
        for time in sorted({self._start}.union(*overrides.values())):
            now |= {key: levels[time] for key, levels in overrides.items() if time in levels}
            phases[time] = self._with_derived(now)
        return phases

    def _levels(self, entries: Sections) -> dict[str, _Levels]:
        """Each overridden name's values by time, as they are written."""
        levels: dict[str, _Levels] = {}
        for key, value in entries["constants"].items():
            if isinstance(value, Range):
                span, value = value, self._named(key, Role.PREPARED)
                self._ranges[value.value] = span
            levels[key] = {self._start: value}
        for key, signal in entries["inputs"].items():
            if signal.times[0] != 0 or signal.times[-1] >= -self._start:
                raise InputError(
                    "These times count from the start of the preparation. "
                    "Keep them from 0 to below its duration.",
                    ("prepare", "inputs", key),
                )
            levels[key] = {self._start + t: v for t, v in zip(signal.times, signal.values, strict=True)}
        return {self._local(key): _substituted(steps, self._aliases) for key, steps in levels.items()}

    def _overrides(self, system: System) -> dict[str, _Levels]:
        """The written values, which follow each other by the rule that a scenario's do."""
        hidden = {key: self._named(key, Role.OVERRIDDEN) for key in (*self._written, *self._parameters)}
        levels = {}
        for key, steps in self._written.items():
            is_constant = self._where[key][1] == "constants"
            outer = {k: hidden[k] for k in self._parameters if is_constant}
            if key not in outer and isinstance(entry := self._constants.get(key), Expr):
                outer[key] = entry
            for replacements in outer, self._derived, {key: hidden[key]}:
                steps = _substituted(steps, replacements)
            levels[key] = steps
            for other in names(*steps.values()):
                if other in system.inputs or len(self._written.get(other, ())) > 1:
                    message = f"'{self._table.symbol(other).name}' changes with time. Give a value instead."
                    raise InputError(message, self._where[key])
        try:
            during = resolved({key: steps[self._start] for key, steps in levels.items()}, "constants")
        except InputError as error:
            raise InputError(str(error), self._where[str(error.where[1])]) from None
        after = {spelling.value: name(key) for key, spelling in hidden.items()}
        return {key: _substituted(_substituted(steps, during), after) for key, steps in levels.items()}

    def _check_periods(self, system: System, overridden: Collection[str]) -> None:
        """Networks are also sampled before t = 0, at the one period that they have."""
        periods = [event.every for event in system.events if event.samples and isinstance(event.every, Expr)]
        for key in names(*substitute(substitute(periods, system.definitions), self._derived)):
            if key in overridden:
                raise InputError(
                    f"'{self._where[key][-1]}' sets a network's period 'every', which [prepare] cannot "
                    "change. Give the period a constant of its own.",
                    self._where[key],
                )

    def _check_used(self, system: System, initial: Mapping[str, Any]) -> None:
        roots = [value for _, value in system.entries()]
        roots += [v for v in (*initial.values(), *self._constants.values()) if isinstance(v, Expr)]
        known = {*names(*roots), *self._constants, *self._parameters, *system.inputs}
        known -= {"t", *system.dynamics, *system.definitions, *system.disturbances}
        known = {self._table.symbol(key).name for key in known}
        for where in self._where.values():
            if (key := where[-1]) not in known:
                message = f"'{key}' is not a constant, parameter or input.{suggestion(key, known)}"
                raise InputError(message, where)


def _substituted(levels: _Levels, replacements: Mapping[str, Expr]) -> _Levels:
    return dict(zip(levels, substitute(levels.values(), replacements), strict=True))


def _held(signal: Steps, phases: Mapping[Fraction, Mapping[str, Expr]]) -> _Levels:
    """An input's value of t = 0, which follows the constants in it."""
    levels = {time: substitute(_from_zero(signal).values[:1], now)[0] for time, now in phases.items()}
    return {next(run)[0]: level for level, run in groupby(levels.items(), lambda pair: pair[1])}


def _from_zero(signal: Steps) -> Steps:
    steps = {max(time, Fraction(0)): value for time, value in zip(signal.times, signal.values, strict=True)}
    return Steps(steps, steps.values())


def _joined(before: Mapping[Fraction, Expr], after: Steps) -> Steps:
    after = _from_zero(after)
    return Steps([*before, *after.times], [*before.values(), *after.values])
