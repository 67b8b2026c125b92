"""Enclosed matrix exponentials contain the exact ones."""

import numpy as np
import pytest

from reach.core.exponential import exponential
from tests.reach.exact import mp

RNG = np.random.default_rng(0)
MATRICES = {
    "zero": np.zeros((3, 3)),
    "nilpotent": np.eye(3, k=1) * 100,
    "rotation": np.array([[0, 50, 0], [-50, 0, 0], [0, 0, 0.0]]),
    "stiff": np.array([[-0.04, 0.04, 0], [1e4, -1e7, 1e7 - 1e4], [0, 1, -1]]).T,
    **{f"size {size}": RNG.normal(size=(3, 3)) * size for size in (1e-200, 1e-9, 0.02, 1, 4)},
}


@pytest.mark.parametrize("key", MATRICES)
def test_contains_the_exponential_and_its_integral(key):
    inputs, whole = np.array([[1], [-2], [0.1]]), np.zeros((4, 4))
    whole[:3] = np.hstack([MATRICES[key], inputs])
    with mp.workprec(900):
        exact = (mp.expm(mp.matrix(whole.tolist())) - mp.eye(4))[:3, :]
    mid, radius = exponential(MATRICES[key], inputs)
    for i, j in np.ndindex(3, 4):
        assert abs(exact[i, j] - mid[i, j]) <= float(radius[i, j])
    assert radius.max() <= 1e-5 * abs(mid).max()


@pytest.mark.parametrize("entry", [np.nan, np.inf, -1e100])
def test_a_matrix_beyond_its_reach_gives_nothing(entry):
    with np.errstate(all="ignore"):
        assert not np.isfinite(exponential(np.full((3, 3), entry), np.ones((3, 1)))[1]).any()
