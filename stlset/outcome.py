"""What a proof attempt found."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from reach.model.ensemble import Run

Bounds = tuple[float, float]


class Verdict(StrEnum):
    """An answer in one word. Each equals its text, such as "proved".

    Attributes:
        PROVED: Every run meets every requirement.
        REFUTED: One run is proved to break a requirement.
        INFEASIBLE: It is proved that no parameters in the ranges work.
        FITTED: The best fit that was found, where there is no requirement. Nothing is proved.
        UNKNOWN: None of these.

    Examples:
        >>> stlset.Verdict.PROVED == "proved"
        True
    """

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
    """What `check` and `prove` return.

    Attributes:
        verdict: A `Verdict`.
        robustness: Proved (lower, upper) around the least margin of any run.
        requirements: The same for each requirement.
        reason: What stopped the proof, and what to try.
        counterexample: If refuted: the `scenario`, the `requirement` and the `run` that breaks it.
        left_out: The states on which no requirement depends, which the proof does not cover.
        warnings: Requirements that ask less than they seem to.
        explanations: For each requirement: the `predicate`, `time` and `run` that set its margin, and in
            `truth` each subformula's spans (start, end, value).
        plan: Plain data from which the trusted core repeats the proof.
        work: What the search spent.

    Examples:
        >>> pipe = reach.flowpipe(reach.System({"x": "-x"}), {"x": (1, 2)}, horizon=5)
        >>> outcome = stlset.check({"low": "always (x <= 3)"}, pipe)
        >>> outcome.robustness[0] <= 1 <= outcome.robustness[1], outcome.explanations["low"].predicate
        (True, 'x <= 3')
    """

    verdict: Verdict
    robustness: Bounds
    requirements: dict[str, Bounds]
    reason: str | None = None
    counterexample: Counterexample | None = None
    left_out: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    explanations: dict[str, Explanation] = field(default_factory=dict, repr=False)
    plan: dict[str, Any] = field(default_factory=dict, repr=False)
    work: float = 0.0
