"""What a libSBML model says, element by element, in our expressions and under names that we can parse."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from reach.errors import InputError
from reach.expression import ONE, ZERO, Expr, name, number
from reach.expression.conditions import Condition
from synth.sbml.mathml import Translator
from synth.sbml.source import Source

# Ids that mean something else in a formula, a problem file or a table. They get a trailing underscore.
RESERVED = frozenset({
    "t", "pi", "time", "horizon", "after_horizon",
    "and", "or", "not", "implies", "always", "eventually", "until",
})  # fmt: skip


@dataclass(frozen=True)
class Species:
    """`size` is its compartment's size if its symbol means a concentration, and None for an amount."""

    size: Expr | None
    amount: Expr | None
    reacts: bool
    conversion: Expr


@dataclass(frozen=True)
class Reaction:
    rate: Expr
    changes: dict[str, Expr]


@dataclass(frozen=True)
class Trigger:
    """An SBML event. `condition` is 0 unless `when` holds, and `already_true` is its value before the start.

    `sizes` are the states on which the compartments depend in which it sets a concentration.
    """

    title: str
    condition: Expr
    when: Condition
    already_true: bool
    persistent: bool
    delay: Expr
    priority: Expr | None
    sees_old_values: bool
    assignments: dict[str, Expr]
    sizes: frozenset[str] = frozenset()


