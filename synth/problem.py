"""A problem: a model, what is uncertain and what is to be found, and the requirements."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reach.errors import InputError, suggestion
from reach.expression import Expr, names, substitute
from reach.model.system import Range, System, entry, resolved
from stlset.claim import Claim
from synth.experiments import Scenario, lowered, reviewed
from synth.files import document, models, schema
from synth.files.numbers import exact_text
from synth.files.source import Source, read_text

if TYPE_CHECKING:
    from synth.files.observations import Table


class Problem:
    """The sections of a problem file, as keywords.

    Expressions may be text, numbers or SymPy, and formulas text or `Formula`s. `dynamics` may also be
    a `reach.System`, or a JAX function f(t, x, p): x lists the states in the order of `initial`, and p is a
    dict of the constants, parameters, inputs and disturbances. `observations` may also be a dict of columns.
    `Problem(**problem.document)` is the same problem again.
    """

    def __init__(self, source: Source | None = None, /, **sections: Any) -> None:
        self._source = source or Source()
        folder = self._source.path.parent if self._source.path else Path()
        with self.locating():
            if callable(sections.get("dynamics")):
                sections["dynamics"] = models.traced(sections.pop("dynamics"), sections)
            if isinstance(sections.get("dynamics"), System):
                sections["model"] = sections.pop("dynamics")
            own = self._own = schema.sections(sections)
            self._sections = models.inlined(own, folder) if "model" in own else own
            _check_complete(self._sections)
            self.horizon: Fraction = own["horizon"]
            self.parameters: dict[str, Range] = own.get("parameters", {})
            self.minimize: Expr | None = own.get("minimize")
            self._check_goal()
            self._scenarios, self._claims = ({}, []) if "network" in own else lowered(self._sections)
            self.warnings: list[str] = self._unused() + reviewed(self._sections, self._claims)
            self.observations: dict[str | None, Table] = self._observations(folder)

    @property
    def path(self) -> Path | None:
        return self._source.path

    @property
    def claims(self) -> list[Claim]:
        """The problem itself, then each scenario, with parameters still free. Some require nothing."""
        self.require_model()
        return self._claims

    def bound(self, parameters: Mapping[str, Any]) -> tuple[list[Claim], list[str]]:
        """The claims with these parameters, and the warnings about their requirements."""
        with self.locating():
            claims = [claim.bind(parameters) for claim in self.claims]
            return claims, reviewed(self._sections, claims)

    def out_of_range(self, values: Mapping[str, Fraction]) -> list[str]:
        """A warning for each parameter whose value lies outside its range."""
        return [
            f"{key} = {exact_text(values[key])} is outside its range [{float(lo):g}, {float(hi):g}]."
            for key, (lo, hi) in self.parameters.items()
            if not lo <= values[key] <= hi
        ]

    def claim(self, scenario: str | None = None) -> Claim:
        claims = {claim.scenario: claim for claim in self.claims}
        if scenario not in claims:
            hint = suggestion(str(scenario), filter(None, claims))
            raise InputError(f"There is no scenario '{scenario}'.{hint}")
        return claims[scenario]

    def scenario(self, name: str | None = None) -> Scenario:
        """The runs of one scenario alone, without those that its requirements compare it with."""
        return self._scenarios[self.claim(name).scenario]

    @property
    def network(self) -> dict[str, Any] | None:
        """The [network] section as plain data. `synth.files.numbers.quantity` reads its numbers."""
        return self.document["network"] if "network" in self._sections else None

    @cached_property
    def document(self) -> dict[str, Any]:
        """JSON data that rebuilds the problem on its own: the model and observations are written out."""
        return document.document(self._sections)

    @property
    def identity(self) -> dict[str, Any]:
        """What a checkpoint knows the problem by. Stored checkpoints fix its spelling."""
        return document.document(self._sections, terse=True)

    def to_toml(self) -> str:
        """The text of a self-contained problem file."""
        return document.to_toml(self.document)

    def changed(self, **sections: Any) -> Problem:
        """A copy in which these entries are overridden or added. None drops a section."""
        old = self._own
        merged = {k: old[k] | v for k, v in sections.items() if isinstance(v, dict) and k in old}
        return Problem(self._source, **old | sections | merged)

    def locating(self) -> AbstractContextManager[None]:
        """Input errors raised inside this context get the file and line of the entry at fault."""
        return self._source.locating()

    def require_model(self) -> None:
        """Refuse a problem whose equations are not known yet."""
        if "network" in self._sections:
            with self.locating():
                message = "The network is still to be found. Use `stlsynth discover`, or write [dynamics]."
                raise InputError(message, ("network",))

    def require_spec(self) -> None:
        """Refuse a problem with nothing to prove."""
        if not any("spec" in layer for layer in self._layers().values()):
            with self.locating():
                message = 'There is no requirement. Add one under [spec], such as safe = "always (x <= 1)".'
                raise InputError(message, ("spec",))

    def __repr__(self) -> str:
        counts = ", ".join(f"{len(v)} {k}" for k, v in self._sections.items() if isinstance(v, dict | list))
        return f"<Problem{f' {self.path}' if self.path else ''}: horizon {float(self.horizon):g}; {counts}>"

    def __reduce__(self) -> tuple:
        return _rebuilt, (self._source, self._sections)

    def _layers(self) -> dict[str | None, schema.Sections]:
        return {None: self._sections} | self._sections.get("scenarios", {})

    def _unused(self) -> list[str]:
        used = models.mentioned(self._sections) if self.parameters else set()
        return [f"The parameter '{key}' is not used anywhere." for key in self.parameters if key not in used]

    def _check_goal(self) -> None:
        if self.minimize is None:
            return
        fixed = {k: v for k, v in self._sections.get("constants", {}).items() if isinstance(v, Expr)}
        (self.minimize,) = substitute([self.minimize], resolved(fixed, "constants"))
        for key in names(self.minimize):
            if key not in self.parameters and "network" not in self._sections:
                message = f"This takes an expression of parameters, and '{key}' is none."
                raise InputError(message + suggestion(key, self.parameters), ("minimize",))

    def _observations(self, folder: Path) -> dict[str | None, Table]:
        tables = {}
        known = [*self._sections.get("initial", ()), *self._sections.get("definitions", ())]
        for name, layer in self._layers().items():
            if "observations" in layer:
                from synth.files.observations import observed

                with entry(*(() if name is None else ("scenarios", name)), "observations"):
                    tables[name] = layer["observations"] = observed(
                        layer["observations"], folder, known, self.horizon
                    )
        return tables


def _rebuilt(source: Source, sections: schema.Sections) -> Problem:
    return Problem(source, **sections)


def _check_complete(sections: schema.Sections) -> None:
    if "horizon" not in sections:
        raise InputError("The horizon is missing. Say how long runs last, on the first line: horizon = 10.")
    if "network" in sections:
        for other in "dynamics", "parameters":
            if other in sections:
                raise InputError(f"[network] takes the place of [{other}]. Keep one of them.", (other,))
        if "initial" not in sections:
            raise InputError(
                "The network has no species. List them with their starts in [initial].", ("network",)
            )
    elif "dynamics" not in sections and "definitions" not in sections:
        raise InputError('There are no equations. Add [dynamics], or name an SBML file: model = "cell.xml".')


def problem_of(source: Problem | str | os.PathLike[str]) -> Problem:
    """The problem itself, or the one in that file."""
    return source if isinstance(source, Problem) else load(source)


def load(path: str | os.PathLike[str], **sections: Any) -> Problem:
    """Read a problem file, or an SBML or Antimony model. Keywords replace sections, as in `horizon=50`."""
    path = Path(path)
    if path.suffix.lower() in models.MODEL_SUFFIXES:
        if "horizon" not in sections:
            raise InputError(
                f"{path}: A model alone has no horizon or requirement. Start a problem file with "
                "`stlsynth init`, or give `simulate` or `reach` a --horizon."
            )
        return Problem(model=path, **sections)
    source = Source(path, read_text(path))
    written = {key: value for key, value in source.toml().items() if key.lower() not in sections}
    return Problem(source, **written | sections)
