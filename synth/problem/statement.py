"""What a problem states: a model, what is uncertain and what is to be found, and the requirements."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from fractions import Fraction
from pathlib import Path
from typing import Any

from reach.errors import InputError, suggestion
from reach.expression import Expr, names, substitute
from reach.expression.network import Network
from reach.model.distributions import Normal
from reach.model.system import Range, resolved
from stlset.claim import Claim
from synth.problem import drawn, neural
from synth.problem.claims import lowered
from synth.problem.measurements import Study
from synth.problem.review import reviewed
from synth.problem.scenario import Scenario
from synth.problem.sections import DECLARING, Sections, in_modes, layers, mentioned


class Statement:
    """Checked `sections` with the model written out, and their claims. `path` says where they came from."""

    model_file: Path | None = None  # the SBML or Antimony file that was written out
    study: Study | None = None  # the measurements of a PEtab problem

    def __init__(self, sections: Sections, path: Path | None = None) -> None:
        _check_complete(sections)
        _check_pinned(sections)
        self.sections, self.path = sections, path
        self.horizon: Fraction = sections["horizon"]
        self.parameters: dict[str, Range] = sections.get("parameters", {})
        self.minimize: Expr | None = sections.get("minimize")
        self._check_goal()
        with drawn.in_users_names():
            self._scenarios, self._claims = (
                ({}, [])
                if "network" in sections
                else lowered(neural.written_out(drawn.as_parameters(sections)))
            )
            remarks = reviewed(sections, self._claims)
        self.warnings: list[str] = self._unused() + list(map(drawn.shown, remarks))

    @property
    def claims(self) -> list[Claim]:
        """The problem itself, then each scenario, with parameters still free. Some require nothing."""
        self.require_model()
        self.require_ranges()
        return self._claims

    @property
    def distributions(self) -> dict[str, Normal]:
        return {key: normal for key, (_, normal) in drawn.distributions(self.sections).items()}

    @property
    def claims_of_a_draw(self) -> list[Claim]:
        """The same, where each value with a distribution is one more free name: `drawn.draw_of` its own."""
        self.require_model()
        return self._claims

    @property
    def networks(self) -> dict[str, Network]:
        """The neural networks in the claims, by name. One with `layers` alone has random weights."""
        return neural.networks(self.sections)

    @property
    def trained_networks(self) -> list[str]:
        """The names of those that `solve` trains."""
        return [key for key, section in self.sections.get("neural", {}).items() if neural.is_trained(section)]

    def bound(self, parameters: Mapping[str, Any]) -> tuple[list[Claim], list[str]]:
        """The claims with these parameters, and the warnings about their requirements."""
        with self.locating():
            claims = [claim.bind(parameters) for claim in self.claims]
            return claims, reviewed(self.sections, claims)

    def claim(self, scenario: str | None = None) -> Claim:
        claims = {claim.scenario: claim for claim in self.claims}
        if scenario not in claims:
            hint = suggestion(str(scenario), filter(None, claims))
            raise InputError(f"There is no scenario '{scenario}'.{hint}")
        if self.study and any(e.equilibrated and e.scenario == scenario for e in self.study.experiments):
            raise InputError(
                f"The condition '{scenario}' follows a pre-equilibration, which only a fit supports. "
                "Write a scenario of your own, with a 'prepare' of some duration."
            )
        return claims[scenario]

    def scenario(self, name: str | None = None) -> Scenario:
        """The runs of one scenario alone, without those that its requirements compare it with."""
        return self._scenarios[self.claim(name).scenario]

    def unequilibrated(self, name: str | None) -> Scenario:
        """As `scenario`, from the model's own start even where a fit takes a steady state."""
        return self._scenarios[name]

    @property
    def has_spec(self) -> bool:
        return any("spec" in layer for layer in layers(self.sections).values())

    @property
    def is_fit(self) -> bool:
        """Whether it has measurements."""
        return bool(self.study) or any("observations" in layer for layer in layers(self.sections).values())

    def locating(self) -> AbstractContextManager[None]:
        """A context in which a reader of files may add the place to input errors."""
        return nullcontext()

    def require_model(self) -> None:
        """Refuse a problem whose equations are not known yet."""
        if "network" in self.sections:
            with self.locating():
                message = "The network is still to be found. Use `stlsynth discover`, or write [dynamics]."
                raise InputError(message, ("network",))

    def require_ranges(self) -> None:
        """Refuse a problem whose runs are unbounded."""
        for key, (section, _) in drawn.distributions(self.sections).items():
            with self.locating():
                message = f"'{key}' may take any value, so no proof covers every run. "
                raise InputError(message + "Use `stlsynth explore`, or give a range.", (section, key))

    def require_weights(self) -> None:
        """Refuse a problem with a neural network that has no weights yet."""
        for key, section in self.sections.get("neural", {}).items():
            if "network" not in section:
                with self.locating():
                    message = "This network is still to be trained. Use `stlsynth solve`, or name its 'file'."
                    raise InputError(message, ("neural", key, "layers"))

    def require_spec(self) -> None:
        """Refuse a problem with nothing to prove."""
        if not self.has_spec:
            with self.locating():
                message = 'There is no requirement. Add one under [spec], such as safe = "always (x <= 1)".'
                raise InputError(message, ("spec",))

    def _unused(self) -> list[str]:
        scenarios = self.sections.get("scenarios", {})
        if not (self.parameters or scenarios):
            return []
        used = mentioned([self.sections, self.study.expressions() if self.study else []])
        found = [f"The parameter '{key}' is not used anywhere." for key in self.parameters if key not in used]
        return found + [
            f"The scenario '{title}' overrides '{key}', which is not used anywhere."
            for title, layer in scenarios.items()
            for section in ("constants", "inputs", "disturbances")
            for key in layer.get(section, {})
            if key not in used and not self.study and "network" not in self.sections
        ]

    def _check_goal(self) -> None:
        if self.minimize is None:
            return
        fixed = {k: v for k, v in self.sections.get("constants", {}).items() if isinstance(v, Expr)}
        (self.minimize,) = substitute([self.minimize], resolved(fixed, "constants"))
        for key in names(self.minimize):
            if key not in self.parameters and "network" not in self.sections:
                message = f"This takes an expression of parameters, and '{key}' is none."
                raise InputError(message + suggestion(key, self.parameters), ("minimize",))


