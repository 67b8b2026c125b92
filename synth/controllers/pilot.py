"""The scales of a problem, from a few batches of an untrained candidate."""

from functools import cache
from typing import Any

import numpy as np

from synth.controllers.candidates import Candidate
from synth.controllers.curriculum import SHORTEST, Curriculum, allowances
from synth.controllers.trainer import Seen, Terms, Trainer
from synth.training.losses import Hyperparameters, typical_size

_NOTICED, _DRASTIC = 0.1, 10.0  # changes of a margin, in its typical size
_DECADES = 9


class Pilot:
    """Its runs last for the longest `share` of the horizon in which none fails."""

    def __init__(self, trainer: Trainer, candidate: Candidate, seed: int) -> None:
        self._trainer, self._candidate, self._seed = trainer, candidate, seed
        for share in np.geomspace(1, SHORTEST, 12):
            self.share, self._seen = share, self.batch(share)
            if not np.isnan(self._seen.margins).any():
                break
        self._sizes, still = _sizes(self._seen), self.batch(SHORTEST)
        self.allowances = allowances(still.margins).tolist()
        # The runs of an unstable plant would make any violation look small.
        self.scales = np.clip(_sizes(still), self._sizes / 100, self._sizes).tolist()
        self.scales.append(typical_size(np.array([self._seen.cost])) / 100)

    def output_gains(self, key: str) -> np.ndarray:
        """For each output of a network, the power of 10 nearest to 1 at which it has a moderate effect."""
        return np.array(
            [self._gain(key, unit) for unit in np.eye(len(self._candidate.origins[key].weights[-1][1]))]
        )

    def _gain(self, key: str, unit: np.ndarray) -> float:
        origin = self._candidate.origins[key]
        *hidden, (matrix, bias) = origin.weights

        @cache
        def effect(power: int) -> float:
            pushed = origin._replace(
                weights=[*hidden, (matrix, (bias + 10.0**power * unit).astype(bias.dtype))]
            )
            change = (
                self.batch(self.share, self._candidate.origins | {key: pushed}).margins - self._seen.margins
            )
            return float((np.abs(change).mean(axis=0) / self._sizes).max())

        # An effect that has stopped growing is that of an actuator at its limit.
        power = 0
        while power < _DECADES and effect(power) < _NOTICED and effect(power + 1) >= 3 * effect(power):
            power += 1
        while -_DECADES < power <= 0 and effect(power) > _DRASTIC and effect(power - 1) > _NOTICED:
            power -= 1
        return 10.0**power if effect(power) != 0 else 1.0

    def batch(self, share: float, origins: Any = None) -> Seen:
        """The same runs each time."""
        ones = np.ones(len(self._trainer.trainable.objective.labels))
        at_rest = Terms(Hyperparameters(0.0, 0.1, 0.1, ones, 1.0), 0.0, ones)
        candidate = self._candidate._replace(
            curriculum=Curriculum(share), origins=origins or self._candidate.origins
        )
        return self._trainer.epoch(candidate, at_rest, np.random.default_rng(self._seed))[1]


def _sizes(seen: Seen) -> np.ndarray:
    return np.array([typical_size(column) for column in seen.margins.T])
