"""A solved problem as SBML Level 3 Version 2. Written as text, since libSBML would round the numbers."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any
from xml.sax.saxutils import escape, quoteattr

from reach.errors import InputError, suggestion
from reach.expression import FUNCTIONS, ONE, TIME, ZERO, Expr, evaluate, name, number, substitute
from reach.expression.conditions import AllOf, Condition, Junction
from reach.expression.layers import expanded
from reach.expression.spelling import written_call
from reach.model.ensemble import Ensemble
from reach.model.events import FIRST, Transition
from reach.model.system import Range
from synth.formats import schema
from synth.formats.document import document
from synth.formats.numbers import exact_text, quantity
from synth.problem.names import Names, Role
from synth.problem.prepare import merged
from synth.problem.scenario import scenario as scenario_of
from synth.problem.sections import mentioned, rewritten
from synth.problem.statement import Statement
from synth.sbml.algebra import replaced, where
from synth.sbml.retuned import retuned

_OPERATORS = {
    "add": "plus", "sub": "minus", "neg": "minus", "mul": "times", "div": "divide", "pow": "power",
    **{key: function.mathml for key, function in FUNCTIONS.items() if function.mathml},
}  # fmt: skip
_TIME = '<csymbol encoding="text" definitionURL="http://www.sbml.org/sbml/symbols/time">time</csymbol>'


def export(
    problem: Statement, parameters: Mapping[str, Any] | None = None, scenario: str | None = None
) -> str:
    """Write the central run as an SBML model: each range is at its middle, or near it if `assume` requires.

    If the problem changes only the values of its `model`, this is that model with those values. Otherwise
    states are species with rate rules, definitions are assignment rules, and events set inputs and the mode.
    With [prepare], the model's time 0 is the start of the preparation.

    Args:
        problem: A `Problem`.
        parameters: A value for each parameter, such as `result.parameters`.
        scenario: The name of a scenario, in place of the problem itself.

    Returns:
        The text of an SBML file.

    Examples:
        >>> 'id="level"' in synth.sbml.export(synth.load(synth.example("infusion")), {"infusion": 5})
        True
    """
    if not isinstance(problem, Statement):
        raise InputError("Give a problem, such as synth.load(path) or result.problem. The SBML is returned.")
    problem.claim(scenario)
    if problem.networks:
        raise InputError("SBML has no neural networks. Export a problem that has none.")
    given = {key: quantity(value) for key, value in (parameters or {}).items()}
    for key in given.keys() - problem.parameters.keys():
        raise InputError(f"'{key}' is not a parameter.{suggestion(key, problem.parameters)}")
    if missing := [key for key in problem.parameters if key not in given]:
        raise InputError(f"These parameters have no value: {', '.join(missing)}. Solve the problem first.")
    if text := retuned(problem, given, scenario):
        return text
    ensemble, numbers = _with_named_constants(problem, scenario)
    title = problem.path.stem if problem.path else "problem"
    own = problem.scenario(scenario)
    # The user's name goes to the value that the scenario's equations read, and not to the one that it hides.
    labels = {alias.value: key for key, alias in own.aliases.items()}
    labels |= {key: Role.OVERRIDDEN.value.format(key) for key in own.aliases}
    writer = _Writer(ensemble, given | numbers, own.ensemble.central_run().values, labels)
    return "\n".join(writer.lines(title)) + "\n"


def _with_named_constants(problem: Statement, scenario: str | None) -> tuple[Ensemble, dict[str, Fraction]]:
    """The runs, with plain constants left free so that they keep their names, and the values of those."""
    sections = schema.sections(document(rewritten(problem.sections, expanded)))
    sections.pop("assume", None)  # it may read those constants, and only picks the run
    changes = sections["scenarios"][scenario] if scenario else {}
    changed = {key for section in ("constants", "inputs", "disturbances") for key in changes.get(section, {})}
    # A preparation may override only what is declared, or read by the equations.
    prepared = merged(sections.get("prepare", {}), changes.get("prepare", {}))
    changed |= {*prepared["constants"], *prepared["inputs"]} - mentioned(sections.get("dynamics", {}))
    constants = sections.get("constants", {})
    numbers = {
        k: v.value for k, v in constants.items() if isinstance(v, Expr) and v.is_number and k not in changed
    }
    sections["constants"] = {key: value for key, value in constants.items() if key not in numbers}
    return scenario_of(sections, scenario, Names(problem.sections)).ensemble, numbers


class _Writer:
    def __init__(
        self,
        ensemble: Ensemble,
        values: Mapping[str, Fraction],
        run: Mapping[str, Fraction],
        labels: Mapping[str, str],
    ) -> None:
        system, equations = ensemble.system, ensemble.equations
        self.ensemble = ensemble
        self.ranges = ensemble.ranges | system.disturbances
        self.values = {key: number(value) for key, value in values.items()} | equations.start
        self.values |= {key: number(run.get(key, span.middle)) for key, span in self.ranges.items()}
        self.values |= {key: value for key, value in ensemble.fixed.items() if value.is_number}
        self.rules = {key: value for key, value in ensemble.fixed.items() if not value.is_number}
        self.rules |= system.definitions
        # The ensemble has these written out. Equal trees are one object, so they can be folded up again.
        self.folded = {value: key for key, value in reversed(self.rules.items()) if value.args}
        self.ids: dict[str, str] = {}
        self.taken: set[str] = set()
        self.labels = {key: labels.get(key, key) for key in (*self.values, *self.rules)}
        for key, label in sorted(self.labels.items(), key=lambda pair: _identifier(pair[1]) != pair[1]):
            self.ids[key] = self._fresh(label)
        self.changing = {*equations.dynamics, *self.rules}
        # SBML reads triggers before and between the events that switch inputs, and we read them after all.
        self.signals = {key: _stepwise(steps.times, steps.values) for key, steps in system.inputs.items()}
        self.events = list(self._events())

    def lines(self, title: str) -> Iterator[str]:
        system, cell = self.ensemble.system, self._fresh("compartment")
        yield '<?xml version="1.0" encoding="UTF-8"?>'
        yield '<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">'
        yield f'  <model id="{self._fresh(title)}" name={quoteattr(title)}>'
        notes = "".join(f"<p>{escape(note)}</p>" for note in self._notes())
        yield f'    <notes><body xmlns="http://www.w3.org/1999/xhtml">{notes}</body></notes>'
        yield from _listed(
            "Compartments", [f'<compartment id="{cell}" spatialDimensions="3" size="1" constant="true"/>']
        )
        place = f'compartment="{cell}" hasOnlySubstanceUnits="false" boundaryCondition="false"'
        rates = {key: rate for key, rate in system.dynamics.items() if key not in system.mode_states}
        species = (f"<species {self._quantity(key, 'initialConcentration')} {place}/>" for key in rates)
        yield from _listed("Species", species)
        others = (key for key in (*self.values, *self.rules) if key not in rates)
        yield from _listed("Parameters", (f"<parameter {self._quantity(key, 'value')}/>" for key in others))
        computed = {key: value for key, value in self.values.items() if _decimal(value) is None}
        yield from _listed("InitialAssignments", self._equations("initialAssignment", "symbol", computed))
        rules = self._equations("assignmentRule", "variable", self.rules)
        yield from _listed("Rules", rules + self._equations("rateRule", "variable", rates))
        yield from _listed("Events", self.events)
        yield "  </model>"
        yield "</sbml>"

    def _notes(self) -> Iterator[str]:
        yield "Exported by stlsynth."
        for key, span in self.ranges.items():
            place = "the middle" if self.values[key].value == span.middle else "an allowed point"
            yield f"{self.labels[key]} is at {place} of its range, {_span(span)}."
        for key, modes in self.ensemble.system.mode_states.items():
            meanings = ", ".join(f"{i} is {mode}" for i, mode in enumerate(modes.names))
            yield f"{self.ids[key]} holds the mode: {meanings}."
        if self.ensemble.start:
            yield f"The preparation lasts until time {exact_text(-self.ensemble.start)}, the problem's t = 0."

    def _fresh(self, key: str) -> str:
        key = _identifier(key)
        while key in self.taken:
            key += "_"
        self.taken.add(key)
        return key

    def _quantity(self, key: str, attribute: str) -> str:
        value = _decimal(self.values[key]) if key in self.values else None
        words = self.labels.get(key, key)
        label = f" name={quoteattr(words)}" * (words != self.ids[key])
        start = f' {attribute}="{value}"' * (value is not None)
        return f'id="{self.ids[key]}"{label}{start} constant="{str(key not in self.changing).lower()}"'

    def _events(self) -> Iterator[str]:
        """Priorities keep our order at a shared instant, where each event sees what the last one left."""
        jumps = self.ensemble.equations.transitions
        ranked = any(jump.priority for jump in jumps)
        for place, jump in enumerate(jumps):
            triggers, changes = self._triggers(jump)
            if not ranked:
                priority = number(len(jumps) - place)
            else:
                priority = FIRST if jump.event is None else jump.priority or -FIRST
            early, already_true, persistent = (
                str(flag).lower()
                for flag in (
                    jump.values_from_trigger,
                    jump.already_true,
                    jump.persistent or not jump.condition,
                )
            )
            assignments = "".join(self._equations("eventAssignment", "variable", changes))
            for trigger in triggers:
                yield (
                    f'<event useValuesFromTriggerTime="{early}">'
                    f'<trigger initialValue="{already_true}" persistent="{persistent}">'
                    f"{_math(trigger)}</trigger><priority>{_math(self._content(priority))}</priority>"
                    f"<listOfEventAssignments>{assignments}</listOfEventAssignments></event>"
                )

    def _triggers(self, jump: Transition) -> tuple[list[str], dict[str, Expr]]:
        """The trigger of each SBML event that a transition takes, and their assignments."""
        changes, start = jump.set, self.ensemble.start
        if jump.values_from_trigger:
            changes = replaced(changes, self.signals)
        if jump.condition:
            condition = jump.condition.rewritten(lambda sides: substitute(sides, self.signals))
            return [self._condition(condition)], changes
        instants = [number(time) for time in jump.at]
        if jump.every:
            count = self._fresh("firings")
            self.ids[count], self.values[count] = count, ZERO
            self.changing.add(count)
            # One division of whole numbers gives the same double as the instant written as a decimal.
            instants = [name(count) * jump.every.numerator / jump.every.denominator]
            changes = changes | {count: name(count) + ONE}
        own_times = [instant - start if start else instant for instant in instants]
        return [_applied("geq", _TIME, self._content(time)) for time in own_times], changes

    def _condition(self, condition: Condition) -> str:
        if isinstance(condition, Junction):
            word = "and" if isinstance(condition, AllOf) else "or"
            return _applied(word, *map(self._condition, condition.parts))
        (part,) = condition.comparisons()
        return _applied("lt" if part.strict else "leq", self._content(part.small), self._content(part.large))

    def _equations(self, tag: str, attribute: str, table: Mapping[str, Expr]) -> list[str]:
        # A start is written as it is: the rule that it equals may well read that start.
        fold = tag != "initialAssignment"
        return [
            f'<{tag} {attribute}="{self.ids[key]}">{_math(self._content(value, key, fold))}</{tag}>'
            for key, value in table.items()
        ]

    def _content(self, root: Expr, owner: str = "", fold: bool = True) -> str:
        def visit(node: Expr, *args: str) -> str:
            if fold and self.folded.get(node, owner) != owner:
                return f"<ci>{self.ids[self.folded[node]]}</ci>"
            if node is TIME:
                start = self.ensemble.start
                return _applied("plus", _TIME, _literal(start)) if start else _TIME
            if (call := written_call(node)) and (word := FUNCTIONS[call[0]].mathml):
                return _applied(word, *(self._content(a, owner, fold) for a in call[1]))
            match node.op:
                case "number":
                    return _literal(node.value)
                case "name":
                    return f"<ci>{self.ids[node.value]}</ci>"
                case "pi":
                    return "<pi/>"
                case "where":
                    piece = f"<piece>{args[1]}{_applied('geq', args[0], '<cn>0</cn>')}</piece>"
                    return f"<piecewise>{piece}<otherwise>{args[2]}</otherwise></piecewise>"
                case "sign":
                    pieces = "".join(
                        f"<piece><cn>{value}</cn>{_applied(order, args[0], '<cn>0</cn>')}</piece>"
                        for value, order in ((1, "gt"), (-1, "lt"))
                    )
                    return f"<piecewise>{pieces}<otherwise><cn>0</cn></otherwise></piecewise>"
                case "add" | "mul" if args[0].startswith(f"<apply><{_OPERATORS[node.op]}/>"):
                    return f"{args[0].removesuffix('</apply>')}{args[1]}</apply>"
            return _applied(_OPERATORS[node.op], *args)

        return evaluate([root], visit)[0]


def _stepwise(times: Sequence[Fraction], values: Sequence[Expr]) -> Expr:
    """An input as a function of time, split in halves so that a long one does not nest deeply."""
    if not (half := len(times) // 2):
        return values[0]
    earlier, later = _stepwise(times[:half], values[:half]), _stepwise(times[half:], values[half:])
    return where(TIME - number(times[half]), later, earlier)


def _identifier(key: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", key.strip("()"), flags=re.ASCII)


def _span(span: Range) -> str:
    return f"[{exact_text(span.lo)}, {exact_text(span.hi)}]"


def _decimal(value: Expr) -> str | None:
    return text if value.is_number and "/" not in (text := exact_text(value.value)) else None


def _literal(value: Fraction) -> str:
    text = exact_text(value)
    if "/" in text:
        return _applied("divide", f"<cn>{value.numerator}</cn>", f"<cn>{value.denominator}</cn>")
    digits, _, exponent = text.lower().partition("e")
    return f'<cn type="e-notation">{digits}<sep/>{int(exponent)}</cn>' if exponent else f"<cn>{digits}</cn>"


def _applied(operator: str, *operands: str) -> str:
    return f"<apply><{operator}/>{''.join(operands)}</apply>"


def _math(content: str) -> str:
    return f'<math xmlns="http://www.w3.org/1998/Math/MathML">{content}</math>'


def _listed(kind: str, items: Iterable[str]) -> list[str]:
    rows = [f"      {item}" for item in items]
    return [f"    <listOf{kind}>", *rows, f"    </listOf{kind}>"] if rows else []
