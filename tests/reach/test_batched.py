from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from reach.decimals import short_decimal
from reach.errors import InputError
from reach.expression import expression, floats, name
from reach.model.ensemble import Ensemble, Run
from reach.model.events import Event
from reach.model.system import Range, Steps, System
from reach.runtime import compiled
from reach.simulation.accurate import simulate
from reach.simulation.batched import Grid, Model, simulate_many, simulate_on_grid
from reach.simulation.differentiable.sparse import Sparsity
from reach.simulation.differentiable.tape import on_rows
from reach.simulation.grid import even_times, fitted_grid, landmarks
from reach.simulation.runs import RunSpace

DOSED = Ensemble(
    System(
        {"x": "-k*x + u + w"},
        disturbances={"w": (-1, 1)},
        inputs={"u": Steps([0, 1], [0, "2*k"])},
        events=[Event({"x": "x + 3"}, at=[0, 1.5])],
    ),
    {"x": (0, 2)},
)


def dosed(t, k, x, w, xp=np):
    def since(time):
        return (t >= time) * xp.exp(-k * xp.maximum(t - time, 0))

    return (x + 3) * since(0) + 3 * since(1.5) + 2 * ((t >= 1) - since(1)) + w / k * (1 - since(0))


def test_many_runs_match_the_closed_form():
    random, times = np.random.default_rng(0), np.linspace(0, 3, 71)
    values = {"k": random.uniform(0.1, 30, 150), "x": random.uniform(0, 2, 150), "w": 0.5}
    found = simulate_many(DOSED, times, values, columns=["x", "2*x + t"])
    wanted = dosed(times, values["k"][:, None], values["x"][:, None], 0.5)
    np.testing.assert_allclose(found["x"], wanted, atol=2e-6)
    np.testing.assert_allclose(found["2*x + t"], 2 * wanted + times, atol=4e-6)


def test_a_run_that_blows_up_leaves_the_others_alone():
    found = simulate_many(Ensemble(System({"x": "x^2"}), {"x": (0, 2)}), [0, 0.4, 0.9], {"x": [1, 2]})["x"]
    np.testing.assert_allclose(found, [[1, 1 / 0.6, 10], [2, 10, np.nan]], rtol=1e-5)


def test_short_pulses_are_not_stepped_over():
    pulses = "1000*where(t - 2.5, where(2.501 - t, k, 0), 0) + floor(t/4) + where(t - k, 1, 0)"
    ensemble, k = Ensemble(System({"x": pulses}), {"x": 0}), np.array([1, 6.0])
    found = simulate_many(ensemble, [0, 10], {"k": k}, ["x", "floor(t/4)"])
    np.testing.assert_allclose(found["x"][:, 1], k + 8 + (10 - k), rtol=1e-5)
    assert found["floor(t/4)"].tolist() == [[0, 2]] * 2

    model, grid = Model(ensemble, [name("x")]), Grid(landmarks(ensemble, 10))
    assert {2.5, 2.501, 4, 8} <= set(grid.times)
    signals = np.zeros((len(grid.times), 0, 1))
    end = compiled(lambda k: simulate_on_grid(model, grid, model.rows({"k": k}, 1), signals)[-1])(20.0)
    np.testing.assert_allclose(end, 28, rtol=1e-9)


def test_no_run_steps_across_a_pole():
    found = simulate_many(Ensemble(System({"x": "1/(k - t)"}), {"x": 0}), [0, 2], {"k": [1.1, 4]})["x"]
    np.testing.assert_allclose(found[:, 1], [np.nan, np.log(2)], rtol=1e-6)


def test_stiff_and_easy_runs_share_a_batch():
    ensemble, times = Ensemble(System({"x": "-k*(x - cos(t))"}), {"x": 0}), np.linspace(0, 10, 11)
    k = np.array([[1], [1e9]])
    wanted = k * (k * np.cos(times) + np.sin(times) - k * np.exp(-k * times)) / (1 + k * k)
    np.testing.assert_allclose(simulate_many(ensemble, times, {"k": k[:, 0]})["x"], wanted, atol=1e-5)


