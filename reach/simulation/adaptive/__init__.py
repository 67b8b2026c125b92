"""Adaptive simulation with events, in kernels that are compiled once for all models.

`lowering` turns an ensemble into `instructions`. The `driver` takes `explicit` or `implicit` steps along the
`field`, looks for `crossings` within each, and resolves the `instants` at which something jumps.
"""

from reach.simulation.adaptive.simulator import Batch, Signals, Simulator

__all__ = ["Batch", "Signals", "Simulator"]
