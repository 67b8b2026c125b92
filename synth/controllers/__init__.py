"""Train neural networks against the requirements, until they are proved."""

from synth.controllers.loop import solve

__all__ = ["solve"]