def test_a_stiff_network_and_its_gradient():
    rates = {"s": "-1e7*(s*e - c)", "e": "c - 1e7*(s*e - c)", "c": "1e7*(s*e - c) - c", "p": "c - k*p"}
    ensemble, times = Ensemble(System(rates), {"s": 5, "e": 1, "c": 0, "p": 0}), np.linspace(0, 10, 201)
    wanted, nudged = (simulate(ensemble.bind({"k": k}), times)["p"] for k in (0.5, 0.501))
    np.testing.assert_allclose(simulate_many(ensemble, times, {"k": 0.5})["p"][0], wanted, atol=1e-5)

    model, grid = Model(ensemble, [name("p")]), Grid(times, method="implicit")

    def mean(k):
        return simulate_on_grid(model, grid, model.rows({"k": k}, 1), np.zeros((201, 0, 1))).mean()

    slope = (nudged - wanted).mean() / 0.001
    np.testing.assert_allclose(compiled(jax.value_and_grad(mean))(0.5), [wanted.mean(), slope], rtol=0.02)


@pytest.mark.parametrize("density", [0, 0.2, 1])
def test_sparse_elimination_solves_a_system_and_its_transpose(density):
    random = np.random.default_rng(0)
    pattern, vector = random.random((9, 9)) < density, random.normal(size=(9, 1))
    matrix = 9 * np.eye(9) + pattern * random.normal(size=(9, 9))
    sparsity = Sparsity([frozenset(np.flatnonzero(row).tolist()) for row in pattern])
    assert all(len(set(sparsity.colours[row])) == row.sum() for row in pattern)

    def both(entries, vector):
        found, pull_back = jax.vjp(lambda v: sparsity.solved(sparsity.factored(entries), v), vector)
        return found, *pull_back(vector)

    found = compiled(both)(np.array([[matrix[entry]] for entry in sparsity.entries]), vector)
    np.testing.assert_allclose(found, [np.linalg.solve(each, vector) for each in (matrix, matrix.T)])


@pytest.mark.parametrize(
    ("times", "values", "words"),
    [
        ([0, 1], {}, "'k' has no value"),
        ([0, 1], {"K": 1}, "Did you mean 'k'"),
        ([0, 1], {"k": [1, 2], "x": [1, 1, 1]}, "different numbers of runs"),
        ([0, 1], {"k": [[1, 2]]}, "one value for each run"),
        ([1, 0], {"k": 1}, "increasing"),
        ([-1, 0], {"k": 1}, "begin at t = 0"),
    ],
)
def test_bad_batches_are_refused(times, values, words):
    with pytest.raises(InputError, match=words):
        simulate_many(DOSED, times, values)


@pytest.mark.parametrize(
    ("method", "substeps", "inline", "error"),
    [("rk4", 1, 0, 1e-5), ("rk4", 2, 80, 1e-6), ("euler", 40, 80, 1e-2)],
)
def test_values_and_gradients_on_a_grid(method, substeps, inline, error):
    model = Model(DOSED, [name("x")], inline)
    grid = Grid(even_times(landmarks(DOSED, 3), 40), substeps, method)

    def ours(k, x, w):
        signals = jnp.broadcast_to(w, (len(grid.times), 1, 2))
        return simulate_on_grid(model, grid, model.rows({"k": k, "x": x}, 2), signals).mean()

    def exact(k, x, w):
        return dosed(grid.times[:, None], k, x, w, jnp).mean()

    both = compiled(lambda *point: [jax.value_and_grad(f, (0, 1, 2))(*point) for f in (ours, exact)])
    found, wanted = both(np.array([0.5, 2]), np.array([0.0, 1]), np.array([-1, 0.3]))
    np.testing.assert_allclose(
        np.hstack(jax.tree.leaves(found)), np.hstack(jax.tree.leaves(wanted)), atol=error
    )


