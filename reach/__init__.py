"""Rigorous enclosures of all runs of a nonlinear system, with Taylor models, zonotopes and boxes."""

from reach.lazy import exports

__all__, __getattr__, __dir__ = exports(__name__, __file__)
