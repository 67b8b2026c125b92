"""Signal Temporal Logic on sampled signals, recorded traces and whole sets of runs."""

from reach.lazy import exports

__all__, __getattr__, __dir__ = exports(__name__, __file__)
