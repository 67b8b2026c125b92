import json
import math
import subprocess
import sys

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import minimize_scalar

import synth
from reach.deadline import Deadline
from synth.fitting.misfit import Misfit

TIMES = np.linspace(0.5, 5, 10)
DECAY = {
    "horizon": 5,
    "initial": {"x": "dose"},
    "parameters": {"k": [0.01, 100], "dose": [0, 10]},
    "dynamics": {"x": "-k*x"},
    "observations": {"time": TIMES, "x": 3 * np.exp(-0.7 * TIMES)},
}


def test_a_fit_needs_no_requirement_and_no_jax(tmp_path):
    (tmp_path / "fit.toml").write_text(synth.Problem(**DECAY).to_toml())
    files = ["--report", "page.html", "--certificate", "proof.json", "--out", "run"]
    code = "import sys; sys.modules['jax'] = None; from synth.cli import main; main()"
    command = [sys.executable, "-c", code, "solve", "fit.toml", "--json", *files]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    answer = json.loads(done.stdout)
    assert (answer["verdict"], answer["robustness"]) == ("fitted", [None, None])
    assert answer["parameters"] == {"k": 0.7, "dose": 3} and answer["misfit"] < 1e-18
    assert "Fitted" in (tmp_path / "page.html").read_text() and not (tmp_path / "proof.json").exists()
    assert json.loads((tmp_path / "run/result.json").read_text()) == answer


def test_a_finished_fit_resumes_without_a_search_and_survives_one_that_is_cut_short(tmp_path):
    first, said = synth.solve(synth.Problem(**DECAY), out=tmp_path), []
    again = synth.solve(synth.Problem(**DECAY), out=tmp_path, progress=said.append)
    assert again.to_dict() == first.to_dict() and not any("after 0 starts" in text for text in said)
    assert synth.solve(synth.Problem(**DECAY), out=tmp_path, time_limit=0).verdict == "unknown"
    assert json.loads((tmp_path / "result.json").read_text()) == first.to_dict()


def test_a_rate_nine_decades_below_its_range_and_the_misfit_of_the_printed_values():
    days, sick = np.arange(8.0), np.array([40, 70, 95, 170, 260, 450, 700, 1150.0])
    problem = synth.Problem(
        horizon=7,
        initial={"well": 10**9, "sick": 40},
        parameters={"contact": [0, 1]},
        dynamics={"well": "-contact*well*sick", "sick": "contact*well*sick - 0.2*sick"},
        observations={"time": days, "sick": sick},
    )

    def misfit(contact):
        def rates(t, x):
            return [-contact * x[0] * x[1], contact * x[0] * x[1] - 0.2 * x[1]]

        run = solve_ivp(rates, (0, 7), [1e9, 40], "DOP853", days, rtol=1e-12)
        return np.mean(((run.y[1] - sick) / 1150) ** 2)

    result = synth.solve(problem)
    assert result.extras["misfit"] == pytest.approx(misfit(result.values["contact"]), rel=1e-7)
    best = minimize_scalar(lambda c: misfit(1e-10 * c), bounds=(5, 8), options={"xatol": 1e-8})
    assert result.extras["misfit"] == pytest.approx(best.fun, rel=1e-4)
    assert Misfit(problem).goals({"contact": 3e-9})["misfit"] == pytest.approx(misfit(3e-9), rel=1e-7)


@pytest.mark.parametrize(
    ("sections", "data", "truth"),
    [
        ({"dynamics": {"x": "-where(a - t, b, 0)*x"}}, np.exp(-0.4 * np.minimum(TIMES, 2.7)), (2.7, 0.4)),
        (
            {"dynamics": {"x": "-b"}, "events": [{"at": "a", "set": {"x": "2*x"}}]},
            1 - 0.3 * TIMES + (TIMES > 2.2) * (1 - 0.3 * 2.2),
            (2.2, 0.3),
        ),
        (
            {"dynamics": {"x": "where(t - 1.2, where(1.201 - t, 1000*b, 0), 0) - a*x"}},
            np.exp(-0.6 * TIMES)
            + (TIMES > 1.2) * 2000 / 0.6 * math.expm1(6e-4) * np.exp(-0.6 * (TIMES - 1.2)),
            (0.6, 2),
        ),
        ({"dynamics": {"x": "a*x*(1 - x/10^(4*b))"}}, 1e8 / (1 + (1e8 - 1) * np.exp(-4.4 * TIMES)), (4.4, 2)),
    ],
    ids=["switch", "event", "pulse", "growth"],
)
def test_exact_data_give_the_true_parameters(sections, data, truth):
    ranges, table = {"a": [0.5, 4.5], "b": [0.1, 10]}, {"time": TIMES, "x": data}
    problem = synth.Problem(horizon=5, initial={"x": 1}, parameters=ranges, observations=table, **sections)
    assert list(synth.solve(problem).values.values()) == pytest.approx(truth, rel=1e-5)


