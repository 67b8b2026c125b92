"""What is to be proved: requirements on every run of one scenario."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any

from reach.model.ensemble import Ensemble
from reach.model.events import FOREVER
from reach.model.system import entry
from stlset.logic.formula import Formula, Past, Temporal
from stlset.logic.semantics import duration

if TYPE_CHECKING:
    from reach.integration.invariant import Candidate


def _looks_ahead_forever(formula: Formula) -> bool:
    window = formula.window if isinstance(formula, Temporal) and not isinstance(formula, Past) else None
    return window is not None and window.end.is_number and window.end.value >= FOREVER


@dataclass(frozen=True)
class Claim:
    """What is to be proved: every run of an ensemble meets every requirement at t = 0.

    Args:
        ensemble: The runs.
        requirements: Formulas by name.
        horizon: The end of the operators that have no window.
        hold: Signals keep their value from the horizon on. Otherwise the model runs on.
        scenario: Its name in results, or None for the problem itself.
        invariant: Set by the prover: the set by which it covers a horizon or window that never ends.

    Methods:
        bind: The claim with values for its parameters. A range makes one an uncertain constant.

    Examples:
        >>> from fractions import Fraction
        >>> runs = reach.Ensemble(reach.System({"x": "-k*x"}), {"x": (1, 2)})
        >>> claim = stlset.Claim(runs, {"falls": stlset.parse("eventually (x <= 0.1)")}, Fraction(5))
        >>> print(stlset.prove([claim.bind({"k": (1, 2)})]).verdict)
        proved
    """

    ensemble: Ensemble
    requirements: dict[str, Formula]
    horizon: Fraction
    hold: bool = False
    scenario: str | None = None
    invariant: Candidate | None = None  # by which a proof covers a horizon or window that ends at FOREVER

    @cached_property
    def is_endless(self) -> bool:
        parts = (part for formula in self.formulas.values() for part in formula.subformulas())
        return self.horizon >= FOREVER or any(map(_looks_ahead_forever, parts))

    def ending_at(self, end: Fraction) -> Claim:
        """With `end` for an endless horizon, and as the length of each endless window."""

        def cut(formula: Any) -> Formula:
            changes: dict[str, Any] = (
                {"operands": tuple(map(cut, formula.operands))} if formula.operands else {}
            )
            if _looks_ahead_forever(formula):
                changes["window"] = formula.window._replace(end=formula.window.start + end)
            return replace(formula, **changes)

        requirements = {key: cut(formula) for key, formula in self.formulas.items()}
        return replace(
            self, requirements=requirements, horizon=end if self.horizon >= FOREVER else self.horizon
        )

    @cached_property
    def formulas(self) -> dict[str, Formula]:
        """The requirements over states, inputs, disturbances, uncertain constants, parameters and t alone.

        Definitions, fixed constants and rate() are written out; at() remains.
        """
        result = {}
        for key, formula in self.requirements.items():
            with entry("spec", key):
                result[key] = formula.rewritten(self.ensemble.written_out)
        return result

    @cached_property
    def end(self) -> Fraction:
        """How long the model must run. Window ends must have values."""
        if self.hold:
            return self.horizon
        return max([self.horizon, *(duration(f, self.horizon) for f in self.formulas.values())])

    @cached_property
    def last_read(self) -> Fraction:
        """The latest instant of a run on which the requirements depend. It may lie before the horizon."""
        latest = max(duration(formula, self.horizon) for formula in self.formulas.values())
        return min(latest, self.horizon) if self.hold else latest

    def label(self, requirement: str) -> str:
        """The requirement's name in results."""
        return requirement if self.scenario is None else f"{self.scenario}.{requirement}"

    def bind(self, parameters: Mapping[str, Any]) -> Claim:
        """Give parameters values. A range makes one an uncertain constant."""
        return replace(self, ensemble=self.ensemble.bind(parameters))

    def reduced(self) -> Claim:
        """The same claim without the states and ranges on which no requirement depends."""
        roots = [root for formula in self.formulas.values() for root in formula.expressions()]
        return replace(self, ensemble=self.ensemble.influencing(roots), requirements=self.formulas)
