"""Scenarios, preparation and comparisons, lowered to the plain claims that training and proofs take."""

from synth.experiments.claims import lowered
from synth.experiments.review import reviewed
from synth.experiments.scenario import Scenario

__all__ = ["Scenario", "lowered", "reviewed"]