def _check_pinned(sections: Sections) -> None:
    """The times of a model's jumps are written out, so another value for their constants would move none."""
    if not (pinned := sections.get("pinned")):
        return
    constants, definitions = sections.get("constants", {}), sections.get("definitions", {})
    values = resolved({k: v for k, v in constants.items() if isinstance(v, Expr)}, "constants")
    meanings = resolved(definitions, "definitions") if pinned.keys() & definitions.keys() else {}
    parts = [*layers(sections).values(), *(layer.get("prepare", {}) for layer in layers(sections).values())]
    tables = (part.get(section, {}) for part in parts for section in ("initial", *DECLARING))
    varied = {key for table in tables if table is not constants and table is not definitions for key in table}
    varied |= in_modes(sections, "definitions").keys()
    for key, value in pinned.items():
        now = meanings.get(key) if key in definitions else values.get(key) if key in constants else value
        if key in varied or now is not (substitute([value], meanings)[0] if key in definitions else value):
            raise InputError(
                f"The model's jumps and equations are written out for {key} = {value}, and would not follow "
                "another value. Change it in the problem that names the model.",
                ("pinned", key),
            )


def _check_complete(sections: Sections) -> None:
    if "horizon" not in sections:
        raise InputError("The horizon is missing. Say how long runs last, on the first line: horizon = 10.")
    if "network" in sections:
        for key, (section, _) in drawn.distributions(sections).items():
            raise InputError("A [network] takes ranges, and no distributions.", (section, key))
        for other in "dynamics", "parameters", "neural":
            if other in sections:
                raise InputError(f"[network] takes the place of [{other}]. Keep one of them.", (other,))
        if "initial" not in sections:
            raise InputError(
                "The network has no species. List them with their starts in [initial].", ("network",)
            )
    elif not any(sections.get(key) for key in ("dynamics", "definitions", "modes", "events", "neural")):
        raise InputError('There are no equations. Add [dynamics], or name an SBML file: model = "cell.xml".')
