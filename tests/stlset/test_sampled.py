from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reach.errors import InputError
from stlset.logic.formula import Always, Eventually, Until
from stlset.traces.sampled import robustness
from tests.stlset.strategies import by_definition, formulas, predicates, seeded, traces, windows

RNG = np.random.default_rng(0)
TIMES = np.arange(24) * 0.1
RUNS = {key: RNG.normal(size=(3, 24)) for key in "xy"}
RESPONSE = "always[0,1] (x > 0.5 -> eventually[0.15,0.6] (y < 0.2))"
NESTED = "eventually[0,0.5] ((x > -1) until[0.1,0.75] (rate(y) < at(x, 0.33)))"
MODES = [{}, {"smooth": 5.0}, {"smooth": 5.0, "method": "logsumexp"}]


@seeded(25)
@given(formulas(spans=st.none() | windows(Fraction(1, 10), 8)), st.integers(0, 23), st.booleans())
def test_robustness_is_the_definition_and_has_its_sign(formula, last, over_time):
    found = robustness(formula, TIMES, RUNS, horizon=last / 10, over_time=over_time)
    for i, row in enumerate(found):
        run = {key: values[i] for key, values in RUNS.items()}
        instants = slice(None) if over_time else 0
        np.testing.assert_array_equal(row, by_definition(formula, run, 0.1, last)[instants])
        np.testing.assert_array_equal(np.sign(row), by_definition(formula, run, 0.1, last, True)[instants])


@seeded(20)
@given(st.sampled_from([Until, Always, Eventually]), windows(Fraction(3, 10)), traces(longest=20), st.data())
def test_windows_interpolate_their_ends_on_uneven_grids(kind, window, trace, data):
    (times, signals), linear = trace, predicates(("x", "y"))
    formula = kind(tuple(data.draw(linear) for _ in range(1 + (kind is Until))), window)
    found = robustness(formula, times, signals, over_time=True)
    for now, value in zip(times, found, strict=True):
        opens, closes = (now + float(end) for end in window.exact())
        grid = np.unique([now, opens, closes, *times[(now < times) & (times < closes)]])
        there = {key: np.interp(grid, times, values) for key, values in signals.items()}
        hold, *goal = (by_definition(part, there, 1) for part in formula.operands)
        inside = (np.minimum(goal[0], np.minimum.accumulate(hold)) if goal else hold)[grid >= opens]
        assert value == pytest.approx(inside.min() if kind is Always else inside.max())
    assert robustness(formula, times, signals) == pytest.approx(found[0])


@pytest.mark.parametrize("method", ["weighted", "logsumexp"])
def test_smooth_windows_follow_their_formula(method):
    x = RUNS["x"][0]
    terms = [(x[i : i + 8], np.exp(-3 * x[i : i + 8])) for i in range(24)]
    expected = [s @ w / w.sum() if method == "weighted" else -np.log(w.sum()) / 3 for s, w in terms]
    options = {"smooth": 3, "method": method}
    np.testing.assert_allclose(
        robustness("G[0,0.7] (x > 0)", TIMES, {"x": x}, over_time=True, **options), expected
    )
    assert robustness("G[0,0.7] (x > 0)", TIMES, {"x": x}, **options) == pytest.approx(expected[0])


@pytest.mark.parametrize("method", ["weighted", "logsumexp"])
def test_sharp_smoothing_approaches_the_exact_value(method):
    exact = robustness(NESTED, TIMES, RUNS)
    np.testing.assert_allclose(robustness(NESTED, TIMES, RUNS, smooth=1e5, method=method), exact, atol=1e-4)


@pytest.mark.parametrize("options", MODES)
def test_gradients_match_finite_differences(options):
    direction = {key: np.random.default_rng(1).normal(size=(3, 24)) for key in RUNS}

    def loss(step):
        moved = {key: RUNS[key] + step * direction[key] for key in RUNS}
        return robustness(f"({RESPONSE}) or {NESTED}", TIMES, moved, **options).sum()

    with jax.enable_x64(True):
        both = jax.jit(jax.value_and_grad(loss))
        assert both(0.0)[1] == pytest.approx(float(both(1e-6)[0] - both(-1e-6)[0]) / 2e-6, rel=1e-5)


@pytest.mark.parametrize("options", MODES)
def test_it_keeps_the_dtype_under_jit_and_vmap(options):
    singles = {key: jnp.asarray(values, jnp.float32) for key, values in RUNS.items()}
    with jax.enable_x64(True):
        score = jax.vmap(
            lambda run: robustness(f"({RESPONSE}) and k*t < pi", TIMES, run | {"k": 2.0}, **options)
        )
        assert jax.eval_shape(score, singles).dtype == jnp.float32
    assert not jax.config.jax_enable_x64


def test_nan_is_never_dropped_but_only_counts_where_it_is_read():
    times, x = np.arange(10_000), np.ones((3, 10_000))
    x[1, 4321] = x[2, 9999] = np.nan
    for formula in "always[0,9000] (x > 0)", "eventually[0,8000] always[0,100] (x > 0)":
        np.testing.assert_array_equal(robustness(formula, times, {"x": x}), [1, np.nan, 1])


def test_rates_pins_jumps_and_named_windows():
    times = np.array([0, 0.5, 2, 2.5, 4])
    assert robustness(
        "always[0.5,T] (abs(rate(x) - 2*t) <= 1)", times, {"x": times**2, "T": 2.5}
    ) == pytest.approx(1)
    assert robustness("at(x, 1) >= k", times, {"x": times, "k": np.array([[0.0], [3]])}) == pytest.approx(
        [1, -2]
    )
    jump = [0, 1, 1, 2], {"x": [0, -1, 5, 4]}
    assert robustness("always[1,2] (x >= 0)", *jump) == 4
    assert robustness("always[0,1] (x >= 0)", *jump) == -1
    assert robustness("always (rate(x) <= 0)", *jump) == 1


def test_the_program_does_not_grow_with_the_trace_or_the_window():
    def lines(count, window):
        formula = f"always ((x > 0) until[0,{window}] (x > 1))"
        gradient = jax.grad(lambda x: robustness(formula, np.arange(count), {"x": x}))
        return jax.jit(gradient).lower(jnp.zeros(count)).as_text().count("\n")

    assert lines(20_000, 5_000) <= lines(100, 5) + 5


def test_misuse_is_explained():
    with pytest.raises(InputError, match="Close over"):
        jax.jit(lambda times: robustness("x > 0", times, RUNS))(TIMES)
    with pytest.raises(InputError, match="fixed number"):
        jax.jit(lambda end: robustness("always[0,T] (x > 0)", TIMES, RUNS | {"T": end}))(1.0)
    with pytest.raises(InputError, match="last axis"):
        robustness("x > 0", TIMES, {"x": RUNS["x"].T})
