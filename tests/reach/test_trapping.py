"""A lasting box holds every run, is tight where one inequality tells all, and needs runs that last."""

import math
from fractions import Fraction

import numpy as np
import pytest

import synth
from reach import Ensemble, Event, System
from reach.core.outputs import Outputs
from reach.expression import name
from reach.integration.integrate import integrate
from reach.model.ensemble import Run
from reach.model.prepared import Model
from reach.model.system import Range
from reach.search.strategy import LASTING
from reach.simulation.accurate import simulate
from reach.trapping.polytope import HalfSpace, Polytope
from reach.trapping.region import Region


def trapped(dynamics, start, end=10, **sections):
    """Each state's bounds, or None."""
    ensemble = Ensemble(System(dynamics, **sections), start)
    outputs = Outputs(Model(ensemble), [name(key) for key in dynamics])
    tube = integrate(outputs, ensemble.ranges, LASTING, Fraction(end))
    keys = [key for ((key, _),) in outputs.combinations]
    return None if tube.failure else dict(zip(keys, tube.curves[0, 0, :, :2].tolist(), strict=True))


def test_production_against_decay_is_bounded_by_their_ratio():
    found = trapped({"x": "3/(1 + y^2) - x*(1 + y)", "y": "x^2 - y"}, {"x": (0.5, 1), "y": (0, 1)})
    assert 0 < found["x"][0] < 0.5 and 2.9 < found["x"][1] < 3.02 and found["y"][1] < 9.2


def test_a_share_stays_below_its_total():
    dynamics = {
        "total": "1 - (1 + z)*total",
        "active": "5*(total - active)/(0.01 + total - active) - (1 + z)*active",
        "z": "(1 - z)/(1.001 - z) - active*z/(0.001 + z)",
    }
    found = trapped(dynamics, {"total": (0.8, 0.9), "active": (0.1, 0.2), "z": 0.5})
    assert found["z"][1] == 1 and found["z"][0] >= 0 and found["active"][1] <= found["total"][1] < 1.01


def test_a_sum_with_a_source_is_bounded_by_its_budget():
    dynamics = {"r": "2 - 100*r*r + 2*d", "d": "50*r*r - d"}
    found = trapped(dynamics, {"r": (1, 2), "d": 0})
    assert 10.76 < found["d"][1] <= 11 and found["r"][1] == 2


def test_each_dose_counts():
    dosed = trapped({"x": "-x*y", "y": "x*y"}, {"x": 1, "y": (0, 1)}, events=[Event({"x": "x + 2"}, every=4)])
    assert dosed["x"][1] >= 5 and 6 <= dosed["y"][1] <= 8
    doubled = trapped({"x": "1 - x"}, {"x": (0, 1)}, events=[Event({"x": "2*x"}, at=[1, 2])])
    assert doubled["x"][1] >= 4


@pytest.mark.parametrize(
    ("dynamics", "start"),
    [
        ({"x": "x^2"}, {"x": (1, 2)}),
        ({"x": "-1/x"}, {"x": (1, 2)}),
        ({"x": "-x", "y": "-y/x"}, {"x": (0, 1), "y": 1}),
        ({"x": "-1", "y": "sqrt(x) - y"}, {"x": (1, 2), "y": 0}),
        ({"x": "-x", "y": "0*log(x - 0.5) - y"}, {"x": (1, 2), "y": 1}),
        ({"x": "y", "y": "x*y"}, {"x": (1, 2), "y": 1}),
    ],
)
def test_runs_that_end_get_no_bounds(dynamics, start):
    assert trapped(dynamics, start) is None


@pytest.mark.parametrize(
    ("dynamics", "start", "reached"),
    [
        ({"x": "sqrt(abs(1 - x))"}, {"x": (0, 1)}, 26),
        ({"x": "where(x - 1, 1, 0) + 0*(1 - x)*x"}, {"x": (0, 1)}, 11),
        ({"x": "sqrt(y)", "y": "sqrt(y) + 0*(y - x)*x"}, {"x": 0, "y": 0}, 25),
        ({"x": "sqrt(abs(y - x))", "y": "0*x"}, {"x": 0, "y": (0, 1)}, 25),
        ({"x": "floor(x)"}, {"x": (0, 1)}, 11),
    ],
)
def test_a_rate_of_zero_holds_no_run_where_it_is_not_lipschitz(dynamics, start, reached):
    found = trapped(dynamics, start)
    assert found is None or found["x"][1] >= reached


def test_a_divisor_whose_start_is_hard_to_bound_has_true_limits():
    dynamics = {"x": "-x/(x + y)", "y": "x/(x + y)"}
    model = Model(Ensemble(System(dynamics), {"x": "sqrt(k*k - k + 1)", "y": 0}, {"k": (0, 2)}))
    outputs = Outputs(model, [name("x")])
    tube = integrate(outputs, {"k": Range(Fraction(0), Fraction(1, 4))}, LASTING, Fraction(4))
    assert not model.invariant.undefined.any() and (tube.failure or tube.curves[0, 0, 0, 0] <= 0.02)


