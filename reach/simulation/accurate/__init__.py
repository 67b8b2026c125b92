"""One run to about nine digits, with SciPy. Nothing is compiled, and nothing is proved."""

from reach.simulation.accurate.run import SimulationError, simulate

__all__ = ["SimulationError", "simulate"]
