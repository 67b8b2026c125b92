"""How much of the problem a candidate faces.

Once an unstable plant has fallen, the gradient says nothing about how to hold it. So a candidate may begin
with a short horizon, on which it need only do about as well as standing still. The horizon grows while it
does, and then the requirements tighten to the true ones.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

SHORTEST = 0.01
_GROWTH, _RETREAT = 0.025, 0.004  # in an epoch


class Curriculum(NamedTuple):
    """Runs last for a `share` of the horizon, and each requirement is granted `slack` times its allowance."""

    share: float = 1.0
    slack: float = 0.0

    @property
    def is_over(self) -> bool:
        return bool(self.share >= 1 and self.slack <= 0)

    def after(self, margins: np.ndarray) -> Curriculum:
        """What follows a batch with these margins, slack included."""
        if np.isnan(margins).any():  # a run that fails has no gradient
            return self._replace(share=max(0.9 * self.share, SHORTEST))
        if self.slack > 0 and margins.min() < 0:
            return self._replace(share=max(self.share - _RETREAT * (self.slack == 1), SHORTEST))
        if self.share < 1:
            return self._replace(share=min(self.share + _GROWTH, 1.0))
        return self._replace(slack=max(self.slack - _GROWTH, 0.0))


def allowances(standing_still: np.ndarray) -> np.ndarray:
    """From the (run, requirement) margins of the shortest runs. A path may first lead away from its goal."""
    return 1.5 * np.maximum(-np.nan_to_num(standing_still, posinf=0, neginf=0).min(axis=0), 0)
