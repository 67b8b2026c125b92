"""A problem as users hold it: its statement, with the files that it was read from and is written to."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from copy import deepcopy
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from reach.errors import InputError
from reach.expression import Real
from reach.expression.network import Network
from reach.model.system import System, entry
from stlset.logic.formula import Formula
from synth.formats import document, neural, schema
from synth.formats.examples import examples
from synth.formats.numbers import exact_text
from synth.formats.source import Source, read_text
from synth.loading import models
from synth.loading.changes import check_added, check_effect, check_relative, overlaid
from synth.loading.functions import Arrays, Function, Functions, has_functions, may_be_traced
from synth.petab import SUFFIXES as PETAB_SUFFIXES
from synth.problem import drawn
from synth.problem.measurements import Study
from synth.problem.sections import Sections, defined_by_some, in_modes, layers
from synth.problem.statement import Statement

if TYPE_CHECKING:
    from synth.formats.observations import Table


class Keywords(TypedDict, total=False):
    """The sections of a problem, for editors and type checkers. `schema` checks their contents."""

    horizon: Real | str
    after_horizon: str | None
    model: Any
    petab: str | os.PathLike[str] | None
    minimize: Any
    assume: Any
    parameters: Mapping[str, Any] | None
    definitions: Mapping[str, Any] | None
    dynamics: Any
    modes: Mapping[str, Any] | None
    neural: Mapping[str, Any] | None
    network: Mapping[str, Any] | None
    start_mode: str | None
    initial: Mapping[str, Any] | None
    constants: Mapping[str, Any] | None
    inputs: Mapping[str, Any] | None
    disturbances: Mapping[str, Any] | None
    events: Sequence[Any] | None
    pinned: Mapping[str, Any] | None
    prepare: Mapping[str, Any] | None
    spec: Formula | str | Mapping[str, Any] | None
    observations: Any
    scenarios: Mapping[str, Any] | None


class Problem(Statement):
    """A model, what is uncertain, what is to be found, and the requirements.

    Expressions may be text, numbers or SymPy, and formulas text or `Formula`s. `dynamics` may also be
    a `reach.System`, or a JAX function f(t, x, p): x lists the states in the order of `initial`, and p is a
    dict of the constants, parameters, inputs and disturbances. A parameter that it reads may be an array or
    a pytree, which `solve` trains on from its values. `observations` may also be a dict of columns.

    Args:
        source: The file that `load` read, for the line numbers of errors. Leave it out.
        **keywords: The keys and sections of a problem file, such as `horizon`, `initial` and `spec`.

    Attributes:
        horizon: How long runs last.
        parameters: The range of each parameter.
        warnings: What looks like a mistake, but is allowed.
        document: JSON data with the model and observations written out. `Problem(**document)` rebuilds it.

    Methods:
        changed: A copy in which these entries are overridden or added. None drops a section or an entry.
        to_toml: The text of a self-contained problem file.

    Examples:
        >>> problem = synth.Problem(
        ...     horizon=5,
        ...     initial={"x": (0.9, 1.1)},
        ...     parameters={"k": (0.1, 4)},
        ...     dynamics={"x": "-k*x"},
        ...     spec={"decays": "always[3,5] (x <= 0.1)"},
        ... )
        >>> print(synth.verify(problem, {"k": 1}).verdict)
        proved
        >>> print(synth.verify(problem.changed(initial={"x": 5}), {"k": 1}).verdict)
        refuted
    """

    def __init__(self, source: Source | None = None, /, **keywords: Unpack[Keywords]) -> None:
        sections: dict[str, Any] = dict(keywords)
        self._source = source or Source()
        folder = self._source.path.parent if self._source.path else Path()
        with self.locating():
            if hasattr(sections.get("dynamics"), "dt") and hasattr(sections["dynamics"], "poles"):
                from reach.model.state_space import from_matrices

                sections["dynamics"] = from_matrices(sections["dynamics"])
            # Release 0.1 wrote such problems out in other words, so its checkpoints know them by those.
            self.may_be_respelt = may_be_traced(sections) or sections.get("model") is not None
            self._is_function = callable(sections.get("dynamics"))
            functions = Functions(sections) if has_functions(sections) else None
            sections = functions.written_out() if functions else sections
            self._functions = functions if functions and functions.arrays else None
            if isinstance(sections.get("dynamics"), System):
                if sections.get("model") is not None:
                    raise InputError("A system or function takes the place of 'model'. Keep one.", ("model",))
                sections["model"] = sections.pop("dynamics")
            own, weights = neural.with_files_read(schema.sections(sections), folder)
            # A change reads the model again, whatever the working directory has become.
            named = {k: own[k] for k in ("model", "petab") if isinstance(own.get(k), str | Path)}
            self._own = own | {key: models.location(path, folder).absolute() for key, path in named.items()}
            # The files that it is read from, which no output may replace.
            self.files = [path.absolute() for path in (self._source.path, *_named_files(own, folder)) if path]
            self.files += [path.absolute() for path in weights]
            if "petab" in own:
                from synth.loading import petab

                whole, self.study, tables = petab.inlined(own, folder)
                self.files += [path.absolute() for path in tables.files]
                model_file: Path | None = tables.model
            else:
                whole, model = models.inlined(own, folder), own.get("model")
                model_file = models.location(model, folder) if isinstance(model, str | Path) else None
            super().__init__(whole, self._source.path)
            self.model_file = model_file and model_file.absolute()
            self.files += models.included_files(model_file) if model_file else []
            self.warnings += sorted(models.shadow_warnings(own, whole)) if model_file else []
            if "model" in own and self.has_spec and not self.is_fit:
                self.warnings += models.idle_definitions(own, whole)
            self.observations: dict[str | None, Table] = self._observations(folder)

    def out_of_range(self, values: Mapping[str, Fraction]) -> list[str]:
        """A warning for each parameter whose value lies outside its range."""
        return [
            f"{key} = {exact_text(values[key])} is outside its range [{float(lo):g}, {float(hi):g}]."
            for key, (lo, hi) in self.parameters.items()
            if not lo <= values[key] <= hi
        ]

    @property
    def network(self) -> dict[str, Any] | None:
        """The [network] section as plain data. `synth.formats.numbers.quantity` reads its numbers."""
        return self.document["network"] if "network" in self.sections else None

    @property
    def document(self) -> dict[str, Any]:
        """JSON data that rebuilds the problem on its own: the model and observations are written out."""
        return deepcopy(self._document)  # the caller may edit it

    @cached_property
    def _document(self) -> dict[str, Any]:
        return document.document(self.sections)

    @property
    def identity(self) -> dict[str, Any]:
        """What a checkpoint knows the problem by. Stored checkpoints fix its spelling."""
        sections = models.as_in_checkpoints(self._own) or self.sections
        for name, table in self.observations.items():
            layers(sections)[name]["observations"] = table
        return document.document({k: v for k, v in sections.items() if k != "pinned"}, terse=True)

    def to_toml(self) -> str:
        """The text of a self-contained problem file."""
        return document.to_toml(self.document)

    def changed(self, **sections: Any) -> Problem:
        """A copy in which these entries are overridden or added, also within scenarios, modes and `prepare`.

        None drops a section or an entry. `events`, `assume` and `observations` are replaced whole, and so
        are all requirements by a `spec` that is one formula.
        """
        old = dict(self._own)
        if self._functions:  # they are traced again, with the new arrays
            given = self._functions.sections
            old |= {key: given[key] for key in ("parameters", "neural") if key in given}
            if callable(given.get("dynamics")):
                old |= {"dynamics": given["dynamics"], "model": None}
        dynamics = sections.get("dynamics", {})
        replaced = "dynamics" not in old if dynamics is None else not isinstance(dynamics, Mapping)
        if replaced and isinstance(old.get("model"), System):
            del old["model"]
        copy = Problem(self._source, **overlaid(old, sections))
        with self.locating():
            check_effect(self.sections.get("modes", {}), sections)
            check_relative(self._own, copy._own)
            check_added(self.sections, copy.sections, self._is_function and "dynamics" not in sections)
        copy._is_function |= self._is_function and "model" in old
        copy.files += self.files
        return copy

    def at_medians(self) -> Problem:
        """A copy in which each value with a distribution is fixed at its median."""
        central = drawn.at_medians(self.sections)
        return _rebuilt(self._source, central, self.study, self._origin) if self.distributions else self

    def with_networks(self, networks: Mapping[str, Network]) -> Problem:
        """A copy in which the neural networks of these names have these weights."""
        old = self.sections.get("neural", {})
        changes = {key: old[key] | {"network": value} for key, value in networks.items()}
        return self.changed(neural=changes) if changes else self

    @property
    def arrays(self) -> Arrays:
        """The pytrees among the parameters, by name. The claims have their values written out."""
        return self._functions.arrays if self._functions else {}

    def with_placeholders(self) -> tuple[Problem, dict[Network, Function]]:
        """A copy in which a network stands for each function that reads `arrays`, and those functions."""
        if not self._functions:
            return self, {}
        sections, functions = self._functions.marked()
        return Problem(self._source, **sections), functions

    def with_named_entries(self) -> Problem:
        """A copy in which each number of the `arrays` is a parameter, after the others."""
        return Problem(self._source, **self._functions.by_entry()) if self._functions else self

    def locating(self) -> AbstractContextManager[None]:
        """Input errors raised inside this context get the file and line of the entry at fault."""
        return self._source.locating()

    def __repr__(self) -> str:
        counts = ", ".join(f"{len(v)} {k}" for k, v in self.sections.items() if isinstance(v, dict | list))
        return f"<Problem{f' {self.path}' if self.path else ''}: horizon {float(self.horizon):g}; {counts}>"

    def __deepcopy__(self, memo: Any = None) -> Problem:
        """Unlike a pickle, a copy keeps its functions and arrays. What it shares never changes."""
        copy = Problem.__new__(Problem)
        vars(copy).update(vars(self))
        return copy

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple:
        return _rebuilt, (self._source, self.sections, self.study, self._origin)

    @property
    def _origin(self) -> dict[str, Any]:
        """What a copy needs in order to be changed: a model's equations hold only for these overrides."""
        keys = ("_own", "model_file", "files") if self.model_file else ("_is_function",)
        return {key: vars(self)[key] for key in keys}

    def _observations(self, folder: Path) -> dict[str | None, Table]:
        tables = {}
        known = [*self.sections.get("initial", ()), *self.sections.get("definitions", ())]
        known += in_modes(self.sections, "definitions").keys() - defined_by_some(self.sections) - set(known)
        for name, layer in layers(self.sections).items():
            if "observations" in layer:
                from synth.formats.observations import observed

                with entry(*(() if name is None else ("scenarios", name)), "observations"):
                    tables[name] = layer["observations"] = observed(
                        layer["observations"], folder, known, self.horizon
                    )
        return tables


