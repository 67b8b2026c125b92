"""Enclosed matrix exponentials contain the exact ones."""

import numpy as np
import pytest

from reach.core.exponential import exponential
from reach.runtime import compiled
from tests.reach.core.exact import mp

program, RNG = compiled(exponential), np.random.default_rng(0)
MATRICES = {
    "zero": np.zeros((3, 3)),
    "nilpotent": np.eye(3, k=1) * 100,
    "rotation": np.array([[0, 50, 0], [-50, 0, 0], [0, 0, 0.0]]),
    "stiff": np.array([[-0.04, 0.04, 0], [1e4, -1e7, 1e7 - 1e4], [0, 1, -1]]),
    **{f"size {size}": RNG.normal(size=(3, 3)) * size for size in (1e-200, 1e-9, 0.02, 1, 4)},
}


@pytest.mark.parametrize("key", MATRICES)
def test_contains_the_exponential_and_its_integral(key):
    rows, whole = np.array([[1, -2, 0.1]]), np.zeros((4, 4))
    whole[:, :3] = np.vstack([MATRICES[key], rows])
    with mp.workprec(900):
        exact = (mp.expm(mp.matrix(whole.tolist())) - mp.eye(4))[:, :3]
    mid, radius = map(np.vstack, zip(*program(MATRICES[key], rows), strict=True))
    for i, j in np.ndindex(4, 3):
        assert abs(exact[i, j] - mid[i, j]) <= float(radius[i, j])
    assert radius.max() <= 1e-5 * abs(mid).max()


@pytest.mark.parametrize("entry", [np.nan, np.inf, -1e100])
def test_a_matrix_beyond_its_reach_gives_nothing(entry):
    assert not any(
        np.isfinite(part.radius).any() for part in program(np.full((3, 3), entry), np.ones((1, 3)))
    )
