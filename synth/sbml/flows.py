"""What a model does between its events: its states, constants and rules, and their equations."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from reach.errors import InputError
from reach.expression import ONE, ZERO, Expr, apply, derivative, evaluate, name, names, substitute, walk
from reach.model.system import resolved
from synth.sbml import events
from synth.sbml.algebra import (
    cancelled,
    dependents,
    product,
    replaced,
    weighted_sum,
    without_factor,
)
from synth.sbml.changes import Changes, Experiment
from synth.sbml.elements import Elements

Table = dict[str, Expr]


class Flows:
    """Sorts a model's quantities into states, constants and rules, and derives each state's rate.

    The problem's definitions join the rules, so that all that is derived from a rule is derived from them.
    Any other rule among the `overrides` keeps its name wherever it is read, since the problem replaces it.
    """

    def __init__(self, model: Elements, overrides: Mapping[str, Any], changes: Changes) -> None:
        self.model, self.overrides, self.changes = model, overrides, changes
        self.rules, self.triggers = dict(model.rules), list(model.triggers)
        self.values = {key: value for key, value in model.values.items() if key not in self.rules}
        self.dynamics: Table = {}
        self._name_used_rates()
        self._find_states()
        self._opaque = changes.opaque | (changes.definitions.keys() - self._defined)
        # A concentration whose start alone varies, as in a PEtab condition, keeps its rule.
        restarted = self.amounts.keys() - changes.replaced - changes.driven
        self._replaced = (self.rules.keys() & overrides.keys()) - restarted - self._defined
        self._add_reactions()
        self._write_out_rates()
        self._split_values()

    def following(self, sources: Iterable[str], values: Mapping[str, Expr] = {}) -> set[str]:
        """These, and the rules and `values` that read them and that the problem keeps."""
        gone = self.changes.replaced - self._defined
        return dependents({k: v for k, v in {**values, **self.rules}.items() if k not in gone}, sources)

    def formulas_in(self, experiment: Experiment) -> tuple[Table, set[str]]:
        """What each constant and rule is computed from there, and the states that may change."""
        states = {*self.dynamics.keys() - self._still, *experiment.moved, *self._opaque}
        formulas = experiment.formulas(self.constants | self.rules)
        return {key: formulas[key] for key in formulas.keys() - states - set(self._still)}, states

    def _moving_alone(self) -> set[str]:
        """What changes with time by the model's own rules."""
        return dependents(self.model.rules | self.named_rates, ["t", *self.dynamics, *self.amounts])

    def _moving(self) -> set[str]:
        return dependents(self.rules, [*self._moving_alone(), *self.changes.moved, *self.changes.opaque])

    def _name_used_rates(self) -> None:
        """A reaction's id stands for its rate. Those that the model uses become definitions."""
        model = self.model
        roots = [*self.values.values(), *self.rules.values(), *model.rates.values()]
        roots += [root for r in model.reactions.values() for root in (r.rate, *r.changes.values())]
        roots += [root for t in self.triggers for root in (*events.deciding(t), *t.assignments.values())]
        self.named_rates = {key: model.reactions[key].rate for key in names(*roots) if key in model.reactions}
        self.rules |= self.named_rates

    def _find_states(self) -> None:
        model = self.model
        changing = {key for key, s in model.species.items() if s.reacts and key not in self.rules}
        changing |= {*model.rates, *(key for trigger in self.triggers for key in trigger.assignments)}
        self.dynamics = {key: model.rates.get(key, ZERO) for key in model.labels if key in changing}
        definitions = {key: value for key, value in self.changes.definitions.items() if key not in changing}
        self._defined = definitions.keys()
        self.rules |= definitions
        self.values = {key: value for key, value in self.values.items() if key not in definitions}
        # Where a compartment changes size it is the amount that carries over, so that is the state.
        self.amounts: dict[str, str] = {}
        while True:
            moving = self._moving()
            diluted = {
                key: species.size
                for key, species in model.species.items()
                if species.size
                and species.size.value in moving
                and key not in self.rules
                and key not in model.rates
            }
            if not diluted:
                return
            for key, size in diluted.items():
                amount = self.amounts[key] = model.fresh(f"{key}_amount")
                model.labels[amount] = f"the amount of {key}, whose compartment changes size"
                model.quantities[amount] = model.quantities[key]
                self.dynamics.pop(key, None)
                self.dynamics[amount], self.rules[key] = ZERO, name(amount) / size
                if level := self.values.pop(key, None):
                    given = None if key in model.assigned else model.species[key].amount
                    self.values[amount] = given or product([level, size])

    def _add_reactions(self) -> None:
        model = self.model
        fixed_sizes = set(map(name, model.compartments - self._moving()))
        terms: dict[str, list[tuple[Expr, Expr]]] = {}
        for key, reaction in model.reactions.items():
            is_named = key in self.named_rates
            rate = name(key) if is_named else cancelled(reaction.rate, fixed_sizes.__contains__)
            for species, count in reaction.changes.items():
                if species not in model.species:
                    raise InputError(f"In reaction '{key}': '{species}' is not a species.")
                if model.species[species].reacts and count is not ZERO:
                    terms.setdefault(species, []).append((count, rate))
        for key, flows in terms.items():
            if key in model.rules or key in model.rates:
                raise InputError(f"Both a rule and a reaction change '{key}'. Make it a boundary species.")
            size = None if key in self.amounts else model.species[key].size
            if size:
                shares = [(count, without_factor(rate, size), rate) for count, rate in flows]
                rest = weighted_sum((count, rate) for count, share, rate in shares if not share)
                flows = [(count, share) for count, share, _ in shares if share]
                flows += [] if rest is ZERO else [(ONE, rest / size)]
            self.dynamics[self.amounts.get(key, key)] = product(
                [model.species[key].conversion, weighted_sum(flows)]
            )

    def _write_out_rates(self) -> None:
        """Replace rateOf(x) by the derivative of x, which may hold another rateOf."""

        def visit(node: Expr, *args: Expr) -> Expr:
            if node.op == "rate":
                for key in sorted(
                    {*self.changes.driven, *self.changes.signals, *self._opaque, *self._replaced}
                ):
                    if dependents(self.rules, [key]).intersection(names(*args)):
                        raise InputError(
                            f"A rateOf() needs the model's own equation for '{key}', so the problem "
                            "cannot replace that. Change it in the model."
                        )
                return derivative(substitute(args, meanings), self.dynamics | {"t": ONE})[0]
            return apply(node.op, *args) if args else node

        sides = {root: root for t in self.triggers for root in events.deciding(t)}
        tables: list[dict[Any, Expr]] = [self.dynamics, self.rules, self.values, sides]
        tables += [t.assignments for t in self.triggers]
        for _ in range(10):
            if all(node.op != "rate" for node in walk(root for table in tables for root in table.values())):
                self.triggers = [events.rewritten(t, sides) for t in self.triggers]
                return
            meanings = resolved(self.rules, "definitions")
            for table in tables:
                table.update(zip(list(table), evaluate(table.values(), visit), strict=True))
        raise InputError("A rate is defined through its own rateOf(). Solve the equation for that rate.")

    def _split_values(self) -> None:
        """Separate constants from starts. What is computed from a start must follow it, as a still state."""
        changes, meanings = self.changes, self._kept_meanings()
        stirred = [*changes.moved, *self._opaque]
        varied = self.following([*stirred, *changes.signals, *self._defined])
        timed = dependents(self.rules, ["t", *(key for t in self.triggers for key in t.assignments)])
        at_start = replaced({k: v for k, v in meanings.items() if k in timed or k in varied}, {"t": ZERO})
        values = replaced(self.values, {k: v for k, v in at_start.items() if k in timed} | {"t": ZERO})
        # A start may read a definition, but a constant may not.
        values |= replaced(
            {key: value for key, value in values.items() if key not in self.dynamics}, at_start
        )
        kept = {key: value for key, value in values.items() if key not in changes.replaced}
        still = dependents(kept | self.rules, self.dynamics)
        following = self.following(stirred, kept)
        still |= {key for key, value in kept.items() if following.intersection(names(value))} - changes.moved
        self._still = [key for key in values if key in still and key not in self.dynamics]
        self.dynamics |= dict.fromkeys(self._still, ZERO)
        self.starts = {key: value for key, value in values.items() if key in self.dynamics}
        # A rule of constants that the problem makes a state or a signal is still its start, or its default.
        moving = dependents(self.rules, ["t", *self.dynamics]) | self._defined
        moving |= {key for key, rule in self.rules.items() if key in varied and varied & set(names(rule))}
        self.constants = {key: value for key, value in values.items() if key not in self.dynamics}
        self.constants |= {key: value for key, value in self.rules.items() if key not in moving}
        self.rules = {key: value for key, value in self.rules.items() if key in moving}
        # Nothing ever changes, but a system needs an equation.
        if not (self.dynamics or self.rules or stirred or changes.signals):
            self.rules, self.constants = self.constants, {}
        self._meanings = self._kept_meanings()

    def _kept_meanings(self) -> Table:
        return resolved({k: rule for k, rule in self.rules.items() if k not in self._replaced}, "definitions")

    def _written_out(self, roots: Iterable[Expr]) -> list[Expr]:
        return substitute(roots, self._meanings)

    def _states_in(self, roots: Iterable[Expr]) -> list[str]:
        return [key for key in names(*self._written_out(roots)) if key in self.dynamics]