@contextmanager
def inside(title: str) -> Iterator[None]:
    """Name the element at fault in the input errors raised here."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"In {title}: {error}") from None


class Elements:
    """`values` are those at t = 0, `rules` hold at all times, and `labels` describe each name to a reader.

    `quantities` has the libSBML element behind each name that can be given a value.
    """

    def __init__(self, source: Source) -> None:
        model = source.document.getModel()
        self._source, self._translator = source, Translator(source)
        self.title: str = model.getName() or model.getId()
        self.labels: dict[str, str] = {}
        self.quantities: dict[str, Any] = {}
        self.values: dict[str, Expr] = {}
        self.rules: dict[str, Expr] = {}
        self.rates: dict[str, Expr] = {}
        self._declare(model)
        self.compartments = {self._name(c.getId()) for c in model.getListOfCompartments()}
        for item in model.getListOfCompartments():
            self._value(self._name(item.getId()), item.getSize(), item.isSetSize() or model.getLevel() == 1)
        for item in model.getListOfParameters():
            self._value(self._name(item.getId()), item.getValue(), item.isSetValue())
        self.species = {self._name(s.getId()): self._species(s, model) for s in model.getListOfSpecies()}
        self.reactions = {self._name(r.getId()): self._reaction(r) for r in model.getListOfReactions()}
        self.assigned = self._initial_assignments(model)
        self.values |= self.assigned
        for rule in model.getListOfRules():
            self._rule(rule)
        events = enumerate(model.getListOfEvents(), 1)
        self.triggers = [trigger for i, event in events if (trigger := self._trigger(event, i))]

    @property
    def ids(self) -> dict[str, Expr]:
        """Our name for each id of the model."""
        return self._scope

    def fresh(self, key: str) -> str:
        """The name itself if it is free, or else with underscores added."""
        while key in RESERVED or key in self._taken:
            key += "_"
        self._taken.add(key)
        return key

    def _declare(self, model: Any) -> None:
        reactions = list(model.getListOfReactions())
        items = [*model.getListOfCompartments(), *model.getListOfSpecies(), *model.getListOfParameters()]
        if model.getLevel() > 2:
            parts = [part for r in reactions for part in (*r.getListOfReactants(), *r.getListOfProducts())]
            items += [part for part in parts if part.isSetId()]
        items += reactions
        self._taken = {item.getId() for item in items}
        self._scope: dict[str, Expr] = {}
        for item in items:
            key = item.getId()
            if key in self._scope:
                raise InputError(f"The id '{key}' is declared twice.")
            ours = self.fresh(key) if key in RESERVED else key
            self._scope[key] = name(ours)
            if item.getElementName() != "reaction":
                self.quantities[ours] = item
            self.labels[ours] = item.getName() if item.getName() != ours else ""
            if ours != key:
                self.labels[ours] = f"'{key}' in the model"

    def _name(self, key: str) -> str:
        if key not in self._scope:
            raise InputError(f"'{key}' is not declared.")
        return self._scope[key].value

    def _number(self, value: float, is_set: bool) -> Expr | None:
        return number(self._source.number(value)) if is_set and math.isfinite(value) else None

    def _value(self, key: str, value: float, is_set: bool) -> None:
        # What has no value stays free, for the problem file to supply.
        if found := self._number(value, is_set):
            self.values[key] = found

    def _math(self, holder: Any, scope: Mapping[str, Expr] | None = None) -> Expr | None:
        if holder is None:
            return None
        if not holder.isSetMath():
            # Only from Level 3 Version 2 on may an element be left without effect in this way.
            if (holder.getLevel(), holder.getVersion()) < (3, 2):
                raise InputError(f"<{holder.getElementName()}> has no mathematics that can be read. Add it.")
            return None
        return self._translator.translate(holder.getMath(), scope or self._scope)

    def _species(self, item: Any, model: Any) -> Species:
        key = self._name(item.getId())
        with inside(f"species '{key}'"):
            size = name(self._name(item.getCompartment()))
            factor = item.getConversionFactor() or model.getConversionFactor()
            conversion = name(self._name(factor)) if factor else ONE
            if size.value not in self.compartments:
                raise InputError(f"'{size.value}' is not a compartment.")
        is_point = model.getCompartment(item.getCompartment()).getSpatialDimensionsAsDouble() == 0
        is_amount = item.getHasOnlySubstanceUnits() or is_point
        amount = self._number(item.getInitialAmount(), item.isSetInitialAmount())
        if amount:
            self.values[key] = amount if is_amount or amount is ZERO else amount / size
        elif level := self._number(item.getInitialConcentration(), item.isSetInitialConcentration()):
            self.values[key] = level * size if is_amount and level is not ZERO else level
        reacts = not (item.getBoundaryCondition() or item.getConstant())
        return Species(None if is_amount else size, amount, reacts, conversion)

    def _reaction(self, item: Any) -> Reaction:
        key, law = self._name(item.getId()), item.getKineticLaw()
        with inside(f"reaction '{key}'"):
            if item.isSetFast() and item.getFast():
                raise InputError("Fast reactions are not supported. Give it large rate constants instead.")
            local = {}
            for parameter in map(law.getParameter, range(law.getNumParameters())) if law else ():
                ours = f"{key}.{parameter.getId()}"
                if parameter.getId() in local:
                    raise InputError(f"The parameter '{parameter.getId()}' is declared twice.")
                local[parameter.getId()], self.quantities[ours] = name(ours), parameter
                self.labels[ours] = parameter.getName() if parameter.getName() != parameter.getId() else ""
                self._value(ours, parameter.getValue(), parameter.isSetValue())
            rate = self._math(law, ChainMap(local, self._scope))
            if rate is None:
                raise InputError("It has no kinetic law. Give it a rate.")
            changes: dict[str, Expr] = {}
            for parts, is_product in (item.getListOfReactants(), False), (item.getListOfProducts(), True):
                for part in parts:
                    species, count = self._name(part.getSpecies()), self._stoichiometry(part)
                    count = count if is_product else -count
                    changes[species] = changes[species] + count if species in changes else count
        return Reaction(rate, changes)

    def _stoichiometry(self, part: Any) -> Expr:
        if part.getLevel() > 2 and part.isSetId():
            key = self._name(part.getId())
            self._value(key, part.getStoichiometry(), part.isSetStoichiometry())
            return name(key)
        count = self._math(part.getStoichiometryMath()) or self._number(part.getStoichiometry(), True)
        if count is None:
            raise InputError(f"'{part.getSpecies()}' has no stoichiometry. Give it one.")
        return count if part.getDenominator() == 1 else count / part.getDenominator()

    def _initial_assignments(self, model: Any) -> dict[str, Expr]:
        assigned = {}
        for item in model.getListOfInitialAssignments():
            with inside(f"the initial assignment to '{item.getSymbol()}'"):
                if (key := self._name(item.getSymbol())) in assigned:
                    raise InputError("There are two of them. Keep one.")
                if value := self._math(item):
                    assigned[key] = value
        return assigned

    def _rule(self, rule: Any) -> None:
        if rule.isAlgebraic():
            raise InputError(
                f"Algebraic rules are not supported (0 = {rule.getFormula()[:100]}). "
                "Solve it for one quantity, and write that as an assignment rule."
            )
        with inside(f"the rule for '{rule.getVariable()}'"):
            key = self._name(rule.getVariable())
            if key in self.rules or key in self.rates:
                raise InputError("There are two of them. Keep one.")
            if value := self._math(rule):
                (self.rates if rule.isRate() else self.rules)[key] = value

    def _trigger(self, event: Any, position: int) -> Trigger | None:
        title = f"event '{event.getId()}'" if event.isSetId() else f"event number {position}"
        with inside(title):
            assignments = {}
            for item in event.getListOfEventAssignments():
                if (key := self._name(item.getVariable())) in self.rules:
                    raise InputError(f"It sets '{key}', which an assignment rule sets too. Keep one.")
                if key in assignments:
                    raise InputError(f"It sets '{key}' twice. Keep one.")
                if value := self._math(item):
                    assignments[key] = value
            trigger = event.getTrigger()
            condition = self._math(trigger)
            if condition is None or not assignments:
                return None
            return Trigger(
                title,
                condition,
                self._translator.conditions.of(condition),
                trigger.getInitialValue(),
                trigger.getPersistent(),
                self._math(event.getDelay()) or ZERO,
                self._math(event.getPriority()),
                event.getUseValuesFromTriggerTime(),
                assignments,
            )
