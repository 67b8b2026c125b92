"""The way to a verdict: search for a proof, then compare it with simulation."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from reach.deadline import Deadline
from reach.model.ensemble import Run
from reach.model.system import Range
from reach.pipe import Flowpipe
from stlset.claim import Claim
from stlset.crosscheck import cross_checked, cross_checked_infeasible
from stlset.outcome import Outcome
from stlset.search import infeasible, prover

Progress = Callable[[str], None] | None
BUDGET = prover.BUDGET  # the work at an effort of 1


def prove(
    claims: Sequence[Claim],
    *,
    gap: float = 0.1,
    effort: float = 1.0,
    seed: int = 0,
    hints: Iterable[tuple[str | None, Run]] = (),
    deadline: Deadline | None = None,
    progress: Progress = None,
    pipe: Flowpipe | None = None,
) -> Outcome:
    """Prove or refute claims together, and compare the verdict with simulated runs.

    Args:
        claims: One for each scenario. Their parameters must have values.
        gap: Once the verdict is settled, the margin is tightened until upper - lower <= gap * |upper|.
        effort: A factor on the budget of work.
        seed: The same seed gives the same answer.
        hints: Runs that may be the worst, each after the name of its scenario.
        deadline: A `reach.deadline.Deadline`, after which the best answer so far is returned.
        progress: Takes each line of progress, as `print` does.
        pipe: A flowpipe of the claim's runs, whose tubes are read first.

    Returns:
        An outcome that is `proved`, `refuted` or `unknown`.

    Examples:
        >>> from fractions import Fraction
        >>> runs = reach.Ensemble(reach.System({"x": "-x"}), {"x": (1, 2)})
        >>> claim = stlset.Claim(runs, {"low": stlset.parse("always (x <= 1.5)")}, Fraction(5))
        >>> print(stlset.prove([claim]).verdict)
        refuted
    """
    outcome = prover.prove(
        claims,
        gap=gap,
        effort=effort,
        seed=seed,
        hints=hints,
        deadline=deadline,
        progress=progress,
        pipe=pipe,
    )
    return cross_checked(claims, outcome, deadline)


def prove_infeasible(
    claims: Sequence[Claim],
    parameters: Mapping[str, Range],
    *,
    deadline: Deadline | None = None,
    progress: Progress = None,
) -> Outcome:
    """INFEASIBLE, with an upper bound on the best margin of any parameters, or UNKNOWN."""
    outcome = infeasible.prove_infeasible(claims, parameters, deadline=deadline, progress=progress)
    return cross_checked_infeasible(claims, parameters, outcome, deadline)
