import json
import math
from fractions import Fraction
from statistics import NormalDist

import mpmath
import numpy as np
import pytest

import synth
from reach.model.distributions import Normal
from reach.model.system import Range

PHI = NormalDist().cdf
RAMP = {"horizon": 1, "initial": {"x": 0}, "dynamics": {"x": "k"}, "spec": "always (x <= 1)"}
NORMAL = {"k": {"mean": 0.5, "sigma": 0.25}}
FREE = {"parameters": {"k": [0, 3]}}
RESET = {"when": "x >= 1", "set": {"x": 0, "n": "n + 1"}}

CASES = {
    "uniform": (FREE, 1 / 3),
    "normal": ({"constants": NORMAL}, PHI(2)),
    "capitals": ({"constants": {"k": {"Mean": 0.5, "SIGMA": 0.25}}}, PHI(2)),
    "log-normal": ({"constants": {"k": {"median": 2, "log_sigma": 1}}}, PHI(-math.log(2))),
    "start": ({"initial": {"x": {"mean": 0, "sigma": 1}}, "constants": {"k": 0.5}}, PHI(0.5)),
    "both": (
        {"initial": {"x": {"mean": -5, "sigma": 0.3}}, "constants": {"k": {"mean": 5.5, "sigma": 0.4}}},
        PHI(1),
    ),
    "remaining range": (FREE | {"initial": {"x": [-1, 0.25]}}, 0.25),
    "worst inside": (FREE | {"constants": {"c": [0, 3]}, "dynamics": {"x": "k*sin(c)"}}, 1 / 3),
    "assumption": (FREE | {"initial": {"x": [-1, 1]}, "assume": ["x^2 <= 0.25"]}, 1 / 6),
    "disturbance": (FREE | {"disturbances": {"w": [-0.4, 0.4]}, "dynamics": {"x": "k + w"}}, 0.2),
    "scenario": ({"constants": NORMAL, "scenarios": {"fast": {"constants": {"k": "2*k"}}}}, 0.5),
    "one draw for all scenarios": (
        {
            "constants": NORMAL,
            "spec": None,
            "scenarios": {"twin": {"initial": {"x": 0.01}, "spec": "always (x >= base.x)"}},
        },
        1.0,
    ),
    "fixed parameter": ({"parameters": {"k": [0, 3], "c": [2, 2]}, "dynamics": {"x": "c*k"}}, 1 / 6),
    "unused parameter": ({"parameters": {"k": [0, 3], "idle": [0, 1]}}, 1 / 3),
    "jumps": (
        {
            "parameters": {"k": [0.5, 3.5]},
            "initial": {"x": 0, "n": 0},
            "events": [RESET],
            "spec": "always (n <= 1.5)",
        },
        0.5,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_share_is_enclosed_and_its_certificate_holds(case, tmp_path):
    changes, truth = CASES[case]
    found = synth.explore(synth.Problem(**RAMP | changes), width=0.02)
    lower, upper = found.share
    assert lower <= truth <= upper <= lower + 0.02
    assert found.verdict == "complete"
    assert found.sampled_share["estimate"] == pytest.approx(truth, abs=0.04)
    synth.certificates.save(found, tmp_path / "proof.json")
    again = synth.check(tmp_path / "proof.json")
    assert (again.verdict, again.share) == ("complete", found.share)


def test_each_box_has_its_true_verdict_and_the_best_one_is_large():
    sections = {"parameters": {"a": [0, 1], "b": [0, 1], "c": [0, 0.001]}, "dynamics": {"x": "a + b + c"}}
    found = synth.explore(synth.Problem(**RAMP | sections), width=0.05)
    for each in [*found.boxes, {"box": found.best_box, "verdict": "proved"}]:
        least, most = map(sum, zip(*each["box"].values(), strict=True))
        assert {"proved": most <= 1, "refuted": least > 1, "unknown": True}[each["verdict"]]
    assert math.prod(hi - lo for lo, hi in found.best_box.values()) > 0.21 * 0.001
    assert list(found.influence)[-1] == "c"
    assert found.influence["a"] == pytest.approx(1 / 3, rel=0.25)
    assert "<img" in synth.report.page(found)


def test_too_many_values_still_give_an_estimate_and_a_box():
    keys = [f"k{i}" for i in range(24)]
    sections = {"parameters": {key: [0, 1] for key in keys}, "dynamics": {"x": f"({' + '.join(keys)})/12"}}
    found = synth.explore(synth.Problem(**RAMP | sections))
    assert found.verdict == "incomplete"
    assert found.share[0] <= 0.5 <= found.share[1]
    assert found.sampled_share["estimate"] == pytest.approx(0.5, abs=0.05)
    assert sum(hi for _, hi in found.best_box.values()) <= 12
    assert "Sampled, not proved" in repr(found)


def test_a_state_that_is_left_out_and_blows_up_proves_nothing():
    sections = FREE | {"initial": {"x": 0, "y": 2}, "dynamics": {"x": "k", "y": "y^2"}}
    found = synth.explore(synth.Problem(**RAMP | sections))
    assert (found.share[0], found.best_box, found.verdict) == (0, None, "incomplete")


def test_a_drawn_window_is_only_sampled():
    sections = {"constants": {"k": 1}, "parameters": {"T": [0.5, 2.5]}, "spec": "always[0,T] (x <= 1)"}
    found = synth.explore(synth.Problem(**RAMP | sections))
    assert found.share == (0, 1)
    assert found.sampled_share["estimate"] == pytest.approx(0.25, abs=0.04)


@pytest.mark.parametrize(
    "change",
    [
        lambda record: record.update(share=[0.99, 1]),
        lambda record: record["problem"]["constants"]["k"].update(mean=1),
        lambda record: record["problem"].update(spec={"spec": "always (x <= 0.5)"}),
    ],
)
def test_an_edited_certificate_does_not_hold(change, tmp_path):
    path = tmp_path / "proof.json"
    synth.certificates.save(synth.explore(synth.Problem(**RAMP, constants=NORMAL)), path)
    change(record := json.loads(path.read_text()))
    path.write_text(json.dumps(record))
    assert synth.check(path).verdict == "incomplete"


@pytest.mark.parametrize("call", [synth.verify, synth.solve, synth.reach])
def test_other_calls_refuse_a_distribution(call):
    with pytest.raises(synth.InputError, match="stlsynth explore"):
        call(synth.Problem(**RAMP, constants=NORMAL))


def test_a_simulation_takes_the_medians():
    assert synth.simulate(synth.Problem(**RAMP, constants=NORMAL))["x"][-1] == pytest.approx(0.5)


def test_a_table_whose_ids_are_used_is_no_distribution():
    problem = synth.Problem(**RAMP | {"dynamics": {"x": "k.mean"}}, constants=NORMAL)
    assert synth.verify(problem).verdict == "proved"


@pytest.mark.parametrize(
    "table", [{"mean": 1, "sd": 1}, {"mean": 1, "sigma": -1}, {"median": 0, "log_sigma": 1}, {"mean": 1}]
)
def test_a_bad_distribution_is_refused(table):
    with pytest.raises(synth.InputError, match=r"distribution|sigma"):
        synth.Problem(**RAMP, constants={"k": table})


def test_a_model_and_a_function_take_distributions(tmp_path):
    function = synth.Problem(**RAMP | {"dynamics": lambda t, x, p: [p["k"]]}, constants=NORMAL)
    pytest.importorskip("antimony")
    (tmp_path / "ramp.ant").write_text("-> x; k\nk = 7\nx = 0\n")
    model = synth.Problem(model=tmp_path / "ramp.ant", horizon=1, spec=RAMP["spec"], constants=NORMAL)
    for problem in function, model:
        lower, upper = synth.explore(problem).share
        assert lower <= PHI(2) <= upper <= lower + 0.01


def test_probabilities_are_lower_bounds_and_tight():
    rng = np.random.default_rng(0)
    with mpmath.workdps(60):
        for logarithmic in [False, True] * 200:
            median, sigma = Fraction(10 ** rng.uniform(-9, 9)), Fraction(10 ** rng.uniform(-6, 1))
            normal = Normal(median, sigma, logarithmic)
            span = Range(*(Fraction(normal.quantile(share)) for share in sorted(rng.random(2))))
            lo, hi, m, s = (mpmath.mpf(x.numerator) / x.denominator for x in (*span, median, sigma))
            lo, hi = (mpmath.ncdf((mpmath.log(x / m) if logarithmic else x - m) / s) for x in (lo, hi))
            found = normal.probability(span)
            assert 0 <= hi - lo - mpmath.mpf(found.numerator) / found.denominator <= 1e-11


@pytest.mark.parametrize(
    "key, words", [("k", "another meaning"), ("x", "another meaning"), ("kk", "is not used")]
)
def test_a_distribution_is_never_ignored(key, words):
    with pytest.raises(synth.InputError, match=words):
        synth.explore(synth.Problem(**RAMP | FREE, constants={key: NORMAL["k"]}))


def test_a_state_that_is_left_out_may_not_blow_up_beside_the_best_box():
    apart = {
        "initial": {"x": 0, "y": 1},
        "dynamics": {"x": "k", "y": "4*max(k - 2, 0)*y^2"},
        "spec": "always[1,1] (x <= 2 or x >= 2.5)",
    }
    found = synth.explore(synth.Problem(**RAMP | FREE | apart), width=0.1)
    assert found.share[0] <= 2 / 3 and "left out" in found.reason


def test_messages_call_a_drawn_value_by_its_own_name():
    assert "'k*x <= 1'" in synth.Problem(**RAMP | {"spec": "k*x <= 1"}, constants=NORMAL).warnings[0]
    with pytest.raises(synth.InputError, match=r"window \[0, k\]"):
        synth.Problem(**RAMP | {"spec": "always[0,k] (x <= 1)"}, constants=NORMAL)
