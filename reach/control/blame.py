"""Which of a cell's ranges cause the errors of a sampled network, and so are worth halving."""

import numpy as np

from reach.arithmetic.rounding import TINY
from reach.core.networks import Image

_WEIGHT = 10  # of an error, against a polynomial's highest terms, which are far larger than what it loses


class Blame:
    """Only samples up to the one with the largest error count. Feedback undoes what the later ones add."""

    def __init__(self, variables: int) -> None:
        self.samples, self.largest, self.widest = 0, 0.0, np.zeros(1)
        self.total, self.counted = np.zeros((2, variables))

    def note(self, image: Image) -> None:
        errors = abs(image.generators).sum(1)
        self.widest = np.maximum(self.widest, abs(image.polynomial[:, 1:]).sum(1) + errors + TINY)
        self.samples, self.total = self.samples + 1, self.total + 1 / self.widest @ image.causes
        if (error := errors.sum()) >= self.largest:
            self.largest, self.counted = error, self.total

    def influence(self, duration: float) -> np.ndarray:
        """In the units of `Hints.influence`, after so much time."""
        return self.counted * (_WEIGHT * duration / max(1, self.samples))
