"""Changes of a problem that would not reach its model's equations, or that could mean two things."""

from reach.errors import InputError
from reach.expression import PI, TIME, ZERO, Expr, names, walk
from synth.sbml.algebra import dependents
from synth.sbml.elements import Elements
from synth.sbml.equations import Equations


def check_changes(equations: Equations) -> None:
    _check_reactions(equations)
    _check_concentrations(equations)
    _check_rules(equations)
    _check_compartments(equations)
    _check_starts(equations)


def check_words(model: Elements, roots: list[Expr]) -> None:
    """Refuse a `t` or `pi` in the problem, if the model means something else by it."""
    for word, ours, cure in ("t", TIME, "add a state with the derivative 1"), ("pi", PI, "write its digits"):
        if word not in model.ids or ours not in walk(roots):
            continue
        key = model.ids[word].value
        is_fixed = key not in model.rules and key not in model.species and key not in model.rates
        value = model.values.get(key) if is_fixed and ours is PI else model.rules.get(key)
        is_rounded = ours is PI and value and value.is_number and 3.14 <= value.value <= 3.142
        if value is not ours and not is_rounded:
            raise InputError(
                f"'{word}' may mean the model's quantity of that id. Write {key} for that, or else {cure}."
            )


def _check_reactions(equations: Equations) -> None:
    for key in sorted(equations.model.reactions.keys() & equations.overrides.keys() - equations.named_rates):
        rate = equations.model.reactions[key].rate
        if equations.changes.definitions.get(key) is not rate:
            raise InputError(
                f"'{key}' is a reaction with the rate {rate}, which the problem cannot replace. Override "
                "the constants in that rate, or give your own quantity another name."
            )


def _check_concentrations(equations: Equations) -> None:
    """Where the amount is the state, a value could be meant as the start or for all time."""
    changes, model = equations.changes, equations.model
    assigned = {key for trigger in model.triggers for key in trigger.assignments}
    resized = equations.following([*assigned, *changes.jumping, *changes.opaque])
    valued = changes.valued | (changes.started - changes.driven)
    for key, amount in equations.amounts.items():
        if key in valued:
            raise InputError(
                f"The compartment of '{key}' changes size. Give its start as the amount {amount}."
            )
        size = model.species[key].size
        is_diluted = key in changes.driven and size and size.value in resized
        if is_diluted or (key in assigned and key in changes.replaced | changes.driven):
            raise InputError(
                f"Events change '{key}' through its amount, which another equation for it would ignore. "
                f"Give {amount} an equation instead."
            )


def _check_rules(equations: Equations) -> None:
    """Scenarios and preparations share the definitions."""
    changes = equations.changes
    rules = equations.rules.keys() - changes.replaced - changes.moved
    for experiment in changes.experiments:
        for key in sorted(rules & {*experiment.values[-1], *(experiment.prepared or ())}):
            raise InputError(
                f"'{key}' changes with time by a rule of the model, so it has no start, and a scenario or a "
                "preparation cannot replace it. Override what it is computed from, or give it a value under "
                "the problem's [constants]."
            )


def _check_compartments(equations: Equations) -> None:
    changes, model = equations.changes, equations.model
    resized = equations.following(changes.jumping | changes.opaque)
    for key, size in equations.ruled_sizes().items():
        if size.value in resized:
            raise InputError(
                f"The problem's events, modes or networks resize '{size}', but would not dilute '{key}', "
                "which has a rate rule. Write the change in the model."
            )
    signalled = equations.following(changes.signals) - changes.signals
    for key, species in model.species.items():
        is_kept = key not in equations.rules and key not in model.rates and key not in model.rules
        if is_kept and species.size and species.size.value in signalled:
            raise InputError(
                f"A signal would resize '{species.size}' through its rule, but not dilute '{key}'. Write "
                "that signal in the model, or under [definitions]."
            )
    sizes = {held.value for key in equations.amounts if (held := model.species[key].size)}
    for experiment in changes.experiments:
        here, states = equations.formulas_in(experiment)
        stepped = dependents(here, [*experiment.signals, *(experiment.prepared or ())])
        for key in sorted(sizes & stepped - dependents(here, ["t", *states])):
            raise InputError(
                f"A signal or a preparation keeps the concentrations in '{key}', but its other changes of "
                "size keep the amounts. Resize it in one of these ways only."
            )


def _check_starts(equations: Equations) -> None:
    """An initial assignment is computed once, so it cannot follow a signal as a rule does."""
    changes, model = equations.changes, equations.model
    formulas = equations.constants | equations.rules
    once = equations.starts | {k: v for k, v in equations.constants.items() if k not in model.rules}
    reacting = {key for key, species in model.species.items() if species.reacts}
    standing = {key for key, rate in equations.dynamics.items() if rate is ZERO} - reacting
    standing -= {*model.rates, *equations.amounts.values()}
    for experiment in changes.experiments:
        given = {key for table in experiment.values for key in table}
        states = equations.dynamics.keys() | changes.moved
        here = {key: value for key, value in experiment.formulas(formulas).items() if key not in states}
        signals = {key: dependents(here, [key]) for key in sorted(experiment.signals)}
        prepared = {key: dependents(here, [key]) for key in sorted(experiment.prepared or ())}
        for key, value in once.items():
            if key in given or key in changes.replaced or key in equations.inputs:
                continue
            is_state, read = key in states, set(names(value))
            section = "initial" if is_state else "constants"
            for signal, followers in signals.items():
                if read & followers:
                    raise InputError(
                        f"A start cannot depend on a signal, and the model computes that of '{key}' from "
                        f"'{signal}'. Give '{key}' a value under [{section}]."
                    )
            if key in (standing | changes.jumping) and key not in experiment.moved:
                for other, followers in prepared.items():
                    if read & followers:
                        raise InputError(
                            f"The model computes '{key}' once, from '{other}', which has one value during "
                            f"the preparation and another after it. Give '{key}' a value under [initial]."
                        )