def _named_files(sections: Sections, folder: Path) -> list[Path]:
    names = [layer.get(key) for layer in layers(sections).values() for key in ("model", "observations")]
    return [folder / str(name).replace("\\", "/") for name in names if isinstance(name, str | Path)]


def _rebuilt(source: Source, sections: Sections, study: Study | None, origin: dict[str, Any]) -> Problem:
    problem = Problem.__new__(Problem)
    problem.study = study
    Problem.__init__(problem, source, **sections)
    vars(problem).update(origin)
    return problem


def problem_of(source: Problem | str | os.PathLike[str]) -> Problem:
    """The problem itself, or the one in that file."""
    return source if isinstance(source, Problem) else load(source)


def load(path: str | os.PathLike[str], **sections: Any) -> Problem:
    """Read a problem from a file.

    Args:
        path: A problem file (TOML), a PEtab problem (YAML), or an SBML or Antimony model.
        **sections: Each replaces a whole section of the file. A bare model needs a `horizon`.

    Returns:
        The problem.

    Examples:
        >>> problem = synth.load(synth.example("infusion"), horizon=48)
        >>> list(problem.parameters), float(problem.horizon)
        (['infusion'], 48.0)
    """
    path = Path(path)
    if path.suffix.lower() in models.MODEL_SUFFIXES:
        if "horizon" not in sections:
            raise InputError(
                f"{path}: A model alone has no horizon or requirement. Start a problem file with "
                "`stlsynth init`, or give `simulate` or `reach` a --horizon."
            )
        return Problem(model=path, **sections)
    if path.suffix.lower() in PETAB_SUFFIXES:
        return Problem(Source(path), petab=path.name, **sections)
    _refuse_near_miss(path)
    source = Source(path, read_text(path))
    written = {key: value for key, value in source.toml().items() if key.lower() not in sections}
    return Problem(source, **written | sections)


def _refuse_near_miss(path: Path) -> None:
    if os.path.exists(path):
        return
    if os.path.isfile(f"{path}.toml"):
        raise InputError(f"{path}: No such file. Did you mean {path}.toml?")
    if (name := str(path).removesuffix(".toml")) in examples():
        raise InputError(
            f"{path}: No such file. To get that example, run: stlsynth example {name} > {name}.toml"
        )
