"""A folded zonotope contains the original, exactly."""

import numpy as np
import pytest

from reach.core.generators import fold
from tests.reach.exact import normals, support


@pytest.mark.parametrize("seed", range(12))
def test_folding_contains_the_zonotope(seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(30, 2)) * [1, rng.choice([0, 1e-6, 1])] @ rng.normal(size=(2, 2)) * [1, 1e-8]
    most = int(rng.integers(5, 12))
    folded = fold(rows.T, most).T
    directions = normals(folded.T)
    assert len(folded) <= most
    assert (support(rows.T, directions) <= support(folded.T, directions)).all()
    assert (abs(folded).sum(0) < 1.6 * abs(rows).sum(0)).all()


def test_folding_keeps_what_is_undefined():
    rows = np.ones((20, 2))
    rows[3, 0] = np.nan
    assert np.isnan(fold(rows.T, 6)).any()
