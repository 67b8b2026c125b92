"""A PEtab problem as sections with a scenario for each condition, and as a study of those scenarios."""

import math
from collections.abc import Callable, Collection, Mapping
from fractions import Fraction
from functools import partial
from typing import Any

from reach.errors import InputError, suggestion
from reach.expression import Expr, apply, name, names, number, substitute, walk
from reach.model.system import Range
from synth.petab import formulas
from synth.petab.files import Row, Tables
from synth.petab.formulas import PLACEHOLDER
from synth.problem.measurements import Experiment, Series, Study
from synth.problem.sections import Sections
from synth.sbml.equations import Equations

_BASES = {"lin": None, "log": math.e, "log10": 10.0}
_NOISES = {"normal": False, "laplace": True}
_NO_PRIORS = "uniform", "parameterScaleUniform"
_PRIORS = *_NO_PRIORS, "normal", "laplace", "parameterScaleNormal", "parameterScaleLaplace"
_LABELS = "conditionId", "conditionName"


class Lowering:
    """`model` has the sections, but for the `scenarios` and the `horizon`.

    `translate` reads the model, given the ids whose values vary. The conditions that are `named` become
    scenarios even without measurements.
    """

    def __init__(
        self,
        tables: Tables,
        translate: Callable[[list[str]], tuple[Equations, Sections]],
        named: Collection[str] = (),
    ) -> None:
        self._tables = tables
        used = dict.fromkeys(
            row.read(column, self._condition)
            for row in tables.measurements
            for column in ("preequilibrationConditionId", "simulationConditionId")
            if column in row.cells or column.startswith("sim")
        )
        conditions = {key: row for key, row in tables.conditions.items() if key in used or key in named}
        columns = dict.fromkeys(key for row in conditions.values() for key in row.cells if key not in _LABELS)
        equations, self.model = translate([*tables.parameters, *columns])
        self._equations = equations
        for section in "initial", "constants", "parameters", "definitions":
            self.model.setdefault(section, {})
        # An id of the tables alone must not take a name that the model's translation uses.
        self._ids = dict(equations.model.ids)
        for key in [*tables.parameters, *columns]:
            self._ids[key] = self._ids.get(key) or name(equations.model.fresh(key))
        self._nominal: dict[str, Fraction] = {}
        self._priors: list[Series] = []
        for key, row in tables.parameters.items():
            self._parameter(self._ids[key].value, row)
        given = {key for section in self.model.values() if isinstance(section, dict) for key in section}
        for row in conditions.values():
            for column in columns:
                if column not in row.cells and self._ids[column].value not in given:
                    with row.blamed(column):
                        raise InputError("The cell is empty, and the model has no such value. Fill it in.")
        self.borrowed: set[str] = set()  # the model has no value for these, and took some condition's
        self.scenarios = {key: self._scenario(row) for key, row in conditions.items()}
        self._observables: dict[str, tuple[Expr, Expr]] = {}
        self.study = Study(self._experiments(), self._priors, self._nominal)
        series = [each for experiment in self.study.experiments for each in experiment.series]
        self.horizon = Fraction(
            repr(max((t for s in series for t in s.times if 0 < t < math.inf), default=1))
        )
        self._define_observables(series)
        self._check_columns(columns, conditions)

    def check_words(self, roots: list[Expr]) -> None:
        """Refuse a word of the user's expressions by which the tables mean something else."""
        used, model = set(walk(roots)), self._equations.model.ids
        meanings = {key: self._ids[key] for key in self._ids.keys() - model.keys()}
        meanings |= {key: formula for key, (formula, _) in self._observables.items()}
        for key, meaning in meanings.items():
            ours = self._ids.get(key) if key not in ("t", "pi") else formulas.BUILT_IN[key]
            if ours in used and ours is not meaning:
                raise InputError(f"'{key}' has another meaning in the PEtab tables. Rename it there.")

    def _condition(self, key: str) -> str:
        return _choice(self._tables.conditions, "is not in the condition table", key)

    def _translated(self, root: Expr, others: Mapping[str, Expr] | None = None) -> Expr:
        meanings = {}
        for key in names(root):
            found = self._ids.get(key) or (others or {}).get(key) or formulas.BUILT_IN.get(key)
            if found is None:
                hint = suggestion(key, self._ids) or " Add it to the parameter table."
                raise InputError(f"'{key}' is not defined.{hint}")
            meanings[key] = found
        return substitute([root], meanings)[0]

    def _entry(self, text: str) -> Expr:
        value = self._translated(formulas.entry(text))
        if value.value in ("t", *self.model.get("dynamics", ()), *self.model["definitions"]):
            raise InputError(f"'{text}' changes with time. Give a number or a parameter.")
        return value

    def _parameter(self, key: str, row: Row) -> None:
        is_estimated = row.read("estimate", _flag)
        is_state = key in self.model.get("dynamics", ())
        with row.blamed("parameterId"):
            if key in self.model["definitions"] or (is_state and is_estimated):
                raise InputError(
                    f"'{key}' changes with time in the model. Give its start in the condition table."
                )
        if not is_estimated:
            value = number(row.read("nominalValue", formulas.exact_number))
            self.model["initial" if is_state else "constants"][key] = value
            return
        self.model["constants"].pop(key, None)
        ends = [row.read(column, formulas.exact_number) for column in ("lowerBound", "upperBound")]
        with row.blamed("lowerBound"):
            self.model["parameters"][key] = Range.of(ends)
        if "nominalValue" in row.cells:
            self._nominal[key] = row.read("nominalValue", formulas.exact_number)
        if "objectivePriorType" in row.cells:
            self._prior(key, row)

    def _prior(self, key: str, row: Row) -> None:
        kind = row.read("objectivePriorType", partial(_supported, _PRIORS))
        if kind in _NO_PRIORS and "objectivePriorParameters" not in row.cells:
            return
        base = (
            _BASES[row.read("parameterScale", partial(_supported, _BASES), "lin")]
            if "Scale" in kind
            else None
        )
        first, second = row.read("objectivePriorParameters", _pair)
        with row.blamed("objectivePriorParameters"):
            if kind in _NO_PRIORS:
                if base:
                    first, second = (
                        Fraction(f"{base ** min(float(end), 300):.15g}") for end in (first, second)
                    )
                span = self.model["parameters"][key]
                self.model["parameters"][key] = Range.of([max(span.lo, first), min(span.hi, second)])
                return
            if second <= 0:
                raise InputError("The width of a prior must be above 0.")
        value = apply("log", name(key)) / math.log(base) if base else name(key)
        self._priors.append(Series(key, value, [0], [float(first)], number(second), laplace="aplace" in kind))

    def _scenario(self, row: Row) -> Sections:
        changes: Sections = {}
        for column in row.cells.keys() - _LABELS:
            key, value = self._ids[column].value, row.read(column, self._entry)
            with row.blamed(column):
                other = row[column]
                is_set = other != column and other not in _LABELS and row.cells.get(other, other) != other
                if is_set and value.value not in self.model["parameters"]:
                    raise InputError(
                        f"'{other}' is set here too, so it has two values. Write the one you mean."
                    )
            if key in self._equations.amounts:
                key, value = self._equations.amounts[key], value * self._equations.model.species[key].size
            with row.blamed(column):
                if key in self.model["definitions"] or key in self.model.get("inputs", ()):
                    raise InputError("A rule or an event of the model sets this, so a condition cannot.")
            section = "initial" if key in self.model.get("dynamics", ()) else "constants"
            if value is not name(key):
                changes.setdefault(section, {})[key] = value
                if key not in self.model["parameters"] and key not in self.model[section]:
                    self.model[section][key] = value
                    self.borrowed |= {key} if column in self._equations.model.ids else set()
        return {section: dict(sorted(changes[section].items())) for section in sorted(changes)}

    def _experiments(self) -> list[Experiment]:
        groups: dict[tuple[str, str | None], dict[str, list[Row]]] = {}
        for row in self._tables.measurements:
            key = row.read(
                "observableId", partial(_choice, self._tables.observables, "is not in the observable table")
            )
            runs = row["simulationConditionId"], row.cells.get("preequilibrationConditionId")
            groups.setdefault(runs, {}).setdefault(key, []).append(row)
        return [
            Experiment(
                scenario,
                [self._series(key, rows) for key, rows in measured.items()],
                before,
                tuple(self.scenarios[scenario].get("initial", ())),
            )
            for (scenario, before), measured in groups.items()
        ]

    def _formulas(self, key: str) -> tuple[Expr, Expr]:
        """An observable's value and noise, with a '#' before each placeholder."""
        row = self._tables.observables[key]

        def translated(others: dict[str, Expr], text: str) -> Expr:
            root = formulas.formula(text)
            own = [word for word in names(root) if (found := PLACEHOLDER.fullmatch(word)) and found[3] == key]
            return self._translated(root, others | {word: name(f"#{word}") for word in own})

        if key not in self._observables:
            value = row.read("observableFormula", partial(translated, {}))
            self._observables[key] = value, row.read("noiseFormula", partial(translated, {key: value}))
        return self._observables[key]

    def _series(self, key: str, rows: list[Row]) -> Series:
        observable, (formula, noise) = self._tables.observables[key], self._formulas(key)
        base = _BASES[observable.read("observableTransformation", partial(_supported, _BASES), "lin")]
        laplace = _NOISES[observable.read("noiseDistribution", partial(_supported, _NOISES), "normal")]
        placeholders = {}
        for word in names(formula, noise):
            if found := word.startswith("#") and PLACEHOLDER.fullmatch(word[1:]):
                pick = partial(self._override, int(found[2]), word[1:])
                placeholders[word] = [row.read(f"{found[1]}Parameters", pick) for row in rows]
        times = [row.read("time", formulas.time) for row in rows]
        values = [row.read("measurement", _positive if base else formulas.measured) for row in rows]
        return Series(key, formula, times, values, noise, placeholders, base, laplace)

    def _override(self, place: int, placeholder: str, text: str) -> Expr:
        if len(entries := text.split(";")) < place:
            raise InputError(f"There is no value for {placeholder}. Separate the values with ';'.")
        return self._entry(entries[place - 1].strip())

    def _define_observables(self, series: list[Series]) -> None:
        """Requirements may read an observable that means the same in all its measurements."""
        for key, (formula, _) in self._observables.items():
            own = [each for each in series if each.label == key]
            words = [word for word in names(formula) if word.startswith("#")]
            entries = {word: {entry for each in own for entry in each.placeholders[word]} for word in words}
            if key not in self._ids and all(len(values) == 1 for values in entries.values()):
                (value,) = substitute([formula], {word: values.pop() for word, values in entries.items()})
                self.model["definitions"][self._equations.model.fresh(key)] = value

    def _check_columns(self, columns: Mapping[str, None], conditions: Mapping[str, Row]) -> None:
        """A misspelt column would leave the conditions all the same."""
        read, model = set(names(*self.study.expressions())), self._equations.model.ids
        for key in columns:
            if key not in model and self._ids[key].value not in read:
                with next(row for row in conditions.values() if key in row.cells).blamed(key):
                    raise InputError(
                        f"The model has no '{key}'.{suggestion(key, model) or ' Remove the column.'}"
                    )


def _choice(options: Any, fault: str, text: str) -> str:
    if text not in options:
        raise InputError(f"'{text[:50]}' {fault}.{suggestion(text, options)}")
    return text


def _supported(options: Any, text: str) -> str:
    if text not in options:
        raise InputError(f"'{text[:50]}' is not supported. Use one of: {', '.join(options)}.")
    return text


def _flag(text: str) -> bool:
    return _supported(("0", "1", "false", "true"), text.lower().removesuffix(".0")) in ("1", "true")


def _pair(text: str) -> list[Fraction]:
    if len(parts := text.split(";")) != 2:
        raise InputError("Give two numbers, as in 0;1.")
    return list(map(formulas.exact_number, parts))


def _positive(text: str) -> float:
    if (value := formulas.measured(text)) <= 0:
        raise InputError("The observable is on a logarithmic scale, so its measurements must be above 0.")
    return value
