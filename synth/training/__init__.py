"""Gradient descent on many candidates at once."""

from synth.training.population import Population
from synth.training.settings import DEFAULT, NETWORK_PAPER, SYNTHESIS_PAPER, Schedule, Settings
from synth.training.space import ParameterSpace
from synth.training.trainer import Curves, Trainer

__all__ = [
    "DEFAULT", "NETWORK_PAPER", "SYNTHESIS_PAPER", "Curves", "ParameterSpace", "Population", "Schedule",
    "Settings", "Trainer",
]  # fmt: skip
