"""What a fit compares with runs, whichever file it came from."""

from __future__ import annotations

from dataclasses import dataclass, field
from fractions import Fraction

from reach.expression import ONE, Expr


@dataclass(frozen=True)
class Series:
    """Measurements of one expression. A time of `inf` means the steady state.

    Both formulas may read `placeholders`, which have a value for each measurement. With a `base`, the noise
    is on the logarithm to that base. It is normal, or with `laplace` a double exponential.
    """

    label: str
    formula: Expr
    times: list[float]
    values: list[float]
    noise: Expr = ONE
    placeholders: dict[str, list[Expr]] = field(default_factory=dict)
    base: float | None = None
    laplace: bool = False


@dataclass(frozen=True)
class Experiment:
    """The series of one scenario's central run.

    With `equilibrated`, it starts from the steady state of that scenario, except for the states in `reset`.
    """

    scenario: str | None
    series: list[Series]
    equilibrated: str | None = None
    reset: tuple[str, ...] = ()


@dataclass(frozen=True)
class Study:
    """Experiments with a likelihood. `priors` read parameters alone, and `nominal` is the author's guess."""

    experiments: list[Experiment]
    priors: list[Series]
    nominal: dict[str, Fraction]

    def expressions(self) -> list[Expr]:
        """All that the likelihood reads, each once."""
        series = [each for experiment in self.experiments for each in experiment.series]
        entries = (entry for each in series for column in each.placeholders.values() for entry in column)
        return list(
            dict.fromkeys([*(root for each in series for root in (each.formula, each.noise)), *entries])
        )
