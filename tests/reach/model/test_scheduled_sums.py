"""A controller's output keeps the correlations of its terms."""

from fractions import Fraction

from reach import Ensemble, Steps, System
from stlset.claim import Claim
from stlset.core.task import Attempt, Task
from stlset.logic.build import formula_of


def test_terms_that_cancel_under_a_disturbance_still_cancel():
    """x = y always, so u = (a - b) x + w is w until t = 1. Then it is x + w, with |x| <= 1 and falling."""
    inputs = {"a": Steps([0, 1], [5, 3]), "b": Steps([0, 1], [5, 2])}
    dynamics = dict.fromkeys("xy", "-u")
    system = System(dynamics, {"u": "a*x - b*y + w"}, {"w": (-1, 1)}, inputs)
    task = Task(
        Claim(Ensemble(system, {"x": 0, "y": 0}), {"small": formula_of("always (u <= 3)")}, Fraction(2))
    )
    lo, _ = task.signals(task.ranges, Attempt()).bounds("small")
    assert 0.85 < lo <= 1
