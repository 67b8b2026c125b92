"""What a model does between its events: its states, constants and rules, and their equations."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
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
from synth.sbml.elements import Elements

Table = dict[str, Expr]


class Flows:
    """Sorts a model's quantities into states, constants and rules, and derives each state's rate.

    A rule among the `overridden` keeps its name wherever it is read, since the problem replaces it.
    `driven` are the quantities to which the problem gives another course in time, and `moved` those
    that it makes states.
    """

    def __init__(
        self, model: Elements, overridden: Mapping[str, Any], driven: Collection[str], moved: Collection[str]
    ) -> None:
        self.model, self._driven, self._moved = model, set(driven), set(moved)
        self.rules, self.triggers = dict(model.rules), list(model.triggers)
        self.values = {key: value for key, value in model.values.items() if key not in self.rules}
        self.dynamics: Table = {}
        self._name_used_rates()
        self._find_states()
        # A concentration whose start alone varies, as in a PEtab condition, keeps its rule.
        restarted = {key for key in self.amounts if overridden.get(key) is None} - self._driven
        self._replaced = (self.rules.keys() & overridden.keys()) - restarted
        self._add_reactions()
        self._write_out_rates()
        self._split_values()

    def _name_used_rates(self) -> None:
        """A reaction's id stands for its rate. Those that the model uses become definitions."""
        model = self.model
        roots = [*self.values.values(), *self.rules.values(), *model.rates.values()]
        roots += [root for r in model.reactions.values() for root in (r.rate, *r.changes.values())]
        roots += [root for t in self.triggers for root in (*events.deciding(t), *t.assignments.values())]
        self.rules |= {key: model.reactions[key].rate for key in names(*roots) if key in model.reactions}

    def _find_states(self) -> None:
        model = self.model
        changing = {key for key, s in model.species.items() if s.reacts and key not in self.rules}
        changing |= {*model.rates, *(key for trigger in self.triggers for key in trigger.assignments)}
        self.dynamics = {key: model.rates.get(key, ZERO) for key in model.labels if key in changing}
        # Where a compartment changes size it is the amount that carries over, so that is the state.
        self.amounts: dict[str, str] = {}
        while True:
            moving = dependents(self.rules, ["t", *self.dynamics, *self._moved])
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
        fixed_sizes = {
            name(key)
            for key in model.compartments - dependents(self.rules, ["t", *self.dynamics, *self._moved])
        }
        terms: dict[str, list[tuple[Expr, Expr]]] = {}
        for key, reaction in model.reactions.items():
            rate = name(key) if key in self.rules else cancelled(reaction.rate, fixed_sizes.__contains__)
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
                for key in sorted(self._driven | self._replaced):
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
        meanings = self._kept_meanings()
        timed = dependents(self.rules, ["t", *(key for t in self.triggers for key in t.assignments)])
        at_start = replaced({key: value for key, value in meanings.items() if key in timed}, {"t": ZERO})
        values = replaced(self.values, at_start | {"t": ZERO})
        still = dependents(values | self.rules, self.dynamics)
        self.dynamics |= {key: ZERO for key in values if key in still and key not in self.dynamics}
        self.starts = {key: value for key, value in values.items() if key in self.dynamics}
        moving = dependents(self.rules, ["t", *self.dynamics])
        self.constants = {key: value for key, value in values.items() if key not in self.dynamics}
        self.constants |= {key: value for key, value in self.rules.items() if key not in moving}
        self.rules = {key: value for key, value in self.rules.items() if key in moving}
        if not self.dynamics and not self.rules:  # nothing ever changes, but a system needs an equation
            self.rules, self.constants = self.constants, {}
        self._meanings = self._kept_meanings()

    def _kept_meanings(self) -> Table:
        return resolved({k: rule for k, rule in self.rules.items() if k not in self._replaced}, "definitions")

    def _written_out(self, roots: Iterable[Expr]) -> list[Expr]:
        return substitute(roots, self._meanings)

    def _states_in(self, roots: Iterable[Expr]) -> list[str]:
        return [key for key in names(*self._written_out(roots)) if key in self.dynamics]