def test_a_tape_has_the_values_and_gradients_of_its_expressions():
    texts = [
        "a*a - b/3",
        "tanh(a)^3 + a^b",
        "where(b - 1, log(b - 1), min(a, b))",
        "a",
        "2*pi",
        "sqrt(a)*exp(-b)",
    ]
    roots = list(map(expression, texts))
    tape = on_rows(roots, [name("a"), name("b")], inline_up_to=0)

    def plain(rows):
        return jnp.stack(jnp.broadcast_arrays(*floats.values(roots, {"a": rows[0], "b": rows[1]}, jnp)))

    def pulled(function, rows):
        result, pull_back = jax.vjp(function, rows)
        return result, pull_back(jnp.arange(18.0).reshape(6, 3))[0]

    found, wanted = compiled(lambda rows: [pulled(f, rows) for f in (tape, plain)])(
        np.array([[0, 1, 2], [2.5, 0.5, 1.5]])
    )
    assert np.isfinite(found[1]).all()
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12)


def test_a_grid_holds_its_landmarks_and_is_dense_where_steps_are_needed():
    fixed = landmarks(DOSED, 3, [2.2, 7])
    grid = fitted_grid(fixed, np.array([0, 0.1, 3]), np.array([2000, 0]), least=30)
    assert {0, 1, 1.5, 2.2, 3} <= set(grid.times) and grid.times[-1] == 3
    assert np.diff(grid.times[grid.times <= 0.1]).max() / grid.substeps <= 0.1 / 1990
    assert np.diff(grid.times).max() / grid.substeps <= 0.1 and len(grid.times) < 420


def test_points_stand_for_admissible_runs():
    space = RunSpace(DOSED, Fraction(3), 20)
    for point in space.draw(np.random.default_rng(0), 30):
        DOSED.single(space.run(point))  # refuses a run outside the ranges
        np.testing.assert_allclose(space.point(space.run(point)), point, atol=0.01)


@pytest.mark.parametrize(
    ("value", "lo", "hi", "wanted"),
    [
        (3.14159, "0", "10", "3.142"),
        (0.1, "0.1", "1", "0.1"),
        (5.0, "0", "1/3", "1/3"),
        (0.99999, "0", "0.999995", "0.99999"),
        (1000.00012345, "1000", "1000.001", "1000.000123"),
        (-2.00004e-9, "-1", "1", "-2e-9"),
        (float("nan"), "1", "2", "1"),
    ],
)
def test_short_decimals_stay_in_their_range(value, lo, hi, wanted):
    assert short_decimal(value, Range(Fraction(lo), Fraction(hi))) == Fraction(wanted)


def test_a_run_does_not_depend_on_its_lane():
    bounce = Event({"v": "-0.8*v"}, when="x <= -1")
    ensemble = Ensemble(System({"x": "v", "v": "-k*x - sign(v)/4"}, events=[bounce]), {"x": (0, 3), "v": 0})
    random, times = np.random.default_rng(0), np.linspace(0, 20, 41)
    values = {"x": random.uniform(0, 3, 100), "k": random.uniform(0.5, 3, 100)}
    found = simulate_many(ensemble, times, values, tolerance=1e-10)["x"]
    for i in range(0, 100, 7):
        run = Run({"x": Fraction(values["x"][i])})
        alone = simulate(ensemble.bind({"k": values["k"][i]}), times, run)["x"]
        np.testing.assert_allclose(found[i], alone, atol=1e-7)


def test_a_stiff_step_sees_a_steep_change_near_its_start():
    rates = {"c": 1, "x": "tanh(1e7*(c - k))", "y": "1e7*(x - y)"}
    k = np.linspace(3, 7, 60)
    found = simulate_many(Ensemble(System(rates), {"c": 0, "x": 0, "y": 1}), [10], {"k": k})["x"]
    np.testing.assert_allclose(found[:, 0], 10 - 2 * k, atol=1e-5)


def test_samples_meet_the_tolerance_at_the_limit_of_stability():
    ensemble, times = Ensemble(System({"c": 1, "x": "k*(c - x)"}), {"c": 0, "x": 1}), np.linspace(0, 10, 401)
    k = np.linspace(20, 200, 40)[:, None]
    found = simulate_many(ensemble, times, {"k": k[:, 0]}, tolerance=1e-6)["x"]
    np.testing.assert_allclose(found, times - 1 / k + (1 + 1 / k) * np.exp(-k * times), rtol=3e-6, atol=1e-7)
