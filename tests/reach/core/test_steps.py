"""A few long steps of each method, on systems in which one term of the error dominates."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from reach import Ensemble, System
from reach.control.strides import Progress, Stretch
from reach.core import box_step, linear_step
from reach.core.ranges import CHOOSE, enclose_slots
from reach.core.sets import measure, write_hull
from reach.core.status import ENCLOSED, NO_SLOT, UNBOUNDED, is_exact_step
from reach.core.tube import HI, LO
from reach.expression import expression
from reach.integration.methods import METHODS
from reach.model.system import Range
from reach.model.tape import lower
from reach.pipe import all_outputs
from tests.reach.exact import bernstein, corners, integrated, normals, real
from tests.reach.runs import COARSE, COARSE_BOX, COARSE_LINEAR

pytestmark = pytest.mark.filterwarnings("ignore:(overflow|invalid value|divide by zero) encountered")
SETTINGS = {
    "order 2": COARSE,
    "order 7": replace(COARSE, order=7),
    "linear": COARSE_LINEAR,
    "box": COARSE_BOX,
}
LENGTH = 0.25
# x', y', the middle of the starts, and their radii.
CASES = {
    "growth": ("x", "-y", (1, 1), (0, 0)),
    "rotation": ("-2*y", "2*x", (0, 0), (1, 0)),
    "orbit": ("-2*y", "2*x", (1, 0), (0, 0)),
    "square": ("y^2", "0", (0, 0), (0, 1)),
    "cube": ("y^3", "0", (0, 0), (0, 1)),
    "reciprocal": ("1/y", "0", (0, 0.25), (0, 0.125)),
    "exponential": ("exp(y)", "0", (0, 0), (0, 1)),
    "logistic": ("x - x^2", "-y^3", (0.25, 1), (0.125, 0)),
    "kink": ("max(y, 0)", "1", (0, -0.125), (0, 0.0625)),
    "amplified disturbance": ("x + w", "0", (0, 0), (0, 0)),
    "disturbance that turns": ("y*w", "1", (0, -0.125), (0, 0)),
    "disturbance through a rotation": ("-y", "x + w", (0, 0), (0, 0)),
}


def started(rates, middle, radii, settings, as_errors=False):
    """With `as_errors`, the starts are the zonotope, which in a whole tube is mostly slack."""
    system = System(dict(zip("xy", rates, strict=True)), disturbances={"w": (-1, 1)})
    outputs = all_outputs(Ensemble(system, {"x": (-9, 9), "y": (-9, 9)}))
    spans = ((c, c) if as_errors else (c - r, c + r) for c, r in zip(middle, radii, strict=True))
    cell = dict(zip("xy", map(Range.of, spans), strict=True))
    method = METHODS[settings.method](outputs.model, outputs.channels, cell, settings)
    if as_errors:
        method.generators = np.hstack([method.generators, np.diag(radii)])
    return method


def stepped(method, length):
    """The longest steps that can be proved, whatever their accuracy."""
    stretch = Stretch(length, 1e-6, 1.0, 1.0, 1.0, np.ones(1))
    return method.advance(stretch, Progress(0.0, 1.0, 0, 0, 0, 0, NO_SLOT))[1:]


@pytest.mark.parametrize("key", SETTINGS)
@pytest.mark.parametrize("case", CASES)
def test_steps_hold_every_run(case, key):
    *rates, middle, radii = CASES[case]
    for as_errors in {False, any(radii) and key != "box"}:
        method = started(rates, middle, radii, SETTINGS[key], as_errors)
        ends, curves = stepped(method, LENGTH)
        assert ends[-1] == 1 and (curves[..., HI] - curves[..., LO]).max() < (
            8 if case == "reciprocal" else 4 * max(radii) + 1.5
        )
        shares = np.linspace(0, 1, 5)
        times = LENGTH * np.interp(np.arange(len(ends))[:, None] + shares, range(len(ends) + 1), [0, *ends])
        signals = [(1, 1), (-1, -1), (1, -1), (-1, 1)] if "w" in str(rates) else [(0, 0)]
        for offset in {(0, 0), *(tuple(np.multiply(side, radii)) for side in corners(2))}:
            for levels in signals:
                start = dict(zip("xy", np.add(middle, offset), strict=True))
                given = lambda t, levels=levels: {"w": levels[int(t >= LENGTH / 2)]}  # noqa: E731
                run = integrated(
                    dict(zip("xy", rates, strict=True)), start, times.ravel(), given, [LENGTH / 2]
                )
                run = np.stack([run["x"], run["y"]], axis=1)
                for (segment, i), state in zip(np.ndindex(times.shape), run, strict=True):
                    for value, curve in zip(state, curves[segment].swapaxes(0, 1), strict=True):
                        lo, hi = (bernstein(curve[:, side], shares[i]) for side in (LO, HI))
                        assert lo - 1e-11 <= value <= hi + 1e-11, (as_errors, start, levels, segment, i)
                if key != "box":
                    place = [x / r for x, r in zip(offset, radii, strict=True) if r and not as_errors]
                    assert_in_set(method, place, run[-1])


def assert_in_set(method, place, state):
    """For at most one variable."""
    away = state - np.polynomial.polynomial.polyval(sum(place), method.polynomial.T)
    directions = normals(method.generators)
    reach = abs(directions @ method.generators).sum(1)
    assert (abs(directions @ away) <= reach + 1e-11 * abs(directions).sum(1)).all()


@pytest.mark.parametrize("key", ["order 2", "linear"])
def test_no_step_passes_the_end_of_a_run(key):
    ends, _ = stepped(started(("x^2", "0"), (1, 0), (0, 0), SETTINGS[key]), 1.25)
    assert 1.25 * ends[-1] < 1


def checked_box(rate, slope, old, trial, step, new=None):
    tape = lower([expression(rate), expression(slope)], "x", {}, slopes=False).tape
    work, faces = box_step.new_box_work(tape), box_step.faces_of(tape, np.array([[-np.inf, np.inf]]))
    work.trial[:] = trial
    new = np.zeros((1, 2)) if new is None else new
    return box_step.check_step(faces, np.array([old], float), step, work, new)[0]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_steep_place_elsewhere_holds_no_side_still(sign):
    """The run from 0 ends at 1 - exp(-1/2), and its rate is at least 1/2 on the way."""
    rate = f"{sign} - x - {sign}*100*max({sign}*x - 1.5, 0)"
    new, trial = np.zeros((1, 2)), sorted([-0.1 * sign, 2 * sign])
    assert checked_box(rate, f"-1 - 50*max(0, min(2, 2*{sign}*x))", (0, 0), trial, 0.5, new) == ENCLOSED
    assert 0.249 < (sign * new).min() <= 1 - np.exp(-0.5) <= (sign * new).max()


def test_a_box_must_stay_inside_its_trial_box():
    assert checked_box("x^2", "2*x", (1, 1), (0.5, 2), 0.1) == ENCLOSED
    assert checked_box("x^2", "2*x", (1, 1), (0.5, 2), 1.25) != ENCLOSED


@pytest.mark.parametrize("rate", ["1 + 5*floor(x)", "where(x - 1, 6, 1)"])
def test_a_box_takes_no_step_across_a_jump_in_a_states_own_rate(rate):
    assert checked_box(rate, "0", (0.5, 0.5), (0.25, 0.875), 0.25) == ENCLOSED
    assert checked_box(rate, "0", (0.5, 0.5), (0.25, 1.875), 1.0) == UNBOUNDED


@pytest.mark.parametrize(
    ("scale", "stretch", "status"),
    [(4, 1, ENCLOSED), (3, 1, UNBOUNDED), (-4, 1, UNBOUNDED), (2.0**300, 1, UNBOUNDED), (4, 1.2, UNBOUNDED)],
)
def test_a_linearised_step_checks_its_units_and_axes(scale, stretch, status):
    method = started(("-y", "x"), (1, 0), (0, 0), COARSE_LINEAR)
    tape, work, old = linear_step.with_node_signals(method.program.tape), method.work, method.set
    measure(old)
    write_hull(method.basis, old, work.near.ends)
    enclose_slots(tape, work.lines, work.near, CHOOSE)
    work.scale[:], work.axes[:], work.far.ends[:2] = (1, scale), stretch * np.eye(2), (-9, 9)
    linear_step.linearise(tape, old, 0.1, work, method._spare)
    assert linear_step.check_step(tape, method.channels, old, work, method._curve, method._spare)[0] == status


def test_a_step_ends_on_a_tick_of_its_stretch():
    assert is_exact_step(0.5, 0.5, 1.0)
    for stride, step in (0.75, 1.0), (0.0, 1.0), (np.nan, 1.0), (0.1, 1.0), (0.5, 1e-307):
        assert not is_exact_step(0.5, stride, step)


@pytest.mark.parametrize("text", ["y^3", "abs(y)", "y*w"])
def test_a_jump_holds_every_run(text):
    method = started(("x", "y"), (0, 0), (0, 1), COARSE)
    assert method.jump({"x": expression(text)}) is None and abs(method.generators).sum() < 1.001
    for y, w in itertools.product((-1, 0, 0.5, 1), (-1, 1)):
        assert_in_set(method, [y], np.array([float(real(text, y=y, w=w)), y]))
