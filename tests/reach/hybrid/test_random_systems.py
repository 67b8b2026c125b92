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

COARSE = Settings(order=3, tolerance=1e-3, segments=4, rough_segments=16)
SETTINGS = [replace(s, max_work=0.3) for s in (Settings(degree=3), COARSE, Settings(degree=2), LINEAR)]


def test_runs_stay_inside():
    complete = 0
    for seed in range(48):
        ensemble = random_ensemble(seed)
        found = Enclosure(ensemble, HORIZON, SETTINGS[seed % 4])
        complete += found.tube.failure is None
        for run in random_runs(ensemble, seed, 4 * bool(len(found.times))):
            found.assert_holds(simulate(ensemble, found.times, run), slack=1e-7)
    assert complete >= 38


def verdict_case(seed):
    """A claim whose margin is small, and an upper bound on that margin from some runs."""
    ensemble, times = random_ensemble(seed), np.linspace(0, HORIZON, 801)
    runs = [simulate(ensemble, times, run) for run in random_runs(ensemble, seed)]
    margin, state = (0.05, -0.05)[seed % 2], "xvzn"[seed // 2 % 4]
    if seed % 3:
        level = max(run[state][times >= 1].max() for run in runs) + margin
        formula, slack = f"always[1,4] ({state} <= {level:.6f})", 1e-5
    else:
        level = min(run[state][times >= 3].max() for run in runs) - margin
        # A sample misses a peak by little, unless a jump cuts the peak off.
        formula, slack = f"eventually[3,4] ({state} >= {level:.6f})", 0.04
    return Claim(ensemble, {"goal": formula_of(formula)}, Fraction(HORIZON)), margin + slack


def test_verdicts_agree_with_runs():
    decided = 0
    for seed in range(100, 116):
        try:
            claim, most = verdict_case(seed)
        except SimulationError:
            continue
        outcome = prove([claim], effort=0.01)
        assert outcome.robustness[0] <= most, seed
        if outcome.verdict is Verdict.REFUTED:
            ensemble, run = claim.ensemble, outcome.counterexample.run
            assert ensemble.single(run)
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