def test_scenarios_share_parameters_and_a_term_that_the_data_lack_is_zero():
    sections = {
        "parameters": {"k": [0.01, 100], "leak": [0, 1]},
        "initial": {"x": 3},
        "dynamics": {"x": "leak - k*x"},
        "scenarios": {
            "fast": {
                "constants": {"k": "2*k"},
                "observations": {"time": TIMES, "x": 3 * np.exp(-1.4 * TIMES) - 1e-3},
            }
        },
    }
    result = synth.solve(synth.Problem(**DECAY | sections))
    assert result.values == {"k": pytest.approx(0.7, abs=2e-3), "leak": 0}


def test_minimize_is_added_to_the_misfit():
    sections = {"dynamics": {"x": "0"}, "parameters": {"dose": [0, 10]}, "minimize": "dose"}
    table = {"time": [1], "x": [3], "sigma_x": [1]}
    result = synth.solve(synth.Problem(**DECAY | sections | {"observations": table}))
    assert (result.extras["minimized"], result.extras["misfit"]) == pytest.approx((2.5, 0.25), abs=1e-3)


def test_without_parameters_the_misfit_is_that_of_the_model():
    problem = synth.Problem(**DECAY | {"parameters": {}}, constants={"k": 0.7, "dose": 2})
    expected = np.mean((np.exp(-0.7 * (TIMES - 0.5)) / 3) ** 2)
    assert synth.solve(problem).extras["misfit"] == pytest.approx(expected)


def test_a_model_that_always_blows_up_is_not_fitted():
    result = synth.solve(synth.Problem(**DECAY | {"dynamics": {"x": "(1 + k)*(1 + x^2) + 0*dose"}}))
    assert result.verdict == "unknown" and "finite prediction" in result.reason


def test_a_requirement_that_the_best_fit_meets_costs_nothing():
    result = synth.solve(synth.Problem(**DECAY, spec={"safe": "always (x <= 4)"}))
    assert (result.verdict, result.values) == ("proved", {"k": 0.7, "dose": 3})


def test_a_requirement_holds_the_fit_back_for_every_run():
    sections = {"initial": {"x": "dose*share"}, "constants": {"share": [0.9, 1.1]}}
    result = synth.solve(synth.Problem(**DECAY | sections, spec={"safe": "always (x <= 2.2)"}))
    best = minimize_scalar(
        lambda k: np.sum((2 * np.exp(-k * TIMES) - DECAY["observations"]["x"]) ** 2), (0.1, 1)
    )
    assert result.verdict == "proved" and 1.99 < result.values["dose"] < 2
    assert result.values["k"] == pytest.approx(best.x, rel=5e-3)


def test_a_smooth_pulse_that_long_steps_would_miss_is_fitted():
    sections = {"dynamics": {"x": "dose*exp(-((t - 2.2)/0.01)^2)/0.01 - k*x"}, "initial": {"x": 1}}
    pulse = 2 * math.sqrt(math.pi) * (TIMES > 2.2) * np.exp(-0.7 * (TIMES - 2.2))
    table = {"time": TIMES, "x": np.exp(-0.7 * TIMES) + pulse}
    result = synth.solve(synth.Problem(**DECAY | sections | {"observations": table}))
    assert result.values == pytest.approx({"k": 0.7, "dose": 2}, rel=1e-3)


def test_a_fit_that_is_cut_short_has_its_scale():
    sections = {"initial": {"x": 1}, "definitions": {"y": "dose*x"}}
    table = {"time": TIMES, "y": DECAY["observations"]["x"]}
    problem = synth.Problem(**DECAY | sections | {"observations": table})
    stop = Deadline()
    result = synth.solve(problem, time_limit=stop, progress=lambda text: stop.interrupt())
    shape = np.exp(-result.values["k"] * TIMES)
    assert result.verdict == "unknown"
    assert result.values["dose"] == pytest.approx(shape @ table["y"] / (shape @ shape), rel=1e-4)
