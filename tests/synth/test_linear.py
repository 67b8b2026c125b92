"""Large linear problems, from their matrices to a repeated proof."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import linalg, signal, sparse

import reach
import synth
from synth import certificates


def chain(masses):
    """Masses and springs, pushed at one end and watched at the third."""
    springs = sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(masses, masses))
    one = sparse.eye_array(masses)
    picks = np.eye(2 * masses)
    return sparse.block_array([[None, one], [9 * springs, -0.05 * one]]), picks[masses], picks[2]


def problem(masses, limit):
    system = reach.from_matrices(*chain(masses), disturbances={"u1": (-1, 1)})
    starts = dict.fromkeys(system.states, (-0.001, 0.001))
    return synth.Problem(
        horizon=10, dynamics=system, initial=starts, spec={"safe": f"always (y1 <= {limit})"}
    )


def peak(masses):
    matrix, push, row = chain(masses)
    step, total, best = linalg.expm(matrix.toarray() / 1000), 0.0, 0.0
    for _ in range(10_000):
        row = row @ step
        total += abs(row @ push) / 1000
        best = max(best, total + 0.001 * abs(row).sum())
    return best


@pytest.mark.parametrize(("share", "verdict"), [(1.02, "proved"), (0.98, "refuted")])
def test_the_worst_disturbance_sets_the_margin(share, verdict, tmp_path):
    highest = peak(12)
    result = synth.verify(problem(12, share * highest))
    assert result.verdict == verdict
    assert result.robustness == pytest.approx([(share - 1) * highest] * 2, rel=0.1)
    certificates.save(result, tmp_path / "proof.json")
    assert "adjoint" in (tmp_path / "proof.json").read_text()
    assert synth.check(tmp_path / "proof.json").verdict == verdict


def test_a_signal_far_below_the_others_is_left_to_forward_steps():
    dynamics = {f"x{i}": f"-x{i}" for i in range(16)}
    spec = {"alive": f"always ({' + '.join(dynamics)} > 0)"}
    result = synth.verify(
        synth.Problem(horizon=40, dynamics=dynamics, initial=dict.fromkeys(dynamics, 1), spec=spec)
    )
    assert result.verdict == "proved"


def test_state_space_systems_keep_their_labels():
    matrices = {"A": [[0, 1], [-2, -3]], "B": [[0], [1]], "C": [[1, 0]], "D": [[0.5]]}
    labels = {"state_labels": ["x[0]", "x[1]"], "input_labels": ["force"], "output_labels": ["y[0]"]}
    system = reach.from_matrices(SimpleNamespace(dt=0, **matrices, **labels), definitions={"force": "-x_0"})
    assert system.states == ["x_0", "x_1"]
    pipe = reach.flowpipe(system, {"x_0": 1, "x_1": 0}, 1)
    assert pipe.bounds("y_0", 1) == pytest.approx([linalg.expm(np.array([[0, 1], [-3, -3]]))[0, 0] / 2] * 2)
    plant = signal.StateSpace(*matrices.values())
    sections = {
        "initial": {"x1": 0, "x2": 0},
        "disturbances": {"u1": (0, 1)},
        "spec": {"low": "always (y1 <= 1.1)"},
    }
    assert synth.verify(synth.Problem(horizon=5, dynamics=plant, **sections)).verdict == "proved"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1, 2]],), "A has the shape"),
        ((np.eye(2), [1, 2, 3]), "B has the shape"),
        (([[np.nan]],), "finite"),
        (([[1j]],), "not a number"),
        (([["a"]],), "not a matrix"),
        ((signal.StateSpace(1, 1, 1, 0, dt=0.1),), "continuous-time"),
        ((signal.TransferFunction(1, [1, 1]),), "state-space"),
    ],
)
def test_bad_matrices_are_named(arguments, message):
    with pytest.raises(reach.InputError, match=message):
        reach.from_matrices(*arguments)


def test_only_linear_models_may_pass_a_thousand_states():
    size = 1100
    system = reach.from_matrices(sparse.diags_array([1.0, -1.0], offsets=[-1, 0], shape=(size, size)))
    sections = {"horizon": 2, "initial": dict.fromkeys(system.states, 0) | {"x1": (0.5, 1)}}
    sections["spec"] = {"low": f"always (x2 + x{size} <= 1)"}
    lo, hi = synth.verify(synth.Problem(dynamics=system, **sections)).robustness
    assert lo <= 1 - 1 / np.e <= hi < lo + 0.01
    for more in (
        {"dynamics": system.dynamics | {"x1": "-x1^2"}},
        {"events": [{"at": [1], "set": {"x1": "2*x1"}}]},
    ):
        with pytest.raises(reach.InputError, match="at most 1000 states"):
            synth.verify(synth.Problem(**{"dynamics": system.dynamics} | sections | more))
