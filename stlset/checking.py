"""Check formulas on the runs of a flowpipe."""

from collections.abc import Mapping
from dataclasses import replace

from reach.deadline import Deadline
from reach.errors import InputError
from reach.pipe import Flowpipe
from stlset.claim import Claim
from stlset.logic.build import formula_of
from stlset.logic.formula import Formula, with_forever
from stlset.logic.lint import review
from stlset.outcome import Outcome
from stlset.proving import prove


def check(
    formulas: Formula | str | Mapping[str, Formula | str],
    pipe: Flowpipe,
    *,
    hold: bool = False,
    gap: float = 0.1,
    effort: float = 1.0,
    seed: int = 0,
    time_limit: float | None = None,
) -> Outcome:
    """Prove or refute formulas for every run of a flowpipe.

    Its tubes are read first. Runs are enclosed again only where the formula needs more: smaller cells, a new
    sum of states, or time past the horizon.

    Args:
        formulas: A formula or its text, or several by name.
        pipe: What `reach.flowpipe` returns.
        hold: Signals keep their value from the horizon on. Otherwise the model runs on.
        gap: Once the verdict is settled, the margin is tightened until upper - lower <= gap * |upper|.
        effort: A factor on the budget of work.
        seed: The same seed gives the same answer.
        time_limit: Seconds, after which the best answer so far is returned.

    Returns:
        An outcome that is `proved`, `refuted` or `unknown`.

    Examples:
        >>> pipe = reach.flowpipe(reach.System({"x": "-x"}), {"x": (1, 2)}, horizon=5)
        >>> print(stlset.check("eventually[0,3] (x <= 0.2)", pipe).verdict)
        proved
    """
    if not isinstance(pipe, Flowpipe):
        raise InputError("Give the formula, then what reach.flowpipe returns, or the `pipe` of synth.reach.")
    named = formulas if isinstance(formulas, Mapping) else {"formula": formulas}
    requirements = {key: formula_of(value) for key, value in named.items()}
    if "inf" not in pipe.ensemble.fixed:
        requirements = {key: with_forever(formula) for key, formula in requirements.items()}
    claim = Claim(pipe.ensemble, requirements, pipe.horizon, hold)
    warnings = [text for formula in claim.formulas.values() for text in review(formula, pipe.horizon, hold)]
    outcome = prove([claim], gap=gap, effort=effort, seed=seed, deadline=Deadline(time_limit), pipe=pipe)
    return replace(outcome, warnings=warnings + outcome.warnings)
