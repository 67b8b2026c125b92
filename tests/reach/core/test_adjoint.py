"""The adjoint method against 40-digit solutions, and the bounds on growth that it rests on."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest
from scipy import linalg, sparse

from reach import Ensemble, Event, InputError, Steps, System, from_matrices
from reach.control import linear_guesses
from reach.core import adjoint
from reach.core.growth import plain_growth, weighted_growth
from reach.core.tube import CENTRE, HI, LO, RADIUS, SLOPES
from reach.integration import adjoint as stepping
from reach.integration.integrate import integrate
from reach.model.affine import MatrixBall, affine
from reach.pipe import all_outputs
from reach.search.strategy import ADJOINT, finer


def tube_of(system, initial, end, settings=ADJOINT, constants=None, start=0):
    ensemble = Ensemble(system, initial, constants, start)
    outputs = all_outputs(ensemble)
    return outputs, integrate(outputs, ensemble.ranges, settings, Fraction(end))


def bounds_at(outputs, tube, time):
    ticks = np.array([time.numerator * tube.unit], dtype=object)
    return outputs.bounds(tube, tube.cut(ticks, ticks, tube.unit * time.denominator))[:, 0]


def assert_holds(found, values, width):
    for lo, hi, value in zip(found.lo, found.hi, values, strict=False):
        assert mpmath.mpf(lo) <= value <= mpmath.mpf(hi)
        assert hi - lo <= width


def real(time):
    return mpmath.mpf(time.numerator) / time.denominator


@pytest.fixture(autouse=True)
def many_digits():
    with mpmath.workdps(40):
        yield


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("angle", [4.0, 12.0])
def test_a_run_is_enclosed_between_and_at_the_grid_points(seed, angle, monkeypatch):
    # With steps that are too long, the defect is no longer near rounding, and must still cover the error.
    monkeypatch.setattr(stepping, "_STEP_ANGLE", angle)
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(4, 4))
    matrix = 30 * (matrix - matrix.T) + rng.normal(size=(4, 4)) / 3
    start = rng.normal(size=4)
    system = from_matrices(matrix)
    outputs, tube = tube_of(system, dict(zip(system.states, start, strict=True)), 3)
    for time in Fraction(0), Fraction(1), Fraction(12345, 7001), Fraction(3):
        exact = mpmath.expm(mpmath.matrix(matrix) * real(time)) * mpmath.matrix(start)
        assert_holds(bounds_at(outputs, tube, time), exact, 0.01 if angle == 4 else np.inf)


@pytest.mark.parametrize(("settings", "excess"), [(ADJOINT, 2e-3), (finer(ADJOINT), 2e-4)])
def test_a_disturbance_adds_the_integral_of_the_absolute_impulse_response(settings, excess):
    system = System({"x": "v", "v": "w - x"}, disturbances={"w": (1, 3)})
    outputs, tube = tube_of(system, {"x": 0, "v": 0}, 100, settings)
    centre, radius = 2 * (1 - mpmath.cos(100)), 2 * 31 + 1 - mpmath.cos(100 - 31 * mpmath.pi)
    found = bounds_at(outputs, tube, Fraction(100))[:1]
    assert_holds(found, [centre - radius], 2 * radius * (1 + excess))
    assert_holds(found, [centre + radius], np.inf)


def test_jumps_inputs_and_preparation():
    system = System(
        {"x": "u - x"},
        inputs={"u": Steps([-1, Fraction(1, 2)], [2, -1])},
        events=[Event({"x": "x + 3"}, at=[1, 2])],
    )
    outputs, tube = tube_of(system, {"x": 0}, 2, start=-1)
    for time in map(Fraction, ("0", "0.4999", "0.5", "0.9999", "1", "1.7", "2")):
        t = real(time)
        exact = 2 * (1 - mpmath.exp(-t - 1)) - 3 * (t >= 0.5) * (1 - mpmath.exp(0.5 - t))
        exact += sum(3 * mpmath.exp(at - t) for at in (1, 2) if t >= at)
        assert_holds(bounds_at(outputs, tube, time), [exact], 1e-7)


def test_starts_that_share_a_constant_stay_correlated():
    system = System({"x": "-x", "y": "-y"}, definitions={"gap": "x - y"})
    outputs, tube = tube_of(system, {"x": "2*c + 1", "y": "2*c"}, 1, constants={"c": (-5, 7)})
    assert_holds(bounds_at(outputs, tube, Fraction(1))[2:], [mpmath.exp(-1)], 1e-8)
    last = tube.curves[-1, 0, 0]
    assert abs(last[CENTRE] + last[SLOPES] - 15 * mpmath.exp(-1)) <= last[RADIUS] < 1e-8


def test_many_ranges_are_summed_exactly():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(20, 20)) * 10.0 ** rng.integers(-1, 1, size=20)
    system = from_matrices(matrix)
    _, tube = tube_of(system, dict.fromkeys(system.states, (1, 2)), 1)
    flow = linalg.expm(matrix)
    for column, sign in (LO, -1), (HI, 1):
        excess = sign * (tube.curves[-1, 0, :, column] - 1.5 * flow.sum(1)) - abs(flow).sum(1) / 2
        assert (excess > 1e-12).all() and (excess < 1e-4).all()


@pytest.mark.parametrize(
    "system",
    [
        System({"x": "-x^2"}),
        System({"x": "abs(x)"}),
        System({"x": "w*x"}, disturbances={"w": (0, 1)}),
        System({"x": "where(t - 0.5, 1, 0)"}),
        System({"x": "-x"}, events=[Event({"x": "2*x"}, at=[1])]),
        System({"x": "-x"}, events=[Event({"x": "2"}, at=[1])]),
    ],
)
def test_other_models_are_refused(system):
    assert affine(all_outputs(Ensemble(system, {"x": 1})).model, Fraction(2)) is None
    with pytest.raises(InputError, match="linear"):
        tube_of(system, {"x": 1}, 2)


@pytest.mark.parametrize(("rate", "start"), [("1000*x", 1), ("-x", "log(-1)"), ("x/0", 1)])
def test_what_overflows_or_is_undefined_is_not_enclosed(rate, start):
    try:
        assert tube_of(System({"x": rate}), {"x": start}, 2)[1].failure
    except InputError as error:
        assert "linear" in str(error)


@pytest.mark.parametrize("seed", range(5))
def test_growth_bounds_hold_and_false_ones_are_refused(seed):
    matrix = np.triu(np.random.default_rng(seed).normal(size=(6, 6)) * 3, 1) + 0.5 * np.eye(6)
    ball = MatrixBall(sparse.csr_array(matrix), sparse.csr_array((6, 6)))
    guess = linear_guesses.lyapunov_factor(ball.mid, 1.5, 1.0)
    for factor, rate in plain_growth(ball), weighted_growth(ball, *guess, 1.5):
        assert all(linalg.norm(linalg.expm(matrix * t), 2) <= factor * np.exp(rate * t) for t in range(20))
    assert weighted_growth(ball, *guess, 0.4) is None
    assert weighted_growth(ball._replace(error=sparse.csr_array(2 * np.eye(6))), *guess, 1.5) is None
    assert linear_guesses.lyapunov_factor(ball.mid, 0.4, 1.0) is None


@pytest.mark.parametrize("parts", [1, 3, 32])
def test_cubics_hold_the_series(parts):
    series = np.random.default_rng(parts).normal(size=adjoint.ORDER + 1) * 4.0 ** np.arange(adjoint.ORDER + 1)
    found = adjoint.responses(sparse.eye_array(1), adjoint.Batch(series.reshape(1, 1, 1, -1), None), parts)
    s = np.linspace(0, 1, 17)
    cubics = found.points[0, 0] @ np.array([(1 - s) ** 3, 3 * s * (1 - s) ** 2, 3 * s**2 * (1 - s), s**3])
    exact = np.polyval((series * adjoint._TAYLOR)[::-1], (np.arange(parts)[:, None] + s) / parts)
    assert found.error.max() / 50 < abs(cubics - exact).max() <= found.error.min()
