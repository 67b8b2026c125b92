"""What a proof attempt found."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from reach.model.ensemble import Run

Bounds = tuple[float, float]


class Verdict(StrEnum):
    PROVED = "proved"
    REFUTED = "refuted"
    INFEASIBLE = "infeasible"
    UNKNOWN = "unknown"
    FITTED = "fitted"  # of a fit without requirements, so nothing is claimed


@dataclass(frozen=True)
class Counterexample:
    """A run that is proved to break a requirement. It gives every range of its scenario a value."""

    scenario: str | None
    requirement: str
    run: Run


@dataclass(frozen=True)
class Explanation:
    """The predicate, time and run that set a requirement's margin.

    `truth` gives each subformula's spans (start, end, value), with None where it is undecided.
    """

    predicate: str
    time: float
    run: Run
    truth: dict[str, list[tuple[float, float, bool | None]]]


@dataclass(frozen=True)
class Outcome:
    """`robustness` encloses the least robustness of any run, and `requirements` that of each label.

    `plan` is plain data from which the trusted core repeats the proof, and `work` what the search spent.
    """

    verdict: Verdict
    robustness: Bounds
    requirements: dict[str, Bounds]
    reason: str | None = None
    counterexample: Counterexample | None = None
    left_out: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    explanations: dict[str, Explanation] = field(default_factory=dict)
    plan: dict[str, Any] = field(default_factory=dict)
    work: float = 0.0
