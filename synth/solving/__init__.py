"""Find parameters and prove them."""

from synth.solving.loop import solve
from synth.solving.methods import METHODS, Method, Stage, paper_method

__all__ = ["METHODS", "Method", "Stage", "paper_method", "solve"]
