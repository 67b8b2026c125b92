"""Scenarios side by side in one ensemble, so that a requirement can compare them."""

from collections.abc import Collection, Iterable, Iterator

from reach.errors import InputError
from reach.expression import Expr, name, names, substitute
from reach.expression.conditions import AllOf, Condition, all_conditions
from reach.model.ensemble import Ensemble
from reach.model.system import Range, Steps, System
from synth.problem.names import Names, Role, Scope, Symbol
from synth.problem.scenario import Scenario

# An uncertain start, constant or disturbance, whichever scenario it is in: section, name, role and range.
_Uncertainty = tuple[str, str, Role, Range]


class Comparison:
    """A scenario's `ensemble`, to which others are added. Equal uncertainties take one value in all."""

    def __init__(self, scope: Scope, own: Ensemble, table: Names) -> None:
        self.ensemble, self._table = own, table
        self._shared = dict(self._uncertainties(own))
        self._ranges = {scope: set(own.ranges)}
        self._assumed = {scope: _conjuncts(own.assume)}

    def narrowing(self, scopes: Collection[Scope]) -> Scope | None:
        """Another scenario whose assumptions may leave out runs that these allow."""
        ranges = {key for scope in scopes for key in self._ranges[scope]}
        agreed = [part for scope in scopes for part in self._assumed[scope]]
        for scope, parts in self._assumed.items():
            if any(part not in agreed and not ranges.isdisjoint(names(*part.margins())) for part in parts):
                return scope
        return None

    def add(self, scope: Scope, other: Scenario, wanted: Iterable[str]) -> None:
        """Add the other's runs, and give each wanted name in its scope a meaning."""
        own, theirs = self.ensemble, other.ensemble
        if theirs.start != own.start:
            raise InputError(
                f"'{scope.prefix}' is prepared for another length of time. Give both the same duration."
            )
        labels = {key: self._copy(key, scope, other) for key in (*theirs.system.declared, *theirs.uncertain)}
        shared_starts = {}
        for uncertainty, key in self._uncertainties(theirs):
            first = self._shared.setdefault(uncertainty, labels[key])
            if key not in theirs.initial:
                labels[key] = first
            elif first != labels[key]:
                shared_starts[labels[key]] = name(first)
        renamed = {key: name(label) for key, label in labels.items()}

        def copied(entries: dict[str, Expr]) -> dict[str, Expr]:
            return dict(
                zip(map(labels.__getitem__, entries), substitute(entries.values(), renamed), strict=True)
            )

        definitions = {}
        # The product knows `NAME.mode(...)` by its mode states.
        for key in (key for key in wanted if key not in theirs.system.mode_tests):
            spelling = self._table.spelling(Symbol(key, scope=scope))
            (meaning,) = substitute(theirs.written_out(other.localised([name(key)])), renamed)
            if meaning is not name(spelling):
                definitions[spelling] = meaning
        ours, system = own.system, theirs.system
        events = [
            event.rewritten(lambda roots: substitute(roots, renamed)).setting(copied(event.set))
            for event in system.events
        ]
        product = System(
            ours.dynamics | copied(system.dynamics),
            ours.definitions | definitions,
            ours.disturbances | {labels[key]: span for key, span in system.disturbances.items()},
            ours.inputs
            | {labels[k]: Steps(s.times, substitute(s.values, renamed)) for k, s in system.inputs.items()},
            [*ours.events, *events],
            mode_states=ours.mode_states | {labels[key]: modes for key, modes in system.mode_states.items()},
        )
        initial = {
            labels[key]: start if isinstance(start, Range) else substitute([start], renamed)[0]
            for key, start in theirs.initial.items()
        }
        constants = own.fixed | own.uncertain | {labels[key]: span for key, span in theirs.uncertain.items()}
        assumed = [
            part.rewritten(lambda roots: substitute(substitute(roots, renamed), shared_starts))
            for part in _conjuncts(theirs.assume)
        ]
        added = [part for part in assumed if part not in _conjuncts(own.assume)]
        self._assumed[scope] = assumed
        self._ranges[scope] = {self._shared[uncertainty] for uncertainty, _ in self._uncertainties(theirs)}
        starts, assume = own.initial | initial | shared_starts, all_conditions(_conjuncts(own.assume) + added)
        self.ensemble = Ensemble(product, starts, constants, own.start, assume)

    def _copy(self, key: str, scope: Scope, other: Scenario) -> str:
        symbol = self._table.symbol(key)
        role = Role.OVERRIDDEN if key in other.aliases else symbol.role
        return self._table.spelling(Symbol(symbol.name, role, scope))

    def _uncertainties(self, ensemble: Ensemble) -> Iterator[tuple[_Uncertainty, str]]:
        sections = ensemble.system.declared
        for key, span in (ensemble.ranges | ensemble.system.disturbances).items():
            symbol = self._table.symbol(key)
            yield (sections.get(key, "constants"), symbol.name, symbol.role, span), key


def _conjuncts(condition: Condition | None) -> list[Condition]:
    return list(condition.parts) if isinstance(condition, AllOf) else [condition] if condition else []