@pytest.mark.parametrize(
    ("rate", "start", "is_kept"), [("1 - {}^3", 0, True), ("1 - {}^3", 0.5, False), ("sqrt({})", 0, False)]
)
def test_one_run_stays_below_another_only_from_below_and_where_runs_are_unique(rate, start, is_kept):
    ensemble = Ensemble(System({key: rate.format(key) for key in "xy"}), {"x": start, "y": (0, 2)})
    region = Region(Model(ensemble), ensemble.ranges, Fraction(1))
    below = HalfSpace(
        {region.terms.slots["x"]: Fraction(1), region.terms.slots["y"]: Fraction(-1)}, Fraction(0)
    )
    assert region.assume([below]) == ([] if is_kept else [below])


def test_a_budget_counts_the_preparation():
    ensemble = Ensemble(System({"x": "1"}), {"x": 0}, start=Fraction(-3))
    tube = integrate(Outputs(Model(ensemble), [name("x")]), {}, LASTING, Fraction(2))
    assert tube.curves[0, 0, 0, 1] == 5


def network(rng, count):
    """Reactions of several kinds among a few species, one of which is a share of 1."""
    keys = [f"x{i}" for i in range(count)]
    rates = dict.fromkeys(keys, "0")
    for _ in range(2 * count):
        a, b, c = rng.choice(keys, 3)
        k, half = rng.uniform(0.1, 3, 2).round(2)
        laws = [f"{k}*{a}", f"{k}*{a}*{b}", f"{k}*{a}/({half} + {a})", f"{k}*{a}*p", f"{k}*{a}*(1 - p)*w"]
        law = rng.choice(laws)
        rates[a] += f" - {law}"
        rates[c] += f" + {1 + (law == laws[0])}*{law}" if rng.random() < 0.8 else f" + {k}/(1 + {b}^2)"
    return rates | {"p": f"{keys[0]}*(1 - p) - {rng.choice([0.5, 2])}*p"}


@pytest.mark.parametrize("seed", range(12))
def test_simulated_runs_stay_inside(seed):
    rng = np.random.default_rng(seed)
    dynamics = network(rng, 2 + seed % 4)
    start = {key: tuple(sorted(rng.uniform(0, 1, 2).round(2))) for key in dynamics}
    sections = {"disturbances": {"w": (0.5, 2)}, "events": [Event({"x0": "x0 + p"}, every=1.5)][: seed % 2]}
    found = trapped(dynamics, start, 4, **sections)
    assert found["p"][1] <= 1 and all(lo >= 0 for lo, _ in found.values())
    ensemble = Ensemble(System(dynamics, **sections), start)
    for _ in range(6):
        values = {key: span[rng.integers(2)] for key, span in ensemble.ranges.items()}
        runs = simulate(ensemble, np.linspace(0, 4, 81), Run(values, ensemble.central_run().disturbances))
        assert all(lo - 1e-7 <= runs[k].min() <= runs[k].max() <= hi + 1e-7 for k, (lo, hi) in found.items())


@pytest.mark.parametrize("seed", range(20))
def test_a_polytope_keeps_its_points(seed):
    rng = np.random.default_rng(seed)
    point = dict(enumerate(map(Fraction, rng.integers(-3, 4, 4).tolist())))

    def weights():
        drawn = {v: Fraction(int(w)) for v, w in enumerate(rng.integers(-2, 3, 4)) if w}
        return drawn or weights()

    def value(of):
        return sum(w * point[v] for v, w in of.items())

    gaps = [Fraction(0), Fraction(1), Fraction(5), math.inf]
    polytope = Polytope({v: (x - gaps[rng.integers(4)], x + gaps[rng.integers(4)]) for v, x in point.items()})
    tight, *others = (weights() for _ in range(5))
    polytope = polytope.with_all(HalfSpace(w, value(w) + int(rng.integers(2))) for w in others)
    polytope.add(cut := HalfSpace(tight, value(tight)))
    for part in polytope, polytope.side(0, point[0], set(point)), polytope.face(cut, min(tight)):
        for asked in [*others, *(weights() for _ in range(10))]:
            lo, hi = part.span(asked)
            assert lo <= value(asked) <= hi
    assert polytope.highest(tight) == value(tight)


def test_a_bound_on_a_stiff_oscillator_needs_no_steps(tmp_path):
    (path := tmp_path / "p.toml").write_text("""
        horizon = 1e6
        initial = { x = [0.1, 0.9], y = [0.1, 0.9], z = [0, 1] }
        dynamics.x = "1e4*(z*(1 - x)/(1.01 - x) - y*x/(0.01 + x))"
        dynamics.y = "x - y"
        dynamics.z = "2/(1 + 1e4*y^8) - z"
        spec.low = "always (z <= 2.1)"
    """)
    result = synth.verify(synth.load(path), gap=math.inf)
    assert result.verdict == "proved" and result.robustness[0] > 0.08
