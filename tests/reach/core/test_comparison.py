"""Bounds on linear systems with inputs, where the worst run is known."""

import numpy as np
import pytest

from reach.core.comparison import ADDED, STRAYED, LinearSystem, compare


@pytest.mark.parametrize("coupling", [2.0, -2.0])
def test_inputs_add_up_whatever_the_sign_of_a_coupling(coupling):
    """x' = coupling y + d1 and y' = d2. With y' = 1 instead, x strays 1/4 from its chord."""
    slopes, rate = np.array([[0, coupling], [0, 0]]), np.array([[0.0], [1.0]])
    system = LinearSystem(slopes, rate, np.eye(2), np.zeros(2), np.zeros(2))
    bounds, slack = compare(system, np.zeros((2, 1)), np.eye(2))
    assert (bounds[ADDED] >= [2, 1]).all() and bounds[ADDED] == pytest.approx([2, 1])
    assert 0.25 <= bounds[STRAYED, 0] < 0.501 and slack < 1e-13
