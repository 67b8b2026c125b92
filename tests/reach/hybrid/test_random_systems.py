"""No accurately simulated run leaves an enclosure, and no verdict contradicts one."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from reach.core.status import Cause
from reach.simulation.accurate import SimulationError, simulate
from stlset.claim import Claim
from stlset.logic.build import formula_of
from stlset.outcome import Verdict
from stlset.proving import prove
from tests.reach.hybrid.systems import HORIZON, random_ensemble, random_runs
from tests.reach.runs import LINEAR, Enclosure, Settings

SLACK = 0.01  # by which samples may miss a peak
COARSE = Settings(order=3, tolerance=1e-3, segments=4, rough_segments=16)
SETTINGS = [replace(s, max_work=0.3) for s in (Settings(degree=3), COARSE, Settings(degree=2), LINEAR)]


def test_runs_stay_inside():
    complete = 0
    for seed in range(40):
        ensemble = random_ensemble(seed)
        found = Enclosure(ensemble, HORIZON, SETTINGS[seed % 4])
        complete += found.tube.failure is None
        for run in random_runs(ensemble, seed, 4 * bool(len(found.times))):
            found.assert_holds(simulate(ensemble, found.times, run), slack=1e-7)
    assert complete >= 31


def verdict_case(seed):
    """A claim whose margin is small, the least margin of some runs, and the sampled margin of any run."""
    ensemble, state = random_ensemble(seed), "xvzn"[seed // 2 % 4]
    times, sign = (np.linspace(1, 4, 3001), -1) if seed % 3 else (np.linspace(3, 4, 1001), 1)

    def score(run):
        return sign * simulate(ensemble, times, run)[state].max()

    margin = (0.05, -0.05)[seed % 2]
    level = round(sign * (min(map(score, random_runs(ensemble, seed))) - margin), 6)
    formula = f"always[1,4] ({state} <= {level})" if sign < 0 else f"eventually[3,4] ({state} >= {level})"
    claim = Claim(ensemble, {"goal": formula_of(formula)}, Fraction(HORIZON))
    return claim, margin, lambda run: score(run) - sign * level


def test_verdicts_agree_with_runs():
    decided = 0
    for seed in range(100, 116):
        try:
            claim, margin, margin_of = verdict_case(seed)
        except SimulationError:
            continue
        outcome = prove([claim], effort=0.01)
        assert outcome.robustness[0] <= margin + SLACK, seed
        if outcome.verdict is Verdict.REFUTED:
            assert margin_of(outcome.counterexample.run) <= SLACK, seed
        decided += outcome.verdict is not Verdict.UNKNOWN
    assert decided >= 12


@pytest.mark.parametrize("seed", [2, 5])
def test_jumps_that_accumulate_in_simulation_end_the_enclosure(seed):
    ensemble = random_ensemble(seed)
    failure = Enclosure(ensemble, HORIZON, SETTINGS[0]).tube.failure
    with pytest.raises(SimulationError, match="accumulate") as caught:
        simulate(ensemble, [HORIZON])
    assert failure.cause is Cause.ACCUMULATED
    assert failure.time <= caught.value.time
